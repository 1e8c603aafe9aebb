"""The closed forms of r, r* and the Asimov significances, against reference values."""

import numpy as np
import pytest
from scipy import stats

from hepmodels import onebin as ob
from hepmodels.errors import MethodError
from hepmodels.onebin import likelihood_roots
from tests.support.references import load_reference

MODELS = {
    "PP": (likelihood_roots.PoissonPoisson, ob.r_onoff, ob.rstar_onoff),
    "PN": (likelihood_roots.PoissonNormal, ob.r_poisson_normal, ob.rstar_poisson_normal),
}
CASES = load_reference("rstar")["cases"]


@pytest.mark.parametrize("case", [case for case in CASES if case["model"] in MODELS])
def test_on_off_matches_reference(case):
    experiment_type, r, rstar = MODELS[case["model"]]
    x, y, tau, mu = (np.array([float(case["inputs"][key])]) for key in ("x", "y", "tau", "mu"))
    actual = {
        "r": r(x, y, tau=tau, mu=mu)[0],
        "Q": experiment_type(x, y, tau).compute_r_and_q(mu)[1][0],
        "rstar": rstar(x, y, tau=tau, mu=mu)[0],
    }
    assert actual == pytest.approx(case["value"], **case["tolerance"])


@pytest.mark.parametrize("case", [case for case in CASES if case["model"] == "known_background"])
def test_known_background_matches_reference(case):
    n, mean = case["inputs"]["n"], case["inputs"]["mean"]
    actual = {
        "r": ob.r_known(n, mean),
        "Q": likelihood_roots.KnownBackground(n, mean).compute_r_and_q(0)[1],
        "rstar": ob.rstar_known(n, mean / 4, mu=mean * 3 / 4),
    }
    assert actual == pytest.approx(case["value"], **case["tolerance"])


@pytest.mark.parametrize("tau", [0.5, 1, 2, 5])
def test_rstar_is_finite_and_monotone(tau):
    n = np.arange(31)
    mu = np.concatenate([np.linspace(0, 4, 80, endpoint=False), np.linspace(4, 60, 225)])
    rstar = ob.rstar_onoff(n[:, None, None], n[:, None], tau=tau, mu=mu)
    assert np.isfinite(rstar).all()
    assert (np.diff(rstar) < 0).all()


def test_size_with_continuity_correction_matches_reference():
    for case in load_reference("pp_size")["cases"]:
        test, mu, b, tau, alpha = case["inputs"].values()
        x = np.arange(stats.poisson.isf(1e-13, mu + b))[:, None]
        y = np.arange(9 * tau * b**0.8 + 20)
        weight = stats.poisson.pmf(x, mu + b) * stats.poisson.pmf(y, tau * b)
        sign = 1 if test == "discovery" else -1
        for name, function in (("r", ob.r_onoff), ("rstar", ob.rstar_onoff)):
            rejected = sign * function(x, y, tau=tau, mu=mu) >= ob.z_from_p(alpha)
            assert weight[rejected].sum() == pytest.approx(
                case["value"][name], rel=1e-3, abs=1e-11
            ), case


@pytest.mark.parametrize("function", [ob.rstar_onoff, ob.rstar_poisson_normal])
@pytest.mark.parametrize("scale", [1, 1e4, 1e9])
def test_rstar_is_smooth_through_the_best_fit(function, scale):
    mu = 10 * scale + np.linspace(-1.5, 1.5, 301) * scale**0.5
    steps = np.diff(function(17 * scale, 14 * scale, tau=2, mu=mu))
    assert np.abs(np.diff(steps)).max() < 1e-5


def test_a_count_of_1e_minus_8_is_treated_as_zero():
    assert ob.rstar_onoff(1e-8, 3, tau=2) == pytest.approx(ob.rstar_onoff(0, 3, tau=2), abs=1e-6)
    assert ob.rstar_known(1e-8, 0.5) < 0


def test_rstar_is_zero_or_infinite_without_background():
    assert ob.rstar_known([0, 1], 0).tolist() == [0, np.inf]


def test_poisson_normal_takes_the_most_likely_of_three_roots():
    x, y, tau, mu = 20, 0.1, 1, 5
    b = np.geomspace(1e-4, 30, 200_000)
    off = stats.norm.logpdf(y, tau * b, np.sqrt(tau * b))
    profile = (stats.poisson.logpmf(x, mu + b) + off).max()
    r = np.sqrt(2 * (stats.poisson.logpmf(x, x) + off.max() - profile))
    assert ob.r_poisson_normal(x, y, tau=tau, mu=mu) == pytest.approx(r, abs=1e-6)


def test_poisson_normal_is_finite_at_extreme_inputs():
    x, y, mu = np.ix_([0, 1, 30], [0.01, 0.5, 3, 1e6], [-5, 0, 0.3, 20, 1e5])
    assert np.isfinite(ob.rstar_poisson_normal(x, y, tau=0.7, mu=mu)).all()


def test_poisson_normal_rejects_an_empty_control_region():
    with pytest.raises(MethodError, match="OnOff"):
        ob.rstar_poisson_normal(3, [2, 0], tau=1)


def test_asimov_matches_reference():
    constraints = {
        "known_background": "poisson",
        "PP": "poisson",
        "gaussian_fixed_sigma": "gaussian",
    }
    for case in load_reference("asimov")["cases"]:
        s, b, error = (case["inputs"].get(key, 0) for key in ("s", "b", "b_err"))
        options = {"background_error": error, "constraint": constraints[case["model"]]}
        actual = {
            "discovery": ob.asimov_discovery(s, b, **options),
            "exclusion": ob.asimov_exclusion(s, b, **options),
        }
        assert actual == pytest.approx(case["value"], **case["tolerance"]), case


@pytest.mark.parametrize("constraint", ["poisson", "gaussian"])
def test_a_vanishing_error_gives_the_known_background(constraint):
    z = ob.asimov_discovery(5, 20, background_error=[0, 1e-12, 1e-7, 1e-5], constraint=constraint)
    assert z == pytest.approx(np.sqrt(2 * (25 * np.log(1.25) - 5)), rel=1e-9)
