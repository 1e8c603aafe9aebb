"""Two-parameter regions, compared with independent sums and toys."""

from concurrent.futures import ThreadPoolExecutor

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

EXPERIMENT_COUNT, TOY_COUNT = 40_000, 4_000


def test_a_profile_region_is_the_ellipse_of_a_gaussian():
    model = make_two_signal_model([2e6, 3e6], [1e6, 1e6])
    model = hm.with_covariance(model, "background", [[4e6, 3e6], [3e6, 9e6]])
    region = hm.region(model, "profile", 0.95)
    (line,) = region.contours
    offsets, covariance = line - [1e6, 2e6], np.array([[6e6, 3e6], [3e6, 12e6]])
    squares = np.sum(offsets * np.linalg.solve(covariance, offsets.T).T, axis=1)
    assert squares == pytest.approx(stats.chi2.ppf(0.95, 2), rel=0.01)
    assert region.estimate == pytest.approx((1e6, 2e6))
    assert np.ptp(region.ranges["a"]) == pytest.approx(2 * (6e6 * 5.9915) ** 0.5, rel=0.005)
    assert region.contains(1e6 + 5000, 2e6 + 5000)
    assert not region.contains(1e6 + 5000, 2e6 - 5000)
    assert not region.contains(0, 0)


def test_a_region_has_a_contour_around_every_local_minimum():
    model = make_oscillation_model(1, sin2_2theta=0.003)
    region = hm.region(model, "profile", 0.9)
    assert len(region.contours) == 3
    amplitude, dm2 = np.vstack(region.contours).T[:, :, None]
    mean = 50 + 5000 * amplitude * np.sin(1.27 * dm2 * 0.8 / ENERGIES) ** 2
    statistic = compute_poisson_deviance(model.observed["near"], mean) - hm.fit(model).deviance
    assert statistic == pytest.approx(stats.chi2.ppf(0.9, 2), abs=0.15)


def test_feldman_cousins_equals_the_sum_over_outcomes():
    observed, background = np.array([1, 6]), np.array([2.5, 1.0])
    region = hm.region(
        make_two_signal_model(observed, background), hm.FeldmanCousins(hm.Toys(5000)), 0.9
    )
    outcomes = np.indices((50, 50)).reshape(2, -1).T

    def compute_statistic(counts, mean):
        return compute_poisson_deviance(counts, mean) - compute_poisson_deviance(
            counts, np.maximum(counts, background)
        )

    residuals = []
    for i, j in np.argwhere(region.level < 0.99)[::7]:
        mean = background + np.array([region.x[i], region.y[j]])
        below = compute_statistic(outcomes, mean) < compute_statistic(observed, mean) - 1e-9
        residuals.append(
            region.level[i, j] - stats.poisson.pmf(outcomes, mean).prod(axis=1) @ below
        )
    assert len(residuals) > 50
    assert np.abs(residuals).max() < 0.03
    assert 0 < region.error < 0.005


def test_feldman_cousins_profiles_nuisances_and_tends_to_wilks():
    model = make_two_signal_model(
        [2000, 3000], [1000, 1000], hm.NormSys("norm", up=1.05, down=1 / 1.05)
    )
    grid = {"a": np.linspace(850, 1150, 7), "b": np.linspace(1850, 2150, 7)}
    toys, wilks = (hm.region(model, method, 0.9, grid=grid) for method in ("fc", "profile"))
    boundary = abs(wilks.level - 0.9) < 0.05
    assert boundary.sum() > 5
    assert toys.level[boundary] == pytest.approx(wilks.level[boundary], abs=4 * toys.error)


def test_a_region_is_reproducible_resumable_and_serializable(tmp_path):
    model, method = make_two_signal_model([1, 6], [2.5, 1]), hm.FeldmanCousins(hm.Toys(200))
    with ThreadPoolExecutor(1) as executor:
        first = hm.region(model, method, executor=executor, checkpoint=tmp_path / "toys")
    # The executor is shut down, so every task must come from the checkpoint.
    assert hm.region(model, method, executor=executor, checkpoint=tmp_path / "toys") == first
    assert hm.region(model, method) == first != hm.region(model, method, seed=1)
    hm.save(first, tmp_path / "region.json")
    assert hm.load_result(tmp_path / "region.json").ranges == first.ranges


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "cls"}, "gives no region"),
        ({"pois": ["a"]}, "needs two parameters"),
        ({"grid": {"c": [1, 2]}}, "no parameter of interest 'c'"),
        ({"grid": {"a": [-1, 2]}}, "within its bounds"),
        ({"cl": 1 - 1e-6}, "use 'profile'"),
    ],
)
def test_invalid_options_raise_model_error(options, message):
    with pytest.raises(hm.ModelError, match=message):
        hm.region(make_two_signal_model([1, 6], [2.5, 1]), **options)


def compute_oscillation_mean(amplitude, dm2):
    return 50 + 5000 * amplitude * np.sin(1.27 * dm2 * 0.8 / ENERGIES) ** 2


def compute_grid_statistic(counts, truth):
    """Compute the likelihood ratio statistic of each row of `counts` by a NumPy grid search."""
    amplitudes = np.geomspace(1e-4, 1, 150)[:, None, None]
    grid = compute_oscillation_mean(amplitudes, np.linspace(1, 300, 400)[:, None]).reshape(-1, 10)
    grid = grid[grid.max(axis=1) < 2 * counts.max()]
    coefficients = np.c_[np.log(grid / truth), np.sum(truth - grid, axis=1)].T
    rows = np.c_[counts, np.ones(len(counts))]
    batches = np.array_split(rows, 1 + len(rows) // 50)
    return 2 * np.hstack([np.max(batch @ coefficients, axis=1) for batch in batches])


@pytest.mark.study
@pytest.mark.parametrize(
    ("seed", "amplitude", "dm2"), [(1, 0.0005, 20), (2, 0.002, 150), (3, 0.003, 40)]
)
def test_the_oscillation_region_covers(seed, amplitude, dm2):
    """The level at the true point increases with the statistic, so a few quantiles suffice."""
    truth = compute_oscillation_mean(amplitude, dm2)
    counts = np.random.default_rng(seed).poisson(truth, (EXPERIMENT_COUNT, 10))
    statistic = compute_grid_statistic(counts, truth)
    ordered = counts[statistic.argsort()]
    grid = {"sin2_2theta": amplitude * np.array([0.7, 1, 1.3]), "dm2": [dm2 - 5, dm2, dm2 + 5]}

    def compute_level(rank, method):
        model = make_oscillation_model().with_observed(near=ordered[rank])
        return hm.region(model, method, 0.9, grid=grid, seed=rank + seed).level[1, 1]

    # Near 90% the level has a slope of 1 in the fraction of data sets with a smaller statistic.
    fractions = np.array([0.89, 0.9, 0.91])
    levels = [
        compute_level(int(fraction * EXPERIMENT_COUNT), hm.FeldmanCousins(hm.Toys(TOY_COUNT)))
        for fraction in fractions
    ]
    unified = 0.9 + np.mean(fractions - levels)
    wilks = np.mean(statistic < stats.chi2.ppf(0.9, 2))
    print(f"coverage at {amplitude}, {dm2}: fc {unified:.3f}, profile {wilks:.3f}")
    assert unified == pytest.approx(
        0.9, abs=3 * (0.09 / EXPERIMENT_COUNT + 0.09 / TOY_COUNT / len(fractions)) ** 0.5
    )
    assert wilks < 0.88


@pytest.mark.study
def test_the_oscillation_contour_has_the_nominal_tail_probability():
    """Compare with unweighted toys at points along the contour."""
    model, rng = make_oscillation_model(1, sin2_2theta=0.003), np.random.default_rng(0)
    region, tails = hm.region(model, "fc", 0.9), []
    boundary = np.vstack(region.contours)
    for point in boundary[:: len(boundary) // 10]:
        truth = compute_oscillation_mean(*point)
        counts = np.vstack([model.observed["near"], rng.poisson(truth, (4000, 10))])
        statistic = compute_grid_statistic(counts, truth)
        tails.append(np.mean(statistic[1:] >= statistic[0]))
    print(f"tails along the 90% contour: {np.round(tails, 3)}")
    assert tails == pytest.approx([0.1] * len(tails), abs=0.025)
