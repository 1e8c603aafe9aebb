"""CSV input, and the indexing and export of results, using the stored format 1 results."""

import csv
import re
from pathlib import Path

import pytest

import hepmodels as hm

RESULTS_DIRECTORY = Path(__file__).parent / "format_1" / "results"


def load_saved_result(kind):
    return hm.load_result(RESULTS_DIRECTORY / f"{kind}.json")


@pytest.mark.parametrize(
    "kind",
    ["Breakdown", "Comparison", "Impacts", "PriorSensitivity", "Pulls", "PValueFunction", "Yields"],
)
def test_indexing_by_name(kind):
    result = load_saved_result(kind)
    assert len(result) == len([result[name] for name in result]) > 0
    name = next(iter(result))
    assert (name in result, f"{name}x" in result) == (True, False)
    with pytest.raises(hm.ModelError, match=re.escape(f"did you mean '{name}'")):
        result[f"{name}x"]


def test_indexing_a_rejected_prior_raises_with_the_cause():
    model = hm.Counting(observed=20, background=1)
    table = hm.prior_sensitivity(model, {"flat": "flat", "narrow": hm.Uniform(0, 2)})
    with pytest.raises(hm.MethodError, match="narrow: the upper bound 2"):
        table["narrow"]
    assert [row["prior"] for row in table.records()] == ["flat", "narrow"]


def test_a_comparison_names_its_null_value():
    table = hm.compare(hm.Counting(9, 3), "exact", question="significance", null=2)
    assert repr(table).startswith("Significance over mu = 2\n")


def test_a_grid_iterates_over_its_columns():
    grid = load_saved_result("Grid")
    assert list(grid) == list(grid.to_pandas())


@pytest.mark.parametrize(
    ("kind", "column", "get_values"),
    [
        ("Coverage", "coverage", lambda result: result.coverage),
        ("MassScan", "expected_-1", lambda result: result.expected[-1]),
        ("MassScan", "observed", lambda result: result.limits),
        ("PriorSensitivity", "observed", lambda result: [result[x].observed for x in result]),
        ("ProfileScan", "delta_twice_nll", lambda result: result.scan.observed),
        ("PValueFunction", "rstar", lambda result: result["rstar"]),
    ],
)
def test_csv_export_keeps_full_precision(kind, column, get_values, tmp_path):
    hm.save(result := load_saved_result(kind), path := tmp_path / "table.csv")
    rows = csv.DictReader(path.read_text().splitlines())
    assert [float(row[column]) for row in rows] == list(get_values(result))
    assert r"\begin{tabular}" in result.to_latex()


def load_table(directory, text):
    (path := directory / "table.csv").write_text(text, encoding="utf-8")
    return {point.name: point.model for point in hm.load_grid(path)}


def format_experiment(delimiter, cells):
    header = ["observed", "background", "background_error", "signal"]
    return f"{delimiter.join(header)}\n{delimiter.join(cells.split())}\n"


@pytest.mark.parametrize("delimiter", ["\t", ";"])
@pytest.mark.parametrize("mark", [".", ","])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1.250 1.200 35 100", "line 2: 'observed': '1.250' is ambiguous; write 1250 if"),
        ("980 1.020 35 100", "line 2: 'background': '1.020' is ambiguous"),
        ("980 990 35 \N{MINUS SIGN}1.100", "line 2: 'signal': '.1.100' is ambiguous"),
        ("1.250.000 1.200 35 100", "line 2: 'observed'"),
    ],
)
def test_possible_thousands_separator_is_rejected(delimiter, mark, cells, message, tmp_path):
    with pytest.raises(hm.ModelError, match=message):
        load_table(tmp_path, format_experiment(delimiter, cells.replace(".", mark)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_experiment(";", "1,250 1,200 35,5 100"), "'observed': '1,250'.*1250 .*1,2500"),
        (format_experiment("\t", "1.250 1.200 35 100.5"), "'observed': '1.250' is ambiguous"),
        ("observed,background,signal\n2.480,2.400,50\n", "'observed': '2.480' is ambiguous"),
        ("n_on,n_off,tau\n12.345,900,0.5\n", "'n_on': '12.345' is ambiguous"),
        ("n_on,n_off,tau\n170,1.040,10.5\n", "'n_off': '1.040' is ambiguous"),
    ],
)
def test_count_with_three_decimals_is_rejected_despite_a_known_mark(text, message, tmp_path):
    with pytest.raises(hm.ModelError, match=f"line 2: {message}"):
        load_table(tmp_path, text)


@pytest.mark.parametrize("count", ["0.125", "1.2500", "1.25", "1250.125"])
def test_unambiguous_fractional_count_is_read(count, tmp_path):
    expected = {"1": hm.Counting(float(count), 2.125)}
    assert load_table(tmp_path, f"observed,background\n{count},2.125\n") == expected


@pytest.mark.parametrize(
    ("delimiter", "cells", "background_error"),
    [
        (",", "3 1.125 1 2", 1),
        ("\t", "3 1.125 0.125 2", 0.125),
        ("\t", "3 1,1250 1 2", 1),
        (";", "3 1,125 0,5 2", 0.5),
        (";", "3 1.125 1.5 2", 1.5),
    ],
)
def test_unambiguous_decimals_are_read(delimiter, cells, background_error, tmp_path):
    expected = hm.Counting(3, 1.125, background_error=background_error, signal=2)
    assert load_table(tmp_path, format_experiment(delimiter, cells)) == {"1": expected}


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ('a,1,2,"A\nb,3,4,B\nc,5,6,C\n', 2),
        ('a,1,2,"A\nb,3,4,B"\nc,5,6,C\n', 2),
        ('a,1,2,"A\nb,3,4,B\nc,5,6,"C"\n', 2),
        ('a,1,2,"A\nb,3,4"\nc,5,6,C\n', 2),
        ('"a, b",1,2,"A\nb,3,4"\nc,5,6,C\n', 2),
        ('a,1,2,"A\rb,3,4"\rc,5,6,C\r', 2),
        ('a,1,2,A\n"b,3,4,B\n"c",5,6,C\n', 3),
        ('a,1,2,A\n"# comment\nb,3,4,B"\n', 3),
        ('a,1,2,"A\nA"\nb,3,4,"B', 4),
        pytest.param('a,1,2,"A\n' + "b,3,4,B\n" * 20_000, 2, id="over the field size limit"),
    ],
)
def test_unclosed_quote_is_rejected_with_its_line_number(delimiter, rows, line, tmp_path):
    text = f"name,observed,background,note\n{rows}".replace(",", delimiter)
    with pytest.raises(hm.ModelError, match=rf"line {line}\b.* unclosed quote"):
        load_table(tmp_path, text)


def test_unclosed_quote_above_the_header_is_rejected_with_its_line_number(tmp_path):
    with pytest.raises(hm.ModelError, match="line 1 has an unclosed quote"):
        load_table(tmp_path, '"Title\nobserved,background\n1,2\n')


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_closed_quotes_are_read(delimiter, tmp_path):
    text = '"name","observed","background",note\n"a\nb" ,1,2,"x, y\nz"\n5" pipe,3,4,"""B"""'
    expected = {"a\nb": hm.Counting(1, 2), '5" pipe': hm.Counting(3, 4)}
    assert load_table(tmp_path, text.replace(",", delimiter)) == expected


@pytest.mark.parametrize("note", ["ee, mm, em, tt\nsee note", "runs\n2024", "1, 2, 3, 4\nA"])
def test_multiline_cell_without_a_data_row_is_read(note, tmp_path):
    text = f'observed,background,note\n1,2,"{note}"\n3,4,B\n'
    assert load_table(tmp_path, text) == {"1": hm.Counting(1, 2), "2": hm.Counting(3, 4)}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("SR;top;0;1,250;900\n", "line 2: 'sum_w': '1,250' is ambiguous"),
        ('SR;"top;0;5;5\nSR;"top";1;6;6\n', "line 2 has an unclosed quote"),
    ],
)
def test_histogram_tables_have_the_same_checks(rows, message, tmp_path):
    (tmp_path / "h.csv").write_text(f"channel;process;bin;sum_w;sum_ww\n{rows}")
    (path := tmp_path / "m.toml").write_text(
        'model = "Binned"\nobserved = [1]\nsignal = [1]\n'
        'background = { file = "h.csv", histogram = "SR:top" }'
    )
    with pytest.raises(hm.ModelError, match=message):
        hm.load(path)
