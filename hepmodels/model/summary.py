"""The tables of a model's text and HTML representations."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from hepmodels.model.channels import Channel, Sample
from hepmodels.model.parameters import Parameter
from hepmodels.utils.tables import (
    Cell,
    Number,
    Range,
    Table,
    format_count,
)
from hepmodels.utils.typing import Floats

MAX_CHANNEL_COUNT = 50
MAX_BIN_COUNT = 10
MAX_MODIFIER_COUNT = 6
MAX_PARAMETER_COUNT = 250


def build_summary_tables(
    channels: Sequence[Channel],
    parameters: Mapping[str, Parameter],
    pois: Sequence[str],
    priors: Mapping[str, Any],
) -> list[Table]:
    sizes = [
        format_count(len(channels), "channel"),
        format_count(sum(channel.bin_count for channel in channels), "bin"),
        format_count(len(parameters), "parameter"),
    ]
    tables = [Table(f"Model of {', '.join(sizes)}; of interest: {', '.join(pois)}")]
    tables += map(_build_channel_table, channels[:MAX_CHANNEL_COUNT])
    if len(channels) > MAX_CHANNEL_COUNT:
        tables.append(Table(f"... {len(channels) - MAX_CHANNEL_COUNT} more channels"))
    ordered = sorted(parameters.values(), key=lambda parameter: parameter.name not in pois)
    rows = [_build_parameter_row(parameter) for parameter in ordered]
    header = ["name", "value", "range", "constraint"]
    tables.append(Table("Parameters", header, rows).truncate_rows(MAX_PARAMETER_COUNT))
    if priors:
        tables.append(Table("Priors", rows=[[name, str(prior)] for name, prior in priors.items()]))
    return tables


def _build_channel_table(channel: Channel) -> Table:
    rows = [
        [sample.name, *_build_bin_cells(sample.yields), _format_modifiers(sample)]
        for sample in channel.samples
    ]
    rows.append(["observed", *_build_bin_cells(channel.observed), ""])
    labels = [f"bin {index}" for index in range(min(channel.bin_count, MAX_BIN_COUNT))]
    if channel.bin_count > MAX_BIN_COUNT:
        labels.append(f"{channel.bin_count - MAX_BIN_COUNT} more")
    return Table(f"Channel {channel.name}", ["sample", *labels, "modifiers"], rows)


def _build_bin_cells(values: Floats) -> list[Cell]:
    return [*map(Number, values[:MAX_BIN_COUNT].tolist()), *["..."] * (len(values) > MAX_BIN_COUNT)]


def _format_modifiers(sample: Sample) -> str:
    if len(sample.modifiers) <= MAX_MODIFIER_COUNT:
        return ", ".join(modifier.name or type(modifier).__name__ for modifier in sample.modifiers)
    type_counts = Counter(type(modifier).__name__ for modifier in sample.modifiers)
    return ", ".join(f"{count} {type_name}" for type_name, count in type_counts.items())


def _build_parameter_row(parameter: Parameter) -> list[Cell]:
    if parameter.fixed:
        return [parameter.name, Number(parameter.init), "fixed", ""]
    bounds = Range(Number(parameter.lower), Number(parameter.upper))
    return [
        parameter.name,
        Number(parameter.init),
        bounds,
        parameter.constraint.to_cell() if parameter.constraint else "free",
    ]
