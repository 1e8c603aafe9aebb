"""Reference posteriors computed without hepmodels, and their models."""

import numpy as np
from scipy import stats
from scipy.integrate import cumulative_trapezoid, quad
from scipy.special import gammainc, gammaln, logsumexp, softmax, xlogy

import hepmodels as hm

BINNED = {
    "observed": [31, 17, 8],
    "signal": [2, 5.5, 3.1],
    "background": [28, 12, 3.5],
    "control_observed": [210, 95, 31],
    "control_background": [205, 99, 28],
}


def make_reference_model(case):
    """Build the model of a `case` in reference/bayes.json."""
    inputs = case["inputs"]
    if case["model"] == "known_background":
        return hm.Counting(inputs["n"], inputs["b"])
    if case["model"] == "gaussian_fixed_sigma":
        return hm.Counting(inputs["x"], inputs["b"], background_error=inputs["b_err"])
    model_type = {"PP": hm.OnOff, "PN": hm.PoissonNormal}[case["model"]]
    return model_type(inputs["x"], inputs["y"], tau=inputs["tau"])


def compute_quantile(grid, density, probability):
    cumulative = cumulative_trapezoid(density, grid, initial=0)
    return np.interp(probability, cumulative / cumulative[-1], grid)


def compute_template_posterior():
    """Compute the posterior of mu in Binned(**BINNED) on a grid of mu and b."""
    mu, b = np.linspace(0, 8, 2001), np.linspace(0.7, 1.35, 201)
    inputs = {key: np.array(values) for key, values in BINNED.items()}
    means = mu[:, None, None] * inputs["signal"] + b[:, None] * inputs["background"]
    control = b[:, None] * inputs["control_background"]
    log_likelihood = (xlogy(inputs["observed"], means) - means).sum(axis=2)
    log_likelihood += (xlogy(inputs["control_observed"], control) - control).sum(axis=1)
    return mu, np.exp(log_likelihood - log_likelihood.max()).sum(axis=1)


def compute_on_off_log_marginal(signal, n_on, n_off, tau, exponent):
    """Compute ln of the on/off likelihood of `signal`, integrated over b with prior b^exponent.

    The binomial expansion of (signal + b)^n_on reduces it to gamma integrals.
    """
    k = np.arange(n_on + 1)[:, None]
    terms = xlogy(n_on - k, signal) - gammaln(n_on - k + 1) - gammaln(k + 1) - k * np.log1p(tau)
    return logsumexp(terms + gammaln(k + n_off + exponent + 1), axis=0) - signal


def make_free_bins_model(n_on, n_off, signal, tau):
    """Build a model with one free background per bin, each measured by a control bin."""
    ones = np.ones(len(n_on))
    control = {"control_observed": n_off, "control_background": tau * ones}
    return hm.Binned(n_on, signal * ones, ones, **control, shape="free")


def compute_hierarchical_cdf(n_on, n_off, signal, tau, node_count=12):
    """Return the posterior CDF of mu for on/off bins with the default prior, as a function.

    The binomial expansion of each (mu signal + b)^n_on leaves Dirichlet and gamma integrals, so
    the posterior is a mixture of gamma distributions, one per total number of signal events.
    """
    n_on, n_off, signal = np.broadcast_arrays(n_on, n_off, signal)
    with np.errstate(divide="ignore"):
        labels = np.floor(np.log(signal.max() / signal)).clip(max=10)
    coefficients = np.ones(1)
    for label in np.unique(labels):
        members = labels == label
        log_terms = _expand_group(n_on[members], n_off[members], signal[members], tau, node_count)
        coefficients = np.convolve(coefficients, np.exp(log_terms - log_terms.max()))
    powers = np.flatnonzero(coefficients)
    weights = softmax(
        np.log(coefficients[powers]) + gammaln(powers + 1) - powers * np.log(signal.sum())
    )
    return lambda mu: gammainc(powers + 1, signal.sum() * np.asarray(mu)[..., None]) @ weights


def _expand_group(n_on, n_off, signal, tau, node_count):
    """Compute ln of the coefficient of each power of mu in one group's marginal likelihood."""
    points, weights = np.polynomial.legendre.leggauss(node_count)
    shapes = 0.5 * (20 / 0.5) ** ((points[:, None] + 1) / 2)
    size, total = len(n_on), n_on.sum() + n_off.sum()
    # This factor per background event keeps the products within the range of floats.
    log_scale = np.log((total + 1) / (size * shapes + total) / (1 + tau))
    products, log_offset = np.ones((node_count, 1)), np.log(weights[:, None])
    for on, off, bin_signal in zip(n_on, n_off, signal, strict=True):
        powers = np.arange(on + 1)
        log_terms = xlogy(powers, bin_signal) - gammaln(powers + 1) - gammaln(on - powers + 1)
        log_terms = log_terms + gammaln(shapes + off + on - powers) - gammaln(shapes)
        log_terms += (on - powers) * log_scale
        log_offset += (log_max := log_terms.max(axis=1, keepdims=True))
        products = np.array([*map(np.convolve, products, np.exp(log_terms - log_max), strict=True)])
    powers = np.arange(n_on.sum() + 1)
    with np.errstate(divide="ignore"):
        log_terms = np.log(products) + log_offset - (n_on.sum() - powers) * log_scale
    log_terms += gammaln(size * shapes) - gammaln(size * shapes + total - powers)
    log_total = gammaln(total - powers + 0.5) - (total - powers) * np.log1p(tau)
    return logsumexp(log_terms, axis=0) + log_total


def compute_hierarchical_log_prior(yields):
    """Integrate the Dirichlet density of one group's `yields` over its shape, adaptively."""
    total = np.sum(yields)

    def compute_log_density(log_shape):
        return stats.dirichlet.logpdf(yields / total, np.full(len(yields), np.exp(log_shape)))

    log_range = np.log([0.5, 20])
    offset = max(map(compute_log_density, np.linspace(*log_range, 12)))
    integral = quad(lambda x: np.exp(compute_log_density(x) - offset), *log_range, epsabs=0)[0]
    return offset + np.log(integral / np.ptp(log_range)) + (0.5 - len(yields)) * np.log(total)
