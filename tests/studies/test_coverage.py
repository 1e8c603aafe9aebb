"""`hm.coverage` against reference test sizes and closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import hepmodels as hm
from hepmodels import onebin
from tests.support.references import load_reference

SIZES = load_reference("pp_size")["cases"]
METHODS = {
    "discovery": {"r": "asymptotic", "rstar": "rstar", "binomial": "exact", "mid_p": "mid-p"},
    "upper_limit": {"r": "profile", "rstar": "rstar"},
}


def test_reference_sizes_of_the_on_off_tests():
    for case in SIZES:
        mu, b, tau, alpha = (case["inputs"][key] for key in ("mu", "b", "tau", "alpha"))
        x, y = (np.arange(int(mean + 15 * mean**0.5 + 40)) for mean in (mu + b, tau * b))
        x, y = np.meshgrid(x, y)
        probability = stats.poisson.pmf(x, mu + b) * stats.poisson.pmf(y, tau * b)
        sign = 1 if case["inputs"]["test"] == "discovery" else -1
        roots = {
            "r": lambda: onebin.r_onoff(x, y, tau=tau, mu=mu),  # noqa: B023
            "rstar": lambda: onebin.rstar_onoff(x, y, tau=tau, mu=mu),  # noqa: B023
            "binomial": lambda: onebin.z_binomial(x, y, tau=tau),  # noqa: B023
            "mid_p": lambda: onebin.z_binomial(x, y, tau=tau, mid_p=True),  # noqa: B023
        }
        for name, size in case["value"].items():
            rejected = sign * roots[name]() >= stats.norm.isf(alpha)
            # The reference's own sums stop at about 1e-23, and give 0 for rarer rejections.
            assert probability[rejected].sum() == approx(size, rel=1e-3, abs=1e-23), (name, case)


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in SIZES
        if case["inputs"]["alpha"] == 0.05
        and case["inputs"]["b"] == 3
        and case["inputs"]["tau"] == 0.5
        and case["inputs"]["mu"] < 4
    ],
    ids=lambda case: f"{case['inputs']['test']}-{case['inputs']['mu']}",
)
def test_coverage_reproduces_the_reference_sizes(case):
    inputs = case["inputs"]
    question = "significance" if inputs["test"] == "discovery" else "limit"
    for name, size in case["value"].items():
        result = hm.coverage(
            hm.OnOff(1, 1, tau=inputs["tau"]),
            METHODS[inputs["test"]][name],
            inputs["mu"],
            question=question,
            nuisances={"b": inputs["b"]},
        )
        assert 1 - result.coverage == approx([size], rel=1e-3), name


def test_exact_methods_cover_and_the_asymptotic_one_does_not():
    model, values = hm.Counting(0, 0.5), np.linspace(0, 8, 33)
    assert hm.coverage(model, "cls", values).coverage.min() >= 0.95
    assert hm.coverage(model, "fc", values, question="interval").coverage.min() >= 0.6827
    asymptotic = hm.coverage(model, "cls-asymptotic", [2.25])
    assert asymptotic.coverage == approx([1 - np.exp(-2.75)], abs=1e-6)  # Only n = 0 excludes it.


def test_toys_agree_with_enumeration():
    model, values = hm.OnOff(3, 2, tau=1), [0, 3, 6]
    enumerated, sampled = (
        hm.coverage(model, "profile", values, toys=toys) for toys in (None, 3000)
    )
    assert (enumerated.toys, sampled.toys) == (0, 3000)
    assert (abs(sampled.coverage - enumerated.coverage) < 4 * sampled.errors).all()


def test_an_outcome_that_excludes_nothing_covers():
    unbounded = hm.Counting(0, 0.5)
    bounded = hm.coverage(unbounded.with_parameters(mu={"bounds": (0, 5)}), "cls", [1, 4])
    assert bounded.coverage == approx([1, stats.poisson.sf(0, 4.5)], abs=1e-6)
    assert not bounded.unanswered.any()


def test_failed_outcomes_are_reported():
    class FailingAsymptotic(hm.Asymptotic):
        def find_endpoints(self, context, request):
            if context.one_bin.observed > 1:
                raise hm.MethodError("too many events")
            return super().find_endpoints(context, request)

    result = hm.coverage(hm.Counting(0, 1), hm.CLs(FailingAsymptotic()), [1])
    assert result.unanswered == approx([stats.poisson.sf(1, 2)], abs=1e-6)
    assert result.coverage == approx(1 - result.unanswered)
    assert "too many events" in result.notes[0]
