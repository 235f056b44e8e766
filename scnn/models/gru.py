"""A recurrent sequence-to-sequence model."""

from collections.abc import Sequence

import keras

from scnn import layers
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.models.blueprint import Blueprint, Family
from scnn.models.builder import build_family_model

_UNITS = 24


def _build_body(blueprint: Blueprint) -> list[keras.Layer]:
    recurrent_kwargs = blueprint.layer("recurrent")
    return [
        layers.GRU(
            blueprint.scaled(_UNITS),
            real_input=blueprint.real_input,
            return_sequences=True,
            recurrent_regularizer=recurrent_kwargs["kernel_regularizer"],
            **recurrent_kwargs,
        ),
        layers.Dense(blueprint.inner(_UNITS, "hidden"), blueprint.activation, **blueprint.layer("hidden")),
        layers.Dense(blueprint.outputs, **blueprint.layer("output")),
    ]


GRU_FAMILY = Family(
    _build_body, cost=3.0, name="gru", ranks=(1,), channels=_UNITS, activation="crelu", per_position=True
)


def gru(
    algebra: AlgebraLike,
    input_shape: Sequence[int | None],
    outputs: int,
    *,
    real_input: bool = True,
    activation: ActivationLike = None,
    width: int | None = None,
    parameters: int | None = None,
) -> keras.Model:
    """Build a causal sequence-to-sequence model: a `scnn.layers.GRU`, then two dense layers at each time step.

    Args:
        algebra: the algebra of weights and activations.
        input_shape: `(length, channels)`. The length may be None.
        outputs: the number of output channels, which are returned packed.
        real_input: whether the input is real. If False it is a packed tensor, or a complex array if the algebra
            has two components.
        activation: the activation of the hidden dense layer. Defaults to `"crelu"`.
        width: the number of GRU units. Defaults to 24.
        parameters: instead of `width`, the number of trainable real scalars, which is met within 5%.

    >>> gru("quaternion", (None, 3), 2, width=4).output_shape
    (None, None, 8)
    """
    return build_family_model(GRU_FAMILY, algebra, input_shape, outputs, real_input, activation, width, parameters)
