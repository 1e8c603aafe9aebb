"""The subcommands. One that calls a library function is a single entry of `COMMANDS`."""

import inspect
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import hepmodels as hm
from hepmodels.api.diagnostics import GOODNESS_METHODS
from hepmodels.api.grid import INFERENCE_FUNCTIONS
from hepmodels.api.methods import CALCULATORS, DEFAULTS, METHODS
from hepmodels.cli import model_options, options
from hepmodels.cli.outputs import check_output
from hepmodels.cli.posterior import format_summary, summarize_posterior
from hepmodels.errors import ModelError
from hepmodels.formats.file_io import format_json, replace_atomically
from hepmodels.formats.registry import get_writer, get_writers
from hepmodels.results.base import to_jsonable

DEFAULT_REPORT_PATH = "report.html"


class CommandOutput(NamedTuple):
    """The text for standard output, and for standard error if the command fails."""

    text: str
    error_message: str = ""


@dataclass(frozen=True)
class Command:
    """Base class of the subcommands."""

    name: str
    summary: str

    def add_options(self, parser: ArgumentParser) -> None:
        model_options.add_model_options(parser)

    def run_command(self, args: Namespace) -> CommandOutput:
        raise NotImplementedError


@dataclass(frozen=True)
class InferenceCommand(Command):
    """A subcommand that calls `function(model, ...)` and prints the result.

    Its options are derived from the signature of `function`. `methods` are the names that --help
    lists for --method.
    """

    function: Callable[..., Any]
    methods: Collection[str] = tuple(METHODS)

    @property
    def suffixes(self) -> Collection[str]:
        """The file suffixes that --output accepts."""
        return get_writers(inspect.signature(self.function).return_annotation)

    def add_options(self, parser: ArgumentParser) -> None:
        options.add_keyword_options(parser, self.function, self.methods)
        parser.add_argument("--json", action="store_true", help="print the result as JSON")
        suffixes = ", ".join(self.suffixes)
        parser.add_argument("-o", "--output", metavar="FILE", help=f"save the result ({suffixes})")
        super().add_options(parser)
        if self.name in INFERENCE_FUNCTIONS:
            model_options.add_grid_options(parser)
        if (
            self.name in INFERENCE_FUNCTIONS
            or "executor" in inspect.signature(self.function).parameters
        ):
            options.add_run_options(parser)

    def run_command(self, args: Namespace) -> CommandOutput:
        is_grid = self.name in INFERENCE_FUNCTIONS and model_options.is_grid_requested(args)
        check_output(args, get_writers(hm.Grid) if is_grid else self.suffixes)
        result = self._compute_grid(args) if is_grid else self._compute_result(args)
        if args.output:
            hm.save(result, args.output)
        suffix = ".json" if args.json else ".csv" if is_grid and not args.output else None
        text = get_writer(type(result), suffix)(result) if suffix else repr(result)
        return CommandOutput(text, _format_failures(result) if is_grid else "")

    def _compute_result(self, args: Namespace) -> Any:
        model = model_options.read_model(args)
        with options.open_run_options(args, self.function) as keywords:
            return self.function(model, **options.get_keyword_arguments(args), **keywords)

    def _compute_grid(self, args: Namespace) -> hm.Grid:
        points, settings = model_options.read_points(args), options.get_keyword_arguments(args)
        if "question" in settings:
            settings.setdefault("methods", DEFAULTS[settings["question"]].methods)
        with options.open_run_options(args, hm.grid) as keywords:
            return hm.grid(points, **{"question": self.name, **settings, **keywords})


def _format_failures(grid: hm.Grid) -> str:
    lines = [f"{row.name}: {row.failure}" for row in grid.failed[:10]]
    return "\n".join([*lines, f"{len(grid.failed)} of {len(grid)} points failed"]) if lines else ""


class SampleCommand(InferenceCommand):
    """A subcommand that prints a summary of an ArviZ container and saves the draws as netCDF."""

    @property
    def suffixes(self) -> Collection[str]:
        return (".nc",)

    def run_command(self, args: Namespace) -> CommandOutput:
        check_output(args, self.suffixes)
        posterior = self._compute_result(args)
        if args.output:
            with replace_atomically(args.output) as temporary_path:
                posterior.to_netcdf(str(temporary_path))
        summary = summarize_posterior(posterior)
        return CommandOutput(format_json(summary) if args.json else format_summary(summary))


class InspectCommand(Command):
    def add_options(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="print a summary as JSON")
        super().add_options(parser)

    def run_command(self, args: Namespace) -> CommandOutput:
        model = model_options.read_model(args)
        if not args.json:
            return CommandOutput(repr(model))
        summary = {
            "digest": model.digest,
            "pois": model.pois,
            "observed": model.observed,
            "expected": model.expected(),
            "samples": {c.name: [s.name for s in c.samples] for c in model.channels},
            "parameters": model.parameters,
            "groups": model.groups,
        }
        return CommandOutput(format_json(to_jsonable(summary)))


class ConvertCommand(Command):
    def add_options(self, parser: ArgumentParser) -> None:
        group = parser.add_mutually_exclusive_group()
        group.add_argument("--json", action="store_true", help="print a workspace, and not TOML")
        group.add_argument("-o", "--output", metavar="FILE", help="write this .toml or .json file")
        super().add_options(parser)

    def run_command(self, args: Namespace) -> CommandOutput:
        check_output(args, get_writers(hm.Model))
        model = model_options.read_model(args)
        if args.output:
            hm.save(model, args.output)
            return CommandOutput("")
        return CommandOutput(get_writer(hm.Model, ".json" if args.json else ".toml")(model))


class ReportCommand(Command):
    def add_options(self, parser: ArgumentParser) -> None:
        options.add_keyword_options(parser, hm.write_report, METHODS)
        output_help = f"the HTML file (default: {DEFAULT_REPORT_PATH}, if absent or a report)"
        parser.add_argument("-o", "--output", metavar="FILE", help=output_help)
        parser.add_argument("--title", metavar="TEXT", help="(default: the names of the files)")
        super().add_options(parser)
        options.add_run_options(parser)

    def run_command(self, args: Namespace) -> CommandOutput:
        from hepmodels.report.writing import REPORT_SUFFIXES, is_report

        if not args.output:
            args.output = DEFAULT_REPORT_PATH
            if Path(args.output).exists() and not is_report(args.output):
                raise ModelError(
                    f"{args.output} exists and is not a hepmodels report; "
                    "name the output file with --output"
                )
        check_output(args, REPORT_SUFFIXES)
        model = model_options.read_model(args)
        title = args.title or ", ".join(Path(file).name for file in args.files)
        with options.open_run_options(args, hm.write_report) as keywords:
            settings = options.get_keyword_arguments(args) | keywords
            hm.write_report(model, args.output, title=title, **settings)
        return CommandOutput(f"wrote {args.output}")


class ShowCommand(Command):
    def add_options(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "file", metavar="FILE", help="from --json or --output; - is standard input"
        )

    def run_command(self, args: Namespace) -> CommandOutput:
        return CommandOutput(repr(hm.load_result(args.file)))


_CLS_METHODS = [name for name in METHODS if name.startswith("cls")]
_BAYES_METHODS = [name for name in METHODS if name.startswith("bayes")]
COMMANDS = (
    InferenceCommand("compare", "several methods side by side", hm.compare),
    InferenceCommand("limit", "the upper limit on the parameter of interest", hm.upper_limit),
    InferenceCommand("significance", "the significance of an excess", hm.significance, CALCULATORS),
    InferenceCommand(
        "hypotest", "CLs for one value of the parameter of interest", hm.hypotest, _CLS_METHODS
    ),
    InferenceCommand("interval", "the two-sided interval", hm.interval),
    InferenceCommand("fit", "the maximum-likelihood fit", hm.fit),
    SampleCommand("sample", "draws from the posterior", hm.sample),
    InferenceCommand(
        "priors", "the Bayesian limit under several priors", hm.prior_sensitivity, _BAYES_METHODS
    ),
    InferenceCommand("scan", "the profile likelihood", hm.profile_scan),
    InferenceCommand(
        "region", "the joint region of two parameters", hm.region, ("fc", "profile", "bayes")
    ),
    InferenceCommand("mass-scan", "limits and significances along a parameter", hm.mass_scan),
    InferenceCommand(
        "pvalues", "the p-value function, at third and first order", hm.pvalue_function
    ),
    InferenceCommand("sensitivity", "the expected background-only limit", hm.sensitivity),
    InferenceCommand(
        "coverage", "the coverage of a method", hm.coverage, {**METHODS, **CALCULATORS}
    ),
    InferenceCommand("gof", "the goodness of fit", hm.goodness_of_fit, GOODNESS_METHODS),
    InferenceCommand("pulls", "the pull and post-fit error of each parameter", hm.pulls),
    InferenceCommand("impacts", "the nuisance parameters, ranked by their impact", hm.impacts),
    InferenceCommand("breakdown", "the error by group of parameters", hm.breakdown),
    InferenceCommand("correlations", "the correlations of the parameters", hm.correlations),
    InferenceCommand("yields", "the yields of each sample, with their errors", hm.yields),
    ReportCommand("report", "one HTML page with the results, the checks and the plots"),
    InspectCommand("inspect", "print a model's yields and parameters"),
    ConvertCommand("convert", "write a model as TOML, or as a HistFactory workspace"),
    ShowCommand("show", "print a saved result"),
)
