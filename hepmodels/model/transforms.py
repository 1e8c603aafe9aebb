"""Combines models, and renames or removes their components."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hepmodels.errors import ModelError, build_name_error
from hepmodels.model.channels import Channel, Sample, as_typed_tuple, find_duplicate
from hepmodels.model.formulas import Expression
from hepmodels.model.model import SETTING_NAMES, Model
from hepmodels.model.modifiers import Modifier, NormFactor, PooledErrors, ShapeFactor
from hepmodels.model.parameters import Parameter

Names = Mapping[str, str]


def combine(*models: Model, poi: str | Sequence[str] | None = None, **labelled: Model) -> Model:
    """Combine models into the product of their likelihoods.

    Parameters with the same name are merged, and their constraint is counted once. A merged
    parameter has the intersection of the bounds, and the initial value of the first model, clipped
    to them. Groups with the same name are merged. Use `rename` first to change what is shared.

    Parameters
    ----------
    *models
        Models whose channel names are kept.
    poi
        The parameters of interest. The default is those of all the models.
    **labelled
        Models whose channel names get the keyword as a prefix, as in "ee_SR".

    Returns
    -------
    Model
        The combined model.

    Raises
    ------
    ModelError
        If a channel name is duplicated, or a shared parameter has conflicting constraints, fixed
        values or priors, or disjoint bounds.

    Examples
    --------
    >>> import hepmodels as hm
    >>> ee = hm.OnOff(n_on=5, n_off=9, tau=3)
    >>> mm = hm.rename(hm.OnOff(n_on=2, n_off=4, tau=5), parameters={"b": "b_mm"})
    >>> combined = hm.combine(ee=ee, mm=mm)
    >>> list(combined.observed), list(combined.parameters)
    (['ee_on', 'ee_off', 'mm_on', 'mm_off'], ['mu', 'b', 'b_mm'])
    """
    inputs = list(as_typed_tuple(Model, [*models, *labelled.values()], "the arguments of combine"))
    for index, label in enumerate(labelled, len(models)):
        prefixed = {name: f"{label}_{name}" for name in inputs[index].observed}
        inputs[index] = rename(inputs[index], channels=prefixed)
    channels = [channel for model in inputs for channel in model.channels]
    if duplicate := find_duplicate([channel.name for channel in channels]):
        raise ModelError(
            f"channel {duplicate!r}: occurs in several models; if they contain different events, "
            "label the models, as in hm.combine(first=a, second=b)"
        )
    groups: dict[str, list[str]] = {}
    for name, members in (item for model in inputs for item in model.groups.items()):
        groups.setdefault(name, []).extend(members)
    return _assemble_model(
        channels,
        [name for model in inputs for name in model.pois] if poi is None else poi,
        [parameter for model in inputs for parameter in model.parameters.values()],
        [item for model in inputs for item in model.priors.items()],
        groups,
    )


def rename(
    model: Model,
    *,
    parameters: Names | None = None,
    channels: Names | None = None,
    samples: Names | None = None,
) -> Model:
    """Rename the parameters, channels or samples of a model.

    Parameters
    ----------
    model
        The model, which is not modified.
    parameters
        The mapping {old: new} of parameter names, with base names for per-bin parameters.
        Parameters that get the same name are merged, as in `combine`.
    channels
        The mapping {old: new} of channel names. Default parameter names such as "staterror_SR"
        are renamed with their channel.
    samples
        The mapping {old: new} of sample names. Each of the mappings is empty by default.

    Returns
    -------
    Model
        The renamed model.

    Raises
    ------
    ModelError
        If an old name is unknown, or parameters with the same new name conflict.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.OnOff(n_on=5, n_off=9, tau=3)
    >>> list(hm.rename(model, parameters={"b": "b_ee"}).parameters)
    ['mu', 'b_ee']
    """
    for mapping in (parameters, channels, samples):
        if not isinstance(mapping, Mapping | None):
            raise ModelError(f"the names must be a mapping {{old: new}}, not {mapping!r:.60}")
    names, channels, samples = dict(parameters or {}), channels or {}, samples or {}
    global_names = list(model.parameters)[: model.structure.global_parameter_count]
    _check_names("parameter", names, [*global_names, *model.structure.per_bin_names])
    _check_component_names(model, channels, samples)
    for old, new in channels.items():
        for modifier in _list_modifiers(c for c in model.channels if c.name == old):
            if isinstance(modifier, PooledErrors):
                names.setdefault(f"{modifier.default_name}_{old}", f"{modifier.default_name}_{new}")
    for base_name in names.keys() & model.structure.per_bin_names:
        indexed_names = enumerate(model.names_of(base_name))
        names.update({name: f"{names[base_name]}[{index}]" for index, name in indexed_names})

    def rename_sample(sample: Sample, channel: str) -> Sample:
        modifiers = [_rename_modifier(mod, names, channel, channels) for mod in sample.modifiers]
        return replace(sample, name=samples.get(sample.name, sample.name), modifiers=modifiers)

    return _assemble_model(
        [
            replace(
                _map_samples(channel, rename_sample), name=channels.get(channel.name, channel.name)
            )
            for channel in model.channels
        ],
        [names.get(name, name) for name in model.pois],
        [replace(p, name=names.get(name, name)) for name, p in model.parameters.items()],
        [(names.get(name, name), prior) for name, prior in model.priors.items()],
        {
            group: [names.get(name, name) for name in members]
            for group, members in model.groups.items()
        },
    )


def prune(
    model: Model,
    *,
    channels: Collection[str] = (),
    samples: Collection[str] = (),
    modifiers: Collection[str] = (),
) -> Model:
    """Remove channels, samples or modifiers, and the parameters that only they declare.

    Parameters
    ----------
    model
        The model, which is not modified.
    channels, samples, modifiers
        The names to remove, each as one string or a collection. All are empty by default.

    Returns
    -------
    Model
        The pruned model, with the settings, groups and priors of the remaining parameters.

    Raises
    ------
    ModelError
        If a name is unknown, or the result has an empty channel or lacks a parameter of interest.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.OnOff(n_on=5, n_off=9, tau=3)
    >>> list(hm.prune(model, channels="off").observed)
    ['on']
    """
    channels = as_typed_tuple(str, channels, "channels")
    samples = as_typed_tuple(str, samples, "samples")
    removed = as_typed_tuple(str, modifiers, "modifiers")
    _check_component_names(model, channels, samples)
    modifier_names = [modifier.name for modifier in _list_modifiers(model.channels)]
    _check_names("modifier", removed, [*modifier_names, *model.structure.per_bin_names])

    def prune_sample(sample: Sample, channel: str) -> Sample | None:
        retained = [mod for mod in sample.modifiers if mod.get_base_name(channel) not in removed]
        return None if sample.name in samples else replace(sample, modifiers=retained)

    retained = [_map_samples(c, prune_sample) for c in model.channels if c.name not in channels]
    pruned = Model(retained, model.pois)
    # Removing a sample changes the pooled errors, which invalidates their parameters' settings.
    settings = {
        name: changes
        for name, changes in model.settings.items()
        if pruned.parameters.get(name) == model.structure.parameters[name]
    }
    remaining = {*pruned.parameters, *pruned.structure.per_bin_names, *model.groups}
    priors = {name: prior for name, prior in model.priors.items() if name in remaining}
    groups = {
        group: [name for name in members if name in remaining]
        for group, members in model.groups.items()
    }
    return pruned.with_parameters(settings).with_groups(groups).with_priors(priors)


def _assemble_model(
    channels: list[Channel],
    poi: str | Sequence[str],
    parameters: list[Parameter],
    priors: list[tuple[str, Any]],
    groups: Mapping[str, Sequence[str]],
) -> Model:
    """Build a model, merging the duplicate entries of `parameters` and `priors`."""
    merged: dict[str, Parameter] = {}
    for parameter in parameters:
        merged[parameter.name] = _merge_parameters(merged.get(parameter.name, parameter), parameter)
    prior_by_name = dict(priors)
    for name, prior in priors:
        if prior != prior_by_name[name]:
            raise ModelError(
                f"parameter {name!r}: has two priors, {prior} and {prior_by_name[name]}"
            )
    declarations: dict[str, Any] = {}

    def unify_sample(sample: Sample, _channel: str) -> Sample:
        modifiers = [_unify_declarations(modifier, declarations) for modifier in sample.modifiers]
        return replace(sample, modifiers=modifiers)

    model = Model([_map_samples(channel, unify_sample) for channel in channels], poi)
    model = model.with_groups(groups).with_priors(prior_by_name)
    changed = [
        parameter for name, parameter in merged.items() if parameter != model.parameters[name]
    ]
    return model.with_parameters(
        {
            parameter.name: {key: getattr(parameter, key) for key in SETTING_NAMES}
            for parameter in changed
        }
    )


def _merge_parameters(first: Parameter, second: Parameter) -> Parameter:
    if first == second:
        return first
    lower, upper = max(first.lower, second.lower), min(first.upper, second.upper)
    descriptions = [
        f"{p.constraint or 'unconstrained'}" + f", fixed at {p.init:g}" * p.fixed
        for p in (first, second)
    ]
    is_fixed_alike = first.fixed == second.fixed and not (first.fixed and first.init != second.init)
    if first.constraint != second.constraint or not is_fixed_alike or lower >= upper:
        raise ModelError(
            f"parameter {first.name!r}: conflicting declarations: {descriptions[0]} within "
            f"{first.bounds}, and {descriptions[1]} within {second.bounds}; make them equal with "
            "model.with_parameters, or give them distinct names with hm.rename"
        )
    return replace(first, init=min(max(first.init, lower), upper), bounds=(lower, upper))


def _unify_declarations(modifier: Any, declarations: dict[str, Any]) -> Any:
    """Give `modifier` the first declaration of each parameter, recorded in `declarations`."""
    if isinstance(modifier, ShapeFactor):
        return declarations.setdefault(f"{modifier.name}[]", modifier)
    declared = tuple(declarations.setdefault(p.name, p) for p in modifier.declare_parameters())
    if declared == modifier.declare_parameters():
        return modifier
    if isinstance(modifier, NormFactor):
        (norm,) = declared
        return NormFactor(norm.name, norm.init, norm.bounds, constraint=norm.constraint)
    return replace(modifier, parameters=declared) if hasattr(modifier, "parameters") else modifier


def _rename_modifier(modifier: Any, names: Names, channel: str, channels: Names) -> Any:
    if isinstance(modifier, Expression):
        return modifier.rename_parameters(names)
    old_name = modifier.get_base_name(channel)
    new_name = names.get(old_name, old_name)
    is_unchanged = new_name == modifier.get_base_name(channels.get(channel, channel))
    return modifier if is_unchanged else replace(modifier, name=new_name)


def _map_samples(channel: Channel, transform: Callable[[Sample, str], Sample | None]) -> Channel:
    samples = (transform(sample, channel.name) for sample in channel.samples)
    return replace(channel, samples=[sample for sample in samples if sample])


def _list_modifiers(channels: Iterable[Channel]) -> list[Modifier]:
    return [mod for channel in channels for sample in channel.samples for mod in sample.modifiers]


def _check_component_names(model: Model, channels: Iterable[str], samples: Iterable[str]) -> None:
    _check_names("channel", channels, model.observed)
    _check_names("sample", samples, [s.name for c in model.channels for s in c.samples])


def _check_names(kind: str, names: Iterable[str], choices: Collection[str]) -> None:
    for name in names:
        if name not in choices:
            raise build_name_error(kind, name, choices)
