import pytest

import hepmodels as hm
from hepmodels.model.priors import PRIOR_TYPES, as_prior

PRIORS = [
    hm.Flat(),
    hm.Uniform(0, 10),
    hm.LogUniform(0.1, 100),
    hm.InverseSqrt(),
    hm.PowerLaw(-0.9),
    hm.Normal(1, 2),
    hm.HalfNormal(3),
    hm.LogNormal(0.5, 1),
    hm.Gamma(2, 0.5),
]
MODEL = hm.OnOff(3, 4, tau=2)


def test_every_prior_round_trips_through_to_dict():
    assert {type(prior) for prior in PRIORS} == set(PRIOR_TYPES.values())
    assert [as_prior(prior.to_dict()) for prior in PRIORS] == PRIORS


def test_priors_affect_model_equality_and_repr():
    model = MODEL.with_priors(mu=hm.Uniform(0, 10))
    assert model == MODEL.with_priors(mu={"kind": "uniform", "lower": 0.0, "upper": 10.0})
    assert model != MODEL.with_priors(mu="flat")
    assert "Uniform(lower=0.0, upper=10.0)" in repr(model)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"nu": "flat"}, "no parameter 'nu'; did you mean 'mu'"),
        ({"mu": "unifrom"}, "prior of 'mu': .*did you mean 'uniform'"),
        ({"mu": "uniform"}, "takes 'lower' and 'upper'"),
        ({"mu": {"lower": 0}}, "needs a 'kind'"),
        ({"mu": {"kind": "uniform", "lower": 2, "upper": 1}}, "must be below"),
        ({"mu": {"kind": "log-uniform", "lower": 0, "upper": 1}}, "'lower' must be positive"),
        ({"mu": {"kind": "power-law", "exponent": -1}}, "not integrable at 0"),
        ({"mu": {"kind": "normal", "mean": 0, "sigma": float("nan")}}, "must be finite"),
        ({"mu": 3.0}, "is not a prior"),
        (hm.Flat(), "must map parameter names"),
    ],
)
def test_invalid_priors_raise(priors, message):
    with pytest.raises(hm.ModelError, match=message):
        MODEL.with_priors(priors)
