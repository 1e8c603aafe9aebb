"""The entry point. Results go to standard output, and all other text to standard error."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from hepmodels.cli.commands import COMMANDS
from hepmodels.errors import HepModelsError
from hepmodels.formats.input_tracking import track_inputs
from hepmodels.version import __version__

_EPILOG = """examples:
  hepmodels compare model.toml
  hepmodels limit BkgOnly.json --patch signal.json --method cls-asymptotic --json
  hepmodels fit datacard.txt --mass 125 --minos r
  hepmodels hypotest BkgOnly.json --patches patchset.json --jobs 8 > grid.csv
  hepmodels significance experiments.csv

`hepmodels COMMAND --help` lists a command's options.
The exit status is 1 after an error or a failed grid point, and 2 after a usage error."""


def command() -> int:
    """Run `main` in a dedicated process, with the garbage collector tuned for a short run.

    Nearly all objects belong to imported modules. Scanning them for garbage, while Numba loads
    and again on exit, would take a sixth of a short command's run time.
    """
    gc.freeze()
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments` (default: `sys.argv[1:]`), and return the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    args = _build_parser(arguments).parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The readers require UTF-8 of piped output.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        with redirect_stdout(sys.stderr), track_inputs():
            text, error_message = args.command.run_command(args)
        if text:
            print(text.removesuffix("\n"), flush=True)
    except HepModelsError as error:
        error_message = f"{type(error).__name__}: {error}"
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # As in `hepmodels ... | head`. Python would flush again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    if error_message:
        print(error_message, file=sys.stderr)
    return 1 if error_message else 0


def _build_parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hepmodels",
        description="Frequentist and Bayesian inference for counting and binned models.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"hepmodels {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for subcommand in COMMANDS:
        subparser = subparsers.add_parser(
            subcommand.name,
            help=subcommand.summary,
            description=subcommand.summary,
            allow_abbrev=False,
        )
        subparser.set_defaults(command=subcommand)
        if subcommand.name in arguments:  # Adding all commands' options takes longer than a fit.
            subcommand.add_options(subparser)
    return parser
