"""The dense product in an algebra, and its strategies."""

import math
from typing import NamedTuple

import numpy as np
from keras import ops

from scnn import algebra as algebras
from scnn import backend
from scnn.algebra import Algebra, AlgebraLike
from scnn.backend import Tensor
from scnn.ops import costs, products
from scnn.ops.costs import LAUNCH_COST, MEMORY_ACCESS_COST
from scnn.ops.layout import fold
from scnn.ops.pointwise import mix_components
from scnn.ops.products import Strategy


class MatmulSpec(NamedTuple):
    """The product of a matrix `(row_count, in_channels)` and a kernel `(in_channels, out_channels)` in `algebra`."""

    row_count: int
    in_channels: int
    out_channels: int
    algebra: Algebra
    real_input: bool = False

    @property
    def multiplication_count(self) -> int:
        return self.row_count * self.in_channels * self.out_channels


def _estimate_block_cost(spec: MatmulSpec) -> float:
    return spec.algebra.parts**2 * (
        spec.multiplication_count + MEMORY_ACCESS_COST * spec.in_channels * spec.out_channels
    )


def _run_block(spec: MatmulSpec, x: Tensor, kernel: Tensor) -> Tensor:
    return backend.matmul(x, products.build_block_kernel(kernel, spec.algebra, spec.real_input))


def _estimate_rows_cost(spec: MatmulSpec) -> float:
    copy_cost = 3 * MEMORY_ACCESS_COST * spec.row_count * (spec.in_channels / spec.algebra.parts + spec.out_channels)
    return spec.algebra.parts**2 * (spec.multiplication_count + copy_cost)


def _run_rows(spec: MatmulSpec, x: Tensor, kernel: Tensor) -> Tensor:
    """Multiply each component of `x` by the stored kernel, and apply the multiplication table to the result.

    With few rows, that is cheaper than building the block kernel.
    """
    component_count = spec.algebra.parts
    pattern = "row (channel component) -> (row component) channel"
    rows = ops.rearrange(x, pattern, channel=spec.in_channels, component=component_count)
    y = ops.reshape(backend.matmul(rows, fold(kernel)), (-1, component_count, spec.out_channels * component_count))
    table = np.reshape(spec.algebra.table.swapaxes(0, 1), (-1, component_count))
    return mix_components(table, *ops.unstack(y, component_count, axis=1))


def _estimate_factored_cost(spec: MatmulSpec) -> float:
    assert spec.algebra.factorization
    copied_size = 3 * (spec.row_count * (spec.in_channels + spec.out_channels) + spec.in_channels * spec.out_channels)
    real_product_cost = spec.multiplication_count + MEMORY_ACCESS_COST * copied_size + LAUNCH_COST
    return len(spec.algebra.factorization.merge) * real_product_cost


def _run_factored(spec: MatmulSpec, x: Tensor, kernel: Tensor) -> Tensor:
    return products.multiply_factored(backend.matmul, x, kernel, spec.algebra)


STRATEGIES: dict[str, Strategy[MatmulSpec]] = {
    "block": Strategy(lambda spec: True, _estimate_block_cost, _run_block),
    "rows": Strategy(lambda spec: spec.algebra.parts > 1 and not spec.real_input, _estimate_rows_cost, _run_rows),
    "factored": Strategy(
        lambda spec: bool(spec.algebra.factorization) and not spec.real_input, _estimate_factored_cost, _run_factored
    ),
}


def matmul(spec: MatmulSpec, x: Tensor, kernel: Tensor, strategy: str | None = None) -> Tensor:
    """Multiply the packed matrix `x` by `kernel`, with the named `strategy` or else the cheapest one."""
    name = products.select_strategy(STRATEGIES, spec, backend.should_optimize_for_cpu(x), strategy)
    return STRATEGIES[name].run(spec, x, kernel)


def dense(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    algebra: AlgebraLike,
    real_input: bool = False,
    training: bool = False,
    strategy: str | None = None,
) -> Tensor:
    """Multiply `x` `(..., in * parts)` by `kernel` `(in, out, parts)`, and add `bias` `(out, parts)`.

    Args:
        real_input: if True, `x` is real, with shape `(..., in)`.
        training: whether to plan for a training batch, if the batch size is unknown.
        strategy: a key of `STRATEGIES`. The default is the cheapest strategy.
    """
    x, kernel = backend.convert_to_tensor(x), backend.convert_to_tensor(kernel)
    batch_size, *spatial_shape = backend.get_static_shape(x)[:-1] or (1,)
    in_channels, out_channels, component_count = kernel.shape
    rows_per_example = math.prod(size or 1 for size in spatial_shape)
    row_count = costs.estimate_batch_size(batch_size, training) * rows_per_example
    spec = MatmulSpec(row_count, in_channels, out_channels, algebras.get(algebra), real_input)
    with backend.scale_assumed_batch_size(rows_per_example):
        y = matmul(spec, ops.reshape(x, (-1, x.shape[-1])), kernel, strategy)
    return ops.reshape(products.add_bias(y, bias), (*ops.shape(x)[:-1], out_channels * component_count))
