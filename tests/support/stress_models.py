"""Seeded random models that are deliberately ill-conditioned."""

import numpy as np

import hepmodels as hm

TRAITS = ["empty", "negative", "huge", "one_sided", "duplicate", "unconstrained"]


def make_stress_model(seed):
    """Build a model with yields from 1e-3 to 1e9, and each of TRAITS with probability 0.25."""
    rng = np.random.default_rng(seed)
    traits = {trait for trait in TRAITS if rng.random() < 0.25}
    size = 10 ** rng.uniform(-3, 9 if rng.random() < 0.5 else 3)
    channels = [
        _make_channel(rng, f"c{index}", size, traits) for index in range(rng.integers(1, 4))
    ]
    model = hm.Model(channels)
    expected = model.expected(mu=rng.choice([0, 0, 1, 3]))
    return model.with_observed({name: rng.poisson(mean.clip(0)) for name, mean in expected.items()})


def _make_channel(rng, name, size, traits):
    bin_count = int(rng.integers(1, 5))
    backgrounds = [size * 10 ** rng.uniform(-1, 0, bin_count) for _ in range(rng.integers(1, 4))]
    if "duplicate" in traits:
        backgrounds.append(backgrounds[0].copy())
    if "negative" in traits:
        backgrounds.append(-backgrounds[0] * rng.uniform(0, 0.5, bin_count))
    total = np.sum(backgrounds, axis=0)
    signal = (np.sqrt(total) + 1 + total * rng.choice([0, 0.1])) * rng.uniform(0, 1, bin_count)
    if "empty" in traits:
        for yields in [*backgrounds, *[signal] * (bin_count > 1 and rng.random() < 0.5)]:
            yields[0] = 0
    samples = [
        hm.Sample(f"b{index}", yields, _make_modifiers(rng, f"{name}_{index}", yields, traits))
        for index, yields in enumerate(backgrounds)
    ]
    if name == "c0" or rng.random() < 0.3:
        modifiers = [hm.NormFactor("mu"), *_generate_systematics(rng, signal, traits - {"huge"})]
        samples.append(hm.Sample("signal", signal, modifiers))
    return hm.Channel(name, np.zeros(bin_count), samples)


def _make_modifiers(rng, label, yields, traits):
    errors = abs(yields) * 10 ** rng.uniform(-3, -0.3)
    family = rng.choice(["gaussian", "poisson"]).item()
    choices = [hm.StatError(errors), hm.ShapeSys(f"shape_{label}", errors, constraint=family)]
    modifiers = [modifier for modifier in choices if rng.random() < 0.3]
    if rng.random() < (0.6 if "unconstrained" in traits else 0.1):
        modifiers.append(hm.NormFactor(f"k{rng.integers(2 + 3 * ('unconstrained' in traits))}"))
    return [*modifiers, *_generate_systematics(rng, yields, traits)]


def _generate_systematics(rng, yields, traits):
    def draw_variations(shape):
        up = rng.normal(0, 10 ** rng.uniform(-2.5, 0 if "huge" in traits else -0.7), shape)
        return up, up * (rng.choice([0, 0.5, 1]) if "one_sided" in traits else -rng.uniform(0.7, 1))

    for index in rng.choice(5, rng.integers(0, 3), replace=False):
        up, down = np.exp(draw_variations(()))
        yield hm.NormSys(f"sys{index}", up=up, down=down)
    for index in rng.choice(5, rng.integers(0, 2), replace=False):
        up, down = yields * np.exp(draw_variations(len(yields)))
        yield hm.HistoSys(f"sys{index}", up=up, down=down)
