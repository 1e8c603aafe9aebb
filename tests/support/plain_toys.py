"""Reference CLs from independent toys for each hypothesis, without weights or interpolation."""

import numpy as np

import hepmodels as hm
from hepmodels.fitting.local import find_local_minima, fix_parameters
from hepmodels.kernels.deviance import GAUSSIAN, POISSON
from hepmodels.likelihood.likelihood import Likelihood


def compute_unweighted_cls(model, poi_value, toy_count, seed=0):
    """Compute CLs and its error from `toy_count` background-only toys and 4 times as many S+B."""
    likelihood, rng = Likelihood(model), np.random.default_rng(seed)
    index = likelihood.get_index(model.poi)
    fits = [
        np.array(list(hm.fit(model.fix({model.poi: mu})).values.values())) for mu in (poi_value, 0)
    ]

    def compute_q_tilde(data, start):
        best = find_local_minima(likelihood, data, start[None], likelihood.bounds, tolerance=1e-7)
        bounds = fix_parameters(likelihood.bounds, index)
        conditional = find_local_minima(likelihood, data, fits[0][None], bounds, tolerance=1e-7)
        return np.where(best.theta[:, index] < poi_value, conditional.deviance - best.deviance, 0)

    fixed_deviance = hm.fit(model.fix({model.poi: poi_value})).deviance
    free_fit = hm.fit(model)
    observed = (fixed_deviance - free_fit.deviance) * (free_fit.values[model.poi] < poi_value)
    counts = 4 * toy_count, toy_count
    clsb, clb = (
        np.mean(
            compute_q_tilde(_draw_toys(likelihood, theta, count, rng), theta) >= observed - 1e-6
        )
        for theta, count in zip(fits, counts, strict=True)
    )
    variance = (1 - clsb) / (clsb * counts[0]) + (1 - clb) / (clb * counts[1])
    return clsb / clb, clsb / clb * np.sqrt(variance)


def _draw_toys(likelihood, theta, toy_count, rng):
    sigmas = [*[0] * likelihood.bin_count, *likelihood.arrays.constraints.shape[:, 0]]
    families = [POISSON] * likelihood.bin_count + likelihood.arrays.constraints.family.tolist()
    columns = [
        rng.poisson(max(mean, 0), toy_count)
        if family == POISSON
        else rng.normal(mean, sigma if family == GAUSSIAN else np.sqrt(mean), toy_count)
        for mean, family, sigma in zip(
            likelihood.compute_means(theta), families, sigmas, strict=True
        )
    ]
    return np.column_stack(columns).astype(float)
