"""r* and its alternatives against toys, for asymmetric systematics. `-m study -s` prints tables."""

from contextlib import suppress

import numpy as np
import pytest

import hepmodels as hm
from hepmodels.fitting.local import find_local_minimum
from hepmodels.frequentist.calculators.rstar.calculator import GeneralRStar
from hepmodels.frequentist.calculators.rstar.continuity_correction import (
    apply_continuity_correction,
)
from hepmodels.frequentist.calculators.rstar.correction import RStarCorrection
from hepmodels.inference.context import InferenceContext
from tests.support.asymmetric_models import make_asymmetric_model
from tests.support.references import get_data_path
from tests.support.toy_significance import compute_toy_z

SEEDS = {"selection": [*range(141), *range(1000, 1150)], "validation": range(2000, 2120)}
"""The method and the criterion of its note were selected on the first set alone."""
METHODS = "r", "pointwise", "dropped", "capped", "rstar"
MAX_PUBLISHED_EXCESS = 0.25
"""A regression bound: on the displaced leptons, whose bins are all empty, r* is worse by 0.2."""
PUBLISHED_FILES = [
    "histfactory/atlas_sbottom_A_1300_205_60.json",
    "histfactory/atlas_sbottom_B_1400_550_60.json",
    "histfactory/atlas_sbottom_C_1600_850_60.json",
    "histfactory/atlas_3L_eRJR_300_100.json",
    "histfactory/atlas_displaced_leptons.json",
    "histfactory/atlas_1Lbb_750_100.json",
    "datacards/counting/realistic-counting-experiment.txt",
    "datacards/counting/realistic-multi-channel.txt",
    "datacards/CAT23001/datacard-2-template-analysis.txt",
    "datacards/CAT23001/datacard-5-multi-signal.txt",
    "datacards/hwwc.170/comb_hww_cnt.txt",
    "datacards/shapes/simple-shapes-TH1.txt",
]


def compute_alternative_shifts(profile, value):
    """Compute r* - r with the curvature at the fits, without it, and with it capped at 0.25."""
    likelihood, index = profile.likelihood, profile.index
    data = apply_continuity_correction(likelihood, index)
    guess = np.clip(profile.best.theta, likelihood.bounds.lower, likelihood.bounds.upper)
    best = find_local_minimum(likelihood, data, profile.best.theta, profile.bounds, guess=guess)
    correction = RStarCorrection(likelihood, data, profile.bounds, index, best)
    fit = correction.fit_conditional(profile.fit_at(value).theta)
    r, q = correction.compute_terms(fit)
    curvature = correction.compute_curvature_term(best) - correction.compute_curvature_term(fit)
    dropped = (np.log(q / r if q * r > 0 else np.nan) - curvature) / r
    return {
        "pointwise": dropped + curvature / r,
        "dropped": dropped,
        "capped": dropped + np.clip(curvature / r, -0.25, 0.25),
    }


def compare_with_toys(model, is_discovery, toy_count=1000):
    """Test mu = 0, or the first-order 95% limit. A method that raises MethodError gives NaN."""
    curve = GeneralRStar(InferenceContext(model))
    value = 0.0 if is_discovery else curve.profile.find_endpoint(1.645, +1)
    row = dict.fromkeys([*METHODS, "toys"], np.nan)
    if value is None:  # The data exclude no value.
        return row
    row["r"] = curve.compute_signed_root(value)
    row["toys"], row["toy_error"] = compute_toy_z(curve.profile, value, toy_count)
    with suppress(hm.MethodError):
        row["rstar"] = curve.compute_upper_tail_z(value)
    with suppress(hm.MethodError, hm.ConvergenceError):
        shifts = compute_alternative_shifts(curve.profile, value)
        row |= {name: row["r"] + shift for name, shift in shifts.items()}
    codes = [note.code for note in curve.build_notes()]
    return row | {
        "has_note": "correction_uncertain" in codes,
        "is_large": "correction_large" in codes,
    }


def compare_random_models(seeds, toy_count=1000):
    """Return a column for each key of `compare_with_toys`, with the methods minus the toys' Z."""
    rows = []
    for seed in seeds:
        model = make_asymmetric_model(seed, signal_sigmas=0 if seed % 2 else 3.5)
        rows.append(compare_with_toys(model, seed % 2 == 0, toy_count))
    rows = [row for row in rows if np.isfinite(row["toys"] + row["rstar"])]
    print(f"\n{len(rows)} of {len(seeds)} models have both r* and toys")
    table = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return table | {name: abs(table[name] - table["toys"]) for name in METHODS}


def test_rstar_is_closer_to_toys_than_r_on_small_models():
    table = compare_random_models(range(2000, 2004), toy_count=400)
    assert table["rstar"].mean() < table["r"].mean() / 2


@pytest.mark.study
@pytest.mark.parametrize("set_name", SEEDS)
def test_rstar_is_closest_to_toys_on_random_models(set_name):
    table = compare_random_models(SEEDS[set_name])
    margin, has_note = 2 * table["toy_error"], table["has_note"]
    for name in METHODS:
        errors = table[name]
        median, high, maximum = np.nanquantile(errors, [0.5, 0.9, 1])
        print(
            f"{name}: mean {np.nanmean(errors):.2f}, median {median:.2f}, 90% {high:.2f}, "
            f"maximum {maximum:.2f}; worse than r in {(errors > table['r'] + margin).sum()}"
        )
    is_no_closer, is_worse = table["rstar"] >= table["r"], table["rstar"] > table["r"] + margin
    for label, mask in (
        ("uncertain", has_note),
        ("not uncertain", ~has_note),
        ("large", table["is_large"]),
    ):
        print(
            f"{mask.sum()} {label}: r* is no closer than r in {is_no_closer[mask].sum()} "
            f"and worse in {is_worse[mask].sum()}; "
            f"mean r {table['r'][mask].mean():.2f}, r* {table['rstar'][mask].mean():.2f}"
        )
    assert table["rstar"].mean() < min(np.nanmean(table[name]) for name in METHODS[:-1])
    assert table["rstar"].mean() < table["r"].mean() / 2
    assert is_no_closer[has_note].mean() > is_no_closer[~has_note].mean()
    assert is_worse[~has_note].mean() < 0.05


@pytest.mark.study
@pytest.mark.parametrize("is_discovery", [True, False])
@pytest.mark.parametrize("file", PUBLISHED_FILES)
def test_rstar_is_about_as_close_as_r_or_closer_on_published_likelihoods(file, is_discovery):
    row = compare_with_toys(hm.load(get_data_path(file)), is_discovery)
    print(f"\n{file}:", ", ".join(f"{key} {value:.2f}" for key, value in row.items()))
    assert abs(row["rstar"] - row["toys"]) < abs(row["r"] - row["toys"]) + MAX_PUBLISHED_EXCESS
