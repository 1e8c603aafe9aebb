"""Models with formulas, for tests and benchmarks."""

from dataclasses import replace

import numpy as np
from scipy.special import xlogy

import hepmodels as hm
from tests.support.random_models import make_random_model

FORMULAS = [
    "sqrt(mu * a) * c + k / b",
    "a * sin(1.27 * b * c)**2 + cos(a - c)**2",
    "exp(c * (a - b)) * log(2 + a * b) / log10(20 * k)",
    "(a + c)**b + c**a + b**-1.5 + a**3",
    "2 + erf(a - c) * erfc(b) + tanh(a * b - c) / cosh(k)",
    "3 + arctan(a * c) + arcsin(b / 3) - arccos(a / 2) + tan(b / 2) + sinh(a - c)",
    "max(a, c) * min(b, 2 * c) + abs(k - 3 * c) + gaussian(c, a, b)",
]
DENSITIES = [
    "gaussian(x, 2 * a, b)",
    "exp(-(a - b) * x)",
    "exp(-a * x) + k * gaussian(x, 3, a * b) + 0.1",
    "(x / 2)**-(a * b)",
    "1 + a * x + b * k * x**2",
    "(1 - x / 10)**a / x**(b + k * log(x))",
]


def compute_poisson_deviance(counts, mean):
    return 2 * np.sum(mean - counts + xlogy(counts, counts / mean), axis=-1)


def make_formula_model(seed, *, combine_stages=False):
    """Build a random model with formulas and densities. Seeds 0 to 6 cover all of them."""
    rng = np.random.default_rng(seed)
    model = make_random_model(seed, combine_stages=combine_stages)
    a = hm.Parameter("a", 1.0, (0.2, 1.9), constraint=hm.GaussianConstraint(1.0, 0.1))
    b = hm.Parameter("b", 1.0, (0.2, 2.5), constraint=hm.PoissonConstraint(50, tau=50))
    channels = []
    for index, channel in enumerate(model.channels):
        edges = 1 + np.cumsum(rng.uniform(0.3, 1, channel.bin_count + 1))
        c = {"c": rng.uniform(0.2, 1.5, channel.bin_count)}
        formula = hm.Formula(FORMULAS[(seed + index) % len(FORMULAS)], [a, b], c)
        density = hm.Density(DENSITIES[(seed + index) % len(DENSITIES)], edges, normalize=index > 0)
        extra_modifiers = {"top": [formula], "w": [density, hm.Formula("a / b")]}
        samples = [
            replace(sample, modifiers=[*sample.modifiers, *extra_modifiers.get(sample.name, [])])
            for sample in channel.samples
        ]
        channels.append(replace(channel, samples=samples))
    model = hm.Model(channels)
    return model.with_observed({name: rng.poisson(mean) for name, mean in model.expected().items()})


EDGES = np.linspace(100, 160, 61)


def make_bump_model(seed=1, *, signal=0.0, background=10_000, width=1.5):
    """Build a Gaussian peak at "mass" on an exponential background.

    "mu" counts signal events. The data are drawn with `signal` events at mass 125.
    """
    mass, slope = hm.Parameter("mass", 125, (105, 155)), hm.Parameter("slope", 0.03)
    peak = hm.Density("gaussian(x, mass, width)", EDGES, [mass], {"width": width})
    exponential = hm.Density("exp(-slope * x)", EDGES, [slope])
    samples = [
        hm.Sample("signal", 1, [hm.NormFactor("mu", init=10), peak]),
        hm.Sample("background", 1, [hm.NormFactor("b", init=background), exponential]),
    ]
    model = hm.Model(hm.Channel("spectrum", np.zeros(60), samples))
    mean = model.expected(mu=signal)["spectrum"]
    return model.with_observed(spectrum=np.random.default_rng(seed).poisson(mean))


ENERGIES = np.arange(12.5, 60, 5)


def make_oscillation_model(seed=1, *, sin2_2theta=0.006, dm2=40.0):
    """Build an appearance search at 0.8 km, with 50 background events in each of 10 energy bins."""
    parameters = [hm.Parameter("sin2_2theta", 0.01, (0, 1)), hm.Parameter("dm2", 3, (1, 300))]
    probability = hm.Formula(
        "sin2_2theta * sin(1.27 * dm2 * L / E)**2", parameters, {"L": 0.8, "E": ENERGIES}
    )
    samples = [hm.Sample("appearance", 5000, [probability]), hm.Sample("background", [50] * 10)]
    model = hm.Model(hm.Channel("near", np.zeros(10), samples), poi=["sin2_2theta", "dm2"])
    mean = model.expected(sin2_2theta=sin2_2theta, dm2=dm2)["near"]
    return model.with_observed(near=np.random.default_rng(seed).poisson(mean))


def make_two_signal_model(observed, background, *modifiers):
    samples = [
        hm.Sample("first", [1, 0], [hm.NormFactor("a")]),
        hm.Sample("second", [0, 1], [hm.NormFactor("b")]),
        hm.Sample("background", background, modifiers),
    ]
    return hm.Model(hm.Channel("SR", observed, samples), poi=["a", "b"])


def make_interference_model(observed):
    """Build mu S + sqrt(mu) I + B, whose derivative at mu = 0 is infinite."""
    samples = [
        hm.Sample("signal", [4, 8, 2], [hm.NormFactor("mu")]),
        hm.Sample("interference", [-9, -4, 5], [hm.Formula("sqrt(mu)")]),
        hm.Sample("background", [60, 50, 40], [hm.NormSys("norm", up=1.03, down=0.97)]),
    ]
    return hm.Model(hm.Channel("SR", observed, samples))
