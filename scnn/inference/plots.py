"""Plots of an evaluation."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import signal, sparse

from scnn.training import plots

_MAX_LABELED_CLASSES = 30
_MAX_DENSE_CLASSES = 200
"""With more classes, a cell would be smaller than a pixel, so the nonzero cells are drawn as points."""
_MAX_LABEL_LENGTH = 16
_MAX_SCATTER_POINTS = 4000
_SPECTRUM_LENGTH = 256
_ERROR_COLOR = plots.ALGEBRA_COLORS["complex"]


def _set_class_ticks(axes: Axes, class_names: Sequence[str]) -> None:
    """Name the ticks. A class whose name no installed font can draw is labeled by its index."""
    labels = [
        name if len(name) <= _MAX_LABEL_LENGTH else f"{name[: _MAX_LABEL_LENGTH - 6]}…{name[-5:]}"
        for name in class_names
    ]
    families, missing = plots.find_font_families("".join(labels))
    labels = [f"class {index}" if missing & set(label) else label for index, label in enumerate(labels)]
    rotation = 90 if max(map(len, labels)) > 2 else 0
    axes.set_xticks(range(len(labels)), labels, rotation=rotation, parse_math=False, fontfamily=families)
    axes.set_yticks(range(len(labels)), labels, parse_math=False, fontfamily=families)


def plot_confusion_matrix(counts: sparse.csr_array, class_names: Sequence[str], title: str) -> Figure:
    """Plot each cell as a percentage of its row, which is the true class."""
    figure, ((axes,),) = plots.create_figure(1, 1, title, height=5)
    axes.set(xlabel="predicted class", ylabel="true class")
    class_count, cells = len(class_names), counts.tocoo()
    percentages = 100 * cells.data / counts.sum(axis=1)[cells.row]
    if class_count <= _MAX_DENSE_CLASSES:
        image = np.zeros(counts.shape)
        image[cells.row, cells.col] = percentages
        artist = axes.imshow(image, "Blues", vmin=0, vmax=100)
    else:
        artist = axes.scatter(cells.col, cells.row, 3, percentages, cmap="viridis_r", vmin=0, vmax=100, rasterized=True)
        axes.set(xlim=(-0.5, class_count - 0.5), ylim=(class_count - 0.5, -0.5), aspect="equal")
    figure.colorbar(artist, label="fraction of the true class (%)")
    if class_count <= _MAX_LABELED_CLASSES:
        _set_class_ticks(axes, class_names)
        font_size = min(9, 120 / class_count)
        for row, column, count, percentage in zip(cells.row, cells.col, cells.data, percentages, strict=True):
            color = "w" if percentage > 50 else "k"
            axes.text(column, row, count, ha="center", va="center", color=color, fontsize=font_size)
    return figure


def _plot_spectra(axes: Axes, targets: np.ndarray, errors: np.ndarray) -> None:
    """Plot the power spectral densities along axis 1, averaged over all other axes."""
    for label, values, color in (("target", targets, "k"), ("error", errors, _ERROR_COLOR)):
        frequencies, density = signal.welch(
            values,
            nperseg=min(_SPECTRUM_LENGTH, values.shape[1]),
            detrend=False,
            return_onesided=not np.iscomplexobj(values),
            axis=1,
        )
        density = np.moveaxis(density, 1, 0).reshape(len(frequencies), -1).mean(axis=1)
        order = np.argsort(frequencies)
        axes.plot(frequencies[order], 10 * np.log10(density[order] + 1e-300), color=color, linewidth=1, label=label)
    axes.set(xlabel="frequency (cycles per sample)", ylabel="power density (dB)")
    axes.legend()


def _plot_error_histogram(axes: Axes, errors: np.ndarray) -> None:
    is_complex = np.iscomplexobj(errors)
    axes.hist((np.abs(errors) if is_complex else errors).ravel(), 40, color=_ERROR_COLOR)
    axes.set(xlabel="modulus of the error" if is_complex else "error", ylabel="count")


def _plot_outputs_against_targets(axes: Axes, outputs: np.ndarray, targets: np.ndarray) -> None:
    step = math.ceil(targets.size / _MAX_SCATTER_POINTS)
    outputs, targets = outputs.ravel()[::step], targets.ravel()[::step]
    axes.plot(targets.real, outputs.real, ".", markersize=2, alpha=0.5, label="re")
    if np.iscomplexobj(targets):
        axes.plot(targets.imag, outputs.imag, ".", markersize=2, alpha=0.5, label="im")
        axes.legend(markerscale=4)
    axes.axline((targets[0].real, targets[0].real), slope=1, color="k", linewidth=0.5)
    axes.set(xlabel="target", ylabel="output")


def plot_regression_errors(outputs: np.ndarray, targets: np.ndarray, title: str) -> Figure:
    """Plot the error's spectrum (without spatial axes, its histogram), and the outputs against the targets."""
    figure, ((left, right),) = plots.create_figure(1, 2, title, height=3.6)
    if targets.ndim > 2:
        _plot_spectra(left, targets, outputs - targets)
    else:
        _plot_error_histogram(left, outputs - targets)
    _plot_outputs_against_targets(right, outputs, targets)
    return figure
