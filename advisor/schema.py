"""The JSON Schema of every answer. docs/schema.json is a copy, and the tests hold real answers to it key by key."""

import ast
import functools
import inspect
import itertools
import json
import operator
import textwrap
from typing import Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gpu_advisor.fix import Step, Unfixed
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Gpu
from gpu_advisor.plan import Advice, Outline, Plan, Versioned
from gpu_advisor.probes.profile import Profile, Record
from gpu_advisor.probes.samples import Sample
from gpu_advisor.rules.assessment import Finding, Verdict
from gpu_advisor.verification import Comparison, Verification


class _Validated(Record):
    name: str
    file: str
    line: int
    """Where the server starts."""
    silenced: tuple[Finding, ...]
    """The findings that comments silence."""
    fix: "Fixed" = Field(exclude_if=operator.not_)
    """With --fix, at the top level."""


class Server(_Validated, Advice):
    """What `validate` says of one server."""


class UnreadServer(_Validated, Outline):
    """The same where its model cannot be read."""


class Servers(Versioned):
    """What `validate` says of none, or of several."""

    verdict: Verdict
    """The worst."""
    servers: tuple[Server | UnreadServer, ...]
    fix: "Fixed" = Field(exclude_if=operator.not_)


class Fixed(Record):
    verdict: Verdict
    """Of the edited text."""
    changes: tuple[Step, ...]
    unfixed: tuple[Unfixed, ...]
    diff: str
    command: str | None
    """The corrected one, where a command was pasted."""
    written: bool
    originals: tuple[str, ...]
    """The copies that --write kept."""
    after: Server | UnreadServer | Servers


class Rendered(Versioned):
    verdict: Verdict
    files: dict[str, str]
    """Each one's text, by its name."""
    notes: tuple[str, ...]


class Written(Versioned):
    files: tuple[str, ...]


class Emitted(Written):
    gpu: Gpu


class _OfAFamily(Record):
    model_config = ConfigDict(extra="allow")

    name: str


class CheckedCase(_OfAFamily):
    """A family may add keys."""

    shape: dict[str, Any]
    error: float | None
    """Null if it is not finite."""
    passed: bool


class Checked(Versioned):
    gpu: Gpu
    basis: Literal["measured"]
    cases: tuple[CheckedCase, ...]


class TimedKernel(_OfAFamily):
    """A family may add keys."""

    microseconds: float
    spread: float


class TimedCase(_OfAFamily):
    """A family may add keys."""

    shape: dict[str, Any]
    kernels: tuple[TimedKernel, ...]
    peers: tuple[TimedKernel, ...]


class Timed(Versioned):
    gpu: Gpu
    basis: Literal["measured"]
    cases: tuple[TimedCase, ...]
    drift: dict[str, Any] = Field(exclude_if=operator.not_)
    """With --drift."""


ANSWERS: dict[str, Any] = {
    "recommend": Advice,
    "validate": Server | UnreadServer | Servers,
    "render": Rendered | Server | UnreadServer | Servers,  # a config that will fail gets validate's answer
    "verify": Verification | Comparison,
    "probe": Profile,
    "probe-watch": Sample,  # on each line
    "kernels-emit": Emitted,
    "kernels-pool": Written,
    "kernels-check": Checked,
    "kernels-bench": Timed,
    "plan": Plan,
}
"""By command, but for plan.json. `probe --out` saves what `probe --json` prints."""


def schema_text(answer: str | None = None) -> str:
    """Without an answer's name, one that takes any of them, and has each under $defs."""
    if answer is not None and answer not in ANSWERS:
        raise AdvisorError(f"there is no schema for {answer!r}; there is for {', '.join(ANSWERS)}")
    names = [answer] if answer else list(ANSWERS)
    roots, shared = TypeAdapter.json_schemas(
        [(name, "serialization", TypeAdapter(ANSWERS[name])) for name in names], schema_generator=_Generator
    )
    whole = {
        "$schema": _Generator.schema_dialect,
        "title": f"gpu-advisor {answer or 'answers'}",
        "description": "Later releases may add keys.",
        "anyOf": [{"$ref": f"#/$defs/{name}"} for name in names],
        "$defs": {name: root for (name, _), root in roots.items()} | shared["$defs"],
    }
    return json.dumps(whole, indent=1) + "\n"


class _Generator(GenerateJsonSchema):
    """An answer has a key even where it has its default, and a field's docstring describes it."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return not field.get("serialization_exclude_if")

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return _described(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return _described(super().dataclass_schema(schema), schema["cls"])


def _described(schema: JsonSchemaValue, kind: type) -> JsonSchemaValue:
    """Pydantic can do this itself, but only by reading the source at every start."""
    for owner in (base for base in kind.__mro__ if base.__module__.startswith("gpu_advisor")):
        for name, text in _docstrings(owner).items():
            schema["properties"].get(name, {}).setdefault("description", text)
    return schema


@functools.cache
def _docstrings(kind: type) -> dict[str, str]:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(after.value).split())
        for field, after in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }
