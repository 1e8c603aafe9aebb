"""A lowered model, evaluated by the kernels."""

import threading
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from hepmodels.errors import ModelError, build_name_error
from hepmodels.kernels import entry_points
from hepmodels.kernels.arrays import LINEAR, Factors, Morphs
from hepmodels.kernels.asymmetry import add_tangent_deviations, replace_by_tangents
from hepmodels.kernels.buffers import ArrowheadMatrix, Jacobian, ScratchBuffers, allocate_buffers
from hepmodels.kernels.even_terms import fill_even_term_curvatures
from hepmodels.kernels.hessian import EXACT, GAUSS_NEWTON, GRADIENT, VALUE
from hepmodels.kernels.log_density import fill_yields
from hepmodels.kernels.newton_step import MIN_INFORMATION, ParameterBounds
from hepmodels.likelihood.blas_threads import limit_blas_threads
from hepmodels.likelihood.covariance import Covariance, invert_hessian
from hepmodels.likelihood.families import (
    FAMILIES,
    FAMILY_BY_CODE,
    MIN_NONZERO_COUNT,
    Family,
    PoissonFamily,
)
from hepmodels.likelihood.lowering import lower_model
from hepmodels.model.interpolation import compute_smooth_abs
from hepmodels.model.model import Model
from hepmodels.numerics.rounding import check_max_count
from hepmodels.utils.typing import Floats, Ints, Mask

Minimizer = Literal["newton", "minuit"]

KINK_DISTANCE = 1e-6
"""A template is at its floor if it reaches it within this distance in its parameters."""

MAX_SCALE_MISMATCH = 1e3
"""A parameter's start value is replaced if it is this factor from the scale of the data."""
MAX_PARAMETER_SCALE = 1e40
"""Beyond this scale or its inverse, a Hessian approaches MIN_INFORMATION or ACTIVE_SET_PENALTY."""


def validate_minimizer(name: Minimizer) -> Minimizer:
    if name not in ("newton", "minuit"):
        raise build_name_error("minimizer", name, ["newton", "minuit"])
    return name


class Derivatives(NamedTuple):
    """The derivatives at one point. `gradient` and `hessian` are those of -ln L: half the deviance.

    `mean` holds the yields and then the constraints' means. `jacobian` has a row for each bin.
    """

    mean: Floats
    jacobian: Jacobian
    gradient: Floats
    hessian: ArrowheadMatrix


class Likelihood:
    """The deviance -2 ln(L / L_saturated) as a function of arrays of parameters and of data.

    `theta` lists the parameters in the model's order. `data`, by default the observed data, lists
    the counts and then the datum of each constraint. A Likelihood is thread-safe.

    Attributes
    ----------
    arrays
        The lowered model. Higher layers use the methods, and do not depend on its layout.
    nominal
        The declared initial values of the parameters. Fits start at `init`.
    global_parameter_count
        The number of leading parameters that are not per-bin parameters.
    constrained_indices, constraint_scales
        The mean of constraint `i` is constraint_scales[i] * theta[constrained_indices[i]].
    nonconvex_rows
        The indices of the data whose terms are not convex in their means.
    """

    def __init__(self, model: Model, minimizer: Minimizer = "newton") -> None:
        self.model, self.minimizer = model, validate_minimizer(minimizer)
        self.arrays, self.data, self.nominal, *bounds = lower_model(model)
        self.bounds = ParameterBounds(*bounds)  # type: ignore[arg-type]
        self.names = list(model.parameters)
        self.bin_count = self.arrays.bin_count
        self.global_parameter_count = global_count = self.arrays.global_parameter_count
        self.constrained_indices, codes, self.constraint_scales, _ = self.arrays.constraints
        self.blas_guard = limit_blas_threads(global_count * max(global_count, self.bin_count))
        self._thread_local = threading.local()
        self._family_codes: list[int] = [PoissonFamily.code] * self.bin_count + codes.tolist()
        self._last_widths: tuple[tuple[bytes, float], Floats] | None = None
        self.nonconvex_rows: list[int] = []
        for row, code in enumerate(self._family_codes[self.bin_count :], self.bin_count):
            if not (family := FAMILY_BY_CODE[code]).is_convex:
                self.nonconvex_rows.append(row)
                name = self.names[self.constrained_indices[row - self.bin_count]]
                family.check_datum(name, self.data[row])

    def __reduce__(self) -> tuple[Any, ...]:
        return Likelihood, (self.model, self.minimizer)

    @property
    def buffers(self) -> ScratchBuffers:
        """The scratch arrays of the calling thread."""
        try:
            buffers: ScratchBuffers = self._thread_local.buffers
        except AttributeError:
            buffers = self._thread_local.buffers = allocate_buffers(self.arrays)
        return buffers

    @cached_property
    def init(self) -> Floats:
        """The start values: `nominal`, with the free parameters on the scale of the data.

        A normalisation is declared at 1 but may fit to 1e-27, as a decay rate does. The global
        search measures parameters relative to their start values, which so need the true scale.
        """
        theta, variances = self.nominal, np.maximum(self.data[: self.bin_count], 1.0)
        max_square = MAX_SCALE_MISMATCH**2 * sum(variances.tolist())
        indices = [
            index
            for index, parameter in enumerate(self.model.parameters.values())
            if not (parameter.constraint or parameter.fixed)
        ]
        for _ in range(3 * len(indices)):
            information = self._compute_conditional_information(theta, variances)
            squares = (information * theta * theta).tolist()
            mismatched = [
                index
                for index in indices
                if not MAX_SCALE_MISMATCH**-2 < squares[index] < max_square
                and information[index] > MIN_INFORMATION
                and theta[index]
            ]
            if not mismatched:
                break
            previous, theta = (
                theta,
                self._rescale_parameters(theta, mismatched, variances, information),
            )
            if (theta == previous).all():
                break
        return theta

    def _rescale_parameters(
        self, theta: Floats, indices: list[int], variances: Floats, information: Floats
    ) -> Floats:
        """Rescale the first global parameter of `indices` that can be, or else the per-bin ones.

        A nuisance normalisation moves to where its yields match the counts. A POI, or a parameter
        that a formula raises to a power, moves to one error from 0. Global parameters may multiply
        each other, so that one move can suffice for several.
        """
        pois, formulas = self.model.pois, self.model.structure.formulas
        in_formulas = {name for formula in formulas for name in formula.global_names}
        jacobian = Jacobian(*map(abs, self.compute_derivatives(theta).jacobian))
        counts = self.multiply_jacobian(variances, jacobian)
        squares = self.multiply_jacobian(np.ones(self.bin_count), _square_jacobian(jacobian))
        rescaled = theta.copy()
        for index in sorted(
            indices, key=lambda i: (self.names[i] not in pois, self.names[i] in in_formulas)
        ):
            name, value = self.names[index], np.sign(theta[index]) * counts[index] / squares[index]
            if name in pois or name in in_formulas:
                power = self._measure_power(theta, index, variances) if name in in_formulas else 1
                sigmas = abs(theta[index]) * information[index] ** 0.5
                value = theta[index] * sigmas ** (-1 / power) if power else np.nan
            if not self.bounds.lower[index] < value < self.bounds.upper[index]:
                continue
            if not 1 / MAX_PARAMETER_SCALE < abs(value) < MAX_PARAMETER_SCALE and (
                name in pois or abs(value) < 1
            ):
                raise ModelError(
                    f"parameter {name!r}: its scale {abs(value):.0e} is outside the range "
                    f"{1 / MAX_PARAMETER_SCALE:g} to {MAX_PARAMETER_SCALE:g}; change its unit"
                )
            rescaled[index] = value
            if not self.is_per_bin(index):
                break
        return rescaled

    def _measure_power(self, theta: Floats, index: int, variances: Floats) -> float:
        """Return p if the effect of parameter `index` is proportional to its p-th power, else 0."""
        effects = []
        for factor in 1, 2, 4:
            scaled = np.where(np.arange(len(theta)) == index, factor * theta, theta)
            information = self._compute_conditional_information(scaled, variances)[index]
            effects.append(factor * information**0.5)
        with np.errstate(all="ignore"):
            first, second = np.diff(np.log2(effects)).tolist()
        return float(first) if abs(first - second) < 1e-6 and abs(first) > 0.1 else 0.0

    def _compute_conditional_information(self, theta: Floats, variances: Floats) -> Floats:
        """Sum J^2 / `variances` over the bins, for each parameter."""
        self._evaluate_nll(theta, None, GRADIENT, 1e-30)
        global_part, per_bin_part = self.buffers.jacobian
        jacobian = Jacobian(global_part[: self.bin_count], per_bin_part)
        return self.multiply_jacobian(1 / variances, _square_jacobian(jacobian))

    @cached_property
    def families(self) -> list[Family]:
        """The distributions of the data. Their rows partition a data set."""
        codes, families = self._family_codes, []
        for family in FAMILIES:
            if row_count := codes.count(family.code):
                start = codes.index(family.code)
                rows: Ints | slice = slice(start, start + row_count)
                if codes[start : start + row_count].count(family.code) < row_count:
                    rows = np.flatnonzero(np.equal(codes, family.code))
                families.append(family(rows, self._shapes[rows].T))
        return families

    @cached_property
    def _shapes(self) -> Floats:
        return np.concatenate([np.zeros((self.bin_count, 2)), self.arrays.constraints.shape])

    @cached_property
    def is_count(self) -> Mask:
        """The mask of the data whose mean is a number of events."""
        return np.array([FAMILY_BY_CODE[code].is_count for code in self._family_codes])

    @cached_property
    def is_discrete(self) -> Mask:
        """The mask of the data with a discrete distribution."""
        return np.array([FAMILY_BY_CODE[code].is_discrete for code in self._family_codes])

    @property
    def nominal_cell_yields(self) -> Floats:
        """The yields of `compute_cell_yields` without any modifier."""
        return self.arrays.cells.nominal

    @cached_property
    def cell_bins(self) -> Ints:
        """The bin of each cell."""
        bins = np.concatenate([np.arange(self.bin_count), self.arrays.additive_terms.bin])
        return bins[self.arrays.cells.row]

    @cached_property
    def is_linear(self) -> bool:
        """Whether the yields are linear in the parameters, which makes Poisson terms convex."""
        arrays = self.arrays
        if (
            len(arrays.morphs.variable)
            or len(arrays.additive_terms.bin)
            or self.model.structure.formulas
        ):
            return False
        factor_start, cells = arrays.factors.sample_start.tolist(), arrays.cells
        gamma_start = cells.gamma_start  # All cells of a sample have the same number of gammas.
        return not any(arrays.factors.kind.tolist()) and all(
            factor_start[sample + 1]
            - factor_start[sample]
            + gamma_start.item(cell + 1)
            - gamma_start.item(cell)
            <= 1
            for sample, cell in enumerate(cells.sample_start.tolist()[:-1])
        )

    @cached_property
    def has_systematics(self) -> bool:
        """Whether `systematic_indices` is not empty; this is cheaper to compute."""
        return len(self.arrays.morphs.variable) > 0 or any(self.arrays.factors.kind.tolist())

    @cached_property
    def systematic_indices(self) -> Ints:
        """The indices of the parameters that interpolate between variations: the alphas."""
        factors = self.arrays.factors
        return np.union1d(
            self.arrays.morphs.variable_parameter, factors.parameter[factors.kind != LINEAR]
        )

    @cached_property
    def clipping_distances(self) -> Floats:
        """The |alpha| at which each global parameter alone clips a template, or infinity.

        The first row is for negative alphas, and the second for positive ones.
        """
        cells, morphs = self.arrays.cells, self.arrays.morphs
        margins = (cells.nominal - cells.floor).repeat(np.diff(morphs.cell_start))
        distances = np.full((2, self.global_parameter_count), np.inf)
        for row, sign in zip(distances, (-1, 1), strict=True):
            shifts = morphs.even_coefficient + sign * morphs.odd_coefficient
            parameters = morphs.variable_parameter[morphs.variable[shifts < 0]]
            np.minimum.at(row, parameters, margins[shifts < 0] / -shifts[shifts < 0])
        return distances

    @property
    def has_clipped_templates(self) -> bool:
        return len(self.arrays.cells.clipped) > 0

    def linearize_systematics(self, theta: Floats) -> Likelihood:
        """Build the likelihood in which each systematic is replaced by its tangent at `theta`.

        It shares `model` and the buffers with this one, and supports only local fits.
        """
        if not self.has_systematics:
            return self
        arrays, tangent = self.arrays, object.__new__(Likelihood)
        nominal = arrays.cells.nominal.copy()
        morphs = Morphs(*(array.copy() for array in arrays.morphs))  # type: ignore[arg-type]
        factors = Factors(*(array.copy() for array in arrays.factors))  # type: ignore[arg-type]
        replace_by_tangents(arrays, np.array(theta, float), nominal, morphs, factors, self.buffers)
        vars(tangent).update(vars(self))
        tangent.arrays = arrays._replace(
            cells=arrays.cells._replace(nominal=nominal), morphs=morphs, factors=factors
        )
        return tangent

    def compute_tangent_deviations(self, theta: Floats, data: Floats, steps: Floats) -> Floats:
        """Compute the first-order change of -ln L from the yields' deviation from their tangents.

        Row k of `steps` and of the result is for moving global parameter k alone from `theta`.
        """
        deviations = np.zeros((self.global_parameter_count, steps.shape[1]))
        theta = np.array(theta, float).reshape(len(self.names))
        data = np.array(data, float).reshape(len(self.data))
        steps = np.array(steps, float, order="C").reshape(deviations.shape)
        add_tangent_deviations(self.arrays, theta, data, steps, deviations, self.buffers)
        return deviations

    def estimate_step_seconds(self) -> float:
        """Estimate the duration of a Newton step from the model's size, so reproducibly."""
        arrays, global_count = self.arrays, self.global_parameter_count
        entry_count = (
            len(arrays.morphs.variable) + len(arrays.factors.kind) + 3 * len(arrays.cells.row)
        )
        flop_count = global_count**2 * (global_count / 3 + len(self.data))
        return 2e-6 + 1e-8 * (entry_count + len(arrays.tape.registers)) + 2e-10 * flop_count

    def is_per_bin(self, index: Any) -> Any:
        """Return whether the parameter `index`, or each of an array, acts on single bins."""
        return index >= self.global_parameter_count

    def find_bins_with_parameters(self, selected: Mask) -> Mask:
        """Return the mask of the bins in a block with a `selected` per-bin parameter."""
        blocks = self.arrays.blocks
        counts = np.add.reduceat(selected[blocks.parameter], blocks.start[:-1])
        return np.append(counts, 0)[blocks.block_of_bin] > 0

    def group_disjoint_parameters(self) -> Iterator[tuple[Ints, Callable[[Ints], Ints]]]:
        """Partition the parameters into groups whose members have no bin in common.

        Yields the indices of each group, and a function that maps its bins to those indices.
        """
        blocks = self.arrays.blocks
        for index in range(self.global_parameter_count):
            yield np.array([index]), partial(np.full_like, fill_value=index)
        for column in np.unique(blocks.column):
            yield (
                blocks.parameter[blocks.column == column],
                partial(blocks.get_parameters, columns=column),
            )

    def sum_scaled_yields(self) -> Floats:
        """Sum, for each parameter, the absolute nominal yields that it scales bin by bin."""
        cells = self.arrays.cells
        sizes = np.abs(cells.nominal).repeat(np.diff(cells.gamma_start))
        return np.bincount(cells.gamma_parameter, sizes, len(self.names))

    def get_family(self, row: int) -> Family:
        """Return the distribution of the single datum `row`."""
        return FAMILY_BY_CODE[self._family_codes[row]](slice(row, row + 1), self._shapes[row])

    def split_data(self, data: Floats) -> tuple[Floats, Floats]:
        """Split the last axis of `data` into the bins and the auxiliary data."""
        return data[..., : self.bin_count], data[..., self.bin_count :]

    def draw_datasets(self, means: Floats, rng: np.random.Generator) -> Floats:
        """Draw one data set, including its auxiliary data, for each row of `means`."""
        check_max_count("the expected count of a toy", means[..., : self.bin_count])
        return self._map_families(
            lambda family: family.draw_data(means[..., family.rows], rng), means
        )

    def compute_quantiles(self, levels: Floats, means: Floats) -> Floats:
        """Compute the data whose cumulative probabilities are `levels`."""
        return self._map_families(
            lambda family: family.compute_quantile(levels[..., family.rows], means[family.rows]),
            levels,
        )

    def compute_variances(self, means: Floats, min_count: float = 0.0) -> Floats:
        """Compute the variance of each datum. A count's mean below `min_count` is replaced by 1."""
        means = np.where(self.is_count & (means < min_count), 1.0, means)
        return self._map_families(lambda family: family.compute_variance(means[family.rows]), means)

    def stabilize_variances(self, means: Floats) -> Floats:
        """Map `means` to coordinates in which each datum has a standard deviation of about 1."""
        return self._map_families(
            lambda family: family.stabilize_variance(means[..., family.rows]), means
        )

    def compute_saturated_data(self, means: Floats) -> Floats:
        """Compute the data whose deviance is 0 at `means`."""
        return self._map_families(
            lambda family: family.compute_saturated_datum(means[family.rows]), means
        )

    def compute_constraint_widths(self, data: Floats, min_count: float = 1.0) -> Floats:
        """Compute `Family.compute_width` for each constraint, in the units of its datum."""
        # The global search calls this after every fit of a profile, so the last result is cached.
        key, cached = (data[self.bin_count :].tobytes(), min_count), self._last_widths
        if cached is None or cached[0] != key:
            widths = self._map_families(
                lambda family: family.compute_width(data[family.rows], min_count), data
            )
            cached = self._last_widths = key, widths[self.bin_count :]
        return cached[1].copy()

    def compute_canonical_parameters(
        self, data: Floats, best_means: Floats, means: Floats
    ) -> Floats:
        """Compute two rows: the canonical parameter of each datum for r*, and its derivative."""
        result = np.empty((2, len(data)))
        for family in self.families:
            rows = family.rows
            result[0, rows], result[1, rows] = family.compute_canonical_parameter(
                data[rows], best_means[rows], means[rows]
            )
        return result

    def _map_families(self, compute: Callable[[Family], Any], like: Floats) -> Floats:
        """Assemble the results of `compute` for all families, in an array shaped as `like`."""
        result = np.empty(like.shape)
        for family in self.families:
            result[..., family.rows] = compute(family)
        return result

    def get_index(self, name: str) -> int:
        if name not in self.model.parameters:
            raise build_name_error("parameter", name, self.names)
        return self.names.index(name)

    def compute_deviance(
        self, theta: Floats, data: Floats | None = None, extrapolation_threshold: float = 0.0
    ) -> float:
        """Compute the deviance.

        It is infinite if a bin with events has a yield <= 0, unless `extrapolation_threshold` is
        positive: each term is then extrapolated quadratically below that fraction of its datum.
        """
        return 2 * self._evaluate_nll(theta, data, VALUE, extrapolation_threshold)

    def compute_gradient(
        self, theta: Floats, data: Floats | None = None, extrapolation_threshold: float = 0.0
    ) -> Floats:
        """Compute the gradient of the deviance."""
        self._evaluate_nll(theta, data, GRADIENT, extrapolation_threshold)
        return 2 * self.buffers.gradient

    def compute_means(self, theta: Floats) -> Floats:
        """Compute the mean of each datum."""
        self._evaluate_nll(theta, None, VALUE, 0.0)
        return self.buffers.terms.mean.copy()

    def compute_cell_yields(self, theta: Floats) -> Floats:
        """Compute the yield of each cell: the bins of each sample, in the model's order."""
        self._evaluate_nll(theta, None, VALUE, 0.0)
        return self.buffers.stages.cells.copy()

    def compute_additive_terms(self, theta: Floats) -> Floats:
        """Compute the part of each bin's yield that belongs to no sample."""
        if not len(self.arrays.additive_terms.bin):
            return np.zeros(self.bin_count)
        sums = np.bincount(self.arrays.cells.row, self.compute_cell_yields(theta))
        return self.compute_means(theta)[: self.bin_count] - sums[: self.bin_count]

    def compute_yields(self, thetas: Floats) -> Floats:
        """Compute the yields of the bins for each row of `thetas`."""
        thetas = np.ascontiguousarray(thetas, np.float64).reshape(-1, len(self.names))
        yields, buffers = np.empty((len(thetas), self.bin_count)), self.buffers
        fill_yields(self.arrays, thetas, buffers.stages, buffers.terms.mean, yields)
        return yields

    def compute_even_term_curvatures(self, thetas: Floats, data: Floats) -> tuple[Floats, float]:
        """Compute the array of `fill_even_term_curvatures`, and its minimum if that is negative."""
        thetas = np.ascontiguousarray(thetas, np.float64).reshape(-1, len(self.names))
        data = np.ascontiguousarray(data, np.float64).reshape(-1, len(self.data))
        out = np.empty((len(thetas), self.global_parameter_count))
        return out, fill_even_term_curvatures(self.arrays, data, thetas, out, self.buffers)

    def estimate_conditional_error(self, theta: Floats, index: int) -> float:
        """Estimate the error of parameter `index` with all others fixed; 1 if it is undefined."""
        self._evaluate_nll(theta, None, GRADIENT, 1e-30)
        column = self.get_jacobian_column(self.buffers.jacobian, index)
        information = float(column @ (column / np.maximum(self.data[: self.bin_count], 1)))
        return information**-0.5 if MIN_INFORMATION < information < np.inf else 1.0

    def estimate_conditional_errors(self, theta: Floats, data: Floats | None = None) -> Floats:
        """Estimate each parameter's error with all others fixed, including its constraint."""
        counts = (self.data if data is None else data)[: self.bin_count]
        information = self._compute_conditional_information(theta, np.maximum(counts, 1.0))
        _, variance = self.split_data(self.compute_variances(self.buffers.terms.mean, 1.0))
        information[self.constrained_indices] += self.constraint_scales**2 / variance
        has_effect = (information > MIN_INFORMATION) & (information < np.inf)
        return np.where(has_effect, information, 1.0) ** -0.5

    def build_asimov_data(self, theta: Floats) -> Floats:
        """Build the data set that equals its means at `theta`."""
        data = self.compute_means(theta)
        counts = data[: self.bin_count]
        counts[counts < MIN_NONZERO_COUNT] = 0.0
        return data

    def compute_derivatives(self, theta: Floats, data: Floats | None = None) -> Derivatives:
        """Compute the exact derivatives, in blocks whose size is linear in the number of bins."""
        self._evaluate_nll(theta, data, EXACT, 1e-30)
        buffers = self.buffers
        return Derivatives(
            buffers.terms.mean.copy(),
            Jacobian(
                buffers.jacobian.global_part[: self.bin_count].copy(),
                buffers.jacobian.per_bin_part.copy(),
            ),
            buffers.gradient.copy(),
            _copy_symmetrized(buffers.hessian),
        )

    def compute_gauss_newton_hessian(
        self, theta: Floats, data: Floats | None = None
    ) -> ArrowheadMatrix:
        """Compute the Hessian of -ln L without the second derivatives of the yields."""
        self._evaluate_nll(theta, data, GAUSS_NEWTON, 1e-30)
        return _copy_symmetrized(self.buffers.hessian)

    def find_cells_near_floor(self, theta: Floats, max_distance: float) -> Ints:
        """Find the clipped cells that a step of `max_distance` in the alphas takes to a kink."""
        cells = self.arrays.cells
        if not len(cells.clipped):
            return cells.clipped
        self._evaluate_nll(theta, None, VALUE, 0.0)
        entry_cells, derivatives = self._differentiate_templates()
        norms = np.sqrt(np.bincount(entry_cells, derivatives**2, len(cells.row)))
        distances = abs(self.buffers.stages.templates - cells.floor)
        return np.flatnonzero(distances < max_distance * norms)

    def _differentiate_templates(self) -> tuple[Ints, Floats]:
        """Return the cell of each morph entry, and its derivative at the last evaluated point."""
        morphs = self.arrays.morphs
        slopes = self.buffers.stages.morph_variables[morphs.variable, 2]
        entry_cells = np.arange(len(morphs.cell_start) - 1).repeat(np.diff(morphs.cell_start))
        return entry_cells, morphs.odd_coefficient + morphs.even_coefficient * slopes

    def scan_morph_nonlinearity(self, theta: Floats, data: Floats, alphas: Floats) -> Floats:
        """Move each global parameter alone to each of `alphas`; the result has a row for each.

        An entry is the change of -ln L, to first order in the clipped templates, that is due to
        the deviation of those templates from their tangents at `theta`.
        """
        cells, morphs = self.arrays.cells, self.arrays.morphs
        weights = self._compute_template_weights(theta, data)
        stages, (entry_cells, derivatives) = self.buffers.stages, self._differentiate_templates()
        distances = (stages.templates - cells.floor)[entry_cells]
        origins, smooth_origins = stages.morph_variables[morphs.variable, :2].T
        tangents = derivatives * stages.slopes[entry_cells]
        parameters, rows = morphs.variable_parameter[morphs.variable], []
        for alpha in alphas:
            smooth_abs = compute_smooth_abs(alpha / morphs.variable_width) * morphs.variable_width
            shifts = morphs.odd_coefficient * (alpha - origins)
            shifts += morphs.even_coefficient * (smooth_abs[morphs.variable] - smooth_origins)
            shifts = np.maximum(shifts + np.minimum(distances, 0), -np.maximum(distances, 0))
            changes = weights[entry_cells] * (shifts - tangents * (alpha - origins))
            rows.append(np.bincount(parameters, changes, self.global_parameter_count))
        return np.transpose(rows)

    def _compute_template_weights(self, theta: Floats, data: Floats) -> Floats:
        """Differentiate -ln L by the clipped template of each cell."""
        self._evaluate_nll(theta, data, EXACT, 1e-30)
        chain_rule = self.buffers.chain_rule
        row_weights = chain_rule.weights[self.arrays.cells.row, 0]
        return np.asarray(row_weights * chain_rule.template_factor + chain_rule.deficit_gradient)

    def linearize_cells_at_floor(
        self, theta: Floats, data: Floats
    ) -> tuple[Floats, Mask, Floats] | None:
        """Linearise the clipped cells whose templates are at their floors; None if there is none.

        Returns for each the derivative of -ln L by the clipped template, whether derivatives at
        `theta` treat it as unclipped, and the gradient of the template before clipping.
        """
        morphs = self.arrays.morphs
        if not len(selected := self.find_cells_near_floor(theta, KINK_DISTANCE)):
            return None
        weights = self._compute_template_weights(theta, data)
        entry_cells, derivatives = self._differentiate_templates()
        entries, gradients = np.isin(entry_cells, selected), np.zeros((len(selected), len(theta)))
        rows = selected.searchsorted(entry_cells[entries])
        gradients[rows, morphs.variable_parameter[morphs.variable[entries]]] = derivatives[entries]
        return weights[selected], self.buffers.stages.slopes[selected] > 0, gradients

    def compute_boundary_hessian(
        self, theta: Floats, data: Floats, at_bound: Mask
    ) -> ArrowheadMatrix:
        """Compute the Hessian of -ln L, with Gauss-Newton cross terms for the mask `at_bound`.

        At a bound the gradient is not 0, and its change with another parameter is no curvature of
        the profile: a signal efficiency would seem to trade off against a signal of 0.
        """
        hessian = self.compute_derivatives(theta, data).hessian
        if not at_bound.any():
            return hessian
        blocks, is_global = self.arrays.blocks, at_bound[: self.global_parameter_count]
        is_packed, columns = at_bound[blocks.parameter], np.arange(hessian.per_bin_blocks.shape[1])
        partners = (np.arange(len(is_packed)) - blocks.column)[:, None] + columns
        masks = (
            (is_global[:, None] | is_global) & ~np.eye(len(is_global), dtype=bool),
            is_packed[:, None] | is_global,
            (is_packed[:, None] | is_packed.take(partners, mode="clip"))
            & (blocks.column[:, None] != columns),
        )
        linearized = self.compute_gauss_newton_hessian(theta, data)
        return ArrowheadMatrix(*map(np.where, masks, linearized, hessian, strict=True))

    def compute_information(self, theta: Floats) -> ArrowheadMatrix:
        """Compute the Fisher information. A count whose mean is 0 is assigned a variance of 1."""
        data = self.compute_means(theta)
        data[self.is_count & (data < MIN_NONZERO_COUNT)] = 1.0
        data = self.compute_saturated_data(data)
        self._evaluate_nll(theta, data, GAUSS_NEWTON, 1.0)
        return _copy_symmetrized(self.buffers.hessian)

    def compute_hessian(self, theta: Floats, data: Floats | None = None) -> Floats:
        """Compute the Hessian of the deviance, as a dense matrix."""
        return 2 * self.to_dense_matrix(self.compute_derivatives(theta, data).hessian)

    def invert_hessian(
        self, hessian: ArrowheadMatrix, fixed: Mask, penalty: Floats | None = None
    ) -> Covariance | None:
        """Return the covariance of the parameters not `fixed`, or None if a curvature is negative.

        `penalty` is first added to the diagonal of `hessian`, in place.
        """
        blocks = self.arrays.blocks
        if penalty is not None:
            hessian.global_block[np.diag_indices_from(hessian.global_block)] += penalty[
                : self.global_parameter_count
            ]
            hessian.per_bin_blocks[np.arange(len(blocks.column)), blocks.column] += penalty[
                blocks.parameter
            ]
        with self.blas_guard:
            return invert_hessian(blocks, hessian, fixed)

    def to_dense_matrix(self, arrowhead: ArrowheadMatrix) -> Floats:
        global_count, blocks = self.global_parameter_count, self.arrays.blocks
        matrix = np.zeros((len(self.names), len(self.names)))
        matrix[:global_count, :global_count] = arrowhead.global_block
        matrix[blocks.parameter, :global_count] = arrowhead.cross_block
        matrix[:global_count, blocks.parameter] = arrowhead.cross_block.T
        rows, columns = arrowhead.per_bin_blocks.nonzero()
        packed_columns = rows - blocks.column[rows] + columns
        matrix[blocks.parameter[rows], blocks.parameter[packed_columns]] = arrowhead.per_bin_blocks[
            rows, columns
        ]
        return matrix

    def to_dense_jacobian(self, jacobian: Jacobian) -> Floats:
        """Convert `jacobian` to a matrix with a row per bin and a column per parameter."""
        matrix = np.zeros((self.bin_count, len(self.names)))
        matrix[:, : self.global_parameter_count] = jacobian.global_part[: self.bin_count]
        bins, parameters, values = self.list_per_bin_entries(jacobian)
        matrix[bins, parameters] = values
        return matrix

    def list_per_bin_entries(self, jacobian: Jacobian) -> tuple[Ints, Ints, Floats]:
        """List the non-zero derivatives by per-bin parameters: bins, parameters and values."""
        bins, columns = jacobian.per_bin_part.nonzero()
        parameters = self.arrays.blocks.get_parameters(bins, columns)
        return bins, parameters, jacobian.per_bin_part[bins, columns]

    def get_jacobian_column(self, jacobian: Jacobian, index: int) -> Floats:
        """Return the derivatives of the yields by parameter `index`."""
        matrix = (
            self.to_dense_jacobian(jacobian) if self.is_per_bin(index) else jacobian.global_part
        )
        return matrix[: self.bin_count, index]

    def multiply_jacobian(self, weights: Floats, jacobian: Jacobian) -> Floats:
        """Compute `weights` @ `jacobian`, where the last axis of `weights` runs over the bins."""
        product = np.zeros((*weights.shape[:-1], len(self.names)))
        product[..., : self.global_parameter_count] = weights @ jacobian.global_part
        if jacobian.per_bin_part.size:
            bins, parameters, values = self.list_per_bin_entries(jacobian)
            np.add.at(product.T, parameters, (weights[..., bins] * values).T)
        return product

    def compute_saturated_twice_nll(self) -> float:
        """Compute -2 ln L_saturated. Its sum with the deviance is the full -2 ln L."""
        total = 0.0
        for family in self.families:
            datum = self.data[family.rows]
            total += float(family.compute_log_probability(datum, family.estimate_mean(datum)).sum())
        return -2 * total

    def call_kernel[Result](self, kernel: Callable[..., Result], *arguments: Any) -> Result:
        """Call `kernel` with the lowered model, then `arguments`, then this thread's buffers."""
        with self.blas_guard:
            return kernel(self.arrays, *arguments, self.buffers)

    def _evaluate_nll(
        self, theta: Floats, data: Floats | None, order: int, extrapolation_threshold: float
    ) -> float:
        # The kernels check neither array bounds nor types.
        theta = np.array(theta, dtype=np.float64).reshape(len(self.names))
        data = self.data if data is None else np.array(data, np.float64).reshape(len(self.data))
        with self.blas_guard:
            return entry_points.evaluate_nll(
                self.arrays, data, theta, order, extrapolation_threshold, self.buffers
            )


def _square_jacobian(jacobian: Jacobian) -> Jacobian:
    return Jacobian(jacobian.global_part**2, jacobian.per_bin_part**2)


@lru_cache(maxsize=1)
def _build_lower_triangle_mask(size: int) -> Mask:
    return np.tri(size, dtype=bool)


def _copy_symmetrized(arrowhead: ArrowheadMatrix) -> ArrowheadMatrix:
    global_block = np.where(
        _build_lower_triangle_mask(len(arrowhead.global_block)),
        arrowhead.global_block,
        arrowhead.global_block.T,
    )
    return ArrowheadMatrix(
        global_block, arrowhead.cross_block.copy(), arrowhead.per_bin_blocks.copy()
    )
