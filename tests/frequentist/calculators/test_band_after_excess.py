"""The toy band after a large excess, which pulls the nuisance differently at each tested value."""

import numpy as np
import pytest
from scipy.special import ndtr

import hepmodels as hm

BACKGROUND, SIGMA = 3.1, 0.9


def fit_background(count, datum, mu):
    """Return the background and -2 ln L of the conditional fit, in closed form."""
    linear = datum + mu - SIGMA**2
    mean = (linear + np.sqrt(linear**2 + 4 * count * SIGMA**2)) / 2
    return mean - mu, 2 * (mean - count * np.log(mean)) + ((mean - mu - datum) / SIGMA) ** 2


def draw_statistics(observed, true_mu, mu, toy_count):
    rng, background = np.random.default_rng(0), fit_background(observed, BACKGROUND, true_mu)[0]
    count = rng.poisson(true_mu + background, toy_count)
    datum = rng.normal(background, SIGMA, toy_count)
    estimate = np.clip(count - datum, 0, mu)
    return fit_background(count, datum, mu)[1] - fit_background(count, datum, estimate)[1]


def compute_plain_cls(observed, mu, sigma, toy_count=200_000):
    threshold = np.quantile(draw_statistics(observed, 0, mu, toy_count), ndtr(-sigma))
    return np.mean(draw_statistics(observed, mu, mu, toy_count) >= threshold) / ndtr(sigma)


@pytest.mark.parametrize(
    ("observed", "method", "max_error"),
    [
        (300, "cls", 0.02),
        (10_000, hm.CLs(hm.Toys(2000)), 0.1),
        pytest.param(1000, "cls", 0.02, marks=pytest.mark.study),
    ],
)
def test_the_band_agrees_with_plain_toys_within_its_errors(observed, method, max_error):
    limit = hm.upper_limit(hm.Counting(observed, BACKGROUND, background_error=SIGMA), method)
    assert limit.expected_errors[0] < max_error * limit.expected[0]
    for sigma in -1, 0, 1, 2:
        edge, margin = limit.expected[sigma], 3.5 * limit.expected_errors[sigma]
        assert compute_plain_cls(observed, edge - margin, sigma) > 0.05
        assert compute_plain_cls(observed, edge + margin, sigma) < 0.05
