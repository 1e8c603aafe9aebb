"""The HistFactory tools that hepmodels is compared with, in each competitive configuration."""

from tests.benchmarks.benchmark import ROOT_PYTHON_VARIABLE, Benchmark

PEER_CONFIGS = {
    "NextStat": ("nextstat", {}),
    "pyhf JAX": ("pyhf", {"backend": "jax", "optimizer": "scipy"}),
    "pyhf JAX Minuit": ("pyhf", {"backend": "jax", "optimizer": "minuit"}),
    "pyhf NumPy": ("pyhf", {"backend": "numpy", "optimizer": "scipy"}),
    "pyhf NumPy Minuit": ("pyhf", {"backend": "numpy", "optimizer": "minuit"}),
    "RooFit codegen": ("roofit", {"backend": "codegen"}),
    "RooStats": ("roofit", {}),
}


def make_peer_benchmarks(names, setup_name, *args, unit_count=1):
    """Make a benchmark for each named peer, from a setup function that `peers` describes."""

    def make_benchmark(name):
        module, kwargs = PEER_CONFIGS[name]
        setup = f"tests.benchmarks.peers.{module}:{setup_name}"
        python_variable = ROOT_PYTHON_VARIABLE if module == "roofit" else None
        return Benchmark(
            name, setup, args, kwargs, python_variable=python_variable, unit_count=unit_count
        )

    return [make_benchmark(name) for name in names]
