"""The answers of `verify` for the terminal."""

from collections.abc import Callable, Iterator

from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.rules.verifying.figures import Boot, Compared
from gpu_advisor.rules.verifying.gate import Gate
from gpu_advisor.verification import Arm, Comparison, Verification
from gpu_advisor.writers.finding_text import findings_text
from gpu_advisor.writers.plan_text import heading
from gpu_advisor.writers.terminal import paragraph, printable, table

_METHODS = {
    "process": "Memory is the driver's figure for the server's processes.",
    "card": "Memory is the rise in the card's used figure, since the driver gave none for the server's processes.",
}
_FLOORS = {"boots": "two boots of the reference", "kernels": "the reference and itself with {}"}
_STORED = "This corrects later advice on this machine, for a like model, engine and build."


def verification_text(answer: Verification) -> str:
    boot, subject = answer.boot, f"{answer.model} with {answer.launch.engine}"
    title = (
        f"{subject} started, held {boot.filled_tokens:,} tokens and decoded" if boot else f"{subject} was not proved"
    )
    blocks = [heading(answer.verdict, title)]
    if boot:
        rows = [("", "predicted", "observed", "off by"), *_rows(boot)]
        remarks = [f"{_load(boot)} It started in {boot.start_s:,.1f} s, and read prompts at", _prefill(boot)]
        blocks += ["\n".join(table(rows, "<>>>")), paragraph(" ".join([*remarks, *_remarks(boot, answer.stored)]))]
    return "\n\n".join([*blocks, *findings_text(answer.findings, {})])


def comparison_text(answer: Comparison) -> str:
    ratio, bounds, boots = answer.speed_ratio, answer.speed_ratio_range, answer.candidate.boots
    title = "the comparison did not get through"
    if ratio and bounds:
        title = f"{answer.candidate.file} decodes at {ratio:.2f} times the rate of {answer.reference.file}"
        title += f" ({bounds[0]:.2f} to {bounds[1]:.2f} over the boots"
        title += ", so neither is surely faster)" if bounds[0] <= 1 <= bounds[1] else ")"
    blocks = [heading(answer.verdict, title)]
    if boots:
        head = ("tokens/s", "predicted", "first", "second", "spread", "MiB held")
        rows = [head, _arm("reference", answer.reference), _arm("candidate", answer.candidate)]
        remarks = ["The boots ran as reference, candidate, candidate, reference.", _load(boots[-1])]
        blocks += [
            "\n".join(table(rows, "<>>>>>")),
            paragraph(" ".join([*remarks, *_remarks(boots[-1], answer.stored)])),
        ]
    if answer.gate:
        blocks.append(_gate(answer.gate))
    elif ratio:
        blocks.append(paragraph("Their answers were not compared: --kl runs the decode-KL gate."))
    return "\n\n".join([*blocks, *findings_text(answer.findings, {})])


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _rows(boot: Boot) -> Iterator[tuple[str, ...]]:
    def row(name: str, figure: Compared, show: Callable[[float], str]) -> tuple[str, ...]:
        values = ("-" if value is None else show(value) for value in (figure.predicted, figure.observed))
        return name, *values, _shown(None if figure.low is None else figure.difference, "+.1%")

    for card in boot.memory:
        name = printable(f"{card.name} ({card.index})" if len(boot.memory) > 1 else card.name)
        yield row(f"MiB on {name}", card, lambda size: f"{size / MIB:,.0f}")
    yield row("KV tokens", boot.kv_tokens, "{:,}".format)
    yield row("decode tokens/s", boot.decode_tokens_per_s, "{:,.1f}".format)


def _load(boot: Boot) -> str:
    requests = "one request" if boot.requests_at_once == 1 else f"{boot.requests_at_once} requests together"
    return f"Decoding was timed for {requests}, at a depth of {boot.depth:,}."


def _prefill(boot: Boot) -> str:
    return f"{boot.prefill_tokens_per_s:,.0f} tokens/s."


def _remarks(boot: Boot, stored: bool) -> Iterator[str]:
    yield from dict.fromkeys(_METHODS[card.method] for card in boot.memory if card.method)
    if boot.drop_in and boot.drop_in.took_over:
        yield f"The drop-in {next(line for line in boot.drop_in.log if line.startswith('took over'))}."
    if stored:
        yield _STORED


def _arm(role: str, arm: Arm) -> tuple[str, ...]:
    rates = [*(boot.decode_tokens_per_s.observed for boot in arm.boots), None, None][:2]
    last = arm.boots[-1]
    held = sum(card.observed or 0 for card in last.memory) / MIB or None
    figures = (_shown(rate, ",.1f") for rate in (last.decode_tokens_per_s.predicted, *rates))
    return role, *figures, _shown(arm.spread, ".1%"), _shown(held, ",.0f")


def _gate(gate: Gate) -> str:
    outcome = {True: "passes", False: "fails", None: "cannot be decided"}[gate.passed]
    rows = [("candidate from the reference", f"{gate.kl:.3g}", "")]
    rows += [
        (_FLOORS[name].format(gate.other_kernels), f"{level:.3g}", "the floor" * (name == gate.floor_used))
        for name, level in gate.floors.items()
    ]
    title = f"The decode-KL gate {outcome}"
    if gate.ratio is not None and gate.interval:
        low, high = ("no bound" if end is None else f"{end:.2f}" for end in gate.interval)
        title += f": {gate.ratio:.2f} times the floor (95% interval {low} to {high}), and the limit is {gate.limit:g}"
    elif gate.passed:
        title += ": the candidate's probabilities are the reference's"
    method = f"In nats a token, over {gate.positions:,} positions of {gate.passages} passages"
    method += f", {gate.requests_at_once} at once" + (
        f", with {gate.reused_tokens:,} prompt tokens reused:" if gate.reused_tokens is not None else ":"
    )
    return "\n".join([paragraph(f"{title}. {method}"), *table(rows, "<><")])
