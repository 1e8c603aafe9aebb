"""Predefined models. The parameter of interest is "mu", and an uncertain background is "b"."""

from typing import Any, Literal, Self

import numpy as np

from hepmodels.errors import ModelError, build_name_error
from hepmodels.model.axes import copy_bin_order, read_axes
from hepmodels.model.channels import Channel, Sample
from hepmodels.model.constraints import GaussianConstraint, NormalCountConstraint
from hepmodels.model.covariance import with_covariance
from hepmodels.model.model import Model
from hepmodels.model.modifiers import Modifier, NormFactor, ShapeFactor
from hepmodels.utils.typing import BinValues
from hepmodels.utils.validation import (
    as_counts,
    as_non_negative,
    as_number,
    as_positive,
)

_MU = NormFactor("mu")


class _TwoCounts(Model):
    """A count in the signal region, and an auxiliary measurement of tau times its background."""

    def __init__(
        self,
        n_on: float,
        n_off: float,
        *,
        tau: float | None = None,
        alpha: float | None = None,
        signal: float = 1.0,
    ) -> None:
        if (tau is None) == (alpha is None):
            raise ModelError("give either tau, or alpha = 1/tau")
        tau = as_positive(tau, "'tau'") if alpha is None else 1 / as_positive(alpha, "'alpha'")
        background, controls = self._declare_background(n_off, tau)
        samples = [
            Sample("signal", [as_positive(signal, "'signal'")], [_MU]),
            Sample("background", [1.0], [background]),
        ]
        super().__init__([Channel("on", [as_non_negative(n_on, "'n_on'")], samples), *controls])

    @staticmethod
    def _declare_background(n_off: float, tau: float) -> tuple[NormFactor, list[Channel]]:
        raise NotImplementedError

    @classmethod
    def from_background(
        cls, n_on: float, background: float, error: float, *, signal: float = 1.0
    ) -> Self:
        """Build the model from a background estimate and its uncertainty.

        It uses tau = background / error^2 and n_off = tau * background.

        Parameters
        ----------
        n_on
            The observed count in the signal region.
        background, error
            The estimated background in the signal region, and its absolute uncertainty.
        signal
            The signal yield at mu = 1. The default is 1, so that mu counts events.

        Returns
        -------
        OnOff or PoissonNormal
            An instance of the class on which the method is called.

        Raises
        ------
        ModelError
            If `n_on` is negative, or another argument is not positive.

        Examples
        --------
        >>> import hepmodels as hm
        >>> hm.OnOff.from_background(n_on=17, background=8, error=2).observed["off"].tolist()
        [16.0]
        """
        background = as_positive(background, "'background'")
        tau = background / as_positive(as_positive(error, "'error'") ** 2, "'error' squared")
        return cls(n_on, tau * background, tau=tau, signal=signal)


class OnOff(_TwoCounts):
    """The on/off model: n_on ~ Poisson(mu * signal + b) and n_off ~ Poisson(tau * b).

    The channels are "on" and "off". `from_background` takes a background estimate instead.

    Parameters
    ----------
    n_on, n_off
        The observed counts in the signal region and in the control region.
    tau
        The ratio of the background in the control region to that in the signal region.
    alpha
        1 / tau, as in gamma-ray astronomy. Exactly one of `tau` and `alpha` is required.
    signal
        The signal yield at mu = 1. The default is 1, so that mu counts events.

    Raises
    ------
    ModelError
        If a count is negative, another argument is not positive, or both or neither of `tau` and
        `alpha` are given.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.OnOff(n_on=17, n_off=40, tau=10).expected(mu=13)["on"].tolist()
    [17.0]
    """

    @staticmethod
    def _declare_background(n_off: float, tau: float) -> tuple[NormFactor, list[Channel]]:
        n_off = as_non_negative(n_off, "'n_off'")
        background = NormFactor("b", init=n_off / tau)
        return background, [Channel("off", [n_off], [Sample("background", [tau], [background])])]


class PoissonNormal(_TwoCounts):
    """The on/off model with a normally distributed background measurement.

    n_on ~ Poisson(mu * signal + b) in the channel "on", and n_off ~ Normal with
    mean = variance = tau * b. `from_background` takes a background estimate instead.

    Parameters
    ----------
    n_on
        The observed count in the signal region.
    n_off
        The observed value of the constraint of "b". It may be negative.
    tau
        The ratio of the mean of `n_off` to the background in the signal region.
    alpha
        1 / tau. Exactly one of `tau` and `alpha` is required.
    signal
        The signal yield at mu = 1. The default is 1, so that mu counts events.

    Raises
    ------
    ModelError
        If `n_on` is negative, `tau`, `alpha` or `signal` is not positive, or both or neither of
        `tau` and `alpha` are given.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.PoissonNormal(n_on=17, n_off=14.66, tau=2.19).parameters["b"].constraint)
    Normal count 14.66, tau 2.19
    """

    @staticmethod
    def _declare_background(n_off: float, tau: float) -> tuple[NormFactor, list[Channel]]:
        constraint = NormalCountConstraint(as_number(n_off, "'n_off'"), tau=tau)
        return NormFactor("b", init=max(constraint.observed, 0) / tau, constraint=constraint), []


class Counting(Model):
    """A counting experiment: observed ~ Poisson(mu * signal + background), in the channel "SR".

    Parameters
    ----------
    observed
        The observed count.
    background
        The expected background count.
    background_error
        The absolute Gaussian uncertainty of `background`. It adds the parameter "b", in events.
        By default the background is known exactly.
    signal
        The signal yield at mu = 1. The default is 1, so that mu counts events.
    signal_error
        The absolute Gaussian uncertainty of `signal`. It adds the parameter "efficiency", a factor
        on the signal. By default the signal yield is known exactly.

    Raises
    ------
    ModelError
        If an argument is negative or not finite, or `signal` is 0.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Counting(observed=6, background=0.94, background_error=0.09)
    >>> print(model.parameters["b"].constraint)
    Gaussian 0.94 +- 0.09
    """

    def __init__(
        self,
        observed: float,
        background: float,
        *,
        background_error: float | None = None,
        signal: float = 1.0,
        signal_error: float | None = None,
    ) -> None:
        signal = as_positive(signal, "'signal'")
        signal_modifiers = [_MU]
        if signal_error is not None and (error := as_non_negative(signal_error, "'signal_error'")):
            constraint = GaussianConstraint(1.0, error / signal)
            signal_modifiers.append(NormFactor("efficiency", constraint=constraint))
        background = as_non_negative(background, "'background'")
        sample = Sample("background", [background])
        if background_error is not None and as_non_negative(background_error, "'background_error'"):
            constraint = GaussianConstraint(background, background_error)
            sample = Sample(
                "background", [1.0], [NormFactor("b", background, constraint=constraint)]
            )
        samples = [Sample("signal", [signal], signal_modifiers), sample]
        super().__init__([Channel("SR", [as_non_negative(observed, "'observed'")], samples)])


class Binned(Model):
    """A binned search: observed[i] ~ Poisson(mu * signal[i] + b * background[i]), in channel "SR".

    An optional control region "CR", with control_observed[j] ~ Poisson(b * control_background[j]),
    measures b. Without it the background is known exactly.

    Parameters
    ----------
    observed, signal, background
        The observed counts, the signal yields at mu = 1 and the background yields, as array-likes
        or UHI histograms.
    control_observed, control_background
        The observed counts and the background yields of the control region. By default there is
        none.
    shape
        With "template" (the default), b is one normalisation factor, and the control region may
        have any binning. With "free", each bin has its own b[i], and needs its own control bin.

    Raises
    ------
    ModelError
        If the binnings differ, a count or a background is negative, or the control region is
        incomplete or does not constrain b.

    Examples
    --------
    >>> import hepmodels as hm
    >>> control = {"control_observed": [210, 95], "control_background": [205, 99]}
    >>> list(hm.Binned([31, 17], [2, 5.5], [28, 12], **control, shape="free").parameters)
    ['mu', 'b[0]', 'b[1]']
    """

    def __init__(
        self,
        observed: BinValues,
        signal: BinValues,
        background: BinValues,
        *,
        control_observed: BinValues = None,
        control_background: BinValues = None,
        shape: Literal["template", "free"] = "template",
    ) -> None:
        if shape not in ("template", "free"):
            raise build_name_error("shape", shape, ["template", "free"])
        if (control_observed is None) != (control_background is None):
            raise ModelError("a control region needs both control_observed and control_background")
        background_counts = as_counts(background, "'background'")
        modifiers: list[Modifier] = []
        control = []
        if control_observed is not None:
            modifiers = [NormFactor("b") if shape == "template" else ShapeFactor("b")]
            template = as_counts(control_background, "'control_background'")
            _check_control_region(background_counts, template, shape)
            control_samples = [Sample("background", control_background, modifiers)]
            control = [Channel("CR", control_observed, control_samples)]
        elif shape == "free":
            raise ModelError("shape='free' needs a control region to measure each bin")
        samples = [
            Sample("signal", signal, [_MU]),
            Sample("background", background, modifiers),
        ]
        region = Channel("SR", observed, samples)
        if shape == "free" and (axes := copy_bin_order(control[0].axes, region.axes)):
            control = [control[0].align_bins(axes)]
        super().__init__([region, *control])


def _check_control_region(background: BinValues, control: BinValues, shape: str) -> None:
    if shape == "free" and len(control) != len(background):
        raise ModelError(
            f"shape='free' needs a control bin for each bin: 'control_background' has "
            f"{len(control)} bins, 'background' has {len(background)}"
        )
    if not (np.all(control) if shape == "free" else np.any(control)):
        raise ModelError(
            f"'control_background' is 0 in bin {np.argmin(control)}, so b is unconstrained"
        )


def Simplified(
    observed: BinValues, signal: BinValues, background: BinValues, covariance: Any
) -> Model:
    """Build a simplified likelihood: mu * signal plus a background with a covariance matrix.

    The background is b + L theta, where L L' is `covariance` and each theta has a unit Gaussian
    constraint (CMS Collaboration, CMS-NOTE-2017-001).

    Parameters
    ----------
    observed, signal, background
        The observed counts, the signal yields at mu = 1 and the background yields, as array-likes
        or UHI histograms.
    covariance
        The covariance matrix of `background`, as an array-like or a 2-D histogram.

    Returns
    -------
    Model
        A model with the channel "SR" and the nuisance parameters "background_cov<i>".

    Raises
    ------
    ModelError
        If the binnings differ, or `covariance` is not symmetric and positive semidefinite.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Simplified([51, 48], [12, 11], [50, 52], covariance=[[9, 6], [6, 49]])
    >>> model.expected(mu=0, background_cov0=1)["SR"].round(2).tolist()
    [53.0, 54.0]
    """
    samples = [Sample("signal", signal, [NormFactor("mu")]), Sample("background", background)]
    channel = Channel("SR", observed, samples)
    if not read_axes(covariance) and (axes := samples[1].axes):  # The matrix has this order.
        channel = channel.align_bins(axes)
    return with_covariance(Model(channel), "background", covariance)
