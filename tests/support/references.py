"""Access to independently computed reference values and to public likelihoods."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

import hepmodels as hm


def load_reference(name):
    return json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())


def get_data_path(*parts):
    """Return a path under $HEPMODELS_DATA, or skip the calling test if that is unset."""
    if not os.environ.get("HEPMODELS_DATA"):
        pytest.skip("set HEPMODELS_DATA to the directory of public likelihoods")
    return Path(os.environ["HEPMODELS_DATA"], *parts)


def load_public_datacard(name, directory):
    """Load a card of datacards/ at its mass. One with a shapeU line is copied without that line."""
    path = get_data_path("datacards", name)
    if "shapeU" in (text := path.read_text()):
        copy = shutil.copytree(path.parents[1], directory / "cards")
        text = re.sub(r"(?m)^kmax \d+", "kmax *", re.sub(r"(?m)^.*shapeU.*\n", "", text))
        (path := copy / path.parent.name / "without_shape_u.txt").write_text(text)
    return hm.load(path, mass=125 if "htt_" in name or "vhbb" in name else 200)


def list_public_datacards():
    """List the cards of datacards/ that `load_public_datacard` loads; empty without the data."""
    directory = Path(os.environ.get("HEPMODELS_DATA") or os.devnull, "datacards")
    names = sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*.txt"))
    return [name for name in names if not re.search("shapeNInterp|_DY_cr|_ttbar_cr", name)]
