"""Every result class serialises to strict JSON and deserialises without loss."""

import json
from dataclasses import fields, is_dataclass

import numpy as np
import pytest

import hepmodels as hm
from hepmodels.formats.result_json import deserialize_result
from hepmodels.results.base import Provenance
from hepmodels.results.notes import Note
from tests.support.formula_models import make_bump_model
from tests.support.sample_files import EXAMPLES

MODEL = hm.load(EXAMPLES / "search.toml")
LOW_COUNT = hm.Counting(observed=2, background=1.5)
RESULTS = {
    "fit": lambda: hm.fit(MODEL, minos="mu"),
    "limit": lambda: hm.upper_limit(MODEL, "cls-asymptotic"),
    "empty limit": lambda: hm.upper_limit(hm.Counting(0, 9), "classical"),
    "infinite significance": lambda: hm.significance(hm.Counting(1, 0)),
    "toys": lambda: hm.hypotest(MODEL, 1, hm.CLs(hm.Toys(toys=200)), seed=3),
    "interval": lambda: hm.interval(LOW_COUNT),
    "comparison": lambda: hm.compare(LOW_COUNT, ["cls", "profile", "bayes"]),
    "scan": lambda: hm.profile_scan(MODEL, [0, 1]),
    "p-values": lambda: hm.pvalue_function(LOW_COUNT, [0, 1]),
    "sensitivity": lambda: hm.sensitivity(LOW_COUNT),
    "coverage": lambda: hm.coverage(LOW_COUNT, "profile", [1]),
    "pulls": lambda: hm.pulls(MODEL),
    "impacts": lambda: hm.impacts(MODEL),
    "breakdown": lambda: hm.breakdown(MODEL),
    "correlations": lambda: hm.correlations(MODEL),
    "yields": lambda: hm.yields(MODEL),
    "goodness of fit": lambda: hm.goodness_of_fit(MODEL, "asymptotic"),
    "region": lambda: hm.region(MODEL, "profile", pois=["mu", "k_top"]),
    "mass scan": lambda: hm.mass_scan(make_bump_model(), "mass", None, "cls-asymptotic", toys=20),
    "priors": lambda: hm.prior_sensitivity(LOW_COUNT),
    "grid": lambda: hm.grid({"a": LOW_COUNT, "b": LOW_COUNT.fix(mu=1)}, "limit"),
}


def assert_deep_equal(actual, expected):
    """Compare values and types: arrays must be arrays, and the keys of a band integers."""
    if isinstance(expected, Provenance):
        assert (actual.digest, actual.version) == (expected.digest, hm.__version__)
    elif is_dataclass(expected):
        assert type(actual) is type(expected)
        for field in fields(expected):
            if not field.metadata.get("live"):
                assert_deep_equal(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_deep_equal(tuple(actual.values()), tuple(expected.values()))
    elif isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_deep_equal(*pair)
    elif isinstance(expected, Note):
        assert (actual.code, actual) == (expected.code, expected)
    else:
        assert isinstance(actual, np.ndarray) == isinstance(expected, np.ndarray)
        np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("name", RESULTS)
def test_result_round_trip(name, tmp_path):
    result = RESULTS[name]()
    hm.save(result, tmp_path / "r.json")
    json.loads((tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    loaded = hm.load_result(tmp_path / "r.json")
    assert_deep_equal(loaded, result)
    assert (loaded, repr(loaded)) == (result, repr(result))
    assert all(note.code for note in result.notes)


def test_saved_result_records_its_provenance():
    saved = RESULTS["toys"]().to_dict()
    assert saved["format"] == 1
    assert saved["provenance"]["model"] == MODEL.digest
    assert saved["provenance"]["settings"]["seed"] == 3
    assert "toys=200" in saved["provenance"]["settings"]["method"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has the format 2"),
        ({"result": "Model"}, "no kind of result 'Model'"),
        ({"observed": "high"}, "'observed': 'high' is not of the type float"),
        ({"expected": {"one": 1}}, "'expected': the key 'one'"),
        ({"notes": [], "note_codes": ["a"]}, "'note_codes': has 1 entries, not 0"),
        ({"notes": ["a"], "note_codes": [1]}, "'note_codes': 1 is not of the type str"),
        ({"limit": 1}, "no key 'limit'"),
    ],
)
def test_corrupted_result_is_rejected(change, message):
    with pytest.raises(hm.ModelError, match=message):
        deserialize_result(RESULTS["limit"]().to_dict() | change)


def test_model_and_result_files_are_not_interchangeable(tmp_path):
    hm.save(RESULTS["limit"](), tmp_path / "r.json")
    with pytest.raises(hm.ModelError, match="load_result"):
        hm.load(tmp_path / "r.json")
    with pytest.raises(hm.ModelError, match="a saved result has no 'result'"):
        hm.load_result(EXAMPLES / "workspace.json")
    with pytest.raises(hm.ModelError, match=r"must end in \.json"):
        hm.save(RESULTS["limit"](), tmp_path / "r.toml")
