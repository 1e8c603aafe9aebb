import copy
import pickle
from fractions import Fraction

import numpy as np
import pytest
from pytest import approx

import hepmodels as hm
from hepmodels.model.single_bin import as_single_bin
from tests.support.random_models import make_random_model

MU = hm.NormFactor("mu")


def make_model(yields, *modifiers, observed=None):
    samples = [hm.Sample("signal", np.ones(len(yields)), [MU]), hm.Sample("top", yields, modifiers)]
    return hm.Model(
        [hm.Channel("SR", np.ones(len(yields)) if observed is None else observed, samples)]
    )


@pytest.mark.parametrize(
    ("alpha", "normsys", "histosys"),
    [(-2, 6.4, 6), (-0.5, 8.92275838, 8.94824219), (0.5, 11.38282599, 11.44824219), (2, 16.9, 16)],
)
def test_interpolations_match_histfactory(alpha, normsys, histosys):
    normsys_model = make_model([10], hm.NormSys("a", up=1.3, down=0.8))
    histosys_model = make_model([10], hm.HistoSys("a", up=[13], down=[8]))
    assert normsys_model.expected(mu=0, a=alpha)["SR"] == approx([normsys], abs=1e-8)
    assert histosys_model.expected(mu=0, a=alpha)["SR"] == approx([histosys], abs=1e-8)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: hm.NormSys("jes", up=2, down=0), "modifier 'jes': 'down' must be positive"),
        (lambda: hm.Sample("top", [1, np.nan]), "sample 'top': 'yields' .* bin 1 is nan"),
        (lambda: hm.Sample("top", ["1"]), "sample 'top': 'yields' must be numbers"),
        (lambda: hm.Sample("top", [[1, 2]]), "flat list"),
        (lambda: hm.Sample("top", [1], [MU, MU]), "sample 'top', modifier 'mu': given twice"),
        (lambda: hm.Sample("top", [1], ["mu"]), "must be Modifier objects"),
        (lambda: make_model([1], observed=[1, 2]), "channel 'SR', sample 'signal'"),
        (lambda: make_model([1], observed=[-1]), "channel 'SR': 'observed' must not be neg"),
        (
            lambda: make_model([1, 2, 3], hm.HistoSys("jes", up=[1, 2], down=[1, 2, 3])),
            "channel 'SR', sample 'top', modifier 'jes': 'up' has 2 bins, the channel has 3",
        ),
        (
            lambda: make_model([1], hm.NormSys("mu", up=1.1, down=0.9)),
            "sample 'top', modifier 'mu': equal names denote one parameter",
        ),
        (lambda: make_model([1], hm.NormFactor("mu", init=2)), "declared differently"),
        (lambda: hm.NormFactor("k", init=-1), "'k': -1 lies outside its bounds"),
        (lambda: hm.StatError([1], constraint="normal"), "no constraint 'normal'"),
        (lambda: hm.Model(make_model([1]).channels, poi="nu"), "did you mean 'mu'"),
        (lambda: hm.Model(2 * make_model([1]).channels), "channel 'SR': given twice"),
        (lambda: hm.Model([]), "at least one channel"),
        (lambda: hm.OnOff(1, 1), "either tau, or alpha"),
        (lambda: hm.OnOff(1, 1, tau=1, alpha=1), "either tau, or alpha"),
        (lambda: hm.OnOff(-1, 1, tau=1), "'n_on' must not be negative"),
        (lambda: hm.Counting([1, 2], 1), "'observed' must be a number"),
        (lambda: hm.Binned([1], [1], [1], control_observed=[1]), "needs both"),
        (lambda: hm.Binned([1], [1], [1], shape="free"), "needs a control region"),
        (lambda: hm.Counting(1, 1).fix(nu=0), "no parameter 'nu'; did you mean 'mu'"),
        (lambda: hm.Counting(1, 1).fix(mu=-1), "outside its bounds"),
        (lambda: hm.Counting(1, 1).with_observed(RS=[1]), "no channel 'RS'"),
        (lambda: hm.Counting(1, 1).with_observed(SR=[1, 2]), "has 2 bins, the channel has 1"),
        (lambda: hm.Binned(*np.ones((3, 100_001))), "the limit is 100,000"),
    ],
)
def test_invalid_declarations_raise_with_location(declare, message):
    with pytest.raises(hm.ModelError, match=message):
        declare()


def test_model_is_immutable():
    yields = np.array([3.0, 4.0])
    model = make_model(yields)
    yields[0] = 100
    for clone in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert clone == model
        assert clone.channels[0].samples[1].yields.tolist() == [3, 4]
        with pytest.raises(ValueError, match="read-only"):
            clone.channels[0].observed[0] = 1
    with pytest.raises(AttributeError):
        model.pois = ("other",)
    with pytest.raises(TypeError):
        model.parameters["mu"] = None
    assert len({model, model.fix(mu=1), model.with_observed(SR=[1, 2]), make_model([3, 4])}) == 3
    assert not model.parameters["mu"].fixed


@pytest.mark.parametrize("values", [(1, 2), range(1, 3), np.array([1, 2], "f4"), [Fraction(1), 2]])
def test_yields_accept_any_array_like(values):
    assert hm.Sample("top", values) == hm.Sample("top", [1.0, 2.0])


def test_histograms_give_contents_and_errors(tmp_path):
    hist, uproot = pytest.importorskip("hist"), pytest.importorskip("uproot")
    weighted = hist.Hist.new.Reg(2, 0, 2).Weight().fill([-1, 0.5, 1.5, 1.5], weight=[9, 2, 3, 4])
    with uproot.recreate(tmp_path / "h.root") as file:
        file["h"] = weighted
    with uproot.open(tmp_path / "h.root") as file:
        for histogram in (weighted, file["h"]):
            assert hm.Sample("top", histogram).yields.tolist() == [2, 7]
            assert hm.StatError(histogram).errors.tolist() == [2, 5]


def test_mc_error_on_an_empty_bin_is_fixed_and_shown():
    model = make_model([0, 1], hm.StatError([0.1, 0.1]))
    assert model.parameters["staterror_SR[1]"].constraint.sigma == approx(0.1)
    assert model.parameters["staterror_SR[0]"].fixed
    assert "fixed" in next(line for line in repr(model).splitlines() if "staterror_SR[0]" in line)


def test_mc_error_on_a_negative_sample_is_not_fixed():
    samples = [
        hm.Sample("interference", [-50], [hm.StatError([10])]),
        hm.Sample("rest", [500], [MU]),
    ]
    gamma = hm.Model([hm.Channel("SR", [450], samples)]).parameters["staterror_SR[0]"]
    assert (gamma.constraint.sigma, gamma.fixed) == (approx(0.2), False)


def test_samples_pool_their_mc_errors_under_either_constraint():
    for family, expected in [
        ("gaussian", hm.GaussianConstraint(1, 0.25)),
        ("poisson", hm.PoissonConstraint(16, tau=16)),
    ]:
        samples = [
            hm.Sample("a", [8], [MU, hm.StatError([3], constraint=family)]),
            hm.Sample("b", [12], [hm.StatError([4], constraint=family)]),
        ]
        model = hm.Model([hm.Channel("SR", [20], samples)])
        assert model.parameters["staterror_SR[0]"].constraint == expected


def test_asimov_data_are_not_rounded_and_include_auxiliary_data():
    on_off = hm.OnOff.from_background(n_on=150, background=50, error=7, signal=25)
    assert on_off.asimov(mu=1).observed["off"] == approx([51.0204], abs=1e-4)
    model = make_random_model(1)
    fit = hm.fit(model.asimov({"sys0": 0.7}, mu=1.3, fakes_c0=1.1))
    assert [fit.values[name] for name in ("mu", "sys0", "fakes_c0[0]", "k")] == approx(
        [1.3, 0.7, 1.1, 1]
    )
    assert fit.deviance == approx(0, abs=1e-9)


def test_the_repr_shows_yields_and_constraints_and_escapes_names():
    model = make_model([28.5], hm.NormSys("<b>jes", up=1.1, down=0.9))
    assert all(text in repr(model) for text in ("28.5", "<b>jes", "Gaussian 0 +- 1"))
    assert "&lt;b&gt;jes" in model._repr_html_()
    assert "<b>jes" not in model._repr_html_()


def test_single_bin_form_is_detected_from_structure():
    on_off = hm.OnOff(17, 40, alpha=0.1)
    assert as_single_bin(hm.Model(on_off.channels)).as_on_off() == approx((40, 10))
    assert as_single_bin(on_off.fix(b=3)).known_background == 3
    assert as_single_bin(make_model([4], hm.ShapeSys("mc", [1]))).as_on_off() == approx((16, 4))
    systematic = make_model([4], hm.NormSys("a", up=1.5, down=0.5))
    assert as_single_bin(systematic) is None
    assert as_single_bin(systematic.fix(a=1)).known_background == approx(6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.uint8])
def test_narrow_numpy_scalars_are_converted_to_float(dtype):
    assert hm.OnOff(dtype(3), dtype(4), tau=dtype(2)) == hm.OnOff(3, 4, tau=2)
    narrow = hm.Counting(dtype(3), dtype(2), signal=dtype(3), signal_error=dtype(1))
    assert narrow == hm.Counting(3, 2, signal=3, signal_error=1)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda model: model.asimov(1), "by name"),
        (lambda model: model.asimov(0), "by name"),
        (lambda model: model.with_observed(np.array([1, 2])), "by name"),
        (lambda model: model.fix(["mu"]), "by name"),
        (lambda model: model.with_parameters(mu={"bounds": (2, 5)}), "give an 'init'"),
        (lambda _: hm.OnOff.from_background(1, 1, 1e-200), "'error'"),
    ],
)
def test_invalid_arguments_of_model_methods_raise(declare, message):
    with pytest.raises(hm.ModelError, match=message):
        declare(hm.Binned([1, 2], [1, 1], [1, 2]))
