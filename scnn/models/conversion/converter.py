"""`convert_model`, and the converter that also serves users' models as families."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import keras

from scnn import algebra as algebras
from scnn import layers
from scnn.activations import ActivationLike
from scnn.algebra import Algebra, AlgebraLike
from scnn.models import sizing
from scnn.models.conversion import dispatch
from scnn.models.conversion.builder import Conversion, GraphBuilder, Value, list_values
from scnn.models.conversion.channel_groups import ChannelGroups, Ratios
from scnn.models.conversion.graph import get_input_names, validate_convertible
from scnn.utils.arguments import validate_positive_int


def call_without_side_effects[T](function: Callable[[], T]) -> T:
    """Call `function` without allocating weights or advancing `random`, from which Keras draws the seeds of layers."""
    random_state = random.getstate()
    try:
        return sizing.call_without_initializing(function)
    finally:
        random.setstate(random_state)


@dataclass(frozen=True)
class Boundary:
    """How the converted model's inputs or outputs differ from those of the source.

    Args:
        is_packed: whether they hold the components of the algebra. Otherwise they are real.
        ratio: the factor on their channel count.
    """

    is_packed: bool = False
    ratio: Fraction = Fraction(1)

    @classmethod
    def for_complex_data(cls, algebra: Algebra, source_channels_per_value: int = 1) -> "Boundary":
        """A complex value is one channel of an algebra with two components, and two real channels otherwise."""
        is_packed = algebra.parts == 2
        return cls(is_packed, Fraction(1 if is_packed else 2, source_channels_per_value))


class ModelConverter:
    """Builds copies of a real model in one algebra, at any width.

    Args:
        source: the real model.
        inputs, outputs: the form of the converted model's inputs and outputs.
        complex_dtype: whether floating-point inputs become complex64, and are packed inside the model.
        leading_shape: replaces all but the last axis of the model's only input, including the batch axis.
        activation: replaces the hidden activations, unless it is None.
        l2: see `Conversion`.
    """

    def __init__(
        self,
        source: keras.Model,
        algebra: Algebra,
        inputs: Boundary,
        outputs: Boundary,
        *,
        complex_dtype: bool = False,
        leading_shape: Sequence[int | None] | None = None,
        activation: ActivationLike = None,
        l2: float = 0.0,
    ) -> None:
        self._source, self._algebra, self._inputs, self._outputs = source, algebra, inputs, outputs
        self._complex_dtype, self._leading_shape, self._activation, self._l2 = (
            complex_dtype,
            leading_shape,
            activation,
            l2,
        )
        self._lifted_ids: set[int] = set()

    def build_model(self, width: float = 1.0, slack: float = 0.0) -> keras.Model:
        """Return a new converted model, whose hidden channel counts are multiplied by `width`."""
        boundaries = {"input": self._inputs.ratio, "output": self._outputs.ratio}
        is_resized = slack or {width, *boundaries.values()} != {1}
        ratios = self._channel_groups.compute_ratios(width, slack, boundaries) if is_resized else {}
        return self._convert(ratios)[0]

    def count_parameters(self, width: float, slack: float) -> int:
        model = call_without_side_effects(lambda: self.build_model(width, slack))
        return sizing.count_trainable_parameters(model)

    @cached_property
    def _channel_groups(self) -> ChannelGroups:
        return call_without_side_effects(lambda: self._convert({})[1])

    def _convert(self, ratios: Ratios) -> tuple[keras.Model, ChannelGroups]:
        random_state = random.getstate()
        while True:
            conversion = Conversion(self._algebra, ratios, self._activation, self._l2, self._lifted_ids)
            try:
                return self._convert_once(conversion), conversion.groups
            except dispatch.RestartConversion:
                random.setstate(random_state)

    def _get_output_names(self) -> list[str]:
        """Return the names by which losses refer to several outputs, if new last layers must take them."""
        names = getattr(self._source, "output_names", [])
        are_distinct = len(set(names) - set(get_input_names(self._source))) == len(names)
        return names if self._algebra.parts > 1 and len(names) > 1 and are_distinct else []

    def _convert_once(self, conversion: Conversion) -> keras.Model:
        source, output_names = self._source, self._get_output_names()
        builder = GraphBuilder(conversion, reserved_names=output_names)
        named_inputs = zip(source.inputs, get_input_names(source), strict=True)
        inputs, values = zip(*(self._create_input(builder, tensor, name) for tensor, name in named_inputs), strict=True)
        structure = dispatch.convert_graph(builder, source, list(inputs), list(values))

        finish_output = builder.lift if self._outputs.is_packed else builder.take_real_part
        outputs = [finish_output(y, "output") for y in list_values(structure)]
        conversion.groups.merge(["output", *(key for y in outputs for key in y.keys)])
        tensors = [y.tensor for y in outputs]
        for index, name in enumerate(output_names):
            tensors[index] = keras.layers.Identity(name=name, autocast=False)(tensors[index])
        return dispatch.assemble_model(
            builder, source, list(inputs), keras.tree.pack_sequence_as(structure, tensors), source.name
        )

    def _create_input(self, builder: GraphBuilder, source: keras.KerasTensor, name: str) -> tuple[Any, Value]:
        """Return a `keras.Input`, and the value that the first layers receive."""
        is_auxiliary = "float" not in source.dtype and len(self._source.inputs) > 1  # Such as indices, or a mask.
        if is_auxiliary or not (self._complex_dtype or self._leading_shape):
            tensor = keras.Input(batch_shape=source.shape, dtype=source.dtype, name=name)
            return tensor, Value(tensor, False, builder.groups.fix([id(source)], f"the input '{name}'"))
        channel_count = builder.scale_size("input", source.shape[-1])
        size = channel_count * (self._algebra.parts if self._inputs.is_packed else 1)
        leading_shape = self._leading_shape or source.shape[:-1]
        # At the original sizes, a model that reads complex values as two real channels has no complex input yet.
        if self._complex_dtype and size == 2 * source.shape[-1]:
            tensor = keras.Input(batch_shape=source.shape, dtype="complex64", name=name)
            packed = builder.call_layer(layers.Pack(name=f"{name}_pack"), tensor)
        else:
            tensor = packed = keras.Input(batch_shape=(*leading_shape, size), name=name)
        return tensor, Value(packed, self._inputs.is_packed, frozenset(["input"]))


def convert_model(
    model: keras.Model, algebra: AlgebraLike, real_input: bool = True, parameters: int | None = None
) -> keras.Model:
    """Return a copy of a real Keras model in `algebra`, with new weights.

    The graph is kept, and each layer is replaced by its scnn counterpart. Activations such as `relu` apply to each
    component. The output is real, with the original shape and final activation. In the real algebra the copy
    consists of Keras's own layers, so `copy.set_weights(model.get_weights())` reproduces the original.

    Args:
        model: a Functional model, or a Sequential model that starts with `keras.Input`. It is not modified.
        algebra: the algebra of weights and activations.
        real_input: if False, the input is complex64, with the original number of channels. An algebra that does
            not have two components reads the real and the imaginary part as two real channels.
        parameters: the number of trainable real scalars, which is met within 5% by scaling the hidden layers.
            By default each layer keeps its number of channels.

    Raises:
        ValueError: if a layer has no counterpart, or if no width reaches `parameters`.

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(2, "softmax")])
    >>> converted = convert_model(model, "complex")
    >>> converted.output_shape, converted.count_params() // model.count_params()
    ((None, 2), 2)
    """
    algebra = algebras.get(algebra)
    validate_convertible(model)
    if not real_input and any(tensor.shape[-1] is None for tensor in model.inputs):
        raise ValueError(
            f"Expected known channel counts for real_input=False. Received: input shape {model.input_shape}"
        )
    inputs = Boundary() if real_input else Boundary.for_complex_data(algebra)
    converter = ModelConverter(model, algebra, inputs, Boundary(), complex_dtype=not real_input)
    if parameters is None:
        return converter.build_model()
    parameters = validate_positive_int(parameters, "parameters")
    description = f"{algebra.name} model"
    return converter.build_model(
        *sizing.find_width(converter.count_parameters, parameters, description, is_user_model=True)
    )
