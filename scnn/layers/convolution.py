"""1D, 2D and 3D convolutions."""

from typing import Any, Literal

from scnn import ops
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.layers.base_conv import BaseConv
from scnn.ops.geometry import WindowAxis
from scnn.utils.arguments import IntOrTuple, register, validate_positive_int


class BaseForwardConv(BaseConv):
    """Base class of `Conv1D`, `Conv2D` and `Conv3D`."""

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrTuple,
        strides: IntOrTuple = 1,
        padding: Literal["valid", "same"] = "valid",
        data_format: Literal["channels_last"] | None = None,
        dilation_rate: IntOrTuple = 1,
        groups: int = 1,
        *,
        mean_pool: int = 1,
        algebra: AlgebraLike,
        activation: ActivationLike = None,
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
            filters=filters,
            kernel_size=kernel_size,
            strides=strides,
            padding=padding,
            data_format=data_format,
            dilation_rate=dilation_rate,
            groups=groups,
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
            **kwargs,
        )
        self.mean_pool = validate_positive_int(mean_pool, "mean_pool")

    def compute_output_size(self, axis: int, size: int) -> int:
        geometry = WindowAxis.from_padding(
            size, self.kernel_size[axis], self.strides[axis], self.dilation_rate[axis], self.padding
        )
        return geometry.output_size // self.mean_pool

    def apply_kernel(self, inputs: Tensor, kernel: Tensor, training: bool | None) -> Tensor:
        self.check_input_shape(inputs)
        outputs = ops.conv(
            inputs,
            kernel,
            self.bias,
            algebra=self.algebra,
            strides=self.strides,
            padding=self.padding,
            dilation_rate=self.dilation_rate,
            real_input=self.real_input,
            training=training is True,
        )
        return self.apply_activation(outputs, self.mean_pool)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mean_pool": self.mean_pool}


@register
class Conv1D(BaseForwardConv):
    """1D convolution in an algebra, with a kernel `(*kernel_size, channels / groups, filters, components)`.

    Args:
        filters: Integer, the number of output channels.
        kernel_size: Integer, or one per spatial axis: the size of the convolution window.
        strides: Integer, or one per spatial axis: the step of the window.
        padding: `"valid"` (no padding), `"same"` (both ends are padded) or `"causal"` (only the start is padded).
        data_format: Only `"channels_last"` is supported.
        dilation_rate: Integer, or one per spatial axis: the spacing between kernel entries. Either `strides` or
            `dilation_rate` must be 1.
        groups: Integer, the number of channel groups that are convolved separately.
        mean_pool: Integer, the size and stride of an average pooling after the activation.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        activation: A name in `scnn.activations.NAMED`, an object from `scnn.activations`, or a function of a packed
            tensor. None applies no activation.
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

    Input shape: `(batch, length, channels * components)`.

    Output shape: `(batch, new_length, filters * components)`.

    >>> layer = Conv1D(8, 5, padding="causal", activation="modrelu", algebra="complex")
    >>> tuple(layer(np.ones((4, 128, 2))).shape)
    (4, 128, 16)
    """

    rank = 1
    supported_paddings = ("valid", "same", "causal")

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrTuple,
        strides: IntOrTuple = 1,
        padding: Literal["valid", "same", "causal"] = "valid",
        data_format: Literal["channels_last"] | None = None,
        dilation_rate: IntOrTuple = 1,
        groups: int = 1,
        *,
        mean_pool: int = 1,
        algebra: AlgebraLike,
        activation: ActivationLike = None,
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
            filters=filters,
            kernel_size=kernel_size,
            strides=strides,
            padding=padding,  # type: ignore[arg-type]
            data_format=data_format,
            dilation_rate=dilation_rate,
            groups=groups,
            mean_pool=mean_pool,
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
            **kwargs,
        )


@register
class Conv2D(BaseForwardConv):
    """2D convolution in an algebra, with a kernel `(*kernel_size, channels / groups, filters, components)`.

    Args:
        filters: Integer, the number of output channels.
        kernel_size: Integer, or one per spatial axis: the size of the convolution window.
        strides: Integer, or one per spatial axis: the step of the window.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        data_format: Only `"channels_last"` is supported.
        dilation_rate: Integer, or one per spatial axis: the spacing between kernel entries. Either `strides` or
            `dilation_rate` must be 1.
        groups: Integer, the number of channel groups that are convolved separately.
        mean_pool: Integer, the size and stride of an average pooling after the activation.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        activation: A name in `scnn.activations.NAMED`, an object from `scnn.activations`, or a function of a packed
            tensor. None applies no activation.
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

    Input shape: `(batch, height, width, channels * components)`.

    Output shape: `(batch, new_height, new_width, filters * components)`.

    >>> layer = Conv2D(6, 5, activation="relu", real_input=True, algebra="split")
    >>> tuple(layer(np.ones((4, 32, 32, 3))).shape)
    (4, 28, 28, 12)
    """

    rank = 2


@register
class Conv3D(BaseForwardConv):
    """3D convolution in an algebra, with a kernel `(*kernel_size, channels / groups, filters, components)`.

    Args:
        filters: Integer, the number of output channels.
        kernel_size: Integer, or one per spatial axis: the size of the convolution window.
        strides: Integer, or one per spatial axis: the step of the window.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        data_format: Only `"channels_last"` is supported.
        dilation_rate: Integer, or one per spatial axis: the spacing between kernel entries. Either `strides` or
            `dilation_rate` must be 1.
        groups: Integer, the number of channel groups that are convolved separately.
        mean_pool: Integer, the size and stride of an average pooling after the activation.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        activation: A name in `scnn.activations.NAMED`, an object from `scnn.activations`, or a function of a packed
            tensor. None applies no activation.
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

    Input shape: `(batch, depth, height, width, channels * components)`.

    Output shape: `(batch, new_depth, new_height, new_width, filters * components)`.

    >>> layer = Conv3D(2, 3, strides=2, padding="same", algebra="quaternion")
    >>> tuple(layer(np.ones((1, 8, 8, 8, 4))).shape)
    (1, 4, 4, 4, 8)
    """

    rank = 3
