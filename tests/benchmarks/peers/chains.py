"""The summary of the POI's draws that is used for every sampler."""

import arviz as az
import numpy as np


def summarize_draws(draws):
    """Return the tail ESS as the unit count, and the median with its standard error."""
    draws = np.asarray(draws)
    return {
        "unit_count": float(az.ess(draws, method="tail", prob=(0.05, 0.95))),
        "median": float(np.median(draws)),
        "error": float(1.25 * draws.std() / az.ess(draws) ** 0.5),
    }
