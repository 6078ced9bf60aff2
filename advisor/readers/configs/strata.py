"""A Strata run config: the JSON from which serve/server.py starts the engine."""

from gpu_advisor.readers.configs import faults
from gpu_advisor.readers.configs.config import Config, Server
from gpu_advisor.readers.configs.encodings import unreadable
from gpu_advisor.readers.configs.processes.process import Process
from gpu_advisor.readers.configs.processes.typography import mended
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.trees import arguments, edits, variables
from gpu_advisor.readers.configs.trees.loader import Document
from gpu_advisor.readers.configs.trees.node import refusal
from gpu_advisor.readers.configs.trees.strings import duplicates, json_fault, not_strings
from gpu_advisor.rules.changes import Change
from gpu_advisor.rules.engines import ENGINES, program_of
from gpu_advisor.rules.launch import Launch, Word


def read(source: Source, document: Document) -> Config:
    root = document.root
    program = root["exe"].traced.word
    if program_of([program.text]) not in ENGINES["strata"].programs:
        raise refusal(program.span, "of Strata's engines, there are rules only for strata-poly: give its config")
    listed = arguments.items(root["args"])
    findings = duplicates(document, faults.duplicate_key.as_warning) + not_strings(root["args"].items, "Strata")
    if cause := json_fault(source):
        findings.append(faults.config_refused(f"Strata reads this as JSON: {cause}", "correct that", None))
    command = mended(Process(words=tuple(arguments.parted(listed, findings))))
    findings += (*command.findings, *unreadable(source, "Strata"))
    argv = (program, Word("--serve"), *(text.word for text in command.words))
    env = {
        name: variables.held(root["env"], node, node, node.traced) for name, (_, node) in root["env"].entries.items()
    }
    options = {key: root[key].traced.word for key in ("host", "port", "api_key") if root[key]}
    launch = Launch("strata", argv, {name: variable.value.word for name, variable in env.items()}, options=options)

    def add(name: str, value: str) -> edits.Edit:
        return edits.with_value(root, ["env", name], value)

    def edit(change: Change) -> edits.Edit:
        return arguments.edit(listed, argv[-1], change) or variables.edit(env, add, launch, change)

    name, lines = root["model_name"].text or source.name, range(1, source.line_count + 1)
    server = Server(name=name, launch=launch, lines=lines, folder=root["cwd"].text or None, inherits=True, editor=edit)
    return Config((server,), tuple(findings))
