"""The contract of `Family`, checked for every implementation against SciPy's distributions."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import hepmodels as hm
from hepmodels.bayesian.effective_priors import evaluate_log_density
from hepmodels.errors import MethodError
from hepmodels.kernels.deviance import estimate_width
from hepmodels.likelihood.families import FAMILIES, Family, build_family, compute_constraint_width
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.constraints import CONSTRAINT_TYPES

# Each constraint, with the distribution of its datum as a function of the mean.
DISTRIBUTIONS = {
    hm.PoissonConstraint(23, tau=17.5): stats.poisson,
    hm.GaussianConstraint(1.1, 0.3): lambda mean: stats.norm(mean, 0.3),
    hm.NormalCountConstraint(31.4, tau=28): lambda mean: stats.norm(mean, np.sqrt(mean)),
}
VALUES = np.array([0.7, 1.0, 1.6])


@pytest.fixture(params=DISTRIBUTIONS, ids=lambda constraint: type(constraint).__name__)
def constraint(request):
    return request.param


def compute_log_probability(constraint, datum, mean):
    distribution = DISTRIBUTIONS[constraint](mean)
    is_discrete = build_family(constraint).is_discrete
    return distribution.logpmf(datum) if is_discrete else distribution.logpdf(datum)


def make_likelihood(constraint):
    """Build a likelihood with one bin of 5 events whose parameters are mu and k."""
    signal = hm.Sample("signal", [5.0], [hm.NormFactor("mu")])
    empty = hm.Sample("empty", [0.0], [hm.NormFactor("k", constraint=constraint)])
    return Likelihood(hm.Model([hm.Channel("SR", [5], [signal, empty])], poi="mu"))


def test_every_constraint_has_a_family_and_a_test_case():
    assert {family.constraint_type for family in FAMILIES} == CONSTRAINT_TYPES
    assert {type(constraint) for constraint in DISTRIBUTIONS} == CONSTRAINT_TYPES
    assert len({family.code for family in FAMILIES}) == len(FAMILIES)


def test_probability_variance_and_quantiles_match_scipy(constraint):
    family, means = build_family(constraint), constraint.scale * VALUES
    distribution, datum = DISTRIBUTIONS[constraint](means), np.array(constraint.observed)
    expected = compute_log_probability(constraint, datum, means)
    assert family.compute_log_probability(datum, means) == approx(expected)
    assert family.compute_variance(means) + 0 * means == approx(distribution.var())
    levels = np.array([0.03, 0.4, 0.9])
    assert family.compute_quantile(levels, means) == approx(distribution.ppf(levels))


def test_draws_follow_the_distribution(constraint):
    family, draw_count = build_family(constraint), 40_000
    draws = family.draw_data(np.full(draw_count, constraint.scale), np.random.default_rng(3))
    distribution = DISTRIBUTIONS[constraint](constraint.scale)
    for threshold in distribution.ppf([0.05, 0.5, 0.95]):
        assert np.mean(draws <= threshold) == approx(
            distribution.cdf(threshold), abs=2 / np.sqrt(draw_count)
        )
    assert family.is_discrete == (draws == draws.round()).all()
    assert family.stabilize_variance(draws).std() == approx(1, rel=0.04)


def test_kernel_term_matches_scipy(constraint):
    likelihood = make_likelihood(constraint)
    for value in VALUES:
        theta = np.where(np.array(likelihood.names) == "k", value, 1.0)
        expected = stats.poisson.logpmf(5, 5) + compute_log_probability(
            constraint, constraint.observed, constraint.scale * value
        )
        twice_nll = likelihood.compute_deviance(theta) + likelihood.compute_saturated_twice_nll()
        assert twice_nll == approx(-2 * expected)
    family = build_family(constraint)
    width = estimate_width.py_func(family.code, constraint.observed, np.array(family.shape))
    assert compute_constraint_width(constraint) == approx(width)


def test_saturated_datum_inverts_the_maximum_likelihood_estimate(constraint):
    family, datum = build_family(constraint), np.array(constraint.observed)
    best = optimize.minimize_scalar(
        lambda mean: -compute_log_probability(constraint, datum, mean),
        bounds=(datum / 2, 2 * datum),
    )
    assert family.estimate_mean(datum) == approx(best.x, abs=1e-4)
    assert family.compute_saturated_datum(family.estimate_mean(datum)) == approx(datum)


def test_canonical_parameter_is_the_derivative_by_the_datum_at_a_fixed_quantile(constraint):
    family, datum = build_family(constraint), np.array(constraint.observed)
    best_mean, means, step = 1.05 * constraint.scale, constraint.scale * VALUES, 1e-5
    data = datum + np.array([0, step])
    if not family.is_discrete:
        level = DISTRIBUTIONS[constraint](best_mean).cdf(datum)
        data = DISTRIBUTIONS[constraint](best_mean + np.array([0, step])).ppf(level)
    expected = np.diff(family.compute_log_probability(data[:, None], means), axis=0)[0] / step
    eta, derivative = family.compute_canonical_parameter(datum, best_mean, means)
    assert np.diff(eta) == approx(np.diff(expected), rel=1e-3)
    shifted, _ = family.compute_canonical_parameter(datum, best_mean, means + step)
    assert derivative + 0 * means == approx((shifted - eta) / step, rel=1e-3)


def test_log_density_coefficients_match_scipy(constraint):
    coefficients, log_norm = build_family(constraint).compute_log_density_coefficients(constraint)
    expected = compute_log_probability(constraint, constraint.observed, constraint.scale * VALUES)
    assert evaluate_log_density(coefficients, VALUES, np.log) + log_norm == approx(expected)


def test_optional_methods_name_the_constraint_by_default(constraint):
    family = build_family(constraint)
    with pytest.raises(MethodError, match=type(constraint).__name__):
        Family.compute_canonical_parameter(family, VALUES, VALUES, VALUES)
    with pytest.raises(MethodError, match=type(constraint).__name__):
        Family.compute_log_density_coefficients.__func__(type(family), constraint)
