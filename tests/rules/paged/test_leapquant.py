"""The fork's boot logs and planner, and the choice of LeapQuant."""

from dataclasses import replace

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.leapquant.layout import BlobLayout
from gpu_advisor.kernels.sizes import KIB
from gpu_advisor.rules.vllm import budget
from support.advice import codes, flag, recommend
from support.paged import check, errors, model, server

FLASH_NEXT, DENSE, AWQ = "qwen3.8-flash-next", "qwen3.8-27b", ("awq",)
RECIPES = {
    FLASH_NEXT: ("4x V620", "-tp 4 -ep --kv-cache-memory-bytes 4026531840"),
    DENSE: ("2x V620", "-tp 2 --kv-cache-memory-bytes 12000000000"),
}
ON, PACK = "--replayssm-state-dtype leapquant", "VLLM_RDNA_GDN_LEAPQUANT_PACK=1"
MERGE = "3e27433"


def command(name, flags, variables="", context=262144):
    return (
        f"VLLM_RDNA_AR=1 {variables} vllm serve m --dtype float16 {RECIPES[name][1]} --max-model-len {context} "
        f"--max-num-seqs 8 --speculative-config.method mtp --speculative-config.num_speculative_tokens 2 {flags}"
    )


def pool(name, flags, variables="", context=262144):
    return server(command(name, flags, variables, context), name, RECIPES[name][0], weights=AWQ).pool


@pytest.mark.parametrize(
    ("layout", "offsets", "size"),
    [
        (BlobLayout(16, 2), [17_408, 18_432, 19_456, 24_064, 28_672, 28_752], 28_768),
        (BlobLayout(32, 2), [17_408, 18_432, 19_456, 28_160, 36_864, 37_008], 37_024),
        (BlobLayout(16, 2, rank=8), [17_408, 19_456, 21_504, 26_112, 30_720, 30_800], 30_816),
    ],
)
def test_the_blob(layout, offsets, size):
    assert (list(layout.offsets.values()), layout.bytes) == ([0, 16_384, 16_896, *offsets], size)


def test_a_window_is_positive():
    with pytest.raises(AdvisorError, match="positive"):
        BlobLayout(0)


def test_the_page_and_its_spare():
    paging = pool(FLASH_NEXT, f"{ON} --block-size 512").paging
    assert (paging.page_bytes, paging.page_bytes - paging.state_page_bytes) == (512 * KIB, 53.125 * KIB)
    blocks = [budget.sized(replace(paging.setup, leapquant_window=size)).pool.block_size for size in (16, 40, 41)]
    assert blocks == [512, 512, 1024]


@pytest.mark.parametrize(
    ("name", "variables", "flags", "block", "blocks", "request_blocks", "tokens", "eight"),
    [
        (FLASH_NEXT, "", "--block-size 1024", 1024, 278, 273, 266_945, 17_408),
        (FLASH_NEXT, "", "--block-size 512", 1024, 278, 273, 266_945, 17_408),
        (FLASH_NEXT, "", f"{ON} --block-size 512", 512, 556, 533, 273_456, 24_576),
        (FLASH_NEXT, "", f"{ON} --block-size 512 --no-async-scheduling", 512, 556, 529, 275_523, 26_624),
        (FLASH_NEXT, "", f"{ON} --block-size 1024", 1024, 278, 277, 263_090, 13_312),
        (FLASH_NEXT, "", f"{ON} --block-size 448", 896, 317, 314, 264_648, 16_128),
        (FLASH_NEXT, "", ON, 464, 613, 586, 274_222, 25_520),
        (FLASH_NEXT, "", "", 800, 355, 345, 269_742, 21_600),
        (FLASH_NEXT, PACK, f"{ON} --block-size 640", 640, 444, 426, 273_220, 24_960),
        (DENSE, "", "--block-size 1024", 1024, 336, 268, 328_658, 30_720),
        (DENSE, "", f"{ON} --block-size 1024", 1024, 336, 271, 325_019, 27_648),
        (DENSE, PACK, f"{ON} --block-size 1024", 1024, 336, 266, 331_129, 32_768),
        (DENSE, "", f"{ON} --block-size 512", 512, 673, 527, 334_768, 35_328),
    ],
)
def test_capacity(name, variables, flags, block, blocks, request_blocks, tokens, eight):
    """`eight` is the longest context at which the log reports a concurrency of 8."""
    found = pool(name, flags, variables)
    assert (found.block_size, found.blocks, found.tokens) == (block, blocks, tokens)
    assert found.paging.request_blocks(262144) == request_blocks
    assert pool(name, flags, variables, eight).concurrency >= 8 > pool(name, flags, variables, eight + 1).concurrency


def test_a_shorter_context_logs_a_larger_gain():
    flags = ("--block-size 1024", f"{ON} --block-size 512")
    assert [pool(FLASH_NEXT, each, context=32768).tokens for each in flags] == [185_908, 214_341]
    assert [int(pool(FLASH_NEXT, each).room(32768 + 2048)) for each in flags] == [5, 6]


def checked(flags, variables="", version=None, gpu="4x V620"):
    return check(command(FLASH_NEXT, flags, variables), FLASH_NEXT, gpu, version, AWQ)


def test_a_raised_block_can_leave_no_room():
    plan = checked("--block-size 640")
    assert (plan.memory.block_size, errors(plan)) == (1280, {"kv-pool-too-small"})
    assert "block-size-raised" in codes(plan)


def test_each_tree_reads_its_own_switch():
    variable = "VLLM_RDNA_GDN_LEAPQUANT=1"
    merged, later = (checked("--block-size 512", variable, version) for version in (MERGE, None))
    assert (merged.memory.kv_tokens, merged.verdict) == (273_456, "ok")
    assert (later.memory.kv_tokens, later.verdict) == (266_945, "degraded")
    assert "leapquant-ignored" in codes(later) & codes(checked("", "VLLM_RDNA_GDN_LEAPQUANT=true", MERGE))
    assert errors(checked(ON, version=MERGE)) == {"unknown-flag"}


@pytest.mark.parametrize(
    ("flags", "variables", "gpu"),
    [(ON, "", "4x W7900"), (f"{ON} --use-replayssm", "", "4x V620"), ("", PACK, "4x V620")],
)
def test_the_fork_refuses(flags, variables, gpu):
    assert errors(checked(flags, variables, gpu=gpu)) == {"leapquant-unsupported"}


def advised(version=None, **workload):
    flash_next = model(FLASH_NEXT, *AWQ)
    return recommend(flash_next, "4x V620", engine="vllm-rdna", version=version, ram=2**38, speculative=2, **workload)


def test_it_is_chosen_where_more_requests_run_at_once():
    plan = advised(context=32768 + 2048, concurrency=8)
    choice = plan.choices.leapquant_window
    assert (choice.value, plan.choices.block_size.value, flag(plan, "--replayssm-state-dtype")) == (
        32,
        512,
        "leapquant",
    )
    for words in ("12 blobs of 37,024 bytes", "512 KiB page, with 53.125 KiB spare", "lossy", "without separating"):
        assert words in choice.why
    assert "28,768" in choice.runners_up[1].why
    merged = advised(MERGE, context=32768 + 2048, concurrency=8)
    assert merged.launch.env["VLLM_RDNA_GDN_LEAPQUANT"] == "1"
    assert "leapquant" not in merged.launch.argv


def test_it_is_off_where_all_requests_run_anyway():
    plan = advised(context=1536, concurrency=1)
    assert (plan.verdict, plan.choices.leapquant_window.value, plan.memory.block_size) == ("ok", None, 1024)
    assert plan.choices.leapquant_window.runners_up[0].value == 32


@pytest.mark.parametrize(
    ("prompt", "output", "requests", "least", "most"), [(1024, 512, 1, 0.9, 1), (32768, 2048, 8, 1.1, 1.2)]
)
def test_it_gains_only_by_admitting_more_and_no_more_than_was_measured(prompt, output, requests, least, most):
    workload = {"context": prompt + output, "prompt": prompt, "output": output, "concurrency": requests}
    exact, lossy = (
        check(
            command(FLASH_NEXT, f"{flags} --attention-backend RDNA_ATTN"), FLASH_NEXT, "4x V620", None, AWQ, **workload
        )
        for flags in ("--block-size 1024", f"{ON} --block-size 512")
    )
    assert least < exact.speed.workload_s / lossy.speed.workload_s < most


@pytest.mark.parametrize(
    ("name", "context", "concurrency", "speculative"),
    [("qwen3-next-80b-a3b", 8192, 64, 0), ("qwen3.5-27b", 8192, 64, 9), ("qwen3.5-27b", 32768, 48, 7)],
)
def test_a_crowded_pool_is_weighed_as_it_is_served_and_with_one_loss(name, context, concurrency, speculative):
    workload = api.Workload(context=context, concurrency=concurrency, speculative=speculative)
    plan = api.recommend(model(name, *AWQ), workload, api.Machine("4x RX 6800 XT"), engine="vllm-rdna")
    choice, running = plan.choices.leapquant_window, plan.admission.running
    assert not choice.value or plan.choices.kv_dtype.value == "auto"
    assert (f"{running} of {concurrency} requests" if choice.value else f"and {running} with an f32") in choice.why
