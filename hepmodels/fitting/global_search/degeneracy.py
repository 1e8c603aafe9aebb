"""Detects degenerate likelihoods: no minimum, an unphysical minimum, or a flat profile.

A likelihood has no minimum if a free normalisation diverges while a negative sample or its own
shape systematics cancel its yield.
"""

import math
from functools import cached_property

import numpy as np

from hepmodels.errors import ConvergenceError
from hepmodels.fitting.local import (
    DIVERGENCE_FACTOR,
    Minimum,
    find_local_minima,
    fix_parameters,
    is_diverging,
)
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.channels import Sample
from hepmodels.model.modifiers import HistoSys, NormFactor
from hepmodels.model.parameter_index import Structure
from hepmodels.utils.typing import Floats

LOOSE_TOLERANCE = 1e-3
"""The convergence tolerance that a diverging fit can still meet."""
CANCELLATION_TOLERANCE = 0.01
MAX_SIGMA = 1e6
"""A profile counts as asymptotically flat if it is flat over this many conditional errors."""


def check_bounded_below(
    likelihood: Likelihood,
    data: Floats,
    bounds: ParameterBounds,
    thetas: Floats,
    max_deviance: float,
) -> None:
    """Raise if a row of `thetas`, converged or not, diverges to a deviance below `max_deviance`."""
    for row in dict.fromkeys(is_diverging(likelihood, bounds, thetas).nonzero()[0].tolist()):
        theta = thetas[row]
        if not _has_diverging_yields(likelihood, data, bounds, theta):
            continue
        minima = find_local_minima(
            likelihood, data, theta, bounds, tolerance=LOOSE_TOLERANCE, retry=False
        )
        # A diverging fit may not converge, but a low deviance at its last point is evidence too.
        is_lower = likelihood.compute_deviance(theta, data) < max_deviance < math.inf
        if is_lower or minima.deviance[0] < max_deviance:
            names = ", ".join(
                np.compress(is_diverging(likelihood, bounds, theta), likelihood.names)
            )
            raise ConvergenceError(
                f"the likelihood has no minimum without an upper bound on {names}: a negative "
                "sample or shape systematics cancel the diverging yields"
            )


def _has_diverging_yields(
    likelihood: Likelihood, data: Floats, bounds: ParameterBounds, theta: Floats
) -> bool:
    """Return whether a sample without systematics far exceeds all counts and nominal yields."""
    unpulled = theta.copy()
    unpulled[likelihood.constrained_indices] = (
        data[likelihood.bin_count :] / likelihood.constraint_scales
    )
    nominal, fitted = (
        abs(likelihood.compute_cell_yields(np.where(bounds.fixed, theta, point))).max()
        for point in (likelihood.init, unpulled)
    )
    return bool(fitted > DIVERGENCE_FACTOR * max(1, data[: likelihood.bin_count].max(), nominal))


class _ScaledSample:
    """A sample with a free normalisation, and the variations of its shape systematics."""

    def __init__(self, sample: Sample) -> None:
        self.yields = sample.yields
        self.variations = [(m.up, m.down) for m in sample.modifiers if isinstance(m, HistoSys)]

    @cached_property
    def cancellation_cost(self) -> float:
        """A lower bound on the deviance at which the systematics cancel the yields.

        They must shift each bin by minus its yield, to CANCELLATION_TOLERANCE. Their odd and even
        terms count as independent, which at most doubles the sum of their squares.
        """
        if not self.variations:
            return math.inf
        is_filled = self.yields != 0
        shifts = np.concatenate(self.variations)[:, is_filled] / self.yields[is_filled] - 1
        # The products of the up and down shifts are twice those of the odd and even terms.
        _, values, vectors = np.linalg.svd(shifts / math.sqrt(2), full_matrices=False)
        squares, tolerance = vectors.sum(axis=1) ** 2, CANCELLATION_TOLERANCE**2
        remainder = max(is_filled.sum() - squares.sum(), 0.0)
        return float(np.sum(squares / (values**2 + tolerance)) + remainder / tolerance) / 2


def _group_scaled_samples(structure: Structure) -> dict[str, list[_ScaledSample]]:
    """Group the samples by normalisation, those with the fewest systematics per bin first."""
    groups: dict[str, list[_ScaledSample]] = {}
    for sample in (sample for channel in structure.channels for sample in channel.samples):
        for modifier in sample.modifiers:
            if isinstance(modifier, NormFactor) and sample.yields.any():
                groups.setdefault(modifier.name, []).append(_ScaledSample(sample))
    for samples in groups.values():
        samples.sort(key=lambda sample: len(sample.variations) / len(sample.yields))
    return groups


def find_cancellable_normalizations(likelihood: Likelihood, max_deviance: float) -> list[int]:
    """Find the normalisations whose samples shape systematics may cancel below `max_deviance`."""
    return [
        likelihood.get_index(name)
        for name, samples in likelihood.model.structure.compute_cached(
            _group_scaled_samples
        ).items()
        if all(sample.cancellation_cost < max_deviance for sample in samples)
    ]


def has_negative_sample_yields(
    likelihood: Likelihood, data: Floats, theta: Floats, minimum: Minimum
) -> bool:
    """Return whether `theta` extrapolates a positive sample far more negative than `minimum` does.

    Published likelihoods have such distant minima, where -40 top events cancel the signal. They are
    artefacts of the interpolation, and the search rejects them.
    """
    if minimum.deviance == math.inf:
        return False
    errors = np.sqrt(np.maximum(data[likelihood.cell_bins], 1))

    def compute_negativity(point: Floats) -> float:
        return float(
            (-likelihood.compute_cell_yields(point) / errors)[
                likelihood.nominal_cell_yields >= 0
            ].max(initial=0)
        )

    return compute_negativity(theta) > 2 * compute_negativity(minimum.theta) + 1


def is_asymptotically_flat(
    likelihood: Likelihood, bounds: ParameterBounds, index: int, theta: Floats, direction: float
) -> bool:
    """Return whether other parameters cancel any shift of `index` in `direction` (+1 or -1).

    A free background cancels a signal until it reaches 0, and a wide constraint until its pull is
    large. A free negative sample cancels any signal, but distant fits lose their precision to that
    cancellation and cannot show it. The model is therefore linearised at `theta` and fitted by
    bounded least squares.
    """
    free = ~fix_parameters(bounds, index).fixed
    if likelihood.model.structure.formulas or not free.any():
        return False
    from scipy.optimize import lsq_linear

    derivatives = likelihood.compute_derivatives(theta)
    errors = np.sqrt(np.maximum(derivatives.mean[: likelihood.bin_count], 1))
    pull_jacobian = np.zeros((len(likelihood.constrained_indices), len(free)))
    pull_jacobian[np.arange(len(pull_jacobian)), likelihood.constrained_indices] = (
        likelihood.constraint_scales / likelihood.compute_constraint_widths(likelihood.data)
    )
    jacobian = np.vstack(
        [likelihood.to_dense_jacobian(derivatives.jacobian) / errors[:, None], pull_jacobian]
    )
    # A background of n events can cancel a signal of sqrt(n) standard errors.
    distance = max(MAX_SIGMA, 1e3 * errors.max()) * likelihood.estimate_conditional_error(
        likelihood.init, index
    )
    shifts = jacobian[:, index] * direction * max(distance, 100 * abs(theta[index]))
    column_norms = np.linalg.norm(jacobian[:, free], axis=0) + 1e-100
    step_bounds = (np.array([bounds.lower, bounds.upper]) - theta)[:, free] * column_norms
    residuals = lsq_linear(jacobian[:, free] / column_norms, -shifts, step_bounds, "bvls").fun
    return bool(np.linalg.norm(residuals) < 0.1)
