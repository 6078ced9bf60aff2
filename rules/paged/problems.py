"""The problems that vLLM and SGLang have in common, and that each explains in its own words."""

from collections.abc import Iterator

from gpu_advisor.kernels.sizes import MIB, show_bytes
from gpu_advisor.rules.engine import Problem
from gpu_advisor.rules.launch import Span
from gpu_advisor.rules.paged.server import AnyServer, Setup
from gpu_advisor.rules.proposals import Remedy, flag, remedy

LOAD_MARGIN = 256 * MIB
"""Assumed: the allocator fragments under load."""


def shortage(setup: Setup, message: str, fix: str, span: Span | None, *remedies: Remedy, certain: bool) -> Problem:
    certain = certain and not setup.settings.is_open
    span = span or setup.settings.model_span
    return Problem("error" if certain else "warning", message, fix, span, not certain, remedies)


def refusal(message: str, fix: str, span: Span | None, *remedies: Remedy) -> Problem:
    return Problem("error", message, fix, span, remedies=remedies)


def setting(name: str, value: object, gives_up: str = "") -> Remedy:
    return remedy(flag(name, value), gives_up=gives_up)


def half_only(setup: Setup) -> Iterator[Problem]:
    """For AWQ's and GPTQ's first kernels, which a launch gets by naming the method, or on AMD."""
    settings, method = setup.settings, setup.model.checkpoint.method
    first_kernels = method in ("awq", "gptq") and (settings.text("quantization") == method or not setup.gpu.sm)
    # Weights that were only named to us say nothing of the real checkpoint's dtype.
    known = (settings.text("dtype") or "auto") != "auto" or not setup.model.weights_asked
    if first_kernels and known and setup.dtype == "bf16":
        span, halved = settings.span("dtype", "quantization"), setting("--dtype", "float16")
        yield refusal(f"the {method} kernels take no bfloat16", "--dtype float16", span, halved)


def overflow(server: AnyServer, fix: str, span: Span | None) -> Iterator[Problem]:
    """For a card that cannot hold its pool beside all the rest."""
    spare, error = server.spare_bytes
    if spare < -error:
        message = f"the fullest card is about {show_bytes(-spare)} short"
        yield shortage(server.setup, message, fix, span, certain=True)


def thin(server: AnyServer, fix: str, span: Span | None) -> Iterator[Problem]:
    spare, error = server.spare_bytes
    if server.poorest.pool > 0 and -error <= spare < error + LOAD_MARGIN:
        left = f"has {show_bytes(spare)} to spare" if spare >= 0 else f"is {show_bytes(-spare)} short"
        message = f"the fullest card {left}, give or take {show_bytes(error)}"
        yield Problem("warning", message, fix, span, uncertain=spare < error)
