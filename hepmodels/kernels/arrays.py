"""The flat arrays of a lowered model, which both back ends read.

A *cell* is one bin of one sample. Yields are computed by a pipeline of stages:

    template = nominal + sum of morphs, clipped at the cell's floor
    cell     = template * the sample's renormalisation, factors and formula * the cell's gammas
    row      = sum of its cells
    yield    = row + sum over the bin's additive MC statistics terms of x * sqrt(the term's row)

The first rows are the bins. Each further row is the variance of one additive term: the sum of the
cells of extra samples that hold squared errors and list each of their factors twice.

Parameters are in the model's order: first the *global* ones, then the *per-bin* ones, which act on
single bins. An array named `*_start` holds compressed sparse row (CSR) offsets: the entries of item
`i` are `start[i]:start[i + 1]`.
"""

from typing import NamedTuple

from hepmodels.utils.typing import Floats, IntMatrix, Ints, Matrix

# Kinds of factor.
LINEAR, POLYNOMIAL, SMOOTH_EXPONENT, LOG_LINEAR = 0, 1, 2, 3


class Cells(NamedTuple):
    """The cells, ordered by sample. `clipped` lists those whose `floor` is not -inf.

    `rate` has an entry for each sample: the sum of its nominal yields if it is renormalised, and
    otherwise 0. The morphs of such a sample sum to 0, so its renormalisation is rate / (rate +
    deficit), where the deficit is the sum that clipping adds to its cells.
    """

    sample_start: Ints
    row: Ints
    nominal: Floats
    floor: Floats
    clipped: Ints
    rate: Floats
    gamma_start: Ints
    gamma_parameter: Ints


class Morphs(NamedTuple):
    """For each cell, shifts odd_coefficient * alpha + even_coefficient * smooth_abs(alpha, width).

    `variable` indexes the interpolation variables: the distinct pairs of a parameter alpha
    (`variable_parameter`) and a smoothing width (`variable_width`).
    """

    cell_start: Ints
    variable: Ints
    odd_coefficient: Floats
    even_coefficient: Floats
    variable_parameter: Ints
    variable_width: Floats


class Factors(NamedTuple):
    """For each sample, the multiplicative factors that depend on one global parameter alpha.

    The value depends on `kind`:

        LINEAR           alpha
        SMOOTH_EXPONENT  exp(odd_coefficient * alpha + even_coefficient * smooth_abs(alpha, 0.5))
        POLYNOMIAL       1 + sum of polynomial[k] * alpha^(k + 1) if |alpha| < 1, else as above
        LOG_LINEAR       polynomial[0] * exp(odd_coefficient * (alpha - polynomial[1])): a tangent
    """

    sample_start: Ints
    parameter: Ints
    kind: Ints
    odd_coefficient: Floats
    even_coefficient: Floats
    polynomial: Matrix


class AdditiveMcStatTerms(NamedTuple):
    """Term `i` adds theta[parameter[i]] * sqrt(row[bin_count + i]) to bin[i]."""

    bin: Ints
    parameter: Ints


class Blocks(NamedTuple):
    """Per-bin parameters in groups that have no bin in common, so their Hessian is block diagonal.

    `parameter` lists the per-bin parameters block by block, and a *packed index* is an index into
    it. `packed_index` maps each parameter to its packed index (-1 if global), `column` maps a
    packed index to the index within its block, and `block_of_bin` maps each bin to its block (-1 if
    none).
    """

    start: Ints
    parameter: Ints
    packed_index: Ints
    column: Ints
    block_of_bin: Ints

    def get_parameters(self, bins: Ints, columns: Ints | int) -> Ints:
        """Return the parameter indices at `columns` of the blocks of `bins`."""
        return self.parameter.take(self.start[self.block_of_bin[bins]] + columns)


class Constraints(NamedTuple):
    """Auxiliary measurements, each of mean `scale * parameter`.

    `family` holds the codes of `kernels.deviance`, and each row of `shape` two shape parameters.
    """

    parameter: Ints
    family: Ints
    scale: Floats
    shape: Matrix


class Tape(NamedTuple):
    """The formulas of all samples, and their derivatives, as one program for `run_tape`.

    Each row of `code` is an instruction; the first `value_instruction_count` compute the values.
    `registers` is the initial content of the register array. The other arrays locate the outputs of
    each sample: its i-th cell reads registers[offset + i]. `sample_value` is the offset of the
    value, or -1 without a formula. `first_*` and `second_*` list the non-zero first and second
    derivatives, with each pair of parameters once.
    """

    code: IntMatrix
    value_instruction_count: int
    registers: Floats
    sample_value: Ints
    first_start: Ints
    first_parameter: Ints
    first_offset: Ints
    second_start: Ints
    second_left: Ints
    second_right: Ints
    second_offset: Ints


class ModelArrays(NamedTuple):
    """A lowered model, without its data.

    The data are a separate array: the counts of all bins, then the datum of each constraint.
    """

    bin_count: int
    global_parameter_count: int
    cells: Cells
    morphs: Morphs
    factors: Factors
    tape: Tape
    additive_terms: AdditiveMcStatTerms
    blocks: Blocks
    constraints: Constraints
