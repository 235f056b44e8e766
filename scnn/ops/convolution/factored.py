"""The `"factored"` strategy: two narrower real convolutions if split-complex, or Gauss's three if complex."""

from functools import partial

from scnn import backend
from scnn.backend import Tensor
from scnn.ops import costs, products
from scnn.ops.convolution import block
from scnn.ops.convolution.spec import ConvolutionSpec


def is_applicable(spec: ConvolutionSpec) -> bool:
    return bool(spec.algebra.factorization) and not spec.real_input


def estimate_cost(spec: ConvolutionSpec) -> float:
    assert spec.algebra.factorization
    copied_size = 2.8 * (spec.input_position_count * spec.in_channels + spec.output_position_count * spec.out_channels)
    real_cost = block.estimate_real_cost(spec, spec.in_channels, spec.out_channels)
    cost_per_product = real_cost + costs.MEMORY_ACCESS_COST * copied_size + costs.LAUNCH_COST
    return len(spec.algebra.factorization.merge) * cost_per_product * backend.CPU_PROFILE.factored_slowdown


def run_convolution(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    return products.multiply_factored(partial(block.convolve_real, spec), x, kernel, spec.algebra)


STRATEGY = products.Strategy(is_applicable, estimate_cost, run_convolution)
