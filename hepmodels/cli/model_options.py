"""The options that load and edit a command's model, or its grid of models."""

import math
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import fields
from functools import partial
from typing import Any

from hepmodels.cli.outputs import check_inputs_preserved
from hepmodels.errors import ModelError, error_context
from hepmodels.formats.file_io import parse_number
from hepmodels.formats.grid_points import Point
from hepmodels.formats.registry import FORMATS, load
from hepmodels.formats.signal_grid import is_grid, load_grid
from hepmodels.model.model import Model
from hepmodels.model.priors import PRIOR_TYPES, as_prior

_MODEL_EDIT_OPTIONS = ("fix", "free", "bounds", "prior", "asimov")


def add_model_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help=f"a {' or a '.join(file_format.name for file_format in FORMATS)}; several datacards "
        "may each be LABEL=FILE; - is standard input",
    )
    add = parser.add_argument_group("reading").add_argument
    add("--patch", action="append", metavar="FILE", help="a JSON patch or patchset; may repeat")
    add("--point", metavar="NAME", help="the patch to take from a patchset")
    add("--measurement", metavar="NAME", help="of a workspace (default: its first)")
    add("--mass", type=float, help="the value of $MASS in a datacard")
    add(
        "--signal",
        **_build_pair_option("PROCESS=POI"),
        help="a POI for the processes that match; may repeat",
    )
    add = parser.add_argument_group("changing the model (all but --poi may repeat)").add_argument
    add("--poi", metavar="NAME", help="the parameter of interest; all others are profiled")
    add("--fix", **_build_pair_option("NAME[=VALUE]"), help="fix a parameter or a group")
    add("--free", action="append", default=[], metavar="NAME", help="free a fixed parameter")
    add("--bounds", **_build_pair_option("NAME=LOW,HIGH"), help="omit an end to leave it unbounded")
    add(
        "--prior",
        **_build_pair_option("NAME=KIND[:A,B]"),
        help=f"as in mu=uniform:0,10; {', '.join(PRIOR_TYPES)}",
    )
    add(
        "--asimov",
        **_build_pair_option("NAME=VALUE"),
        help="replace all data by their means at this value",
    )


def add_grid_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "grids",
        "These print CSV, a row for each point, which --output also saves as .csv. So does a FILE "
        "that is a .csv table of counting experiments, or a directory or tar archive of "
        "workspaces with their patches.",
    ).add_argument
    add("--patches", nargs="+", metavar="FILE", help="each patch, in patchsets too, is a point")
    add("--masses", nargs="+", type=float, metavar="MASS", help="each $MASS is a point")
    add("--table", action="store_true", help="FILE is a CSV table, whatever its name")
    add("--label", action="append", metavar="COLUMN", help="a column to copy to the output")


def _build_pair_option(metavar: str) -> dict[str, Any]:
    def parse_pair(text: str) -> tuple[str, str]:
        name, separator, value = text.partition("=")
        if not name or not (value or ("[=" in metavar and not separator)):
            raise ArgumentTypeError(f"write {metavar}, not {text!r}")
        return name, value

    return {"action": "append", "type": parse_pair, "default": [], "metavar": metavar}


def read_model(args: Namespace) -> Model:
    if is_grid(args.files[0]):
        raise ModelError(
            f"{args.files[0]}: contains a grid, but {args.command.name} takes one model"
        )
    model = load(
        _parse_paths(args.files),
        args.patch,
        point=args.point,
        measurement=args.measurement,
        mass=args.mass,
        signals=dict(args.signal) or None,
        poi=args.poi,
    )
    check_inputs_preserved(args)
    return _apply_model_edits(model, args)


def is_grid_requested(args: Namespace) -> bool:
    return any([args.patches, args.masses, args.table, args.label, is_grid(args.files[0])])


def read_points(args: Namespace) -> list[Point]:
    for name in ("patch", "point", "mass"):
        if getattr(args, name) is not None:
            raise ModelError(f"--{name} is for one model; a grid takes --patches or --masses")
    points = load_grid(
        _parse_paths(args.files),
        args.patches,
        masses=args.masses,
        measurement=args.measurement,
        signals=dict(args.signal) or None,
        poi=args.poi,
        labels=args.label or (),
    )
    check_inputs_preserved(args)
    if any(getattr(args, name) for name in _MODEL_EDIT_OPTIONS):
        return [point.changed(partial(_apply_model_edits, args=args)) for point in points]
    return points


def _parse_paths(files: list[str]) -> str | dict[str, str]:
    paths: dict[str, str] = {}
    for number, file in enumerate(files, start=1):
        label, separator, path = file.partition("=")
        if not separator or not label.isidentifier() or os.path.lexists(file):
            label, path = f"ch{number}", file
        if label in paths:
            raise ModelError(f"the label {label!r} is given twice")
        paths[label] = path
    return files[0] if paths == {"ch1": files[0]} else paths


def _apply_model_edits(model: Model, args: Namespace) -> Model:
    for name, text in args.bounds:
        with error_context("--bounds"):
            model = _apply_bounds(model, name, text)
    with error_context("--free"):
        model = model.with_parameters({name: {"fixed": False} for name in args.free})
    for name, text in args.fix:
        with error_context("--fix"):
            value = {"init": parse_number(text, "the value")} if text else {}
            model = model.with_parameters({name: {"fixed": True, **value}})
    for name, text in args.prior:
        with error_context("--prior"):
            model = model.with_priors({name: _parse_prior(text)})
    if args.asimov:
        with error_context("--asimov"):
            model = model.asimov({name: parse_number(text, name) for name, text in args.asimov})
    return model


def _apply_bounds(model: Model, name: str, text: str) -> Model:
    """Set the bounds of `name`, and clip the initial value of a free parameter to them."""
    if text.count(",") != 1:
        raise ModelError(f"write {name}=LOW,HIGH")
    lower, upper = (
        parse_number(bound, "each bound") if bound else default
        for bound, default in zip(text.split(","), (-math.inf, math.inf), strict=True)
    )
    settings = {}
    for parameter in map(model.parameters.__getitem__, model.names_of(name)):
        init = parameter.init if parameter.fixed else min(max(parameter.init, lower), upper)
        settings[parameter.name] = {"bounds": (lower, upper), "init": init}
    return model.with_parameters(settings)


def _parse_prior(text: str) -> Any:
    kind, _, numbers = text.partition(":")
    if kind not in PRIOR_TYPES:
        return as_prior(kind)
    names = [field.name for field in fields(PRIOR_TYPES[kind])]
    values = [
        parse_number(number, "each prior parameter") for number in numbers.split(",") if numbers
    ]
    if len(values) != len(names):
        raise ModelError(f"write {kind}{':' * bool(names)}{','.join(names).upper()}")
    return PRIOR_TYPES[kind](*values)
