"""Signal grids, and tables of counting experiments."""

import csv
import json
import shutil
import tarfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import hepmodels as hm
from hepmodels.api import grid as grid_api
from tests.support.references import get_data_path
from tests.support.sample_files import EXAMPLES, edit_example

BACKGROUND, PATCHSET = EXAMPLES / "workspace.json", EXAMPLES / "patchset.json"
TABLE = (EXAMPLES / "experiments.csv").read_text()
FAST_OPTIONS = {"question": "hypotest", "method": "cls-asymptotic"}


def load_table_models(directory, text, **options):
    (directory / "t.csv").write_bytes(text.encode())
    return {point.name: point.model for point in hm.load_grid(directory / "t.csv", **options)}


def test_each_row_is_the_result_for_its_patch():
    grid = hm.grid(hm.load_grid(BACKGROUND, PATCHSET), method="cls-asymptotic", cl=0.9)
    models = [hm.load(BACKGROUND, PATCHSET, point=mass) for mass in (300, 500, 700)]
    limits = [hm.upper_limit(model, "cls-asymptotic", 0.9) for model in models]
    assert grid["mass"].tolist() == [300, 500, 700]
    assert grid["observed"].tolist() == [limit.observed for limit in limits]
    assert grid["expected_-1"].tolist() == [limit.expected[-1] for limit in limits]


def test_invalid_patch_in_an_archive_is_one_failed_row(tmp_path):
    directory = tmp_path / "all" / "A"
    directory.mkdir(parents=True)
    shutil.copy(BACKGROUND, directory)
    shutil.copy(PATCHSET, directory)
    (directory / "cut.json").write_text('[{"op": ')
    (directory / "._junk.json").write_bytes(b"\0\xff")
    (directory / "plain.json").write_text(
        json.dumps(json.loads(PATCHSET.read_text())["patches"][0]["patch"])
    )
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(directory, "./A")
    grid = hm.grid(hm.load_grid(tmp_path / "all.tar.gz"), **FAST_OPTIONS)
    assert grid == hm.grid(hm.load_grid(tmp_path / "all"), **FAST_OPTIONS)
    assert grid["name"].tolist() == ["A/cut", "A/m300", "A/m500", "A/m700", "A/plain"]
    assert [row.name for row in grid.failed] == ["A/cut"]
    assert "not valid JSON" in grid.failed[0].failure
    assert np.isnan(grid["cls"][0])
    assert grid["cls"][1] == grid["cls"][4] > 0


def test_masses_are_substituted_in_card_paths(tmp_path):
    for mass, rate in ((120, "10.6"), (125.5, "21.2")):
        (tmp_path / f"card{mass}.txt").write_text(edit_example("datacard.txt", "10.6", rate))
    points = hm.load_grid(tmp_path / "card$MASS.txt", masses=[120, 125.5, 130])
    grid = hm.grid(points, "fit", minos="r")
    assert grid["r_up"][0] == pytest.approx(2 * grid["r_up"][1], rel=1e-3)
    assert "card130.txt: cannot be read" in grid.rows[2].failure


def test_an_interrupted_grid_resumes_and_changed_points_run_again(tmp_path, monkeypatch):
    points, calls = hm.load_grid(BACKGROUND, PATCHSET), []
    expected = hm.grid(points, **FAST_OPTIONS)

    def interrupt_third_call(model, method="cls", seed=0):
        calls.append(model)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return hm.hypotest(model, 1.0, method)

    monkeypatch.setitem(grid_api.INFERENCE_FUNCTIONS, "hypotest", interrupt_third_call)
    options = {**FAST_OPTIONS, "checkpoint": tmp_path / "grid.db"}
    with pytest.raises(KeyboardInterrupt):
        hm.grid(points, **options)
    assert hm.grid(points, **options).rows == expected.rows
    assert len(calls) == 4
    points[0] = points[0].changed(lambda model: model.fix(jes=1))
    assert hm.grid(points, **options)["cls"][0] != expected["cls"][0]
    assert len(calls) == 5
    with pytest.raises(hm.ModelError, match="belongs to another"):
        hm.grid(points, **options, seed=1)


def test_process_pool_gives_the_same_grid():
    points = hm.load_grid(BACKGROUND, PATCHSET) + hm.load_grid(EXAMPLES / "experiments.csv")
    options = {"question": "hypotest", "method": hm.CLs(hm.Toys(toys=200))}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert hm.grid(points, **options, executor=pool) == hm.grid(points, **options)


def test_several_methods_share_a_row():
    model = hm.OnOff(n_on=17, n_off=40, tau=10.5)
    grid = hm.grid({"a": model}, "significance", methods=["exact", "rstar"])
    assert grid["rstar.z"] == hm.significance(model, "rstar").z
    assert grid["exact.z"] == hm.significance(model, "exact").z


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": "cls-asymptotc"}, "cls-asymptotic"), ({"cl": 95}, "0.95"), ({"sead": 1}, "seed")],
)
def test_invalid_option_raises_immediately(options, message):
    with pytest.raises(hm.ModelError, match=f"did you mean '?{message}"):
        hm.grid(hm.load_grid(BACKGROUND, PATCHSET), **options)


def test_the_published_grid_has_the_published_values():
    points = hm.load_grid(
        get_data_path("histfactory", "atlas_sbottom_all_regions_all_patches.tar.gz")
    )
    published = {
        "RegionA/patch.sbottom_1300_205_60": 0.244436,
        "RegionB/patch.sbottom_1400_550_60": 0.974468,
        "RegionB/patch.sbottom_1500_1495_60": 1.0,  # This patch adds no signal.
        "RegionC/patch.sbottom_1600_850_60": 0.711024,
    }
    grid = hm.grid([point for point in points if point.name in published], **FAST_OPTIONS)
    assert len(points) == 650
    assert grid["cls"] == pytest.approx(list(published.values()), rel=1e-4)


def test_table_rows_are_predefined_models(tmp_path):
    assert load_table_models(tmp_path, TABLE)["high mass"] == hm.Counting(
        4, 2.45, background_error=0.6, signal=5.2
    )
    text = "model,n_on,n_off,tau,background,error\n,17,40,10.5,,\nPoissonNormal,17,,,6.7,1.75"
    assert load_table_models(tmp_path, text) == {
        "1": hm.OnOff(17, 40, tau=10.5),
        "2": hm.PoissonNormal.from_background(17, 6.7, 1.75),
    }


@pytest.mark.parametrize(
    "text",
    [
        "\N{BYTE ORDER MARK}" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t").replace(".", ","),
        TABLE.replace(",", " , "),
        TABLE.replace("observed", "OBSERVED").replace("background_error", "Background Error"),
        "Results, final; version 2\n\n" + TABLE.replace("\n", "\n,,,,\n\n"),
        TABLE.replace("\n", ",,\n"),
    ],
    ids=["bom", "decimal commas", "semicolons", "tabs", "spaces", "case", "title", "empty columns"],
)
def test_csv_dialects_give_the_same_models(text, tmp_path):
    assert load_table_models(tmp_path, text) == load_table_models(tmp_path, TABLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("_error", "_eror"), "did you mean 'background_error'"),
        (TABLE.replace("98.5", "98,5"), "line 2 has 6 cells, the header has 5"),
        (TABLE.replace("112", '"1,120"'), "line 2: 'observed': '1,120' is ambiguous"),
        ("observed;background\n1.120;1.100", "'1.120' is ambiguous"),
        (TABLE.replace("112", "n/a"), "line 2: 'observed' must be a number"),
        (TABLE.replace("112", "-1"), "line 2: 'observed' must not be negative"),
        (TABLE.replace("24.5", ""), "line 2: 'signal' is empty"),
        (TABLE.replace("6.25", ""), "line 2: 'background_error' is empty"),
        (TABLE + "Total,147,134.15,9.65,41.45", "line 5: 'Total' looks like the sum"),
        (TABLE + ",147,134.15,9.65,41.45", "line 5: 'name' is empty"),
        (TABLE.replace("observed", "seen"), "no header row with a column 'observed'"),
    ],
)
def test_invalid_or_ambiguous_tables_are_rejected(text, message, tmp_path):
    with pytest.raises(hm.ModelError, match=message):
        load_table_models(tmp_path, text)


def test_workspace_without_patches_is_rejected():
    with pytest.raises(hm.ModelError, match="together with its 'patches'"):
        hm.load_grid(BACKGROUND)


def test_csv_output_escapes_formulas_in_names_and_labels(tmp_path):
    (tmp_path / "t.csv").write_text("name,observed,background,Region\n=1+1,1,9,@SUM(A1)")
    points = hm.load_grid(tmp_path / "t.csv", labels="Region")
    hm.save(hm.grid(points, "significance", method="rstar"), tmp_path / "out.csv")
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (row["name"], row["region"]) == ("'=1+1", "'@SUM(A1)")
    assert float(row["z"]) < 0
