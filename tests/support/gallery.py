"""One example of every plot. Each entry of `PLOTS` returns a function of the axes."""

from functools import cache, partial

import numpy as np
from scipy import stats

import hepmodels as hm
from hepmodels.formats.grid_points import Point
from hepmodels.results.inference import Scan
from tests.support.formula_models import make_bump_model

SPECIAL_CHARACTERS = r"_$\notmath{$ <b>"


@cache
def make_model():
    """Build a model with names that matplotlib would omit from a legend or fail to typeset."""
    mu, k = hm.NormFactor(f"mu{SPECIAL_CHARACTERS}"), hm.NormFactor("k_top")
    shape = hm.HistoSys(SPECIAL_CHARACTERS, up=[29, 13, 4], down=[27, 11, 3])
    signal = hm.Sample("signal", [2, 5.5, 3.1], [mu, hm.NormSys("lumi", up=1.02, down=0.98)])
    top = hm.Sample(SPECIAL_CHARACTERS, [28, 12, 3.5], [k, shape, hm.StatError([1.1, 0.8, 0.4])])
    control = hm.Channel(SPECIAL_CHARACTERS, [412], [hm.Sample(SPECIAL_CHARACTERS, [395], [k])])
    return hm.Model([hm.Channel("SR", [31, 17, 8], [signal, top]), control], poi=mu.name)


def compute_signal_grid(question, light_masses=(0, 150, 300, 450), failing_points=()):
    def make_point(heavy, light):
        signal = 4000 * np.exp(-heavy / 150) * max(1 - (light / heavy) ** 0.8, 0.01)
        model_spec = hm.Counting(observed=9, background=11, signal=signal)
        model_spec = hm.ModelError("broken") if (heavy, light) in failing_points else model_spec
        return Point(f"{heavy}_{light}", model_spec, {"m_heavy": heavy, "m_light": light})

    points = [make_point(heavy, light) for heavy in range(500, 1300, 100) for light in light_masses]
    return hm.grid(points, question, method="cls-asymptotic")


@cache
def compute_mass_scan():
    options = {"method": "cls-asymptotic", "local": "asymptotic", "toys": 20}
    return hm.mass_scan(make_bump_model(signal=130), "mass", np.arange(110, 150, 2.0), **options)


def compute_regions():
    model = make_model().with_poi(make_model().poi, "k_top")
    grid = {make_model().poi: np.linspace(0, 3, 15), "k_top": np.linspace(0.85, 1.2, 15)}
    return [hm.region(model, "profile", cl, grid=grid) for cl in (0.68, 0.95)]


def compute_coverages():
    counting, values = hm.Counting(observed=3, background=3), np.linspace(0, 8, 60)
    return [hm.coverage(counting, method, values) for method in ("cls", "profile")]


def bind_belt_plot():
    mu = np.linspace(0, 15, 301)
    return partial(hm.plot.belt, hm.onebin.feldman_cousins_belt(mu, 3, cl=0.9), mu, observed=10)


def compute_pvalue_functions():
    inputs = {"n_on": 17, "background": 6.7, "error": 1.75}
    model_types = {"PP": hm.OnOff, "PN": hm.PoissonNormal}
    return {
        name: hm.pvalue_function(cls.from_background(**inputs)) for name, cls in model_types.items()
    }


def make_gaussian_posterior():
    values = np.linspace(0, 3.2, 100)
    scan = Scan("density", values, stats.norm.pdf(values, 1.1, 0.6))
    return hm.Limit(method="bayes-mcmc", poi=make_model().poi, cl=0.95, observed=2.1, scan=scan)


def bind_comparison_plot(question, *methods):
    return partial(hm.plot.comparison, hm.compare(make_model(), methods, question=question))


PLOTS = {
    "yields": lambda: partial(hm.plot.yields, hm.yields(make_model())),
    "yields-edges": lambda: partial(
        hm.plot.yields, hm.yields(make_bump_model(signal=130)), edges=np.linspace(100, 160, 61)
    ),
    "yields-channel": lambda: partial(
        hm.plot.yields, hm.yields(make_model(), prefit=True), channel="SR"
    ),
    "pulls": lambda: partial(hm.plot.pulls, hm.pulls(make_model())),
    "impacts": lambda: partial(hm.plot.impacts, hm.impacts(make_model())),
    "correlations": lambda: partial(hm.plot.correlations, hm.correlations(make_model())),
    "breakdown": lambda: partial(
        hm.plot.breakdown, hm.breakdown(make_model(), {SPECIAL_CHARACTERS: SPECIAL_CHARACTERS})
    ),
    "cls": lambda: partial(hm.plot.cls, hm.upper_limit(make_model(), "cls-asymptotic")),
    "profile": lambda: partial(hm.plot.profile, hm.profile_scan(make_model())),
    "posterior": lambda: partial(hm.plot.posterior, make_gaussian_posterior()),
    "profile-posterior": lambda: partial(
        hm.plot.profile, hm.profile_scan(make_model()), posterior=make_gaussian_posterior()
    ),
    "distribution": lambda: partial(
        hm.plot.distribution, hm.significance(make_model(), hm.Toys(500))
    ),
    "pvalues": lambda: partial(hm.plot.pvalues, compute_pvalue_functions()),
    "belt": bind_belt_plot,
    "coverage": lambda: partial(hm.plot.coverage, compute_coverages()),
    "comparison": lambda: bind_comparison_plot("limit", "cls-asymptotic", "profile", "classical"),
    "comparison-interval": lambda: bind_comparison_plot("interval", "profile", "rstar"),
    "comparison-significance": lambda: bind_comparison_plot("significance", "asymptotic", "rstar"),
    "limits": lambda: partial(hm.plot.limits, compute_mass_scan()),
    "limits-grid": lambda: partial(hm.plot.limits, compute_signal_grid("limit", light_masses=[0])),
    "local_pvalues": lambda: partial(hm.plot.local_pvalues, compute_mass_scan()),
    "exclusion": lambda: partial(
        hm.plot.exclusion, compute_signal_grid("hypotest", failing_points=[(600, 150)])
    ),
    "exclusion-limits": lambda: partial(hm.plot.exclusion, compute_signal_grid("limit")),
    "region": lambda: partial(hm.plot.region, compute_regions()),
}
