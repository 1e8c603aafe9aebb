"""Markov chain Monte Carlo.

PyMC, nutpie and ArviZ take seconds to import, so other packages import only this module, and
the first access to an attribute such as `mcmc.sampler` imports that submodule.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hepmodels.bayesian.mcmc import convergence, datatree, estimators, sampler

__all__ = ["convergence", "datatree", "estimators", "sampler"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
