"""Folding of fixed parameters into the yields, which gives a smaller model that fits faster."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hepmodels.model.channels import Channel, Sample
from hepmodels.model.model import SETTING_NAMES, Model
from hepmodels.model.modifiers import AdditiveStatError, Modifier, NormFactor, PerBin, ShapeFactor
from hepmodels.utils.typing import Floats


def find_constrained_nuisances(model: Model) -> list[str]:
    """Return the names of the nuisance parameters that have a constraint and are not fixed."""
    return [
        name
        for name, parameter in model.parameters.items()
        if parameter.constraint and not parameter.fixed and name not in model.pois
    ]


def fold_parameters(model: Model, point: Mapping[str, float], names: list[str]) -> Model:
    """Fix `names` at `point`, which holds all parameters and gives the others' initial values.

    If only `NormFactor` and `ShapeFactor` modifiers stay free, all others are folded into the
    yields. An `AdditiveStatError` is then linearised at `point` in the free factors.
    """
    free = {name for name, parameter in model.parameters.items() if not parameter.fixed}
    free.difference_update(names)
    retained = free.union(model.pois)
    kept = {
        (channel.name, sample.name): [
            modifier
            for modifier in sample.modifiers
            if not retained.isdisjoint(_list_parameter_names(modifier, channel))
        ]
        for channel in model.channels
        for sample in channel.samples
    }
    is_foldable = not model.structure.formulas and all(
        isinstance(modifier, NormFactor | ShapeFactor)
        for modifiers in kept.values()
        for modifier in modifiers
    )
    folded = model
    if is_foldable:
        folded = Model([_fold_channel(c, point, kept) for c in model.channels], model.pois)
    return folded.with_parameters(
        {
            name: {key: getattr(model.parameters[name], key) for key in SETTING_NAMES}
            | {"init": point[name], "fixed": name not in free}
            for name in folded.parameters
        }
    )


def _list_parameter_names(modifier: Modifier, channel: Channel) -> list[str]:
    if isinstance(modifier, PerBin):
        return modifier.get_parameter_names(channel.name, channel.bin_count)
    return list(modifier.global_names)


def _fold_channel(
    channel: Channel, point: Mapping[str, float], kept: Mapping[tuple[str, str], list[Modifier]]
) -> Channel:
    """Fold all modifiers except those that `kept` lists by channel and sample name."""
    additive_terms, samples = _split_additive_terms(channel, point), []
    for sample in channel.samples:
        modifiers = kept[channel.name, sample.name]
        folded = replace(sample, modifiers=[m for m in sample.modifiers if m not in modifiers])
        yields = folded.expected(point, channel.name)
        if sample.name in additive_terms:
            factor = folded.factor(point, channel.name, per_bin=False)
            yields = yields + additive_terms[sample.name] * factor
        samples.append(Sample(sample.name, yields, modifiers))
    return Channel(channel.name, channel.observed, samples)


def _split_additive_terms(channel: Channel, point: Mapping[str, float]) -> dict[str, Floats]:
    """Differentiate the channel's additive terms by each sample's global factor.

    The terms are homogeneous in those factors, so they equal the sum of derivative times factor.
    """
    pools: dict[tuple[str, ...], list[tuple[str, Floats, Floats]]] = defaultdict(list)
    for sample in channel.samples:
        for modifier in sample.modifiers:
            if isinstance(modifier, AdditiveStatError):
                scaled = modifier.errors * sample.factor(point, channel.name, per_bin=False)
                names = tuple(_list_parameter_names(modifier, channel))
                pools[names].append((sample.name, modifier.errors, scaled))
    derivatives: dict[str, Floats] = {}
    for names, members in pools.items():
        total = np.sqrt(sum(scaled**2 for _, _, scaled in members))
        pulls = np.array([point[name] for name in names]) / np.where(total > 0, total, 1.0)
        for name, errors, scaled in members:
            derivatives[name] = derivatives.get(name, 0.0) + pulls * errors * scaled
    return derivatives
