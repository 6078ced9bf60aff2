"""A finding as a compiler shows one: the user's own line, the span underlined, then the fix."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from gpu_advisor.report import Quote
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.engine import CARD_CODES
from gpu_advisor.rules.launch import Span
from gpu_advisor.writers.terminal import cells, columns, painted, paragraph, printable

_ELLIPSIS = "..."
_TAB = "    "


def findings_text(findings: Sequence[Finding], quotes: Mapping[Span, Quote]) -> Iterator[str]:
    """One block for each. Of one that repeats for card after card, two are enough."""
    for _, group in itertools.groupby(findings, lambda one: (one.severity, one.code, one.fix, one.span, one.logged)):
        first, *others = group
        messages = [one.message for one in (first, *others)]
        if first.code in CARD_CODES and len(messages) > 2:
            messages[1:] = [f"{messages[1]}; and {len(messages) - 2} more like these"]
        label = f"{first.severity}[{first.code}]"
        lines = [
            painted(label, first.severity) + paragraph(f"{label}: {text}", indent=2)[len(label) :] for text in messages
        ]
        if logged := first.logged:
            line = logged.line if logged.line > 0 else f" line {-logged.line} from the end"
            lines.append(paragraph(f"{logged.file}:{line}: {logged.text}", "  log: "))
        if first.span:
            lines += _place(first.span, quotes.get(first.span), first.severity)
        yield "\n".join([*lines, *([paragraph(first.fix, "  fix: ")] if first.fix else [])])


def _place(span: Span, quote: Quote | None, severity: str) -> Iterator[str]:
    yield f"  {painted('-->', 'margin')} {printable(span.file)}:{span.line}:{span.column}"
    if quote:
        margin = f"  {span.line} |"
        before, marked, after = _fitted(quote, max(40, columns() - len(margin) - 1))
        yield f"{painted(margin, 'margin')} {before}{marked}{after}".rstrip()
        underline = painted("^" * max(1, cells(marked)), severity)
        yield f"{painted('|'.rjust(len(margin)), 'margin')} {' ' * cells(before)}{underline}"


def _fitted(quote: Quote, room: int) -> Quote:
    """A line that wrapped would leave its underline behind, so a long one is cut to what is near the span."""
    before, marked, after = (printable(piece.replace("\t", _TAB)) for piece in quote)
    if cells(before + marked + after) <= room:
        return Quote(before, marked, after)
    if cells(marked) > (most := room * 2 // 3):
        marked, after = _start(marked, most), ""
    room -= cells(marked)
    before = _start(before[::-1], room - min(cells(after), room // 2))[::-1]
    return Quote(before, marked, _start(after, room - cells(before)))


def _start(text: str, room: int) -> str:
    if cells(text) <= room:
        return text
    widths = itertools.accumulate(map(cells, text))
    return text[: sum(width <= room - len(_ELLIPSIS) for width in widths)] + _ELLIPSIS
