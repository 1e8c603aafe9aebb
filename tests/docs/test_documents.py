"""Runs every Python block of the README and the manual, and every example script.

A page's blocks run from top to bottom, in one namespace and an empty directory. A directive on the
line before a block changes that:

    <!-- needs: data -->     the entries of $HEPMODELS_DATA are linked into the working directory;
                             if it is unset, the page is skipped from this block on
    <!-- needs: cluster -->  the block is only compiled
    <!-- output -->          this text block is exactly what the Python block before it prints
    <!-- output: random -->  the same for a Monte Carlo result, whose digits depend on the platform:
                             the words must be equal, and the numbers agree to 5% or to 0.02
"""

import re
import runpy
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.references import get_data_path

ROOT = Path(__file__).parents[2]
PAGES = [
    path
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if "```python" in path.read_text(encoding="utf-8")
]
SCRIPTS = sorted((ROOT / "examples").glob("*.py"))

FENCE = re.compile(
    r"^(?: *<!-- (?P<directive>needs: \w+|output(?:: \w+)?) -->\n+)?"
    r"(?P<indent> *)```(?P<language>\w*)[^\n]*\n(?P<text>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)


NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?(?<!,)")
DIRECTIVES = (None, "needs: data", "needs: cluster", "output", "output: random")


class Block(NamedTuple):
    directive: str | None
    language: str
    text: str
    line: int


def parse_blocks(page):
    return [
        Block(
            match["directive"],
            match["language"],
            re.sub(f"(?m)^{match['indent']}", "", match["text"]),
            page.count("\n", 0, match.start("text")),
        )
        for match in FENCE.finditer(page)
    ]


def split_words_and_numbers(text):
    numbers = [float(number.replace(",", "")) for number in NUMBER.findall(text)]
    return NUMBER.sub("#", text).split(), numbers


def run_page(path, capsys):
    namespace, output = {"__name__": "__main__"}, ""
    for block in parse_blocks(path.read_text(encoding="utf-8")):
        assert block.directive in DIRECTIVES, block.directive
        if block.directive == "output":
            assert output.strip() == block.text.strip(), f"{path.name}, line {block.line}"
        elif block.directive == "output: random":
            words, numbers = split_words_and_numbers(output)
            expected_words, expected_numbers = split_words_and_numbers(block.text)
            assert words == expected_words, f"{path.name}, line {block.line}"
            assert numbers == pytest.approx(expected_numbers, rel=0.05, abs=0.02)
        elif block.language == "python":
            # The blank lines make a traceback point to the line in the page.
            code = compile("\n" * block.line + block.text, path, "exec")
            if block.directive == "needs: data":
                link_data()
            if block.directive != "needs: cluster":
                exec(code, namespace)
                output = capsys.readouterr().out


def link_data():
    for entry in get_data_path().iterdir():
        if not Path(entry.name).exists():
            Path(entry.name).symlink_to(entry)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_page_runs(path, capsys):
    run_page(path, capsys)


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.name)
def test_example_runs(path, monkeypatch, capsys):
    if "HEPMODELS_DATA" in path.read_text(encoding="utf-8"):
        get_data_path()
    monkeypatch.setattr(sys, "argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out or any(Path().iterdir()), "the script has no output"


@pytest.mark.parametrize(
    ("page", "error"),
    [
        ("```python\nx = 0\n```\ntext\n- item\n  ```python\n  1 / x\n  ```\n", ZeroDivisionError),
        ("<!-- needs: cluster -->\n```python\nnot python at all\n```\n", SyntaxError),
        ("```python\nprint(1)\n```\n<!-- output -->\n```text\n2\n```\n", AssertionError),
        ("```python\nprint(1)\n```\n<!-- output: random -->\n```text\n1.1\n```\n", AssertionError),
        ("```python\nprint(1)\n```\n<!-- output: random -->\n```text\nZ 1\n```\n", AssertionError),
        ("<!-- needs: luck -->\n```python\nx = 1\n```\n", AssertionError),
    ],
)
def test_an_invalid_page_fails(page, error, capsys):
    Path("page.md").write_text(page)
    with pytest.raises(error):
        run_page(Path("page.md"), capsys)
