"""Limits from a tool that tests one POI value at a time, with few hypothesis tests."""

from statistics import NormalDist


def find_limits(compute_cls, poi_upper_bound, cl=0.95):
    """Find the mu at which each CLs curve of `compute_cls(mu)` equals 1 - cl.

    As a two-sided Z value, CLs is nearly linear in mu. So a secant step from a point within
    0.1 sigma finds the root to a few parts in 1,000, and all curves share their points.
    For a discontinuous curve the search converges to the discontinuity.
    """
    target_z, points = _to_sigmas(1 - cl), {}
    mu = poi_upper_bound / 3
    for _ in range(40):
        points[mu] = [_to_sigmas(cls) for cls in compute_cls(mu)]
        curves = [
            dict(zip(points, z_values, strict=True))
            for z_values in zip(*points.values(), strict=True)
        ]
        candidates = [
            min(_estimate_root(curve, target_z), poi_upper_bound)
            for curve in curves
            if min(abs(z - target_z) for z in curve.values()) > 0.1
        ]
        untested = [
            mu for mu in candidates if min(abs(mu / tested - 1) for tested in points) > 0.003
        ]
        if not untested:
            break
        mu = untested[0]
    return [_estimate_root(curve, target_z) for curve in curves]


def _to_sigmas(cls):
    return -NormalDist().inv_cdf(min(cls, 1) / 2) if cls > 1e-300 else 37.0


def _estimate_root(curve, target_z):
    """Take a secant step from the two points nearest `target_z`; bisect if outside the bracket."""
    curve = {0.0: 0.0} | curve
    a, b = sorted(curve, key=lambda mu: abs(curve[mu] - target_z))[:2]
    low = max(mu for mu in curve if curve[mu] < target_z)
    high = min((mu for mu in curve if curve[mu] >= target_z), default=10 * low)
    secant = a + (target_z - curve[a]) * (b - a) / (curve[b] - curve[a] or 1e-300)
    return secant if low < secant <= high else (low + high) / 2
