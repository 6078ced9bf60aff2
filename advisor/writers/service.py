"""One process to deploy, as every template sees it. docs/formats.md lists these fields for users' own templates."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.plan import NodeCommand, Outline, Plan
from gpu_advisor.probes import catalog
from gpu_advisor.probes.profile import Profile
from gpu_advisor.rules.choices import CHOICE_NAMES
from gpu_advisor.rules.deployment import Deployment
from gpu_advisor.rules.engines import ENGINES, engine_named
from gpu_advisor.rules.launch import Launch
from gpu_advisor.writers.preflight import Card, cards_to_check


class Secret(NamedTuple):
    """Where one comes from, and never its value."""

    name: str
    """The server's variable, unless it takes the secret by a flag."""
    supplied_as: str
    """The variable that whoever starts the server sets."""
    flag: str | None = None
    """Empty for a further value of the flag before it."""
    file: str | None = None
    """In place of a variable, its first line."""


class Mount(NamedTuple):
    inside: str
    outside: str | None
    """None for a volume of the container's own."""
    kind: Literal["file", "folder", "key", "cache"] = "file"
    read_only: bool = True


@dataclass(frozen=True, kw_only=True)
class Container:
    image: str
    entry_point: tuple[str, ...]
    """Empty where the image's own starts the server."""
    arguments: tuple[str, ...]
    maker: Literal["nvidia", "amd", "intel"]
    backend: str
    gpus: tuple[str, ...]
    port: int
    mounts: tuple[Mount, ...]
    shared_memory_gib: int
    cache_gib: int
    has_key: bool
    downloads: bool
    """From the hub, and with no token."""
    health_command: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Service:
    name: str
    """Fit for a unit, a file and a DNS label."""
    title: str
    engine: str
    plan: Plan | Outline
    argv: tuple[str, ...]
    env: Mapping[str, str]
    secrets: tuple[Secret, ...] = ()
    proxy_keys: int = 0
    """How many keys llama-swap takes in front of it."""
    model: str | None
    """As the server is given it."""
    model_is_file: bool = False
    model_is_missing: bool = False
    """The plan was made from a description, and `model` only stands for the weights."""
    modelfile: tuple[str, ...] = ()
    """Ollama's instructions after FROM."""
    host: str
    port: int
    node: int = 0
    reasons: tuple[str, ...]
    validate_as: str
    """For a `# gpu-advisor:` comment, what the rendered file would not otherwise tell `validate`."""
    ignored: tuple[str, ...] = ()
    """The codes that its file's comments silence."""
    cards: tuple[Card, ...] = ()
    folder: str | None = None
    drop_in: str | None = None
    """The library's absolute path. Without one, a script looks beside itself."""
    group: str = ""
    """Services of one group run together, and not beside those of another."""
    after: str | None = None
    """The one of its group that must have taken its memory first."""
    health_path: str | None = None
    startup_s: int = 0
    memory_limit_bytes: int | None = None
    container: Container | None = None
    notes: Sequence[str] = field(default_factory=tuple)
    """What is left for the user to do or to know."""

    @property
    def proxy_variables(self) -> list[str]:
        """Those that hold llama-swap's keys."""
        return [f"LLAMA_SWAP_KEY_{number + 1}" for number in range(self.proxy_keys)]

    @property
    def program(self) -> tuple[str, ...]:
        """The words that name it: `vllm serve` has two."""
        return self.argv[: len(Launch.of(self.engine, self.argv, {}, self.plan.launch.build).program.split())]


def slug(text: str, keep: str = "") -> str:
    return re.sub(rf"[^a-z0-9{keep}]+", "-", text.lower())[:64].strip("-.") or "model"


def label(text: str) -> str:
    """Kubernetes wants a letter first, and room is left for a suffix."""
    return re.sub(r"^(?=\d)", "model-", slug(text))[:48].rstrip("-")


def services_of(plan: Plan | Outline, deployment: Deployment) -> list[Service]:
    """One for each node."""
    commands = (plan.launch, *plan.launch.other_nodes)
    return [_service(plan, deployment, node, command) for node, command in enumerate(commands)]


def _service(plan: Plan | Outline, deployment: Deployment, node: int, command: NodeCommand) -> Service:
    engine, known = engine_named(plan.launch.engine), plan.model if isinstance(plan, Plan) else None
    model, is_gguf = engine.model_of(plan.launch.launch()), ENGINES[engine.name].container == "gguf"
    fetched = bool(known and known.path and known.origin in ("hub", engine.name))  # the engine finds it by its name
    if known and not model:
        model = known.path or f"{known.name}.gguf"
        model = known.name if known.origin == engine.name else f"hf.co/{model}" if fetched else model
    key = engine.key_variable or (engine.key_flag and "API_KEY")
    flag = None if engine.key_variable else engine.key_flag
    title = known.name if known else model or engine.name
    return Service(
        name=label(title),
        title=title,
        engine=engine.name,
        plan=plan,
        argv=command.argv,
        env=command.env,
        secrets=(Secret(key, key, flag, deployment.api_key_file),) if key and deployment.api_key_file else (),
        model=model,
        model_is_file=is_gguf and not fetched,
        model_is_missing=bool(known and not known.path and not is_gguf),
        modelfile=tuple(f"PARAMETER {name} {value}" for name, value in plan.launch.options.items()),
        host=deployment.host,
        port=deployment.port,
        node=node,
        reasons=tuple(_reasons(plan, deployment, node)),
        validate_as=" ".join(_settings(plan)) if isinstance(plan, Plan) else "",
        cards=cards_to_check(plan, node) if isinstance(plan, Plan) else (),
    )


def _reasons(plan: Plan | Outline, deployment: Deployment, node: int) -> Iterator[str]:
    engine = engine_named(plan.launch.engine)
    version = engine.releases.find(plan.launch.build.version).name
    yield f"Written by gpu-advisor for {engine.name} {version}. Verdict: {plan.verdict}."
    if plan.launch.other_nodes:
        yield f"This is node {node}. Each node runs its own, and reaches node 0 at {deployment.head_address}."
    if isinstance(plan, Plan):
        load, own = plan.workload, (device for device in plan.memory.devices if device.node == node)
        yield f"Model: {plan.model.name}, {plan.model.weights}, for {load.concurrency} x {load.context:,} tokens."
        yield from dict.fromkeys(
            f"{device.name}: takes {show_bytes(device.total_bytes)}, and leaves {show_bytes(device.free_bytes)}."
            for device in own
        )
        for key, choice in plan.choices or ():
            if choice.applied_by in ("flag", "drop-in"):
                yield f"{CHOICE_NAMES[key]} {choice.value}: {choice.why}."
    yield from (f"{one.severity}[{one.code}]: {one.message}" for one in plan.findings if one.severity != "note")


def _settings(plan: Plan) -> Iterator[str]:
    yield from _machine(plan.profile)
    if plan.model.origin == "preset":
        yield f"model={plan.model.name}"
        yield from [f"weights={','.join(plan.model.weights_asked)}"] if plan.model.weights_asked else []
    build = plan.launch.build
    if build.version and not build.installed and re.fullmatch(r"[\w.+-]*\d[\w.+-]*", build.version):
        yield f"engine-version={build.version}"
    yield from [f"engine-backend={build.backend}"] if build.backend else []


def _machine(profile: Profile) -> Iterator[str]:
    """Of cards that were named. This machine's own need no word."""
    cards = [catalog.lookup(device.gpu.name) for device in profile.devices if not device.local]
    if not cards or not all(cards):
        return
    names = [device.gpu.name for device in profile.devices]
    yield "gpu=" + (f"{len(names)}x {names[0]}" if len(names) > 1 == len(set(names)) else " + ".join(names))
    if cards[0] and (size := profile.devices[0].vram.total_bytes) != cards[0].memory_bytes:
        yield f"vram={size >> 20}MiB"
    if not profile.host.guessed:
        yield f"ram={profile.host.total_bytes >> 20}MiB"
