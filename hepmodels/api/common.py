"""Validation of the model and of the common options, and provenance."""

from os import PathLike
from typing import Any

from hepmodels.api.methods import get_method_name
from hepmodels.errors import ModelError
from hepmodels.inference.context import InferenceContext
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.numerics.rounding import MAX_COUNT, check_max_count
from hepmodels.results.base import Provenance, Result
from hepmodels.utils.checkpoint_store import SharedCheckpoint
from hepmodels.utils.parallel import RunOptions
from hepmodels.version import __version__

Checkpoint = str | PathLike[str] | None


def validate_model(model: object, poi: str | None = None) -> Model:
    if not isinstance(model, Model):
        hint = "; read a file with hepmodels.load" * isinstance(model, str | PathLike)
        raise ModelError(f"expected a Model, not {type(model).__name__}{hint}")
    for channel in model.channels:
        if max(channel.observed.tolist()) > MAX_COUNT:  # Faster than NumPy for a few bins.
            check_max_count(f"an observed count of channel {channel.name!r}", channel.observed)
    return model if poi is None else model.with_poi(poi)


def build_context(
    model: object,
    poi: str | None,
    minimizer: Minimizer,
    seed: int = 0,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> InferenceContext:
    """Validate the model and the common options, and bundle them for the layers below."""
    run_options = RunOptions(seed, executor, checkpoint)
    return InferenceContext(validate_model(model, poi), minimizer, run_options)


def share_checkpoint(checkpoint: Checkpoint, model: Model, *settings: object) -> Checkpoint:
    """Return a checkpoint that the parts of the calculation with `settings` can all use."""
    if isinstance(checkpoint, SharedCheckpoint) or not isinstance(checkpoint, str | PathLike):
        return checkpoint  # `RunOptions` rejects anything but None.
    return SharedCheckpoint(checkpoint, repr((model.digest, settings, __version__)))


def attach_provenance[AnyResult: Result](
    result: AnyResult, model: Model | str, **settings: Any
) -> AnyResult:
    """Return `result` with a record of the model, or its digest, and of `settings`."""
    return result._with_fields(provenance=Provenance(model, settings))


def attach_context_provenance[AnyResult: Result](
    result: AnyResult, context: InferenceContext, method: Any, **settings: Any
) -> AnyResult:
    common = {
        "method": get_method_name(method),
        "seed": context.run_options.seed,
        "minimizer": context.minimizer,
    }
    return attach_provenance(result, context.model, **common, **settings)
