"""Reducing a product in an algebra to a few large real products. Dense layers and convolutions share this."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from keras import ops

from scnn import backend
from scnn.algebra import Algebra
from scnn.backend import Tensor
from scnn.ops.layout import fold
from scnn.ops.pointwise import mix_components

type Product = Callable[[Tensor, Tensor], Tensor]
"""A bilinear function of an input and a kernel."""


class Strategy[Spec](NamedTuple):
    """An algorithm for the product that a spec describes. `scnn.ops.costs` defines the unit of `estimate_cost`."""

    is_applicable: Callable[[Spec], bool]
    estimate_cost: Callable[[Spec], float]
    run: Callable[[Spec, Tensor, Tensor], Tensor]


def select_strategy[Spec](
    strategies: Mapping[str, Strategy[Spec]], spec: Spec, use_cost_model: bool, requested_name: str | None
) -> str:
    """Return `requested_name` if there is one; else the cheapest strategy, or `"block"` without `use_cost_model`."""
    if requested_name is None and not use_cost_model:
        return "block"
    applicable_names = [name for name, strategy in strategies.items() if strategy.is_applicable(spec)]
    if requested_name is None:
        return min(applicable_names, key=lambda name: strategies[name].estimate_cost(spec))
    if requested_name not in applicable_names:
        raise ValueError(
            f"Expected `strategy` to be one of {applicable_names}, which apply to {spec}. "
            f"Received: strategy={requested_name!r}"
        )
    return requested_name


def build_block_kernel(kernel: Tensor, algebra: Algebra, real_input: bool) -> Tensor:
    """Return the real kernel `(*kernel_size, in * parts, out * parts)` that multiplies packed tensors in `algebra`.

    With `real_input`, only the rows for the real component are needed: `(*kernel_size, in, out * parts)`.
    """
    packed = fold(kernel)
    if real_input or algebra.parts == 1:
        return packed
    # Block i is the kernel times the i-th basis element.
    blocks = [packed] + [mix_components(algebra.table[:, index], packed) for index in range(1, algebra.parts)]
    *kernel_size, in_channels, real_out_channels = packed.shape
    return ops.reshape(ops.concatenate(blocks, axis=-1), (*kernel_size, in_channels * algebra.parts, real_out_channels))


def multiply_factored(real_product: Product, x: Tensor, kernel: Tensor, algebra: Algebra) -> Tensor:
    """Compute the product from one `real_product` per linear form of the algebra: 2 if split-complex, 3 if complex."""
    assert algebra.factorization
    forms, merge = algebra.factorization
    real_products = [
        real_product(mix_components(form[:, None], x), mix_components(form[:, None], fold(kernel))) for form in forms.T
    ]
    return mix_components(merge, *real_products)


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    """Add `bias` `(out, parts)`, if there is one, to the packed tensor `x`."""
    return x if bias is None else backend.add_bias(x, ops.reshape(bias, (-1,)))
