"""The default priors of per-bin backgrounds. Every other default prior is flat."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hepmodels.model.channels import Channel
from hepmodels.model.constraints import PoissonConstraint
from hepmodels.model.modifiers import LinearFactor, PerBinFactor
from hepmodels.model.parameters import Parameter
from hepmodels.model.priors import Flat, InverseSqrt, PowerLaw, Prior, PriorCoefficients, PyMCPrior
from hepmodels.utils.tables import format_count

FLAT = Flat()
MAX_GROUP_INDEX = 10
"""Bins with less than e^-10 of the largest signal yield form one group."""


@dataclass(frozen=True)
class HierarchicalPrior:
    """Marks a factor that has a joint prior with the others of its `group_index`.

    `nominal_yield` is the background that the factor scales. `coefficients` gives only the
    support; `bayesian.hierarchical` has the density.
    """

    group_index: int
    nominal_yield: float
    coefficients = PriorCoefficients(0.0)

    def __str__(self) -> str:
        return "hierarchical"


AnyPrior = Prior | PyMCPrior | HierarchicalPrior


def build_default_priors(
    channels: Sequence[Channel],
    parameters: Mapping[str, Parameter],
    pois: Sequence[str],
    explicit: Container[str],
) -> dict[str, AnyPrior]:
    """Build the priors of a model's two or more per-bin backgrounds, except those in `explicit`.

    A flat prior adds one control event to each bin, and these biases add up. A joint prior adds
    half an event to each group. A group has bins of similar signal yield, because pooling the
    background across bins of different signal would bias the POI.
    """
    backgrounds = _find_bin_backgrounds(channels, parameters, pois)
    if len(backgrounds) < 2:
        return {}
    max_signal = max(signal for signal, _ in backgrounds.values())
    group_indices = {
        name: min(int(math.log(max_signal) - math.log(signal)), MAX_GROUP_INDEX)
        if signal
        else MAX_GROUP_INDEX
        for name, (signal, _) in backgrounds.items()
        if name not in explicit
    }
    group_sizes = Counter(group_indices.values())
    return {
        name: HierarchicalPrior(index, backgrounds[name][1])
        if group_sizes[index] > 1
        else InverseSqrt()
        for name, index in group_indices.items()
    }


def _find_bin_backgrounds(
    channels: Sequence[Channel], parameters: Mapping[str, Parameter], pois: Sequence[str]
) -> dict[str, tuple[float, float]]:
    """Find the factors that scale the background of one bin and are measured only by counts.

    Returns the signal yield of each factor's bin, and the background yield that it scales there.
    """
    candidates = {
        name: parameter
        for name, parameter in parameters.items()
        if not parameter.fixed
        and parameter.lower >= 0
        and name not in pois
        and isinstance(parameter.constraint, PoissonConstraint | None)
    }
    if len(candidates) < 2:
        return {}
    signals = {channel.name: np.zeros(channel.bin_count) for channel in channels}
    scaled_yields: dict[str, dict[tuple[str, int], float]] = defaultdict(lambda: defaultdict(float))
    in_formulas: set[str] = set()
    for channel in channels:
        for sample in channel.samples:
            if any(poi in modifier.global_names for modifier in sample.modifiers for poi in pois):
                signals[channel.name] += abs(sample.yields)
                continue
            for modifier in sample.modifiers:
                if isinstance(modifier, PerBinFactor):
                    names = list(modifier.get_parameter_names(channel.name, channel.bin_count))
                elif isinstance(modifier, LinearFactor):
                    names = [modifier.name] * channel.bin_count
                else:
                    in_formulas.update(modifier.global_names)
                    continue
                for index, (name, value) in enumerate(zip(names, sample.yields, strict=True)):
                    if value and name in candidates:
                        scaled_yields[name][channel.name, index] += abs(float(value))
    # An unconstrained factor scales its bin and the control bin, which has less signal.
    return {
        name: max(
            (float(signals[channel_name][index]), value)
            for (channel_name, index), value in scaled_yields[name].items()
        )
        for name, parameter in candidates.items()
        if len(scaled_yields[name]) == (1 if parameter.constraint else 2)
        and name not in in_formulas
    }


def group_names_by_prior(priors: Mapping[str, AnyPrior]) -> dict[str, str]:
    """Map each prior's label to its parameters, as in {"flat": "mu, a, b and 2 others"}."""
    groups: dict[str, list[str]] = {}
    for name, prior in priors.items():
        groups.setdefault(_format_prior(prior), []).append(name)
    return {
        label: ", ".join(names)
        if len(names) <= 4
        else f"{', '.join(names[:3])} and {format_count(len(names) - 3, 'other')}"
        for label, names in groups.items()
    }


def _format_prior(prior: AnyPrior) -> str:
    if isinstance(prior, PowerLaw):
        return f"PowerLaw({prior.exponent:.6g})"
    return "flat" if prior == FLAT else str(prior)
