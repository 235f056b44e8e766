"""Classifying and parsing the cells of a CSV file."""

import re

from scnn.data.readers.names import fold_name

LABEL_NAME_PATTERN = re.compile(r"y|(label|class|target|output|category)(e?s)?")
"""This and the next three patterns match names after `fold_column_name`."""
ID_NAME_PATTERN = re.compile(r"|unnamed.*|index|idx|row|(.*[\W_])?id|(row|sample)[\W_]*(id|index|no|number)")
COUNTER_NAME_PATTERN = re.compile(r"(n|no|nr|sample)\.?")
TIME_NAME_PATTERN = re.compile(r"(t|time|timestamp)([\W_]+([mμunp]?s|sec(onds?)?|min(utes?)?|h(ours?)?|utc)\W*)?")

DECIMAL_COMMA_PATTERN = re.compile(r"[-+\u2212]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][-+]?\d+)?")
"""It excludes 1,234, in which the comma may separate thousands."""

_THOUSANDS_POINT_PATTERN = re.compile(r"[-+\u2212]?[1-9]\d{0,2}\.\d{3}")
_FORMATTED_NUMBER_PATTERN = re.compile(r"(?!\d+\.\d+\.\d{4})\W*\d[\d.,'\s]*(\W*|\s\D{1,4})")
_MISSING_VALUE_PATTERN = re.compile(r"#?n/?a|nan|null|\?|#[a-z/0]+[!?]", re.IGNORECASE)
_BOOLEANS = {"true": 1.0, "false": 0.0}


def clean_column_name(cell: str) -> str:
    """Remove the comment marker that `numpy.savetxt` and MATLAB put before a header."""
    return re.sub(r"^(#+|%+\s)\s*", "", cell).strip()


def fold_column_name(cell: str) -> str:
    return fold_name(clean_column_name(cell))


def parse_number(cell: str, has_decimal_commas: bool = False) -> complex | None:
    """Return the value of a real, complex or boolean cell, or `None` if it is anything else or ambiguous."""
    cell = cell.strip()
    if has_decimal_commas:
        if "." in cell and _THOUSANDS_POINT_PATTERN.fullmatch(cell):
            return None
        cell = cell.replace(",", ".")
    if "_" in cell:
        return None
    try:
        return float(cell)
    except ValueError:
        cell = cell.replace("\u2212", "-")
    if re.search(r"[\d.]\s*[ij]\)?$", cell):  # such as (1+2j) or 1 + 2i
        cell = re.sub(r"\s*([-+])\s*", r"\1", cell).replace("+-", "-")
        cell = re.sub(r"\s*i(?=\)?$)", "j", cell)
    elif cell.startswith("(") or not re.search(r"\d", cell):  # An accountant's (3.5) is negative.
        return _BOOLEANS.get(cell.lower())
    try:
        return complex(cell)
    except ValueError:
        return None


def is_boolean(cell: str) -> bool:
    return cell.lower() in _BOOLEANS


def is_numeric(cell: str) -> bool:
    """Return whether a cell is a number in any notation, including those that `parse_number` rejects."""
    if is_boolean(cell):
        return False
    return parse_number(cell.replace(",", ".")) is not None or bool(_FORMATTED_NUMBER_PATTERN.fullmatch(cell))


def is_missing_value(cell: str) -> bool:
    return bool(_MISSING_VALUE_PATTERN.fullmatch(cell))


def find_iq_pairs(column_names: list[str], allows_suffix: bool = False) -> list[tuple[str, str]]:
    """Return the columns that are named as I and Q: `re0, im0`, and with `allows_suffix` also `in_I, in_Q`."""
    component = r"(?:(?P<real>i|re|real|in.?phase)|q|im|imag|imaginary|quadrature)"
    patterns = [rf"{component}(?![a-z])(?P<stem>.*)"]
    if allows_suffix:
        patterns.append(rf"(?P<stem>.*[^a-z]){component}")
    real_names: dict[str, str] = {}
    imag_names: dict[str, str] = {}
    for name in column_names:
        matches = (re.fullmatch(pattern, fold_column_name(name)) for pattern in patterns)
        if match := next(filter(None, matches), None):
            names_by_stem = real_names if match["real"] else imag_names
            names_by_stem[match["stem"]] = name
    return [(name, imag_names[stem]) for stem, name in real_names.items() if stem in imag_names]
