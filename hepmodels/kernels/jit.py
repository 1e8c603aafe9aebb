"""Decorators that compile the kernels with Numba."""

import contextlib
import zlib
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np

from hepmodels.kernels.compilation import register_compiler

# Kernels allocate nothing, so they need no reference counts (_nrt), which would otherwise
# dominate both the compile time and small fits. Full fastmath would undo the guards against
# cancellation and NaN; fused multiply-adds are safe.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False, "nogil": True}

# Numba's cache watches only the file of the cached function, and not those of its callees.
_SOURCE_CHECKSUM = zlib.crc32(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other kernels call.

    Pass it constants as NumPy scalars: Numba compiles it again for each Python literal.
    """
    compiled = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    return cast(F, compiled)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Inline a kernel, to save a call in an inner loop or a second optimisation of its callees."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))


def entry_point[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, for its annotated types, and cache it on disk.

    Calls are not type-checked, since Numba takes longer to do that than a small fit takes. Callers
    must pass exactly the annotated types, and C-contiguous arrays.
    """
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    dispatcher = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No directory is writable: compile in each process.
        dispatcher.enable_caching()

    def compile_function() -> Any:
        signature = build_signature(function)
        try:
            return dispatcher.compile(signature)
        except OSError:  # The cache write failed. The dispatcher keeps the machine code.
            return dispatcher.compile(signature)

    is_cached = dispatcher.stats.cache_path is not None
    load_machine_code = register_compiler(function, compile_function, is_cached=is_cached)

    @wraps(function)
    def call_machine_code(*arguments: Any) -> Any:
        return load_machine_code()(*arguments)

    return cast(F, call_machine_code)


def register_callback(function: Callable[..., Any], signature: Any) -> Callable[[], Any]:
    """Return the loader of a cached function that native code calls at its `address`."""
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    try:
        numba.njit(cache=True)(function)
        is_cached = True
    except RuntimeError:  # No directory is writable.
        is_cached = False

    def compile_function() -> Any:
        try:
            return numba.cfunc(signature, cache=is_cached, **_OPTIONS)(function)
        except OSError:  # The cache write failed.
            return numba.cfunc(signature, **_OPTIONS)(function)

    return register_compiler(function, compile_function, is_cached=is_cached)


def build_signature(annotated: Any) -> tuple[Any, ...]:
    """Return the Numba types of a function's parameters, or of a named tuple's fields."""
    hints = get_type_hints(annotated, include_extras=True)
    return tuple(to_numba_type(hint) for name, hint in hints.items() if name != "return")


def to_numba_type(hint: Any, dimension_count: int = 1) -> Any:
    """Convert an annotation. `Annotated[NDArray[...], 2]` is an array of two dimensions."""
    if get_origin(hint) is Annotated:
        return to_numba_type(*get_args(hint))
    if get_args(hint):
        return numba.types.Array(numba.from_dtype(np.dtype(*get_args(hint))), dimension_count, "C")
    if issubclass(hint, tuple):
        return numba.types.BaseTuple.from_types(build_signature(hint), hint)
    return numba.typeof(hint())
