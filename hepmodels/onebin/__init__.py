"""Closed forms for one counting bin. Every function broadcasts over NumPy arrays.

The signal mu is in events, and tau is the ratio of the off exposure to the on exposure.
"""

from hepmodels.numerics.broadcasting import Interval
from hepmodels.numerics.special import log_p_from_z, p_from_z, z_from_log_p, z_from_p
from hepmodels.onebin.asimov import asimov_discovery, asimov_exclusion
from hepmodels.onebin.expected_limits import Sensitivity, sensitivity
from hepmodels.onebin.hybrid import hybrid_pvalue, hybrid_upper_limit, z_hybrid
from hepmodels.onebin.limits import (
    bayesian_upper_limit,
    classical_interval,
    classical_lower_limit,
    classical_upper_limit,
)
from hepmodels.onebin.rstar import (
    r_known,
    r_onoff,
    r_poisson_normal,
    rstar_known,
    rstar_onoff,
    rstar_poisson_normal,
    z_li_ma,
)
from hepmodels.onebin.significance import z_binomial, z_poisson
from hepmodels.onebin.unified_gaussian_intervals import (
    feldman_cousins_gaussian,
    feldman_cousins_gaussian_belt,
)
from hepmodels.onebin.unified_intervals import (
    Ranking,
    feldman_cousins,
    feldman_cousins_belt,
    feldman_cousins_ranking,
)

__all__ = [
    "Interval",
    "Ranking",
    "Sensitivity",
    "asimov_discovery",
    "asimov_exclusion",
    "bayesian_upper_limit",
    "classical_interval",
    "classical_lower_limit",
    "classical_upper_limit",
    "feldman_cousins",
    "feldman_cousins_belt",
    "feldman_cousins_gaussian",
    "feldman_cousins_gaussian_belt",
    "feldman_cousins_ranking",
    "hybrid_pvalue",
    "hybrid_upper_limit",
    "log_p_from_z",
    "p_from_z",
    "r_known",
    "r_onoff",
    "r_poisson_normal",
    "rstar_known",
    "rstar_onoff",
    "rstar_poisson_normal",
    "sensitivity",
    "z_binomial",
    "z_from_log_p",
    "z_from_p",
    "z_hybrid",
    "z_li_ma",
    "z_poisson",
]
