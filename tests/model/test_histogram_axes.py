import copy
import pickle

import hist
import numpy as np
import pandas as pd
import pytest
import uproot

import hepmodels as hm

MU = hm.NormFactor("mu")


def make_histogram(values, *axes):
    histogram = hist.Hist(*axes, storage=hist.storage.Weight())
    histogram.view().value = histogram.view().variance = values
    return histogram


def make_categorical(**counts):
    axis = hist.axis.StrCategory(list(counts), name="flavor", label="Lepton flavor")
    return make_histogram(list(counts.values()), axis)


def make_continuous(*edges):
    return make_histogram(np.ones(len(edges) - 1), hist.axis.Variable(edges))


def make_model(observed, yields, *modifiers):
    return hm.Model(hm.Channel("SR", observed, [hm.Sample("top", yields, [MU, *modifiers])]))


DATA = make_categorical(ee=1, mm=2, em=3)
ROTATED = make_categorical(mm=16, em=25, ee=9)  # This permutation is not its own inverse.
ORDERED = [9, 16, 25]
MODIFIER_FACTORIES = [
    lambda values: hm.HistoSys("a", up=values, down=values),
    lambda values: hm.Formula("c", constants={"c": values}),
]
ERROR_FACTORIES = [hm.StatError, hm.AdditiveStatError, lambda errors: hm.ShapeSys("a", errors)]


@pytest.mark.parametrize(
    ("factory", "expected"),
    [(factory, ORDERED) for factory in MODIFIER_FACTORIES]
    + [(factory, [3, 4, 5]) for factory in ERROR_FACTORIES],
)
def test_categories_are_matched_by_label(factory, expected):
    reference = make_model([1, 2, 3], ORDERED, factory(expected))
    assert make_model(DATA, ROTATED, factory(ROTATED)) == reference
    assert make_model(DATA, ORDERED, factory(ROTATED)) == reference
    assert make_model(DATA, ROTATED, factory(np.roll(expected, -1))) == reference
    with pytest.raises(hm.ModelError, match=r"channel 'SR', sample 'top', modifier .*missing"):
        make_model(DATA, ORDERED, factory(make_categorical(ee=1, mm=2, tt=3)))


def test_up_and_down_are_matched():
    assert hm.HistoSys("a", up=DATA, down=ROTATED).down.tolist() == ORDERED


@pytest.mark.parametrize(
    ("observed", "yields", "message"),
    [
        (DATA, make_categorical(ee=1, mm=2, tt=3), r"missing \['em'\], unexpected \['tt'\]"),
        (DATA, make_continuous(0, 1, 2, 3), "has edges, expected categories"),
        (make_continuous(0, 1, 2), make_continuous(0, 1.5, 2), "edge 1 is 1.5, expected 1"),
        (make_continuous(0, 1e-9, 2e-9), make_continuous(0, 1e-9, 3e-9), "edge 2"),
        (make_continuous(0, 1, np.inf), make_continuous(0, 1, 9), "edge 2 is 9, expected inf"),
        (DATA, make_histogram(1, DATA.axes[0], hist.axis.Regular(1, 0, 1)), "2 axes, expected 1"),
    ],
)
def test_different_axes_are_an_error(observed, yields, message):
    with pytest.raises(hm.ModelError, match=f"channel 'SR', sample 'top': 'yields'.*{message}"):
        make_model(observed, yields)
    with pytest.raises(hm.ModelError, match=f"channel 'SR': 'observed'.*{message}"):
        make_model(observed, observed).with_observed(SR=yields)


def test_single_precision_edges_are_equal():
    edges = np.geomspace(0.1, 7000, 30)
    model = make_model(make_continuous(*edges), make_continuous(*edges.astype(np.float32)))
    assert model.channels[0].axes[0].edges == tuple(edges)


def test_multidimensional_histograms_are_matched_by_name_and_label():
    mass, values = hist.axis.Regular(2, 0, 1, name="mass"), np.arange(6.0).reshape(3, 2)
    transposed = make_histogram(values[[1, 2, 0]].T, mass, ROTATED.axes[0])
    model = make_model(make_histogram(1, DATA.axes[0], mass), transposed)
    assert model.expected()["SR"].tolist() == [0, 1, 2, 3, 4, 5]


def test_derived_models_keep_the_axes():
    model = make_model([1, 2, 3], DATA, hm.ShapeFactor("k"), hm.StatError(ROTATED))
    (axis,) = model.channels[0].axes
    assert axis.categories == ("ee", "mm", "em")
    assert (axis.name, axis.label) == ("flavor", "Lepton flavor")
    for derived in [
        model.asimov(mu=2),
        hm.rename(model, channels={"SR": "A"}, parameters={"k": "j"}),
        hm.prune(model, modifiers=["k"]),
        hm.combine(first=model),
        hm.with_covariance(model, "top", np.eye(3)),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ]:
        (channel,) = derived.channels
        assert channel.axes == (axis,)
        assert channel.with_observed(ROTATED).observed.tolist() == ORDERED
    assert model.fix(k=ROTATED) == model.fix(k=ORDERED)


def test_predefined_models_match_categories():
    control = {"control_observed": ROTATED, "control_background": [7, 8, 6], "shape": "free"}
    expected = {"control_observed": ORDERED, "control_background": [6, 7, 8], "shape": "free"}
    assert hm.Binned(DATA, ROTATED, ROTATED, **control) == hm.Binned(
        [1, 2, 3], ORDERED, ORDERED, **expected
    )
    assert hm.Simplified(DATA, DATA, ROTATED, np.diag([4, 9, 1])) == hm.Simplified(
        [2, 3, 1], [2, 3, 1], [16, 25, 9], np.diag([4, 9, 1])
    )
    axes = [hist.axis.StrCategory(["mm", "em", "ee"]) for _ in range(2)]
    assert hm.Simplified(DATA, DATA, DATA, make_histogram(np.diag([4, 9, 1]), *axes)) == (
        hm.Simplified(DATA, DATA, DATA, np.diag([1, 4, 9]))
    )


def test_channels_that_share_per_bin_parameters_need_one_order():
    samples = [hm.Sample("top", DATA, [MU, hm.ShapeFactor("k")])]
    first = hm.Channel("A", DATA, samples)
    with pytest.raises(hm.ModelError, match=r"channel 'B'.*another order"):
        hm.Model([first, hm.Channel("B", ROTATED, samples)])
    model = hm.Model([first, hm.Channel("B", ROTATED, samples, axes=first.axes)])
    assert model.observed["B"].tolist() == ORDERED


MODEL_FILE = """
[channels.SR]
observed = { file = "shapes.root", histogram = "data_obs" }
[channels.SR.samples.top]
yields = { file = "shapes.root", histogram = "top" }
modifiers = [{ kind = "NormFactor", name = "mu" }]
"""
DATACARD = """imax 1
jmax 0
kmax 0
shapes * * FILE $PROCESS
bin SR
observation -1
bin SR
process top
process 0
rate -1
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [("model.toml", MODEL_FILE), ("card.txt", DATACARD.replace("FILE", "shapes.root"))],
)
def test_histograms_in_root_files_are_compared(tmp_path, name, text):
    def load_model(yields):
        with uproot.recreate(tmp_path / "shapes.root") as file:
            file["data_obs"], file["top"] = DATA, yields
        return hm.load(tmp_path / name)

    (tmp_path / name).write_text(text)
    model = load_model(ROTATED)
    assert model.expected()["SR"].tolist() == ORDERED
    assert model.channels[0].axes[0].categories == ("ee", "mm", "em")
    with pytest.raises(hm.ModelError, match=r"channel 'SR', sample 'top'.*unexpected \['tt'\]"):
        load_model(make_categorical(ee=1, mm=2, tt=3))


def test_bin_numbers_in_csv_files_are_compared(tmp_path):
    (tmp_path / "card.txt").write_text(DATACARD.replace("FILE", "shapes.csv"))
    (tmp_path / "shapes.csv").write_text(
        "process,bin,sum_w,sum_ww\ndata_obs,0,1,1\ndata_obs,1,1,1\ntop,0,1,1\ntop,2,1,1\n"
    )
    with pytest.raises(hm.ModelError, match=r"missing \['1'\], unexpected \['2'\]"):
        hm.load(tmp_path / "card.txt")


@pytest.mark.parametrize(
    "declare",
    [
        *MODIFIER_FACTORIES,
        *ERROR_FACTORIES,
        lambda profile: make_model(profile, [1]),
        lambda profile: make_model([1], profile),
        lambda profile: make_model([1], [1]).with_observed(SR=profile),
        lambda profile: hm.Binned([1], [1], profile),
        lambda profile: hm.Counting(profile, 1),
        lambda profile: hm.Simplified([1], [1], [1], profile),
    ],
)
@pytest.mark.parametrize("storage", [hist.storage.Mean, hist.storage.WeightedMean])
def test_profile_histograms_are_an_error(declare, storage):
    profile = hist.Hist(hist.axis.Regular(1, 0, 1), storage=storage())
    with pytest.raises(hm.ModelError, match="profile histogram"):
        declare(profile.fill([0.5, 0.5], sample=[3, 5]))


def make_named(*names, values=1):
    return make_histogram(values, *(hist.axis.Regular(2, 0, 1, name=name) for name in names))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (["pt"], ["eta"], "'eta': expected the axis 'pt'"),
        (["x", "y"], ["y", "z"], "'z': expected the axis 'x'"),
    ],
)
def test_contradictory_axis_names_are_an_error(first, second, message):
    first, second = make_named(*first), make_named(*second)
    with pytest.raises(hm.ModelError, match=message):
        make_model(first, second)
    with pytest.raises(hm.ModelError, match=message):
        make_model(make_named(*[""] * first.ndim), first, hm.StatError(second))
    with pytest.raises(hm.ModelError, match=message):
        make_model(first, first).with_observed(SR=second)


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["y", ""], [1, 3, 2, 4]), (["", "y"], [1, 2, 3, 4]), (["xaxis", "yaxis"], [1, 2, 3, 4])],
)
def test_unnamed_axes_are_paired_after_named_ones(names, expected):
    model = make_model(make_named("x", "y"), make_named(*names, values=[[1, 2], [3, 4]]))
    assert model.expected()["SR"].tolist() == expected


def test_root_axis_titles_are_not_compared(tmp_path):
    with uproot.recreate(tmp_path / "shapes.root") as file:
        file["top"] = make_histogram([3, 4], hist.axis.Regular(2, 0, 1, label="p_{T} [GeV]"))
    with uproot.open(tmp_path / "shapes.root") as file:
        for yields in (file["top"], file["top"].to_hist(), file["top"].to_boost()):
            assert make_model(make_named("pt"), yields) == make_model([1, 1], [3, 4])


@pytest.mark.parametrize("index_type", ["str", "object", "category"])
def test_series_are_matched_by_label(index_type):
    series = pd.Series([16, 25, 9], pd.Index(["mm", "em", "ee"], dtype=index_type))
    data = pd.Series({"ee": 1, "mm": 2, "em": 3})
    expected = make_model([1, 2, 3], ORDERED, hm.StatError(ORDERED), hm.ShapeFactor("k"))
    for observed in (data, DATA):
        model = make_model(observed, series, hm.StatError(series), hm.ShapeFactor("k"))
        assert model == expected
        assert model.with_observed(SR=series) == expected.with_observed(SR=ORDERED)
        assert model.fix(k=series) == expected.fix(k=ORDERED)
    with pytest.raises(hm.ModelError, match=r"missing \['em'\], unexpected \['tt'\]"):
        make_model(data, pd.Series({"ee": 1, "mm": 2, "tt": 3}))


def test_series_with_a_numeric_index_is_a_plain_array():
    assert make_model(DATA, pd.Series(ORDERED, [7, 5, 6])) == make_model([1, 2, 3], ORDERED)


def test_labelled_covariance_matrices_are_matched_by_label():
    labels, matrix = ["mm", "em", "ee"], np.diag([4, 9, 1])
    axes = [hist.axis.StrCategory(labels, name=name) for name in ("row", "column")]
    for covariance in [
        pd.DataFrame(matrix, index=labels, columns=labels),
        pd.DataFrame(matrix, columns=labels),
        make_histogram(matrix, *axes),
    ]:
        assert hm.Simplified(DATA, DATA, ROTATED, covariance) == (
            hm.Simplified([1, 2, 3], [1, 2, 3], ORDERED, np.diag([1, 4, 9]))
        )


def test_channels_with_different_edges_can_share_a_shape_factor():
    modifiers = [MU, hm.ShapeFactor("k")]
    model = hm.Model(
        [
            hm.Channel(name, make_continuous(*edges), [hm.Sample("top", [1, 1], modifiers)])
            for name, edges in [("A", (0, 1, 2)), ("B", (0, 5, 9))]
        ]
    )
    assert model.expected(k=[2, 3])["B"].tolist() == [2, 3]
