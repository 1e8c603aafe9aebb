"""RooFit and RooStats, with Minuit2 at strategy 0. This runs in ROOT's own interpreter.

The "codegen" back end compiles each likelihood and its gradient, which is not timed.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import ROOT

from tests.benchmarks.peers import CACHE_DIRECTORY, read_workspace, search

ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
ROOT.RooRealVar.enableSilentClipping()  # Or else RooStats stops at a value out of range.
ROOT.Math.MinimizerOptions.SetDefaultStrategy(0)
ROOT.Math.MinimizerOptions.SetDefaultPrintLevel(-1)
ROOT.RooStats.AsymptoticCalculator.SetPrintLevel(-1)


def convert_workspace(spec, target):
    """Convert through `pyhf json2xml` and `hist2workspace`, with pyhf's Gaussian MC statistics."""
    with tempfile.TemporaryDirectory(dir=target.parent) as directory:
        to_xml = [
            os.environ["HEPMODELS_PYTHON"],
            "-c",
            "from pyhf.cli import cli; cli()",
            "json2xml",
        ]
        subprocess.run(to_xml, input=spec.encode(), cwd=directory, check=True)
        for file in Path(directory).glob("config/*.xml"):
            channel = ElementTree.parse(file).getroot()
            settings = {"RelErrorThreshold": "0", "ConstraintType": "Gaussian"}
            channel.insert(1, ElementTree.Element("StatErrorConfig", settings))
            doctype = file.read_text().partition("\n")[0]
            file.write_text(f"{doctype}\n{ElementTree.tostring(channel, encoding='unicode')}")
        to_root = [Path(sys.executable).with_name("hist2workspace"), "FitConfig.xml"]
        subprocess.run(to_root, cwd=directory, check=True)
        next(Path(directory).glob("config/*_combined_*.root")).rename(target)


class Workspace:
    """A converted workspace. Conversion takes up to a minute, so it is cached on disk."""

    def __init__(self, path):
        spec = json.dumps(read_workspace(path))
        target = CACHE_DIRECTORY / f"{hashlib.sha256(spec.encode()).hexdigest()}.root"
        if not target.exists():
            CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
            convert_workspace(spec, target)
        self.file = ROOT.TFile.Open(str(target))
        self.contents = self.file.Get("combined")
        self.config, self.data = self.contents["ModelConfig"], self.contents["obsData"]
        self.poi = self.config.GetParametersOfInterest().first_seconds()
        self.parameters = self.config.GetPdf().getParameters(self.data)
        self.initial = self.parameters.snapshot()

    def create_nll(self, backend):
        """Create the NLL of the observed data, and a minimiser for it."""
        nll = self.config.GetPdf().createNLL(
            self.data, GlobalObservables=self.config.GetGlobalObservables(), EvalBackend=backend
        )
        return nll, ROOT.RooMinimizer(nll)

    def with_counts(self, toy):
        data = self.data.emptyClone()
        bins = {name: iter(counts) for name, counts in toy.items()}
        for index in range(self.data.numEntries()):
            row = self.data.get(index)
            data.add_row(row, next(bins[row["channelCat"].getLabel()]))
        return data


def setup_fit(path, backend):
    workspace = Workspace(path)
    nll, minimizer = workspace.create_nll(backend)
    initial = nll.getVal()

    def run_workload():
        workspace.parameters.assign(workspace.initial)
        minimizer.migrad()
        minimizer.hesse()
        poi = workspace.poi
        return {
            "poi": poi.getVal(),
            "error": poi.getError(),
            "deviance_decrease": 2 * (initial - nll.getVal()),
        }

    _warm_up(minimizer)
    return run_workload


def setup_limit(path, poi_upper_bound, include_build=False):
    """RooStats builds a likelihood for each of its fits. Conversion is never timed."""
    workspace = Workspace(path)
    poi, calculator_class = workspace.poi, ROOT.RooStats.AsymptoticCalculator
    poi.setMax(max(poi.getMax(), poi_upper_bound))

    def set_hypothesis(config, mu):
        poi.setVal(mu)
        config.SetSnapshot(ROOT.RooArgSet(poi))
        return config

    background = set_hypothesis(workspace.config.Clone("background"), 0)
    signal = set_hypothesis(workspace.config.Clone("signal"), 1)

    def run_workload():
        workspace.parameters.assign(workspace.initial)
        calculator = calculator_class(workspace.data, background, signal)
        calculator.SetOneSided(True)

        def compute_cls(mu):
            set_hypothesis(signal, mu)
            result = calculator.GetHypoTest()
            null, alternate = result.NullPValue(), result.AlternatePValue()
            band = [calculator.GetExpectedPValues(null, alternate, n, True) for n in range(-2, 3)]
            return [null / alternate if alternate else 0.0, *band]

        return search.find_limits(compute_cls, poi_upper_bound)

    tolerance = ROOT.Math.MinimizerOptions.DefaultTolerance()
    ROOT.Math.MinimizerOptions.SetDefaultTolerance(1e30)
    calculator_class(workspace.data, background, signal).GetHypoTest().NullPValue()
    ROOT.Math.MinimizerOptions.SetDefaultTolerance(tolerance)
    return run_workload


def setup_toy_fits(path, toys, backend):
    workspace = Workspace(path)
    nll, minimizer = workspace.create_nll(backend)
    minimizer.migrad()
    start, data = workspace.parameters.snapshot(), [workspace.with_counts(toy) for toy in toys]

    def compute_deviance(toy, point, minimize):
        nll.setData(toy, False)
        workspace.parameters.assign(point)
        if minimize:
            minimizer.migrad()
        return 2 * nll.getVal()

    initial = [compute_deviance(toy, workspace.initial, False) for toy in data]
    return lambda: [
        initial_value - compute_deviance(toy, start, True)
        for toy, initial_value in zip(data, initial, strict=True)
    ]


def _warm_up(minimizer):
    """Load and compile all that a fit needs."""
    minimizer.setEps(1e30)
    minimizer.migrad()
    minimizer.setEps(1.0)
