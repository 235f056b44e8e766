"""A temporal convolutional network: causal, dilated and residual."""

from collections.abc import Sequence
from functools import partial

import keras

from scnn import layers
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.models.blueprint import Blueprint, Family, build_submodel
from scnn.models.builder import build_family_model

_FILTERS = 12
_KERNEL_SIZE = 3
_DILATION_RATES = (1, 2, 4, 8, 16)


def _apply_residual_blocks(blueprint: Blueprint, x: Tensor) -> Tensor:
    for dilation_rate in _DILATION_RATES:
        name = f"block{dilation_rate}"
        filters = blueprint.inner(_FILTERS, name)
        y = blueprint.create_conv(
            name, filters, _KERNEL_SIZE, "causal", dilation_rate=dilation_rate, activation=blueprint.activation
        )(x)
        y = layers.Dense(blueprint.scaled(_FILTERS), **blueprint.layer(f"{name}_mix"))(y)
        x = keras.layers.Add(name=f"{name}_sum")([x, y])
    return x


def _build_body(blueprint: Blueprint) -> list[keras.Layer]:
    filters = blueprint.scaled(_FILTERS)
    return [
        blueprint.create_conv("first", filters, _KERNEL_SIZE, "causal", real_input=blueprint.real_input),
        build_submodel("blocks", blueprint, filters, partial(_apply_residual_blocks, blueprint)),
        layers.Dense(blueprint.outputs, **blueprint.layer("output")),
    ]


TCN_FAMILY = Family(_build_body, name="tcn", ranks=(1,), channels=_FILTERS, per_position=True)


def tcn(
    algebra: AlgebraLike,
    input_shape: Sequence[int | None],
    outputs: int,
    *,
    real_input: bool = True,
    activation: ActivationLike = None,
    width: int | None = None,
    parameters: int | None = None,
) -> keras.Model:
    """Build a causal sequence-to-sequence model. Each output depends on the current and the 64 previous inputs.

    Args:
        algebra: the algebra of weights and activations.
        input_shape: `(length, channels)`. The length may be None.
        outputs: the number of output channels, which are returned packed.
        real_input: whether the input is real. If False it is a packed tensor, or a complex array if the algebra
            has two components.
        activation: the activation of the hidden layers. Defaults to `"cgelu"`.
        width: the number of filters of each hidden layer. Defaults to 12.
        parameters: instead of `width`, the number of trainable real scalars, which is met within 5%.

    >>> tcn("complex", (None, 2), 1, real_input=False, parameters=2000).output_shape
    (None, None, 2)
    """
    return build_family_model(TCN_FAMILY, algebra, input_shape, outputs, real_input, activation, width, parameters)
