"""Pairing the rows of the CSV files of one split: by their IDs, or else by position."""

import re
from collections.abc import Sequence
from itertools import product

import numpy as np

from scnn.data.readers import csv_cells
from scnn.data.readers.csv_cells import fold_column_name
from scnn.data.readers.csv_table import Table
from scnn.errors import DataError

_TEXT_ID_PATTERN = re.compile(r"(.*[\W_])?(file|(file)?name|(file)?path|image|key|uuid|sample|subject|patient)")


def align_tables(tables: Sequence[Table], array_shapes: Sequence[tuple[int, ...]]) -> None:
    """Set each table's `skips_first_row` and `row_order`, so that equal indices refer to the same example.

    Args:
        tables: tables whose columns are loaded, the inputs first.
        array_shapes: the shapes of the split's arrays that are not CSV files.
    """
    has_header = _resolve_first_rows(tables, array_shapes)
    for table, is_header in zip(tables, has_header, strict=True):
        if is_header:
            table.skips_first_row = True
            table.notes.append(f"{table.path.name}: line {table.get_line_number(0)} is read as the header.")
        _check_empty_rows(table)
    for table in tables[1:]:
        if not _align_by_id(tables[0], table):
            _check_same_empty_rows(tables[0], table)


def _guess_first_row_is_header(table: Table) -> bool:
    """Judge a first row that may be a header, such as `0,1,2`, or a word above text labels."""
    first_row, *other_rows = (row.cells for row in table.layout.rows)
    if not table.is_numeric(table.names[0]):
        labels = table.get_values(table.names[0], as_text=True)
        return int((labels == labels[0]).sum()) == 1
    if len(table.names) > 1:
        return first_row not in other_rows
    return not any(cells[0].lstrip("-").isdecimal() for cells in other_rows)


def _resolve_first_rows(tables: Sequence[Table], array_shapes: Sequence[tuple[int, ...]]) -> Sequence[bool]:
    """Decide whether each table's first row is a header. Equal lengths take precedence over each table's guess."""
    choices = []
    for table in tables:
        guess = table.layout.first_row_may_be_header and _guess_first_row_is_header(table)
        choices.append([guess, not guess] if table.layout.first_row_may_be_header else [False])
    for has_header in product(*choices):
        row_counts = {table.row_count - is_header for table, is_header in zip(tables, has_header, strict=True)}
        if len(row_counts) == 1 and all(row_counts & {shape[0], shape[-1]} for shape in array_shapes):
            return has_header
    return [table_choices[0] for table_choices in choices]


def _get_inner_empty_rows(table: Table) -> np.ndarray:
    """Return the empty rows above the last row of data, unless the file has one after every row."""
    empty_rows = table.empty_rows[table.empty_rows[:, 0] < table.row_count]
    is_double_spaced = table.row_count > 2 and len(empty_rows) >= table.row_count - 1
    return empty_rows[:0] if is_double_spaced else empty_rows


def _check_empty_rows(table: Table) -> None:
    empty_rows = _get_inner_empty_rows(table)
    if not len(empty_rows):
        return
    rows_above, line_number = empty_rows[-1]
    if rows_above and len(table.names) == 1 and table.is_numeric(table.names[0]):
        raise _create_missing_row_error(table, empty_rows[empty_rows[:, 0] > 0][0, 1])
    table.notes.append(
        f"{table.path.name}: empty rows are skipped ({len(empty_rows):,}, the last on line {line_number})."
    )


def _create_missing_row_error(table: Table, line_number: int) -> DataError:
    return DataError(
        f"{table.path}: line {line_number} has a missing value. Fill it in, or remove that row from every file."
    )


def _check_same_empty_rows(first: Table, second: Table) -> None:
    """Empty rows that are missing values, and not spacing, would shift the two tables against each other."""
    tables = (first, second)
    empty_rows = [_get_inner_empty_rows(table) for table in tables]
    if np.array_equal(empty_rows[0][:, 0], empty_rows[1][:, 0]):
        return
    lengths = {table.row_count - table.skips_first_row for table in tables}
    if len(lengths) > 1 or all(map(len, empty_rows)) or len(first.empty_rows) == len(second.empty_rows):
        index = 0 if len(empty_rows[0]) else 1
        raise _create_missing_row_error(tables[index], empty_rows[index][0, 1])


def is_text_id_column(table: Table, name: str) -> bool:
    """Return whether a column is named as an ID or a file, and starts with distinct strings."""
    cells = table.get_first_cells(name)
    return not table.is_numeric(name) and _has_id_name(name) and len(set(cells)) == len(cells)


def _has_id_name(name: str) -> bool:
    patterns = (csv_cells.ID_NAME_PATTERN, csv_cells.COUNTER_NAME_PATTERN, _TEXT_ID_PATTERN)
    return any(pattern.fullmatch(fold_column_name(name)) for pattern in patterns)


def _list_id_columns(table: Table) -> list[str]:
    """Return the columns that are named as IDs and start with distinct values. pandas's unnamed index comes last."""
    names = []
    for name in filter(_has_id_name, table.names):
        cells = table.get_first_cells(name)
        is_fractional = table.is_numeric(name) and any(re.search(r"[.,]\d*[1-9]\d*$", cell) for cell in cells)
        if all(cells) and len(set(cells)) == len(cells) and not is_fractional:
            names.append(name)
    return sorted(names, key=lambda name: not name)


def _align_by_id(reference: Table, table: Table) -> bool:
    """Reorder `table` to the IDs of `reference`. Return False if their rows have to be paired by position."""
    reference_names, names = _list_id_columns(reference), _list_id_columns(table)
    pairs = [(a, b) for a, b in product(reference_names, names) if fold_column_name(a) == fold_column_name(b)]
    if not pairs and len(reference_names) == len(names) == 1:
        pairs = [(reference_names[0], names[0])]
    if not pairs:
        return False
    reference_name, name = pairs[0]
    as_text = not (reference.is_numeric(reference_name) and table.is_numeric(name))
    expected_ids, ids = reference.get_values(reference_name, as_text), table.get_values(name, as_text)
    if np.array_equal(expected_ids, ids):
        return True

    expected_order, order = np.argsort(expected_ids), np.argsort(ids)
    sorted_ids = ids[order]
    is_permutation = (
        np.array_equal(expected_ids[expected_order], sorted_ids) and (sorted_ids[1:] != sorted_ids[:-1]).all()
    )
    is_shared_name = bool(name) and fold_column_name(name) == fold_column_name(reference_name)
    if is_permutation and is_shared_name:
        table.row_order = np.empty_like(order)
        table.row_order[expected_order] = order
        table.notes.append(f"{table.path.name}: rows are reordered to match column {name!r} of {reference.path.name}.")
        return True
    if not is_permutation and not is_shared_name:  # unrelated row counters
        return False
    if len(ids) != len(expected_ids):
        difference = f"{len(expected_ids):,} and {len(ids):,} rows"
    else:
        index = int(np.argmax(expected_ids != ids))
        difference = f"{expected_ids[index]} and {ids[index]} on line {table.get_line_number(index)}"
    raise DataError(
        f"Expected the same IDs in column {reference_name!r} of {reference.path} and column {name!r} of {table.path}. "
        f"Received: {difference}. To pair rows by ID, give both columns the same name and the same distinct values. "
        "To pair them by position, remove the columns."
    )
