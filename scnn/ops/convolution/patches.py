"""The `"patches"` strategy (im2col): a 1-D convolution as one matrix product, with each window copied into a row.

That copy replaces those which padding and dilation need anyway, and without AVX-512 the kernel gradient is faster.
"""

import math

from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops import costs, products
from scnn.ops.convolution.spec import ConvolutionSpec
from scnn.ops.formulas import Components, evaluate, should_fuse
from scnn.ops.geometry import WindowAxis

_MAX_MEMORY_RATIO = 4
"""The largest size of the patches, relative to that of the layer's input or output."""


def _extract_patches(values: Components, axis: WindowAxis) -> Components:
    x = ops.pad(values[0], [(0, 0), axis.pad_width, (0, 0)])
    extent = (axis.output_size - 1) * axis.stride + 1
    offsets = range(0, axis.dilated_kernel_size, axis.dilation)
    return [ops.concatenate([x[:, offset : offset + extent : axis.stride] for offset in offsets], axis=-1)]


def is_applicable(spec: ConvolutionSpec) -> bool:
    return len(spec.axes) == 1


def estimate_cost(spec: ConvolutionSpec) -> float:
    patch_size = spec.kernel_volume * spec.real_in_channels
    if patch_size > _MAX_MEMORY_RATIO * max(spec.real_in_channels, spec.real_out_channels):
        return math.inf
    cost_per_entry = spec.real_out_channels + costs.MEMORY_ACCESS_COST
    return 1.3 * spec.output_position_count * patch_size * cost_per_entry + costs.LAUNCH_COST


def run_convolution(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    (axis,), kernel = spec.axes, products.build_block_kernel(kernel, spec.algebra, spec.real_input)

    def multiply_patches(x: Tensor, kernel: Tensor) -> Tensor:
        return backend.matmul(ops.reshape(evaluate(_extract_patches, (x, 1), axis=axis), (-1, kernel.shape[0])), kernel)

    kernel = ops.reshape(kernel, (-1, spec.real_out_channels))
    if should_fuse([x]):  # A fused copy is cheap to repeat, so the patches need not be stored for the backward pass.
        y = backend.call_with_recomputation(multiply_patches, x, kernel, None)
    else:
        y = multiply_patches(x, kernel)
    return ops.reshape(y, (-1, axis.output_size, spec.real_out_channels))


STRATEGY = products.Strategy(is_applicable, estimate_cost, run_convolution)
