"""The conversion of layers and operations without weights. Most apply to packed tensors as they are."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np

from scnn import layers
from scnn.models.conversion.builder import Call, NoCounterpartError, Value
from scnn.models.conversion.channel_groups import Keys
from scnn.models.conversion.graph import describe_operation


def convert_spatial_layer(call: Call) -> Value:
    """Copy a layer that applies the same linear map to each channel."""
    if len(call.inputs) > 1:
        raise NoCounterpartError("it has several inputs")
    return replace(call.inputs[0], tensor=call.apply_copy())


def convert_masking(call: Call) -> Value:
    if call.is_packed and call.config["mask_value"]:
        raise NoCounterpartError("`mask_value` is not 0")
    return convert_spatial_layer(call)


def convert_axis_operation(call: Call) -> Value:
    """Copy a linear operation along `axis`, which must not be the channel axis."""
    axes = keras.tree.flatten(call.config["axis"])
    rank = len(call.inputs[0].tensor.shape) + (len(axes) if type(call.operation).__name__ == "ExpandDims" else 0)
    if any(axis is None or axis % rank == rank - 1 for axis in axes):
        raise NoCounterpartError(f"axis={call.config['axis']} includes the channel axis")
    return convert_spatial_layer(call)


def convert_transpose(call: Call) -> Value:
    order = call.config.get("dims") or call.config.get("axes")
    if not order or order[-1] not in (-1, len(call.inputs[0].tensor.shape) - 1):
        raise NoCounterpartError("it moves the channel axis")
    return convert_spatial_layer(call)


def convert_indexing(call: Call) -> Value:
    x, key = call.args
    indices = key if isinstance(key, tuple) else (key,)
    if not all(index is None or index is Ellipsis or isinstance(index, int | slice) for index in indices):
        raise NoCounterpartError("it indexes with an array")
    indexed_axis_count = sum(index is not None for index in indices)
    reaches_last_axis = Ellipsis in indices or indexed_axis_count == len(x.tensor.shape)
    if reaches_last_axis and indices[-1] not in (Ellipsis, slice(None)):
        raise NoCounterpartError("it indexes the channel axis")
    return convert_spatial_layer(call)


def convert_reshape(call: Call) -> Value:
    """Reshape the channels. The components of each stay adjacent at the end of the last axis."""
    builder, (x,) = call.builder, call.inputs
    name = "target_shape" if "target_shape" in call.config else "newshape"
    shape = keras.tree.flatten(call.config[name])
    if len(shape) < (1 if name == "target_shape" else 2):
        raise NoCounterpartError("its output has no channel axis")
    if shape[-1] != -1:
        ratio = builder.conversion.ratios.get(next(iter(x.keys)), 1)
        shape[-1] = int(shape[-1] * ratio) * (builder.algebra.parts if x.is_packed else 1)
    call.config[name] = tuple(shape)
    y = convert_spatial_layer(call)
    builder.groups.require_integer(x.keys, builder.count_channels(y))
    return y


def _collect_keys(values: list[Value]) -> Keys:
    return frozenset().union(*(x.keys for x in values))


def convert_concatenation(call: Call) -> Value:
    keys, rank = _collect_keys(call.inputs), len(call.inputs[0].tensor.shape)
    if call.config["axis"] is None:
        raise NoCounterpartError("axis=None flattens the batch")
    if call.config["axis"] % rank != rank - 1:
        call.builder.groups.merge(keys)
    if call.is_packed:
        call.lift_inputs()
    return Value(call.apply_copy(), call.is_packed, keys)


def _merge_operands(call: Call) -> tuple[Keys, bool]:
    """Give the operands of an elementwise operation one size. Also return whether one is broadcast over channels."""
    builder = call.builder
    channel_count = max(map(builder.count_channels, call.inputs))
    broadcast = [x for x in call.inputs if builder.count_channels(x) < channel_count]
    builder.groups.fix(_collect_keys(broadcast), describe_operation(call.operation))
    return builder.groups.merge(_collect_keys([x for x in call.inputs if x not in broadcast])), bool(broadcast)


def convert_sum(call: Call) -> Value:
    """Convert a sum, a difference or an average."""
    if len(call.args) == 2 and len(call.inputs) == 1:
        return _convert_constant_operation(call, is_offset=True)
    keys, is_broadcast = _merge_operands(call)
    if call.is_packed:
        if is_broadcast:
            raise NoCounterpartError("it broadcasts along the channel axis")
        call.lift_inputs()
    return Value(call.apply_copy(), call.is_packed, keys)


def convert_product(call: Call) -> Value:
    """Multiply in the algebra. A gate is real, so that it scales the other factor without rotating it."""
    if len(call.args) == 2 and len(call.inputs) == 1:
        return _convert_constant_operation(call, is_offset=False)
    builder, source = call.builder, call.operation
    keys, _ = _merge_operands(call)
    if not call.is_packed:
        return Value(call.apply_copy(), False, keys)
    if not isinstance(source, keras.Layer) and len({len(x.tensor.shape) for x in call.inputs}) > 1:
        raise NoCounterpartError("its operands have different ranks")
    call.map_inputs(lambda x: builder.take_real_part(x, source.name) if x.is_gate else x)
    call.lift_inputs()
    config = builder.to_algebra_config({"dtype": call.config.get("dtype", call.inputs[0].tensor.dtype)})
    return Value(builder.call_layer(builder.copy_layer(source, layers.Multiply, config), call.inputs), True, keys)


def convert_quotient(call: Call) -> Value:
    if isinstance(call.args[1], Value):
        raise NoCounterpartError("it divides by a tensor")
    return _convert_constant_operation(call, is_offset=False)


def _expand_constant(call: Call, constant: Any, is_offset: bool) -> Any:
    """Return a real constant in the layout of the input. An offset is added to the real part only."""
    builder, (x,) = call.builder, call.inputs
    values = keras.ops.convert_to_numpy(constant)
    is_per_channel = values.ndim > 0 and values.shape[-1] > 1
    if is_per_channel:
        if values.shape[-1] > builder.count_channels(x):
            raise NoCounterpartError("it broadcasts along the channel axis")
        builder.groups.fix(x.keys, describe_operation(call.operation))
    if not x.is_packed or not (is_per_channel or (is_offset and values.any())):
        return constant
    parts = builder.algebra.parts
    per_channel = values * np.ones(builder.count_channels(x))
    return np.kron(per_channel, np.eye(parts)[0] if is_offset else np.ones(parts)).astype(x.tensor.dtype)


def _convert_constant_operation(call: Call, is_offset: bool) -> Value:
    call.args = [item if isinstance(item, Value) else _expand_constant(call, item, is_offset) for item in call.args]
    return convert_spatial_layer(call)


def _apply_rescaling(call: Call, scale: Any, offset: Any) -> Value:
    config = {
        "scale": keras.ops.convert_to_numpy(_expand_constant(call, np.asarray(scale), is_offset=False)).tolist(),
        "offset": keras.ops.convert_to_numpy(_expand_constant(call, np.asarray(offset), is_offset=True)).tolist(),
        "dtype": call.config["dtype"],
    }
    layer = call.builder.copy_layer(call.operation, keras.layers.Rescaling, config)
    return replace(call.inputs[0], tensor=call.builder.call_layer(layer, call.inputs[0]))


def convert_rescaling(call: Call) -> Value:
    return _apply_rescaling(call, call.operation.scale, call.operation.offset)


def convert_feature_normalization(call: Call) -> Value:
    """Convert a `Normalization` with its statistics, which describe the data and are not learned."""
    source = call.operation
    if call.is_packed:
        mean, variance = (keras.ops.convert_to_numpy(value) for value in (source.mean, source.variance))
        deviation = np.maximum(np.sqrt(variance), keras.config.epsilon())
        scale, offset = (deviation, mean) if source.invert else (1 / deviation, -mean / deviation)
        return _apply_rescaling(call, scale, offset)
    if source.axis:
        call.builder.groups.fix(call.inputs[0].keys, describe_operation(source))
    y = convert_spatial_layer(call)
    layer = call.builder.called_layers[-1]
    layer.set_weights(source.get_weights())
    layer.finalize_state()
    return y
