"""The conversion of layers that have an scnn counterpart of the same name."""

from dataclasses import replace
from typing import Any

import keras

from scnn import layers
from scnn.models.conversion import activation_rules
from scnn.models.conversion.builder import Call, GraphBuilder, NoCounterpartError, Value


def convert_kernel_layer(call: Call) -> Value:
    """Convert a dense or convolutional layer. Its output is packed even if its input is real."""
    builder, config, source, (x,) = call.builder, call.config, call.operation, call.inputs
    activation_name = activation_rules.get_activation_name(source)
    size_name = next((name for name in ("units", "filters") if name in config), None)
    keys = frozenset([id(source)]) if size_name else x.keys  # A depthwise convolution follows its input's size.
    if size_name:
        config[size_name] = builder.scale_size(id(source), config[size_name])
    if config.get("groups", 1) > 1:
        builder.groups.require_integer(x.keys, builder.count_channels(x) // config["groups"])
        builder.groups.require_integer(keys, config["filters"] // config["groups"])

    is_packed = builder.algebra.parts > 1
    is_unfusable = activation_name in activation_rules.SOFTMAX_NAMES or isinstance(source.activation, keras.Layer)
    is_separate = activation_rules.is_replaced(call) or (is_packed and is_unfusable)
    if is_separate:
        config["activation"] = "linear"
    elif is_packed:
        config["activation"] = activation_rules.serialize_componentwise(source.activation)
    tensor = call.apply_counterpart(real_input=not x.is_packed) if is_packed else call.apply_copy()
    y = Value(tensor, is_packed, keys, activation_rules.is_gate(source))
    return activation_rules.apply_activation(call, y, "_activation") if is_separate else y


def convert_embedding(call: Call) -> Value:
    """Store all components of each embedding vector in one row."""
    builder, key = call.builder, id(call.operation)
    call.config["output_dim"] = builder.scale_size(key, call.config["output_dim"]) * builder.algebra.parts
    return Value(call.apply_copy(), builder.algebra.parts > 1, frozenset([key]))


def convert_channelwise_layer(call: Call) -> Value:
    """Convert a layer that keeps the channel count, and must treat the components of a channel together."""
    (x,) = call.inputs
    return replace(x, tensor=call.apply_counterpart() if x.is_packed else call.apply_copy())


def convert_dropout(call: Call) -> Value:
    noise_shape = call.config.get("noise_shape")
    if noise_shape and noise_shape[-1] != 1:
        call.config["noise_shape"] = (*noise_shape[:-1], None)
    return convert_channelwise_layer(call)


def convert_normalization(call: Call) -> Value:
    builder, config, (x,) = call.builder, call.config, call.inputs
    rank = len(x.tensor.shape)
    if [axis % rank for axis in keras.tree.flatten(config["axis"])] != [rank - 1]:
        raise NoCounterpartError(f"axis={config['axis']} is not the channel axis")
    if x.is_packed:
        config["axis"] = -1
    if config.get("groups", 1) > 1:
        builder.groups.require_integer(x.keys, builder.count_channels(x) // config["groups"])
    return replace(convert_channelwise_layer(call), is_gate=False)


def _create_recurrent_layer(builder: GraphBuilder, source: keras.Layer, key: int, x: Value, name: str) -> keras.Layer:
    config = builder.get_config(source) | {"name": name, "units": builder.scale_size(key, source.units)}
    if builder.algebra.parts == 1:
        return type(source).from_config(config)
    if activation_rules.get_activation_name(source) == "tanh":
        config["activation"] = "modtanh"
    else:
        config["activation"] = activation_rules.serialize_componentwise(source.activation)
    config = builder.to_algebra_config(config | {"real_input": not x.is_packed})
    return getattr(layers, type(source).__name__).from_config(config)


def convert_recurrent_layer(call: Call) -> Any:
    """Convert a GRU or an LSTM, or a `Bidirectional` of them. Its states have the size of its output."""
    builder, source, key = call.builder, call.operation, id(call.operation)
    x, *states = call.inputs
    directions = [source.forward_layer, source.backward_layer] if hasattr(source, "forward_layer") else [source]
    for direction in directions:
        if type(direction) not in (keras.layers.GRU, keras.layers.LSTM):
            raise NoCounterpartError(f"it wraps a {type(direction).__name__}")

    def create_layer(name: str) -> keras.Layer:
        if len(directions) == 1:
            return _create_recurrent_layer(builder, source, key, x, name)
        wrapper_class = layers.Bidirectional if builder.algebra.parts > 1 else keras.layers.Bidirectional
        forward, backward = (_create_recurrent_layer(builder, layer, key, x, layer.name) for layer in directions)
        return wrapper_class(forward, source.merge_mode, backward_layer=backward, name=name, dtype=source.dtype_policy)

    layer = builder.get_or_create_layer(key, source.name, create_layer)
    keys = builder.groups.merge(frozenset([key]).union(*(state.keys for state in states)))
    call.map_inputs(lambda value: value if value is x else builder.lift(value, source.name))
    outputs = builder.call_layer(layer, *call.args, **call.kwargs)
    return keras.tree.map_structure(lambda tensor: Value(tensor, builder.algebra.parts > 1, keys), outputs)


def convert_attention(call: Call) -> Any:
    """Convert a `MultiHeadAttention` over one sequence axis. Its attention scores are real."""
    builder, config, source = call.builder, call.config, call.operation
    query = call.args[0] if call.args else call.kwargs["query"]
    output_shape = keras.tree.flatten(config["output_shape"] or [])
    if len(query.tensor.shape) != 3 or len(output_shape) > 1 or len(call.args) > 3:
        raise NoCounterpartError("only inputs and outputs of shape (batch, length, channels) are supported")
    for name in ("key_dim", "value_dim"):
        config[name] = builder.scale_size((id(source), name), config[name])
    keys = query.keys
    if output_shape:
        config["output_shape"], keys = builder.scale_size(id(source), output_shape[0]), frozenset([id(source)])
    config["attention_axes"] = None
    call.lift_inputs()
    output, *scores = keras.tree.flatten(call.apply_counterpart() if call.is_packed else call.apply_copy())
    y = Value(output, call.is_packed, keys)
    return (y, Value(scores[0], False, builder.groups.fix([(id(source), "scores")], source.name))) if scores else y
