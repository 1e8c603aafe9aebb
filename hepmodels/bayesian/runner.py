"""The computation of posteriors, by quadrature or by MCMC."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from hepmodels.bayesian import mcmc
from hepmodels.bayesian.credible_sets import (
    MIN_TAIL_DRAWS,
    EndpointFunction,
    MarginalResult,
    compute_sample_size_ratio,
    get_prior_notes,
)
from hepmodels.bayesian.laplace import build_checked_posterior
from hepmodels.bayesian.marginals import Marginal
from hepmodels.bayesian.quadrature import as_quadrature
from hepmodels.errors import MethodError
from hepmodels.model.model import Model
from hepmodels.results.notes import Note
from hepmodels.utils.parallel import RunOptions, TaskRunner

DEFAULT_PRECISION = 0.005


@dataclass
class PosteriorRunner:
    """Computes the posteriors of one result, each with its own random stream.

    `using`, `precision` and `chain_count` are the settings of `Bayes`.
    """

    using: str
    precision: float
    chain_count: int
    run_options: RunOptions
    task_runner: TaskRunner
    _streams: Iterator[int] = field(default_factory=count)

    def compute_marginal(
        self,
        model: Model,
        level: float,
        endpoints: EndpointFunction,
        precision: float,
        tolerance: float = 0.0,
    ) -> MarginalResult:
        """Compute the POI's marginal until `endpoints` have the relative error `precision`.

        The highest endpoint is approximately the quantile at `level`. `tolerance`, by default
        `precision`, is the relative shift of that quantile that an unbounded tail may cause.
        """
        notes, tolerance = get_prior_notes(model), max(tolerance or precision, DEFAULT_PRECISION)
        if self.using != "mcmc" and (quadrature := as_quadrature(model)):
            return MarginalResult(
                model.poi, quadrature.compute_marginal(level, tolerance), "bayes-exact", notes
            )
        if self.using == "exact":
            raise MethodError(
                "'bayes-exact' needs one bin with at most an uncertain background and efficiency, "
                "and no PyMC prior; use 'bayes' or 'bayes-mcmc'"
            )
        sampler = self.build_sampler(model, level, tolerance)
        marginals: list[Marginal] = []

        def compute_length_ratio(chains: mcmc.sampler.Chains) -> float:
            marginals[:] = [
                mcmc.estimators.estimate_marginal(
                    sampler.posterior_model, chains.values, chains.yields
                )
            ]
            return max(
                compute_sample_size_ratio(marginals[0], endpoints, precision),
                MIN_TAIL_DRAWS / (1 - level) / chains.size,
            )

        chains, diagnostics = sampler.sample_chains(compute_length_ratio)
        note = Note(
            "chain_diagnostics",
            f"{chains.size} draws in {len(chains.values)} chains: {diagnostics}",
        )
        return MarginalResult(model.poi, marginals[0], "bayes-mcmc", (*notes, note))

    def build_sampler(self, model: Model, level: float, tolerance: float) -> mcmc.sampler.Sampler:
        posterior = build_checked_posterior(model, level, tolerance)
        return mcmc.sampler.Sampler(
            posterior,
            self.chain_count,
            self.run_options,
            self.task_runner,
            next(self._streams),
        )
