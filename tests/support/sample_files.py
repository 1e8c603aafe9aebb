"""The example files, and helpers for the tests of file readers."""

from pathlib import Path

import hepmodels as hm

EXAMPLES = Path(__file__).parents[2] / "examples" / "files"


def load_text(directory, name, text, **options):
    (directory / name).write_text(text, encoding="utf-8")
    return hm.load(directory / name, **options)


def edit_example(name, old, new):
    """Return the text of the example file `name`, with the first `old` replaced by `new`."""
    text = (EXAMPLES / name).read_text()
    assert old in text
    return text.replace(old, new, 1)


def to_pyhf_order(model, pyhf_model, values):
    by_name = dict(zip(model.parameters, values, strict=True))
    return [
        by_name[name]
        for base_name in pyhf_model.config.par_order
        for name in model.names_of(base_name)
    ]
