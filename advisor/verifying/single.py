"""`verify` for one file: a timed boot, beside its prediction."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpu_advisor.probes import store
from gpu_advisor.probes.drivers.report import Report
from gpu_advisor.rules.assessment import DeviceMemory, Finding, Memory, Speed, by_severity
from gpu_advisor.rules.verifying import findings, learning
from gpu_advisor.rules.verifying.figures import Boot, CardMemory, Compared, DropInUse
from gpu_advisor.rules.workload import Workload
from gpu_advisor.verification import Verification
from gpu_advisor.verifying import loads
from gpu_advisor.verifying.boot import BootError, booted
from gpu_advisor.verifying.cards import Held, Watch, local_cards
from gpu_advisor.verifying.loads import Demand, Recital, Script
from gpu_advisor.verifying.options import Trial
from gpu_advisor.verifying.process import unwinding_on_signals
from gpu_advisor.verifying.subject import Subject

Say = Callable[[str], None]


class Timed(NamedTuple):
    boot: Boot
    stored: bool
    recital: Recital | None
    drop_in_in_recital: DropInUse | None


def verify(subject: Subject, trial: Trial, say: Say) -> Verification:
    boot, stored = None, False
    if not (found := refusals(subject, trial)):
        try:
            with unwinding_on_signals():
                boot, stored, *_ = timed(subject, demand_of(subject), None, trial, "server", say)
            found = [*findings.of_boot(boot), *subject.notes()]
        except BootError as error:
            found = [*error.findings, *subject.notes()]
    named = {"file": subject.name, "model": subject.model.name, "launch": subject.command}
    return Verification.model_validate(named | {"boot": boot, "stored": stored, "findings": by_severity(found)})


def refusals(subject: Subject, trial: Trial) -> list[Finding]:
    errors = [one for one in subject.validation.report().findings if one.severity == "error" and not one.uncertain]
    if trial.force or not errors:
        return []
    message, fix = "the server is predicted to fail, so it was not started", "see `validate --fix`, or give --force"
    return [findings.finding("not-started", "error", message, fix), *errors]


def demand_of(subject: Subject) -> Demand:
    """Requests that would only queue add time, and show nothing."""
    case = subject.case()
    return Demand(case.load.context, case.load.depth, max(1, case.memory.holds(case.load)))


def cards_of(subject: Subject) -> list[Report] | None:
    case = subject.case()
    return local_cards([learning.device_of(case, held) for held in case.memory.devices])


def timed(subject: Subject, demand: Demand, script: Script | None, trial: Trial, label: str, say: Say) -> Timed:
    """The passages go first: the drop-in says only once that it took over, and the fill would make it say so."""
    cards = cards_of(subject)
    watch = Watch(cards or ())
    with booted(subject, trial, label, say) as server:
        loaded = watch.held(server.pids())
        recital = loads.recite(server, script) if script else None
        in_recital = server.drop_in()
        filled = loads.fill(server, demand, trial.tokens)
        full = watch.held(server.pids())
        kv_tokens, drop_in = server.client.kv_tokens(server.logged()), server.drop_in()

    at_once, depth = filled.window.requests, min(filled.depth, demand.context)
    workload = Workload(
        context=demand.context, concurrency=at_once, depth=depth, acceptance=subject.workload.acceptance
    )
    predicted = subject.assessed(workload)
    devices, speculative = predicted.memory.devices, bool(predicted.workload.speculative)
    unseen: Sequence[None] = [None] * len(devices)
    boot = Boot(
        memory=tuple(map(_memory, devices, loaded or unseen, full or unseen)),
        kv_tokens=_kv_tokens(predicted.memory, kv_tokens),
        decode_tokens_per_s=_speed(predicted.speed, filled.window.tokens_per_s, judged=bool(cards) and not speculative),
        prefill_tokens_per_s=filled.prefill_tokens_per_s,
        requests=demand.requests,
        requests_at_once=at_once,
        depth=depth,
        filled_tokens=filled.tokens,
        start_s=server.start_s,
        drop_in=drop_in,
        on_planned_cards=cards is not None,
        speculative=speculative,
        doubt=watch.doubt(),
    )
    learnt = learning.observations(subject.case(workload), boot) if trial.store and cards else []
    faults = [store.observe(card, observation) for card, observation in zip(cards or (), learnt, strict=False)]
    if fault := next(filter(None, faults), None):
        server.say(f"later advice will not be corrected, as {fault}")
    return Timed(boot, bool(learnt) and not fault, recital, in_recital)


def _memory(predicted: DeviceMemory, loaded: Held | None, full: Held | None) -> CardMemory:
    return CardMemory(
        name=predicted.name,
        index=predicted.index,
        predicted=predicted.total_bytes,
        low=max(0, predicted.total_bytes - predicted.error_bytes),
        high=predicted.total_bytes + predicted.error_bytes,
        observed=full.bytes if full else None,
        loaded=loaded.bytes if loaded else None,
        method=full.method if full else None,
    )


def _kv_tokens(predicted: Memory, observed: int | None) -> Compared:
    low, high = predicted.kv_tokens_range or (predicted.kv_tokens, predicted.kv_tokens)
    return Compared(predicted=predicted.kv_tokens, low=low, high=high, observed=observed)


def _speed(predicted: Speed | None, observed: float | None, *, judged: bool) -> Compared:
    low, high = (predicted.low, predicted.high) if predicted and judged else (None, None)
    return Compared(
        predicted=predicted.decode_tokens_per_s if predicted else None, low=low, high=high, observed=observed
    )
