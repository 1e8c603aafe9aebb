"""Runs the examples in the package's docstrings, each in an empty namespace and directory."""

import contextlib
import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROMPT = re.compile(r"^ *>>> ", re.MULTILINE)
EXAMPLE_COUNTS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): count
    for path in sorted((ROOT / "hepmodels").rglob("*.py"))
    if (count := len(PROMPT.findall(path.read_text(encoding="utf-8"))))
}


@pytest.mark.parametrize("module_name", EXAMPLE_COUNTS)
def test_doctests_pass(module_name, tmp_path):
    runner, report = doctest.DocTestRunner(verbose=False), []
    for test in doctest.DocTestFinder().find(importlib.import_module(module_name), globs={}):
        directory = tmp_path / test.name
        directory.mkdir()
        with contextlib.chdir(directory):
            runner.run(test, out=report.append)
    assert runner.failures == 0, "".join(report)
    assert runner.skips == 0
    assert runner.tries == EXAMPLE_COUNTS[module_name], "doctest did not find every example"
