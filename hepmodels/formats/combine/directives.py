"""Parses the lines below a datacard's `rate` line: a name, a kind, and that kind's tokens."""

import re
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from functools import partial

from hepmodels.errors import ModelError, build_name_error
from hepmodels.formats.combine.card import Card, Expression, McStatsSettings, Nuisance, Variable
from hepmodels.formats.file_io import is_number, parse_number
from hepmodels.model.parameters import Bounds
from hepmodels.utils.validation import as_name, as_non_negative, as_positive

_UNSUPPORTED_PATTERN = re.compile(r"shape[A-Z0-9]\w*\??|discrete|gmM|trG|unif|dFD2?|constr")


def parse_directive(card: Card, line_number: int, tokens: list[str]) -> None:
    if len(tokens) < 2:
        raise ModelError(f"{tokens[0]!r:.60} needs a kind, such as lnN, and its values")
    name, kind, *arguments = tokens
    if _UNSUPPORTED_PATTERN.fullmatch(kind):
        raise ModelError(f"{kind} is not supported")
    if name.endswith("[nofloat]"):
        raise ModelError("[nofloat] is not supported")
    if kind not in DIRECTIVE_PARSERS:
        raise build_name_error("kind of line", kind, DIRECTIVE_PARSERS)
    DIRECTIVE_PARSERS[kind](card, line_number, as_name(name, "parameter"), arguments)


def _parse_nuisance(kind: str, card: Card, line_number: int, name: str, tokens: list[str]) -> None:
    control_count = 0.0
    if kind == "gmN" and tokens:
        control_count = as_non_negative(parse_number(tokens[0], "the count"), "the count")
        tokens = tokens[1:]
    column_count = len(card.columns)
    # Free text may follow the entries, but further entries mean that a column is misplaced.
    if len(tokens) < column_count or (
        len(tokens) > column_count and all(map(_is_entry, tokens[column_count:]))
    ):
        raise ModelError(f"{name!r} has {len(tokens)} entries for {column_count} columns")
    entries = {
        column: entry
        for column, token in zip(card.columns, tokens, strict=False)
        if token.strip("-") and any(entry := _parse_entry(token, kind))
    }
    card.nuisances.append(Nuisance(line_number, name, kind, entries, control_count))


def _is_entry(token: str) -> bool:
    return not token.strip("-") or all(map(is_number, token.split("/")))


def _parse_entry(token: str, kind: str) -> tuple[float, ...]:
    label = f"each {kind} entry"
    if "/" not in token:
        return (as_non_negative(parse_number(token, label), label),)
    if kind not in ("lnN", "lnU", "shape?") or token.count("/") > 1:
        raise ModelError(f"{label} must be a number, not {token!r:.40}")
    return tuple(as_positive(parse_number(part, label), label) for part in token.split("/"))


def _parse_rate_param(card: Card, line_number: int, name: str, tokens: list[str]) -> None:
    if len(tokens) < 3:
        raise ModelError("write 'NAME rateParam CHANNEL PROCESS VALUE [MIN,MAX]'")
    channels = _match_names("channel", tokens[0], card.observed)
    processes = _match_names("process", tokens[1], card.processes)
    if len(tokens) == 4 and not tokens[3].startswith("["):
        card.add_definition(name, Expression(line_number, tokens[2], tuple(tokens[3].split(","))))
    else:
        _parse_variable(card, line_number, name, tokens[2:])
    for column in (column for channel in channels for column in card.columns_by_channel[channel]):
        if column.process in processes:
            card.rate_params_by_column.setdefault(column, []).append(name)


def _parse_variable(card: Card, line_number: int, name: str, tokens: list[str]) -> None:
    """Parse a rateParam or an extArg, which is free unless its range is [const] or [v,v]."""
    if tokens and ".root:" in tokens[0]:
        raise ModelError("parameters from a RooFit workspace are not supported")
    value = parse_number("".join(tokens[:1]), "the value")
    bounds = (value, value) if tokens[1:] == ["[const]"] else _parse_range(tokens[1:])
    if bounds == (value, value):
        bounds = None
        card.constants.add(name)
    card.add_definition(name, Variable(line_number, value, bounds))


def _parse_range(tokens: list[str]) -> Bounds | None:
    if not tokens:
        return None
    if not (match := re.fullmatch(r"\[([^,]*),([^,]*)\]", "".join(tokens))):
        raise ModelError(f"a range is written [MIN,MAX], not {' '.join(tokens)!r:.60}")
    lower, upper = (parse_number(bound, "each end of the range") for bound in match.groups())
    return lower, upper


def _parse_param(card: Card, line_number: int, name: str, tokens: list[str]) -> None:
    if len(tokens) < 2:
        raise ModelError("write 'NAME param MEAN SIGMA [MIN,MAX]'")
    if name in card.params:
        raise ModelError(f"{name!r} already has the param line {card.params[name].line_number}")
    widths = [parse_number(part, "sigma") for part in tokens[1].split("/")]
    if len(widths) > 1 and widths != [-widths[-1], widths[-1]]:
        raise ModelError("a param with asymmetric errors is not supported")
    mean, sigma = parse_number(tokens[0], "the mean"), as_positive(widths[-1], "sigma")
    card.params[name] = Variable(line_number, mean, _parse_range(tokens[2:]), sigma)


def _parse_flat_param(card: Card, line_number: int, name: str, tokens: list[str]) -> None:
    """Record only the reference, since an unconstrained parameter is already flat."""
    card.references.append((line_number, name))


def _parse_group(card: Card, line_number: int, name: str, tokens: list[str]) -> None:
    operator = "+=" if name in card.groups else "="
    if len(tokens) < 2 or tokens[0] != operator:
        raise ModelError(f"write '{name} group {operator} NAME ...'")
    card.groups.setdefault(name, []).extend(tokens[1:])
    card.references += [(line_number, member) for member in tokens[1:]]


def _parse_edit(card: Card, line_number: int, name: str, tokens: list[str]) -> None:
    if tokens[:1] != ["freeze"] or len(tokens) < 2 or tokens[2:] not in ([], ["ifexists"]):
        raise ModelError(
            "the only edit that is supported is 'nuisance edit freeze NAME [ifexists]'"
        )
    if tokens[1] in card.parameter_names:
        card.constants.add(tokens[1])
    elif not tokens[2:] or re.escape(tokens[1]) != tokens[1]:
        raise build_name_error("parameter", tokens[1], card.parameter_names)


def _parse_auto_mc_stats(card: Card, line_number: int, channel: str, tokens: list[str]) -> None:
    threshold, signal, mode = [*tokens, *["", "0", "1"][len(tokens) :]][:3]
    if not 1 <= len(tokens) <= 3 or signal not in ("0", "1") or mode not in ("1", "2"):
        raise ModelError("write 'CHANNEL autoMCStats THRESHOLD [0 or 1] [1 or 2]'")
    settings = McStatsSettings(parse_number(threshold, "the threshold"), signal == "1", mode == "1")
    card.mc_stats.update(dict.fromkeys(_match_names("channel", channel, card.observed), settings))


def _match_names(kind: str, pattern: str, names: Collection[str]) -> set[str]:
    if pattern in names and set(pattern).isdisjoint("*?["):  # A card may have thousands of both.
        return {pattern}
    if not (matches := {name for name in names if name == pattern or fnmatchcase(name, pattern)}):
        raise build_name_error(kind, pattern, sorted(names))
    return matches


DIRECTIVE_PARSERS: dict[str, Callable[[Card, int, str, list[str]], None]] = {
    **{kind: partial(_parse_nuisance, kind) for kind in ("lnN", "lnU", "gmN", "shape", "shape?")},
    "rateParam": _parse_rate_param,
    "extArg": _parse_variable,
    "param": _parse_param,
    "flatParam": _parse_flat_param,
    "group": _parse_group,
    "edit": _parse_edit,
    "autoMCStats": _parse_auto_mc_stats,
}
