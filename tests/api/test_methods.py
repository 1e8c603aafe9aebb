"""The contract of `Method`, for every named method."""

import pytest

import hepmodels as hm
from hepmodels.api.methods import METHODS
from hepmodels.inference.context import InferenceContext

# The estimate is 100 +- 20, so all methods are close to the Gaussian limit.
MODEL = hm.Counting(400, 300)
NAMES = [name for name in METHODS if name != "bayes-mcmc"]


@pytest.mark.parametrize("name", NAMES)
def test_upper_limit(name):
    limit = METHODS[name].compute_upper_limit(InferenceContext(MODEL), 0.95, False)
    sigmas = 1.645 if limit.one_sided else 1.96
    assert limit.observed == pytest.approx(100 + 20 * sigmas, abs=4)
    assert limit.one_sided != name.startswith("fc")
    assert (limit.poi, limit.cl, limit.expected) == ("mu", 0.95, None)


@pytest.mark.parametrize("name", NAMES)
def test_interval(name):
    context = InferenceContext(MODEL)
    if name.startswith("cls"):
        with pytest.raises(hm.MethodError, match="only upper limits"):
            METHODS[name].compute_interval(context, 0.6827)
        return
    interval = METHODS[name].compute_interval(context, 0.6827)
    actual = interval.lower, interval.estimate, interval.upper
    assert actual == pytest.approx((80, 100, 120), abs=2)


@pytest.mark.parametrize("name", NAMES)
def test_region(name):
    first = hm.Sample("first", [1, 0], [hm.NormFactor("a")])
    second = hm.Sample("second", [0, 1], [hm.NormFactor("b")])
    model = hm.Model(hm.Channel("SR", [400, 900], [first, second]), poi=["a", "b"])
    if name not in ("profile", "fc", "fc-toys", "bayes", "bayes-exact"):
        with pytest.raises(hm.MethodError, match="gives no region"):
            METHODS[name].compute_region(InferenceContext(model), 0.6827, {})
        return
    region = METHODS[name].compute_region(InferenceContext(model), 0.6827, {})
    # The Gaussian contour is at 1.52 sigma.
    assert region.contains(400 + 1.3 * 20, 900)
    assert not region.contains(400, 900 + 1.8 * 30)
