"""Files of format 1 must load in every later release.

Never edit or regenerate the files in format_1/. If a test here fails, fix the reader, or give a
new field of a result a default.
"""

import json
from pathlib import Path

import pytest

import hepmodels as hm

FORMAT_1_DIRECTORY = Path(__file__).parent / "format_1"
PREDEFINED_MODELS = {
    "on_off": hm.OnOff(17, 40, tau=10.5, signal=2),
    "poisson_normal": hm.PoissonNormal.from_background(17, 6.7, 1.75),
    "counting": hm.Counting(6, 0.94, background_error=0.09, signal=2.24, signal_error=0.29),
    "binned": hm.Binned(
        [31, 17],
        [2, 5],
        [28, 12],
        control_observed=[210, 95],
        control_background=[205, 99],
        shape="free",
    ),
    "simplified": hm.Simplified([12, 9], [2, 3], [10, 8], [[4, 1], [1, 2]]),
}


def build_general_model():
    mass = hm.Parameter("mass", bounds=(0, 2))
    signal = [
        hm.NormFactor("mu", 2, (-1, None)),
        hm.Lumi(0.02, nominal=1.01, name="L"),
        hm.Density(
            "gaussian(x, mass, w)", [0, 1, 2], [mass], {"w": 0.5}, normalize=False, points=8
        ),
        hm.AdditiveStatError([0.1, 0.2], name="added"),
    ]
    top = [
        hm.NormSys("scale", up=1.1, down=0.8, interpolation="combine"),
        hm.HistoSys("jes", up=[29, 13], down=[27, 10], smooth_range=0.5),
        hm.StatError([1.1, 0.8], constraint="poisson"),
        hm.Formula("a * c", [hm.Parameter("a", 2, fixed=True)], {"c": [0.5, 0.6]}),
    ]
    fakes = [
        hm.ShapeSys("closure", [20], constraint="gaussian"),
        hm.ShapeFactor("free", 1.5, (0, 9)),
        hm.NormFactor("g", constraint=hm.GaussianConstraint(1, 0.2)),
        hm.NormFactor("p", constraint=hm.PoissonConstraint(40, tau=41)),
        hm.NormFactor("n", constraint=hm.NormalCountConstraint(9.5, tau=9)),
    ]
    samples = [hm.Sample("signal", [5, 5], signal), hm.Sample("top", [28, 12], top, clip=True)]
    control = hm.Channel("CR \N{MICRO SIGN}", [412], [hm.Sample("fakes", [395], fakes)])
    return hm.Model(
        [hm.Channel("SR", [31, 17], samples), control],
        ["mu", "mass"],
        parameters={"scale": {"init": 0.5, "bounds": (None, 1), "fixed": True, "constraint": None}},
        priors={
            "mu": hm.Flat(),
            "mass": hm.Uniform(0.5, 1.5),
            "free": hm.LogUniform(0.1, 9),
            "g": hm.InverseSqrt(),
            "p": hm.PowerLaw(-0.25),
            "n": hm.Gamma(2, 3),
            "jes": hm.Normal(0.1, 2),
            "L": hm.LogNormal(0, 0.5),
            "closure": hm.HalfNormal(4),
        },
    ).with_groups({"detector": ["L", "jes"]})


def contains_stored_values(loaded, stored):
    """Return whether `loaded` has every value of `stored`. A later release may add fields."""
    if isinstance(stored, dict):
        return all(
            contains_stored_values(loaded[key], value)
            for key, value in stored.items()
            if key != "format"
        )
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(
            map(contains_stored_values, loaded, stored, strict=True)
        )
    return loaded == stored


def test_model_file_with_every_declaration_loads():
    assert hm.load(FORMAT_1_DIRECTORY / "general.toml") == build_general_model()


@pytest.mark.parametrize("name", PREDEFINED_MODELS)
def test_predefined_model_file_loads(name):
    assert hm.load(FORMAT_1_DIRECTORY / "ready_made" / f"{name}.toml") == PREDEFINED_MODELS[name]


@pytest.mark.parametrize(
    "path", sorted(FORMAT_1_DIRECTORY.glob("results/*.json")), ids=lambda path: path.stem
)
def test_saved_result_loads(path):
    result = hm.load_result(path)
    assert contains_stored_values(result.to_dict(), json.loads(path.read_text(encoding="utf-8")))
    assert repr(result)
    assert [note.code for note in result.notes] == [""] * len(result.notes)
