"""Modifiers that are defined by text: formulas, and densities integrated over the bins."""

import keyword
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.expressions.calculus import (
    INTEGRATION_VARIABLE,
    compute_quadrature_rule,
    integrate_density,
)
from hepmodels.expressions.parser import ParsedFormula
from hepmodels.expressions.tree import (
    Node,
    evaluate_subexpressions,
    evaluate_tree,
    make_constant,
    make_symbol,
    sort_topologically,
)
from hepmodels.model.axes import Axes, Permutation, align_arrays, permute_bins
from hepmodels.model.modifiers import LinearFactor, Lumi, Modifier, NormFactor, Values
from hepmodels.model.parameters import Parameter
from hepmodels.model.subclasses import convert_to_builtin
from hepmodels.utils.typing import BinValues, Floats
from hepmodels.utils.validation import as_bins, as_name, check_count

MAX_PARAMETER_COUNT = 100
MAX_POINT_COUNT = 1_000
QUADRATURE_TOLERANCE = 1e-6


class Expression(Modifier):
    """Base class of the modifiers whose factor is an expression `tree`.

    After validation, `parameters` is a tuple of `Parameter`, and `constants` a tuple of
    (name, array) pairs.
    """

    text: str
    parameters: Any
    constants: Any
    builtin_names: ClassVar[Mapping[str, Node]] = {"pi": make_constant(math.pi)}

    def __post_init__(self, axes: Axes = ()) -> None:
        if not isinstance(self.text, str):
            raise ModelError(f"a formula must be a string, not {self.text!r:.60}")
        with error_context(self.location):
            is_iterator = isinstance(self.constants, Iterator)
            sources = list(self.constants) if is_iterator else self.constants
            self._set_fields(
                parameters=_validate_parameters(self.parameters),
                constants=_validate_constants(sources),
            )
            arrays = {f"constant {name}": array for name, array in self.constants if len(array) > 1}
            aligned = align_arrays(
                arrays, {f"constant {name}": value for name, value in dict(sources).items()}, axes
            )
            constants = [(name, aligned.get(f"constant {name}", c)) for name, c in self.constants]
            self._set_fields(constants=tuple(constants), axes=aligned["axes"])
            self._check_declarations()

    @property
    def name(self) -> str:  # type: ignore[override]
        """The text, with its whitespace normalised."""
        return " ".join(self.text.split())

    @property
    def location(self) -> str:
        """The prefix of error messages about this modifier."""
        return f"modifier {self.name if len(self.name) < 50 else self.name[:45] + '...'!r}"

    @cached_property
    def parsed(self) -> ParsedFormula:
        """The parsed text, with the source span of each subexpression."""
        constants = {name: make_constant(array) for name, array in self.constants}
        return ParsedFormula(self.text, {**self.builtin_names, **constants})

    @cached_property
    def tree(self) -> Node:
        """The expression tree of the factor."""
        return self.parsed.tree

    @property
    def unnormalized_tree(self) -> Node:
        """The expression tree of the factor, without normalisation."""
        return self.tree

    @property
    def bin_count(self) -> int:
        """The number of bins that the expression requires, or 1 if it broadcasts."""
        return max((len(values) for _, values in self.constants), default=1)

    @property
    def global_names(self) -> tuple[str, ...]:
        """The names of the parameters in the text."""
        return tuple(self.parsed.parameters)

    @property
    def radicand_names(self) -> set[str]:
        """The parameters that are the argument of a root, and therefore cannot be negative."""
        bases = [
            node.operands[0] for node in sort_topologically([self.parsed.tree]) if _is_root(node)
        ]
        return {base.payload for base in bases if base.operation == "symbol"} - {
            INTEGRATION_VARIABLE
        }

    def declare_parameters(self) -> tuple[Parameter, ...]:
        return tuple(self.parameters)

    def compute_factor(self, values: Values, channel: str, bin_count: int) -> Floats:
        return np.broadcast_to(evaluate_tree(self.tree, values), bin_count)

    def check_bins(self, bin_count: int) -> None:
        if self.bin_count not in (1, bin_count):
            raise ModelError(
                f"{self.location}: has {self.bin_count} bins, the channel has {bin_count}"
            )

    def check_names(self, parameters: Collection[str]) -> None:
        """Raise a ModelError if the text has a symbol that is not in `parameters`."""
        for name, spans in self.parsed.parameters.items():
            if name not in parameters:
                error = build_name_error("symbol", name, [*parameters, *dict(self.constants)])
                hint = f"declare it with parameters=[hm.Parameter({name!r})], or in constants"
                raise self.parsed.build_error(f"{error} ({hint})", spans[0])

    def check_values(self, values: Values) -> None:
        """Raise a ModelError if the factor is not finite at `values`."""
        if np.isfinite(evaluate_tree(self.tree, values)).all():
            return
        parsed = self.parsed
        results = evaluate_subexpressions(parsed.spans, self._add_variable(values))
        spans = [
            span for node, span in parsed.spans.items() if not np.isfinite(results[node]).all()
        ]
        raise parsed.build_error(
            f"not finite{self._format_values(values)}", [*spans, (0, len(parsed.text))][0]
        )

    def check_accuracy(self, values: Values) -> None:
        """Raise a ModelError if the numerical error of the factor is too large at `values`."""

    def rename_parameters(self, names: Mapping[str, str]) -> Self:
        """Return a copy with its parameters renamed by the mapping `names`."""
        text, reserved = self.parsed.text, {*self.builtin_names, *dict(self.constants)}
        occurrences = [
            (span, name) for name, spans in self.parsed.parameters.items() for span in spans
        ]
        for (start, end), name in sorted(occurrences, reverse=True):
            new_name = names.get(name, name)
            is_valid = (
                new_name.isidentifier()
                and not keyword.iskeyword(new_name)
                and new_name not in reserved
            )
            text = text[:start] + (new_name if is_valid else repr(new_name)) + text[end:]
        declared = [replace(p, name=names.get(p.name, p.name)) for p in self.parameters]
        if text == self.parsed.text:
            return self
        return replace(self, text=text, parameters=declared)  # type: ignore[type-var]

    def __getstate__(self) -> dict[str, Any]:
        return {
            key: value
            for key, value in vars(self).items()
            if not isinstance(value, Node | ParsedFormula)
        }

    def _add_variable(self, values: Values) -> Mapping[str, Any]:
        return values

    def _format_values(self, values: Values) -> str:
        assignments = ", ".join(f"{name} = {values[name]:g}" for name in self.global_names[:10])
        return f" at {assignments}" if assignments else ""

    def _check_declarations(self) -> None:
        for name, values in self.constants:
            if len(values) not in (1, self.bin_count):
                raise ModelError(f"constant {name!r} has {len(values)} bins, not {self.bin_count}")
        if len(self.global_names) > MAX_PARAMETER_COUNT:
            raise ModelError(
                f"has {len(self.global_names)} parameters; the limit is {MAX_PARAMETER_COUNT}"
            )
        for name, _ in self.constants:
            if name not in self.parsed.constants:
                raise ModelError(f"the text does not use the constant {name!r}")
        for parameter in self.parameters:
            if parameter.name not in self.global_names:
                is_shadowed = parameter.name in self.parsed.constants
                hint = "; unquoted, that name denotes a constant or the variable x" * is_shadowed
                raise ModelError(f"the text does not use the parameter {parameter.name!r}{hint}")


@dataclass(frozen=True, eq=False)
class Formula(Expression):
    """A factor on a sample, defined by an expression such as "b * c / d".

    Parameters
    ----------
    text
        The expression, which is parsed and never executed. It may contain numbers, `pi`,
        + - * / ** and the functions sqrt, exp, log, log10, sin, cos, tan, arcsin, arccos, arctan,
        sinh, cosh, tanh, erf, erfc, abs, pow, min, max and gaussian(x, mean, sigma). Every other
        name is a constant or a parameter. Quote a parameter name that is not a Python identifier:
        "2 * 'k-top'".
    parameters
        The parameters that the formula declares, each a `Parameter` or a `NormFactor`; by default
        none. `text` may also use those of the model's other modifiers, except per-bin parameters.
    constants
        Constants by name, each a number or one number per bin; by default none.
    axes
        The `axes` of a `Channel`, which define the bin order. The default is the axes of the
        first histogram in `constants`.

    Raises
    ------
    ModelError
        If `text` is invalid, or does not use an entry of `parameters` or `constants`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> formula = hm.Formula("1 + c * k**2", [hm.Parameter("k")], constants={"c": [0.5, 2]})
    >>> hm.Sample("signal", 10, [formula]).expected({"k": 2}, "SR").tolist()
    [30.0, 90.0]
    """

    text: str
    parameters: Sequence[Parameter | LinearFactor] = ()
    constants: Mapping[str, BinValues] | Sequence[tuple[str, BinValues]] = ()
    _: KW_ONLY
    axes: InitVar[Axes] = ()

    def reorder_bins(self, permutation: Permutation, axes: Axes) -> Self:
        """Return a copy with `permutation` applied to the constants, in the bin order of `axes`."""
        constants = {
            name: permute_bins(array, permutation)
            for name, array in _validate_constants(self.constants)
        }
        return replace(self, constants=constants, axes=axes)


@dataclass(frozen=True, eq=False)
class Density(Expression):
    """A factor on a sample, defined by a formula in `x` that is integrated over each bin.

    Sums of Gaussians (`gaussian(x, mean, sigma)`), exponentials, power laws and polynomials are
    integrated exactly, and other expressions by Gauss-Legendre quadrature.

    Parameters
    ----------
    text
        The integrand, in the syntax of `Formula`.
    edges
        The bin edges, in strictly increasing order.
    parameters, constants
        As for `Formula`, except that each constant is a scalar.
    normalize
        Whether the factors sum to 1, so that the sample's yield is the number of events between
        the outer edges. The default is True.
    points
        The number of quadrature nodes per bin, from 1 to 1,000. The default is 12. Building or
        fitting a model raises a `ModelError` if the quadrature error exceeds 1e-6 of the largest
        bin.

    Raises
    ------
    ModelError
        If `text`, `edges` or `points` is invalid, or a constant is not a scalar.

    Examples
    --------
    >>> import hepmodels as hm
    >>> density = hm.Density("exp(-k * x)", [0, 1, 2], [hm.Parameter("k")])
    >>> hm.Sample("background", 100, [density]).expected({"k": 1}, "SR").round(1).tolist()
    [73.1, 26.9]
    """

    text: str
    edges: BinValues
    parameters: Sequence[Parameter | LinearFactor] = ()
    constants: Mapping[str, float] | Sequence[tuple[str, BinValues]] = ()
    _: KW_ONLY
    normalize: bool = True
    points: int = 12
    builtin_names: ClassVar[Mapping[str, Node]] = {
        **Expression.builtin_names,
        "x": make_symbol(INTEGRATION_VARIABLE),
    }

    @property
    def bin_count(self) -> int:
        """The number of bins between the `edges`."""
        return len(self.edges) - 1

    @cached_property
    def tree(self) -> Node:
        """The expression tree of the bin integrals."""
        return self._build_integral(self.points)

    @property
    def unnormalized_tree(self) -> Node:
        """The expression tree of the bin integrals, without normalisation."""
        return integrate_density(self.parsed.tree, self.edges, self.points, normalize=False)

    def check_bins(self, bin_count: int) -> None:
        """Raise a ModelError unless `edges` defines `bin_count` bins."""
        if self.bin_count != bin_count:
            raise ModelError(
                f"{self.location}: {bin_count} bins need {bin_count + 1} edges, "
                f"not {self.bin_count + 1}"
            )

    def reorder_bins(self, permutation: Permutation, axes: Axes) -> Self:
        """Raise a ModelError, because the bin order of a density is that of its `edges`."""
        raise ModelError("a Density needs 'yields' in the bin order of the channel")

    @cached_property
    def refined_tree(self) -> Node:
        """The expression tree of the bin integrals, with twice as many quadrature nodes."""
        return self._build_integral(2 * self.points)

    def check_accuracy(self, values: Values) -> None:
        """Raise a ModelError if the quadrature error exceeds the tolerance at `values`."""
        if self.refined_tree == self.tree:
            return
        integrals, reference = (
            evaluate_tree(self.tree, values),
            evaluate_tree(self.refined_tree, values),
        )
        error = np.max(np.abs(integrals - reference)) / (np.max(np.abs(reference)) or 1)
        if not error < QUADRATURE_TOLERANCE:
            raise ModelError(
                f"the quadrature with points={self.points} has a relative error of {error:.1g}"
                f"{self._format_values(values)}, above {QUADRATURE_TOLERANCE:g}; increase 'points'"
            )

    def _build_integral(self, point_count: int) -> Node:
        return integrate_density(
            self.parsed.tree, self.edges, point_count, normalize=self.normalize
        )

    def _add_variable(self, values: Values) -> Mapping[str, Any]:
        return {**values, INTEGRATION_VARIABLE: compute_quadrature_rule(self.edges, self.points)[0]}

    def _check_declarations(self) -> None:
        self._set_fields(edges=as_bins(self.edges, "'edges'"))
        if len(self.edges) < 2 or np.diff(self.edges).min() <= 0:
            raise ModelError("'edges' must be at least two numbers in increasing order")
        check_count("points", self.points, 1, MAX_POINT_COUNT)
        self._set_fields(points=int(self.points))
        if self.normalize not in (True, False):
            raise ModelError(f"'normalize' must be true or false, not {self.normalize!r:.60}")
        for name, values in _validate_constants(self.constants):
            if len(values) > 1 or name == "x":
                raise ModelError(f"constant {name!r}: must be a scalar, and must not be named x")
        super()._check_declarations()
        if self.normalize and self.global_names and "x" not in self.parsed.constants:
            raise ModelError("the text does not use x, the integration variable")


def _is_root(node: Node) -> bool:
    if node.operation == "power" and not (exponent := node.operands[1]).symbols:
        return bool(
            np.any((exponent.payload > 0) & (exponent.payload != np.round(exponent.payload)))
        )
    return node.operation == "sqrt"


def _validate_parameters(parameters: Any) -> tuple[Parameter, ...]:
    declared: list[Parameter] = []
    for entry in parameters if isinstance(parameters, list | tuple) else [parameters]:
        if not isinstance(entry, Parameter | LinearFactor):
            raise ModelError(
                f"'parameters' must be Parameter or NormFactor, not {entry!r:.60}; write as in "
                "parameters=[hm.Parameter('a', init=1, bounds=(0, 5))], constants={'E': [1, 2]}"
            )
        builtin = convert_to_builtin(entry, (Parameter, NormFactor, Lumi))
        declared += [builtin] if isinstance(builtin, Parameter) else builtin.declare_parameters()
    return tuple(declared)


def _validate_constants(constants: Any) -> tuple[tuple[str, Floats], ...]:
    try:
        by_name = dict(constants)
    except TypeError, ValueError:
        raise ModelError(f"'constants' must map names to numbers, not {constants!r:.60}") from None
    names = sorted(as_name(name, "constant") for name in by_name)
    return tuple((name, as_bins(by_name[name], f"constant {name!r}")) for name in names)
