"""NextStat, in its default fast mode."""

import json

import nextstat

from tests.benchmarks.peers import read_workspace


def setup_fit(path):
    model = nextstat.from_pyhf(json.dumps(read_workspace(path)))
    poi, initial = model.poi_index(), model.nll(model.suggested_init())

    def run_workload():
        result = nextstat.fit(model)
        return {
            "poi": result.parameters[poi],
            "error": result.uncertainties[poi],
            "deviance_decrease": 2 * (initial - result.nll),
        }

    return run_workload


def setup_limit(path, poi_upper_bound, include_build=False):
    text = json.dumps(read_workspace(path, poi_upper_bound))
    prebuilt = nextstat.from_pyhf(text)

    def run_workload():
        model = nextstat.from_pyhf(text) if include_build else prebuilt
        observed, band = nextstat.upper_limit(model, method="root", hi=poi_upper_bound, rtol=3e-3)
        return [observed, *sorted(band)]

    return run_workload


def setup_posterior(path, poi_upper_bound, draw_count):
    """Run one NUTS chain from the best fit, with the default fraction of warm-up."""
    from tests.benchmarks.peers.chains import summarize_draws

    model = nextstat.from_pyhf(json.dumps(read_workspace(path, poi_upper_bound)))
    poi = model.parameter_names()[model.poi_index()]
    settings = {
        "n_chains": 1,
        "n_warmup": draw_count // 2,
        "n_samples": draw_count,
        "init_strategy": "mle",
    }
    return lambda: summarize_draws(nextstat.sample(model, **settings)["posterior"][poi])


def setup_toy_fits(path, toys):
    model = nextstat.from_pyhf(json.dumps(read_workspace(path)))
    channels = [entry["channel_name"] for entry in model.observed_main_by_channel()]
    models = [model.with_observed_main([n for name in channels for n in toy[name]]) for toy in toys]
    initial = [toy_model.nll(model.suggested_init()) for toy_model in models]
    minimize = nextstat.MaximumLikelihoodEstimator().fit_minimum
    start = minimize(model).parameters
    return lambda: [
        2 * (initial_value - minimize(toy_model, init_pars=start).nll)
        for toy_model, initial_value in zip(models, initial, strict=True)
    ]
