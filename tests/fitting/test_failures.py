"""The messages of failed fits, and limits whose expected band fails."""

import numpy as np
import pytest

import hepmodels as hm
from hepmodels.fitting.local import find_local_minimum, fix_parameters
from hepmodels.fitting.profile import Profile
from hepmodels.frequentist import constructions
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.formula_models import make_bump_model

BINNED = hm.Binned([9, 4], [2, 3], [7, 3])


def make_formula_kink_model():
    """Build a model whose minimum lies on the kink of a formula, which the solver cannot see."""
    width = hm.Parameter("width", 2.0, (-5, 5))
    kink = hm.Formula("2 + abs(width * width - 2)", [width])
    signal_region = hm.Channel("SR", [5], [hm.Sample("s", [5], [hm.NormFactor("mu")])])
    return hm.Model([signal_region, hm.Channel("CR", [100], [hm.Sample("b", [100], [kink])])])


@pytest.mark.parametrize(
    ("minimizer", "criterion"), [("newton", r"EDM \S+ exceeds 1e-09"), ("minuit", "MIGRAD .* EDM")]
)
def test_message_names_the_value_the_criterion_and_the_parameter(minimizer, criterion):

    likelihood = Likelihood(make_formula_kink_model(), minimizer)
    start = np.where(np.array(likelihood.names) == "mu", 2.3, likelihood.init)
    bounds = fix_parameters(likelihood.bounds, index := likelihood.get_index("mu"))
    message = f"the fit at mu = 2.3 did not converge: {criterion}.*largest gradient in 'width'$"
    with pytest.raises(hm.ConvergenceError, match=message):
        find_local_minimum(likelihood, likelihood.data, start, bounds, profile_index=index)


def raise_convergence_error(*arguments):
    raise hm.ConvergenceError("the fit at mu = 7 did not converge")


@pytest.mark.parametrize(
    ("method", "owner", "name"),
    [
        ("cls-asymptotic", Profile, "compute_band"),
        ("rstar", constructions, "compute_expected_band"),
    ],
)
def test_failed_band_leaves_the_observed_limit(method, owner, name, monkeypatch, tmp_path):
    observed = hm.upper_limit(BINNED, method, expected=False).observed
    monkeypatch.setattr(owner, name, raise_convergence_error)
    limit = hm.upper_limit(BINNED, method, expected=True, checkpoint=tmp_path / "checkpoint")
    assert (limit.observed, limit.expected) == (pytest.approx(observed, rel=1e-5), None)
    assert limit.notes[-1].code == "band_failed"
    assert limit.notes[-1].endswith("the fit at mu = 7 did not converge")


def test_failed_band_leaves_the_other_points_of_a_mass_scan(monkeypatch):
    compute_band = Profile.compute_band

    def fail_at_130(profile, roots):
        if profile.likelihood.model.parameters["mass"].init == 130:
            raise_convergence_error()
        return compute_band(profile, roots)

    monkeypatch.setattr(Profile, "compute_band", fail_at_130)
    scan = hm.mass_scan(make_bump_model(), "mass", [125, 130], "cls-asymptotic", toys=100)
    assert np.isfinite(scan.limits).all()
    assert np.isnan(scan.expected[0]).tolist() == [False, True]
    assert "the expected band failed at mass = 130" in scan.notes
