"""The parameters of a datacard: their ranges and constraints, and the formulas that use them."""

import ast
import re
from collections.abc import Collection
from typing import Any

from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.expressions.parser import MAX_DEPTH, MAX_LENGTH
from hepmodels.formats.combine.card import Card, Expression, Nuisance, Variable
from hepmodels.model.constraints import GaussianConstraint, PoissonConstraint
from hepmodels.model.formulas import Formula
from hepmodels.model.modifiers import UNIT_GAUSSIAN, Modifier, NormFactor, NormSys
from hepmodels.model.parameters import Parameter

_TOKEN_PATTERN = re.compile(
    r"@(\d{1,4})|(?<![\w.])(?:TMath::|std::)?([A-Za-z_]\w*)(\(\)|\()?", re.ASCII
)
_FUNCTION_ALIASES = {
    "power": "pow",
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "fabs": "abs",
}


class ParameterRegistry:
    """Declares the parameters that cards share. `pois` are the names of the signal strengths."""

    def __init__(self, pois: Collection[str], mass: float | None) -> None:
        self._pois, self._mass = pois, mass
        self._merged_card = Card({}, [], {})
        self._nuisances: dict[str, Nuisance] = {}
        self._names: set[str] = set()
        self._expanded_formulas: dict[str, tuple[str, list[str]]] = {}
        self._factors: dict[str, Modifier] = {}

    def add_card(self, card: Card) -> None:
        """Register a card's declarations, which the formulas of any card may use."""
        self._names |= card.parameter_names
        self._merged_card.constants |= card.constants
        for name, definition in card.definitions.items():
            with error_context(f"line {definition.line_number}"):
                self._merged_card.add_definition(name, definition)
        for name, param in card.params.items():
            if self._merged_card.params.setdefault(name, param)[1:] != param[1:]:
                raise ModelError(
                    f"line {param.line_number}: another card has another param {name!r}"
                )
        for nuisance in card.nuisances:
            first = self._nuisances.setdefault(nuisance.name, nuisance)
            if first.kind != nuisance.kind and {first.kind, nuisance.kind} & {"lnU", "gmN"}:
                raise ModelError(
                    f"line {nuisance.line_number}: {nuisance.name!r} is a {first.kind} elsewhere"
                )
            if nuisance.kind == "shape":  # A shape has the narrower range, which takes precedence.
                self._nuisances[nuisance.name] = nuisance

    def check_card(self, card: Card) -> None:
        """Reject the lines of `card` that conflict with the declarations of all cards."""
        for line_number, name in card.references:
            if name not in self._names:
                raise ModelError(
                    f"line {line_number}: {build_name_error('parameter', name, self._names)}"
                )
        for name, param in card.params.items():
            is_formula = isinstance(self._merged_card.definitions.get(name), Expression)
            if is_formula or name in self._pois or name in self._nuisances:
                raise ModelError(
                    f"line {param.line_number}: a param on {name!r} is not supported, "
                    "only one on a plain rateParam, an extArg or a formula's argument"
                )

    def get_rate_modifier(self, name: str, line_number: int) -> Modifier:
        """Return the cached modifier of the rateParam `name`, defined at `line_number`."""
        if name not in self._factors:
            with error_context(f"line {line_number}"):
                if isinstance(self._merged_card.definitions[name], Variable):
                    self._factors[name] = self._build_norm_factor(name)
                else:
                    text, used_names = self._expand_argument(name, depth=0)
                    self._factors[name] = Formula(
                        text, list(map(self._build_parameter, used_names))
                    )
                    _check_divisions(text)
        return self._factors[name]

    def _build_norm_factor(self, name: str) -> NormFactor:
        if name in self._pois:
            return NormFactor(name)
        if param := self._merged_card.params.get(name):
            assert param.sigma is not None
            bounds = param.bounds or (param.value - 4 * param.sigma, param.value + 4 * param.sigma)
            constraint = GaussianConstraint(param.value, param.sigma)
            return NormFactor(name, param.value, bounds, constraint=constraint)
        variable = self._merged_card.definitions[name]
        assert isinstance(variable, Variable)
        return NormFactor(name, variable.value, variable.bounds or (None, None))

    def _build_parameter(self, name: str) -> Parameter:
        if nuisance := self._nuisances.get(name):
            modifier = (
                build_gmn_modifier(nuisance)
                if nuisance.kind == "gmN"
                else NormSys(name, up=1, down=1)
            )
            return modifier.declare_parameters()[0]
        return self._build_norm_factor(name).declare_parameters()[0]

    def _expand_argument(self, name: str, depth: int) -> tuple[str, list[str]]:
        """Return `name` as formula text with nested formulas inlined, and its parameters' names."""
        definition = self._merged_card.definitions.get(name)
        if not isinstance(definition, Expression):
            if name in self._names or name in self._pois:
                return repr(name), [name]
            if name == "MH" and self._mass is not None:
                return repr(self._mass), []
            raise build_name_error("parameter", name, [*self._names, *self._pois])
        if depth > MAX_DEPTH:
            raise ModelError(f"the formula {name!r} depends on itself, or is nested too deeply")
        if name not in self._expanded_formulas:
            arguments = [self._expand_argument(arg, depth + 1) for arg in definition.arguments]
            self._expanded_formulas[name] = _translate_formula(definition, arguments)
        return self._expanded_formulas[name]

    def build_settings(self) -> dict[str, dict[str, Any]]:
        """Build the parameter settings: Combine's default ranges, and the fixed parameters."""
        settings: dict[str, dict[str, Any]] = {}
        for name, nuisance in self._nuisances.items():
            if nuisance.kind != "gmN":
                bound = {"lnU": 1.0, "shape": 4.0}.get(nuisance.kind, 7.0)
                constraint = None if nuisance.kind == "lnU" else UNIT_GAUSSIAN
                settings[name] = {"bounds": (-bound, bound), "constraint": constraint}
        for name in self._merged_card.constants:
            settings.setdefault(name, {})["fixed"] = True
        return settings


def _translate_formula(
    expression: Expression, arguments: list[tuple[str, list[str]]]
) -> tuple[str, list[str]]:
    """Translate ROOT's formula syntax to that of `Formula`, and list the parameters used."""
    used_names: dict[str, None] = {}
    length = len(expression.text)

    def translate_token(match: re.Match[str]) -> str:
        nonlocal length
        index, identifier, call = match.groups()
        if call:
            identifier = identifier.lower()
            return (
                "pi"
                if identifier + call == "pi()"
                else _FUNCTION_ALIASES.get(identifier, identifier) + call
            )
        if identifier and identifier not in expression.arguments:
            if identifier == "pi":
                return identifier
            raise build_name_error("argument", identifier, expression.arguments)
        position = expression.arguments.index(identifier) if identifier else int(index)
        if position >= len(arguments):
            raise ModelError(f"the formula uses @{index}, but has {len(arguments)} arguments")
        text, names = arguments[position]
        if (length := length + len(text)) > MAX_LENGTH:
            raise ModelError(f"the formula has over {MAX_LENGTH:,} characters, which is the limit")
        used_names.update(dict.fromkeys(names))
        return text if text == repr("".join(names)) else f"({text})"

    text = _TOKEN_PATTERN.sub(translate_token, expression.text.replace("^", "**"))
    return text, list(used_names)


def _check_divisions(text: str) -> None:
    """Reject an integer division, which is ambiguous: ROOT compiles C++, where 1/2 is 0."""
    for node in ast.walk(ast.parse(text, mode="eval")):
        if (
            isinstance(node, ast.BinOp)
            and isinstance(node.op, ast.Div)
            and _is_integer_expression(node)
        ):
            raise ModelError(
                f"{ast.get_source_segment(text, node)!s:.60} is an integer division, of which "
                "Combine drops the remainder; write a decimal point, as in 1.0/2"
            )


def _is_integer_expression(expression: ast.expr) -> bool:
    return not any(
        type(node.value) is not int
        if isinstance(node, ast.Constant)
        else isinstance(node, ast.Name | ast.Pow)
        for node in ast.walk(expression)
    )


def build_gmn_modifier(nuisance: Nuisance) -> NormFactor:
    """Build Combine's gmN: the mean of the control count, which multiplies the entries."""
    constraint = PoissonConstraint(nuisance.control_count, tau=1.0)
    return NormFactor(nuisance.name, nuisance.control_count, constraint=constraint)
