"""A plot of the first kernel of a model."""

import math

import keras
import numpy as np
from matplotlib.figure import Figure

from scnn.training import plots

_MAX_FILTERS = 32
_MAX_INPUT_CHANNELS = 4
_MAX_SIDE = 64
"""The most positions of a spatial axis, or inputs of a dense kernel, that are drawn."""


def _get_first_kernel(model: keras.Model) -> np.ndarray | None:
    """Return the first trainable kernel as `(*kernel_size, inputs, filters, components)`, if there is one."""
    for weight in model.trainable_weights:
        if "kernel" not in weight.name:
            continue
        kernel = np.asarray(weight.numpy(), float)
        if not hasattr(weight, "parts"):  # a built-in Keras layer
            kernel = kernel[..., None]
        if kernel.ndim >= 3 and kernel.size:
            return kernel
    return None


def _tile_kernel(kernel: np.ndarray) -> np.ndarray:
    """Arrange `(height, width, inputs, filters, components)` as a nearly square image, with NaN between the tiles.

    The tiles of one filter's input channels are stacked vertically, and the filters are in row-major order.
    """
    height, width, input_count, filter_count, component_count = kernel.shape
    gap = 1 if input_count == 1 else 2
    tiles = np.pad(kernel, [(0, 1), (0, 1), (0, 0), (0, 0), (0, 0)], constant_values=np.nan)
    cells = tiles.transpose(3, 2, 0, 1, 4).reshape(filter_count, input_count * (height + 1), width + 1, -1)
    cell_height, cell_width = cells.shape[1] + gap - 1, width + 1
    row_count = max(round(math.sqrt(filter_count * cell_width / cell_height)), 1)
    column_count = math.ceil(filter_count / row_count)
    padding = [(0, -filter_count % column_count), (0, gap - 1), (0, 0), (0, 0)]
    grid = np.pad(cells, padding, constant_values=np.nan).reshape(
        -1, column_count, cell_height, cell_width, component_count
    )
    return grid.swapaxes(1, 2).reshape(-1, column_count * cell_width, component_count)[:-gap, :-1]


def _create_kernel_image(kernel: np.ndarray) -> tuple[np.ndarray, str]:
    """Return an image `(height, width, components)` of the kernel's first filters, and a description of its layout."""
    kernel = kernel[..., :_MAX_FILTERS, :]
    if math.prod(kernel.shape[:-3]) == 1:  # dense, or a pointwise convolution
        return kernel.reshape(kernel.shape[-3:])[:_MAX_SIDE], "a row per input, a column per output"
    while kernel.ndim > 5:
        kernel = kernel[len(kernel) // 2]
    if kernel.ndim == 4:
        kernel = kernel[None]
    image = _tile_kernel(kernel[:_MAX_SIDE, :_MAX_SIDE, :_MAX_INPUT_CHANNELS])
    if kernel.shape[2] == 1:
        return image, "a tile per filter"
    return image, "a stack of tiles per filter, a tile per input channel"


def plot_first_kernel(model: keras.Model) -> Figure | None:
    """Plot the first trainable kernel of `model`, or return None if it has none.

    A real kernel is drawn as signed values. Any other is drawn as its modulus and its phase, which is the angle of the
    first two components. Of a 3-D convolution, the central slice is drawn.
    """
    kernel = _get_first_kernel(model)
    if kernel is None:
        return None
    image, layout = _create_kernel_image(kernel)
    modulus = np.linalg.norm(image, axis=-1)
    limit = modulus[np.isfinite(modulus)].max(initial=0) or 1.0
    if image.shape[-1] == 1:
        panels = [("value", image[..., 0], "coolwarm", -limit, limit)]
    else:
        phase = np.arctan2(image[..., 1], image[..., 0])
        panels = [("modulus", modulus, "viridis", 0, limit), ("phase (radians)", phase, "hsv", -np.pi, np.pi)]
    figure, (axes_row,) = plots.create_figure(1, len(panels), f"First kernel: {layout}", height=3.4)
    for axes, (label, values, color_map, low, high) in zip(axes_row, panels, strict=True):
        artist = axes.imshow(values, color_map, vmin=low, vmax=high, aspect="equal", interpolation="nearest")
        figure.colorbar(artist, label=label, shrink=0.8)
        axes.set_axis_off()
    return figure
