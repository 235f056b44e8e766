"""A residual classifier for signals and images."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras

from scnn import layers
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.models.blueprint import Blueprint, Family, build_submodel, create_global_pooling
from scnn.models.builder import build_family_model

_STEM_FILTERS = 16
_STAGE_FILTERS = (32, 64, 128)
_KERNEL_SIZE_BY_RANK = {1: 7, 2: 3}
_MAX_UNSTRIDED_SIZE = 48
"""The stem has stride 2 along longer axes, which saves most of the computation on spectrograms."""


def _build_conv_unit(blueprint: Blueprint, name: str, filters: int, **conv_kwargs: Any) -> list[keras.Layer]:
    return [
        blueprint.create_conv(name, filters, _KERNEL_SIZE_BY_RANK[blueprint.rank], use_bias=False, **conv_kwargs),
        layers.BatchNormalization(momentum=0.9, algebra=blueprint.algebra, name=f"{name}_norm"),
        layers.Activation(blueprint.activation, algebra=blueprint.algebra, name=f"{name}_activation"),
    ]


def _apply_residual_block(blueprint: Blueprint, name: str, filters: int, x: Tensor) -> Tensor:
    branch = [
        *_build_conv_unit(blueprint, f"{name}a", blueprint.inner(filters, name)),
        *_build_conv_unit(blueprint, f"{name}b", blueprint.scaled(filters)),
    ]
    y = x
    for layer in branch:
        y = layer(y)
    return keras.layers.Add(name=f"{name}_sum")([x, y])


def _build_body(blueprint: Blueprint) -> list[keras.Layer]:
    strides = [2 if (size or 0) > _MAX_UNSTRIDED_SIZE else 1 for size in blueprint.input_shape[:-1]]
    stack = _build_conv_unit(
        blueprint, "stem", blueprint.scaled(_STEM_FILTERS), strides=strides, real_input=blueprint.real_input
    )
    for stage, filters in enumerate(_STAGE_FILTERS, 1):
        stack += _build_conv_unit(blueprint, f"down{stage}", blueprint.scaled(filters), strides=2)
        name = f"block{stage}"
        apply_block = partial(_apply_residual_block, blueprint, name, filters)
        stack.append(build_submodel(name, blueprint, blueprint.scaled(filters), apply_block))
    return [*stack, create_global_pooling(blueprint), layers.Dense(blueprint.outputs, **blueprint.layer("output"))]


RESNET_FAMILY = Family(_build_body, cost=20.0, name="resnet", ranks=(1, 2), channels=_STEM_FILTERS)


def resnet(
    algebra: AlgebraLike,
    input_shape: Sequence[int | None],
    classes: int,
    *,
    real_input: bool = True,
    activation: ActivationLike = None,
    width: int | None = None,
    parameters: int | None = None,
) -> keras.Model:
    """Build a classifier: a stem, three stages of a strided convolution and a residual block, and global pooling.

    Args:
        algebra: the algebra of weights and activations.
        input_shape: `(length, channels)` or `(height, width, channels)`. A spatial size may be None.
        classes: the number of logits.
        real_input: whether the input is real. If False it is a packed tensor, or a complex array if the algebra
            has two components.
        activation: the activation of the hidden layers. Defaults to `"cgelu"`.
        width: the number of filters of the stem, which each stage doubles. Defaults to 16.
        parameters: instead of `width`, the number of trainable real scalars, which is met within 5%.

    >>> resnet("split", (128, 2), 11, real_input=False, width=4).output_shape
    (None, 11)
    """
    return build_family_model(RESNET_FAMILY, algebra, input_shape, classes, real_input, activation, width, parameters)
