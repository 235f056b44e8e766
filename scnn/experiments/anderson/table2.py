"""Anderson's Table 2 and Figure 1, and the tables that accompany them."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from scnn.experiments import tables
from scnn.experiments.anderson import claims, learning_rates, paper
from scnn.experiments.anderson.claims import RecordsByCell
from scnn.experiments.anderson.paper import Cell
from scnn.experiments.anderson.protocol import create_cell_config
from scnn.experiments.experiment import (
    QUICK_CAPTION,
    Experiment,
    RecordsByConfig,
    Report,
    apply_quick_mode,
    collect_configs,
    get_test_errors,
    group_records,
)
from scnn.experiments.statistics import SUMMARY_LEGEND, format_summary
from scnn.models import TABLE_1
from scnn.training import plots
from scnn.training.recipes import MODERN, PAPER, Recipe

DEFAULT_CELLS: dict[Recipe, list[Cell]] = {
    PAPER: list(paper.TEST_ERRORS),
    MODERN: [(algebra, "wide", column) for algebra in paper.ALGEBRAS for column in ("mnist", "cifar10")],
}
CAPTION = (
    f"Test error (%), {SUMMARY_LEGEND}, beside the paper's single runs (Anderson, 2017).\n"
    "Most of its learning rates for CIFAR-10 without L2 are unknown. Its split rows are very likely complex networks.\n"
    "The last row is the mean absolute difference between our errors and the paper's."
)


def _group_by_cell(records: RecordsByConfig, recipe: Recipe, quick: bool) -> RecordsByCell:
    configs = {cell: apply_quick_mode(create_cell_config(*cell, recipe=recipe), quick) for cell in paper.TEST_ERRORS}
    return group_records(records, configs)


def _create_rows(cells: RecordsByCell, shown_cells: Collection[Cell], include_paper: bool) -> list[list[str]]:
    """Return a row per network. Each column has our summary and, with `include_paper`, the paper's error."""
    networks = dict.fromkeys(cell[:2] for cell in cells if cell in shown_cells)
    columns = [column for column in paper.COLUMNS if any(cell[2] == column for cell in shown_cells)]
    header = ["Network"]
    rows = {network: ["/".join(network)] for network in networks}
    for column in columns:
        header.append(paper.COLUMNS[column].title)
        if include_paper:
            header.append("Paper")
        for (algebra, arch), row in rows.items():
            row.append(format_summary(get_test_errors(cells[algebra, arch, column])))
            if include_paper:
                row.append(str(paper.TEST_ERRORS[algebra, arch, column]))
    return [header, *rows.values()]


def _create_distance_row(cells: RecordsByCell) -> list[str]:
    """Return each column's mean absolute difference from the paper."""
    row = ["mean distance"]
    for column in paper.COLUMNS:
        distances = [
            abs(fmean(get_test_errors(records)) - paper.TEST_ERRORS[cell])
            for cell, records in cells.items()
            if records and cell[2] == column
        ]
        row += [f"{fmean(distances):.2f} ({len(distances)} of 9 cells)" if distances else "missing", ""]
    return row


def _format_csv(cells: RecordsByCell, include_paper: bool) -> str:
    setting_names = "dataset", "epochs", "lr"
    header = ["algebra", "arch", "column", "seed", "test_error", "paper_error", *setting_names]
    rows: list[list[object]] = [[*header, *tables.PROVENANCE_COLUMNS]]
    for cell, records in cells.items():
        paper_error = paper.TEST_ERRORS[cell] if include_paper else ""
        for record in records:
            settings = [record["config"][name] for name in setting_names]
            result = record["config"]["seed"], record["test_error"], paper_error
            rows.append([*cell, *result, *settings, *tables.get_provenance(record)])
    return tables.format_csv(rows)


def _plot_figure1(cells: RecordsByCell, title: str) -> Figure:
    """Plot the accuracy of each algebra, with a column per architecture, and rows without and with L2."""
    figure, panels = plots.create_figure(2, len(TABLE_1), title, sharex=True, sharey=True)
    for (row, arch_index), axes in np.ndenumerate(panels):
        arch, column = list(TABLE_1)[arch_index], claims.CIFAR10_COLUMNS[row]
        algebras = [algebra for algebra in paper.ALGEBRAS if cells[algebra, arch, column]]
        for algebra in algebras:
            plots.plot_history(axes, cells[algebra, arch, column], "accuracy", plots.ALGEBRA_COLORS[algebra])
        if not algebras:
            axes.text(0.5, 0.5, "missing", ha="center", transform=axes.transAxes)
        axes.set(title=f"{arch}, {'with' if row else 'no'} L2")
        axes.label_outer()
    handles = [Line2D([], [], color=plots.ALGEBRA_COLORS[algebra], label=algebra) for algebra in paper.ALGEBRAS]
    figure.legend(handles=[*handles, *plots.LINE_STYLE_HANDLES], loc="outside lower center", ncols=5, frameon=False)
    return figure


def _format_paper_tables(cells: RecordsByCell, quick: bool) -> dict[str, str]:
    stem, caption = ("quick", QUICK_CAPTION) if quick else ("table2", CAPTION)
    rows = _create_rows(cells, cells, include_paper=not quick)
    if not quick:
        rows.append(_create_distance_row(cells))
    texts = {
        f"{stem}.csv": _format_csv(cells, include_paper=not quick),
        f"{stem}.md": tables.format_markdown(rows, caption),
        f"{stem}.tex": tables.format_latex(rows, caption, f"tab:scnn-{stem}"),
    }
    if not quick:
        texts["claims.md"] = claims.format_claims(cells)
    return texts


def _format_modern_tables(cells: RecordsByCell, quick: bool) -> dict[str, str]:
    stem = "quick-modern" if quick else "modern"
    caption = QUICK_CAPTION if quick else f"Test error (%) with the modern recipe, {SUMMARY_LEGEND}."
    shown_cells = [cell for cell, records in cells.items() if records] + DEFAULT_CELLS[MODERN]
    return {
        f"{stem}.md": tables.format_markdown(_create_rows(cells, shown_cells, include_paper=False), caption),
        f"{stem}.csv": _format_csv(cells, include_paper=False),
    }


def create_report(records: RecordsByConfig, quick: bool = False) -> Report:
    paper_cells, modern_cells = _group_by_cell(records, PAPER, quick), _group_by_cell(records, MODERN, quick)
    texts = _format_paper_tables(paper_cells, quick)
    empty_texts: dict[str, str] = {}  # these replace tables whose records have been removed
    optional_tables = (
        (_format_modern_tables(modern_cells, quick), any(modern_cells.values())),
        ({"rates.md": learning_rates.format_table(records)}, learning_rates.has_trials(records)),
    )
    for optional_texts, has_records in optional_tables:
        destination = texts if has_records else empty_texts
        destination.update(optional_texts)
    title = QUICK_CAPTION if quick else "CIFAR-10 with the paper recipe: the mean over each cell's seeds in Table 2"
    figures = {"quick.png" if quick else "figure1.png": _plot_figure1(paper_cells, title)}
    configs = collect_configs(paper_cells) | collect_configs(modern_cells)
    return Report(texts, figures, configs | (records.keys() & learning_rates.TRIALS.values()), empty_texts)


def select_cells(
    recipe: Recipe, algebras: Collection[str] | None, archs: Collection[str] | None, columns: Collection[str] | None
) -> list[Cell]:
    """Return the cells with these algebras, architectures and columns. None selects the recipe's default ones."""
    default_algebras, default_archs, default_columns = zip(*DEFAULT_CELLS[recipe], strict=True)
    return [
        (algebra, arch, column)
        for algebra, arch, column in paper.TEST_ERRORS
        if algebra in (algebras or default_algebras)
        and arch in (archs or default_archs)
        and column in (columns or default_columns)
    ]


def create_experiment(cells: Sequence[Cell], seeds: Iterable[int], recipe: Recipe, quick: bool) -> Experiment:
    configs = [apply_quick_mode(create_cell_config(*cell, seed, recipe), quick) for seed in seeds for cell in cells]
    return Experiment(configs, partial(create_report, quick=quick))


LEARNING_RATE_SEARCH = Experiment(list(learning_rates.TRIALS.values()), create_report)
