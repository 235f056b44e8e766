"""Learning curves, font fallback and the plot of the first kernel."""

import keras
import numpy as np
import pytest

from scnn import layers
from scnn.training import plots
from scnn.training.filters import plot_first_kernel

pytestmark = pytest.mark.filterwarnings("error:Glyph")

NOT_IN_DEFAULT_FONT = "\N{SCRIPT SMALL G}"
"""Matplotlib's bundled STIX fonts have it, and DejaVu Sans does not."""
NOT_IN_ANY_FONT = "\U000323af"


def create_record(epoch_count, dataset="data"):
    history = [{"loss": 1 / epoch, "val_loss": 1 / epoch} for epoch in range(1, epoch_count + 1)]
    return {"config": {"algebra": "split", "arch": "tcn", "dataset": dataset}, "history": history}


def test_a_single_epoch_has_distinct_markers_that_the_legend_shows():
    figure = plots.plot_curves(create_record(1))
    markers = [line.get_marker() for line in figure.axes[0].get_lines()]
    assert len(set(markers) - {"None"}) == 2
    assert [handle.get_marker() for handle in figure.legends[0].legend_handles] == markers


def test_runs_of_unequal_length_are_averaged_over_their_common_epochs():
    _, ((axes,),) = plots.create_figure(1, 1, "")
    plots.plot_history(axes, [create_record(2), create_record(4)], "loss", "k")
    assert list(axes.get_lines()[0].get_ydata()) == [1, 0.5]


def test_a_title_uses_a_fallback_font_or_an_escape_sequence(tmp_path):
    families, missing = plots.find_font_families(NOT_IN_DEFAULT_FONT + NOT_IN_ANY_FONT)
    assert len(families) == 2 and missing == {NOT_IN_ANY_FONT}
    figure = plots.plot_curves(create_record(2, f"$猫^$ {NOT_IN_DEFAULT_FONT}{NOT_IN_ANY_FONT}"))
    plots.save_figure(figure, tmp_path / "curves.png")
    assert figure.get_suptitle().endswith(rf"{NOT_IN_DEFAULT_FONT}\U000323af")


@pytest.mark.parametrize(
    ("input_shape", "create_layer", "panel_count"),
    [
        ((9, 9, 6), lambda: layers.Conv2D(7, (3, 5), algebra="complex"), 2),
        ((9, 4), lambda: layers.Conv1D(3, 4, algebra="quaternion"), 2),
        ((4, 4, 4, 2), lambda: layers.Conv3D(2, 3, algebra="split"), 2),
        ((6,), lambda: layers.Dense(4, algebra="real"), 1),
        ((9, 9, 3), lambda: keras.layers.DepthwiseConv2D(3), 1),
        ((9, 3), lambda: keras.layers.GRU(2), 1),
    ],
)
def test_the_first_kernel_is_drawn_whole_with_square_pixels(input_shape, create_layer, panel_count, rng):
    model = keras.Sequential([keras.Input(input_shape), keras.layers.LayerNormalization(), layer := create_layer()])
    images = [axes.images[0] for axes in plot_first_kernel(model).axes if axes.images]
    assert len(images) == panel_count and all(image.axes.get_aspect() == 1 for image in images)
    kernel = layer.weights[0].numpy()
    kernel = kernel[1] if len(input_shape) == 4 else kernel
    expected = np.linalg.norm(kernel, axis=-1) if panel_count == 2 else kernel
    np.testing.assert_allclose(np.sort(images[0].get_array().compressed()), np.sort(expected, axis=None), rtol=1e-5)


def test_a_model_without_a_kernel_has_no_plot():
    assert (
        plot_first_kernel(keras.Sequential([keras.Input((4,)), layers.BatchNormalization(algebra="complex")])) is None
    )
