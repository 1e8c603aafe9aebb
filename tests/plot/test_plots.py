"""Every plot is legible, shows its result's values, runs no fit and leaves rcParams unchanged."""

import subprocess
import sys
from itertools import combinations, product
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.patches import StepPatch
from matplotlib.text import Text
from scipy import optimize

import hepmodels as hm
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.plot import style
from hepmodels.results.inference import Scan
from tests.support import gallery
from tests.support.random_models import make_large_model
from tests.support.references import get_data_path

mpl.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def collect_drawn_texts(figure, monkeypatch):
    """Return the string and the bounding box of each text that is actually drawn."""
    boxes, draw = [], Text.draw

    def record_text(text, renderer):
        if text.get_visible() and text.get_text():
            boxes.append((text.get_text(), text.get_window_extent(renderer).padded(-1)))
        draw(text, renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", record_text)
        figure.draw_without_rendering()
    return boxes


def assert_legible(ax, monkeypatch):
    texts = collect_drawn_texts(ax.figure, monkeypatch)
    assert [(a, b) for (a, box), (b, other) in combinations(texts, 2) if box.overlaps(other)] == []
    assert [text for text, box in texts if ax.figure.bbox.count_contains(box.corners()) < 4] == []
    assert any(panel.get_xlabel() or panel.get_ylabel() for panel in ax.figure.axes)


@pytest.mark.parametrize("name", gallery.PLOTS)
def test_plot_is_legible_and_has_no_side_effects(name, monkeypatch):
    draw, settings = gallery.PLOTS[name](), dict(mpl.rcParams)
    monkeypatch.delattr(Likelihood, "__init__")
    assert_legible(draw(), monkeypatch)
    figure, (ax, other_ax) = pyplot.subplots(1, 2, figsize=(9, 4))
    assert draw(ax) is ax
    assert ax.has_data()
    assert not other_ax.has_data()
    assert figure.get_size_inches().tolist() == [9, 4]
    assert dict(mpl.rcParams) == settings


def test_every_plot_is_in_the_gallery():
    assert {name.split("-")[0] for name in gallery.PLOTS} == set(hm.plot.__all__)


MODELS = {
    "one bin": lambda: hm.Counting(observed=0, background=0.0),
    "many bins": lambda: make_large_model(300, nuisance_count=4),
    "compressed": lambda: hm.load(
        get_data_path("histfactory", "atlas_compressed_150_135_nomsig.json")
    ),
}


@pytest.mark.parametrize(
    ("name", "diagnostic"),
    [
        *product(["one bin", "compressed"], ["yields", "pulls", "impacts", "correlations"]),
        ("many bins", "yields"),
    ],
)
def test_small_and_large_models_are_legible(name, diagnostic, monkeypatch):
    result = getattr(hm, diagnostic)(MODELS[name]())
    assert_legible(getattr(hm.plot, diagnostic)(result), monkeypatch)


def test_the_stack_sums_to_the_total_with_negative_and_many_samples():
    samples = [hm.Sample(f"b{index}", [index + 1, 3]) for index in range(12)]
    samples += [hm.Sample("negative", [-5, 2]), hm.Sample("s", [1, 2], [hm.NormFactor("mu")])]
    result = hm.yields(hm.Model(hm.Channel("SR", [70, 0], samples)), prefit=True)
    ax = hm.plot.yields(result)
    layers = {patch.get_label(): patch.get_data() for patch in ax.findobj(StepPatch)}
    assert layers["s"].values.tolist() == [74, 40]
    assert layers["s"].baseline.tolist() == [73, 38]
    assert "6 others" in layers
    bars = np.array(ax.containers[0].lines[2][0].get_segments())[:, :, 1]
    assert bars[1] == pytest.approx([0, 1.841], abs=1e-3)  # Garwood's interval for no events
    ratios = ax.figure.axes[1].containers[0].lines[0].get_ydata()
    assert list(ratios) == pytest.approx([70 / 74, 0])


def test_a_histogram_of_draws_is_drawn_as_steps_from_edge_to_edge():
    draws = np.random.default_rng(0).exponential(size=4000)
    densities, edges = np.histogram(draws, 50, (0, 6), density=True)
    scan = Scan("density", (edges[1:] + edges[:-1]) / 2, densities)
    limit = hm.Limit(method="bayes-mcmc", poi="mu", cl=0.95, observed=3.0, scan=scan)
    x, y = hm.plot.posterior(limit).lines[0].get_data()
    assert [x[0], x[-1], np.diff(x) @ y[1:]] == pytest.approx([0, 6, 1])
    assert not (np.diff(x) * np.diff(y)).any()


def test_names_are_escaped_in_legends():
    legend = hm.plot.yields(hm.yields(gallery.make_model())).get_legend()
    assert r" _\$\notmath{\$ <b>" in [text.get_text() for text in legend.get_texts()]
    with mpl.rc_context({"text.parse_math": False}):
        assert style.escape_label("$x$") == "$x$"
    with mpl.rc_context({"text.usetex": True}):
        assert style.escape_label(r"a_\b") == r"a\_\textbackslash{}b"


@pytest.mark.parametrize("question", ["hypotest", "limit"])
def test_the_exclusion_contour_passes_where_the_limit_is_one(question):
    events = hm.upper_limit(hm.Counting(observed=9, background=11), "cls-asymptotic").observed
    mass = optimize.brentq(lambda m: 4000 * np.exp(-m / 150) - events, 500, 1300)
    grid = gallery.compute_signal_grid(question)
    ax = hm.plot.exclusion(
        grid, x=[float(name.split("_")[0]) for name in grid["name"]], y="m_light"
    )
    observed = next(artist for artist in ax.collections if not getattr(artist, "filled", True))
    points = observed.get_paths()[0].vertices
    assert points[points[:, 1].argmin()] == pytest.approx([mass, 0], abs=10)


def test_a_saved_result_plots(tmp_path):
    for diagnostic in ("yields", "pulls", "impacts", "correlations", "breakdown"):
        hm.save(result := getattr(hm, diagnostic)(gallery.make_model()), tmp_path / "result.json")
        assert (loaded := hm.load_result(tmp_path / "result.json")) == result
        assert getattr(hm.plot, diagnostic)(loaded).has_data()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: hm.plot.pulls(model), "takes a result of type Pulls, not Model"),
        (lambda model: hm.plot.cls(hm.upper_limit(model, "profile")), "use the method 'cls'"),
        (
            lambda model: hm.plot.distribution(hm.significance(model, "rstar")),
            "use the method 'toys'",
        ),
        (lambda model: hm.plot.yields(hm.yields(model), channel="sr"), "did you mean 'SR'"),
        (lambda model: hm.plot.yields(hm.yields(model), edges=[0, 1]), "5 increasing numbers"),
        (lambda model: hm.plot.pulls(hm.pulls(model), top=0), "'top'"),
        (
            lambda _: hm.plot.limits(gallery.compute_signal_grid("limit"), x=[1, 2]),
            "each of the 32",
        ),
        (lambda _: hm.plot.coverage([]), "no result"),
        (lambda _: hm.plot.limits(gallery.compute_signal_grid("limit")), "name the axes"),
        (
            lambda _: hm.plot.limits(gallery.compute_signal_grid("limit"), x="m_heavy"),
            "one for each",
        ),
        (lambda _: hm.plot.exclusion(gallery.compute_signal_grid("limit"), cl=0.9), "the same cl"),
        (
            lambda _: hm.plot.exclusion(gallery.compute_signal_grid("limit"), x="m_heavy", y="m"),
            "no numeric",
        ),
    ],
)
def test_invalid_arguments_raise_and_open_no_figure(call, message):
    with pytest.raises(hm.ModelError, match=message):
        call(gallery.make_model())
    assert not pyplot.get_fignums()


def test_matplotlib_loads_on_first_use():
    code = "import sys, hepmodels as hm; assert 'matplotlib' not in sys.modules; hm.plot.cls"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(hm.__file__).parents[1])
