"""Regions of highest posterior density, against closed forms and direct sums."""

import numpy as np
import pytest
from scipy import stats

import hepmodels as hm
from tests.support.formula_models import (
    ENERGIES,
    compute_poisson_deviance,
    make_oscillation_model,
    make_two_signal_model,
)


@pytest.mark.parametrize("method", ["bayes", pytest.param("bayes-mcmc", marks=pytest.mark.study)])
def test_a_gaussian_posterior_gives_its_ellipse(method):
    model = make_two_signal_model([2e6, 3e6], [1e6, 1e6])
    model = hm.with_covariance(model, "background", [[4e6, 3e6], [3e6, 9e6]])
    region = hm.region(model, method, 0.9)
    offsets, covariance = np.vstack(region.contours) - [1e6, 2e6], [[6e6, 3e6], [3e6, 12e6]]
    squared_distances = np.sum(offsets * np.linalg.solve(covariance, offsets.T).T, axis=1)
    assert region.method == {"bayes": "bayes-grid"}.get(method, method)
    assert stats.chi2.cdf(squared_distances, 2).mean() == pytest.approx(
        0.9, abs=0.002 + 3 * region.error
    )
    assert stats.chi2.cdf(squared_distances, 2).std() < 0.015


def test_empty_bins_give_a_triangle():
    """The posterior is exp(-a - b), so a + b has a gamma distribution."""
    region = hm.region(make_two_signal_model([0, 0], [2, 3]), "bayes", 0.9)
    assert region.ranges["a"] == pytest.approx((0, stats.gamma.ppf(0.9, 2)), abs=0.03)
    assert region.estimate == (0, 0)


def test_a_prior_far_from_the_data_moves_the_grid():
    model = make_two_signal_model([2e6, 2e6], [1e6, 1e6])
    region = hm.region(model, hm.Bayes({"a": hm.Normal(1e6 + 20_000, 2e6**0.5)}))
    assert np.mean(region.ranges["a"]) == pytest.approx(1e6 + 10_000, abs=100)


@pytest.mark.parametrize("error", [0, pytest.param(0.03, marks=pytest.mark.study)])
def test_region_covers_all_modes_of_an_oscillation(error):
    model = make_oscillation_model(1, sin2_2theta=0.003)
    signal, background = model.channels[0].samples
    if error:
        scaled = hm.Sample("background", background.yields, [hm.Lumi(error)])
        model = hm.Model(hm.Channel("near", model.observed["near"], [signal, scaled]), model.pois)
    priors = {"sin2_2theta": hm.LogUniform(1e-4, 1), "dm2": hm.LogUniform(1, 300)}
    region = hm.region(model, hm.Bayes(priors), 0.9)

    amplitude, dm2 = np.meshgrid(np.geomspace(1e-4, 1, 300), np.geomspace(1, 300, 400))
    events = 5000 * amplitude[..., None] * np.sin(1.27 * dm2[..., None] * 0.8 / ENERGIES) ** 2
    mass = sum(
        np.exp(
            -(
                compute_poisson_deviance(model.observed["near"], 50 * (1 + error * pull) + events)
                + pull**2
            )
            / 2
        )
        for pull in (np.arange(-4, 4.1, 0.8) if error else [0])
    )
    rng = np.random.default_rng(0)
    indices = (mass.cumsum() / mass.sum()).searchsorted((np.arange(1500) + rng.random(1500)) / 1500)
    is_inside = [region.contains(amplitude.flat[index], dm2.flat[index]) for index in indices]
    assert len(region.contours) > 1
    assert np.mean(is_inside) == pytest.approx(0.9, abs=0.015)
