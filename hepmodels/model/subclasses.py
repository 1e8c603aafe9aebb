"""Converts instances of user subclasses to the built-in declarations.

The back ends, closed forms and file writers dispatch on the exact type, and never call the
methods of a declaration. A model therefore holds instances of built-in types only.
"""

import inspect
from collections.abc import Collection
from typing import Any

from hepmodels.errors import ModelError


def convert_to_builtin(instance: Any, builtin_types: Collection[type]) -> Any:
    """Convert `instance` to the equivalent instance of one of `builtin_types`.

    A subclass may add attributes, defaults and a constructor. Overriding anything else raises a
    ModelError.
    """
    subclass = type(instance)
    if subclass in builtin_types:
        return instance
    bases = [base for base in subclass.__mro__ if base in builtin_types]
    if len(bases) != 1:
        names = ", ".join(sorted(builtin.__name__ for builtin in builtin_types))
        raise ModelError(f"{subclass.__name__} must be a subclass of exactly one of {names}")
    (base,) = bases
    arguments = inspect.signature(base).parameters
    for name in dir(base):
        if name.startswith("__") or name in arguments:
            continue
        if inspect.getattr_static(subclass, name) is not inspect.getattr_static(base, name):
            raise ModelError(
                f"{subclass.__name__} overrides {base.__name__}.{name}, which the compiled "
                "likelihood does not call; use a Formula for a custom factor, or a PyMC "
                "distribution for a custom prior"
            )
    return base(**{name: getattr(instance, name) for name in arguments})
