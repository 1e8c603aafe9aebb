"""Notes are strings with a code, in results, copies and saved files."""

import copy
import pickle

import pytest

import hepmodels as hm
from hepmodels.api.methods import CALCULATORS, METHODS
from hepmodels.results.notes import Note, join_notes

DEFICIT = hm.Counting(observed=0, background=9)
ON_OFF = hm.OnOff(4, 0, tau=2)
TWINS = hm.Model(
    hm.Channel("SR", [110, 100], [hm.Sample(n, [50, 50], [hm.NormFactor(n)]) for n in ("mu", "k")])
)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_copy_keeps_the_code(clone):
    note = clone(Note("empty_set", "the limit is empty"))
    assert (note.code, note, repr(note)) == ("empty_set", "the limit is empty", repr(str(note)))


def test_join_notes_selects_by_code():
    assert join_notes([Note("a", "b"), Note("b", "x"), Note("c", "y")], "b", "c") == "x; y"


def test_code_names_the_condition():
    assert [note.code for note in hm.upper_limit(DEFICIT, "classical").notes] == ["empty_set"]
    assert "undetermined_parameters" in [note.code for note in hm.fit(TWINS).notes]


def test_to_dict_holds_plain_strings():
    saved = hm.upper_limit(DEFICIT, "classical").to_dict()
    assert [type(note) for note in saved["notes"]] == [str]
    assert saved["note_codes"] == ["empty_set"]


@pytest.mark.parametrize("question", ["limit", "interval", "significance"])
def test_every_note_of_every_method_has_a_code(question):
    names = CALCULATORS if question == "significance" else METHODS
    methods = [name for name in names if "toys" not in name and "mcmc" not in name]
    comparisons = [hm.compare(model, methods, question=question) for model in (DEFICIT, ON_OFF)]
    notes = [
        note for comparison in comparisons for name in comparison for note in comparison[name].notes
    ]
    assert notes
    assert [note for note in notes if not getattr(note, "code", "")] == []
