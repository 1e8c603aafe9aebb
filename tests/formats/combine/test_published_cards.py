"""The datacards of Combine's documentation, against the results that it prints."""

import math

import pytest

import hepmodels as hm
from tests.support.references import get_data_path, list_public_datacards, load_public_datacard

REALISTIC = "counting/realistic-counting-experiment.txt"
MULTI_SIGNAL = "CAT23001/datacard-5-multi-signal.txt"
UNSUPPORTED = {
    "ci/template-analysis_shapeNInterp.txt": "shapeN is not supported",
    "longexercise/datacard_part3_DY_cr.txt": "no process is a signal",
    "longexercise/datacard_part3_ttbar_cr.txt": "no process is a signal",
    "longexercise/part4/200/combined.txt": "shapeU is not supported",
}


def load_card(name, **options):
    return hm.load(get_data_path("datacards", name), **options)


def assert_fit(model, **published):
    """Compare each value and error to 1% of itself or of the error, whichever is larger."""
    fit = hm.fit(model, minos=list(published))
    for name, (value, down, up) in published.items():
        actual = (fit.values[name], *fit.minos[name])
        assert actual == pytest.approx((value, down, up), rel=0.01, abs=0.01 * min(-down, up))


def test_every_card_is_listed_or_unsupported():
    directory = get_data_path("datacards")
    names = {path.relative_to(directory).as_posix() for path in directory.rglob("*.txt")}
    assert len(names) >= 28
    assert names == {*list_public_datacards(), *UNSUPPORTED}


@pytest.mark.parametrize("name", list_public_datacards())
def test_every_card_gives_a_fit_and_the_asymptotic_limit(name, tmp_path):
    model = load_public_datacard(name, tmp_path)
    fit, limit = hm.fit(model), hm.upper_limit(model, "cls-asymptotic")
    assert math.isfinite(fit.errors[model.poi])
    assert fit.values[model.poi] < limit.observed < math.inf
    assert 0 < limit.expected[-2] < limit.expected[0] < limit.expected[2] < math.inf


def test_limit_on_the_kink_of_a_clipped_template():
    limit = hm.upper_limit(load_card("hard/clipped_template.txt"), "cls-asymptotic")
    assert limit.observed == pytest.approx(2.0074, rel=1e-4)


@pytest.mark.parametrize(("name", "message"), UNSUPPORTED.items())
def test_unsupported_cards_are_rejected_with_the_cause(name, message):
    with pytest.raises(hm.ModelError, match=message):
        load_card(name, mass=200)


def test_the_asymptotic_limit_and_its_band():
    limit = hm.upper_limit(load_card(REALISTIC), "cls-asymptotic")
    assert limit.observed == pytest.approx(1.6281, rel=0.001)
    expected_band = [0.9550, 1.4292, 2.3236, 3.9793, 6.7382]
    assert list(limit.expected.values()) == pytest.approx(expected_band, rel=0.001)


def test_one_signal_strength_and_two():
    assert_fit(load_card(MULTI_SIGNAL), r=(1.4812, -0.5987, 0.6644))
    model = load_card(MULTI_SIGNAL, signals={"ggH*": "r_ggH", "qqH*": "r_qqH"})
    assert_fit(model, r_ggH=(0.882, -0.749, 0.795), r_qqH=(4.683, -2.746, 3.464))


def test_shapes_with_auto_mc_stats():
    model = load_card("ci/template-analysis_shapeInterp.txt", mass=200)
    assert_fit(model.with_parameters(r={"bounds": (-5, 5)}), r=(0.619, -0.601, 0.608))


def test_the_abcd_formula_predicts_the_background():
    assert hm.fit(load_card("CAT23001/datacard-4-abcd.txt")).values["r"] == pytest.approx(
        (16 - 50 * 100 / 500) / 3
    )


def test_csv_and_root_shapes_agree():
    from_root, from_csv = (load_card(f"shapes/simple-shapes-{kind}.txt") for kind in ("TH1", "df"))
    assert hm.fit(from_csv).values == pytest.approx(hm.fit(from_root).values, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "published", "error"),
    [(REALISTIC, 1.910, 0.039), ("CAT23001/datacard-2-template-analysis.txt", 0.3315, 0.014)],
)
def test_toy_limits(name, published, error):
    limit = hm.upper_limit(load_card(name), "cls-toys", expected=False)
    assert abs(limit.observed - published) < 3 * math.hypot(error, limit.error)


@pytest.mark.study
@pytest.mark.parametrize(
    ("name", "published", "error"),
    [
        ("counting/simple-counting-experiment.txt", 0.672292, 0),
        (REALISTIC, 2.204, 0.014),
        ("CAT23001/datacard-1-counting-experiment.txt", 2.229, 0.015),
    ],
)
def test_bayesian_limits(name, published, error):
    limit = hm.upper_limit(load_card(name), "bayes")
    assert abs(limit.observed - published) < 3 * math.hypot(error, limit.error)
