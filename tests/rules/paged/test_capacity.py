"""Given the pool's bytes, the engines' own planners gave these figures."""

import pytest

from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.rules.sglang import fraction, pool
from support.paged import check, errors, server

LLAMA, HYBRID = "llama-3.1-8b", "qwen3.5-27b"
INT8, SKIP = "--kv-cache-dtype int8_per_token_head", "--kv-cache-dtype-skip-layers"
MTP = """--speculative-config '{"method":"mtp","num_speculative_tokens":%d}'"""
TEXT = "--language-model-only"
"""With videos, Gemma 4's step is longer than the planner was given."""

# The model, the cards, the flags, the context, the pool in GiB; then the block, the blocks and the tokens by version.
VECTORS = [
    (LLAMA, "H100", "", 131072, 50, (16, 25600, 409_600), (64, 6400, 409_600)),
    ("qwen3-235b-a22b", "8x H100", "-tp 8", 40960, 20, (16, 27887, 446_192), (64, 6971, 446_144)),
    (LLAMA, "3090", "--kv-cache-dtype int8_per_token_head", 32768, 6, (16, 5957, 95_312), (64, 1489, 95_296)),
    (LLAMA, "3090", "--kv-cache-dtype turboquant_k8v4", 32768, 6, (32, 3339, 106_848), (64, 1669, 106_816)),
    ("deepseek-v3", "8x H100", "-tp 8", 163840, 20, (16, 19099, 305_584), (64, 4774, 305_536)),
    ("deepseek-v3.2", "8x H100", "-tp 8 --kv-cache-dtype fp8", 163840, 20, (64, 6980, 446_720), None),
    ("gpt-oss-20b", "H100", "", 131072, 20, (16, 54613, 775_960), (64, 13653, 775_693)),
    (HYBRID, "H100", "", 262144, 20, (832, 393, 316_992), (832, 393, 316_992)),
    (HYBRID, "3090", "", 262144, 20, (784, 417, 320_569), (832, 393, 316_992)),
    (HYBRID, "2x 3090", f"-tp 2 --kv-cache-dtype fp8_e5m2 {MTP % 3}", 262144, 10,
     (1600, 385, 563_829), (1600, 385, 554_535)),
    ("qwen3-next-80b-a3b", "4x H100", "-tp 4 --no-enable-prefix-caching", 262144, 20,
     (272, 6425, 1_741_753), (320, 5461, 1_739_451)),
    ("gemma-3-27b", "H100", "", 131072, 20, (16, 16384, 145_829), (64, 4096, 145_651)),
    ("qwen3.5-35b-a3b", "3090", "--kv-cache-dtype fp8", 131072, 5.98, (2096, 299, 567_978), None),
    ("gemma-4-26b-a4b", "A100 80GB", TEXT, 262144, 20, None, (64, 8192, 875_451)),
    ("gemma-4-26b-a4b", "A100 80GB", f"{INT8} {TEXT}", 262144, 20, None, (64, 16131, 939_490)),
    ("gemma-3-27b", "A100 80GB", f"{INT8} {SKIP} sliding_window", 131072, 20, None, (64, 7943, 345_422)),
    ("gemma-3-27b", "A100 80GB", "--disable-hybrid-kv-cache-manager", 8192, 20, None, (64, 660, 42_240)),
    ("llama-4-scout", "A100 80GB", "", 131072, 20, None, (64, 6826, 340_967)),
    ("qwen3-8b", "A100 80GB", f"{INT8} {SKIP} 0 1", 40960, 20, None, (64, 4194, 268_416)),
    ("nemotron-3-nano-30b-a3b", "A100 80GB", "", 262144, 20, None, (2112, 1654, 3_164_862)),
    (HYBRID, "A100 80GB", "--kv-cache-dtype turboquant_k8v4", 262144, 20, None, (2112, 409, 800_126)),
    (HYBRID, "A100 80GB", INT8, 262144, 20, None, (1600, 403, 610_659)),
]  # fmt: skip


def given(flags, context, gib):
    return f"vllm serve m {flags} --max-model-len {context} --kv-cache-memory-bytes {int(gib * GIB)}"


@pytest.mark.parametrize(("name", "gpu", "flags", "context", "gib", "old", "new"), VECTORS)
def test_vllm_logs_these_sizes(name, gpu, flags, context, gib, old, new):
    for version, expected in (("0.33.0", old), ("0.36.0", new)):
        found = server(given(flags, context, gib), name, gpu, version).pool
        assert expected in (None, (found.block_size, found.blocks, found.tokens))


@pytest.mark.parametrize(("version", "longest"), [("0.13", 65536), ("0.14", 32768), ("0.16", 32768), ("0.17", 65536)])
def test_some_releases_check_a_stage_against_all_layers(version, longest):
    assert server(given("-pp 2", 4096, 4), LLAMA, "2x H100", version).pool.longest(131072) == longest


@pytest.mark.parametrize(("version", "longest"), [("0.33", 131_056), ("0.36", 131_008)])
def test_the_null_block_is_not_handed_out(version, longest):
    assert errors(check(given("", 131072, 16), LLAMA, "H100", version)) == {"kv-pool-too-small"}
    plan = check(given("", "auto", 16), LLAMA, "H100", version)
    assert (plan.verdict, plan.workload.context) == ("ok", longest)


def test_before_0_21_a_hybrid_logs_one_groups_share():
    old, new = (server(given("", 262144, 20), HYBRID, "3090", version).pool for version in ("0.20", "0.21"))
    assert old.blocks == new.blocks
    assert old.tokens == old.blocks // 4 * 784 < new.tokens / 3


def test_context_parallelism_shares_a_latent_cache():
    whole, shared = (
        server(given(f"-tp 8 -dcp {ways}", 131072, 20), "kimi-k2", "8x H200", "0.11").pool.tokens for ways in (1, 8)
    )
    assert shared == 8 * whole


def test_the_poorest_stage_sets_the_blocks():
    even = server("vllm serve m -pp 2", LLAMA, "2x 3090").pool.blocks
    assert server("VLLM_PP_LAYER_PARTITION=24,8 vllm serve m -pp 2", LLAMA, "2x 3090").pool.blocks < even * 2 / 3


@pytest.mark.parametrize(
    ("name", "gpu", "flags", "gib", "cell", "tokens"),
    [
        (LLAMA, "H100", "", 50, 131072, 409_600),
        ("deepseek-v3.2", "8x H200", "--tp 8", 20, 78324, 274_176),
        ("deepseek-v3.2", "8x B200", "--tp 8", 20, 43188, 497_216),
        ("gpt-oss-20b", "H100", "", 20, 44236.8, 485_451),
        ("gemma-3-27b", "H100", "", 20, 507904, 42_281),
        (HYBRID, "H100", "", 20, 65536, 172_646),
    ],
)
@pytest.mark.parametrize("version", ["0.5.23", "1.0.1"])
def test_sglang_logs_these_sizes(name, gpu, flags, gib, cell, tokens, version):
    setup = server(f"sglang serve m {flags}", name, gpu, version).setup
    found = pool.pool(setup, [pool.cell(setup, 0)], [(0, gib * GIB)])
    assert (found.cells[0].token_bytes, found.tokens) == (pytest.approx(cell), tokens)
    if name == HYBRID:
        assert (found.cells[0].slot_bytes, found.slots, found.room(1024)) == (153_944_064, 65, 13)
    if name == "gpt-oss-20b":
        assert found.window_tokens == 388_360


@pytest.mark.parametrize(
    ("gpu", "old", "new"),
    [
        ("RTX 3090", 0.704, 0.697),
        ("RTX 5090", 0.777, 0.772),
        ("L40S", 0.843, 0.838),
        ("H100", 0.830, 0.830),
        ("H200", 0.903, 0.903),
        ("B200", 0.854, 0.854),
    ],
)
def test_sglangs_default_fraction(gpu, old, new):
    setups = (server("sglang serve m", LLAMA, gpu, version).setup for version in ("0.5.23", "1.0.1"))
    assert [fraction.static_fraction(setup) for setup in setups] == [old, new]
