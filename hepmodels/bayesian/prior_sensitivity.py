"""The upper limit under several priors, by reweighting one set of draws where possible."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from hepmodels.bayesian import mcmc
from hepmodels.bayesian.credible_sets import (
    MarginalResult,
    build_limit,
    compute_sample_size_ratio,
    get_prior_notes,
    make_limit_endpoints,
)
from hepmodels.bayesian.effective_priors import build_effective_priors
from hepmodels.bayesian.hierarchical import build_background_groups, compute_group_log_prior
from hepmodels.bayesian.laplace import build_checked_posterior
from hepmodels.bayesian.method import Bayes
from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.bayesian.quadrature import as_quadrature
from hepmodels.bayesian.runner import DEFAULT_PRECISION, PosteriorRunner
from hepmodels.errors import ConvergenceError, MethodError, collect_results
from hepmodels.model.model import Model
from hepmodels.model.priors import Flat, HalfNormal, InverseSqrt, LogUniform
from hepmodels.results.comparison import PriorSensitivity
from hepmodels.results.notes import Note
from hepmodels.utils.parallel import RunOptions

MIN_EFFECTIVE_FRACTION = 0.1
"""The minimum of Kish's effective sample size after reweighting, over the number of draws."""
PRECISION_SAFETY_FACTOR = 0.7
"""Multiplies `precision` for the reference sample, because weights add variance."""


def compute_prior_sensitivity(
    model: Model,
    variants: Mapping[str, Model] | None,
    method: Bayes,
    cl: float,
    run_options: RunOptions,
) -> PriorSensitivity:
    """Compute the limit of each of `variants`, which maps labels to the model with other priors."""
    identity = cl, [variant.digest for variant in (variants or {}).values()]
    with method.open_runner(model, run_options, identity) as runner:
        study = _PriorStudy(model, method, runner, cl)
        models = variants or _build_default_variants(model, study)
        limits, refused = collect_results(
            lambda label: build_limit(study.compute_marginal(models[label]), cl), models
        )
    return PriorSensitivity(method="bayes", poi=model.poi, cl=cl, limits=limits, refused=refused)


def _build_default_variants(model: Model, study: _PriorStudy) -> dict[str, Model]:
    """Build variants with the model's POI prior and with others on the scale of its limit."""
    scale = float(f"{abs(study.compute_marginal(model).marginal.compute_quantile(study.cl)):.1g}")
    defaults = [Flat(), InverseSqrt(), HalfNormal(scale), LogUniform(scale / 100, 100 * scale)]
    priors = [*filter(None, [model.priors.get(model.poi)]), *defaults]
    return {str(prior): model.with_priors({model.poi: prior}) for prior in priors}


class _PriorStudy:
    def __init__(self, model: Model, method: Bayes, runner: PosteriorRunner, cl: float) -> None:
        self.cl, self._model, self._method, self._runner = cl, model, method, runner
        self._tolerance = max(method.precision, DEFAULT_PRECISION)

    def compute_marginal(self, variant: Model) -> MarginalResult:
        method = self._method
        is_exact = method.using == "exact" or (method.using == "auto" and as_quadrature(variant))
        if not is_exact and (result := self._reweight_draws(variant)):
            return result
        return self._runner.compute_marginal(
            variant, self.cl, make_limit_endpoints(self.cl), method.precision
        )

    @cached_property
    def _reference_sample(self) -> tuple[PosteriorModel, mcmc.sampler.Chains] | None:
        """The posterior model and chains for the model's own priors; None if sampling fails."""
        try:
            sampler = self._runner.build_sampler(self._model, self.cl, self._tolerance)
            index = sampler.posterior_model.names.index(self._model.poi)
            endpoints, precision = (
                make_limit_endpoints(self.cl),
                PRECISION_SAFETY_FACTOR * self._method.precision,
            )
            chains, _ = sampler.sample_chains(
                lambda chains: compute_sample_size_ratio(
                    mcmc.estimators.EmpiricalMarginal(chains.values[..., index], 0, 0),
                    endpoints,
                    precision,
                )
            )
        except MethodError, ConvergenceError:
            return None
        return sampler.posterior_model, chains

    def _reweight_draws(self, variant: Model) -> MarginalResult | None:
        if self._reference_sample is None:
            return None
        (posterior_model, chains), priors = self._reference_sample, build_effective_priors(variant)
        log_weights = np.zeros(chains.values.shape[:2])
        for index, (old, new) in enumerate(zip(posterior_model.priors, priors, strict=True)):
            if new.lower < old.lower or new.upper > old.upper:
                return None
            if new.prior != old.prior:
                x = chains.values[..., index]
                is_inside = (x > new.lower) & (x < new.upper)
                log_weights[is_inside] += new.compute_log_density(
                    x[is_inside]
                ) - old.compute_log_density(x[is_inside])
                log_weights[~is_inside] = -np.inf
        log_weights += compute_group_log_prior(build_background_groups(priors), chains.values)
        log_weights -= compute_group_log_prior(posterior_model.groups, chains.values)
        if not np.isfinite(log_weights.max()):
            return None
        weights = np.exp(log_weights - log_weights.max())
        if (
            effective_fraction := weights.mean() ** 2 / (weights**2).mean()
        ) < MIN_EFFECTIVE_FRACTION:
            return None
        build_checked_posterior(variant, self.cl, self._tolerance)
        index = posterior_model.names.index(variant.poi)
        draws = mcmc.estimators.EmpiricalMarginal(
            chains.values[..., index], priors[index].lower, priors[index].upper, weights
        )
        if (
            compute_sample_size_ratio(draws, make_limit_endpoints(self.cl), self._method.precision)
            > 1
        ):
            return None
        note = Note(
            "reweighted_draws",
            f"reweighted from {chains.size} draws, effective fraction {effective_fraction:.0%}",
        )
        return MarginalResult(
            variant.poi, draws, "bayes-reweighted", (*get_prior_notes(variant), note)
        )
