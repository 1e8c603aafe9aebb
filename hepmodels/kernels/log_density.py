"""The log posterior density that MCMC samples, and its gradient, as one native function.

It takes the model as data and is cached on disk, so PyTensor compiles only a call to it.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

from hepmodels.kernels.adjoint import backpropagate_gradient
from hepmodels.kernels.arrays import ModelArrays
from hepmodels.kernels.buffers import YieldStages, allocate_buffers
from hepmodels.kernels.jit import entry_point, kernel, register_callback, to_numba_type
from hepmodels.kernels.vectors import add_scaled, compute_dot, copy_scaled
from hepmodels.kernels.yields import compute_means
from hepmodels.utils.typing import Floats, Ints, Matrix

LOG_TAIL_SCALE = 6.0


class GroupArrays(NamedTuple):
    """The hierarchical priors of `bayesian.hierarchical`, with the groups concatenated.

    Group g has the members from `member_starts[g]` to `member_starts[g + 1]`, and likewise its
    quadrature nodes. `parameter_indices` refer to all parameters, including fixed ones.
    """

    member_starts: Ints
    parameter_indices: Ints
    nominal_yields: Floats
    node_starts: Ints
    shapes: Floats
    log_weights: Floats
    total_shape: float


class TargetDensity(NamedTuple):
    """A posterior in the coordinates of a `Reparameterization`.

    `transforms` and `prior_coefficients` have a row for each free parameter, with the fields of
    `SoftplusTransform` (a scale of 0 means the identity) and of `LogDensityCoefficients`.
    `envelope` has a row for each bin, with the fields of `LikelihoodEnvelope`.
    """

    arrays: ModelArrays
    init: Floats
    free: Ints
    center: Floats
    scale: Floats
    axes: Matrix
    eigen_scale: Floats
    transforms: Matrix
    prior_coefficients: Matrix
    counts: Floats
    envelope: Matrix
    groups: GroupArrays


class ChainState(NamedTuple):
    """A target with the scratch arrays of one chain."""

    target: TargetDensity
    stages: YieldStages
    theta: Floats
    theta_gradient: Floats
    mean: Floats
    row_gradient: Floats
    z: Floats
    u: Floats
    transform_derivative: Floats


def allocate_state(target: TargetDensity) -> ChainState:
    buffers, free_count = allocate_buffers(target.arrays), len(target.free)
    theta, row_gradient = target.init.copy(), np.zeros_like(buffers.stages.rows)
    z, u, transform_derivative = np.zeros((3, free_count))
    return ChainState(
        target,
        buffers.stages,
        theta,
        buffers.gradient,
        buffers.terms.mean,
        row_gradient,
        z,
        u,
        transform_derivative,
    )


@kernel
def evaluate_log_density(state: ChainState) -> float:
    """Return ln p, up to a constant, at `state.z`, and overwrite `state.z` with the gradient."""
    target, theta, u = state.target, state.theta, state.u
    _scale_along_axes(target.axes, target.eigen_scale, state.z, u)
    total = 0.0
    for index in range(len(u)):
        x, state.transform_derivative[index], value, u[index] = _evaluate_parameter(
            target.center[index] + target.scale[index] * u[index],
            target.transforms[index],
            target.prior_coefficients[index],
        )
        theta[target.free[index]] = x
        total += value
    compute_means(target.arrays, theta, state.stages, state.mean)
    for bin_ in range(len(target.counts)):
        value, state.row_gradient[bin_] = _evaluate_bin(
            target.counts[bin_], state.mean[bin_], target.envelope[bin_]
        )
        total += value
    backpropagate_gradient(
        target.arrays, theta, state.stages, state.row_gradient, state.theta_gradient
    )
    for group in range(len(target.groups.member_starts) - 1):
        total += _evaluate_group(target.groups, group, theta, state.theta_gradient)
    for index in range(len(u)):
        u[index] += state.theta_gradient[target.free[index]] * state.transform_derivative[index]
        u[index] *= target.scale[index]
    _scale_along_axes(target.axes, target.eigen_scale, u, state.z)
    return total


@kernel
def _scale_along_axes(axes: Floats, eigen_scale: Floats, vector: Floats, out: Floats) -> None:
    """Set `out` to (I + axes' diag(eigen_scale) axes) vector."""
    copy_scaled(out, 1.0, vector)
    for axis in range(len(eigen_scale)):
        add_scaled(out, eigen_scale[axis] * compute_dot(axes[axis], vector), axes[axis])


@kernel
def _evaluate_parameter(
    u: float, transform: Floats, coefficients: Floats
) -> tuple[float, float, float, float]:
    """Return x(u), dx/du, the log prior plus the log Jacobian, and its derivative by u.

    x = bound + scale * (softplus(u) - softplus(u - span)), and the log prior is

        power ln x - rate x - inverse / x - precision (x - mean)^2 / 2
        - log_precision (ln x - log_mean)^2 / 2.
    """
    bound, scale, span = transform[0], transform[1], transform[2]
    x, dx_du, value, dvalue_du = u, 1.0, 0.0, 0.0
    if scale:
        near, near_derivative = _compute_softplus(u)
        far, far_derivative = _compute_softplus(u - span) if u - span > -40 else (0.0, 0.0)
        x, dx_du = bound + scale * (near - far), scale * (near_derivative - far_derivative)
        value, dvalue_du = u - near - far, 1 - near_derivative - far_derivative
    power = coefficients[0]
    rate = coefficients[1]
    inverse = coefficients[2]
    mean = coefficients[3]
    precision = coefficients[4]
    value -= rate * x + precision * (x - mean) * (x - mean) / 2
    dvalue_du -= (rate + precision * (x - mean)) * dx_du
    log_mean, log_precision = coefficients[5], coefficients[6]
    if power or log_precision:
        # x itself underflows in the long tail of a power law that is infinite at 0.
        in_tail = u < -40 and bound == 0
        log_x, dlog_x_du = (math.log(scale) + u, 1.0) if in_tail else (math.log(x), dx_du / x)
        value += power * log_x - log_precision * (log_x - log_mean) * (log_x - log_mean) / 2
        dvalue_du += (power - log_precision * (log_x - log_mean)) * dlog_x_du
    if inverse:
        value -= inverse / x
        dvalue_du += inverse * dx_du / (x * x)
    return x, dx_du, value, dvalue_du


@kernel
def _evaluate_group(groups: GroupArrays, group: int, theta: Floats, gradient: Floats) -> float:
    """Return the log prior of one group of backgrounds, and add its gradient to `gradient`.

    For n yields b with the sum S, and T = sum ln(b / S), it is

        (total_shape - n) ln S + ln sum exp(log_weights + (shapes - 1) T).
    """
    start, stop = groups.member_starts[group], groups.member_starts[group + 1]
    size, total_yield, log_fractions = stop - start, 0.0, 0.0
    for member in range(start, stop):
        value = groups.nominal_yields[member] * theta[groups.parameter_indices[member]]
        total_yield += value
        log_fractions += math.log(value)
    log_fractions -= size * math.log(total_yield)
    max_term, weight_sum, shape_sum = -math.inf, 0.0, 0.0
    for node in range(groups.node_starts[group], groups.node_starts[group + 1]):
        max_term = max(max_term, groups.log_weights[node] + groups.shapes[node] * log_fractions)
    for node in range(groups.node_starts[group], groups.node_starts[group + 1]):
        weight = math.exp(groups.log_weights[node] + groups.shapes[node] * log_fractions - max_term)
        weight_sum += weight
        shape_sum += weight * groups.shapes[node]
    mean_shape = shape_sum / weight_sum
    total_derivative = (groups.total_shape - size * mean_shape) / total_yield
    for member in range(start, stop):
        index = groups.parameter_indices[member]
        gradient[index] += (mean_shape - 1) / theta[index]
        gradient[index] += total_derivative * groups.nominal_yields[member]
    log_mixture = max_term + math.log(weight_sum) - log_fractions
    return float((groups.total_shape - size) * math.log(total_yield) + log_mixture)


@kernel
def _compute_softplus(w: float) -> tuple[float, float]:
    """Return ln(1 + e^w) and its derivative."""
    exponential = math.exp(-abs(w))
    return max(w, 0.0) + math.log1p(exponential), (1.0 if w > 0 else exponential) / (
        1 + exponential
    )


@kernel
def _evaluate_bin(count: float, mean: float, envelope: Floats) -> tuple[float, float]:
    """Return the `LikelihoodEnvelope` of one bin's ln(L / L_saturated), and its derivative.

    Below mean = threshold the value is the tangent minus curvature * (mean - threshold)^2 / 2.
    Where the value is below -log_tail_threshold, it decreases only logarithmically.
    """
    threshold, curvature, log_tail_threshold = envelope[0], envelope[1], envelope[2]
    deficit = min(mean - threshold, 0.0)
    value, derivative = count - mean - curvature * deficit * deficit / 2, -1 - curvature * deficit
    if count:
        clipped_mean = max(mean, threshold)
        value += count * (math.log(clipped_mean / count) + deficit / clipped_mean)
        derivative += count / clipped_mean
    if value < -log_tail_threshold:
        excess = (-value - log_tail_threshold) / LOG_TAIL_SCALE
        return -log_tail_threshold - LOG_TAIL_SCALE * math.log1p(excess), derivative / (1 + excess)
    return value, derivative


@entry_point
def fill_yields(
    arrays: ModelArrays, thetas: Matrix, stages: YieldStages, mean: Floats, out: Matrix
) -> None:
    """Set each row of `out` to the yields at that row of `thetas`."""
    for row in range(len(thetas)):
        compute_means(arrays, thetas[row], stages, mean)
        copy_scaled(out[row], 1.0, mean)


@entry_point
def fill_log_acceptance(counts: Floats, envelope: Matrix, yields: Matrix, out: Floats) -> None:
    """Set `out` to ln(likelihood / envelope) for each row of `yields`."""
    for row in range(len(yields)):
        out[row] = 0.0
        for bin_ in range(len(counts)):
            count, mean = counts[bin_], yields[row, bin_]
            exact = count - mean + (count * math.log(mean / count) if count else 0.0)
            out[row] += (
                exact - _evaluate_bin(count, mean, envelope[bin_])[0] if mean >= 0 else -math.inf
            )


# Native callers cannot pass tuples of arrays. Without reference counts such a tuple is a plain
# struct, so it is copied into a buffer, the handle, and read back from there.


_STATE = to_numba_type(ChainState)
_POINTER = numba.types.voidptr


def _cast_to_state_pointer(context: Any, builder: Any, handle: Any) -> Any:
    return builder.bitcast(handle, context.get_value_type(_STATE).as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def _load_state(_: Any, handle: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_cast_to_state_pointer(context, builder, arguments[0]))

    return _STATE(_POINTER), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def _store_state(_: Any, state: Any, handle: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[0], _cast_to_state_pointer(context, builder, arguments[1]))

    return numba.void(_STATE, _POINTER), generate_code


@entry_point
def _write_handle(state: ChainState, handle: Ints) -> None:
    _store_state(state, handle.ctypes.data)


def _evaluate_from_handle(handle: Any, vector: Any) -> float:
    state = _load_state(handle)
    for index in range(len(state.z)):
        state.z[index] = vector[index]
    value = evaluate_log_density(state)
    for index in range(len(state.z)):
        vector[index] = state.z[index]
    return value


load_native_callback = register_callback(
    _evaluate_from_handle, numba.float64(_POINTER, numba.types.CPointer(numba.float64))
)
"""Loads the C function `double f(void *handle, double *z)`, which replaces z by the gradient."""


def create_handle(state: ChainState) -> Ints:
    """Return the handle of `state` for the native callback. It is valid while `state` is alive."""
    handle = np.zeros(_count_words(state), np.int64)
    _write_handle(state, handle)
    return handle


def _count_words(value: Any) -> int:
    """Return an upper bound on the struct's size in 8-byte words: a 2-D array takes nine."""
    return sum(map(_count_words, value)) if isinstance(value, tuple) else 16
