"""Intervals on a POI, such as a lifetime or a mass scale, whose yields fall as a power of it.

Frequentist intervals are invariant under a monotonic reparameterisation. The yields are linear in
u = (POI / init)^-power, and an infinite POI is the ordinary bound u = 0.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hepmodels.expressions.tree import evaluate_tree
from hepmodels.model.channels import Sample
from hepmodels.model.formulas import Expression
from hepmodels.model.model import Model
from hepmodels.model.modifiers import NormFactor
from hepmodels.model.parameters import Parameter
from hepmodels.results.inference import Scan
from hepmodels.results.intervals import Interval
from hepmodels.results.notes import Note

_TEST_RATIOS = (1.0, 2.0, 1e-6, 0.03, 70.0, 1e6)
MAX_SCAN_RATIO = 20
"""The scan ends at this multiple of the interval's inner endpoint, or beyond the outer one."""


@dataclass(frozen=True)
class InversePower:
    """The map between `parameter` and u = (parameter / its initial value)^-`power`."""

    parameter: Parameter
    power: float

    @classmethod
    def from_model(cls, model: Model) -> Self | None:
        """Return the map if all yields that depend on the POI fall as one power of it."""
        parameter = model.parameters[model.poi]
        if not model.structure.formulas or parameter.constraint or not parameter.init:
            return None
        modifiers = [
            [modifier for modifier in sample.modifiers if model.poi in modifier.global_names]
            for channel in model.channels
            for sample in channel.samples
        ]
        if not all(isinstance(item, Expression) for items in modifiers for item in items):
            return None
        with np.errstate(all="ignore"):
            factors = np.array(
                [_evaluate_factors(model, modifiers, ratio) for ratio in _TEST_RATIOS]
            )
            largest = abs(factors[0]).argmax()
            power = round(float(np.log2(factors[0, largest] / factors[1, largest])), 11)
            expected = np.outer(np.power(_TEST_RATIOS, -power), factors[0])
            is_power = 0 < power < np.inf and np.allclose(factors, expected, rtol=1e-9, atol=0)
        return cls(parameter, power) if is_power else None

    @property
    def name(self) -> str:
        """The name of u."""
        return f"({self.parameter.name}/{self.parameter.init:g})**-{self.power:g}"

    def build_linear_model(self, model: Model) -> Model:
        """Return `model` with u as its POI, and the original POI fixed at its initial value."""
        poi, init = self.parameter.name, self.parameter.init
        with np.errstate(divide="ignore", over="ignore"):
            ratios = np.array([self.parameter.lower, self.parameter.upper]) / init
            lower, upper = sorted((abs(ratios.clip(0)) ** -self.power).tolist())
        factor = NormFactor(self.name, 1.0, (lower, upper))

        def add_factor(sample: Sample) -> Sample:
            if any(poi in modifier.global_names for modifier in sample.modifiers):
                return replace(sample, modifiers=[*sample.modifiers, factor])
            return sample

        channels = [replace(c, samples=[*map(add_factor, c.samples)]) for c in model.channels]
        return Model(channels, self.name, parameters=model.settings).fix({poi: init})

    def to_poi(self, u: Any) -> Any:
        with np.errstate(divide="ignore", over="ignore"):
            value = self.parameter.init * np.abs(np.maximum(u, 0.0)) ** (-1 / self.power)
        return np.clip(value, self.parameter.lower, self.parameter.upper)

    def convert_interval(self, interval: Interval) -> Interval:
        """Convert an `interval` on u to one on the POI."""
        poi, distribution = self.parameter.name, interval.distribution
        message = (
            f"computed for {self.name}, in which the yields are linear; other notes refer to it"
        )
        result = replace(
            interval,
            poi=poi,
            estimate=float(self.to_poi(interval.estimate)),
            notes=(*interval.notes, Note("reparameterized", message)),
            distribution=distribution
            and replace(distribution, value=float(self.to_poi(distribution.value))),
            scan=interval.scan and self._convert_scan(interval.scan, interval),
        )
        if interval.lower is None or interval.upper is None:
            return result
        (lower, lower_error), (upper, upper_error) = sorted(
            (value := float(self.to_poi(u)), abs(value) * error / (self.power * u) if u else 0.0)
            for u, error in (
                (interval.lower, interval.lower_error),
                (interval.upper, interval.upper_error),
            )
        )
        return replace(
            result, lower=lower, upper=upper, lower_error=lower_error, upper_error=upper_error
        )

    def _convert_scan(self, scan: Scan, interval: Interval) -> Scan:
        min_u = (interval.upper or 0.0) / MAX_SCAN_RATIO**self.power
        selected = np.flatnonzero(scan.values > min(min_u, (interval.lower or np.inf) / 2))
        values = self.to_poi(scan.values[selected])
        order = np.argsort(values)
        return Scan(scan.quantity, values[order], scan.observed[selected[order]])


def _evaluate_factors(model: Model, modifiers: list[list[Any]], ratio: float) -> Any:
    """Evaluate each sample's product of `modifiers` at `ratio` times the POI's initial value.

    The other free parameters take two generic values, at which no term vanishes by accident.
    """
    products = []
    for shift in (0.0137, 0.0291):
        values = {
            name: parameter.init + shift * (parameter.init or 1.0) * (not parameter.fixed)
            for name, parameter in model.parameters.items()
        }
        values[model.poi] = ratio * model.parameters[model.poi].init
        for formulas in filter(None, modifiers):
            factors = [evaluate_tree(formula.tree, values) for formula in formulas]
            products.append(np.prod(np.broadcast_arrays(*factors), axis=0).ravel())
    return np.concatenate(products)
