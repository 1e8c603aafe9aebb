"""Published likelihoods in pyhf itself. These take minutes."""

import json
import random
from functools import partial

import jsonpatch
import pyhf
import pytest
from pyhf.infer import mle
from scipy.stats import norm

import hepmodels as hm
from tests.support.references import get_data_path, load_reference
from tests.support.sample_files import to_pyhf_order


def compute_pyhf_cls(document):
    workspace = pyhf.Workspace(document)
    model = workspace.model()
    return float(pyhf.infer.hypotest(1.0, workspace.data(model), model))


@pytest.fixture(autouse=True)
def restore_backend():
    yield
    pyhf.set_backend("numpy", "scipy")


def mark_by_duration(case):
    """Mark the largest likelihoods, on which pyhf takes a minute or more, as studies."""
    is_large = any(name in case["file"] for name in ("compressed", "ttbar", "1Lbb"))
    mark = pytest.mark.study if is_large else pytest.mark.integration
    return pytest.param(case, marks=mark, id=case["file"])


@pytest.mark.parametrize("case", [*map(mark_by_duration, load_reference("workspaces")["cases"])])
def test_rewritten_workspace_has_the_same_cls(case):
    pyhf.set_backend("jax", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    written = hm.to_workspace(hm.load(get_data_path("histfactory", case["file"])))
    assert compute_pyhf_cls(written) == pytest.approx(case["cls_at_1"], rel=1e-3)


def compute_pyhf_cls_with_restarts(document, model):
    """Compute CLs with pyhf's fits, each the better of its default start and hepmodels' minimum.

    From its default start, pyhf stalls where the signal is tiny, and can end in a higher minimum.
    """
    workspace = pyhf.Workspace(document)
    pyhf_model = workspace.model()

    def fit_with_hepmodels(fixed):
        return to_pyhf_order(model, pyhf_model, hm.fit(model.fix(fixed)).values.values())

    def minimize_twice_nll(data, start, *mu):
        fit = partial(mle.fixed_poi_fit, *mu) if mu else mle.fit
        return min(fit(data, pyhf_model, x, return_fitted_val=True)[1] for x in (None, start))

    observed, start_0, start_1 = (
        workspace.data(pyhf_model),
        fit_with_hepmodels({model.poi: 0}),
        fit_with_hepmodels({model.poi: 1}),
    )
    asimov = pyhf_model.expected_data(mle.fixed_poi_fit(0, observed, pyhf_model, start_0))
    q = minimize_twice_nll(observed, start_1, 1) - minimize_twice_nll(
        observed, fit_with_hepmodels({})
    )
    q_asimov = minimize_twice_nll(asimov, start_1, 1) - minimize_twice_nll(asimov, start_0)
    root = q**0.5 if q <= q_asimov else (q + q_asimov) / (2 * q_asimov**0.5)
    return norm.sf(root) / norm.sf(root - q_asimov**0.5)


@pytest.fixture(scope="module")
def sbottom_points():
    return hm.load_grid(
        get_data_path("histfactory", "atlas_sbottom_all_regions_all_patches.tar.gz")
    )


@pytest.mark.study
def test_no_point_of_the_sbottom_grid_fails(sbottom_points):
    grid = hm.grid(sbottom_points, "hypotest", method="cls-asymptotic")
    assert (len(grid), grid.failed) == (650, ())


@pytest.mark.study
@pytest.mark.parametrize("index", random.Random(0).sample(range(650), 30))
def test_a_random_point_of_the_sbottom_grid(sbottom_points, index):
    pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    point = sbottom_points[index]
    hepmodels_cls = pytest.approx(hm.hypotest(point.model, 1, "cls-asymptotic").cls, rel=1e-4)
    document = jsonpatch.apply_patch(
        point.source.workspace.document, json.loads(point.source.patch)
    )
    if compute_pyhf_cls(document) != hepmodels_cls:
        assert compute_pyhf_cls_with_restarts(document, point.model) == hepmodels_cls
