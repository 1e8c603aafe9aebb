"""P-values as sums over all outcomes, with no Monte Carlo error."""

from dataclasses import dataclass

import numpy as np

from hepmodels.errors import ConvergenceError, MethodError
from hepmodels.fitting.local import TOLERANCE
from hepmodels.frequentist.calculators.base import Endpoints, InversionRequest, PValue
from hepmodels.frequentist.calculators.empirical.base import EmpiricalCalculator, ErrorEstimator
from hepmodels.frequentist.calculators.empirical.design import SamplingDesign
from hepmodels.frequentist.calculators.empirical.distribution import Ensemble
from hepmodels.frequentist.calculators.empirical.statistic_splines import SplineFitter, select_nodes
from hepmodels.frequentist.calculators.single_bin import exact as one_bin_exact
from hepmodels.frequentist.statistics import TestStatistic
from hepmodels.inference.context import InferenceContext
from hepmodels.likelihood.families import build_family
from hepmodels.simulation.sample_space import SampleSpace, find_varying_data
from hepmodels.utils.parallel import TaskRunner
from hepmodels.utils.validation import check_count

MAX_OUTCOME_COUNT = 300_000
PILOT_TOY_COUNT = 60
INTERPOLATION_ACCURACY = 1e-4
TIE_TOLERANCE = 1e-7


class EnumerationError(MethodError):
    """The outcomes are continuous, or too numerous to enumerate."""


def _build_enumeration_error(reason: str) -> EnumerationError:
    return EnumerationError(f"{reason}; use toys ('cls-toys', 'toys') or the default method")


@dataclass(frozen=True, repr=False)
class Exact(EmpiricalCalculator):
    """P-values from sums over all probable outcomes, with no Monte Carlo error.

    The sampling convention is that of `Toys`. Closed forms are used for the single-bin models that
    have them. All auxiliary data must be counts; otherwise the calculation raises MethodError.

    Parameters
    ----------
    most_outcomes
        The maximum number of outcomes (default 300,000). For a model with more, the calculation
        raises MethodError.

    Raises
    ------
    ModelError
        If `most_outcomes` is not an integer from 1 to 10**9.

    Examples
    --------
    >>> import hepmodels as hm
    >>> round(hm.significance(hm.Counting(6, 2), hm.Exact()).pvalue, 4)
    0.0166
    """

    most_outcomes: int = MAX_OUTCOME_COUNT

    label = "exact"
    grid_point_count = 64
    refinement_count = 3

    def __post_init__(self) -> None:
        check_count("most_outcomes", self.most_outcomes, 1, 10**9)

    def __repr__(self) -> str:
        arguments = f"most_outcomes={self.most_outcomes}" * (
            self.most_outcomes != MAX_OUTCOME_COUNT
        )
        return f"Exact({arguments})"

    def compute_pvalue(
        self, context: InferenceContext, statistic: TestStatistic, value: float
    ) -> PValue:
        closed_form = one_bin_exact.compute_pvalue(context, statistic, value)
        return closed_form or super().compute_pvalue(context, statistic, value)

    def find_endpoints(self, context: InferenceContext, request: InversionRequest) -> Endpoints:
        closed_form = one_bin_exact.find_endpoints(self, context, request)
        return closed_form or super().find_endpoints(context, request)

    def build_ensemble(
        self,
        design: SamplingDesign,
        runner: TaskRunner,
        estimate_error: ErrorEstimator,
        precision: float,
    ) -> Ensemble:
        context = design.context
        if name := find_continuous_constraint(context):
            raise _build_enumeration_error(
                f"the measurement of {name!r} is continuous, so the outcomes cannot be enumerated"
            )
        points, means = design.span_hypotheses()
        space = SampleSpace(context.likelihood, means)
        enumerated = space.enumerate_outcomes(
            find_varying_data(context.likelihood, points), self.most_outcomes
        )
        if enumerated is None:
            raise _build_enumeration_error(
                f"the model has more than {self.most_outcomes:,} probable outcomes"
            )
        outcomes, log_reference_weight = enumerated
        pilot_toys = space.draw_weighted_toys(PILOT_TOY_COUNT, np.random.default_rng(0))[0]
        nodes = select_nodes(
            design.profile,
            design.bounds,
            design.segments,
            pilot_toys,
            INTERPOLATION_ACCURACY,
            TOLERANCE,
            runner,
        )
        fitter = SplineFitter.from_profile(design.profile, design.bounds, nodes, TOLERANCE)
        splines = fitter.fit_outcomes(outcomes, runner)
        for outcome in outcomes[np.isnan(splines.statistics).any(axis=1)]:
            raise ConvergenceError(f"for an enumerated outcome, {fitter.describe_failure(outcome)}")
        return Ensemble(
            design.profile,
            space,
            nodes,
            outcomes,
            log_reference_weight,
            splines,
            None,
            0,
            TIE_TOLERANCE,
            context.asimov_means,
        )


def find_continuous_constraint(context: InferenceContext) -> str | None:
    """Return the name of a non-fixed parameter with a continuous auxiliary datum, or None."""
    for name, parameter in context.model.parameters.items():
        constraint = parameter.constraint
        if constraint and not (parameter.fixed or build_family(constraint).is_discrete):
            return name
    return None
