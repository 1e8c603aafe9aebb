"""The contract of a `Format`, and the error classes of file operations."""

import sys
from pathlib import Path

import pytest

import hepmodels as hm
from hepmodels.cli.main import main
from hepmodels.formats import registry
from hepmodels.formats.base import Format

EXAMPLES = Path(__file__).parents[2] / "examples" / "files"
MODEL = hm.Binned([9, 4], [2, 3], [7, 3])
WRITABLE_FORMATS = [file_format for file_format in registry.FORMATS if file_format.write]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("file_format", WRITABLE_FORMATS, ids=lambda file_format: file_format.name)
def test_written_text_is_detected_by_suffix_and_by_content(file_format):
    path = Path(f"model{file_format.suffixes[0].upper()}")
    hm.save(MODEL, path)
    for name in (path, path.copy("model.unknown")):
        assert registry.read_source_files(name, {})[0] is file_format
        assert hm.load(name).expected(mu=2)["SR"].tolist() == [11, 9]


def test_a_registered_format_serves_load_save_and_the_command(monkeypatch):
    counts = Format(
        "count file",
        suffixes=(".count",),
        sniff=lambda text: text.strip().isdigit(),
        read=lambda files, poi: hm.Counting(int(files[0].text), 1),
        write=lambda model: f"{model.channels[0].observed[0]:.0f}",
    )
    monkeypatch.setattr(registry, "FORMATS", (counts, *registry.FORMATS))
    hm.save(hm.Counting(7, 1), "first.count")
    assert main(["convert", "first.count", "-o", "second.count"]) == 0
    assert hm.load(Path("second.count").rename("unnamed")) == hm.Counting(7, 1)
    with pytest.raises(hm.ModelError, match="is a count file, to which 'mass' does not apply"):
        hm.load("first.count", mass=125)


def test_patches_need_a_format_that_takes_them():
    with pytest.raises(hm.ModelError, match="is a datacard, to which 'patch' does not apply"):
        hm.load_grid(EXAMPLES / "datacard.txt", EXAMPLES / "patchset.json")


@pytest.mark.parametrize(
    "operation",
    [
        lambda: hm.load("absent.toml"),
        lambda: hm.load(EXAMPLES / "workspace.json", "absent.json"),
        lambda: hm.load_grid("absent.tar"),
        lambda: hm.load_result("absent.json"),
        lambda: hm.save(MODEL, "absent/model.toml"),
        lambda: hm.write_report(MODEL, "absent/report.html"),
        lambda: hm.upper_limit(MODEL, "cls-toys", checkpoint="absent/toys.db"),
    ],
)
def test_a_failed_file_operation_raises_file_error(operation):
    with pytest.raises(hm.ModelError, match="absent") as caught:
        operation()
    assert caught.type is hm.FileError


def test_a_checkpoint_must_be_a_path():
    with pytest.raises(hm.ModelError, match="checkpoint must be a file path, not True"):
        hm.upper_limit(MODEL, "cls-toys", checkpoint=True)


def test_invalid_content_is_not_a_file_error():
    Path("model.toml").write_text("model = 'Unknown'")
    with pytest.raises(hm.ModelError) as caught:
        hm.load("model.toml")
    assert caught.type is hm.ModelError


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uproot", None)
    Path("shapes.root").touch()
    lines = ["shapes * * shapes.root $PROCESS", "bin A", "observation 1", "bin A A"]
    Path("card.txt").write_text("\n".join([*lines, "process s b", "process 0 1", "rate 1 1"]))
    with pytest.raises(hm.ModelError, match=r"hepmodels\[root\]") as caught:
        hm.load("card.txt")
    assert caught.type is hm.MissingExtraError
