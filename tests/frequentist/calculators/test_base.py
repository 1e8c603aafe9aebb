"""The contract of `Calculator`, for every calculator and each statistic that it supports."""

import pytest
from scipy import stats

import hepmodels as hm
from hepmodels.api.methods import CALCULATORS
from hepmodels.frequentist import statistics
from hepmodels.frequentist.calculators.base import Calculator, InversionRequest
from hepmodels.frequentist.statistics import CLS, LOWER_TAIL, UNIFIED, UPPER_TAIL
from hepmodels.inference.context import InferenceContext

MODEL = hm.Counting(40, 20, signal=2)
STATISTICS_BY_SIDE = {
    "cls-limit": {+1: CLS},
    "upper-limit": {+1: LOWER_TAIL},
    "lower-limit": {-1: UPPER_TAIL},
    "central-interval": {-1: UPPER_TAIL, +1: LOWER_TAIL},
    "unified-interval": {-1: UNIFIED, +1: UNIFIED},
}
CASES = [
    pytest.param(calculator, InversionRequest(by_side, 0.9), id=f"{name}-{quantity}")
    for name, calculator in CALCULATORS.items()
    for quantity, by_side in STATISTICS_BY_SIDE.items()
    if all(map(calculator.supports_statistic, by_side.values()))
]


@pytest.mark.parametrize(("calculator", "inversion"), CASES)
def test_the_pvalue_crosses_the_level_at_each_endpoint(calculator, inversion):
    context = InferenceContext(MODEL)
    endpoints = calculator.find_endpoints(context, inversion)
    assert endpoints.values.keys() == inversion.statistics.keys()
    for side, statistic in inversion.statistics.items():
        inside, outside = (
            calculator.compute_pvalue(context, statistic, endpoints.values[side] + side * offset)
            for offset in (-0.5, 0.5)  # One signal event.
        )
        assert inside.pvalue > inversion.level > outside.pvalue


@pytest.mark.parametrize(
    ("calculator", "tolerance"), [(hm.Exact(), 1e-9), (hm.Hybrid(), 1e-5), (hm.Toys(), 0.04)]
)
def test_a_lower_limit_is_garwoods(calculator, tolerance):
    inversion = InversionRequest({-1: UPPER_TAIL}, 0.9)
    endpoints = calculator.find_endpoints(InferenceContext(MODEL), inversion)
    expected = (stats.chi2.ppf(0.1, 80) / 2 - 20) / 2
    assert endpoints.values[-1] == pytest.approx(expected, rel=tolerance)


def test_a_new_construction_requires_no_change_to_the_calculators():
    q_mu = statistics.TestStatistic("q_mu", 1, 0, "bounded")

    class OneSided(hm.Neyman):
        limit_statistics = {+1: q_mu}  # noqa: RUF012

    expected = (stats.chi2.ppf(0.95, 82) / 2 - 20) / 2
    assert hm.upper_limit(MODEL, OneSided()).observed == pytest.approx(expected, rel=1e-3)
    with pytest.raises(hm.MethodError, match="has no q_mu"):
        OneSided(hm.RStar())


def test_a_wrapper_of_two_methods_serves_all_constructions():
    class Wrapper(Calculator):
        label = "wrapper"

        def compute_pvalue(self, context, statistic, value):
            return hm.Exact().compute_pvalue(context, statistic, value)

        def find_endpoints(self, context, request):
            return hm.Exact().find_endpoints(context, request)

    for construction in hm.CLs, hm.Neyman, hm.FeldmanCousins:
        wrapped, direct = (
            hm.upper_limit(MODEL, construction(calculator), expected=True)
            for calculator in (Wrapper(), hm.Exact())
        )
        assert (wrapped.observed, wrapped.expected) == (direct.observed, direct.expected)
    assert hm.significance(MODEL, Wrapper()).pvalue == pytest.approx(stats.poisson.sf(39, 20))
