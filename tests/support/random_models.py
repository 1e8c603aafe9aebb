"""Seeded random models for property tests."""

from dataclasses import replace

import numpy as np

import hepmodels as hm


def make_random_model(
    seed, *, combine_stages=False, channel_count=None, bin_count=None, events=30.0
):
    """Build a model with every HistFactory modifier or, with `combine_stages`, Combine's."""
    rng = np.random.default_rng(seed)
    bin_count = bin_count or int(rng.integers(1, 5))
    channels = [
        _make_channel(rng, f"c{index}", bin_count, events, combine_stages, with_signal=index == 0)
        for index in range(channel_count or int(rng.integers(2, 4)))
    ]
    model = hm.Model(channels)
    expected = model.expected(mu=rng.uniform(0, 1.5))
    return model.with_observed({name: rng.poisson(mean) for name, mean in expected.items()})


def with_clipped_templates(model, seed):
    """Give the samples "top" and "w" large morphs and floors, and renormalise "top"."""
    rng = np.random.default_rng(seed)

    def clip_sample(sample):
        def draw_variation():
            varied = sample.yields * rng.lognormal(0, 1, len(sample.yields))
            return varied * sample.yields.sum() / varied.sum()

        modifiers = [
            replace(modifier, up=draw_variation(), down=draw_variation())
            if isinstance(modifier, hm.HistoSys)
            else modifier
            for modifier in sample.modifiers
        ]
        floor, renormalize = 0.4 * sample.yields.mean(), sample.name == "top"
        return replace(sample, modifiers=modifiers, clip=True, floor=floor, renormalize=renormalize)

    return hm.Model(
        replace(
            channel,
            samples=[clip_sample(s) if s.name in ("top", "w") else s for s in channel.samples],
        )
        for channel in model.channels
    )


def draw_parameter_values(model, seed, scale=1.0):
    """Draw values in the model's order, within the bounds and on both sides of |alpha| = 1."""
    rng = np.random.default_rng(seed)
    values = []
    for parameter in model.parameters.values():
        if parameter.fixed:
            values.append(parameter.init)
        elif parameter.init == 0 and parameter.lower < 0:
            values.append(scale * rng.uniform(-1.6, 1.6))
        else:
            values.append((parameter.init or 1) * np.exp(scale * rng.uniform(-0.1, 0.1)))
    return np.clip(values, *np.array([(p.lower, p.upper) for p in model.parameters.values()]).T)


def _make_channel(rng, name, bin_count, events, combine_stages, with_signal):
    def make_sample(label, size, *extra):
        yields = size * rng.uniform(0.3, 1.7, bin_count)
        modifiers = [*extra, *_generate_systematics(rng, yields, combine_stages)]
        return hm.Sample(label, yields, modifiers, clip=combine_stages)

    def draw_errors(size):
        return size * rng.uniform(0.03, 0.15, bin_count)

    stat_error = hm.AdditiveStatError if combine_stages else hm.StatError
    samples = [
        make_sample(
            "top",
            events / 2,
            hm.NormFactor("k"),
            hm.Lumi(0.03),
            stat_error(draw_errors(events / 2)),
        ),
        make_sample("w", events / 3, stat_error(draw_errors(events / 3))),
        make_sample("fakes", events / 6, hm.ShapeSys(f"fakes_{name}", draw_errors(events / 4))),
    ]
    if with_signal:
        samples.append(make_sample("signal", 2 * events**0.5, hm.NormFactor("mu"), hm.Lumi(0.03)))
    elif name == "c2" and bin_count > 1:
        samples.append(make_sample("multijet", events, hm.ShapeFactor("multijet")))
    return hm.Channel(name, np.zeros(bin_count), samples)


def _generate_systematics(rng, yields, combine_stages):
    for index in rng.choice(6, 3, replace=False):
        up, down = np.exp(rng.normal([0.08, -0.08], 0.05))
        interpolation = "combine" if combine_stages and index % 2 else "histfactory"
        yield hm.NormSys(f"sys{index}", up=up, down=down, interpolation=interpolation)
    for index in rng.choice(6, 2, replace=False):
        shift = rng.normal(0, 0.06, len(yields))
        yield hm.HistoSys(
            f"sys{index}",
            up=yields * (1 + shift),
            down=yields * (1 - shift * rng.uniform(0.3, 1.5)),
            smooth_range=0.5 if combine_stages and index % 3 == 0 else 1.0,
        )


def make_large_model(bin_count, nuisance_count=200, seed=0, *, bins_per_channel=50):
    """Build a search with one MC-statistics parameter per bin and `nuisance_count` systematics."""
    return declare_large_model(
        draw_large_model_yields(bin_count, nuisance_count, seed, bins_per_channel)
    )


def draw_large_model_yields(bin_count, nuisance_count=200, seed=0, bins_per_channel=50):
    """Draw the inputs of `make_large_model`, so that the declaration can be timed separately.

    Every nuisance acts on one of the three backgrounds in every channel: on its normalisation and,
    for every second nuisance, on its shape too. The data are drawn without signal.
    """
    rng = np.random.default_rng(seed)
    sigma = 0.15 / np.sqrt(nuisance_count)
    channels = []
    for start in range(0, bin_count, bins_per_channel):
        x = np.linspace(0, 1, min(bins_per_channel, bin_count - start))
        samples = {}
        for offset, name in enumerate(["top", "w", "z"]):
            yields = rng.uniform(50, 200) * np.exp(-rng.uniform(1, 3) * x)
            indices = range(offset, nuisance_count, 3)
            samples[name] = {
                "yields": yields,
                "errors": yields * rng.uniform(0.02, 0.1, len(x)),
                "norms": {f"sys{i}": np.exp(rng.normal(0, sigma)) for i in indices},
                "shifts": {
                    f"sys{i}": yields * rng.normal(0, sigma) * np.cos(rng.uniform(2, 9) * x + i)
                    for i in indices[::2]
                },
            }
        peak = np.exp(-0.5 * ((x - rng.uniform(0.4, 0.9)) / 0.15) ** 2)
        observed = rng.poisson(sum(sample["yields"] for sample in samples.values()))
        channels.append((observed, 40 / np.sqrt(bin_count) * peak, samples))
    return channels


def declare_large_model(channels):
    def make_background(name, yields, errors, norms, shifts):
        modifiers = [hm.StatError(errors), *[hm.NormFactor("k_top")] * (name == "top")]
        modifiers += [hm.NormSys(key, up=up, down=up**-0.8) for key, up in norms.items()]
        modifiers += [
            hm.HistoSys(key, up=yields + shift, down=yields - 0.8 * shift)
            for key, shift in shifts.items()
        ]
        return hm.Sample(name, yields, modifiers)

    def make_channel(index, observed, signal, backgrounds):
        samples = [make_background(name, **inputs) for name, inputs in backgrounds.items()]
        samples.append(hm.Sample("signal", signal, [hm.NormFactor("mu")]))
        return hm.Channel(f"c{index}", observed, samples)

    return hm.Model([make_channel(index, *inputs) for index, inputs in enumerate(channels)])


def make_search_model(seed, events=(0.1, 500.0)):
    """Build a search with 1 to 20 bins, a falling background, a peak and random systematics."""
    rng = np.random.default_rng(seed)
    bin_count = int(np.exp(rng.uniform(0, np.log(21))))
    background = np.geomspace(*np.sort(np.exp(rng.uniform(*np.log(events), 2)))[::-1], bin_count)
    peak, width = rng.uniform(0, bin_count), rng.uniform(0.1, 1) * bin_count
    signal = np.exp(-0.5 * ((np.arange(bin_count) + 0.5 - peak) / width) ** 2)
    signal *= 2 / np.sqrt(np.sum(signal**2 / (background + 1)))

    def draw_normsys(name, max_size):
        size = rng.uniform(0, max_size)
        return hm.NormSys(name, up=1 + size, down=1 - size * rng.choice([1, 0.5, -0.5]))

    tilt = background * np.linspace(-1, 1, bin_count) * rng.uniform(0, 0.2)
    choices = [
        draw_normsys("norm", 0.3),
        hm.HistoSys("tilt", up=background + tilt, down=background - tilt * rng.uniform(0.3, 1)),
        hm.StatError(background * rng.uniform(0.01, 0.25, bin_count)),
        hm.ShapeSys("fakes", background * rng.uniform(0.02, 0.3, bin_count)),
        hm.NormFactor("k"),
    ]
    background_modifiers = [modifier for modifier in choices if rng.random() < 0.35]
    signal_modifiers = [
        hm.NormFactor("mu"),
        *[draw_normsys("efficiency", 0.3)] * (rng.random() < 0.5),
    ]
    samples = [
        hm.Sample("signal", signal, signal_modifiers),
        hm.Sample("rest", background, background_modifiers),
    ]
    channels = [hm.Channel("SR", background, samples)]
    if choices[-1] in background_modifiers:
        control = [background.sum() * np.exp(rng.uniform(-1, 2.5))]
        channels.append(hm.Channel("CR", control, [hm.Sample("rest", control, choices[-1:])]))
    model = hm.Model(channels)
    true_values = dict(zip(model.parameters, draw_parameter_values(model, seed, 0.5), strict=True))
    expected = model.expected(true_values | {"mu": rng.choice([0, 0, 0.5, 1.5])})
    return model.with_observed({name: rng.poisson(mean) for name, mean in expected.items()})
