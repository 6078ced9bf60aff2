"""Writes a proposal into a file's text through the format's own editor, and reads the result back."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs import read_config
from gpu_advisor.readers.configs.config import Config, Replacement
from gpu_advisor.readers.configs.secrets import is_secret
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.changes import Change, RemoveFlag, SetEnclosure, SetFlag, SetVariable
from gpu_advisor.rules.fixing.amend import Settings, amended, outside_arguments, uses
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.proposals import Proposal

_MOST_CHANGES = 16
"""For one proposal: a flag may have been given several times."""


class Draft(NamedTuple):
    """A file's text, and what it is read as."""

    source: Source
    config: Config


class Editing:
    """Of one server. With `alone`, an edit that would reach another server is written for this one only."""

    def __init__(self, place: int, assessed: Launch, *, alone: bool) -> None:
        self._place, self._assessed, self._alone = place, assessed, alone

    def launch(self, draft: Draft) -> Launch:
        written = draft.config.servers[self._place].launch
        return replace(written, engine=self._assessed.engine, build=self._assessed.build)

    def applied(self, draft: Draft, proposals: Sequence[Proposal]) -> Draft | None:
        """Those that name a place go first, from the end of the file, while their places hold."""
        rewrites = [Replacement(one.span, str(one.value)) for one in proposals if one.target == "text" and one.span]
        placed = [one for one in proposals if one.span and one.target != "text"]
        placed.sort(key=lambda one: (one.span.line, one.span.column) if one.span else (0, 0), reverse=True)
        edited = self._reread(draft, rewrites) if rewrites else draft
        if edited and (repeated := outside_arguments(self.launch(edited), placed)):
            return self._written(edited, RemoveFlag(repeated))
        for proposal in (*placed, *(one for one in proposals if not one.span)):
            edited = edited and self._with(edited, proposal)
        return edited

    def _with(self, draft: Draft, proposal: Proposal) -> Draft | None:
        once = proposal.span or proposal.action == "rename" or proposal.target == "container"
        for _ in range(_MOST_CHANGES):
            if not (changes := Settings(self.launch(draft)).changes(proposal)):
                return None if changes is None else draft
            for change in changes if once else changes[:1]:
                loses_key = _drops_secret(change) and proposal.action != "rename"
                if loses_key or not (edited := self._changed(draft, change)):
                    return None
                draft = edited
            if once:
                return draft
        return None

    def _changed(self, draft: Draft, change: Change) -> Draft | None:
        for form in _forms(change):
            edited: Draft | None = draft
            for step in form:
                edited = edited and self._written(edited, step)
            if edited:
                return edited
        return None

    def _written(self, draft: Draft, change: Change) -> Draft | None:
        """Only if the text then says what was meant, and nothing else."""
        before = self.launch(draft)
        change = _rebound(change, before)
        if not (edited := self._reread(draft, draft.config.servers[self._place].editor(change))):
            return None
        # A container's variable that a flag takes its value from changes with it.
        spans = {word.span for word in change.replaces} if isinstance(change, SetFlag) else set()
        sources = {name for name, word in before.env.items() if word.span and word.span in spans}
        read, meant = (_content(launch, sources) for launch in (self.launch(edited), amended(before, [change])))
        if read != meant and not isinstance(change, SetEnclosure):
            return None
        return None if self._alone and set(reached(draft, edited)) - {self._place} else edited

    def _reread(self, draft: Draft, replacements: Sequence[Replacement] | None) -> Draft | None:
        if not replacements or not (source := draft.source.edited(*replacements)):
            return None
        try:
            config = read_config(source, self._assessed.build.version)
        except AdvisorError:
            return None
        return Draft(source, config) if len(config.servers) == len(draft.config.servers) else None

    def is_writable(self, draft: Draft, change: Change) -> bool:
        editor = draft.config.servers[self._place].editor
        return any(all(editor(step) for step in form) for form in _forms(change))


def reached(before: Draft, after: Draft) -> Iterator[int]:
    """The servers that an edit has changed."""
    for place, (old, new) in enumerate(zip(before.config.servers, after.config.servers, strict=False)):
        if _texts(old.launch) != _texts(new.launch):
            yield place


def _forms(change: Change) -> Iterator[tuple[Change, ...]]:
    """In its place, else at the end of the command, where the last use of a flag wins."""
    yield (change,)
    if isinstance(change, SetFlag) and change.replaces:
        added = change._replace(replaces=())
        yield RemoveFlag(change.replaces), added
        if change.replaces[0].text.partition("=")[0] == change.flag:
            yield (added,)


def _rebound(change: Change, launch: Launch) -> Change:
    """With the words of this reading of the text."""
    own = {word: word for word in launch.arguments}
    if isinstance(change, RemoveFlag):
        return RemoveFlag(tuple(own.get(word, word) for word in change.words))
    return (
        change._replace(replaces=tuple(own.get(word, word) for word in change.replaces))
        if isinstance(change, SetFlag)
        else change
    )


def _drops_secret(change: Change) -> bool:
    """A server that lost its misspelt key would start, and be open to all."""
    if isinstance(change, SetVariable):
        return change.value is None and is_secret(change.name)
    return isinstance(change, RemoveFlag) and is_secret(change.words[0].text.partition("=")[0])


def _content(launch: Launch, but_variables: Collection[str]) -> object:
    flags = Counter(
        (use.spelt.key if use.spelt else use.name, use.spelt and use.spelt.negates, use.values) for use in uses(launch)
    )
    variables = {name: text for name, text in launch.environment.items() if name not in but_variables}
    return flags, variables, {name: word.text for name, word in launch.options.items()}


def _texts(launch: Launch) -> object:
    limits = [getattr(given, "value", None) for given in vars(launch.enclosure).values()] if launch.enclosure else []
    return (
        [word.text for word in launch.arguments],
        launch.environment,
        [w.text for w in launch.options.values()],
        limits,
    )
