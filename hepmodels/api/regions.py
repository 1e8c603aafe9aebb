"""Joint regions for two parameters of interest."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hepmodels.api.common import (
    Checkpoint,
    attach_context_provenance,
    build_context,
    validate_model,
)
from hepmodels.api.methods import as_method, with_precision
from hepmodels.errors import ModelError, build_name_error
from hepmodels.inference.method import Method
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.results.intervals import Region
from hepmodels.utils.typing import BinValues, Floats
from hepmodels.utils.validation import as_bins, check_cl

MAX_GRID_VALUES = 2_000


def region(
    model: Model,
    method: str | Method = "fc",
    cl: float = 0.6827,
    *,
    pois: Sequence[str] | None = None,
    grid: Mapping[str, BinValues] | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> Region:
    """Compute the joint region of two parameters, with all others profiled or marginalized.

    Parameters
    ----------
    model
        The model, with its observed data.
    method
        "fc" (default) is Feldman-Cousins with toys, "profile" uses Wilks's theorem, and "bayes" or
        a `Bayes` object gives the highest posterior density region. `FeldmanCousins(Toys(n))` uses
        about n effective toys per point.
    cl
        The confidence level or credibility. Default 0.6827.
    pois
        The names of the two parameters. Default: the model's parameters of interest.
    grid
        The grid values of either parameter, by name. Default: an adaptive grid.
    seed
        The seed of toys and Markov chains; the same seed gives the same result. Default 0.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.
    precision
        The relative Monte Carlo error of the p-value on the boundary for "fc" (default 0.1), or
        the `precision` of `Bayes`.
    executor
        A `concurrent.futures` executor or a Dask client. Default: all local cores.
    checkpoint
        A file from which an interrupted run resumes. Default: none.

    Returns
    -------
    Region
        The `contours`, the `ranges` of both parameters, and the test `contains(x, y)`.

    Raises
    ------
    ModelError
        If an argument is invalid.
    MethodError
        If the method does not apply to the model.
    ConvergenceError
        If fits, a root search or Markov chains do not converge.

    Examples
    --------
    >>> import hepmodels as hm
    >>> first = hm.Sample("first", [10, 0], [hm.NormFactor("a")])
    >>> second = hm.Sample("second", [0, 10], [hm.NormFactor("b")])
    >>> model = hm.Model(hm.Channel("SR", [40, 90], [first, second]), poi=["a", "b"])
    >>> result = hm.region(model, "profile")
    >>> result.contains(4.5, 9.5), result.contains(6, 9)
    (True, False)
    """
    check_cl(cl)
    method = with_precision(method, precision)
    model, resolved = _with_two_pois(validate_model(model), pois), as_method(method)
    axes = {name: _validate_axis(model, name, values) for name, values in (grid or {}).items()}
    context = build_context(model, None, minimizer, seed, executor, checkpoint)
    result = resolved.compute_region(context, cl, axes)
    grid = {name: values.tolist() for name, values in axes.items()}
    return attach_context_provenance(result, context, method, cl=cl, grid=grid)


def _with_two_pois(model: Model, pois: Sequence[str] | None) -> Model:
    if pois is not None:
        model = model.with_poi(*([pois] if isinstance(pois, str) else pois))
    if len(model.pois) != 2:
        raise ModelError(
            f"a region needs two parameters of interest, and the model has {len(model.pois)}; "
            "name them with pois=(first, second)"
        )
    return model


def _validate_axis(model: Model, name: str, requested: BinValues) -> Floats:
    if name not in model.pois:
        raise build_name_error("parameter of interest", name, model.pois)
    values, parameter = (
        np.unique(as_bins(requested, f"the grid of {name!r}")),
        model.parameters[name],
    )
    is_inside = parameter.lower <= values[0] and values[-1] <= parameter.upper
    if not (is_inside and 2 <= len(values) <= MAX_GRID_VALUES):
        raise ModelError(
            f"the grid of {name!r} must be 2 to {MAX_GRID_VALUES:,} values within its bounds "
            f"{parameter.bounds}"
        )
    return values
