"""HistFactory JSON: reading, patching and writing, against pyhf and jsonpatch."""

import copy
import json
from dataclasses import replace

import jsonpatch
import numpy as np
import pyhf
import pytest

import hepmodels as hm
from hepmodels.formats import file_io
from hepmodels.formats.histfactory.patches import apply_patch
from hepmodels.formats.histfactory.reader import Workspace
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.random_models import draw_parameter_values, make_random_model
from tests.support.references import get_data_path, load_reference
from tests.support.sample_files import EXAMPLES, edit_example, load_text, to_pyhf_order

BACKGROUND, PATCHSET = EXAMPLES / "workspace.json", EXAMPLES / "patchset.json"


def build_patched_document():
    patchset = pyhf.PatchSet(json.loads(PATCHSET.read_text()))
    return dict(patchset.apply(json.loads(BACKGROUND.read_text()), "m500"))


def assert_same_likelihood(model, document):
    workspace = pyhf.Workspace(document)
    pyhf_model = workspace.model()
    likelihood = Likelihood(model)
    points = [draw_parameter_values(model, seed, scale=0.3) for seed in range(3)]
    data = workspace.data(pyhf_model)
    expected = [
        -2 * pyhf_model.logpdf(to_pyhf_order(model, pyhf_model, x), data)[0] for x in points
    ]
    actual = [likelihood.compute_deviance(x) for x in points]
    assert np.diff(actual) == pytest.approx(np.diff(expected), rel=1e-7, abs=1e-7)
    fixed = [p.fixed for p in model.parameters.values()]
    assert to_pyhf_order(model, pyhf_model, fixed) == pyhf_model.config.suggested_fixed()
    return pyhf_model


def test_measurement_settings_agree_with_pyhf(tmp_path):
    document = build_patched_document()
    document["channels"][1]["samples"][0]["modifiers"] += [
        {"name": "lumi", "type": "lumi", "data": None},
        {"name": "mc", "type": "shapesys", "data": [60]},
    ]
    document["channels"][0]["samples"].append(
        {
            "name": "interference",
            "data": [-3, 2, 0],
            "modifiers": [
                {"name": "sign", "type": "shapesys", "data": [1, 1, 1]},
                {"name": "free", "type": "shapefactor", "data": None},
            ],
        }
    )
    document["measurements"][0]["config"]["parameters"] = [
        {"name": "lumi", "auxdata": [1.1], "sigmas": [0.05], "inits": [1], "bounds": [[0.5, 2]]},
        {"name": "jes", "auxdata": [0.3], "bounds": [[-2, 3]]},
        {"name": "theory", "fixed": True, "inits": [0.5]},
        {"name": "mc", "factors": [900.5], "auxdata": [880]},
        {"name": "staterror_SR", "sigmas": [0.1, 0.2, 0.3]},
        {"name": "mu", "bounds": [[0.1, 3]]},
        {"name": "unused", "fixed": True},
    ]
    model = load_text(tmp_path, "w.json", json.dumps(document))
    pyhf_model = assert_same_likelihood(model, document)
    parameters = to_pyhf_order(model, pyhf_model, model.parameters.values())
    assert [p.init for p in parameters] == pyhf_model.config.suggested_init()
    bounds = [tuple(pair) for pair in pyhf_model.config.suggested_bounds()]
    bounds[pyhf_model.config.poi_index] = (0, None)
    assert [p.bounds for p in parameters] == bounds


def test_one_staterror_in_several_channels(tmp_path):
    document = json.loads(BACKGROUND.read_text())
    shared = {"name": "staterror_SR", "type": "staterror", "data": [60]}
    document["channels"][1]["samples"][0]["modifiers"].append(shared)
    settings = {"name": "staterror_SR", "auxdata": [1.01, 0.98, 1.03, 0.9]}
    document["measurements"][0]["config"] = {"poi": "k_top", "parameters": [settings]}
    assert_same_likelihood(load_text(tmp_path, "w.json", json.dumps(document)), document)


def test_measurements_are_chosen_by_name(tmp_path):
    document = build_patched_document()
    document["measurements"].append({"name": "top", "config": {"poi": "k_top", "parameters": []}})
    assert load_text(tmp_path, "w.json", json.dumps(document)).poi == "mu"
    assert hm.load(tmp_path / "w.json", measurement="top").poi == "k_top"
    assert hm.load(BACKGROUND, poi="k_top").parameters["k_top"].bounds == (0, None)


def test_all_forms_of_the_patch_argument_agree(tmp_path):
    expected = load_text(tmp_path, "w.json", json.dumps(build_patched_document()))
    operations = json.loads(PATCHSET.read_text())["patches"][1]["patch"]
    (tmp_path / "patch.json").write_text(json.dumps(operations))
    assert hm.load(BACKGROUND, PATCHSET, point="m500") == expected
    assert hm.load(BACKGROUND, PATCHSET, point=[500]) == expected
    assert hm.load(BACKGROUND, tmp_path / "patch.json") == expected
    assert hm.load(BACKGROUND, operations) == expected
    second = [{"op": "replace", "path": "/observations/1/data/0", "value": 7}]
    twice = hm.load(BACKGROUND, [tmp_path / "patch.json", second])
    assert twice == expected.with_observed(CR=[7])


@pytest.mark.parametrize("seed", range(8))
def test_patching_agrees_with_jsonpatch_and_leaves_the_original(seed):
    source, target = (hm.to_workspace(make_random_model(seed + step)) for step in (0, 1))
    operations = [
        *jsonpatch.make_patch(source, target),
        {"op": "copy", "from": "/channels/0/samples/0", "path": "/channels/1/samples/-"},
        {"op": "replace", "path": "/channels/0/samples/0/data/0", "value": 1},
        {"op": "move", "from": "/channels/0/samples/0", "path": "/channels/0/samples/2/name"},
        {"op": "test", "path": "/version", "value": "1.0.0"},
    ]
    before = copy.deepcopy((source, operations))
    actual = apply_patch(source, operations)
    assert (source, operations) == before
    assert actual == jsonpatch.apply_patch(source, operations)


def test_only_unmodified_samples_are_shared():
    workspace = Workspace(build_patched_document())
    first = workspace.build_model()
    second = workspace.build_model(
        [{"op": "replace", "path": "/channels/0/samples/0/data/0", "value": 1}]
    )
    assert second.channels[0].samples[1] is first.channels[0].samples[1]
    assert second.channels[0].samples[0].yields[0] == 1
    assert workspace.build_model() == first


def test_a_patch_without_signal_gives_a_poi_without_effect():
    model = hm.load(BACKGROUND, [{"op": "remove", "path": "/channels/1"}])
    assert model.expected(mu=5)["SR"].tolist() == [280, 120, 35.5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"histosys"', '"histsys"', "channel 'SR', sample 'top', modifier 'jes'.*mean 'histosys'"),
        ("[290, 130, 40]", "[290, 130]", "sample 'top', modifier 'jes': 'up' has 2 bins"),
        ("[301, 122, 41]", "[301, NaN, 41]", "channel 'SR': 'observed' must be finite"),
        ("[301, 122, 41]", '["301", 122, 41]', "channel 'SR': 'observed' must be numbers"),
        ('"name": "CR", "data"', '"name": "VR", "data"', "channel 'CR': has no entry"),
        ('"version": "1.0.0"', '"version": "2.0.0"', "version '2.0.0'"),
        ('"version"', '"observations": [], "version"', "'observations' is given twice"),
        ('"version": "1.0.0"', '"version": "1.0.0",', "not valid JSON.*line"),
        ('"parameters": []', '"parameters": [{"name": "jes", "init": [1]}]', "mean 'inits'"),
        ('"parameters": []', '"parameters": [{"name": "jes", "inits": [1, 1]}]', "has 2 entries"),
        ('"parameters": []', '"parameters": [{"name": "k_top", "sigmas": [1]}]', "does not apply"),
        ('"normfactor"', '"lumi"', "'auxdata' and 'sigmas'"),
    ],
)
def test_invalid_workspaces_are_rejected_with_the_location(tmp_path, old, new, message):
    with pytest.raises(hm.ModelError, match=message):
        load_text(tmp_path, "w.json", edit_example("workspace.json", old, new), poi="k_top")


def test_patch_errors_name_the_cause(tmp_path):
    with pytest.raises(hm.ModelError, match="needs a patch"):
        hm.load(BACKGROUND)
    with pytest.raises(hm.ModelError, match="choose a point of the patchset: m300, m500"):
        hm.load(BACKGROUND, PATCHSET)
    with pytest.raises(hm.ModelError, match="contains patches, not a workspace"):
        hm.load(PATCHSET)
    with pytest.raises(hm.ModelError, match=r"operation 1 \(remove /channels/7\) does not fit"):
        hm.load(BACKGROUND, [{"op": "remove", "path": "/channels/7"}])
    modified = edit_example("workspace.json", "4120", "4121")
    with pytest.raises(hm.ModelError, match="made for another workspace"):
        load_text(tmp_path, "w.json", modified, patch=PATCHSET, point="m500")


def test_input_over_the_size_and_nesting_limits_is_rejected(tmp_path, monkeypatch):
    with pytest.raises(hm.ModelError, match="nested too deeply"):
        load_text(tmp_path, "w.json", "[" * 200_000)
    with pytest.raises(hm.ModelError, match="nested too deeply"):
        load_text(tmp_path, "m.toml", "a = " + "[" * 200_000)
    monkeypatch.setattr("hepmodels.formats.histfactory.patches.MAX_COPIED_BYTES", 10**6)
    with pytest.raises(hm.ModelError, match="copies over 1 MB"):
        hm.load(BACKGROUND, [{"op": "copy", "from": "/channels", "path": "/channels/0"}] * 60)
    monkeypatch.setattr(file_io, "MAX_FILE_BYTES", 100)
    with pytest.raises(hm.ModelError, match="larger than the limit"):
        hm.load(BACKGROUND)


@pytest.mark.parametrize(
    "model",
    [
        *map(make_random_model, range(3)),
        make_random_model(3).asimov(mu=2, k=1.1, lumi=1.01, fakes_c0=0.9).fix(staterror_c0=1.05),
        hm.OnOff(n_on=17, n_off=40, tau=1.5),
        hm.Counting(observed=6, background=0.94, background_error=0.09, signal_error=0.2),
        hm.Binned(
            [3, 4],
            [1, 2],
            [2, 3],
            control_observed=[20, 9],
            control_background=[9, 9],
            shape="free",
        ),
    ],
    ids=range(7),
)
def test_pyhf_reads_a_written_workspace(model, tmp_path):
    hm.save(model, tmp_path / "w.json")
    assert_same_likelihood(model, json.loads((tmp_path / "w.json").read_text()))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (hm.PoissonNormal(n_on=17, n_off=14.66, tau=2.19), "modifier 'b'.*NormalCountConstraint"),
        (hm.load(EXAMPLES / "datacard.txt"), "sample 'signal', modifier 'lumi'.*interpolation"),
        (hm.load(EXAMPLES / "search.toml"), "the prior of 'mu'"),
        (make_random_model(0).with_poi("mu", "k"), "parameters of interest mu, k"),
        (
            make_random_model(0, bin_count=2).fix({"fakes_c0[0]": 1}),
            "'fakes_c0'.*only some of its bins",
        ),
    ],
    ids=range(5),
)
def test_saving_unsupported_features_is_rejected(model, message, tmp_path):
    with pytest.raises(hm.ModelError, match=message):
        hm.save(model, tmp_path / "w.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "case", load_reference("workspaces")["cases"], ids=lambda case: case["file"]
)
def test_published_workspaces_round_trip(case):
    model = hm.load(get_data_path("histfactory", case["file"]))
    assert (len(model.parameters), model.poi) == (case["parameters"], case["poi"])
    assert Workspace(hm.to_workspace(model)).build_model() == model


def test_a_published_patchset_gives_the_published_workspace():
    def get_path(name):
        return get_data_path("histfactory", f"atlas_3L_eRJR_{name}.json")

    assert hm.load(get_path("bkgonly"), get_path("patchset"), point=(300, 100)) == hm.load(
        get_path("300_100")
    )


def test_patch_without_signal_adds_a_note_and_rejects_an_unknown_poi():
    no_op_patch = [{"op": "test", "path": "/version", "value": "1.0.0"}]
    result = hm.hypotest(hm.load(EXAMPLES / "workspace.json", no_op_patch), 1, "cls-asymptotic")
    assert result.cls == 1
    assert "mu = 1 adds no events" in result.notes[-1]
    with pytest.raises(hm.ModelError, match="no parameter 'ktop'; did you mean 'k_top'"):
        hm.load(EXAMPLES / "workspace.json", no_op_patch, poi="ktop")


def save_and_load(model, path):
    hm.save(model, path)
    return hm.load(path)


@pytest.mark.parametrize("suffix", [".json", ".toml"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"mu": {"bounds": (0, 5)}},
        {"mu": {"bounds": (0, 10)}},
        {"mu": {"bounds": (0, 1e6)}},
        {"mu": {"bounds": (0.5, 2e6)}},
        {"mu": {"bounds": (None, 3), "init": -20}},
        {"mu": {"bounds": (-2, None), "init": 0}},
        {"mu": {"fixed": True, "init": 2}},
        {"k": {"bounds": (None, None), "init": 40}},
        {"k": {"bounds": (0, 10), "fixed": True}},
        {"lumi": {"constraint": hm.GaussianConstraint(1.1, 0.3), "bounds": (0.5, 2)}},
        {"lumi": {"constraint": None}},
        {"jes": {"constraint": hm.GaussianConstraint(0.4, 1), "bounds": (None, None)}},
        {"jes": {"init": 0.5, "fixed": True}},
        {"free[1]": {"bounds": (0.2, 30), "init": 12}},
        {"mc[0]": {"constraint": hm.PoissonConstraint(7, tau=9), "bounds": (0.1, 4)}},
        {"staterror_SR[1]": {"constraint": hm.GaussianConstraint(0.9, 0.2)}},
        {"staterror_SR": {"bounds": (-3, None), "init": -1}},
        {"staterror_SR": {"bounds": (None, 3)}},
        {"staterror_SR": {"fixed": True, "init": 1.2}},
    ],
    ids=str,
)
def test_parameter_settings_round_trip(settings, suffix, tmp_path):
    top = [hm.NormFactor("k"), hm.NormSys("jes", up=1.1, down=0.8), hm.StatError([1, 2])]
    samples = [
        hm.Sample("signal", [2, 3], [hm.NormFactor("mu"), hm.Lumi(0.02)]),
        hm.Sample("top", [10, 20], top),
        hm.Sample("fakes", [4, 5], [hm.ShapeFactor("free"), hm.ShapeSys("mc", [1, 2])]),
    ]
    model = hm.Model(hm.Channel("SR", [15, 27], samples), parameters=settings)
    loaded = save_and_load(model, tmp_path / f"model{suffix}")
    assert loaded.parameters.keys() == model.parameters.keys()
    for name, expected in model.parameters.items():
        actual = loaded.parameters[name]
        assert replace(actual, bounds=expected.bounds) == expected
        # A workspace has 1e-10 for a gamma's lower bound of 0.
        expected_bounds = pytest.approx((expected.lower, expected.upper), rel=1e-15, abs=1e-10)
        assert (actual.lower, actual.upper) == expected_bounds


def test_limit_above_a_saved_poi_bound_raises(tmp_path):
    model = hm.Counting(20, 3).with_parameters(mu={"bounds": (0, 5)})
    with pytest.raises(hm.HepModelsError, match="bound"):
        hm.upper_limit(save_and_load(model, tmp_path / "w.json"), "cls-asymptotic")


@pytest.mark.parametrize("parameters", [[], [{"name": "mu", "bounds": [[0, 10]]}]])
def test_the_poi_range_of_another_tool_is_removed(parameters, tmp_path):
    document = build_patched_document()
    document["measurements"][0]["config"]["parameters"] = parameters
    model = load_text(tmp_path, "w.json", json.dumps(document))
    assert model.parameters["mu"].bounds == (0, None)
    assert save_and_load(model, tmp_path / "copy.json") == model
    assert hm.load(tmp_path / "copy.json", poi="k_top").parameters["k_top"].bounds == (0, None)


def test_omitted_groups_give_a_warning(tmp_path):
    model = make_random_model(0).with_groups({"scales": ["k", "lumi"]})
    with pytest.warns(UserWarning, match="the groups 'scales', which are omitted"):
        assert not save_and_load(model, tmp_path / "w.json").groups


@pytest.mark.parametrize("bounds", [(-1, 1e6), (-1e6, None), (None, 1e6)])
def test_bound_equal_to_the_sentinel_round_trips_exactly(bounds, tmp_path):
    model = hm.Counting(9, 3).with_parameters(mu={"bounds": bounds})
    assert save_and_load(model, tmp_path / "model.json").parameters["mu"].bounds == bounds
