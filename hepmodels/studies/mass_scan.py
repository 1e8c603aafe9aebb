"""Limits and significances as functions of a parameter that has no effect without signal."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from hepmodels.errors import HepModelsError, ModelError, build_name_error
from hepmodels.fitting.global_search.scan_grid import build_scan_grid
from hepmodels.frequentist import look_elsewhere
from hepmodels.frequentist.calculators.base import Calculator
from hepmodels.frequentist.constructions import compute_significance
from hepmodels.inference.context import InferenceContext
from hepmodels.inference.method import Method
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.results.hypothesis_tests import Significance
from hepmodels.results.inference import SIGMAS
from hepmodels.results.mass_scan import GlobalSignificance, MassScan
from hepmodels.results.notes import Note
from hepmodels.utils.parallel import (
    Arrays,
    RunOptions,
    SerialExecutor,
    TaskRunner,
    open_task_runner,
)
from hepmodels.utils.typing import BinValues, Floats
from hepmodels.utils.validation import as_bins, check_count

DEFAULT_VALUE_COUNT = 21
MAX_VALUE_COUNT = 10_000
MIN_TOY_COUNT, MAX_TOY_COUNT = 20, 10_000_000


def resolve_scan_values(model: Model, parameter: str, requested: BinValues) -> Floats:
    if parameter not in model.parameters:
        raise build_name_error("parameter", parameter, model.parameters)
    if parameter == model.poi:
        raise ModelError(
            f"parameter {parameter!r} is the POI, the signal strength; scan another parameter"
        )
    lower, upper = model.parameters[parameter].lower, model.parameters[parameter].upper
    if requested is not None:
        values = np.unique(as_bins(requested, "'values'"))
        if len(values) > MAX_VALUE_COUNT or values[0] < lower or values[-1] > upper:
            raise ModelError(
                f"'values' must be at most {MAX_VALUE_COUNT:,} numbers from {lower:g} to {upper:g}"
            )
        return values
    scan_grid = build_scan_grid(model.with_parameters({parameter: {"fixed": False}}), parameter)
    if upper - lower == np.inf or (scan_grid and not scan_grid.is_complete):
        raise ModelError(
            f"parameter {parameter!r}: the global significance depends on the scan range; "
            "pass 'values', or narrower bounds"
        )
    return scan_grid.points if scan_grid else np.linspace(lower, upper, DEFAULT_VALUE_COUNT)


@dataclass(frozen=True)
class ParameterScan:
    """The picklable settings that all values of the scanned `parameter` share."""

    model: Model
    parameter: str
    local: Calculator
    seed: int
    minimizer: Minimizer

    def open_runner(
        self, description: str, settings: object, run_options: RunOptions
    ) -> AbstractContextManager[TaskRunner]:
        return open_task_runner(
            run_options, description, lambda: (self.model.digest, self.parameter, settings)
        )

    def compute_global_significance(
        self, values: Floats, method: str, toy_count: int, runner: TaskRunner
    ) -> GlobalSignificance:
        if method not in look_elsewhere.METHODS:
            raise build_name_error(
                "method for global significances", method, look_elsewhere.METHODS
            )
        check_count("toys", toy_count, MIN_TOY_COUNT, MAX_TOY_COUNT)
        model = self.model.fix({self.parameter: values[len(values) // 2]})
        context = InferenceContext(model, self.minimizer)
        return look_elsewhere.compute_global_significance(
            context,
            self.parameter,
            values,
            method,
            toy_count,
            runner,
            self._compute_local_significance,
        )

    def compute_mass_scan(
        self, values: Floats, method: Method, cl: float, toy_count: int, runner: TaskRunner
    ) -> MassScan:
        global_result = self.compute_global_significance(values, "auto", toy_count, runner)
        compute_point = partial(self._compute_point, method, cl)
        points = runner.map_tasks(
            compute_point, {f"value {value!r}": value for value in values.tolist()}
        )
        columns = {key: np.array([point[key] for point in points]) for key in points[0]}
        methods = tuple(columns["method"].tolist())
        conditions = [
            ("empty_set", "the limit is empty", columns["empty"]),
            ("band_failed", "the expected band failed", np.isnan(columns["band"]).any(axis=1)),
        ]
        notes = tuple(
            Note(
                code, f"{text} at {self.parameter} = {', '.join(f'{x:.4g}' for x in values[mask])}"
            )
            for code, text, mask in conditions
            if mask.any()
        )
        return MassScan(
            method=", ".join(dict.fromkeys(methods)),
            poi=self.model.poi,
            parameter=self.parameter,
            cl=cl,
            values=values,
            limits=columns["limit"],
            errors=columns["error"],
            expected=dict(zip(SIGMAS, columns["band"].T, strict=False)) or None,
            z=columns["z"],
            pvalues=columns["pvalue"],
            methods=methods,
            global_significance=global_result,
            notes=notes,
        )

    def _compute_local_significance(self, value: float) -> Significance:
        with self._fix_parameter(value) as context:
            return compute_significance(context, self.local, context.validate_poi_value(0, "null"))

    def _compute_point(self, method: Method, cl: float, value: float) -> Arrays:
        with self._fix_parameter(value) as context:
            limit = method.compute_limit_with_optional_band(context, cl, method.band_by_default)
        local = self._compute_local_significance(value)
        return {
            "limit": context.parameter.lower if limit.empty else limit.observed,
            "empty": limit.empty,
            "error": limit.error,
            "band": list(limit.expected.values())
            if limit.expected
            else [np.nan] * len(SIGMAS) * method.band_by_default,
            "method": limit.method,
            "z": local.z,
            "pvalue": local.pvalue,
        }

    @contextmanager
    def _fix_parameter(self, value: float) -> Iterator[InferenceContext]:
        """Yield the context with `parameter` fixed at `value`, and add that value to any error."""
        run_options = RunOptions(self.seed, SerialExecutor())
        try:
            model = self.model.fix({self.parameter: value})
            yield InferenceContext(model, self.minimizer, run_options)
        except HepModelsError as error:
            raise type(error)(f"at {self.parameter} = {value:.6g}: {error}") from None
