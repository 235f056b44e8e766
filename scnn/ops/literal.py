"""The paper's wrapper functions as it states them: one real product per entry of the multiplication table.

This is the reference implementation. The layers compute the same values faster, and are tested against it.
"""

from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from scnn import algebra as algebras
from scnn import backend
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor


def apply_bilinear(
    real_op: Callable[[Tensor, Tensor], Tensor], x: Tensor, kernel: Tensor, bias: Tensor | None, algebra: AlgebraLike
) -> Tensor:
    """Extend the real bilinear function `real_op(x, kernel)` to `algebra`, apply it, and add `bias`.

    With two components: W * X = Wr * Xr + i^2 Wi * Xi + (Wr * Xi + Wi * Xr) i.
    """
    table = algebras.get(algebra).table
    kernel, bias = backend.convert_to_tensor(kernel), None if bias is None else backend.convert_to_tensor(bias)
    inputs = backend.split_components(ops.convert_to_tensor(x), len(table))
    outputs: list[Tensor] = [0.0 if bias is None else bias[:, k] for k in range(len(table))]
    for i, j, k in zip(*np.nonzero(table), strict=True):
        outputs[k] = outputs[k] + float(table[i, j, k]) * real_op(inputs[j], kernel[..., i])
    return backend.interleave(outputs)


def conv(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    algebra: AlgebraLike,
    strides: int | Sequence[int] = 1,
    padding: str = "valid",
    dilation_rate: int | Sequence[int] = 1,
) -> Tensor:
    """Convolve `x` `(batch, *spatial_shape, in * parts)` with `kernel` `(*kernel_size, in, out, parts)`; add `bias`."""

    def convolve_real(x: Tensor, kernel: Tensor) -> Tensor:
        return ops.conv(x, kernel, strides, padding, "channels_last", dilation_rate)

    return apply_bilinear(convolve_real, x, kernel, bias, algebra)


def dense(x: Tensor, kernel: Tensor, bias: Tensor | None = None, *, algebra: AlgebraLike) -> Tensor:
    """Multiply `x` `(..., in * parts)` by `kernel` `(in, out, parts)`, and add `bias` `(out, parts)`."""
    return apply_bilinear(ops.matmul, x, kernel, bias, algebra)


def relu(x: Tensor, *, algebra: AlgebraLike) -> Tensor:
    """Return z where Re(z) >= 0, and 0 elsewhere."""
    z = backend.split_components(ops.convert_to_tensor(x), algebras.get(algebra).parts)
    return backend.interleave([ops.where(z[0] < 0, ops.zeros_like(component), component) for component in z])
