"""Compiles the formulas of a model, and their derivatives, to a tape."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np

from hepmodels.errors import ModelError
from hepmodels.expressions.calculus import Derivative
from hepmodels.expressions.tree import ONE, ZERO, Node, sort_topologically
from hepmodels.kernels import interpreter
from hepmodels.kernels.arrays import Tape
from hepmodels.utils.typing import Floats, Ints

MAX_INSTRUCTIONS = 200_000
MAX_REGISTERS = 100_000_000

Outputs = list[tuple[int, ...]]
"""For each derivative of one sample: its parameter indices, then its register offset."""


def compile_formulas(
    samples: Sequence[tuple[Sequence[Node], int]], index_by_name: dict[str, int]
) -> Tape:
    """Compile the tape of `samples`, which are pairs of formulas and cell count."""
    trees = [(_multiply_formulas(formulas), cell_count) for formulas, cell_count in samples]
    return (
        _record_trees(trees, index_by_name)
        if any(tree for tree, _ in trees)
        else _build_empty_tape(len(trees))
    )


@lru_cache(maxsize=32)
def _build_empty_tape(sample_count: int) -> Tape:
    return _record_trees([(None, 0)] * sample_count, {})


def _record_trees(trees: Sequence[tuple[Node | None, int]], index_by_name: dict[str, int]) -> Tape:
    recorder = _Recorder(index_by_name)
    value_offsets = [
        recorder.record_output(tree, cell_count) if tree else -1 for tree, cell_count in trees
    ]
    value_instruction_count = len(recorder.code)
    derivatives = [
        recorder.record_derivatives(tree, cell_count) if tree else ([], [])
        for tree, cell_count in trees
    ]
    return Tape(
        _to_ints(recorder.code).reshape(-1, 7),
        value_instruction_count,
        recorder.build_registers(),
        _to_ints(value_offsets),
        *_to_csr_columns([first for first, _ in derivatives], 2),
        *_to_csr_columns([second for _, second in derivatives], 3),
    )


def _multiply_formulas(trees: Sequence[Node]) -> Node | None:
    return math.prod(trees, start=ONE) if trees else None


class _Recorder:
    """Assigns registers and one instruction to each distinct subexpression."""

    def __init__(self, index_by_name: dict[str, int]) -> None:
        self.code: list[tuple[int, ...]] = []
        self._index_by_name = index_by_name
        self._offsets: dict[Node, int] = {}
        self._derivatives: dict[str, Derivative] = {}
        self._register_count = 1

    def record_derivatives(self, tree: Node, cell_count: int) -> tuple[Outputs, Outputs]:
        first: Outputs = []
        second: Outputs = []
        for left, derivative in self._iterate_derivatives(tree, 0):
            first.append((left, self.record_output(derivative, cell_count, is_derivative=True)))
            for right, second_derivative in self._iterate_derivatives(derivative, left):
                second.append(
                    (
                        left,
                        right,
                        self.record_output(second_derivative, cell_count, is_derivative=True),
                    )
                )
        return first, second

    def record_output(self, tree: Node, cell_count: int, *, is_derivative: bool = False) -> int:
        """Record `tree`, and return the register offset of its `cell_count` values."""
        if is_derivative or tree.size != cell_count:
            tree = Node("output", (tree,), cell_count, (cell_count, is_derivative))
        for node in sort_topologically([tree], skip=self._offsets.__contains__):
            self._record_node(node)
        return self._offsets[tree]

    def build_registers(self) -> Floats:
        """Build the initial registers: constants with timestamp 0, and NaN elsewhere."""
        registers = np.full(self._register_count, math.nan)
        registers[0] = 0.0
        for node, offset in self._offsets.items():
            if node.operation == "constant":
                registers[offset - 1] = 0.0
                registers[offset : offset + node.size] = node.payload
        return registers

    def _iterate_derivatives(self, tree: Node, min_index: int) -> Iterable[tuple[int, Node]]:
        """Yield (index, derivative) for each non-zero derivative with index >= min_index."""
        for index, name in sorted((self._index_by_name[name], name) for name in tree.symbols):
            if index >= min_index:
                if name not in self._derivatives:
                    self._derivatives[name] = Derivative(name)
                if (derivative := self._derivatives[name](tree)) != ZERO:
                    yield index, derivative

    def _record_node(self, node: Node) -> None:
        target = self._offsets[node] = self._register_count + 1
        self._register_count = target + node.size
        if len(self.code) > MAX_INSTRUCTIONS or self._register_count > MAX_REGISTERS:
            raise ModelError(
                "the formulas and their derivatives are too large; the limits are "
                f"{MAX_INSTRUCTIONS:,} operations and {MAX_REGISTERS:,} intermediate values"
            )
        if node.operation == "symbol":
            self.code.append(
                (interpreter.PARAMETER, target, 1, self._index_by_name[node.payload], 0, 0, 0)
            )
        elif node.operands:
            left, right = node.operands[0], node.operands[-1]
            if node.operation in ("add", "multiply") and left.size < right.size:
                left, right = right, left
            operands = self._offsets[left], left.size, self._offsets[right], right.size
            operation = getattr(interpreter, node.operation.upper())
            self.code.append((operation, target, node.size, *operands))


def _to_csr_columns(samples: list[Outputs], column_count: int) -> list[Ints]:
    rows = _to_ints([row for outputs in samples for row in outputs]).reshape(-1, column_count)
    return [_to_ints(list(accumulate(map(len, samples), initial=0))), *rows.T.copy()]


def _to_ints(values: Sequence[object]) -> Ints:
    return np.array(values, dtype=np.int64)
