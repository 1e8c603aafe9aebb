"""Results of several methods for one model, and limits under several priors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from hepmodels.results.base import TRANSIENT, NamedEntriesMixin, Result
from hepmodels.results.export import ExportMixin, build_band_columns
from hepmodels.results.hypothesis_tests import Significance
from hepmodels.results.intervals import Interval, Limit
from hepmodels.utils.tables import (
    Cell,
    Estimate,
    Number,
    Range,
    Table,
    format_percent,
)

Quantity = Literal["limit", "interval", "significance"]
ComparedResult = Limit | Interval | Significance

_COLUMNS: Mapping[Quantity, list[Cell]] = {
    "limit": ["observed", "expected", t"+-1 sigma"],
    "interval": ["interval", "estimate"],
    "significance": ["Z", "p-value"],
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Result, NamedEntriesMixin[ComparedResult], ExportMixin):
    """The results of several methods for one model, returned by `compare`.

    Index it by a method's name or object. Iteration yields the names of the methods with a result.

    Attributes
    ----------
    question
        The compared quantity: "limit", "interval" or "significance".
    poi
        The name of the parameter of interest.
    cl
        The confidence or credibility level of the limits or intervals.
    results
        The results, by the name under which each method was requested.
    refused
        The error message of each method without a result. Indexing one raises `MethodError`.
    asked
        The requested method objects by name; None in a result loaded from a file.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> comparison = hm.compare(hm.Counting(observed=5, background=3), ["cls", "profile"])
    >>> {name: round(comparison[name].observed, 2) for name in comparison}
    {'cls': 7.66, 'profile': 6.63}
    """

    question: Quantity
    poi: str
    cl: float
    results: Mapping[str, ComparedResult]
    refused: Mapping[str, str]
    asked: Mapping[str, Any] | None = field(default=None, metadata=TRANSIENT)
    entry_kind = "method"

    def _get_entries(self) -> Mapping[str, ComparedResult]:
        return self.results

    def _get_error_messages(self) -> Mapping[str, str]:
        return self.refused

    def __getitem__(self, method: object) -> ComparedResult:
        """Return the result of `method`, a name or a method object."""
        return super().__getitem__(self._resolve_method_name(method))

    def __contains__(self, method: object) -> bool:
        """Return whether `method`, a name or a method object, has a result."""
        return self._resolve_method_name(method) in self.results

    def _resolve_method_name(self, method: object) -> str:
        """Map a requested name, a method object or the name of what ran to the requested name."""
        aliases = [
            *((name, name) for name in [*self.results, *self.refused]),
            *(self.asked or {}).items(),
            *((name, result.method) for name, result in self.results.items()),
        ]
        return next((name for name, alias in aliases if alias == method), str(method))

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per method. That of a failed method has only "method" and "notes"."""
        rows = [
            {
                "method": name,
                "ran": result.method,
                **_extract_numbers(result),
                "notes": "; ".join(result.notes),
            }
            for name, result in self.results.items()
        ]
        return rows + [{"method": name, "notes": error} for name, error in self.refused.items()]

    @property
    def title(self) -> str:
        """The heading of the table and the plot, such as "95% upper limits on mu"."""
        if self.question != "significance":
            kind = "upper limits on" if self.question == "limit" else "intervals for"
            return f"{format_percent(self.cl)} {kind} {self.poi}"
        null = getattr(next(iter(self.results.values()), None), "null", 0.0)
        return f"Significance over {self.poi} = {null:g}"

    def build_body_tables(self) -> list[Table]:
        """Build the table of results, and that of each method's notes or error message."""
        results = self.results.items()
        rows = [[name, result.method, *_build_cells(result)] for name, result in results]
        notes = [[f"{name}:", note] for name, result in results for note in result.notes]
        notes += [[f"{name}:", f"no result: {error}"] for name, error in self.refused.items()]
        table = Table(self.title, ["method", "ran", *_COLUMNS[self.question]], rows)
        return [table, Table("Notes", rows=notes)] if notes else [table]


def _extract_numbers(result: ComparedResult) -> dict[str, float | None]:
    if isinstance(result, Significance):
        return {"z": result.z, "pvalue": result.pvalue, "error": result.error}
    if isinstance(result, Interval):
        return {key: getattr(result, key) for key in ("lower", "upper", "estimate", "error")}
    return {
        "observed": result.observed,
        "error": result.error,
        **build_band_columns(result.expected),
    }


def _build_cells(result: ComparedResult) -> list[Cell]:
    if isinstance(result, Significance):
        return [Number(result.z), Estimate(result.pvalue, result.error)]
    if isinstance(result, Interval):
        return [result.to_cell(), Number(result.estimate)]
    if band := result.expected:
        return [result.to_cell(), Number(band[0]), Range(Number(band[-1]), Number(band[1]))]
    return [result.to_cell(), None, None]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PriorSensitivity(Result, NamedEntriesMixin[Limit], ExportMixin):
    """Bayesian upper limits under several priors, returned by `prior_sensitivity`.

    Index it by the label of a prior. The table shows each limit's change relative to the first.

    Attributes
    ----------
    poi
        The name of the parameter of interest.
    cl
        The credibility level.
    limits
        The limits, by the label of their prior.
    refused
        The error message of each prior without a limit. Indexing one raises `MethodError`.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> priors = {"flat": hm.Flat(), "inverse sqrt": hm.InverseSqrt()}
    >>> result = hm.prior_sensitivity(hm.Counting(observed=5, background=3), priors)
    >>> {label: round(result[label].observed, 2) for label in result}
    {'flat': 7.66, 'inverse sqrt': 6.33}
    """

    poi: str
    cl: float
    limits: Mapping[str, Limit]
    refused: Mapping[str, str]
    entry_kind = "prior"

    def _get_entries(self) -> Mapping[str, Limit]:
        return self.limits

    def _get_error_messages(self) -> Mapping[str, str]:
        return self.refused

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per prior. That of a prior without a limit has "prior" and "notes"."""
        rows = [
            {"prior": label, "ran": limit.method, "observed": limit.observed, "error": limit.error}
            for label, limit in self.limits.items()
        ]
        return rows + [{"prior": label, "notes": error} for label, error in self.refused.items()]

    def build_body_tables(self) -> list[Table]:
        """Build the table of limits, and that of the priors without a limit."""
        baseline = next(iter(self.limits.values())).observed
        rows = [
            [
                label,
                limit.to_cell(),
                _format_relative_change(limit.observed, baseline),
                limit.method,
            ]
            for label, limit in self.limits.items()
        ]
        title = f"{format_percent(self.cl)} upper limit on {self.poi}, by prior"
        tables = [Table(title, ["prior", "limit", "change", "method"], rows)]
        if self.refused:
            tables.append(Table("No result", rows=[[*item] for item in self.refused.items()]))
        return tables


def _format_relative_change(limit: float | None, baseline: float | None) -> str:
    return f"{limit / baseline - 1:+.1%}" if limit and baseline else ""
