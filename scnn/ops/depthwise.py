"""Depthwise convolution in an algebra, as a few real depthwise convolutions over all channels."""

from collections.abc import Sequence

from keras import ops

from scnn import algebra as algebras
from scnn import backend
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.ops import layout, products
from scnn.ops.formulas import sum_terms
from scnn.ops.geometry import WindowAxis, broadcast_to_axes


def depthwise_conv(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    algebra: AlgebraLike,
    strides: int | Sequence[int] = 1,
    padding: str = "valid",
    dilation_rate: int | Sequence[int] = 1,
    real_input: bool = False,
) -> Tensor:
    """Convolve each channel of `x` with its own filters.

    Args:
        x: Packed tensor `(batch, *spatial_shape, channels * components)`, with one or two spatial axes.
        kernel: Tensor `(*kernel_size, channels, depth_multiplier, components)`.
        bias: Optional tensor `(channels * depth_multiplier, components)`.
        algebra: The algebra of the product `kernel * x`.
        strides: An integer, or one per spatial axis.
        padding: `"valid"` or `"same"`.
        dilation_rate: An integer, or one per spatial axis.
        real_input: If True, `x` is real, with shape `(batch, *spatial_shape, channels)`.

    Returns:
        A packed tensor with `channels * depth_multiplier` channels, in the order of `keras.ops.depthwise_conv`.
    """
    if padding not in ("valid", "same"):
        raise ValueError(f"Expected `padding` to be 'valid' or 'same'. Received: padding={padding!r}")
    algebra = algebras.get(algebra)
    x, kernel = backend.convert_to_tensor(x), backend.convert_to_tensor(kernel)
    *kernel_size, channel_count, depth_multiplier, _ = kernel.shape
    strides = broadcast_to_axes(strides, len(kernel_size))
    dilation_rate = broadcast_to_axes(dilation_rate, len(kernel_size))

    def convolve_real(inputs: Tensor, real_kernel: Tensor) -> Tensor:
        outputs = ops.depthwise_conv(inputs, real_kernel, strides, padding, "channels_last", dilation_rate)
        if backend.get_static_shape(inputs)[0] != 0:
            return outputs
        # oneDNN returns the input's shape for an empty batch.
        axes = zip(inputs.shape[1:-1], kernel_size, strides, dilation_rate, strict=True)
        spatial_shape = [WindowAxis.from_padding(*axis, padding).output_size for axis in axes]
        return ops.reshape(outputs, (0, *spatial_shape, channel_count * real_kernel.shape[-1]))

    if real_input or algebra.parts == 1:
        outputs = convolve_real(x, layout.fold(kernel))
    elif algebra.factorization and backend.should_optimize_for_cpu(x):
        outputs = products.multiply_factored(convolve_real, x, kernel, algebra)
    else:
        # Each input component contributes to every output component, through its rows of the block kernel.
        block_kernel = products.build_block_kernel(kernel, algebra, False)
        block_shape = (*kernel_size, channel_count, algebra.parts, depth_multiplier * algebra.parts)
        real_kernels = ops.unstack(ops.reshape(block_kernel, block_shape), algebra.parts, axis=-2)
        outputs = sum_terms(list(map(convolve_real, backend.split_components(x, algebra.parts), real_kernels)))
    return products.add_bias(outputs, bias)
