"""Continuity correction of the counts: at an empty bin r* - r diverges, with the wrong sign."""

import numpy as np

from hepmodels.likelihood.families import MIN_NONZERO_COUNT
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.onebin.likelihood_roots import CONTINUITY_CORRECTION
from hepmodels.utils.typing import Floats, Mask

CONTROL_PURITY = 0.1
"""A channel is a control region if its signal purity is below this fraction of the maximum."""


def apply_continuity_correction(likelihood: Likelihood, poi_index: int) -> Floats:
    """Return the data with each count raised to its floor.

    The signal bins share half an event, in proportion to their signal. The floor is half an event
    for an auxiliary count, and for a bin with a per-bin parameter, which only that bin measures.
    It is also half an event for a control bin, unless that exceeds the expected yield.
    """
    data, bin_count = likelihood.data, likelihood.bin_count
    floors = np.where(likelihood.is_discrete, CONTINUITY_CORRECTION, -np.inf)
    if (data[:bin_count] < CONTINUITY_CORRECTION).any():
        floors[:bin_count] = _compute_floors(likelihood, poi_index)
    return np.maximum(data, floors)


def count_isolated_corrections(likelihood: Likelihood, data: Floats) -> int:
    """Count the corrected data that alone measure a parameter; their biases accumulate."""
    changed = data != likelihood.data
    changed[: likelihood.bin_count] &= likelihood.find_bins_with_parameters(
        np.ones(len(likelihood.names), dtype=bool)
    )
    return int(np.count_nonzero(changed))


def _compute_floors(likelihood: Likelihood, poi_index: int) -> Floats:
    theta = likelihood.init.copy()
    if theta[poi_index] > 0 and not likelihood.model.structure.formulas:
        # Use a signal of one sigma, so that the floors do not depend on the POI's unit.
        theta[poi_index] = likelihood.estimate_conditional_error(theta, poi_index)
    nominal = likelihood.compute_derivatives(theta)
    yields, jacobian = np.maximum(nominal.mean[: likelihood.bin_count], 0.0), nominal.jacobian
    signal = abs(likelihood.get_jacobian_column(jacobian, poi_index))
    fractions = _normalize_columns(signal)
    if np.count_nonzero(is_control := _is_control(likelihood, signal, yields)):
        # Half an event per bin would dominate a sparse control region. Its bins share half an
        # event for each unconstrained parameter that they measure.
        unconstrained = ~likelihood.bounds.fixed
        unconstrained[poi_index] = unconstrained[likelihood.constrained_indices] = False
        free_derivatives = abs(
            jacobian.global_part[:, unconstrained[: likelihood.global_parameter_count]]
        )
        sensitivities = np.concatenate([free_derivatives, yields[:, None]], axis=1)
        shared_fraction = _normalize_columns(sensitivities * is_control[:, None]).max(axis=1)
        control_fractions = is_control * np.maximum(
            shared_fraction, np.minimum(yields / CONTINUITY_CORRECTION, 1.0)
        )
        fractions = np.maximum(fractions, control_fractions)
    if jacobian.per_bin_part.size:
        bins, parameters, values = likelihood.list_per_bin_entries(jacobian)
        scales = np.where(theta, abs(theta), 1.0)[parameters]
        is_measured = (abs(values) * scales > MIN_NONZERO_COUNT) & ~likelihood.bounds.fixed[
            parameters
        ]
        fractions[bins[is_measured]] = 1.0
    return CONTINUITY_CORRECTION * fractions * (fractions >= 2 * MIN_NONZERO_COUNT)


def _is_control(likelihood: Likelihood, signal: Floats, yields: Floats) -> Mask:
    sizes = [channel.bin_count for channel in likelihood.model.channels]
    channel = np.arange(len(sizes)).repeat(sizes)
    purity = np.bincount(channel, signal) / (np.bincount(channel, yields) + MIN_NONZERO_COUNT)
    return np.asarray((signal == 0) | (purity[channel] < CONTROL_PURITY * purity.max()))


def _normalize_columns(effects: Floats) -> Floats:
    totals = effects.sum(axis=0)
    return np.asarray(effects / (totals + (totals == 0)))
