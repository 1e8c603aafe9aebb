"""Log-space quadrature, against closed forms."""

import numpy as np
import pytest
from scipy import special

from hepmodels.numerics.integration import compute_log_integral


def test_gamma_integrals_with_singularities_and_beyond_overflow():
    shapes = np.array([0.1, 0.5, 1, 7.3, 400, 1e5])
    actual = compute_log_integral(lambda a, x: (a - 1) * np.log(x) - x, shapes, 0.0, 1e6)
    assert actual == pytest.approx(special.gammaln(shapes), rel=1e-10, abs=1e-8)


@pytest.mark.parametrize("width", [1e-7, 1e-3, 0.05])
def test_a_narrow_peak_is_located(width):
    centres = np.array([0.4123, 0.5, 0.6])
    actual = compute_log_integral(
        lambda centre, x: -(((x - centre) / width) ** 2) / 2, centres, 0.0, 1.0, is_bounded=True
    )
    assert actual == pytest.approx(np.log(width * np.sqrt(2 * np.pi)), abs=1e-8)


def test_an_empty_range_has_a_zero_integral():
    actual = compute_log_integral(lambda a, x: a * x, np.ones(2), np.array([1.0, 0.0]), 1.0)
    assert actual == pytest.approx([-np.inf, np.log(np.e - 1)])
