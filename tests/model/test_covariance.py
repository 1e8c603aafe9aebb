"""Backgrounds with a covariance matrix."""

import numpy as np
import pytest

import hepmodels as hm

COVARIANCE = np.array([[9.0, 7, -2], [7, 49, 5], [-2, 5, 16]])
OBSERVED, SIGNAL, BACKGROUND = [51, 48, 26], [12, 11, 4], [50, 52, 20]


def make_simplified(covariance=COVARIANCE):
    return hm.Simplified(OBSERVED, SIGNAL, BACKGROUND, covariance)


def test_simplified_likelihood_matches_spey():
    """The numbers are from spey 0.2.7, with the back end "default.correlated_background"."""
    model = make_simplified()
    twice_nll = [hm.fit(model.fix(mu=mu)).twice_nll for mu in (0, 0.5, 1, 2)]
    errors = np.sqrt(COVARIANCE.diagonal())
    # spey's constraint is on correlated parameters, which changes the normalisation.
    constant = np.linalg.slogdet(COVARIANCE / np.outer(errors, errors))[1]
    spey = [23.079618023, 23.559419964, 25.761502578, 34.648381302]
    assert np.add(twice_nll, constant) == pytest.approx(spey, abs=1e-6)
    assert hm.fit(model).values["mu"] == pytest.approx(0.11787, abs=1e-3)
    # spey's Asimov data have the fitted counts, but leave the auxiliary data at 0.
    asimov = model.with_observed(model.expected(hm.fit(model.fix(mu=0)).values))
    statistic = hm.fit(asimov.fix(mu=1)).deviance - hm.fit(asimov).deviance
    assert statistic == pytest.approx(3.4500, rel=1e-3)
    assert hm.upper_limit(model, "cls-asymptotic").observed == pytest.approx(1.13383, rel=0.005)


@pytest.mark.parametrize(
    "covariance", [COVARIANCE, np.outer([3, 7, -4], [3, 7, -4]), np.diag([9, 0, 16])]
)
def test_the_yields_have_the_covariance_across_channels(covariance):
    mu = hm.NormFactor("mu")
    channels = [
        hm.Channel("A", [51, 48], [hm.Sample("s", [1, 1], [mu]), hm.Sample("b", [50, 52])]),
        hm.Channel("other", 5, [hm.Sample("c", 5)]),
        hm.Channel("B", 26, [hm.Sample("b", 20)]),
    ]
    model = hm.with_covariance(hm.Model(channels), "b", covariance)

    def compute_yields(**values):
        expected = model.expected(values)
        return np.hstack([expected["A"], expected["B"]])

    shifts = (
        np.array(
            [compute_yields(**{name: 7}) - compute_yields() for name in list(model.parameters)[1:]]
        )
        / 7
    )
    assert shifts.T @ shifts == pytest.approx(covariance, abs=1e-10)
    assert model.parameters["b_cov0"].bounds == (None, None)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        (np.eye(2), r"shape \(2, 2\), but the sample has 3 bins"),
        (np.tril(COVARIANCE), "not symmetric in row 0, column 1"),
        ([[1, 2, 0], [2, 1, 0], [0, 0, 1]], "not positive semidefinite"),
        (np.diag([1, np.nan, 1]), "must be finite"),
        ([[1, 0, 0], [0, 1], [0]], "square matrix"),
    ],
)
def test_invalid_matrices_raise(covariance, message):
    with pytest.raises(hm.ModelError, match=message):
        make_simplified(covariance)
