"""From a container, as Compose or Kubernetes describes it, to the servers that it starts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpu_advisor.readers.configs import images, shell, unshelled
from gpu_advisor.readers.configs.config import Editor, Mount, Replacement, Server
from gpu_advisor.readers.configs.processes.hidden import hidden_server
from gpu_advisor.readers.configs.processes.process import Process
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.readers.configs.trees import arguments, edits, variables
from gpu_advisor.readers.configs.trees.arguments import Item
from gpu_advisor.readers.configs.trees.variables import Variable
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import Change, SetEnclosure, SetFlag
from gpu_advisor.rules.launch import Enclosure, Launch, Step, Word


@dataclass(frozen=True)
class Command:
    words: Sequence[Text] = ()
    """Of a string."""
    items: Sequence[Item] = ()
    """Of a list."""


@dataclass(frozen=True, kw_only=True)
class Container:
    name: str
    lines: range
    image: Text | None
    entry_point: Command | None
    """None leaves the image's."""
    command: Command | None
    env: Mapping[str, Variable]
    folder: str | None
    enclosure: Enclosure
    mounts: tuple[Mount, ...] = ()
    files: Mapping[str, Text] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    add_command: Callable[[list[str]], edits.Edit]
    add_variable: Callable[[str, str], edits.Edit]
    set_limit: Callable[[SetEnclosure], edits.Edit]

    @property
    def items(self) -> list[Item]:
        return [item for part in (self.entry_point, self.command) if part for item in part.items]

    @property
    def step(self) -> Step:
        parts = (part for part in (self.entry_point, self.command) if part)
        texts = [text for part in parts for text in (*part.words, *(item.value for item in part.items))]
        words = (Word(self.name), *(text.word for text in texts))
        return Step(words, {name: variable.value.word for name, variable in self.env.items()})


def servers_of(containers: Sequence[Container], source: Source) -> list[list[Server]]:
    """For each, those that it starts. One that starts none is a step for those that do."""
    started = [list(_servers(container, source)) for container in containers]
    steps = tuple(container.step for container, servers in zip(containers, started, strict=True) if not servers)
    return [
        [replace(one, launch=replace(one.launch, steps=one.launch.steps + steps)) for one in own] for own in started
    ]


def _servers(container: Container, source: Source) -> Iterator[Server]:
    findings = list(container.findings)
    entry, command = _words(container, findings)
    written = [*(entry or ()), *(command or ())]
    words = [text.word for text in written]
    cut = len(entry or ())
    image = container.image.word if container.image else None
    start = images.start(image, None if entry is None else words[:cut], None if command is None else words[cut:])
    findings += start.doubts(image)
    texts = {id(word): text for word, text in zip(words, written, strict=True)}
    argv = [texts.get(id(word)) or Text.of(word, source) for word in start.argv]
    env = {name: Text.plain(word.text) for name, word in start.env.items()}
    env |= {name: variable.value for name, variable in container.env.items()}
    enclosure = replace(container.enclosure, image=image, entry_point=start.entry_point, command=start.command)
    folder = container.folder or start.folder
    process = Process(words=tuple(argv), env=env, folder=folder, home="/root", contained=True, mounts=container.mounts)
    process = replace(process, image_and_command=(container.image or Text(), *(command or ())))
    found = shell.started([process], source, container.lines, container.files)
    if not found.servers and (hidden := hidden_server(replace(process, enclosure=enclosure), container.name)):
        found = shell.started([hidden], source, container.lines)
    groups = [own.group for own in found.servers]
    for number, own in enumerate(found.servers, 1):
        has_ports = not own.group or groups.index(own.group) == number - 1  # they are published once, not by each
        launch = replace(
            own.launch, enclosure=enclosure if has_ports else replace(enclosure, published=()), build=start.build
        )
        yield replace(
            own,
            name=f"{container.name} {number}" if len(found.servers) > 1 else container.name,
            launch=launch,
            group=own.group and f"{container.name} {own.group}",
            lines=container.lines,
            files=container.files,
            findings=(*findings, *found.findings, *own.findings, *unshelled.left_as_written(launch, written)),
            editor=_editor(container, launch, own.editor),
        )


def _words(container: Container, findings: list[Finding]) -> tuple[list[Text] | None, list[Text] | None]:
    entry, command = container.entry_point, container.command
    first = [*entry.words, *arguments.parted(entry.items, findings)] if entry else None
    first = [] if first and [word.chars for word in first] == [""] else first  # how Docker is told to have none
    return first, [*command.words, *arguments.parted(command.items, findings, first or ())] if command else None


def _editor(container: Container, launch: Launch, of_shell: Editor) -> Editor:
    def edit(change: Change) -> Sequence[Replacement] | None:
        if isinstance(change, SetEnclosure):
            return container.set_limit(change)
        if isinstance(change, SetFlag) and not change.replaces and not any(word.span for word in launch.argv):
            return container.add_command([change.flag, *change.values])
        return (
            arguments.edit(container.items, launch.argv[-1], change)
            or variables.edit(container.env, container.add_variable, launch, change)
            or of_shell(change)
        )

    return edit
