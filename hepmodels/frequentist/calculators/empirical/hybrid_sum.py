"""Prior-averaged intervals of a single bin, from a sum over its counts.

With the auxiliary data fixed, a two-sided p-value is nearly constant between the POI values at
which a count leaves the tail. Toys do not resolve an endpoint if that constant is near the level.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hepmodels.fitting.local import TOLERANCE
from hepmodels.frequentist.calculators.empirical import exact
from hepmodels.frequentist.calculators.empirical.base import EmpiricalCalculator, ErrorEstimator
from hepmodels.frequentist.calculators.empirical.design import SamplingDesign
from hepmodels.frequentist.calculators.empirical.distribution import Ensemble
from hepmodels.frequentist.calculators.empirical.statistic_splines import SplineFitter, select_nodes
from hepmodels.simulation.hybrid_quadrature import build_quadrature
from hepmodels.simulation.hybrid_space import HybridSpace
from hepmodels.utils.parallel import TaskRunner

RELATIVE_TOLERANCE = 2e-3
"""The tolerance of the quadrature, as a fraction of 1 - cl."""


@dataclass(frozen=True)
class HybridSum(EmpiricalCalculator):
    """Sums over the counts that `build_space` would draw, or raises EnumerationError."""

    build_space: Callable[[SamplingDesign], HybridSpace]
    level: float

    label = "hybrid"
    grid_point_count = exact.Exact.grid_point_count
    refinement_count = exact.Exact.refinement_count
    uses_checkpoint = False

    def build_ensemble(
        self,
        design: SamplingDesign,
        runner: TaskRunner,
        estimate_error: ErrorEstimator,
        precision: float,
    ) -> Ensemble:
        profile, bounds = design.profile, design.bounds
        thetas = [
            profile.fit_at(v).theta for v in np.union1d(design.segments, design.values).tolist()
        ]
        tolerance = RELATIVE_TOLERANCE * self.level
        if not (quadrature := build_quadrature(self.build_space(design), thetas, tolerance)):
            raise exact.EnumerationError("the quadrature over the nuisances did not converge")
        space, outcomes = quadrature
        nodes = select_nodes(
            profile,
            bounds,
            design.segments,
            outcomes,
            exact.INTERPOLATION_ACCURACY,
            TOLERANCE,
            runner,
        )
        splines = SplineFitter.from_profile(profile, bounds, nodes, TOLERANCE).fit_outcomes(
            outcomes, runner
        )
        if np.isnan(splines.statistics).any():
            raise exact.EnumerationError("the fit of an enumerated count failed")
        return Ensemble(
            profile,
            space,
            nodes,
            outcomes,
            np.zeros(len(outcomes)),
            splines,
            groups=None,
            failure_count=0,
            tie_tolerance=exact.TIE_TOLERANCE,
            asimov_means=design.context.asimov_means,
        )
