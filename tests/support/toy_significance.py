"""The significance of an observed signed root r among toys: the reference for r*."""

import numpy as np
from scipy.special import ndtri

from hepmodels.fitting.local import find_local_minima, fix_parameters


def compute_toy_z(profile, value, toy_count, seed=0):
    """Return Z with P(r >= observed r) = Phi(-Z) at the conditional fit, and its standard error.

    Half of the toys are drawn from the best fit, which populates the tail, and all are weighted.
    Both results are NaN if 5% of the toys have no fit.
    """
    likelihood, rng = profile.likelihood, np.random.default_rng(seed)
    observed_root, fit = profile.compute_signed_root(value), profile.fit_at(value)
    means = np.array([likelihood.compute_means(theta) for theta in (fit.theta, profile.best.theta)])
    means[:, likelihood.is_count] = np.maximum(means[:, likelihood.is_count], 1e-9)
    toys = likelihood.draw_datasets(np.tile(means, (toy_count // 2, 1)), rng)
    tested, proposal = (
        sum(
            family.compute_log_probability(toys[:, family.rows], mean[family.rows]).sum(axis=1)
            for family in likelihood.families
        )
        for mean in means
    )
    weights = 2 * np.exp(tested - np.logaddexp(tested, proposal))
    roots = _fit_signed_roots(profile, fit.theta, toys)
    is_fitted, sign = ~np.isnan(roots), np.sign(observed_root)
    if is_fitted.mean() <= 0.95:
        return np.nan, np.nan
    excess = sign * (roots - observed_root)
    terms = (weights * np.where(abs(excess) < 1e-6, 0.5, excess > 0))[is_fitted]
    z = -ndtri(terms.mean())
    density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return sign * z, terms.std() / np.sqrt(len(terms)) / density


def _fit_signed_roots(profile, theta, toys):
    """Fit from `theta`, and with the alphas at their auxiliary data, which select the basin."""
    likelihood, index = profile.likelihood, profile.index
    is_alpha = np.isin(likelihood.constrained_indices, likelihood.systematic_indices)
    is_alpha &= ~profile.bounds.fixed[likelihood.constrained_indices]
    starts = np.tile(theta, (len(toys), 1))
    starts[:, likelihood.constrained_indices[is_alpha]] = likelihood.split_data(toys)[1][
        :, is_alpha
    ]

    def fit_lowest(bounds, *start_sets):
        fits = [find_local_minima(likelihood, toys, s, bounds, retry=False) for s in start_sets]
        deviances = np.array([fit.deviance for fit in fits])
        lowest = np.nan_to_num(deviances, nan=np.inf).argmin(axis=0), np.arange(len(toys))
        return np.array([fit.theta for fit in fits])[lowest], deviances[lowest]

    thetas, conditional = fit_lowest(fix_parameters(profile.bounds, index), theta, starts)
    thetas, free = fit_lowest(profile.bounds, thetas, starts)
    return np.copysign(np.sqrt(np.maximum(conditional - free, 0)), thetas[:, index] - theta[index])
