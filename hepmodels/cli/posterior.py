"""The posterior summary that the `sample` command prints."""

from typing import Any

import numpy as np

from hepmodels.bayesian import mcmc
from hepmodels.results.fit import MAX_PARAMETER_ROWS
from hepmodels.utils.tables import (
    Number,
    Table,
)

_QUANTILES = {"5%": 0.05, "median": 0.5, "95%": 0.95}


def summarize_posterior(posterior: Any) -> dict[str, Any]:
    """Return the moments and quantiles of each parameter, and the sampling metadata."""
    draws, attributes = mcmc.datatree.extract_columns(posterior), posterior["posterior"].attrs
    chain_count, draw_count = next(iter(draws.values())).shape
    return {
        "version": attributes["inference_library_version"],
        "model": attributes["model_digest"],
        "chains": chain_count,
        "draws": draw_count,
        "diagnostics": attributes["diagnostics"],
        "priors": attributes["priors"].splitlines(),
        "parameters": {
            name: {
                "mean": float(values.mean()),
                "sd": float(values.std()),
                **{label: float(np.quantile(values, level)) for label, level in _QUANTILES.items()},
            }
            for name, values in draws.items()
        },
    }


def format_summary(summary: dict[str, Any]) -> str:
    title = "Posterior of {chains} chains of {draws} draws: {diagnostics}".format(**summary)
    rows = [[name, *map(Number, row.values())] for name, row in summary["parameters"].items()]
    table = Table(title, ["name", "mean", "sd", *_QUANTILES], rows).truncate_rows(
        MAX_PARAMETER_ROWS
    )
    return "\n".join([table.to_text(), *(f"  note:  {note}" for note in summary["priors"])])
