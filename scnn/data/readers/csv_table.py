"""Reading the columns of a CSV file, in chunks, with pandas's parser."""

import csv
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from scnn.data.lazy_array import check_memory_limit
from scnn.data.readers import csv_cells, csv_layout
from scnn.errors import DataError

_CELLS_PER_CHUNK = 2**20
_MAX_ROWS_PER_CHUNK = 2**15
_FOOTER_PATTERN = re.compile(r"((grand |sub)?total|sum|mean|average):?", re.IGNORECASE)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DataError(f"{path} has text in an unknown encoding. Save it as UTF-8.") from error
    except csv.Error as error:
        raise DataError(f"{path} is not a CSV file: {error}.") from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error


class Table:
    """A CSV file whose columns are loaded on request.

    Args:
        known_names: column names that the caller expects, which help to find the header.

    Attributes:
        names: the distinct name of each column. Without a header, the names are positions: "0", "1" and so on.
        ignored_names: the columns that `notes` reports as ignored.
        row_count: the number of rows that are not empty. It and `empty_rows` are set when columns are loaded.
        empty_rows: for each empty row, the number of rows of data above it, and its line number.
        skips_first_row: whether `get_values` omits the first row, which has turned out to be a header.
        row_order: the order in which `get_values` returns the rows, if it is not that of the file.
    """

    def __init__(self, path: Path, known_names: Sequence[str] = ()) -> None:
        self.path = path
        with _translate_errors(path):
            self.layout = csv_layout.detect_layout(path, known_names)
        self.has_header = self.layout.header is not None
        self.names = _make_names_unique(self.layout.header or map(str, range(len(self.layout.is_numeric))))
        self.notes = list(self.layout.notes)
        self.ignored_names: set[str] = set()
        self.row_count = 0
        self.empty_rows = np.empty((0, 2), int)
        self.skips_first_row = False
        self.row_order: np.ndarray | None = None
        self._indices = {name: index for index, name in enumerate(self.names)}
        self._names_by_folded_name: dict[str, list[str]] = {}
        for name in self.names:
            self._names_by_folded_name.setdefault(csv_cells.fold_column_name(name), []).append(name)
        self._columns: dict[tuple[str, bool], np.ndarray] = {}

    def find_column(self, key: str) -> str | None:
        """Return the name that equals `key`, or else the only one that differs from it just in case."""
        if key in self._indices:
            return key
        matches = self._names_by_folded_name.get(csv_cells.fold_column_name(key), [])
        return matches[0] if len(matches) == 1 else None

    def is_numeric(self, name: str) -> bool:
        return self.layout.is_numeric[self._indices[name]]

    def get_first_cells(self, name: str) -> list[str]:
        """Return the cells of a column in the first rows, which are known without loading it."""
        return [row.cells[self._indices[name]] for row in self.layout.rows]

    def get_line_number(self, row_index: int) -> int:
        empty_count = int(np.searchsorted(self.empty_rows[:, 0], row_index, side="right"))
        return self.layout.skipped_line_count + row_index + empty_count + 1

    def get_values(self, name: str, as_text: bool = False) -> np.ndarray:
        """Return a column as strings, or as float64 or complex128 numbers."""
        self.load_columns([(name, as_text)])
        values = self._columns[name, as_text][int(self.skips_first_row) :]
        return values if self.row_order is None else values[self.row_order]

    def load_columns(self, requests: Iterable[tuple[str, bool]]) -> None:
        """Load columns in one pass over the file. Each request is a name, and whether to read it as text."""
        missing = [request for request in dict.fromkeys(requests) if request not in self._columns]
        if not missing:
            return
        row_bytes = max(1, min(len(self.layout.delimiter.join(row.cells)) for row in self.layout.rows[-3:]) + 1)
        check_memory_limit(8 * len(missing) * self.path.stat().st_size // row_bytes, self.path)
        builders = {request: _TextBuilder() if request[1] else _NumberBuilder() for request in missing}
        with _translate_errors(self.path):
            for cells, line_numbers in self._iterate_chunks():
                for (name, _), builder in builders.items():
                    column = cells[:, self._indices[name]]
                    invalid_index = builder.append_cells(column, self.layout.has_decimal_commas)
                    if invalid_index is not None:
                        raise self._create_cell_error(name, column[invalid_index], line_numbers[invalid_index])
        for request in missing:
            self._columns[request] = builders.pop(request).build_array()

    def _create_cell_error(self, name: str, cell: str, line_number: int) -> DataError:
        location = f"{self.path}: line {line_number}"
        if not cell.strip() or csv_cells.is_missing_value(cell.strip()):
            return DataError(f"{location} has a missing value in column {name!r}. Received: {cell!r}.")
        example = "1234,5, as the file has decimal commas" if self.layout.has_decimal_commas else "1234.5"
        return DataError(
            f"{location} has {cell!r} in column {name!r}. Expected a finite number without thousands separators or "
            f"units, such as {example}."
        )

    def _iterate_chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the cells of the rows that are not empty, as `(rows, columns)` strings, and their line numbers."""
        import pandas as pd

        column_count = len(self.names)
        field_count = len(self.layout.rows[0].cells) + 1  # The spare field shows rows that are too long.
        first_line = self.layout.skipped_line_count + 1
        row_count, empty_rows, last_row = 0, [self.empty_rows[:0]], None
        with (
            self.path.open(encoding=self.layout.encoding) as file,
            warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning),
        ):
            for _ in range(self.layout.skipped_line_count):
                file.readline()
            try:
                for frame in pd.read_csv(
                    file,
                    sep=r"\s+" if self.layout.delimiter == " " else self.layout.delimiter,
                    names=range(field_count),
                    index_col=False,
                    dtype=object,
                    na_filter=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    low_memory=False,
                    chunksize=min(_MAX_ROWS_PER_CHUNK, 1 + _CELLS_PER_CHUNK // field_count),
                ):
                    cells, line_numbers = frame.to_numpy(), frame.index.to_numpy() + first_line
                    is_filled = cells != ""
                    if is_filled[:, column_count:].any():
                        raise self._create_length_error(line_numbers[is_filled[:, column_count:].any(axis=1)][0])
                    is_data = is_filled.any(axis=1)
                    rows_above = row_count + np.cumsum(is_data)
                    empty_rows.append(np.stack([rows_above[~is_data], line_numbers[~is_data]], axis=1))
                    row_count = int(rows_above[-1])
                    if is_data.any():
                        last_row = cells[is_data][-1], line_numbers[is_data][-1]
                        yield cells[is_data], line_numbers[is_data]
            except pd.errors.ParserError as error:
                if match := re.search(r"fields in line (\d+)", str(error)):
                    raise self._create_length_error(int(match[1]) + first_line - 1) from error
                raise DataError(f"{self.path} is not a valid CSV file: {error}") from error
        self.row_count, self.empty_rows = row_count, np.concatenate(empty_rows)
        if last_row is not None:
            self._check_footer(*last_row)

    def _create_length_error(self, line_number: int) -> DataError:
        return DataError(f"{self.path}: line {line_number} has more than the {len(self.names)} columns of the table.")

    def _check_footer(self, cells: np.ndarray, line_number: int) -> None:
        first_cell = cells[0].strip()
        is_total = len(self.names) > 1 and _FOOTER_PATTERN.fullmatch(first_cell)
        is_label = self.get_first_cells(self.names[0]).count(first_cell) > 1
        if first_cell.startswith("```") or (is_total and not is_label):
            raise DataError(f"{self.path}: line {line_number} is a footer ({first_cell!r}), and not data. Remove it.")


def _make_names_unique(names: Iterable[str]) -> list[str]:
    """Rename the repeats of `a` to `a.1`, `a.2` and so on, as pandas does."""
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        unique_names.append(f"{name}.{counts[name]}" if counts[name] else name)
        counts[name] += 1
    return unique_names


class _NumberBuilder:
    """Accumulates a numeric column in a growing buffer, so that it is never in memory twice."""

    def __init__(self) -> None:
        self.buffer = bytearray()
        self.dtype: type = float

    def append_cells(self, cells: np.ndarray, has_decimal_commas: bool) -> int | None:
        """Append the values, or return the index of the first cell that is not a finite number."""
        try:
            values = None if has_decimal_commas else cells.astype(float)
        except ValueError:
            values = None
        if values is None:
            numbers = [csv_cells.parse_number(cell, has_decimal_commas) for cell in cells]
            if None in numbers:
                return numbers.index(None)
            values = np.array(numbers, complex)
            values = values if values.imag.any() else values.real
        if not np.isfinite(values).all():
            return int(np.argmin(np.isfinite(values)))
        if np.iscomplexobj(values) and self.dtype is float:
            self.buffer, self.dtype = bytearray(self.build_array().astype(complex).data), complex
        self.buffer += values.astype(self.dtype).tobytes()
        return None

    def build_array(self) -> np.ndarray:
        return np.frombuffer(self.buffer, self.dtype)


class _TextBuilder:
    """Accumulates a column of text, without surrounding whitespace and in Unicode's composed form."""

    def __init__(self) -> None:
        self.chunks: list[tuple[np.ndarray, np.ndarray]] = []

    def append_cells(self, cells: np.ndarray, has_decimal_commas: bool) -> int | None:
        """Append the values, or return the index of the first empty cell."""
        import pandas as pd

        codes, distinct_cells = pd.factorize(cells)
        texts = [unicodedata.normalize("NFC", cell.strip()) for cell in distinct_cells]
        if "" in texts:
            return int(np.argmax(codes == texts.index("")))
        self.chunks.append((np.array(texts), codes.astype(np.min_scalar_type(len(texts)))))
        return None

    def build_array(self) -> np.ndarray:
        dtype = max((texts.dtype for texts, _ in self.chunks), key=lambda dtype: dtype.itemsize)
        values = np.empty(sum(len(codes) for _, codes in self.chunks), dtype)
        start = 0
        for texts, codes in self.chunks:
            values[start : start + len(codes)] = texts[codes]
            start += len(codes)
        return values
