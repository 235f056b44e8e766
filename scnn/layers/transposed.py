"""1D, 2D and 3D transposed convolutions."""

from typing import Any, Literal

from scnn import ops
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.layers.base_conv import BaseConv
from scnn.ops.geometry import broadcast_to_axes, compute_transposed_size
from scnn.utils.arguments import IntOrTuple, register


class BaseConvTranspose(BaseConv):
    """Base class of the transposed convolutions."""

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrTuple,
        strides: IntOrTuple = 1,
        padding: Literal["valid", "same"] = "valid",
        output_padding: IntOrTuple | None = None,
        data_format: Literal["channels_last"] | None = None,
        dilation_rate: IntOrTuple = 1,
        *,
        groups: int = 1,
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
        self.output_padding = None
        if output_padding is not None:
            self.output_padding = broadcast_to_axes(output_padding, self.rank)
            pairs = zip(self.output_padding, self.strides, strict=False)
            if len(self.output_padding) != self.rank or any(size not in range(stride) for size, stride in pairs):
                raise ValueError(
                    "Expected 0 <= output_padding < strides on each spatial axis. "
                    f"Received: output_padding={output_padding!r}, strides={strides!r}"
                )

    def compute_output_size(self, axis: int, size: int) -> int:
        dilated_kernel_size = (self.kernel_size[axis] - 1) * self.dilation_rate[axis] + 1
        output_padding = None if self.output_padding is None else self.output_padding[axis]
        return compute_transposed_size(size, dilated_kernel_size, self.strides[axis], self.padding, output_padding)

    def apply_kernel(self, inputs: Tensor, kernel: Tensor, training: bool | None) -> Tensor:
        self.check_input_shape(inputs)
        outputs = ops.conv_transpose(
            inputs,
            kernel,
            self.bias,
            algebra=self.algebra,
            strides=self.strides,
            padding=self.padding,
            output_padding=self.output_padding,
            dilation_rate=self.dilation_rate,
            real_input=self.real_input,
            training=training is True,
        )
        return self.apply_activation(outputs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "output_padding": self.output_padding}


@register
class Conv1DTranspose(BaseConvTranspose):
    """1D transposed convolution in an algebra.

    The kernel has shape `(*kernel_size, channels / groups, filters, components)`, and is not conjugated. Keras stores
    the channel and filter axes in the opposite order.

    Args:
        filters: Integer, the number of output channels.
        kernel_size: Integer, or one per spatial axis: the size of the convolution window.
        strides: Integer, or one per spatial axis: the upsampling factor.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        output_padding: Integer, or one per spatial axis: the padding added at the end of the output. Less than
            `strides`.
        data_format: Only `"channels_last"` is supported.
        dilation_rate: Integer, or one per spatial axis: the spacing between kernel entries. Either `strides` or
            `dilation_rate` must be 1.
        groups: Integer, the number of channel groups that are convolved separately.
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

    >>> layer = Conv1DTranspose(3, 4, strides=2, padding="same", algebra="complex")
    >>> tuple(layer(np.ones((4, 16, 2))).shape)
    (4, 32, 6)
    """

    rank = 1


@register
class Conv2DTranspose(BaseConvTranspose):
    """2D transposed convolution in an algebra.

    The kernel has shape `(*kernel_size, channels / groups, filters, components)`, and is not conjugated. Keras stores
    the channel and filter axes in the opposite order.

    Args:
        filters: Integer, the number of output channels.
        kernel_size: Integer, or one per spatial axis: the size of the convolution window.
        strides: Integer, or one per spatial axis: the upsampling factor.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        output_padding: Integer, or one per spatial axis: the padding added at the end of the output. Less than
            `strides`.
        data_format: Only `"channels_last"` is supported.
        dilation_rate: Integer, or one per spatial axis: the spacing between kernel entries. Either `strides` or
            `dilation_rate` must be 1.
        groups: Integer, the number of channel groups that are convolved separately.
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

    >>> layer = Conv2DTranspose(3, 2, strides=2, algebra="split")
    >>> tuple(layer(np.ones((4, 8, 8, 4))).shape)
    (4, 16, 16, 6)
    """

    rank = 2


@register
class Conv3DTranspose(BaseConvTranspose):
    """3D transposed convolution in an algebra.

    The kernel has shape `(*kernel_size, channels / groups, filters, components)`, and is not conjugated. Keras stores
    the channel and filter axes in the opposite order.

    Args:
        filters: Integer, the number of output channels.
        kernel_size: Integer, or one per spatial axis: the size of the convolution window.
        strides: Integer, or one per spatial axis: the upsampling factor.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        output_padding: Integer, or one per spatial axis: the padding added at the end of the output. Less than
            `strides`.
        data_format: Only `"channels_last"` is supported.
        dilation_rate: Integer, or one per spatial axis: the spacing between kernel entries. Either `strides` or
            `dilation_rate` must be 1.
        groups: Integer, the number of channel groups that are convolved separately.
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

    >>> layer = Conv3DTranspose(1, 3, algebra="complex")
    >>> tuple(layer(np.ones((1, 4, 4, 4, 2))).shape)
    (1, 6, 6, 6, 2)
    """

    rank = 3
