from dataclasses import dataclass

import pytest
from pytest import approx

import hepmodels as hm
from hepmodels.model.modifiers import Modifier
from hepmodels.model.priors import Prior


def make_model(*modifiers):
    signal = hm.Sample("signal", [5], [hm.NormFactor("mu")])
    return hm.Model(hm.Channel("SR", [30], [signal, hm.Sample("top", [10], modifiers)]))


def make_subclass(base, **attributes):
    return type("Custom", (base,), attributes)


def declare_prior(prior):
    return make_model().with_priors(mu=prior)


def declare_constraint(constraint):
    return make_model(hm.NormFactor("k", constraint=constraint))


@pytest.mark.parametrize(
    ("base", "declare"),
    [
        (hm.NormFactor, lambda cls: make_model(cls("k"))),
        (hm.Lumi, lambda cls: make_model(cls(0.1))),
        (hm.NormSys, lambda cls: make_model(cls("k", up=1.2, down=0.9))),
        (hm.HistoSys, lambda cls: make_model(cls("k", up=[12], down=[9]))),
        (hm.ShapeFactor, lambda cls: make_model(cls("k"))),
        (hm.ShapeSys, lambda cls: make_model(cls("k", [2]))),
        (hm.StatError, lambda cls: make_model(cls([2]))),
        (hm.AdditiveStatError, lambda cls: make_model(cls([2]))),
        (hm.Formula, lambda cls: make_model(cls("c * mu", constants={"c": 2}))),
        (hm.Density, lambda cls: make_model(cls("exp(-x)", [0, 1]))),
        (hm.Parameter, lambda cls: make_model(hm.Formula("k", [cls("k")]))),
        (hm.GaussianConstraint, lambda cls: declare_constraint(cls(1, 0.1))),
        (hm.PoissonConstraint, lambda cls: declare_constraint(cls(4, tau=4))),
        (hm.NormalCountConstraint, lambda cls: declare_constraint(cls(4, tau=4))),
        (hm.Uniform, lambda cls: declare_prior(cls(0, 5))),
        (hm.Flat, lambda cls: declare_prior(cls())),
    ],
)
def test_subclass_is_equivalent_to_its_base(base, declare, tmp_path):
    model = declare(make_subclass(base))
    assert model == declare(base)
    hm.save(model, tmp_path / "model.toml")
    assert hm.load(tmp_path / "model.toml") == model


def test_fit_applies_a_subclass_with_defaults():
    @dataclass(frozen=True, eq=False, kw_only=True)
    class Doubling(hm.NormSys):
        up: float = 2
        down: float = 0.5
        source: str = "theory"

    model = make_model(Doubling("k")).fix(k=1)
    assert hm.fit(model).values["mu"] == approx((30 - 2 * 10) / 5, rel=1e-4)


@pytest.mark.parametrize(
    ("base", "attribute", "declare"),
    [
        (hm.NormSys, "compute_factor", lambda cls: make_model(cls("k", up=2, down=0.5))),
        (hm.HistoSys, "shift", lambda cls: make_model(cls("k", up=[12], down=[9]))),
        (hm.NormFactor, "compute_factor", lambda cls: hm.Formula("k", [cls("k")])),
        (hm.GaussianConstraint, "scale", lambda cls: declare_constraint(cls(1, 0.1))),
        (hm.Flat, "coefficients", lambda cls: declare_prior(cls())),
        (hm.Sample, "expected", lambda cls: hm.Channel("SR", [1], [cls("top", [1])])),
        (hm.Channel, "expected", lambda cls: hm.Model(cls("SR", [1], [hm.Sample("top", [1])]))),
    ],
)
def test_overridden_behavior_is_an_error(base, attribute, declare):
    with pytest.raises(hm.ModelError, match=f"Custom overrides {base.__name__}.{attribute}"):
        declare(make_subclass(base, **{attribute: lambda *arguments: 2.0}))


@pytest.mark.parametrize(("base", "declare"), [(Modifier, make_model), (Prior, declare_prior)])
def test_unknown_subclass_is_an_error(base, declare):
    with pytest.raises(hm.ModelError, match="Custom must be a subclass of exactly one of"):
        declare(make_subclass(base, name="k")())
