"""Tables as Markdown, plain text, LaTeX and CSV. The first row is the header."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from scnn.training.records import Record

type Rows = Sequence[Sequence[object]]

PROVENANCE_COLUMNS = ("commit", "backend", "device")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def escape_markdown(text: str) -> str:
    """Return a user's text as one line of literal Markdown."""
    return re.sub(r"[\\`*_{}\[\]<>()#!|~&$:@]", r"\\\g<0>", " ".join(text.split()))


def format_markdown(rows: Rows, caption: str, text_columns: int = 1) -> str:
    """Return a table whose first `text_columns` are left-aligned. The caller escapes any user's text."""
    header, *body = ("| " + " | ".join(map(str, row)) + " |" for row in rows)
    alignments = ["---" if index < text_columns else "--:" for index in range(len(rows[0]))]
    return "\n".join([caption, "", header, f"|{'|'.join(alignments)}|", *body, ""])


def format_plain_text(rows: Rows, caption: str, text_columns: int = 1) -> str:
    """Return a table padded with spaces, whose first `text_columns` are left-aligned."""
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = list(map(str, column))
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if index < text_columns else cell.rjust(width) for cell in cells])
    return "\n".join([caption, "", *("  ".join(row).rstrip() for row in zip(*columns, strict=True)), ""])


def format_latex(rows: Rows, caption: str, label: str) -> str:
    """Return a `table` environment that fits the text width of a plain article."""
    header, *body = (" & ".join(map(str, row)) + r" \\" for row in rows)
    lines = [
        r"\begin{table}",
        r"\centering\scriptsize\setlength{\tabcolsep}{1.8pt}",
        r"\begin{tabular}{l" + "r" * (len(rows[0]) - 1) + "}",
        r"\hline",
        header,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}",
        rf"\caption{{{caption}}}",
        rf"\label{{{label}}}",
        r"\end{table}",
        "",
    ]
    return "\n".join(lines).replace("%", r"\%").replace("±", r"$\pm$")


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def escape_formula(text: str) -> str:
    """Return `text` as a CSV field that a spreadsheet does not evaluate."""
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text


def get_provenance(record: Record) -> list[str]:
    """Return the CSV fields of `PROVENANCE_COLUMNS`. They are escaped, because records come from other people."""
    return [escape_formula(str(record.get(key) or "")) for key in PROVENANCE_COLUMNS]
