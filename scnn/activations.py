"""Activations of packed tensors, and the lookup behind the layers' `activation` argument."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from numbers import Real
from typing import Any, Literal

import keras

from scnn import ops
from scnn.algebra import COMPLEX, REAL, Algebra
from scnn.backend import Tensor
from scnn.ops.activations import TANH_ALGEBRAS
from scnn.utils.arguments import register

type Function = Callable[[Tensor], Tensor]

# These normalize over the channel axis. Keras's other activations are elementwise.
_CHANNEL_AXIS_FUNCTIONS = (keras.activations.softmax, keras.activations.log_softmax, keras.activations.sparsemax)


class Activation:
    """An activation function, with the algebras that support it and its trainable weights.

    Args:
        function: Callable `function(x, *weights, algebra=...)` that maps a packed tensor to a packed tensor.
        defined_in: Callable that returns whether an `Algebra` supports this activation.
        weights: Mapping from the name of each trainable weight to its Keras initializer. A weight holds one real
            scalar per channel.
        pure: Whether `function` depends only on its arguments. A pure function can be compiled together with the
            operations that follow it.
    """

    def __init__(
        self,
        function: Callable[..., Tensor],
        defined_in: Callable[[Algebra], bool] = lambda algebra: True,
        weights: Mapping[str, Any] | None = None,
        pure: bool = True,
    ) -> None:
        self.function = function
        self.defined_in = defined_in
        self.weights = dict(weights or {})
        self.pure = pure

    def get_config(self) -> dict[str, Any]:
        raise ValueError(
            "An `Activation` instance cannot be serialized. Add it to `scnn.activations.NAMED`, and pass its name as "
            "`activation`."
        )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Activation":
        return cls(**config)


def _gelu(x: Tensor) -> Tensor:
    return x * 0.5 * (1 + keras.ops.erf(x * 0.5**0.5))


def _make_exportable(function: Function) -> Function:
    """Replace Keras's GELU by an equivalent one: TensorFlow's implementation uses `erfc`, which ONNX lacks."""
    return _gelu if function is keras.activations.gelu else function


def _apply_to_rows(function: Callable[..., Tensor], x: Tensor, **kwargs: Any) -> Tensor:
    """Apply `function` to `x` reshaped to `(rows, x.shape[-1])`, and restore the shape."""
    rows = keras.ops.reshape(x, (-1, x.shape[-1]))
    return keras.ops.reshape(function(rows, **kwargs), keras.ops.shape(x))


class _ExtendedActivation(Activation):
    """A real activation, extended to an algebra by `extension(x, function=..., algebra=...)`."""

    def __init__(self, extension: Callable[..., Tensor], activation: Any) -> None:
        self.real_activation = keras.activations.get(activation)
        if isinstance(self.real_activation, keras.Layer) or self.real_activation is keras.activations.glu:
            raise ValueError(
                "Expected `activation` to be a plain function that preserves the shape of its input. "
                f"Received: activation={activation!r}"
            )
        function = partial(extension, function=_make_exportable(self.real_activation))
        if self.real_activation in _CHANNEL_AXIS_FUNCTIONS:
            # Elementwise ops merge spatial positions into the channel axis, unless the input is a matrix.
            function = partial(_apply_to_rows, function)
        super().__init__(function)

    def get_config(self) -> dict[str, Any]:
        return {"activation": keras.activations.serialize(self.real_activation)}


@register
class Partwise(_ExtendedActivation):
    """Applies a real activation to each component separately.

    Args:
        activation: The name of a Keras activation, or an elementwise function.

    >>> layer = scnn.layers.Activation(Partwise("relu6"), algebra="complex")
    >>> keras.ops.convert_to_numpy(layer(np.array([[7 - 1j]]))).tolist()
    [[6.0, 0.0]]
    """

    def __init__(self, activation: str | Function) -> None:
        super().__init__(ops.partwise, activation)


@register
class Radial(_ExtendedActivation):
    """Applies a real activation `f` to the modulus and preserves the phase: `f(|z|) z / |z|`, and 0 at `z = 0`.

    Args:
        activation: The name of a Keras activation, or an elementwise function.

    >>> layer = scnn.layers.Activation(Radial("tanh"), algebra="complex")
    >>> keras.ops.convert_to_numpy(layer(np.array([[-100j]]))).round(5).tolist() == [[0, -1]]
    True
    """

    def __init__(self, activation: str | Function) -> None:
        super().__init__(ops.radial, activation)


@register
class ModReLU(Activation):
    """Computes `relu(|z| + b) z / |z|`, with one trainable real threshold `b` per channel.

    Args:
        threshold_initializer: A Keras initializer for `b`, or its initial value. With the default, zeros, the
            activation is initially linear.

    >>> layer = scnn.layers.Activation(ModReLU(-1.0), algebra="complex")
    >>> keras.ops.convert_to_numpy(layer(np.array([[4j]]))).tolist()
    [[0.0, 3.0]]
    """

    def __init__(self, threshold_initializer: Any = "zeros") -> None:
        if isinstance(threshold_initializer, Real):
            threshold_initializer = keras.initializers.Constant(float(threshold_initializer))
        super().__init__(ops.modrelu, weights={"threshold": keras.initializers.get(threshold_initializer)})

    def get_config(self) -> dict[str, Any]:
        return {"threshold_initializer": keras.initializers.serialize(self.weights["threshold"])}


NAMED = {
    "linear": Activation(lambda x, algebra: x),
    "relu": Activation(ops.relu),
    "crelu": Activation(lambda x, algebra: ops.crelu(x)),
    "cgelu": Partwise("gelu"),
    "zrelu": Activation(lambda x, algebra: ops.zrelu(x), lambda algebra: algebra.parts == 2),
    "modrelu": ModReLU(),
    "modtanh": Radial("tanh"),
    "cardioid": Activation(lambda x, algebra: ops.cardioid(x), lambda algebra: algebra == COMPLEX),
    "tanh": Activation(ops.tanh, lambda algebra: algebra in TANH_ALGEBRAS),
}
"""The activations that layers accept by name. The real algebra also accepts the name of any Keras activation."""

type Name = Literal["linear", "relu", "crelu", "cgelu", "zrelu", "modrelu", "modtanh", "cardioid", "tanh"]
type ActivationLike = Name | str | Activation | Function | None


@cache  # Compiled functions are cached by the identity of `Activation.function`.
def _find_keras_activation(name: str) -> Activation | None:
    """Return Keras's activation `name` as an activation of the real algebra, or None if Keras has none."""
    try:
        function = _make_exportable(keras.activations.get(name))
    except ValueError:
        return None
    return Activation(lambda x, algebra: function(x), lambda algebra: algebra == REAL)


def get(activation: ActivationLike, algebra: Algebra) -> Activation:
    """Return the `Activation` for a layer's `activation` argument.

    Args:
        activation: None, a key of `NAMED`, an `Activation`, a Keras layer, or a function of packed tensors. In the
            real algebra, also the name of a Keras activation.
        algebra: The layer's algebra.

    Raises:
        ValueError: If `activation` is unknown, or `algebra` does not support it.
    """
    if isinstance(activation, type):
        raise ValueError(
            f"Expected `activation` to be an instance, such as {activation.__name__}(...). "
            f"Received: the class {activation.__name__}"
        )
    if isinstance(activation, keras.Layer):
        # The layer is built for a matrix, so that its weights are per channel and not per position.
        return Activation(lambda x, algebra: _apply_to_rows(activation, x), pure=False)
    if callable(activation):
        return Activation(lambda x, algebra: activation(x), pure=False)

    resolved: Any = "linear" if activation in (None, "") else activation
    if isinstance(resolved, str):
        resolved = NAMED.get(resolved) or _find_keras_activation(resolved)
    if isinstance(resolved, Activation) and resolved.defined_in(algebra):
        return resolved

    supported_names = [name for name, candidate in NAMED.items() if candidate.defined_in(algebra)]
    keras_form = "by name" if algebra == REAL else "wrapped in scnn.activations.Partwise or Radial"
    raise ValueError(
        f"Expected an activation of the {algebra.name} algebra: one of {supported_names}, a function, or a Keras "
        f"activation {keras_form}. Received: activation={activation!r}"
    )
