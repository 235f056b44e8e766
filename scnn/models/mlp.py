"""A multilayer perceptron, for tables."""

from collections.abc import Sequence
from dataclasses import replace

import keras

from scnn import layers
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.models.blueprint import Blueprint, Family
from scnn.models.builder import build_family_model

_UNITS = 64


def _build_body(blueprint: Blueprint) -> list[keras.Layer]:
    if None in blueprint.input_shape:
        raise ValueError(f"Expected `input_shape` to have known sizes. Received: input_shape={blueprint.input_shape}")
    return [
        keras.layers.Flatten(data_format="channels_last", name="flatten"),
        layers.Dense(
            blueprint.scaled(_UNITS),
            blueprint.activation,
            real_input=blueprint.real_input,
            **blueprint.layer("hidden1"),
        ),
        layers.Dense(blueprint.inner(_UNITS, "hidden2"), blueprint.activation, **blueprint.layer("hidden2")),
        layers.Dense(blueprint.outputs, **blueprint.layer("output")),
    ]


MLP_FAMILY = Family(_build_body, cost=0.2, name="mlp", ranks=(1, 2), channels=_UNITS)


def mlp(
    algebra: AlgebraLike,
    input_shape: Sequence[int | None],
    classes: int,
    *,
    real_input: bool = True,
    activation: ActivationLike = None,
    width: int | None = None,
    parameters: int | None = None,
) -> keras.Model:
    """Build a classifier that flattens its input and applies two hidden dense layers.

    Args:
        algebra: the algebra of weights and activations.
        input_shape: `(features,)`, `(length, channels)` or `(height, width, channels)`.
        classes: the number of logits.
        real_input: whether the input is real. If False it is a packed tensor, or a complex array if the algebra
            has two components.
        activation: the activation of the hidden layers. Defaults to `"cgelu"`.
        width: the number of units of each hidden layer. Defaults to 64.
        parameters: instead of `width`, the number of trainable real scalars, which is met within 5%.

    >>> mlp("complex", (16,), 3, width=8).output_shape
    (None, 3)
    """
    family = replace(MLP_FAMILY, ranks=(0, 1, 2))
    return build_family_model(family, algebra, input_shape, classes, real_input, activation, width, parameters)
