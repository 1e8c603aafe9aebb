"""Feldman-Cousins intervals and belts, against reference values and a grid construction."""

import numpy as np
import pytest
from scipy import special, stats

from hepmodels import onebin as ob
from hepmodels.errors import ModelError
from tests.support.references import load_reference


def is_accepted_on_grid(n, b, cl, signals):
    """Return whether each of `signals` accepts `n`, from the definition of the construction."""
    mean = (signals + b)[:, None]
    k = np.arange(int(mean.max() + 8 * mean.max() ** 0.5 + 20))

    def compute_log_ratio(k):
        best = np.maximum(k, b)
        return special.xlogy(k, mean) - mean - special.xlogy(k, best) + best

    return (stats.poisson.pmf(k, mean) * (compute_log_ratio(k) > compute_log_ratio(n))).sum(
        axis=1
    ) < cl


def test_poisson_interval_matches_reference():
    for case in load_reference("fc_poisson")["cases"]:
        raw = ob.feldman_cousins(**case["inputs"], monotone=False)
        value, tolerance = case["value"], case["tolerance"]
        assert raw.lower == pytest.approx(value["lower"], abs=tolerance["abs"]), case
        assert raw.upper == pytest.approx(value["upper_raw"], abs=tolerance["abs"]), case
        upper = ob.feldman_cousins(**case["inputs"]).upper
        assert upper == pytest.approx(
            value["upper_monotone"], abs=tolerance["abs_upper_monotone"]
        ), case


@pytest.mark.parametrize("cl", [0.3, 0.6827, 0.9, 0.9973])
@pytest.mark.parametrize(
    ("n", "b"), [(0, 2.5), (0.4, 0), (2.5, 1), (2.5, 6.2), (7, 0.3), (40, 40), (20, 60), (90, 55.5)]
)
def test_interval_encloses_the_construction_on_a_grid(n, b, cl):
    interval = ob.feldman_cousins(n, b, cl=cl, monotone=False)
    signals, step = np.linspace(1e-9, 1.5 * interval.upper + 1, 600, retstep=True)
    accepted = signals[is_accepted_on_grid(n, b, cl, signals)]
    assert np.all((interval.lower - 1e-8 <= accepted) & (accepted <= interval.upper + 1e-8))
    if interval.upper > step:
        just_inside = np.array([interval.lower + 1e-7, interval.upper - 1e-7])
        assert is_accepted_on_grid(n, b, cl, just_inside).all()


@pytest.mark.parametrize(("n", "cl"), [(0, 0.6827), (0, 0.9), (1.5, 0.95), (6, 0.99), (30, 0.9)])
def test_monotone_upper_endpoint_is_the_envelope_of_the_raw_one(n, cl):
    b = np.arange(n, n + 15, 0.02)
    raw = ob.feldman_cousins(n, b, cl=cl, monotone=False).upper
    envelope = np.maximum.accumulate(raw[::-1])[::-1][:600:10]
    gap = ob.feldman_cousins(n, b[:600:10], cl=cl).upper - envelope
    assert np.all((gap > -1e-9) & (gap < 0.02))


def test_large_counts_approach_the_gaussian_interval():
    assert str(ob.feldman_cousins(40, 40, cl=0.9)) == "[0, 11.53]"
    large = ob.feldman_cousins(1e10 + 1e5, 1e10, cl=0.9)
    gaussian = ob.feldman_cousins_gaussian(1e5, 1e5, cl=0.9)
    assert (large.lower, large.upper) == pytest.approx((gaussian.lower, gaussian.upper), rel=1e-4)


def test_a_count_of_1e_minus_8_is_treated_as_zero():
    assert ob.feldman_cousins(1e-8, 3, cl=0.9) == ob.feldman_cousins(0, 3, cl=0.9)


def test_the_belt_covers_and_has_the_known_excluded_subinterval():
    mu = np.linspace(0, 8, 161)
    belt = ob.feldman_cousins_belt(mu, 2.5, cl=0.9)
    coverage = stats.poisson.cdf(belt.upper, mu + 2.5) - stats.poisson.cdf(belt.lower - 1, mu + 2.5)
    assert coverage.min() >= 0.9
    fine_grid = np.linspace(0.5, 1.3, 401)
    accepts_zero = ob.feldman_cousins_belt(fine_grid, 2.5, cl=0.9).lower == 0
    assert np.count_nonzero(np.diff(accepts_zero)) == 3


def test_ranking_table_prints_the_accepted_counts():
    lines = str(ob.feldman_cousins_ranking(1, 1, cl=0.9)).splitlines()
    assert lines[1].split() == ["0", "0.135", "0.0", "0.368", "0.368", "5", "0.947"]
    assert lines[6].split() == ["5", "0.036", "4.0", "0.175", "0.206"]
    with pytest.raises(ModelError, match="must be scalars"):
        ob.feldman_cousins_ranking([1, 2], 1)


def test_gaussian_interval_matches_reference():
    for case in load_reference("fc_gaussian")["cases"]:
        interval = ob.feldman_cousins_gaussian(**case["inputs"])
        assert vars(interval) == pytest.approx(case["value"], **case["tolerance"]), case


def test_gaussian_belt_has_coverage_cl_and_inverts_to_the_interval():
    mu = np.array([0, 0.2, 1, 3, 9])
    belt = ob.feldman_cousins_gaussian_belt(mu, 2, cl=0.9)
    assert stats.norm.cdf(belt.upper, mu, 2) - stats.norm.cdf(belt.lower, mu, 2) == pytest.approx(
        0.9
    )
    assert ob.feldman_cousins_gaussian(belt.upper, 2, cl=0.9).lower == pytest.approx(mu, abs=1e-9)
    assert ob.feldman_cousins_gaussian(belt.lower[1:], 2, cl=0.9).upper == pytest.approx(mu[1:])


def test_sensitivity_matches_reference():
    for case in load_reference("fc_sensitivity")["cases"]:
        b, cl = case["inputs"]["b"], case["inputs"]["cl"]
        for name, tolerance in (("raw", "abs"), ("monotone", "abs_monotone")):

            def compute_limit(n, b, cl=cl, monotone=name == "monotone"):
                return ob.feldman_cousins(n, b, cl=cl, monotone=monotone).upper

            result = ob.sensitivity(compute_limit, b)
            assert result.mean == pytest.approx(
                case["value"][name], abs=case["tolerance"][tolerance]
            )
            assert result.median == compute_limit(stats.poisson.median(b), b)
