"""Combine's autoMCStats: Barlow-Beeston parameters, one per bin or one per bin and process."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hepmodels.formats.combine.card import McStatsSettings
from hepmodels.model.channels import Sample
from hepmodels.model.modifiers import AdditiveStatError, Modifier, ShapeSys
from hepmodels.utils.typing import Floats


class Process(NamedTuple):
    """A sample with the Monte Carlo errors of its yields."""

    sample: Sample
    errors: Floats
    is_signal: bool


@np.errstate(all="ignore")  # The model rejects a non-finite factor with a specific error.
def with_mc_stats(
    channel: str, processes: Sequence[Process], settings: McStatsSettings
) -> list[Sample]:
    """Return the samples with modifiers for their Monte Carlo statistical uncertainties.

    A bin whose backgrounds have more effective events than `settings.threshold` gets one Gaussian
    parameter on its total. In any other bin, each process gets a parameter: a Poisson-constrained
    factor if it has between 1 and `threshold` effective events, and otherwise a Gaussian term.
    A bin whose backgrounds have zero error gets none.
    """
    total = variance = np.zeros(len(processes[0].errors))
    for sample, errors, is_signal in processes:
        if settings.include_signal or not is_signal:
            initial_values = {
                p.name: p.init for m in sample.modifiers for p in m.declare_parameters()
            }
            factor = sample.factor(initial_values, channel, per_bin=False)
            total = total + factor * np.maximum(sample.yields, 0)
            variance = variance + (factor * errors) ** 2
    below_threshold = _compute_effective_events(total, np.sqrt(variance)) <= settings.threshold
    pooled, separate = (variance > 0) & ~below_threshold, (variance > 0) & below_threshold
    samples = []
    for sample, errors, _ in processes:
        modifiers = _build_per_process_modifiers(
            channel, sample, errors * separate, settings.threshold
        )
        if np.any(errors * pooled):
            modifiers.append(AdditiveStatError(errors * pooled))
        samples.append(replace(sample, modifiers=[*sample.modifiers, *modifiers]))
    return samples


def _build_per_process_modifiers(
    channel: str, sample: Sample, errors: Floats, threshold: float
) -> list[Modifier]:
    name, yields = f"prop_bin_{channel}_{sample.name}", np.maximum(sample.yields, 0)
    events = _compute_effective_events(yields, errors)
    poisson = (errors > 0) & (yields >= 0.999 * errors) & (events <= threshold)
    modifiers: list[Modifier] = []
    if poisson.any():
        modifiers.append(ShapeSys(name, poisson * yields / np.sqrt(np.maximum(events, 1))))
    if np.any(errors * ~poisson):
        modifiers.append(AdditiveStatError(errors * ~poisson, name=f"{name}_gaussian"))
    return modifiers


def _compute_effective_events(yields: Floats, errors: Floats) -> Floats:
    """Compute the effective number of unweighted events, (yields / errors)^2, rounded."""
    ratio = np.divide(yields, errors, out=np.zeros(len(yields)), where=errors > 0)
    events: Floats = np.floor(ratio**2 + 0.5)
    return events
