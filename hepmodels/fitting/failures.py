"""Descriptions of failed fits: the criterion that was missed, and the parameters involved."""

import numpy as np

from hepmodels.fitting.migrad import MAX_EDM, MAX_RUN_COUNT
from hepmodels.kernels import newton
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.utils.typing import Floats

MAX_NAME_COUNT = 3


def describe_newton_failure(likelihood: Likelihood, tolerance: float) -> str:
    """Describe the failure of this thread's last Newton fit, whose state is in the buffers."""
    buffers, global_count = likelihood.buffers, likelihood.global_parameter_count
    cause, iteration_count, edm = buffers.newton.status.tolist()
    scales = buffers.newton.width * ~buffers.newton.active
    if cause == newton.NEGATIVE_YIELD:
        bin_ = int(buffers.terms.multiplier[: likelihood.bin_count].argmax())
        gradient = likelihood.to_dense_jacobian(buffers.jacobian)[bin_]
        return (
            f"the constraint yield >= 0 is not met in {format_bin(likelihood, bin_)}, whose yield "
            f"is {buffers.terms.mean[bin_]:.3g} and depends most on "
            + _format_largest(likelihood, gradient * scales)
        )
    if cause == newton.SADDLE_POINT and global_count:
        scaled = buffers.hessian.global_block * np.outer(*2 * [scales[:global_count]])
        direction = np.linalg.eigh(scaled, "L").eigenvectors[:, 0]
        return (
            "the gradient is 0 but the Hessian is not positive definite; lowest curvature in "
            + _format_largest(likelihood, direction)
        )
    with np.errstate(all="ignore"):
        names = _format_largest(likelihood, np.where(scales == 0, 0.0, buffers.gradient * scales))
    if cause == newton.NON_FINITE_STEP:
        return f"the derivatives are not finite; largest gradient in {names}"
    ending = ", and no step decreases -ln L" if cause == newton.NO_DESCENT else ""
    return (
        f"EDM {edm:.2g} exceeds {tolerance:g} after {iteration_count:g} iterations{ending}; "
        f"largest gradient in {names}"
    )


def describe_migrad_failure(
    likelihood: Likelihood, data: Floats, theta: Floats, bounds: ParameterBounds
) -> str:
    """Describe the failure of `minimize_with_migrad`, which ended at `theta`."""
    gradient = likelihood.compute_gradient(theta, data) * ~bounds.fixed
    names = _format_largest(
        likelihood, gradient * likelihood.estimate_conditional_errors(theta, data)
    )
    return (
        f"MIGRAD reached no stable minimum with an EDM below {MAX_EDM:g} in {MAX_RUN_COUNT} runs; "
        f"largest gradient in {names}"
    )


def format_bin(likelihood: Likelihood, bin_: int) -> str:
    """Return the channel name of the global bin index `bin_`, and its index in that channel."""
    labels = [
        f"channel {channel.name!r}, bin {index}"
        for channel in likelihood.model.channels
        for index in range(channel.bin_count)
    ]
    return labels[bin_]


def _format_largest(likelihood: Likelihood, values: Floats) -> str:
    """Join the names of the parameters whose `values` are at least a tenth of the largest."""
    sizes = np.nan_to_num(abs(values), nan=np.inf, posinf=np.inf)
    largest = np.argsort(-sizes, kind="stable")[:MAX_NAME_COUNT].tolist()
    return ", ".join(
        repr(likelihood.names[index]) for index in largest if sizes[index] >= sizes.max() / 10
    )
