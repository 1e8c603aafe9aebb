"""The root finders, against closed forms."""

import math

import numpy as np
import pytest

from hepmodels.numerics import root_finding


@pytest.mark.parametrize(
    "solve",
    [
        lambda f: root_finding.find_root(lambda x: (f(x), math.nan), 0.0, 1.0, math.inf, 1e-10),
        lambda f: root_finding.find_bracketed_root(f, 0.0, 1e4),
        lambda f: root_finding.find_roots(lambda x, rows: f(x), np.ones(1)).item(),
    ],
)
@pytest.mark.parametrize("root", [3e-3, 0.7, 2500.0])
def test_each_solver_finds_the_root(solve, root):
    assert solve(lambda x: np.log1p(x / root) - math.log(2)) == pytest.approx(root, rel=1e-8)


def test_vectorised_roots_are_0_where_the_function_starts_nonnegative():
    targets = np.array([8.0, -1.0, 1e9, 0.0])
    actual = root_finding.find_roots(lambda x, rows: x**3 - targets[rows], np.ones(4))
    assert actual == pytest.approx([2, 0, 1e3, 0], rel=1e-9)


def test_last_crossings():
    values = np.array([[1.0, -1, 3, -1], [1, 1, 1, 1], [-1, -1, -1, -1]])
    actual = root_finding.find_last_crossings(np.array([1.0, 2, 4, 8]), values)
    assert actual == pytest.approx([7, 8, 1])
