"""Sibling functions take the same options, and each option has its effect."""

import inspect

import numpy as np
import pytest

import hepmodels as hm
from hepmodels.cli.commands import COMMANDS
from hepmodels.cli.main import main
from hepmodels.fitting import local
from hepmodels.fitting.chord_method import ChordMethodSolver
from hepmodels.kernels import entry_points
from tests.support.executors import CountingExecutor

DEFAULTS = {"poi": None, "seed": 0, "minimizer": "newton"}
DEFAULTS |= {"precision": None, "executor": None, "checkpoint": None}
# The columns are in the order of DEFAULTS. `grid` forwards the first four to its function.
TABLE = """
upper_limit          x x x x x x
interval             x x x x x x
significance         x x x x x x
hypotest             x x x x x x
compare              x x x x x x
write_report         x x x x x x
mass_scan            x x x x x x
global_significance  x x x x x x
coverage             x x x x x x
sensitivity          x x x x x x
region               . x x x x x
prior_sensitivity    x x . x x x
sample               . x . x x x
goodness_of_fit      . x x . x x
grid                 . . . . x x
pvalue_function      x . x . . .
profile_scan         x . x . . .
impacts              x . x . . .
breakdown            x . x . . .
fit                  . . x . . .
pulls                . . x . . .
correlations         . . x . . .
yields               . . x . . .
"""
OPTIONS = {
    name: [option for option, cell in zip(DEFAULTS, cells, strict=True) if cell == "x"]
    for name, *cells in map(str.split, TABLE.strip().splitlines())
}

MODEL = hm.Model(
    hm.Channel(
        "SR",
        [9, 7, 4],
        [
            hm.Sample("signal", [3, 2, 1], [hm.NormFactor("mu")]),
            hm.Sample("background", [5, 5, 4], [hm.NormSys("rate", up=1.2, down=0.8)]),
        ],
    )
)
PEAK = hm.Density("gaussian(x, mass, 0.3)", [0, 1, 2], [hm.Parameter("mass", 1, (0, 2))])
BUMP = hm.Model(
    hm.Channel(
        "SR", [48, 62], [hm.Sample("s", 1, [hm.NormFactor("mu"), PEAK]), hm.Sample("b", [50, 50])]
    )
)
SCAN = BUMP, "mass", [0.5, 1.5]
TWO_POIS = hm.Model(
    hm.Channel(
        "SR",
        [40, 90],
        [
            hm.Sample("first", [10, 0], [hm.NormFactor("a")]),
            hm.Sample("second", [0, 10], [hm.NormFactor("b")]),
        ],
    ),
    poi=["a", "b"],
)


@pytest.mark.parametrize("name", OPTIONS)
def test_signatures_and_docstrings_match_the_table(name):
    function = getattr(hm, name)
    parameters = inspect.signature(function).parameters
    assert {option for option in parameters if option in DEFAULTS} == set(OPTIONS[name])
    for option in OPTIONS[name]:
        assert parameters[option].kind is inspect.Parameter.KEYWORD_ONLY
        assert parameters[option].default == DEFAULTS[option]
        assert f"\n{option}\n" in inspect.getdoc(function)


def test_the_table_lists_every_function_with_an_option():
    functions = [name for name in hm.__all__ if inspect.isfunction(getattr(hm, name))]
    assert set(OPTIONS) >= {
        name
        for name in functions
        if inspect.signature(getattr(hm, name)).parameters.keys() & (DEFAULTS.keys() - {"poi"})
    }


@pytest.mark.parametrize(
    "command",
    [command for command in COMMANDS if hasattr(command, "function") or command.name == "report"],
    ids=lambda command: command.name,
)
def test_a_command_has_the_options_of_its_function(command, capsys):
    with pytest.raises(SystemExit):
        main([command.name, "--help"])
    flags = capsys.readouterr().out.split()
    for option in OPTIONS[getattr(command, "function", hm.write_report).__name__]:
        assert {"executor": "--jobs"}.get(option, f"--{option}") in flags


# Each calculation returns numbers that both minimizers must agree on.
FITS = {
    "pulls": lambda **options: hm.pulls(MODEL, **options)["rate"].pull,
    "correlations": lambda **options: hm.correlations(MODEL, **options).matrix,
    "impacts": lambda **options: hm.impacts(MODEL, **options)["rate"].up,
    "breakdown": lambda **options: hm.breakdown(MODEL, **options).total.up,
    "yields": lambda **options: hm.yields(MODEL, **options)["SR"].background.sum,
    "goodness_of_fit": lambda **options: hm.goodness_of_fit(MODEL, toys=30, **options).pvalue,
    "region": lambda **options: (
        hm.region(TWO_POIS, "profile", grid={"a": [3, 4, 5], "b": [8, 9, 10]}, **options).level
    ),
    "global_significance": lambda **options: (
        hm.global_significance(*SCAN, local="asymptotic", toys=20, **options).z
    ),
    "mass_scan": lambda **options: (
        hm.mass_scan(*SCAN, "profile", local="asymptotic", toys=20, **options).limits
    ),
    "coverage": lambda **options: hm.coverage(MODEL, "profile", [1], toys=10, **options).coverage,
    "sensitivity": lambda **options: hm.sensitivity(MODEL, "profile", toys=10, **options).mean,
    "grid": lambda **options: hm.grid({"a": MODEL}, method="profile", **options)["observed"],
}


def forbid_newton(monkeypatch):
    def fail_fit(*args, **kwargs):
        raise AssertionError("a fit did not use iminuit")

    monkeypatch.setattr(entry_points, "minimize_batch", fail_fit)
    monkeypatch.setattr(ChordMethodSolver, "fit_shifted_nuisances", fail_fit)
    calls, minimize = [], local.minimize_with_migrad
    monkeypatch.setattr(
        local, "minimize_with_migrad", lambda *args: calls.append(1) or minimize(*args)
    )
    return calls


@pytest.mark.parametrize("name", FITS)
def test_minuit_runs_every_fit(name, monkeypatch):
    expected = FITS[name]()
    calls = forbid_newton(monkeypatch)
    np.testing.assert_allclose(FITS[name](minimizer="minuit"), expected, rtol=2e-3, atol=1e-3)
    assert calls
    with pytest.raises(hm.ModelError, match="no minimizer 'simplex'"):
        FITS[name](minimizer="simplex")


def test_minuit_runs_every_fit_of_a_report(tmp_path, monkeypatch):
    calls = forbid_newton(monkeypatch)
    model = hm.Binned([131, 97, 58], [2, 15, 3], [120, 80, 65])
    hm.write_report(model, tmp_path / "report.html", ["profile"], minimizer="minuit")
    assert calls


def cls_toys(**fields):
    return hm.CLs(hm.Toys(**fields))


# Each entry: a calculation that takes a method, and the function that builds such a method.
MONTE_CARLO = {
    "upper_limit": (lambda method, **options: hm.upper_limit(MODEL, method, **options), cls_toys),
    "interval": (
        lambda method, **options: hm.interval(MODEL, method, **options),
        lambda **fields: hm.FeldmanCousins(hm.Toys(**fields)),
    ),
    "significance": (lambda method, **options: hm.significance(MODEL, method, **options), hm.Toys),
    "hypotest": (lambda method, **options: hm.hypotest(MODEL, 1, method, **options), cls_toys),
    "compare": (
        lambda method, **options: [
            *hm.compare(MODEL, ["profile", method], **options).results.values()
        ],
        cls_toys,
    ),
    "region": (
        lambda method, **options: hm.region(TWO_POIS, method, **options).level,
        lambda **fields: hm.FeldmanCousins(hm.Toys(**fields)),
    ),
    "mass_scan": (
        lambda method, **options: (
            hm.mass_scan(*SCAN, method, local="asymptotic", toys=20, **options).limits
        ),
        cls_toys,
    ),
    "global_significance": (
        lambda method, **options: hm.global_significance(*SCAN, local=method, toys=20, **options),
        hm.Toys,
    ),
    "sensitivity": (
        lambda method, **options: hm.sensitivity(MODEL, method, toys=10, **options),
        cls_toys,
    ),
    "coverage": (
        lambda method, **options: hm.coverage(MODEL, method, [1], toys=10, **options).method,
        cls_toys,
    ),
    "prior_sensitivity": (
        lambda method, **options: hm.prior_sensitivity(
            hm.Counting(3, 1), ["flat"], method=method, **options
        ),
        lambda **fields: hm.Bayes(using="mcmc", **fields),
    ),
    "grid": (
        lambda method, **options: hm.grid({"a": MODEL}, method=method, **options)["observed"],
        cls_toys,
    ),
}


@pytest.mark.parametrize("name", MONTE_CARLO)
def test_precision_is_that_of_the_method(name):
    calculate, build_method = MONTE_CARLO[name]
    precision = 0.04 if name == "region" else 0.2
    expected = calculate(build_method(precision=precision))
    assert np.all(calculate(build_method(), precision=precision) == expected)
    with pytest.raises(hm.ModelError, match="precision"):
        calculate(build_method(), precision=-1)


def test_a_smaller_precision_gives_a_smaller_error():
    coarse, fine = (hm.upper_limit(MODEL, "cls-toys", precision=value) for value in (0.1, 0.005))
    assert fine.toys > 4 * coarse.toys
    assert fine.error < 0.005 * fine.observed < coarse.error


def test_precision_needs_a_method_with_a_monte_carlo_error():
    with pytest.raises(hm.ModelError, match="'profile' or 'rstar', which has no Monte Carlo error"):
        hm.compare(MODEL, ["profile", "rstar"], precision=0.1)
    with pytest.raises(hm.ModelError, match="no Monte Carlo error"):
        hm.grid({"a": MODEL}, "significance", method="rstar", precision=0.1)


def test_a_checkpoint_of_compare_holds_several_methods_and_resumes(tmp_path):
    methods = ["cls-toys", "profile", "classical-toys", "bayes-mcmc"]

    def run_comparison(executor, **options):
        return hm.compare(MODEL, methods, precision=0.1, executor=executor, **options)

    expected = run_comparison(uninterrupted := CountingExecutor())
    path, stop_index = tmp_path / "compare.checkpoint", 2 * uninterrupted.task_count // 3
    with pytest.raises(KeyboardInterrupt):
        run_comparison(CountingExecutor(stop_index), checkpoint=path)
    resumed = CountingExecutor()
    assert run_comparison(resumed, checkpoint=path) == expected
    assert 0 < resumed.task_count <= uninterrupted.task_count - stop_index
    assert run_comparison(CountingExecutor(stop_index=0), checkpoint=path) == expected
    with pytest.raises(hm.ModelError, match="belongs to another"):
        run_comparison(None, checkpoint=path, seed=1)


def test_a_report_resumes_and_takes_a_precision(tmp_path):
    def write_report(name, executor, precision=0.2):
        options = {"precision": precision, "executor": executor}
        checkpoint = tmp_path / f"{precision}.checkpoint"
        hm.write_report(MODEL, tmp_path / name, ["cls-toys"], **options, checkpoint=checkpoint)
        return (tmp_path / name).read_text()

    first = write_report("first.html", coarse := CountingExecutor())
    assert write_report("second.html", CountingExecutor(stop_index=0)) == first
    write_report("third.html", fine := CountingExecutor(), 0.005)
    assert fine.task_count > coarse.task_count


def test_compare_on_the_command_line(tmp_path, capsys):
    hm.save(MODEL, model_path := tmp_path / "model.toml")
    arguments = ["compare", str(model_path), "--methods", "cls-toys,profile", "--precision", "0.2"]
    path = tmp_path / "compare.checkpoint"
    assert main([*arguments, "--checkpoint", str(path)]) == 0
    options = {"precision": 0.2, "checkpoint": path, "executor": CountingExecutor(stop_index=0)}
    expected = hm.compare(hm.load(model_path), ["cls-toys", "profile"], **options)
    assert capsys.readouterr().out.strip() == repr(expected)
