"""Options derived from the keyword parameters of the function that a command calls."""

import inspect
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import Any

from hepmodels.api.methods import CALCULATORS, DEFAULTS
from hepmodels.errors import MissingExtraError, ModelError


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


KEYWORD_OPTIONS: dict[str, dict[str, Any]] = {
    "method": {"metavar": "NAME"},
    "methods": {"type": _parse_names, "metavar": "A,B", "help": "the methods, separated by commas"},
    "question": {"choices": list(DEFAULTS), "help": "the quantity to compute"},
    "value": {"type": float, "help": "the value of the parameter of interest to test"},
    "values": {"type": float, "nargs": "+", "metavar": "X", "help": "the values to evaluate"},
    "parameter": {"metavar": "NAME", "help": "the parameter to scan, such as a mass"},
    "local": {"metavar": "NAME", "help": f"for local significances: {', '.join(CALCULATORS)}"},
    "parameters": {
        "type": _parse_names,
        "metavar": "A,B",
        "help": "parameters, base names or groups",
    },
    "pois": {"type": _parse_names, "metavar": "A,B", "help": "the two parameters"},
    "null": {"type": float, "help": "the value of the parameter of interest without an excess"},
    "cl": {"type": float, "help": "the confidence level"},
    "expected": {"action": BooleanOptionalAction, "help": "the band; CLs has it by default"},
    "minos": {
        "type": _parse_names,
        "nargs": "?",
        "const": True,
        "metavar": "A,B",
        "help": "MINOS errors for these parameters, or for all",
    },
    "toys": {"type": int, "metavar": "N", "help": "the number of toy experiments"},
    "draws": {"type": int, "metavar": "N", "help": "the minimum number of draws per chain"},
    "chains": {"type": int, "metavar": "N", "help": "the number of Markov chains"},
    "precision": {
        "type": float,
        "help": "the relative Monte Carlo error at which toys or chains stop, such as 0.01",
    },
    "prefit": {"action": "store_true", "help": "use the pre-fit parameter values"},
    "per_bin": {"action": "store_true", "help": "list every bin instead of channel totals"},
    "seed": {"type": int, "help": "the random seed for toys and Markov chains"},
    "minimizer": {"choices": ["newton", "minuit"], "help": "minuit is a slow cross-check"},
}


def add_keyword_options(
    parser: ArgumentParser, function: Callable[..., Any], methods: Collection[str]
) -> None:
    for name, parameter in inspect.signature(function).parameters.items():
        if name in KEYWORD_OPTIONS:
            settings, default = dict(KEYWORD_OPTIONS[name]), parameter.default
            if name == "method":
                settings["help"] = f"one of {', '.join(methods)}"
            if default is parameter.empty:
                settings["required"] = True
            elif isinstance(default, str | int | float) and not isinstance(default, bool):
                settings["help"] += f" (default: {default})"
            flags = (
                ["--methods", "--method"] if name == "methods" else [f"--{name.replace('_', '-')}"]
            )
            parser.add_argument(*flags, **settings)


def get_keyword_arguments(args: Namespace) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(args).items()
        if name in KEYWORD_OPTIONS and value is not None
    }


def add_run_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("long runs")
    group.add_argument("--checkpoint", metavar="FILE", help="resume from this file, if it exists")
    workers = group.add_mutually_exclusive_group()
    workers.add_argument("--jobs", type=int, metavar="N", help="run in N worker processes")
    workers.add_argument("--dask", metavar="ADDRESS", help="run on this Dask scheduler's workers")


@contextmanager
def open_run_options(args: Namespace, function: Callable[..., Any]) -> Iterator[dict[str, Any]]:
    """Yield the `executor` and `checkpoint` keyword arguments that `args` requests."""
    accepted = inspect.signature(function).parameters
    for flag, name in (("checkpoint", "checkpoint"), ("jobs", "executor"), ("dask", "executor")):
        if getattr(args, flag, None) is not None and name not in accepted:
            raise ModelError(f"{args.command.name} takes --{flag} only for a grid")
    keywords = {"checkpoint": args.checkpoint} if getattr(args, "checkpoint", None) else {}
    if getattr(args, "dask", None) is not None:
        with _create_dask_client(args.dask) as client:
            yield {**keywords, "executor": client}
    elif getattr(args, "jobs", None) is not None:
        if args.jobs < 1:
            raise ModelError(f"--jobs must be 1 or more, not {args.jobs}")
        with futures.ProcessPoolExecutor(args.jobs) as pool:
            yield {**keywords, "executor": pool}
    else:
        yield keywords


def _create_dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise MissingExtraError("--dask needs Dask: pip install 'hepmodels[dask]'") from None
    try:
        return Client(address)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot connect to a Dask scheduler at {address}: {error}") from None
