"""Traversal of the graph of a Sequential or Functional model."""

from collections.abc import Callable
from typing import Any

import keras

from scnn.errors import ConfigError
from scnn.layers.base import AlgebraLayer


def describe_operation(operation: keras.Operation) -> str:
    """Return the name and class of a layer or an operation, for error messages."""
    kind = "layer" if isinstance(operation, keras.Layer) else "operation"
    return f"{kind} '{operation.name}' ({type(operation).__name__})"


def is_from_keras(class_or_function: Any) -> bool:
    return bool(class_or_function.__module__.partition(".")[0] == "keras")


def has_graph(model: Any) -> bool:
    """Return True for a Functional model, and for a Sequential model whose input shape is known."""
    return (
        isinstance(model, keras.Model)
        and isinstance(model, keras.Function | keras.Sequential)
        and hasattr(model, "inputs")
    )


def validate_convertible(model: Any) -> None:
    """Raise `ConfigError` unless `model` is a graph of Keras's built-in layers and operations."""
    for layer in model.layers if isinstance(model, keras.Model) else []:
        _validate_operation(layer)
    if not has_graph(model) or not is_from_keras(type(model).call):
        received = describe_operation(model) if isinstance(model, keras.Model) else repr(model)
        raise ConfigError(
            "Expected a Functional model, or a Sequential model that starts with keras.Input. A subclassed model "
            f"has no graph to convert. Received: {received}"
        )
    for tensor in model.inputs:
        if "complex" in tensor.dtype:
            raise ConfigError(f"Expected a real model. Received: model '{model.name}' with a {tensor.dtype} input")
    for operation in to_functional(model).operations:
        if not isinstance(operation, keras.Layer):
            _validate_operation(operation)


def _validate_operation(operation: keras.Operation) -> None:
    if isinstance(operation, keras.Model):
        validate_convertible(operation)
    elif isinstance(operation, AlgebraLayer):
        raise ConfigError(
            "Expected a real Keras model. To train a model of scnn layers, pass a function build_model(algebra, width) "
            f"as `arch`. Received: {describe_operation(operation)} in the {operation.algebra.name} algebra"
        )
    elif not is_from_keras(type(operation)) or isinstance(operation, keras.layers.Lambda):
        raise ConfigError(
            f"Expected a model of Keras's built-in layers, without Lambda. Received: {describe_operation(operation)}, "
            "which has no counterpart in scnn"
        )
    for attribute in ("layer", "forward_layer", "backward_layer", "activation"):
        if isinstance(sublayer := getattr(operation, attribute, None), keras.Layer):
            _validate_operation(sublayer)


def to_functional(model: keras.Model) -> keras.Model:
    """Return a plain Functional model with the graph and the layers of `model`, for traversal and not for training."""
    if isinstance(model, keras.Sequential):
        inputs, outputs = model.inputs[0], model.outputs[0] if len(model.outputs) == 1 else model.outputs
    else:
        inputs, outputs = model.input, model.output
    # Outside this scope, torch registers each variable, which fails for the unallocated seed state of a dropout layer.
    with keras.StatelessScope(initialize_variables=False):
        return keras.Model(inputs, outputs, name=model.name)


def get_input_names(model: keras.Model) -> list[str]:
    """Return the names of the input layers, in the order of `model.inputs`."""
    input_layers = [layer for layer in to_functional(model).layers if isinstance(layer, keras.layers.InputLayer)]
    return [next(layer.name for layer in input_layers if layer.output is tensor) for tensor in model.inputs]


def replay_graph(model: keras.Model, call_function: Callable[..., Any], input_tensors: Any = None) -> keras.Model:
    """Return the model in which `call_function(operation, *args, **kwargs)` replaces each call of an operation."""
    return keras.models.clone_model(
        to_functional(model), input_tensors, clone_function=lambda operation: operation, call_function=call_function
    )
