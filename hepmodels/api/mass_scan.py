"""Scans over a parameter that has no effect without signal, such as the signal's mass."""

from typing import Any

from hepmodels.api.common import Checkpoint, attach_provenance, validate_model
from hepmodels.api.methods import apply_precision, as_calculator, as_method, get_method_name
from hepmodels.frequentist.calculators.base import Calculator
from hepmodels.inference.method import Method
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.results.mass_scan import GlobalSignificance, MassScan
from hepmodels.studies.mass_scan import ParameterScan, resolve_scan_values
from hepmodels.utils.parallel import (
    RunOptions,
)
from hepmodels.utils.typing import BinValues, Floats
from hepmodels.utils.validation import check_cl


def global_significance(
    model: Model,
    parameter: str,
    values: BinValues = None,
    method: str = "auto",
    *,
    local: str | Calculator = "auto",
    toys: int = 1000,
    poi: str | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> GlobalSignificance:
    """Compute the significance of the largest excess, with the look-elsewhere effect.

    Parameters
    ----------
    model
        The model, with its observed data.
    parameter
        The name of the scanned parameter, such as a mass, which has no effect without signal.
    values
        The values to scan. Default: between the parameter's bounds, in steps that resolve the
        signal.
    method
        "toys" counts the toys with a larger excess. "gross-vitells" extrapolates from their
        upcrossings, to any significance. "auto" (default) counts if at least 25 toys exceed the
        data.
    local
        The method for local significances, as in `significance`. Default "auto".
    toys
        The number of background-only toys for the global significance, at least 20. Default 1000.
    poi
        The parameter of interest (POI). Default: the model's.
    seed
        The seed of toys and Markov chains; the same seed gives the same result. Default 0.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.
    precision
        The relative Monte Carlo error at which the toys of `local` stop. Default: the method's.
    executor
        A `concurrent.futures` executor or a Dask client. Default: all local cores.
    checkpoint
        A file from which an interrupted run resumes. Default: none.

    Returns
    -------
    GlobalSignificance
        The global `z` and `pvalue`, and the position `at` and the `local_z` of the largest excess.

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
    >>> mass = hm.Parameter("mass", 2.5, (0, 5))
    >>> peak = hm.Density("gaussian(x, mass, 0.3)", [0, 1, 2, 3, 4, 5], [mass])
    >>> signal = hm.Sample("signal", 1, [hm.NormFactor("mu"), peak])
    >>> background = hm.Sample("background", [50] * 5)
    >>> model = hm.Model(hm.Channel("SR", [48, 53, 72, 51, 46], [signal, background]))
    >>> result = hm.global_significance(model, "mass", [1.5, 2.5, 3.5], local="asymptotic")
    >>> result.at, round(result.local_z, 1), round(result.z, 1)
    (2.5, 2.9, 2.5)
    """
    (calculator,) = apply_precision(precision, as_calculator(local))
    scan = ParameterScan(validate_model(model, poi), parameter, calculator, seed, minimizer)
    grid = resolve_scan_values(scan.model, parameter, values)
    settings = _get_settings(scan, grid, toys)
    with scan.open_runner("toys", settings, RunOptions(seed, executor, checkpoint)) as runner:
        result = scan.compute_global_significance(grid, method, toys, runner)
    return attach_provenance(result, scan.model, method=method, **settings)


def mass_scan(
    model: Model,
    parameter: str,
    values: BinValues = None,
    method: str | Method = "cls",
    cl: float = 0.95,
    *,
    local: str | Calculator = "auto",
    toys: int = 1000,
    poi: str | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> MassScan:
    """Compute the limit and the local significance at each value, and the global significance.

    Parameters
    ----------
    model
        The model, with its observed data.
    parameter
        The name of the scanned parameter, such as a mass, which has no effect without signal.
    values
        The values to scan. Default: between the parameter's bounds, in steps that resolve the
        signal.
    method
        The method for limits, as in `upper_limit`. Default "cls".
    cl
        The confidence level of the limits. Default 0.95.
    local
        The method for local significances, as in `significance`. Default "auto".
    toys
        The number of background-only toys for the global significance, at least 20. Default 1000.
    poi
        The parameter of interest (POI). Default: the model's.
    seed
        The seed of toys and Markov chains; the same seed gives the same result. Default 0.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.
    precision
        The relative Monte Carlo error at which the toys or chains of `method` and `local` stop.
        Default: each method's.
    executor
        A `concurrent.futures` executor or a Dask client. Default: all local cores.
    checkpoint
        A file from which an interrupted run resumes. Default: none.

    Returns
    -------
    MassScan
        The `limits`, their `expected` band and the local `z` at `values`, and the
        `global_significance`.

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
    >>> mass = hm.Parameter("mass", 2.5, (0, 5))
    >>> peak = hm.Density("gaussian(x, mass, 0.3)", [0, 1, 2, 3, 4, 5], [mass])
    >>> signal = hm.Sample("signal", 1, [hm.NormFactor("mu"), peak])
    >>> background = hm.Sample("background", [50] * 5)
    >>> model = hm.Model(hm.Channel("SR", [48, 53, 72, 51, 46], [signal, background]))
    >>> options = {"method": "cls-asymptotic", "local": "asymptotic", "toys": 100}
    >>> hm.mass_scan(model, "mass", [1.5, 2.5, 3.5], **options).limits.round(1).tolist()
    [20.5, 40.9, 18.5]
    """
    check_cl(cl)
    model = validate_model(model, poi)
    resolved, calculator = apply_precision(precision, as_method(method), as_calculator(local))
    scan = ParameterScan(model, parameter, calculator, seed, minimizer)
    grid = resolve_scan_values(model, parameter, values)
    settings = _get_settings(scan, grid, toys) | {"method": get_method_name(resolved), "cl": cl}
    with scan.open_runner("mass scan", settings, RunOptions(seed, executor, checkpoint)) as runner:
        result = scan.compute_mass_scan(grid, resolved, cl, toys, runner)
    return attach_provenance(result, model, **settings)


def _get_settings(scan: ParameterScan, values: Floats, toy_count: int) -> dict[str, Any]:
    settings = {"values": values.tolist(), "local": get_method_name(scan.local)}
    return settings | {"toys": toy_count, "seed": scan.seed, "minimizer": scan.minimizer}
