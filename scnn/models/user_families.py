"""Families for a user's real Keras model or builder function, which adapt its input and output to the data."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import keras

from scnn import algebra as algebras
from scnn import layers
from scnn.errors import ConfigError
from scnn.layers.base import AlgebraLayer
from scnn.models import model_editing
from scnn.models.blueprint import Blueprint, Family
from scnn.models.conversion.converter import Boundary, ModelConverter, call_without_side_effects
from scnn.models.conversion.graph import has_graph, to_functional, validate_convertible

type Shape = tuple[Any, ...]
type ModelBuilder = Callable[[Any, float], keras.Model]

DEFAULT_ACTIVATION = "crelu"
"""The activation name that leaves a user's model as it is. It is what Keras's `relu` is converted to."""
_PROBE_LENGTH = 257
"""A time series has no fixed length. An odd one shows whether a model preserves every length."""


def create_model_family(model: keras.Model) -> Family:
    """Return the family of the conversions of a real Keras model."""
    validate_convertible(model)
    _validate_single_input_and_output(model)
    config = keras.saving.serialize_keras_object(to_functional(model))
    return _create_family(_ConvertedBody(config, len(model.weights)), model)


def serialize_family(family: Family) -> dict[str, Any] | None:
    """Return the architecture of a user's Keras model as JSON-compatible values. None for any other family."""
    body = family.body
    return {"config": body.config, "weight_count": body.weight_count} if isinstance(body, _ConvertedBody) else None


def deserialize_family(values: Mapping[str, Any]) -> Family:
    """Restore the result of `serialize_family`, in Keras's safe mode."""
    body = _ConvertedBody(values["config"], values["weight_count"])
    return _create_family(body, body.source)


def create_builder_family(build_model: ModelBuilder) -> Family:
    """Return the family of the models that `build_model(algebra, width)` returns."""
    return _create_family(_BuilderBody(build_model), build_sample_model(build_model))


def build_sample_model(build_model: ModelBuilder) -> keras.Model:
    """Return an uninitialized model of a builder function, in the first of the usual algebras that it supports."""
    errors = []
    for algebra in (algebras.COMPLEX, algebras.REAL, algebras.SPLIT, algebras.QUATERNION):
        try:
            return call_without_side_effects(partial(_call_builder, build_model, algebra, 1.0))
        except ConfigError as error:
            errors.append(error)
    raise errors[0]


def _create_family(body: Callable[[Blueprint], Sequence[keras.Layer]], model: keras.Model) -> Family:
    is_known = has_graph(model)
    rank = max(len(model.inputs[0].shape) - 2, 1) if is_known else None
    return Family(
        body,
        cost=4.0,
        name="model",
        # A 2-D model may take vectors, with axes of size 1 added.
        ranks=(1, 2) if rank is None else (0, 2) if rank == 2 else (rank,),
        activation=DEFAULT_ACTIVATION,
        per_position=is_known and len(model.outputs[0].shape) > 2,
        includes_head=True,
        spatial_shape=tuple(model.inputs[0].shape[1:-1]) if is_known else (),
    )


def _validate_single_input_and_output(model: keras.Model) -> None:
    if has_graph(model) and (len(model.inputs), len(model.outputs)) != (1, 1):
        raise ConfigError(
            "Expected `arch` to be a model with one input and one output. "
            f"Received: {len(model.inputs)} inputs and {len(model.outputs)} outputs"
        )


def _call_builder(build_model: ModelBuilder, algebra: algebras.Algebra, width: float) -> keras.Model:
    serialized = algebras.serialize(algebra)
    argument = serialized if isinstance(serialized, str) else algebra
    call = f"arch({argument!r}, {width:.4g})"
    try:
        model = build_model(argument, width)
    except Exception as error:
        raise ConfigError(
            f"Expected `arch` to be a function build_model(algebra, width). "
            f"{call} raised {type(error).__name__}: {error}"
        ) from error
    if not isinstance(model, keras.Model):
        raise ConfigError(f"Expected {call} to return a keras.Model. Received: {model!r}")
    _validate_single_input_and_output(model)
    return model


class _ConvertedBody:
    """Converts a real model for a blueprint. It is pickled as the model's config, without weights."""

    def __init__(self, config: dict[str, Any], weight_count: int) -> None:
        self.config, self.weight_count = config, weight_count
        self.source  # noqa: B018  Report a model that cannot be restored now, and not in a worker.

    def __getstate__(self) -> dict[str, Any]:
        return {"config": self.config, "weight_count": self.weight_count}

    @cached_property
    def _converters(self) -> dict[Any, ModelConverter]:
        return {}

    @cached_property
    def source(self) -> keras.Model:
        return call_without_side_effects(self._restore_source)

    def _restore_source(self) -> keras.Model:
        try:
            model = keras.saving.deserialize_keras_object(copy.deepcopy(self.config))  # Keras consumes it.
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"Expected `arch` to be a model that Keras can load. {describe_load_error(error)}"
            ) from error
        if len(model.weights) != self.weight_count:
            raise ConfigError(
                "Expected `arch` to be a model whose nested models share no layers. Pass a function "
                "build_model(algebra, width) instead."
            )
        model = model_editing.remove_final_activation(model_editing.remove_input_scaling(model))
        model.name = "body"
        return model

    def __call__(self, blueprint: Blueprint) -> list[keras.Layer]:
        algebra, declared_shape = blueprint.algebra, self.source.inputs[0].shape[1:]
        may_read_iq = blueprint.complex_input or blueprint.magnitude_input
        input_shape, input_factor = _match_input(declared_shape, blueprint, (1, 2) if may_read_iq else (1,))
        is_complex_output = blueprint.output_type == "complex"
        _, output_factor = _match_output(
            self.source.outputs[0].shape[1:], blueprint, (1, 2) if is_complex_output else (1,)
        )
        inputs = Boundary(ratio=Fraction(1, input_factor))
        if blueprint.complex_input:
            inputs = Boundary.for_complex_data(algebra, input_factor)
        outputs = Boundary.for_complex_data(algebra, output_factor) if is_complex_output else Boundary()
        spatial_shape = [
            declared and size for declared, size in zip(declared_shape[:-1], input_shape[:-1], strict=True)
        ]
        settings: dict[str, Any] = {
            "leading_shape": (None, *spatial_shape),
            "activation": None if blueprint.activation == DEFAULT_ACTIVATION else blueprint.activation,
            "l2": blueprint.l2,
        }
        key = (algebra, inputs, outputs, *settings.values())
        if key not in self._converters:
            self._converters[key] = ModelConverter(self.source, algebra, inputs, outputs, **settings)
        model = self._converters[key].build_model(blueprint.width, blueprint.slack)
        return _append_output_layers([*_create_input_reshape(input_shape, blueprint), model], blueprint)


class _BuilderBody:
    """Calls a builder function for a blueprint."""

    def __init__(self, build_model: ModelBuilder) -> None:
        self._build_model = build_model

    def __call__(self, blueprint: Blueprint) -> list[keras.Layer]:
        if blueprint.activation != DEFAULT_ACTIVATION or blueprint.l2:
            raise ConfigError(
                "Expected no `activation` or `l2` with a builder function, which chooses them itself. "
                f"Received: activation={blueprint.activation!r}, l2={blueprint.l2}"
            )
        model = model_editing.remove_final_activation(
            _call_builder(self._build_model, blueprint.algebra, blueprint.width)
        )
        stack = []
        if has_graph(model):
            has_complex_dtype = "complex" in model.inputs[0].dtype
            factors = [2 if blueprint.complex_input and not has_complex_dtype else 1]
            if blueprint.magnitude_input and not has_complex_dtype:
                factors.append(2)
            input_shape, factor = _match_input(model.inputs[0].shape[1:], blueprint, factors)
            stack += _create_input_reshape(input_shape, blueprint)
            if (has_complex_dtype or factor == 2) and not blueprint.complex_input:
                stack.append(layers.Lift(algebra="complex", name="lift"))
            if has_complex_dtype:
                stack.append(layers.Unpack(name="unpack"))
        stack = _append_output_layers([*stack, model], blueprint)
        _validate_builder_algebra(model, blueprint.algebra)
        return stack


def _iterate_layers(layer: keras.Layer) -> Iterator[keras.Layer]:
    yield layer
    wrapped = [getattr(layer, name, None) for name in ("layer", "forward_layer", "cell")]
    for sublayer in [*getattr(layer, "layers", ()), *getattr(layer, "cells", ()), *wrapped]:
        if isinstance(sublayer, keras.Layer):
            yield from _iterate_layers(sublayer)


def _validate_builder_algebra(model: keras.Model, algebra: algebras.Algebra) -> None:
    """Raise `ConfigError` if a builder ignored its `algebra`, so that the run would be recorded under a wrong one."""
    all_layers = list(_iterate_layers(model))
    if any(type(layer).__module__.partition(".")[0] not in ("keras", "scnn") for layer in all_layers):
        return  # A custom layer may implement any algebra.
    used = [layer.algebra for layer in all_layers if isinstance(layer, AlgebraLayer) and layer.weights]
    used = used or [algebras.REAL]
    if algebra not in used:
        raise ConfigError(
            f"Expected `arch` to return a model with weights in the {algebra.name} algebra. Received: a model in the "
            f"{used[0].name} algebra. Pass the function's `algebra` to its scnn layers, or pass a real Keras model "
            "itself as `arch`, which is then converted."
        )


def describe_load_error(error: BaseException) -> str:
    """Return the first sentence of the innermost error. Keras's outer errors quote the whole config."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(error).strip().split(". ")[0][:300]


def _align_shape(model_shape: Shape, data_shape: Shape) -> Shape | None:
    """Return `data_shape` with the axes of `model_shape`, if they differ only in singleton axes and unknown sizes."""

    def are_compatible(model_sizes: Sequence[Any], data_sizes: Sequence[Any]) -> bool:
        if len(model_sizes) != len(data_sizes):
            return False
        return all(None in pair or pair[0] == pair[1] for pair in zip(model_sizes, data_sizes, strict=True))

    if are_compatible(model_shape, data_shape):
        return data_shape
    data_sizes = [size for size in data_shape if size != 1]
    if not are_compatible([size for size in model_shape if size != 1], data_sizes):
        return None
    aligned = tuple(1 if size == 1 else data_sizes.pop(0) for size in model_shape)
    return None if aligned[-1] is None else aligned


def _match_channels(model_shape: Shape, data_shape: Shape, factors: Sequence[int]) -> tuple[Shape, int] | None:
    """Return the aligned data shape, and which of `factors` is the model's number of channels per data channel."""
    *spatial_shape, size = model_shape or (1,)
    for factor in factors:
        if size and size % factor == 0 and (aligned := _align_shape((*spatial_shape, size // factor), data_shape)):
            return aligned, factor
    return None


def _describe_shape(shape: Shape, is_complex: bool, factors: Sequence[int]) -> str:
    shapes = " or ".join(str((*shape[:-1], shape[-1] * factor)) for factor in factors)
    return f"{shapes}, for {'complex' if is_complex else 'real'} data of shape {shape}"


def _match_input(model_shape: Shape, blueprint: Blueprint, factors: Sequence[int]) -> tuple[Shape, int]:
    *spatial_shape, size = blueprint.input_shape
    data_shape = (*spatial_shape, size // 2 if blueprint.complex_input else size)
    if match := _match_channels(model_shape, data_shape, factors):
        return match
    raise ConfigError(
        f"Expected `arch` to have the input shape {_describe_shape(data_shape, blueprint.complex_input, factors)}. "
        f"Received: a model with the input shape {model_shape}"
    )


def _get_target_shape(blueprint: Blueprint, length: int | None = None) -> Shape:
    spatial_shape = blueprint.input_shape[:-1] if blueprint.per_position else ()
    return (*(size or length for size in spatial_shape), blueprint.outputs)


def _match_output(
    model_shape: Shape, blueprint: Blueprint, factors: Sequence[int], length: int | None = None
) -> tuple[Shape, int]:
    target_shape = _get_target_shape(blueprint, length)
    match = _match_channels(model_shape, target_shape, factors)
    if blueprint.output_type == "logits" and blueprint.outputs == 2:
        match = match or _match_channels(model_shape, (*target_shape[:-1], 1), factors)
    if match:
        return match
    if blueprint.output_type == "logits":
        expected = f"{target_shape}, for {blueprint.outputs} classes"
    else:
        expected = _describe_shape(target_shape, blueprint.output_type == "complex", factors)
    raise ConfigError(
        f"Expected `arch` to have the output shape {expected}. Received: a model with the output shape {model_shape}"
    )


def _create_reshape(shape: Shape, name: str) -> keras.Layer:
    return keras.layers.Reshape(tuple(size or -1 for size in shape), name=name)


def _create_input_reshape(aligned_shape: Shape, blueprint: Blueprint) -> list[keras.Layer]:
    packed_shape = (*aligned_shape[:-1], aligned_shape[-1] * (2 if blueprint.complex_input else 1))
    return [] if packed_shape == tuple(blueprint.input_shape) else [_create_reshape(packed_shape, "reshape_input")]


def _append_output_layers(stack: list[keras.Layer], blueprint: Blueprint) -> list[keras.Layer]:
    """Return `stack` with the layers that bring its output to the form of `blueprint.output_type`."""
    input_shape = tuple(size or _PROBE_LENGTH for size in blueprint.input_shape)
    y = keras.Input(input_shape)
    try:
        for layer in stack:
            y = layer(y)
    except ValueError as error:
        raise ConfigError(f"Expected `arch` to accept examples of shape {input_shape}. {error}") from error
    factor = 2 if blueprint.output_type == "complex" else 1
    if "complex" in y.dtype:
        if factor == 1:
            raise ConfigError(f"Expected `arch` to have a real output, as the targets are real. Received: {y.dtype}")
        stack = [*stack, layers.Pack(name="pack_output")]
        y = stack[-1](y)
    aligned_shape, _ = _match_output(y.shape[1:], blueprint, (factor,), _PROBE_LENGTH)
    *spatial_shape, channel_count = _get_target_shape(blueprint)
    is_single_logit = math.prod(aligned_shape) < math.prod(_get_target_shape(blueprint, _PROBE_LENGTH))
    size = 1 if is_single_logit else channel_count * factor
    if len(y.shape) != len(spatial_shape) + 2 or y.shape[-1] != size:
        stack = [*stack, _create_reshape((*spatial_shape, size), "reshape_output")]
    if is_single_logit:
        logit = keras.Input((*[None] * len(spatial_shape), 1), name="logit")
        logits = keras.ops.pad(logit, [*[(0, 0)] * (len(spatial_shape) + 1), (1, 0)])  # The first class's logit is 0.
        stack = [*stack, keras.Model(logit, logits, name="binary_logits")]
    return stack
