"""The log densities of the PyMC graph and of the sampler's kernel, against the likelihood."""

import ctypes

import numpy as np
import pytest
from scipy import stats

import hepmodels as hm
from hepmodels.bayesian.effective_priors import build_effective_prior, resolve_priors
from hepmodels.bayesian.mcmc import reparameterization
from hepmodels.bayesian.mcmc.envelope import LikelihoodEnvelope
from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.bayesian.pymc import yield_arrays
from hepmodels.bayesian.variables import NUISANCE_VECTOR, build_nuisance_vector, build_variables
from hepmodels.kernels import log_density as density_kernel
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.default_priors import HierarchicalPrior
from tests.support.bayesian_references import compute_hierarchical_log_prior
from tests.support.formula_models import make_formula_model
from tests.support.random_models import (
    draw_parameter_values,
    make_random_model,
    with_clipped_templates,
)


def with_flat_priors(model):
    return model.with_priors(dict.fromkeys(model.parameters, "flat"))


MODELS = {
    "histfactory": lambda seed: make_random_model(seed),
    "combine": lambda seed: make_random_model(seed, combine_stages=True),
    "formulas": lambda seed: make_formula_model(seed, combine_stages=bool(seed % 2)),
    "clipped": lambda seed: with_clipped_templates(make_random_model(seed, bin_count=4), seed),
    "fixed, fractional": lambda seed: make_random_model(seed).fix(k=1.1).asimov(mu=0.37, lumi=1.01),
    "poisson-normal": lambda seed: hm.PoissonNormal(3.7 + seed, 14.66, tau=2.19),
}


def build_graph_function(model):
    """Build a function from the parameters to the yields and the log density of `to_pymc`."""
    import pytensor
    from pymc.model.transform.conditioning import remove_value_transforms
    from pytensor.compile.mode import Mode

    pymc_model, posterior = remove_value_transforms(hm.to_pymc(model)), PosteriorModel(model)
    variables = build_variables(posterior)
    index = {
        variable.name: posterior.free_indices[variable.index]
        for variable in [*variables, build_nuisance_vector(posterior, variables)]
        if variable
    }
    outputs = [*pymc_model.replace_rvs_by_values([pymc_model["yields"]]), pymc_model.logp()]
    function = pytensor.function(pymc_model.value_vars, outputs, mode=Mode("py", None))
    return lambda theta: function(
        *(theta[index[variable.name]] for variable in pymc_model.value_vars)
    )


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("kind", MODELS)
def test_graph_has_the_yields_and_the_likelihood_of_iminuit(kind, seed, monkeypatch):
    if seed == 2:
        monkeypatch.setattr(yield_arrays, "MAX_DENSE_ELEMENTS", 0)
    model = with_flat_priors(MODELS[kind](seed))
    function, cost = build_graph_function(model), hm.NLL(model)
    constant = Likelihood(model).compute_saturated_twice_nll()
    for theta in (draw_parameter_values(model, point) for point in range(3)):
        yields, log_density = function(theta)
        expected = model.expected(dict(zip(model.parameters, theta, strict=True)))
        assert yields == pytest.approx(np.concatenate([*expected.values()]), rel=1e-10)
        assert -2 * log_density == pytest.approx(cost(*theta) + constant, rel=1e-9)


def test_graph_does_not_grow_with_the_modifiers():
    from pytensor.graph.traversal import ancestors

    def count_nodes(modifier_count):
        systematics = [hm.NormSys(f"n{i}", up=1.01, down=0.98) for i in range(modifier_count)]
        systematics += [
            hm.HistoSys(f"h{i}", up=[9, 5.1], down=[9.1, 5]) for i in range(modifier_count)
        ]
        signal = hm.Sample("s", [2, 3], [hm.NormFactor("mu")])
        channel = hm.Channel("SR", [9, 6], [signal, hm.Sample("b", [9, 5], systematics)])
        pymc_model = hm.to_pymc(hm.Model(channel))
        assert {"mu", "n0", "h1", NUISANCE_VECTOR} <= set(pymc_model.named_vars)
        return len(list(ancestors([pymc_model.logp()])))

    assert count_nodes(10) == count_nodes(60)


def build_kernel_function(model, envelope_scale, coordinates=None):
    posterior = PosteriorModel(model)
    coordinates = coordinates or reparameterization.whiten_at_point(posterior, posterior.best_fit)
    envelope = LikelihoodEnvelope.from_yields(
        posterior.counts,
        posterior.compute_yields(posterior.best_fit[posterior.free_indices]),
        envelope_scale,
    )
    state = density_kernel.allocate_state(coordinates.build_target(posterior, envelope))
    handle = density_kernel.create_handle(state)

    def evaluate_kernel(z, keep_alive=state):
        vector = z.copy()
        pointer = vector.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
        return density_kernel.load_native_callback().ctypes(handle.ctypes.data, pointer), vector

    return posterior, coordinates, envelope, evaluate_kernel


def differentiate_numerically(function, z, step=1e-6):
    return np.array(
        [function(z + offset) - function(z - offset) for offset in step * np.eye(len(z))]
    ) / (2 * step)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", MODELS)
def test_kernel_times_acceptance_probability_equals_the_posterior(kind, seed):
    model = with_flat_priors(MODELS[kind](seed))
    prior = stats.lognorm(0.8, scale=np.exp(0.2))
    posterior, coordinates, envelope, function = build_kernel_function(
        model.with_priors(mu=hm.LogNormal(0.2, 0.8)), 3.0
    )
    likelihood, offsets = Likelihood(model), []
    for z in np.random.default_rng(seed).normal(0, 0.9, (4, len(posterior.free_indices))):
        value, gradient = function(z)
        assert gradient == pytest.approx(
            differentiate_numerically(lambda z: function(z)[0], z), rel=1e-5, abs=1e-5
        )
        theta = posterior.insert_fixed_values(values := coordinates.to_parameters(z))
        log_posterior = (
            prior.logpdf(theta[likelihood.get_index("mu")]) - likelihood.compute_deviance(theta) / 2
        )
        log_posterior += np.linalg.slogdet(differentiate_numerically(coordinates.to_parameters, z))[
            1
        ]
        acceptance = envelope.compute_acceptance(
            posterior.counts, posterior.compute_yields(values[None])
        )[0]
        assert acceptance <= 1 + 1e-12
        offsets.append(value + np.log(acceptance) - log_posterior)
    assert np.ptp(offsets) < 1e-5


@pytest.mark.parametrize("seed", range(3))
def test_graph_and_kernel_have_the_hierarchical_prior(seed):
    """Each of the two groups has bins of a ShapeFactor and of a ShapeSys."""
    rng = np.random.default_rng(seed)
    free, constrained = rng.uniform(1, 9, (2, 5))
    signal = hm.Sample("s", [0.2, 3, 2, 0.25, 0.3], [hm.NormFactor("mu")])
    samples = [
        hm.Sample("free", free, [hm.ShapeFactor("b")]),
        hm.Sample("mc", constrained, [hm.ShapeSys("gamma", np.sqrt(constrained))]),
    ]
    control = hm.Sample("free", 3 * free, [hm.ShapeFactor("b")])
    model = hm.Model(
        [
            hm.Channel("SR", rng.poisson(free + constrained), [signal, *samples]),
            hm.Channel("CR", rng.poisson(3 * free), [control]),
        ]
    )
    posterior, coordinates, _, kernel = build_kernel_function(model, 3.0)
    flat_kernel = build_kernel_function(with_flat_priors(model), 3.0, coordinates)[-1]
    graph, flat_graph = map(build_graph_function, (model, with_flat_priors(model)))
    for z in rng.normal(0, 0.9, (3, len(posterior.free_indices))):
        theta = posterior.insert_fixed_values(coordinates.to_parameters(z))
        values = dict(zip(model.parameters, theta, strict=True))
        yields = np.array([sample.expected(values, "SR") for sample in samples])
        expected = sum(
            compute_hierarchical_log_prior(yields[:, bins].ravel()) for bins in ([1, 2], [0, 3, 4])
        )
        assert kernel(z)[0] - flat_kernel(z)[0] == pytest.approx(expected, abs=1e-5)
        assert graph(theta)[1] - flat_graph(theta)[1] == pytest.approx(expected, abs=1e-5)
        assert kernel(z)[1] == pytest.approx(
            differentiate_numerically(lambda z: kernel(z)[0], z), rel=1e-5, abs=1e-5
        )


@pytest.mark.parametrize("count", [0.0, 0.01, 1.0, 7.0, 1e6])
def test_envelope_is_never_below_the_likelihood(count):
    counts, typical = np.array([count]), np.array([count + 0.5])
    yields = typical * np.concatenate([[-1, -1e-9], np.geomspace(1e-9, 1e3, 200), [1]])[:, None]
    acceptance = LikelihoodEnvelope.from_yields(counts, typical, 1.0).compute_acceptance(
        counts, yields
    )
    assert acceptance.max() <= 1 + 1e-8
    assert list(acceptance[[0, 1, -1]]) == pytest.approx([0, 0, 1])


@pytest.mark.parametrize(
    ("prior", "log_pdf"),
    [
        (hm.Uniform(0.1, 9), stats.uniform(0.1, 8.9).logpdf),
        (hm.LogUniform(0.1, 9), stats.loguniform(0.1, 9).logpdf),
        (hm.InverseSqrt(), stats.powerlaw(0.5, scale=9).logpdf),
        (hm.Normal(2, 3), stats.norm(2, 3).logpdf),
        (hm.HalfNormal(3), stats.halfnorm(scale=3).logpdf),
        (hm.LogNormal(0.4, 0.7), stats.lognorm(0.7, scale=np.exp(0.4)).logpdf),
        (hm.Gamma(2.5, 0.5), stats.gamma(2.5, scale=2).logpdf),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_prior_multiplies_the_constraint_once(prior, log_pdf):
    x = np.linspace(0.2, 8, 7)
    constraints = {
        None: 0.0,
        hm.GaussianConstraint(1.5, 2): stats.norm(x, 2).logpdf(1.5),
        hm.PoissonConstraint(4, tau=2): stats.poisson(2 * x).logpmf(4),
        hm.NormalCountConstraint(4.2, tau=2): stats.norm(2 * x, np.sqrt(2 * x)).logpdf(4.2),
    }
    for constraint, log_probability in constraints.items():
        effective_prior = build_effective_prior(
            hm.Parameter("b", 1, (0, None), constraint=constraint), prior
        )
        assert np.ptp(effective_prior.compute_log_density(x) - log_pdf(x) - log_probability) < 1e-12


def test_default_priors_are_flat_except_for_per_bin_backgrounds():
    def get_default_priors(shape, bin_count):
        ones = np.ones(bin_count)
        control = {"control_observed": ones, "control_background": ones}
        return resolve_priors(hm.Binned(ones, ones, ones, **control, shape=shape))

    assert (
        set(get_default_priors("template", 4).values())
        == set(get_default_priors("free", 1).values())
        == {hm.Flat()}
    )
    assert get_default_priors("free", 4) == {"mu": hm.Flat()} | {
        f"b[{i}]": HierarchicalPrior(0, 1.0) for i in range(4)
    }


def test_prior_of_a_bin_overrides_that_of_its_base_name():
    control = {"control_observed": [3, 4], "control_background": [3, 4], "shape": "free"}
    model = hm.Binned([3, 4], [1, 1], [3, 4], **control)
    priors = resolve_priors(model.with_priors({"b[1]": hm.HalfNormal(1), "b": hm.Flat()}))
    assert priors == {"mu": hm.Flat(), "b[0]": hm.Flat(), "b[1]": hm.HalfNormal(1)}
