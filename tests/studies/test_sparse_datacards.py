"""Fits of sparse datacards, whose minima often lie on kinks, bounds or yields of 0."""

import math

import numpy as np
import pytest
from iminuit import Minuit

import hepmodels as hm
from hepmodels.fitting.global_search.search import find_global_minima
from hepmodels.fitting.local import find_local_minima, fix_parameters
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.references import list_public_datacards, load_public_datacard
from tests.support.sparse_datacards import load_sparse_datacard

MIGRAD_START_COUNT, NEWTON_START_COUNT = 3, 12
MAX_MIGRAD_PARAMETERS = 120
TOY_COUNT = 5000


def run_migrad(likelihood, start):
    """Return MIGRAD's lowest deviance. In a large model it varies only the global parameters."""
    free = ~likelihood.bounds.fixed
    if free.sum() > MAX_MIGRAD_PARAMETERS:
        free[likelihood.global_parameter_count :] = False

    def to_theta(values):
        theta = start.copy()
        theta[free] = values
        return theta

    minuit = Minuit(
        lambda values: likelihood.compute_deviance(to_theta(values), None, 1e-12),
        start[free],
        grad=lambda values: likelihood.compute_gradient(to_theta(values), None, 1e-12)[free],
    )
    minuit.limits = np.transpose(likelihood.bounds[:2])[free]
    minuit.errors, minuit.strategy, minuit.tol, minuit.print_level = 0.1, 0, 0.01, -1
    minuit.migrad(ncall=600, iterate=1, use_simplex=False)
    return likelihood.compute_deviance(to_theta(minuit.values))


def check_global_minimum(seed, directory, **sizes):
    model = load_sparse_datacard(seed, directory, **sizes)
    fit, likelihood = hm.fit(model), Likelihood(model)
    rng, global_count = np.random.default_rng(seed), likelihood.global_parameter_count
    starts = np.tile([*fit.values.values()], (NEWTON_START_COUNT, 1))
    starts[:, 0] = rng.uniform(0.1, 2, len(starts))
    starts[:, 1:global_count] = rng.normal(0, 1, (len(starts), global_count - 1)).clip(-3, 3)
    migrad = [run_migrad(likelihood, start) for start in starts[:MIGRAD_START_COUNT]]
    assert fit.deviance < min(migrad) + 1e-3
    newton = find_local_minima(likelihood, likelihood.data, starts, likelihood.bounds, retry=False)
    assert fit.deviance < newton.deviance.min() + 1e-3  # Also fails for NaN.


@pytest.mark.parametrize("seed", range(5000, 5010))
def test_no_restart_is_lower_on_small_cards(seed, tmp_path):
    check_global_minimum(seed, tmp_path, max_bins=20, max_nuisances=12)


@pytest.mark.parametrize("seed", [1017, 1157])
def test_fit_finds_a_distant_minimum_beyond_a_kink(seed, tmp_path):
    likelihood = Likelihood(model := load_sparse_datacard(seed, tmp_path))
    local = find_local_minima(likelihood, likelihood.data, likelihood.init, likelihood.bounds)
    assert hm.fit(model).deviance < local.deviance.item() - 0.47


@pytest.mark.study
@pytest.mark.parametrize("seed", range(1000, 3000))
def test_no_restart_is_lower(seed, tmp_path):
    check_global_minimum(seed, tmp_path)


@pytest.mark.study
@pytest.mark.parametrize("name", list_public_datacards())
def test_toy_fit_failure_rate_is_within_1_of_10000(name, tmp_path):
    """Fit background-only toys freely, and at the observed limit."""
    model = load_public_datacard(name, tmp_path)
    limit = hm.upper_limit(model, "cls-asymptotic", expected=False).observed
    likelihood = Likelihood(model)
    index = likelihood.get_index(model.poi)
    null = 0 if model.poi == "r" else limit / 2  # A control region has no events at 0.
    theta = np.array([*hm.fit(model.fix({model.poi: null})).values.values()])
    means = np.tile(likelihood.build_asimov_data(theta), (TOY_COUNT, 1))
    toys = likelihood.draw_datasets(means, np.random.default_rng(0))
    free = find_global_minima(likelihood, toys, theta[None], likelihood.bounds)
    theta[index] = limit
    bounds = fix_parameters(likelihood.bounds, index)
    conditional = find_global_minima(likelihood, toys, theta[None], bounds)
    assert np.isnan([free.deviance, conditional.deviance]).sum() <= 1


@pytest.mark.study
@pytest.mark.parametrize("name", list_public_datacards())
def test_public_card_gives_the_default_results(name, tmp_path):
    model = load_public_datacard(name, tmp_path)
    limit = hm.upper_limit(model)
    assert 0 < limit.observed < math.inf
    assert limit.expected is not None
    assert 0 <= hm.significance(model).pvalue <= 1
    is_saturated = len(model.parameters) >= len(Likelihood(model).data)
    assert 0 <= hm.goodness_of_fit(model.fix({model.poi: 0}) if is_saturated else model).pvalue <= 1
