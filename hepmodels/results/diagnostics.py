"""Results of the fit diagnostics: pulls, correlations, impacts and the error breakdown."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepmodels.errors import ModelError, build_name_error
from hepmodels.results.base import NamedEntriesMixin, Result
from hepmodels.results.export import ExportMixin
from hepmodels.results.fit import MAX_PARAMETER_ROWS
from hepmodels.utils.tables import (
    AsymmetricEstimate,
    Cell,
    Estimate,
    Number,
    Table,
    format_cell,
    format_number,
)
from hepmodels.utils.typing import Floats

MAX_PRINTED_PAIRS = 20


@dataclass(frozen=True)
class Pull:
    """The post-fit estimate of one parameter, relative to its constraint.

    Attributes
    ----------
    value
        The best-fit value.
    down, up
        The lower and upper errors, both non-negative.
    nominal, width
        The estimate and the error from the constraint alone; None for a free parameter.
    posterior_mean, posterior_error
        The posterior mean and standard deviation; None without a posterior.
    """

    value: float
    down: float
    up: float
    nominal: float | None
    width: float | None
    posterior_mean: float | None = None
    posterior_error: float | None = None

    @property
    def pull(self) -> float | None:
        """The pull, (`value` - `nominal`) / `width`; None for a free parameter."""
        return self._standardize_value(self.value, self.nominal)

    @property
    def constraint(self) -> float | None:
        """The mean non-zero error over `width`. Below 1, the data constrain the parameter too."""
        errors = [error for error in (self.down, self.up) if error] or [0.0]
        return self._standardize_value(sum(errors) / len(errors), 0.0)

    @property
    def posterior_pull(self) -> float | None:
        """The posterior pull, (`posterior_mean` - `nominal`) / `width`, or None."""
        return self._standardize_value(self.posterior_mean, self.nominal)

    @property
    def posterior_constraint(self) -> float | None:
        """The ratio `posterior_error` / `width`, or None."""
        return self._standardize_value(self.posterior_error, 0.0)

    @property
    def summary(self) -> str:
        """The value with its errors as a string, or "undetermined" if both are infinite."""
        return format_cell(self.to_cell())

    def to_cell(self) -> Cell:
        """Return `summary` as a typed table cell."""
        if self.up == self.down == np.inf:
            return "undetermined"
        if self.up == self.down:
            return Estimate(self.value, self.up)
        return AsymmetricEstimate(self.value, self.up, self.down)

    def _standardize_value(self, value: float | None, origin: float | None) -> float | None:
        if value is None or origin is None or self.width is None:
            return None
        return (value - origin) / self.width


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Pulls(Result, NamedEntriesMixin[Pull], ExportMixin):
    """The pulls and constraints of the parameters, returned by `pulls`.

    Index it by parameter name. Fixed parameters are omitted.

    Attributes
    ----------
    parameters
        By name: the best-fit `value`, its errors `down` and `up`, the constraint's `nominal` and
        `width`, `pull` = (value - nominal) / width, and `constraint` = error / width. The last
        four are None for a free parameter. With a posterior there are also `posterior_mean`,
        `posterior_error`, `posterior_pull` and `posterior_constraint`.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 10], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormSys("norm", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", [115, 72], [signal, background]))
    >>> round(hm.pulls(model)["norm"].pull, 2)
    0.49
    """

    parameters: Mapping[str, Pull]
    entry_kind = "parameter"

    def _get_entries(self) -> Mapping[str, Pull]:
        return self.parameters

    def ranked(self) -> list[str]:
        """Rank the constrained parameters by how much the data pull or constrain them.

        Returns
        -------
        list of str
            The names, by decreasing pull**2 + 4 (1 - min(constraint, 1))**2.
        """
        scores = {
            name: entry.pull**2 + 4 * (1 - min(entry.constraint, 1)) ** 2
            for name, entry in self.parameters.items()
            if entry.pull is not None and entry.constraint is not None
        }
        return sorted(scores, key=scores.__getitem__, reverse=True)

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per parameter, with its estimate, pull and constraint."""
        return [
            {"parameter": name, **vars(entry), "pull": entry.pull, "constraint": entry.constraint}
            for name, entry in self.parameters.items()
        ]

    def build_body_tables(self) -> list[Table]:
        """Build the table of the free parameters, followed by the ranked constrained ones."""
        names = [name for name in self if self[name].width is None] + self.ranked()
        header = ["parameter", "fit", "pull", "constraint"]
        if any(entry.posterior_mean is not None for entry in self.parameters.values()):
            header += ["posterior", "pull", "constraint"]
        rows = [[name, *_build_pull_cells(self[name])] for name in names]
        return [Table("Pulls and constraints", header, rows).truncate_rows(MAX_PARAMETER_ROWS)]


def _build_pull_cells(entry: Pull) -> list[Cell]:
    cells = [
        entry.to_cell(),
        _build_optional_cell(entry.pull, "+.2f"),
        _build_optional_cell(entry.constraint, ".2f"),
    ]
    if entry.posterior_mean is not None and entry.posterior_error is not None:
        cells.append(Estimate(entry.posterior_mean, entry.posterior_error))
        cells += [
            _build_optional_cell(entry.posterior_pull, "+.2f"),
            _build_optional_cell(entry.posterior_constraint, ".2f"),
        ]
    return cells


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Correlations(Result, ExportMixin):
    """The correlations between parameters, returned by `correlations`.

    Index it by a pair of parameter names to get their correlation in the fit.

    Attributes
    ----------
    names
        The parameter names, in the order of the rows and columns.
    matrix
        The correlation matrix of the fit.
    posterior
        The correlation matrix of the posterior; None without a posterior.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 10], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormSys("norm", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", [115, 72], [signal, background]))
    >>> round(hm.correlations(model)["mu", "norm"], 2)
    -0.49
    """

    names: tuple[str, ...]
    matrix: Floats
    posterior: Floats | None = None

    def __getitem__(self, pair: tuple[str, str]) -> float:
        """Return the correlation in the fit between the two parameters named in `pair`."""
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ModelError(f"the index must be a tuple of two parameters, not {pair!r:.60}")
        for name in pair:
            if name not in self.names:
                raise build_name_error("parameter", name, self.names)
        return self.matrix.item(*map(self.names.index, pair))

    def strongest(self, count: int | None = None) -> list[tuple[int, int]]:
        """List the pairs of parameters by decreasing absolute correlation in the fit.

        Parameters
        ----------
        count
            The maximum number of pairs. The default, None, returns all.

        Returns
        -------
        list of (int, int)
            Indices (i, j) into `names`, with i < j.
        """
        rows, columns = np.triu_indices(len(self.names), 1)
        order = np.argsort(-abs(self.matrix[rows, columns]), kind="stable")[:count]
        return list(zip(rows[order].tolist(), columns[order].tolist(), strict=True))

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per pair of parameters, by decreasing absolute correlation."""
        return [
            {"first": self.names[pair[0]], "second": self.names[pair[1]]}
            | {label: matrix.item(pair) for label, matrix in self._get_matrices().items()}
            for pair in self.strongest()
        ]

    def build_body_tables(self) -> list[Table]:
        """Build the table of the strongest correlations."""
        matrices = self._get_matrices()
        rows: list[list[Cell]] = [
            [
                *(self.names[index] for index in pair),
                *(Number(matrix[pair], "+.2f") for matrix in matrices.values()),
            ]
            for pair in self.strongest(MAX_PRINTED_PAIRS)
        ]
        return [Table("Strongest correlations", ["first", "second", *matrices], rows)]

    def _get_matrices(self) -> dict[str, Floats]:
        return {"fit": self.matrix} | (
            {} if self.posterior is None else {"posterior": self.posterior}
        )


@dataclass(frozen=True)
class Impact:
    """The shift of the parameter of interest when one nuisance parameter is shifted and fixed.

    Attributes
    ----------
    up, down
        The impacts of shifts by the post-fit errors.
    prefit_up, prefit_down
        The impacts of shifts by the constraint's width. None for a free parameter, and if the
        likelihood is 0 at the shifted value.
    refitted
        False for the linear estimate from the covariance matrix.
    pull
        The post-fit estimate of the nuisance parameter.
    posterior
        The posterior regression slope times the posterior error of the nuisance parameter.
    """

    up: float | None
    down: float | None
    prefit_up: float | None
    prefit_down: float | None
    refitted: bool
    pull: Pull
    posterior: float | None = None

    @property
    def size(self) -> float:
        """The larger absolute post-fit impact."""
        return max(abs(self.up or 0.0), abs(self.down or 0.0))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Impacts(Result, NamedEntriesMixin[Impact], ExportMixin):
    """The impacts of the nuisance parameters on the parameter of interest, returned by `impacts`.

    Index it by the name of a nuisance parameter. Iteration yields the largest impact first.

    Attributes
    ----------
    poi
        The name of the parameter of interest.
    estimate
        Its best-fit `value`, with the errors `down` and `up`.
    parameters
        By name, the shifts of `poi` when the parameter is fixed at its best fit plus or minus its
        post-fit error (`up`, `down`) or its constraint's width (`prefit_up`, `prefit_down`).
        `refitted` is False for a linear estimate, `pull` is the parameter's entry of `Pulls`, and
        `posterior` is the impact in the posterior, if there is one.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 10], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormSys("norm", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", [115, 72], [signal, background]))
    >>> impact = hm.impacts(model)["norm"]
    >>> round(impact.up, 2), round(impact.down, 2)
    (-0.49, 0.48)
    """

    poi: str
    estimate: Pull
    parameters: Mapping[str, Impact]
    entry_kind = "nuisance parameter"

    def _get_entries(self) -> Mapping[str, Impact]:
        return self.parameters

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per nuisance parameter, with its impacts and its pull."""
        return [
            {"parameter": name, **vars(impact), "pull": impact.pull.pull}
            for name, impact in self.parameters.items()
        ]

    def build_body_tables(self) -> list[Table]:
        """Build the table of impacts."""
        header = ["parameter", "fit", "up", "down", "pre-fit up", "pre-fit down"]
        header += ["posterior"] * (self.estimate.posterior_mean is not None)
        rows = []
        for name, entry in self.parameters.items():
            shifts = [entry.up, entry.down, entry.prefit_up, entry.prefit_down, entry.posterior]
            cells = [name, entry.pull.to_cell(), *(_build_optional_cell(x, "+.3g") for x in shifts)]
            rows.append(cells[: len(header)])
        title = t"Impacts on {self.poi} = {self.estimate.to_cell()}"
        return [Table(title, header, rows).truncate_rows(MAX_PARAMETER_ROWS)]


@dataclass(frozen=True)
class ErrorComponent:
    """One component of the error on the parameter of interest.

    Attributes
    ----------
    down, up
        The component of the lower and of the upper error of the fit.
    posterior
        The component of the posterior standard deviation; None without a posterior.
    """

    down: float
    up: float
    posterior: float | None = None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Breakdown(Result, NamedEntriesMixin[ErrorComponent], ExportMixin):
    """The components of the error on the parameter of interest, returned by `breakdown`.

    Index it by group. Each component has `down`, `up` and, with a posterior, `posterior`.

    Attributes
    ----------
    poi
        The name of the parameter of interest.
    estimate
        Its best-fit value.
    total
        The total error.
    statistical
        The error with all constrained parameters fixed at their best fit.
    systematic
        `total` minus `statistical`, in quadrature.
    groups
        By group, `total` minus the error with that group fixed, in quadrature.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 10], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormSys("norm", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", [115, 72], [signal, background]))
    >>> result = hm.breakdown(model)
    >>> round(result.statistical.up, 2), round(result.systematic.up, 2)
    (0.88, 0.47)
    """

    poi: str
    estimate: float
    total: ErrorComponent
    statistical: ErrorComponent
    systematic: ErrorComponent
    groups: Mapping[str, ErrorComponent]
    entry_kind = "group"

    def _get_entries(self) -> Mapping[str, ErrorComponent]:
        return self.groups

    def list_components(self) -> list[tuple[str, ErrorComponent]]:
        """List (name, component) pairs: total, statistical, systematic, then the groups."""
        totals = [(name, getattr(self, name)) for name in ("total", "statistical", "systematic")]
        return [*totals, *self.groups.items()]

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per component, with its name under "source"."""
        return [{"source": name, **vars(component)} for name, component in self.list_components()]

    def build_body_tables(self) -> list[Table]:
        """Build the table of components."""
        header = ["source", "down", "up"] + ["posterior"] * (self.total.posterior is not None)
        rows = [
            [name, *(_build_optional_cell(x, ".3g") for x in vars(component).values())][
                : len(header)
            ]
            for name, component in self.list_components()
        ]
        return [
            Table(f"Error on {self.poi} = {format_number(self.estimate)}, by source", header, rows)
        ]


def _build_optional_cell(value: float | None, spec: str) -> Cell:
    return None if value is None else Number(value, spec)
