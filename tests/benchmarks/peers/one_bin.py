"""gammapy and ROOT on one-bin problems."""

import numpy as np

TAU = 4


def draw_onoff_counts(background):
    """Draw a million background-only on/off pairs."""
    rng = np.random.default_rng(0)
    return [rng.poisson(mean, 10**6).astype(float) for mean in (background, TAU * background)]


def setup_wstat(background):
    from gammapy.stats import WStatCountsStatistic

    n_on, n_off = draw_onoff_counts(background)
    return lambda: WStatCountsStatistic(n_on, n_off, 1 / TAU).sqrt_ts[:1000]


def setup_feldman_cousins(n, b, cl):
    import ROOT

    construction = ROOT.TFeldmanCousins(cl)

    def run_workload():
        upper = construction.CalculateUpperLimit(n, b)
        return [construction.GetLowerLimit(), upper]

    run_workload()
    return run_workload
