"""What a fix did, without the file's secrets: the settings that it altered, and the diff."""

import difflib
import re
from collections.abc import Iterator, Sequence

from gpu_advisor.fix import Altered, Edited, Step
from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.readers.configs.secrets import REDACTED, is_secret
from gpu_advisor.rules.fixing.amend import Settings, outside_arguments, use_at
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.proposals import Proposal, Remedy
from gpu_advisor.validation.outcome import Validation

_CONTEXT_LINES = 2
_LIMITS = {
    "gpus": "the container's GPUs",
    "shared_memory_bytes": "shared memory",
    "memory_limit_bytes": "the memory limit",
    "startup_s": "seconds allowed for start-up",
}


def altered(remedy: Remedy, before: Launch, validation: Validation) -> Iterator[Altered]:
    def safe(name: str, value: str | bool | None) -> str | bool | None:
        return (
            value if not isinstance(value, str) else REDACTED if is_secret(name) else validation.secrets.masked(value)
        )

    if repeated := outside_arguments(before, remedy.proposals):
        yield Altered(name=" ".join(word.text for word in repeated), old=True)
        return
    found = (one for proposal in remedy.proposals for one in _altered(proposal, before))
    for name, old, new in dict.fromkeys(one for one in found if one[1] != one[2]):
        yield Altered(name=validation.secrets.scrubbed(name), old=safe(name, old), new=safe(name, new))


def _altered(proposal: Proposal, launch: Launch) -> Iterator[tuple[str, str | bool | None, str | bool | None]]:
    name, value, settings = proposal.name, proposal.value, Settings(launch)
    if proposal.target == "text":
        return
    if proposal.target == "container":
        old = getattr(getattr(launch.enclosure, name, None), "value", None)
        shown = (
            None
            if each is None
            else show_bytes(float(each))
            if name.endswith("bytes")
            else str(each).removesuffix(".0")
            for each in (old, value)
        )
        yield _LIMITS.get(name, name), next(shown), next(shown)
    elif use := use_at(launch, proposal.span, name):
        values = " ".join(use.values) or True
        if proposal.action == "set":
            yield use.name, values, value
            return
        yield (
            (use.name + "=" * (proposal.action == "detach"), values, None)
            if use.is_flag
            else ("a stray word", True, None)
        )
        if proposal.action != "remove":
            yield str(value or use.name), None, values
    elif proposal.action == "rename":
        old = settings.value("variable", name)
        yield from ((name, old, None), (str(value), None, old))
    else:
        yield settings.name(proposal.target, name), settings.value(proposal.target, name), value


def net(steps: Sequence[Step]) -> tuple[Step, ...]:
    """A setting that several steps altered is told once, by the last, and not at all if it ends as it began."""
    told = [list(step.settings) for step in steps]
    earlier: dict[tuple[str, str], tuple[int, Altered]] = {}
    for place, step in enumerate(steps):
        for one in step.settings:
            at, first = earlier.get((step.server, one.name), (place, one))
            if at != place and first.new == one.old and first.new is not None:
                told[at].remove(first)
                own = told[place].index(one)
                told[place][own] = one = one.model_copy(update={"old": first.old})
            earlier[step.server, one.name] = place, one
    kept = (tuple(one for one in own if one.old != one.new) for own in told)
    pairs = zip(steps, kept, strict=True)
    return tuple(step.model_copy(update={"settings": own}) for step, own in pairs if own or not step.settings)


def differences(before: Validation, after: Validation) -> Iterator[tuple[Edited, str]]:
    """Each file that has changed, with its unified diff."""
    for old in (before.source, *before.source.included.values()):
        if (new := after.source.named(old.name)) and new.text != old.text:
            texts = (before.secrets.masked(old.text), before.secrets.scrubbed(after.secrets.masked(new.text)))
            lines = [re.findall(r"[^\n]*\n|[^\n]+", text) for text in texts]
            hunks = difflib.unified_diff(lines[0], lines[1], old.name, old.name, n=_CONTEXT_LINES)
            diff = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in hunks)
            yield Edited(old.name, old.path, old.encoded(old.text), old.encoded(new.text)), diff
