"""Datacards, against independent implementations of the formulas in Combine's documentation."""

import math

import hist
import numpy as np
import pytest
import uproot

import hepmodels as hm
from tests.support.sample_files import EXAMPLES, edit_example, load_text

COUNTING = (EXAMPLES / "datacard.txt").read_text()
SHAPES = """
shapes * * h.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC
shapes sig * h.root $CHANNEL/sig$MASS
bin A
observation -1
bin     A   A   A
process sig top w
process 0   1   2
rate    -1  60  -1
jes   shape  - 1   -
scale shape? 1.1 0.5 0.9/1.2
"""
HISTOGRAMS = {
    "data_obs": ([40, 25, 12], None),
    "sig125": ([1, 2, 3], [0.1, 0.2, 0.3]),
    "top": ([36, 20, 4], [3, 4, 2.1]),
    "top_jesUp": ([42, 20, 7], None),
    "top_jesDown": ([35, 19, 1], None),
    "top_scaleUp": ([30, 25, 9], None),
    "top_scaleDown": ([39, 15, 3], None),
    "w": ([6, 0.5, 3], [1, 6, 0.5]),
}


def compute_kappa(nu, down, up):
    if abs(nu) >= 0.5:
        return (up if nu > 0 else 1 / down) ** nu
    step = 48 * nu**5 - 40 * nu**3 + 15 * nu
    return math.exp(nu * (math.log(up / down) + math.log(up * down) * step / 4) / 2)


def compute_morph(nu, plus, minus, q):
    if abs(nu) >= q:
        return nu * plus if nu > 0 else -nu * minus
    x = nu / q
    return nu / 2 * (plus - minus + (plus + minus) * (3 * x**5 - 10 * x**3 + 15 * x) / 8)


@pytest.fixture(scope="module")
def shapes_directory(tmp_path_factory):
    shapes_directory = tmp_path_factory.mktemp("shapes")
    lines = ["channel,process,systematic,bin,sum_w,sum_ww"]
    with uproot.recreate(shapes_directory / "h.root") as file:
        for name, (values, errors) in HISTOGRAMS.items():
            variances = np.square(errors or [0, 0, 0])
            histogram = hist.Hist.new.Reg(3, 0, 3).Weight()
            histogram[...] = np.transpose([values, variances])
            file[f"A/{name}"] = histogram
            labels = name.replace("top_", "top,") if "top_" in name else f"{name},nominal"
            lines += [f"A,{labels},{i},{values[i]},{variances[i]}" for i in (2, 0, 1)]
    (shapes_directory / "h.csv").write_text("\n".join(lines))
    return shapes_directory


@pytest.mark.parametrize("nu", [-1.7, -0.4, 0.2, 0.7])
def test_counting_yields(nu):
    model = hm.load(EXAMPLES / "datacard.txt")
    actual = model.expected(r=2, lumi=nu, scale=nu, fake_SR=9, fake_CR=-nu, k_top=1.1)
    signal = 2 * 10.6 * 1.02**nu * compute_kappa(nu, 0.93, 1.05)
    assert actual["SR"] == pytest.approx(signal + 1.1 * 38.5 * 1.08**nu + 0.5 * 9)
    assert actual["CR"] == pytest.approx(1.1 * 370 + 25 * 1.3**-nu)


def test_ranges_constraints_and_groups(tmp_path):
    extra = """
    k_top param 1.1 0.2
    loose lnU - - 2 - -
    theory group += lumi
    nuisance edit freeze lumi
    """
    model = load_text(tmp_path, "c.txt", COUNTING.replace("kmax 4", "kmax 6") + extra)
    parameters = model.parameters
    assert parameters["r"].bounds == (0, None)
    assert parameters["fake_SR"].constraint == hm.PoissonConstraint(12, tau=1)
    assert parameters["k_top"].constraint == hm.GaussianConstraint(1.1, 0.2)
    assert parameters["k_top"].bounds == pytest.approx((0.3, 1.9))
    assert (parameters["loose"].bounds, parameters["loose"].constraint) == ((-1, 1), None)
    assert (parameters["lumi"].fixed, parameters["scale"].fixed) == (True, False)
    assert model.fix(theory=0).parameters["scale"].fixed
    renamed = hm.rename(hm.combine(a=model, b=model), parameters={"scale": "mu_R"})
    assert hm.prune(renamed, modifiers="lumi").groups == {"theory": ("mu_R",)}


def test_a_gmn_without_control_events_still_has_a_yield(tmp_path):
    text = edit_example("datacard.txt", "gmN 12", "gmN 0").replace("6.0", "0")
    assert load_text(tmp_path, "c.txt", text).expected(r=0, fake_SR=3)["SR"] == 38.5 + 1.5


def test_rate_formulas(tmp_path):
    extra = """
    a extArg 3 [const]
    b extArg 2 [0, 4]
    outer rateParam CR fakes TMath::Power(@0,2)/@1+sqrt(@2)-2^@3 inner,a,k_top,lumi
    inner rateParam SR fakes b+1e-1*r b,r
    """
    model = load_text(tmp_path, "c.txt", COUNTING + extra)
    actual = model.expected(r=2, b=1.5, k_top=4, lumi=-1)
    assert actual["CR"] == pytest.approx(4 * 370 + 25 * (1.7**2 / 3 + 2 - 0.5))
    assert model.parameters["a"].fixed
    assert not model.parameters["b"].fixed


@pytest.mark.parametrize(
    ("line", "fixed"),
    [("a extArg 3", False), ("a extArg 3 [const]", True), ("a rateParam SR top 3 [3,3]", True)],
)
def test_variable_is_free_unless_its_range_is_constant(tmp_path, line, fixed):
    model = load_text(tmp_path, "c.txt", f"{COUNTING}{line}\nf rateParam CR top @0*1/2+1./2 a")
    assert model.parameters["a"] == hm.Parameter("a", 3, fixed=fixed)
    assert model.expected()["CR"] == 2 * 370 + 25


@pytest.mark.parametrize(("jes", "scale"), [(0.3, -0.6), (0.7, 1.5), (-2.5, 0.4)])
def test_shape_yields(shapes_directory, jes, scale):
    counts = {name: np.array(values, float) for name, (values, _) in HISTOGRAMS.items()}
    fractions, norm = counts["top"] / 60, 60
    for name, nu, strength in (("jes", jes, 1), ("scale", scale, 0.5)):
        up, down = counts[f"top_{name}Up"], counts[f"top_{name}Down"]
        plus, minus = (varied / varied.sum() - counts["top"] / 60 for varied in (up, down))
        fractions = fractions + compute_morph(strength * nu, plus, minus, q=0.5)
        norm *= compute_kappa(nu, (down.sum() / 60) ** strength, (up.sum() / 60) ** strength)
    others = counts["sig125"] * 1.1**scale + counts["w"] * compute_kappa(scale, 0.9, 1.2)
    actual = load_text(shapes_directory, "c.txt", SHAPES, mass=125).expected(jes=jes, scale=scale)
    clipped = np.maximum(fractions, 1e-9)
    assert actual["A"] == pytest.approx(norm * clipped / clipped.sum() + others)


def load_templates(directory, signal, background, observed, extra_lines=""):
    rows = [
        f"{process},{index},{value},0"
        for process, values in (("s", signal), ("b", background), ("data_obs", observed))
        for index, value in enumerate(values)
    ]
    (directory / "t.csv").write_text("\n".join(["process,bin,sum_w,sum_ww", *rows]))
    card = "shapes * * t.csv $PROCESS\nbin A\nobservation -1\nbin A A\nprocess s b\nprocess 0 1\n"
    return load_text(directory, "t.txt", card + "rate -1 -1\n" + extra_lines)


@pytest.mark.parametrize(
    ("signal", "background", "observed", "extra_lines", "expected"),
    [
        ([-1, 3, 4], [30, 20, 10], [30, 20, 10], "", 1.850),
        ([-1, 3, 4], [30, 20, 10], [30, 20, 10], "A autoMCStats 0", 1.586),
        ([1, 2, 0], [10, 5, 0], [10, 5, 1], "", 2.833),
    ],
)
def test_templates_are_floored_and_rescaled_unless_with_auto_mc_stats(
    tmp_path, signal, background, observed, extra_lines, expected
):
    model = load_templates(tmp_path, signal, background, observed, extra_lines)
    assert hm.upper_limit(model, "cls-asymptotic").observed == pytest.approx(expected, abs=6e-4)


def test_morphed_templates_are_only_floored_with_auto_mc_stats(shapes_directory):
    model = load_text(shapes_directory, "c.txt", SHAPES + "* autoMCStats -1 0 2", mass=125)
    nominal, down = (np.array(HISTOGRAMS[name][0]) for name in ("top", "top_jesDown"))
    morphed = nominal + 4 * (down - nominal)
    assert morphed.min() < 0
    assert model.expected(jes=-4)["A"] - model.expected()["A"] == pytest.approx(
        np.maximum(morphed, 0) - nominal
    )


def test_shapes_from_csv_equal_those_from_root(shapes_directory):
    text = SHAPES + "* autoMCStats 10"
    from_csv = text.replace("h.root", "h.csv").replace("L/", "L:").replace("S_$", "S:$")
    assert load_text(shapes_directory, "csv.txt", from_csv, mass=125) == load_text(
        shapes_directory, "c.txt", text, mass=125
    )


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([23.999998092651367, 5.999999523162842, 1e-8], [24, 6, 0]),
        ([23.999998092651367, 5.99, 1e-8], [23.999998092651367, 5.99, 1e-8]),
    ],
)
def test_single_precision_errors_are_removed_only_from_integer_data(counts, expected, tmp_path):
    rows = [
        f"A,{process},nominal,{index},{value!r},0"
        for process, values in {"data_obs": counts, "sig": [1, 2, 3], "top": [20, 5, 1]}.items()
        for index, value in enumerate(values)
    ]
    (tmp_path / "h.csv").write_text(
        "\n".join(["channel,process,systematic,bin,sum_w,sum_ww", *rows])
    )
    text = (
        "shapes * * h.csv $CHANNEL:$PROCESS:nominal,sum_w:sum_ww\nbin A\nobservation -1\n"
        "bin A A\nprocess sig top\nprocess 0 1\nrate -1 -1\n"
    )
    assert load_text(tmp_path, "c.txt", text).observed["A"].tolist() == expected


def test_auto_mc_stats_follows_the_threshold(shapes_directory):
    """The backgrounds of the bins have 176, 8 and 11 effective events."""
    model = load_text(shapes_directory, "c.txt", SHAPES + "A autoMCStats 11", mass=125)
    free = {name for name in model.groups["autoMCStats"] if not model.parameters[name].fixed}
    assert free == {
        "prop_bin_A[0]",
        *(f"prop_bin_A_sig_gaussian[{i}]" for i in (1, 2)),
        *(f"prop_bin_A_w_gaussian[{i}]" for i in (1, 2)),
        "prop_bin_A_top_gaussian[1]",
        "prop_bin_A_top[2]",
    }
    constraint = model.parameters["prop_bin_A_top[2]"].constraint
    assert (constraint.observed, constraint.tau) == pytest.approx((4, 4))
    shifted_values = {"prop_bin_A[0]": 1, "prop_bin_A_w_gaussian[1]": 0.5, "prop_bin_A_top[2]": 1.5}
    shift = model.expected(shifted_values, r=2)["A"] - model.expected(r=2)["A"]
    assert shift == pytest.approx([math.hypot(0.2, 3, 1), 3, 2])


def test_hist_mode_2_morphs_the_normalisation_too(shapes_directory):
    model = load_text(shapes_directory, "c.txt", SHAPES + "* autoMCStats -1 0 2", mass=125)
    assert model.expected(jes=2)["A"] - model.expected()["A"] == pytest.approx([12, 0, 6])
    assert not model.structure.per_bin_names


def test_several_cards_share_parameters_by_name(shapes_directory):
    (shapes_directory / "shapes.txt").write_text(SHAPES)
    model = hm.load(
        {"x": EXAMPLES / "datacard.txt", "y": shapes_directory / "shapes.txt"}, mass=125
    )
    single_card = hm.load(shapes_directory / "shapes.txt", mass=125)
    assert list(model.observed) == ["x_SR", "x_CR", "y"]
    assert model.expected(scale=1)["y"] == pytest.approx(single_card.expected(scale=1)["A"])
    assert list(hm.load([shapes_directory / "shapes.txt"] * 2, mass=125).observed) == ["ch1", "ch2"]


def test_a_card_may_use_what_another_declares(tmp_path):
    region = "bin X\nobservation 9\nbin X\nprocess top\nprocess 1\nrate 2\n"
    (tmp_path / "a.txt").write_text(region + "f rateParam X top @0*@1 k_top,fake_SR")
    (tmp_path / "b.txt").write_text(region + "k_top rateParam X top 1\nk_top param 1 0.25")
    model = hm.load([tmp_path / "a.txt", tmp_path / "b.txt", EXAMPLES / "datacard.txt"])
    assert model.expected(k_top=1.5)["ch1"] == 2 * 1.5 * 12
    assert model.parameters["k_top"].constraint == hm.GaussianConstraint(1, 0.25)
    (tmp_path / "b.txt").write_text(region + "lumi lnU 1.1")
    with pytest.raises(hm.ModelError, match=r"b\.txt: line 7: 'lumi' is a lnN elsewhere"):
        hm.load([EXAMPLES / "datacard.txt", tmp_path / "b.txt"])


def test_the_range_of_a_rate_parameter_does_not_cap_its_limit():
    assert hm.load(EXAMPLES / "datacard.txt", poi="k_top").parameters["k_top"].bounds == (0, None)


def test_signals_option_defines_several_pois():
    model = hm.load(EXAMPLES / "datacard.txt", signals={"sig*": "r_s", "CR/fakes": "r_f"})
    assert model.pois == ("r_s", "r_f")
    assert model.expected(r_s=0, r_f=2) == {"SR": 44.5, "CR": 420}


def test_poi_of_a_card_without_signal_is_its_only_rate_parameter(tmp_path):
    text = edit_example("datacard.txt", "process      0 ", "process      3 ")
    assert load_text(tmp_path, "c.txt", text).poi == "k_top"
    with pytest.raises(hm.ModelError, match="no process is a signal"):
        load_text(tmp_path, "c.txt", text + "k_fakes rateParam * fakes 1")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lumi    lnN", "lumi shapeN", "line 14: shapeN is not supported"),
        ("theory group = scale", "index discrete", "line 19: discrete is not supported"),
        ("theory group = scale", "nuisance edit drop * * lumi", "line 19: the only edit"),
        ("theory group = scale", "k_top param 1 -0.1/+0.2", "line 19: .*asymmetric"),
        ("group = scale", "group = scales", "line 19: .*did you mean 'scale'"),
        ("1 [0,5]", "ws.root:w", "line 18: .*RooFit workspace"),
        ("1 [0,5]", "@0*2 k_top", "line 18: .*depends on itself"),
        ("1 [0,5]", "@1*2 lumi", "line 18: .*has 1 arguments"),
        ("1 [0,5]", "@0^(1/2) lumi", "line 18: 1/2 is an integer division"),
        ("1 [0,5]", "(1+1)/3*@0 lumi", r"line 18: \(1\+1\)/3 is an integer division"),
        ("* top", "* tops", "line 18: no process 'tops'"),
        ("lumi    lnN", "lumi lnn", "line 14: .*did you mean 'lnN'"),
        ("lumi    lnN", "lumi shape", "line 14: 'lumi' needs a 'shapes' line"),
        ("1.02", "1,02", "line 14: each lnN entry must be a number, not '1,02'"),
        ("1.02", "nan", "line 14: each lnN entry must be a number"),
        ("1.02", "1.02 -", "line 14: 'lumi' has 6 entries for 5 columns"),
        ("1.02", "", "line 14: 'lumi' has 4 entries for 5 columns"),
        ("gmN 12", "gmN 20", r"line 16: the rate 6 is not the gmN's 20 \* 0.5"),
        ("kmax 4", "kmax 5", "line 4: kmax is 5, but .* is 4"),
        ("observation", "lumi2 lnN 1.1\nobservation", "line 7: a lnN line belongs below"),
        ("observation", "observations", "line 7: .*did you mean 'observation'"),
        ("48    412", "48", "line 7: 1 counts for 2 channels"),
        ("370 ", "", "line 12 has 4 columns"),
    ],
)
def test_invalid_and_unsupported_lines_are_rejected_with_line_numbers(tmp_path, old, new, message):
    with pytest.raises(hm.ModelError, match=message):
        load_text(tmp_path, "c.txt", edit_example("datacard.txt", old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-1  60", "-1  70", "sample 'top': the rate is 70, its histogram has 60"),
        ("observation -1", "observation 70", "the observation is 70, its histogram has 77"),
        ("jes ", "jer ", "line 10: .*no histogram 'A/top_jerUp'"),
        ("$CHANNEL/sig$MASS", "A:signal", "line 3: .*TDirectory is not supported"),
        ("sig * h.root", "sig * g.root", "line 3: g.root: no such file"),
    ],
)
def test_invalid_shapes_are_rejected(shapes_directory, old, new, message):
    with pytest.raises(hm.ModelError, match=message):
        load_text(shapes_directory, "c.txt", SHAPES.replace(old, new), mass=125)


@pytest.mark.parametrize("name", ["lumi", "fake_SR", "r", "f"])
def test_param_that_would_be_ignored_is_rejected(tmp_path, name):
    text = edit_example("datacard.txt", "kmax 4", "kmax 5") + f"{name} param 1 0.1\n"
    with pytest.raises(hm.ModelError, match=f"line 20: a param on '{name}' is not supported"):
        load_text(tmp_path, "c.txt", text + "f rateParam SR top 2*@0 k_top")


def test_mistyped_first_bin_line_is_not_skipped_as_a_title(tmp_path):
    """Skipping the line would assign the counts to the wrong channels."""
    text = "Bin B A\nobservation 412 48\nbin A A B\nprocess s b b\nprocess 0 1 1\nrate 1 40 400"
    with pytest.raises(hm.ModelError, match=r"line 1: .*did you mean 'bin'"):
        load_text(tmp_path, "c.txt", text)


def test_a_mass_is_needed_where_the_card_uses_one(shapes_directory):
    with pytest.raises(hm.ModelError, match=r"\$MASS needs a mass"):
        load_text(shapes_directory, "c.txt", SHAPES)


@pytest.mark.parametrize(
    "name", ["kf*kf", "kf^2", "sqrt(r)", "1-f", "a-b", "1", ".5", "r[1,0,9]", "nan", "Inf"]
)
def test_signal_expression_is_not_a_poi_name(name):
    with pytest.raises(hm.ModelError, match="is not a parameter name"):
        hm.load(EXAMPLES / "datacard.txt", signals={"sig*": name})


def test_rate_param_formula_scales_a_signal_by_the_poi(tmp_path):
    path = tmp_path / "card.txt"
    path.write_text(f"{COUNTING}\nkf extArg 1 [0,5]\nscale rateParam * sig* @0*@0 kf\n")
    model = hm.load(path, poi="kf").fix(r=1)
    expected = hm.load(EXAMPLES / "datacard.txt").expected(r=9)
    assert model.pois == ("kf",)
    assert model.expected(kf=3)["SR"] == pytest.approx(expected["SR"])
