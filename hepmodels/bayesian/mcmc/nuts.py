"""One NUTS chain: nutpie samples a PyMC model that wraps the kernel in a PyTensor Op."""

import math
import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba.extending import intrinsic
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

from hepmodels.bayesian.modes import MAX_MODE_COUNT
from hepmodels.bayesian.pymc import yield_graph
from hepmodels.errors import ConvergenceError
from hepmodels.kernels.log_density import (
    TargetDensity,
    allocate_state,
    create_handle,
    load_native_callback,
)
from hepmodels.model.priors import PyMCPrior
from hepmodels.utils.typing import Floats

STATISTIC_NAMES = {
    "diverging": "diverging",
    "energy": "energy",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}
"""Maps nutpie's name of each stored sampler statistic to ArviZ's."""

_compile_lock = threading.Lock()


class ChainTask(NamedTuple):
    """The input of one chain, with a target for each component of a `Superposition`.

    `pymc_priors` pairs each PyMC prior with whether its parameter has a softplus transform.
    `model_data` has the data of the model of `compile_model`, by name.
    """

    targets: list[TargetDensity]
    pymc_priors: tuple[tuple[PyMCPrior, bool], ...]
    model_data: dict[str, Floats]
    settings: dict[str, Any]


class LogDensity(Op):  # type: ignore[misc]
    """The kernel's log density and gradient at z. `call` is (function address, state handle)."""

    __props__ = ()

    def make_node(self, z: Any, call: Any) -> Any:
        return Apply(self, [z, call], [pt.dscalar(), z.type()])

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True, True], [False, False]]

    def perform(self, *_: Any) -> None:
        raise NotImplementedError("this Op runs in Numba mode only")

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[1], DisconnectedType()()]


class ComponentLogDensities(LogDensity):
    """ln q_k of each component of a `Superposition`, and the gradients.

    `call` has the function address, followed by the state handle of each component. The third
    input is the table of `Superposition.build_weight_table`.
    """

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, inputs, [pt.dvector(), pt.dmatrix()])

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True, True]] + [[False, False]] * 2

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        gradient = (cotangents[0][:, None] * outputs[1]).sum(axis=0)
        return [gradient, *(DisconnectedType()() for _ in inputs[1:])]


@intrinsic  # type: ignore[untyped-decorator]
def _call_address(_: Any, function: Any, handle: Any, vector: Any) -> Any:
    from llvmlite import ir

    def generate_code(context: Any, builder: Any, _: Any, addresses: Any) -> Any:
        pointer = context.get_value_type(numba.types.voidptr)
        function_type = ir.FunctionType(ir.DoubleType(), [pointer] * 2).as_pointer()
        arguments = [builder.inttoptr(address, pointer) for address in addresses[1:]]
        return builder.call(builder.inttoptr(addresses[0], function_type), arguments)

    return numba.float64(*[numba.intp] * 3), generate_code


@register_funcify_default_op_cache_key(LogDensity)  # type: ignore[untyped-decorator]
def _funcify_log_density(op: Any, node: Any, **_: Any) -> Any:
    def evaluate_log_density(z: Any, call: Any) -> Any:
        vector = z.copy()
        return np.asarray(_call_address(call[0], call[1], vector.ctypes.data)), vector

    return numba.njit(evaluate_log_density)


@register_funcify_default_op_cache_key(ComponentLogDensities)  # type: ignore[untyped-decorator]
def _funcify_component_log_densities(op: Any, node: Any, **_: Any) -> Any:
    def evaluate_components(z: Any, call: Any, table: Any) -> Any:
        count, size = len(table), len(z)
        values, gradients, logits = np.empty(count), np.empty((count, size)), np.empty(count)
        for k in range(count):
            gradient, peak, total = gradients[k], -math.inf, 0.0
            for i in range(size):
                gradient[i] = z[i]
            values[k] = _call_address(call[0], call[k + 1], gradient.ctypes.data)
            for j in range(count):
                logits[j] = table[k, j, size]
                for i in range(size):
                    logits[j] += table[k, j, i] * z[i]
                peak = max(peak, logits[j])
            for j in range(count):
                total += math.exp(logits[j] - peak) if logits[j] > peak - 40 else 0.0
            log_total = peak + math.log(total)
            values[k] += logits[k] - log_total + table[k, k, size + 1]
            for j in range(count):
                if logits[j] > peak - 40:
                    fraction = math.exp(logits[j] - log_total)
                    for i in range(size):
                        gradient[i] += fraction * (table[k, k, i] - table[k, j, i])
            if not math.isfinite(values[k]):  # An overflow must not invalidate the sum over k.
                values[k], gradient[:] = -1e300, 0.0
        return values, gradients

    return numba.njit(evaluate_components), 1  # Increment to invalidate PyTensor's cache.


@lru_cache(maxsize=32)
def compile_model(
    size: int, pymc_priors: tuple[tuple[PyMCPrior, bool], ...], is_multimodal: bool = False
) -> Any:
    """Compile the nutpie model of `size` free parameters, for any number of components.

    The data "prior0", "prior1", ... have a row for each component: du / dz and the center of that
    prior's parameter, and its softplus transform.
    """

    def declare_data(name: str, ndim: int, dtype: type = float) -> Any:
        return pytensor.shared(np.zeros((2,) * ndim, dtype), name)  # pm.Data casts to int32.

    with pm.Model(model=None, check_bounds=False) as model:
        z, call = pm.Flat("z", shape=size), declare_data("call", 1, np.int64)
        if is_multimodal:
            log_density = ComponentLogDensities()(z, call, declare_data("weights", 3))[0]
        else:
            log_density = LogDensity()(z, call)[0]
        for index, (prior, is_transformed) in enumerate(pymc_priors):
            rows = declare_data(f"prior{index}", 2)
            x = rows[:, size] + (rows[:, :size] * z).sum(axis=1)
            if is_transformed:
                x, _ = yield_graph.apply_softplus(x, *(rows[:, size + i] for i in (1, 2, 3)))
            log_density += pm.logp(prior.distribution, x)
        if is_multimodal:
            # nutpie fixes the shape of each stored variable at compilation.
            padded = pt.zeros(MAX_MODE_COUNT)[: call.size - 1].set(log_density)
            pm.Deterministic("components", padded)
            log_density = pt.logsumexp(log_density)
        pm.Potential("posterior", log_density)
    return nutpie.compile_pymc_model(model)


def run_chain(task: ChainTask) -> dict[str, Any]:
    """Sample one chain. Return the draws "z", their component "labels", and the statistics."""
    size, is_multimodal = len(task.targets[0].free), len(task.targets) > 1
    with _compile_lock:
        address = load_native_callback().address
        model = compile_model(size, task.pymc_priors, is_multimodal)
    states = [*map(allocate_state, task.targets)]
    handles = [*map(create_handle, states)]
    call = [address, *(handle.ctypes.data for handle in handles)]
    model = model.with_data(call=call, **task.model_data)
    try:
        trace = nutpie.sample(
            model, chains=1, cores=1, progress_bar=False, save_warmup=False, **task.settings
        )
    except RuntimeError as error:
        raise ConvergenceError(f"the sampler failed: {str(error).splitlines()[0]}") from error
    z = trace.posterior["z"].to_numpy()[0]
    if len(z) < task.settings["draws"]:
        raise KeyboardInterrupt  # nutpie catches the interrupt and returns a partial chain.
    labels = np.zeros(len(z), int)
    if is_multimodal:
        log_terms = trace.posterior["components"].to_numpy()[0, :, : len(states)]
        noise = np.random.default_rng(task.settings["seed"]).gumbel(size=log_terms.shape)
        labels = (log_terms + noise).argmax(axis=1)
    return {"z": z, "labels": labels} | {
        arviz_name: trace.sample_stats[nutpie_name].to_numpy()[0]
        for nutpie_name, arviz_name in STATISTIC_NAMES.items()
    }
