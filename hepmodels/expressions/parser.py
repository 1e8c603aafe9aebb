"""Parses the text of a formula into an expression tree, without executing it."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping

from hepmodels.errors import ModelError, build_name_error
from hepmodels.expressions.tree import Node, apply_operation, make_constant, make_symbol, sum_nodes

MAX_LENGTH = 20_000
MAX_DEPTH = 100

Span = tuple[int, int]
"""The start and end offsets of a substring, in characters."""

_OPERATORS: dict[type, Callable[[Node, Node], Node]] = {
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_PRIMITIVES = (
    "sqrt",
    "exp",
    "log",
    "sin",
    "cos",
    "arcsin",
    "arctan",
    "sinh",
    "tanh",
    "erf",
    "erfc",
)
FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{name: (lambda x, *, name=name: apply_operation(name, x)) for name in _PRIMITIVES},
    "log10": lambda x: apply_operation("log", x) / math.log(10),
    "tan": lambda x: apply_operation("sin", x) / apply_operation("cos", x),
    "arccos": lambda x: -apply_operation("arcsin", x) + math.pi / 2,
    "cosh": lambda x: (apply_operation("exp", x) + apply_operation("exp", -x)) / 2,
    "abs": lambda x: apply_operation("maximum", x, -x),
    "pow": lambda base, exponent: base**exponent,
    "max": lambda a, b: apply_operation("maximum", a, b),
    "min": lambda a, b: -apply_operation("maximum", -a, -b),
    "gaussian": lambda x, mean, sigma: apply_operation("normal", (x - mean) / sigma) / sigma,
}


class ParsedFormula:
    """The expression `tree` of a formula, and the source spans of its subexpressions.

    Parameters
    ----------
    known_names
        The nodes of predefined names. Any other name, and any quoted name, is a parameter.

    Attributes
    ----------
    parameters, constants
        The spans of all occurrences of each name.
    spans
        The span of the first occurrence of each subexpression.
    """

    def __init__(self, text: str, known_names: Mapping[str, Node]) -> None:
        if len(text) > MAX_LENGTH:
            raise ModelError(f"the text has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
        self.text = re.sub(r"\s", " ", text).strip()
        self.parameters: dict[str, list[Span]] = {}
        self.constants: dict[str, list[Span]] = {}
        self.spans: dict[Node, Span] = {}
        self._known_names = known_names
        if invalid := re.search(r"[#^\\\x00\ud800-\udfff]", self.text):
            hint = "write a power as **" if invalid[0] == "^" else f"{invalid[0]!r} is not allowed"
            raise self.build_error(hint, invalid.span())
        self._bytes = self.text.encode()
        self.tree = self._read_node(self._parse_syntax(), 0)

    def build_error(self, message: object, span: Span) -> ModelError:
        """Build an error that quotes the text and underlines `span`."""
        start, end = span[0], min(span[1], span[0] + 60)
        before = ("..." if start > 30 else "") + self.text[max(0, start - 30) : start]
        after = self.text[start : end + 30] + ("..." if len(self.text) > end + 30 else "")
        carets = " " * len(before) + "^" * max(1, end - start)
        return ModelError(f"{message}\n    {before}{after}\n    {carets}")

    def _parse_syntax(self) -> ast.expr:
        try:
            return ast.parse(self.text, mode="eval").body
        except SyntaxError as error:
            start = error.offset - 1 if error.offset else len(self.text)
            hint = "; quote a name that Python reserves: 'lambda'" * ("lambda" in self.text)
            raise self.build_error(error.msg + hint, (start, start + 1)) from None
        except RecursionError, MemoryError:
            raise ModelError("the text is nested too deeply") from None

    def _get_span(self, syntax: ast.expr) -> Span:
        start, end = syntax.col_offset, syntax.end_col_offset or 0
        if self.text.isascii():
            return start, end
        return len(self._bytes[:start].decode()), len(self._bytes[:end].decode())

    def _read_node(self, syntax: ast.expr, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise self.build_error(f"nesting depth exceeds {MAX_DEPTH}", self._get_span(syntax))
        node = self._translate_node(syntax, depth + 1)
        self.spans.setdefault(node, self._get_span(syntax))
        return node

    def _translate_node(self, syntax: ast.expr, depth: int) -> Node:
        span = self._get_span(syntax)
        match syntax:
            case ast.Constant(str(name)) if name:
                return self._record_parameter(name, span)
            case ast.Constant(int(value) | float(value)) if not isinstance(value, bool):
                return make_constant(value if value < 1e308 else math.inf)
            case ast.Name():
                name = self.text[slice(*span)]  # `ast` normalises the micro sign to a Greek mu.
                if name not in self._known_names:
                    return self._record_parameter(name, span)
                self.constants.setdefault(name, []).append(span)
                return self._known_names[name]
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return self._read_node(operand, depth) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self._translate_sum(syntax, depth)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](
                    self._read_node(left, depth), self._read_node(right, depth)
                )
            case ast.Call(ast.Name() as function, arguments, []):
                return self._translate_call(
                    function, [self._read_node(argument, depth) for argument in arguments]
                )
        raise self.build_error(
            "a formula may contain only numbers, names, + - * / ** and functions", span
        )

    def _record_parameter(self, name: str, span: Span) -> Node:
        self.parameters.setdefault(name, []).append(span)
        return make_symbol(name)

    def _translate_sum(self, syntax: ast.expr, depth: int) -> Node:
        """Flatten a sum, so that a polynomial with many terms does not count towards MAX_DEPTH."""
        terms: list[tuple[ast.expr, int]] = []
        while isinstance(syntax, ast.BinOp) and isinstance(syntax.op, ast.Add | ast.Sub):
            terms.append((syntax.right, 1 if isinstance(syntax.op, ast.Add) else -1))
            syntax = syntax.left
        return sum_nodes(
            [self._read_node(term, depth) * sign for term, sign in [(syntax, 1), *terms[::-1]]]
        )

    def _translate_call(self, function: ast.Name, arguments: list[Node]) -> Node:
        if function.id not in FUNCTIONS:
            raise self.build_error(
                build_name_error("function", function.id, FUNCTIONS), self._get_span(function)
            )
        build = FUNCTIONS[function.id]
        if len(arguments) != (arity := build.__code__.co_argcount):
            signature = ", ".join(build.__code__.co_varnames[:arity])
            raise self.build_error(f"write {function.id}({signature})", self._get_span(function))
        return build(*arguments)
