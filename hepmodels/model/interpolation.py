"""Interpolation and extrapolation of a systematic from its variations at alpha = -1 and +1."""

import numpy as np

from hepmodels.utils.typing import Floats

_POWERS = np.arange(1, 7)
_AT_PLUS_ONE = np.array([_POWERS**0, _POWERS, _POWERS * (_POWERS - 1)], dtype=float)
_AT_MINUS_ONE = _AT_PLUS_ONE * (-1.0) ** (_POWERS - np.arange(3)[:, None])
_BOUNDARY_INVERSE = np.linalg.inv(np.vstack([_AT_PLUS_ONE, _AT_MINUS_ONE])).T.copy()


def compute_smooth_abs[Alpha: (float, Floats)](alpha: Alpha, width: float = 1.0) -> Alpha:
    """Compute |alpha|, smoothed within +-`width` to have a continuous second derivative."""
    inside = alpha * (abs(alpha) < width)
    square = (inside / width) ** 2
    return abs(alpha - inside) + width * square * (15 - 10 * square + 3 * square**2) / 8


def compute_code4_coefficients(up: Floats, down: Floats) -> Floats:
    """Compute the coefficients of alpha^1 to alpha^6 in HistFactory's interpolation code 4.

    There is one row for each element of `up` and `down`. The polynomial is 1 at 0, and matches
    up^alpha at +1 and down^-alpha at -1 in value, first derivative and second derivative.
    """
    log_up, log_down = np.log(up), np.log(down)
    at_plus_one = [up - 1, up * log_up, up * log_up**2]
    at_minus_one = [down - 1, -down * log_down, down * log_down**2]
    return np.dot(np.array(at_plus_one + at_minus_one).T, _BOUNDARY_INVERSE)  # type: ignore[no-any-return]
