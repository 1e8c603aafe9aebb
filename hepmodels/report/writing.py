"""Writes the HTML report of a model, and recognises such a file."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from hepmodels.api.common import Checkpoint, validate_model
from hepmodels.errors import FileError, ModelError
from hepmodels.formats.file_io import write_text
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.report.data import compute_report_data
from hepmodels.utils.parallel import RunOptions
from hepmodels.utils.validation import check_cl

REPORT_SUFFIXES = (".html", ".htm")
_FOOTER = re.compile(
    rb"\n<footer>hepmodels \S+, seed \d+, model [0-9a-f]{16}</footer></body></html>\n\Z"
)


def is_report(path: str | PathLike[str]) -> bool:
    """Return whether `path` is a regular file that ends in the footer from `write_report`."""
    try:
        return Path(path).is_file() and _FOOTER.search(Path(path).read_bytes()) is not None
    except OSError:
        return False


def write_report(
    model: Model,
    path: str | PathLike[str],
    methods: Sequence[Any] | None = None,
    cl: float = 0.95,
    *,
    title: str = "hepmodels report",
    poi: str | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> None:
    """Write a self-contained HTML report: results, why the limits differ, checks and plots.

    A method or a check that does not apply or fails shows its error message in the report.

    Parameters
    ----------
    model
        The model to analyse.
    path
        The output file, ending in ".html" or ".htm". An existing file is replaced.
    methods
        The methods for the limits, as in `compare`. Those in its default list also add their
        interval and significance. The default, None, is that list, without "bayes" if the model
        has more than 100 free parameters.
    cl
        The level of the limits, 0.95 by default. Intervals are at 68.27%.
    title
        The title of the page, "hepmodels report" by default.
    poi
        The name of the parameter of interest. The default, None, is the model's.
    seed
        The seed of all toys and chains, 0 by default.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.
    precision
        The relative Monte Carlo error at which the toys or chains of the methods stop. By default
        it depends on the method and on the size of the model.
    executor
        A `concurrent.futures` executor or a Dask client. The default, None, uses all local cores.
    checkpoint
        One file for all toys and chains, from which an interrupted run resumes. Default: none.

    Raises
    ------
    FileError
        If the directory of `path` does not exist, or the file cannot be written.
    ModelError
        If `path` has another suffix, or an argument is invalid.
    ConvergenceError
        If the maximum-likelihood fit fails.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Counting(observed=5, background=3)
    >>> hm.write_report(model, "report.html", ["cls", "profile"])
    """
    check_cl(cl)
    model = validate_model(model, poi)
    if Path(path).suffix.lower() not in REPORT_SUFFIXES:
        raise ModelError(f"{path}: the file name of a report must end in .html")
    if not Path(path).parent.is_dir():
        raise FileError(f"{path}: no such directory")
    data = compute_report_data(
        model, methods, cl, RunOptions(seed, executor, checkpoint), minimizer, precision
    )
    from hepmodels.report.render import render_page

    write_text(path, render_page(data, title, seed))
