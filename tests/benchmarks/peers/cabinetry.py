"""cabinetry, on pyhf's JAX or NumPy back end."""

import json
import logging
from pathlib import Path

import cabinetry
import pyhf


def load_model(path, backend):
    """Return the model, its data, and bounds that allow a negative POI."""
    logging.getLogger("cabinetry").setLevel(logging.ERROR)
    pyhf.set_backend(backend, precision="64b")
    model, data = cabinetry.model_utils.model_and_data(json.loads(Path(path).read_text()))
    bounds = list(model.config.suggested_bounds())
    bounds[model.config.poi_index] = (-100.0, 100.0)
    return model, data, bounds


def setup_ranking(path, backend):
    model, data, bounds = load_model(path, backend)
    best_fit = cabinetry.fit.fit(model, data, par_bounds=bounds)

    def run_workload():
        result = cabinetry.fit.ranking(
            model,
            data,
            fit_results=best_fit,
            init_pars=best_fit.bestfit.tolist(),
            par_bounds=bounds,
        )
        return {"max_impact": max(abs(result.prefit_up).max(), abs(result.prefit_down).max())}

    return run_workload
