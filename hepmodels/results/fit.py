"""Results of a maximum-likelihood fit and of a profile likelihood scan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepmodels.results.base import TRANSIENT, Result
from hepmodels.results.export import ExportMixin, transpose_columns
from hepmodels.results.inference import Scan
from hepmodels.utils.tables import (
    Cell,
    Estimate,
    Number,
    Table,
    format_number,
)
from hepmodels.utils.typing import Floats

MAX_PARAMETER_ROWS = 250


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Result, ExportMixin):
    """The maximum-likelihood fit, returned by `fit`.

    Attributes
    ----------
    pois
        The names of the parameters of interest.
    values
        The best-fit values, by parameter name.
    errors
        The errors from the exact Hessian: 0 if fixed, infinite if undetermined by the data.
    covariance
        The covariance matrix, with rows and columns in the order of `values`.
    twice_nll
        -2 ln L at the minimum, including all constant terms.
    deviance
        -2 ln L relative to the saturated model.
    fixed
        The names of the fixed parameters.
    on_boundary
        The names of the parameters at a bound, or limited by a yield that has reached 0.
    minos
        The lower (negative) and upper MINOS errors of the parameters requested with `minos=`.
    minuit
        An `iminuit.Minuit` at this minimum; None in a result loaded from a file.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.fit(hm.Counting(observed=9, background=4))
    >>> round(result.values["mu"], 2), round(result.errors["mu"], 2)
    (5.0, 3.0)
    """

    pois: tuple[str, ...]
    values: Mapping[str, float]
    errors: Mapping[str, float]
    covariance: Floats
    twice_nll: float
    deviance: float
    fixed: tuple[str, ...]
    on_boundary: tuple[str, ...]
    minos: Mapping[str, tuple[float, float]]
    minuit: Any = field(default=None, metadata=TRANSIENT)

    @property
    def correlation(self) -> Floats:
        """The correlation matrix, with 0 for parameters that are fixed or undetermined."""
        errors = np.array(list(self.errors.values()))
        scale = np.where(errors > 0, errors, np.inf)
        matrix: Floats = np.nan_to_num(self.covariance, posinf=0.0) / np.outer(scale, scale)
        return matrix

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per parameter, with its value, errors and state."""
        rows = []
        for name, value in self.values.items():
            down, up = self.minos.get(name, (None, None))
            minos = {"minos_down": down, "minos_up": up} if self.minos else {}
            row = {"parameter": name, "value": value, "error": self.errors[name]}
            rows.append(row | minos | {"state": self._get_state(name)})
        return rows

    def build_body_tables(self) -> list[Table]:
        """Build the table of parameters, with the parameters of interest first."""
        names = sorted(self.values, key=lambda name: name not in self.pois)
        title = f"Fit ({self.method}): -2 ln L = {self.twice_nll:.3f}, deviance {self.deviance:.3f}"
        header = ["parameter", "fit", *["MINOS"] * bool(self.minos), ""]
        rows = [self._build_row(name) for name in names]
        return [Table(title, header, rows).truncate_rows(MAX_PARAMETER_ROWS)]

    def _build_row(self, name: str) -> list[Cell]:
        minos = [""] * bool(self.minos)
        if name in self.minos:
            minos = ["-{} +{}".format(*(format_number(abs(x), 3) for x in self.minos[name]))]
        estimate = Estimate(self.values[name], self.errors[name])
        return [name, estimate, *minos, self._get_state(name)]

    def _get_state(self, name: str) -> str:
        state = "fixed" * (name in self.fixed) or "on the boundary" * (name in self.on_boundary)
        return state or "undetermined" * (self.errors[name] == np.inf)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ProfileScan(Result, ExportMixin):
    """A scan of the profile likelihood, returned by `profile_scan`.

    Attributes
    ----------
    poi
        The name of the scanned parameter.
    estimate
        Its best-fit value.
    scan
        `scan.observed` is -2 ln of the profile likelihood ratio at each of `scan.values`.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.profile_scan(hm.Counting(observed=9, background=4), [2, 5, 8])
    >>> result.scan.observed.round(2).tolist()
    [1.3, 0.0, 0.82]
    """

    poi: str
    estimate: float
    scan: Scan

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per scan point, with "value" and "delta_twice_nll"."""
        return transpose_columns({"value": self.scan.values, "delta_twice_nll": self.scan.observed})

    def build_body_tables(self) -> list[Table]:
        """Build the table of scan points."""
        points = zip(self.scan.values, self.scan.observed, strict=True)
        title = f"Profile likelihood of {self.poi}; best fit {format_number(self.estimate)}"
        rows = [[Number(value), Number(statistic)] for value, statistic in points]
        return [Table(title, [self.poi, "-2 ln ratio"], rows).truncate_rows(60)]
