"""Translates a small subset of Python into readable C++, so that logic which both need is written once.

It knows constants, functions and classes with annotations, and the statements and expressions below, and refuses all
else. A local variable is a 64-bit integer. A member named `_x` becomes `x_`, and is protected.
"""

import ast
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence

_TYPES = {"int": "int64_t", "str": "std::string", "list[int]": "std::vector<int64_t>", "None": "void"}
_CALLS = {"min": "std::min<int64_t>", "max": "std::max<int64_t>", "len": "length"}
_METHODS = {"append": "push_back", "pop": "pop_back"}
_LEVELS: Sequence[dict[type, str]] = (
    {ast.Or: "||", ast.And: "&&"},  # as one level, so that a mix gets the brackets that compilers ask for
    {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    {ast.Add: "+", ast.Sub: "-"},
    {ast.Mult: "*", ast.FloorDiv: "/", ast.Mod: "%"},
)
_OPERATORS = {kind: (level, sign) for level, signs in enumerate(_LEVELS, 1) for kind, sign in signs.items()}
_TIGHTEST = len(_LEVELS) + 1


def translate(source: str) -> str:
    """The module's definitions. Its imports, `length` and `text` are for the includer to provide."""
    module = ast.parse(source)
    body = [node for node in module.body if not isinstance(node, ast.Import | ast.ImportFrom)]
    return "\n".join(_Translator(source, module).block(body, set())).strip() + "\n"


class _Translator:
    def __init__(self, source: str, module: ast.Module) -> None:
        self._lines = source.splitlines()
        functions = (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))
        self._properties = {function.name for function in functions if function.decorator_list}
        self._class = ""

    def block(self, body: Iterable[ast.stmt], outer: set[str]) -> Iterator[str]:
        declared = set(outer)
        for node in body:
            above = map(str.strip, reversed(self._lines[: node.lineno - 1]))
            comments = [*itertools.takewhile(lambda line: line.startswith("#"), above)]
            yield from (f"//{line[1:]}" for line in reversed(comments))
            yield from self._statement(node, declared)

    def _indented(self, body: Iterable[ast.stmt], declared: set[str]) -> Iterator[str]:
        return (line and f"  {line}" for line in self.block(body, declared))

    def _statement(self, node: ast.stmt, declared: set[str]) -> Iterator[str]:
        value = self._expression
        match node:
            case ast.ClassDef(name=name, bases=[]):
                self._class = name
                yield from (*_heading(node), f"class {name} {{")
                for access, hidden in ((" public:", False), ("\n protected:", True)):
                    yield access
                    yield from self._indented((one for one in node.body if _is_private(one) == hidden), declared)
                yield "};"
            case ast.FunctionDef():
                yield from (*_heading(node), f"{self._signature(node)} {{")
                yield from self._indented(node.body, {argument.arg for argument in node.args.args})
                yield "}"
            case ast.AnnAssign(target=ast.Name(id=name)):
                start = f" = {value(node.value)}" if node.value else ""
                yield f"{_type(node.annotation)} {_member(name)}{start};"
            case ast.Assign(targets=[ast.Name(id=name)]) if name not in declared:
                declared.add(name)
                yield f"{'constexpr ' * name.isupper()}int64_t {name} = {value(node.value)};"
            case ast.Assign(targets=[target]):
                yield f"{value(target)} = {value(node.value)};"
            case ast.AugAssign():
                yield f"{value(node.target)} {_OPERATORS[type(node.op)][1]}= {value(node.value)};"
            case ast.If() | ast.While(orelse=[]):
                yield f"{'if' if isinstance(node, ast.If) else 'while'} ({value(node.test)}) {{"
                yield from self._indented(node.body, declared)
                if len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If):
                    first, *rest = self._statement(node.orelse[0], declared)
                    yield from (f"}} else {first}", *rest)
                else:
                    yield from ("} else {", *self._indented(node.orelse, declared), "}") if node.orelse else "}"
            case ast.Try(handlers=[ast.ExceptHandler(type=ast.Name(id=error)) as handler], orelse=[], finalbody=[]):
                yield from ("try {", *self._indented(node.body, declared))
                yield f"}} catch (const {error}&{f' {handler.name}' if handler.name else ''}) {{"
                yield from (*self._indented(handler.body, declared), "}")
            case ast.With(items=[ast.withitem(ast.Call(ast.Name(id="suppress"), [ast.Name(id=error)]))]):
                yield from ("try {", *self._indented(node.body, declared), f"}} catch (const {error}&) {{}}")
            case ast.Return(value=result):
                yield f"return {value(result)};" if result else "return;"
            case ast.Raise(exc=ast.Call() as raised):
                yield f"throw {value(raised)};"
            case ast.Raise(exc=None):
                yield "throw;"
            case ast.Break():
                yield "break;"
            case ast.Expr(value=ast.Call()):
                yield f"{value(node.value)};"
            case ast.Expr(value=ast.Constant(value=str())):
                pass  # a docstring, which went into the heading
            case _:
                raise _unknown(node)

    def _signature(self, node: ast.FunctionDef) -> str:
        arguments = [argument for argument in node.args.args if argument.arg != "self"]
        defaults = [f" = {self._expression(default)}" for default in node.args.defaults]
        pairs = zip(arguments, [""] * (len(arguments) - len(defaults)) + defaults, strict=True)
        listed = ", ".join(f"{_parameter(one.annotation)} {one.arg}{default}" for one, default in pairs)
        if node.name == "__init__":
            return f"{self._class}({listed})"
        free, constant = len(arguments) == len(node.args.args), node.name in self._properties
        return f"{'inline ' * free}{_type(node.returns)} {_member(node.name)}({listed}){' const' * constant}"

    def _expression(self, node: ast.expr, least: int = 0) -> str:
        """In brackets, if its operator binds less tightly than `least`."""
        value = self._expression
        match node:
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) | ast.BoolOp(op, [left, right]) if (
                type(op) in _OPERATORS
            ):
                level, sign = _OPERATORS[type(op)]
                chains = isinstance(node, ast.BinOp)
                joined = f"{value(left, level + (not chains))} {sign} {value(right, level + 1)}"
            case ast.BoolOp(op, operands):
                level, sign = _OPERATORS[type(op)]
                joined = f" {sign} ".join(value(operand, level + 1) for operand in operands)
            case ast.IfExp(test, chosen, other):
                level, joined = 0, f"{value(test, 1)} ? {value(chosen, 1)} : {value(other, 1)}"
            case _:
                return self._term(node)
        return f"({joined})" if level < least else joined

    def _term(self, node: ast.expr) -> str:
        value = self._expression
        match node:
            case ast.Constant(value=int() | str() as constant):
                return json.dumps(constant)
            case ast.Name(id=name):
                return _CALLS.get(name, name)
            case ast.Attribute(ast.Name(id="self"), name):
                return _member(name) + "()" * (name in self._properties)
            case ast.Attribute(owner, name):
                return f"{value(owner, _TIGHTEST)}.{_METHODS.get(name, name)}"
            case ast.Subscript(owner, index):
                return f"{value(owner, _TIGHTEST)}.at({value(index)})"
            case ast.Call(function, arguments, []):
                return f"{value(function)}({', '.join(map(value, arguments))})"
            case ast.UnaryOp(ast.Not(), operand):
                return f"!{value(operand, _TIGHTEST)}"
            case ast.List([]):
                return "{}"
            case ast.JoinedStr(parts):
                return f"text({', '.join(map(value, parts))})"
            case ast.FormattedValue(part, -1, None):
                return value(part)
        raise _unknown(node)


def _unknown(node: ast.stmt | ast.expr) -> SyntaxError:
    return SyntaxError(f"line {node.lineno} has no translation into C++: {ast.unparse(node)}")


def _heading(node: ast.ClassDef | ast.FunctionDef) -> list[str]:
    return ["", *(f"// {line}".rstrip() for line in (ast.get_docstring(node) or "").splitlines())]


def _type(annotation: ast.expr | None) -> str:
    assert annotation
    name = ast.unparse(annotation)
    return _TYPES.get(name, name)


def _parameter(annotation: ast.expr | None) -> str:
    kind = _type(annotation)
    return kind if kind in ("int64_t", "bool") else f"const {kind}&"


def _member(name: str) -> str:
    return f"{name[1:]}_" if name.startswith("_") else name


def _is_private(node: ast.stmt) -> bool:
    name = ast.unparse(node.target) if isinstance(node, ast.AnnAssign) else getattr(node, "name", "")
    return name.startswith("_") and name != "__init__"
