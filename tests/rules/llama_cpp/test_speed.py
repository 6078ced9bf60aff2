"""The kernel that llama.cpp picks, and what it costs."""

import pytest

from gpu_advisor import api
from gpu_advisor.probes import catalog
from gpu_advisor.rules.llama_cpp.attention import Call, pick
from gpu_advisor.rules.llama_cpp.versions import NEWEST
from gpu_advisor.rules.model import Attention
from support import target
from support.advice import HYBRID_27B, validate, validate_command


def decode_rate(model, kind, depth, **where):
    return validate(
        f"-c 131072 -np 1 -ngl all -ctk {kind} -ctv {kind}", model, depth=depth, **where
    ).speed.decode_tokens_per_s


@pytest.mark.parametrize(
    ("arch", "group", "size", "kind", "queries", "expected"),
    [
        ("sm_60", 6, 256, "q8_0", 2, ("vector", False)),
        ("sm_60", 6, 256, "q8_0", 3, ("tile", True)),
        ("sm_60", 6, 256, "f16", 1, ("tile", False)),
        ("sm_60", 1, 128, "f16", 1, ("vector", False)),
        ("sm_70", 4, 128, "q8_0", 1, ("tile", True)),
        ("sm_86", 4, 128, "f16", 1, ("mma", False)),
        ("sm_86", 4, 128, "q4_0", 2, ("mma", True)),
        ("sm_90", 4, 128, "f16", 1, ("vector", False)),
        ("sm_90", 6, 256, "f16", 1, ("mma", False)),
        ("sm_90", 4, 128, "q5_0", 1, ("vector", True)),
        ("sm_90", 4, 96, "q8_0", 1, ("mma", True)),
        ("gfx1201", 4, 128, "f16", 3, ("mma", False)),
        ("gfx942", 4, 128, "f16", 3, ("tile", False)),
    ],
)
def test_the_kernel_is_the_one_that_llama_cpp_picks(arch, group, size, kind, queries, expected):
    shape = Attention(heads=4 * group, kv_heads=4, key_size=size, value_size=size)
    assert pick(target(arch), NEWEST, Call(shape, kind, kind, queries, 32768, 1)) == expected


@pytest.mark.parametrize(
    ("model", "depth", "variables", "measured"),
    [  # llama-bench's tokens/s on an H100, for f16, q8_0 and q4_0
        ("llama", 0, "", (327.0, 291.0, 292.3)),
        ("llama", 32768, "", (194.0, 132.8, 131.7)),
        ("llama", 122880, "", (91.5, 54.0, 52.2)),
        ("llama", 122880, "LD_PRELOAD=libgpu-advisor.so", (113.4, 145.5, 181.7)),
        (HYBRID_27B, 0, "", (95.3, 93.0, 93.0)),
        (HYBRID_27B, 75008, "", (81.3, 61.8, 55.5)),
        (HYBRID_27B, 75008, "LD_PRELOAD=libgpu-advisor.so", (83.0, 86.3)),
    ],
)
def test_decode_speed_on_an_h100(gguf, model, depth, variables, measured):
    command = f"{variables} llama-bench -fa 1 -p 0 -n 128 -d {depth} -ctk {{0}} -ctv {{0}}"
    plans = (validate_command(command.format(kind), gguf(model), "H100") for kind in ("f16", "q8_0", "q4_0"))
    predicted = [plan.speed.decode_tokens_per_s for plan in plans][: len(measured)]
    assert predicted == pytest.approx(measured, rel=0.1)
    assert predicted[0] / predicted[1] == pytest.approx(measured[0] / measured[1], rel=0.10)


@pytest.mark.parametrize(
    ("model", "slots", "depth", "measured"),
    [("llama", 1, 4038, 263.0), ("llama", 4, 8105, 501.8), ("llama", 1, 131007, 84.0), (HYBRID_27B, 1, 16318, 84.9)],
)
def test_a_server_also_pays_for_sampling(gguf, model, slots, depth, measured):
    plan = validate(f"-c 131072 -np {slots} -no-kvu", gguf(model), depth=depth)
    assert plan.speed.decode_tokens_per_s == pytest.approx(measured, rel=0.1)


def test_the_advice_comes_from_the_rates_and_not_from_the_name(tmp_path):
    model = api.read_model("qwen3.5-27b")
    p100 = api.recommend(model, api.Workload(context=131072), api.Machine("2x P100"))
    assert p100.choices.kv_dtype.value == "f16"
    assert "dp4a: this card emulates it" in p100.choices.kv_dtype.why

    devices = tuple(d.model_copy(update={"rates": catalog.lookup("P40").rates()}) for d in p100.profile.devices)
    swapped = tmp_path / "profile.json"
    swapped.write_text(p100.profile.model_copy(update={"devices": devices}).model_dump_json())

    def q8_0_over_f16(machine):
        return decode_rate(model, "q8_0", 75000, machine=machine) / decode_rate(model, "f16", 75000, machine=machine)

    assert q8_0_over_f16(api.Machine("2x P100")) < 0.88
    assert q8_0_over_f16(api.Machine(profile=swapped)) > 0.97


def test_prompts_on_an_h100(gguf):
    def seconds(prompt):
        return validate("-c 131072 -np 1", gguf("llama"), prompt=prompt).speed.first_token_s

    rates = (512 / seconds(512), 512 / (seconds(33280) - seconds(32768)), 130_000 / seconds(130_000))
    assert rates == pytest.approx((10_800, 5940, 4650), rel=0.1)


def p100_seconds(kind, depth, flags=""):
    model = api.read_model("qwen3.8-27b", ["UD-Q4_K_XL", "16.68GiB"])
    flags = f"-c 131072 -np 1 -sm tensor -ctk {kind} -ctv {kind} {flags}"
    return 1 / validate(flags, model, "2x P100", depth=depth).speed.decode_tokens_per_s


@pytest.mark.parametrize(("depth", "gain"), [(0, 0.024), (49152, 0.175), (74919, 0.241)])
def test_f16_beats_q8_0_on_two_p100s(depth, gain):
    f16, q8_0 = p100_seconds("f16", depth), p100_seconds("q8_0", depth)
    assert q8_0 / f16 == pytest.approx(1 + gain, rel=0.06)
    # They were measured on a build with faster matrices, which made 25.04 tokens/s where the stock one makes 19.4.
    patched = p100_seconds("f16", 0) - 1 / 25.04
    assert (q8_0 - patched) / (f16 - patched) == pytest.approx(1 + gain, abs=0.015)


def test_drafting_takes_most_of_that_gain_away():
    f16, q8_0 = (p100_seconds(kind, 74919, "--spec-type draft-mtp") for kind in ("f16", "q8_0"))
    assert q8_0 / f16 == pytest.approx(1.051, abs=0.015)


def test_a_p100_is_bound_by_arithmetic_and_a_second_one_helps():
    one, two = (
        validate(f"-c 4096 -np 1 {flags}", "llama-3.1-8b", gpu, depth=0, prompt=512).speed
        for gpu, flags in (("P100", ""), ("2x P100", "-sm tensor"))
    )
    predicted = (one.decode_tokens_per_s, two.decode_tokens_per_s, one.prefill_tokens_per_s)
    assert predicted == pytest.approx((38, 56.8, 690), rel=0.1)


def test_a_step_reads_only_the_windows_and_the_experts_that_it_uses():
    def rate(model, flags="", depth=0):
        return validate(f"-c 65536 -np 1 {flags}", model, depth=depth).speed.decode_tokens_per_s

    assert rate("gemma-3-27b", depth=65536) > 1.3 * rate("gemma-3-27b", "--swa-full", depth=65536)
    assert rate("qwen3-30b-a3b") > 2 * rate("qwen3-32b")
    assert rate("qwen3-30b-a3b") > rate("qwen3-30b-a3b", "-ncmoe 24") > rate("qwen3-30b-a3b", "-ngl 25")


def test_the_range_holds_what_a_slow_host_made_of_a_large_vocabulary(gguf):
    model = gguf("llama --layers 28 --embd 3584 --ff 18944 --heads 28 --kv-heads 4 --vocab 152064")
    command = f"llama-server -m {model} -c 49152 -np 2 --no-kv-unified -fa on -ngl 99"
    speed = api.validate(command, api.Workload(concurrency=2, depth=24488), api.Machine("H100 SXM")).speed
    assert 0.5 * speed.decode_tokens_per_s < speed.low < 250.5 < speed.high
