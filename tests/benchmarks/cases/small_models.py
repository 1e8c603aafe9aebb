"""From the declaration of a small model to its asymptotic CLs limit and band."""

import json
import tempfile
from pathlib import Path

import hepmodels as hm
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.cases.limit import compute_limits, compute_search_bound
from tests.benchmarks.peer_configs import make_peer_benchmarks
from tests.benchmarks.runner import describe_mismatch
from tests.support.references import get_data_path

PEERS = ["NextStat", "RooStats", "pyhf NumPy"]


def make_two_bin_model():
    signal = hm.Sample("signal", [12.0, 11.0], [hm.NormFactor("mu")])
    background = hm.Sample("background", [50.0, 52.0], [hm.ShapeSys("error", [3.0, 7.0])])
    return hm.Model(hm.Channel("SR", [51, 48], [signal, background]))


def make_control_region_model():
    control = {"control_observed": [210, 95, 31], "control_background": [205, 99, 28]}
    return hm.Binned([31, 17, 8], signal=[2, 5.5, 3.1], background=[28, 12, 3.5], **control)


MODELS = {
    "one bin, known background": lambda: hm.Counting(6, 3.2, signal=2.2),
    "on/off": lambda: hm.OnOff(17, 40, tau=10.5, signal=5),
    "two bins, uncertain background": make_two_bin_model,
    "three bins and a control region": make_control_region_model,
    "displaced leptons, from its file": lambda: hm.load(
        get_data_path("histfactory", "atlas_displaced_leptons.json")
    ),
}


def setup_hepmodels(label):
    compute_limits(MODELS[label]())
    return lambda: compute_limits(MODELS[label]())


def check_result(result, baseline):
    return describe_mismatch(result, baseline, rtol=0.01)


def run_case(runner):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "workspace.json")
        for label, make_model in MODELS.items():
            path.write_text(json.dumps(hm.to_workspace(model := make_model())))
            peers = make_peer_benchmarks(
                PEERS, "setup_limit", path, compute_search_bound(model), True
            )
            runner.compare_with_peers(
                label,
                Benchmark("hepmodels", setup_hepmodels, (label,)),
                peers,
                check_result,
                min_speedup=2,
            )
