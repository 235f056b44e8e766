"""Transposed convolutions of any rank in any algebra."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import mul
from typing import Any

from keras import ops

from scnn import algebra as algebras
from scnn import backend
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.ops import costs, products
from scnn.ops.convolution import groups, planner
from scnn.ops.convolution.forward import conv
from scnn.ops.convolution.spec import ConvolutionSpec
from scnn.ops.geometry import broadcast_to_axes, compute_transposed_size
from scnn.ops.products import Product

STRIDED_STRATEGIES = {name: planner.STRATEGIES[name] for name in ("block", "factored")}
"""The strategies that accept any real product, and therefore apply to a strided transposed convolution."""


def _convolve_groups(product: Product, group_count: int, x: Tensor, kernel: Tensor) -> Tensor:
    """Compute the grouped form of the ungrouped transposed convolution `product`."""

    def convolve_separately(x: Tensor, kernel: Tensor) -> Tensor:
        outputs = map(product, ops.split(x, group_count, -1), ops.split(kernel, group_count, -2))
        return ops.concatenate(list(outputs), axis=-1)

    if not backend.should_optimize_for_cpu(x):
        return convolve_separately(x, kernel)
    return groups.multiply_merged_groups(lambda *_: product, convolve_separately, group_count, x, kernel)


def _multiply_disjoint_windows(x: Tensor, kernel: Tensor) -> Tensor:
    """Compute a real transposed convolution whose strides equal its kernel size, as one matrix product."""
    *kernel_size, in_channels, out_channels = kernel.shape
    (batch_size, *spatial_shape, _), rank = ops.shape(x), len(kernel_size)
    matrix = ops.reshape(ops.moveaxis(kernel, -2, 0), (in_channels, math.prod(kernel_size) * out_channels))
    y = backend.matmul(ops.reshape(x, (batch_size * math.prod(spatial_shape), in_channels)), matrix)
    y = ops.reshape(y, (batch_size, *spatial_shape, *kernel_size, out_channels))
    interleaved_axes = [axis for index in range(1, rank + 1) for axis in (index, index + rank)]
    y = ops.transpose(y, (0, *interleaved_axes, 2 * rank + 1))
    return ops.reshape(y, (batch_size, *map(mul, spatial_shape, kernel_size), out_channels))


def conv_transpose(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    algebra: AlgebraLike,
    strides: int | Sequence[int] = 1,
    padding: str = "valid",
    output_padding: int | Sequence[int] | None = None,
    dilation_rate: int | Sequence[int] = 1,
    real_input: bool = False,
    training: bool = False,
    strategy: str | None = None,
) -> Tensor:
    """Compute the transposed convolution of `x` with `kernel` in `algebra`, and add `bias`.

    The shapes and the arguments are those of `conv`. Either `strides` or `dilation_rate` must be 1 on every axis.
    """
    algebra, x, kernel = algebras.get(algebra), backend.convert_to_tensor(x), backend.convert_to_tensor(kernel)
    *kernel_size, in_channels, out_channels, _ = kernel.shape
    rank = len(kernel_size)
    strides, dilation_rate = broadcast_to_axes(strides, rank), broadcast_to_axes(dilation_rate, rank)
    options: dict[str, Any] = {"algebra": algebra, "real_input": real_input, "training": training, "strategy": strategy}

    # For each axis: the output size for one input position, and the offset of the output within the dilated kernel.
    output_paddings = [None] * rank if output_padding is None else broadcast_to_axes(output_padding, rank)
    dilated_sizes = [(size - 1) * dilation + 1 for size, dilation in zip(kernel_size, dilation_rate, strict=True)]
    unit_sizes = [
        compute_transposed_size(1, size, stride, padding, extra)
        for size, stride, extra in zip(dilated_sizes, strides, output_paddings, strict=True)
    ]
    offsets = [max(size - unit_size, 0) // 2 for size, unit_size in zip(dilated_sizes, unit_sizes, strict=True)]

    if max(strides) == 1:  # This is a convolution with the flipped kernel, so every strategy is available.
        pad_width = [
            (size - 1 - offset, offset + unit_size - 1)
            for size, offset, unit_size in zip(dilated_sizes, offsets, unit_sizes, strict=True)
        ]
        x, kernel = ops.pad(x, [(0, 0), *pad_width, (0, 0)]), reduce(ops.flip, range(rank), kernel)
        return conv(x, kernel, bias, dilation_rate=dilation_rate, **options)

    group_count = x.shape[-1] // (in_channels * (1 if real_input else algebra.parts))
    if group_count > 1:
        product = partial(conv_transpose, strides=strides, padding=padding, output_padding=output_padding, **options)
        return products.add_bias(_convolve_groups(product, group_count, x, kernel), bias)

    # The cost equals that of the adjoint: the convolution from the output to the input.
    batch_size, *spatial_shape, _ = backend.get_static_shape(x)
    adjoint_spec = ConvolutionSpec(
        batch_size=costs.estimate_batch_size(batch_size, training),
        spatial_shape=tuple(size and size * stride for size, stride in zip(spatial_shape, strides, strict=True)),
        kernel_size=tuple(kernel_size),
        strides=strides,
        dilation_rate=dilation_rate,
        padding="same",
        in_channels=out_channels,
        out_channels=in_channels,
        algebra=algebra,
        real_input=real_input,
    )
    use_cost_model = backend.should_optimize_for_cpu(x) and bool(adjoint_spec.axes)
    strategy = products.select_strategy(STRIDED_STRATEGIES, adjoint_spec, use_cost_model, strategy)
    real_padding = padding if output_padding is None else "valid"
    convolve_real: Product = partial(backend.conv_transpose, strides=strides, padding=real_padding)
    if use_cost_model and strides == tuple(kernel_size):
        convolve_real = _multiply_disjoint_windows

    def convolve_batch(x: Tensor) -> Tensor:
        if strategy == "factored":
            y = products.multiply_factored(convolve_real, x, kernel, algebra)
        else:
            y = convolve_real(x, products.build_block_kernel(kernel, algebra, real_input))
        if output_padding is not None:
            sizes = zip(ops.shape(x)[1:-1], strides, offsets, unit_sizes, strict=True)
            crops = [slice(offset, offset + (size - 1) * stride + unit) for size, stride, offset, unit in sizes]
            y = ops.pad(y, [(0, 0), *((0, stride) for stride in strides), (0, 0)])[:, *crops]
        return products.add_bias(y, bias)

    return backend.call_with_padded_batch(convolve_batch, x)
