"""Choosing the columns of a CSV file that form the inputs or the targets, and joining them into an array."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from scnn.data.readers import csv_alignment, csv_cells
from scnn.data.readers.csv_cells import fold_column_name
from scnn.data.readers.csv_table import Table
from scnn.data.readers.names import fold_name, format_names
from scnn.data.readers.specs import ColumnSpec
from scnn.errors import DataError

_UINT8_CENTER = 127.5


def load_file(path: Path) -> np.ndarray:
    """Read a CSV file on its own, as inputs if it has numbers and otherwise as labels."""
    table = Table(path)
    columns = select_input_columns(table) if any(table.layout.is_numeric) else select_target_columns(table)
    load_columns(table, [columns])
    csv_alignment.align_tables([table], [])
    return build_array(table, columns)


def _create_spec(table: Table, names: Sequence[str], allows_suffix: bool = False) -> ColumnSpec:
    """Return the spec of these columns, in which each I and Q pair is one channel."""
    pairs = dict(csv_cells.find_iq_pairs(list(names), allows_suffix))
    imag_names = set(pairs.values())
    channels = tuple((name, pairs[name]) if name in pairs else (name,) for name in names if name not in imag_names)
    return ColumnSpec(channels, 0 if table.has_header else len(table.names))


def _create_label_spec(table: Table, name: str) -> ColumnSpec:
    return replace(_create_spec(table, [name]), is_text=not table.is_numeric(name))


def _is_index_column(table: Table, name: str) -> bool:
    """Return whether a column identifies the rows or is their time axis. Its name and its values must both say so."""
    folded_name = fold_column_name(name)
    is_id = csv_cells.ID_NAME_PATTERN.fullmatch(folded_name)
    is_counter = csv_cells.COUNTER_NAME_PATTERN.fullmatch(folded_name)
    time_match = csv_cells.TIME_NAME_PATTERN.fullmatch(folded_name)
    if not (is_id or is_counter or time_match) or not table.is_numeric(name):
        return False
    values = table.get_values(name)
    if np.iscomplexobj(values):
        return False
    if time_match:
        step = (values[-1] - values[0]) / max(1, len(values) - 1)
        differences = np.diff(values)
        if time_match[1] != "t" and (differences > 0).all():
            return True
        return bool(step > 0 and 0.5 * step < differences.min() and differences.max() < 1.5 * step)
    if (values % 1).any():
        return False
    if folded_name == "" or folded_name.startswith("unnamed"):  # pandas's index, which may have repeats
        return True
    differences = np.diff(np.sort(values))
    return bool((differences > 0).all() if is_id else (differences == 1).all())


def _is_row_counter(table: Table, name: str) -> bool:
    cells = table.get_first_cells(name)
    return len(cells) > 2 and any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def _list_candidates(table: Table, excluded: Sequence[str]) -> list[str]:
    """Return the columns other than `excluded`, and other than those that have neither a name nor values."""
    excluded_names = {table.find_column(key) for key in excluded}
    return [name for name in table.names if name not in excluded_names and (name or any(table.get_first_cells(name)))]


def _report_ignored(table: Table, reason: str, names: Sequence[str]) -> None:
    if names:
        table.ignored_names.update(names)
        table.notes.append(f"{table.path.name}: {reason} are ignored: {format_names(map(repr, names))}.")


def _check_not_decimal_commas(table: Table) -> None:
    """Without a header, `0,5` may be one number or two."""
    if (
        table.has_header
        or table.layout.first_row_may_be_header
        or table.layout.delimiter != ","
        or len(table.names) != 2
    ):
        return
    lines = [",".join(row.cells[:2]) for row in table.layout.rows]
    if not all(re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", line) for line in lines):
        return
    fractions = table.get_first_cells("1")
    is_binary = set(lines) <= {"0,0", "0,1", "1,0", "1,1"}
    # Decimals end in 0 only in a format with a fixed number of digits.
    is_second_column = len(set(map(len, fractions))) > 1 and any(re.fullmatch(r"[1-9]\d*0", cell) for cell in fractions)
    if not is_binary and not is_second_column:
        raise DataError(
            f"{table.path}: line {table.layout.rows[0].line_number} ({lines[0]}) may be two columns, or one number "
            "with a decimal comma. Add a header that names both columns, or use decimal points."
        )


def _has_numbers(table: Table, name: str) -> bool:
    """A column with some numbers counts, so that its other cells are reported and it is not dropped."""
    cells = table.get_first_cells(name)
    if table.is_numeric(name):
        return True
    values = [cell for cell in cells if cell and not csv_cells.is_missing_value(cell)]
    number_count = sum(csv_cells.is_numeric(cell) or csv_cells.is_boolean(cell) for cell in values)
    return 4 * number_count > len(values)


def _drop_index_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Return `names` without the index columns. If all are such, one is kept as the data: a time, if possible."""
    index_names = [name for name in names if _is_index_column(table, name)]
    if len(index_names) == len(names):
        time_names = [name for name in names if csv_cells.TIME_NAME_PATTERN.fullmatch(fold_column_name(name))]
        index_names.remove((time_names or names)[-1])
    _report_ignored(table, "index columns", index_names)
    return [name for name in names if name not in index_names]


def _check_all_paired(table: Table, columns: ColumnSpec, keyword: str) -> ColumnSpec:
    unpaired_names = [channel[0] for channel in columns.channels if len(channel) == 1]
    if unpaired_names and len(unpaired_names) < len(columns.channels):
        raise DataError(
            f"{table.path} has columns for I and Q, and also {format_names(map(repr, unpaired_names))}. "
            f"Select the columns to read with `{keyword}`."
        )
    return columns


def select_input_columns(table: Table, excluded: Sequence[str] = (), iq: bool = False) -> ColumnSpec:
    """Select every numeric column that is not an index."""
    if not iq and not excluded:
        _check_not_decimal_commas(table)
    candidates = _list_candidates(table, excluded)
    pairs = csv_cells.find_iq_pairs(candidates, allows_suffix=iq)
    paired_names = {name for pair in pairs if any(map(table.is_numeric, pair)) for name in pair}
    numeric_names = [name for name in candidates if name in paired_names or _has_numbers(table, name)]
    if not numeric_names:
        line_number, cells = table.layout.rows[0]
        raise DataError(
            f"Expected numeric input columns in {table.path}. "
            f"Received on line {line_number}: {', '.join(cells[: len(table.names)])[:80]}"
        )
    _report_ignored(table, "columns without numbers", sorted(set(candidates) - set(numeric_names)))
    table.load_columns((name, False) for name in numeric_names)
    columns = _create_spec(table, _drop_index_columns(table, numeric_names), allows_suffix=iq)
    return _check_all_paired(table, columns, "input_key")


def select_target_columns(table: Table, excluded: Sequence[str] = (), iq: bool = False) -> ColumnSpec:
    """Select the column that is named as the labels, or the only one of text, or all numeric columns."""
    if not iq and not excluded:
        _check_not_decimal_commas(table)
    names = _list_candidates(table, excluded)
    paired_names = {name for pair in csv_cells.find_iq_pairs(names, allows_suffix=iq) for name in pair}
    names = [name for name in names if name in paired_names or any(table.get_first_cells(name))]
    if not names:
        raise DataError(f"{table.path} has no column of targets.")
    label_names = [name for name in names if csv_cells.LABEL_NAME_PATTERN.fullmatch(fold_column_name(name))]
    # Beside other numbers, `y` and `output` may be one of several values to regress on.
    if len(label_names) == 1 and fold_column_name(label_names[0]) not in ("y", "output"):
        _report_ignored(table, "other columns", [name for name in names if name not in label_names])
        return _create_label_spec(table, label_names[0])

    id_names = [
        name
        for name in names[:-1]
        if csv_alignment.is_text_id_column(table, name) or (name not in label_names and _is_row_counter(table, name))
    ]
    _report_ignored(table, "index columns", id_names)
    names = _drop_index_columns(table, [name for name in names if name not in id_names])
    if len(names) == 1:
        return _create_label_spec(table, names[0])
    numeric_names = [name for name in names if table.is_numeric(name) or name in paired_names]
    text_names = sorted(set(names) - set(numeric_names))
    if len(label_names) == 1 and set(numeric_names) <= set(label_names):
        _report_ignored(table, "other columns", [name for name in names if name not in label_names])
        return _create_label_spec(table, label_names[0])
    columns = _create_spec(table, numeric_names, allows_suffix=iq)
    has_pairs = any(len(channel) == 2 for channel in columns.channels)
    are_coordinates = set(map(fold_column_name, names)) <= {"x", "y", "z"}
    if not has_pairs and (text_names or (label_names and not are_coordinates)):
        raise DataError(
            f"Several columns of {table.path} could be the targets: {format_names(map(repr, names))}. "
            "Select them with `target_key`."
        )
    _report_ignored(table, "columns without numbers", text_names)
    return _check_all_paired(table, columns, "target_key")


def select_named_columns(
    table: Table, keys: Sequence[str], keyword: str = "group_key", excluded: Sequence[str] = ()
) -> ColumnSpec:
    """Select the columns that the argument `keyword` names. `excluded` are the columns that have other roles."""
    names = []
    for key in keys:
        name = table.find_column(key)
        if name is None:
            raise DataError(
                f"Expected `{keyword}` to name columns of {table.path}: {format_names(table.names, 20)}. "
                f"Received: {key!r}."
            )
        names.append(name)
    if keyword == "input_key" and (shared_names := set(names) & set(map(table.find_column, excluded))):
        raise DataError(f"`input_key` includes {format_names(sorted(shared_names))}, which holds targets or groups.")
    if len(names) == 1 and keyword != "input_key":
        return _create_label_spec(table, names[0])
    return _create_spec(table, names, allows_suffix=True)


def match_columns(
    table: Table, saved: ColumnSpec, role: str, excluded: Sequence[str], is_strict: bool = False
) -> ColumnSpec:
    """Find the columns of the training data in `table`: by name, or by position if either file has no header.

    Args:
        role: `"x"` or `"y"`.
        is_strict: whether the names must match, because the table also holds other data.
    """
    names = {name: table.find_column(name) for name in saved.names}
    if table.has_header:
        is_comparable = not saved.column_count or all(name.isdecimal() for name in table.names if name)
    else:
        is_comparable = saved.column_count == len(table.names) or (not saved.column_count and all(names.values()))
    if is_comparable and None not in names.values():
        return replace(saved, channels=tuple(tuple(str(names[name]) for name in pair) for pair in saved.channels))

    missing_names = format_names(repr(name) for name, match in names.items() if match is None)
    error = DataError(
        f"Expected the columns of the training data in {table.path}: {format_names(saved.names)}. "
        f"Received: {format_names(table.names) if table.has_header else f'{len(table.names)} columns without names'}."
        + (f" Missing: {missing_names}." if table.has_header and missing_names else "")
    )
    both_have_names = table.has_header and not saved.column_count
    if is_strict or (both_have_names and len(saved.channels) > 1):
        raise error
    select_columns = select_input_columns if role == "x" else select_target_columns
    inferred = select_columns(table, excluded, len(saved.names) > 1)
    if len(inferred.names) != len(saved.names):
        if len(inferred.channels) == len(saved.channels) and not saved.offset:  # complex cells in place of I and Q
            return inferred
        raise error
    if len(saved.names) > 1 or both_have_names:
        table.notes.append(
            f"{table.path.name}: the columns {format_names(inferred.names)} are read as the training data's "
            f"{format_names(saved.names)}."
        )
    remaining_names = iter(inferred.names)
    channels = tuple(tuple(next(remaining_names) for _ in channel) for channel in saved.channels)
    return replace(saved, channels=channels, is_text=saved.is_text or inferred.is_text)


def infer_iq_offset(table: Table, columns: ColumnSpec, iq: bool) -> ColumnSpec:
    """Center I and Q if they are the output of an unsigned 8-bit converter."""
    channels = columns.channels
    if iq and len(columns.names) == 2:
        channels = (tuple(columns.names),)
    if any(len(channel) != 2 for channel in channels):
        return columns
    table.load_columns((name, False) for name in columns.names)
    means = []
    for values in map(table.get_values, columns.names):
        if np.iscomplexobj(values) or values.min() < 0 or values.max() > 255 or (values % 1).any():
            return columns
        means.append(values.mean())
    if max(abs(np.mean(means[component::2]) - _UINT8_CENTER) for component in (0, 1)) > 32:
        return columns
    table.notes.append(f"{table.path.name}: I and Q are unsigned 8-bit values, so {_UINT8_CENTER} is subtracted.")
    return replace(columns, channels=channels, offset=_UINT8_CENTER)


def load_columns(table: Table, specs: Iterable[ColumnSpec]) -> None:
    """Load the columns of `specs` in one pass, and add a note for the other columns."""
    requests = [(name, spec.is_text) for spec in specs for name in spec.names]
    table.load_columns(requests)
    _report_ignored(table, "other columns", _list_candidates(table, [*table.ignored_names, *dict(requests)]))


def build_array(table: Table, columns: ColumnSpec) -> np.ndarray:
    """Return text labels as `(rows,)`, and numbers as `(rows, channels)`."""
    if columns.is_text:
        labels = table.get_values(columns.names[0], as_text=True)
        _check_label_spellings(table, labels)
        return labels
    is_complex = any(len(pair) == 2 or np.iscomplexobj(table.get_values(pair[0])) for pair in columns.channels)
    components = []
    for channel in columns.channels:
        values = table.get_values(channel[0])
        components.append(values.real)
        if is_complex:
            components.append(table.get_values(channel[1]).real if len(channel) == 2 else values.imag)
    dtype = np.dtype(np.float32 if columns.offset or _fits_float32(components, len(columns.channels)) else np.float64)
    if len(components) == 1:
        return components[0].astype(dtype, copy=False)[:, None]
    array = np.stack(components, axis=1, dtype=dtype)
    array -= columns.offset
    return array.view(np.result_type(dtype, np.complex64)) if is_complex else array


def _fits_float32(components: Sequence[np.ndarray], channel_count: int) -> bool:
    """Return whether the values are fractions of at most nine digits, as a float32 array is written to text."""
    row_count = len(components[0])
    positions = range(0, row_count * len(components), max(1, row_count * channel_count // 500))
    sample = [float(components[position % len(components)][position // len(components)]) for position in positions]
    if all(value.is_integer() for value in sample) or any(float(f"{value:.9g}") != value for value in sample):
        return False
    return bool(1e-25 < max(max(values.max(), -values.min()) for values in components) < 1e25)


def _check_label_spellings(table: Table, labels: np.ndarray) -> None:
    """Report labels that differ only in case, character width or a final period."""
    counts: Counter[str] = Counter()
    for start in range(0, len(labels), 2**15):
        counts.update(labels[start : start + 2**15].tolist())
    spellings: dict[str, str] = {}
    for label, count in counts.most_common():
        usual_label = spellings.setdefault(fold_name(label).rstrip("."), label)
        if usual_label == label or len(label) == 1:  # Single letters in both cases are usually distinct classes.
            continue
        if count == 1 < counts[usual_label]:
            raise DataError(
                f"{table.path} has the label {label!r} once, and {usual_label!r} {counts[usual_label]:,} times. "
                "Use one spelling for each class."
            )
        table.notes.append(f"{table.path.name}: the labels {usual_label!r} and {label!r} are different classes.")
