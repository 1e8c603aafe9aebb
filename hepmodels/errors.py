"""Exception types, and helpers that build their messages."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any


class HepModelsError(Exception):
    """Base class of the exceptions that hepmodels raises.

    Examples
    --------
    >>> import hepmodels as hm
    >>> issubclass(hm.ConvergenceError, hm.HepModelsError)
    True
    """


class ModelError(HepModelsError, ValueError):
    """A declaration, a file or an argument is invalid.

    It is also a `ValueError`. The message starts with the location of the invalid entry.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.Counting(observed=3, background=1).fix(nu=0)
    Traceback (most recent call last):
    hepmodels.errors.ModelError: no parameter 'nu'; did you mean 'mu'?
    """


class MethodError(ModelError):
    """The method is not valid for this model.

    It is a subclass of `ModelError`. The message suggests a method that applies.

    Examples
    --------
    >>> import hepmodels as hm
    >>> try:
    ...     hm.upper_limit(hm.Binned([3, 4], [1, 2], [2, 3]), "mid-p")
    ... except hm.MethodError:
    ...     print("not applicable")
    not applicable
    """


class FileError(ModelError):
    """A file or a checkpoint cannot be read or written.

    It is a subclass of `ModelError`, which itself is raised if the content of a file is invalid.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.load("absent.toml")
    Traceback (most recent call last):
    hepmodels.errors.FileError: absent.toml: cannot be read: No such file or directory
    """


class MissingExtraError(ModelError):
    """An optional dependency is not installed.

    It is a subclass of `ModelError`. The message gives the command that installs the extra.

    Examples
    --------
    >>> import hepmodels as hm
    >>> issubclass(hm.MissingExtraError, hm.ModelError)
    True
    """


class ConvergenceError(HepModelsError, RuntimeError):
    """A fit, a root search or a Markov chain did not converge, so there is no result.

    It is also a `RuntimeError`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> issubclass(hm.ConvergenceError, RuntimeError)
    True
    """


CalculationError = MethodError | ConvergenceError
"""The errors after which a comparison or a report continues with its other calculations."""


def call_or_return_error[T](
    function: Callable[..., T], *args: Any, **kwargs: Any
) -> T | CalculationError:
    """Call `function`, and return its result or the `CalculationError` that it raises."""
    try:
        return function(*args, **kwargs)
    except (MethodError, ConvergenceError) as error:
        return error


def collect_results[T](
    compute_result: Callable[[str], T], names: Iterable[str], *, allow_empty: bool = False
) -> tuple[dict[str, T], dict[str, str]]:
    """Return the results by name, and the error message of each name that has no result.

    If there is no result at all, raise the first error unless `allow_empty`.
    """
    outcomes = {name: call_or_return_error(compute_result, name) for name in names}
    errors = {name: item for name, item in outcomes.items() if isinstance(item, CalculationError)}
    results = {
        name: item for name, item in outcomes.items() if not isinstance(item, CalculationError)
    }
    if not (results or allow_empty):
        raise next(iter(errors.values()))
    return results, {name: str(error) for name, error in errors.items()}


def build_name_error(kind: str, name: object, choices: Iterable[str]) -> ModelError:
    """Build the error for an unknown `name`, with the closest of `choices` or the first 12."""
    by_lowercase = {candidate.lower(): candidate for candidate in choices}
    if matches := get_close_matches(str(name).lower(), by_lowercase, n=1, cutoff=0.5):
        return ModelError(f"no {kind} {name!r}; did you mean {by_lowercase[matches[0]]!r}?")
    listing = ", ".join(map(repr, list(by_lowercase.values())[:12]))
    ellipsis = ", ..." if len(by_lowercase) > 12 else ""
    return ModelError(f"no {kind} {name!r}; the choices are {listing or 'none'}{ellipsis}")


class error_context:
    """Prefixes `location`, such as "channel 'SR'", to the message of a ModelError in the block."""

    def __init__(self, location: str) -> None:
        self.location = location

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ModelError):
            separator = (
                ", " if str(error).startswith(("channel '", "sample '", "modifier '")) else ": "
            )
            raise type(error)(f"{self.location}{separator}{error}") from None
