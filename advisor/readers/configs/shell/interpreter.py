"""Runs a script on paper: it keeps the shell's variables, and notes each server that would start."""

import contextlib
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpu_advisor.probes import lookalikes
from gpu_advisor.readers.configs import slips
from gpu_advisor.readers.configs.processes.options import options_of
from gpu_advisor.readers.configs.processes.process import SHELLS, Process, Slot
from gpu_advisor.readers.configs.processes.programs import loses_a_model, started_by
from gpu_advisor.readers.configs.processes.typography import mended
from gpu_advisor.readers.configs.processes.wrappers import unwrapped
from gpu_advisor.readers.configs.shell import assignments, builtins
from gpu_advisor.readers.configs.shell.conditions import Condition, Operand
from gpu_advisor.readers.configs.shell.expansion import Expander
from gpu_advisor.readers.configs.shell.flow import Flow
from gpu_advisor.readers.configs.shell.reading import Reading
from gpu_advisor.readers.configs.shell.scripts import encoding_faults, may_start_a_server, script_at, with_unix_lines
from gpu_advisor.readers.configs.shell.state import ARGUMENTS, OUTPUT, State, Variable, array
from gpu_advisor.readers.configs.shell.tokens import Token
from gpu_advisor.readers.configs.shell.words import Unparsable
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.launch import Launch

_SETS_UP_TOOLS = re.compile(r"(activate|conda\.sh|mamba\.sh|vars\.sh|set_?env\.sh|profile|\.?bashrc|\.zshrc|bin/env)$")
"""Files that are sourced for their PATH."""
_WORTH_FOLLOWING = re.compile(
    r"\b(pwd|dirname|basename|realpath|readlink|run|create|nohup)\b|\$\{?\w+\[@\]|[^&>]&[^&>]"
)
"""A substitution that may give a path, or start a server."""
_SUSPECT = re.compile(lookalikes.ANY)
"""Each may make a finding."""
_MOST_RECURSION = 3


class Shell(Flow):
    def __init__(
        self, reading: Reading, process: Process, lines: tuple[range, ...] = (), *, for_windows: bool = False
    ) -> None:
        """`process` is the shell's own. With `lines`, it runs inside that command of the file."""
        own = {"HOME": process.home, "PWD": process.folder}
        if not process.contained:
            own["PWD"] = posixpath.join(reading.source.folder.absolute().as_posix(), process.folder or "").rstrip("/")
        variables = {name: Variable({"0": Text.plain(value)}) for name, value in own.items() if value}
        variables |= {name: Variable({"0": value}, exported=True) for name, value in process.env.items()}
        super().__init__(State(variables), reading.budget, reading.started)
        self.reading, self.process, self.background = reading, process, process.detached
        self._first_folder, self._lines, self._is_inner = own["PWD"], lines, bool(lines)
        self._for_windows = for_windows
        self._entered: dict[str, list[State]] = {}
        self._hidden: list[dict[str, Variable | None]] = []

    @property
    def expand(self) -> Expander:
        return Expander(self.state, self.budget, self.reading.outside, self._output_of)

    def run_file(self, script: Text, path: str) -> None:
        """One that starts itself again, as with `exec sudo "$0"`, is not followed."""
        if path in self.reading.open_files:
            return
        self.reading.open_files.add(path)
        if (file := script.runs[0].source) and file is not self.reading.source and file.text == script.chars:
            self.reading.findings += encoding_faults(file)
        self.state.variables.setdefault("0", Variable({"0": Text.plain(path)}))
        with self._covered({"BASH_SOURCE": array([Text.plain(path)])}), self.returning():
            self.run(self.reading.parse(with_unix_lines(script, self.reading)))
        self.reading.open_files.remove(path)

    def command(self, tokens: Sequence[Token]) -> None:
        found = tuple(slip for token in tokens for slip in token.slips)
        self.reading.of_words += (slip for token in tokens for inner in token.inner for slip in inner.slips)
        cut = next((index for index, token in enumerate(tokens) if token.orphan), len(tokens))
        with self._at(tokens):
            if cut == len(tokens):
                self._simple(tokens, found)
            elif all(map(assignments.assigns, tokens[:cut])):
                self._simple(tokens[:cut], ())
                self._simple(tokens[cut:], found)
            else:
                self._cut_short(tokens, cut, found)

    def _cut_short(self, tokens: Sequence[Token], cut: int, found: tuple[Finding, ...]) -> None:
        """As the shell runs it, unless that loses the server or its model. Then as it was meant, with an error."""
        started, count, before = self.reading.started, len(self.reading.started), self.state

        def launches(tokens: Sequence[Token], found: Iterable[Finding]) -> list[Launch]:
            del started[count:]
            self.alive = before
            self.alive = self.fork()
            self._simple(tokens, tuple(found))
            return [one.launch for one in started[count:]]

        meant = launches(tokens, ())
        reached = [slip for token in tokens[:cut] for slip in token.slips]
        if loses_a_model(launches(tokens[:cut], (*reached, *(s for s in found if s.severity == "warning"))), meant):
            launches(tokens, slips.as_errors(found))

    @contextlib.contextmanager
    def _at(self, tokens: Sequence[Token]) -> Iterator[None]:
        outer, source = self._lines, self.reading.source
        runs = (*tokens[0].text.runs[:1], *tokens[-1].text.runs[-1:])
        if not self._is_inner and all(run.source is source for run in runs):
            self._lines = (source.lines(runs[0].start, runs[-1].end), *outer)
        yield
        self._lines = outer

    @contextlib.contextmanager
    def _covered(self, variables: dict[str, Variable]) -> Iterator[dict[str, Variable | None]]:
        """Puts back what they covered, and whatever else is added to the dictionary that it yields."""
        hidden = {name: self.state.variables.get(name) for name in variables}
        self.state.variables.update(variables)
        yield hidden
        for name, held in hidden.items() if self.alive else ():
            self.state.variables.pop(name, None)
            self.state.variables.update({name: held} if held else {})

    def _simple(self, written: Sequence[Token], found: tuple[Finding, ...]) -> None:
        tokens = assignments.without_spaces([token for token in written if token.kind != "redirection"], self.reading)
        count = next((index for index, token in enumerate(tokens) if not assignments.assigns(token)), len(tokens))
        first = tokens[count] if count < len(tokens) else None
        if not first:
            self.state.status = True
            for token in tokens:
                assignments.assign(self, token)
        elif first.kind == "arithmetic":
            self.state.status = builtins.BUILTINS["let"](self, "let", [self.expand.string(first.parts)])
        elif first.kind == "test":
            self._test_command(first.inner, extended=True)
        elif first.text.chars in ("[", "test"):
            self._test_command(tokens[count + 1 : -1 if first.text.chars == "[" else None], extended=False)
        elif first.text.chars in assignments.DECLARATIONS:
            for word in assignments.declare(self, tokens[count:], self._hidden[-1] if self._hidden else None):
                self._export_output(word)
            self.state.status = True
        else:
            self._program(tokens[:count], tokens[count:], written[-1], found)

    def _program(
        self, settings: Sequence[Token], tokens: Sequence[Token], last: Token, found: tuple[Finding, ...]
    ) -> None:
        words: tuple[Text, ...] = ()
        for token in tokens:
            words += (own := tuple(self.expand.words(token)))
            if len(own) > 1 and not any(part.quoted for part in token.parts):
                found += tuple(slips.quotes_in_variable(own))
        if not words:
            return
        if words[0].chars in ("echo", "printf") and last.text.chars.rstrip("\"'").endswith("Modelfile"):
            self.reading.note_modelfile(words)
        with self._covered({}) as hidden:
            for token in settings:
                name = re.split(r"[=+[]", token.text.chars)[0]
                hidden.setdefault(name, self.state.variables.get(name))
                assignments.assign(self, token)
                self.state.variables[name] = self.state.variables[name]._replace(exported=True)
            self._invoke(words, (*settings, *tokens)[0].text.requoted(shlex.quote), found)

    def _test_command(self, tokens: Sequence[Token], *, extended: bool) -> None:
        expand, operands = self.expand, list[Operand]()
        for token in tokens:
            if token.kind == "operator":
                operands.append(Operand(token.text))
            elif extended:
                text = expand.string(token.parts)
                operands.append(Operand(text, token.parts, may_operate=text.chars == token.text.chars))
            else:
                operands += map(Operand, expand.words(token))
        self.state.status = Condition(operands, expand, self._is_beside).holds()

    def _is_beside(self, path: Text) -> bool:
        """Whether the script's own folder holds it. Any other file may differ where the script runs."""
        folder = self.reading.source.folder.absolute()
        here = self._process(()).here(path, folder)
        self.budget.spend(5)
        return bool(here and here.is_relative_to(folder) and posixpath.isfile(here))

    def _invoke(self, words: tuple[Text, ...], first: Text, found: tuple[Finding, ...]) -> None:
        name, arguments = words[0].chars, words[1:]
        if name in self.functions:
            self.call(name, arguments, found)
        elif name in (".", "source") and arguments:
            self._source(arguments[0])
        elif name == "eval":
            self._run_string(Text.joined(part for word in arguments for part in (word, Text.plain(" "))))
        elif name in builtins.BUILTINS:
            status = builtins.BUILTINS[name](self, name, arguments)
            if self.alive:
                self.state.status = status
        else:
            slots = () if self._for_windows else (Slot(first), *self.process.variable_slots)
            self.start(replace(self._process(words), variable_slots=slots).finding(*found))
            if name == "exec" and arguments:
                self.alive = None

    def call(self, name: str, arguments: Sequence[Text] | None, found: tuple[Finding, ...] = ()) -> None:
        """With None, as if from outside."""
        if len(entered := self._entered.setdefault(name, [])) >= _MOST_RECURSION:
            self.merge([self.alive, entered[0]])  # what it has changed so far, it may change again
            self.state.status = None
            return
        entered.append(self.fork())
        self.process = self.process.finding(*found)
        with self._covered({} if arguments is None else {ARGUMENTS: array(arguments)}) as hidden, self.returning():
            self._hidden.append(hidden)
            self.run(self.functions[name])
            self._hidden.pop()
        entered.pop()
        self.process = replace(self.process, findings=tuple(one for one in self.process.findings if one not in found))

    def _process(self, words: tuple[Text, ...]) -> Process:
        self.budget.spend(4 + len(self.state.variables) // 8)
        now = self.state.value("PWD")
        folder = (
            None if not now or not now.known else self.process.folder if now.chars == self._first_folder else now.chars
        )
        env, unexported = (
            {name: value for name, value in self.state.scalars(exported=exported).items() if name.isidentifier()}
            for exported in (True, False)
        )
        unexported |= self.process.unexported
        return replace(
            self.process, words=words, env=env, unexported=unexported, folder=folder, detached=self.background
        )

    def start(self, process: Process) -> None:
        state, outer, count = self.state, process, self.reading.count
        self.budget.spend(sum(2 + 4 * len(_SUSPECT.findall(word.chars)) for word in process.words))
        process = unwrapped(mended(process), self.reading.source)
        state.status = None
        state.variables[OUTPUT] = Variable({"0": Text.unknown(process.program)})
        if process.words and (words := started_by(process.words)):
            new = f"{len(self.reading.started)} at {words[0].span}"
            group = state.running or (new if process.detached else None)
            self.reading.add(replace(process, words=words), group, self._lines)
            state.running = group if process.detached or self.reading.is_client(words) else None
        elif process.program in SHELLS or process.program.endswith(".sh"):
            self._inner_shell(process)
        else:
            self.reading.note(process if process.words else outer)
            if self.reading.stops_servers(outer.words):
                state.running = None
        if process.contained and not outer.contained and count == self.reading.count:
            from gpu_advisor.readers.configs.processes.hidden import hidden_server  # it needs the image table

            if hidden := hidden_server(process, process.name or ""):
                self.start(hidden)

    def _inner_shell(self, process: Process) -> None:
        options, words = options_of(process.words[1:], ("-o", "-O", "--rcfile").__contains__)
        if process.program not in SHELLS:
            options, words = [], process.words
        if not words:
            return
        if words[0].chars.endswith("serve_rdna.sh"):
            self.reading.add_recipe(replace(process, words=tuple(words)), self.state.running, self._lines)
            return
        inner = Shell(self.reading, process, self._lines or (range(1, 2),))
        inner.state.running = self.state.running
        with self.budget.nested():
            if any(option.name == "-c" for option in options):
                inner.state.variables |= {"0": Variable({"0": words[1]})} if words[1:] else {}
                inner.state.variables[ARGUMENTS] = array(words[2:])
                inner._run_string(words[0])
            elif (file := script_at(words[0], process, self.reading)) and may_start_a_server(file[0]):
                inner.state.variables[ARGUMENTS] = array(words[1:])
                inner.run_file(*file)
            else:
                self.reading.unread += [] if file else [words[0].shown]
                self.reading.note(process)
                return
        last = self.reading.started[-1] if self.reading.started else None
        self.state.running = (
            inner.state.running if inner.alive else last.group if last and last.process.detached else None
        )

    def _run_string(self, script: Text) -> None:
        """What is unknown in it may hold a quote or a keyword that it needs."""
        with contextlib.nullcontext() if script.known else contextlib.suppress(Unparsable):
            statements = self.reading.parse(script)
            with self.budget.nested():
                self.run(statements)

    def _source(self, path: Text) -> None:
        if _SETS_UP_TOOLS.search(path.chars):
            return
        if file := script_at(path, self._process(()), self.reading):
            self.run_file(*file)
        else:
            self.process = self.process.finding(slips.not_read(path.written[-1] if path.written else path))

    def _export_output(self, word: Text) -> None:
        """`export $(grep -v '^#' .env | xargs)` is a common way to read a file of variables."""
        named = re.search(r"[\w./-]*\.env[\w.-]*", " ".join(run.hint for run in word.runs))
        if not (file := named and script_at(Text.plain(named[0]), self._process(()), self.reading)):
            self.process = self.process.finding(slips.not_read(word))
            return
        before, self.state.export_all = self.state.export_all, True
        self.run_file(*file)
        self.alive = self.alive or State()
        self.state.export_all = before

    def _output_of(self, script: Text) -> Text | None:
        self.budget.scan(len(script.chars))
        if not _WORTH_FOLLOWING.search(script.chars):
            self.state.status = None
            return None
        with self.subshell():
            self.state.variables.pop(OUTPUT, None)
            self.run(self.reading.parse(script))
            return self.state.value(OUTPUT) if self.alive else None
