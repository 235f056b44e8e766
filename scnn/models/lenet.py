"""The LeNet variants of Anderson's Table 1."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import keras

from scnn import layers
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.models.blueprint import Blueprint, Family, create_global_pooling
from scnn.models.builder import build_family_model
from scnn.utils.arguments import validate_choice

keras.saving.get_custom_objects()["scnn>LeNet"] = keras.Sequential  # The class name in files saved by scnn 0.1.


class Architecture(NamedTuple):
    """The sizes of LeNet-5's layers, and whether each is followed by a "(b)" layer of the same size."""

    c1: int
    c3: int
    c5: int
    f6: int
    doubled: bool


TABLE_1 = {
    "baseline": Architecture(6, 16, 120, 84, doubled=False),
    "wide": Architecture(9, 23, 170, 119, doubled=False),
    "deep": Architecture(6, 16, 120, 84, doubled=True),
}
INITIAL_STDDEV = 0.1
"""The paper draws each component of a kernel from a normal with this sigma, truncated at 2 sigma."""
_MIN_IMAGE_SIZE = 32
"""The smallest side that passes through three 5x5 convolutions and two pooling layers."""
_MIN_POOLED_IMAGE_SIZE = _MIN_IMAGE_SIZE + 4
"""From this side on, C5's output has more than one position."""


def _build_body(sizes: Architecture, blueprint: Blueprint) -> list[keras.Layer]:
    stack: list[keras.Layer] = []
    suffixes = ("", "b") if sizes.doubled else ("",)
    for name, filters, pool_size in (("c1", sizes.c1, 2), ("c3", sizes.c3, 2), ("c5", sizes.c5, 1)):
        for suffix in suffixes:
            is_last = suffix == suffixes[-1]
            stack.append(
                layers.Conv2D(
                    blueprint.scaled(filters),
                    5,
                    padding="valid" if is_last else "same",
                    activation=blueprint.activation,
                    mean_pool=pool_size if is_last else 1,
                    real_input=blueprint.real_input and not stack,
                    **blueprint.layer(name + suffix),
                )
            )
    if max(blueprint.input_shape[:2]) >= _MIN_POOLED_IMAGE_SIZE:
        stack.append(create_global_pooling(blueprint))
    else:
        stack.append(keras.layers.Flatten(data_format="channels_last", name="flatten"))
    units = blueprint.inner(sizes.f6, "f6")
    stack += [layers.Dense(units, blueprint.activation, **blueprint.layer(f"f6{suffix}")) for suffix in suffixes]
    return [*stack, layers.Dense(blueprint.outputs, **blueprint.layer("output"))]


def create_lenet_family(arch: str, cost: float = 1.0) -> Family:
    """Return the family for the column `arch` of `TABLE_1`."""
    sizes = TABLE_1[arch]
    return Family(partial(_build_body, sizes), _MIN_IMAGE_SIZE, cost, "lenet", channels=sizes.c1, activation="relu")


def lenet(
    algebra: AlgebraLike,
    arch: Literal["baseline", "wide", "deep"] | str = "baseline",
    input_shape: Sequence[int] = (32, 32, 3),
    classes: int = 10,
    l2: float = 0.0,
    *,
    real_input: bool = True,
    activation: ActivationLike = "relu",
    width: int | None = None,
    parameters: int | None = None,
    kernel_initializer: Any = None,
    standardize: tuple[float, float] | None = None,
) -> keras.Model:
    """Build one of the paper's image classifiers. It returns logits.

    Args:
        algebra: the algebra of weights and activations.
        arch: the column of the paper's Table 1.
        input_shape: `(height, width, channels)`. Images smaller than 32x32 are zero-padded. For larger ones,
            C5's output is averaged over its positions.
        classes: the number of logits.
        l2: the paper's lambda. The penalty is lambda / 2 times the sum of squares of all kernels and biases.
        real_input: whether the input is real, such as pixels in [0, 1]. If False it is a packed tensor, or a complex
            array if the algebra has two components.
        activation: the activation of the hidden layers.
        width: the number of filters of C1. The other layers keep their proportions.
        parameters: instead of `width`, the number of trainable real scalars, which is met within 5%.
        kernel_initializer: defaults to the paper's, a normal with sigma 0.1 truncated at 2 sigma for each component.
            If it has a seed, each layer derives its own seed from that one.
        standardize: the mean and standard deviation of the input, which the model removes.

    >>> lenet("split", "wide").count_params()
    250702
    """
    if None in input_shape:
        raise ValueError(f"Expected `input_shape` to have known sizes. Received: input_shape={input_shape!r}")
    if not 0 <= l2 < float("inf"):
        raise ValueError(f"Expected `l2` to be finite and >= 0. Received: l2={l2!r}")
    return build_family_model(
        create_lenet_family(validate_choice(arch, list(TABLE_1), "arch")),
        algebra,
        input_shape,
        classes,
        real_input,
        activation,
        width,
        parameters,
        standardize,
        l2=l2,
        kernel_initializer=kernel_initializer or keras.initializers.TruncatedNormal(stddev=INITIAL_STDDEV),
    )
