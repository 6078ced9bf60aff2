"""What `verify` finds."""

from collections.abc import Iterator

from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.rules.assessment import Finding, Severity
from gpu_advisor.rules.verifying.figures import Boot
from gpu_advisor.rules.verifying.gate import Gate

_SOURCE = "\n\nSource: gpu-advisor's own rule, in docs/deploy.md."
EXPLANATIONS = {
    code: text + _SOURCE
    for code, text in {
        "server-failed": "The server that `verify` started ended, or refused a request, before the run was over.\n\n"
        "A cause that its log shows is a finding of its own.",
        "timed-out": "One boot took longer than --timeout, from its start to its last token, and was stopped.",
        "not-started": "`verify` does not start a server that is predicted to fail, since one that runs out of memory "
        "can take other programs with it. --force starts it all the same.",
        "not-as-predicted": "A figure that `verify` observed is outside the range of its prediction.\n\n"
        "Memory may be off by the plan's error_bytes, KV tokens by their range, and speed by its low and high.",
        "not-observed": "`verify` could not compare a figure: the plan is for other cards than this machine's, or "
        "neither the driver nor the server's log gave it.",
        "card-disturbed": "Another process was using the card, or the card was throttled, so the figures may not be "
        "the server's own. They correct no later advice.",
        "drop-in-idle": "The plan preloads the drop-in, whose log does not say that it took over.\n\n"
        "It steps aside on a build that it does not know, and leaves to the engine what it would run slower.",
        "run-outside-container": "`verify` starts the installed engine with a container's flags and variables, and "
        "not the container's image, whose build may differ.",
        "decode-kl": "The candidate's next-token distributions are further from the reference's than 1.5 times the "
        "floor, which is how far the reference is from itself.\n\nIt is uncertain where the bootstrap interval "
        "reaches past that limit, or where the reference never differs from itself, so that there is no floor.",
    }.items()
}


def finding(code: str, severity: Severity, message: str, fix: str = "", *, uncertain: bool = False) -> Finding:
    return Finding(code=code, severity=severity, message=message, fix=fix, uncertain=uncertain)


def of_boot(boot: Boot) -> Iterator[Finding]:
    yield from (finding("not-as-predicted", "warning", message) for message in _disagreements(boot))
    if not boot.on_planned_cards:
        message = "the plan's cards are not this machine's, so memory and speed are not compared"
        yield finding("not-observed", "warning", message, "run it on the machine that it is for", uncertain=True)
    unseen = {
        "the driver gives no figure for the card's memory": boot.on_planned_cards
        and any(card.observed is None for card in boot.memory),
        "the server's log does not give its KV tokens": boot.kv_tokens.observed is None,
        "the model stopped too soon to be timed": boot.decode_tokens_per_s.observed is None,
    }
    yield from (finding("not-observed", "warning", why, uncertain=True) for why, holds in unseen.items() if holds)
    if boot.speculative:
        message = "drafts are accepted more or less often on the filler text than on yours, so speed is not judged"
        yield finding("not-observed", "note", message)
    if boot.doubt:
        yield finding("card-disturbed", "warning", boot.doubt, "run it again on an idle card", uncertain=True)
    if boot.drop_in and not boot.drop_in.took_over:
        said = f"its last line is: {boot.drop_in.log[-1]}" if boot.drop_in.log else "it logged nothing"
        yield finding("drop-in-idle", "warning", f"the drop-in did not take over; {said}")


def _disagreements(boot: Boot) -> Iterator[str]:
    for card in boot.memory:
        if card.disagrees:
            sizes = (show_bytes(round(size or 0)) for size in (card.observed, card.predicted))
            yield f"the server holds {next(sizes)} on {card.name}, where {next(sizes)} was predicted"
    if (tokens := boot.kv_tokens).disagrees:
        yield f"the cache holds {tokens.observed:,} tokens, where {tokens.predicted:,} were predicted"
    if (rate := boot.decode_tokens_per_s).disagrees:
        yield f"it decodes {rate.observed:,.1f} tokens/s, where {rate.low:,.1f} to {rate.high:,.1f} were predicted"
    if rate.observed and boot.requests_at_once < boot.requests:
        yield f"only {boot.requests_at_once} of {boot.requests} requests were decoding at once"


def of_gate(gate: Gate) -> Iterator[Finding]:
    if gate.passed is None:
        message = (
            "the reference never differs from itself, so there is no floor to hold the candidate against"
            if gate.positions
            else "the servers gave no log-probabilities to compare"
        )
        yield finding("decode-kl", "warning", message, "judge the KL itself, or give more --passages", uncertain=True)
    elif not gate.passed:
        message = f"decode KL is {gate.ratio:.2f} times the floor, and the limit is {gate.limit:g}"
        yield finding("decode-kl", "error", message, "use a less lossy setting, or check the answers on your own task")
    elif gate.interval and (gate.interval[1] is None or gate.interval[1] >= gate.limit):
        message = f"decode KL is {gate.ratio:.2f} times the floor, but its interval reaches past {gate.limit:g}"
        yield finding("decode-kl", "warning", message, "give more --passages", uncertain=True)
