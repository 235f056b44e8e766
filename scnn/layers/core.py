"""The dense and activation layers."""

from typing import Any

from scnn import ops
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.layers.base import ActivatedLayer, KernelLayer, Shape
from scnn.utils.arguments import register, remove_unsupported_arguments, validate_positive_int


@register
class Dense(KernelLayer):
    """Densely connected layer in an algebra, with a kernel `(channels, units, components)`.

    Args:
        units: Integer, the number of output channels.
        activation: A name in `scnn.activations.NAMED`, an object from `scnn.activations`, or a function of a packed
            tensor. None applies no activation.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        real_input: If True, the input is real. Equivalent to a preceding `Lift`, but faster.
        use_bias: If True, add a learned bias to each output channel.
        kernel_initializer: `"glorot"` or `"he"`, both scaled to the algebra, or a Keras initializer.
        bias_initializer: Keras initializer of the bias.
        kernel_regularizer: Keras regularizer of the kernel. L1 sums moduli.
        bias_regularizer: Keras regularizer of the bias. L1 sums moduli.
        activity_regularizer: Keras regularizer of the output. L1 sums moduli.
        kernel_constraint: Keras constraint on the kernel. Norm constraints act on moduli.
        bias_constraint: Keras constraint on the bias. Norm constraints act on moduli.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels * components)`.

    Output shape: `(..., units * components)`.

    >>> layer = Dense(3, "relu", algebra="split")
    >>> tuple(layer(np.ones((4, 10))).shape)
    (4, 6)
    """

    def __init__(
        self,
        units: int,
        activation: ActivationLike = None,
        *,
        algebra: AlgebraLike,
        real_input: bool = False,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            algebra=algebra,
            activation=activation,
            real_input=real_input,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
            kernel_constraint=kernel_constraint,
            bias_constraint=bias_constraint,
            activity_regularizer=activity_regularizer,
            **remove_unsupported_arguments(kwargs, {"quantization_config": [None]}),
        )
        self.units = validate_positive_int(units, "units")

    def build(self, input_shape: Shape) -> None:
        self.build_weights((self.count_channels(input_shape), self.units))

    def apply_kernel(self, inputs: Tensor, kernel: Tensor, training: bool | None) -> Tensor:
        self.check_channel_count(inputs, self.kernel.shape[0])
        outputs = ops.dense(
            inputs, kernel, self.bias, algebra=self.algebra, real_input=self.real_input, training=training is True
        )
        return self.apply_activation(outputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units * self.algebra.parts)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}


@register
class Activation(ActivatedLayer):
    """Applies an activation to each channel. `modrelu` learns a real `threshold` per channel.

    Args:
        activation: A name in `scnn.activations.NAMED`, an object from `scnn.activations`, or a function of a packed
            tensor. None applies no activation.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels * components)`.

    Output shape: `(..., channels * components)`.

    >>> layer = Activation("relu", algebra="split")
    >>> keras.ops.convert_to_numpy(layer(np.array([[1.0, -2.0, -3.0, 4.0]]))).tolist()
    [[1.0, -2.0, 0.0, 0.0]]
    """

    def __init__(self, activation: ActivationLike = None, *, algebra: AlgebraLike, **kwargs: Any) -> None:
        super().__init__(algebra=algebra, activation=activation, **kwargs)

    def build(self, input_shape: Shape) -> None:
        self.build_activation(self.count_channels(input_shape))

    def call(self, inputs: Tensor) -> Tensor:
        return self.apply_activation(self.standardize_inputs(inputs))
