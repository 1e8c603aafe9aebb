"""The variable names and coordinates of a model's parameters in PyMC and ArviZ."""

from typing import Any, NamedTuple

import numpy as np

from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.errors import ModelError
from hepmodels.likelihood.families import LogDensityCoefficients, build_family
from hepmodels.model.channels import find_duplicate
from hepmodels.model.model import Model
from hepmodels.utils.typing import Floats

OBSERVED, BIN, NUISANCE_VECTOR = "observed", "bin", "nuisances"
CONSTRAINT_TABLE = "table.constraints"
MAX_SEPARATE_NUISANCES = 16
"""More constrained nuisances than this form one vector in PyMC, to keep the graph small."""


class Variable(NamedTuple):
    """A parameter, or a vector of them along `labels`. `columns` index the free parameters."""

    name: str
    columns: list[int]
    labels: list[Any] | None

    @property
    def dims(self) -> tuple[str, ...]:
        return (
            ()
            if self.labels is None
            else (f"{self.name}_{'name' if self.name == NUISANCE_VECTOR else BIN}",)
        )

    @property
    def coords(self) -> dict[str, Any]:
        return dict.fromkeys(self.dims, self.labels)

    @property
    def index(self) -> Any:
        return self.columns[0] if self.labels is None else self.columns


def to_variable_name(name: str) -> str:
    """Replace slashes, which neither PyMC nor netCDF allows in a name."""
    return name.replace("/", "_")


def build_variables(posterior: PosteriorModel) -> list[Variable]:
    """Build a variable per free parameter, POIs first, and one vector per per-bin base name."""
    model, column_by_name = (
        posterior.model,
        {name: index for index, name in enumerate(posterior.names)},
    )
    variables = []
    for base_name, names in model.structure.per_bin_names.items():
        if bin_indices := [index for index, name in enumerate(names) if name in column_by_name]:
            variables.append(
                Variable(
                    to_variable_name(base_name),
                    [column_by_name.pop(names[i]) for i in bin_indices],
                    bin_indices,
                )
            )
    variables[:0] = [
        Variable(to_variable_name(name), [index], None) for name, index in column_by_name.items()
    ]
    reserved = [
        OBSERVED,
        BIN,
        NUISANCE_VECTOR,
        f"{NUISANCE_VECTOR}_name",
        "chain",
        "draw",
        "channel",
        "yields",
        "counts",
    ]
    if duplicate := find_duplicate(
        reserved + [name for variable in variables for name in (variable.name, *variable.dims)]
    ):
        raise ModelError(
            f"the name {duplicate!r} is already used in the posterior; change it with hm.rename"
        )
    return sorted(
        variables, key=lambda variable: posterior.names[variable.columns[0]] not in model.pois
    )


def build_nuisance_vector(posterior: PosteriorModel, variables: list[Variable]) -> Variable | None:
    """Stack nuisances in one vector; None if there are none to stack.

    These are the constrained nuisances, if there are many, and the variables that share a
    hierarchical prior, whose joint density must belong to one random variable.
    """
    model = posterior.model
    constrained = {
        variable.name
        for variable in variables
        if all(
            prior.parameter.constraint
            and not prior.pymc_log_density
            and prior.name not in model.pois
            for prior in map(posterior.priors.__getitem__, variable.columns)
        )
    }
    stacked = constrained if len(constrained) > MAX_SEPARATE_NUISANCES else set()
    name_by_column = {
        column: variable.name for variable in variables for column in variable.columns
    }
    for group in posterior.groups:
        if len(names := {name_by_column[column] for column in group.columns}) > 1:
            stacked |= names
    if not (nuisances := [variable for variable in variables if variable.name in stacked]):
        return None
    columns = [column for variable in nuisances for column in variable.columns]
    return Variable(NUISANCE_VECTOR, columns, [posterior.names[column] for column in columns])


def build_constraint_table(model: Model) -> Floats:
    """Build the record of the constraint terms that is stored with a posterior.

    Its columns are the free parameters, sorted by name. Its rows are the `LogDensityCoefficients`
    of their constraints, which depend on the type, the width and the auxiliary datum.
    """
    constraints = [model.parameters[name].constraint for name in list_free_names(model)]
    return np.transpose(
        [
            build_family(constraint).compute_log_density_coefficients(constraint)[0]
            if constraint
            else LogDensityCoefficients()
            for constraint in constraints
        ]
    )


def list_free_names(model: Model) -> list[str]:
    return sorted(name for name, parameter in model.parameters.items() if not parameter.fixed)


def get_bin_coords(posterior: PosteriorModel) -> dict[str, Any]:
    channels = [
        channel.name for channel in posterior.model.channels for _ in range(channel.bin_count)
    ]
    return {BIN: posterior.model.bin_names, "channel": (BIN, channels)}
