"""The parsed contents of a datacard, before any histogram is read."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from hepmodels.errors import ModelError
from hepmodels.model.parameters import Bounds


class Column(NamedTuple):
    """One process in one channel. A `rate` of -1 means the sum of its histogram."""

    channel: str
    process: str
    is_signal: bool
    rate: float


class ShapesLine(NamedTuple):
    """Histogram locations, with placeholders such as $PROCESS. A `file` of "FAKE" means none."""

    line_number: int
    file: str
    nominal_pattern: str = ""
    variation_pattern: str = ""


class Nuisance(NamedTuple):
    """A nuisance line. `entries` has (value,) or (down, up) for each non-empty column."""

    line_number: int
    name: str
    kind: str
    entries: dict[Column, tuple[float, ...]]
    control_count: float = 0.0


class Variable(NamedTuple):
    """A plain rateParam, an extArg, or with `sigma` a param. `bounds` are None if not given."""

    line_number: int
    value: float
    bounds: Bounds | None
    sigma: float | None = None


class Expression(NamedTuple):
    """A rateParam that is a formula of its `arguments`, referenced as @0, @1, ..."""

    line_number: int
    text: str
    arguments: tuple[str, ...]


class McStatsSettings(NamedTuple):
    """The settings of autoMCStats."""

    threshold: float
    include_signal: bool
    separate_norm: bool


@dataclass
class Card:
    """A parsed datacard.

    Attributes
    ----------
    observed
        The count of each channel; -1 means the sum of its data histogram.
    shapes
        The shapes lines by channel and process, either of which may be "*".
    rate_params_by_column
        The names of the rateParams that scale each column.
    references
        The line number and name of each use of a parameter that another line must declare.
    """

    observed: dict[str, float]
    columns: list[Column]
    shapes: dict[tuple[str, str], ShapesLine]
    nuisances: list[Nuisance] = field(default_factory=list)
    definitions: dict[str, Variable | Expression] = field(default_factory=dict)
    rate_params_by_column: dict[Column, list[str]] = field(default_factory=dict)
    params: dict[str, Variable] = field(default_factory=dict)
    constants: set[str] = field(default_factory=set)
    groups: dict[str, list[str]] = field(default_factory=dict)
    mc_stats: dict[str, McStatsSettings] = field(default_factory=dict)
    references: list[tuple[int, str]] = field(default_factory=list)

    def add_definition(self, name: str, definition: Variable | Expression) -> None:
        """Add a definition. As in Combine, the first sets the initial value and range of `name`."""
        first = self.definitions.setdefault(name, definition)
        if Expression in (type(first), type(definition)) and first[1:] != definition[1:]:
            raise ModelError(f"{name!r} is already defined differently")

    @cached_property
    def processes(self) -> set[str]:
        return {column.process for column in self.columns}

    @cached_property
    def columns_by_channel(self) -> dict[str, list[Column]]:
        """The columns of each channel."""
        by_channel: dict[str, list[Column]] = {}
        for column in self.columns:
            by_channel.setdefault(column.channel, []).append(column)
        return by_channel

    @property
    def parameter_names(self) -> set[str]:
        """The names of all parameters that the card declares."""
        return {n.name for n in self.nuisances} | self.definitions.keys() | self.params.keys()
