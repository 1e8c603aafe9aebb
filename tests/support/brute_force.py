"""Brute-force 95% limits of small models. This module shares no code with hepmodels.

A spec is a dict of `observed` counts and `samples`. A sample has `yields`, and optionally
`factor` ("mu" or "k"), `clip`, and `histosys` and `normsys`, which map the name of an alpha to
(up, down). A parameter vector is (mu, k, *alphas); k stays at 1 if no sample has it.

Every fit evaluates the likelihood on a grid over all parameters, and refines the best grid point of
each orthant of the alphas with Nelder-Mead, which needs no derivative at a kink or a yield of 0.
`resolution=2` halves every grid step and splits each orthant in two along each alpha.
"""

from typing import NamedTuple

import numba
import numpy as np
from scipy import integrate, interpolate, ndimage, special

TAIL_PROBABILITY = 0.05
ALPHA_BOUND = 5.0
FIT_TOLERANCE = 1e-6  # in -ln L
TIE_TOLERANCE = 1e-4  # in q-tilde; must exceed the error of the fits
MIN_YIELD = 1e-300  # keeps 0 * ln(0) finite in matrix products
TOYS_PER_BATCH = 1500
MAX_BATCH_COUNT = 8


class Likelihood(NamedTuple):
    observed: np.ndarray  # (bin,)
    nominal: np.ndarray  # (sample, bin)
    histosys: np.ndarray  # (sample, bin, alpha, 2): coefficients of a and s(a)
    normsys: np.ndarray  # (sample, alpha, 8): ln up, ln down, coefficients of a^6 ... a^1
    factor_index: np.ndarray  # (sample,): 0 for mu, 1 for k, -1 for none
    clip: np.ndarray  # (sample,)


class Limit(NamedTuple):
    value: float
    error: float


def get_alpha_names(spec):
    kinds = ("histosys", "normsys")
    return sorted({name for s in spec["samples"] for kind in kinds for name in s.get(kind, {})})


def solve_normsys_coefficients(up, down):
    """Match a polynomial to value, slope and curvature of up^a at 1 and of down^-a at -1."""
    powers = np.arange(6, 0, -1)
    rows, targets = [], []
    for a, value, rate in ((1.0, up, np.log(up)), (-1.0, down, -np.log(down))):
        rows += [a**powers, powers * a ** (powers - 1), powers * (powers - 1) * a ** (powers - 2)]
        targets += [value - 1, value * rate, value * rate**2]
    return [np.log(up), np.log(down), *np.linalg.solve(rows, targets)]


def build_likelihood(spec):
    samples, names = spec["samples"], get_alpha_names(spec)
    nominal = np.array([sample["yields"] for sample in samples], float)
    histosys = np.zeros((*nominal.shape, len(names), 2))
    normsys = np.zeros((len(samples), len(names), 8))
    for index, sample in enumerate(samples):
        for name, variations in sample.get("histosys", {}).items():
            up, down = np.array(variations) - nominal[index]
            histosys[index, :, names.index(name)] = np.column_stack([up - down, up + down]) / 2
        for name, variations in sample.get("normsys", {}).items():
            normsys[index, names.index(name)] = solve_normsys_coefficients(*variations)
    factor_index = np.array([{"mu": 0, "k": 1, None: -1}[s.get("factor")] for s in samples])
    clip = np.array([sample.get("clip", False) for sample in samples])
    observed = np.array(spec["observed"], float)
    return Likelihood(observed, nominal, histosys, normsys, factor_index, clip)


@numba.njit(cache=True, inline="always")
def fill_yields(likelihood, parameters, yields):
    """Write the total yields: morph each sample, clip it, apply its factors, and sum."""
    _, nominal, histosys, normsys, factor_index, clip = likelihood
    for bin_index in range(len(yields)):
        yields[bin_index] = 0.0
    for sample in range(len(nominal)):
        factor = parameters[factor_index[sample]] if factor_index[sample] >= 0 else 1.0
        for alpha in range(len(parameters) - 2):
            a = parameters[2 + alpha]
            if normsys[sample, alpha, 0] == normsys[sample, alpha, 1] == 0:
                continue
            if abs(a) >= 1:
                factor *= np.exp(abs(a) * normsys[sample, alpha, 0 if a > 0 else 1])
            else:
                polynomial = 0.0
                for term in range(2, 8):
                    polynomial = (polynomial + normsys[sample, alpha, term]) * a
                factor *= 1 + polynomial
        for bin_index in range(len(yields)):
            value = nominal[sample, bin_index]
            for alpha in range(len(parameters) - 2):
                a = parameters[2 + alpha]
                even = abs(a) if abs(a) >= 1 else a * a * (15 - 10 * a * a + 3 * a**4) / 8
                value += a * histosys[sample, bin_index, alpha, 0]
                value += even * histosys[sample, bin_index, alpha, 1]
            yields[bin_index] += factor * (max(value, 0.0) if clip[sample] else value)


@numba.njit(cache=True)
def compute_yields(likelihood, points):
    yields = np.empty((len(points), len(likelihood.observed)))
    for row in range(len(points)):
        fill_yields(likelihood, points[row], yields[row])
    return yields


@numba.njit(cache=True)
def compute_nll(likelihood, dataset, parameters, yields):
    """Compute -ln(L / L_saturated) of `dataset`, which is (*counts, *auxiliary data)."""
    fill_yields(likelihood, parameters, yields)
    total = 0.0
    for bin_index in range(len(yields)):
        count, mean = dataset[bin_index], yields[bin_index]
        if mean < 0 or (mean == 0 and count > 0):
            return np.inf
        total += mean - count + (count * np.log(count / mean) if count > 0 else 0.0)
    for alpha in range(len(parameters) - 2):
        if abs(parameters[2 + alpha]) > ALPHA_BOUND:
            return np.inf
        total += (parameters[2 + alpha] - dataset[len(yields) + alpha]) ** 2 / 2
    return total


@numba.njit(cache=True)
def run_nelder_mead(likelihood, dataset, parameters, steps):
    """Minimize over the parameters with nonzero `steps`, in place, and return -ln L.

    The coordinates of mu and k are their square roots, so that their bound at 0 is no kink.
    """
    free = np.flatnonzero(steps)
    size = len(free)
    yields = np.empty(len(likelihood.observed))
    trial_row = size + 1
    simplex, values, centroid = np.empty((size + 2, size)), np.empty(size + 2), np.empty(size)

    def evaluate_row(row):
        for axis in range(size):
            x = simplex[row, axis]
            parameters[free[axis]] = x * x if free[axis] < 2 else x
        values[row] = compute_nll(likelihood, dataset, parameters, yields)

    def try_move(row, coefficient):
        for axis in range(size):
            offset = simplex[row, axis] - centroid[axis]
            simplex[trial_row, axis] = centroid[axis] + coefficient * offset
        evaluate_row(trial_row)
        if values[trial_row] >= values[row]:
            return False
        values[row] = values[trial_row]
        for axis in range(size):
            simplex[row, axis] = simplex[trial_row, axis]
        return True

    for axis in range(size):
        start, step = parameters[free[axis]], steps[free[axis]]
        simplex[:, axis] = np.sqrt(start) if free[axis] < 2 else start
        simplex[axis + 1, axis] = np.sqrt(start + step) if free[axis] < 2 else start + step
    for row in range(size + 1):
        evaluate_row(row)
    for _ in range(1000):
        best = worst = 0
        for row in range(size + 1):
            best = row if values[row] < values[best] else best
            worst = row if values[row] > values[worst] else worst
        if not values[worst] - values[best] > FIT_TOLERANCE:
            break
        second_worst = values[best]
        centroid[:] = 0.0
        for row in range(size + 1):
            if row != worst:
                second_worst = max(second_worst, values[row])
                for axis in range(size):
                    centroid[axis] += simplex[row, axis] / size
        try_move(worst, -1.0)
        if values[worst] < values[best]:
            try_move(worst, 2.0)
        elif values[worst] >= second_worst and not try_move(worst, 0.5):
            for row in range(size + 1):
                for axis in range(size):
                    simplex[row, axis] = (simplex[row, axis] + simplex[best, axis]) / 2
                evaluate_row(row)
    evaluate_row(best)
    return values[best]


@numba.njit(cache=True)
def refine_starts(likelihood, datasets, starts, start_values, steps, margin):
    """Return the lowest -ln L of each data set and its parameters, from `starts[dataset]`.

    A start is skipped if it is over `margin` above the lowest one, or adjacent to a lower one.
    """
    minima = np.full(len(datasets), np.inf)
    fits = np.zeros((len(datasets), len(steps)))
    for row, dataset in enumerate(datasets):
        order = np.argsort(start_values[row])
        for rank, index in enumerate(order):
            if start_values[row, index] > start_values[row, order[0]] + margin:
                break
            parameters = starts[row, index].copy()
            has_lower_neighbor = False
            for lower in order[:rank]:
                has_lower_neighbor |= np.all(np.abs(starts[row, lower] - parameters) <= 1.1 * steps)
            if has_lower_neighbor:
                continue
            value = run_nelder_mead(likelihood, dataset, parameters, steps / 2)
            if value < minima[row]:
                minima[row], fits[row] = value, parameters
        for restart in range(20):  # a simplex can collapse before it reaches the minimum
            previous = minima[row]
            restart_steps = steps * (0.01 if restart % 2 else -0.01)
            restart_steps[:2] = np.abs(restart_steps[:2])
            minima[row] = run_nelder_mead(likelihood, dataset, fits[row], restart_steps)
            if not previous - minima[row] > 3 * FIT_TOLERANCE:
                break
    return minima, fits


def compute_poisson_nll(counts, yields):
    """Compute -ln(L / L_saturated) along the last axis; it is infinite for a negative yield."""
    return special.kl_div(counts, yields).sum(axis=-1)


def compute_natural_parameters(likelihood, points):
    """Return `coefficients, offsets` with ln L = datasets @ coefficients.T - offsets + f(data)."""
    yields, alphas = compute_yields(likelihood, points), points[:, 2:]
    offsets = yields.sum(axis=1) + (alphas**2).sum(axis=1) / 2
    offsets[(yields < 0).any(axis=1)] = np.inf
    return np.hstack([np.log(np.maximum(yields, MIN_YIELD)), alphas]), offsets


def replace_mu(points, mu):
    return np.column_stack([np.broadcast_to(mu, len(points)), points[:, 1:]])


class Grid:
    """A grid over the nuisances, whose steps are `step_in_sigma` of the narrowest basin."""

    def __init__(self, likelihood, step_in_sigma, max_alpha_step, region_width=ALPHA_BOUND):
        self.likelihood = likelihood
        observed, nominal = likelihood.observed, likelihood.nominal
        alpha_count = likelihood.normsys.shape[1]
        self.observed_dataset = np.append(observed, np.zeros(alpha_count))
        self.signal = nominal[likelihood.factor_index == 0].sum(axis=0)
        self.mu_sigma = np.sum(self.signal**2 / (observed + 1)) ** -0.5

        axes, steps = [[0.0], [1.0]], [0.0, 0.0]
        if (scaled := nominal[likelihood.factor_index == 1].sum(axis=0)).any():
            upper = 2 / np.max(scaled / (observed + 8 * np.sqrt(observed) + 20))
            steps[1] = step_in_sigma * np.sum(scaled**2 / (observed + 1)) ** -0.5
            axes[1] = np.arange(steps[1] / 2, upper, steps[1])
        for alpha in range(alpha_count):
            line = np.tile([self.mu_sigma, 1.0] + [0.0] * alpha_count, (41, 1))
            line[:, 2 + alpha] = np.linspace(-2, 2, 41)
            slopes = np.diff(compute_yields(likelihood, line), axis=0) / 0.1
            sigma = (1 + np.sum(slopes**2 / (observed + 1), axis=1).max()) ** -0.5
            half_count = np.ceil(ALPHA_BOUND / min(max_alpha_step, step_in_sigma * sigma))
            steps.append(ALPHA_BOUND / half_count)
            axes.append((np.arange(-half_count, half_count) + 0.5) * steps[-1])
        self.steps, self.shape = np.array(steps), [len(axis) for axis in axes]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))

        # Drop the points that the bins without signal exclude by over 8 sigma, for any mu.
        is_control = self.signal == 0
        control_yields = compute_yields(likelihood, points)[:, is_control]
        control_nll = compute_poisson_nll(observed[is_control], control_yields)
        kept = np.flatnonzero(control_nll < control_nll.min() + 32)
        regions = np.floor(points[kept, 2:] / region_width) @ 100.0 ** np.arange(alpha_count)
        order = np.argsort(regions, kind="stable")
        self.flat_indices = kept[order]
        self.points, self.control_nll = points[self.flat_indices], control_nll[self.flat_indices]
        self.region_starts = np.unique(regions[order], return_index=True)[1]

    def fit_datasets(self, datasets, mu_values, margin):
        """Return each data set's global minimum and its parameters.

        mu is fixed if `mu_values` has one entry. Otherwise it is free, and these are its grid.
        """
        starts, start_values = [], []
        for region in np.split(self.points, self.region_starts[1:]):
            points = np.vstack([replace_mu(region, mu) for mu in mu_values])
            coefficients, offsets = compute_natural_parameters(self.likelihood, points)
            matrix = np.vstack([-coefficients.T, np.minimum(offsets, 1e100)])
            augmented = np.column_stack([datasets, np.ones(len(datasets))])
            chunk_size = 1 + 50_000 // len(points)
            chunks = np.split(augmented, range(chunk_size, len(datasets), chunk_size))
            best = np.concatenate([(chunk @ matrix).argmin(axis=1) for chunk in chunks])
            starts.append(points[best])
            start_values.append(np.sum(augmented * matrix.T[best], axis=1))
        steps = self.steps.copy()
        steps[0] = np.ptp(mu_values) and mu_values[1] - mu_values[0]
        starts, start_values = np.stack(starts, axis=1), np.stack(start_values, axis=1)
        return refine_starts(self.likelihood, datasets, starts, start_values, steps, margin)

    def fit_observed(self, mu_values):
        minima, fits = self.fit_datasets(self.observed_dataset[None], mu_values, margin=10.0)
        return minima[0], fits[0]


def build_fit_grid(likelihood, resolution):
    return Grid(likelihood, 1.5 / resolution, 0.625 / resolution, ALPHA_BOUND / resolution)


def scan_observed_profile(grid):
    """Return the global best fit, and mu and t(mu) on a geometric scan above it."""
    mu_values = grid.mu_sigma * np.sinh(np.linspace(0, 6, 60))
    profile = np.array([grid.fit_observed([mu])[0] for mu in mu_values])
    minimum, best_fit = grid.fit_observed(mu_values[profile < profile.min() + 10])
    return best_fit, mu_values, 2 * (profile - minimum)


def find_last_crossings(mu_values, curves, level):
    """Return where each row of `curves` last falls below `level`, clamped to `mu_values`."""
    curves = np.atleast_2d(curves)
    last = np.where(curves >= level, np.arange(len(mu_values)), 0).max(axis=1)
    left = np.minimum(last, len(mu_values) - 2)
    before, after = np.take_along_axis(curves, np.column_stack([left, left + 1]), axis=1).T
    fraction = np.where(after >= level, 1, (before - level) / np.maximum(before - after, 1e-12))
    return mu_values[left] + np.clip(fraction, 0, 1) * np.diff(mu_values)[left]


def simulate_tail_weights(grid, hypotheses, node_count, toy_count, resolution, rng):
    """Return each toy's terms of CLs+b and of CLb, with shape (2, toy, tested mu).

    `hypotheses` are the conditional fits at mu = 0 and at each tested mu. Toys are drawn from their
    mixture and weighted by L(hypothesis) / L(mixture). They are fitted at `node_count` values of
    mu, between which t(mu) is interpolated, as it is for the observed data, which preserves ties.
    """
    likelihood, mu_values = grid.likelihood, hypotheses[1:, 0]
    fractions = np.append(0.35, np.full(len(mu_values), 0.65 / len(mu_values)))
    sources = hypotheses[rng.choice(len(hypotheses), toy_count, p=fractions)]
    toys = np.hstack([rng.poisson(compute_yields(likelihood, sources)), rng.normal(sources[:, 2:])])
    datasets, margin = np.vstack([grid.observed_dataset, toys]), float(resolution)
    coefficients, offsets = compute_natural_parameters(likelihood, hypotheses)
    log_densities = datasets @ coefficients.T - offsets + np.log(fractions)
    weights = special.softmax(log_densities, axis=1) / fractions

    datasets, inverse = np.unique(datasets, axis=0, return_inverse=True)
    free_mu_values = mu_values[-1] * np.sinh(np.linspace(0, 2.5, 8 * resolution)) / 2.5
    minima, fits = grid.fit_datasets(datasets, free_mu_values, 1.5 * margin)
    nodes = np.linspace(mu_values[0], mu_values[-1], node_count)
    profiles = np.column_stack([grid.fit_datasets(datasets, [mu], margin)[0] for mu in nodes])
    best_mu = np.where(profiles.min(axis=1) < minima, nodes[profiles.argmin(axis=1)], fits[:, 0])
    minima = np.minimum(minima, profiles.min(axis=1))
    t = interpolate.CubicSpline(nodes, 2 * (profiles - minima[:, None]), axis=1)(mu_values)
    q_tilde = np.where(best_mu[:, None] < mu_values, np.maximum(t, 0), 0)[inverse]
    in_tail = q_tilde >= q_tilde[0] - TIE_TOLERANCE
    terms = np.array([in_tail * weights[:, 1:], in_tail * weights[:, :1]])
    # Where no toy is in the tail, CLs becomes the likelihood ratio of the observed data (row 0).
    return terms[:, 1:] + 1e-12 * terms[:, :1]


def compute_cls_curves(tail_weights, rng):
    """Return CLs at each tested mu: row 0 from all toys, and 200 rows of a Poisson bootstrap."""
    multiplicities = rng.poisson(1.0, (201, tail_weights.shape[1])).astype(float)
    multiplicities[0] = 1
    cls_plus_b, clb = multiplicities @ tail_weights
    return cls_plus_b / np.maximum(clb, MIN_YIELD)


def compute_toy_limit(likelihood, resolution, precision, rng):
    """Return the CLs limit of the LHC convention, and the global best fit to the observed data."""
    grid = build_fit_grid(likelihood, resolution)
    best_fit, scan, t = scan_observed_profile(grid)

    def fit_hypotheses(lower, upper, count):
        return np.array(
            [grid.fit_observed([mu])[1] for mu in [0, *np.linspace(lower, upper, count)]]
        )

    # A pilot run over a wide range of t(mu) brackets the limit.
    lower, upper = (find_last_crossings(scan, -t, -level)[0] for level in (0.3, 12))
    hypotheses = fit_hypotheses(min(lower, 0.9 * best_fit[0] + 0.1 * lower), upper, 30)
    pilot = simulate_tail_weights(grid, hypotheses, 9 * resolution, 400, resolution, rng)
    crossings = find_last_crossings(
        hypotheses[1:, 0], compute_cls_curves(pilot, rng), TAIL_PROBABILITY
    )
    lower, upper = np.quantile(crossings, [0.02, 0.98]) * [0.88, 1.15]

    for _ in range(5):
        hypotheses, batches = fit_hypotheses(lower, upper, 60), []
        while len(batches) < MAX_BATCH_COUNT * resolution:
            batches.append(
                simulate_tail_weights(
                    grid, hypotheses, 5 * resolution, TOYS_PER_BATCH, resolution, rng
                )
            )
            curves = compute_cls_curves(np.concatenate(batches, axis=1), rng)
            crossings = find_last_crossings(hypotheses[1:, 0], curves, TAIL_PROBABILITY)
            if crossings.std() < precision * crossings[0]:
                break
        if np.mean((crossings < 1.001 * lower) | (crossings > 0.999 * upper)) < 0.05:
            return Limit(float(crossings[0]), float(crossings.std())), best_fit
        lower, upper = 0.8 * lower, 1.25 * upper
    raise RuntimeError(f"CLs does not cross {TAIL_PROBABILITY} for mu in [{lower}, {upper}]")


def fix_alphas(likelihood, alphas):
    """Return the likelihood with the constrained nuisances fixed at `alphas`; k stays free."""
    point = np.array([[1.0, 1.0, *alphas]])
    nominal = [
        compute_yields(Likelihood(likelihood.observed, *(a[[i]] for a in likelihood[1:])), point)[0]
        for i in range(len(likelihood.nominal))
    ]
    return likelihood._replace(
        nominal=np.array(nominal),
        histosys=likelihood.histosys[:, :, :0].copy(),
        normsys=likelihood.normsys[:, :0].copy(),
    )


def compute_known_background_limit(likelihood, best_fit, resolution, precision, seed):
    """Return the CLs limit with both k and the alphas fixed at `best_fit`."""
    fixed = fix_alphas(likelihood, best_fit[2:])
    has_k = fixed.factor_index == 1
    known = fixed._replace(
        nominal=fixed.nominal * np.where(has_k, best_fit[1], 1.0)[:, None],
        factor_index=np.where(has_k, -1, fixed.factor_index),
    )
    return compute_toy_limit(known, resolution, precision, np.random.default_rng([seed, 1]))[0]


def compute_cls_limits(spec, *, resolution=1, precision=0.015, seed=0):
    """Return the limit of the LHC convention, and the largest one with nuisances fixed.

    The alphas are fixed at the global best fit, once with k free and once with k fixed there too.
    The default CLs is the largest at each mu, so its last crossing is the largest limit.
    """
    likelihood, rng = build_likelihood(spec), np.random.default_rng(seed)
    convention, best_fit = compute_toy_limit(likelihood, resolution, precision, rng)
    fixed, _ = compute_toy_limit(fix_alphas(likelihood, best_fit[2:]), resolution, precision, rng)
    if (likelihood.factor_index == 1).any():
        known = compute_known_background_limit(likelihood, best_fit, resolution, precision, seed)
        fixed = max(fixed, known)
    return convention, fixed


def compute_bayesian_limit(spec, *, resolution=1):
    """Integrate the posterior for flat priors: midpoints in the nuisances, Simpson's rule in mu."""
    likelihood = build_likelihood(spec)
    _, scan, t = scan_observed_profile(build_fit_grid(likelihood, 1))
    if t[-1] < 30:
        raise RuntimeError(f"the posterior may be improper: t({scan[-1]}) = {t[-1]}")
    grid = Grid(likelihood, 1 / resolution, 0.2 / resolution)
    shared_nll = grid.control_nll + (grid.points[:, 2:] ** 2).sum(axis=1) / 2
    kept = shared_nll < shared_nll.min() + 18
    has_signal = grid.signal > 0
    background = compute_yields(likelihood, grid.points[kept])[:, has_signal]
    signal = (
        compute_yields(likelihood, replace_mu(grid.points[kept], 1))[:, has_signal] - background
    )

    upper = find_last_crossings(scan, -t, -30)[0]
    mu_values = upper * np.sinh(np.linspace(0, 3, 60 * resolution + 1)) / np.sinh(3)
    observed, shared_nll = likelihood.observed[has_signal], shared_nll[kept]
    density = [
        np.exp(-shared_nll - compute_poisson_nll(observed, background + mu * signal)).sum()
        for mu in mu_values
    ]
    cumulative = integrate.cumulative_simpson(density, x=mu_values, initial=0)
    cdf = interpolate.PchipInterpolator(mu_values, cumulative / cumulative[-1])
    return float(cdf.solve(1 - TAIL_PROBABILITY, extrapolate=False)[0])


def count_modes(spec, mu_values):
    """Count the local minima within 9 of the lowest -2 ln L, at the mu that has the most."""
    grid = build_fit_grid(build_likelihood(spec), 1)
    likelihood, dataset, counts = grid.likelihood, grid.observed_dataset, []
    for mu in mu_values:
        points = replace_mu(grid.points, mu)
        coefficients, offsets = compute_natural_parameters(likelihood, points)
        nll = offsets - coefficients @ dataset
        full_nll = np.full(grid.shape, np.inf)
        full_nll.flat[grid.flat_indices] = nll
        neighborhood_nll = ndimage.minimum_filter(full_nll, 3).flat[grid.flat_indices]
        starts = points[(nll == neighborhood_nll) & (nll < nll.min() + 8)][:, None]
        datasets = np.tile(dataset, (len(starts), 1))
        minima, fits = refine_starts(
            likelihood, datasets, starts, np.zeros((len(starts), 1)), grid.steps, 0.0
        )
        fits = fits[minima < minima.min() + 4.5]
        is_near = np.abs(fits[:, None] - fits).max(axis=2) < 0.3
        counts.append(int(np.sum(~np.tril(is_near, -1).any(axis=1))))
    return max(counts)
