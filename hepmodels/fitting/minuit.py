"""The model as an iminuit cost function."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from iminuit import Minuit
from iminuit.cost import Cost

from hepmodels.fitting.migrad import (
    EXTRAPOLATION_THRESHOLD,
    move_inside_bounds,
    silence_minuit,
)
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.model import Model
from hepmodels.utils.typing import Floats


class NLL(Cost):  # type: ignore[misc]
    """The iminuit cost function -2 ln(L / L_saturated) of all parameters of a model.

    It is called with the parameter values in the order of `model.parameters`, has errordef 1, and
    can be added to other iminuit costs. Where a yield is negative, the value increases steeply but
    stays finite, so that MIGRAD returns to the allowed region.

    Parameters
    ----------
    model
        The model, with its observed data. Its bounds become iminuit's limits. Its fixed parameters
        are arguments like the others; `to_minuit` fixes them.

    Raises
    ------
    MethodError
        If the likelihood is not defined for the data, as for `PoissonNormal` with `n_off=0`.

    Notes
    -----
    The cost provides the gradient but not the Hessian: given one, iminuit reports wrong errors as
    valid if a parameter is fixed or starts at a bound.

    Examples
    --------
    >>> import hepmodels as hm
    >>> nll = hm.NLL(hm.Counting(observed=12, background=4))
    >>> round(nll(8.0), 2), round(nll(0.0), 2)
    (0.0, 10.37)
    """

    def __init__(self, model: Model) -> None:
        self.likelihood = Likelihood(model)
        bounds = {
            name: (parameter.lower, parameter.upper) for name, parameter in model.parameters.items()
        }
        super().__init__(bounds, 0)

    def _value(self, args: Sequence[float]) -> float:
        return self.likelihood.compute_deviance(
            np.asarray(args), extrapolation_threshold=EXTRAPOLATION_THRESHOLD
        )

    def _grad(self, args: Sequence[float]) -> Floats:
        return self.likelihood.compute_gradient(
            np.asarray(args), extrapolation_threshold=EXTRAPOLATION_THRESHOLD
        )

    def _has_grad(self) -> bool:
        return True

    def _ndata(self) -> int:
        likelihood = self.likelihood
        is_free = ~likelihood.bounds.fixed[likelihood.constrained_indices]
        return likelihood.bin_count + int(is_free.sum())


def to_minuit(model: Model) -> Any:
    """Create an `iminuit.Minuit` that minimises the `NLL` of a model.

    Parameters
    ----------
    model
        The model, with its observed data.

    Returns
    -------
    iminuit.Minuit
        Has the model's parameter names, bounds and fixed parameters, and has not been run. It
        starts at the initial values, moved slightly inside the bounds.

    Raises
    ------
    MethodError
        If the likelihood is not defined for the data, as for `PoissonNormal` with `n_off=0`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> minuit = hm.to_minuit(hm.OnOff(17, 40, tau=10)).migrad()
    >>> minuit.valid, round(minuit.values["mu"])
    (True, 13)
    """
    cost = NLL(model)
    likelihood = cost.likelihood
    steps = likelihood.estimate_conditional_errors(likelihood.init)
    return _build_minuit(cost, move_inside_bounds(likelihood.init, likelihood.bounds, steps), steps)


def run_minuit_from(model: Model, minimum: Floats) -> Any:
    """Run MIGRAD and HESSE from the known `minimum`, and return the `Minuit`."""
    cost = NLL(model)
    minuit = _build_minuit(cost, minimum, cost.likelihood.estimate_conditional_errors(minimum))
    with silence_minuit(minuit):
        return minuit.migrad().hesse()


def _build_minuit(cost: NLL, start: Floats, steps: Floats) -> Any:
    minuit = Minuit(cost, *start)
    minuit.errors = steps
    minuit.fixed = cost.likelihood.bounds.fixed.tolist()
    return minuit
