"""Format 2 of model files: axes and floors. Never edit or regenerate the files in format_2/."""

import math
from pathlib import Path

import hist
import pytest

import hepmodels as hm
from hepmodels.model.axes import Axis

AXES_FILE = Path(__file__).parent / "format_2" / "axes.toml"
FLOOR_FILE = AXES_FILE.with_name("floor.toml")


def test_frozen_file_loads_with_its_axes():
    signal_region, control_region = hm.load(AXES_FILE).channels
    assert signal_region.observed.tolist() == [1, 2, 3, 4]
    assert signal_region.axes == (
        Axis(categories=("ee", "mm"), name="flavor"),
        Axis(edges=(0, 0.5, math.inf), label="Mass"),
    )
    assert control_region.axes == (Axis(categories=("0",), is_index=True),)


def test_saved_model_still_matches_categories(tmp_path):
    hm.save(hm.load(AXES_FILE), path := tmp_path / "model.toml")
    assert path.read_text() == AXES_FILE.read_text()
    data = hist.Hist(hist.axis.StrCategory(["mm", "ee"]), hist.axis.Variable([0, 0.5, math.inf]))
    data[...] = [[30, 40], [10, 20]]
    assert hm.load(path).with_observed(SR=data).observed["SR"].tolist() == [10, 20, 30, 40]


def test_frozen_file_keeps_its_floors_and_renormalization(tmp_path):
    model = hm.load(FLOOR_FILE)
    # At alpha = 2, "top" is [-2, 10] -> [0.5, 10] * 8 / 10.5, and "w" is [-1, 3] -> [0.25, 3].
    assert model.expected(mu=0, alpha=2)["SR"] == pytest.approx([4 / 10.5 + 0.25, 80 / 10.5 + 3])
    hm.save(model, path := tmp_path / "model.toml")
    assert path.read_text() == FLOOR_FILE.read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("floor = 0.5", "floor = -1", "'floor' must not be negative"),
        ("floor = 0.5", 'floor = "low"', "'floor' must be a number"),
        ("clip = true", "", "require clip=True"),
        ("renormalize = true", "renormalize = 1", "'renormalize' must be true or false"),
        ("up = [0, 8]", "up = [0, 9]", "'alpha' changes the sum of the yields from 8 to 9"),
        ("yields = [2, 6]", "yields = [2, -6]", "positive sum, not -4"),
    ],
)
def test_invalid_clipping_is_rejected(old, new, message, tmp_path):
    (path := tmp_path / "model.toml").write_text(FLOOR_FILE.read_text().replace(old, new))
    with pytest.raises(hm.ModelError, match=f"sample 'top'.*{message}"):
        hm.load(path)


def test_model_without_axes_is_saved_as_format_1(tmp_path):
    hm.save(hm.Binned([9, 4], [2, 3], [7, 3]), path := tmp_path / "model.toml")
    assert path.read_text().startswith("format = 1\n")
    assert "axes" not in path.read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5, inf]", "inf]", "'observed' has 4 bins, the histogram axes have 2"),
        ("0.5, inf]", "nan, inf]", "an edge must be finite"),
        ("0.5, inf]", '"a", inf]', "an edge must be a number"),
        ('["ee", "mm"]', "[1, 2]", "must be strings"),
        ('["ee", "mm"]', "[]", "either 'edges' or 'categories'"),
        ("label =", "labels =", "did you mean 'label'"),
        ("true", "1", "'is_index' must be true or false"),
    ],
)
def test_invalid_axis_is_rejected(old, new, message, tmp_path):
    (path := tmp_path / "model.toml").write_text(AXES_FILE.read_text().replace(old, new))
    with pytest.raises(hm.ModelError, match=f"channel '.R'.*{message}"):
        hm.load(path)
