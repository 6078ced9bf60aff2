"""What an engine's folder provides, and the form of a check."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from gpu_advisor.probes.profile import Device, Profile
from gpu_advisor.rules.assessment import Admission, Assessment, Choice, DropInSpeed, Finding, Memory, Severity, Speed
from gpu_advisor.rules.deployment import Deployment
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.knobs import Knobs
from gpu_advisor.rules.launch import Build, Launch, Span, Word
from gpu_advisor.rules.model import Model
from gpu_advisor.rules.proposals import Remedy
from gpu_advisor.rules.versions import Releases, Version
from gpu_advisor.rules.workload import Load, Workload

MOST_OF_A_KIND = 100
"""A check stops after so many problems, as a compiler does."""
CARD_CODES = ("out-of-memory", "thin-margin", "kv-pool-too-small")
MEMORY_CODES = (*CARD_CODES, "host-out-of-memory", "host-memory-short")
"""A launch with one of these findings does not fit, whatever the finding's severity."""
OFFLOAD_CODES = ("layers-on-host", "experts-on-host")
"""Nor does one with these, if it was meant to keep all weights on the cards."""
SIZING_CODES = (*MEMORY_CODES, *OFFLOAD_CODES)

Resolved = TypeVar("Resolved")
"""What the engine will really do with a launch. Only that engine's folder looks inside."""


@dataclass(frozen=True)
class Case(Generic[Resolved]):
    """What a check is given."""

    model: Model
    profile: Profile
    load: Load
    server: Resolved
    memory: Memory
    launch: Launch

    @functools.cached_property
    def version(self) -> Version:
        return engine_named(self.launch.engine).releases.find(self.launch.build.version)


class Problem(NamedTuple):
    severity: Severity
    message: str
    fix: str
    span: Span | None = None
    uncertain: bool = False
    remedies: tuple[Remedy, ...] = ()
    """What `--fix` may do about it, the least lossy first."""


class Checks(Generic[Resolved]):
    """A check is a generator of problems. Its name is the finding's code, and its docstring what `explain` prints."""

    def __init__(self) -> None:
        self._by_code: dict[str, Callable[[Case[Resolved]], Iterator[Problem]]] = {}

    def __call__(self, check: Callable[[Case[Resolved]], Iterator[Problem]]) -> None:
        self._by_code[check.__name__.replace("_", "-")] = check

    def run(self, case: Case[Resolved]) -> list[Finding]:
        findings = []
        for code, check in self._by_code.items():
            count = 0  # most yield nothing, and an `islice` would cost as much as they do
            for problem in check(case):
                findings.append(Finding(code=code, **problem._asdict()))
                if (count := count + 1) == MOST_OF_A_KIND:
                    break
        return findings

    @property
    def explanations(self) -> dict[str, str]:
        return {code: inspect.getdoc(check) or "" for code, check in self._by_code.items()}


@dataclass(frozen=True)
class Goal:
    """What `recommend` is asked for."""

    model: Model
    profile: Profile
    load: Load
    build: Build
    deployment: Deployment
    context_asked: bool = True
    """False while the search looks for a default context, which is not worth a slower setting."""
    offload: bool | None = None
    """Whether weights may stay on the host. None allows it where the result is fast enough to use."""


@dataclass(frozen=True)
class Option:
    """A candidate, assessed."""

    kv_type: str
    launch: Launch
    server: object
    assessment: Assessment
    offloads: bool = False

    @property
    def shortage(self) -> Finding | None:
        codes = MEMORY_CODES if self.offloads else MEMORY_CODES + OFFLOAD_CODES
        return next((finding for finding in self.assessment.findings if finding.code in codes), None)

    @property
    def refusals(self) -> list[Finding]:
        """The errors that more memory would not put right."""
        return [f for f in self.assessment.findings if f.severity == "error" and f.code not in MEMORY_CODES]

    @property
    def fits(self) -> bool:
        return not self.shortage

    @property
    def passes(self) -> bool:
        return self.fits and self.assessment.verdict != "fails"

    @property
    def seconds(self) -> float:
        return self.assessment.speed.workload_s if self.assessment.speed else 0

    @property
    def least_free_bytes(self) -> int:
        return min((device.free_bytes for device in self.assessment.memory.devices), default=0)


@dataclass(frozen=True)
class Decision(Generic[Resolved]):
    """What an engine is given to explain its own choices."""

    goal: Goal
    chosen: Option
    server: Resolved
    rivals: tuple[Option, ...]
    """The other candidates for the chosen KV type."""
    weigh: Callable[[Launch], Option]
    """Assesses one more launch for the same goal."""


class Listener(NamedTuple):
    """How a server is reached. A word with no span is the engine's default."""

    host: Word
    port: Word
    keyed: bool
    """Whether it may have been given an API key."""
    key_setting: str | None
    """The flag or variable that gives one. None for a server that checks none."""
    host_setting: str = "--host"
    """A flag, or else a variable."""
    warm_up_s: tuple[float, float] | None = (1, 10)
    """Beside reading its weights, the least and the usual time until it is healthy. None if it is before it loads."""


class SharedMemory(NamedTuple):
    """What a server's processes need in /dev/shm."""

    least_bytes: int = 0
    """With less it refuses to start."""
    usual_bytes: int = 0


class Fit(NamedTuple):
    """What a state kept in LeapQuant's blobs would leave room for."""

    requests: int
    text: str


def halves(kv_type: str) -> tuple[str, str]:
    """K's type and V's. "q8_0/q4_0" names them apart."""
    k_type, _, v_type = kv_type.partition("/")
    return k_type, v_type or k_type


@dataclass(frozen=True, kw_only=True)
class Engine(Generic[Resolved]):
    name: str
    variables: tuple[str, ...]
    """What the names of its own environment variables start with."""
    releases: Releases

    # What a launch does.
    model_of: Callable[[Launch], str | None]
    companions_of: Callable[[Launch], Mapping[str, str]] = lambda _: {}
    """The other models that it names, by their part: "draft" or "projector"."""
    resolve: Callable[[Model, Profile, Launch], Resolved]
    devices: Callable[[Resolved], Sequence[Device]]
    """Those that hold layers."""
    load: Callable[[Resolved, Workload], Load]
    memory: Callable[[Resolved], Memory]
    speed: Callable[[Resolved, Load], Speed]
    admission: Callable[[Resolved, Load], Admission | None] = lambda *_: None
    attention: Callable[[Resolved, Load], str]
    """The attention kernel that decoding will run, and what bounds it, in words."""
    cache_formats: Callable[[Resolved], tuple[str, str]] | None = None
    """K's and V's, as `kernels.formats` names them, where the engine has other names for them."""
    head_ranks: Callable[[Resolved], int] = lambda _: 1
    """How many cards share a layer's heads."""
    prompt_chunk: Callable[[Resolved], int] = lambda _: 512
    """The most tokens of a prompt that one step computes."""
    pools: Callable[[Resolved], int] = lambda _: 1
    """How many caches the requests are dealt over."""
    activations: Callable[[Resolved], str] = lambda _: "f32"
    """Their type."""
    state_fit: Callable[[Resolved, Load, int], Fit | None] = lambda *_: None
    """At a window of LeapQuant. None for an engine whose states are not in pages."""
    checks: tuple[Checks[Resolved], ...]
    advice: tuple[Checks[Resolved], ...] = ()
    """Checks that weigh other settings against a user's own. The search, which has weighed them, leaves them out."""

    # What `recommend` weighs.
    kv_types: tuple[str, ...]
    """Those worth recommending, the least lossy first. See `halves`."""
    kv_costs: Mapping[str, str]
    """What each lossy one gives up."""
    candidates: Callable[[Goal, str], Iterable[Launch]]
    """For one KV type, the launches with all weights on the cards, the plainest first.

    At least one for the first type, even if none fits. None for a type that is of no use to this goal.
    """
    offloaded: Callable[[Goal, str], Iterable[Launch]] | None = None
    """Launches that keep as few experts or layers on the host as will fit. Weighed only if no candidate passes.

    None for an engine whose candidates already keep on the host what does not fit.
    """
    longest_default_context: int = 2**31
    """For an engine in which a context that nobody asked for would cost speed."""
    is_lossy: Callable[[Launch], bool] = lambda _: False
    """Whether a candidate loses accuracy in another way than by its KV type."""
    choices: Callable[[Decision[Resolved]], Mapping[str, Choice]] | None = None
    """By their keys in the JSON, those that the engine has a knob or a reason of its own for."""

    drop_in: Callable[[Resolved, Launch, Load], DropInSpeed | None] = lambda *_: None
    """None where our kernels cannot run inside it."""

    # What `validate --fix` turns.
    knobs: Knobs[Resolved] = field(default_factory=Knobs)

    # How it is started.
    port: int = 8080
    listener: Callable[[Resolved], Listener | None] = lambda _: None
    """None for a program that serves nothing on a TCP port."""
    shared_memory: Callable[[Resolved], SharedMemory] = lambda _: SharedMemory()
    runs_on_cpu: bool = False
    """Whether it starts all the same when it finds no card."""
    caches_experts: bool = False
    """Whether it keeps them in memory that shrinks and regrows. Its plan's folder then holds our elastic pool."""
    script: str = "run.sh.j2"
    usage: str = ""
    """What else a user must do, where the command alone does not start the server."""
    other_nodes: Callable[[Launch], Sequence[Launch]] | None = None
    """From the first node's launch, those of the others. None for an engine that stays on one machine."""
    key_variable: str | None = None
    key_flag: str | None = None
    """Where the server takes its API key, if it cannot read the key's file itself."""

    def case(
        self, model: Model, profile: Profile, launch: Launch, server: Resolved, workload: Workload
    ) -> Case[Resolved]:
        return Case(model, profile, self.load(server, workload), server, self.memory(server), launch)
