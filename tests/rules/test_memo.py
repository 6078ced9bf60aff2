"""What is remembered never changes an answer, and what a check has worked out is not worked out again."""

import pytest

from gpu_advisor import api
from gpu_advisor.rules.llama_cpp import memory, speed
from gpu_advisor.rules.memo import remembered


def test_a_result_is_for_one_object_and_its_arguments():
    calls = []

    @remembered
    def scaled(owner, factor):
        calls.append(factor)
        return owner[0] * factor

    first = [3]
    assert [scaled(first, 2), scaled(first, 2), scaled(first, 5), scaled([4], 2)] == [6, 6, 15, 8]
    assert calls == [2, 5, 2]
    # These die at once, so their ids would be used again if nothing held them.
    assert [scaled([number], 1) for number in range(1000)] == list(range(1000))


def test_a_changed_copy_of_a_model_has_results_of_its_own():
    model = api.read_model("qwen3.5-35b-a3b")
    assert model.can_draft and model.attention
    cut = model.model_copy(update={"layers": model.layers[:1]})
    assert not cut.can_draft and not cut.attention
    assert cut.weights_bytes == sum(tensor.bytes for tensor in cut.tensors()) < model.weights_bytes


@pytest.mark.parametrize("gpu", ["RTX 3090", "4x RTX 3090"])
def test_no_pass_and_no_memory_is_worked_out_twice(gpu, monkeypatch):
    passes, held = [], []
    stages, add_model = speed._Pass.stages, memory._add_model

    def counted_stages(self, *given, **named):
        passes.append((self._server, given))
        return stages(self, *given, **named)

    monkeypatch.setattr(speed._Pass, "stages", counted_stages)
    monkeypatch.setattr(memory, "_add_model", lambda server, places: held.append(server) or add_model(server, places))
    command = ["llama-server", "-ngl", "99", "-c", "32768", "-ctk", "q8_0", "-ctv", "q8_0"]
    assert api.validate(command, machine=api.Machine(gpu), model=api.read_model("llama-3.1-8b")).drop_in
    for work in (passes, held):
        assert 1 < len(work) == sum(one not in work[:place] for place, one in enumerate(work))
