"""Element-wise formulas. Their operands are reshaped into long rows, which fill the vector registers.

XLA's innermost loop runs along the last axis, and is three times slower over a dozen channels than over hundreds.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops.formulas import Components, Formula, combine_linearly, evaluate, should_fuse

type Operand = tuple[Tensor, int]
"""A packed tensor and its number of components."""

_MIN_ROW_LENGTH, _MAX_ROW_LENGTH = 128, 1024
_ROW_ALIGNMENT = 32


def _select_positions_per_row(position_count: int, channel_count: int) -> int:
    """Return a divisor of `position_count`: for the shortest aligned row of sufficient length, else the longest."""
    max_count = max(_MAX_ROW_LENGTH // channel_count, 1)
    divisors = [count for count in range(1, max_count + 1) if position_count % count == 0]
    for count in divisors:
        row_length = count * channel_count
        if row_length >= _MIN_ROW_LENGTH and row_length % _ROW_ALIGNMENT == 0:
            return count
    return divisors[-1]


def reshape_to_rows(x: Tensor, component_count: int) -> Tensor:
    """Reshape `(batch, positions, C * parts)` to `(batch, positions / n, n * C * parts)`, for the fastest n."""
    _, position_count, size = backend.get_static_shape(x)
    if not (position_count and size and backend.should_optimize_for_cpu(x)):
        return x
    positions_per_row = _select_positions_per_row(position_count, size // component_count)
    return ops.reshape(x, (ops.shape(x)[0], position_count // positions_per_row, positions_per_row * size))


def merge_into_rows(operands: Sequence[Operand]) -> tuple[int, list[Operand]]:
    """Reshape `operands`, which broadcast to the first, to `(batch, rows, n * C * parts)`. Return n and the results.

    If they will not be fused, or if one is broadcast along only some spatial axes, n is 1 and they are unchanged.
    """
    tensors = [backend.convert_to_tensor(x) for x, _ in operands]
    component_counts = [count for _, count in operands]
    full_shape = backend.get_static_shape(tensors[0])
    is_fused = should_fuse(tensors) or (backend.COMPILES_RULES and backend.should_optimize_for_cpu(tensors[0]))
    if len(full_shape) < 3 or 0 in full_shape or None in full_shape[1:] or not is_fused:
        return 1, list(operands)
    spatial_shape, channel_count = tuple(tensors[0].shape[1:-1]), tensors[0].shape[-1] // component_counts[0]
    shapes = [(1,) * (len(full_shape) - len(x.shape)) + backend.get_static_shape(x) for x in tensors]
    for shape, count in zip(shapes, component_counts, strict=True):
        if shape[-1] != channel_count * count or shape[1:-1] not in (spatial_shape, (1,) * len(spatial_shape)):
            return 1, list(operands)

    position_count = math.prod(spatial_shape)
    positions_per_row = _select_positions_per_row(position_count, channel_count)
    if positions_per_row == 1:
        return 1, list(operands)
    merged_operands = []
    for x, shape, count in zip(tensors, shapes, component_counts, strict=True):
        if shape[1:-1] == spatial_shape:
            rows = ops.reshape(x, (-1, position_count // positions_per_row, positions_per_row * channel_count * count))
        else:
            rows = ops.tile(ops.reshape(x, (-1, 1, channel_count * count)), (1, 1, positions_per_row))
        merged_operands.append((rows, count))
    return positions_per_row, merged_operands


def each(formula: Formula, *operands: Operand, **options: Any) -> Tensor:
    """Compute `formulas.evaluate` faster, for an element-wise `formula`. The operands broadcast to the first."""
    positions_per_row, merged_operands = merge_into_rows(operands)
    y = evaluate(formula, *merged_operands, **options)
    if positions_per_row == 1:
        return y
    spatial_shape = operands[0][0].shape[1:-1]
    return ops.reshape(y, (-1, *spatial_shape, y.shape[-1] // positions_per_row))


def _apply_matrix(*operands: Components, columns: tuple[tuple[float, ...], ...]) -> Components:
    components = [component for z in operands for component in z]
    return [combine_linearly(components, column) for column in columns]


def mix_components(matrix: np.ndarray, *tensors: Tensor) -> Tensor:
    """Multiply the components of each element by the constant `matrix` `(input components, output components)`.

    Several `tensors` must have one shape, and their components are concatenated.
    """
    operands = ((x, len(matrix) // len(tensors)) for x in tensors)
    return each(_apply_matrix, *operands, columns=tuple(map(tuple, matrix.T.tolist())))
