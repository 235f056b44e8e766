"""Elementwise multiplication and conjugation in an algebra."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import keras
import numpy as np

from scnn import backend, ops
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.layers.base import AlgebraLayer, Shape
from scnn.ops import arithmetic
from scnn.utils.arguments import register


@register
class Multiply(AlgebraLayer):
    """Multiplies a list of tensors elementwise in an algebra, from left to right.

    As in Keras, axes of size 1 broadcast, a tensor of lower rank gains axes after the batch axis, and a masked factor
    is treated as 1.

    Args:
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: a list of `(batch, ..., channels * components)`.

    Output shape: `(batch, ..., channels * components)`.

    >>> layer = Multiply(algebra="complex")
    >>> keras.ops.convert_to_numpy(layer([np.array([[1 + 2j]]), np.array([[1j]])])).tolist()
    [[-2.0, 1.0]]
    """

    def __init__(self, *, algebra: AlgebraLike, **kwargs: Any) -> None:
        super().__init__(algebra=algebra, **kwargs)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        self.compute_output_shape(input_shape)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        if len(input_shape) < 2 or not all(isinstance(shape, list | tuple) and shape[1:] for shape in input_shape):
            raise ValueError(
                f"Expected a list of two or more batched tensors for layer '{self.name}'. "
                f"Received: input_shape={input_shape}"
            )
        rank = max(map(len, input_shape))
        aligned_shapes = [
            (shape[0], *[1] * (rank - len(shape)), *shape[1:-1], self.count_channels(tuple(shape)))
            for shape in input_shape
        ]
        output_shape: list[Any] = []
        for sizes in zip(*aligned_shapes, strict=True):
            known_sizes = set(sizes) - {1, None}
            if len(known_sizes) > 1:
                raise ValueError(
                    f"Expected shapes that broadcast for layer '{self.name}'. Received: input_shape={input_shape}"
                )
            output_shape.append(max(known_sizes, default=None if None in sizes else 1))
        return (*output_shape[:-1], output_shape[-1] * self.algebra.parts)

    def compute_mask(self, inputs: Sequence[Tensor], previous_mask: Any) -> Tensor | None:
        if not previous_mask or any(mask is None for mask in previous_mask):
            return None
        return reduce(keras.ops.logical_or, previous_mask)

    def call(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor:
        rank = len(self.compute_output_shape([backend.get_static_shape(x) for x in inputs]))
        factors = []
        for x, input_mask in zip(map(self.standardize_inputs, inputs), mask or [None] * len(inputs), strict=True):
            if input_mask is not None:
                identity = backend.make_constant(np.arange(x.shape[-1]) % self.algebra.parts == 0, x)
                x = keras.ops.where(input_mask[..., None], x, identity)
            new_axes = [None] * (rank - len(x.shape))
            factors.append(x[:, *new_axes] if new_axes else x)
        outputs = reduce(partial(ops.multiply, algebra=self.algebra), factors)
        output_mask = self.compute_mask(inputs, mask)
        if output_mask is None:
            return outputs
        return keras.ops.where(output_mask[..., None], outputs, keras.ops.zeros((), outputs.dtype))


@register
class Conjugate(AlgebraLayer):
    """Conjugates each channel. In the built-in algebras, this negates every component but the first.

    Args:
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels * components)`.

    Output shape: `(..., channels * components)`.

    >>> keras.ops.convert_to_numpy(Conjugate(algebra="split")(np.array([[1.0, 2.0]]))).tolist()
    [[1.0, -2.0]]
    """

    def __init__(self, *, algebra: AlgebraLike, **kwargs: Any) -> None:
        super().__init__(algebra=algebra, **kwargs)
        arithmetic.get_conjugation_matrix(self.algebra)
        self.supports_masking = True

    def call(self, inputs: Tensor) -> Tensor:
        return ops.conjugate(self.standardize_inputs(inputs), algebra=self.algebra)
