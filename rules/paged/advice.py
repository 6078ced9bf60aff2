"""Speed that a launch leaves on the table. Each gain is that of the same launch with the remedy applied."""

from collections.abc import Iterator
from typing import NamedTuple

from gpu_advisor.rules.assessment import Speed
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.fixing import amend
from gpu_advisor.rules.launch import Span
from gpu_advisor.rules.paged import splitting
from gpu_advisor.rules.paged.problems import LOAD_MARGIN
from gpu_advisor.rules.paged.server import AnyServer, Setup
from gpu_advisor.rules.paged.speed import speed
from gpu_advisor.rules.proposals import Proposal, dropped, flag, remedy
from gpu_advisor.rules.wording import pace

check: Checks[AnyServer] = Checks()

_WORTH_MENTIONING = 1.05
_GRAPH_SWITCHES = ("enforce-eager", "disable-cuda-graph", "disable-decode-cuda-graph")
_GRAPH_SETTINGS = ("optimization-level", "cuda-graph-backend-decode", "compilation-config")
_GRAPH_SIZES = (
    *("max-cudagraph-capture-size", "cudagraph-capture-sizes"),
    *("cuda-graph-max-bs", "cuda-graph-max-bs-decode", "cuda-graph-bs", "cuda-graph-bs-decode"),
)
_BACKEND_FLAGS = ("attention-backend", "decode-attention-backend", "block-size")
_FEW_REQUESTS, _DRAFTED = 8, 2


class Gain(NamedTuple):
    server: AnyServer
    before: Speed
    after: Speed

    def __str__(self) -> str:
        old, new = self.before.decode_tokens_per_s, self.after.decode_tokens_per_s
        return f"{pace(new / old)} ({new:,.0f} tokens a second for {old:,.0f})"


def gain(case: Case[AnyServer], *proposals: Proposal) -> Gain | None:
    """None unless the changed launch surely holds as many requests, and decodes clearly faster."""
    launch, load = case.launch, case.load
    for proposal in proposals:
        launch = amend.amended(launch, amend.Settings(launch).changes(proposal) or ())
    other: AnyServer = engine_named(launch.engine).resolve(case.model, case.profile, launch)
    needed = max(1, min(load.concurrency, case.server.at_once(load.context)))
    spare, error = other.spare_bytes
    if other.at_once(load.context, other.low) < needed or spare < min(error + LOAD_MARGIN, case.server.spare_bytes[0]):
        return None
    found = Gain(other, speed(case.server, load), speed(other, load))
    return found if found.after.decode_tokens_per_s > _WORTH_MENTIONING * found.before.decode_tokens_per_s else None


def _note(message: str, fix: str, span: Span | None, *proposals: Proposal) -> Problem:
    return Problem("note", message, fix, span, remedies=(remedy(*proposals),))


def _removals(setup: Setup, keys: tuple[str, ...]) -> list[Proposal]:
    """A level such as -O0 is one word with its flag."""
    given = (setup.settings.given[key] for key in keys if key in setup.settings.given)
    return [dropped(each.flag) if each.flag.text.startswith("-O") else flag(each.spelling, None) for each in given]


@check
def graphs_off(case: Case[AnyServer]) -> Iterator[Problem]:
    """Without CUDA graphs Python launches every kernel of every step, and for a small batch that takes the longer.

    --enforce-eager is often added to save memory or start-up time. It is mentioned only where the graphs fit too.

    Source: the speed model in docs/engines.md, whose launch costs are fitted to vLLM's issue 42058.
    """
    setup: Setup = case.server.setup
    if setup.graph_requests >= min(case.load.concurrency, setup.sequences):
        return
    given = setup.settings.given
    keys = _GRAPH_SIZES if setup.graph_requests else _GRAPH_SWITCHES
    keys = keys if setup.graph_requests or given.keys() & keys else _GRAPH_SETTINGS
    if (removals := _removals(setup, keys)) and (found := gain(case, *removals)):
        name = (
            "its cudagraph_mode" if "compilation-config" in keys and "compilation-config" in given else removals[0].name
        )
        what = f"graphs for {case.load.concurrency} requests" if setup.graph_requests else "CUDA graphs"
        yield _note(
            f"{what} fit too, and would decode {found}", f"remove {name}", setup.settings.span(*keys), *removals
        )


@check
def slow_attention_backend(case: Case[AnyServer]) -> Iterator[Problem]:
    """A back end that is named, or the only one that takes this block size, is slower than the engine's own choice.

    On ROCm, the tuned decode kernel takes few block sizes, and others drop to Triton with no line in the log.

    Source: vLLM's platforms/cuda.py and platforms/rocm.py, and SGLang's arg_groups/overrides.py.
    """
    setup: Setup = case.server.setup
    if not (shape := setup.model.attention) or setup.kernels[shape].kind == "tuned":
        return
    if (removals := _removals(setup, _BACKEND_FLAGS)) and (found := gain(case, *removals)):
        ours, theirs = (each.setup.kernels[shape].backend for each in (case.server, found.server))
        message = f"attention runs on {ours}; {theirs} would decode {found} at {case.load.depth:,} tokens"
        fix = f"remove {' and '.join(removal.name for removal in removals)}"
        yield _note(message, fix, setup.settings.span(*_BACKEND_FLAGS), *removals)


@check
def slow_kv_type(case: Case[AnyServer]) -> Iterator[Problem]:
    """Only a generic Triton kernel reads this cache type, and a 16-bit cache on a tuned kernel is faster and lossless.

    Source: vLLM's v1/attention/backends/, and the speed model in docs/engines.md.
    """
    setup: Setup = case.server.setup
    generic = any(kernel.kind != "tuned" and not kernel.kv_type.is_plain for kernel in setup.kernels.values())
    if generic and (removals := _removals(setup, ("kv-cache-dtype",))) and (found := gain(case, *removals)):
        message = f"a 16-bit cache fits too, and would decode {found} at {case.load.depth:,} tokens"
        yield _note(message, "remove --kv-cache-dtype", setup.settings.span("kv-cache-dtype"), *removals)


@check
def draft_block_unused(case: Case[AnyServer]) -> Iterator[Problem]:
    """The checkpoint has a multi-token prediction block, which drafts tokens that one step then verifies together.

    The output is the same. The gain rests on an assumed acceptance (--acceptance), and fades as the batch grows.

    Source: the speed model in docs/engines.md.
    """
    setup: Setup = case.server.setup
    able = case.model.can_draft and setup.parallel.pipeline == 1
    if setup.drafted or not able or case.load.concurrency > _FEW_REQUESTS:
        return
    flags = {f"--{key}": value for key, value in setup.drafting_flags(_DRAFTED).items()}
    proposals = [flag(name, value) for name, value in flags.items()]
    if found := gain(case, *proposals):
        message = f"{case.model.name} can draft for itself: {found}, if {case.load.acceptance:.0%} are accepted"
        fix = " ".join(f"{name} {value!r}" if "{" in str(value) else f"{name} {value}" for name, value in flags.items())
        yield _note(message, f"add {fix}", None, *proposals)


@check
def prefix_caching_off(case: Case[AnyServer]) -> Iterator[Problem]:
    """Without prefix caching, every turn of a conversation computes the whole history again.

    Source: vLLM's config/cache.py and SGLang's mem_cache/radix_cache.py.
    """
    setup: Setup = case.server.setup
    settings, keys = setup.settings, ("enable-prefix-caching", "disable-radix-cache")
    off = not settings.switch(keys[0], default=True) or settings.switch(keys[1])
    if off and not case.model.is_recurrent:  # a hybrid pays for it in state
        seconds, removals = speed(case.server, case.load).first_token_s, _removals(setup, keys)
        message = f"a repeated prompt of {case.load.prompt:,} tokens is computed again, in {seconds:.2g} s"
        yield _note(message, "remove the flag, unless no prompts share a start", settings.span(*keys), *removals)


@check
def split_factor_too_high(case: Case[AnyServer]) -> Iterator[Problem]:
    """Cutting a request's cache into more parts pays only until every compute unit has work.

    Past that, each part adds a partial result to write and merge. On an MI300X, 8 parts ran at 154 TFLOPS where 4 ran
    at 199.

    Source: ROCm/rocm-libraries, pull request 11482.
    """
    setup: Setup = case.server.setup
    if not (knob := setup.split_knob) or not knob.given:
        return
    useful = splitting.filling(setup, case.load.model_copy(update={"concurrency": 1, "context": setup.context}))
    if knob.given >= 2 * (enough := max(knob.default, useful)):
        message = (
            f"{useful} parts fill the {setup.gpu.compute_units} compute units for a lone request, not {knob.given}"
        )
        remedies = (remedy(flag(knob.name, enough)),) * ("." not in knob.name)
        yield Problem("warning", message, f"{knob.name} {enough}", knob.span, remedies=remedies)
