"""Removal of the layers whose job the training engine does: scaling the input, and the final activation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras

from scnn.errors import ConfigError
from scnn.models.conversion.activation_rules import ACTIVATION_CLASS_NAMES
from scnn.models.conversion.dispatch import SPATIAL_CLASS_NAMES
from scnn.models.conversion.graph import describe_operation, has_graph, replay_graph, to_functional

_SHAPE_CLASS_NAMES = (*SPATIAL_CLASS_NAMES, "InputLayer", "Reshape", "Permute", "Squeeze", "ExpandDims", "Dropout")
_ARITHMETIC_CLASS_NAMES = ("Add", "Subtract", "Multiply", "Divide", "TrueDivide")


def _skip_operation(name: str, *args: Any) -> Any:
    return keras.layers.Identity(name=name)(next(filter(keras.backend.is_keras_tensor, args)))


def _replace_operations(model: keras.Model, replacements: dict[int, Callable[..., Any]]) -> keras.Model:
    """Return a model that shares the layers of `model`, except those whose ids are in `replacements`."""
    if not replacements:
        return model

    def call_function(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        return replacements.get(id(operation), operation)(*args, **kwargs)

    return replay_graph(model, call_function)


def remove_input_scaling(model: keras.Model) -> keras.Model:
    """Return `model` without the rescaling that it applies to its input, which arrives standardized in a run."""
    replacements: dict[int, Callable[..., Any]] = {}
    for operation in to_functional(model).operations:
        class_name = type(operation).__name__
        is_arithmetic = class_name in _ARITHMETIC_CLASS_NAMES and not isinstance(operation, keras.Layer)
        if class_name in ("Rescaling", "Normalization") or (is_arithmetic and _has_one_input(operation)):
            replacements[id(operation)] = partial(_skip_operation, operation.name)
        elif isinstance(operation, keras.Model):
            if (edited := remove_input_scaling(operation)) is not operation:
                replacements[id(operation)] = edited
            if operation.trainable_weights:
                break
        elif class_name not in _SHAPE_CLASS_NAMES:
            if class_name == "Embedding" or hasattr(operation, "value_range"):
                raise ConfigError(
                    "Expected a model that accepts standardized inputs. "
                    f"Received: {describe_operation(operation)}, which needs the raw values"
                )
            break
    return _replace_operations(model, replacements)


def _has_one_input(operation: keras.Operation) -> bool:
    return len(keras.tree.flatten(operation.input)) == 1


def remove_final_activation(model: keras.Model) -> keras.Model:
    """Return `model` without its final activation, because a run needs logits or standardized targets."""
    if not has_graph(model):
        return model
    for operation in reversed(to_functional(model).operations):
        if type(operation).__name__ not in _SHAPE_CLASS_NAMES:
            linear = _remove_activation(operation)
            return _replace_operations(model, {} if linear is operation else {id(operation): linear})
    return model


def _remove_activation(operation: Any) -> Any:
    if isinstance(operation, keras.Model):
        return remove_final_activation(operation)
    if isinstance(operation, keras.layers.TimeDistributed):
        linear = _remove_activation(operation.layer)
        if linear is operation.layer:
            return operation
        return keras.layers.TimeDistributed(linear, name=operation.name)
    if type(operation).__name__ in ACTIVATION_CLASS_NAMES:
        return keras.layers.Identity(name=operation.name)
    if isinstance(operation, keras.layers.RNN) or getattr(operation, "activation", None) in (
        None,
        "linear",
        keras.activations.linear,
    ):
        return operation
    return type(operation).from_config(operation.get_config() | {"activation": "linear"})
