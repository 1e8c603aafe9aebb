"""Lowers a model to flat arrays."""

import math
from collections.abc import Callable, Sequence
from functools import cache, singledispatch
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from hepmodels.errors import ModelError
from hepmodels.expressions.tree import Node
from hepmodels.kernels import arrays
from hepmodels.kernels.arrays import (
    AdditiveMcStatTerms,
    Cells,
    Constraints,
    Factors,
    ModelArrays,
    Morphs,
)
from hepmodels.likelihood.blocks import find_blocks
from hepmodels.likelihood.families import FAMILY_BY_CONSTRAINT, MIN_NONZERO_COUNT
from hepmodels.likelihood.formula_compiler import compile_formulas
from hepmodels.model.formulas import Expression
from hepmodels.model.interpolation import compute_code4_coefficients
from hepmodels.model.model import Model
from hepmodels.model.modifiers import (
    AdditiveStatError,
    HistoSys,
    LinearFactor,
    Modifier,
    NormSys,
    PerBin,
    PerBinFactor,
)
from hepmodels.model.parameter_index import Structure
from hepmodels.numerics.broadcasting import COUNT_RTOL, INTEGER_TOLERANCE
from hepmodels.utils.typing import Floats, Ints, Mask

_NO_INTS, _NO_FLOATS = np.zeros(0, np.int64), np.zeros(0)
_NO_CONSTRAINTS = Constraints(_NO_INTS, _NO_INTS, _NO_FLOATS, np.zeros((0, 2)))
_NORM_SYS_KINDS = {"histfactory": arrays.POLYNOMIAL, "combine": arrays.SMOOTH_EXPONENT}


class LoweredModel(NamedTuple):
    """The numeric content of a model. The last four arrays have one entry per parameter."""

    arrays: ModelArrays
    data: Floats
    init: Floats
    lower: Floats
    upper: Floats
    fixed: Mask


def lower_model(model: Model) -> LoweredModel:
    """Lower `model`. The arrays of its samples are cached, and shared with derived models."""
    model.structure.check_initial_values(model.parameters)
    parameters = model.parameters.values()
    indices: list[int] = []
    codes: list[int] = []
    shapes: list[float] = []
    scales, auxiliary = [], []
    for index, parameter in enumerate(parameters):
        if constraint := parameter.constraint:
            family = FAMILY_BY_CONSTRAINT[type(constraint)]
            indices.append(index)
            codes.append(family.code)
            scales.append(constraint.scale)
            shapes += family.get_shape(constraint)
            auxiliary.append(constraint.observed)
    constraints = Constraints(
        _to_ints(indices), _to_ints(codes), _to_floats(scales), _to_floats(shapes).reshape(-1, 2)
    )
    counts = [count for channel in model.channels for count in channel.observed.tolist()]
    counts = list(map(_remove_rounding_error, counts))
    return LoweredModel(
        model.structure.compute_cached(_lower_samples)._replace(constraints=constraints),
        data=_to_floats(counts + auxiliary),
        init=_to_floats([parameter.init for parameter in parameters]),
        lower=_to_floats([parameter.lower for parameter in parameters]),
        upper=_to_floats([parameter.upper for parameter in parameters]),
        fixed=np.array([parameter.fixed for parameter in parameters], dtype=bool),
    )


def with_data(model: Model, data: Floats) -> Model:
    """Return `model` with `data` as observed: the counts, then optionally the auxiliary data."""
    *counts, auxiliary = np.split(
        data, np.cumsum([channel.bin_count for channel in model.channels])
    )
    constrained = [name for name, parameter in model.parameters.items() if parameter.constraint]
    # In two steps, since a channel may have the name of a parameter.
    with_counts = model.with_observed(dict(zip(model.observed, counts, strict=True)))
    return with_counts.with_observed(dict(zip(constrained, auxiliary.tolist(), strict=False)))


class _SampleSpec:
    """A sample, or the squared errors that it contributes to additive MC statistics terms.

    The lowering rules sort its modifiers into one list for each stage of `kernels.arrays`.
    """

    def __init__(
        self,
        channel: str,
        rows: Sequence[int],
        nominal: Floats,
        floor: float,
        modifiers: Sequence[Modifier],
        rate: float = 0.0,
    ) -> None:
        self.channel, self.rows, self.nominal, self.floor = channel, rows, nominal, floor
        self.rate = rate
        self.morphs: list[HistoSys] = []
        self.factors: list[tuple[str, int, tuple[float, float]]] = []  # Name, kind, (up, down).
        self.formulas: list[Node] = []
        self.gamma_names: list[str] = []  # The parameters of the first bin.
        self.stat_errors: list[AdditiveStatError] = []
        for modifier in modifiers:
            _get_rule(type(modifier))(modifier, self)


@singledispatch
def lower_modifier(modifier: Modifier, sample: _SampleSpec) -> None:
    """Add the effect of `modifier` to `sample`. Each type of modifier registers one rule."""
    raise ModelError(f"{modifier.location}: {type(modifier).__name__} has no lowering rule")


# Faster than the weak-reference cache of `singledispatch`.
_get_rule: Callable[[type], Callable[..., None]] = cache(lower_modifier.dispatch)


@lower_modifier.register(LinearFactor)
def _lower_linear_factor(modifier: LinearFactor, sample: _SampleSpec) -> None:
    sample.factors.append((modifier.name, arrays.LINEAR, (1.0, 1.0)))


@lower_modifier.register(NormSys)
def _lower_norm_sys(modifier: NormSys, sample: _SampleSpec) -> None:
    if not modifier.up == modifier.down == 1:
        kind = _NORM_SYS_KINDS[modifier.interpolation]
        sample.factors.append((modifier.name, kind, (modifier.up, modifier.down)))


@lower_modifier.register(HistoSys)
def _lower_histo_sys(modifier: HistoSys, sample: _SampleSpec) -> None:
    sample.morphs.append(modifier)


@lower_modifier.register(Expression)
def _lower_expression(modifier: Expression, sample: _SampleSpec) -> None:
    sample.formulas.append(modifier.tree)


@lower_modifier.register(PerBinFactor)
def _lower_per_bin_factor(modifier: PerBinFactor, sample: _SampleSpec) -> None:
    sample.gamma_names.append(f"{modifier.get_base_name(sample.channel)}[0]")


@lower_modifier.register(AdditiveStatError)
def _lower_additive_stat_error(modifier: AdditiveStatError, sample: _SampleSpec) -> None:
    sample.stat_errors.append(modifier)


def _lower_samples(structure: Structure) -> ModelArrays:
    index_by_name = {name: index for index, name in enumerate(structure.parameters)}
    bin_count = sum(channel.bin_count for channel in structure.channels)
    samples, additive_terms = _collect_samples(structure, index_by_name, bin_count)
    cells = _build_cells(samples, index_by_name)
    return ModelArrays(
        bin_count=bin_count,
        global_parameter_count=structure.global_parameter_count,
        cells=cells,
        morphs=_build_morphs(samples, index_by_name),
        factors=_build_factors(samples, index_by_name),
        tape=compile_formulas(
            [(sample.formulas, len(sample.rows)) for sample in samples], index_by_name
        ),
        additive_terms=additive_terms,
        blocks=find_blocks(
            cells, additive_terms, bin_count, structure.global_parameter_count, len(index_by_name)
        ),
        constraints=_NO_CONSTRAINTS,
    )


def _collect_samples(
    structure: Structure, index_by_name: dict[str, int], bin_count: int
) -> tuple[list[_SampleSpec], AdditiveMcStatTerms]:
    """Collect the model's samples in order, then the variance samples of the additive terms."""
    samples: list[_SampleSpec] = []
    variance_samples: list[_SampleSpec] = []
    term_indices: dict[tuple[int, int], int] = {}
    rows = range(0)
    for channel in structure.channels:
        rows = range(rows.stop, rows.stop + channel.bin_count)
        for sample in channel.samples:
            floor = sample.floor if sample.clip else -math.inf
            rate = float(sample.yields.sum()) if sample.renormalize else 0.0
            samples.append(
                _SampleSpec(channel.name, rows, sample.yields, floor, sample.modifiers, rate)
            )
            for stat_error in samples[-1].stat_errors:
                parameters = [
                    index_by_name[name]
                    for name in stat_error.get_parameter_names(channel.name, channel.bin_count)
                ]
                keys = zip(rows, parameters, strict=True)
                variance_rows = [
                    bin_count + term_indices.setdefault(key, len(term_indices)) for key in keys
                ]
                squared_factors = 2 * [
                    modifier
                    for modifier in sample.modifiers
                    if not isinstance(modifier, PerBin | HistoSys)
                ]
                variance_samples.append(
                    _SampleSpec(
                        channel.name,
                        variance_rows,
                        stat_error.errors**2,
                        -math.inf,
                        squared_factors,
                    )
                )
    return samples + variance_samples, AdditiveMcStatTerms(
        bin=_to_ints([row for row, _ in term_indices]),
        parameter=_to_ints([parameter for _, parameter in term_indices]),
    )


def _build_cells(samples: list[_SampleSpec], index_by_name: dict[str, int]) -> Cells:
    gammas: list[int] = []
    gamma_counts: list[int] = []
    for sample in samples:
        first_indices = [index_by_name[name] for name in sample.gamma_names]
        gammas += [first + offset for offset in range(len(sample.rows)) for first in first_indices]
        gamma_counts += [len(first_indices)] * len(sample.rows)
    floors = [sample.floor for sample in samples for _ in sample.rows]
    return Cells(
        sample_start=_to_offsets([len(sample.rows) for sample in samples]),
        row=_to_ints([row for sample in samples for row in sample.rows]),
        nominal=np.concatenate([sample.nominal for sample in samples]),
        floor=_to_floats(floors),
        clipped=_to_ints([cell for cell, floor in enumerate(floors) if floor >= 0]),
        rate=_to_floats([sample.rate for sample in samples]),
        gamma_start=_to_offsets(gamma_counts),
        gamma_parameter=_to_ints(gammas),
    )


def _build_morphs(samples: list[_SampleSpec], index_by_name: dict[str, int]) -> Morphs:
    variables: dict[tuple[int, float], int] = {}
    entry_counts: list[int] = []
    variable_indices, odd_coefficients, even_coefficients = [], [], []
    for sample in samples:
        morphs = sample.morphs
        if not morphs:
            entry_counts += [0] * len(sample.rows)
            continue
        keys = [(index_by_name[morph.name], morph.smooth_range) for morph in morphs]
        up_shift = (np.array([morph.up for morph in morphs]) - sample.nominal).T
        down_shift = (sample.nominal - np.array([morph.down for morph in morphs])).T
        is_nonzero = (up_shift != 0) | (down_shift != 0)
        entry_counts += is_nonzero.sum(axis=1).tolist()
        variable_indices.append(
            _to_ints([variables.setdefault(key, len(variables)) for key in keys])[
                is_nonzero.nonzero()[1]
            ]
        )
        odd_coefficients.append((up_shift + down_shift)[is_nonzero] / 2)
        even_coefficients.append((up_shift - down_shift)[is_nonzero] / 2)
    if not variables:
        return Morphs(
            _to_offsets(entry_counts), _NO_INTS, _NO_FLOATS, _NO_FLOATS, _NO_INTS, _NO_FLOATS
        )
    return Morphs(
        cell_start=_to_offsets(entry_counts),
        variable=np.concatenate(variable_indices),
        odd_coefficient=np.concatenate(odd_coefficients),
        even_coefficient=np.concatenate(even_coefficients),
        variable_parameter=_to_ints([parameter for parameter, _ in variables]),
        variable_width=_to_floats([width for _, width in variables]),
    )


def _build_factors(samples: list[_SampleSpec], index_by_name: dict[str, int]) -> Factors:
    start, parameter, kind, variations = [0], [], [], []
    for sample in samples:
        for name, factor_kind, variation in sample.factors:
            parameter.append(index_by_name[name])
            kind.append(factor_kind)
            variations.append(variation)
        start.append(len(kind))
    if any(kind):
        up, down = np.array(variations).T
        coefficients = (
            np.log(up / down) / 2,
            np.log(up * down) / 2,
            compute_code4_coefficients(up, down),
        )
    else:
        coefficients = np.zeros(len(kind)), np.zeros(len(kind)), np.zeros((len(kind), 6))
    return Factors(_to_ints(start), _to_ints(parameter), _to_ints(kind), *coefficients)


def _to_ints(values: Sequence[int]) -> Ints:
    return np.array(values, np.int64) if values else _NO_INTS


def _to_floats(values: Sequence[float]) -> Floats:
    return np.array(values, np.float64) if values else _NO_FLOATS


def _to_offsets(counts: list[int]) -> Ints:
    return _to_ints([0, *accumulate(counts)])


def _remove_rounding_error(count: float) -> float:
    """Round a nearly integer `count`, so that its statistic ties with that of the outcome."""
    if count < MIN_NONZERO_COUNT:
        return 0.0
    nearest = round(count)
    # A single-precision histogram stores 24 as 23.999998. The cap keeps Asimov counts accurate.
    tolerance = INTEGER_TOLERANCE + min(COUNT_RTOL * count, 1e-3)
    return float(nearest) if nearest and abs(count - nearest) <= tolerance else count
