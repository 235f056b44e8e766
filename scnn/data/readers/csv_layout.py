"""Finding the encoding, the delimiter, the header and the first row of data from the start of a CSV file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from scnn.data.readers import csv_cells
from scnn.data.readers.csv_cells import fold_column_name, is_numeric
from scnn.errors import DataError

_HEAD_LINE_COUNT = 120
_ENCODING_SAMPLE_BYTES = 2**20
_ENCODINGS = {"utf_16": "utf_16", "utf_8": "utf_8_sig", "cp1252": "cp1252"}
"""The supported encodings, in order of preference, and the codec for each."""
_TYPICAL_NAME_PATTERN = re.compile(
    f"id|index|{csv_cells.LABEL_NAME_PATTERN.pattern}|{csv_cells.TIME_NAME_PATTERN.pattern}"
)
_UNIT_PATTERN = re.compile(
    r"|-+|[(\[].*[)\]]|.*[/°%].*|a\.u\.|dB\w*|[pnuµμmckMG]?(s|V|A|W|Hz|m|g|Pa|K|Ω|[oO]hms?)"
    r"|(?i:sec(onds?)?|min|volts?|amps?|deg(rees?)?|rad|counts?|lsb)"
)


class Row(NamedTuple):
    """A row that is not empty, and the number of its last line, counted from 1."""

    line_number: int
    cells: list[str]


class Layout(NamedTuple):
    """The structure of a CSV file.

    Attributes:
        delimiter: a space stands for any run of whitespace.
        header: the column names, or `None` if the file has none.
        skipped_line_count: the number of lines above the data.
        rows: the first rows of data.
        is_numeric: whether each column holds numbers.
        first_row_may_be_header: whether `rows[0]` could equally be column names, such as pandas's `0,1,2`.
    """

    encoding: str
    delimiter: str
    has_decimal_commas: bool
    header: list[str] | None
    skipped_line_count: int
    rows: list[Row]
    is_numeric: list[bool]
    first_row_may_be_header: bool
    notes: list[str]


def _detect_encoding(path: Path) -> str:
    with path.open("rb") as file:
        sample = file.read(_ENCODING_SAMPLE_BYTES)
        if file.read(1):  # End the sample at a character boundary, in UTF-8 and in UTF-16.
            while len(sample) > 2 and sample[-1] > 127:
                sample = sample[:-2]
    matches = charset_normalizer.from_bytes(sample, threshold=1, cp_isolation=list(_ENCODINGS))
    valid_encodings = {encoding for match in matches for encoding in match.could_be_from_charset}
    for name, codec in _ENCODINGS.items():
        if name in valid_encodings:
            return codec
    raise DataError(f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252.")


def _detect_delimiter(lines: Sequence[str]) -> str:
    """Judge from the later lines, which are data and not titles."""
    lines = [re.sub('"[^"]*"', "text", line) for line in lines if re.search(r"\w", line)]
    lines = lines[len(lines) // 2 :]
    for delimiter in "\t;|,":
        if 2 * sum(delimiter in line for line in lines) > len(lines):
            return delimiter
    word_lists = [line.split() for line in lines]
    spaced_count = sum(len(words) > 1 and None not in map(csv_cells.parse_number, words) for words in word_lists)
    return " " if 2 * spaced_count > len(lines) else ","


def _split_rows(lines: Sequence[str], delimiter: str) -> list[Row]:
    """Return the rows that are not empty, padded to a common number of cells."""
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    column_count = max((len(row.cells) for row in rows), default=0)
    return [Row(line, cells + [""] * (column_count - len(cells))) for line, cells in rows if any(cells)]


def _count_cells(row: Row) -> int:
    """Return the number of cells up to the last that is not empty."""
    return max(index for index, cell in enumerate(row.cells) if cell) + 1


def detect_layout(path: Path, known_names: Sequence[str] = ()) -> Layout:
    """`known_names` are column names that the caller expects. They identify the header in doubtful cases."""
    encoding = _detect_encoding(path)
    with path.open(encoding=encoding) as file:
        lines = [line.lstrip("\ufeff") for line in islice(file, _HEAD_LINE_COUNT)]
    delimiter = _detect_delimiter(lines)
    rows = _split_rows(lines, delimiter)
    if not rows:
        raise DataError(f"{path} is empty.")
    later_rows = rows[len(rows) // 2 :]
    numeric_columns = []
    for index in range(len(rows[0].cells)):
        cells = [row.cells[index] for row in later_rows]
        cells = [cell for cell in cells if cell and not csv_cells.is_missing_value(cell)]
        if 2 * sum(map(is_numeric, cells)) > len(cells):
            numeric_columns.append(index)

    folded_names = {fold_column_name(name) for name in known_names if name and not is_numeric(name)}
    if numeric_columns:
        header_index, start = _find_numeric_data(rows, numeric_columns, folded_names)
    else:
        header_index, start = _find_text_data(rows, folded_names)
    if start == len(rows):
        raise DataError(f"{path} has a header, but no rows of data.")

    data_rows = rows[start:]
    column_count = Counter(map(_count_cells, data_rows)).most_common(1)[0][0]
    header = None
    if header_index is not None:
        name_count = _count_cells(rows[header_index])
        if name_count == 1 and column_count == 2 and delimiter == "," and " " not in rows[header_index].cells[0]:
            raise DataError(f"{path} names one column, but its rows have two. If those are decimal commas, use points.")
        row_names = [row.cells[0] for row in data_rows]
        if 1 < name_count == column_count - 1 and row_names == [str(index + 1) for index in range(len(row_names))]:
            # R's write.table gives the column of row numbers no header cell.
            header = ["", *map(csv_cells.clean_column_name, rows[header_index].cells[:name_count])]
        elif name_count >= column_count:
            column_count = name_count
            header = [csv_cells.clean_column_name(cell) for cell in rows[header_index].cells[:column_count]]

    notes = []
    skipped_lines = [row.line_number for index, row in enumerate(rows[:start]) if not header or index != header_index]
    if skipped_lines:
        listed = ", ".join(map(str, skipped_lines[:8])) + (", ..." if len(skipped_lines) > 8 else "")
        notes.append(f"{path.name}: lines above the data are skipped as titles or units: {listed}.")
    first_cells = data_rows[0].cells[:column_count]
    is_numbered = first_cells == [str(index) for index in range(column_count)]
    numeric_set = set(numeric_columns)
    numeric_cells = (row.cells[index] for row in data_rows for index in numeric_columns)
    return Layout(
        encoding,
        delimiter,
        any(map(csv_cells.DECIMAL_COMMA_PATTERN.fullmatch, numeric_cells)),
        header,
        rows[start - 1].line_number if start else 0,
        data_rows,
        [index in numeric_set for index in range(column_count)],
        header is None and len(data_rows) > 1 and (is_numbered or (column_count == 1 and not numeric_columns)),
        notes,
    )


def _has_known_name(rows: Sequence[Row], index: int, known_names: set[str], min_length: int = 1) -> bool:
    """Return whether `rows[index]` has a cell that is a known or typical column name, and that no later row repeats.

    A typical name counts only if it has at least `min_length` characters.
    """
    for column, cell in enumerate(rows[index].cells):
        name = fold_column_name(cell)
        is_typical = len(name) >= min_length and _TYPICAL_NAME_PATTERN.fullmatch(name)
        if (is_typical or name in known_names) and all(row.cells[column] != cell for row in rows[index + 1 :]):
            return True
    return bool(csv_cells.find_iq_pairs(rows[index].cells))


def _find_numeric_data(
    rows: Sequence[Row], numeric_columns: Sequence[int], known_names: set[str]
) -> tuple[int | None, int]:
    """Return the indices in `rows` of the header, if there is one, and of the first row of data."""

    def count_numbers(row: Row) -> int:
        return sum(is_numeric(row.cells[column]) for column in numeric_columns)

    # Metadata above a header that names I and Q may consist of numbers.
    iq_headers = (i for i, row in enumerate(rows[:-1]) if not count_numbers(row) and csv_cells.find_iq_pairs(row.cells))
    first = next(iq_headers, 0)
    start = next((i for i in range(first, len(rows)) if count_numbers(rows[i]) == len(numeric_columns)), None)
    if start is None:
        start = next(index for index, row in enumerate(rows) if count_numbers(row))
    if len(numeric_columns) < _count_cells(rows[start]) and _has_known_name(rows, start, known_names, min_length=2):
        is_below_header = start > 0 and _has_known_name(rows, start - 1, known_names)
        if not is_below_header:  # numbers as names, such as 400,410,420,label
            return start, start + 1

    # Rows with missing values may precede the first complete row.
    while start > 0 and not _has_known_name(rows, start - 1, known_names):
        cells = rows[start - 1].cells[: _count_cells(rows[start - 1])]
        is_pandas_header = start == 1 and cells == ["", *map(str, range(len(cells) - 1))]
        is_data = count_numbers(rows[start - 1]) or csv_cells.is_missing_value(cells[-1])
        if is_pandas_header or not is_data:
            break
        start -= 1
    if start == 0:
        return None, 0
    if start > 1 and _is_units_row(rows, start - 1, known_names):
        return start - 2, start
    return start - 1, start


def _is_units_row(rows: Sequence[Row], index: int, known_names: set[str]) -> bool:
    """Return whether `rows[index]` holds the units of the names above it, and is not the header below a title."""
    column_count = _count_cells(rows[index + 1])
    if not all(rows[index - 1].cells[1:column_count]):
        return False
    if _has_known_name(rows, index, known_names):
        return False
    unit_count = sum(bool(_UNIT_PATTERN.fullmatch(cell)) for cell in rows[index].cells[:column_count])
    return _has_known_name(rows, index - 1, known_names) or 2 * unit_count > column_count


def _find_text_data(rows: Sequence[Row], known_names: set[str]) -> tuple[int | None, int]:
    """As `_find_numeric_data`, for a table without numbers."""
    column_count = _count_cells(rows[-1]) if len(rows) < 3 else _count_cells(rows[len(rows) // 2])
    for index, row in enumerate(rows[:12]):
        if any(later.cells == row.cells for later in rows[index + 1 :]):  # Only rows of data recur.
            break
        min_length = 1 if index == 0 else 2  # Below the first row, a single letter is more likely a label.
        if _count_cells(row) >= column_count and _has_known_name(rows, index, known_names, min_length):
            return index, index + 1
    start = 0
    while start + 1 < len(rows) and (_count_cells(rows[start]) < column_count or rows[start].cells[0].startswith("# ")):
        start += 1
    repeats_a_cell = any(
        row.cells[column] == rows[start].cells[column] for row in rows[start + 1 :] for column in range(column_count)
    )
    return (start, start + 1) if column_count > 1 and not repeats_a_cell else (None, start)
