"""Settings that vLLM takes one by one, but not together."""

import json
from collections.abc import Iterator

from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.paged import drafting
from gpu_advisor.rules.paged.conflicts import Pair, conflicts, node_problems
from gpu_advisor.rules.paged.problems import refusal, setting
from gpu_advisor.rules.paged.settings import entry
from gpu_advisor.rules.proposals import Remedy, dropped, flag, remedy, variable
from gpu_advisor.rules.vllm.budget import VllmServer
from gpu_advisor.rules.vllm.resolve import DEFAULT_MODEL, speculation
from gpu_advisor.rules.vllm.setup import VllmSetup

check: Checks[VllmServer] = Checks()

_PAIRS = (
    Pair("enable-auto-tool-choice", "tool-call-parser", needed=True),
    Pair("enable-reasoning", "reasoning-parser", needed=True, before="0.9"),
    Pair("enable-log-outputs", "enable-log-requests", needed=True, since="0.11"),
    Pair("enable-eplb", "enable-expert-parallel", needed=True, since="0.10"),
    Pair("enable-elastic-ep", "enable-eplb", needed=True, since="0.17"),
    Pair("enable-per-request-metrics", "disable-log-stats"),
    Pair("attention-backend", "attention-config.backend"),
    Pair("cudagraph-capture-sizes", "compilation-config.cudagraph_capture_sizes"),
    Pair("max-cudagraph-capture-size", "compilation-config.max_cudagraph_capture_size"),
    Pair("enable-flashinfer-autotune", "kernel-config.enable_flashinfer_autotune"),
    Pair("spec-method", "speculative-config.method"),
    Pair("spec-model", "speculative-config.model"),
    Pair("spec-tokens", "speculative-config.num_speculative_tokens"),
    Pair("data-parallel-hybrid-lb", "data-parallel-external-lb", since="0.11.1"),
    Pair("data-parallel-hybrid-lb", "data-parallel-rank"),
)
_COUNTED_METHODS = ("ngram", "draft_model")
"""No config gives these a number of tokens."""
_MTP_IN_ANY_PIPELINE = ("nemotron_h", "glm4_moe_lite", "qwen4_exp")


@check
def flag_conflict(case: Case[VllmServer]) -> Iterator[Problem]:
    """vLLM refuses a flag without the one that it depends on, or beside the JSON key that says the same.

    On ROCm it also refuses HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES that differ.

    Source: vLLM's entrypoints/common/cli_args.py, engine/arg_utils.py and platforms/rocm.py.
    """
    setup = case.server.setup
    settings = setup.settings
    yield from conflicts(settings, _PAIRS)
    hip, cuda = (settings.variable(f"{runtime}_VISIBLE_DEVICES") for runtime in ("HIP", "CUDA"))
    if hip and cuda and hip != cuda and not setup.gpu.sm:
        message = f"HIP_VISIBLE_DEVICES is {hip}, and CUDA_VISIBLE_DEVICES is {cuda}"
        span, remedies = case.launch.env["CUDA_VISIBLE_DEVICES"].span, (remedy(variable("CUDA_VISIBLE_DEVICES", None)),)
        yield Problem("error", message, "keep one", span, remedies=remedies)
    key = "long-prefill-token-threshold"
    checked = settings.version.since("0.27") or settings.integer("max-num-partial-prefills", 1) > 1
    if checked and settings.integer(key, 0, least=-1) > setup.context and not setup.fits_context:
        message = f"--{key} is above the context of {setup.context:,}"
        yield refusal(message, "remove it", settings.span(key), setting(f"--{key}", None))


@check
def model_ignored(case: Case[VllmServer]) -> Iterator[Problem]:
    """The api_server module, which images before 0.11.1 start, parses a model after its name and never reads it.

    Without --model it serves its default, Qwen/Qwen3-0.6B.

    Source: vLLM's entrypoints/launchers/api_server/entry.py; only entrypoints/cli/serve.py reads model_tag.
    """
    settings = case.server.setup.settings
    if (word := settings.positional) and word.known and not settings.serves:
        named = settings.word("model")
        message = f"the module ignores this word, and serves {'the model of --model' if named else DEFAULT_MODEL}"
        proposals = [dropped(word)] + [flag("--model", word.text)] * (not named)
        fix = "remove it" if named else "put --model before it"
        yield Problem("warning", message, fix, word.span, remedies=(remedy(*proposals),))


@check
def multi_node(case: Case[VllmServer]) -> Iterator[Problem]:
    """Across machines, each node runs the same command with its --node-rank, the first one's --master-addr and, after
    the first, --headless. With Ray there is one command, and no --nnodes.

    Source: vLLM's engine/arg_utils.py, config/parallel.py and entrypoints/cli/serve.py.
    """
    setup = case.server.setup
    settings, replicas = setup.settings, setup.parallel.replicas
    yield from node_problems(settings, "master-addr")
    nodes, rank = settings.integer("nnodes", 1), settings.word("node-rank")
    if nodes > 1 and settings.text("distributed-executor-backend") == "ray":
        without = setting("--distributed-executor-backend", None, "Ray")
        yield refusal("--nnodes does not go with Ray", "keep one", settings.span("nnodes"), without)
    follower = nodes > 1 and replicas == 1 and rank and rank.known and rank.text != "0"
    headless = settings.switch("headless") or settings.text("api-server-count") == "0"
    if rank and follower and not headless and not settings.is_open:
        message = "a node after the first must not start an API server"
        yield refusal(message, "add --headless", rank.span, setting("--headless", True))
    if (local := settings.integer("data-parallel-size-local", 0, least=0)) > replicas and not settings.is_open:
        message, key = f"{local} local replicas are more than the {replicas} in all", "data-parallel-size-local"
        yield refusal(message, "lower it", settings.span(key), setting(f"--{key}", replicas))


def _speculating(setup: VllmSetup, **keys: object) -> tuple[Remedy, ...]:
    """With these keys changed, and those that are None removed. Dotted keys are left for the user."""
    given = setup.settings.given.get("speculative-config")
    table = {key: value for key, value in (setup.settings.table("speculative-config") | keys).items() if value}
    return (remedy(flag("--speculative-config", json.dumps(table))),) if given and not given.path else ()


@check
def draft_mismatch(case: Case[VllmServer]) -> Iterator[Problem]:
    """vLLM refuses a speculative config that does not suit its model.

    A draft model needs the target's vocabulary, and runs on one card or on all of the tensor group. Up to 0.33, more
    tokens than a model has MTP blocks must be a multiple of their number. From 0.16 to 0.29 few MTP blocks go with a
    pipeline, and vLLM stops with `Pipeline parallelism is not supported for this model`.

    Source: vLLM's config/speculative.py.
    """
    setup = case.server.setup
    settings, tensor = setup.settings, setup.parallel.tensor
    (method, name, tokens), table = speculation(settings), settings.table("speculative-config")
    span, blocks = settings.span(*drafting.KEYS), sum(layer.drafts for layer in case.model.layers)
    counted = "num_speculative_tokens" in table or settings.word("spec-tokens")
    if method in _COUNTED_METHODS and not counted:
        message = f"the method {method} is not told how many tokens to draft"
        yield refusal(message, "add num_speculative_tokens", span, *_speculating(setup, num_speculative_tokens=3))
    if (own := entry(table, "draft_tensor_parallel_size", int)) and own not in (1, tensor) and not settings.is_open:
        message = f"the draft's tensor parallelism is {own}, and can only be 1 or the model's {tensor}"
        remedies = _speculating(setup, draft_tensor_parallel_size=None)
        yield Problem("error", message, "remove draft_tensor_parallel_size", span, remedies=remedies)
    if "mtp" in method and not name and tokens > blocks > 0 and tokens % blocks and not settings.version.since("0.34"):
        message, fewer = f"{tokens} tokens are no multiple of the model's {blocks} MTP blocks", tokens - tokens % blocks
        remedies = _speculating(setup, num_speculative_tokens=fewer)
        yield Problem("error", message, f"draft {fewer}", span, remedies=remedies)
    staged = setup.parallel.pipeline > 1 and not setup.traits.mtp_in_pipeline
    if staged and "mtp" in method and blocks and not (case.model.model_type or "").startswith(_MTP_IN_ANY_PIPELINE):
        message = f"in vLLM {settings.version.name} this model's MTP block does not go with a pipeline"
        yield refusal(message, "use 0.30 or later, or turn speculation off", span, drafting.turned_off(settings))
    draft, mapped = case.launch.companions.get("draft"), table.get("use_heterogeneous_vocab")
    if method == "draft_model" and draft and draft.vocabulary != case.model.vocabulary and not mapped:
        message = f"the draft's vocabulary has {draft.vocabulary:,} tokens, and the model's {case.model.vocabulary:,}"
        yield Problem("error", message, "draft with a model of the same vocabulary", span)
