"""Default limits of random multimodal models against a reference that shares no code with them.

Run one model with `pytest -m study tests/studies/test_brute_force.py -k seed017`.
"""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import hepmodels as hm
from tests.support import brute_force
from tests.support.brute_force_references import MODEL_COUNT, compute_reference
from tests.support.multimodal_models import build_model, generate_spec
from tests.support.references import load_reference

REFERENCES = load_reference("brute_force")
RELATIVE_TOLERANCE = 0.03
# With 3% on top, 3 standard errors give well under one false failure in 900 comparisons.
STANDARD_ERROR_COUNT = 3

TWO_MODE_SPEC = {
    "observed": [115, 10550],
    "samples": [
        {"yields": [10, 0], "factor": "mu"},
        {"yields": [100, 10000], "histosys": {"shape": ([115, 10500], [85, 10480])}},
    ],
}


@pytest.mark.study
@pytest.mark.parametrize("method", ["cls", "cls-toys", "bayes"], ids=["default", "toys", "bayes"])
@pytest.mark.parametrize("seed", range(MODEL_COUNT), ids="seed{:03}".format)
def test_limit_matches_brute_force(seed, method):
    expected, expected_error = REFERENCES[seed][method]
    limit = hm.upper_limit(build_model(generate_spec(seed)), method, expected=False, seed=seed)
    error = np.hypot(expected_error, limit.error or 0.0)
    tolerance = RELATIVE_TOLERANCE * expected + STANDARD_ERROR_COUNT * error
    assert limit.observed == approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("seed", "method"),
    [(2, "cls-toys"), (3, "cls"), (12, "cls"), (19, "cls-toys"), (27, "cls"), (28, "cls-toys")],
)
def test_cls_limit_matches_brute_force(seed, method):
    test_limit_matches_brute_force(seed, method)


def test_default_limit_keeps_the_ties_if_the_fits_are_in_different_basins():
    limit = hm.upper_limit(
        build_model(generate_spec(11)), hm.CLs(hm.Auto(1000)), expected=False, seed=1
    )
    assert limit.observed == approx(REFERENCES[11]["cls"][0], rel=RELATIVE_TOLERANCE)


@pytest.mark.parametrize("seed", [11, 57, 105, 123, 203], ids="seed{:03}".format)
def test_bayesian_limit_of_two_modes_matches_brute_force(seed):
    limit = hm.upper_limit(build_model(generate_spec(seed)), "bayes", seed=seed)
    assert limit.observed == approx(REFERENCES[seed]["bayes"][0], abs=4 * limit.error)


def test_stored_references_belong_to_the_generated_models():
    observed = [generate_spec(seed)["observed"] for seed in range(MODEL_COUNT)]
    assert [reference["observed"] for reference in REFERENCES] == observed
    assert np.mean([reference["mode_count"] > 1 for reference in REFERENCES]) > 0.25


@pytest.mark.parametrize("seed", [6, 11, 12])
def test_stored_reference_is_reproduced(seed):
    stored, recomputed = REFERENCES[seed], compute_reference(seed)
    assert recomputed["mode_count"] == stored["mode_count"]
    for method in ("cls", "cls-toys", "bayes"):
        value, error = stored[method]
        assert recomputed[method][0] == approx(value, abs=4 * error + 1e-4)


def test_reference_limits_of_the_two_mode_model():
    limit, _ = brute_force.compute_cls_limits(TWO_MODE_SPEC, precision=0.005)
    assert limit.value == approx(5.53, abs=3 * np.hypot(limit.error, 0.03))
    assert brute_force.compute_bayesian_limit(TWO_MODE_SPEC) == approx(4.911, abs=0.002)
    assert brute_force.count_modes(TWO_MODE_SPEC, [0, 2]) == 2


def test_reference_cls_of_the_two_mode_model():
    grid = brute_force.build_fit_grid(brute_force.build_likelihood(TWO_MODE_SPEC), resolution=1)
    hypotheses = np.array([grid.fit_observed([mu])[1] for mu in (0, 6, 6.5)])
    rng = np.random.default_rng(0)
    tail_weights = brute_force.simulate_tail_weights(grid, hypotheses, 2, 20_000, 1, rng)
    cls = brute_force.compute_cls_curves(tail_weights, rng)[:, 0]
    assert cls[0] == approx(0.022, abs=3 * cls.std() + 0.0005)


def test_reference_default_ignores_a_negligible_systematic():
    signal = {"yields": [1], "factor": "mu", "normsys": {"efficiency": (0.999, 0.999)}}
    spec = {"observed": [1], "samples": [signal, {"yields": [0.1]}]}
    exact = optimize.brentq(
        lambda mu: stats.poisson.cdf(1, mu + 0.1) / stats.poisson.cdf(1, 0.1) - 0.05, 1, 10
    )
    convention, fixed_alphas = brute_force.compute_cls_limits(spec, precision=0.007)
    assert fixed_alphas.value == approx(exact, abs=3 * fixed_alphas.error)
    assert convention.value < 0.8 * exact
    assert brute_force.compute_bayesian_limit(spec) == approx(exact, rel=0.002)
