"""Reads a datacard's histograms, and converts its shape uncertainties to modifiers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hepmodels.errors import ModelError, error_context
from hepmodels.formats.combine.card import Card, Column, Nuisance, ShapesLine
from hepmodels.formats.histograms import Histogram, HistogramFiles
from hepmodels.model.axes import Axes
from hepmodels.model.channels import Sample
from hepmodels.model.modifiers import HistoSys, Modifier, NormSys
from hepmodels.numerics.broadcasting import COUNT_RTOL, INTEGER_TOLERANCE
from hepmodels.utils.typing import Floats

DATA_PROCESS = "data_obs"
TEMPLATE_FLOOR = 1e-9


class Variation(NamedTuple):
    """The histograms of one shape uncertainty, at +-1/`scale` standard deviations."""

    nuisance: Nuisance
    scale: float
    up: Floats
    down: Floats


class TemplateReader:
    """Reads the histograms of a card. A counting channel has none."""

    def __init__(self, card: Card, files: HistogramFiles, mass: float | None) -> None:
        self._card, self._files, self._mass = card, files, mass
        self._axes: dict[str, Axes] = {}

    def get_axes(self, channel: str) -> Axes:
        """Return the axes of the channel's first histogram, whose bin order all others follow."""
        return self._axes.get(channel, ())

    def read_observed(self, channel: str) -> Floats:
        stated = self._card.observed[channel]
        if (shapes_line := self._find_shapes_line(channel, DATA_PROCESS)) is None:
            if stated == -1:
                raise ModelError("has neither a count on an 'observation' line nor a histogram")
            return np.array([stated])
        counts = self._read_histogram(
            shapes_line, shapes_line.nominal_pattern, channel, DATA_PROCESS
        ).values
        if stated != -1 and abs(counts.sum() - stated) > 0.005 + 1e-6 * stated:
            raise ModelError(f"the observation is {stated:g}, its histogram has {counts.sum():g}")
        # A count such as 23.999998 would otherwise mark observed data as expected values.
        integers = np.rint(counts)
        is_integral = np.allclose(counts, integers, rtol=COUNT_RTOL, atol=INTEGER_TOLERANCE)
        return integers if is_integral else counts

    def read_nominal(self, column: Column) -> Histogram:
        """Read the unscaled histogram. As in Combine, its sum must be within 1% of the rate."""
        if (shapes_line := self._find_shapes_line(column.channel, column.process)) is None:
            if column.rate == -1:
                raise ModelError("a rate of -1 needs a histogram")
            return Histogram(np.array([column.rate]), np.zeros(1))
        histogram = self._read_histogram(
            shapes_line, shapes_line.nominal_pattern, column.channel, column.process
        )
        total = histogram.values.sum()
        if column.rate != -1 and abs(total - column.rate) > 0.01 * max(1, column.rate):
            raise ModelError(f"the rate is {column.rate:g}, its histogram has {total:g}")
        return histogram

    def read_variation(self, column: Column, nuisance: Nuisance) -> Variation | None:
        """Read the up and down histograms. Return None for a "shape?" without them, a lnN."""
        key = column.channel, column.process
        shapes_line = self._find_shapes_line(*key)
        if shapes_line is None or not shapes_line.variation_pattern:
            if nuisance.kind == "shape?":
                return None
            raise ModelError(f"{nuisance.name!r} needs a 'shapes' line that names its histograms")
        up, down = (nuisance.name + side for side in ("Up", "Down"))
        if nuisance.kind == "shape?" and not any(
            self._files.has_histogram(
                *self._substitute_placeholders(
                    shapes_line, shapes_line.variation_pattern, *key, side
                )
            )
            for side in (up, down)
        ):
            return None
        scale, *others = nuisance.entries[column]
        if others:
            raise ModelError(f"{nuisance.name!r} has histograms, so its entry must be one number")
        varied = (
            self._read_histogram(shapes_line, shapes_line.variation_pattern, *key, side).values
            for side in (up, down)
        )
        return Variation(nuisance, scale, *varied)

    def _find_shapes_line(self, channel: str, process: str) -> ShapesLine | None:
        lines = self._card.shapes
        for key in ((channel, process), (channel, "*"), ("*", process), ("*", "*")):
            if key in lines:
                return None if lines[key].file == "FAKE" else lines[key]
        if lines:
            raise ModelError(
                f"no 'shapes' line covers {process!r}; a counting channel needs "
                f"'shapes * {channel} FAKE'"
            )
        return None

    def _read_histogram(
        self, shapes_line: ShapesLine, pattern: str, channel: str, *parts: str
    ) -> Histogram:
        with error_context(f"the shapes of line {shapes_line.line_number}"):
            file, name = self._substitute_placeholders(shapes_line, pattern, channel, *parts)
            histogram = self._files.read_histogram(file, name)
            with error_context(f"histogram {name!r}"):
                return histogram.align_bins(self._axes.setdefault(channel, histogram.axes))

    def _substitute_placeholders(
        self,
        shapes_line: ShapesLine,
        pattern: str,
        channel: str,
        process: str,
        systematic: str = "",
    ) -> tuple[str, str]:
        """Return the file name and the histogram name, with $CHANNEL etc. substituted."""
        values = {"$CHANNEL": channel, "$PROCESS": process, "$SYSTEMATIC": systematic}
        if self._mass is not None:
            values["$MASS"] = f"{self._mass:.12g}"
        elif "$MASS" in shapes_line.file + pattern:
            raise ModelError("$MASS needs a mass (mass=, or --mass)")
        file = shapes_line.file
        for placeholder, value in values.items():
            file, pattern = file.replace(placeholder, value), pattern.replace(placeholder, value)
        return file, pattern


def build_shape_modifiers(
    nominal: Floats, variations: Sequence[Variation], weight: float, separate_norm: bool
) -> list[Modifier]:
    """Build the modifiers of Combine's "shape" for a sample with yields `weight` * `nominal`.

    The fractions of events in the bins are morphed vertically in scale * alpha, and smoothed
    within the smallest scale of the process, or 1. The sum follows an asymmetric lnN of
    kappa^scale (arXiv:2404.06614, template-based shape analyses).
    """
    min_scale = min([1.0, *(variation.scale for variation in variations)])
    modifiers: list[Modifier] = []
    for nuisance, scale, up, down in variations:
        with error_context(f"line {nuisance.line_number}"), np.errstate(over="ignore"):
            if not len(up) == len(down) == len(nominal):
                raise ModelError(f"the histograms of {nuisance.name!r} differ in their bins")
            if separate_norm:
                if min(up.sum(), down.sum()) <= 0:
                    raise ModelError(f"a histogram of {nuisance.name!r} has no positive sum")
                up_ratio, down_ratio = up.sum() / nominal.sum(), down.sum() / nominal.sum()
                up, down = up / up_ratio, down / down_ratio
                modifiers.append(
                    build_log_normal(nuisance.name, down_ratio**scale, up_ratio**scale)
                )
            up, down = (weight * (nominal + scale * (varied - nominal)) for varied in (up, down))
            modifiers.append(
                HistoSys(nuisance.name, up=up, down=down, smooth_range=min_scale / scale)
            )
    return modifiers


def with_floor(sample: Sample, *, has_mc_stats: bool) -> Sample:
    """Return `sample` with Combine's floor on its template.

    With autoMCStats the floor applies to the yields. Otherwise it applies to the fractions of
    events, which are then normalised again. A template without morphs is converted once.
    """
    yields = np.asarray(sample.yields)
    has_morphs = any(isinstance(modifier, HistoSys) for modifier in sample.modifiers)
    floor = TEMPLATE_FLOOR * (1.0 if has_mc_stats else float(yields.sum()))
    if floor <= 0 or (yields.min() >= floor and not has_morphs):
        return sample
    clipped = replace(sample, clip=True, floor=floor, renormalize=not has_mc_stats)
    if has_morphs:
        return clipped
    return replace(sample, yields=replace(clipped, modifiers=()).expected({}, ""))


def build_log_normal(name: str, *kappas: float) -> NormSys:
    """Build Combine's lnN from one kappa, or from the pair (down, up)."""
    down, up = kappas if len(kappas) == 2 else (1 / kappas[0], kappas[0])
    return NormSys(name, up=up, down=down, interpolation="combine")
