"""Grouped convolutions as a few ungrouped ones with block-diagonal kernels. Built-in grouped ones are slow on a CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops.convolution import block, planner
from scnn.ops.convolution.fallback import multiply_with_fallback
from scnn.ops.convolution.spec import ConvolutionSpec
from scnn.ops.products import Product

_MAX_MERGED_CHANNELS = 32
"""Narrow groups are merged up to this many real input channels, which fill the vector lanes."""


def multiply_merged_groups(
    build_product: Callable[[int, int], Product], grouped_product: Product, group_count: int, x: Tensor, kernel: Tensor
) -> Tensor:
    """Compute `grouped_product(x, kernel)` with one ungrouped product for each set of merged groups.

    Args:
        build_product: a function from the numbers of input and output channels to an ungrouped product.
        grouped_product: the fallback for non-finite values, which the zero blocks would spread to other groups.
    """
    in_channels, out_channels = kernel.shape[-3:-1]
    max_merge_size = max(_MAX_MERGED_CHANNELS * group_count // x.shape[-1], 1)
    merge_size = max(size for size in range(1, max_merge_size + 1) if group_count % size == 0)
    product_count = group_count // merge_size
    block_diagonal = np.kron(np.eye(merge_size), np.ones((in_channels, out_channels // group_count)))
    kernel_mask = np.tile(block_diagonal, product_count)[..., None] > 0

    def multiply_merged(x: Tensor, kernel: Tensor) -> Tensor:
        kernel = ops.where(kernel_mask, ops.concatenate([kernel] * merge_size, axis=-3), ops.zeros((), kernel.dtype))
        inputs, kernels = ops.split(x, product_count, axis=-1), ops.split(kernel, product_count, axis=-2)
        product = build_product(merge_size * in_channels, out_channels // product_count)
        return ops.concatenate(list(map(product, inputs, kernels)), axis=-1)

    if merge_size == 1:
        return multiply_merged(x, kernel)
    return multiply_with_fallback(multiply_merged, grouped_product, x, kernel)


def convolve_grouped(
    spec: ConvolutionSpec, group_count: int, x: Tensor, kernel: Tensor, strategy: str | None
) -> Tensor:
    """Compute a grouped convolution. Like `kernel`, `spec` has one group's input channels and all output channels."""
    if strategy is None and not backend.should_optimize_for_cpu(x):
        return block.run_convolution(spec, x, kernel)

    def build_product(in_channels: int, out_channels: int) -> Product:
        merged_spec = spec._replace(in_channels=in_channels, out_channels=out_channels)
        return partial(planner.convolve_ungrouped, merged_spec, strategy=strategy)

    return multiply_merged_groups(build_product, partial(block.run_convolution, spec), group_count, x, kernel)
