"""For any corrupted file, a reader returns a model or raises ModelError."""

import contextlib
import random
import re

import pytest

import hepmodels as hm
from tests.support.sample_files import EXAMPLES

FORMULAS = """
a extArg 3 [0,9]
f rateParam SR fakes (TMath::Exp(-@0)*@1^2/max(@2,0.5)) a,k_top,g
g rateParam CR fakes sqrt(@0)+1 a
k_top param 1 0.2
* autoMCStats 5
"""
SHAPES = """
shapes * * h.csv $PROCESS $PROCESS:$SYSTEMATIC
bin A
observation 7
bin A A
process s b
process 0 1
rate 3 -1
x shape - 0.5
y shape? 1.1 0.9/1.2
A autoMCStats 5 0 1
"""
HISTOGRAMS = "process,systematic,bin,w,ww\n" + "".join(
    f"{labels},{index},{value},{value}\n"
    for labels, values in {
        "data_obs,nominal": (3, 4),
        "s,nominal": (1, 2),
        "b,nominal": (9, 2),
        "b,xUp": (8, 4),
        "b,xDown": (9, 1),
    }.items()
    for index, value in enumerate(values)
)
TOKENS = """
0 -1 - * / 1/0 1e99 1e-320 1e999 nan inf @0 @9 ( ) [ ] [1,0] , = $MASS ^ ** # é \\ ' " {} [] [[]]
true null lnU gmN shape rateParam param group bin rate r k_top "x" -0.5
"""
INVALID_TOKENS = [*TOKENS.split(), "", "\n", "\0", "9" * 400, "(" * 300, "{ a = 1 }", '{"a": 1}']
TEXTS = {
    "card.txt": (EXAMPLES / "datacard.txt").read_text().replace("kmax 4", "kmax *") + FORMULAS,
    "shapes.txt": SHAPES,
    "h.csv": HISTOGRAMS,
    **{
        name: (EXAMPLES / name).read_text()
        for name in ("search.toml", "binned.toml", "workspace.json", "patchset.json")
    },
}
LOADERS = {
    "h.csv": lambda directory: hm.load(directory / "shapes.txt"),
    "workspace.json": lambda directory: hm.load(directory / "workspace.json", poi="k_top"),
    "patchset.json": lambda d: hm.load(d / "workspace.json", d / "patchset.json", point="m300"),
}


def corrupt_text(text, rng):
    for _ in range(rng.choice([1, 1, 2, 3])):
        pattern = rng.choice([r"\S+", r"[\w.]+", r".", r".*\n", r"\[[^\[\]]*\]|\"[^\"]*\"|\d+"])
        if matches := list(re.finditer(pattern, text)):
            match = rng.choice(matches)
            replacement = rng.choice(
                [
                    rng.choice(INVALID_TOKENS),
                    rng.choice(INVALID_TOKENS),
                    rng.choice(matches)[0],
                    match[0] * 2,
                ]
            )
            text = text[: match.start()] + replacement + text[match.end() :]
    return text


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("trial_count", [400, pytest.param(5_000, marks=pytest.mark.study)])
def test_corrupted_files_raise_only_model_errors(name, trial_count, tmp_path):
    for file_name, text in TEXTS.items():
        (tmp_path / file_name).write_text(text)
    load_model = LOADERS.get(name, lambda directory: hm.load(directory / name))
    assert isinstance(load_model(tmp_path), hm.Model)
    for seed in range(trial_count):
        (tmp_path / name).write_text(
            corrupt_text(TEXTS[name], random.Random(seed)), encoding="utf-8"
        )
        with contextlib.suppress(hm.ModelError):
            assert isinstance(load_model(tmp_path), hm.Model)
