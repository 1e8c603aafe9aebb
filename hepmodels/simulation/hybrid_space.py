"""Prior-averaged toys: nuisances drawn from their priors, with the auxiliary data held fixed."""

from typing import NamedTuple

import numpy as np

from hepmodels.likelihood.families import PoissonFamily
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.numerics.sampling import draw_poisson
from hepmodels.simulation.nuisance_priors import QuantileTable
from hepmodels.simulation.sample_space import SampleSpace
from hepmodels.utils.typing import Floats


class Proposal(NamedTuple):
    """A component of the importance sampler.

    Attributes
    ----------
    theta
        The POI and the unconstrained nuisances; None to draw the counts at the observed ones.
    shift
        The mean of the normal scores of the constrained nuisances, which is 0 under their priors.
    factors
        Multipliers of the yields of the bins.
    """

    theta: Floats | None
    shift: Floats
    factors: Floats | float = 1.0


class HybridSpace(SampleSpace):
    """Outcomes that consist of a data set, followed by the normal scores of the drawn nuisances.

    Weights are ratios of the joint density of counts and nuisances, so they need no integral over
    the nuisances. `tables` holds the priors by parameter index. A negative yield is drawn as 0.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        means: Floats,
        tables: dict[int, QuantileTable],
        proposals: list[Proposal],
    ) -> None:
        super().__init__(likelihood, means)
        self.tables, self.proposals = tables, proposals

    def compute_log_ratios(self, outcomes: Floats, means: Floats) -> Floats:
        """Compute the log ratios of the data sets alone, at fixed `means`."""
        return super().compute_log_ratios(self.get_datasets(outcomes), means)

    def compute_model_log_ratios(self, outcomes: Floats, thetas: list[Floats]) -> Floats:
        no_shift = np.zeros(len(self.tables))
        return self._compute_count_log_ratios(outcomes, [Proposal(t, no_shift) for t in thetas])

    def compute_proposal_log_ratios(self, toys: Floats) -> Floats:
        shifts = np.array([proposal.shift for proposal in self.proposals])
        score_terms = shifts @ self._get_scores(toys).T - (shifts**2).sum(axis=1)[:, None] / 2
        return np.asarray(self._compute_count_log_ratios(toys, self.proposals) + score_terms)

    def draw_round_robin(self, toy_count: int, rng: np.random.Generator) -> Floats:
        likelihood, step = self.likelihood, len(self.proposals)
        datasets = np.tile(likelihood.data, (toy_count, 1))
        scores = rng.standard_normal((toy_count, len(self.tables)))
        for first, proposal in enumerate(self.proposals):
            scores[first::step] += proposal.shift
            yields = self._compute_proposal_yields(proposal, self.to_values(scores[first::step]))
            datasets[first::step, : likelihood.bin_count] = draw_poisson(yields, rng)
        return np.hstack([datasets, scores])

    def _compute_count_log_ratios(self, outcomes: Floats, proposals: list[Proposal]) -> Floats:
        """Compute ln P(counts | proposal, drawn nuisances) / P(counts | reference) for each."""
        bin_count, family = self.likelihood.bin_count, PoissonFamily(slice(None), None)
        reference, values = self.reference[:bin_count], self.to_values(self._get_scores(outcomes))
        excess, ratios = outcomes[:, :bin_count] - reference, []
        for proposal in proposals:
            yields = self._compute_proposal_yields(proposal, values)
            slope, offset = family.compute_log_ratio_coefficients(yields, reference)
            ratios.append((slope * excess + offset).sum(axis=1))
        return np.array(ratios)

    def _compute_proposal_yields(self, proposal: Proposal, values: Floats) -> Floats:
        """Compute the yields of `proposal` for each row of constrained nuisances in `values`."""
        if proposal.theta is None:
            return np.tile(self.likelihood.data[: self.likelihood.bin_count], (len(values), 1))
        return self.compute_yields(proposal.theta, values) * proposal.factors

    def compute_yields(self, theta: Floats, values: Floats) -> Floats:
        """Compute the yields at `theta`, with the constrained nuisances at each row of `values`."""
        thetas = np.tile(theta, (len(values), 1))
        thetas[:, list(self.tables)] = values
        return self.likelihood.compute_yields(thetas).clip(0)

    def _get_scores(self, outcomes: Floats) -> Floats:
        return outcomes[:, len(self.reference) :]

    def to_values(self, scores: Floats) -> Floats:
        values = np.empty_like(scores)
        for column, table in enumerate(self.tables.values()):
            values[:, column] = table.to_values(scores[:, column])
        return values
