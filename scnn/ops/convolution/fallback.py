"""Falling back to an exact product for examples in which a fast one would spread an outlier, an inf or a NaN."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops.products import Product

type Check = Callable[[Tensor], Tensor]
"""A function from a batch to a boolean per example, which is true if the example needs the exact product."""


class InputMasks(NamedTuple):
    """The examples whose `output` needs the exact product, and the subset whose `kernel_gradient` also does."""

    output: Tensor
    kernel_gradient: Tensor


def _find_non_finite_examples(x: Tensor) -> Tensor:
    return ops.logical_not(ops.isfinite(ops.sum(x, axis=tuple(range(1, len(x.shape))))))


def _select_all_indices(mask: Tensor) -> Tensor:
    return ops.arange(ops.shape(mask)[0])


def multiply_with_fallback(
    fast_product: Product,
    exact_product: Product,
    x: Tensor,
    kernel: Tensor,
    *,
    input_masks: InputMasks | None = None,
    check_gradient: Check = _find_non_finite_examples,
    select_indices: Callable[[Tensor], Tensor] = _select_all_indices,
    batch_axis: int = 0,
) -> Tensor:
    """Return `fast_product(x, kernel)`, with the values and gradients of `exact_product` for the flagged examples.

    Args:
        input_masks: the flagged examples of `x`. The default suits a product whose only error is 0 times inf or NaN.
        check_gradient: flags examples of the upstream gradient.
        select_indices: a function from the flags to the indices of the examples to recompute. The default selects the
            whole batch, because XLA's gradient of a grouped convolution is wrong for a value-dependent batch size.
        batch_axis: the axis of the examples, in the input and in the output.
    """
    if not backend.supports_custom_gradient(x, kernel):
        return exact_product(x, kernel)

    def apply_fallback(value: Tensor, fallback_mask: Tensor, recompute: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `recompute(indices)` if an example is flagged, and otherwise `value`."""

        def run_fallback() -> Tensor:
            with backend.assume_batch_size(None):  # Any number of examples may be selected.
                return ops.reshape(recompute(select_indices(fallback_mask)), ops.shape(value))

        return ops.cond(ops.any(fallback_mask), run_fallback, lambda: value)

    def gather_examples(value: Tensor, indices: Tensor) -> Tensor:
        return ops.take(value, indices, batch_axis)

    def replace_examples(value: Tensor, fallback_mask: Tensor, recompute: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `value`, with `recompute(indices)` in place of the flagged examples."""

        def scatter_examples(indices: Tensor) -> Tensor:
            axis = batch_axis % len(value.shape)
            if axis == 0:
                return ops.scatter_update(value, indices[:, None], recompute(indices))
            # Scattering rows avoids two transpositions of the whole tensor.
            block_count, row_size = math.prod(value.shape[:axis]), math.prod(value.shape[axis + 1 :])
            offsets = ops.arange(block_count, dtype="int32") * ops.shape(value)[axis]
            row_indices = ops.reshape(offsets[:, None] + ops.cast(indices, "int32"), (-1, 1))
            rows, updates = (ops.reshape(tensor, (-1, row_size)) for tensor in (value, recompute(indices)))
            return ops.scatter_update(rows, row_indices, updates)

        return apply_fallback(value, fallback_mask, scatter_examples)

    @backend.custom_gradient
    def run_forward(x: Tensor, kernel: Tensor) -> Any:
        output_mask, kernel_gradient_mask = input_masks or [_find_non_finite_examples(x)] * 2
        # Flagged examples are zeroed, so that they add nothing to the fast product's kernel gradient.
        safe_x = replace_examples(x, kernel_gradient_mask, lambda indices: ops.zeros_like(gather_examples(x, indices)))
        y, vjp_function = backend.vjp(fast_product, safe_x, kernel)

        def run_backward(upstream: Tensor) -> tuple[Tensor, ...]:
            upstream = backend.convert_to_tensor(upstream)
            if not backend.supports_custom_gradient(upstream):
                _, exact_vjp_function = backend.vjp(exact_product, x, kernel)
                return tuple(exact_vjp_function(upstream))
            x_gradient, kernel_gradient = vjp_function(upstream)

            def compute_exact_gradients(indices: Tensor) -> Sequence[Tensor]:
                _, exact_vjp_function = backend.compute_conditional_vjp(
                    exact_product, gather_examples(x, indices), kernel
                )
                return exact_vjp_function(gather_examples(upstream, indices))

            return (
                replace_examples(
                    x_gradient, check_gradient(upstream), lambda indices: compute_exact_gradients(indices)[0]
                ),
                apply_fallback(
                    kernel_gradient,
                    kernel_gradient_mask,
                    lambda indices: kernel_gradient + compute_exact_gradients(indices)[1],
                ),
            )

        y = replace_examples(y, output_mask, lambda indices: exact_product(gather_examples(x, indices), kernel))
        return y, run_backward

    return run_forward(x, kernel)
