"""The Bayesian method: credible limits and intervals."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from numbers import Integral
from typing import Any, Literal

from hepmodels.bayesian import mcmc
from hepmodels.bayesian.credible_sets import (
    build_interval,
    build_limit,
    make_interval_endpoints,
    make_limit_endpoints,
)
from hepmodels.bayesian.expected_band import compute_expected_band
from hepmodels.bayesian.regions import compute_posterior_region
from hepmodels.bayesian.runner import DEFAULT_PRECISION, PosteriorRunner
from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.inference.context import InferenceContext
from hepmodels.inference.method import Method
from hepmodels.model.model import Model
from hepmodels.model.priors import as_prior
from hepmodels.results.intervals import Interval, Limit, Region
from hepmodels.utils.parallel import RunOptions, open_task_runner
from hepmodels.utils.typing import Floats
from hepmodels.utils.validation import as_positive

BAND_PRECISION = 0.03


@dataclass(frozen=True, repr=False)
class Bayes(Method):
    """Credible limits and intervals from the marginal posterior of the parameter of interest.

    Pass it as `method` to `upper_limit`, `interval`, `region` or `prior_sensitivity`. The names
    "bayes", "bayes-exact" and "bayes-mcmc" select it with `using` "auto", "exact" and "mcmc".

    Parameters
    ----------
    priors
        Priors by parameter name, which override the model's. The default is flat, except on N > 1
        factors that each scale the background of one bin and are measured only by counts: these get
        a hierarchical prior, which pools bins of similar signal yield. A prior multiplies the
        parameter's constraint term.
    precision
        MCMC runs until the Monte Carlo error is below this fraction of the result, or of the
        posterior's width if that is larger. At most 0.2; default 0.005.
    using
        "exact" is quadrature, for one bin, and "mcmc" is NUTS. "auto" (default) uses quadrature
        where it applies, else MCMC.
    kind
        The kind of interval: "central" (default) has equal tails, and "shortest" may start at a
        bound.
    chains
        The number of Markov chains, from 2 to 256. Default 4.

    Raises
    ------
    ModelError
        If a prior or another argument is invalid.

    Examples
    --------
    >>> import hepmodels as hm
    >>> method = hm.Bayes({"mu": hm.HalfNormal(5)})
    >>> round(hm.upper_limit(hm.OnOff(n_on=3, n_off=3, tau=1), method).observed, 2)
    4.76
    """

    priors: Mapping[str, Any] = field(default_factory=dict, hash=False)
    _: KW_ONLY
    precision: float = DEFAULT_PRECISION
    using: Literal["auto", "exact", "mcmc"] = "auto"
    kind: Literal["central", "shortest"] = "central"
    chains: int = 4

    def __post_init__(self) -> None:
        if not isinstance(self.priors, Mapping | None):
            raise ModelError(
                f"'priors' must map parameter names to priors, not {self.priors!r:.60}"
            )
        priors = {}
        for name, prior in (self.priors or {}).items():
            with error_context(f"prior of {name!r}"):
                priors[name] = as_prior(prior)
        self.__dict__.update(priors=priors, precision=as_positive(self.precision, "'precision'"))
        if self.precision > 0.2:
            raise ModelError(
                f"'precision' is a relative error of at most 0.2, not {self.precision:g}; 1% is "
                "0.01"
            )
        if self.using not in (choices := ("auto", "exact", "mcmc")):
            raise build_name_error("'using'", self.using, choices)
        if self.kind not in (kinds := ("central", "shortest")):
            raise build_name_error("kind of interval", self.kind, kinds)
        if not isinstance(self.chains, Integral) or not 2 <= int(self.chains) <= 256:
            raise ModelError(f"'chains' must be an integer from 2 to 256, not {self.chains!r}")

    def __repr__(self) -> str:
        default = Bayes()
        names = [
            option.name
            for option in fields(self)
            if getattr(self, option.name) != getattr(default, option.name)
        ]
        return f"Bayes({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    def compute_upper_limit(self, context: InferenceContext, cl: float, expected: bool) -> Limit:
        """Compute the posterior quantile at `cl`, with its expected band if `expected`."""
        model, run_options = context.model.with_priors(self.priors), context.run_options
        with self.open_runner(model, run_options, ("limit", cl, expected)) as runner:
            limit = build_limit(
                runner.compute_marginal(model, cl, make_limit_endpoints(cl), self.precision), cl
            )
            if not expected:
                return limit

            def compute_toy_limit(toy: Model) -> float:
                precision = max(self.precision, BAND_PRECISION)
                result = runner.compute_marginal(
                    toy, cl, make_limit_endpoints(cl), precision, self.precision
                )
                return build_limit(result, cl).observed or 0.0

            with error_context("the expected band"):
                band, notes = compute_expected_band(
                    InferenceContext(model, run=run_options),
                    cl,
                    compute_toy_limit,
                    limit.method == "bayes-exact",
                )
        return replace(limit, expected=band, notes=limit.notes + notes)

    def compute_interval(self, context: InferenceContext, cl: float) -> Interval:
        """Compute the credible interval of this `kind`. Its `estimate` is the median."""
        model = context.model.with_priors(self.priors)
        with self.open_runner(model, context.run_options, ("interval", cl)) as runner:
            endpoints = make_interval_endpoints(cl, self.kind)
            result = runner.compute_marginal(model, (1 + cl) / 2, endpoints, self.precision)
        return build_interval(result, cl, self.kind)

    def compute_region(
        self, context: InferenceContext, cl: float, axes: Mapping[str, Floats]
    ) -> Region:
        """Compute the highest posterior density region of the model's two POIs."""
        model = context.model.with_priors(self.priors)
        settings = "region", cl, {name: values.tolist() for name, values in axes.items()}
        with self.open_runner(model, context.run_options, settings) as runner:
            return compute_posterior_region(model, runner, cl, axes)

    def upper_limit_from(self, draws: Any, cl: float, poi: str | None) -> Limit:
        """Compute the upper limit from existing draws, as `upper_limit(draws)` does.

        Parameters
        ----------
        draws
            A DataTree from `sample` or `pm.sample`.
        cl
            The credibility.
        poi
            The name of the parameter. None selects the POI recorded in `draws`, or else "mu".

        Returns
        -------
        Limit
            The quantile at `cl`, with the Monte Carlo error of the draws.

        Raises
        ------
        MethodError
            If the prior's upper bound determines the limit.
        ConvergenceError
            If the chains are too short or fail the convergence checks.
        """
        return build_limit(mcmc.datatree.extract_marginal(draws, poi, cl), cl)

    def interval_from(self, draws: Any, cl: float, poi: str | None) -> Interval:
        """Compute the interval of this `kind` from existing draws, as `interval(draws)` does.

        Parameters
        ----------
        draws
            A DataTree from `sample` or `pm.sample`.
        cl
            The credibility.
        poi
            The name of the parameter. None selects the POI recorded in `draws`, or else "mu".

        Returns
        -------
        Interval
            The endpoints, with the Monte Carlo errors of the draws.

        Raises
        ------
        ConvergenceError
            If the chains are too short or fail the convergence checks.
        """
        return build_interval(
            mcmc.datatree.extract_marginal(draws, poi, (1 + cl) / 2), cl, self.kind
        )

    @contextmanager
    def open_runner(
        self, model: Model, run_options: RunOptions, settings: object
    ) -> Iterator[PosteriorRunner]:
        """Open the executor, and the checkpoint that `model` and `settings` identify."""
        with open_task_runner(
            run_options, "sampling", lambda: (model.digest, repr(self), settings)
        ) as task_runner:
            yield PosteriorRunner(self.using, self.precision, self.chains, run_options, task_runner)
