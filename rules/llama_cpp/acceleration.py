"""What a plan and `validate` say of the drop-in."""

from collections.abc import Iterator

from gpu_advisor.rules.assessment import Choice, DropInSpeed
from gpu_advisor.rules.engine import Case, Checks, Decision, Problem
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.llama_cpp import drop_in
from gpu_advisor.rules.llama_cpp.advice import Gain
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.speed import decode_call, decode_rate
from gpu_advisor.rules.workload import Load

check: Checks[Server] = Checks()
advice: Checks[Server] = Checks()

_WORTH_A_LIBRARY = 1.15


def speeds(server: Server, launch: Launch, load: Load) -> DropInSpeed | None:
    if drop_in.obstacle(server, launch):
        return None
    with_it, without = (decode_rate(server.with_drop_in(on), load) for on in (True, False))
    return DropInSpeed(in_use=server.drop_in, with_tokens_per_s=with_it, without_tokens_per_s=without)


def choices(decision: Decision[Server]) -> dict[str, Choice]:
    server = decision.server
    if not (server.drop_in and (call := decode_call(server, decision.goal.load))):
        return {}
    prompt = call._replace(queries=min(server.micro_batch, call.cells), streams=1)
    why, found = "fills the card at this depth; the drop-in holds one for each length", {}
    for key, each in ("split_factor", call), ("prefill_split_factor", prompt):
        if route := drop_in.route_of(server, each):
            found[key] = Choice(value=route.config.splits, why=why, applied_by="drop-in")
    return found


@check
def drop_in_unused(case: Case[Server]) -> Iterator[Problem]:
    """The launch preloads gpu-advisor's attention kernels, but they would step aside, and the engine's own would run.

    They stand in for flash attention in the shared CUDA or HIP library of llama.cpp, which a static build lacks. A
    library holds kernels for its plan's slots and drafts, and leaves calls with more to the engine.

    Source: ggml_cuda_flash_attn_ext in llama.cpp's ggml/src/ggml-cuda/fattn.cu, and docs/drop-in.md.
    """
    word, build = case.launch.env["LD_PRELOAD"] if case.launch.preloads_drop_in else None, case.launch.build
    why = (word or build.drop_in) and drop_in.obstacle(case.server, case.launch)
    if not word:
        yield from [Problem("note", f"the drop-in is left out: {why}", "")] if why else ()
    elif why and any(len(values) > 1 for values in case.server.alternatives.values()):
        yield Problem("note", f"the drop-in will do nothing in the worst combination: {why}", "", word.span)
    elif why:
        yield Problem("warning", f"the drop-in will do nothing: {why}", "change that, or drop LD_PRELOAD", word.span)
    elif (installed := build.installed) and installed.backends is None:
        message = f"no shared ggml library lies beside {installed.path}: if it is static, the drop-in will do nothing"
        yield Problem("warning", message, "build it with -DBUILD_SHARED_LIBS=ON", word.span, uncertain=True)
    elif not build.drop_in and (options := drop_in.options_needed(case.server)):
        message = f"the speed assumes a drop-in that was made with{options}: another leaves these calls to the engine"
        yield Problem("note", message, _how_to_make(case.server), word.span)


@advice
def drop_in_would_help(case: Case[Server]) -> Iterator[Problem]:
    """gpu-advisor's attention kernels read the cache at close to the card's limit. llama.cpp can be started on them.

    The gain grows with the context, and is largest with a quantised cache.

    Source: docs/drop-in.md.
    """
    found = None if case.server.drop_in else speeds(case.server, case.launch, case.load)
    if found and (gain := Gain(found.without_tokens_per_s, found.with_tokens_per_s)).ratio > _WORTH_A_LIBRARY:
        message = f"on gpu-advisor's attention kernels it would decode {gain}"
        yield Problem("note", message, _how_to_make(case.server))


def _how_to_make(server: Server) -> str:
    options = drop_in.options_needed(server)
    return f"make the drop-in with `gpu-advisor recommend MODEL{options} --accelerate --out DIR`"
