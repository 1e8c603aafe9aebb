"""Backgrounds whose uncertainty is a covariance matrix: the simplified likelihood.

The yields are b + L theta, where L L' is the covariance and each theta is measured as 0 +- 1
(CMS Collaboration, CMS-NOTE-2017-001).
"""

from dataclasses import replace
from typing import Any

import numpy as np

from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.model.axes import Axes, find_permutation, permute_bins, read_axes
from hepmodels.model.channels import Sample
from hepmodels.model.model import Model
from hepmodels.model.modifiers import HistoSys
from hepmodels.utils.typing import Floats
from hepmodels.utils.validation import MAX_MAGNITUDE, as_bins, is_histogram

MAX_ROW_COUNT = 2_000
ROUNDING_TOLERANCE = 1e-4
"""The tolerance on the symmetry and positive semidefiniteness of a rounded correlation matrix."""


def with_covariance(model: Model, sample: str, covariance: Any) -> Model:
    """Add correlated Gaussian uncertainties to the yields of one sample.

    The yields become b + L theta, where L L' is `covariance` and each theta is an unbounded
    parameter with a unit Gaussian constraint.

    Parameters
    ----------
    model
        The model, which is not modified.
    sample
        The name of the sample.
    covariance
        The covariance matrix of the yields, as an array-like or a 2-D histogram. It has one row
        for each bin of every channel that contains `sample`, in the model's order, and at most
        2,000 rows.

    Returns
    -------
    Model
        The model with the new parameters "<sample>_cov0", "<sample>_cov1", and so on.

    Raises
    ------
    ModelError
        If `sample` is unknown or already has a covariance, or if `covariance` has the wrong shape
        or is not symmetric and positive semidefinite.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Binned(observed=[51, 48], signal=[12, 11], background=[50, 52])
    >>> list(hm.with_covariance(model, "background", [[9, 7], [7, 49]]).parameters)
    ['mu', 'background_cov0', 'background_cov1']
    """
    samples_by_channel = {
        channel.name: candidate
        for channel in model.channels
        for candidate in channel.samples
        if candidate.name == sample
    }
    if not samples_by_channel:
        raise build_name_error(
            "sample", sample, [s.name for c in model.channels for s in c.samples]
        )
    bin_counts = [len(target.yields) for target in samples_by_channel.values()]
    if read_axes(covariance):
        axes = [channel.axes for channel in model.channels if channel.name in samples_by_channel]
        covariance = _read_matrix(covariance, axes[0] if len(axes) == 1 else ())
    factor = _factorize_covariance(_validate_covariance(covariance, sum(bin_counts)))
    names = [f"{sample}_cov{column}" for column in range(factor.shape[1])]
    if conflicts := sorted(model.parameters.keys() & names):
        raise ModelError(f"parameter {conflicts[0]!r}: already exists; sum the covariance matrices")
    rows = dict(zip(samples_by_channel, np.split(factor, np.cumsum(bin_counts)[:-1]), strict=True))

    def add_shifts(nominal: Sample, shifts: Floats) -> Sample:
        systematics = [
            HistoSys(name, up=nominal.yields + shift, down=nominal.yields - shift)
            for name, shift in zip(names, shifts.T, strict=True)
            if shift.any()
        ]
        return replace(nominal, modifiers=[*nominal.modifiers, *systematics])

    channels = [
        replace(
            c, samples=[add_shifts(s, rows[c.name]) if s.name == sample else s for s in c.samples]
        )
        for c in model.channels
    ]
    settings = model.settings | {name: {"bounds": (None, None)} for name in names}
    result = Model(channels, model.pois, parameters=settings)
    return result.with_groups(model.groups).with_priors(model.priors)


def _read_matrix(matrix: Any, channel_axes: Axes) -> Floats:
    """Read a histogram or a DataFrame, with its categories in the order of `channel_axes`."""
    axes = read_axes(matrix)
    if is_histogram(matrix):
        values = as_bins(matrix, "'covariance'")
    else:  # If only the rows or only the columns have labels, they apply to both.
        values, axes = _validate_covariance(matrix, len(axes[0])).ravel(), (axes[0], axes[-1])
    if len(channel_axes) == 1 and all(axis.categories for axis in (*axes, *channel_axes)):
        # The axes of a matrix have names of their own, such as "row" and "column".
        target = 2 * (replace(channel_axes[0], name=""),)
        with error_context("'covariance'"):
            values = permute_bins(values, find_permutation(axes, target))
    return values.reshape([len(axis) for axis in axes])


def _validate_covariance(covariance: Any, bin_count: int) -> Floats:
    if bin_count > MAX_ROW_COUNT:
        raise ModelError(
            f"'covariance' would have {bin_count:,} rows; the limit is {MAX_ROW_COUNT:,}"
        )
    try:
        matrix: Floats = np.array(covariance, dtype=np.float64, ndmin=2)
    except TypeError, ValueError, OverflowError:
        raise ModelError("'covariance' must be a square matrix of numbers") from None
    if matrix.shape != (bin_count, bin_count):
        raise ModelError(
            f"'covariance' has shape {matrix.shape}, but the sample has {bin_count} bins"
        )
    if not np.abs(matrix).max() < MAX_MAGNITUDE or matrix.diagonal().min() < 0:
        raise ModelError("'covariance' must be finite, with no negative variance")
    return matrix


def _factorize_covariance(covariance: Floats) -> Floats:
    """Compute L with L L' = `covariance`.

    L is the Cholesky factor or, for a singular matrix, has one column per positive eigenvalue.
    """
    errors = np.sqrt(covariance.diagonal())
    scale = np.where(errors > 0, errors, 1.0)
    correlation = covariance / np.outer(scale, scale)
    if (asymmetry := np.abs(correlation - correlation.T)).max() > ROUNDING_TOLERANCE:
        row, column = divmod(int(asymmetry.argmax()), len(errors))
        raise ModelError(f"'covariance' is not symmetric in row {row}, column {column}")
    correlation = (correlation + correlation.T) / 2
    try:
        factor = np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        if eigenvalues[0] < -ROUNDING_TOLERANCE * max(1, eigenvalues[-1]):
            raise ModelError(
                "'covariance' is not positive semidefinite: its correlation matrix has the "
                f"eigenvalue {eigenvalues[0]:.3g}"
            ) from None
        is_positive = eigenvalues > 1e-12
        factor = eigenvectors[:, is_positive] * np.sqrt(eigenvalues[is_positive])
    scaled: Floats = errors[:, None] * factor
    return scaled
