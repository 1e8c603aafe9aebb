"""Significances and limits from tail probabilities, against direct sums and quadrature."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from hepmodels import onebin as ob
from hepmodels.errors import ModelError
from tests.support.references import load_reference


def test_p_and_z_convert_in_the_far_tail():
    assert ob.p_from_z(5) == pytest.approx(2.866515718791933e-07)
    assert ob.z_from_p([0, 0.5, 1]).tolist() == [np.inf, 0, -np.inf]
    assert ob.log_p_from_z(40) == pytest.approx(-804.608442013754)
    assert ob.z_from_log_p(ob.log_p_from_z([-3, 40, 1000])) == pytest.approx([-3, 40, 1000])


@pytest.mark.parametrize(
    ("n", "b"), [(9, 1), (500, 10), (3, 1e-200), (5000, 3000), (100_060_000, 1e8)]
)
def test_poisson_excess_against_a_direct_sum(n, b):
    log_p = special.logsumexp(stats.poisson.logpmf(n + np.arange(50_000), b))
    assert ob.log_p_from_z(ob.z_poisson(n, b)) == pytest.approx(log_p, rel=1e-7)


@pytest.mark.parametrize(("n", "b"), [(1, 12), (3, 2000), (3000, 6000)])
def test_poisson_deficit_against_a_direct_sum(n, b):
    log_complement = special.logsumexp(stats.poisson.logpmf(np.arange(n), b))
    assert ob.log_p_from_z(-ob.z_poisson(n, b)) == pytest.approx(log_complement, rel=1e-10)


@pytest.mark.parametrize(("x", "y", "tau"), [(12, 3, 4), (900, 100, 5), (400, 0, 9), (3, 0, 0.01)])
def test_binomial_against_a_direct_sum(x, y, tau):
    terms = stats.binom.logpmf(np.arange(x, x + y + 1), x + y, 1 / (1 + tau))
    assert ob.log_p_from_z(ob.z_binomial(x, y, tau=tau)) == pytest.approx(special.logsumexp(terms))
    terms[0] -= np.log(2)
    mid_z = ob.z_binomial(x, y, tau=tau, mid_p=True)
    assert ob.log_p_from_z(mid_z) == pytest.approx(special.logsumexp(terms))
    assert ob.z_binomial(y, x, tau=1 / tau, mid_p=True) == pytest.approx(-mid_z)


def test_pvalues_of_one_and_zero_give_infinite_z():
    assert ob.z_poisson([0, 1e-8, 1, 0], [0.5, 0.5, 0, 0]).tolist() == [
        -np.inf,
        -np.inf,
        np.inf,
        -np.inf,
    ]
    assert ob.z_binomial(0, [0, 4], tau=2).tolist() == [-np.inf, -np.inf]
    assert ob.z_binomial(0, 0, tau=2, mid_p=True) == 0


def test_a_fractional_count_is_only_a_threshold():
    assert (
        ob.z_poisson(2.5, 1)
        == ob.z_poisson(2.5, 1, mid_p=True)
        == pytest.approx(ob.z_poisson(3, 1))
    )
    assert ob.classical_upper_limit(2.5, 1) == ob.classical_upper_limit(2, 1)


def test_the_classical_interval_is_empty_after_a_large_deficit():
    assert ob.classical_interval([0, 1, 2, 5], 5, cl=0.9).empty.tolist() == [
        True,
        True,
        False,
        False,
    ]
    assert str(ob.classical_interval(1, 5, cl=0.9)) == "empty"
    assert str(ob.classical_interval(4, cl=0.9)) == "[1.366, 9.154]"


def test_bayesian_limit_matches_reference():
    for case in load_reference("bayes")["cases"]:
        if case["model"] == "known_background":
            limit = ob.bayesian_upper_limit(**case["inputs"])
            assert limit == pytest.approx(case["value"], **case["tolerance"])


@pytest.mark.parametrize(("n", "b"), [(0, 5000), (2.5, 1), (300, 4000), (3, 1e7)])
def test_bayesian_limit_against_quadrature(n, b):
    def compute_posterior(mu):
        return np.exp(n * np.log1p(mu / b) - mu)

    partial_integral = integrate.quad(compute_posterior, 0, ob.bayesian_upper_limit(n, b))[0]
    assert partial_integral / integrate.quad(compute_posterior, 0, 100)[0] == pytest.approx(
        0.95, abs=1e-8
    )


def average_tail(tail, s, s_error, b, b_error):
    """Average `tail` over two Gaussians truncated at zero, by two-dimensional quadrature."""
    nodes, weights = special.roots_legendre(300)

    def build_axis(centre, error):
        low, high = max(centre - 14 * error, 0), centre + 14 * error
        points = low + (high - low) * (nodes + 1) / 2
        return points, weights * (stats.norm.pdf(points, centre, error) if error else 1)

    (signals, u), (backgrounds, v) = build_axis(s, s_error), build_axis(b, b_error)
    return u @ tail(signals[:, None] + backgrounds) @ v / (u.sum() * v.sum())


@pytest.mark.parametrize(
    ("n", "moments"),
    [
        (5, (0, 0, 1, 0.8)),
        (4, (2, 1.5, 0.5, 1)),
        (40, (1, 0.5, 3, 0.6)),
        (3, (2, 0, 0, 1)),
        (9, (3, 1e-3, 2, 3)),
        (1500, (0, 0, 1000, 200)),
    ],
)
def test_hybrid_pvalue_against_quadrature(n, moments):
    s, s_error, b, b_error = moments
    actual = ob.hybrid_pvalue(n, b, background_error=b_error, signal=s, signal_error=s_error)
    assert actual == pytest.approx(
        average_tail(lambda m: special.gammainc(n, m), *moments), rel=1e-7, abs=0
    )


def test_hybrid_with_an_error_far_above_the_poisson_one():
    assert ob.z_hybrid(1.4e9, 1e9, background_error=1e7) == pytest.approx(40, rel=1e-4)
    assert ob.z_hybrid(30, 10, background_error=1e-7) == pytest.approx(ob.z_poisson(30, 10))


def test_hybrid_limit_against_quadrature():
    mu = ob.hybrid_upper_limit(3, 1.2, background_error=0.5, signal=2, signal_error=0.6, cl=0.9)
    assert average_tail(
        lambda m: stats.poisson.cdf(3, m), 2 * mu, 0.6 * mu, 1.2, 0.5
    ) == pytest.approx(0.1)
    assert ob.hybrid_upper_limit([4, 0], [1, 5]) == pytest.approx(
        [ob.classical_upper_limit(4, 1), 0]
    )


def test_hybrid_limits_of_different_experiments_in_one_call():
    """The last experiment has a kink in its p-value, where the Gaussian is truncated at 0."""
    n, b = np.array([3, 0, 3, 40, 12, 6.08e8]), np.array([1.2, 9, 1.2, 30, 4, 6.7e6])
    b_error, s_error = np.array([0.5, 1, 0.5, 0, 0, 1.7e7]), np.array([0.3, 0, 0.3, 0.2, 0, 0])
    mu = ob.hybrid_upper_limit(n, b, background_error=b_error, signal_error=s_error)
    z = ob.z_hybrid(n + 1, b, background_error=b_error, signal=mu, signal_error=mu * s_error)
    assert mu[1] == 0
    assert np.delete(z, 1) == pytest.approx(special.ndtri(0.05), abs=1e-8)
    assert mu[4] == pytest.approx(ob.classical_upper_limit(12, 4))
    truncated = stats.truncnorm(-6.7e6 / 1.7e7, np.inf, 6.7e6, 1.7e7)
    assert mu[5] == pytest.approx(6.08e8 - truncated.ppf(0.05), rel=1e-5)


def test_sensitivity_of_the_classical_limit():
    n = np.arange(60)
    mean = stats.poisson.pmf(n, 5) @ np.maximum(stats.chi2.ppf(0.95, 2 * n + 2) / 2 - 5, 0)
    result = ob.sensitivity(ob.classical_upper_limit, [5, 1e8])
    assert result.mean[0] == pytest.approx(mean)
    assert result.median == pytest.approx([5.513035, 1.644854e4], rel=2e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ob.z_poisson([1, -2], 1), r"n\[1\] is -2"),
        (lambda: ob.rstar_onoff(1, [[1, np.nan]], tau=1), r"n_off\[0, 1\] is nan"),
        (lambda: ob.z_binomial(1, 1, tau=0), "tau is 0"),
        (lambda: ob.z_li_ma([1, 2], [1, 2, 3], tau=1), "do not broadcast"),
        (lambda: ob.z_li_ma(np.ma.masked_equal([1, 2], 2), 1, tau=1), "masked"),
        (lambda: ob.rstar_known(1, 1, mu=-2), r"mu \+ b"),
        (lambda: ob.feldman_cousins(1, 1, cl=90), "did you mean 0.9"),
        (lambda: ob.feldman_cousins("many", 1), "must be a number"),
        (lambda: ob.z_from_p(1.5), "p is 1.5"),
        (lambda: ob.asimov_discovery(1, 1, constraint="gauss"), "did you mean 'gaussian'"),
        (lambda: ob.asimov_discovery(1, 0, background_error=1), "gaussian"),
    ],
)
def test_invalid_input_error_names_the_argument(call, message):
    with pytest.raises(ModelError, match=message):
        call()


def test_scalars_give_floats_and_arrays_keep_their_shape():
    assert isinstance(ob.rstar_onoff(3, 4, tau=2), float)
    assert isinstance(ob.feldman_cousins(3, 1).upper, float)
    assert ob.feldman_cousins(np.ones((2, 1)), np.ones(3)).upper.shape == (2, 3)
    assert ob.rstar_onoff([], [], tau=1).shape == (0,)


@pytest.mark.parametrize(
    ("n", "b", "background_error", "signal", "signal_error"),
    [(681186, 626558.42, 4419430.2, 0.096, 9e-11), (38697842, 53768391, 30367966, 0.008, 3e-13)],
)
def test_hybrid_with_a_negligible_signal_error(n, b, background_error, signal, signal_error):
    options = {"background_error": background_error, "signal": signal}
    assert ob.z_hybrid(n, b, signal_error=signal_error, **options) == pytest.approx(
        ob.z_hybrid(n, b, **options), abs=1e-8
    )
