"""Combining, renaming and pruning."""

import numpy as np
import pytest

import hepmodels as hm
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.formula_models import make_formula_model
from tests.support.random_models import draw_parameter_values, make_random_model


def compute_deviance(model, values):
    return Likelihood(model).compute_deviance(np.array([values[name] for name in model.parameters]))


def draw_values(model):
    return dict(zip(model.parameters, draw_parameter_values(model, 0), strict=True))


def make_model(name, *modifiers, **options):
    samples = [hm.Sample("s", [3], modifiers), hm.Sample("b", [10])]
    return hm.Model(hm.Channel(name, [12], samples), **options)


def test_deviances_add_and_a_shared_constraint_counts_once():
    lumi = hm.NormSys("lumi", up=1.1, down=0.9)
    first = make_model("A", hm.NormFactor("mu", 1, (0, 10)), lumi).with_observed(lumi=0.5)
    second = make_model("B", hm.NormFactor("mu", 2, (-5, 8)), lumi).with_observed(lumi=0.5)
    combined, values = hm.combine(first, second), {"mu": 1.3, "lumi": -0.2}
    assert combined.parameters["mu"] == hm.Parameter("mu", 1, (0, 8))
    separate = compute_deviance(first, values) + compute_deviance(second, values)
    assert compute_deviance(combined, values) == pytest.approx(separate - 0.7**2)


def test_labels_prefix_channel_names():
    first, second = hm.OnOff(n_on=5, n_off=9, tau=3), hm.OnOff(n_on=2, n_off=4, tau=5)
    with pytest.raises(hm.ModelError, match="label the models"):
        hm.combine(first, second)
    combined = hm.combine(ee=first, mm=hm.rename(second, parameters={"b": "b_mm"}))
    assert all(name.startswith(("ee_", "mm_")) for name in combined.observed)
    separate = compute_deviance(first, {"mu": 1, "b": 3}) + compute_deviance(
        second, {"mu": 1, "b": 2}
    )
    assert compute_deviance(combined, {"mu": 1, "b": 3, "b_mm": 2}) == pytest.approx(separate)


@pytest.mark.parametrize(
    "transform",
    [
        lambda model: model.fix(k=1),
        lambda model: model.with_parameters(k={"constraint": hm.GaussianConstraint(1, 0.1)}),
        lambda model: model.with_parameters(k={"init": 5, "bounds": (4, 6)}),
        lambda model: model.with_priors(k=hm.Uniform(0, 2)),
    ],
)
def test_conflicting_parameters_raise(transform):
    modifiers = hm.NormFactor("mu"), hm.NormFactor("k", 1, (0, 3))
    first = make_model("A", *modifiers, priors={"k": hm.Uniform(0, 3)})
    with pytest.raises(hm.ModelError, match="parameter 'k'"):
        hm.combine(first, transform(make_model("B", *modifiers)))


def test_renaming_preserves_the_likelihood():
    model = make_formula_model(0).asimov(sys1=0.3, staterror_c0=1.02).fix(fakes_c1=0.9)
    names = {"a": "b", "b": "a", "k": "c", "mu": "r-1", "lumi": "L", "fakes_c1": "fakes"}
    renamed = hm.rename(model, parameters=names, channels={"c0": "SR"}, samples={"w": "W"})
    assert renamed.poi == "r-1"
    assert renamed.parameters["fakes[0]"].fixed
    assert "staterror_SR[0]" in renamed.parameters
    theta = draw_parameter_values(model, 1)
    assert Likelihood(renamed).compute_deviance(theta) == pytest.approx(
        Likelihood(model).compute_deviance(theta), 1e-12
    )


def test_renaming_to_one_name_merges_parameters():
    one, two = hm.NormSys("one", up=1.1, down=0.9), hm.HistoSys("two", up=[4], down=[2])
    model = make_model("A", hm.NormFactor("mu"), one, two)
    merged = hm.rename(model, parameters={"two": "one"})
    assert list(merged.parameters) == ["mu", "one"]
    assert merged.expected(one=1)["A"] == pytest.approx([14.4])


def test_pruning_and_combining_are_inverse():
    model = make_random_model(3, channel_count=2).with_observed(sys1=0.4)
    with_signal = hm.prune(model, channels="c1")
    control = hm.prune(model.with_poi("k"), channels=["c0"])
    assert "mu" not in control.parameters
    values = draw_values(model)
    assert compute_deviance(hm.combine(with_signal, control, poi="mu"), values) == pytest.approx(
        compute_deviance(model, values)
    )


def test_pruning_modifiers_and_samples():
    model = make_random_model(3, channel_count=2)
    values = draw_values(model) | {"sys1": 0.0, "lumi": 1.0}
    assert compute_deviance(hm.prune(model, modifiers=["sys1", "lumi"]), values) == pytest.approx(
        compute_deviance(model, values)
    )
    assert "fakes_c0[0]" not in hm.prune(model, samples="fakes").parameters
    with pytest.raises(hm.ModelError, match="did you mean 'fakes'"):
        hm.prune(model, samples=["fake"])


@pytest.mark.parametrize(
    "transform",
    [
        hm.combine,
        lambda model: hm.rename(model, channels={"A": "B"}),
        lambda model: hm.prune(model, modifiers="lumi"),
        lambda model: hm.with_covariance(model, "b", [[2]]),
    ],
)
def test_groups_and_their_priors_are_preserved(transform):
    model = make_model("A", hm.NormFactor("mu"), hm.NormFactor("k"), hm.Lumi(0.1))
    result = transform(model.with_groups({"free": ["k"]}).with_priors(free=hm.HalfNormal(2)))
    assert (result.groups, result.priors) == ({"free": ("k",)}, {"free": hm.HalfNormal(2)})
