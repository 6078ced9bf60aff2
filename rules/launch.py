"""How a server is started, as its user wrote it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, Literal, NamedTuple, TypeVar

from gpu_advisor.probes.profile import Record
from gpu_advisor.rules.engines import program_of
from gpu_advisor.rules.model import Model

EngineBackend = Literal["cuda", "rocm", "vulkan"]
Value = TypeVar("Value")

DROP_IN = "libgpu-advisor.so"
"""LD_PRELOAD cannot hold a space, so a plan names the library there, and its folder elsewhere."""


def is_drop_in(library: str) -> bool:
    return library.rpartition("/")[2] == DROP_IN


class Span(Record):
    file: str
    line: int
    column: int
    length: int


class Word(NamedTuple):
    text: str
    span: Span | None = None
    known: bool = True
    """False where only running the user's file would tell. `text` is then the expression as written."""


class Installation(Record):
    """What the files around a program on this machine say."""

    path: str
    backends: tuple[EngineBackend, ...] | None = None
    """Empty for a build for the CPU only. None where the files do not say."""


class Build(Record):
    """Which build of an engine is meant."""

    version: str | None = None
    """None stands for the newest that is known."""
    backend: EngineBackend | None = None
    """None stands for the installed program's, or else the card maker's."""
    targets: tuple[str, ...] | None = None
    """What it holds code for, such as sm_86 or gfx1100. None stands for the engine's own release."""
    installed: Installation | None = None
    drop_in: bool = False
    """Whether a recommendation is to run it on our attention kernels."""


@dataclass(frozen=True)
class Given(Generic[Value]):
    """A setting that a file makes."""

    value: Value | None
    """None where only running the file would tell."""
    span: Span | None = None


@dataclass(frozen=True, kw_only=True)
class Enclosure:
    """What a container or a service unit gives the server. A setting is None where the file leaves it out."""

    kind: Literal["docker", "compose", "kubernetes", "systemd", "llama-swap"]
    span: Span | None = None
    """Where to point for a setting that is left out."""
    image: Word | None = None
    entry_point: tuple[Word, ...] = ()
    """The file's own, or else the image's, whose words have no span."""
    command: tuple[Word, ...] = ()
    """What follows the entry point, as written."""
    gpus: Given[int | tuple[str, ...] | Literal["all"]] | None = None
    """A count, or the ids."""
    shared_memory_bytes: Given[int] | None = None
    host_ipc: Given[bool] | None = None
    memory_limit_bytes: Given[int] | None = None
    startup_s: Given[float] | None = None
    """How long it may take to answer before it is killed or called unhealthy."""
    host_network: Given[bool] | None = None
    published: tuple[Word, ...] = ()
    """Each as HOST_ADDRESS:HOST_PORT:PORT. The first two may be empty."""

    @property
    def is_container(self) -> bool:
        return self.kind not in ("systemd", "llama-swap")


class Step(NamedTuple):
    """Another command of the same file, with the variables that it gets."""

    words: tuple[Word, ...]
    env: Mapping[str, Word]


@dataclass(frozen=True)
class Launch:
    engine: str
    argv: tuple[Word, ...]
    env: Mapping[str, Word] = field(default_factory=dict)
    build: Build = field(default_factory=Build)
    options: Mapping[str, Word] = field(default_factory=dict)
    """What the engine keeps with the model and has no flag for: a Modelfile's parameters."""
    companions: Mapping[str, Model] = field(default_factory=dict)
    """Those of the engine's `companions_of` that could be read."""
    configured: tuple[Word, ...] = ()
    """A config file's settings, as the flags that the engine makes of them. The command's own flags beat them."""
    enclosure: Enclosure | None = None
    split_factor: Given[int] | None = None
    """A plan's, for the emitted attention kernel."""
    steps: tuple[Step, ...] = ()

    @staticmethod
    def of(engine: str, argv: Sequence[str], env: Mapping[str, str], build: Build) -> "Launch":
        return Launch(engine, tuple(map(Word, argv)), {name: Word(text) for name, text in env.items()}, build)

    @property
    def words(self) -> list[str]:
        return [word.text for word in self.argv]

    @cached_property
    def program(self) -> str:
        """Without its path: "llama-server", "vllm serve" or "python -m sglang.launch_server"."""
        return program_of([word.text for word in self.argv[:4]]) or self.argv[0].text

    @property
    def arguments(self) -> tuple[Word, ...]:
        """A config file's go after the leading positional ones, and before the flags, of which the last counts."""
        own = self.argv[len(self.program.split()) :]
        if not self.configured:
            return own
        first = next((index for index, word in enumerate(own) if word.text.startswith("-")), len(own))
        return (*own[:first], *self.configured, *own[first:])

    @property
    def environment(self) -> dict[str, str]:
        return {name: word.text for name, word in self.env.items()}

    @property
    def preloads_drop_in(self) -> bool:
        return any(map(is_drop_in, self.preloaded))

    @property
    def preloaded(self) -> list[str]:
        """The libraries of LD_PRELOAD, which the loader parts at spaces and colons."""
        return re.findall(r"[^ :]+", self.env["LD_PRELOAD"].text) if "LD_PRELOAD" in self.env else []
