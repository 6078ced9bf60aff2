"""`verify --against`: reference, candidate, candidate, reference, so that a steady drift falls on both alike."""

from collections.abc import Iterable, Iterator, Sequence

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.rules.assessment import Finding, by_severity
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.verifying import findings
from gpu_advisor.rules.verifying.corrections import setting_of
from gpu_advisor.rules.verifying.gate import NEGLIGIBLE, Floor, Gate, Transcript, gate
from gpu_advisor.rules.workload import Workload
from gpu_advisor.verification import Arm, Comparison
from gpu_advisor.verifying import loads, texts
from gpu_advisor.verifying.boot import BootError, booted
from gpu_advisor.verifying.cards import cool_down
from gpu_advisor.verifying.clients import CLIENTS
from gpu_advisor.verifying.loads import Demand, Script
from gpu_advisor.verifying.options import Trial
from gpu_advisor.verifying.process import unwinding_on_signals
from gpu_advisor.verifying.single import Say, Timed, cards_of, demand_of, refusals, timed
from gpu_advisor.verifying.subject import Subject

_ORDER = ("reference", "candidate", "candidate", "reference")
_MOST_AT_ONCE = 8
_SPARE = 16


def compare(candidate: Subject, reference: Subject, trial: Trial, say: Say) -> Comparison:
    subjects = {"reference": reference, "candidate": candidate}
    demand = Demand(*map(min, demand_of(candidate), demand_of(reference)))  # speeds compare only under one load
    script = _script(candidate, reference, demand, trial) if _is_gated(candidate, reference, trial) else None
    runs: dict[str, list[Timed]] = {role: [] for role in subjects}
    found = [one for role, subject in subjects.items() for one in _of(role, refusals(subject, trial))]
    cold = [card for subject in subjects.values() for card in cards_of(subject) or ()]
    verdict, role = None, ""
    try:
        with unwinding_on_signals():
            for number, role in enumerate(() if found else _ORDER, 1):
                cool_down(cold, trial.cool_down if number > 1 else 0)
                told = _prefixed(f"boot {number}, the {role}", say)
                runs[role].append(timed(subjects[role], demand, script, trial, f"{number}-{role}", told))
            if script and not found:
                role = "reference on other kernels"
                verdict = _gate(reference, runs["reference"], runs["candidate"], script, trial, say)
                found += [*findings.of_gate(verdict), *_idle_in_gate(runs["candidate"])]
                if trial.floor == "kernels" and not verdict.other_kernels:
                    message = "no setting puts the reference on other kernels, so the floor is that of its two boots"
                    found.append(findings.finding("decode-kl", "note", message))
    except BootError as error:
        found += _of(role, error.findings)

    own = {role: _of_runs(runs[role], subject) for role, subject in subjects.items()}
    shared = [one for one in own["reference"] if one in own["candidate"]]
    found += [*shared, *(one for role in own for one in _of(role, (one for one in own[role] if one not in shared)))]
    arms = {
        role: Arm(file=subject.name, launch=subject.command, boots=tuple(run.boot for run in runs[role]))
        for role, subject in subjects.items()
    }
    stored = any(run.stored for side in runs.values() for run in side)
    return Comparison(
        candidate=arms["candidate"],
        reference=arms["reference"],
        gate=verdict,
        findings=by_severity(found),
        stored=stored,
    )


def _of_runs(runs: Sequence[Timed], subject: Subject) -> list[Finding]:
    """The last boot's figures stand for both, and what else either found is said once."""
    earlier = (one for run in runs[:-1] for one in findings.of_boot(run.boot) if one.code != "not-as-predicted")
    last = (one for run in runs[-1:] for one in findings.of_boot(run.boot))
    return list(dict.fromkeys([*last, *earlier, *subject.notes()]))


def _of(role: str, found: Iterable[Finding]) -> list[Finding]:
    return [one.model_copy(update={"message": f"the {role}: {one.message}"}) for one in found]


def _prefixed(prefix: str, say: Say) -> Say:
    return lambda text: say(f"{prefix}: {text}")


def _is_gated(candidate: Subject, reference: Subject, trial: Trial) -> bool:
    """Clients name tokens in their own ways, and two vocabularies have no cells in common."""

    def lossy(subject: Subject) -> object:
        setting = setting_of(
            engine_named(subject.launch.engine), subject.case(), drop_in=subject.launch.preloads_drop_in
        )
        return setting, subject.model.weights

    comparable = len({(CLIENTS[one.launch.engine], one.model.vocabulary) for one in (candidate, reference)}) == 1
    if trial.kl and not comparable:
        raise AdvisorError("the decode-KL gate needs one engine and one vocabulary on both sides: leave out --kl")
    return comparable and lossy(candidate) != lossy(reference) if trial.kl is None else trial.kl


def _script(candidate: Subject, reference: Subject, demand: Demand, trial: Trial) -> Script:
    text = texts.read_text(trial.text) if trial.text else texts.default_text()
    passages = texts.passages(text, trial.passages, trial.passage_length)
    tokens = min(trial.tokens, demand.context // 2)
    room = min(demand.context, len(passages[0].encode()) + tokens + 8 * _SPARE)
    cases = [subject.case(Workload(context=room)) for subject in (candidate, reference)]
    at_once = min(_MOST_AT_ONCE, *(max(demand.requests, case.load.concurrency) for case in cases))
    return Script(passages, max(1, room - tokens - _SPARE), tokens, at_once)


def _gate(
    reference: Subject, own: Sequence[Timed], others: Sequence[Timed], script: Script, trial: Trial, say: Say
) -> Gate:
    first, second, *heads = (run.recital for run in (*own, *others) if run.recital)
    floors: dict[Floor, Transcript] = {"boots": second.transcript}
    candidates = [head.transcript for head in heads]
    found, client = gate(first.transcript, floors, candidates), CLIENTS[reference.launch.engine]
    update: dict[str, object] = {"requests_at_once": script.at_once, "reused_tokens": heads[0].reused_tokens}
    needed = found.kl > NEGLIGIBLE and (client.repeats_exactly or found.floor <= NEGLIGIBLE)
    if (trial.floor == "kernels" or (needed and not trial.floor)) and (variant := _on_other_kernels(reference)):
        words, changed = variant
        with booted(changed, trial, "5-other-kernels", _prefixed(f"boot 5, the reference with {words}", say)) as server:
            floors["kernels"] = loads.recite(server, script).transcript
        found, update["other_kernels"] = gate(first.transcript, floors, candidates), words
    return found.model_copy(update=update)


def _on_other_kernels(reference: Subject) -> tuple[str, Subject] | None:
    """With the same cache, and no new fault."""
    engine = engine_named(reference.launch.engine)
    case, known = reference.case(), {one.code for one in reference.assessed().findings if one.severity == "error"}
    for words, proposals in CLIENTS[engine.name].other_kernels:
        changed = reference.changed(proposals)
        after, predicted = changed.case(), changed.assessed()
        differs = len({(one.memory, engine.attention(one.server, one.load)) for one in (case, after)}) > 1
        survives = all(one.severity != "error" or one.code in known for one in predicted.findings)
        if differs and survives and setting_of(engine, after) == setting_of(engine, case):
            return words, changed
    return None


def _idle_in_gate(runs: Sequence[Timed]) -> Iterator[Finding]:
    early, late = runs[0].drop_in_in_recital, runs[0].boot.drop_in
    if early and late and late.took_over and not early.took_over:
        message = "the drop-in took over only at a greater depth than the passages reach, so the gate did not test it"
        yield findings.finding("drop-in-idle", "warning", message, "give a greater --passage-length", uncertain=True)
