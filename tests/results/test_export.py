"""Export of result tables to pandas, Markdown, LaTeX and CSV."""

import csv
import html
import re
import shutil
import subprocess

import markdown
import pytest

import hepmodels as hm
from hepmodels.results.grid import Grid, GridRow

NAMES = ["<b>t</b> & *w*", "$x_1$ | 50% #2", r"[a](b) \input{c} ^~ --", "total", "=W+- jets"]


@pytest.fixture(scope="module")
def model():
    samples = [hm.Sample(name, [10, 20], [hm.NormSys(name, up=1.1, down=0.9)]) for name in NAMES]
    signal = hm.Sample("signal", [3e-5, 5], [hm.NormFactor("mu")])
    return hm.Model(hm.Channel(NAMES[1], [51, 110], [*samples, signal]))


def test_yields_to_pandas(model):
    frame = (
        hm.yields(model, prefit=True, per_bin=True).to_pandas().set_index(["bin", "kind", "sample"])
    )
    assert frame.loc[1, "sample", "total"].events == 20
    assert frame.loc[1, "total", "total"].events == 105
    assert frame.loc[1, "background", "total background"].error == pytest.approx(20**0.5)
    assert frame.loc[0, "observed", "observed"].events == 51
    assert set(frame.channel) == {NAMES[1]}


def test_comparison_to_pandas(model):
    comparison = hm.compare(model, ["cls-asymptotic", "profile"])
    frame = comparison.to_pandas().set_index("method")
    assert frame.observed["profile"] == comparison["profile"].observed
    assert frame.loc["cls-asymptotic", "expected_-2"] == comparison["cls-asymptotic"].expected[-2]
    assert frame.loc["cls-asymptotic", "expected"] == comparison["cls-asymptotic"].expected[0]
    assert "| cls-asymptotic |" in comparison.to_markdown()
    assert r"\begin{tabular}" in comparison.to_latex()


@pytest.mark.parametrize("diagnostic", [hm.pulls, hm.correlations, hm.impacts, hm.breakdown])
def test_every_table_exports(model, diagnostic):
    result = diagnostic(model)
    assert len(result.to_pandas()) >= 4
    assert "<b>t" not in result.to_markdown() + result.to_latex() + result._repr_html_()


def test_names_are_escaped_in_markdown(model):
    page = markdown.markdown(hm.yields(model).to_markdown(), extensions=["tables"])
    cells = re.findall(r"<t[dh]>(.*)</t[dh]>", page)
    assert not any("<" in cell for cell in cells)
    assert set(NAMES) <= set(map(html.unescape, cells))


def test_names_are_escaped_in_latex(model):
    latex = hm.yields(model, prefit=True, per_bin=True).to_latex()
    assert r"\$x\_1\$ \textbar{} 50\% \#2 & $10.0 \pm 1.0$ & $20.0 \pm 2.0$ \\" in latex
    assert (
        r"{[}a{]}(b) \textbackslash{}input\{c\} \textasciicircum{}\textasciitilde{} -{}-" in latex
    )
    assert r"$3\times10^{-5}$" in latex
    assert "=W+- jets &" in latex


def test_asymmetric_errors_use_math_mode_in_latex():
    """With 0 events on a background of 3, -2 ln L increases as 2 mu."""
    assert "mu & ${0}^{+0.5}_{-0}$" in hm.pulls(hm.Counting(observed=0, background=3)).to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_without_packages(model, tmp_path):
    results = [hm.yields(model), hm.impacts(model), hm.compare(model, ["cls-asymptotic"])]
    body = "\n".join(result.to_latex() for result in results)
    source = f"\\documentclass{{article}}\\begin{{document}}\n{body}\\end{{document}}\n"
    (tmp_path / "tables.tex").write_text(source)
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "tables.tex"]
    assert subprocess.run(command, cwd=tmp_path, timeout=60).returncode == 0


def make_grid(name):
    """Make a grid with `name` as a point's name, a label, a label's key, a failure and a note."""
    rows = GridRow(name, {name: name}, {"z": 1.5}), GridRow(name, {}, {}, failure=name)
    return Grid(method="rstar", question="significance", rows=rows, notes=(name,))


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\r", "\n\n", "\t", "\f", "\x85", "\u2028"])
def test_a_line_break_in_a_name_is_a_space(separator):
    actual, expected = make_grid(f"low{separator}mass"), make_grid("low mass")
    for export in (repr, Grid.to_markdown, Grid.to_latex, Grid._repr_html_):
        assert export(actual) == export(expected)


def test_control_characters_are_escaped():
    actual, expected = make_grid("a\x1b[2J\0\u202e"), make_grid(r"a\x1b[2J\x00\u202e")
    for export in (repr, Grid.to_markdown, Grid.to_latex, Grid._repr_html_):
        assert export(actual) == export(expected)


@pytest.mark.parametrize("name", ["a\n| b", "1. bin", "- a", "+ a", "---", "    a", "a\\|b", "# a"])
def test_a_name_is_one_markdown_cell_or_list_item(name):
    page = markdown.markdown(make_grid(name).to_markdown(), extensions=["tables"])
    expected = " ".join(name.split())
    cells = [html.unescape(cell) for cell in re.findall(r"<td>(.*)</td>", page)]
    assert cells == [expected, expected, "1.5", expected, "", ""]
    item = re.search(r"<li>\s*(?:<p>)?(.*?)</", page, re.DOTALL)[1]
    assert html.unescape(item).split() == name.split() * 2


@pytest.mark.parametrize("name", ["a\nb", "a\rb", "a\r\nb", 'a,"b"'])
def test_a_name_is_one_csv_cell(name, tmp_path):
    hm.save(make_grid(name), path := tmp_path / "grid.csv")
    with path.open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["name", name, "z", "failure"],
            [name, name, "1.5", ""],
            [name, "", "", name],
        ]
