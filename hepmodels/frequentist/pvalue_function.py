"""The p-value as a function of the POI, at third and at first order."""

import numpy as np
from scipy.special import ndtr

from hepmodels.frequentist.calculators.pvalue_curves import PValueCurve
from hepmodels.frequentist.calculators.rstar.calculator import RStar
from hepmodels.frequentist.calculators.single_bin.count_tails import build_mid_p_curve
from hepmodels.inference.context import InferenceContext
from hepmodels.results.hypothesis_tests import PValueFunction
from hepmodels.results.inference import SCAN_POINT_COUNT
from hepmodels.utils.parallel import create_progress_bar
from hepmodels.utils.typing import Floats


def compute_pvalue_function(context: InferenceContext, values: Floats | None) -> PValueFunction:
    curve = RStar().build_curve(context)
    grid = _get_default_values(curve) if values is None else values
    z_values = np.empty((2, len(grid)))
    with create_progress_bar("p-value function", len(grid), "values") as progress_bar:
        for index in np.argsort(abs(grid - curve.estimate)):  # Warm-start from a neighbour.
            value = context.validate_poi_value(grid[index], "values")
            z_values[:, index] = curve.compute_lower_tail_z(value), curve.compute_signed_root(value)
            progress_bar.update()
    curves = {"rstar": ndtr(z_values[0]), "asymptotic": ndtr(z_values[1])}
    if (one_bin := context.one_bin) and grid.min() >= (mid_p := build_mid_p_curve(one_bin)).lower:
        name = "mid-p" if one_bin.is_known_background else "mid-p, errors ignored"
        curves[name] = mid_p.compute_pvalues(grid)
    return PValueFunction(
        method="rstar", poi=context.poi, values=grid, curves=curves, notes=curve.build_notes()
    )


def _get_default_values(curve: PValueCurve) -> Floats:
    center = curve.clip_value(curve.estimate)
    lower, upper = (curve.clip_value(center + sigmas * curve.sigma) for sigmas in (-3, 4))
    return np.linspace(lower, upper, SCAN_POINT_COUNT)
