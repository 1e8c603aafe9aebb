"""Random models with 2 to 100 asymmetric, one-sided and same-sign systematics."""

import numpy as np

import hepmodels as hm

DOWN_TO_UP_RATIOS = {
    "symmetric": (-1, -1),
    "asymmetric": (-0.8, -0.2),
    "one_sided": (0, 0),
    "same_sign": (0.2, 1),
}


def make_asymmetric_model(seed, signal_sigmas):
    """Build a model whose counts are drawn with a signal of about `signal_sigmas` errors.

    As in a published analysis, the true alphas are standard normal and their auxiliary data are 0.
    """
    rng = np.random.default_rng([seed, 2718])
    bin_count, sample_count = rng.integers(1, 9), rng.integers(1, 5)
    has_control, has_stat_error = rng.random(2) < 0.5
    total = _draw_log_uniform(rng, 4, 400) * np.exp(-rng.uniform(0, 0.35) * np.arange(bin_count))
    fractions = rng.dirichlet(np.full(sample_count, 2), bin_count).T
    templates = {"SR": [*(total * fractions), rng.dirichlet(np.full(bin_count, 2))]}
    if has_control:
        templates["CR"] = list(rng.uniform(30, 300) * 0.3 ** np.arange(sample_count)[:, None])
    modifiers = {name: [[] for _ in samples] for name, samples in templates.items()}

    alpha_count = round(_draw_log_uniform(rng, 2, 100))
    typical_size = _draw_log_uniform(rng, 0.1, 0.6) / alpha_count**0.5
    kind_probabilities, upward_fraction = rng.dirichlet(np.ones(4)), rng.random()
    for index in range(alpha_count):
        ratio = rng.uniform(*rng.choice(list(DOWN_TO_UP_RATIOS.values()), p=kind_probabilities))
        size = typical_size * rng.lognormal(-0.3, 0.7) * (-1) ** (rng.random() > upward_fraction)
        is_shape, is_affected = rng.random() < 0.5, rng.random(sample_count + 1) < 0.4
        is_affected[rng.integers(sample_count)] = True
        for name, samples in templates.items():
            for sample in np.flatnonzero(is_affected[: len(samples)]):
                nominal = samples[sample]
                up = np.clip(size * rng.normal(1, 0.7, len(nominal)), -0.6, 0.6)
                modifiers[name][sample].append(
                    hm.HistoSys(f"a{index}", up=nominal * (1 + up), down=nominal * (1 + ratio * up))
                    if is_shape
                    else hm.NormSys(f"a{index}", up=1 + up[0], down=1 + ratio * up[0])
                )
    modifiers["SR"][-1].append(hm.NormFactor("mu"))
    if has_control:
        for name in templates:
            modifiers[name][0].append(hm.NormFactor("norm"))
    if has_stat_error:
        modifiers["SR"][0].append(hm.StatError(templates["SR"][0] * rng.uniform(0.03, 0.2)))

    def build_model(counts):
        channels = [
            hm.Channel(
                name,
                counts.get(name, np.zeros(len(samples[0]))),
                [
                    hm.Sample(f"s{index}", nominal, modifiers[name][index])
                    for index, nominal in enumerate(samples)
                ],
            )
            for name, samples in templates.items()
        ]
        return hm.Model(channels, poi="mu")

    error = np.sum(templates["SR"][-1] ** 2 / (total + (0.1 * total) ** 2)) ** -0.5
    truth = {f"a{index}": rng.normal() for index in range(alpha_count)}
    expected = build_model({}).expected(truth | {"mu": signal_sigmas * error})
    return build_model({name: rng.poisson(np.maximum(y, 0.5)) for name, y in expected.items()})


def _draw_log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))
