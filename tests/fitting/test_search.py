"""The effort levels of the global search, its start generators, and its restart loop."""

import numpy as np
import pytest

import hepmodels as hm
from hepmodels.fitting.global_search import search
from hepmodels.fitting.global_search.starts import (
    START_GENERATORS,
    Effort,
    SearchState,
    build_starts,
)
from hepmodels.fitting.local import find_local_minima, find_local_minimum, fix_parameters
from hepmodels.likelihood.likelihood import Likelihood


def make_two_basin_likelihood():
    """Both variations of 'shape' raise the yields, so an excess has a minimum on either side."""
    shape = hm.HistoSys("shape", up=[130, 110], down=[110, 130])
    samples = [hm.Sample("s", [1, 1], [hm.NormFactor("mu")]), hm.Sample("b", [100, 100], [shape])]
    return Likelihood(hm.Model([hm.Channel("c", [150, 120], samples)]))


@pytest.mark.parametrize("effort", Effort)
def test_the_search_finds_the_lower_basin_of_each_row(effort):
    likelihood = make_two_basin_likelihood()
    poi, shape = likelihood.get_index("mu"), likelihood.get_index("shape")
    data = np.array([[150.0, 120, 0], [120, 150, 0]])
    points = np.zeros((3001, 2))
    points[:, shape] = np.linspace(-3, 3, len(points))
    expected = [min(likelihood.compute_deviance(point, row) for point in points) for row in data]
    arguments = likelihood, data, points[[750, 2250]], fix_parameters(likelihood.bounds, poi)
    assert (find_local_minima(*arguments).deviance > np.add(expected, 1)).all()
    actual = search.find_global_minima(*arguments, effort=effort).deviance
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("effort", "generator"), START_GENERATORS)
def test_a_generator_leaves_the_state_unchanged_and_its_starts_are_feasible(effort, generator):
    likelihood = make_two_basin_likelihood()
    bounds = fix_parameters(likelihood.bounds, poi := likelihood.get_index("mu"))
    minimum = find_local_minimum(likelihood, likelihood.data, likelihood.init, bounds)
    state = SearchState(likelihood, likelihood.data, bounds, minimum.theta.copy(), minimum.deviance)
    assert all(start.shape == minimum.theta.shape for start in generator(state))
    assert (state.theta == minimum.theta).all()
    for start in build_starts(state, effort):
        assert start[poi] == minimum.theta[poi]
        assert ((bounds.lower <= start) & (start <= bounds.upper)).all()


def test_a_calculation_restarts_until_the_revision_is_stable():
    deviances = [5, 4, 3]

    def run_scan():
        return deviances.pop(0) if len(deviances) > 1 else deviances[0]

    assert search.restart_on_lower_minimum("the scan", run_scan, lambda: deviances[0]) == 3


def test_restarts_receive_each_lower_point_and_are_limited():
    starts = []

    def run_scan():
        raise search.LowerMinimumError(len(starts))

    with pytest.raises(hm.ConvergenceError, match="the scan found a lower minimum in each of 12"):
        search.restart_on_lower_minimum("the scan", run_scan, set_start=starts.append)
    assert starts == list(range(12))
    with pytest.raises(search.LowerMinimumError):
        search.restart_on_lower_minimum("the scan", run_scan)
