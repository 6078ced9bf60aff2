"""A Podman Quadlet: the `podman run` that is made of a [Container] section (podman-systemd.unit(5))."""

from collections.abc import Iterator

from gpu_advisor.readers.configs.systemd import syntax
from gpu_advisor.readers.configs.systemd.syntax import Entry
from gpu_advisor.readers.configs.systemd.unit import Unit
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.wording import nearest

_OPTIONS = {
    "AddDevice": "--device",
    "ContainerName": "--name",
    "Entrypoint": "--entrypoint",
    "Environment": "--env",
    "EnvironmentFile": "--env-file",
    "HealthCmd": "--health-cmd",
    "HealthInterval": "--health-interval",
    "HealthRetries": "--health-retries",
    "HealthStartPeriod": "--health-start-period",
    "Memory": "--memory",
    "Mount": "--mount",
    "Network": "--network",
    "PublishPort": "--publish",
    "ShmSize": "--shm-size",
    "Volume": "--volume",
    "WorkingDir": "--workdir",
}
_LISTS = ("AddDevice", "Environment", "EnvironmentFile", "Exec", "PodmanArgs")
"""Their values are cut into words."""
_READ = (*_OPTIONS, "Exec", "Image", "PodmanArgs")
_THEIR_KIN = ("Health", "EnvironmentHost", "NetworkAlias", "ImageVolume")
"""Other keys start so, which are spelt nearly like one that is read."""


def command_of(unit: Unit) -> tuple[Text, ...]:
    """Empty for a unit that is no Quadlet."""
    words: dict[str, list[Text]] = {}
    for key, entry in _entries(unit):
        values = syntax.words_of(entry.value, unit.budget) if key in _LISTS else [entry.value.through(entry.value)]
        own = [word for value in values for word in (*map(Text.plain, _OPTIONS.get(key, "").split()), value)]
        earlier = words.get(key, []) if key not in ("Exec", "Image") else []
        words[key] = earlier + own if entry.value.chars else []
    image, arguments = words.pop("Image", []), words.pop("Exec", [])
    options = (word for own in words.values() for word in own)
    return (Text.plain("podman"), Text.plain("run"), *options, *image, *arguments) if image else ()


def _entries(unit: Unit) -> Iterator[tuple[str, Entry]]:
    """A key that is misspelt is reported, and read as it was meant."""
    for entry in unit.container:
        key, place = entry.key, entry.line[: len(entry.key) or None]
        if not key:
            unit.refuses(place, "this line sets nothing", "end the line above with a backslash, as its last character")
        elif key in _READ:
            yield key, entry
        elif not key.startswith(_THEIR_KIN) and (meant := nearest(key, _READ, 0.75)):
            unit.refuses(place, f"a Quadlet has no key {key}", f"did you mean {meant}?", (place, meant))
            yield meant, entry
