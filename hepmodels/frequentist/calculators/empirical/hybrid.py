"""P-values averaged over the priors of the nuisance parameters, in closed form or from toys."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hepmodels.frequentist.calculators.base import Endpoints, InversionRequest, PValue
from hepmodels.frequentist.calculators.empirical.base import EmpiricalCalculator
from hepmodels.frequentist.calculators.empirical.design import SamplingDesign
from hepmodels.frequentist.calculators.empirical.exact import EnumerationError
from hepmodels.frequentist.calculators.empirical.hybrid_sum import HybridSum
from hepmodels.frequentist.calculators.empirical.toys import Toys
from hepmodels.frequentist.calculators.single_bin.count_tails import CountCurve, build_hybrid_curve
from hepmodels.frequentist.statistics import LOWER_TAIL, UPPER_TAIL, TestStatistic
from hepmodels.inference.context import InferenceContext
from hepmodels.model.folding import find_constrained_nuisances
from hepmodels.model.model import Model
from hepmodels.simulation.hybrid_space import HybridSpace, Proposal
from hepmodels.simulation.nuisance_priors import QuantileTable, build_quantile_table
from hepmodels.utils.typing import Floats

MAX_SCORE = 8.0
"""A fit on a bound has an infinite normal score, for which a proposal uses at most this."""
MIN_TILTED_YIELD = 0.5
"""A tilt lowers no yield below this: a tail includes events in bins whose best-fit yield is 0."""


@dataclass(frozen=True)
class Hybrid(Toys):
    """P-values from toys whose constrained nuisances are drawn from prior times constraint.

    Cousins and Highland, NIM A 320 (1992) 331. A prior is flat within the parameter's bounds unless
    the model declares one. Auxiliary data stay at their observed values, and every toy is fitted
    with the profile likelihood, as in RooStats' HybridCalculator. The off count of an on/off model
    is auxiliary data. Any other unconstrained nuisance is at its conditional fit to the observed
    data, and its control regions fluctuate.

    Significances and `Neyman` use a closed form for a single bin with Gaussian constraints.
    Unless `toys` is given, `FeldmanCousins` sums over the counts of a single bin with few events
    and few nuisances, which it integrates by quadrature.

    Parameters
    ----------
    toys
        A fixed number of toys, from 100 to 2,000,000. By default toys are added until `precision`
        is reached.
    precision
        The target relative Monte Carlo error. The default is that of `Toys`.

    Raises
    ------
    ModelError
        If `Toys` rejects `toys` or `precision`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Counting(6, 0.94, background_error=0.09, signal=2.24, signal_error=0.29)
    >>> round(hm.significance(model, hm.Hybrid(), null=1).pvalue, 3)
    0.106
    >>> round(hm.upper_limit(model, hm.CLs(hm.Hybrid())).observed)
    5
    """

    label = "hybrid"

    def compute_pvalue(
        self, context: InferenceContext, statistic: TestStatistic, value: float
    ) -> PValue:
        if curve := _build_closed_form(context, statistic):
            return curve.compute_pvalue(self.label, statistic, value)
        return super().compute_pvalue(_constrain_on_off(context), statistic, value)

    def find_endpoints(self, context: InferenceContext, request: InversionRequest) -> Endpoints:
        if curve := _build_closed_form(context, request.statistic):
            return curve.find_endpoints(self, request)
        context = _constrain_on_off(context)
        if request.statistic.is_two_sided and context.likelihood.bin_count == 1 and not self.toys:
            with suppress(EnumerationError):
                summed = HybridSum(self.build_space, request.level).find_endpoints(context, request)
                return replace(summed, calculator=self)
        # The pooled toys that `Toys` uses for a multimodal POI resample the auxiliary data.
        return EmpiricalCalculator.find_endpoints(self, context, request)

    def build_space(self, design: SamplingDesign) -> HybridSpace:
        context, likelihood = design.context, design.context.likelihood
        tables = {
            likelihood.get_index(name): build_quantile_table(context.model, name)
            for name in find_constrained_nuisances(context.model)
        }
        return HybridSpace(likelihood, design.mixture, tables, _build_proposals(design, tables))


def _build_closed_form(context: InferenceContext, statistic: TestStatistic) -> CountCurve | None:
    model, one_bin = context.model, context.one_bin
    has_priors = not model.priors.keys() <= {context.poi}
    if one_bin is None or has_priors or statistic not in (LOWER_TAIL, UPPER_TAIL):
        return None
    return build_hybrid_curve(one_bin)


def _constrain_on_off(context: InferenceContext) -> InferenceContext:
    """Replace the control region of a single bin by the equivalent constraint, if it has one."""
    model, background = context.model, context.one_bin and context.one_bin.background
    if not background or model.parameters[background.name].constraint:
        return context
    channels = [
        channel
        for channel in model.channels
        if any(context.poi in m.global_names for s in channel.samples for m in s.modifiers)
    ]
    converted = Model(channels, model.pois)
    settings = model.settings | {
        background.name: model.settings.get(background.name, {})
        | {"constraint": background.constraint}
    }
    converted = converted.with_parameters(
        {name: value for name, value in settings.items() if name in converted.parameters}
    )
    for selector, prior in model.priors.items():
        if background.name in model.names_of(selector):
            converted = converted.with_priors({background.name: prior})
    return InferenceContext(converted, context.minimizer, context.run_options)


def _build_proposals(design: SamplingDesign, tables: dict[int, QuantileTable]) -> list[Proposal]:
    """Build three proposals for each hypothesis: the hypothesis itself, and two for its tail.

    The first tail proposal is an exponential tilt towards the best fit, which shifts the nuisances
    and multiplies the yields. The second draws the counts at the observed ones, and the nuisances
    around the mode of their posterior. Neither lowers the POI: that would make the yields 0 at a
    low background, where much of the tail of a deficit is.
    """
    context, likelihood, no_shift = design.context, design.context.likelihood, np.zeros(len(tables))
    # A deficit is reached with a POI below its bound.
    best = context.unbounded_profile.best.theta
    best_yields = likelihood.compute_yields(best)[0]

    def compute_scores(theta: Floats) -> Floats:
        scores = [table.to_score(theta.item(index)) for index, table in tables.items()]
        return np.clip(scores, -MAX_SCORE, MAX_SCORE)

    proposals = []
    for value in design.values:
        theta = design.profile.fit_at(value).theta
        scores, yields = compute_scores(theta), likelihood.compute_yields(theta)[0]
        tilted_yields = np.maximum(best_yields, np.minimum(yields, MIN_TILTED_YIELD))
        factors = np.divide(tilted_yields, yields, out=np.ones_like(yields), where=yields > 0)
        proposals += [
            Proposal(theta, no_shift),
            Proposal(theta, scores - compute_scores(best), factors),
            Proposal(None, scores),
        ]
    if context.asimov_means is not None:
        proposals += [Proposal(None, no_shift)] * (len(proposals) // 2)
    return proposals
