"""Counting models for particle physics: frequentist and Bayesian inference."""

from importlib import import_module
from typing import TYPE_CHECKING

from hepmodels import onebin
from hepmodels.api.compare import compare
from hepmodels.api.diagnostics import (
    breakdown,
    correlations,
    goodness_of_fit,
    impacts,
    pulls,
    yields,
)
from hepmodels.api.fit import fit, profile_scan
from hepmodels.api.grid import grid
from hepmodels.api.hypothesis_tests import hypotest, pvalue_function, significance
from hepmodels.api.intervals import interval, upper_limit
from hepmodels.api.mass_scan import global_significance, mass_scan
from hepmodels.api.posterior import prior_sensitivity, sample, to_pymc
from hepmodels.api.regions import region
from hepmodels.api.studies import coverage, sensitivity
from hepmodels.bayesian.method import Bayes
from hepmodels.errors import (
    ConvergenceError,
    FileError,
    HepModelsError,
    MethodError,
    MissingExtraError,
    ModelError,
)
from hepmodels.fitting.minuit import NLL, to_minuit
from hepmodels.formats.grid_points import Point
from hepmodels.formats.histfactory.writer import to_workspace
from hepmodels.formats.registry import load, load_result, save
from hepmodels.formats.signal_grid import load_grid
from hepmodels.frequentist.calculators.asymptotic import Asymptotic
from hepmodels.frequentist.calculators.auto import Auto
from hepmodels.frequentist.calculators.empirical.exact import Exact
from hepmodels.frequentist.calculators.empirical.hybrid import Hybrid
from hepmodels.frequentist.calculators.empirical.toys import Toys
from hepmodels.frequentist.calculators.rstar.calculator import RStar
from hepmodels.frequentist.calculators.single_bin.count_tails import MidP
from hepmodels.frequentist.constructions import CLs, FeldmanCousins, Neyman
from hepmodels.model.channels import Channel, Sample
from hepmodels.model.constraints import GaussianConstraint, NormalCountConstraint, PoissonConstraint
from hepmodels.model.covariance import with_covariance
from hepmodels.model.formulas import Density, Formula
from hepmodels.model.model import Model
from hepmodels.model.modifiers import (
    AdditiveStatError,
    HistoSys,
    Lumi,
    NormFactor,
    NormSys,
    ShapeFactor,
    ShapeSys,
    StatError,
)
from hepmodels.model.parameters import Parameter
from hepmodels.model.predefined import Binned, Counting, OnOff, PoissonNormal, Simplified
from hepmodels.model.priors import (
    Flat,
    Gamma,
    HalfNormal,
    InverseSqrt,
    LogNormal,
    LogUniform,
    Normal,
    PowerLaw,
    Uniform,
)
from hepmodels.model.transforms import combine, prune, rename
from hepmodels.report.writing import write_report
from hepmodels.results.comparison import Comparison, PriorSensitivity
from hepmodels.results.diagnostics import Breakdown, Correlations, Impacts, Pulls
from hepmodels.results.fit import Fit, ProfileScan
from hepmodels.results.grid import Grid
from hepmodels.results.hypothesis_tests import Hypotest, PValueFunction, Significance
from hepmodels.results.intervals import Interval, Limit, Region
from hepmodels.results.mass_scan import GlobalSignificance, MassScan
from hepmodels.results.studies import Coverage, Sensitivity
from hepmodels.results.yields import GoodnessOfFit, Yields
from hepmodels.version import __version__

__all__ = [
    "NLL",
    "AdditiveStatError",
    "Asymptotic",
    "Auto",
    "Bayes",
    "Binned",
    "Breakdown",
    "CLs",
    "Channel",
    "Comparison",
    "ConvergenceError",
    "Correlations",
    "Counting",
    "Coverage",
    "Density",
    "Exact",
    "FeldmanCousins",
    "FileError",
    "Fit",
    "Flat",
    "Formula",
    "Gamma",
    "GaussianConstraint",
    "GlobalSignificance",
    "GoodnessOfFit",
    "Grid",
    "HalfNormal",
    "HepModelsError",
    "HistoSys",
    "Hybrid",
    "Hypotest",
    "Impacts",
    "Interval",
    "InverseSqrt",
    "Limit",
    "LogNormal",
    "LogUniform",
    "Lumi",
    "MassScan",
    "MethodError",
    "MidP",
    "MissingExtraError",
    "Model",
    "ModelError",
    "Neyman",
    "NormFactor",
    "NormSys",
    "Normal",
    "NormalCountConstraint",
    "OnOff",
    "PValueFunction",
    "Parameter",
    "Point",
    "PoissonConstraint",
    "PoissonNormal",
    "PowerLaw",
    "PriorSensitivity",
    "ProfileScan",
    "Pulls",
    "RStar",
    "Region",
    "Sample",
    "Sensitivity",
    "ShapeFactor",
    "ShapeSys",
    "Significance",
    "Simplified",
    "StatError",
    "Toys",
    "Uniform",
    "Yields",
    "__version__",
    "breakdown",
    "combine",
    "compare",
    "correlations",
    "coverage",
    "fit",
    "global_significance",
    "goodness_of_fit",
    "grid",
    "hypotest",
    "impacts",
    "interval",
    "load",
    "load_grid",
    "load_result",
    "mass_scan",
    "onebin",
    "prior_sensitivity",
    "profile_scan",
    "prune",
    "pulls",
    "pvalue_function",
    "region",
    "rename",
    "sample",
    "save",
    "sensitivity",
    "significance",
    "to_minuit",
    "to_pymc",
    "to_workspace",
    "upper_limit",
    "with_covariance",
    "write_report",
    "yields",
]

if TYPE_CHECKING:
    from hepmodels import plot as plot
else:

    def __getattr__(name):
        """Import `hepmodels.plot` on first access, because matplotlib is slow to load."""
        if name == "plot":
            return import_module("hepmodels.plot")
        raise AttributeError(f"module 'hepmodels' has no attribute {name!r}")
