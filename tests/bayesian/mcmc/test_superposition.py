"""Posteriors with several modes, against direct integration."""

import numpy as np
import pytest
from scipy import interpolate, optimize, special, stats

import hepmodels as hm
from hepmodels.bayesian.mcmc.estimators import EmpiricalMarginal
from tests.support.bayesian_references import compute_quantile

MU = hm.NormFactor("mu")
ALPHAS = np.linspace(-5, 5, 4001)


def compute_shift(up, down):
    """Compute the yield shift of a HistoSys at ALPHAS, from its shifts at +1 and -1."""
    a = ALPHAS
    even = np.where(abs(a) < 1, a**2 * (15 - 10 * a**2 + 3 * a**4) / 8, abs(a))
    return a * (up - down) / 2 + even * (up + down) / 2


def build_model(variations, control_count=10550):
    """Build a signal bin, and a control bin for each systematic.

    Each of `variations` has the shifts (signal bin, control bin up, control bin down).
    """
    unit, modifiers = np.eye(1 + len(variations)), []
    nominal = np.array([100.0] + [10000.0] * len(variations))
    for index, (shift, up, down) in enumerate(variations):
        up_yields = nominal + shift * unit[0] + up * unit[1 + index]
        down_yields = nominal - shift * unit[0] + down * unit[1 + index]
        modifiers.append(hm.HistoSys(f"alpha{index}", up=up_yields, down=down_yields))
    samples = [hm.Sample("s", 10 * unit[0], [MU]), hm.Sample("b", nominal, modifiers)]
    return hm.Model(hm.Channel("SR", [115] + [control_count] * len(variations), samples))


def compute_control_weights(up, down, control_count=10550):
    means = 10000 + compute_shift(up, down)
    weights = stats.poisson.pmf(control_count, means) * stats.norm.pdf(ALPHAS)
    return weights / weights.sum()


def compute_limit(variations, control_count=10550, probability=0.95):
    """Convolve the shifts that the control bins allow, and integrate over mu in closed form."""
    edges, weights = np.arange(-200.025, 200.05, 0.05), None
    for shift, up, down in variations:
        control_weights = compute_control_weights(up, down, control_count)
        histogram = np.histogram(shift * ALPHAS, edges, weights=control_weights)[0]
        weights = histogram if weights is None else np.convolve(weights, histogram, "same")
    backgrounds = np.maximum(100 + edges[1:] - 0.025, 0)

    def compute_tail(mu):
        return weights @ special.gammaincc(116, backgrounds + 10 * mu)

    return optimize.brentq(lambda mu: compute_tail(mu) / compute_tail(0) - 1 + probability, 0, 30)


def compute_joint_density(mu, variation):
    shift, up, down = variation
    signal_bin = stats.poisson.pmf(115, 10 * mu[..., None] + 100 + shift * ALPHAS)
    return signal_bin * compute_control_weights(up, down)


def assert_agrees(limit, expected):
    assert abs(limit.observed - expected) < 4 * limit.error + 1e-3 * expected


SAME_SIGN = (15, 500, 480)
TWO_MODES = build_model([SAME_SIGN])


def test_limit_and_interval_of_two_modes():
    assert compute_limit([SAME_SIGN]) == pytest.approx(4.911, abs=0.002)
    assert_agrees(hm.upper_limit(TWO_MODES, "bayes"), 4.911)
    result = hm.interval(TWO_MODES, "bayes", 0.68)
    assert abs(result.lower - compute_limit([SAME_SIGN], probability=0.16)) < 4 * result.lower_error
    assert abs(result.upper - compute_limit([SAME_SIGN], probability=0.84)) < 4 * result.upper_error


def test_every_chain_has_the_mode_weights():
    is_negative = hm.sample(TWO_MODES, draws=2000).posterior["alpha0"].to_numpy() < 0
    density = compute_joint_density(np.linspace(0.01, 11.99, 600), SAME_SIGN).sum(axis=0)
    expected = density[ALPHAS < 0].sum() / density.sum()
    assert expected == pytest.approx(0.67, abs=0.005)
    assert is_negative.mean(axis=1) == pytest.approx(expected, abs=0.06)
    assert (np.diff(is_negative) != 0).mean() > 0.25


@pytest.mark.parametrize(
    "variation",
    [(15, 2000, 300), (40, 500, 480), (-25, 250, 3000)],
    ids=["unequal widths", "separated in the POI", "best fit has the smaller mass"],
)
def test_unequal_modes(variation):
    assert_agrees(hm.upper_limit(build_model([variation]), "bayes"), compute_limit([variation]))


def test_prior_sensitivity_of_two_modes():
    mu = np.linspace(0, 12, 601)
    density = compute_joint_density(mu, SAME_SIGN).sum(axis=1) * stats.norm.pdf(mu, 0, 3)
    result = hm.prior_sensitivity(TWO_MODES, [hm.HalfNormal(3)], method=hm.Bayes(precision=0.01))
    assert_agrees(*result.limits.values(), compute_quantile(mu, density, 0.95))


def test_shortest_interval_of_two_separated_peaks():
    rng = np.random.default_rng(0)
    draws = rng.normal(np.where(rng.random((4, 5000)) < 0.8, 10, 30))
    half_width = stats.norm.ppf(0.5 + 0.68 / 0.8 / 2)
    marginal = EmpiricalMarginal(draws, 0, np.inf)
    assert marginal.find_shortest_interval(0.68) == pytest.approx(
        (10 - half_width, 10 + half_width), abs=0.2
    )


def test_too_many_modes_raise():
    with pytest.raises(hm.MethodError, match=r"over 64 separated modes, which differ in .*'alpha"):
        hm.upper_limit(build_model([(3, 500, 480)] * 7), "bayes")


def test_to_pymc_warns_only_about_separated_modes(recwarn):
    hm.to_pymc(build_model([(15, 500, -480)]))
    assert not [warning for warning in recwarn if "modes" in str(warning.message)]
    with pytest.warns(UserWarning, match="several modes, which differ in 'alpha0'") as record:
        hm.to_pymc(TWO_MODES)
    assert record[0].filename == __file__


@pytest.mark.study
@pytest.mark.parametrize(
    ("count", "control_count"), [(2, 10550), (3, 10550), (4, 10550), (6, 10550), (10, 10180)]
)
def test_several_bimodal_systematics(count, control_count):
    rng = np.random.default_rng(count)
    variations = rng.uniform([-10, 400, 400], [10, 600, 600], (count, 3))
    limit = hm.upper_limit(build_model(variations, control_count), "bayes")
    assert_agrees(limit, compute_limit(variations, control_count))


@pytest.mark.study
def test_a_pymc_prior_weights_the_modes():
    import pymc as pm

    mu = np.linspace(0, 12, 601)
    density = compute_joint_density(mu, SAME_SIGN) @ stats.laplace.pdf(ALPHAS, 1, 1)
    priors = {"alpha0": pm.Laplace.dist(1, 1), "mu": pm.Exponential.dist(0.2)}
    limit = hm.upper_limit(TWO_MODES, hm.Bayes(priors))
    assert_agrees(limit, compute_quantile(mu, density * np.exp(-0.2 * mu), 0.95))


@pytest.mark.study
def test_region_with_a_bimodal_nuisance():
    shape = hm.HistoSys("alpha", up=[115, 50, 10500], down=[85, 50, 10480])
    samples = [
        hm.Sample("s", [10, 0, 0], [MU]),
        hm.Sample("t", [0, 10, 0], [hm.NormFactor("nu")]),
        hm.Sample("b", [100, 50, 10000], [shape]),
    ]
    model = hm.Model(hm.Channel("SR", [115, 80, 10550], samples), poi=["mu", "nu"])
    region = hm.region(model, "bayes", 0.68)
    x, y = np.linspace(0.01, 9.99, 500), np.linspace(0.01, 7.99, 400)
    density = np.outer(
        compute_joint_density(x, SAME_SIGN).sum(axis=1), stats.poisson.pmf(80, 50 + 10 * y)
    )
    level = interpolate.RegularGridInterpolator(
        (region.x, region.y), region.level, bounds_error=False, fill_value=1
    )(tuple(np.meshgrid(x, y, indexing="ij")))
    assert density[level < 0.68].sum() / density.sum() == pytest.approx(0.68, abs=0.015)


@pytest.mark.study
def test_band_of_two_modes():
    """The background-only fit is in the mode alpha > 0, and the toys have both modes."""
    rng, mu = np.random.default_rng(0), np.linspace(0, 15, 151)[:, None]
    alpha = hm.fit(TWO_MODES.fix(mu=0)).values["alpha0"]
    signal_bin, control_bin = TWO_MODES.expected({"mu": 0, "alpha0": alpha})["SR"]
    limits = []
    for _ in range(3000):
        weights = stats.poisson.pmf(rng.poisson(control_bin), 10000 + compute_shift(500, 480)[::10])
        weights *= stats.norm.pdf(ALPHAS[::10], rng.normal(alpha))
        tail = special.pdtr(
            rng.poisson(signal_bin), 10 * mu + 100 + 15 * ALPHAS[::10][weights > 1e-12]
        )
        tail = tail @ weights[weights > 1e-12]
        limits.append(np.interp(0.95, 1 - tail / tail[0], mu[:, 0]))
    band = hm.upper_limit(TWO_MODES, "bayes", expected=True).expected
    expected = np.quantile(limits, stats.norm.cdf([*band]))
    assert [*band.values()] == pytest.approx(expected, rel=0.08)


@pytest.mark.study
@pytest.mark.parametrize("variations", [[SAME_SIGN], [(12, 500, 300), (-8, 450, 900)]])
def test_quoted_error_matches_the_scatter_over_seeds(variations):
    model, expected = build_model(variations), compute_limit(variations)
    limits = [hm.upper_limit(model, "bayes", seed=seed) for seed in range(50)]
    pulls = np.array([(limit.observed - expected) / limit.error for limit in limits])
    print(f"mean pull {pulls.mean():.2f}, standard deviation {pulls.std(ddof=1):.2f}")
    assert abs(pulls.mean()) < 0.5
    assert 0.7 < pulls.std(ddof=1) < 1.3
