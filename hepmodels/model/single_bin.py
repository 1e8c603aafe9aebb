"""Detects the models that have closed forms, by their structure rather than their class."""

from dataclasses import dataclass, replace

from hepmodels.model.channels import Channel
from hepmodels.model.constraints import PoissonConstraint
from hepmodels.model.model import Model
from hepmodels.model.modifiers import AdditiveStatError, LinearFactor, PerBin, PerBinFactor
from hepmodels.model.parameters import Parameter


@dataclass(frozen=True)
class SingleBinForm:
    """observed ~ Poisson(poi * signal * efficiency + known_background + scale * background).

    `efficiency` and `background` are constrained parameters, or None. A single-bin control region
    is represented by the PoissonConstraint of `background`.
    """

    observed: float
    poi: Parameter
    signal: float
    efficiency: Parameter | None
    known_background: float
    scale: float
    background: Parameter | None

    @property
    def is_known_background(self) -> bool:
        return self.background is None and self.efficiency is None

    def as_on_off(self, family: type = PoissonConstraint) -> tuple[float, float] | None:
        """Return (n_off, tau) for an on/off model with a constraint of type `family`, or None."""
        if self.efficiency or self.known_background or not self.background:
            return None
        constraint = self.background.constraint
        if (
            constraint is None
            or type(constraint) is not family
            or self.background.bounds != (0, None)
        ):
            return None
        return constraint.observed, constraint.scale / self.scale


Monomials = dict[frozenset[str], float]


def as_single_bin(model: Model) -> SingleBinForm | None:
    """Convert `model` to a `SingleBinForm`, or return None if it does not have that form."""
    if len(model.pois) > 1 or [c.bin_count for c in model.channels] not in ([1], [1, 1]):
        return None
    parameters = model.parameters
    free = {name for name, parameter in parameters.items() if not parameter.fixed}
    if (poi := parameters[model.poi]).constraint or len(free) > 3:
        return None
    regions = [(channel, _expand_monomials(model, channel, free)) for channel in model.channels]
    if not any(poi.name in names for names in regions[0][1] or ()):
        regions.reverse()
    (channel, terms), *controls = regions
    if terms is None:
        return None
    known_background = terms.pop(frozenset(), 0.0)
    signals = [names for names in terms if poi.name in names]
    backgrounds = [names for names in terms if poi.name not in names]
    if len(signals) != 1 or len(signals[0]) > 2 or sum(map(len, backgrounds)) > 1:
        return None
    efficiency = parameters[min(signals[0] - {poi.name})] if len(signals[0]) > 1 else None
    background = parameters[min(backgrounds[0])] if backgrounds else None
    # A control region with a constant yield constrains no parameter, and is ignored.
    if controls and set(controls[0][1] or [None]) != {frozenset()}:
        background = _constrain_background(background, *controls[0])
        if background is None:
            return None
    nuisances = [parameter for parameter in (efficiency, background) if parameter]
    constrained = {parameter.name for parameter in nuisances if parameter.constraint}
    if (
        not len(constrained) == len(nuisances) == len(free) - 1
        or known_background < 0
        or min(terms.values()) <= 0
    ):
        return None
    scale = terms[backgrounds[0]] if backgrounds else 0.0
    return SingleBinForm(
        channel.observed.item(),
        poi,
        terms[signals[0]],
        efficiency,
        known_background,
        scale,
        background,
    )


def _constrain_background(
    background: Parameter | None, control: Channel, terms: Monomials | None
) -> Parameter | None:
    if not background or background.constraint or not terms:
        return None
    tau = terms.get(frozenset([background.name]), 0.0)
    if len(terms) > 1 or tau <= 0:
        return None
    return replace(background, constraint=PoissonConstraint(control.observed.item(), tau=tau))


def _expand_monomials(model: Model, channel: Channel, free: set[str]) -> Monomials | None:
    """Expand the yield of a single-bin channel into monomials of the `free` parameters."""
    terms: Monomials = {}
    for sample in channel.samples:
        factors: list[str] = []
        for modifier in sample.modifiers:
            names = (
                modifier.get_parameter_names(channel.name, 1)
                if isinstance(modifier, PerBin)
                else modifier.global_names
            )
            if isinstance(modifier, AdditiveStatError) and modifier.errors.any():
                return None
            if free_factors := free.intersection(names):
                if not isinstance(modifier, LinearFactor | PerBinFactor):
                    return None
                factors += free_factors
        if len(key := frozenset(factors)) < len(factors):
            return None
        coefficient = sample.yields.item()
        if sample.clip or len(factors) < len(sample.modifiers):
            unit_values = model.point({}) | dict.fromkeys(free, 1.0)
            coefficient = sample.expected(unit_values, channel.name).item()
        if coefficient:
            terms[key] = terms.get(key, 0.0) + coefficient
    return terms
