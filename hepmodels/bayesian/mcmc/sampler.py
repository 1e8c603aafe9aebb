"""Adaptive MCMC: extends and retunes chains until they converge and reach the precision."""

import math
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np

from hepmodels.bayesian.laplace import check_modes
from hepmodels.bayesian.mcmc import nuts
from hepmodels.bayesian.mcmc.convergence import ConvergenceDiagnostics, compute_diagnostics
from hepmodels.bayesian.mcmc.envelope import LikelihoodEnvelope
from hepmodels.bayesian.mcmc.metropolis import apply_metropolis_moves, find_funnels
from hepmodels.bayesian.mcmc.superposition import Superposition
from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.errors import ConvergenceError
from hepmodels.model.priors import PyMCPrior
from hepmodels.utils.parallel import RunOptions, TaskRunner
from hepmodels.utils.typing import Floats

INITIAL_DRAW_COUNT = 1000
MAX_BATCH_DRAWS = 25_000
MAX_CHAIN_DRAWS = 1_000_000
MAX_ARRAY_ELEMENTS = 250_000_000
TARGET_ACCEPT = (0.85, 0.95, 0.99, 0.998)
MAX_DRAWS_PER_ATTEMPT = (4_000, 16_000, 40_000, 40_000)
"""For each attempt, the draws per chain after which unconverged chains are retuned."""


class Chains(NamedTuple):
    """The accepted draws with shape (chain, draw, ...), and counts over all proposed draws."""

    values: Floats
    yields: Floats
    statistics: dict[str, Any]
    proposed_count: int
    divergent_count: int

    @property
    def length(self) -> int:
        return int(self.values.shape[1])

    @property
    def size(self) -> int:
        return len(self.values) * self.length

    def truncate_draws(self, length: int) -> Self:
        statistics = {key: array[:, :length] for key, array in self.statistics.items()}
        values, yields = self.values[:, :length], self.yields[:, :length]
        return self._replace(values=values, yields=yields, statistics=statistics)

    def append_draws(self, other: Self) -> Self:
        return type(self)(
            np.hstack([self.values, other.values]),
            np.hstack([self.yields, other.yields]),
            {key: np.hstack([old, other.statistics[key]]) for key, old in self.statistics.items()},
            self.proposed_count + other.proposed_count,
            self.divergent_count + other.divergent_count,
        )


StoppingRule = Callable[[Chains], float]
"""Returns the required over the current chain length. Sampling stops at 1 or below."""


class Sampler:
    """Samples the chains of one model. The samplers of one result differ in `stream`."""

    def __init__(
        self,
        posterior: PosteriorModel,
        chain_count: int,
        run_options: RunOptions,
        task_runner: TaskRunner,
        stream: int = 0,
    ) -> None:
        self.posterior_model = posterior
        self._chain_count, self._run_options, self._task_runner, self._stream = (
            chain_count,
            run_options,
            task_runner,
            stream,
        )
        self._batch_indices = count()
        self._tuning_level, self._envelope_scale = 0, 1.0
        self._superposition = Superposition.from_modes(posterior)
        self._funnels = find_funnels(posterior)
        self._envelope = LikelihoodEnvelope.from_yields(
            posterior.counts,
            posterior.compute_yields(posterior.best_fit[posterior.free_indices]),
            1.0,
        )

    def sample_chains(
        self, stopping_rule: StoppingRule, length: int | None = None
    ) -> tuple[Chains, ConvergenceDiagnostics]:
        """Return converged chains that satisfy `stopping_rule`, of `length` if that suffices.

        The draws of a failed attempt are used only for retuning.
        """
        for max_length in MAX_DRAWS_PER_ATTEMPT:
            chains = self._start_chains(length)
            while chains.size >= chains.proposed_count / 2:
                divergent_fraction = chains.divergent_count / chains.proposed_count
                diagnostics = compute_diagnostics(
                    chains.values,
                    self.posterior_model.names,
                    self.posterior_model.model.pois,
                    divergent_fraction,
                )
                if diagnostics.is_divergent or (
                    diagnostics.sample_size_ratio > 1 and chains.length >= 0.8 * max_length
                ):
                    break
                if diagnostics.sample_size_ratio > 1:
                    growth = min(max(2 * diagnostics.sample_size_ratio, 2), 4)
                elif (growth := stopping_rule(chains)) <= 1:
                    check_modes(self.posterior_model, chains.values)
                    return chains, diagnostics
                chains = self._extend_chains(chains, growth)
            else:
                diagnostics = None
            self._retune_sampler(chains, diagnostics)
        raise ConvergenceError(_describe_failure(self.posterior_model, chains, diagnostics))

    def _start_chains(self, length: int | None) -> Chains:
        if length is None:
            return self._sample_batch(INITIAL_DRAW_COUNT)
        length = max(length, 100)
        chains = self._sample_batch(min(math.ceil(1.03 * length) + 10, MAX_BATCH_DRAWS))
        while chains.length < length and chains.size >= chains.proposed_count / 2:
            chains = self._extend_chains(chains, 1.03 * length / chains.length)
        return chains.truncate_draws(length)

    def _extend_chains(self, chains: Chains, growth: float) -> Chains:
        element_count = chains.values.shape[2] + chains.yields.shape[2]
        max_draws = min(MAX_CHAIN_DRAWS * self._chain_count, MAX_ARRAY_ELEMENTS // element_count)
        if growth * chains.size > max_draws:
            raise ConvergenceError(
                f"about {growth * chains.size:.1e} draws are required, and the maximum for this "
                f"model is {max_draws:.1e}; increase 'precision', as in hm.Bayes(precision=0.02)"
            )
        missing_count = max(
            math.ceil((growth - 1) * chains.proposed_count / self._chain_count), 100
        )
        batch_count = math.ceil(missing_count / MAX_BATCH_DRAWS)
        for _ in range(batch_count):
            chains = chains.append_draws(self._sample_batch(math.ceil(missing_count / batch_count)))
        return chains

    def _sample_batch(self, draw_count: int) -> Chains:
        posterior, batch_index = self.posterior_model, next(self._batch_indices)
        rng = self._run_options.create_rng(self._stream, batch_index)
        superposition = self._superposition
        targets = [
            component.build_target(posterior, self._envelope)
            for component in superposition.components
        ]
        model_data = {"weights": superposition.build_weight_table()} if len(targets) > 1 else {}
        pymc_priors: list[tuple[PyMCPrior, bool]] = []
        for index, effective in enumerate(posterior.priors):
            if isinstance(effective.prior, PyMCPrior):
                model_data[f"prior{len(pymc_priors)}"] = superposition.build_prior_rows(index)
                pymc_priors.append((effective.prior, bool(targets[0].transforms[index, 1])))
        tune = max(200 * (1 + self._tuning_level), draw_count // 20)
        settings = {
            "draws": draw_count,
            "tune": tune,
            "target_accept": TARGET_ACCEPT[self._tuning_level],
        }
        tasks = {
            f"{self._stream}.{batch_index}.{chain_index}": nuts.ChainTask(
                targets, tuple(pymc_priors), model_data, settings | {"seed": seed}
            )
            for chain_index, seed in enumerate(rng.integers(1, 2**63, self._chain_count).tolist())
        }
        results = self._task_runner.map_tasks(nuts.run_chain, tasks)
        statistics = {key: np.array([result[key] for result in results]) for key in results[0]}
        values = superposition.to_parameters(statistics.pop("z"), statistics["labels"])
        yields = posterior.compute_yields(values)
        is_accepted = rng.random(values.shape[:2]) < self._envelope.compute_acceptance(
            posterior.counts, yields
        )
        is_accepted &= ((values >= posterior.lower) & (values <= posterior.upper)).all(axis=2)
        first_accepted = np.argsort(~is_accepted, axis=1, kind="stable")[
            :, : is_accepted.sum(axis=1).min()
        ]
        accepted = np.arange(self._chain_count)[:, None], first_accepted
        values, yields = values[accepted], yields[accepted]
        for funnel in self._funnels if values.size else ():
            values = apply_metropolis_moves(posterior, funnel, values, rng)
            yields = posterior.compute_yields(values)
        return Chains(
            values,
            yields,
            {key: array[accepted] for key, array in statistics.items()},
            is_accepted.size,
            int(statistics["diverging"].sum()),
        )

    def _retune_sampler(self, chains: Chains, diagnostics: ConvergenceDiagnostics | None) -> None:
        posterior = self.posterior_model
        if diagnostics is None:
            self._envelope_scale /= 5
        elif diagnostics.is_divergent:
            self._tuning_level = min(self._tuning_level + 1, len(TARGET_ACCEPT) - 1)
        typical_yields = posterior.compute_yields(posterior.best_fit[posterior.free_indices])
        if chains.length >= 50:
            self._superposition = self._superposition.retune(
                posterior, chains.values, chains.statistics["labels"]
            )
            typical_yields = np.median(chains.yields, axis=(0, 1))
        self._envelope = LikelihoodEnvelope.from_yields(
            posterior.counts, typical_yields, self._envelope_scale
        )


def _describe_failure(
    posterior: PosteriorModel, chains: Chains, diagnostics: ConvergenceDiagnostics | None
) -> str:
    suggestion = "give it a tighter prior or fix it, or use a frequentist method"
    if diagnostics is None:
        return (
            "over half of the draws are rejected, as the chains leave the region of positive "
            "yields; clip the samples that become negative with Sample(clip=True), or use a "
            "frequentist method"
        )
    if (
        diagnostics.is_divergent
        and (divergent_draws := chains.values[chains.statistics["diverging"]]).size
    ):
        center, width = chains.values.mean(axis=(0, 1)), chains.values.std(axis=(0, 1))
        index = int(np.argmax((((divergent_draws - center) / (width + 1e-300)) ** 2).mean(axis=0)))
        return (
            f"the chains diverge even with small steps ({diagnostics}), mostly where "
            f"{posterior.names[index]!r} is near {np.median(divergent_draws[:, index]):.3g}; "
            f"{suggestion}"
        )
    return (
        f"the chains do not mix ({diagnostics}): the posterior may have several modes in "
        f"{diagnostics.rhat[1]!r}; {suggestion}"
    )
