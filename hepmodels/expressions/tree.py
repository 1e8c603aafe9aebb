"""Construction and evaluation of expression trees.

Every value is a scalar or a 1-D array. The builders fold constants and eliminate zeros and ones.
Identical subexpressions compare equal, so that each is evaluated once.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np


class Node:
    """An `operation` applied to `operands`.

    Attributes
    ----------
    payload
        The name of a symbol, the value of a constant, or the group size of a "sum".
    size
        The number of values. A size of 1 broadcasts.
    symbols
        The names of the symbols on which the node depends.
    key
        A structural hash. It defines equality, and the operand order of sums and products.
    """

    __slots__ = ("key", "operands", "operation", "payload", "size", "symbols")

    def __init__(
        self, operation: str, operands: tuple[Node, ...], size: int, payload: Any = None
    ) -> None:
        self.operation, self.operands, self.size, self.payload = operation, operands, size, payload
        self.symbols: frozenset[str] = frozenset([payload] if operation == "symbol" else ())
        payload_bytes = payload.tobytes() if operation == "constant" else repr(payload).encode()
        digest = hashlib.blake2b(operation.encode() + payload_bytes, digest_size=16)
        for operand in operands:
            digest.update(operand.key)
            self.symbols |= operand.symbols
        self.key: bytes = digest.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __add__(self, other: Node | float) -> Node:
        return apply_operation("add", self, other)

    def __mul__(self, other: Node | float) -> Node:
        return apply_operation("multiply", self, other)

    def __neg__(self) -> Node:
        return self * -1

    def __sub__(self, other: Node | float) -> Node:
        return self + -other

    def __truediv__(self, other: Node | float) -> Node:
        return self * apply_operation("reciprocal", other)

    def __pow__(self, other: Node | float) -> Node:
        return apply_operation("power", self, other)


def make_symbol(name: str) -> Node:
    return Node("symbol", (), 1, name)


def make_constant(value: Any) -> Node:
    array = np.asarray(value, dtype=np.float64).ravel()
    return Node("constant", (), array.size, array if array.size > 1 else array[0] + 0.0)


ZERO, ONE = make_constant(0), make_constant(1)

# Each function takes the array namespace `xp` and the operands.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lambda xp, a, b: a + b,
    "multiply": lambda xp, a, b: a * b,
    "power": lambda xp, a, b: a**b,
    "reciprocal": lambda xp, a: 1 / a,
    "normal": lambda xp, a: xp.exp(-a * a / 2) / np.float64(math.sqrt(2 * math.pi)),
    "step": lambda xp, a: xp.where(a >= 0, np.float64(1), np.float64(0)),
    # Replaces 0 by 1e-12, which keeps a derivative finite at a singularity.
    "regularize_zero": lambda xp, a: xp.where(abs(a) < 1e-100, np.float64(1e-12), a),
}


class NumPyNamespace:
    """The array namespace of NumPy, extended by `erf` and `erfc` from SciPy."""

    def __getattr__(self, name: str) -> Any:
        if name not in ("erf", "erfc"):
            return getattr(np, name)
        from scipy import special

        return getattr(special, name)


def evaluate_tree(tree: Node, values: Mapping[str, Any], xp: Any = None) -> Any:
    """Evaluate `tree` to a scalar if its `size` is 1, and otherwise to a vector.

    Parameters
    ----------
    values
        For each symbol, a scalar, or a column vector that gives one result row per element.
    xp
        The array namespace, such as `pytensor.tensor`. The default is NumPy.
    """
    return evaluate_subexpressions([tree], values, xp)[tree]


def evaluate_subexpressions(
    trees: Iterable[Node], values: Mapping[str, Any], xp: Any = None
) -> dict[Node, Any]:
    """Evaluate every subexpression of `trees`, in topological order."""
    to_array = np.float64 if xp is None else xp.as_tensor
    results: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in sort_topologically(trees):
            if node.operands:
                results[node] = _evaluate_node(
                    node, [results[operand] for operand in node.operands], xp or NumPyNamespace()
                )
            else:
                results[node] = to_array(values[node.payload]) if node.symbols else node.payload
    return results


def _evaluate_node(node: Node, operands: list[Any], xp: Any) -> Any:
    first = operands[0]
    if node.operation in ("sum", "difference"):
        batch_shape = [first.shape[axis] for axis in range(first.ndim - 1)]
        if node.operation == "sum":
            vector = first.reshape((*batch_shape, node.size, node.payload)).sum(axis=-1)
        else:
            vector = first[..., 1:] - first[..., :-1]
        return vector if batch_shape or node.size > 1 else vector[0]
    if node.operation in _OPERATIONS:
        return _OPERATIONS[node.operation](xp, *operands)
    return getattr(xp, node.operation)(*operands)


def sort_topologically(
    trees: Iterable[Node], skip: Callable[[Node], bool] = lambda node: False
) -> list[Node]:
    """List the distinct subexpressions in post-order, pruned at the nodes that match `skip`."""
    ordered: list[Node] = []
    visited: set[bytes] = set()
    stack = [(tree, False) for tree in trees][::-1]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            ordered.append(node)
        elif node.key not in visited and not skip(node):
            visited.add(node.key)
            stack.append((node, True))
            stack += [(operand, False) for operand in reversed(node.operands)]
    return ordered


def apply_operation(operation: str, *args: Node | float, payload: Any = None) -> Node:
    """Build the simplified tree of `operation` applied to `args`.

    "difference" takes consecutive differences, and "sum" sums groups of `payload` values.
    """
    operands = tuple(arg if isinstance(arg, Node) else make_constant(arg) for arg in args)
    if operation in ("add", "multiply"):
        operands = tuple(sorted(operands, key=lambda operand: (not operand.symbols, operand.key)))
    if simplified := _simplify_operation(operation, operands, payload):
        return simplified
    size = max(operand.size for operand in operands)
    size = size // payload if operation == "sum" else size - (operation == "difference")
    node = Node(operation, operands, size, payload)
    return node if node.symbols else make_constant(evaluate_tree(node, {}))


def _simplify_operation(operation: str, operands: tuple[Node, ...], payload: Any) -> Node | None:
    """Apply an algebraic identity, or return None. Sums and products have their constant last."""
    first, last = operands[0], operands[-1]
    if operation == "multiply":
        return _simplify_product(first, last)
    if operation == "power":
        return _simplify_power(first, last)
    if operation == "add" and ZERO in operands:
        return first if last == ZERO else last
    if operation == "regularize_zero" and first.operation == "regularize_zero":
        return first
    if operation == "difference" and first.size == 1:
        return ZERO
    if operation == "sum" and 1 in (first.size, payload):
        return first * float(payload)
    return None


def _simplify_product(first: Node, last: Node) -> Node | None:
    if ZERO in (first, last):
        return ZERO
    if ONE in (first, last):
        return first if last == ONE else last
    if not last.symbols and first.operation == "multiply" and not first.operands[1].symbols:
        return first.operands[0] * (first.operands[1] * last)
    return None


def _simplify_power(base: Node, exponent: Node) -> Node | None:
    if exponent.symbols:
        is_positive = not base.symbols and bool(np.all(base.payload > 0))
        return (
            apply_operation("exp", exponent * apply_operation("log", base)) if is_positive else None
        )
    if base.symbols and exponent.size == 1 and exponent.payload in range(5):
        return math.prod([base] * int(exponent.payload), start=ONE)
    return None


def substitute_symbol(tree: Node, name: str, value: Node) -> Node:
    """Return `tree` with the symbol `name` replaced by `value`."""
    replacements = {make_symbol(name): value}
    for node in sort_topologically(
        [tree], skip=lambda node: name not in node.symbols or not node.operands
    ):
        operands = [replacements.get(operand, operand) for operand in node.operands]
        replacements[node] = apply_operation(node.operation, *operands, payload=node.payload)
    return replacements.get(tree, tree)


def sum_nodes(terms: list[Node]) -> Node:
    """Sum `terms` as a balanced tree, whose depth is logarithmic in their number."""
    midpoint = len(terms) // 2
    return sum_nodes(terms[:midpoint]) + sum_nodes(terms[midpoint:]) if midpoint else terms[0]
