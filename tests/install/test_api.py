"""The Python API as a stranger first calls it."""

import pytest

from gpu_advisor import api

CARD = api.Machine("P100")


def test_names_and_paths_may_be_plain_strings(tmp_path):
    plan = api.recommend("llama-3.2-1b", api.Workload(context=4096), CARD)
    assert plan == api.recommend(api.read_model("llama-3.2-1b"), api.Workload(context=4096), CARD)
    assert tmp_path / "run.sh" in api.write_plan(plan, str(tmp_path))
    assert api.load_plan(f"{tmp_path}/plan.json").launch == plan.launch
    (tmp_path / "box.json").write_text(plan.profile.model_dump_json())
    saved = api.Machine(profile=f"{tmp_path}/box.json")
    assert api.validate(" ".join(plan.launch.argv), machine=saved, model="llama-3.2-1b").memory == plan.memory
    assert api.validate_config(f"{tmp_path}/run.sh").verdict == "ok"
    (tmp_path / "own.j2").write_text("{{ server.engine }}")
    assert api.render(plan, template=f"{tmp_path}/own.j2").text == "llama.cpp"


def test_one_type_of_weights_needs_no_list_and_a_model_may_be_a_path(gguf):
    assert api.read_model("llama-3.2-1b", "Q8_0") == api.read_model("llama-3.2-1b", ["Q8_0"])
    assert api.validate("llama-server", machine=CARD, model="llama-3.2-1b", weights="Q8_0").model.weights == "Q8_0"
    assert api.validate("llama-server", machine=CARD, model=gguf("llama")).model.weights_basis == "measured"


def test_a_fault_is_an_advisor_error():
    with pytest.raises(api.AdvisorError, match=r"llama-3\.2-1b"):
        api.recommend("lama-3.2-1b", machine=CARD)


@pytest.mark.parametrize("name", api.__all__)
def test_every_name_explains_itself(name):
    text = getattr(api, name).__doc__
    assert text
    assert not text.startswith(f"{name}(")  # what a dataclass has without one
