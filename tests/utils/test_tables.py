"""Each type of cell in each output format."""

import math

import pytest

from hepmodels.utils.tables import AsymmetricEstimate, Estimate, Number, Range, Table, format_cell

NAME = "1 +- 2"
CELLS = [
    (None, "", "", ""),
    (Number(3e-5), "3e-05", "3e-05", r"$3\times10^{-5}$"),
    (Number(123456.7), "123457", "123457", "$123457$"),
    (Number(0.5, "+.2f"), "+0.50", "+0.50", "$+0.50$"),
    (Number(math.nan), "nan", "nan", r"$\mathrm{nan}$"),
    (Estimate(1.2345, 0.12), "1.23 +- 0.12", "1.23 ± 0.12", r"$1.23 \pm 0.12$"),
    (Estimate(2, math.inf), "2 +- inf", "2 ± inf", r"$2 \pm \infty$"),
    (AsymmetricEstimate(1, 0.5, 0.25), "1 +0.5 -0.25", "1 +0.5 -0.25", "${1}^{+0.5}_{-0.25}$"),
    (Range(Number(0), Number(math.inf)), "[0, inf]", "[0, inf]", r"$[0, \infty]$"),
    (t"+-1 sigma", "+-1 sigma", "±1 sigma", r"$\pm$1 sigma"),
    (t"{NAME}: {Estimate(9, 10)}", "1 +- 2: 9 +- 10", "1 +- 2: 9 ± 10", r"1 +- 2: 9 $\pm$ 10"),
    ("inf", "inf", "inf", "inf"),
    ("1e+05", "1e+05", "1e+05", "1e+05"),
    ("1 +- 2", "1 +- 2", "1 +- 2", "1 +- 2"),
    ("[1, 2]", "[1, 2]", r"\[1, 2\]", "{[}1, 2{]}"),
]


@pytest.mark.parametrize(("cell", "text", "markdown", "latex"), CELLS)
def test_cell_renders_by_its_type(cell, text, markdown, latex):
    table = Table("", ["x"], [[cell]])
    assert table.to_text().split("\n")[1] == f"  {text}"
    assert f">{text}</td>" in table.to_html()
    assert table.to_markdown().splitlines()[2] == f"| {markdown} |"
    assert table.to_latex().splitlines()[4] == rf"{latex} \\"


def test_name_in_a_template_is_escaped():
    name = "<b>\n$"
    table = Table(t"on {name}", [t"of {name}"], [[None]])
    assert format_cell(table.title) == "on <b> $"
    assert "<b> $" not in table.to_html() + table.to_markdown()
    assert r"of \textless{}b\textgreater{} \$" in table.to_latex()
