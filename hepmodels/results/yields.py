"""Yield tables and the goodness of fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, Literal

from hepmodels.results.base import NamedEntriesMixin, Result
from hepmodels.results.export import ExportMixin
from hepmodels.results.inference import Distribution
from hepmodels.utils.tables import (
    Cell,
    Estimate,
    Number,
    Table,
    format_count,
    format_number,
    format_toys_row,
)
from hepmodels.utils.typing import Floats

Stage = Literal["pre-fit", "post-fit"]
MAX_TABLE_COLUMNS = 4


@dataclass(frozen=True, eq=False)
class Prediction:
    """The expected events in one channel. The errors include correlations.

    Attributes
    ----------
    values, errors
        The yield of each bin, and its error.
    sum, sum_error
        The yield summed over the bins, and its error.
    """

    values: Floats
    errors: Floats
    sum: float
    sum_error: float


@dataclass(frozen=True, eq=False)
class ChannelYields:
    """The observed and expected events in one channel.

    Attributes
    ----------
    observed
        The observed count of each bin.
    samples
        The prediction of each sample, by name.
    signals
        The names of the samples that depend on a parameter of interest.
    background, total
        The sum of the samples without `signals`, and that of all samples.
    """

    observed: Floats
    samples: Mapping[str, Prediction]
    signals: tuple[str, ...]
    background: Prediction
    total: Prediction


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Yields(Result, NamedEntriesMixin[ChannelYields], ExportMixin):
    """The observed and expected events in each channel, returned by `yields`.

    Index it by channel name.

    Attributes
    ----------
    stage
        "pre-fit" or "post-fit".
    per_bin
        Whether the tables have one column per bin instead of one per channel.
    channels
        By name: the `observed` counts, the names of the `signals`, and the predictions
        `samples[name]`, `background` and `total`. A prediction has per-bin `values` and `errors`,
        and their `sum` with its `sum_error`. The errors include correlations.
    posterior
        The same for the posterior means and standard deviations; None without a posterior.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 10], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormSys("norm", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", [115, 72], [signal, background]))
    >>> hm.yields(model)["SR"].samples["background"].values.round(1).tolist()
    [104.9, 52.4]
    """

    stage: Stage
    per_bin: bool
    channels: Mapping[str, ChannelYields]
    posterior: Mapping[str, ChannelYields] | None = None
    entry_kind = "channel"

    def _get_entries(self) -> Mapping[str, ChannelYields]:
        return self.channels

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per table cell, with its channel, kind, sample, events and error."""
        records = []
        for name, index in self._list_columns():
            entries = _build_column(self[name], index)
            posterior = _build_column(self.posterior[name], index) if self.posterior else {}
            for (kind, sample), (value, error) in entries.items():
                keys = {"channel": name} | ({"bin": index} if self.per_bin else {})
                record = keys | {"kind": kind, "sample": sample, "events": value, "error": error}
                if posterior:
                    record["posterior"], record["posterior_error"] = posterior[kind, sample]
                records.append(record)
        return records

    def build_body_tables(self) -> list[Table]:
        """Build the yield tables, each with up to `MAX_TABLE_COLUMNS` channels or bins."""
        batches = batched(self._list_columns(), MAX_TABLE_COLUMNS, strict=False)
        first, *others = map(self._build_table, batches)
        return [first._replace(title=f"{self.stage.capitalize()} yields"), *others]

    def _list_columns(self) -> list[tuple[str, int | None]]:
        """List the (channel name, bin index) of each column. The index None means the sum."""
        if not self.per_bin:
            return [(name, None) for name in self]
        return [(name, index) for name in self for index in range(len(self[name].observed))]

    def _build_table(self, columns: Sequence[tuple[str, int | None]]) -> Table:
        cells = [_build_column(self[name], index) for name, index in columns]
        for column, (name, index) in zip(cells, columns, strict=True):
            if self.posterior:
                total = self.posterior[name].total
                column["posterior", "total, posterior"] = _get_value_and_error(total, index)
        kinds = ["observed", "sample", "background", "signal", "total", "posterior"]
        keys = dict.fromkeys(key for column in cells for key in column)
        rows = [
            [
                key[1],
                *(_build_yield_cell(*column[key]) if key in column else None for column in cells),
            ]
            for key in sorted(keys, key=lambda key: kinds.index(key[0]))
        ]
        header = [name if index is None else f"{name}[{index}]" for name, index in columns]
        return Table("", ["", *header], rows)


def _build_column(
    channel: ChannelYields, index: int | None
) -> dict[tuple[str, str], tuple[float, float]]:
    """Map (kind, label) to (value, error). The kind disambiguates a sample named "total"."""
    observed = channel.observed.sum() if index is None else channel.observed[index]
    entries = {("observed", "observed"): (float(observed), 0.0)}
    for name, sample in channel.samples.items():
        kind = "signal" if name in channel.signals else "sample"
        entries[kind, name] = _get_value_and_error(sample, index)
    entries["background", "total background"] = _get_value_and_error(channel.background, index)
    entries["total", "total"] = _get_value_and_error(channel.total, index)
    return entries


def _get_value_and_error(prediction: Prediction, index: int | None) -> tuple[float, float]:
    if index is None:
        return prediction.sum, prediction.sum_error
    return prediction.values.item(index), prediction.errors.item(index)


def _build_yield_cell(value: float, error: float) -> Cell:
    """Build a yield's cell, 0 below 1e-6: published files store an absent sample as about 1e-8."""
    return Number(0) if abs(value) + error < 1e-6 else Estimate(value, error)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GoodnessOfFit(Result):
    """The test of the best fit against the saturated model, returned by `goodness_of_fit`.

    Attributes
    ----------
    statistic
        The deviance, -2 ln(L / L_saturated), at the best fit.
    dof
        Its degrees of freedom; None if the data do not determine all parameters.
    pvalue, error
        The p-value of `statistic`, and its Monte Carlo error.
    toys, failed_toys
        The number of toys fitted, and how many of those fits did not converge.
    distribution
        The distribution of `statistic` in the toys, or None.
    posterior_pvalue, posterior_error
        The posterior predictive p-value (None without a posterior), and its Monte Carlo error.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 10], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormSys("norm", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", [115, 72], [signal, background]))
    >>> result = hm.goodness_of_fit(model, "asymptotic")
    >>> round(result.statistic, 2), result.dof, round(result.pvalue, 2)
    (0.58, 1, 0.45)
    """

    statistic: float
    dof: int | None
    pvalue: float
    error: float = 0.0
    toys: int = 0
    failed_toys: int = 0
    distribution: Distribution | None = None
    posterior_pvalue: float | None = None
    posterior_error: float = 0.0

    def build_body_tables(self) -> list[Table]:
        """Build the table of the deviance and the p-values."""
        dof = "" if self.dof is None else f" for {format_count(self.dof, 'degree')} of freedom"
        rows: list[list[Cell]] = [
            ["deviance", format_number(self.statistic) + dof],
            ["p-value", Estimate(self.pvalue, self.error)],
        ]
        if self.toys:
            rows.append(format_toys_row(self.toys, self.failed_toys))
        if self.posterior_pvalue is not None:
            predictive = Estimate(self.posterior_pvalue, self.posterior_error)
            rows.append(["posterior predictive p-value", predictive])
        return [Table(f"Goodness of fit ({self.method})", rows=rows)]
