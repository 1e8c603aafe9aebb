"""No output replaces an input, and a default file name replaces only an earlier report."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import uproot

import hepmodels as hm
from hepmodels.cli.main import main
from hepmodels.formats.input_tracking import track_inputs
from tests.support.sample_files import EXAMPLES

SHAPE_CARD = """
shapes * * {file} {histogram}
bin A
observation -1
bin     A   A
process sig bkg
process 0   1
rate    -1  -1
"""
MODEL_FILE = """
poi = "mu"
[channels.A]
observed = { file = "shapes.root", histogram = "data_obs" }
[channels.A.samples.sig]
yields = [1, 2]
modifiers = [{ kind = "NormFactor", name = "mu" }]
"""
RELEASED_REPORT = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"></head><body>
<footer>hepmodels 0.1.0, seed 0, model 0076e55920a9c688</footer></body></html>
"""


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grid").mkdir()
    for name in ("workspace.json", "patchset.json"):
        shutil.copy(EXAMPLES / name, "grid")
    for name in ("onoff.toml", "datacard.txt", "experiments.csv"):
        shutil.copy(EXAMPLES / name, name)
    with tarfile.open("grid.tar", "w") as archive:
        archive.add("grid")
    rows = ["channel,process,systematic,bin,sum_w,sum_ww"]
    with uproot.recreate("shapes.root") as file:
        for name, values in {"data_obs": [9, 7], "sig": [1, 2], "bkg": [8, 6]}.items():
            file[name] = np.array(values, float), np.arange(3.0)
            rows += [f"A,{name},nominal,{index},{x},{x}" for index, x in enumerate(values)]
    Path("shapes.csv").write_text("\n".join(rows))
    Path("csv.txt").write_text(SHAPE_CARD.format(file="shapes.csv", histogram="A:$PROCESS"))
    Path("root.txt").write_text(SHAPE_CARD.format(file="shapes.root", histogram="$PROCESS"))
    Path("histograms.toml").write_text(MODEL_FILE)
    shutil.copy("datacard.txt", "card125.txt")


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def assert_rejected(capsys, monkeypatch):
    """Assert that a command fails before its calculation starts, and modifies no file."""
    monkeypatch.setattr("hepmodels.cli.options.open_run_options", lambda *_: pytest.fail("started"))

    def assert_rejected(command, message="would overwrite the input"):
        contents = read_all_files()
        assert main(command.split()) == 1
        assert message in capsys.readouterr().err
        assert read_all_files() == contents

    return assert_rejected


@pytest.mark.parametrize(
    "command",
    [
        "limit grid/ -o grid/workspace.json",
        "limit grid -o grid/../grid/patchset.json",
        "yields csv.txt -o shapes.csv",
        "limit csv.txt --masses 120 125 -o shapes.csv",
        "limit grid/workspace.json --patches grid/patchset.json -o grid/patchset.json",
    ],
)
def test_output_is_not_an_input(assert_rejected, command):
    assert_rejected(command)


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("command", "input_name"),
    [
        ("convert onoff.toml -o link.toml", "onoff.toml"),
        ("sample onoff.toml -o link.nc", "onoff.toml"),
        ("report onoff.toml -o link.html", "onoff.toml"),
        ("limit onoff.toml --checkpoint link.db", "onoff.toml"),
        ("limit grid.tar -o link.csv", "grid.tar"),
        ("limit experiments.csv -o link.csv", "experiments.csv"),
        ("fit root.txt -o link.json", "shapes.root"),
        ("fit histograms.toml -o link.json", "shapes.root"),
        ("fit ee=datacard.txt mm=card125.txt -o link.json", "card125.txt"),
        ("limit card$MASS.txt --masses 125 -o link.csv", "card125.txt"),
        (
            "fit grid/workspace.json --patch grid/patchset.json --point m500 -o link.json",
            "grid/patchset.json",
        ),
    ],
)
def test_output_is_not_a_link_to_an_input(assert_rejected, create_link, command, input_name):
    create_link(Path(command.split()[-1]), input_name)
    assert_rejected(command)


def test_output_is_not_the_file_on_standard_input(assert_rejected, monkeypatch):
    with Path("onoff.toml").open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert_rejected("convert - -o onoff.toml")


def test_checkpoint_journal_is_not_an_input(assert_rejected):
    shutil.copy("onoff.toml", "run-journal")
    assert_rejected("limit run-journal --checkpoint run")


def test_output_is_not_a_link_to_the_checkpoint(assert_rejected):
    command = "limit experiments.csv --checkpoint run.db -o"
    Path("symbolic.json").symlink_to("run.db")
    assert_rejected(f"{command} symbolic.json", "would overwrite the checkpoint")
    Path("run.db").touch()
    Path("hard.json").hardlink_to("run.db")
    assert_rejected(f"{command} hard.json", "would overwrite the checkpoint")


def test_inputs_are_protected_only_within_their_run():
    with track_inputs(), pytest.raises(hm.ModelError, match="would overwrite the input"):
        hm.save(hm.load("onoff.toml"), "onoff.toml")
    assert main(["inspect", "onoff.toml"]) == 0
    assert main(["convert", "datacard.txt", "-o", "onoff.toml"]) == 0
    hm.save(hm.load("onoff.toml"), "onoff.toml")
    assert hm.load("onoff.toml") == hm.load("datacard.txt")


@pytest.mark.parametrize("content", ["", "<h1>hepmodels report</h1>", f"{RELEASED_REPORT}notes"])
def test_default_report_path_preserves_another_file(assert_rejected, content):
    Path("report.html").write_text(content)
    assert_rejected("report onoff.toml", "report.html exists and is not a hepmodels report")


@pytest.mark.parametrize(
    ("content", "options"), [(RELEASED_REPORT, []), ("other", ["-o", "report.html"])]
)
def test_report_replaces_an_earlier_report_or_an_explicit_path(monkeypatch, content, options):
    monkeypatch.setattr(hm, "write_report", lambda model, path, **_: Path(path).write_text("new"))
    Path("report.html").write_text(content)
    assert main(["report", "onoff.toml", *options]) == 0
    assert Path("report.html").read_text() == "new"


def test_report_replaces_its_own_output():
    for title in ("first", "second"):
        assert main(["report", "onoff.toml", "--methods", "cls-asymptotic", "--title", title]) == 0
        assert f"<h1>{title}</h1>" in Path("report.html").read_text("utf-8")
