"""A Podman Quadlet: the `podman run` that is made of a [Container] section (Podman's pkg/systemd/quadlet)."""

from collections.abc import Iterator

from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.systemd import syntax
from gpu_advisor.readers.configs.systemd.syntax import Entry
from gpu_advisor.readers.configs.systemd.unit import Unit
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.wording import nearest

_SINGLE = {
    "ContainerName": "--name",
    "Entrypoint": "--entrypoint",
    "HealthCmd": "--health-cmd",
    "HealthInterval": "--health-interval",
    "HealthRetries": "--health-retries",
    "HealthStartPeriod": "--health-start-period",
    "Memory": "--memory",
    "Pod": "--pod",
    "ShmSize": "--shm-size",
    "WorkingDir": "--workdir",
}
"""The last one holds, less a pair of double quotes."""
_REPEATED = {"Network": "--network", "PublishPort": "--publish", "Volume": "--volume"}
_LISTS = {"AddDevice": "--device", "Environment": "--env", "EnvironmentFile": "--env-file", "Mount": "--mount"}
"""They repeat too, and their values are cut into words."""
_UNREAD = """
AddCapability AddHost Annotation AppArmor AutoUpdate CgroupsMode ContainersConfModule DNS DNSOption DNSSearch
DropCapability EnvironmentHost ExposeHostPort GIDMap GlobalArgs Group GroupAdd HealthLogDestination HealthMaxLogCount
HealthMaxLogSize HealthOnFailure HealthStartupCmd HealthStartupInterval HealthStartupRetries HealthStartupSuccess
HealthStartupTimeout HealthTimeout HostName HttpProxy IP IP6 Label LogDriver LogOpt Mask NetworkAlias NoNewPrivileges
Notify PidsLimit Pull ReadOnly ReadOnlyTmpfs ReloadCmd ReloadSignal RemapGid RemapUid RemapUidSize RemapUsers Retry
RetryDelay Rootfs RunInit SeccompProfile Secret SecurityLabelDisable SecurityLabelFileType SecurityLabelLevel
SecurityLabelNested SecurityLabelType ServiceName StartWithPod StopSignal StopTimeout SubGIDMap SubUIDMap Sysctl
Timezone Tmpfs UIDMap Ulimit Unmask User UserNS VolatileTmp
""".split()  # noqa: SIM905
KEYS = (*_SINGLE, *_REPEATED, *_LISTS, "Exec", "Image", "PodmanArgs", *_UNREAD)
_OF_SERVICE = {"Type": ("notify", "oneshot"), "KillMode": ("mixed", "control-group")}
_IMAGE_KEYS = {".image": ("Image", "Image"), ".build": ("Build", "ImageTag")}
"""The section and the key that name the image in a Quadlet of another kind."""


def command_of(unit: Unit) -> tuple[Text, ...]:
    """Empty for a unit that is no Quadlet."""
    given: dict[str, list[Text]] = {}
    for key, entry in _entries(unit):
        given.setdefault(key, []).append(entry.value)

    def last(key: str) -> list[Text]:
        return [_unquoted(value) for value in given.get(key, [])[-1:] if value.chars or key == "Entrypoint"]

    def every(key: str) -> list[Text]:
        """An empty one drops those before it."""
        values = given.get(key, [])
        return values[max((place + 1 for place, value in enumerate(values) if not value.chars), default=0) :]

    def words(values: list[Text]) -> list[Text]:
        return [word for value in values for word in syntax.words_of(value, unit.budget)]

    if not (images := last("Image")):
        return ()
    _check_service(unit)
    options = [(flag, value) for key, flag in _SINGLE.items() for value in last(key)]
    options += [(flag, value.through(value)) for key, flag in _REPEATED.items() for value in every(key)]
    options += [(flag, word) for key, flag in _LISTS.items() for word in words(every(key))]
    return (
        *map(Text.plain, ("podman", "run")),
        *(word for flag, value in options for word in (Text.plain(flag), _present(flag, value))),
        *words(every("PodmanArgs")),
        _image(images[0], unit),
        *words(given.get("Exec", [])[-1:]),
    )


def _unquoted(value: Text) -> Text:
    is_quoted = len(value.chars) > 1 and value.chars[0] == value.chars[-1] == '"'
    return (value[1:-1] if is_quoted else value).through(value)


def _present(flag: str, value: Text) -> Text:
    """A device after a dash is given only if the machine has it, which it is taken to."""
    return value[1:].through(value) if flag == "--device" and value.chars.startswith("-") else value


def _image(name: Text, unit: Unit) -> Text:
    """It may be that of a Quadlet beside this one, which pulls or builds it."""
    path = (unit.source.folder.absolute().parent if unit.is_drop_in else unit.source.folder) / name.chars
    if not (place := _IMAGE_KEYS.get(path.suffix)) or not (file := unit.source.include(path)):
        return name
    named = [entry.value for entry in syntax.entries(file, unit.budget) if (entry.section, entry.key) == place]
    return _unquoted(named[-1]) if named else name


def _entries(unit: Unit) -> Iterator[tuple[str, Entry]]:
    """A key that is misspelt is reported, and read as it was meant."""
    for entry in unit.container:
        key, place = entry.key, entry.line[: len(entry.key) or None]
        if not key:
            unit.refuses(place, "this line sets nothing", "end the line above with a backslash")
        elif key in KEYS:
            yield key, entry
        elif meant := nearest(key, KEYS, 0.75):
            unit.refuses(place, f"a Quadlet has no key {key}", f"did you mean {meant}?", (place, meant))
            yield meant, entry
        else:
            message, fix = f"Podman 5.8 refuses a Quadlet with a key {key}", "remove it, or use PodmanArgs="
            unit.findings.append(slips.slip("unit-refused", "warning", place, message, fix, uncertain=True))


def _check_service(unit: Unit) -> None:
    for key, allowed in _OF_SERVICE.items():
        if (value := unit.last(key)) and _unquoted(value).chars not in allowed:
            unit.refuses(value, f"a Quadlet's {key}= is {' or '.join(allowed)}", "leave it out", (value, allowed[0]))
