"""The short names of methods, and the default methods of each quantity."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from operator import is_
from typing import Any, NamedTuple

from hepmodels.bayesian.method import Bayes
from hepmodels.errors import ModelError, build_name_error
from hepmodels.frequentist.calculators.asymptotic import Asymptotic
from hepmodels.frequentist.calculators.auto import Auto
from hepmodels.frequentist.calculators.base import Calculator
from hepmodels.frequentist.calculators.empirical.exact import Exact
from hepmodels.frequentist.calculators.empirical.hybrid import Hybrid
from hepmodels.frequentist.calculators.empirical.toys import Toys
from hepmodels.frequentist.calculators.rstar.calculator import RStar
from hepmodels.frequentist.calculators.single_bin.count_tails import MidP
from hepmodels.frequentist.constructions import CLs, Construction, FeldmanCousins, Neyman
from hepmodels.inference.method import Method

METHODS: Mapping[str, Method] = {
    "cls": CLs(Auto()),
    "cls-asymptotic": CLs(Asymptotic()),
    "cls-exact": CLs(Exact()),
    "cls-toys": CLs(Toys()),
    "cls-hybrid": CLs(Hybrid()),
    "classical": Neyman(Exact()),
    "classical-toys": Neyman(Toys()),
    "profile": Neyman(Asymptotic()),
    "rstar": Neyman(RStar()),
    "mid-p": Neyman(MidP()),
    "hybrid": Neyman(Hybrid()),
    "fc": FeldmanCousins(Auto()),
    "fc-exact": FeldmanCousins(Exact()),
    "fc-toys": FeldmanCousins(Toys()),
    "fc-hybrid": FeldmanCousins(Hybrid()),
    "bayes": Bayes(),
    "bayes-exact": Bayes(using="exact"),
    "bayes-mcmc": Bayes(using="mcmc"),
}

CALCULATORS: Mapping[str, Calculator] = {
    "auto": Auto(),
    "asymptotic": Asymptotic(),
    "rstar": RStar(),
    "mid-p": MidP(),
    "hybrid": Hybrid(),
    "exact": Exact(),
    "toys": Toys(),
}


class Defaults(NamedTuple):
    """A quantity's default confidence level, and the methods to compare, with the default first."""

    cl: float
    methods: tuple[str, ...]


DEFAULTS = {
    "limit": Defaults(0.95, ("cls", "cls-asymptotic", "profile", "rstar", "bayes")),
    "interval": Defaults(0.6827, ("fc", "profile", "rstar", "bayes")),
    "significance": Defaults(0.95, ("auto", "asymptotic", "rstar")),
}


def get_defaults(question: str) -> Defaults:
    if question not in DEFAULTS:
        raise build_name_error("question", question, DEFAULTS)
    return DEFAULTS[question]


def resolve_methods(question: str, methods: Any, precision: float | None = None) -> dict[str, Any]:
    """Resolve one or several methods to objects, keyed by their names."""
    is_collection = isinstance(methods, Iterable) and not isinstance(methods, str)
    resolve = as_calculator if question == "significance" else as_method
    resolved = {
        get_method_name(method): resolve(method)
        for method in (methods if is_collection else [methods])
    }
    if not resolved:
        raise ModelError("'methods' must contain at least one method")
    return dict(zip(resolved, apply_precision(precision, *resolved.values()), strict=True))


def as_method(method: str | Method) -> Method:
    """Resolve a name to a method for limits and intervals."""
    if isinstance(method, Method):
        return method
    if isinstance(method, float):
        raise ModelError(f"{method} is not a method; give a confidence level as cl={method}")
    if isinstance(method, Calculator):
        raise ModelError(
            f"{method!r} only gives p-values; put it in a construction: CLs({method!r})"
        )
    return _look_up_name(method, METHODS, "method for limits and intervals")


def as_bayes(method: str | Method, reason: str) -> Bayes:
    """Resolve `method` to a `Bayes` object, or raise ModelError with its name and `reason`."""
    if not isinstance(resolved := as_method(method), Bayes):
        raise ModelError(f"{get_method_name(method)!r} {reason}")
    return resolved


def as_calculator(method: str | Calculator) -> Calculator:
    """Resolve a name to a calculator for significances."""
    if isinstance(method, Calculator):
        return method
    return _look_up_name(method, CALCULATORS, "method for significances")


def replace_precision(method: Any, precision: float | None) -> Any:
    """Return the method or calculator with `precision`, or unchanged if it has no such field."""
    if precision is not None and isinstance(method, Construction):
        source = replace_precision(method.source, precision)
        return method if source is method.source else replace(method, source=source)
    if precision is None or not hasattr(method, "precision"):
        return method
    return replace(method, precision=precision)


def apply_precision(precision: float | None, *methods: Any) -> list[Any]:
    """Set `precision` in the `methods` that have one, and raise ModelError if none has."""
    updated = [replace_precision(method, precision) for method in methods]
    if precision is not None and all(map(is_, updated, methods, strict=True)):
        names = " or ".join(repr(get_method_name(method)) for method in methods)
        raise ModelError(f"'precision' does not apply to {names}, which has no Monte Carlo error")
    return updated


def with_precision(
    method: Any, precision: float | None, resolve: Callable[[Any], Any] = as_method
) -> Any:
    """Return `method` as given if `precision` is None, and else its object with `precision`."""
    return method if precision is None else apply_precision(precision, resolve(method))[0]


def get_method_name(method: Any) -> str:
    """Return a method's short name, or its repr if it has non-default settings."""
    if isinstance(method, str):
        return method.lower()
    names = (
        name for name, candidate in [*METHODS.items(), *CALCULATORS.items()] if candidate == method
    )
    return next(names, repr(method))


def _look_up_name[Named](name: object, registry: Mapping[str, Named], kind: str) -> Named:
    if isinstance(name, str) and name.lower() in registry:
        return registry[name.lower()]
    raise build_name_error(kind, name, registry)
