"""`Blueprint` and `Family`: the settings of a model, and an architecture that builds a model from them."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import keras
import numpy as np
from numpy.typing import ArrayLike

from scnn import initializers, layers
from scnn.activations import ActivationLike
from scnn.algebra import Algebra
from scnn.backend import Tensor
from scnn.models.packing import PackingModel


def scale_size(size: int, width: float) -> int:
    """Return `size` times `width`, rounded to a positive integer."""
    return max(1, round(size * width))


def apply_slack(size: int, slack: float, layer_name: str) -> int:
    """Return `size` enlarged by the fraction `slack`.

    The rounding threshold is derived from `layer_name`, so that layers of one size grow at different `slack` values.
    """
    return math.floor(size * (1 + slack) + zlib.crc32(layer_name.encode()) / 2**32)


@dataclass(frozen=True)
class Blueprint:
    """The settings from which a family builds a model.

    Args:
        algebra: the algebra of weights and activations.
        input_shape: the shape of one example, channels last. The last axis counts real scalars.
        outputs: the number of channels of the last layer.
        real_input: whether the input is real rather than packed. Pass it to the first layer with a kernel.
        activation: the activation of the hidden layers.
        width: a factor on the sizes of the hidden layers, which `scaled` applies.
        l2: the penalty is `l2` / 2 times the sum of squares of all kernels and biases.
        kernel_initializer: if it has a seed, each layer derives its own seed from that one.
        slack: the fraction by which `inner` enlarges layers, to reach a parameter count between two widths.
        per_position: whether the model returns outputs at each position, rather than once per example.
        output_type: what the body of a family with `includes_head` returns: `outputs` real `"logits"`, `"real"`
            values, or packed `"complex"` values.
        complex_input: whether the data is complex. `real_input` is then still True unless the algebra has two
            components.
        magnitude_input: whether the input is the magnitude of complex data, so that a user's model may have been
            written for twice its channels.
        is_segmentation: whether the outputs are the logits of a class at each position.
    """

    algebra: Algebra
    input_shape: tuple[Any, ...]
    outputs: int
    real_input: bool = True
    activation: ActivationLike = "relu"
    width: float = 1.0
    l2: float = 0.0
    kernel_initializer: Any = "glorot"
    slack: float = 0.0
    per_position: bool = False
    output_type: Literal["logits", "real", "complex"] = "logits"
    complex_input: bool = False
    magnitude_input: bool = False
    is_segmentation: bool = False

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.input_shape) - 1

    def scaled(self, size: int) -> int:
        """Return the channel count of a hidden layer that has `size` channels at width 1."""
        return scale_size(size, self.width)

    def inner(self, size: int, name: str) -> int:
        """Return `scaled(size)` enlarged by `slack`, for a layer whose size no other layer must match."""
        return apply_slack(self.scaled(size), self.slack, name)

    def layer(self, name: str) -> dict[str, Any]:
        """Return the keyword arguments of a layer with a kernel. `name` must be unique, and determines its seed."""
        regularizer = keras.regularizers.L2(self.l2 / 2) if self.l2 else None
        initializer = initializers.get(self.kernel_initializer, self.algebra)
        return {
            "name": name,
            "algebra": self.algebra,
            "kernel_initializer": initializers.reseed_initializer(initializer, zlib.crc32(name.encode())),
            "kernel_regularizer": regularizer,
            "bias_regularizer": regularizer,
        }

    def create_conv(
        self, name: str, filters: int, kernel_size: int, padding: str = "same", **kwargs: Any
    ) -> keras.Layer:
        """Return a convolution layer of the input's rank."""
        layer_class = getattr(layers, f"Conv{self.rank}D")
        return layer_class(filters, kernel_size, padding=padding, **self.layer(name), **kwargs)


@dataclass(frozen=True)
class Family:
    """An architecture that can be built in any algebra and at any width.

    Args:
        body: returns the layers from the input to `Blueprint.outputs` channels. A part that branches is one
            `keras.Model` among them.
        smallest: images with a shorter side are zero-padded to this size.
        cost: the duration of a training step, relative to the baseline LeNet. Sweeps start long runs first.
        name: the name of the Keras model. TensorFlow orders some sums by name, so it can change a result's last bit.
        ranks: the supported numbers of spatial axes.
        channels: the channel count of the first hidden layer at a `Blueprint.width` of 1.
        activation: the name of the default activation, which must exist in every algebra.
        per_position: whether the body returns outputs at each position. They are averaged if the blueprint
            asks for one output per example.
        includes_head: whether the body already returns what `Blueprint.output_type` describes, rather than
            channels of the algebra.
        spatial_shape: the spatial input shape that a user's model declares, with None for a free size.
    """

    body: Callable[[Blueprint], Sequence[keras.Layer]]
    smallest: int = 1
    cost: float = 1.0
    name: str = "network"
    ranks: tuple[int, ...] = (2,)
    channels: int = 1
    activation: str = "cgelu"
    per_position: bool = False
    includes_head: bool = False
    spatial_shape: tuple[int | None, ...] = ()

    def build(
        self,
        blueprint: Blueprint,
        head: Sequence[keras.Layer],
        unit: float = 1.0,
        standardize: tuple[ArrayLike, ArrayLike] | None = None,
        packing: bool = False,
        front: tuple[tuple[int, ...], Sequence[keras.Layer]] | None = None,
    ) -> keras.Model:
        """Return the model: preprocessing, then the body, then `head`.

        Args:
            blueprint: the settings of the body.
            head: the layers after the body.
            unit: the divisor of the input.
            standardize: the mean and standard deviation that the model removes, as scalars or per feature.
            packing: whether the model also accepts complex arrays.
            front: the model's input shape, and the layers that lead from it to `blueprint.input_shape`.
        """
        input_shape, front_layers = front or (blueprint.input_shape, ())
        stack = [keras.Input(input_shape)]
        if unit != 1:
            stack.append(keras.layers.Rescaling(1 / unit, name="unit"))
        stack += front_layers
        pad_sizes = [max(self.smallest - (size or self.smallest), 0) for size in blueprint.input_shape[:-1]]
        if any(pad_sizes):
            padding = [(total // 2, total - total // 2) for total in pad_sizes]
            stack.append(keras.layers.ZeroPadding2D(padding, data_format="channels_last", name="pad"))
        if standardize:
            mean, deviation = (np.asarray(value, float) for value in standardize)
            scale, offset = 1 / deviation, -mean / deviation
            stack.append(keras.layers.Rescaling(scale.tolist(), offset.tolist(), name="standardize"))
        stack += self.body(blueprint)
        if self.per_position and not blueprint.per_position and not self.includes_head:
            stack.append(create_global_pooling(blueprint))
        model = keras.Sequential([*stack, *head], name=self.name)
        return PackingModel.from_sequential(model) if packing else model


def create_global_pooling(blueprint: Blueprint) -> keras.Layer:
    """Return a layer that averages over all positions."""
    return getattr(keras.layers, f"GlobalAveragePooling{blueprint.rank}D")("channels_last", name="average")


def build_submodel(name: str, blueprint: Blueprint, channels: int, forward: Callable[[Tensor], Tensor]) -> keras.Model:
    """Wrap `forward`, which may branch, as one layer that takes `channels` channels at any spatial size."""
    spatial_shape = (None,) * blueprint.rank
    inputs = keras.Input((*spatial_shape, channels * blueprint.algebra.parts), name=f"{name}_input")
    return keras.Model(inputs, forward(inputs), name=name)


def build_logits_head(algebra: Algebra) -> list[keras.Layer]:
    """Return a classifier's head: the modulus of each output channel, or nothing in the real algebra."""
    return [layers.Modulus(algebra=algebra, name="logits")] if algebra.parts > 1 else []
