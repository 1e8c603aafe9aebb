"""Seeded small models with several minima, kinks and sparse bins, as specs of `brute_force`.

The signal stays positive for all alphas, so every model has a limit and a proper posterior.
"""

import numpy as np

import hepmodels as hm
from tests.support import brute_force

VARIATION_KINDS = ("two-sided", "one-sided", "same-sign")


def draw_log_uniform(rng, lower, upper, size=None):
    return np.exp(rng.uniform(np.log(lower), np.log(upper), size))


def draw_relative_shifts(rng, kind, sizes):
    """Return the relative shifts (up, down), the larger of which has the magnitudes `sizes`."""
    first = sizes * rng.choice([-1, 1], np.shape(sizes))
    ratio = {"two-sided": -1, "one-sided": 0, "same-sign": 1}[kind] * rng.uniform(0.6, 1)
    return rng.permutation([first, ratio * first])


def add_normsys(rng, sample, name, kind, size):
    sample["normsys"][name] = np.exp(draw_relative_shifts(rng, kind, size)).round(4).tolist()


def add_histosys(sample, name, shifts):
    sample["histosys"][name] = (np.array(sample["yields"]) * (1 + shifts)).round(4).tolist()


def create_sample(name, yields, factor=None, clip=False):
    yields = np.round(yields, 3).tolist()
    return {"name": name, "yields": yields, "factor": factor, "clip": clip} | {
        "histosys": {},
        "normsys": {},
    }


def generate_spec(seed):
    """Draw a spec of 2 to 4 bins and 1 to 3 nuisances, with data from pulled parameters."""
    rng = np.random.default_rng(seed)
    nuisance_count = rng.integers(1, 4)
    has_strong_control = rng.random() < 0.6
    has_free_normalization = bool(nuisance_count > 1 and rng.random() < 0.25)
    has_large_variation = rng.random() < 0.4
    control_count = has_strong_control + has_free_normalization
    signal_count = rng.integers(max(1, 2 - control_count), min(3, 4 - control_count) + 1)
    bin_count = signal_count + control_count
    is_signal_bin = np.arange(bin_count) < signal_count

    # The bins are: signal bins, the strong control bin, the control bin of k.
    yield_range = (0.2, 5) if rng.random() < 0.45 else (5, 200)
    totals = draw_log_uniform(rng, *yield_range, bin_count) * is_signal_bin
    signal_yields = np.sqrt(totals + 1) * rng.uniform(0.2, 1.5, bin_count) * is_signal_bin
    has_minor = has_free_normalization or rng.random() < 0.6
    minor_yields = totals * rng.uniform(0.15, 0.6, bin_count) * has_minor
    major_yields = totals - minor_yields
    if has_strong_control:
        major_yields[signal_count] = draw_log_uniform(rng, 1e3, 1e4)
    if has_free_normalization:
        minor_yields[-1] = draw_log_uniform(rng, 10, 400)
    signal = create_sample("signal", signal_yields, "mu")
    clip = has_large_variation and rng.random() < 0.8
    major = create_sample("major", major_yields, clip=clip)
    minor = create_sample("minor", minor_yields, "k" if has_free_normalization else None)

    for index in range(nuisance_count - has_free_normalization):
        name = f"alpha{index}"
        makes_modes = has_strong_control and index == 0
        kind = rng.choice(VARIATION_KINDS, p=[0.1, 0.15, 0.75] if makes_modes else [0.4, 0.3, 0.3])
        if index == 0 or rng.random() < 0.4:
            sizes = rng.uniform(0.03, 0.25, bin_count)
            if has_large_variation and rng.random() < (1 if index == 0 else 0.5):
                sizes[rng.integers(signal_count)] = rng.uniform(0.5, 1)
            signal_kind = rng.choice(VARIATION_KINDS, p=[0.6, 0.2, 0.2])
            shifts = draw_relative_shifts(rng, signal_kind, sizes)
            control_size = rng.uniform(0.02, 0.06) if makes_modes else rng.uniform(0, 0.02)
            shifts[:, signal_count:] = draw_relative_shifts(rng, kind, control_size)[:, None]
            add_histosys(major, name, shifts)
        elif has_minor and rng.random() < 0.6:
            add_normsys(rng, minor, name, kind, rng.uniform(0.02, 0.1 if minor["factor"] else 0.4))
        else:
            add_normsys(
                rng, major, name, kind, rng.uniform(0.01, 0.04 if has_strong_control else 0.3)
            )
        if (draw := rng.random()) < 0.3:
            add_normsys(rng, signal, name, rng.choice(VARIATION_KINDS), rng.uniform(0.03, 0.2))
        elif draw < 0.4:
            sizes = rng.uniform(0.01, 0.06, bin_count)
            add_histosys(signal, name, draw_relative_shifts(rng, kind, sizes))

    spec = {"observed": [0] * bin_count, "samples": [signal, major, minor][: 2 + has_minor]}
    return spec | {"observed": draw_observed(rng, spec)}


def draw_observed(rng, spec):
    likelihood = brute_force.build_likelihood(spec)
    mu = rng.choice([0, rng.uniform(0.5, 2.5)])
    while True:
        alphas = np.clip(rng.normal(0, 1.2, likelihood.normsys.shape[1]), -2.5, 2.5)
        points = np.array([[value, rng.uniform(0.7, 1.4), *alphas] for value in (0, mu)])
        yields = brute_force.compute_yields(likelihood, points)
        if (yields >= 0).all():
            return rng.poisson(yields[1]).tolist()


def build_model(spec):
    samples = []
    for sample in spec["samples"]:
        modifiers = [hm.NormFactor(sample["factor"])] if sample.get("factor") else []
        for kind, modifier in (("histosys", hm.HistoSys), ("normsys", hm.NormSys)):
            for name, (up, down) in sample.get(kind, {}).items():
                modifiers.append(modifier(name, up=up, down=down))
        clip = sample.get("clip", False)
        samples.append(hm.Sample(sample["name"], sample["yields"], modifiers, clip=clip))
    return hm.Model([hm.Channel("SR", observed=spec["observed"], samples=samples)], poi="mu")
