"""Seeded random datacards whose templates come from a few weighted Monte Carlo events."""

import numpy as np

import hepmodels as hm


def draw_log_uniform(rng, lower, upper):
    return float(np.exp(rng.uniform(np.log(lower), np.log(upper))))


def load_sparse_datacard(seed, directory, max_bins=200, max_nuisances=100):
    """Write and load a card of 2 to `max_bins` bins; it has autoMCStats if `seed` is odd.

    Tails have empty and negative bins, which the variations fill, empty or leave unchanged.
    """
    rng = np.random.default_rng(seed)
    bin_count = int(draw_log_uniform(rng, 2, max_bins + 1))
    nuisance_count = int(draw_log_uniform(rng, 1, max_nuisances + 1))
    processes = ["signal", *(f"background{index}" for index in range(rng.integers(1, 5)))]
    histograms = {}
    for process in processes:
        histograms[process, "nominal"] = _draw_template(rng, bin_count, process == "signal")
    nuisance_lines = [
        _draw_nuisance(rng, f"nuisance{index}", processes, histograms, is_shape=index % 3 != 1)
        for index in range(nuisance_count)
    ]
    means = sum(np.maximum(histograms[process, "nominal"][0], 0) for process in processes[1:])
    means = means + rng.choice([0, 1]) * np.maximum(histograms["signal", "nominal"][0], 0)
    # As in real data, a bin without Monte Carlo events may have observed ones.
    counts = rng.poisson(means * rng.lognormal(0, 0.15, bin_count) + 0.02).astype(float)
    histograms["data_obs", "nominal"] = counts, counts

    rows = [
        f"a,{process},{systematic},{index},{value!r},{variance!r}"
        for (process, systematic), (values, variances) in histograms.items()
        for index, (value, variance) in enumerate(
            zip(values.tolist(), variances.tolist(), strict=True)
        )
    ]
    header = "channel,process,systematic,bin,sum_w,sum_ww"
    (directory / "shapes.csv").write_text("\n".join([header, *rows]))
    pattern = "$CHANNEL:$PROCESS:{},sum_w:sum_ww"
    lines = [
        "imax 1\njmax *\nkmax *",
        f"shapes * * shapes.csv {pattern.format('nominal')} {pattern.format('$SYSTEMATIC')}",
        "bin a\nobservation -1",
        "bin" + " a" * len(processes),
        "process " + " ".join(processes),
        "process " + " ".join(map(str, range(len(processes)))),
        "rate" + " -1" * len(processes),
        *nuisance_lines,
        *[f"a autoMCStats {rng.choice([0, 10])}"] * (seed % 2),
    ]
    (path := directory / "card.txt").write_text("\n".join(lines) + "\n")
    return hm.load(path)


def _draw_template(rng, bin_count, is_signal):
    """Draw the sums of weights and of squared weights of a peak or of a falling spectrum."""
    x = (np.arange(bin_count) + 0.5) / bin_count
    if is_signal:
        shape = np.exp(-0.5 * ((x - rng.uniform(0.3, 1)) / rng.uniform(0.1, 0.4)) ** 2)
        rate = draw_log_uniform(rng, 2, 20)
    else:
        shape = np.exp(-rng.uniform(1, 8) * x)
        rate = bin_count * draw_log_uniform(rng, 0.3, 30)
    event_count = bin_count * draw_log_uniform(rng, 3, 100)
    expected, weight = event_count * shape / shape.sum(), rate / event_count
    while True:
        positive, negative = rng.poisson(expected), rng.poisson(rng.choice([0, 0.15]) * expected)
        if positive.sum() > 1.5 * negative.sum():
            return weight * (positive - negative), weight**2 * (positive + negative)


def _draw_nuisance(rng, name, processes, histograms, is_shape):
    """Return a nuisance's line. The variations of a shape are added to `histograms`."""
    is_affected = rng.random(len(processes)) < 0.5
    is_affected[rng.integers(1, len(processes))] = True
    if not is_shape:
        kappas = [f"{rng.uniform(1.01, 1.3):.3f}" if flag else "-" for flag in is_affected]
        return f"{name} lnN {' '.join(kappas)}"
    migration, is_one_sided = draw_log_uniform(rng, 0.003, 0.2), rng.random() < 0.2
    for process in np.compress(is_affected, processes):
        nominal, variances = histograms[process, "nominal"]
        weight = np.sqrt(variances[variances > 0].min())
        tilt = rng.normal(0, 0.05) * np.linspace(-1, 1, len(nominal))
        for side, sign in (("Up", 1), ("Down", -1)):
            moved = weight * rng.binomial((np.maximum(nominal, 0) / weight).astype(int), migration)
            moved[-1 if sign > 0 else 0] = 0
            varied = (nominal - moved + np.roll(moved, sign)) * (1 + sign * tilt)
            histograms[process, name + side] = (
                nominal if is_one_sided and sign < 0 else varied,
                variances,
            )
    return f"{name} shape {' '.join('1' if flag else '-' for flag in is_affected)}"
