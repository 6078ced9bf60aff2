"""A script's statements, as tree-sitter's bash grammar nests them.

The grammar cuts words unlike bash: at a continuation, a redirection, a bracket, a comment in backticks. So it is
given an outline of the tokens, in which every word is an `x`.
"""

import bisect
import functools
import itertools
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from gpu_advisor.readers.configs.shell.budget import Budget
from gpu_advisor.readers.configs.shell.tokens import CLOSERS, Token, tokens_of
from gpu_advisor.readers.configs.shell.words import refuse
from gpu_advisor.readers.configs.text import Text


class Command(NamedTuple):
    tokens: tuple[Token, ...]


class Block(NamedTuple):
    statements: tuple["Statement", ...] = ()


class Subshell(NamedTuple):
    body: "Statement"
    background: bool = False


class Chain(NamedTuple):
    first: "Statement"
    links: tuple[tuple[bool, "Statement"], ...]
    """Each with the status that it runs after: True for &&."""


class Not(NamedTuple):
    body: "Statement"


class If(NamedTuple):
    arms: tuple[tuple[Block, Block], ...]
    """Each a condition and its body. The condition of an else is empty."""


class Arm(NamedTuple):
    patterns: tuple[Token, ...]
    body: Block
    ending: str


class Case(NamedTuple):
    subject: Token
    arms: tuple[Arm, ...]


class For(NamedTuple):
    head: Token
    """The variable, or the ((...)) of a loop as in C."""
    words: tuple[Token, ...] | None
    body: "Statement"


class While(NamedTuple):
    condition: "Statement"
    body: "Statement"


class Function(NamedTuple):
    name: str
    body: "Statement"


Statement = Command | Block | Subshell | Chain | Not | If | Case | For | While | Function

_AFTER_COMMANDS = ("then", "elif", "else", "fi", "do", "done", "}")
_OUTLINES = {";&": ";;", ";;&": ";;", "|&": "|", "select": "for", "!": ""}


def parse(script: Text, budget: Budget) -> Block:
    return _Tree(tokens_of(script, budget), budget).root


@functools.cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _outline(tokens: list[Token]) -> list[str]:
    """One piece for each token. A line's end is a `;` where it ends a command, and otherwise nothing."""
    pieces, last = [], ""
    for index, token in enumerate(tokens):
        symbol = token.text.chars if token.kind in ("keyword", "operator") else "x"
        symbol = "x)" if token.kind == "patterns" else "()" if symbol[0] == "(" != symbol else symbol
        after_command = last in ("x", "in x", *CLOSERS)
        if symbol == "\n":
            piece = ";" if after_command else ""
        elif token.kind == "redirection" and last in CLOSERS:
            piece = ""
        else:
            piece = _OUTLINES.get(symbol, symbol)
        if piece == "in" and tokens[index - 2].text.chars != "case":  # the grammar wants a word, though bash does not
            piece = "in x"
        elif last == "function":  # with or without its brackets
            piece = "x ()"
        elif piece == "()" and last == "x ()":
            piece = ""
        pieces.append(f"{'; ' * (piece in _AFTER_COMMANDS and after_command)}{piece} ")
        last = piece or last
    return pieces


class _Tree:
    def __init__(self, tokens: list[Token], budget: Budget) -> None:
        self.tokens, self.budget = tokens, budget
        pieces = _outline(tokens)
        self.ends = list(itertools.accumulate(map(len, pieces)))
        node = root = _parser().parse(f"{''.join(pieces)}\n".encode()).root_node
        if root.has_error:
            while not node.is_error and (inner := next((child for child in node.children if child.has_error), None)):
                node = inner
            token = tokens[min(bisect.bisect_right(self.ends, node.start_byte), len(tokens) - 1)]
            refuse(token.text, "a keyword, a bracket or a command is missing or out of place")
        self.root = self._block(root.children)

    def _tokens(self, node: Node) -> list[Token]:
        first, last = (bisect.bisect_right(self.ends, offset) for offset in (node.start_byte, node.end_byte - 1))
        return self.tokens[first : last + 1]

    def _block(self, nodes: list[Node], *, piped: bool = False) -> Block:
        statements: list[Statement] = []
        for node in nodes:
            if node.type == "&" and statements:
                statements[-1] = Subshell(statements[-1], background=True)
            elif node.is_named:
                with self.budget.nested():
                    statement = self._statement(node)
                negated = not piped and node.type != "list" and self._is_negated(node)
                statements.append(Not(statement) if negated else statement)
        return Block(tuple(statements))

    def _is_negated(self, node: Node) -> bool:
        """The grammar takes no ! before a block, and binds it tighter than a pipe, so the outline has none."""
        first = index = bisect.bisect_right(self.ends, node.start_byte)
        while index and (self.tokens[index - 1].kind, self.tokens[index - 1].text.chars) == ("keyword", "!"):
            index -= 1
        return bool((first - index) % 2)

    def _statement(self, node: Node) -> Statement:
        children, kinds = node.children, [child.type for child in node.children]
        match node.type:
            case "command":
                tokens = self._tokens(node)
                if stray := next((token for token in tokens if token.kind == "keyword"), None):
                    refuse(stray.text, f"this `{stray.text.chars}` is out of place")
                return Command(tuple(tokens))
            case "list":
                return self._chain(node)
            case "pipeline":
                return Block(tuple(map(Subshell, self._block(children, piped=True).statements)))
            case "subshell":
                return Subshell(self._block(children))
            case "if_statement":
                end = next(index for index, kind in enumerate(kinds) if kind in ("elif_clause", "else_clause", "fi"))
                return If(tuple(map(self._arm, [children[:end], *(child.children for child in children[end:-1])])))
            case "case_statement":
                arms = (self._case_arm(child) for child in children if child.type == "case_item")
                return Case(self._tokens(children[1])[0], tuple(arms))
            case "for_statement":
                values = (token for value in node.children_by_field_name("value") for token in self._tokens(value))
                words = tuple(token for token in values if token.kind == "word")
                return For(self._tokens(children[1])[0], words if "in" in kinds else None, self._block(children[-1:]))
            case "while_statement":
                condition = self._block(children[:-1])
                return While(condition if kinds[0] == "while" else Not(condition), self._block(children[-1:]))
            case "function_definition":
                name = self._tokens(children[kinds[0] == "function"])[0]
                return Function(name.text.chars, self._block(children[-1:]))
        return self._block(children)

    def _chain(self, node: Node) -> Chain:
        links = []
        while node.type == "list":
            node, operator, right = node.children
            links.append((operator.type == "&&", self._block([right])))
        return Chain(self._block([node]), tuple(reversed(links)))

    def _arm(self, nodes: list[Node]) -> tuple[Block, Block]:
        then = next((index for index, node in enumerate(nodes) if node.type == "then"), 0)
        return self._block(nodes[:then]), self._block(nodes[then:])

    def _case_arm(self, node: Node) -> Arm:
        tokens = self._tokens(node)
        ending = tokens[-1].text.chars if tokens[-1].kind == "operator" else ";;"
        return Arm(tokens[0].inner, self._block(node.children[1:]), ending)
