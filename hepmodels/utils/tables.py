"""Tables of typed cells, and their rendering as text, HTML, Markdown and LaTeX."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from string.templatelib import Template
from typing import NamedTuple

_MARKDOWN_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "\\`*_[]|#"} | {char: f"&#{ord(char)};" for char in "<>&$~{"}
)
_LATEX_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # After \\ they would be parsed as its argument.
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"-": "-{}", "`": "{}`{}", "'": "{}'{}"}  # In pairs they would form ligatures.
)
_LIST_MARKER = re.compile(r"^(\d*)((?<!\d)[-+]|(?<=\d)[.)](?= |$))")


@dataclass(slots=True)
class Number:
    """A number with a format specification. The default, "", is that of `format_number`."""

    value: float
    spec: str = ""

    def to_text(self, _plus_minus: str) -> str:
        """Format the number as text."""
        return format(self.value, self.spec) if self.spec else format_number(self.value)


@dataclass(slots=True)
class Estimate:
    """A number that is rounded to two significant digits of its error. An error of 0 is omitted."""

    value: float
    error: float

    def to_text(self, plus_minus: str) -> str:
        """Format the value and the error as text, joined by `plus_minus`."""
        value, error = self.value, self.error
        if error == math.inf and math.isfinite(value):
            return f"{format_number(value)} {plus_minus} inf"
        if not 0 < error < math.inf:
            return format_number(value)
        decimals = max(0, 1 - math.floor(math.log10(error)))
        if (decimals > 8 and abs(value) < 1e-4) or error >= 1e10:
            digits = max(3, 2 + math.ceil(math.log10(max(abs(value) / error, 1))))
            return f"{value:.{digits}g} {plus_minus} {error:.2g}"
        return f"{value:.{decimals}f} {plus_minus} {error:.{decimals}f}"


@dataclass(slots=True)
class AsymmetricEstimate:
    """A number with the magnitudes of its upper and lower errors."""

    value: float
    up: float
    down: float

    def to_text(self, _plus_minus: str, layout: str = "{} +{} -{}") -> str:
        """Insert the value, `up` and `down` into `layout`."""
        value, up, down = self.value, self.up, self.down
        return layout.format(format_number(value), format_number(up, 2), format_number(down, 2))


@dataclass(slots=True)
class Range:
    """The endpoints of an interval."""

    lower: Number | Estimate
    upper: Number | Estimate

    def to_text(self, plus_minus: str) -> str:
        """Format the endpoints as text, in brackets."""
        return f"[{self.lower.to_text(plus_minus)}, {self.upper.to_text(plus_minus)}]"


type Cell = Number | Estimate | AsymmetricEstimate | Range | Template | str | None
"""A `str` is verbatim text, whatever it looks like, and None is a missing value.

A t-string mixes text with other cells. Only in its literal parts is "+-" the plus-minus sign.
"""


def format_cell(cell: Cell, plus_minus: str = "+-") -> str:
    """Format `cell` as one printable line of text, with `plus_minus` before each error."""
    if isinstance(cell, str):
        return cell if cell.isprintable() else _escape_controls(cell)
    if cell is None:
        return ""
    if type(cell) is not Template:
        return cell.to_text(plus_minus)
    text = ""
    for part in cell:
        if isinstance(part, str):
            text += part.replace("+-", plus_minus)
        else:
            text += format_cell(part.value, plus_minus)
    return text


def typeset_cell(cell: Cell) -> str:
    """Format `cell` as text with the sign "±"."""
    return format_cell(cell, "±")


class Table(NamedTuple):
    """A title, a header and rows of cells. Any of them may be empty."""

    title: Cell
    header: Sequence[Cell] = ()
    rows: Sequence[Sequence[Cell]] = ()

    def to_text(self) -> str:
        """Render the table as plain text with left-aligned columns."""
        rows = [self.header, *self.rows] if self.header else self.rows
        lines = [[format_cell(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        body = ["  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]  # noqa: B912
        return "\n".join([format_cell(self.title), *body] if self.title else body)

    def to_html(self, format_text: Callable[[Cell], str] = format_cell) -> str:
        """Render the table as HTML, escaping what `format_text` returns for each cell."""

        def format_row(tag: str, cells: Sequence[Cell]) -> str:
            texts = map(escape, map(format_text, cells))
            body = "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts)
            return f"<tr>{body}</tr>"

        caption = f"<p><b>{escape(format_text(self.title))}</b></p>" if self.title else ""
        if not self.rows:
            return caption
        head = format_row("th", self.header) if self.header else ""
        return f"{caption}<table>{head}{''.join(format_row('td', r) for r in self.rows)}</table>"

    def to_markdown(self) -> str:
        """Render the table as a Markdown table or, if it has no header, as a list."""
        rows = [[*map(_format_markdown_cell, row)] for row in (self.header, *self.rows)]
        if self.header:
            body = [f"| {' | '.join(row)} |" for row in rows]
            body.insert(1, "|" + "---|" * len(self.header))
        else:  # An unescaped leading "-", "+" or "1." would start a nested list or a rule.
            body = ["- " + _LIST_MARKER.sub(r"\1\\\2", " ".join(row).strip()) for row in rows[1:]]
        title = format_cell(self.title).translate(_MARKDOWN_ESCAPES)
        return "\n\n".join(filter(None, [title and f"**{title}**", "\n".join(body)]))

    def to_latex(self) -> str:
        """Render the table as a `tabular` environment or, if it has no header, as comments."""
        comments = [[self.title]] if self.header else [[self.title], *self.rows]
        lines = [f"% {text}" for row in comments if (text := " ".join(map(format_cell, row)))]
        if self.header:
            head, *body = (
                " & ".join(map(_format_latex_cell, row)) + r" \\"
                for row in (self.header, *self.rows)
            )
            opening = rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"
            lines += [opening, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"]
        return "\n".join(lines)

    def truncate_rows(self, max_rows: int) -> Table:
        """Keep the first `max_rows` rows, and append a row that counts the omitted ones."""
        if len(self.rows) <= max_rows:
            return self
        footer = [f"... {len(self.rows) - max_rows} more"] + [None] * (len(self.rows[0]) - 1)
        return self._replace(rows=[*self.rows[:max_rows], footer])


def escape_latex(text: str) -> str:
    """Escape the special characters and ligatures of LaTeX in `text`."""
    return re.sub(r"-\{\}(?!-)", "-", text.translate(_LATEX_ESCAPES))


def _escape_controls(text: str) -> str:
    """Replace whitespace by a space, and other unprintable characters by their escape sequences."""
    characters = re.sub(r"\s+", " ", text)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in characters)


def _format_markdown_cell(cell: Cell) -> str:
    text = typeset_cell(cell)
    return text.translate(_MARKDOWN_ESCAPES) if isinstance(cell, str | Template) else text


def _format_latex_cell(cell: Cell) -> str:
    if isinstance(cell, str | Template | None):
        return escape_latex(typeset_cell(cell))
    if isinstance(cell, AsymmetricEstimate):
        formula = cell.to_text(r"\pm", "{{{}}}^{{+{}}}_{{-{}}}")
    else:
        formula = cell.to_text(r"\pm")
    formula = re.sub(r"e([-+]\d+)", lambda match: rf"\times10^{{{int(match[1])}}}", formula)
    return "$" + formula.replace("inf", r"\infty").replace("nan", r"\mathrm{nan}") + "$"


class TableReprMixin:
    """Implements `repr` and the notebook display from `to_tables`."""

    def to_tables(self) -> list[Table]:
        """Return the printed tables."""
        raise NotImplementedError

    def __repr__(self) -> str:
        """Render the tables as plain text."""
        return "\n".join(map(Table.to_text, self.to_tables()))

    def _repr_html_(self) -> str:
        # The CSS classes stop MathJax from typesetting dollar signs in user-defined names.
        body = "".join(map(Table.to_html, self.to_tables()))
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def format_number(value: float, digits: int = 4) -> str:
    """Round `value` to `digits` significant digits, but keep all integer digits below 1e10."""
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e10 else f"{value:.{digits}g}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage without trailing zeros."""
    return f"{100 * fraction:.10g}%"


def format_toys_row(toy_count: int, failed_count: int) -> list[Cell]:
    """Format the table row with the number of toys and of failed toy fits."""
    return ["toys", f"{toy_count}, of which {failed_count} failed"]


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
