"""Base classes of the scnn layers."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np

from scnn import activations, backend, constraints, initializers, regularizers
from scnn import algebra as algebras
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.layers import guards
from scnn.ops import layout
from scnn.ops.pooling import mean_pool
from scnn.utils.arguments import remove_unsupported_arguments

type Shape = tuple[Any, ...]

_INPUT_KEYWORDS = ("inputs", "sequences", "query", "value", "key")


class AlgebraLayer(keras.layers.Layer):
    """Base class of the layers on packed tensors, in which the components of a channel are adjacent on the last axis.

    Calling the layer packs complex inputs and casts integer ones to float. `keras.layers.TimeDistributed` bypasses
    `__call__`, so a subclass's `call` starts with `standardize_inputs`.

    Attributes:
        real_input: Whether the input is real rather than packed.
        real_output: Whether the output is real rather than packed.
    """

    real_input = False
    real_output = False

    def __init__(self, *, algebra: AlgebraLike, activity_regularizer: Any = None, **kwargs: Any) -> None:
        algebra = algebras.get(algebra)
        activity_regularizer = keras.regularizers.get(activity_regularizer)
        output_algebra = algebras.REAL if self.real_output else algebra
        adapted_regularizer = regularizers.adapt_to_algebra(activity_regularizer, output_algebra)
        super().__init__(activity_regularizer=adapted_regularizer, **kwargs)
        backend.validate_dtype(self.variable_dtype)
        self.algebra = algebra
        self._original_activity_regularizer = activity_regularizer

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        guards.check_callers(self, self.algebra.parts)
        guards.check_upstream_graph((args, kwargs), AlgebraLayer)
        if any(map(layout.is_complex, keras.tree.flatten((args, kwargs)))):
            args, kwargs = keras.tree.map_structure(self.pack_if_complex, (args, kwargs))
        args = keras.tree.map_structure(self._cast_if_integer, args)
        kwargs |= {name: self._cast_if_integer(kwargs[name]) for name in _INPUT_KEYWORDS if name in kwargs}
        return super().__call__(*args, **kwargs)

    def _cast_if_integer(self, value: Any) -> Any:
        """Keras autocasts only floats, so integers such as PCM samples would get integer arithmetic."""
        if "int" not in str(getattr(value, "dtype", "")):
            return value
        return backend.copy_mask(value, keras.ops.cast(value, self.variable_dtype))

    def pack_if_complex(self, value: Any) -> Any:
        """Return a complex tensor as a packed one, and any other value unchanged."""
        if not layout.is_complex(value):
            return value
        if self.real_input or self.algebra.parts != 2:
            expected = "real" if self.real_input else f"packed {self.algebra.name}"
            raise ValueError(
                f"Expected a {expected} input for layer '{self.name}'. scnn.pack and scnn.layers.Pack convert each "
                "complex channel to two real ones. Received: a complex input"
            )
        return layout.pack(value)

    def standardize_inputs(self, inputs: Tensor) -> Tensor:
        """Return the argument of `call` as a float tensor, also if a wrapper bypassed `__call__`."""
        if layout.is_complex(inputs):
            raise ValueError(
                f"Expected a real or packed input for the Keras wrapper around layer '{self.name}'. Put "
                f"scnn.layers.Pack before the wrapper. Received: dtype={backend.get_dtype(inputs)}"
            )
        return self._cast_if_integer(inputs)

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Set the weights as Keras does. A weight of shape `(..., 2)` also accepts a complex array of shape `(...)`."""
        values = list(weights)
        for index, (weight, value) in enumerate(zip(self.weights, weights, strict=False)):
            if not layout.is_complex(value):
                continue
            if getattr(weight, "parts", None) != 2 or tuple(value.shape) != tuple(weight.shape[:-1]):
                raise ValueError(
                    f"Expected a real array of shape {weight.shape} for weight '{weight.path}' or, if the weight has "
                    "two components, a complex array of that shape without the last axis. "
                    f"Received: a complex array of shape {tuple(value.shape)}"
                )
            values[index] = layout.pack(np.asarray(value)[..., None])
        super().set_weights(values)

    def count_channels(self, input_shape: Shape, rank: int | None = None) -> int:
        """Validate `input_shape` and return its number of channels. `rank` is the required number of spatial axes."""
        component_count = 1 if self.real_input else self.algebra.parts
        if rank is not None and len(input_shape) != rank + 2:
            raise ValueError(
                f"Expected an input with {rank + 2} axes (batch, {rank} spatial, channels) for layer '{self.name}'. "
                f"Received: input_shape={input_shape}"
            )
        if not input_shape or input_shape[-1] is None or input_shape[-1] % component_count:
            raise ValueError(
                f"Expected a packed {self.algebra.name} input for layer '{self.name}': the size of the last axis must "
                f"be known and a multiple of {component_count}. For real data such as RGB images, put "
                'scnn.layers.Lift first. For complex data, start with keras.Input(shape, dtype="complex64"), and put '
                f"scnn.layers.Pack or scnn.pack before any Keras wrapper. Received: input_shape={input_shape}"
            )
        return int(input_shape[-1]) // component_count

    def check_channel_count(self, inputs: Tensor, expected_count: int) -> None:
        """Raise unless `inputs` has `expected_count` channels. Another count could broadcast, or act as groups."""
        if self.count_channels(backend.get_static_shape(inputs)) != expected_count:
            raise ValueError(
                f"Expected the {expected_count} channels for which layer '{self.name}' was built. If a Keras wrapper "
                "built it on complex data, put scnn.layers.Pack or scnn.pack before the wrapper. "
                f"Received: input_shape={tuple(inputs.shape)}"
            )

    def compute_spatial_shape(
        self, input_shape: Shape, rank: int, compute_size: Callable[[int, int], int]
    ) -> list[int | None]:
        """Validate `input_shape` and return `compute_size(axis, size)` for each spatial axis of known size."""
        self.count_channels(input_shape, rank)
        sizes = [None if size is None else compute_size(axis, size) for axis, size in enumerate(input_shape[1:-1])]
        if any(size is not None and size < 1 for size in sizes):
            raise ValueError(
                f"Expected a larger input for layer '{self.name}': its window does not fit, so the output would be "
                f"empty. Received: input_shape={input_shape}"
            )
        return sizes

    def add_algebra_weight(
        self, name: str, shape: Shape, initializer: Any, regularizer: Any = None, constraint: Any = None, **kwargs: Any
    ) -> keras.Variable:
        """Add a weight of shape `(*shape, components)`, with the Keras objects adapted to the algebra."""
        shape = (*shape, self.algebra.parts)
        weight = self.add_weight(
            name=name,
            shape=shape,
            initializer=self.adapt_initializer(name, initializer),
            regularizer=regularizers.adapt_to_algebra(regularizer, self.algebra),
            constraint=constraints.adapt_to_algebra(constraint, shape),
            **kwargs,
        )
        weight.parts = self.algebra.parts  # The optimizers read it to apply a complex learning rate.
        return weight

    def adapt_initializer(self, weight_name: str, initializer: Any) -> Any:
        """Return an initializer that fills all components of the weight `weight_name`."""
        return initializers.AlgebraInitializer(initializer, self.algebra)

    def build(self, input_shape: Shape) -> None:
        self.count_channels(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), "algebra": algebras.serialize(self.algebra)}
        if self._original_activity_regularizer is not None:
            config["activity_regularizer"] = keras.regularizers.serialize(self._original_activity_regularizer)
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Create a layer from its config, or from the config of its Keras namesake with an added `algebra` key."""
        return cls(**config)


def deserialize_wrapped_layer(serialized: dict[str, Any], algebra: AlgebraLike | None) -> Any:
    """Deserialize the layer in a wrapper's config. With `algebra`, a Keras layer becomes its scnn namesake."""
    namesake = keras.saving.get_registered_object(f"scnn>{serialized['class_name']}")
    if algebra is not None and namesake is not None and serialized.get("module") == "keras.layers":
        return namesake.from_config({**serialized["config"], "algebra": algebra})
    return keras.saving.deserialize_keras_object(serialized)


class ActivatedLayer(AlgebraLayer):
    """Base class of the layers with an `activation`. The activation's weights are attributes of the layer."""

    def __init__(self, *, algebra: AlgebraLike, activation: Any, **kwargs: Any) -> None:
        super().__init__(algebra=algebra, **kwargs)
        if isinstance(activation, dict):
            activation = keras.saving.deserialize_keras_object(activation)
        self.activation = "linear" if activation is None else activation
        self.resolved_activation = activations.get(self.activation, self.algebra)
        self.supports_masking = True

    def build_activation(self, channel_count: int) -> None:
        for name, initializer in self.resolved_activation.weights.items():
            if hasattr(self, name):
                raise ValueError(
                    f"Expected the weights of activation {self.activation!r} to have names that are not attributes "
                    f"of the layer; rename this one. Received: {name!r}"
                )
            setattr(self, name, self.add_weight(name=name, shape=(channel_count,), initializer=initializer))
        if isinstance(self.activation, keras.Layer) and not self.activation.built:
            self.activation.build((None, channel_count * self.algebra.parts))

    @property
    def activation_weights(self) -> list[keras.Variable]:
        return [getattr(self, name) for name in self.resolved_activation.weights]

    def apply_activation(self, x: Tensor, pool_size: int = 1) -> Tensor:
        """Apply the activation, followed by average pooling if `pool_size` is greater than 1."""
        activation, weights = self.resolved_activation, self.activation_weights
        if pool_size > 1:
            return mean_pool(
                activation.function, x, *weights, size=pool_size, algebra=self.algebra, pure=activation.pure
            )
        return activation.function(x, *weights, algebra=self.algebra)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "activation": keras.saving.serialize_keras_object(self.activation)}


class KernelLayer(ActivatedLayer):
    """Base class of the layers with a kernel `(*kernel_size, in, out, components)` and a bias `(out, components)`."""

    def __init__(
        self,
        *,
        real_input: bool,
        use_bias: bool,
        kernel_initializer: Any,
        bias_initializer: Any,
        kernel_regularizer: Any,
        bias_regularizer: Any,
        kernel_constraint: Any,
        bias_constraint: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(**remove_unsupported_arguments(kwargs, {"lora_rank": [None], "lora_alpha": [None]}))
        self.real_input = real_input
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer, self.algebra)
        self.bias_initializer = initializers.get(bias_initializer, self.algebra)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)

    def add_kernel(self, shape: Shape) -> keras.Variable:
        return self.add_algebra_weight(
            "kernel", shape, self.kernel_initializer, self.kernel_regularizer, self.kernel_constraint
        )

    def add_bias(self, shape: Shape) -> keras.Variable | None:
        if not self.use_bias:
            return None
        return self.add_algebra_weight(
            "bias", shape, self.bias_initializer, self.bias_regularizer, self.bias_constraint
        )

    def build_weights(self, kernel_shape: Shape) -> None:
        self.kernel = self.add_kernel(kernel_shape)
        self.bias = self.add_bias(kernel_shape[-1:])
        self.build_activation(kernel_shape[-1])

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return self.apply_kernel(self.standardize_inputs(inputs), self.kernel, training)

    def apply_kernel(self, inputs: Tensor, kernel: Tensor, training: bool | None) -> Tensor:
        """Return the layer's output, computed with `kernel` instead of `self.kernel`."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "real_input": self.real_input,
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": keras.regularizers.serialize(self.bias_regularizer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
            "bias_constraint": keras.constraints.serialize(self.bias_constraint),
        }


class ComplexLayer(AlgebraLayer):
    """Base class of the layers that are defined only for complex values, and therefore need no `algebra`."""

    def __init__(self, *, algebra: AlgebraLike = "complex", **kwargs: Any) -> None:
        super().__init__(algebra=algebra, **kwargs)
        if self.algebra != algebras.COMPLEX:
            raise ValueError(
                f"Expected no `algebra` argument, or the complex algebra: {type(self).__name__} treats any input with "
                f"two components as complex. Received: algebra={algebra!r}"
            )
