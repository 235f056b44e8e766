"""The figure of a comparison: each seed's metric or, for several sizes, a curve per network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from scnn.experiments.comparison.analysis import METRIC_LABELS, Analysis, Entry
from scnn.experiments.comparison.report import format_title
from scnn.experiments.comparison.verdict import describe_size
from scnn.experiments.plots import plot_seeds
from scnn.experiments.statistics import Contrast
from scnn.training.plots import ALGEBRA_COLORS, create_figure

_AXIS_LABELS = {"parameters": "real parameters", "train_size": "training examples"}
_MARKERS = "os^Dv<>ph"
_BASELINE_LINE_STYLES = ("--", ":")


def _plot_curve(axes: Axes, entries: Sequence[Entry], x_field: str, **style: Any) -> None:
    """Plot the mean metric with its 95% interval over seeds. A model that has no `x_field` is a horizontal line."""
    x = [getattr(entry.size, x_field) for entry in entries]
    means, lows, highs = np.transpose([Contrast.from_terms([(1, entry.values)]) for entry in entries])
    if x == [None]:
        axes.axhline(means[0], linewidth=1.2, **style)
        return
    (line,) = axes.plot(x, means, linewidth=1.2, markersize=4, **style)
    axes.fill_between(x, lows, highs, color=line.get_color(), alpha=0.2, linewidth=0)


def _group_by_name(entries: Sequence[Entry], train_size: int | None) -> dict[str, list[Entry]]:
    curves: dict[str, list[Entry]] = {}
    for entry in entries:
        if train_size in (None, entry.size.train_size):
            curves.setdefault(entry.name, []).append(entry)
    return curves


def plot_comparison(analysis: Analysis) -> Figure:
    """Return the figure. If both sizes vary, it has a panel per training size."""
    title, metric_label = format_title(analysis), METRIC_LABELS[analysis.metric]
    if not analysis.varying_fields:
        rows = {entry.name: (entry.algebra, entry.values) for entry in analysis.networks}
        rows |= {entry.name: ("", entry.values) for entry in analysis.baselines}
        return plot_seeds(rows, title, metric_label)

    x_field, *panel_fields = analysis.varying_fields
    panel_sizes = {size.train_size if panel_fields else None: size for size in analysis.sizes}
    figure, (panels,) = create_figure(1, len(panel_sizes), title, height=4.0, sharey=True)
    figure.set_figwidth(max(figure.get_figwidth(), 8))  # One panel is narrower than the title.
    for axes, (train_size, size) in zip(panels, panel_sizes.items(), strict=True):
        for index, (name, entries) in enumerate(_group_by_name(analysis.networks, train_size).items()):
            color = ALGEBRA_COLORS.get(entries[0].algebra, f"C{(index + 4) % 10}")
            _plot_curve(axes, entries, x_field, label=name, color=color, marker=_MARKERS[index % len(_MARKERS)])
        baselines = reversed(_group_by_name(analysis.baselines, train_size).items())
        for (name, entries), line_style in zip(baselines, _BASELINE_LINE_STYLES, strict=False):
            _plot_curve(axes, entries, x_field, label=name, color="0.3", linestyle=line_style)
        ticks = sorted({getattr(size, x_field) for size in analysis.sizes})
        axes.set(xscale="log", xlabel=_AXIS_LABELS[x_field], title=describe_size(size, panel_fields))
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(True, alpha=0.3)
    panels[0].set_ylabel(f"{metric_label}\nmean and 95% interval over seeds")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
