"""Laplace approximation of 1-D marginals, to detect heavy tails and modes that MCMC misses."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from hepmodels.bayesian.checks import check_rounding_error, check_tail
from hepmodels.bayesian.modes import find_separated_modes
from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.errors import MethodError
from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.fitting.local import find_local_minima, fix_parameters
from hepmodels.model.constraints import GaussianConstraint
from hepmodels.model.formulas import Expression
from hepmodels.model.model import Model
from hepmodels.utils.typing import Floats

MAX_DOUBLINGS = 40
MIN_RELATIVE_MASS = 1e-7
MAX_SCANNED_PARAMETERS = 10
MAX_MISSED_MASS = 0.02


def compute_log_marginal(
    posterior: PosteriorModel, index: int, values: Iterable[float], origin: Floats
) -> Iterator[float]:
    """Yield ln of the marginal posterior of free parameter `index` at each of `values`.

    It is the profile likelihood times the volume of the other parameters, and -inf where the fit
    fails. Each fit starts from the previous one, so `values` should start near the mode `origin`.
    """
    likelihood, prior, parameter_index = (
        posterior.likelihood,
        posterior.priors[index],
        posterior.free_indices[index],
    )
    surrogate = likelihood.model.parameters[prior.name].constraint
    bounds, theta = fix_parameters(likelihood.bounds, parameter_index), origin
    for value in values:
        start = theta.copy()
        start[parameter_index] = value
        fit = find_local_minima(
            likelihood, likelihood.data[None], start[None], bounds, retry=False
        ).get_row(0)
        if not fit.deviance < math.inf:
            yield -math.inf
            continue
        theta = fit.theta
        precision, rows = posterior.compute_information(theta)
        scaled = np.delete(rows / np.sqrt(precision[: rows.shape[1]]), index, axis=1)
        gram = scaled @ scaled.T if len(scaled) < scaled.shape[1] else scaled.T @ scaled
        log_volume = -np.log1p(np.linalg.eigvalsh(gram).clip(0)).sum() / 2
        log_volume -= np.log(np.delete(precision, index)).sum() / 2
        log_prior = 0.0
        if isinstance(surrogate, GaussianConstraint):
            log_prior = ((value - surrogate.observed) / surrogate.sigma) ** 2 / 2
        if isinstance(surrogate, GaussianConstraint | None):
            log_prior += float(prior.compute_log_density(np.array(value)))
        yield -fit.deviance / 2 + log_volume + log_prior


def build_checked_posterior(model: Model, cl: float, tolerance: float) -> PosteriorModel:
    """Build the posterior model; raise MethodError if any marginal is improper or nearly so."""
    posterior = PosteriorModel(model)
    check_rounding_error(posterior)
    _check_tails(posterior, posterior.best_fit, cl, tolerance)
    modes = find_separated_modes(posterior)
    for mode in modes:
        if mode.theta is not posterior.best_fit:
            # A mode's tail shifts a quantile in proportion to the mode's mass.
            mass_ratio = math.exp(modes[0].log_mass - mode.log_mass)
            _check_tails(posterior, mode.theta, cl, tolerance * mass_ratio)
    return posterior


def _check_tails(posterior: PosteriorModel, origin: Floats, cl: float, tolerance: float) -> None:
    global_count, template_sums = posterior.likelihood.global_parameter_count, None
    for index, prior in enumerate(posterior.priors):
        is_poi = prior.name in posterior.model.pois
        if prior.is_proper and not is_poi:
            continue
        if posterior.free_indices[index] < global_count or (is_poi and posterior.is_fully_whitened):
            for direction in (1, -1):
                _check_parameter_tail(
                    posterior, origin, index, direction, cl if is_poi else 0.95, tolerance
                )
        elif not prior.is_proper:
            template_sums = (
                posterior.likelihood.sum_scaled_yields() if template_sums is None else template_sums
            )
            if not template_sums[posterior.free_indices[index]]:
                raise MethodError(
                    f"the posterior is improper: {prior.name!r} scales no yield, and its prior is "
                    "unbounded; fix it with model.fix, or give it a proper prior"
                )


def _check_parameter_tail(
    posterior: PosteriorModel,
    origin: Floats,
    index: int,
    direction: int,
    cl: float,
    tolerance: float,
) -> None:
    """Scan in doubling steps until the remaining mass is negligible, then apply `check_tail`."""
    prior, width = posterior.priors[index], float(posterior.widths[index])
    width = min(width, (prior.upper - prior.lower) / 4)
    center = np.clip(
        origin[posterior.free_indices[index]],
        *_shrink_bounds(prior.lower, prior.upper, width),
    )
    distance_behind, distance_ahead = (center - prior.lower, prior.upper - center)[::direction]
    if distance_ahead < 30 * width:
        return
    steps = np.append(0.0, width * 2.0 ** np.arange(MAX_DOUBLINGS))
    steps = np.unique(np.minimum(steps, 0.999 * distance_ahead))
    log_densities: list[float] = []
    for step, log_density in zip(
        steps,
        compute_log_marginal(posterior, index, center + direction * steps, origin),
        strict=True,
    ):
        log_densities.append(log_density)
        if not log_density + math.log1p(step / width) > max(log_densities) + math.log(
            MIN_RELATIVE_MASS
        ):
            break
    if len(log_densities) < 5:
        return
    densities = np.exp(np.maximum(np.array(log_densities) - max(log_densities), -700))
    steps = steps[: len(densities)]
    masses = np.diff(steps) * np.sqrt(densities[1:] * densities[:-1])
    cumulative = np.cumsum([densities[0] * min(distance_behind, 1.25 * width), *masses])
    cumulative /= cumulative[-1]
    distances = steps + (distance_behind if distance_behind < math.inf else 0.0)
    tail_distances = distances[densities < 0.3]
    check_tail(
        prior,
        lambda x: np.interp(x, distances, cumulative),
        lambda probability: np.interp(probability, cumulative, distances),
        # A density that never decreases defines no scale.
        max(tail_distances[0], distances[1]) if len(tail_distances) else distances[1],
        cl,
        tolerance,
    )


def _shrink_bounds(lower: float, upper: float, width: float) -> tuple[float, float]:
    """Move the bounds inwards, because a prior may be infinite or 0 on them."""
    return lower + width / 4, upper - width / 4


def check_modes(posterior: PosteriorModel, draws: Floats) -> None:
    """Raise MethodError if `draws` miss a mode, such as -c for a coupling that enters as c^2."""
    model = posterior.model
    if not model.structure.formulas:
        return
    candidates = {
        name
        for channel in model.channels
        for sample in channel.samples
        for modifier in sample.modifiers
        if isinstance(modifier, Expression)
        for name in modifier.global_names
        if not model.parameters[name].constraint and not model.parameters[name].fixed
    }
    candidates.update(
        posterior.likelihood.names[parameter_index]
        for parameter_index in get_scan_grids(posterior.likelihood)
    )
    for name in sorted(candidates, key=lambda name: (name not in model.pois, name))[
        :MAX_SCANNED_PARAMETERS
    ]:
        index = posterior.names.index(name)
        low, high = draws[..., index].min(), draws[..., index].max()
        values, log_densities = _scan_marginal(posterior, index, low, high)
        weights = np.exp(log_densities - log_densities.max()) * np.gradient(values)
        missed_mass = weights * ((values < low) | (values > high)) / weights.sum()
        if missed_mass.sum() > MAX_MISSED_MASS:
            raise MethodError(
                f"the posterior has another mode near {name} = {values[missed_mass.argmax()]:.3g}, "
                f"with about {missed_mass.sum():.0%} of its mass, which the chains cannot reach; "
                f"select one mode with a prior such as hm.Uniform({low:.3g}, {high:.3g}), or use a "
                "frequentist method"
            )


def _scan_marginal(
    posterior: PosteriorModel, index: int, low: float, high: float
) -> tuple[Floats, Floats]:
    """Evaluate the log marginal from `low` to `high`, and at up to 200 points on each side."""
    lower, upper, width = posterior.lower[index], posterior.upper[index], (high - low) / 8
    search_radius = 10 * max(high - low, abs(low), abs(high))
    scan_ends = (
        lower if lower > -math.inf else -search_radius,
        upper if upper < math.inf else search_radius,
    )
    center, values, log_densities = (low + high) / 2, list[float](), list[float]()
    for edge, end in zip((low, high), scan_ends, strict=True):
        inner_values = np.linspace(center, edge, 9)[1::2]
        step_count = int(min(abs(end - edge) / width, 200))
        path = [*inner_values, *np.linspace(edge, end, 2 * step_count + 1)[1::2]]
        if scan_grid := get_scan_grids(posterior.likelihood).get(
            int(posterior.free_indices[index])
        ):
            grid_points = scan_grid.points[(scan_grid.points - edge) * (end - scan_grid.points) > 0]
            # Without `edge`, a point just outside it would be weighted by half the gap inside.
            path = sorted({*path, edge, *grid_points}, key=lambda value: abs(value - center))
        values += path
        log_densities += compute_log_marginal(posterior, index, path, posterior.best_fit)
    distinct, first_indices = np.unique(values, return_index=True)
    return distinct, np.array(log_densities)[first_indices]
