"""pyhf, in double precision. Its JAX back end gives the optimisers a compiled gradient."""

import os

import numpy as np
import pyhf

from tests.benchmarks.peers import CACHE_DIRECTORY, read_workspace, search

os.environ["JAX_COMPILATION_CACHE_DIR"] = str(
    CACHE_DIRECTORY / "jax"
)  # Shortens the untimed warm-up.


def build_model(spec):
    workspace = pyhf.Workspace(spec, validate=False)
    model = workspace.model(validate=False)
    return model, workspace.data(model)


def compute_initial_deviance(data, model):
    return float(pyhf.infer.mle.twice_nll(model.config.suggested_init(), data, model)[0])


def warm_up(backend, optimizer, workload):
    """Compile all that `workload` needs, by running it with fits that converge immediately."""
    pyhf.set_backend(backend, pyhf.optimize.scipy_optimizer(tolerance=1e30))
    workload()
    pyhf.set_backend(backend, optimizer)


def setup_fit(path, *, backend, optimizer):
    """Only the optimiser "minuit" gives a covariance."""
    pyhf.set_backend(backend)
    model, data = build_model(read_workspace(path))
    initial = compute_initial_deviance(data, model)
    warm_up(backend, optimizer, lambda: pyhf.infer.mle.fit(data, model))

    def run_workload():
        values, _, minimum = pyhf.infer.mle.fit(
            data, model, return_uncertainties=True, return_correlations=True, return_fitted_val=True
        )
        poi, error = np.asarray(values)[model.config.poi_index]
        return {"poi": poi, "error": error, "deviance_decrease": initial - float(minimum)}

    return run_workload


def setup_limit(path, poi_upper_bound, include_build=False, *, backend, optimizer):
    pyhf.set_backend(backend)
    spec = read_workspace(path, poi_upper_bound)
    prebuilt = build_model(spec)

    def compute_cls(mu, model, data):
        observed, band = pyhf.infer.hypotest(mu, data, model, return_expected_set=True)
        return [float(observed), *map(float, band)]

    def run_workload():
        model, data = build_model(spec) if include_build else prebuilt
        return search.find_limits(lambda mu: compute_cls(mu, model, data), poi_upper_bound)

    warm_up(backend, optimizer, lambda: compute_cls(poi_upper_bound / 3, *prebuilt))
    return run_workload


def setup_toy_fits(path, toys, *, backend, optimizer):
    pyhf.set_backend(backend, optimizer)
    model, observed = build_model(read_workspace(path))
    config = model.config
    data = [[n for name in config.channels for n in toy[name]] + config.auxdata for toy in toys]
    initial = [compute_initial_deviance(toy_data, model) for toy_data in data]
    start = np.asarray(pyhf.infer.mle.fit(observed, model))
    start = np.clip(start, *np.transpose(config.suggested_bounds())).tolist()
    return lambda: [
        initial_value - float(pyhf.infer.mle.fit(toy_data, model, start, return_fitted_val=True)[1])
        for toy_data, initial_value in zip(data, initial, strict=True)
    ]
