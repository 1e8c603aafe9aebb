"""Builds a model from datacards."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.formats.base import SourceFile
from hepmodels.formats.combine.card import Card, Column, Nuisance, Variable
from hepmodels.formats.combine.mc_stats import Process, with_mc_stats
from hepmodels.formats.combine.parser import parse_card
from hepmodels.formats.combine.templates import (
    TemplateReader,
    build_log_normal,
    build_shape_modifiers,
    with_floor,
)
from hepmodels.formats.combine.variables import ParameterRegistry, build_gmn_modifier
from hepmodels.formats.histfactory.reader import relax_poi_bounds
from hepmodels.formats.histograms import HistogramFiles
from hepmodels.model.channels import Channel, Sample
from hepmodels.model.model import Model
from hepmodels.model.modifiers import Modifier, NormFactor
from hepmodels.utils.validation import as_name, as_number

DEFAULT_POI = "r"
_POI_NAME_PATTERN = re.compile(r"(?!(?:nan|inf|infinity)$)[^\W\d][\w.]*", re.IGNORECASE)


def read_datacards(
    texts: Sequence[SourceFile],
    poi: str | None,
    mass: float | None,
    signals: Mapping[str, str] | None,
) -> Model:
    """Build the model of one datacard, or of several, combined as by combineCards.py."""
    mass = None if mass is None else as_number(mass, "'mass'")
    signal_pois = [as_name(name, "POI") for name in signals.values()] if signals else [DEFAULT_POI]
    registry, cards = ParameterRegistry(signal_pois, mass), []
    for text, path, _ in texts:
        with error_context(str(path)):
            cards.append(parse_card(text))
            registry.add_card(cards[-1])
    _check_poi_names(cards, signals or {})
    channels: list[Channel] = []
    for card, (_, path, label) in zip(cards, texts, strict=True):
        with error_context(str(path)), HistogramFiles(path.parent) as files:
            registry.check_card(card)
            builder = _ChannelBuilder(card, TemplateReader(card, files, mass), registry, signals)
            for name in card.observed:
                labelled_name = label if len(card.observed) == 1 else f"{label}_{name}"
                channels.append(builder.build_channel(name, labelled_name if label else name))
    with error_context(", ".join(str(source.path) for source in texts)):
        _check_patterns(cards, signals or {})
        pois = [poi] if poi else signal_pois if signals else _find_default_pois(cards)
        model = _build_model(channels, registry.build_settings(), cards, pois)
        return model.with_parameters(
            {
                name: {"bounds": relax_poi_bounds(model.parameters[name].bounds)}
                for name in model.pois
            }
        )


def _check_poi_names(cards: list[Card], signals: Mapping[str, str]) -> None:
    """Reject an expression, a number or a range, which would become a linear parameter's name."""
    for pattern, name in signals.items():
        if not _POI_NAME_PATTERN.fullmatch(name) and not any(
            name in card.parameter_names for card in cards
        ):
            raise ModelError(
                f"the POI {name!r} of the signal {pattern!r} is not a parameter name (letters, "
                "digits, '_' and '.', with no leading digit, and not 'nan' or 'inf'); to scale a "
                "process by a formula, add a rateParam line such as "
                "'scale rateParam * PROCESS @0*@0 kf' to the datacard"
            )


def _check_patterns(cards: list[Card], signals: Mapping[str, str]) -> None:
    columns = [column for card in cards for column in card.columns]
    for pattern in signals:
        if not any(_matches_pattern(column, pattern) for column in columns):
            raise build_name_error("process", pattern, {column.process for column in columns})


def _find_default_pois(cards: list[Card]) -> list[str]:
    if any(column.is_signal for card in cards for column in card.columns):
        return [DEFAULT_POI]
    free = {
        name
        for card in cards
        for names in card.rate_params_by_column.values()
        for name in names
        if isinstance(card.definitions[name], Variable)
    }
    if len(free) != 1:
        raise ModelError("no process is a signal, which is one with a number of 0 or less")
    return list(free)  # The POI of a card with only a control region is its rateParam.


def _matches_pattern(column: Column, pattern: str) -> bool:
    return fnmatchcase(
        f"{column.channel}/{column.process}" if "/" in pattern else column.process, pattern
    )


def _build_model(
    channels: list[Channel], settings: dict[str, dict[str, Any]], cards: list[Card], pois: list[str]
) -> Model:
    """Build the model, omitting the settings and group members of unused parameters."""
    model = Model(channels, pois)
    groups: dict[str, list[str]] = {"autoMCStats": list(model.structure.per_bin_names)}
    for card in cards:
        for name, members in card.groups.items():
            groups.setdefault(name, []).extend(m for m in members if m in model.parameters)
    used_settings = {
        name: overrides for name, overrides in settings.items() if name in model.parameters
    }
    return model.with_parameters(used_settings).with_groups({k: v for k, v in groups.items() if v})


class _ChannelBuilder:
    """Builds the channels of one card."""

    def __init__(
        self,
        card: Card,
        templates: TemplateReader,
        registry: ParameterRegistry,
        signals: Mapping[str, str] | None,
    ) -> None:
        self._card, self._templates = card, templates
        self._registry, self._signals = registry, signals
        self._nuisances: dict[Column, list[Nuisance]] = {}
        for nuisance in card.nuisances:
            for column in nuisance.entries:
                self._nuisances.setdefault(column, []).append(nuisance)

    def build_channel(self, name: str, new_name: str) -> Channel:
        with error_context(f"channel {name!r}"):
            observed = self._templates.read_observed(name)
            processes = [
                self._build_process(column, len(observed))
                for column in self._card.columns_by_channel[name]
            ]
            settings = self._card.mc_stats.get(name)
            if settings and settings.threshold >= 0:
                samples = with_mc_stats(new_name, processes, settings)
            else:
                samples = [process.sample for process in processes]
        return Channel(new_name, observed, samples, axes=self._templates.get_axes(name))

    def _build_process(self, column: Column, bin_count: int) -> Process:
        with error_context(f"sample {column.process!r}"):
            yields, errors, modifiers = self._build_sample_contents(column, bin_count)
            if len(yields) != bin_count:
                raise ModelError(f"has {len(yields)} bins, the data have {bin_count}")
            for name in self._card.rate_params_by_column.get(column, ()):
                modifiers.append(
                    self._registry.get_rate_modifier(name, self._card.definitions[name].line_number)
                )
        sample = Sample(column.process, yields, self._build_poi_modifiers(column) + modifiers)
        if yields.any():
            sample = with_floor(sample, has_mc_stats=column.channel in self._card.mc_stats)
        return Process(sample, errors, column.is_signal)

    def _build_poi_modifiers(self, column: Column) -> list[Modifier]:
        """Return the column's POI factor. As in multiSignalModel, the last match applies."""
        if not self._signals:
            return [NormFactor(DEFAULT_POI)] if column.is_signal else []
        names = [
            name for pattern, name in self._signals.items() if _matches_pattern(column, pattern)
        ]
        return [NormFactor(name) for name in names[-1:]]

    def _build_sample_contents(
        self, column: Column, bin_count: int
    ) -> tuple[Any, Any, list[Modifier]]:
        """Return the yields, their errors, and the modifiers of the nuisance lines."""
        nuisances = self._nuisances.get(column, [])
        gmn_lines = [nuisance for nuisance in nuisances if nuisance.kind == "gmN"]
        if column.rate == 0 and not gmn_lines:
            return np.zeros(bin_count), np.zeros(bin_count), []
        values, errors, _ = self._templates.read_nominal(column)
        if len(values) == 1 and gmn_lines and not values[0]:
            values = np.ones(1)
        if not values.any():
            return values, np.zeros(bin_count), []
        total = values.sum()
        if total <= 0 and len(values) > 1:
            raise ModelError(f"its histogram has the sum {total:g}, which is not positive")
        mc_stats = self._card.mc_stats.get(column.channel)
        rate = total if column.rate == -1 or (mc_stats and not gmn_lines) else column.rate
        weight = (_get_gmn_factor(column, gmn_lines, rate) if gmn_lines else rate) / total
        modifiers: list[Modifier] = []
        variations = []
        for nuisance in nuisances:
            with error_context(f"line {nuisance.line_number}"):
                if nuisance.kind == "gmN":
                    modifiers.append(build_gmn_modifier(nuisance))
                elif "shape" in nuisance.kind and (
                    variation := self._templates.read_variation(column, nuisance)
                ):
                    variations.append(variation)
                else:
                    modifiers.append(build_log_normal(nuisance.name, *nuisance.entries[column]))
        separate_norm = not mc_stats or mc_stats.separate_norm
        modifiers += build_shape_modifiers(values, variations, weight, separate_norm)
        return weight * values, weight * errors, modifiers


def _get_gmn_factor(column: Column, gmn_lines: list[Nuisance], rate: float) -> float:
    """Return the yield per control event. As in Combine, `rate` must roughly agree with it."""
    (factor,), count = gmn_lines[0].entries[column], gmn_lines[0].control_count
    if len(gmn_lines) > 1:
        raise ModelError(f"line {gmn_lines[1].line_number}: a process can have only one gmN")
    if abs(factor * count - rate) > max(0.05 * max(rate, 1), factor):
        raise ModelError(
            f"line {gmn_lines[0].line_number}: the rate {rate:g} "
            f"is not the gmN's {count:g} * {factor:g}"
        )
    return factor
