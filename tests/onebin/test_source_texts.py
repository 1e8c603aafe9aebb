"""Every number of the r* paper and of the lecture on limits, as recomputed independently."""

import numpy as np
import pytest

from hepmodels import onebin as ob
from tests.support.references import load_reference

CASES = load_reference("sources")["cases"]


def make_ranking_reader(name):
    def read_column(n, b, mu=0):
        return getattr(ob.feldman_cousins_ranking(mu, b, cl=0.9), name)[n]

    return read_column


def adapt_on_off(function, **options):
    return lambda column, x, y, alpha: function(x, y, tau=1 / alpha, **options)


def adapt_known_background(function, **options):
    return lambda column, x, y, alpha: function(x, alpha * y, **options)


def adapt_uncertain_background(function):
    return lambda x, b, b_err, tau, y, mu: ob.p_from_z(function(x, y, tau=tau, mu=mu))


CALCULATIONS = {
    "slides.pmf": lambda n, mean: make_ranking_reader("probability")(n, mean),
    "slides.P(n>3)": lambda mean: ob.p_from_z(ob.z_poisson(4, mean)),
    "slides.P(n<=4)": lambda mean: ob.p_from_z(-ob.z_poisson(5, mean)),
    "slides.classical_lower": lambda n, b, one_sided_cl: ob.classical_lower_limit(
        n, b, cl=one_sided_cl
    ),
    "slides.classical_upper": lambda n, b, one_sided_cl: ob.classical_upper_limit(
        n, b, cl=one_sided_cl
    ),
    "slides.fc_pbest": make_ranking_reader("best_probability"),
    "slides.fc_pmf": make_ranking_reader("probability"),
    "slides.fc_ratio": make_ranking_reader("ratio"),
    "slides.fc_rank": make_ranking_reader("rank"),
    "slides.fc_cumulative": make_ranking_reader("cumulative"),
    "slides.fc_lower": lambda n, b, cl: ob.feldman_cousins(n, b, cl=cl).lower,
    "slides.fc_upper": lambda n, b, cl: ob.feldman_cousins(n, b, cl=cl).upper,
    "slides.nova_plain": lambda n, s, s_err, b, b_err: ob.hybrid_pvalue(n, b, signal=s),
    "slides.nova_smeared": lambda n, s, s_err, b, b_err: ob.hybrid_pvalue(
        n, b, background_error=b_err, signal=s, signal_error=s_err
    ),
    "paper.I.midp_known": lambda x, b: ob.p_from_z(ob.z_poisson(x, b, mid_p=True)),
    "paper.I.rstar_known": lambda x, b: ob.p_from_z(ob.rstar_known(x, b)),
    "paper.I.PP": adapt_uncertain_background(ob.rstar_onoff),
    "paper.I.PN": adapt_uncertain_background(ob.rstar_poisson_normal),
    "paper.II.Z_Bi": adapt_on_off(ob.z_binomial),
    "paper.II.mid_Z_Bi": adapt_on_off(ob.z_binomial, mid_p=True),
    "paper.II.Z_P": adapt_known_background(ob.z_poisson),
    "paper.II.mid_Z_P": adapt_known_background(ob.z_poisson, mid_p=True),
    "paper.II.Z_L": adapt_on_off(ob.z_li_ma),
    "paper.II.Z_3": adapt_known_background(ob.rstar_known),
    "paper.II.Z_rstar": adapt_on_off(ob.rstar_onoff),
}


@pytest.mark.parametrize("name", CALCULATIONS)
def test_value_matches_the_source_text(name):
    cases = [case for case in CASES if case["id"] == name]
    assert cases
    for case in cases:
        value = CALCULATIONS[name](**case["inputs"])
        assert value == pytest.approx(case["value"], **case["tolerance"]), case


def test_the_lecture_grid_is_a_weighted_mean_of_poisson_tails():
    (case,) = (case for case in CASES if case["id"] == "slides.nova_grid13")
    pulls = np.linspace(-3, 3, 13)
    weights = np.exp(-(pulls[:, None] ** 2 + pulls**2) / 2)
    tails = ob.hybrid_pvalue(6, 0.94 + 0.09 * pulls[:, None], signal=2.24 + 0.29 * pulls)
    assert np.average(tails, weights=weights) == pytest.approx(case["value"], rel=1e-6)


def test_only_arithmetic_cases_are_omitted():
    omitted = {case["id"] for case in CASES} - set(CALCULATIONS) - {"slides.nova_grid13"}
    assert omitted == {"paper.II.b", "paper.II.s", "paper.II.db"}
