"""A U-Net for signals and images of any size."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
from keras import ops

from scnn import layers
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.models.blueprint import Blueprint, Family, build_submodel
from scnn.models.builder import build_family_model

_LEVEL_FILTERS = (8, 16, 32, 64)
_SEGMENTATION_FILTERS = (16, 24, 32, 48)
"""All logits are computed from the channels of the full-resolution level, which would otherwise be a bottleneck."""
_KERNEL_SIZE_BY_RANK = {1: 7, 2: 3}


@keras.saving.register_keras_serializable("scnn")
class Skip(keras.layers.Layer):
    """Adds an upsampled feature map to a skip connection, cropping it where the skip connection has an odd size."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        skip, upsampled = inputs
        return skip + upsampled[:, *(slice(size) for size in ops.shape(skip)[1:-1])]

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape[0]


def _get_level_filters(blueprint: Blueprint) -> tuple[int, ...]:
    return _SEGMENTATION_FILTERS if blueprint.is_segmentation else _LEVEL_FILTERS


def _apply_level(blueprint: Blueprint, depth: int, x: Tensor) -> Tensor:
    """Downsample `x`, apply all deeper levels, upsample the result and add it to `x`."""
    name = f"level{depth + 1}"
    filters, deeper_filters = _get_level_filters(blueprint)[depth : depth + 2]
    create_conv = partial(
        blueprint.create_conv, kernel_size=_KERNEL_SIZE_BY_RANK[blueprint.rank], activation=blueprint.activation
    )
    y = create_conv(f"{name}_down", blueprint.inner(deeper_filters, name), strides=2)(x)
    y = create_conv(f"{name}_in", blueprint.scaled(deeper_filters))(y)
    if depth + 2 < len(_LEVEL_FILTERS):
        y = _apply_level(blueprint, depth + 1, y)
    y = create_conv(f"{name}_out", blueprint.inner(deeper_filters, f"{name}_out"))(y)
    transpose_class = getattr(layers, f"Conv{blueprint.rank}DTranspose")
    y = transpose_class(blueprint.scaled(filters), 2, strides=2, **blueprint.layer(f"{name}_up"))(y)
    return Skip(name=f"{name}_skip")([x, y])


def _create_output_layer(blueprint: Blueprint) -> keras.Layer:
    if blueprint.is_segmentation:  # With two free spatial axes, tf2onnx misconverts a `Dense` before a `Modulus`.
        return blueprint.create_conv("output", blueprint.outputs, 1)
    return layers.Dense(blueprint.outputs, **blueprint.layer("output"))


def _build_body(blueprint: Blueprint) -> list[keras.Layer]:
    top_filters = _get_level_filters(blueprint)[0]
    filters, kernel_size = blueprint.scaled(top_filters), _KERNEL_SIZE_BY_RANK[blueprint.rank]
    create_conv = partial(blueprint.create_conv, kernel_size=kernel_size, activation=blueprint.activation)
    last_kernel_size = 1 if blueprint.is_segmentation else kernel_size  # This offsets the cost of the wider level.
    return [
        create_conv("first", filters, real_input=blueprint.real_input),
        build_submodel("levels", blueprint, filters, partial(_apply_level, blueprint, 0)),
        create_conv("last", blueprint.inner(top_filters, "last"), kernel_size=last_kernel_size),
        _create_output_layer(blueprint),
    ]


UNET_FAMILY = Family(_build_body, cost=8.0, name="unet", ranks=(1, 2), channels=_LEVEL_FILTERS[0], per_position=True)


def unet(
    algebra: AlgebraLike,
    input_shape: Sequence[int | None],
    outputs: int,
    *,
    real_input: bool = True,
    activation: ActivationLike = None,
    width: int | None = None,
    parameters: int | None = None,
) -> keras.Model:
    """Build a U-Net with four resolution levels and additive skip connections. It preserves the spatial shape.

    Args:
        algebra: the algebra of weights and activations.
        input_shape: `(length, channels)` or `(height, width, channels)`. A spatial size may be None.
        outputs: the number of output channels, which are returned packed.
        real_input: whether the input is real. If False it is a packed tensor, or a complex array if the algebra
            has two components.
        activation: the activation of the hidden layers. Defaults to `"cgelu"`.
        width: the number of filters of the top level, which each level doubles. Defaults to 8.
        parameters: instead of `width`, the number of trainable real scalars, which is met within 5%.

    >>> model = unet("complex", (None, None, 2), 1, real_input=False, width=2)
    >>> tuple(model(np.ones((1, 13, 7, 1), "complex64")).shape)
    (1, 13, 7, 2)
    """
    return build_family_model(UNET_FAMILY, algebra, input_shape, outputs, real_input, activation, width, parameters)
