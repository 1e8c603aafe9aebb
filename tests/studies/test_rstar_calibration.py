"""The size of a nominal 5% test, for r and for r*. Run with `-m study -s` to print the table."""

from dataclasses import astuple, dataclass

import numpy as np
import pytest
from scipy.special import ndtri

import hepmodels as hm
from hepmodels.frequentist.calculators.rstar.calculator import GeneralRStar
from hepmodels.inference.background_only import draw_toys
from hepmodels.inference.context import InferenceContext
from hepmodels.likelihood.lowering import with_data
from tests.support.references import get_data_path

pytestmark = pytest.mark.study


@dataclass
class RejectionRates:
    r: float
    rstar: float
    error: float
    failed: float


def measure_rejection_rates(model, mu, toy_count):
    """Measure the size of a discovery test (`mu` = 0) or an exclusion, skipping failed toys."""
    context, roots = InferenceContext(model), []
    for data in draw_toys(context, mu, toy_count):
        try:
            curve = GeneralRStar(InferenceContext(with_data(model, data)))
            roots.append((curve.compute_signed_root(mu), curve.compute_upper_tail_z(mu)))
        except hm.MethodError, hm.ConvergenceError:
            continue
    rejected = (1 if mu == 0 else -1) * np.array(roots) > ndtri(0.95)
    rates = RejectionRates(
        *rejected.mean(axis=0), (0.05 * 0.95 / len(roots)) ** 0.5, 1 - len(roots) / toy_count
    )
    print("\nmu = {:g}: r {:.2%}, r* {:.2%} +- {:.2%}; failed {:.2%}".format(mu, *astuple(rates)))
    return rates


@pytest.mark.parametrize("mu", [0, 2])
def test_rstar_is_calibrated_for_linear_yields(mu):
    theta = hm.NormFactor("theta", constraint=hm.GaussianConstraint(1, 0.2))
    signal = hm.Sample("signal", [0.5, 1, 1.5], [hm.NormFactor("mu")])
    background = hm.Sample("background", [3, 1.5, 0.5], [theta])
    model = hm.Model(hm.Channel("SR", [0, 0, 0], [signal, background])).asimov(mu=mu)
    rates = measure_rejection_rates(model, mu, 10_000)
    assert abs(rates.rstar - 0.05) < min(3 * rates.error, abs(rates.r - 0.05))


@pytest.mark.parametrize(
    ("name", "mu"),
    [
        ("sbottom_A_1300_205_60", 0),
        ("sbottom_A_1300_205_60", 2),
        ("3L_eRJR_300_100", 0),
        ("3L_eRJR_300_100", 0.8),
    ],
)
def test_rstar_is_about_as_good_as_r_or_better_on_published_likelihoods(name, mu):
    rates = measure_rejection_rates(
        hm.load(get_data_path("histfactory", f"atlas_{name}.json")), mu, 5000
    )
    assert abs(rates.rstar - 0.05) < abs(rates.r - 0.05) + 3 * rates.error
    assert rates.failed < 0.05
