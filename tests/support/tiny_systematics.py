"""Seeded small models, each with and without a negligible systematic."""

import numpy as np

import hepmodels as hm

SIZE = 1e-4


def build_constrained_factor(name):
    return hm.NormFactor(name, constraint=hm.GaussianConstraint(1.0, SIZE))


MODIFIER_BUILDERS = {
    "normsys": lambda y: hm.NormSys("tiny", up=1 + SIZE, down=1 - SIZE),
    "same-sign normsys": lambda y: hm.NormSys("tiny", up=1 - SIZE, down=1 - SIZE),
    "histosys": lambda y: hm.HistoSys("tiny", up=y * (1 + SIZE), down=y * (1 - SIZE / 2)),
    "one-sided histosys": lambda y: hm.HistoSys("tiny", up=y * (1 + SIZE), down=y),
    "gaussian staterror": lambda y: hm.StatError(SIZE * y),
    "poisson staterror": lambda y: hm.StatError(SIZE * y, constraint="poisson"),
    "shapesys": lambda y: hm.ShapeSys("tiny", SIZE * y),
    "lumi": lambda y: hm.Lumi(SIZE),
    "additive staterror": lambda y: hm.AdditiveStatError(SIZE * y),
    "gaussian factor": lambda y: build_constrained_factor("tiny"),
}
KINDS = (*MODIFIER_BUILDERS, "background_error", "signal_error", "on/off")


def build_model_pair(seed):
    """Return a model of 1 to 3 bins without and with the systematic `KINDS[seed % len(KINDS)]`."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    bin_count = rng.integers(1, 4) if kind in MODIFIER_BUILDERS else 1
    background = np.exp(rng.uniform(np.log(0.1), np.log(rng.choice([3, 3, 150])), bin_count))
    signal = rng.uniform(0.3, 1.5, bin_count) * np.sqrt(background + 1)
    observed = rng.poisson(background + rng.choice([0, 1.5]) * signal)
    if kind not in MODIFIER_BUILDERS:
        n, b, s = observed.item(), background.item(), signal.item()
        if kind == "on/off":
            varied = hm.OnOff.from_background(n, b, SIZE * b, signal=s)
        else:
            error = SIZE * (b if kind == "background_error" else s)
            varied = hm.Counting(n, b, signal=s, **{kind: error})
        return hm.Counting(n, b, signal=s), varied
    has_control, is_on_signal = rng.random(2) < [0.4, 0.35]
    factors = [hm.NormFactor("k")] * int(has_control)
    control_yield = rng.uniform(3, 30)
    control_samples = [hm.Sample("background", [control_yield], factors)]
    controls = [hm.Channel("CR", [rng.poisson(control_yield)], control_samples)] * int(has_control)

    def build_model(signal_modifiers, background_modifiers):
        samples = [
            hm.Sample("signal", signal, [hm.NormFactor("mu"), *signal_modifiers]),
            hm.Sample("background", background, [*factors, *background_modifiers]),
        ]
        return hm.Model([hm.Channel("SR", observed, samples), *controls])

    modifiers = [MODIFIER_BUILDERS[kind](signal if is_on_signal else background)]
    varied = build_model(modifiers, []) if is_on_signal else build_model([], modifiers)
    return build_model([], []), varied


def list_answers(model, quantity, tested_value):
    """Return the (value, Monte Carlo error) pairs of the default result for `quantity`."""
    match quantity:
        case "limit":
            result = hm.upper_limit(model)
            return [(result.observed, result.error), *list_band_edges(result)]
        case "hypotest":
            result = hm.hypotest(model, tested_value)
            return [(result.cls, result.error), *list_band_edges(result)]
        case "interval":
            result = hm.interval(model)
            return [(result.lower, result.lower_error), (result.upper, result.upper_error)]
        case "significance":
            result = hm.significance(model)
            return [(result.pvalue, result.error)]
        case "bayes":
            result = hm.upper_limit(model, "bayes")
            return [(result.observed, result.error)]


def list_band_edges(result):
    errors = result.expected_errors or {}
    return [(edge, errors.get(sigma, 0.0)) for sigma, edge in result.expected.items()]
