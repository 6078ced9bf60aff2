"""A file that is a value of another, as in a ConfigMap. It is read alone, and its places are then carried over."""

from dataclasses import replace

from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.config import Replacement, Server
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import Change, RemoveFlag, SetFlag
from gpu_advisor.rules.launch import Span


class Embedded:
    def __init__(self, text: Text, inner: Source) -> None:
        self._text, self._inner = text, inner

    def server(self, own: Server) -> Server:
        inner = {word._replace(span=self._span(word.span)): word for word in own.launch.configured}
        words = tuple(word._replace(span=self._span(word.span)) for word in own.launch.configured)

        def edit(change: Change) -> list[Replacement] | None:
            if isinstance(change, SetFlag):
                change = change._replace(replaces=tuple(inner.get(word, word) for word in change.replaces))
            elif isinstance(change, RemoveFlag):
                change = RemoveFlag(tuple(inner.get(word, word) for word in change.words))
            made = [self._replacement(*part) for part in own.editor(change) or ()]
            return [part for part in made if part] if made and all(made) else None

        findings = tuple(map(self._finding, own.findings))
        return replace(own, launch=replace(own.launch, configured=words), findings=findings, editor=edit)

    def _span(self, span: Span | None) -> Span | None:
        return self._text[slice(*self._inner.offsets(span))].span if span else None

    def _replacement(self, span: Span, chars: str) -> Replacement | None:
        start, end = self._inner.offsets(span)
        if start and self._inner.text[start - 1] == "\n" == self._inner.text[end - 1 : end] and not chars:
            start, end = start - 1, end - 1  # a line's indentation in the outer file belongs to the break before it
        run = self._text[start:end].extent
        if not run or not run.source:
            return None
        return Replacement(run.source.span(run.start, run.end if start < end else run.start), run.quote(chars))

    def _finding(self, finding: Finding) -> Finding:
        proposals = [proposal for remedy in finding.remedies for proposal in remedy.proposals]
        made = [self._replacement(one.span, str(one.value)) for one in proposals if one.span]
        fault = faults.Fault(finding.code, finding.severity, finding.uncertain)
        rewrites = [part for part in made if part] if all(made) else []
        return fault(finding.message, finding.fix, self._span(finding.span), *rewrites)
