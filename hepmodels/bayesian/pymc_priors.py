"""PyMC distributions as priors."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import local_remove_check_parameter
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import in2out

from hepmodels.errors import ModelError
from hepmodels.model.priors import PyMCPrior
from hepmodels.numerics.chebyshev import LogDensity
from hepmodels.utils.typing import Floats

DRAW_COUNT = 400
NEGLIGIBLE_LOG_MASS = -40.0

_MAGNITUDES = np.geomspace(1e-50, 1e50, 4001)


class CompiledPrior(NamedTuple):
    """The support and density of a PyMC prior.

    `log_density` is None if the prior is flat, and `location_scale` if PyMC cannot draw from it.
    """

    lower: float
    upper: float
    log_density: LogDensity | None
    location_scale: tuple[float, float] | None


def build_log_density(prior: PyMCPrior, x: Any) -> Any:
    """Build the graph of the log density, without PyMC's checks of the prior's parameters.

    They reject some distributions that PyMC can draw from, such as a Wald with a negative shift.
    """
    graph = FunctionGraph(outputs=[pm.logp(prior.distribution, x, warn_rvs=False)], clone=False)
    in2out(local_remove_check_parameter).rewrite(graph)
    return graph.outputs[0]


@lru_cache(maxsize=64)
def compile_pymc_prior(prior: PyMCPrior) -> CompiledPrior:
    """Compile the prior's log density to a NumPy function, and find where it is finite."""
    x = pt.dvector("x")
    try:
        log_density = build_log_density(prior, x)
    except NotImplementedError:
        raise ModelError(f"PyMC has no log density for the prior {prior}") from None
    if rvs_in_graph(log_density):
        raise ModelError(
            f"the prior {prior} depends on other random variables; for a hierarchical model, "
            "extend hm.to_pymc(model)"
        )
    # Interpreting this small graph is quicker than compiling it.
    evaluate = pytensor.function([x], log_density, mode="FAST_COMPILE")

    def compute_log_density(values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            log_values = evaluate(np.ravel(values)).reshape(np.shape(values))
        return np.where(log_values < np.inf, log_values, -np.inf)  # A pole has no mass.

    try:
        draws = _draw_values(prior)
    except NotImplementedError:
        draws = np.zeros(0)
    values, counts = np.unique(draws, return_counts=True)
    for value in values[(counts > 1) & (compute_log_density(values) > -np.inf)]:
        raise ModelError(f"the prior {prior} is not continuous: it has a point mass at {value:g}")

    points = np.sort([*-_MAGNITUDES, *_MAGNITUDES, *values])
    log_values = compute_log_density(points)
    if not len(inside := np.flatnonzero(log_values > -np.inf)):
        raise ModelError(f"the prior {prior} has no finite log density; check its parameters")
    first, last = inside[[0, -1]]
    lower, upper = -math.inf, math.inf
    if first > 0:
        lower = _find_bound(compute_log_density, points[first], points[first - 1])
    if last < len(points) - 1:
        upper = _find_bound(compute_log_density, points[last], points[last + 1])
    if not len(draws):
        is_flat = (log_values[first : last + 1] == log_values[first]).all()
        return CompiledPrior(lower, upper, None if is_flat else compute_log_density, None)
    low, median, high = np.quantile(draws, [0.16, 0.5, 0.84]).tolist()
    return CompiledPrior(lower, upper, compute_log_density, (median, (high - low) / 2))


def _draw_values(prior: PyMCPrior) -> Floats:
    """Draw from the prior, to locate a support that is narrower than the grid `_MAGNITUDES`."""
    try:
        with np.errstate(all="ignore"):
            vector = change_dist_size(prior.distribution, DRAW_COUNT)
            return np.asarray(pm.draw(vector, random_seed=0, mode="FAST_COMPILE"), float)
    except ValueError as error:
        raise ModelError(f"the prior {prior} is invalid: {str(error).splitlines()[0]}") from error


def _find_bound(log_density: LogDensity, inside: float, outside: float) -> float:
    """Find the end of the support between two points, to floating-point precision."""
    if inside * outside < 0:
        return 0.0
    for _ in range(10):
        points = np.linspace(inside, outside, 101)
        index = np.flatnonzero(log_density(points) > -np.inf)[-1]
        inside, outside = points[index : index + 2].tolist()
    if abs(inside) < 1e-30:
        return 0.0
    # The support may be open or closed, and a declared bound is the number with fewer digits.
    bound = min(inside, outside, key=lambda value: len(repr(value)))
    if math.isclose(rounded := float(f"{bound:.10g}"), bound, rel_tol=1e-15):
        return rounded
    # Far in a tail, the formula of a log density underflows or overflows at an arbitrary value.
    is_tail = log_density(np.array(inside)) + math.log(abs(bound)) < NEGLIGIBLE_LOG_MASS
    return math.copysign(math.inf, outside - inside) if is_tail else bound
