"""`docker run` and `podman run`: what the container runs, and what it is given."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gpu_advisor.kernels.gpu import VISIBILITY_VARIABLES
from gpu_advisor.readers.configs import docker_units, faults, images, slips
from gpu_advisor.readers.configs.config import Mount
from gpu_advisor.readers.configs.docker_limits import DEVICE_NODE, NAMED_DEVICE, Gpus, gpus_named, seconds_to_start
from gpu_advisor.readers.configs.encodings import unreadable
from gpu_advisor.readers.configs.processes.editor import Place, filled
from gpu_advisor.readers.configs.processes.options import Option, options_of
from gpu_advisor.readers.configs.processes.process import Barrier, Limit, Process, Slot, assigned, place_of
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import UNKNOWN, Text
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.launch import Enclosure, Given, Word
from gpu_advisor.units import whole_number

Value = TypeVar("Value")

SWITCHES = frozenset(
    """-d -i -t -P -q --detach --disable-content-trust --help --init --interactive --no-healthcheck --oom-kill-disable
    --privileged --publish-all --quiet --read-only --rm --sig-proxy --tty --use-api-socket
    --env-host --http-proxy --no-hostname --no-hosts --passwd --read-only-tmpfs --replace --rmi --rootfs --tls-verify
    --unsetenv-all""".split()  # noqa: SIM905
)
VALUED = frozenset(
    """-a -c -e -h -l -m -p -u -v -w --add-host --annotation --attach --blkio-weight --blkio-weight-device --cap-add
    --cap-drop --cgroup-parent --cgroupns --cidfile --cpu-count --cpu-percent --cpu-period --cpu-quota --cpu-rt-period
    --cpu-rt-runtime --cpu-shares --cpus --cpuset-cpus --cpuset-mems --detach-keys --device --device-cgroup-rule
    --device-read-bps --device-read-iops --device-write-bps --device-write-iops --dns --dns-opt --dns-option
    --dns-search --domainname --entrypoint --env --env-file --expose --gpus --group-add --health-cmd --health-interval
    --health-retries --health-start-interval --health-start-period --health-timeout --hostname --io-maxbandwidth
    --io-maxiops --ip --ip6 --ipc --isolation --kernel-memory --label --label-file --link --link-local-ip --log-driver
    --log-opt --mac-address --memory --memory-reservation --memory-swap --memory-swappiness --mount --name --net
    --net-alias --network --network-alias --oom-score-adj --pid --pids-limit --platform --publish --pull --restart
    --runtime --security-opt --shm-size --stop-signal --stop-timeout --storage-opt --sysctl --tmpfs --ulimit --user
    --userns --uts --volume --volume-driver --volumes-from --workdir
    --arch --authfile --cert-dir --cgroup-conf --cgroups --chrootdirs --conmon-pidfile --creds --decryption-key
    --env-merge --gidmap --group-entry --health-log-destination --health-max-log-count --health-max-log-size
    --health-on-failure --health-startup-cmd --health-startup-interval --health-startup-retries
    --health-startup-success --health-startup-timeout --hosts-file --hostuser --image-volume --init-path --os
    --passwd-entry --personality --pidfile --pod --pod-id-file --preserve-fd --preserve-fds --rdt-class --requires
    --retry --retry-delay --sdnotify --seccomp-policy --secret --shm-size-systemd --subgidname --subuidname --systemd
    --timeout --tz --uidmap --umask --unsetenv --variant""".split()  # noqa: SIM905
)
"""Docker's, then those that only Podman has."""
_ONLY_DOCKERS = {"--gpus", "--ipc", "--shm-size", "--runtime", "--network", "--rm", "--restart", "--privileged"}
_BEFORE_THE_VERB = {"-H", "--host", "-c", "--context", "--config", "-l", "--log-level", "--root", "--runtime", "--url"}
_MOST_STRAYS = 16


def contained(outer: Process, source: Source) -> Process:
    """With no words, for any other command of Docker's but `exec`."""
    _, words = options_of(outer.words[1:], _BEFORE_THE_VERB.__contains__)
    verb, *rest = words[bool(words) and words[0].chars == "container" :] or [Text()]
    if verb.chars == "exec":  # `ollama run` there names the server's model
        command = options_of(rest, VALUED.__contains__)[1][1:]
        return replace(outer, words=command if command and command[0].chars == "ollama" else ())
    run = _Run(outer, source, rest if verb.chars in ("run", "create") else [])
    return run.process() if run.words else replace(outer, words=())


class _Run:
    def __init__(self, outer: Process, source: Source, words: Sequence[Text]) -> None:
        self.outer, self.source = outer, source
        self.findings: list[Finding] = []
        self.options, self.words = options_of(words, VALUED.__contains__)
        self.doubtful = False
        """Some options are only known to the running script, so one that is not seen may still be given."""
        for _ in range(_MOST_STRAYS):
            if len(self.words) < 2:
                break
            unseen = self.words[0].chars == UNKNOWN and self._options_go_on()
            after_stranger = self.options and self.options[-1].name not in SWITCHES | VALUED
            if not unseen and not (after_stranger and not _is_image(self.words[0])):
                break
            more, self.words = options_of(self.words[1:], VALUED.__contains__)
            self.options, self.doubtful = self.options + more, self.doubtful or unseen

    def _options_go_on(self) -> bool:
        """After an unknown word, which may be the image or some options."""
        following = self.words[1]
        if following.chars.startswith("-"):
            name = following.chars.partition("=")[0]
            return name in SWITCHES | VALUED and name not in ("-m", "-c") and "image" not in self.words[0].shown.lower()
        return _is_image(following)

    def values(self, *names: str) -> list[Text]:
        return [option.value for option in self.options if option.name in names and option.value]

    def last(self, *names: str) -> Text | None:
        return next(reversed(self.values(*names)), None)

    def switch(self, *names: str) -> Option | None:
        named = (option for option in self.options if option.name in names)
        return next((option for option in named if not option.value or option.value.chars != "false"), None)

    def process(self) -> Process:
        outer, (image, *command) = self.outer, self.words
        entry_point = self._entry_point()
        entry_words = None if entry_point is None else [word.word for word in entry_point]
        start = images.start(image.word, entry_words, [word.word for word in command])
        written = {word.word: word for word in (*(entry_point or ()), *command)}
        own = dict(self._variables())
        self.findings += start.doubts(image.word)
        folder, name, before_image = self.last("-w", "--workdir"), self.last("--name"), place_of(image)
        mounts = tuple(self._mounts())
        enclosure = self._enclosure(image, start, own, mounts)
        barrier = Barrier("the container", outer.env, outer.unexported, Slot(before_image, "-e "))
        limits: dict[str, tuple[Text | None, str, Callable[[int], str]]] = {
            "gpus": (self.last("--gpus"), "--gpus ", str),
            "shared_memory_bytes": (self.last("--shm-size"), "--shm-size ", docker_units.size_text),
            "memory_limit_bytes": (self.last("-m", "--memory"), "--memory ", docker_units.size_text),
            "startup_s": (self.last("--health-start-period"), "--health-start-period ", "{}s".format),
        }
        return Process(
            words=tuple(written.get(word) or Text.of(word, self.source) for word in start.argv),
            env={name: Text.plain(word.text) for name, word in start.env.items()} | own,
            barriers=(barrier, *outer.barriers),
            variable_slots=(barrier.slot,),
            folder=(folder.chars if folder.known else None) if folder else start.folder,
            home="/root",
            detached=outer.detached or bool(self.switch("-d", "--detach")),
            findings=(*outer.findings, *self._strangers(), *self._latecomers(), *self.findings),
            name=name.shown if name else outer.name,
            contained=True,
            enclosure=enclosure,
            limits={key: Limit(value, Slot(before_image, lead), show) for key, (value, lead, show) in limits.items()},
            image_and_command=self.words,
            build=start.build,
            mounts=mounts,
        )

    def _entry_point(self) -> list[Text] | None:
        """One word, though Podman also takes a list in JSON."""
        if not (given := self.last("--entrypoint")):
            return None
        if given.chars.startswith('["'):
            return [given[item.start(1) : item.end(1)] for item in re.finditer(r'"([^"]*)"', given.chars)]
        if " " in given.chars and not given.chars.startswith("/"):
            fix = "give it the program alone, and put the other words after the image"
            self._refuse(given, "--entrypoint takes one word, so no program of this name is found", fix)
            return [given[word.start() : word.end()] for word in re.finditer(r"\S+", given.chars)]
        return [given] if given.chars else []

    def _refuse(self, place: Text, message: str, fix: str) -> None:
        self.findings.append(slips.slip("container-option", "error", place, message, fix))

    def _strangers(self) -> Iterator[Finding]:
        strange = (option for option in self.options if option.name not in SWITCHES | VALUED and option.word.known)
        for option in {option.word: option for option in strange}.values():
            message = f"{self.outer.program} run has no option {option.word.chars.partition('=')[0]}"
            fix = "correct it; if it is the server's, move it after the image"
            doubt = self.outer.program != "docker"  # the others add options often
            yield slips.slip("container-option", "error", option.word, message, fix, uncertain=doubt)

    def _latecomers(self) -> Iterator[Finding]:
        """Docker's options that stand after the image, where the server gets them."""
        image = place_of(self.words[0])
        for index, word in enumerate(self.words):
            if (name := word.chars.partition("=")[0]) in _ONLY_DOCKERS:
                own = self.words[index : index + 1 + (word.chars in VALUED)]
                first, last = (Place.of(place_of(text).extent) for text in (own[0], own[-1]))
                edits = []
                if first and last and first.source is last.source and first.start <= last.start:
                    written = first.source.text[first.start : last.end]
                    edits = [filled(Slot(image), written), replace(first, end=last.end).removed()]
                message = f"{name} is {self.outer.program}'s, but after the image it goes to the server"
                yield slips.with_edits(
                    slips.slip("container-option", "error", word, message, "move it before the image"), edits
                )

    def _variables(self) -> Iterator[tuple[str, Text]]:
        """-e beats --env-file, whichever comes first. A name alone takes its value from outside."""
        lines = [line for path in self.values("--env-file") for line in self._env_file(path)]
        for line in (*lines, *self.values("-e", "--env")):
            if setting := assigned(line):
                yield setting
            elif line.chars in self.outer.env:
                yield line.chars, self.outer.env[line.chars]
            elif line.chars in VISIBILITY_VARIABLES:
                continue  # as for a server outside a container, whoever runs the file is taken to choose no cards
            elif line.chars.isidentifier() and self.outer.inherits and line.chars not in self.outer.unexported:
                yield line.chars, Text.unknown(f"${line.chars}", line, optional=True)

    def _env_file(self, path: Text) -> Iterator[Text]:
        """Docker takes each line as it stands: quotes and trailing comments are part of the value."""
        here = self.outer.here(path, self.source.folder)
        if not (file := here and self.source.include(here)):
            self.findings.append(slips.not_read(path))
            return
        self.findings += unreadable(file, "Docker")
        for line, _ in zip(re.finditer(r"^[ \t]*([^#\s][^\r\n]*)", file.text, re.MULTILINE), range(1000), strict=False):
            text = Text.at(file, *line.span(1))
            if setting := assigned(text):
                self.findings += faults.kept_as_written(*setting)
            yield text

    def _mounts(self) -> Iterator[Mount]:
        pairs = []
        for volume in self.values("-v", "--volume"):
            if found := re.fullmatch(r"((?:[A-Za-z]:[\\/])?[^:]*):(/[^:]*)(?::.*)?", volume.chars):
                pairs.append((found[1], found[2], bool(re.match(r"[/.\0]|\w:", found[1]))))
        for mount in self.values("--mount"):
            fields = dict(field.partition("=")[::2] for field in _fields(mount.chars))
            inside = fields.get("target") or fields.get("destination") or fields.get("dst", "")
            pairs.append((fields.get("source") or fields.get("src", ""), inside, fields.get("type") == "bind"))
        for outside, inside, bound in pairs:
            if inside and UNKNOWN not in inside:
                yield Mount(inside, self.outer.here(Text.plain(outside), self.source.folder) if bound else None)

    def _setting(self, read: Callable[[str], Value | None], *names: str, example: str = "") -> Given[Value] | None:
        if not (text := self.last(*names)):
            return Given(None) if self.doubtful and example else None
        for wrong in (value for value in self.values(*names) if value.known and read(value.chars) is None):
            self._refuse(wrong, f"{names[-1]} cannot be {wrong.chars!r}", f"write it as {example}")
        return Given(read(text.chars) if text.known else None, text.span)

    def _enclosure(self, image: Text, start: images.Start, env: dict[str, Text], mounts: Sequence[Mount]) -> Enclosure:
        shared = Mount("/dev/shm", Path("/dev/shm")) in mounts
        of_pod = Given[int](None) if self.last("--pod") else None  # its containers share one /dev/shm
        memory = self._setting(docker_units.size_bytes, "-m", "--memory", example="32g")
        ports = [(text, docker_units.published(text.chars)) for text in self.values("-p", "--publish")]
        return Enclosure(
            kind="docker",
            span=image.span,
            image=image.word,
            entry_point=start.entry_point,
            command=start.command,
            gpus=self._gpus(env),
            shared_memory_bytes=self._setting(docker_units.size_bytes, "--shm-size", example="8g") or of_pod,
            host_ipc=Given(True) if shared else self._setting("host".__eq__, "--ipc"),
            memory_limit_bytes=None if memory and memory.value == 0 else memory,
            startup_s=self._startup(),
            host_network=self._setting("host".__eq__, "--net", "--network"),
            published=tuple(
                Word(port.replace(UNKNOWN, "?"), text.span, text.known) for text, port in ports if port is not None
            ),
        )

    def _gpus(self, env: dict[str, Text]) -> Given[Gpus] | None:
        if self.last("--gpus"):
            return self._setting(_gpu_request, "--gpus", example="""all, 2 or '"device=0,1"', with both quotes""")
        devices = self.values("--device")
        if named := [text for text in devices if NAMED_DEVICE.match(text.chars)]:
            return gpus_named(named)
        if (runtime := self.last("--runtime")) or self.outer.program == "nvidia-docker":
            return gpus_named([env.get("NVIDIA_VISIBLE_DEVICES", Text.plain("all"))], runtime.span if runtime else None)
        nodes = [text for text in devices if DEVICE_NODE.match(text.chars) or text.chars.startswith(UNKNOWN)]
        nodes += [text for text in self.values("-v", "--volume") if re.match(r"/dev(/dri|/kfd)?/?:", text.chars)]
        nodes += [option.word for option in [self.switch("--privileged")] if option]
        return Given("all", nodes[0].span) if nodes else Given(None) if self.doubtful else None

    def _startup(self) -> Given[float] | None:
        checked = any(option.name.startswith("--health-") for option in self.options)
        if not checked or self.switch("--no-healthcheck"):
            return None
        period, interval = (
            self._setting(docker_units.seconds, name, example="90s or 5m") or Given(0.0)
            for name in ("--health-start-period", "--health-interval")
        )
        retries = self._setting(whole_number, "--health-retries", example="3") or Given(0)
        span = period.span or interval.span or retries.span or next(iter(self.values("--health-cmd")), Text()).span
        return Given(seconds_to_start(period.value, interval.value, retries.value), span)


def _is_image(word: Text) -> bool:
    return bool(re.search(r"image|:[\w.-]+\Z", word.shown[-200:], re.I) or images.image_named(word.shown[:400]).engine)


def _fields(text: str) -> list[str]:
    return next(csv.reader([re.sub(r"[\r\n]", " ", text[:4096])]), [])


def _gpu_request(text: str) -> Gpus | None:
    """It is a line of CSV, so device=0,1 is one device and a count, which Docker refuses together."""
    fields = dict(field.partition("=")[::2] if "=" in field else ("count", field) for field in _fields(text))
    if not fields or fields.keys() - {"count", "device", "driver", "capabilities", "options"}:
        return None
    if "device" in fields:
        ids = tuple(fields["device"].split(","))
        return None if fields.get("count", "0") != "0" else "all" if ids == ("all",) else ids
    count = fields.get("count", "1")
    return "all" if count in ("all", "-1") else whole_number(count)
