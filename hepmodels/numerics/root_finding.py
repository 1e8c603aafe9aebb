"""Root finding in one dimension: scalar, vectorised, and in tabulated values."""

import math
from collections.abc import Callable

import numpy as np

from hepmodels.errors import ConvergenceError
from hepmodels.utils.typing import Floats, Ints

ValueAndDerivative = Callable[[float], tuple[float, float]]
"""Returns a value of order 1, such as a significance, and its derivative (NaN if unknown)."""

MAX_RELATIVE_DISTANCE = 1e9
"""A function that is negative at this multiple of the first step is taken to have no root."""
MIN_FLAT_DISTANCE, MAX_FLAT_CHANGE = 20, 0.01
"""Beyond `MIN_FLAT_DISTANCE` first steps, a change below `MAX_FLAT_CHANGE` per step is flat."""


def find_root(
    function: ValueAndDerivative,
    origin: float,
    initial_guess: float,
    bound: float,
    tolerance: float = 1e-4,
    is_asymptotically_flat: Callable[[float, float], bool] = lambda x, direction: False,
) -> float | None:
    """Find a root between `origin`, where `function` is negative, and `bound`; None if none exists.

    Newton or secant steps start at `initial_guess`. They grow by a limited factor until the root is
    bracketed, and then stay inside the bracket. The last step is below `tolerance` times the
    distance from `origin`; with exact derivatives the error is about its square. Where `function`
    is flat or raises `ConvergenceError`, `is_asymptotically_flat(x, direction)` decides whether it
    stays flat beyond x.
    """
    direction, max_distance = math.copysign(1.0, bound - origin), abs(bound - origin)
    lower, upper = 0.0, math.inf
    distance = min(abs(initial_guess - origin), max_distance)
    first_step, previous, last_step = distance, (0.0, math.nan), math.inf
    for _ in range(200):
        x = bound if distance == max_distance else origin + direction * distance
        try:
            value, derivative = function(x)
        except ConvergenceError:
            if upper == math.inf and is_asymptotically_flat(origin + direction * lower, direction):
                return None
            raise
        if math.isnan(value):
            break
        if value < 0 and (
            distance == max_distance or distance > MAX_RELATIVE_DISTANCE * first_step
        ):
            return None
        if value < 0 and upper == math.inf and distance > MIN_FLAT_DISTANCE * first_step:
            is_flat = abs(value - previous[1]) < MAX_FLAT_CHANGE and distance > 1.5 * previous[0]
            if is_flat and is_asymptotically_flat(x, direction):
                return None
        lower, upper = (distance, upper) if value < 0 else (lower, distance)
        derivative *= direction
        if math.isnan(derivative) and distance != previous[0]:
            derivative = (value - previous[1]) / (distance - previous[0])
        step = -value / derivative if 0 < derivative < math.inf else math.nan
        # Just past a kink the derivative is large, so a small step also requires a small value.
        if abs(step) <= tolerance * distance and abs(value) < min(10 * tolerance, 1e-3):
            return origin + direction * min(distance + step, max_distance)
        if upper - lower <= max(1e-10 * min(lower, abs(x)), 1e-15 * lower) or upper < 1e-100:
            return origin + direction * upper
        previous = distance, value
        if upper == math.inf:
            distance = min(
                distance + (min(step, 4 * distance) if step > 0 else distance), max_distance
            )
        elif lower < distance + step < upper and abs(step) < 0.7 * last_step:
            distance += step
        else:
            distance = (lower + upper) / 2 if lower else upper / 4
        last_step = abs(distance - previous[0]) if upper < math.inf and lower else math.inf
    raise ConvergenceError(
        f"root finding did not converge near {origin + direction * distance:.6g}"
    )


def find_bracketed_root(function: Callable[[float], float], a: float, b: float) -> float:
    """Find a root of `function`, which changes sign between `a` and `b`, by the Illinois method.

    `scipy.optimize.brentq` is slower for cheap functions, and its import takes 0.1 s.
    """
    f_a, f_b = function(a), function(b)
    for _ in range(300):
        if f_b == 0 or abs(b - a) <= 1e-13 * abs(b):
            return b
        x = b - f_b * (b - a) / (f_b - f_a)
        if not min(a, b) < x < max(a, b):
            return a if abs(x - a) < abs(x - b) else b
        f_x = function(x)
        a, f_a = (b, f_b) if (f_x > 0) != (f_b > 0) else (a, f_a / 2)
        b, f_b = x, f_x
    raise ConvergenceError(f"root finding did not converge in the bracket [{a:g}, {b:g}]")


def find_roots(function: Callable[[Floats, Ints], Floats], guesses: Floats) -> Floats:
    """Find the positive root of each row of an increasing function; 0 if it is not negative at 0.

    `function(x, rows)` evaluates the rows `rows` at `x`. Secant steps start at the positive
    `guesses`, grow by at most a factor of 10, and stay inside the bracket.
    """
    roots = np.zeros(len(guesses))
    previous_value = function(roots, np.arange(len(roots)))
    rows = np.flatnonzero(previous_value < 0)
    x, previous_x, previous_value = guesses[rows], roots[rows], previous_value[rows]
    low, high = previous_x, np.full(len(rows), np.inf)
    for iteration in range(300):
        if not len(rows):
            return roots
        value = function(x, rows)
        low, high = np.where(value < 0, (x, high), (low, x))
        with np.errstate(divide="ignore", invalid="ignore"):
            secant = x - value / ((value - previous_value) / (x - previous_x))
        use_secant = (
            (low <= secant) & (secant <= np.minimum(high, 10 * x)) & (previous_value > -np.inf)
        )
        use_secant &= iteration < 10 or iteration % 3 == 0  # Bisection is faster at a kink.
        roots[rows] = np.where(use_secant, secant, np.minimum((low + high) / 2, 10 * x))
        active = abs(roots[rows] - x) > 1e-11 * x
        rows, previous_x, previous_value = rows[active], x[active], value[active]
        low, high = low[active], high[active]
        x = roots[rows]
    raise ConvergenceError(f"root finding did not converge near {x[0]:.6g}")


def find_last_crossings(nodes: Floats, values: Floats) -> Floats:
    """Find where each row of `values`, interpolated linearly over `nodes`, last falls to 0.

    That is the last node if the row ends positive, and the first node if it is never positive.
    """
    is_positive, rows = values > 0, np.arange(len(values))
    last = np.where(
        is_positive.any(axis=1), len(nodes) - 1 - is_positive[:, ::-1].argmax(axis=1), 0
    )
    following = np.minimum(last + 1, len(nodes) - 1)
    before, after = np.maximum(values[rows, last], 0), np.minimum(values[rows, following], -1e-300)
    roots: Floats = nodes[last] + (nodes[following] - nodes[last]) * before / (before - after)
    return roots
