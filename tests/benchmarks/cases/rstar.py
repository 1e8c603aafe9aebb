"""The time of r* relative to that of the first-order method for the same quantity."""

import hepmodels as hm
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.likelihoods import load_large_likelihoods
from tests.benchmarks.report import Row, format_number, format_timing
from tests.support.random_models import make_large_model
from tests.support.references import get_data_path

MAX_COST_RATIO = 3
FIRST_ORDER_METHODS = {"limit": "profile", "significance": "asymptotic"}


def setup_inference(model_spec, quantity, method):
    model = (
        make_large_model(model_spec, nuisance_count=20)
        if isinstance(model_spec, int)
        else hm.load(model_spec)
    )
    # The cross-section of ttbar is measured, and 0 is hundreds of standard deviations away.
    null = 0.9 if "ttbar" in str(model_spec) else 0

    def run_workload():
        if quantity == "limit":
            return hm.upper_limit(model, method).observed
        return hm.significance(model, method, null).z

    run_workload()
    return run_workload


def run_case(runner):
    model_specs = {
        label: reference["path"] for label, reference in load_large_likelihoods().items()
    }
    model_specs["displaced"] = get_data_path(
        "histfactory", "atlas_displaced_leptons.json"
    ).resolve()
    for label, model_spec in (model_specs | {"2,000 bins": 2000}).items():
        for quantity, first_order in FIRST_ORDER_METHODS.items():
            if not runner.is_selected(task := f"{label}, {quantity}"):
                continue
            rstar_timing, first_order_timing = (
                runner.measure_time(
                    Benchmark(method, setup_inference, (model_spec, quantity, method))
                )
                for method in ("rstar", first_order)
            )
            cost = rstar_timing.seconds / first_order_timing.seconds
            against, ratio = (
                f"first order {format_timing(first_order_timing)}",
                f"costs {format_number(cost)}x",
            )
            runner.add_row(
                Row(
                    task,
                    format_timing(rstar_timing),
                    against,
                    ratio,
                    f"at most {MAX_COST_RATIO}x",
                    cost <= MAX_COST_RATIO,
                )
            )
