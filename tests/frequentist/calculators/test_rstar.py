"""r* for any model, compared with references, closed forms and a dense-matrix calculation."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

import hepmodels as hm
from hepmodels import onebin
from hepmodels.fitting.local import find_local_minima, fix_parameters
from hepmodels.frequentist.calculators.rstar.calculator import GeneralRStar
from hepmodels.frequentist.calculators.rstar.continuity_correction import (
    apply_continuity_correction,
)
from hepmodels.frequentist.calculators.rstar.correction import RStarCorrection
from hepmodels.inference.background_only import draw_toys
from hepmodels.inference.context import InferenceContext
from hepmodels.kernels.determinants import compute_global_errors
from hepmodels.model.interpolation import compute_smooth_abs
from tests.support.asymmetric_models import make_asymmetric_model
from tests.support.formula_models import make_bump_model, make_interference_model
from tests.support.random_models import make_random_model
from tests.support.references import get_data_path, load_reference
from tests.support.stress_models import make_stress_model

MU = hm.NormFactor("mu")


def compute_general_rstar(model, value, minimizer="newton"):
    return GeneralRStar(InferenceContext(model, minimizer)).compute_upper_tail_z(value)


def compute_raw_terms(model, value):
    """Return r and Q without continuity correction, the best fit and the conditional fit."""
    context = InferenceContext(model)
    profile = GeneralRStar(context).profile
    fit = profile.fit_globally_at(value)
    correction = RStarCorrection(
        context.likelihood, profile.data, profile.bounds, context.poi_index, profile.best
    )
    return *correction.compute_terms(fit)[:2], profile.best, fit


def make_three_bin(n, s=(0.5, 1, 1.5), b=(3, 1.5, 0.5), observed=1.0):
    theta = hm.NormFactor("theta", constraint=hm.GaussianConstraint(observed, 0.2))
    return hm.Model(hm.Channel("SR", n, [hm.Sample("s", s, [MU]), hm.Sample("b", b, [theta])]))


def make_nonlinear_model(inputs):
    alpha = hm.Parameter("alpha", 0, constraint=hm.GaussianConstraint(0.3, 1))
    gamma = hm.NormFactor("gamma", constraint=hm.PoissonConstraint(11, tau=10))
    tilt = hm.Formula("exp(k * alpha)", [alpha], {"k": inputs["k"]})
    signal = hm.Sample("s", inputs["s"], [MU, hm.Formula("exp(0.1 * alpha)", [alpha])])
    background = hm.Sample("b", inputs["b"], [gamma, tilt])
    return hm.Model(hm.Channel("SR", inputs["n"], [signal, background]))


BUILDERS = {
    "PP": lambda inputs: hm.OnOff(inputs["x"], inputs["y"], tau=inputs["tau"]),
    "PN": lambda inputs: hm.PoissonNormal(inputs["x"], inputs["y"], tau=inputs["tau"]),
    "known_background": lambda inputs: hm.Counting(inputs["n"], inputs["mean"]),
    "three_bin": lambda inputs: make_three_bin(
        inputs["n"], observed=inputs["gauss_aux"]["observed"]
    ),
    "curved": make_nonlinear_model,
}


@pytest.mark.parametrize("case", load_reference("rstar")["cases"], ids=lambda case: case["model"])
def test_reference_values(case):
    model, mu = BUILDERS[case["model"]](case["inputs"]), case["inputs"].get("mu", 0)
    if case["value"]["r"]:
        r, q, *_ = compute_raw_terms(model, mu)
        actual = {"r": r, "Q": q, "rstar": r + np.log(q / r) / r}
        assert actual == pytest.approx(case["value"], **case["tolerance"])
    if min(channel.observed.min() for channel in model.channels) > 0:
        assert compute_general_rstar(model, mu) == pytest.approx(
            case["value"]["rstar"], **case["tolerance"]
        )


@pytest.mark.parametrize("minimizer", ["newton", "minuit"])
@pytest.mark.parametrize(
    ("model_type", "closed_form", "min_off_count"),
    [(hm.OnOff, onebin.rstar_onoff, 0), (hm.PoissonNormal, onebin.rstar_poisson_normal, 1)],
)
def test_engine_minuit_and_closed_forms_agree(model_type, closed_form, min_off_count, minimizer):
    rng = np.random.default_rng(3)
    for _ in range(150 if minimizer == "newton" else 40):
        max_count = rng.choice([3, 30, 3000])
        x, y, tau = (
            rng.integers(max_count),
            rng.integers(min_off_count, max_count),
            rng.uniform(0.5, 5),
        )
        pull = rng.choice([0, 0.02, 0.05, rng.normal(scale=2), rng.normal(scale=2)])
        mu = max(x - y / tau + pull * np.sqrt(x + 1 + y / tau**2), 0)
        actual = compute_general_rstar(model_type(x, y, tau=tau, signal=2), mu / 2, minimizer)
        expected = closed_form(x, y, tau=tau, mu=mu)
        # With 0 events both fits have a yield of 0, and r is the square root of MIGRAD's residual.
        tolerance = 1e-4 if minimizer == "minuit" and x == y == mu == 0 else 1e-5
        assert actual == pytest.approx(expected, abs=tolerance), (x, y, tau, mu)


def compute_dense_q(likelihood, index, best, fit):
    """Compute Q by the published formula, with dense matrices."""
    constraints, bin_count = likelihood.arrays.constraints, likelihood.bin_count
    free = ~likelihood.bounds.fixed
    rows = np.eye(len(free))[constraints.parameter] * constraints.scale[:, None]
    gaussian = ~likelihood.is_count
    variance = np.concatenate([np.zeros(bin_count), constraints.shape[:, 0] ** 2])

    def compute_matrices(theta):
        point = likelihood.compute_derivatives(theta)
        jacobian = np.vstack([likelihood.to_dense_jacobian(point.jacobian), rows])
        weight = 1 / np.where(gaussian, variance, point.mean)
        eta = np.where(gaussian, point.mean * weight, np.log(abs(point.mean) + 1e-300))
        return jacobian, jacobian * weight[:, None], eta, likelihood.compute_hessian(theta) / 2

    jacobian, hat, hat_eta, hat_hessian = compute_matrices(best.theta)
    _, tilde, tilde_eta, tilde_hessian = compute_matrices(fit.theta)
    mixed = jacobian.T @ tilde
    mixed[:, index] = jacobian.T @ (hat_eta - tilde_eta)
    nuisances = free & (np.arange(len(free)) != index)

    def compute_determinant(matrix, mask=free):
        return np.linalg.det(matrix[mask][:, mask])

    ratio = compute_determinant(hat_hessian) / compute_determinant(tilde_hessian, nuisances)
    return compute_determinant(mixed) / compute_determinant(jacobian.T @ hat) * np.sqrt(ratio)


@pytest.mark.parametrize("seed", range(8))
def test_block_determinants_equal_dense_determinants(seed):
    model = make_random_model(seed, combine_stages=seed % 2, events=60)
    per_bin = list(model.parameters)[model.structure.global_parameter_count :]
    model = model.fix({per_bin[-1]: model.parameters[per_bin[-1]].init}) if seed % 3 else model
    for variant in (model, model.with_poi(per_bin[0])):
        context = InferenceContext(variant)
        curve = GeneralRStar(context)
        _, q, best, fit = compute_raw_terms(variant, curve.estimate + 1.5 * curve.sigma)
        assert q == pytest.approx(
            compute_dense_q(context.likelihood, context.poi_index, best, fit), rel=1e-8
        )


def test_thousands_of_bins_with_per_bin_backgrounds():
    """With identical bins, r* removes the bias of r from the many nuisance parameters."""
    bin_count, rng = 2000, np.random.default_rng(1)
    model = hm.Binned(
        rng.poisson(20, bin_count),
        np.ones(bin_count),
        np.full(bin_count, 20),
        control_observed=rng.poisson(20, bin_count),
        control_background=np.full(bin_count, 20),
        shape="free",
    )
    merged = onebin.z_binomial(*(n.sum() for n in model.observed.values()), tau=1, mid_p=True)
    assert hm.significance(model, "rstar").z == pytest.approx(merged, abs=0.15)


@pytest.mark.parametrize("model", [hm.OnOff(17, 14, tau=2, signal=3), make_three_bin([6, 5, 7])])
@pytest.mark.parametrize("cl", [0.02, 0.6827, 0.95])
def test_limits_and_intervals_invert_the_significance(model, cl):
    interval = hm.interval(model, "rstar", cl=cl)
    endpoints = interval.lower, interval.upper, hm.upper_limit(model, "rstar", cl=cl).observed
    actual = [hm.significance(model, "rstar", null=endpoint).pvalue for endpoint in endpoints]
    assert actual == pytest.approx([(1 - cl) / 2, (1 + cl) / 2, cl], abs=1e-5)


def test_a_limit_search_does_not_converge_to_a_change_of_basin():
    model = make_random_model(1337, combine_stages=True, events=3)
    limit = hm.upper_limit(model, "rstar").observed
    assert hm.significance(model, "rstar", limit).pvalue == pytest.approx(0.95, abs=1e-5)


@pytest.mark.parametrize("model", [hm.OnOff(1, 30, tau=3), make_three_bin([1, 1, 0], b=(9, 5, 6))])
def test_a_large_deficit_gives_an_empty_limit_with_a_note(model):
    limit = hm.upper_limit(model, "rstar")
    assert limit.empty
    assert "'cls' and 'fc' are never empty" in str(limit)
    assert hm.interval(model, "rstar").empty
    assert hm.significance(model, "rstar").z < -2


def test_the_interval_is_clipped_to_the_bound():
    model = make_three_bin([3, 1, 1])
    free = hm.interval(model.with_parameters(mu={"bounds": (None, None)}), "rstar")
    clipped = hm.interval(model, "rstar")
    assert free.lower < clipped.lower == 0
    assert clipped.upper == pytest.approx(free.upper, rel=1e-6)


def test_an_empty_bin_uses_the_continuity_corrected_shift():
    r = compute_raw_terms(make_three_bin([5, 0, 2]), 2)[0]
    corrected_r, q, *_ = compute_raw_terms(make_three_bin([5, 0.5 / 3, 2]), 2)
    for zero in (0, 1e-8):
        result = hm.significance(make_three_bin([5, zero, 2]), "rstar", null=2)
        assert result.z == pytest.approx(r + np.log(q / corrected_r) / corrected_r, abs=1e-6)
        assert "continuity-corrected" in result.notes[0]


@pytest.mark.parametrize(
    ("shape", "control", "floors"),
    [
        ("template", [4, 2], [0.125, 0.375, 0.5, 0.5]),
        ("template", [0.03, 0.01], [0.125, 0.375, 0.375, 0.125]),
        ("free", [0.03, 0.01], [0.5, 0.5, 0.5, 0.5]),
    ],
)
def test_continuity_correction_floors(shape, control, floors):
    options = {"control_observed": [0, 0], "control_background": control, "shape": shape}
    context = InferenceContext(hm.Binned([0, 0], [1, 3], [1, 1], **options))
    assert apply_continuity_correction(context.likelihood, context.poi_index) == pytest.approx(
        floors
    )


def test_many_empty_bins_with_per_bin_backgrounds_give_no_false_discovery():
    """If these bins shared half an event, r* would be about 16."""
    rng, b = np.random.default_rng(0), np.full(100, 0.3)
    control = {"control_observed": rng.poisson(b / 2), "control_background": b / 2}
    model = hm.Binned(rng.poisson(b), np.linspace(0.1, 1, 100), b, **control, shape="free")
    with pytest.raises(hm.MethodError, match=r"per-bin parameters.*'toys'"):
        hm.significance(model, "rstar")


def test_huge_counts_leave_no_rounding_noise_in_the_correction():
    """With 1e8 events a bin the determinants lose eight digits, and r* must still be r."""
    result = hm.significance(make_stress_model(931), "rstar")
    assert result.z == pytest.approx(0, abs=0.01)
    assert not result.notes


def test_a_bin_with_zero_yield_is_ignored():
    model = hm.Binned([14, 0], [5, 0], [10, 0])
    assert compute_general_rstar(model, 0) == pytest.approx(onebin.rstar_known(14, 10))
    assert compute_general_rstar(hm.Binned([1, 3], [1, 1], [0, 3]), 0) == np.inf


def test_a_nuisance_bound_is_ignored_with_a_note():
    model = make_three_bin([12, 5, 3])
    bounded = hm.significance(model.with_parameters(theta={"bounds": (0.9, 1.01)}), "rstar")
    assert bounded.z == pytest.approx(hm.significance(model, "rstar").z)
    assert "theta" in bounded.notes[0]


def test_method_errors_suggest_an_alternative():
    with pytest.raises(hm.MethodError, match="use 'cls'"):
        hm.CLs(hm.RStar())
    with pytest.raises(hm.MethodError, match="use 'fc'"):
        hm.FeldmanCousins(hm.RStar())
    with pytest.raises(hm.MethodError, match="OnOff"):
        hm.significance(hm.PoissonNormal(3, 0, tau=1), "rstar")
    shape = hm.Formula("1 + tilt * x", [hm.Parameter("tilt", 0)], {"x": [-1, 0, 1]})
    samples = [hm.Sample("s", [5, 5, 5], [MU, shape]), hm.Sample("b", [9, 9, 9])]
    with pytest.raises(hm.MethodError, match=r"'tilt' has no effect at mu = 0.*'toys'"):
        hm.significance(hm.Model(hm.Channel("SR", [12, 16, 19], samples)), "rstar")


def test_a_nonregular_likelihood_raises_method_error():
    second = hm.NormFactor("k")
    samples = [
        hm.Sample("s", [5, 9], [MU]),
        hm.Sample("t", [5, 9], [second]),
        hm.Sample("b", [9, 2]),
    ]
    with pytest.raises(hm.MethodError, match="do not determine"):
        hm.significance(hm.Model(hm.Channel("SR", [16, 12], samples)), "rstar")
    samples = [hm.Sample("s", [5, 1], [MU]), hm.Sample("t", [0, 9], [MU, second])]
    with pytest.raises(hm.MethodError, match="k has no effect at the tested value"):
        hm.significance(
            hm.Model(hm.Channel("SR", [16, 12], [*samples, hm.Sample("b", [9, 2])])), "rstar"
        )
    with pytest.raises(hm.MethodError, match=r"multimodal in.*'fc'"):
        hm.interval(make_bump_model(), "rstar", poi="mass")
    with pytest.raises(hm.MethodError, match=r"derivative is infinite.*'fc'"):
        hm.interval(make_interference_model([45, 60, 50]), "rstar")


def test_asymmetric_systematics_give_the_significance_of_toys():
    """Toys give Z = -0.05 +- 0.03 here, first order -0.75, and the curvature at the fit 1.4."""
    model = hm.load(get_data_path("histfactory", "atlas_sbottom_A_1300_205_60.json"))
    assert hm.significance(model, "rstar").z == pytest.approx(-0.05, abs=0.1)


def test_the_asymmetry_shift_has_no_pole_at_the_best_fit():
    model = hm.load(get_data_path("histfactory", "atlas_3L_eRJR_300_100.json"))
    estimate = GeneralRStar(InferenceContext(model)).estimate
    curves = hm.pvalue_function(model, [*np.linspace(0.2, 0.29, 19), estimate, estimate - 1e-7])
    assert np.ptp(ndtri(curves["rstar"]) - ndtri(curves["asymptotic"])) < 0.01


def make_single_systematic_model(observed, up, down):
    """Build a bin with a statistical error of 1,000 events; `up` and `down` are in that unit."""
    systematic = hm.HistoSys("alpha", up=[1e6 + 1e3 * up], down=[1e6 + 1e3 * down])
    samples = [hm.Sample("s", [1e3], [MU]), hm.Sample("b", [1e6], [systematic])]
    return hm.Model(hm.Channel("SR", [1e6 + 1e3 * observed], samples))


@pytest.mark.parametrize(
    ("observed", "up", "down"), [(2, 0.4, 0), (-2, 0.4, 0), (-2, 0.3, 0.3), (2, -0.5, 0.2)]
)
def test_one_asymmetric_systematic_against_a_gaussian_integral(observed, up, down):
    """In the Gaussian limit, r is the distance of the data from the curve (alpha, shift(alpha))."""
    alpha = np.linspace(-9, 9, 1801)
    shift = (up - down) / 2 * alpha + (up + down) / 2 * compute_smooth_abs(alpha)
    squared_distances = alpha**2 + (observed - shift) ** 2
    fit, sign, squared_root = squared_distances.argmin(), np.sign(observed), squared_distances.min()
    # For each auxiliary datum, `threshold` is the count at which r equals its observed value.
    heights = squared_root - (alpha[::10, None] - alpha) ** 2
    threshold = np.where(heights > 0, sign * shift + np.sqrt(abs(heights)), -np.inf).max(axis=1)
    weights = np.exp(-((alpha[::10] - alpha[fit]) ** 2) / 2)
    expected = -sign * ndtri(np.average(ndtr(sign * shift[fit] - threshold), weights=weights))
    z = hm.significance(make_single_systematic_model(observed, up, down), "rstar").z
    assert abs(z - expected) < min(0.04, abs(sign * squared_root**0.5 - expected) / 2)


def test_symmetric_systematics_have_no_asymmetry_shift():
    model = make_single_systematic_model(2, 0.5, -0.5)
    r, q, *_ = compute_raw_terms(model, 0)
    result = hm.significance(model, "rstar")
    assert result.z == pytest.approx(r + np.log(q / r) / r, abs=1e-8)
    assert not result.notes


def test_a_correction_below_its_estimated_error_gives_a_note():
    """Toys give Z = 2.98 +- 0.05 here, first order 2.35, and r* 2.07."""
    result = hm.significance(make_asymmetric_model(1004, signal_sigmas=3.5), "rstar")
    assert "correction_uncertain" in [note.code for note in result.notes]
    assert not hm.significance(make_single_systematic_model(2, 0.4, 0), "rstar").notes


@pytest.mark.parametrize("seed", range(4))
def test_tangents_match_the_yields_and_their_jacobian(seed):
    likelihood = InferenceContext(make_random_model(seed, combine_stages=seed % 2)).likelihood
    theta, alphas = likelihood.init.copy(), likelihood.systematic_indices
    theta[alphas] = np.random.default_rng(seed).normal(size=len(alphas))
    tangent = likelihood.linearize_systematics(theta)
    expected, actual = (each.compute_derivatives(theta) for each in (likelihood, tangent))
    assert actual.mean == pytest.approx(expected.mean, rel=1e-12)
    assert actual.jacobian.global_part == pytest.approx(expected.jacobian.global_part, abs=1e-10)


def test_global_errors_equal_those_of_the_dense_inverse():
    likelihood = InferenceContext(make_random_model(0, events=60)).likelihood
    hessian = likelihood.compute_information(likelihood.init)
    included = ~likelihood.bounds.fixed & (np.arange(len(likelihood.names)) != 1)
    expected = np.zeros(len(included))
    submatrix = likelihood.to_dense_matrix(hessian)[included][:, included]
    expected[included] = np.sqrt(np.linalg.inv(submatrix).diagonal())
    assert likelihood.call_kernel(compute_global_errors, hessian, included) == pytest.approx(
        expected[: likelihood.global_parameter_count]
    )


def test_rstar_removes_the_bias_of_log_normal_systematics():
    """100 log-normal nuisance parameters bias r by 0.4."""
    channels = [
        hm.Channel(
            f"c{k}",
            [20],
            [
                hm.Sample("s", [1], [MU]),
                hm.Sample("b", [20], [hm.NormSys(f"a{k}", up=1.3, down=1 / 1.3)]),
            ],
        )
        for k in range(100)
    ]
    context = InferenceContext(hm.Model(channels))
    likelihood, data = context.likelihood, draw_toys(context, 0, 1500)
    free, conditional = (
        find_local_minima(likelihood, data, likelihood.init[None] * 0, bounds)
        for bounds in (
            context.relaxed_bounds,
            fix_parameters(context.relaxed_bounds, context.poi_index),
        )
    )
    r = np.copysign(
        np.sqrt(abs(conditional.deviance - free.deviance)), free.theta[:, context.poi_index]
    )
    result = hm.significance(context.model, "rstar")
    assert not result.notes
    assert result.z == pytest.approx(-r.mean(), abs=3 / len(r) ** 0.5)


@pytest.mark.parametrize(
    ("x", "y", "tau", "cl"), [(2, 0.1, 1, 0.9324), (2, 0.5, 2, 0.855), (15, 1, 5, 0.9999965)]
)
def test_poisson_normal_intervals_end_at_the_outermost_crossing(x, y, tau, cl):
    mu = np.linspace(0, 45, 9001)
    inside = abs(onebin.rstar_poisson_normal(x, y, tau=tau, mu=mu)) <= ndtri(0.5 + cl / 2)
    assert np.count_nonzero(np.diff(inside)) > 2
    interval = hm.interval(hm.PoissonNormal(x, y, tau=tau), "rstar", cl=cl)
    assert [interval.lower, interval.upper] == pytest.approx(mu[inside][[0, -1]], abs=0.005)


def test_pvalue_function():
    curves = hm.pvalue_function(hm.OnOff.from_background(17, 6.7, 1.75), [20, 0])
    assert curves["rstar"] == pytest.approx(ndtr([-1.8909343633645526, 2.598316310190974]))
    assert curves["asymptotic"] == pytest.approx(ndtr([-1.9254521433749088, 2.5958929855738404]))
    assert 1 - curves["mid-p, errors ignored"][1] == pytest.approx(0.0004081176523135073)
    general = hm.pvalue_function(make_three_bin([4, 3, 3]))
    assert list(general.curves) == ["rstar", "asymptotic"]
    assert (np.diff(general["rstar"]) < 0).all()
    assert ndtri(general["rstar"][0]) == pytest.approx(2.608774517, abs=1e-5)
    assert "mid-p" in str(hm.pvalue_function(hm.Counting(3, 1)))


@pytest.mark.parametrize("compute", [hm.upper_limit, hm.interval])
@pytest.mark.parametrize(
    "model", [hm.OnOff(17, 14, tau=2), make_three_bin([6, 5, 7]), make_three_bin([3, 0, 1])]
)
def test_a_scan_matches_the_pvalue_function(compute, model):
    scan = compute(model, "rstar").scan
    assert len(scan.values) > 40
    assert scan.observed == pytest.approx(
        hm.pvalue_function(model, scan.values)["rstar"], abs=0.005
    )


OVERCORRECTED_TOY_Z = {
    "atlas_sbottom_C_1600_850_60.json": 0.89,
    "atlas_compressed_150_135_nomsig.json": 2.64,
}


@pytest.mark.parametrize(
    "case", load_reference("workspaces")["cases"], ids=lambda case: case["file"]
)
def test_published_likelihoods(case):
    model = hm.load(get_data_path("histfactory", case["file"]))
    null = 0.9 if "ttbar" in case["file"] else 0
    z, first_order = (hm.significance(model, name, null).z for name in ("rstar", "asymptotic"))
    result = hm.significance(model, "rstar", null)
    is_large = any(note.code == "correction_large" for note in result.notes)
    assert is_large == (case["file"] in OVERCORRECTED_TOY_Z)
    if is_large:
        assert 0 < z - OVERCORRECTED_TOY_Z[case["file"]] < 0.7
    elif "1Lbb" in case["file"]:  # Toys give 0.87 +- 0.04, and first order 1.34.
        assert z == pytest.approx(0.87, abs=0.12)
    else:
        assert max(z, 0) == pytest.approx(first_order, abs=0.5)
    assert z < 0 or "displaced" not in case["file"]
    limit = hm.upper_limit(model, "rstar").observed
    assert hm.significance(model, "rstar", limit).pvalue == pytest.approx(0.95, abs=1e-4)
