"""Evaluation of one inference function on a signal grid or a table of experiments."""

import inspect
import json
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import batched
from typing import Any

from hepmodels.api.common import Checkpoint, validate_model
from hepmodels.api.compare import compare
from hepmodels.api.fit import fit
from hepmodels.api.hypothesis_tests import hypotest, significance
from hepmodels.api.intervals import interval, upper_limit
from hepmodels.api.methods import DEFAULTS, get_defaults, get_method_name, resolve_methods
from hepmodels.api.studies import sensitivity
from hepmodels.errors import HepModelsError, ModelError, build_name_error
from hepmodels.formats.file_io import compute_text_digest
from hepmodels.formats.grid_points import Point
from hepmodels.likelihood.likelihood import validate_minimizer
from hepmodels.model.channels import as_typed_tuple
from hepmodels.model.model import Model
from hepmodels.results.base import Provenance, Result
from hepmodels.results.grid import Grid, GridRow, flatten_result
from hepmodels.utils.parallel import Arrays, RunOptions, SerialExecutor, open_task_runner
from hepmodels.utils.validation import check_cl

INFERENCE_FUNCTIONS: Mapping[str, Callable[..., Result]] = {
    "limit": upper_limit,
    "hypotest": hypotest,
    "significance": significance,
    "interval": interval,
    "fit": fit,
    "compare": compare,
    "sensitivity": sensitivity,
}
_FAST_METHODS = ("asymptotic", "cls-asymptotic", "profile", "fit")
_MAX_BATCH_SIZE = 32


def grid(
    points: Mapping[Any, Model] | Iterable[Point],
    question: str = "limit",
    *,
    executor: Any = None,
    checkpoint: Checkpoint = None,
    **options: Any,
) -> Grid:
    """Compute the same quantity at each point of a grid.

    Parameters
    ----------
    points
        The points from `load_grid`, or a mapping from names to models.
    question
        "limit" (default), "interval", "significance", "hypotest", "fit", "compare" or
        "sensitivity". With the option `methods`, the first three compare those methods.
    executor
        A `concurrent.futures` executor or a Dask client, which distributes the points. By default
        they run sequentially, each with all local cores for its toys or chains.
    checkpoint
        A file from which an interrupted run resumes. Changed points are recomputed. Default: none.
    **options
        Keyword arguments of the function that `question` selects, such as `method`, `cl`, `poi`,
        `seed`, `minimizer` or `precision`. Every point has the same seed.

    Returns
    -------
    Grid
        One row per point. A point that fails has its error message, and is listed in `failed`.

    Raises
    ------
    ModelError
        If there are no points, or `question`, an option's name or value, or a method is invalid.

    Examples
    --------
    >>> import hepmodels as hm
    >>> models = {"light": hm.Counting(5, 4, signal=8), "heavy": hm.Counting(5, 4, signal=2)}
    >>> hm.grid(models, "hypotest", method="cls-asymptotic")["cls"].round(3).tolist()
    [0.017, 0.501]
    """
    if "methods" in options and question in DEFAULTS:
        question, options["question"] = "compare", question
    if question not in INFERENCE_FUNCTIONS:
        raise build_name_error("question", question, INFERENCE_FUNCTIONS)
    point_list = _as_points(points)
    settings = _validate_settings(question, options)
    if (
        executor is not None
        and "executor" in inspect.signature(INFERENCE_FUNCTIONS[question]).parameters
    ):
        options["executor"] = SerialExecutor()
    method = settings.get("method", question)
    # Sending a workspace to a worker costs more than a fast method, so such points are batched.
    batch_size = (
        min(_MAX_BATCH_SIZE, math.ceil(len(point_list) / 16)) if method in _FAST_METHODS else 1
    )
    batches = list(batched(point_list, batch_size, strict=False))
    keys = [compute_text_digest(" ".join(point.digest for point in batch)) for batch in batches]
    tasks = dict(zip(keys, batches, strict=True))
    run_options = RunOptions(executor=executor, checkpoint=checkpoint)
    with open_task_runner(
        run_options, f"{question} grid", lambda: settings, threads=False
    ) as task_runner:
        results = task_runner.map_tasks(
            partial(_compute_rows, partial(INFERENCE_FUNCTIONS[question], **options)), tasks
        )
    rows_by_key = {
        key: json.loads(str(result["rows"])) for key, result in zip(tasks, results, strict=True)
    }
    rows = tuple(
        GridRow(point.name, point.labels, *row)
        for key, batch in zip(keys, batches, strict=True)
        for point, row in zip(batch, rows_by_key[key], strict=True)
    )
    provenance = Provenance(compute_text_digest(" ".join(keys)), settings)
    return Grid(method=method, question=question, rows=rows, provenance=provenance)


def _as_points(points: Any) -> tuple[Point, ...]:
    if isinstance(points, Mapping):
        points = [Point(str(name), validate_model(model)) for name, model in points.items()]
    if not (point_list := as_typed_tuple(Point, points, "points")):
        raise ModelError("a grid needs at least one point")
    return point_list


def _validate_settings(question: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return all settings of the function, so that an invalid one raises before any point runs."""
    _, *parameters = inspect.signature(INFERENCE_FUNCTIONS[question]).parameters.values()
    settings = {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.name not in ("executor", "checkpoint")
    }
    for name in options.keys() - settings.keys():
        raise build_name_error(f"option of {question}", name, settings)
    settings |= options
    if settings.get("cl") is not None:
        check_cl(settings["cl"])
    RunOptions(seed=settings.get("seed", 0))  # Validates the seed.
    validate_minimizer(settings.get("minimizer", "newton"))
    quantity, precision = settings.get("question", question), settings.get("precision")
    if "method" in settings:
        (method,) = resolve_methods(quantity, [settings["method"]], precision).values()
        settings["method"] = get_method_name(method)
    elif "methods" in settings:
        names = (
            get_defaults(quantity).methods if settings["methods"] is None else settings["methods"]
        )
        methods = resolve_methods(quantity, names, precision)
        settings["methods"] = [*map(get_method_name, methods.values())]
    return settings


def _compute_rows(compute_result: Callable[[Model], Result], points: Iterable[Point]) -> Arrays:
    rows: list[tuple[Any, str]] = []
    for point in points:
        try:
            rows.append((flatten_result(compute_result(point.model)), ""))
        except HepModelsError as error:
            rows.append(({}, str(error).partition("\n")[0]))
    return {"rows": json.dumps(rows, default=lambda scalar: scalar.item())}
