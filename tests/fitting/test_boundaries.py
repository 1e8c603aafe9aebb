"""Errors and notes of fits at a bound, or with a yield near 0."""

import numpy as np
import pytest
from pytest import approx

import hepmodels as hm

MU, K = hm.NormFactor("mu"), hm.NormFactor("k")


def build_sideband_model(observed, signal, background, sizes=(0.05,)):
    systematics = [
        hm.NormSys(f"e{index}", up=1 + size, down=1 / (1 + size))
        for index, size in enumerate(sizes)
    ]
    samples = [hm.Sample("s", signal, [MU, *systematics]), hm.Sample("b", background, [K])]
    sideband = hm.Channel("sideband", [12], [hm.Sample("b", [2.4], [K])])
    return hm.Model([hm.Channel("SR", observed, samples), sideband])


def test_an_efficiency_has_the_error_of_its_constraint_if_the_signal_is_zero():
    model = build_sideband_model([0, 1, 0], [3.4, 0.0095, 0.1], [0.05, 0.01, 0.01])
    fit = hm.fit(model, minos=["mu", "k"])
    assert fit.on_boundary == ("mu",)
    assert fit.errors["e0"] == approx(1)
    assert fit.errors["k"] == approx(13**0.5 / 2.47, rel=1e-3)
    assert fit.errors["mu"] == approx(fit.minos["mu"][1], rel=0.02)
    assert hm.pulls(model)["e0"].constraint == approx(1)
    assert hm.correlations(model).matrix == approx(fit.correlation)


@pytest.mark.parametrize("seed", range(20))
def test_errors_at_a_bound_agree_with_minos(seed):
    rng = np.random.default_rng(seed)
    signal, background = 10 ** rng.uniform([[0], [-2]], [[1], [-1]], (2, 3))
    signal[1] *= 1e-3
    model = build_sideband_model([0, 1, 0], signal, background, rng.uniform(0.02, 1, 3))
    fit = hm.fit(model, minos=["e0", "k"])
    assert fit.on_boundary == ("mu",)
    for name, (down, up) in fit.minos.items():
        assert fit.errors[name] == approx((up - down) / 2, rel=0.02)
    assert max(fit.errors[f"e{index}"] for index in range(3)) == approx(1)


def test_a_per_bin_error_does_not_exceed_its_constraint_at_a_bound():
    signal = hm.Sample("s", [3.4, 0.01], [MU, hm.ShapeSys("shape", [1.7, 0.005])])
    fit = hm.fit(hm.Model(hm.Channel("SR", [0, 1], [signal, hm.Sample("b", [0.3, 0.1])])))
    assert [fit.errors["shape[0]"], fit.errors["shape[1]"]] == approx([0.5, 0.5])


@pytest.mark.parametrize("tiny", [1e-7, 1e-8, 1e-12])
def test_a_small_yield_is_not_a_boundary(tiny):
    model = build_sideband_model([0, 1, 0], [3.4, 0.05, tiny], [0.05, 0.01, tiny])
    fit = hm.fit(model)
    assert fit.on_boundary == ("mu",)
    assert (fit.values["k"], fit.errors["k"]) == approx((13 / 2.46, 13**0.5 / 2.46), rel=0.01)
    assert "zero_yield" not in {note.code for note in hm.pulls(model).notes}


@pytest.mark.parametrize("scale", [1, 1e-4, 1e-7])
def test_a_yield_that_stops_the_fit_is_a_boundary(scale):
    samples = [hm.Sample("s", [5 * scale, 1], [MU]), hm.Sample("b", [scale, 10])]
    model = hm.Model(hm.Channel("SR", [0, 5], samples)).with_parameters(mu={"bounds": (-5, 5)})
    fit = hm.fit(model)
    assert (fit.values["mu"], fit.on_boundary) == (approx(-0.2, abs=3e-3), ("mu",))


def test_the_note_counts_the_undetermined_parameters_that_it_omits():
    twins = [hm.Sample(f"s{index}", [1], [hm.NormFactor(f"k{index}")]) for index in range(12)]
    fit = hm.fit(hm.Model(hm.Channel("SR", [30], [hm.Sample("s", [1], [MU]), *twins])))
    assert fit.notes[-1].endswith("and 8 more")
    assert [row["state"] for row in fit.records()] == ["undetermined"] * 13
