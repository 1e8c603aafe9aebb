"""Loops that replace NumPy array expressions, which would allocate."""

from hepmodels.kernels.jit import kernel
from hepmodels.utils.typing import Floats


@kernel
def fill_zeros(target: Floats) -> None:
    for index in range(len(target)):
        target[index] = 0.0


@kernel
def fill_zeros_2d(target: Floats) -> None:
    for row in range(target.shape[0]):
        for column in range(target.shape[1]):
            target[row, column] = 0.0


@kernel
def copy_scaled(target: Floats, scale: float, source: Floats) -> None:
    for index in range(len(target)):
        target[index] = scale * source[index]


@kernel
def add_scaled(target: Floats, scale: float, source: Floats) -> None:
    for index in range(len(target)):
        target[index] += scale * source[index]


@kernel
def compute_dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total
