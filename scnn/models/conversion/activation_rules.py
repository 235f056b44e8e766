"""The conversion of activations: on each component, or on the real part if they return probabilities."""

from dataclasses import replace
from typing import Any

import keras

from scnn import activations, layers
from scnn.models.conversion.builder import Call, NoCounterpartError, Value
from scnn.models.conversion.graph import is_from_keras

SOFTMAX_NAMES = ("softmax", "logsoftmax", "sparsemax")
_GATE_NAMES = ("sigmoid", "hardsigmoid")
ACTIVATION_CLASS_NAMES = (
    *("Activation", "ReLU", "LeakyReLU", "PReLU", "ELU", "Softmax"),
    *("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Gelu", "Silu", "HardSilu", "Softplus", "Softsign", "Tanh", "Mish"),
    *("Sigmoid", "HardSigmoid", "LogSoftmax", "Sparsemax"),
)
"""The layers and the operations of `keras.ops` that apply an activation and nothing else."""


def get_activation_name(operation: keras.Operation) -> str:
    """Return the name of the activation that `operation` applies or is, in lower case and without underscores."""
    activation = getattr(operation, "activation", operation)
    if isinstance(activation, keras.Operation):
        return type(activation).__name__.lower()
    if not is_from_keras(activation) or activation is keras.activations.glu:
        raise NoCounterpartError(f"the activation {getattr(activation, '__name__', activation)} may mix channels")
    return str(activation.__name__).replace("_", "")


def is_gate(operation: keras.Operation) -> bool:
    return get_activation_name(operation) in _GATE_NAMES


def is_replaced(call: Call) -> bool:
    """Return True if the user's choice of activation applies to this one."""
    fixed_names = ("linear", *_GATE_NAMES, *SOFTMAX_NAMES)
    return call.builder.conversion.activation is not None and get_activation_name(call.operation) not in fixed_names


def serialize_componentwise(function: Any) -> Any:
    """Return the config of the scnn activation that applies a Keras activation function to each component."""
    name = keras.activations.serialize(function)
    equivalent_names = {"linear": "linear", "relu": "crelu", "gelu": "cgelu"}
    return equivalent_names.get(name) or keras.saving.serialize_keras_object(activations.Partwise(name))


def apply_activation(call: Call, x: Value, suffix: str = "") -> Value:
    """Apply the activation of `call.operation` to `x`, in a layer of its own."""
    builder, source = call.builder, call.operation
    activation = getattr(source, "activation", source)
    if get_activation_name(source) in SOFTMAX_NAMES:
        x = builder.take_real_part(x, source.name)
    config = {"dtype": call.config.get("dtype")}
    if is_replaced(call) and (x.is_packed or builder.algebra.parts == 1):
        config = builder.to_algebra_config(config | {"activation": builder.conversion.activation})
        # An activation with weights needs one layer per channel count.
        layer = builder.copy_layer(source, layers.Activation, config | {"name": builder.count_channels(x)}, suffix)
    elif isinstance(activation, keras.Operation):
        layer = builder.copy_layer(source, type(activation), builder.get_config(activation), suffix)
    elif x.is_packed:
        config = builder.to_algebra_config(config | {"activation": serialize_componentwise(activation)})
        layer = builder.copy_layer(source, layers.Activation, config, suffix)
    else:
        config["activation"] = keras.activations.serialize(activation)
        layer = builder.copy_layer(source, keras.layers.Activation, config, suffix)
    masks = {name: value for name, value in call.kwargs.items() if name == "mask"}
    return replace(x, tensor=builder.call_layer(layer, x, **masks), is_gate=is_gate(source))


def convert_activation(call: Call) -> Value:
    return apply_activation(call, call.inputs[0])
