"""Best fits and their errors, against closed forms and iminuit."""

import numpy as np
import pytest
from iminuit import Minuit, cost
from pytest import approx

import hepmodels as hm
from hepmodels.fitting import local
from hepmodels.fitting.migrad import minimize_with_migrad
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.random_models import make_random_model
from tests.support.stress_models import make_stress_model

MU = hm.NormFactor("mu")


@pytest.mark.parametrize("seed", range(12))
def test_newton_and_migrad_reach_the_same_minimum(seed):
    model = make_random_model(seed, combine_stages=seed % 3 == 0, events=[3, 30, 3000][seed % 3])
    newton, migrad = hm.fit(model), hm.fit(model, minimizer="minuit")
    assert newton.twice_nll == approx(migrad.twice_nll, abs=1e-6)
    for name, error in newton.errors.items():
        assert newton.values[name] == approx(migrad.values[name], abs=2e-3 * error)


def test_on_off_has_its_closed_form():
    fit = hm.fit(hm.OnOff(17, 40, tau=10))
    assert fit.values == approx({"mu": 13, "b": 4})
    assert fit.covariance == approx(np.array([[17.4, -0.4], [-0.4, 0.4]]))
    assert fit.correlation[0, 1] == approx(-0.4 / np.sqrt(17.4 * 0.4))


@pytest.mark.parametrize("seed", [0, 5])
def test_errors_equal_those_of_hesse_and_minos(seed):
    model = make_random_model(seed).asimov(mu=3).fix(lumi=1.01)
    fit, minuit = hm.fit(model, minos=["mu", "sys0"]), hm.to_minuit(model)
    minuit.tol = 1e-4
    minuit.migrad().hesse().minos("mu", "sys0")
    assert list(fit.errors.values()) == approx(np.sqrt(np.diag(minuit.covariance)), rel=5e-3)
    for name, errors in fit.minos.items():
        assert errors == approx((minuit.merrors[name].lower, minuit.merrors[name].upper), rel=5e-3)


def test_the_exposed_minuit_supports_fixing_and_starting_at_a_bound():
    fit = hm.fit(hm.OnOff(17, 40, tau=10))
    assert isinstance(fit.minuit, Minuit)
    assert fit.minuit.valid
    fit.minuit.fixto("mu", 13).migrad().hesse()
    assert fit.minuit.errors["b"] == approx((1 / 17 + 100 / 40) ** -0.5, rel=1e-3)
    from_bound = hm.to_minuit(hm.OnOff(17, 40, tau=10).with_parameters(mu={"init": 0})).migrad()
    assert from_bound.values["mu"] == approx(13, abs=0.05)
    on_bound = hm.fit(hm.OnOff(1, 40, tau=10))
    assert (on_bound.minuit.valid, on_bound.minuit.values["mu"]) == (True, approx(0, abs=1e-3))


def test_nll_can_be_added_to_other_costs():
    nll = hm.NLL(hm.Counting(400, 100))
    assert (nll.errordef, nll(300)) == (1, 0)
    minuit = Minuit(nll + cost.NormalConstraint("mu", 320, 20), mu=1).migrad()
    assert minuit.values["mu"] == approx(310, abs=0.3)


@pytest.mark.parametrize("minimizer", ["newton", "minuit"])
def test_a_fit_stops_where_a_yield_reaches_zero(minimizer):
    model = hm.Counting(0, 1, signal=5).with_parameters(mu={"bounds": (-5, None)})
    fit = hm.fit(model, minimizer=minimizer)
    assert fit.values["mu"] == approx(-0.2, abs=1e-6)
    assert fit.on_boundary == ("mu",)
    assert "on the boundary" in repr(fit)


def test_a_fit_converges_from_a_start_with_zero_likelihood():
    model = hm.Counting(5, 0).with_parameters(mu={"init": 0})
    assert hm.fit(model).values["mu"] == approx(5)


def test_an_undetermined_direction_has_infinite_errors():
    samples = [hm.Sample("s", [1, 2], [MU]), hm.Sample("twin", [1, 2], [hm.NormFactor("k")])]
    control = hm.Channel("CR", [25], [hm.Sample("other", [1], [hm.NormFactor("c")])])
    model = hm.Model([hm.Channel("SR", [10, 20], samples), control])
    fit = hm.fit(model)
    assert fit.errors == {"mu": np.inf, "k": np.inf, "c": approx(5)}
    assert "do not determine mu, k" in fit.notes[-1]


def test_a_one_sided_systematic_reaches_the_lower_minimum_from_any_start():
    for up, down in [(1.3, 1.3), (1.2, 1.4), (1.4, 1.2)]:
        background = hm.Sample("b", [100], [hm.NormSys("a", up=up, down=down)])
        model = hm.Model([hm.Channel("SR", [150], [hm.Sample("s", [1], [MU]), background])]).fix(
            mu=0
        )
        nll = hm.NLL(model)
        lowest = min(nll(0, alpha) for alpha in np.linspace(-3, 3, 6001))
        for start in (-1, 0, 1):
            assert hm.fit(model.with_parameters(a={"init": start})).deviance == approx(
                lowest, abs=1e-4
            )


def test_poisson_normal_takes_the_most_likely_of_three_roots():
    model = hm.PoissonNormal(20, 0.1, tau=1).fix(mu=5)
    nll = hm.NLL(model)
    lowest = min(nll(5, b) for b in np.geomspace(1e-4, 20, 5000))
    assert hm.fit(model).deviance == approx(lowest, abs=1e-5)


def test_poisson_normal_without_counts_suggests_on_off():
    with pytest.raises(hm.MethodError, match="use OnOff"):
        hm.fit(hm.PoissonNormal(3, 0, tau=1))


def test_migrad_is_the_fallback_of_newton_and_its_failure_raises(monkeypatch):
    def fail_all_fits(*arguments):
        arguments[-2].deviance[:] = np.nan
        return len(arguments[-2].deviance)

    model = hm.OnOff(17, 40, tau=10)
    limit = hm.upper_limit(model, "cls-asymptotic").observed
    monkeypatch.setattr(local.entry_points, "minimize_batch", fail_all_fits)
    assert hm.upper_limit(model, "cls-asymptotic").observed == approx(limit, rel=1e-5)
    monkeypatch.setattr(
        local, "minimize_with_migrad", lambda likelihood, data, start, bounds: (start, np.nan)
    )
    for function in (hm.fit, hm.upper_limit, hm.interval):
        with pytest.raises(hm.ConvergenceError):
            function(model)


def test_migrad_prints_nothing_on_an_ill_conditioned_fit(capfd):
    likelihood = Likelihood(make_stress_model(343).fix(mu=1e9))
    minimize_with_migrad(likelihood, likelihood.data, likelihood.init, likelihood.bounds)
    assert capfd.readouterr() == ("", "")
    assert Minuit(lambda x: x**2, 1).print_level == 0


@pytest.mark.parametrize("seed", range(12))
def test_the_best_fit_is_no_worse_than_fits_with_a_similar_free_sample_at_zero(seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 20)
    samples = [hm.Sample("signal", 9 * np.exp(-50 * (x - 0.7) ** 2), [hm.NormFactor("mu")])]
    for slope in 1, 2, 3:
        yields, modifiers = 30 * np.exp(-slope * x), [hm.NormFactor(f"k{slope}")] * (slope < 3)
        for index in rng.choice(90, 50, replace=False):
            shift = yields * (rng.normal(0, 0.04, 2) @ [x**0, x] + rng.normal(0, 0.01, 20))
            modifiers.append(hm.HistoSys(f"n{index}", up=yields + shift, down=yields - shift))
        samples.append(hm.Sample(f"b{slope}", yields, modifiers))
    counts = rng.poisson(sum(sample.yields for sample in samples))
    bounds = {name: {"bounds": (0, 20)} for name in ("k1", "k2")}
    model = hm.Model(hm.Channel("SR", counts, samples), parameters=bounds)
    conditional_deviances = [hm.fit(model.fix({name: 0})).deviance for name in bounds]
    assert hm.fit(model).deviance < min(conditional_deviances) + 1e-3
