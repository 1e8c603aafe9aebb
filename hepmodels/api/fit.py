"""Maximum-likelihood fits and profile likelihood scans."""

from collections.abc import Sequence

import numpy as np

from hepmodels.api.common import attach_provenance, build_context, validate_model
from hepmodels.fitting import fit_result
from hepmodels.frequentist.calculators.asymptotic import fit_scan
from hepmodels.likelihood.likelihood import Likelihood, Minimizer
from hepmodels.model.model import Model, expand_names
from hepmodels.results.fit import Fit, ProfileScan
from hepmodels.utils.typing import BinValues
from hepmodels.utils.validation import as_bins


def fit(
    model: Model, *, minos: bool | str | Sequence[str] = False, minimizer: Minimizer = "newton"
) -> Fit:
    """Compute the maximum-likelihood fit.

    Parameters
    ----------
    model
        The model, with its observed data.
    minos
        The names of the parameters that also get MINOS errors, or True for all free parameters.
        Default False.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.

    Returns
    -------
    Fit
        The `values` and `errors` by parameter name, the `covariance` and the `minos` errors.

    Raises
    ------
    ModelError
        If an argument is invalid.
    ConvergenceError
        If a fit does not converge.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.OnOff(n_on=17, n_off=40, tau=10.5)
    >>> result = hm.fit(model)
    >>> round(result.values["mu"], 2), round(result.errors["mu"], 2)
    (13.19, 4.17)
    """
    model = validate_model(model)
    if isinstance(minos, bool | np.bool_):
        names = [
            name for name, parameter in model.parameters.items() if minos and not parameter.fixed
        ]
    else:
        names = expand_names(model, minos, "'minos'")
    result = fit_result.compute_fit_result(Likelihood(model, minimizer), names)
    return attach_provenance(result, model, minos=names, minimizer=minimizer)


def profile_scan(
    model: Model,
    values: BinValues = None,
    *,
    poi: str | None = None,
    minimizer: Minimizer = "newton",
) -> ProfileScan:
    """Scan -2 ln of the profile likelihood ratio along the POI.

    Parameters
    ----------
    model
        The model, with its observed data.
    values
        The POI values, within its bounds. Default: out to +-3 sigma from the best fit.
    poi
        The parameter of interest (POI). Default: the model's.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.

    Returns
    -------
    ProfileScan
        The best fit `estimate`, and the statistic `scan.observed` at `scan.values`.

    Raises
    ------
    ModelError
        If an argument is invalid.
    ConvergenceError
        If a fit does not converge.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.OnOff(n_on=17, n_off=40, tau=10.5)
    >>> hm.profile_scan(model, [5, 10, 20]).scan.observed.round(2).tolist()
    [5.66, 0.67, 2.14]
    """
    context = build_context(model, poi, minimizer)
    if values is not None:
        values = [
            context.validate_poi_value(value, "values")
            for value in as_bins(values, "'values'").tolist()
        ]
    scan = fit_scan(context, values)
    result = ProfileScan(
        method="profile", poi=context.poi, estimate=context.bounded_profile.estimate, scan=scan
    )
    return attach_provenance(result, context.model, minimizer=minimizer)
