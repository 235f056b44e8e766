"""Markdown tables of results."""

from collections.abc import Iterable, Mapping

type Row = dict[str, object]


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if value < 10 else f"{value:.1f}"
    return "" if value is None else str(value)


def _print_line(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_table(title: str, rows: Iterable[Mapping[str, object]]) -> None:
    """Print each row as soon as `rows` yields it. All rows have the same keys, which are the column headers."""
    for index, row in enumerate(rows):
        if index == 0:
            print(f"\n### {title}\n")
            _print_line(row)
            _print_line("---" for _ in row)
        _print_line(map(_format_cell, row.values()))
