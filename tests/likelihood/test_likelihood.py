"""The interface through which higher layers use a lowered model."""

import ast
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import hepmodels as hm
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.likelihood.lowering import lower_modifier
from hepmodels.model.modifiers import Modifier
from hepmodels.simulation.sample_space import SampleSpace
from tests.support.random_models import draw_parameter_values, make_random_model


def test_only_the_back_ends_read_the_arrays():
    package = Path(hm.__file__).parent
    readers = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if path.parent.name not in ("kernels", "likelihood", "pymc")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr == "arrays"
    }
    assert readers == {
        "bayesian/mcmc/reparameterization.py",  # Builds the target of the MCMC kernel.
        "frequentist/calculators/rstar/correction.py",  # Calls the determinant kernels.
    }


def test_modifier_without_a_lowering_rule_is_rejected():
    class Smearing(Modifier):
        name = "resolution"

    with pytest.raises(hm.ModelError, match="'resolution': Smearing has no lowering rule"):
        lower_modifier(Smearing(), None)


def test_interleaved_families_keep_their_rows():
    constraints = [
        hm.GaussianConstraint(1, 0.2),
        hm.PoissonConstraint(16, tau=9),
        hm.NormalCountConstraint(4, tau=25),
        hm.GaussianConstraint(1, 0.1),
    ]
    factors = [
        hm.NormFactor(name, constraint=c) for name, c in zip("abcd", constraints, strict=True)
    ]
    sample = hm.Sample("signal", [7.0], [hm.NormFactor("mu"), *factors])
    likelihood = Likelihood(hm.Model([hm.Channel("SR", [5], [sample])], poi="mu"))
    assert likelihood.is_discrete.tolist() == [True, False, True, False, False]
    assert likelihood.compute_constraint_widths(likelihood.data) == approx([0.2, 4, 2, 0.1])
    assert likelihood.compute_constraint_widths(4 * likelihood.data) == approx([0.2, 8, 4, 0.1])
    means = np.array([likelihood.compute_means(scale * likelihood.init) for scale in (1, 1.1)])
    assert likelihood.compute_variances(means[0]) == approx([7, 0.04, 9, 25, 0.01])
    toys = likelihood.draw_datasets(np.tile(means[0], (20_000, 1)), np.random.default_rng(0))
    assert toys.var(axis=0) == approx([7, 0.04, 9, 25, 0.01], rel=0.05)

    outcomes, mean = toys[:9].T, means.T[..., None]
    expected = stats.poisson.logpmf(outcomes[[0, 2], None], mean[[0, 2]]).sum(axis=0)
    for row, sigma in (1, 0.2), (3, np.sqrt(mean[3])), (4, 0.1):
        expected += stats.norm.logpdf(outcomes[row], mean[row], sigma)
    ratios = SampleSpace(likelihood, means).compute_log_ratios(outcomes.T, means)
    assert ratios[0] == approx(expected[0] - expected[1])


@pytest.mark.parametrize("seed", range(4))
def test_sparse_products_match_finite_differences(seed):
    model = make_random_model(seed)
    likelihood, theta = Likelihood(model), np.asarray(draw_parameter_values(model, seed))
    steps = 1e-6 * np.eye(len(theta))
    dense = (likelihood.compute_yields(theta + steps) - likelihood.compute_yields(theta - steps)).T
    dense /= 2e-6
    jacobian = likelihood.compute_derivatives(theta).jacobian
    weights = np.random.default_rng(seed).normal(size=(3, likelihood.bin_count))
    assert likelihood.multiply_jacobian(weights, jacobian) == approx(weights @ dense, abs=1e-4)
    covered = []
    for indices, get_parameters in likelihood.group_disjoint_parameters():
        bins, columns = dense[:, indices].nonzero()
        assert get_parameters(bins).tolist() == indices[columns].tolist()
        column = likelihood.get_jacobian_column(jacobian, indices[0])
        assert column == approx(dense[:, indices[0]], abs=1e-4)
        covered += indices.tolist()
    assert sorted(covered) == list(range(len(theta)))
