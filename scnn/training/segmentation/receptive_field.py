"""How far a model's output at one position depends on its input, from the kernel sizes and strides of its layers."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import keras
import numpy as np

from scnn.models.unet import Skip

_RECURRENT_RADIUS = 512
"""The context of a recurrent layer, whose dependence on distant inputs is assumed to decay."""


class ReceptiveField(NamedTuple):
    """Bounds that hold along every spatial axis.

    Attributes:
        radius: an output does not depend on inputs farther away. It is a multiple of `stride`.
        stride: the period of the coarsest grid. Shifting the input by a multiple of it shifts the output equally.
        needs_padding: whether the model's skip connections may require sizes that are multiples of `stride`.
    """

    radius: int
    stride: int
    needs_padding: bool


def _iterate_leaf_layers(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        yield from _iterate_leaf_layers(layer) if isinstance(layer, keras.Model) else [layer]


def _get_max_size(layer: Any, *names: str) -> int:
    """Return the largest entry of the first of the attributes `names` that `layer` has, or 1."""
    return next((int(np.max(value)) for name in names if (value := getattr(layer, name, None))), 1)


def compute_receptive_field(model: keras.Model) -> ReceptiveField:
    """Return the receptive field of the layers of `model` in sequence, which also bounds that of parallel branches."""
    layers = list(_iterate_leaf_layers(model))
    radius, step, stride = Fraction(0), Fraction(1), 1  # `step` is the spacing of the current grid in input positions.
    for layer in layers:
        class_name = type(layer).__name__
        extent = (_get_max_size(layer, "kernel_size", "pool_size") - 1) * _get_max_size(layer, "dilation_rate")
        if "Transpose" in class_name or "UpSampling" in class_name:
            factor = _get_max_size(layer, "strides", "size")
            is_interpolating = getattr(layer, "interpolation", "nearest") != "nearest"
            radius += step * (1 + extent // factor + 2 * is_interpolating)
            step /= factor
        elif hasattr(layer, "return_sequences"):
            radius += step * _RECURRENT_RADIUS
        else:
            radius += step * (math.ceil(extent / 2) if getattr(layer, "padding", None) == "same" else extent)
            step *= _get_max_size(layer, "strides")
            stride = math.lcm(stride, step.numerator)
    needs_padding = stride > 1 and not any(isinstance(layer, Skip) for layer in layers)
    return ReceptiveField(stride * math.ceil(radius / stride), stride, needs_padding)
