"""Depthwise and depthwise-separable convolutions."""

from typing import Any, Literal

import keras

from scnn import backend, initializers, ops
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.layers.base import ActivatedLayer, Shape
from scnn.ops.depthwise import depthwise_conv
from scnn.ops.geometry import WindowAxis
from scnn.utils.arguments import (
    IntOrTuple,
    register,
    standardize_tuple,
    validate_choice,
    validate_data_format,
    validate_positive_int,
)


class BaseDepthwiseConv(ActivatedLayer):
    """Base class of the depthwise convolutions. Subclasses set `rank`, the number of spatial axes."""

    rank: int

    def __init__(
        self,
        kernel_size: IntOrTuple,
        strides: IntOrTuple = 1,
        padding: Literal["valid", "same"] = "valid",
        depth_multiplier: int = 1,
        data_format: Literal["channels_last"] | None = None,
        dilation_rate: IntOrTuple = 1,
        *,
        algebra: AlgebraLike,
        activation: ActivationLike = None,
        real_input: bool = False,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(algebra=algebra, activation=activation, activity_regularizer=activity_regularizer, **kwargs)
        self.kernel_size = standardize_tuple(kernel_size, self.rank, "kernel_size")
        self.strides = standardize_tuple(strides, self.rank, "strides")
        self.padding = validate_choice(padding, ["valid", "same"], "padding")
        self.depth_multiplier = validate_positive_int(depth_multiplier, "depth_multiplier")
        validate_data_format(data_format)
        self.dilation_rate = standardize_tuple(dilation_rate, self.rank, "dilation_rate")
        self.real_input = real_input
        self.use_bias = use_bias
        self.depthwise_initializer = initializers.get(depthwise_initializer, self.algebra)
        self.bias_initializer = initializers.get(bias_initializer, self.algebra)
        self.depthwise_regularizer = keras.regularizers.get(depthwise_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.depthwise_constraint = keras.constraints.get(depthwise_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)
        self.supports_masking = False

    def build(self, input_shape: Shape) -> None:
        self.kernel = self._add_depthwise_kernel("kernel", input_shape)
        self._build_bias_and_activation(self.count_channels(input_shape) * self.depth_multiplier)

    def _add_depthwise_kernel(self, name: str, input_shape: Shape) -> keras.Variable:
        self.compute_output_shape(input_shape)
        shape = (*self.kernel_size, self.count_channels(input_shape), self.depth_multiplier)
        return self.add_algebra_weight(
            name, shape, self.depthwise_initializer, self.depthwise_regularizer, self.depthwise_constraint
        )

    def _build_bias_and_activation(self, channel_count: int) -> None:
        self.bias = None
        if self.use_bias:
            self.bias = self.add_algebra_weight(
                "bias", (channel_count,), self.bias_initializer, self.bias_regularizer, self.bias_constraint
            )
        self.build_activation(channel_count)

    def _convolve_depthwise(self, inputs: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        inputs = self.standardize_inputs(inputs)
        self.check_channel_count(inputs, kernel.shape[-3])
        self.compute_output_shape(backend.get_static_shape(inputs))
        return depthwise_conv(
            inputs,
            kernel,
            bias,
            algebra=self.algebra,
            strides=self.strides,
            padding=self.padding,
            dilation_rate=self.dilation_rate,
            real_input=self.real_input,
        )

    def call(self, inputs: Tensor) -> Tensor:
        return self.apply_activation(self._convolve_depthwise(inputs, self.kernel, self.bias))

    def _compute_output_size(self, axis: int, size: int) -> int:
        return WindowAxis.from_padding(
            size, self.kernel_size[axis], self.strides[axis], self.dilation_rate[axis], self.padding
        ).output_size

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        spatial_shape = self.compute_spatial_shape(input_shape, self.rank, self._compute_output_size)
        channel_count = self.count_channels(input_shape) * self.depth_multiplier
        return (input_shape[0], *spatial_shape, channel_count * self.algebra.parts)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "depth_multiplier": self.depth_multiplier,
            "dilation_rate": self.dilation_rate,
            "real_input": self.real_input,
            "use_bias": self.use_bias,
            "depthwise_initializer": keras.initializers.serialize(self.depthwise_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "depthwise_regularizer": keras.regularizers.serialize(self.depthwise_regularizer),
            "bias_regularizer": keras.regularizers.serialize(self.bias_regularizer),
            "depthwise_constraint": keras.constraints.serialize(self.depthwise_constraint),
            "bias_constraint": keras.constraints.serialize(self.bias_constraint),
        }


class BaseSeparableConv(BaseDepthwiseConv):
    """Base class of the separable convolutions: a depthwise convolution, then a pointwise one."""

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrTuple,
        strides: IntOrTuple = 1,
        padding: Literal["valid", "same"] = "valid",
        data_format: Literal["channels_last"] | None = None,
        dilation_rate: IntOrTuple = 1,
        depth_multiplier: int = 1,
        *,
        algebra: AlgebraLike,
        activation: ActivationLike = None,
        real_input: bool = False,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot",
        pointwise_initializer: Any = "glorot",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        pointwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        depthwise_constraint: Any = None,
        pointwise_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            strides=strides,
            padding=padding,
            depth_multiplier=depth_multiplier,
            data_format=data_format,
            dilation_rate=dilation_rate,
            algebra=algebra,
            activation=activation,
            real_input=real_input,
            use_bias=use_bias,
            depthwise_initializer=depthwise_initializer,
            bias_initializer=bias_initializer,
            depthwise_regularizer=depthwise_regularizer,
            bias_regularizer=bias_regularizer,
            activity_regularizer=activity_regularizer,
            depthwise_constraint=depthwise_constraint,
            bias_constraint=bias_constraint,
            **kwargs,
        )
        self.filters = validate_positive_int(filters, "filters")
        self.pointwise_initializer = initializers.get(pointwise_initializer, self.algebra)
        self.pointwise_regularizer = keras.regularizers.get(pointwise_regularizer)
        self.pointwise_constraint = keras.constraints.get(pointwise_constraint)

    def build(self, input_shape: Shape) -> None:
        self.depthwise_kernel = self._add_depthwise_kernel("depthwise_kernel", input_shape)
        pointwise_shape = (*[1] * self.rank, self.count_channels(input_shape) * self.depth_multiplier, self.filters)
        self.pointwise_kernel = self.add_algebra_weight(
            "pointwise_kernel",
            pointwise_shape,
            self.pointwise_initializer,
            self.pointwise_regularizer,
            self.pointwise_constraint,
        )
        self._build_bias_and_activation(self.filters)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        outputs = self._convolve_depthwise(inputs, self.depthwise_kernel, None)
        outputs = ops.conv(outputs, self.pointwise_kernel, self.bias, algebra=self.algebra, training=training is True)
        return self.apply_activation(outputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*super().compute_output_shape(input_shape)[:-1], self.filters * self.algebra.parts)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "filters": self.filters,
            "pointwise_initializer": keras.initializers.serialize(self.pointwise_initializer),
            "pointwise_regularizer": keras.regularizers.serialize(self.pointwise_regularizer),
            "pointwise_constraint": keras.constraints.serialize(self.pointwise_constraint),
        }


@register
class DepthwiseConv1D(BaseDepthwiseConv):
    """1D depthwise convolution: each input channel is convolved with its own filters.

    The kernel has shape `(*kernel_size, channels, depth_multiplier, components)`.

    Args:
        kernel_size: Integer, or one per spatial axis: the size of the convolution window.
        strides: Integer, or one per spatial axis: the step of the window.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        depth_multiplier: Integer, the number of depthwise output channels per input channel.
        data_format: Only `"channels_last"` is supported.
        dilation_rate: Integer, or one per spatial axis: the spacing between kernel entries.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        activation: A name in `scnn.activations.NAMED`, an object from `scnn.activations`, or a function of a
            packed tensor. None applies no activation.
        real_input: If True, the input is real. Equivalent to a preceding `Lift`, but faster.
        use_bias: If True, add a learned bias to each output channel.
        depthwise_initializer: `"glorot"` or `"he"`, both scaled to the algebra, or a Keras initializer.
        bias_initializer: Keras initializer of the bias.
        depthwise_regularizer: Keras regularizer of the depthwise kernel. L1 sums moduli.
        bias_regularizer: Keras regularizer of the bias. L1 sums moduli.
        activity_regularizer: Keras regularizer of the output. L1 sums moduli.
        depthwise_constraint: Keras constraint on the depthwise kernel. Norm constraints act on moduli.
        bias_constraint: Keras constraint on the bias. Norm constraints act on moduli.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, length, channels * components)`.

    Output shape: `(batch, new_length, channels * depth_multiplier * components)`.

    >>> layer = DepthwiseConv1D(3, depth_multiplier=2, algebra="complex")
    >>> tuple(layer(np.ones((4, 16, 6))).shape)
    (4, 14, 12)
    """

    rank = 1


@register
class DepthwiseConv2D(BaseDepthwiseConv):
    """2D depthwise convolution: each input channel is convolved with its own filters.

    The kernel has shape `(*kernel_size, channels, depth_multiplier, components)`.

    Args:
        kernel_size: Integer, or one per spatial axis: the size of the convolution window.
        strides: Integer, or one per spatial axis: the step of the window.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        depth_multiplier: Integer, the number of depthwise output channels per input channel.
        data_format: Only `"channels_last"` is supported.
        dilation_rate: Integer, or one per spatial axis: the spacing between kernel entries.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        activation: A name in `scnn.activations.NAMED`, an object from `scnn.activations`, or a function of a
            packed tensor. None applies no activation.
        real_input: If True, the input is real. Equivalent to a preceding `Lift`, but faster.
        use_bias: If True, add a learned bias to each output channel.
        depthwise_initializer: `"glorot"` or `"he"`, both scaled to the algebra, or a Keras initializer.
        bias_initializer: Keras initializer of the bias.
        depthwise_regularizer: Keras regularizer of the depthwise kernel. L1 sums moduli.
        bias_regularizer: Keras regularizer of the bias. L1 sums moduli.
        activity_regularizer: Keras regularizer of the output. L1 sums moduli.
        depthwise_constraint: Keras constraint on the depthwise kernel. Norm constraints act on moduli.
        bias_constraint: Keras constraint on the bias. Norm constraints act on moduli.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, height, width, channels * components)`.

    Output shape: `(batch, new_height, new_width, channels * depth_multiplier * components)`.

    >>> layer = DepthwiseConv2D(3, depth_multiplier=2, algebra="complex")
    >>> tuple(layer(np.ones((4, 16, 16, 6))).shape)
    (4, 14, 14, 12)
    """

    rank = 2


@register
class SeparableConv1D(BaseSeparableConv):
    """1D depthwise convolution, followed by a pointwise convolution that mixes the channels.

    `depthwise_kernel` has shape `(*kernel_size, channels, depth_multiplier, components)`, and `pointwise_kernel`
    has shape `(1, channels * depth_multiplier, filters, components)`.

    Args:
        filters: Integer, the number of output channels.
        kernel_size: Integer, or one per spatial axis: the size of the convolution window.
        strides: Integer, or one per spatial axis: the step of the window.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        data_format: Only `"channels_last"` is supported.
        dilation_rate: Integer, or one per spatial axis: the spacing between kernel entries.
        depth_multiplier: Integer, the number of depthwise output channels per input channel.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        activation: A name in `scnn.activations.NAMED`, an object from `scnn.activations`, or a function of a
            packed tensor. None applies no activation.
        real_input: If True, the input is real. Equivalent to a preceding `Lift`, but faster.
        use_bias: If True, add a learned bias to each output channel.
        depthwise_initializer: `"glorot"` or `"he"`, both scaled to the algebra, or a Keras initializer.
        pointwise_initializer: `"glorot"` or `"he"`, both scaled to the algebra, or a Keras initializer.
        bias_initializer: Keras initializer of the bias.
        depthwise_regularizer: Keras regularizer of the depthwise kernel. L1 sums moduli.
        pointwise_regularizer: Keras regularizer of the pointwise kernel. L1 sums moduli.
        bias_regularizer: Keras regularizer of the bias. L1 sums moduli.
        activity_regularizer: Keras regularizer of the output. L1 sums moduli.
        depthwise_constraint: Keras constraint on the depthwise kernel. Norm constraints act on moduli.
        pointwise_constraint: Keras constraint on the pointwise kernel. Norm constraints act on moduli.
        bias_constraint: Keras constraint on the bias. Norm constraints act on moduli.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, length, channels * components)`.

    Output shape: `(batch, new_length, filters * components)`.

    >>> layer = SeparableConv1D(6, 3, algebra="complex")
    >>> tuple(layer(np.ones((4, 16, 6))).shape)
    (4, 14, 12)
    """

    rank = 1


@register
class SeparableConv2D(BaseSeparableConv):
    """2D depthwise convolution, followed by a pointwise convolution that mixes the channels.

    `depthwise_kernel` has shape `(*kernel_size, channels, depth_multiplier, components)`, and `pointwise_kernel`
    has shape `(1, 1, channels * depth_multiplier, filters, components)`.

    Args:
        filters: Integer, the number of output channels.
        kernel_size: Integer, or one per spatial axis: the size of the convolution window.
        strides: Integer, or one per spatial axis: the step of the window.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        data_format: Only `"channels_last"` is supported.
        dilation_rate: Integer, or one per spatial axis: the spacing between kernel entries.
        depth_multiplier: Integer, the number of depthwise output channels per input channel.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        activation: A name in `scnn.activations.NAMED`, an object from `scnn.activations`, or a function of a
            packed tensor. None applies no activation.
        real_input: If True, the input is real. Equivalent to a preceding `Lift`, but faster.
        use_bias: If True, add a learned bias to each output channel.
        depthwise_initializer: `"glorot"` or `"he"`, both scaled to the algebra, or a Keras initializer.
        pointwise_initializer: `"glorot"` or `"he"`, both scaled to the algebra, or a Keras initializer.
        bias_initializer: Keras initializer of the bias.
        depthwise_regularizer: Keras regularizer of the depthwise kernel. L1 sums moduli.
        pointwise_regularizer: Keras regularizer of the pointwise kernel. L1 sums moduli.
        bias_regularizer: Keras regularizer of the bias. L1 sums moduli.
        activity_regularizer: Keras regularizer of the output. L1 sums moduli.
        depthwise_constraint: Keras constraint on the depthwise kernel. Norm constraints act on moduli.
        pointwise_constraint: Keras constraint on the pointwise kernel. Norm constraints act on moduli.
        bias_constraint: Keras constraint on the bias. Norm constraints act on moduli.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, height, width, channels * components)`.

    Output shape: `(batch, new_height, new_width, filters * components)`.

    >>> layer = SeparableConv2D(6, 3, algebra="complex")
    >>> tuple(layer(np.ones((4, 16, 16, 6))).shape)
    (4, 14, 14, 12)
    """

    rank = 2
