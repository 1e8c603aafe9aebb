"""The interpreter of the tape: formulas and their derivatives, one array operation at a time.

An instruction is (operation, target, size, left, left size, right, right size), where target, left
and right are offsets into the registers. The register before each array holds the timestamp of its
last change, and register 0 is the logical clock. An instruction whose operands have not changed is
skipped, so a subexpression that depends only on fixed parameters is computed once.
"""

import math

from hepmodels.kernels.arrays import Tape
from hepmodels.kernels.jit import kernel
from hepmodels.utils.typing import Floats

PARAMETER, ADD, MULTIPLY, POWER, MAXIMUM, SUM, DIFFERENCE, OUTPUT = range(8)
RECIPROCAL, EXP, LOG, SQRT, SIN, COS, ARCSIN, ARCTAN = range(8, 16)
SINH, TANH, ERF, ERFC, NORMAL, STEP, REGULARIZE_ZERO = range(16, 23)

MAX_DERIVATIVE = 1e30
"""The magnitude that replaces an infinite derivative."""


@kernel
def run_tape(tape: Tape, theta: Floats, registers: Floats, is_derivative: bool) -> None:
    """Compute the values at `theta` or, if `is_derivative`, the derivatives from those values."""
    code = tape.code
    start = tape.value_instruction_count if is_derivative else 0
    stop = len(code) if is_derivative else tape.value_instruction_count
    # In the chain rule 0 * inf is taken as 0, as in the derivative of exp(-1 / x) at x = 0.
    nan_replacement = 0.0 if is_derivative else math.nan
    for instruction in range(start, stop):
        operation, target = code[instruction, 0], code[instruction, 1]
        left, right = code[instruction, 3], code[instruction, 5]
        if operation == PARAMETER:
            if registers[target] != theta[left]:
                registers[0] += 1
                registers[target - 1] = registers[0]
                registers[target] = theta[left]
            continue
        timestamp = max(registers[left - 1], registers[right - 1])
        if timestamp == registers[target - 1]:
            continue
        registers[target - 1] = timestamp
        out = registers[target : target + code[instruction, 2]]
        a = registers[left : left + code[instruction, 4]]
        b = registers[right : right + code[instruction, 6]]
        if operation <= MULTIPLY:
            _apply_arithmetic(operation, out, a, b, nan_replacement)
        elif operation <= OUTPUT:
            _apply_reshaping_operation(operation, out, a, b, is_derivative)
        else:
            for i in range(len(out)):
                out[i] = _apply_unary_function(operation, a[i])


@kernel
def _apply_arithmetic(
    operation: int, out: Floats, a: Floats, b: Floats, nan_replacement: float
) -> None:
    """Set `out` to a + b or a * b, in loops that vectorise. Only `b` may be a scalar."""
    scalar = b[0]
    if operation == ADD and len(b) == 1:
        for i in range(len(out)):
            out[i] = a[i] + scalar
    elif operation == ADD:
        for i in range(len(out)):
            out[i] = a[i] + b[i]
    elif len(b) == 1:
        for i in range(len(out)):
            product = a[i] * scalar
            out[i] = product if product == product else nan_replacement
    else:
        for i in range(len(out)):
            product = a[i] * b[i]
            out[i] = product if product == product else nan_replacement


@kernel
def _apply_reshaping_operation(
    operation: int, out: Floats, a: Floats, b: Floats, is_derivative: bool
) -> None:
    """Apply an operation whose operands may differ in size from `out`."""
    group_size = len(a) // len(out)
    for i in range(len(out)):
        x, y = a[i if len(a) > 1 else 0], b[i if len(b) > 1 else 0]
        if operation == POWER:
            x = x**y
        elif operation == MAXIMUM:
            x = x if x >= y or x != x else y
        elif operation == DIFFERENCE:
            x = a[i + 1] - x
        elif operation == SUM:
            x = 0.0
            for j in range(i * group_size, (i + 1) * group_size):
                x += a[j]
        elif is_derivative and not abs(x) < math.inf:
            x = math.copysign(MAX_DERIVATIVE, x) if x == x else 0.0
        out[i] = x


@kernel
def _apply_unary_function(operation: int, x: float) -> float:
    """Apply a function of one argument, as `hepmodels.expressions.tree` defines it."""
    if operation == RECIPROCAL:
        return 1 / x
    if operation == EXP:
        return math.exp(x)
    if operation == LOG:
        return math.log(x)
    if operation == SQRT:
        return math.sqrt(x)
    if operation == SIN:
        return math.sin(x)
    if operation == COS:
        return math.cos(x)
    if operation == ARCSIN:
        return math.asin(x)
    if operation == ARCTAN:
        return math.atan(x)
    if operation == SINH:
        return math.sinh(x)
    if operation == TANH:
        return math.tanh(x)
    if operation == ERF:
        return math.erf(x)
    if operation == ERFC:
        return math.erfc(x)
    if operation == NORMAL:
        return math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    if operation == STEP:
        return 1.0 if x >= 0 else 0.0
    return 1e-12 if abs(x) < 1e-100 else x
