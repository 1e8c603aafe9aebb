"""Modifiers: the effects of parameters on a sample's yields.

`compute_factor` and `shift` are the reference implementation of each effect. Both back ends are
tested against them.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, InitVar, dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.model.axes import Axes, Permutation, align_arrays, permute_bins, read_axes
from hepmodels.model.constraints import Constraint, GaussianConstraint
from hepmodels.model.interpolation import compute_code4_coefficients, compute_smooth_abs
from hepmodels.model.parameters import Bounds, Parameter
from hepmodels.model.record import Record
from hepmodels.utils.typing import BinValues, Floats
from hepmodels.utils.validation import (
    as_bins,
    as_errors,
    as_name,
    as_number,
    as_positive,
)

Values = Mapping[str, float]
ConstraintFamily = Literal["gaussian", "poisson"]


class Modifier(Record):
    """Base class of all modifiers. Modifiers with the same name share their parameters."""

    name: str
    per_bin_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that hold one number per bin."""
    axes: Axes = ()
    """The axes of the per-bin fields, if they were read from a histogram."""

    @property
    def location(self) -> str:
        """The prefix of error messages about this modifier."""
        return f"modifier {as_name(self.name, 'modifier')!r}"

    @property
    def global_names(self) -> tuple[str, ...]:
        """The names of the parameters, excluding per-bin ones, on which the effect depends."""
        return (self.name,)

    def get_base_name(self, channel: str) -> str:
        """Return the name of the modifier's parameter in `channel`, without a bin index."""
        return self.name

    def check_bins(self, bin_count: int) -> None:
        """Raise a ModelError unless the modifier is compatible with `bin_count` bins."""
        for field in self.per_bin_fields:
            if (size := len(getattr(self, field))) != bin_count:
                raise ModelError(
                    f"{self.location}: {field!r} has {size} bins, the channel has {bin_count}"
                )

    def declare_parameters(self) -> tuple[Parameter, ...]:
        """Return the parameters, excluding per-bin ones, that the modifier adds to a model."""
        return ()

    def compute_factor(self, values: Values, channel: str, bin_count: int) -> float | Floats:
        """Compute the factor on the sample's yields at the parameter `values`."""
        return 1.0

    def reorder_bins(self, permutation: Permutation, axes: Axes) -> Self:
        """Return a copy with the per-bin fields permuted into the bin order of `axes`."""
        arrays = {
            field: permute_bins(getattr(self, field), permutation) for field in self.per_bin_fields
        }
        return replace(self, **arrays, axes=axes) if arrays else self  # type: ignore[type-var]

    def _set_bins(self, axes: Axes, **arrays: Any) -> None:
        """Replace per-bin fields with their validated `arrays`, and keep the axes of histograms."""
        attributes = self.__dict__
        for field in self.per_bin_fields:
            if axes or read_axes(attributes[field]):
                with error_context(self.location):
                    arrays = align_arrays(arrays, attributes, axes)
                break
        attributes.update(arrays)

    def _check_choice(self, field: str, *choices: str) -> None:
        if getattr(self, field) not in choices:
            raise ModelError(
                f"{self.location}: {build_name_error(field, getattr(self, field), choices)}"
            )


class LinearFactor(Modifier):
    """A modifier that multiplies all bins by the value of its parameter."""

    def compute_factor(self, values: Values, channel: str, bin_count: int) -> float:
        return values[self.name]


@dataclass(frozen=True, eq=False)
class NormFactor(LinearFactor):
    """A normalisation factor on all bins of a sample.

    Parameters
    ----------
    name
        The name of the parameter. Modifiers with the same name share it.
    init
        The nominal value, at which fits start. The default is 1.
    bounds
        The pair (lower, upper), in which None means unbounded. The default is (0, None).
    constraint
        An auxiliary measurement of the factor. By default the factor is unconstrained.

    Raises
    ------
    ModelError
        If `bounds` is not an increasing pair, or `init` lies outside it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.Sample("top", [10, 4], [hm.NormFactor("k")]).expected({"k": 1.5}, "SR").tolist()
    [15.0, 6.0]
    """

    name: str
    init: float = 1.0
    bounds: Bounds = (0.0, None)
    _: KW_ONLY
    constraint: Constraint | None = None

    def __post_init__(self) -> None:
        parameter = Parameter(self.name, self.init, self.bounds, constraint=self.constraint)
        self._set_fields(
            init=parameter.init,
            bounds=parameter.bounds,
            constraint=parameter.constraint,
            _parameter=parameter,
        )

    def declare_parameters(self) -> tuple[Parameter, ...]:
        """Return the normalisation parameter, in a tuple."""
        return (self.__dict__["_parameter"],)


@dataclass(frozen=True, eq=False)
class Lumi(LinearFactor):
    """A luminosity factor with the Gaussian constraint `nominal` +- `sigma`.

    Parameters
    ----------
    sigma
        The absolute uncertainty of the factor. `Lumi(0.017)` is a 1.7% uncertainty.
    nominal
        The measured and initial value of the factor. The default is 1.
    name
        The name of the parameter, which is bounded below by 0. The default is "lumi".

    Raises
    ------
    ModelError
        If `sigma` or `nominal` is not positive.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [10], [hm.NormFactor("mu"), hm.Lumi(0.017)])
    >>> print(hm.Model(hm.Channel("SR", [12], [signal])).parameters["lumi"].constraint)
    Gaussian 1 +- 0.017
    """

    sigma: float
    _: KW_ONLY
    nominal: float = 1.0
    name: str = "lumi"

    def __post_init__(self) -> None:
        self._set_fields(
            sigma=as_positive(self.sigma, f"{self.location}: 'sigma'"),
            nominal=as_positive(self.nominal, f"{self.location}: 'nominal'"),
        )

    def declare_parameters(self) -> tuple[Parameter, ...]:
        """Return the constrained luminosity parameter, in a tuple."""
        constraint = GaussianConstraint(self.nominal, self.sigma)
        return (Parameter(self.name, self.nominal, (0.0, None), constraint=constraint),)


class Systematic(Modifier):
    """A modifier whose parameter alpha lies in [-5, 5] and has the constraint 0 +- 1."""

    def declare_parameters(self) -> tuple[Parameter, ...]:
        return (Parameter(self.name, 0.0, (-5.0, 5.0), constraint=UNIT_GAUSSIAN),)


UNIT_GAUSSIAN = GaussianConstraint(0.0, 1.0)


@dataclass(frozen=True, eq=False)
class NormSys(Systematic):
    """A normalisation uncertainty, which multiplies all bins of a sample.

    Its parameter alpha lies in [-5, 5] and has the Gaussian constraint 0 +- 1. For |alpha| > 1
    the factor is extrapolated exponentially.

    Parameters
    ----------
    name
        The name of alpha. Each `NormSys` and `HistoSys` with this name shares it.
    up, down
        The factors at alpha = +1 and alpha = -1.
    interpolation
        The interpolation for |alpha| < 1: "histfactory" (the default) for the polynomial of code 4,
        or "combine" for the smooth step in the exponent of Combine's lnN.

    Raises
    ------
    ModelError
        If `up` or `down` is not positive, or `interpolation` is unknown.

    Examples
    --------
    >>> import hepmodels as hm
    >>> top = hm.Sample("top", [10], [hm.NormSys("xsec", up=1.3, down=0.8)])
    >>> top.expected({"xsec": 2}, "SR").round(2).tolist()
    [16.9]
    """

    name: str
    _: KW_ONLY
    up: float
    down: float
    interpolation: Literal["histfactory", "combine"] = "histfactory"

    def __post_init__(self) -> None:
        location = self.location
        self._set_fields(
            up=as_positive(self.up, f"{location}: 'up'"),
            down=as_positive(self.down, f"{location}: 'down'"),
        )
        self._check_choice("interpolation", "histfactory", "combine")

    def compute_factor(self, values: Values, channel: str, bin_count: int) -> float:
        """Compute the factor at alpha = `values[name]`, for any `channel` and `bin_count`."""
        alpha = values[self.name]
        if abs(alpha) < 1 and self.interpolation == "histfactory":
            coefficients = compute_code4_coefficients(np.array(self.up), np.array(self.down))
            return 1 + float(coefficients @ alpha ** np.arange(1, 7))
        odd, even = math.log(self.up / self.down) / 2, math.log(self.up * self.down) / 2
        return math.exp(odd * alpha + even * compute_smooth_abs(alpha, 0.5))


@dataclass(frozen=True, eq=False)
class HistoSys(Systematic):
    """A shape uncertainty, which shifts each bin of a sample.

    Its parameter alpha lies in [-5, 5] and has the Gaussian constraint 0 +- 1. The shift is
    piecewise linear in alpha, and smoothed around 0 as in HistFactory's code 4p.

    Parameters
    ----------
    name
        The name of alpha. Each `NormSys` and `HistoSys` with this name shares it.
    up, down
        The yields at alpha = +1 and alpha = -1, as array-likes or UHI histograms.
    smooth_range
        The smoothing applies for |alpha| < `smooth_range`. The default is 1.
    axes
        The `axes` of a `Channel`, which define the bin order. The default is the axes of the
        first histogram among `up` and `down`.

    Raises
    ------
    ModelError
        If a yield is not finite, the histogram axes differ, or `smooth_range` is not positive.

    Examples
    --------
    >>> import hepmodels as hm
    >>> top = hm.Sample("top", [28, 12], [hm.HistoSys("jes", up=[29, 14], down=[27, 11])])
    >>> top.expected({"jes": 2}, "SR").tolist()
    [30.0, 16.0]
    """

    name: str
    _: KW_ONLY
    up: BinValues
    down: BinValues
    smooth_range: float = 1.0
    axes: InitVar[Axes] = ()
    per_bin_fields = ("up", "down")

    def __post_init__(self, axes: Axes) -> None:
        location = self.location
        self._set_bins(
            axes,
            up=as_bins(self.up, f"{location}: 'up'"),
            down=as_bins(self.down, f"{location}: 'down'"),
        )
        self._set_fields(smooth_range=as_positive(self.smooth_range, f"{location}: 'smooth_range'"))

    def shift(self, values: Values, nominal: Floats) -> Floats:
        """Compute the additive shift of the yields, which is applied before any factor.

        Parameters
        ----------
        values
            Parameter values by name, including alpha.
        nominal
            The nominal yields of the sample.

        Returns
        -------
        numpy.ndarray
            The shift of each bin.
        """
        alpha = values[self.name]
        odd, even = (self.up - self.down) / 2, (self.up + self.down) / 2 - nominal
        shift: Floats = odd * alpha + even * compute_smooth_abs(alpha, self.smooth_range)
        return shift


class PerBin(Modifier):
    """A modifier with one parameter for each bin, named `base_name[i]`."""

    @property
    def global_names(self) -> tuple[str, ...]:
        return ()

    def get_parameter_names(self, channel: str, bin_count: int) -> list[str]:
        """Return the names of the parameters of `bin_count` bins in `channel`."""
        base_name = self.get_base_name(channel)
        return [f"{base_name}[{index}]" for index in range(bin_count)]


class PerBinFactor(PerBin):
    """A modifier that multiplies each bin by its own parameter."""

    def compute_factor(self, values: Values, channel: str, bin_count: int) -> Floats:
        return np.array([values[name] for name in self.get_parameter_names(channel, bin_count)])


@dataclass(frozen=True, eq=False)
class ShapeFactor(PerBinFactor):
    """An unconstrained factor for each bin of a sample.

    Parameters
    ----------
    name
        The base name of the parameters `name[i]`. Channels that share them must have the same
        number of bins.
    init
        The nominal value of every factor. The default is 1.
    bounds
        The pair (lower, upper) for every factor, in which None means unbounded. The default is
        (0, None).

    Raises
    ------
    ModelError
        If `bounds` is not an increasing pair, or `init` lies outside it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> multijet = hm.Sample("multijet", [10, 4], [hm.ShapeFactor("k")])
    >>> multijet.expected({"k[0]": 2, "k[1]": 0.5}, "SR").tolist()
    [20.0, 2.0]
    """

    name: str
    init: float = 1.0
    bounds: Bounds = (0.0, None)

    def __post_init__(self) -> None:
        parameter = Parameter(
            self.name, as_number(self.init, f"{self.location}: 'init'"), self.bounds
        )
        self._set_fields(init=parameter.init, bounds=parameter.bounds)


@dataclass(frozen=True, eq=False)
class ShapeSys(PerBinFactor):
    """Uncorrelated uncertainties on one sample, as a constrained factor for each bin.

    The factor of a bin whose error or yield is 0 is fixed at 1.

    Parameters
    ----------
    name
        The base name of the parameters `name[i]`, which no other sample may use.
    errors
        The absolute error of each bin. A histogram gives the square roots of its variances.
    constraint
        The distribution of the auxiliary measurements: "poisson" (the default) or "gaussian".
    axes
        The `axes` of a `Channel`, which define the bin order. The default is the axes of `errors`
        if that is a histogram.

    Raises
    ------
    ModelError
        If an error is negative or not finite, or `constraint` is unknown.

    Examples
    --------
    >>> import hepmodels as hm
    >>> fakes = hm.Sample("fakes", [4], [hm.NormFactor("mu"), hm.ShapeSys("gamma", [1])])
    >>> print(hm.Model(hm.Channel("SR", [5], [fakes])).parameters["gamma[0]"].constraint)
    Poisson 16, tau 16
    """

    name: str
    errors: BinValues
    _: KW_ONLY
    constraint: ConstraintFamily = "poisson"
    axes: InitVar[Axes] = ()
    per_bin_fields = ("errors",)

    def __post_init__(self, axes: Axes) -> None:
        self._set_bins(axes, errors=as_errors(self.errors, f"{self.location}: 'errors'"))
        self._check_choice("constraint", "gaussian", "poisson")


class PooledErrors(PerBin):
    """Errors that a channel's samples add in quadrature. The default name includes the channel."""

    errors: BinValues
    per_bin_fields = ("errors",)
    default_name: ClassVar[str]

    @property
    def location(self) -> str:
        return super().location if self.name else f"modifier {self.default_name!r}"

    def get_base_name(self, channel: str) -> str:
        return self.name or f"{self.default_name}_{channel}"


@dataclass(frozen=True, eq=False)
class StatError(PooledErrors, PerBinFactor):
    """Monte Carlo statistical errors, as one factor per bin that a channel's samples share.

    The errors of the samples are added in quadrature (Barlow-Beeston lite). The factor of a bin
    whose total error or yield is 0 is fixed at 1.

    Parameters
    ----------
    errors
        The absolute error of each bin. A histogram gives the square roots of its variances.
    name
        The base name of the parameters `name[i]`. The default is "staterror_<channel>".
    constraint
        The distribution of the auxiliary measurements: "gaussian" (the default) or "poisson".
    axes
        The `axes` of a `Channel`, which define the bin order. The default is the axes of `errors`
        if that is a histogram.

    Raises
    ------
    ModelError
        If an error is negative or not finite, or `constraint` is unknown.

    Examples
    --------
    >>> import hepmodels as hm
    >>> top = hm.Sample("top", [20], [hm.NormFactor("mu"), hm.StatError([5])])
    >>> print(hm.Model(hm.Channel("SR", [22], [top])).parameters["staterror_SR[0]"].constraint)
    Gaussian 1 +- 0.25
    """

    errors: BinValues
    _: KW_ONLY
    name: str = ""
    constraint: ConstraintFamily = "gaussian"
    axes: InitVar[Axes] = ()
    default_name = "staterror"

    def __post_init__(self, axes: Axes) -> None:
        self._set_bins(axes, errors=as_errors(self.errors, f"{self.location}: 'errors'"))
        self._check_choice("constraint", "gaussian", "poisson")


@dataclass(frozen=True, eq=False)
class AdditiveStatError(PooledErrors):
    """Monte Carlo statistical errors, as an additive term per bin like Combine's autoMCStats.

    The term x * sqrt(sum over samples of (error * normalisation)^2) is added to the total of each
    bin, where the parameter x has the Gaussian constraint 0 +- 1.

    Parameters
    ----------
    errors
        The absolute error of each bin. A histogram gives the square roots of its variances.
    name
        The base name of the parameters `name[i]`. The default is "prop_bin_<channel>".
    axes
        The `axes` of a `Channel`, which define the bin order. The default is the axes of `errors`
        if that is a histogram.

    Raises
    ------
    ModelError
        If an error is negative or not finite.

    Examples
    --------
    >>> import hepmodels as hm
    >>> top = hm.Sample("top", [20], [hm.AdditiveStatError([5])])
    >>> hm.Channel("SR", [22], [top]).expected({"prop_bin_SR[0]": 1}).tolist()
    [25.0]
    """

    errors: BinValues
    _: KW_ONLY
    name: str = ""
    axes: InitVar[Axes] = ()
    default_name = "prop_bin"

    def __post_init__(self, axes: Axes) -> None:
        self._set_bins(axes, errors=as_errors(self.errors, f"{self.location}: 'errors'"))
