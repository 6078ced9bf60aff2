"""Follows a script's branches and loops. Where it cannot tell which way they go, it goes every way, and merges."""

import abc
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from gpu_advisor.readers.configs.shell import syntax
from gpu_advisor.readers.configs.shell.budget import Budget
from gpu_advisor.readers.configs.shell.conditions import any_of, matches, negated
from gpu_advisor.readers.configs.shell.expansion import Expander
from gpu_advisor.readers.configs.shell.state import ARGUMENTS, State, merged
from gpu_advisor.readers.configs.shell.tokens import Token
from gpu_advisor.readers.configs.text import Text

MOST_TURNS = 64
"""After so many, a loop is taken to run any number of times."""
Step = Callable[[], object]


class Loop(NamedTuple):
    """The states in which it was left by `break`, and by `continue`."""

    broken: list[State | None]
    continued: list[State | None]


class Flow(abc.ABC):
    def __init__(self, state: State, budget: Budget, started: list[Any]) -> None:
        self.alive: State | None = state
        self.budget, self._started = budget, started
        self.background = False
        self.functions: dict[str, syntax.Statement] = {}
        self.loops: list[Loop] = []
        self.returns: list[list[State | None]] = []

    @abc.abstractmethod
    def command(self, tokens: Sequence[Token]) -> None: ...

    @property
    @abc.abstractmethod
    def expand(self) -> Expander: ...

    @property
    def state(self) -> State:
        assert self.alive
        return self.alive

    def fork(self) -> State:
        self.budget.spend(3 + len(self.state.variables) // 16)
        return self.state.copy()

    def leave(self, to: list[State | None], status: bool | None) -> None:
        if self.alive:
            self.alive.status = status
        to.append(self.alive)
        self.alive = None

    def run(self, statement: syntax.Statement) -> None:
        if not self.alive:
            return
        match statement:
            case syntax.Command(tokens):
                self.budget.spend(2)
                self.command(tokens)
            case syntax.Block(statements):
                self.state.status = self.state.status if statements else True
                for inner in statements:
                    self.run(inner)
            case syntax.Function(name, body):
                self.functions[name] = body
            case _:
                with self.budget.nested():
                    self._compound(statement)

    def _compound(self, statement: syntax.Statement) -> None:
        match statement:
            case syntax.Subshell(body, background):
                with self.subshell(background=background):
                    self.run(body)
            case syntax.Not(body):
                self.run(body)
                if self.alive:
                    self.state.status = negated(self.state.status)
            case syntax.Chain():
                self._chain(statement)
            case syntax.If(arms):
                self._branches([(self._test(condition), self._step(body)) for condition, body in arms])
            case syntax.Case():
                self._case(statement)
            case syntax.While(condition, body):
                self._loop(self._test(condition), self._step(body))
            case syntax.For(head) if head.kind == "arithmetic":
                self._counted(statement)
            case syntax.For():
                self._each(statement)

    @contextlib.contextmanager
    def subshell(self, *, background: bool = False) -> Iterator[None]:
        """Only its status, and the servers that it leaves running, come out of it."""
        outer = self.state, self.background, self.loops, self.returns
        self.alive, self.background, self.loops, self.returns = self.fork(), self.background or background, [], []
        inner = self.state
        yield
        status, running = self.alive.status if self.alive else None, (self.alive or inner).running
        self.alive, self.background, self.loops, self.returns = outer
        self.state.status, self.state.running = background or status, running

    @contextlib.contextmanager
    def returning(self) -> Iterator[None]:
        self.returns.append([])
        with self.budget.nested():
            yield
        self.merge([self.alive, *self.returns.pop()])

    def merge(self, states: Sequence[State | None]) -> None:
        if sum(map(bool, states)) > 1:
            self.budget.spend(sum(len(state.variables) for state in states if state) // 8)
        self.alive = merged(states)

    def _step(self, statement: syntax.Statement) -> Step:
        return lambda: self.run(statement)

    def _test(self, condition: syntax.Statement) -> Callable[[], bool | None]:
        def holds() -> bool | None:
            self.run(condition)
            return self.alive.status if self.alive else False

        return holds

    def _branches(self, arms: Sequence[tuple[Callable[[], bool | None], Step]], *, resets: bool = True) -> None:
        """The first whose test holds. Servers in two of them never run together."""
        ends: list[State | None] = []
        for test, body in arms:
            if not self.alive or (holds := test()) is False:
                continue
            otherwise, count = None if holds else self.fork(), len(self._started)
            body()
            ends.append(self.alive)
            self.alive = otherwise
            if otherwise and len(self._started) > count and (test, body) != arms[-1]:
                otherwise.running = None
        if self.alive and resets:
            self.state.status = True
        self.merge([*ends, self.alive])

    def _chain(self, chain: syntax.Chain) -> None:
        self.run(chain.first)
        for after, statement in chain.links:
            if not self.alive or (status := self.state.status) == (not after):
                continue
            skipped = self.fork() if status is None else None
            self.run(statement)
            if skipped:
                skipped.status = not after
                self.merge([self.alive, skipped])

    def _case(self, case: syntax.Case) -> None:
        subject = self.expand.string(case.subject.parts)

        def test(arm: syntax.Arm) -> Callable[[], bool | None]:
            return lambda: any_of([matches(subject, pattern.parts, self.expand) for pattern in arm.patterns])

        def body(index: int) -> None:
            while index < len(case.arms):
                self.run(case.arms[index].body)
                if (ending := case.arms[index].ending) == ";;&" and self.alive:
                    with self.budget.nested():
                        self._case(case._replace(arms=case.arms[index + 1 :]))
                index = index + 1 if ending == ";&" else len(case.arms)

        self.budget.spend(len(case.arms))
        self._branches([(test(arm), functools.partial(body, index)) for index, arm in enumerate(case.arms)])

    def _counted(self, loop: syntax.For) -> None:
        first, condition, step = [*self.expand.string(loop.head.parts).chars.split(";"), "", ""][:3]
        self.expand.number(first)

        def holds() -> bool | None:
            number = self.expand.number(condition.strip() or "1")
            return None if number is None else bool(number)

        self._loop(holds, self._step(loop.body), lambda: self.expand.number(step))

    def _each(self, loop: syntax.For) -> None:
        name, words = loop.head.text.chars, self.state.values(ARGUMENTS)
        if loop.words is not None:
            words = [word for token in loop.words for word in self.expand.words(token)]
        left = iter(words[:MOST_TURNS])

        def holds() -> bool | None:
            if word := next(left, None):
                self.state.set(name, word)
                return True
            if len(words) <= MOST_TURNS:
                return False
            self.state.set(name, Text.unknown(f"${name}", loop.head.text))
            return None

        if all(word.known for word in words):
            self._loop(holds, self._step(loop.body), settles=False)
        else:  # an unknown word may be several, or none
            hint = " ".join(word.shown + "".join(run.hint for run in word.runs) for word in words[:8])
            doubt = Text.unknown(f"${name}", loop.head.text, hint[:400])
            self._loop(lambda: self.state.set(name, doubt), self._step(loop.body))

    def _loop(self, holds: Callable[[], bool | None], body: Step, step: Step = bool, *, settles: bool = True) -> None:
        """`settles`: a turn that changes nothing would be repeated for ever."""
        self.loops.append(loop := Loop([], []))

        def turn() -> None:
            body()
            self.merge([self.alive, *loop.continued])
            loop.continued.clear()
            if self.alive:
                step()

        for count in itertools.count():
            if not self.alive:
                break
            before, status = self._contents() if settles else None, self.state.status if count else True
            if (truth := holds()) is False:
                self.leave(loop.broken, status)
                break
            if truth is None or count > MOST_TURNS:
                self._any_number(turn, holds)
                break
            turn()
            if settles and self.alive and self._contents() == before:
                self.alive = None
        self.loops.pop()
        self.leave(loop.broken, None)
        self.merge(loop.broken)

    def _contents(self) -> dict[str, tuple[object, ...]]:
        self.budget.spend(len(self.state.variables) // 4)
        return self.state.contents

    def _any_number(self, turn: Step, holds: Step) -> None:
        """Until all that a turn changes is unknown. Only the last turn's servers count."""
        count, doubtful, running = len(self._started), None, self.state.running
        while doubtful != (now := self.state.doubtful):
            del self._started[count:]
            doubtful, self.state.running = now, running
            before = self.fork()
            turn()
            if self.alive:
                holds()
            self.merge([self.alive, before])
