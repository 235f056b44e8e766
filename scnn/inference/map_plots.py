"""The plot of predicted label maps beside the ground truth."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from scnn.data.segmentation.label_maps import UNLABELED
from scnn.inference.segmentation import SegmentationReport
from scnn.training import plots

_MAX_DRAWN_SIZE = 2048
_MAX_LEGEND_CLASSES = 40
_OUTCOME_COLORS = {"correct": "0.8", "wrong": "k"}


def _get_class_colors(class_count: int) -> np.ndarray:
    """Return an RGBA row per class. The two grays of the qualitative palette are left out for the outcomes."""
    indices = [index for index in (*range(0, 20, 2), *range(1, 20, 2)) if index not in (14, 15)]
    if class_count <= len(indices):
        return np.asarray(colormaps["tab20"](indices[:class_count]))
    return np.asarray(colormaps["turbo"](np.linspace(0.05, 0.95, class_count)))


def plot_label_maps(report: SegmentationReport, title: str) -> Figure:
    """Plot a row per example: the ground truth, the prediction, and the outcome at each scored position."""
    example_count, *spatial_shape = report.true_maps.shape
    is_signal = len(spatial_shape) == 1
    height = 0.9 if is_signal else float(np.clip(3.9 * spatial_shape[0] / spatial_shape[1], 1, 5)) + 0.4
    figure, panels = plots.create_figure(example_count, 3, title, height=height, sharex=True, sharey=True)
    class_colors, outcome_colors = (
        _get_class_colors(len(report.class_names)),
        to_rgba_array([*_OUTCOME_COLORS.values()]),
    )
    outcomes = np.where(report.scored_masks, (report.true_maps != report.predicted_maps).astype(np.int8), UNLABELED)
    columns = {
        "ground truth": (report.true_maps, class_colors),
        "prediction": (report.predicted_maps, class_colors),
        "scored positions": (outcomes, outcome_colors),
    }
    step = math.ceil(max(spatial_shape) / _MAX_DRAWN_SIZE)
    for column, (name, (maps, colors)) in zip(panels.T, columns.items(), strict=True):
        column[0].set_title(name)
        for axes, example in zip(column, map(np.atleast_2d, maps), strict=True):
            axes.imshow(
                example[::step, ::step],
                ListedColormap(np.vstack([to_rgba_array("w"), colors])),
                vmin=UNLABELED - 0.5,
                vmax=len(colors) - 0.5,
                interpolation="nearest",
                aspect="auto" if is_signal else "equal",
                extent=(0, example.shape[1], example.shape[0], 0),
            )
            axes.yaxis.set_visible(not is_signal)
    entries = (
        list(zip(report.class_names, class_colors, strict=True)) if len(class_colors) <= _MAX_LEGEND_CLASSES else []
    )
    entries += [("unlabeled", "w"), *_OUTCOME_COLORS.items()]
    handles = [Patch(facecolor=color, edgecolor="0.5", linewidth=0.5, label=label) for label, color in entries]
    figure.legend(handles=handles, loc="outside lower center", ncols=18, frameon=False, handlelength=1, columnspacing=1)
    return figure
