"""A CSV table with one counting experiment in each row."""

from collections.abc import Collection

from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.formats.csv_tables import Row, normalize_column_name, parse_csv_table
from hepmodels.formats.grid_points import Point
from hepmodels.formats.toml.constructors import build_predefined_model

COUNT_COLUMNS = ("observed", "n_on", "n_off")
NUMERIC_COLUMNS = (
    *COUNT_COLUMNS,
    *("background", "background_error", "signal", "signal_error", "tau", "alpha", "error"),
)
LABEL_COLUMNS = (
    "mass",
    "id",
    "label",
    "description",
    "comment",
    "comments",
    "note",
    "notes",
    "remarks",
)
_TOTAL_ROW_NAMES = ("total", "totals", "grand total", "sum")


def read_experiments(text: str, labels: Collection[str] = ()) -> list[Point]:
    """Parse rows of arguments of `Counting`, or of `OnOff` if a row has an "n_on".

    The column "name" names a row, "model" can select `PoissonNormal`, and `labels` are copied as
    strings. Any other column is an error, as it may be a misspelt uncertainty.
    """
    table = parse_csv_table(
        text,
        lambda columns: "observed" in columns or "n_on" in columns,
        "a column 'observed' or 'n_on'",
        lambda _: NUMERIC_COLUMNS,
    )
    label_columns = [*LABEL_COLUMNS, *map(normalize_column_name, labels)]
    for column in table.columns:
        if column not in (known := ("name", "model", *NUMERIC_COLUMNS, *label_columns)):
            raise ModelError(
                f"{build_name_error('column', column, known)} "
                f"(to copy it to the results: --label {column}, or labels=[{column!r}])"
            )
    points: list[Point] = []
    for row, numbers in zip(table.rows, table.parse_numbers(COUNT_COLUMNS), strict=True):
        with error_context(f"line {row.line_number}"):
            _check_row_name(row, "name" in table.columns)
            # A cell that was left empty by mistake must not silently take its default.
            optional = ["signal", *["background_error", "signal_error"] * ("observed" in numbers)]
            for column in optional:
                if column in table.columns and column not in numbers:
                    raise ModelError(f"{column!r} is empty; write a number (0 for no error)")
            model_name = row.cells.get("model", "OnOff" if "n_on" in numbers else "Counting")
            model = build_predefined_model(model_name, numbers)
        row_labels = {key: row.cells.get(key, "") for key in table.columns if key in label_columns}
        points.append(Point(row.cells.get("name", str(len(points) + 1)), model, row_labels))
    return points


def _check_row_name(row: Row, is_required: bool) -> None:
    """Reject a missing name, and a row of totals, in which the errors are added linearly."""
    for column in ("name", "id", "label", "mass"):
        if (text := row.cells.get(column, "")).lower().rstrip(":") in _TOTAL_ROW_NAMES:
            raise ModelError(
                f"{text!r} looks like the sum of other rows; delete it or, if it is an experiment, "
                "give it another name"
            )
    if is_required and "name" not in row.cells:
        raise ModelError("'name' is empty")
