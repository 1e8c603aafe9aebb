"""Parses the text of a datacard: the header up to the `rate` line, and then the directives."""

import re
from typing import NamedTuple

from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.formats.combine.card import Card, Column, ShapesLine
from hepmodels.formats.combine.directives import DIRECTIVE_PARSERS, parse_directive
from hepmodels.formats.file_io import parse_number
from hepmodels.model.channels import find_duplicate
from hepmodels.utils.validation import as_name

_COUNT_KEYWORDS = {"imax": "channels", "jmax": "processes minus 1", "kmax": "nuisance parameters"}
_KEYWORDS = (*_COUNT_KEYWORDS, "shapes", "bin", "observation", "process", "rate")
_INTEGER_PATTERN = re.compile(r"[+-]?\d{1,9}", re.ASCII)


class _Line(NamedTuple):
    number: int
    keyword: str
    tokens: list[str]

    @property
    def location(self) -> str:
        return f"line {self.number}"


def parse_card(text: str) -> Card:
    lines = _tokenize_lines(text)
    keywords = [line.keyword for line in lines]
    header_length = keywords.index("rate") + 1 if "rate" in keywords else 0
    if not header_length:
        raise ModelError("is not a datacard: it has no 'rate' line")
    header = _parse_header(lines[:header_length])
    columns = _parse_columns(header)
    card = Card(_parse_observations(header, columns), columns, _parse_shapes(header["shapes"]))
    for line in lines[header_length:]:
        with error_context(line.location):
            parse_directive(card, line.number, [line.keyword, *line.tokens])
    _check_counts(header, card)
    return card


def _tokenize_lines(text: str) -> list[_Line]:
    """Split `text` into tokenised lines, without comments, blank lines and separator lines."""
    split_lines = (line.partition("#")[0].split() for line in text.split("\n"))
    return [
        _Line(number, tokens[0], tokens[1:])
        for number, tokens in enumerate(split_lines, start=1)
        if tokens and not tokens[0].startswith("--") and "".join(tokens).strip("-=_*")
    ]


def _parse_header(lines: list[_Line]) -> dict[str, list[_Line]]:
    """Group `lines` by keyword. Free text before the first keyword is a title, and is skipped."""
    header: dict[str, list[_Line]] = {keyword: [] for keyword in _KEYWORDS}
    for line in lines:
        keyword = "observation" if line.keyword == "Observation" else line.keyword
        with error_context(line.location):
            if keyword in header:
                header[keyword].append(line)
                if keyword != "shapes" and len(header[keyword]) > 1 + (
                    keyword in ("bin", "process")
                ):
                    raise ModelError(f"one {keyword!r} line too many")
            elif line.tokens and line.tokens[0] in DIRECTIVE_PARSERS:
                raise ModelError(f"a {line.tokens[0]} line belongs below the 'rate' line")
            elif any(header.values()) or keyword.lower() in (*_COUNT_KEYWORDS, "shapes", "bin"):
                raise build_name_error("keyword", keyword, _KEYWORDS)
    return header


def _parse_columns(header: dict[str, list[_Line]]) -> list[Column]:
    (rates,) = header["rate"]
    if not header["bin"] or len(header["process"]) < 2:
        raise ModelError(f"{rates.location}: 'rate' needs a 'bin' and two 'process' lines above it")
    channels, (names, numbers) = header["bin"][-1], header["process"]
    if not all(map(_INTEGER_PATTERN.fullmatch, numbers.tokens)):
        names, numbers = numbers, names
    for line in (names, numbers, rates):
        if len(line.tokens) != len(channels.tokens) or not line.tokens:
            raise ModelError(
                f"{line.location} has {len(line.tokens)} columns, "
                f"the 'bin' line {channels.number} has {len(channels.tokens)}"
            )
    if not all(map(_INTEGER_PATTERN.fullmatch, numbers.tokens)):
        raise ModelError(f"{names.location}: one of the two 'process' lines must contain integers")
    with error_context(channels.location):
        channel_names = [as_name(token, "channel") for token in channels.tokens]
    with error_context(names.location):
        processes = [as_name(token, "process") for token in names.tokens]
        if duplicate := find_duplicate(list(zip(channel_names, processes, strict=True))):
            raise ModelError(f"the process {duplicate[1]!r} is twice in channel {duplicate[0]!r}")
    is_signal = [int(token) <= 0 for token in numbers.tokens]
    roles = set(zip(processes, is_signal, strict=True))
    if conflict := find_duplicate(sorted(name for name, _ in roles)):
        raise ModelError(
            f"{numbers.location}: {conflict!r} is a signal (0 or less) and a background"
        )
    return list(
        map(Column, channel_names, processes, is_signal, _parse_numbers(rates), strict=True)
    )


def _parse_numbers(line: _Line) -> list[float]:
    return [parse_number(token, f"{line.location}: each {line.keyword}") for token in line.tokens]


def _parse_observations(header: dict[str, list[_Line]], columns: list[Column]) -> dict[str, float]:
    channels = list(dict.fromkeys(column.channel for column in columns))
    if len(header["bin"]) == 2:
        declared = header["bin"][0]
        if sorted(declared.tokens) != sorted(channels):
            raise ModelError(
                f"{declared.location} has the channels {' '.join(declared.tokens):.200}, "
                f"but line {header['bin'][1].number} has {' '.join(channels):.200}"
            )
        channels = declared.tokens
    if not header["observation"]:
        return dict.fromkeys(channels, -1.0)
    (line,) = header["observation"]
    if len(line.tokens) != len(channels):
        raise ModelError(f"{line.location}: {len(line.tokens)} counts for {len(channels)} channels")
    return dict(zip(channels, _parse_numbers(line), strict=True))


def _parse_shapes(lines: list[_Line]) -> dict[tuple[str, str], ShapesLine]:
    shapes: dict[tuple[str, str], ShapesLine] = {}
    for line in lines:
        if len(line.tokens) < 4 and line.tokens[2:] != ["FAKE"]:
            raise ModelError(f"{line.location}: write 'shapes PROCESS CHANNEL FILE NAME [VARIED]'")
        process, channel, *names = line.tokens[:5]
        if (channel, process) in shapes:
            raise ModelError(f"{line.location}: the shapes of {process} {channel} are given twice")
        shapes[channel, process] = ShapesLine(line.number, *names)
    return shapes


def _check_counts(header: dict[str, list[_Line]], card: Card) -> None:
    counts = [len(card.observed), len(card.processes) - 1, len(card.nuisances) + len(card.params)]
    for (keyword, description), count in zip(_COUNT_KEYWORDS.items(), counts, strict=True):
        for line in header[keyword]:
            stated = line.tokens[0] if line.tokens else ""
            if stated != "*" and parse_number(stated, f"{line.location}: {keyword}") != count:
                raise ModelError(
                    f"{line.location}: {keyword} is {stated}, "
                    f"but the number of {description} is {count}"
                )
