"""End-to-end tests of the command-line interface."""

import csv
import io
import json
import subprocess
import sys

import pytest

import hepmodels as hm
from hepmodels.cli.commands import COMMANDS
from hepmodels.cli.main import main
from tests.support.formula_models import make_bump_model
from tests.support.sample_files import EXAMPLES

SEARCH = hm.load(EXAMPLES / "search.toml")
FAST_METHOD = "cls-asymptotic"


@pytest.fixture
def run_cli(capsys, monkeypatch):
    """Run a command in the examples directory, and return its status, stdout and stderr."""
    monkeypatch.chdir(EXAMPLES)

    def run_cli(command, *extra_args, stdin=""):
        capsys.readouterr()
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return main([*command.split(), *map(str, extra_args)]), *capsys.readouterr()

    return run_cli


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("fit search.toml --minos mu,jes", lambda: hm.fit(SEARCH, minos=["mu", "jes"])),
        (
            f"limit search.toml --method {FAST_METHOD} --cl 0.9 --no-expected --seed 4",
            lambda: hm.upper_limit(SEARCH, FAST_METHOD, 0.9, expected=False, seed=4),
        ),
        (
            "significance onoff.toml --method rstar --null 2",
            lambda: hm.significance(hm.OnOff(17, 40, tau=10.5), "rstar", 2),
        ),
        (
            f"hypotest workspace.json --patch patchset.json --point m500 --method {FAST_METHOD}",
            lambda: hm.hypotest(
                hm.load("workspace.json", "patchset.json", point="m500"), 1, FAST_METHOD
            ),
        ),
        (
            "interval search.toml --method profile --poi k_top --fix mu=0 --fix jes",
            lambda: hm.interval(SEARCH.fix(mu=0, jes=0), "profile", poi="k_top"),
        ),
        (
            "compare search.toml --question significance --methods asymptotic,rstar --asimov mu=1",
            lambda: hm.compare(
                SEARCH.asimov(mu=1), ["asymptotic", "rstar"], question="significance"
            ),
        ),
        (
            "yields search.toml --prefit --per-bin",
            lambda: hm.yields(SEARCH, prefit=True, per_bin=True),
        ),
        (
            "correlations search.toml --parameters mu,jes",
            lambda: hm.correlations(SEARCH, ["mu", "jes"]),
        ),
        (
            "hypotest search.toml --precision 0.2",
            lambda: hm.hypotest(SEARCH, method=hm.CLs(hm.Auto(precision=0.2))),
        ),
        (
            "significance search.toml --method toys --precision 0.2",
            lambda: hm.significance(SEARCH, hm.Toys(precision=0.2)),
        ),
        (
            "interval onoff.toml --method bayes --precision 0.1",
            lambda: hm.interval(hm.load("onoff.toml"), hm.Bayes(precision=0.1)),
        ),
        ("scan search.toml --values 0 1.5", lambda: hm.profile_scan(SEARCH, [0, 1.5])),
    ],
)
def test_command_prints_the_result_of_its_function(run_cli, command, expected):
    result = expected()
    status, output, errors = run_cli(command, "--json")
    assert (status, json.loads(output), errors) == (0, result.to_dict(), "")
    assert run_cli(command) == (0, f"{result!r}\n", "")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_every_command_has_help(command, run_cli, capsys):
    with pytest.raises(SystemExit, match="0"):
        run_cli(command.name, "--help")
    assert command.summary in " ".join(capsys.readouterr().out.split())


def test_help_shows_the_defaults(run_cli, capsys):
    with pytest.raises(SystemExit, match="0"):
        run_cli("limit --help")
    text = " ".join(capsys.readouterr().out.split())
    assert "bayes-mcmc (default: cls)" in text.replace("- ", "-")
    assert "(default: 0.95)" in text


def test_a_mass_scan_takes_the_local_method(run_cli, tmp_path):
    hm.save(model := make_bump_model(), tmp_path / "m.toml")
    options = (
        f"--parameter mass --values 120 130 --method {FAST_METHOD} --local rstar --toys 20 --json"
    )
    expected = hm.mass_scan(model, "mass", [120, 130], FAST_METHOD, local="rstar", toys=20)
    assert json.loads(run_cli(f"mass-scan {options}", tmp_path / "m.toml")[1]) == expected.to_dict()


@pytest.mark.parametrize("name", ["search.toml", "datacard.txt"])
def test_standard_input_and_conversion(run_cli, name):
    _, converted, _ = run_cli("convert -", stdin=(EXAMPLES / name).read_text())
    _, summary, _ = run_cli("inspect - --json", stdin=converted)
    assert json.loads(summary)["digest"] == hm.load(name).digest


def test_convert_applies_model_edits(run_cli, tmp_path):
    changes = "--prior mu=log-uniform:0.1,9 --bounds b=,7 --bounds mu=-5,"
    assert run_cli(f"convert binned.toml {changes} -o", tmp_path / "m.toml") == (0, "", "")
    expected = hm.load("binned.toml").with_priors(mu=hm.LogUniform(0.1, 9))
    expected = expected.with_parameters(b={"bounds": (None, 7)}, mu={"bounds": (-5, None)})
    assert hm.load(tmp_path / "m.toml") == expected
    assert json.loads(run_cli("convert binned.toml --json")[1]) == hm.to_workspace(
        hm.load("binned.toml")
    )


def test_bounds_clip_the_initial_value_of_a_free_parameter(run_cli):
    _, summary, _ = run_cli("inspect search.toml --bounds k_top=2,5 --json")
    parameter = json.loads(summary)["parameters"]["k_top"]
    assert (parameter["init"], parameter["bounds"]) == (2, [2, 5])


def test_labelled_cards(run_cli):
    _, summary, _ = run_cli("inspect ee=datacard.txt datacard.txt --signal sig*=r_s --json")
    assert list(json.loads(summary)["observed"]) == ["ee_SR", "ee_CR", "ch2_SR", "ch2_CR"]
    assert json.loads(summary)["pois"] == ["r_s"]


def test_show_prints_a_saved_result(run_cli, tmp_path):
    _, printed, _ = run_cli("limit onoff.toml -o", tmp_path / "r.json")
    assert run_cli("show", tmp_path / "r.json") == (0, printed, "")


def test_sample_prints_a_summary_and_saves_the_draws(run_cli, tmp_path):
    import arviz

    _, output, _ = run_cli("sample onoff.toml --draws 4000 --json -o", tmp_path / "draws.nc")
    mu, draws = json.loads(output)["parameters"]["mu"], arviz.from_netcdf(tmp_path / "draws.nc")
    assert mu["mean"] == pytest.approx(float(draws["posterior"]["mu"].mean()))
    exact = hm.upper_limit(hm.load("onoff.toml"), "bayes-exact").observed
    assert mu["95%"] == pytest.approx(exact, rel=0.03)
    assert "median" in run_cli("sample onoff.toml")[1]


def test_a_result_never_overwrites_its_input(run_cli, tmp_path):
    (table := tmp_path / "t.csv").write_text("observed,background\n3,1")
    status, _, errors = run_cli("limit", table, "-o", table)
    assert (status, "would overwrite the input" in errors) == (1, True)
    assert table.read_text().startswith("observed")


def test_output_overwrites_neither_input_nor_checkpoint(run_cli, tmp_path):
    (model := tmp_path / "m.toml").write_text(text := (EXAMPLES / "onoff.toml").read_text())
    assert "would overwrite" in run_cli("convert", model, "-o", model)[2]
    assert model.read_text() == text
    shared_path = tmp_path / "r.json"
    assert (
        "would overwrite"
        in run_cli("limit experiments.csv --checkpoint", shared_path, "-o", shared_path)[2]
    )


def test_output_is_utf8_in_any_locale(monkeypatch, tmp_path):
    name = "\N{GREEK SMALL LETTER MU}"
    hm.save(model := hm.rename(SEARCH, parameters={"mu": name}), tmp_path / "m.toml")
    with (tmp_path / "piped.toml").open("w", encoding="ascii") as pipe:
        monkeypatch.setattr("sys.stdout", pipe)
        assert main(["convert", str(tmp_path / "m.toml")]) == 0
    assert hm.load(tmp_path / "piped.toml") == model


def test_grid_with_a_failed_point_prints_all_rows_and_exits_with_1(run_cli, tmp_path):
    (tmp_path / "bad.json").write_text('[{"op": "remove", "path": "/channels/9"}]')
    command = f"hypotest workspace.json --method {FAST_METHOD} --fix jes=1 --patches patchset.json"
    status, output, errors = run_cli(command, tmp_path / "bad.json")
    rows = list(csv.DictReader(output.splitlines()))
    model = hm.load("workspace.json", "patchset.json", point="m700").fix(jes=1)
    assert float(rows[2]["cls"]) == hm.hypotest(model, 1, FAST_METHOD).cls
    assert (rows[3]["cls"], "/channels/9" in rows[3]["failure"]) == ("", True)
    assert (status, errors.splitlines()[-1]) == (1, "1 of 4 points failed")


def test_a_table_from_a_file_or_a_pipe(run_cli):
    options = "--question significance --methods asymptotic"
    from_file = run_cli(f"compare experiments.csv {options}")
    assert from_file == run_cli(
        f"compare - --table {options}", stdin=(EXAMPLES / "experiments.csv").read_text()
    )
    assert [row["name"] for row in csv.DictReader(from_file[1].splitlines())][-1] == "high mass"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("limit missing.toml", "missing.toml: cannot be read"),
        ("limit search.toml --cl 95", "did you mean 0.95"),
        ("limit search.toml --fix jess=1", "--fix: no parameter 'jess'; did you mean 'jes'"),
        ("limit search.toml --prior mu=uniform:1", "write uniform:LOWER,UPPER"),
        ("limit search.toml --output r.txt", "must end in .json"),
        ("limit search.toml --output nowhere/r.json", "no such directory"),
        ("limit search.toml --method profile --precision 0.1", "has no Monte Carlo error"),
        ("compare search.toml --null 1", "'null' is for significances"),
        ("compare search.toml --question interval --expected", "'expected' is for limits"),
        ("limit search.toml onoff.toml", "only datacards"),
        ("limit experiments.csv --mass 1", "--mass is for one model"),
        ("fit search.toml --checkpoint c.db", "only for a grid"),
        ("inspect experiments.csv", "contains a grid"),
        (
            "convert datacard.txt --json",
            "sample 'signal', modifier 'lumi': HistFactory JSON cannot",
        ),
    ],
)
def test_invalid_input_prints_one_line_on_standard_error(run_cli, command, message):
    status, output, errors = run_cli(command)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert message in errors


def test_the_module_runs_in_parallel_without_heavy_imports():
    command = ["-X", "importtime", "-m", "hepmodels", "limit", EXAMPLES / "experiments.csv"]
    command += ["--method", FAST_METHOD, "--jobs", "2"]
    process = subprocess.run(
        [sys.executable, *command],
        capture_output=True,
        text=True,
        cwd=EXAMPLES.parents[1],
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert len(process.stdout.splitlines()) == 4
    assert not imported & {"pymc", "arviz", "matplotlib", "pandas", "uproot", "scipy.stats"}
