"""Prior-averaged toys, against closed forms and plain calculations on a grid."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import hepmodels as hm
from hepmodels import onebin
from hepmodels.simulation.nuisance_priors import build_quantile_table

ONE_BIN = hm.Counting(3, 2, background_error=0.8, signal_error=0.2)
OBSERVED, SIGNAL = np.array([4, 1, 12]), np.array([1.0, 1.5, 0.0])
BACKGROUND, SHIFT = np.array([3.0, 1.0, 10.0]), np.array([0.5, -0.18, 0.0])
SHAPE = hm.HistoSys("shape", up=BACKGROUND + SHIFT, down=BACKGROUND - SHIFT)
THREE_BINS = hm.Model(
    hm.Channel(
        "SR",
        OBSERVED,
        [
            hm.Sample("signal", SIGNAL, [hm.NormFactor("mu")]),
            hm.Sample("background", BACKGROUND, [hm.NormFactor("k"), SHAPE]),
        ],
    )
)


def compute_yields(mu, k, alpha):
    return mu * SIGNAL + k * (BACKGROUND + alpha * SHIFT)


def fit_on_grid(counts, mu):
    """Return each row's minimum of -2 ln L in THREE_BINS at `mu`, and its k."""
    k, alpha = np.reshape(np.meshgrid(np.arange(0.1, 3, 0.03), np.arange(-2, 2.1, 0.1)), (2, -1, 1))
    yields = compute_yields(mu, k, alpha)
    twice_nll = 2 * yields.sum(axis=1) + alpha[:, 0] ** 2 - 2 * counts @ np.log(yields).T
    return twice_nll.min(axis=1), k[twice_nll.argmin(axis=1), 0]


def simulate_statistics(true_mu, tested_mu, rng, toy_count=20_000):
    """Return t and whether the best fit is below `tested_mu`, for the data and then plain toys."""
    k = fit_on_grid(OBSERVED[None], true_mu)[1]
    toys = rng.poisson(compute_yields(true_mu, k, rng.normal(size=(toy_count, 1))).clip(0))
    counts, indices = np.unique([OBSERVED, *toys], axis=0, return_inverse=True)
    grid = tested_mu * np.linspace(0, 3, 37)
    profile = np.array([fit_on_grid(counts, mu)[0] for mu in grid])
    t = profile[12] - profile.min(axis=0)
    return t[indices], (profile.argmin(axis=0) < 12)[indices]


def test_cls_of_one_bin_is_the_ratio_of_the_averaged_tails():
    def compute_tail(mu):
        return 1 - onebin.hybrid_pvalue(
            4, 2, background_error=0.8, signal=mu, signal_error=0.2 * mu
        )

    limit = hm.upper_limit(ONE_BIN, "cls-hybrid")
    expected = optimize.brentq(lambda mu: compute_tail(mu) / compute_tail(0) - 0.05, 1, 20)
    assert (limit.method, limit.observed) == ("cls-hybrid", approx(expected, abs=3 * limit.error))
    test = hm.hypotest(ONE_BIN, 5, "cls-hybrid")
    assert test.cls == approx(compute_tail(5) / compute_tail(0), abs=3 * test.error)


@pytest.mark.parametrize(("count", "background", "error"), [(10, 3, 1), (60, 20, 5), (2, 5, 2)])
def test_toy_significance_is_the_closed_form(count, background, error):
    model = hm.Counting(count, background, background_error=error).with_priors(b="flat")
    result = hm.significance(model, "hybrid", precision=0.05)
    expected = onebin.hybrid_pvalue(count, background, background_error=error)
    assert result.toys > 0
    assert result.pvalue == approx(expected, abs=3 * result.error)


def test_unified_interval_without_nuisances_is_the_exact_one():
    model = hm.Binned([4, 1], [1, 1.5], [1, 0.3])
    interval, expected = (hm.interval(model, method) for method in ("fc-hybrid", "fc-exact"))
    assert interval.method == "fc-hybrid"
    assert [interval.lower, interval.upper] == approx([expected.lower, expected.upper], abs=0.1)


def test_toy_neyman_limit_is_the_closed_form():
    limit = hm.upper_limit(ONE_BIN.with_priors(b="flat"), "hybrid")
    assert limit.observed == approx(hm.upper_limit(ONE_BIN, "hybrid").observed, abs=3 * limit.error)


@pytest.mark.parametrize(("prior", "shape"), [(hm.Flat(), 6), (hm.InverseSqrt(), 5.5)])
def test_on_off_counts_have_a_negative_binomial_tail(prior, shape):
    result = hm.significance(hm.OnOff(4, 5, tau=5).with_priors(b=prior), "hybrid")
    assert result.pvalue == approx(stats.nbinom.sf(3, shape, 5 / 6), abs=3 * result.error)


def compute_on_off_probabilities(counts, mu, off_count, tau):
    """Convolve the negative binomial background with the signal, for `counts` = 0, 1, ..."""
    background = stats.nbinom.pmf(counts, off_count + 1, tau / (1 + tau))
    return np.convolve(background, stats.poisson.pmf(counts, mu))[: len(counts)]


def assert_pulls_are_standard(results, expected):
    pulls = np.array([(result.observed - expected) / result.error for result in results])
    assert abs(pulls.mean()) < 3 / np.sqrt(len(pulls))
    assert 0.4 < np.sqrt(np.mean(pulls**2)) < 1.7


@pytest.mark.parametrize(("count", "off_count", "tau"), [(2, 10, 1), (3, 9, 0.6)])
def test_limit_after_a_deficit_is_the_negative_binomial_one(count, off_count, tau):
    def compute_tail(mu):
        return compute_on_off_probabilities(np.arange(count + 1), mu, off_count, tau).sum()

    model = hm.OnOff(count, off_count, tau=tau)
    assert_pulls_are_standard(
        [hm.upper_limit(model, "cls-hybrid", expected=False, seed=seed) for seed in range(6)],
        optimize.brentq(lambda mu: compute_tail(mu) / compute_tail(0) - 0.05, 1, 20),
    )


def test_limit_after_a_deficit_in_two_bins_agrees_with_quadrature():
    signal, background, shift = np.array([[1.0, 1.5], [9.0, 6.0], [1.7, 0.8]])
    counts = np.array([(3, 1), *np.ndindex(12, 12)])
    alpha = np.linspace(-5, 5, 401)[:, None]

    def compute_likelihoods(mu):
        yields = mu * signal + background + alpha * shift
        return stats.poisson.pmf(counts, yields[:, None]).prod(axis=2) * stats.norm.pdf(alpha)

    null = compute_likelihoods(0)

    def compute_cls(mu):
        # The best fit of every outcome in the tail is mu = 0.
        tested = compute_likelihoods(mu)
        ratios = null.max(axis=0) / tested.max(axis=0)
        is_in_tail = np.append(False, ratios[1:] >= ratios[0])
        return tested[:, is_in_tail].sum() / null[:, is_in_tail].sum()

    shape = hm.HistoSys("shape", up=background + shift, down=background - shift)
    samples = [
        hm.Sample("signal", signal, [hm.NormFactor("mu")]),
        hm.Sample("background", background, [shape]),
    ]
    model = hm.Model(hm.Channel("SR", counts[0], samples))
    assert_pulls_are_standard(
        [hm.upper_limit(model, "cls-hybrid", expected=False, seed=seed) for seed in range(6)],
        optimize.brentq(lambda mu: compute_cls(mu) - 0.05, 0.5, 5),
    )


@pytest.mark.parametrize(("count", "off_count", "tau"), [(3, 4, 2), (6, 4, 2), (1, 7, 1.5)])
def test_unified_interval_of_on_off_counts_is_summed_without_toys(count, off_count, tau):
    counts = np.arange(100)

    def compute_deviances(mu):
        linear = (1 + tau) * mu - counts - off_count
        b = (np.sqrt(linear**2 + 4 * (1 + tau) * off_count * mu) - linear) / (2 + 2 * tau)
        return 2 * (mu + (1 + tau) * b - special.xlogy(counts, mu + b) - off_count * np.log(b))

    def compute_pvalue(mu):
        t = compute_deviances(mu) - compute_deviances((counts - off_count / tau).clip(0))
        return compute_on_off_probabilities(counts, mu, off_count, tau)[t >= t[count] - 1e-9].sum()

    accepted = [mu for mu in np.arange(0, 11, 0.01) if compute_pvalue(mu) > 0.1]
    interval = hm.interval(hm.OnOff(count, off_count, tau=tau), "fc-hybrid", cl=0.9)
    assert (interval.method, interval.toys) == ("fc-hybrid", 0)
    assert [interval.lower, interval.upper] == approx([accepted[0], accepted[-1]], abs=0.011)


def test_summed_interval_with_many_nuisances_agrees_with_toys():
    modifiers = [hm.NormSys(f"alpha{index}", up=1.1, down=0.9) for index in range(6)]
    samples = [hm.Sample("s", [1], [hm.NormFactor("mu")]), hm.Sample("b", [2], modifiers)]
    model = hm.Model(hm.Channel("SR", [4], samples))
    summed = hm.interval(model, "fc-hybrid", cl=0.9)
    sampled = hm.interval(model, hm.FeldmanCousins(hm.Hybrid(toys=4000)), cl=0.9)
    assert (summed.toys, sampled.toys) == (0, 4000)
    assert summed.upper == approx(sampled.upper, abs=3 * sampled.upper_error)


@pytest.mark.study
def test_cls_of_several_bins_agrees_with_plain_toys():
    rng, tails = np.random.default_rng(1), []
    for true_mu in 2.5, 0.0:
        t, is_below = simulate_statistics(true_mu, 2.5, rng)
        tails.append(np.mean((t * is_below)[1:] >= t[0] - 1e-9))
    test = hm.hypotest(THREE_BINS, 2.5, "cls-hybrid", precision=0.01)
    assert [test.clsb, test.clb] == approx(tails, rel=0.07)


@pytest.mark.study
def test_unified_interval_of_several_bins_agrees_with_plain_toys():
    interval = hm.interval(THREE_BINS, "fc-hybrid", cl=0.8)
    t, _ = simulate_statistics(interval.upper, interval.upper, np.random.default_rng(2), 4000)
    assert (interval.method, interval.lower) == ("fc-hybrid", 0)
    assert np.mean(t[1:] >= t[0] - 1e-9) == approx(0.2, abs=0.022)


@pytest.mark.study
@pytest.mark.parametrize(
    ("compute", "value_field", "error_field"),
    [
        (lambda seed: hm.upper_limit(THREE_BINS, "cls-hybrid", seed=seed), "observed", "error"),
        (lambda seed: hm.interval(THREE_BINS, "fc-hybrid", seed=seed), "upper", "upper_error"),
        (
            lambda seed: hm.significance(
                THREE_BINS.with_observed(SR=[9, 8, 12]), "hybrid", seed=seed
            ),
            "pvalue",
            "error",
        ),
    ],
    ids=["limit", "interval", "significance"],
)
def test_quoted_error_matches_the_scatter_over_seeds(compute, value_field, error_field):
    results = [compute(seed) for seed in range(30)]
    values, errors = ([getattr(r, field) for r in results] for field in (value_field, error_field))
    ratio = np.std(values, ddof=1) / np.sqrt(np.mean(np.square(errors)))
    assert 0.6 < ratio < 1.4


@pytest.mark.parametrize(
    ("model", "distribution"),
    [
        (hm.Counting(1, 1, background_error=2), stats.truncnorm(-0.5, np.inf, 1, 2)),
        (hm.Counting(1, 1, background_error=1e-6), stats.norm(1, 1e-6)),
        (
            hm.Counting(1, 1, background_error=1e6).with_priors(b=hm.Gamma(0.5, 2)),
            stats.gamma(0.5, scale=0.5),
        ),
        (
            hm.Counting(1, 1, background_error=10).with_priors(b=hm.Uniform(30, 31)),
            stats.truncnorm(2.9, 3, 1, 10),
        ),
    ],
)
def test_quantile_table_inverts_prior_times_constraint(model, distribution):
    scores = np.linspace(-2.5, 5, 16)
    values = build_quantile_table(model, "b").to_values(scores)
    assert stats.norm.isf(distribution.sf(values)) == approx(scores, abs=0.02)


def test_prior_outside_the_bounds_is_refused():
    with pytest.raises(hm.MethodError, match=r"prior of 'b'.* no probability mass"):
        hm.upper_limit(ONE_BIN.with_priors(b=hm.Uniform(-2, -1)), "cls-hybrid")


def test_region_is_refused():
    with pytest.raises(hm.MethodError, match="gives no region"):
        hm.region(THREE_BINS, "fc-hybrid", pois=["mu", "k"])
