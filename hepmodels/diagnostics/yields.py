"""Pre-fit and post-fit yields with their errors."""

from typing import Any

import numpy as np

from hepmodels.fitting.best_fit import BestFit, compute_prefit_estimates
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.channels import Sample
from hepmodels.results.yields import ChannelYields, Prediction
from hepmodels.utils.typing import Floats

RELATIVE_STEP = 1e-4
"""The finite-difference step, as a fraction of the parameter's error."""


class YieldAggregator:
    """A sparse linear map from `compute_components` to a vector of all entries of a yield table.

    The vector is ordered by channel; then by sample, followed by the background and the total; then
    by bin, followed by the sum over bins.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        from scipy import sparse

        self.likelihood, model = likelihood, likelihood.model
        self._cell_count = sum(
            channel.bin_count * len(channel.samples) for channel in model.channels
        )
        by_cell, by_bin = [], []
        for channel in model.channels:
            bins_and_sum = sparse.vstack(
                [sparse.eye_array(channel.bin_count), np.ones((1, channel.bin_count))]
            )
            signal = np.array([self._is_signal(sample) for sample in channel.samples], dtype=float)
            samples = np.vstack([np.eye(len(signal)), 1 - signal, np.ones(len(signal))])
            by_cell.append(sparse.kron(samples, bins_and_sum, format="coo"))
            totals = np.append(0 * signal, [1.0, 1.0])[:, None]
            by_bin.append(sparse.kron(totals, bins_and_sum, format="coo"))
        parts = [sparse.block_diag(by_cell), sparse.block_diag(by_bin)]
        self.matrix = sparse.csr_array(sparse.hstack(parts))

    def compute_components(self, theta: Floats) -> Floats:
        """Compute the yield of each cell (one bin of one sample), then each bin's additive term."""
        cells = self.likelihood.compute_cell_yields(theta)[: self._cell_count]
        return np.concatenate([cells, self.likelihood.compute_additive_terms(theta)])

    def compute_jacobian(self, theta: Floats, steps: Floats) -> Any:
        """Compute the sparse Jacobian of the entries by central differences, clipped to the bounds.

        Per-bin parameters of different blocks share no bin, so one difference covers all blocks.
        """
        from scipy import sparse

        likelihood = self.likelihood
        high = np.minimum(theta + steps, likelihood.bounds.upper)
        low = np.maximum(theta - steps, likelihood.bounds.lower)
        bins = np.append(likelihood.cell_bins[: self._cell_count], np.arange(likelihood.bin_count))
        shape = len(bins), len(theta)

        def compute_differences(indices: Any, get_columns: Any) -> tuple[Any, Any, Any]:
            above, below = theta.copy(), theta.copy()
            above[indices], below[indices] = high[indices], low[indices]
            change = self.compute_components(above) - self.compute_components(below)
            rows = np.flatnonzero(change)
            columns = get_columns(bins[rows])
            return change[rows] / (high - low)[columns], rows, columns

        with likelihood.blas_guard:
            parts = [
                compute_differences(*group) for group in likelihood.group_disjoint_parameters()
            ]
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return self.matrix @ sparse.csr_array((values, (rows, columns)), shape)

    def build_channel_yields(self, values: Floats, errors: Floats) -> dict[str, ChannelYields]:
        """Split the vectors `values` and `errors` into one record for each channel."""
        channels, start = {}, 0
        for channel in self.likelihood.model.channels:
            rows = []
            for _ in range(len(channel.samples) + 2):
                end = start + channel.bin_count
                sums = values.item(end), errors.item(end)
                rows.append(Prediction(values[start:end], errors[start:end], *sums))
                start = end + 1
            samples = {sample.name: row for sample, row in zip(channel.samples, rows, strict=False)}
            signals = tuple(sample.name for sample in channel.samples if self._is_signal(sample))
            channels[channel.name] = ChannelYields(channel.observed, samples, signals, *rows[-2:])
        return channels

    def _is_signal(self, sample: Sample) -> bool:
        structure, pois = self.likelihood.model.structure, self.likelihood.model.pois
        per_bin_names = (
            name
            for modifier in sample.modifiers
            for name in structure.per_bin_names.get(modifier.name, ())
        )
        global_names = (name for modifier in sample.modifiers for name in modifier.global_names)
        return not set(pois).isdisjoint([*global_names, *per_bin_names])


def compute_prefit_yields(likelihood: Likelihood) -> dict[str, ChannelYields]:
    """Compute the nominal yields. Each constrained parameter adds (up - down) / 2 in quadrature."""
    aggregator, theta = YieldAggregator(likelihood), likelihood.nominal
    width = (
        np.nan_to_num(compute_prefit_estimates(likelihood, likelihood.data)[1])
        * ~likelihood.bounds.fixed
    )
    variance = aggregator.compute_jacobian(theta, width).power(2) @ width**2
    return aggregator.build_channel_yields(
        aggregator.matrix @ aggregator.compute_components(theta), np.sqrt(variance)
    )


def compute_postfit_yields(best_fit: BestFit) -> dict[str, ChannelYields]:
    """Compute the best-fit yields, with the variance J C J' for Jacobian J and covariance C.

    A yield that changes along a direction that the data do not determine has an infinite error.
    """
    from scipy import sparse

    aggregator, (low_rank_factor, blocks, block_parameters, undetermined) = (
        YieldAggregator(best_fit.likelihood),
        best_fit.covariance,
    )
    scales = abs(best_fit.theta) + best_fit.likelihood.estimate_conditional_errors(best_fit.theta)
    steps = RELATIVE_STEP * np.minimum(best_fit.errors, scales)
    jacobian = aggregator.compute_jacobian(best_fit.theta, steps)
    size = len(best_fit.theta)
    rows, columns = np.broadcast_arrays(block_parameters[:, :, None], block_parameters[:, None, :])
    block_diagonal = sparse.csr_array(
        (blocks.ravel(), (rows.ravel(), columns.ravel())), (size + 1, size + 1)
    )
    variance = ((jacobian @ low_rank_factor) ** 2).sum(axis=1)
    variance += ((jacobian @ block_diagonal[:size, :size]) * jacobian).sum(axis=1)
    errors = np.sqrt(np.maximum(variance, 0))
    if undetermined.any():
        errors[_find_undetermined_entries(best_fit, jacobian)] = np.inf
    return aggregator.build_channel_yields(
        aggregator.matrix @ aggregator.compute_components(best_fit.theta), errors
    )


def _find_undetermined_entries(best_fit: BestFit, jacobian: Any) -> Any:
    """Return the mask of the entries that change along a null vector of the information matrix."""
    likelihood, undetermined = (
        best_fit.likelihood,
        np.flatnonzero(best_fit.covariance.unconstrained),
    )
    information = likelihood.to_dense_matrix(likelihood.compute_information(best_fit.theta))[
        np.ix_(undetermined, undetermined)
    ]
    scale = np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), 1.0))
    eigenvalues, eigenvectors = np.linalg.eigh(information / np.outer(scale, scale))
    null_vectors = eigenvectors[:, eigenvalues < 1e-9] / scale[:, None]
    return (
        abs(jacobian[:, undetermined] @ null_vectors)
        > 1e-5 * (abs(jacobian[:, undetermined]) @ abs(null_vectors))
    ).any(axis=1)
