"""The state of one conversion, and the steps from which the rules for individual layers are composed."""

import copy
import itertools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import keras

from scnn import algebra as algebras
from scnn import layers
from scnn.activations import ActivationLike
from scnn.algebra import Algebra
from scnn.backend import Tensor
from scnn.models.conversion.channel_groups import ChannelGroups, Keys, Ratios

_KERNEL_PREFIXES = ("kernel", "depthwise", "pointwise", "recurrent")


class NoCounterpartError(Exception):
    """A rule cannot convert a layer with these arguments. The message says what is not supported."""


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the converted model.

    Args:
        is_packed: whether its last axis holds the components of the algebra. Otherwise it is real.
        keys: the keys in `ChannelGroups` on which its channel count depends.
        is_gate: whether it comes from a sigmoid, so that a product uses only its real part.
    """

    tensor: Tensor
    is_packed: bool
    keys: Keys
    is_gate: bool = False


@dataclass
class Conversion:
    """The settings and the state that a model shares with its nested models.

    Args:
        ratios: the factors on the channel counts. Missing keys keep their size.
        activation: replaces the hidden activations, unless it is None.
        l2: adds `l2` / 2 times the sum of squares of kernels and biases that have no regularizer.
        lifted_ids: the ids of the shared layers that receive both real and packed inputs.
    """

    algebra: Algebra
    ratios: Ratios
    activation: ActivationLike
    l2: float
    lifted_ids: set[int]
    groups: ChannelGroups = field(default_factory=ChannelGroups)
    first_inputs: dict[int, list[Value]] = field(default_factory=dict)
    layers: dict[Hashable, Any] = field(default_factory=dict)
    submodels: dict[int, tuple[keras.Model, list[Value]]] = field(default_factory=dict)


def to_tensors(structure: Any) -> Any:
    return keras.tree.map_structure(lambda item: item.tensor if isinstance(item, Value) else item, structure)


def list_values(structure: Any) -> list[Value]:
    return [item for item in keras.tree.flatten(structure) if isinstance(item, Value)]


def _remove_seeds(config: Any) -> Any:
    if not isinstance(config, dict):
        return copy.copy(config)
    return {key: None if key == "seed" else _remove_seeds(value) for key, value in config.items()}


class GraphBuilder:
    """Creates and calls the layers of one converted model, without its nested models."""

    def __init__(self, conversion: Conversion, reserved_names: Iterable[str] = ()) -> None:
        self.conversion, self.algebra, self.groups = conversion, conversion.algebra, conversion.groups
        self.called_layers: list[keras.Layer] = []
        self._names = set(reserved_names)

    def get_config(self, operation: keras.Operation) -> dict[str, Any]:
        """Return the config of a new, trainable copy of `operation`, whose weights depend on the global seed."""
        config: dict[str, Any] = _remove_seeds(operation.get_config())
        if "trainable" in config:
            config["trainable"] = True
        if self.conversion.l2:
            regularizer = keras.regularizers.serialize(keras.regularizers.L2(self.conversion.l2 / 2))
            keys = [f"{prefix}_regularizer" for prefix in (*_KERNEL_PREFIXES, "bias")]
            config |= {key: config[key] or regularizer for key in keys if key in config}
        return config

    def to_algebra_config(self, config: dict[str, Any]) -> dict[str, Any]:
        """Return `config` for the scnn layer of the same name, with initial variances scaled to the algebra."""
        config = config | {"algebra": algebras.serialize(self.algebra)}
        for key in [f"{prefix}_initializer" for prefix in _KERNEL_PREFIXES]:
            initializer = keras.initializers.get(config.get(key))
            if isinstance(initializer, keras.initializers.VarianceScaling):
                scale = initializer.scale / self.algebra.gain
                scaled = keras.initializers.VarianceScaling(scale, initializer.mode, initializer.distribution)
                config[key] = keras.initializers.serialize(scaled)
        return config

    def get_or_create_layer(self, key: Hashable, name: str, create_layer: Callable[[str], Any]) -> Any:
        """Return the layer for `key`, so that shared layers stay shared. `create_layer` receives a unique name."""
        if key not in self.conversion.layers:
            candidates = itertools.chain([name], (f"{name}_call{index}" for index in itertools.count(1)))
            unique_name = next(candidate for candidate in candidates if candidate not in self._names)
            self._names.add(unique_name)
            self.conversion.layers[key] = create_layer(unique_name)
        return self.conversion.layers[key]

    def copy_layer(self, source: keras.Operation, layer_class: Any, config: dict[str, Any], suffix: str = "") -> Any:
        """Return a `layer_class` with `config` that replaces `source`, or the part of it that `suffix` names."""

        def create_layer(name: str) -> Any:
            if issubclass(layer_class, keras.Layer):
                return layer_class.from_config(config | {"name": name})
            operation = layer_class.from_config(config)
            operation.name = name  # Not every operation takes a name as an argument.
            return operation

        return self.get_or_create_layer((id(source), layer_class, repr(config)), source.name + suffix, create_layer)

    def call_layer(self, layer: Any, *args: Any, **kwargs: Any) -> Any:
        """Call `layer` on the tensors of the `Value`s among the arguments."""
        self.called_layers.append(layer)
        return layer(*to_tensors(args), **to_tensors(kwargs))

    def count_channels(self, x: Value) -> int:
        """Return the channel count of `x`, or 0 if it is unknown."""
        return int(x.tensor.shape[-1] or 0) // (self.algebra.parts if x.is_packed else 1)

    def scale_size(self, key: Hashable, size: int) -> int:
        """Return the new value of a channel count that the layer with `key` chooses."""
        self.groups.require_integer([key], size)
        return int(size * self.conversion.ratios.get(key, 1))

    def lift(self, x: Value, name: str) -> Value:
        """Return `x` as a packed tensor. In the real algebra, no tensor counts as packed."""
        if x.is_packed or self.algebra.parts == 1:
            return x
        return replace(x, tensor=self._call_conversion(layers.Lift, x, f"{name}_lift"), is_packed=True)

    def take_real_part(self, x: Value, name: str) -> Value:
        if not x.is_packed:
            return x
        return replace(x, tensor=self._call_conversion(layers.RealPart, x, f"{name}_real"), is_packed=False)

    def _call_conversion(self, layer_class: Any, x: Value, name: str) -> Tensor:
        dtype = x.tensor.dtype if "float" in x.tensor.dtype else None
        layer = self.get_or_create_layer(
            object(), name, lambda unique_name: layer_class(algebra=self.algebra, name=unique_name, dtype=dtype)
        )
        return self.call_layer(layer, x)


class Call:
    """One call of a layer or an operation in the source model. Its tensor arguments are `Value`s."""

    def __init__(self, builder: GraphBuilder, operation: keras.Operation, args: Any, kwargs: dict[str, Any]) -> None:
        self.builder, self.operation, self.args, self.kwargs = builder, operation, args, kwargs
        self.config = {} if isinstance(operation, keras.Model) else builder.get_config(operation)

    @property
    def inputs(self) -> list[Value]:
        """The tensor arguments, without masks."""
        return list_values([self.args, [value for name, value in self.kwargs.items() if not name.endswith("mask")]])

    @property
    def is_packed(self) -> bool:
        return any(x.is_packed for x in self.inputs)

    def map_inputs(self, function: Callable[[Value], Value]) -> None:
        """Replace each of `inputs` with its image under `function`."""
        images = {x: function(x) for x in dict.fromkeys(self.inputs)}
        self.args, self.kwargs = keras.tree.map_structure(
            lambda item: images.get(item, item) if isinstance(item, Value) else item, (self.args, self.kwargs)
        )

    def lift_inputs(self) -> None:
        self.map_inputs(lambda x: self.builder.lift(x, self.operation.name))

    def apply_copy(self) -> Any:
        """Call a layer of the same Keras class, with `config`."""
        layer = self.builder.copy_layer(self.operation, type(self.operation), self.config)
        return self.builder.call_layer(layer, *self.args, **self.kwargs)

    def apply_counterpart(self, **config: Any) -> Any:
        """Call the scnn layer of the same name."""
        layer_class = getattr(layers, type(self.operation).__name__)
        layer = self.builder.copy_layer(
            self.operation, layer_class, self.builder.to_algebra_config(self.config | config)
        )
        return self.builder.call_layer(layer, *self.args, **self.kwargs)
