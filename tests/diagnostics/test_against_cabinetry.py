"""Pulls, impacts, yields and goodness of fit against cabinetry, with an unbounded POI."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pyhf
import pytest

import hepmodels as hm
from tests.support.references import get_data_path

pytestmark = pytest.mark.integration
RANKED_COUNT = 6


@cache
def build_comparison(region):
    import cabinetry

    from tests.benchmarks.peers.cabinetry import load_model

    (path,) = get_data_path("histfactory").glob(f"atlas_sbottom_{region}_*.json")
    pdf, data, bounds = load_model(path, "jax")
    options = {"par_bounds": bounds, "tolerance": 1e-4}
    # In region A, cabinetry converges only if it starts from its own bounded fit.
    start = cabinetry.fit.fit(pdf, data).bestfit.tolist() if region == "A" else None
    fit = cabinetry.fit.fit(pdf, data, goodness_of_fit=True, init_pars=start, strategy=2, **options)
    model = hm.load(path).with_parameters(mu_SIG={"bounds": (None, None)})
    return SimpleNamespace(
        peer=cabinetry, pdf=pdf, data=data, options=options, fit=fit, model=model
    )


@pytest.fixture(scope="module", autouse=True)
def restore_pyhf_backend():
    yield
    pyhf.set_backend("numpy")


@pytest.fixture(params=["B", "C"])
def comparison(request):
    return build_comparison(request.param)


def test_pulls_and_correlations(comparison):
    pulls, errors = hm.pulls(comparison.model), hm.fit(comparison.model).errors
    values = np.array([pulls[name].value for name in comparison.fit.labels])
    assert (values - comparison.fit.bestfit) / comparison.fit.uncertainty == pytest.approx(
        0, abs=2e-3
    )
    assert all(
        pulls[name].up == errors[name] for name in pulls if pulls[name].up == pulls[name].down
    )
    # Minuit's errors come from finite differences in its own bounded coordinates.
    assert [errors[name] for name in comparison.fit.labels] == pytest.approx(
        comparison.fit.uncertainty, rel=0.03
    )
    correlations = hm.correlations(comparison.model)
    matrix = [
        [correlations[first, second] for first in comparison.fit.labels]
        for second in comparison.fit.labels
    ]
    assert np.array(matrix) == pytest.approx(comparison.fit.corr_mat, abs=0.02)


@pytest.mark.parametrize("region", ["A", "C"])
def test_goodness_of_fit(region):
    """Region B is omitted: it has no degrees of freedom."""
    comparison = build_comparison(region)
    result = hm.goodness_of_fit(comparison.model, "asymptotic")
    assert result.pvalue == pytest.approx(comparison.fit.goodness_of_fit, abs=1e-4)


def test_leading_impacts(comparison, monkeypatch):
    """Pass our errors to cabinetry, with 0 for the parameters that it should skip."""
    impacts, model_utils = hm.impacts(comparison.model), comparison.peer.model_utils
    leading = list(impacts)[:RANKED_COUNT]
    errors = np.array(
        [impacts[name].pull.up if name in leading else 0 for name in comparison.fit.labels]
    )
    widths = model_utils.prefit_uncertainties(comparison.pdf) * (errors > 0)
    monkeypatch.setattr(model_utils, "prefit_uncertainties", lambda _: widths)
    ranking = comparison.peer.fit.ranking(
        comparison.pdf,
        comparison.data,
        fit_results=comparison.fit._replace(uncertainty=errors),
        init_pars=comparison.fit.bestfit.tolist(),
        **comparison.options,
    )
    for name in leading:
        impact, row = impacts[name], ranking.labels.index(name)
        actual = [impact.up, impact.down, impact.prefit_up or 0, impact.prefit_down or 0]
        columns = ranking.postfit_up, ranking.postfit_down, ranking.prefit_up, ranking.prefit_down
        expected = [column[row] for column in columns]
        assert actual == pytest.approx(expected, abs=2e-3 * impacts.estimate.up)


@pytest.mark.parametrize("prefit", [True, False])
def test_yields(comparison, prefit):
    """Post-fit errors divided by 1,000 turn cabinetry's finite differences into derivatives."""
    scaled_fit = comparison.fit._replace(uncertainty=comparison.fit.uncertainty / 1000)
    expected = comparison.peer.model_utils.prediction(
        comparison.pdf, fit_results=None if prefit else scaled_fit
    )
    actual, scale = hm.yields(comparison.model, prefit=prefit), 1 if prefit else 1000
    for channel_index, channel in enumerate(comparison.pdf.config.channels):
        rows = [
            *map(actual[channel].samples.get, comparison.pdf.config.samples),
            actual[channel].total,
        ]
        values = [
            *expected.model_yields[channel_index],
            np.sum(expected.model_yields[channel_index], axis=0),
        ]
        for index, row in enumerate(rows):
            if row is not None:
                errors = expected.total_stdev_model_bins[channel_index][index]
                errors = scale * np.append(
                    errors, expected.total_stdev_model_channels[channel_index][index]
                )
                assert row.values == pytest.approx(values[index], rel=2e-3, abs=1e-3)
                tolerance = 1e-6 if prefit else 0.03
                assert [*row.errors, row.sum_error] == pytest.approx(
                    errors, rel=tolerance, abs=1e-6
                )
