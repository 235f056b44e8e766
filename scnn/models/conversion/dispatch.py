"""The table of conversion rules, and their application to a graph with nested models and shared layers."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import keras

from scnn.errors import ConfigError
from scnn.models.conversion import activation_rules, layer_rules, tensor_rules
from scnn.models.conversion.builder import Call, GraphBuilder, NoCounterpartError, Value, list_values, to_tensors
from scnn.models.conversion.graph import describe_operation, get_input_names, replay_graph, to_functional


class RestartConversion(Exception):
    """A shared layer was created for real inputs, and is now known to receive packed ones too."""


def _with_ranks(*patterns: str) -> list[str]:
    return [pattern.format(f"{rank}D") for pattern in patterns for rank in (1, 2, 3)]


SPATIAL_CLASS_NAMES = (
    *_with_ranks("AveragePooling{}", "GlobalAveragePooling{}", "AdaptiveAveragePooling{}"),
    *_with_ranks("ZeroPadding{}", "Cropping{}", "UpSampling{}"),
    *("Flatten", "RepeatVector", "Identity", "StopGradient", "Negative", "GaussianNoise", "ActivityRegularization"),
    *("Resizing", "CenterCrop", "RandomCrop", "RandomFlip", "RandomRotation", "RandomTranslation", "RandomZoom"),
)
_NORMALIZATION_CLASS_NAMES = ("BatchNormalization", "LayerNormalization", "GroupNormalization", "RMSNormalization")


def convert_graph(builder: GraphBuilder, model: keras.Model, inputs: list[Any], values: list[Value]) -> Any:
    """Convert each call in `model`, and return the structure of its outputs as `Value`s.

    `inputs` are the new model's `keras.Input` tensors, and `values` are what its first layers receive for them.
    """
    values_by_id = {id(tensor): value for tensor, value in zip(inputs, values, strict=True)}

    def get_values(structure: Any) -> Any:
        return keras.tree.map_structure(lambda item: values_by_id.get(id(item), item), structure)

    def call_function(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        outputs = _convert_call(builder, operation, get_values(args), get_values(kwargs))
        values_by_id.update((id(value.tensor), value) for value in list_values(outputs))
        return to_tensors(outputs)

    return get_values(replay_graph(model, call_function, pack_inputs_as(model, inputs)).output)


def pack_inputs_as(model: keras.Model, inputs: list[Any]) -> Any:
    """Return the flat list `inputs` in the structure of the inputs of `model`."""
    return keras.tree.pack_sequence_as(to_functional(model).input, inputs)


def assemble_model(
    builder: GraphBuilder, source: keras.Model, inputs: list[Any], outputs: Any, name: str
) -> keras.Model:
    """Return the converted model. It is Sequential if `source` is."""
    if isinstance(source, keras.Sequential):
        return keras.Sequential([*inputs, *builder.called_layers], name=name)
    return keras.Model(pack_inputs_as(source, inputs), to_tensors(outputs), name=name)


def _convert_call(builder: GraphBuilder, operation: keras.Operation, args: Any, kwargs: dict[str, Any]) -> Any:
    if kwargs.get("training") is False:  # It protects pretrained weights, and the new ones must be trained.
        del kwargs["training"]
    call = Call(builder, operation, args, kwargs)
    if isinstance(operation, keras.Model) or getattr(operation, "weights", None):
        _match_earlier_calls(call)
    try:
        try:
            if call.config.get("data_format") == "channels_first":
                raise NoCounterpartError("data_format='channels_first' is not supported")
            rule = _convert_submodel if isinstance(operation, keras.Model) else _RULES.get(type(operation).__name__)
            if rule is None:
                raise NoCounterpartError("it has no counterpart in scnn")
            return rule(call)
        except NoCounterpartError:
            if not _can_stay_real(call):
                raise
            return _copy_real_layer(call)
    except ConfigError:
        raise
    except (NoCounterpartError, ValueError, TypeError) as error:
        raise ConfigError(
            f"Cannot convert {describe_operation(operation)} to the {builder.algebra.name} algebra: {error}"
        ) from error


def _match_earlier_calls(call: Call) -> None:
    """Give all calls of a layer with weights inputs of the same layout and size."""
    conversion, operation_id = call.builder.conversion, id(call.operation)
    if operation_id in conversion.lifted_ids:
        call.lift_inputs()
    first_inputs = conversion.first_inputs.setdefault(operation_id, call.inputs)
    for first, x in zip(first_inputs, call.inputs, strict=False):
        if first.is_packed != x.is_packed:
            conversion.lifted_ids.add(operation_id)
            raise RestartConversion
        if first is not x:
            conversion.groups.merge(first.keys | x.keys)


def _can_stay_real(call: Call) -> bool:
    """Return True if a copy of the layer computes the same, and leaves no kernel outside the algebra."""
    if call.is_packed or hasattr(call.operation, "get_vocabulary"):  # A config omits an adapted vocabulary.
        return False
    has_kernel = (
        getattr(call.operation, "weights", None) and type(call.operation).__name__ not in _NORMALIZATION_CLASS_NAMES
    )
    return call.builder.algebra.parts == 1 or not has_kernel


def _copy_real_layer(call: Call) -> Any:
    call.config = call.builder.get_config(call.operation)
    input_keys = [key for x in call.inputs for key in x.keys]
    keys = call.builder.groups.fix([id(call.operation), *input_keys], describe_operation(call.operation))
    return keras.tree.map_structure(lambda tensor: Value(tensor, False, keys), call.apply_copy())


def _create_input(x: Value, batch_shape: Iterable[int | None], name: str) -> Value:
    return replace(x, tensor=keras.Input(batch_shape=tuple(batch_shape), dtype=x.tensor.dtype, name=name))


def _convert_submodel(call: Call) -> Any:
    builder, source = call.builder, call.operation
    submodels = builder.conversion.submodels
    if id(source) not in submodels:
        values = []
        for name, declared, x in zip(get_input_names(source), source.inputs, call.inputs, strict=True):
            sizes = zip(declared.shape[:-1], x.tensor.shape[:-1], strict=True)
            leading_shape = [size if size == actual_size else None for size, actual_size in sizes]
            values.append(_create_input(x, (*leading_shape, x.tensor.shape[-1]), name))
        inner_builder, inputs = GraphBuilder(builder.conversion), to_tensors(values)
        outputs = convert_graph(inner_builder, source, inputs, values)
        model = builder.get_or_create_layer(
            id(source), source.name, lambda name: assemble_model(inner_builder, source, inputs, outputs, name)
        )
        submodels[id(source)] = model, list_values(outputs)
    model, output_values = submodels[id(source)]
    tensors = keras.tree.flatten(builder.call_layer(model, *call.args, **call.kwargs))
    return [replace(value, tensor=tensor) for value, tensor in zip(output_values, tensors, strict=True)]


def _convert_time_distributed(call: Call) -> Value:
    """Convert the wrapped layer for one time step, and wrap each layer that it becomes."""
    builder, source, (x,) = call.builder, call.operation, call.inputs
    inner_builder = GraphBuilder(builder.conversion)
    step = _create_input(x, (x.tensor.shape[0], *x.tensor.shape[2:]), f"{source.name}_step")
    (y,) = list_values(_convert_call(inner_builder, source.layer, (step,), {}))
    tensor = x.tensor
    for inner_layer in inner_builder.called_layers:
        wrapper = builder.get_or_create_layer(
            (id(source), id(inner_layer)),
            source.name,
            lambda name, layer=inner_layer: keras.layers.TimeDistributed(layer, name=name, dtype=source.dtype_policy),  # type: ignore[misc]
        )
        tensor = builder.call_layer(wrapper, tensor, **call.kwargs)
    return replace(y, tensor=tensor)


_CLASS_NAMES_BY_RULE: dict[Callable[[Call], Any], Iterable[str]] = {
    layer_rules.convert_kernel_layer: [
        "Dense",
        *_with_ranks("Conv{}", "Conv{}Transpose", "DepthwiseConv{}", "SeparableConv{}"),
    ],
    layer_rules.convert_embedding: ["Embedding"],
    layer_rules.convert_channelwise_layer: _with_ranks("MaxPooling{}", "GlobalMaxPooling{}", "SpatialDropout{}"),
    layer_rules.convert_dropout: ["Dropout"],
    layer_rules.convert_normalization: _NORMALIZATION_CLASS_NAMES,
    layer_rules.convert_recurrent_layer: ["GRU", "LSTM", "Bidirectional"],
    layer_rules.convert_attention: ["MultiHeadAttention"],
    activation_rules.convert_activation: activation_rules.ACTIVATION_CLASS_NAMES,
    tensor_rules.convert_spatial_layer: SPATIAL_CLASS_NAMES,
    tensor_rules.convert_masking: ["Masking"],
    tensor_rules.convert_axis_operation: ["Mean", "Sum", "ExpandDims", "Squeeze", "Flip"],
    tensor_rules.convert_transpose: ["Permute", "Transpose"],
    tensor_rules.convert_indexing: ["GetItem"],
    tensor_rules.convert_reshape: ["Reshape"],
    tensor_rules.convert_concatenation: ["Concatenate"],
    tensor_rules.convert_sum: ["Add", "Subtract", "Average"],
    tensor_rules.convert_product: ["Multiply"],
    tensor_rules.convert_quotient: ["Divide", "TrueDivide"],
    tensor_rules.convert_rescaling: ["Rescaling"],
    tensor_rules.convert_feature_normalization: ["Normalization"],
    _convert_time_distributed: ["TimeDistributed"],
}
_RULES = {name: rule for rule, names in _CLASS_NAMES_BY_RULE.items() for name in names}
