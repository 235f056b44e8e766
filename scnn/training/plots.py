"""The common figure style, and the learning curves of a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from scnn.training.records import Record
from scnn.utils import files

ALGEBRA_COLORS = {"real": "#0072b2", "complex": "#d55e00", "split": "#009e73"}
LINE_STYLE_HANDLES = [
    Line2D([], [], color="k", label="training"),
    Line2D([], [], color="k", linestyle="--", label="validation"),
]

_MAX_EPOCHS_WITH_MARKERS = 5
_METRIC_LABELS = {"accuracy": "accuracy (%)", "nmse": "NMSE (dB)"}


def _find_missing_glyphs(characters: set[str], font_path: str) -> set[str]:
    font = font_manager.get_font(font_path)
    return {character for character in characters if not font.get_char_index(ord(character))}


def find_font_families(text: str) -> tuple[list[str], set[str]]:
    """Return the font families that draw `text`, and the characters for which no installed font has a glyph.

    Matplotlib's default font lacks many scripts, such as Chinese, and falls back only to families that it is given.
    """
    families = list(rcParams["font.family"])
    missing = _find_missing_glyphs(set(text) - {"\n"}, font_manager.findfont(font_manager.FontProperties()))
    for entry in font_manager.fontManager.ttflist:
        if not missing:
            break
        # "Last Resort" draws a box for every character. The font cache can list files that were uninstalled.
        if entry.style != "normal" or entry.name.startswith("Last Resort") or not Path(entry.fname).exists():
            continue
        remaining = _find_missing_glyphs(missing, entry.fname)
        if remaining != missing:
            families.append(entry.name)
            missing = remaining
    return families, missing


def create_figure(rows: int, columns: int, title: str, height: float = 3.1, **options: Any) -> tuple[Figure, Any]:
    """Return a figure and its array of axes, of shape `(rows, columns)`.

    Args:
        title: drawn literally. Characters that no installed font has are written as escape sequences.
        height: the height of one row, in inches.
        options: passed to `Figure.subplots`.
    """
    figure = Figure(figsize=(max(4.2 * columns, 6), height * rows + 0.9), layout="constrained")
    families, missing = find_font_families(title)
    escapes = {ord(character): ascii(character)[1:-1] for character in missing}
    figure.suptitle(title.translate(escapes), parse_math=False, fontfamily=families)
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` atomically, in the format that the suffix of `path` names."""
    with files.write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110, metadata={"Software": None} if path.suffix == ".png" else None)


def plot_history(axes: Axes, records: Sequence[Record], metric: str, color: str) -> None:
    """Plot the training and validation `metric`, averaged over `records`, for the epochs that all of them have."""
    epoch_count = min(len(record["history"]) for record in records)
    curves = (
        (metric, "training", "-", {"marker": "o", "markersize": 4}),
        (f"val_{metric}", "validation", "--", {"marker": "s", "markersize": 8, "markerfacecolor": "none"}),
    )
    for key, label, line_style, marker_options in curves:
        values = np.mean([[logs[key] for logs in record["history"][:epoch_count]] for record in records], axis=0)
        if metric == "accuracy":
            values *= 100
        options: dict[str, Any] = marker_options if epoch_count <= _MAX_EPOCHS_WITH_MARKERS else {}
        axes.plot(np.arange(epoch_count) + 1, values, line_style, color=color, linewidth=1.2, label=label, **options)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel=_METRIC_LABELS.get(metric, metric))
    axes.grid(True, alpha=0.3)


def plot_curves(record: Record) -> Figure:
    """Return the learning curves of one run, with a panel per metric."""
    metrics = [key.removeprefix("val_") for key in record["history"][0] if key.startswith("val_")]
    figure, (panels,) = create_figure(1, len(metrics), "{algebra}/{arch} on {dataset}".format(**record["config"]))
    for axes, metric in zip(panels, metrics, strict=True):
        plot_history(axes, [record], metric, ALGEBRA_COLORS.get(record["config"]["algebra"], "k"))
    figure.legend(handles=panels[0].get_lines(), loc="outside lower center", ncols=2, frameon=False)
    return figure
