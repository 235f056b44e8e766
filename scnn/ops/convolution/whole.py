"""The `"whole"` strategy: a convolution whose kernel covers the whole input is a dense product."""

from keras import ops

from scnn.backend import Tensor
from scnn.ops import linear, products
from scnn.ops.convolution.spec import ConvolutionSpec


def is_applicable(spec: ConvolutionSpec) -> bool:
    return bool(spec.axes) and all(
        axis.input_size == axis.kernel_size == axis.dilated_kernel_size and axis.pad_width == (0, 0)
        for axis in spec.axes
    )


def estimate_cost(spec: ConvolutionSpec) -> float:
    return 0.0  # No other strategy does less work.


def run_convolution(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    matmul_spec = linear.MatmulSpec(
        spec.batch_size, spec.kernel_volume * spec.in_channels, spec.out_channels, spec.algebra, spec.real_input
    )
    rows = ops.reshape(x, (-1, spec.kernel_volume * spec.real_in_channels))
    y = linear.matmul(matmul_spec, rows, ops.reshape(kernel, (-1, spec.out_channels, spec.algebra.parts)))
    return ops.reshape(y, (-1, *[1] * len(spec.kernel_size), spec.real_out_channels))


STRATEGY = products.Strategy(is_applicable, estimate_cost, run_convolution)
