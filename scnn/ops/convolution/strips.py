"""The `"strips"` strategy, for few channels: a strided convolution whose channels hold a strip of adjacent outputs.

Its wider kernel needs more arithmetic, but it fills the vector lanes, and its result needs no transposition.
"""

import math
from functools import partial

from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops import costs, products
from scnn.ops.convolution import block
from scnn.ops.convolution.fallback import multiply_with_fallback
from scnn.ops.convolution.spec import ConvolutionSpec

_STRIP_LENGTHS = 2, 4
_ONEDNN_OUT_CHANNELS = range(9, 13)
"""The output widths at which strips of 2 are measurably faster, with oneDNN, AVX2 and up to 3 input channels."""
_ONEDNN_COST_RATIO = 0.7


def _estimate_onednn_cost(spec: ConvolutionSpec) -> float:
    """Estimate the cost of strips of 2. With other shapes, oneDNN's convolution is already efficient."""
    is_narrow = spec.real_in_channels <= 3 and spec.real_out_channels in _ONEDNN_OUT_CHANNELS
    if not is_narrow or backend.has_avx512() or len(spec.axes) != 2 or spec.axes[-1].output_size % 2:
        return math.inf
    return _ONEDNN_COST_RATIO * block.estimate_cost(spec) + 10 * costs.LAUNCH_COST


def _estimate_strip_cost(spec: ConvolutionSpec, strip_length: int) -> float:
    last_axis, position_count = spec.axes[-1], spec.output_position_count
    kernel_volume = spec.kernel_volume // last_axis.kernel_size * (last_axis.kernel_size + strip_length - 1)
    cost = costs.estimate_builtin_conv_cost(
        position_count / strip_length, kernel_volume, spec.real_in_channels, strip_length * spec.real_out_channels
    )
    if last_axis.output_size % strip_length:  # The output must be cropped.
        cost += costs.MEMORY_ACCESS_COST * position_count * spec.real_out_channels
    return cost + 4 * costs.LAUNCH_COST


def is_applicable(spec: ConvolutionSpec) -> bool:
    return bool(spec.axes) and max(spec.strides) == max(spec.dilation_rate) == 1


def estimate_cost(spec: ConvolutionSpec) -> float:
    if len(spec.axes) > backend.CPU_PROFILE.max_strips_rank:
        return math.inf
    if backend.uses_onednn():
        return _estimate_onednn_cost(spec)
    return min(_estimate_strip_cost(spec, length) for length in _STRIP_LENGTHS)


def _convolve_strips(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    *other_axes, last_axis = spec.axes
    strip_length = 2 if backend.uses_onednn() else min(_STRIP_LENGTHS, key=partial(_estimate_strip_cost, spec))
    extra_outputs = -last_axis.output_size % strip_length
    last_pad_width = last_axis.pad_before, last_axis.pad_after + extra_outputs
    pad_width = [(0, 0), *(axis.pad_width for axis in other_axes), last_pad_width, (0, 0)]
    if any(map(any, pad_width)):
        x = ops.pad(x, pad_width)
    shifted_kernels = [
        ops.pad(kernel, [(0, 0)] * len(other_axes) + [(shift, strip_length - 1 - shift), (0, 0), (0, 0)])
        for shift in range(strip_length)
    ]
    strides = (1,) * len(other_axes) + (strip_length,)
    y = backend.conv(x, ops.concatenate(shifted_kernels, axis=-1), strides, "valid", (1,) * len(strides))
    spatial_shape = [axis.output_size for axis in other_axes] + [last_axis.output_size + extra_outputs]
    y = ops.reshape(y, (-1, *spatial_shape, spec.real_out_channels))
    if not extra_outputs:
        return y
    # `ops.slice` has a faster gradient than indexing.
    return ops.slice(y, [0] * len(y.shape), (*ops.shape(y)[:-2], last_axis.output_size, spec.real_out_channels))


def run_convolution(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    block_kernel = products.build_block_kernel(kernel, spec.algebra, spec.real_input)
    return multiply_with_fallback(partial(_convolve_strips, spec), partial(block.convolve_real, spec), x, block_kernel)


STRATEGY = products.Strategy(is_applicable, estimate_cost, run_convolution)
