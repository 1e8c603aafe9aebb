"""Entry point of `python -m hepmodels`, equivalent to the `hepmodels` command."""

from hepmodels.cli.main import command

if __name__ == "__main__":
    raise SystemExit(command())
