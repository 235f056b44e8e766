"""Complex layers beside the real Keras layers of the same name, on the same tensors."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

import scnn
from benchmarks.gradients import create_layer_step
from benchmarks.options import Options
from benchmarks.tables import Row, print_table
from benchmarks.timing import measure_runtimes

# The shapes of a small and a large batch, in complex channels.
SHAPES_1D = ((4, 64, 8), (32, 2048, 16))
SHAPES_2D = ((4, 12, 12, 8), (32, 48, 48, 16))
SHAPES_3D = ((2, 6, 6, 6, 4), (4, 24, 24, 24, 16))

# description: (class name, constructor arguments, shapes)
CASES: dict[str, tuple[str, dict[str, Any], tuple[tuple[int, ...], ...]]] = {
    "Dense": ("Dense", {"units": 256}, ((8, 32), (1024, 512))),
    "Conv1D": ("Conv1D", {"filters": 16, "kernel_size": 9, "padding": "causal", "dilation_rate": 2}, SHAPES_1D),
    "Conv2D": ("Conv2D", {"filters": 16, "kernel_size": 5, "padding": "same"}, SHAPES_2D),
    "Conv2D, groups": ("Conv2D", {"filters": 16, "kernel_size": 3, "groups": 2}, SHAPES_2D),
    "Conv3D": ("Conv3D", {"filters": 16, "kernel_size": 3}, SHAPES_3D),
    "Conv2DTranspose": (
        "Conv2DTranspose",
        {"filters": 16, "kernel_size": 4, "strides": 2, "padding": "same"},
        SHAPES_2D,
    ),
    "MaxPooling2D": ("MaxPooling2D", {"pool_size": 2}, SHAPES_2D),
    "Dropout": ("Dropout", {"rate": 0.3}, SHAPES_2D),
    "BatchNormalization": ("BatchNormalization", {}, SHAPES_2D),
    "LayerNormalization": ("LayerNormalization", {}, SHAPES_2D),
    **{
        f"Activation, {name}": ("Activation", {"activation": name}, SHAPES_2D)
        for name in ("relu", "zrelu", "modrelu", "cardioid", "tanh")
    },
}


def _create_real_layer(class_name: str, kwargs: dict[str, Any]) -> keras.Layer:
    """Return the Keras layer with the complex layer's output shape. Activations other than tanh become ReLU."""
    overrides: dict[str, Any] = {key: 2 * kwargs[key] for key in ("units", "filters") if key in kwargs}
    if class_name == "Activation" and kwargs["activation"] != "tanh":
        overrides["activation"] = "relu"
    return getattr(keras.layers, class_name)(**kwargs | overrides)


def _generate_rows() -> Iterator[Row]:
    for description, (class_name, kwargs, shapes) in CASES.items():
        row: Row = {"layer": description}
        for size, (*leading_shape, channels) in zip(("small", "large"), shapes, strict=True):
            x = np.random.default_rng(0).normal(size=(*leading_shape, 2 * channels)).astype("float32")
            steps = {
                "complex": create_layer_step(getattr(scnn.layers, class_name)(**kwargs, algebra="complex"), x),
                "real": create_layer_step(_create_real_layer(class_name, kwargs), x),
            }
            runtimes = measure_runtimes(steps, rounds=5, round_seconds=0.04)
            row[f"{size}: ms"] = runtimes["complex"]
            row[f"{size}: time / Keras"] = runtimes["complex"] / runtimes["real"]
        yield row


def benchmark_layers(options: Options) -> None:
    print_table("Complex layers beside Keras's real layers, forward and backward pass", _generate_rows())
