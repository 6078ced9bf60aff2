"""What Ollama's llama-server runs into, with fixes that an Ollama user can make."""

from collections.abc import Sequence

from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.engine import Case, Checks
from gpu_advisor.rules.llama_cpp import LLAMA_CPP
from gpu_advisor.rules.llama_cpp.server import Server as Child
from gpu_advisor.rules.ollama.resolve import OWN_KV_TYPES, Server
from gpu_advisor.rules.proposals import Remedy, parameter, remedy, variable

LESS_MEMORY = (
    "lower OLLAMA_CONTEXT_LENGTH or OLLAMA_NUM_PARALLEL, set OLLAMA_KV_CACHE_TYPE=q8_0, or use smaller weights"
)
FIXES = {
    **dict.fromkeys(("out-of-memory", "thin-margin", "layers-on-host", "experts-on-host"), LESS_MEMORY),
    "kv-pool-too-small": "raise OLLAMA_CONTEXT_LENGTH, and the model's num_ctx if it has one",
    "requests-queue": "raise OLLAMA_NUM_PARALLEL: each slot gets a whole context",
    "kv-type-unsupported": f"set OLLAMA_KV_CACHE_TYPE to one of {', '.join(OWN_KV_TYPES)}",
    "kv-type-needs-flash-attention": "set OLLAMA_FLASH_ATTENTION=1, or OLLAMA_KV_CACHE_TYPE=f16",
    "no-attention-kernel": "set OLLAMA_KV_CACHE_TYPE=f16, and leave OLLAMA_FLASH_ATTENTION unset",
    **dict.fromkeys(("slow-kv-type", "emulated-dp4a"), "set OLLAMA_KV_CACHE_TYPE=f16, where that fits"),
    "flash-attention-off": "set OLLAMA_FLASH_ATTENTION=1",
    "idle-vram": "raise the model's num_gpu, or leave it out",
    "budget-rests-on-hip": "see with `ollama ps` how much of the model is on the card",
    "repeated-flag": "leave it out: Ollama sets this itself",
    "context-over-limit": "ask for no more than the model's trained length",
}
_OF_VARIABLES = ("variable-ignored", "number-cut-short", "switch-read-as-on", "cache-on-host")
"""From 0.30 the child inherits LLAMA_ARG_ variables, and what is said of those holds as it is."""


def with_context(case: Case[Server], tokens: int, gives_up: str = "") -> Remedy:
    own = "num_ctx" in case.launch.options
    return remedy(parameter("num_ctx", tokens) if own else variable("OLLAMA_CONTEXT_LENGTH", tokens), gives_up=gives_up)


def _remedies(finding: Finding, case: Case[Server]) -> tuple[Remedy, ...]:
    flash, plain = variable("OLLAMA_FLASH_ATTENTION", 1), variable("OLLAMA_KV_CACHE_TYPE", "f16")
    unquantised = remedy(plain, gives_up="the smaller cache")
    match finding.code:
        case "kv-pool-too-small":
            return (with_context(case, case.load.context),)
        case "requests-queue":
            return (remedy(variable("OLLAMA_NUM_PARALLEL", case.load.concurrency)),)
        case "kv-type-needs-flash-attention" | "flash-attention-off":
            return remedy(flash), unquantised
        case "kv-type-unsupported":
            nearest = (one.proposals[0].value for one in finding.remedies)
            return *(remedy(variable("OLLAMA_KV_CACHE_TYPE", kind)) for kind in nearest), unquantised
        case "no-attention-kernel":
            return unquantised, remedy(plain, variable("OLLAMA_FLASH_ATTENTION", None), gives_up=unquantised.gives_up)
        case "slow-kv-type" | "emulated-dp4a":
            return (unquantised,)
    return tuple(one for one in finding.remedies if all(step.target == "variable" for step in one.proposals))


class _OfChild(Checks[Server]):
    """llama.cpp's checks. Advice on flags that Ollama sets is left out."""

    def __init__(self, groups: Sequence[Checks[Child]]) -> None:
        super().__init__()
        self._groups = groups

    def run(self, case: Case[Server]) -> list[Finding]:
        child = Case(case.model, case.profile, case.load, case.server.child, case.memory, case.server.launch)
        findings = (
            finding.model_copy(
                update={"fix": FIXES.get(finding.code, finding.fix), "remedies": _remedies(finding, case)}
            )
            for group in self._groups
            for finding in group.run(child)
            if finding.code in (*FIXES, *_OF_VARIABLES) or finding.severity == "error" or finding.uncertain
        )
        return list(dict.fromkeys(findings))  # one variable sets both K and V


check, advice = _OfChild(LLAMA_CPP.checks), _OfChild(LLAMA_CPP.advice)
