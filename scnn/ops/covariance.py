"""Moments and whitening of the components of each channel, for the normalization layers.

A pass over the input multiplies or sums whole packed tensors and their rolls. The small matrices of the channels are
held as lists of their entries.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import batched, chain
from operator import add, mul
from typing import NamedTuple

import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import GradientRule, Tensor
from scnn.ops.formulas import Components, apply_rule, compiles_rules, evaluate, sum_terms
from scnn.ops.layout import fold, list_rolls, unfold
from scnn.ops.pointwise import each, reshape_to_rows
from scnn.ops.polar import compute_safe_sqrt, compute_scale_factor

type Matrix = list[Components]
"""A small matrix for each channel or position, as a list of rows of tensors."""

_MAX_UNSCALED_MAGNITUDE = 2.0**20
"""Larger values are scaled down to this magnitude in the moving covariance, so that it fits in float32."""
_MAX_SCALE = 2.0**125
"""The reciprocal of a larger scale would be flushed to 0."""
_MIN_RESIDUAL_VARIANCE = 1e-6
"""The smallest fraction of a component's variance, not explained by the other components, that float32 resolves."""
_MIN_OFFSET_VARIANCE = 1e-2
"""This fraction of the squared rounding error of a mean stays in the variance, which keeps a constant's positive."""


class Moments(NamedTuple):
    """The `mean` `(C, parts)`, the `covariance` of x / scale `(C, parts, parts)`, and `scale` `(C,)`."""

    mean: Tensor
    covariance: Tensor
    scale: Tensor


class _Layout(NamedTuple):
    """Relates rows `(batch, rows, positions_per_row * C * parts)` to statistics `(batch, rows, groups, group_size)`.

    A statistic has size 1 on `axes`, which are among the first two, and on its last axis if a group shares it.
    """

    component_count: int
    group_count: int
    group_size: int
    positions_per_row: int
    axes: tuple[int, ...]
    is_compiled: bool

    def split_packed(self, packed: Tensor) -> Components:
        """Split `(..., C * parts)` into statistics."""
        return backend.split_components(unfold(packed, self.group_size * self.component_count), self.component_count)

    def sum_positions(self, rows: Tensor) -> Components:
        if self.axes:
            rows = ops.sum(rows, self.axes, keepdims=True)
        if self.positions_per_row > 1:
            rows = ops.sum(unfold(rows, rows.shape[-1] // self.positions_per_row), 2)
        return self.split_packed(rows)

    def sum_groups(self, statistics: Components) -> Components:
        return [ops.sum(x, -1, keepdims=True) for x in statistics] if self.group_size > 1 else statistics

    def expand_vectors(self, *vectors: Components) -> list[Tensor]:
        """Interleave each vector of statistics into a tensor that broadcasts to the rows. All have one shape."""
        if not (self.axes or self.is_compiled):  # A broadcast to a last axis of components is slow, unless it is fused.
            shape = (*ops.shape(vectors[0][0])[:2], self.group_size)
            return [backend.interleave([ops.broadcast_to(x[..., 0, :], shape) for x in vector]) for vector in vectors]
        table = backend.materialize(ops.stack(list(chain(*vectors)), axis=-1))
        table = ops.expand_dims(ops.moveaxis(unfold(table, self.component_count), -2, 0), 3)
        leading_shape = ops.shape(table)[:3]
        row_shape = self.positions_per_row, self.group_count, self.group_size, self.component_count
        table = ops.reshape(
            ops.broadcast_to(table, (*leading_shape, *row_shape)), (*leading_shape, math.prod(row_shape))
        )
        return list(ops.unstack(backend.materialize(table) if self.axes else table, len(vectors)))

    def transform_rows(self, rolls: Sequence[Tensor], matrix: Matrix, *shift: Components) -> Tensor:
        """Multiply each element by `matrix`, and add `shift` if there is one, given the `list_rolls` of the rows."""
        size = len(matrix)
        diagonals = [[row[(i + offset) % size] for i, row in enumerate(matrix)] for offset in range(size)]
        coefficients = self.expand_vectors(*diagonals, *shift)
        return sum_terms([*map(mul, rolls, coefficients), *coefficients[size:]])

    def split_matrix(self, matrices: Tensor) -> Matrix:
        """Split `(C, parts, parts)` into statistics."""
        shape = (1, 1, self.group_count, self.group_size, self.component_count**2)
        return list(
            map(list, batched(ops.unstack(ops.reshape(matrices, shape), shape[-1], axis=-1), self.component_count))
        )

    def split_vector(self, vectors: Tensor) -> Components:
        """Split `(C, parts)` into statistics."""
        return self.split_packed(ops.reshape(vectors, (1, 1, -1)))


def _stack_matrix(matrix: Matrix) -> Tensor:
    return ops.stack([entry for row in matrix for entry in row], axis=-1)


def _transpose_matrix(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


def _multiply_vector(matrix: Matrix, vector: Components) -> Components:
    return [sum_terms(list(map(mul, row, vector))) for row in matrix]


def _multiply_matrices(left: Matrix, right: Matrix) -> Matrix:
    columns = _transpose_matrix(right)
    return [_multiply_vector(columns, row) for row in left]


def _scale_matrix(matrix: Matrix, factor: Tensor) -> Matrix:
    return [[entry * factor for entry in row] for row in matrix]


def _compute_inverse_sqrt(matrix: Matrix) -> Matrix:
    """Return the symmetric inverse square root of a 2x2 covariance matrix. It is equivariant to rotations."""
    (a, b), (_, c) = matrix
    determinant = ops.maximum(a * c - b * b, a * c * _MIN_RESIDUAL_VARIANCE)
    inverse_root = ops.rsqrt(determinant)
    factor = ops.rsqrt(a + c + 2 * determinant * inverse_root)
    off_diagonal = -b * inverse_root * factor
    return [[(c * inverse_root + 1) * factor, off_diagonal], [off_diagonal, (a * inverse_root + 1) * factor]]


def _compute_inverse_cholesky(matrix: Matrix) -> Matrix:
    """Return the inverse Cholesky factor of a covariance matrix of any size, by Gram-Schmidt orthogonalization."""
    size, zero = len(matrix), ops.zeros_like(matrix[0][0])
    rows: Matrix = []
    for i in range(size):
        projections = [sum(row[k] * matrix[k][i] for k in range(i)) for row in rows]
        residual_variance = matrix[i][i] - sum(projection * projection for projection in projections)
        diagonal = ops.rsqrt(ops.maximum(residual_variance, _MIN_RESIDUAL_VARIANCE * matrix[i][i]))
        off_diagonal = [
            -diagonal * sum(projection * row[k] for projection, row in zip(projections, rows, strict=True))
            for k in range(i)
        ]
        rows.append([*off_diagonal, diagonal] + [zero] * (size - i - 1))
    return rows


def _compute_whitening_matrix(covariance: Matrix, factor: Tensor, epsilon: float) -> Matrix:
    """Return the matrix W for which W (z - mean) * factor has the identity as its covariance.

    XLA compiles a loop for each quotient and root that is used twice, so there are few of them.
    """
    ridge = ops.square(factor * epsilon**0.5)
    gain = ops.rsqrt(compute_scale_factor(sum_terms([row[i] for i, row in enumerate(covariance)]) + ridge))
    # The lower bound applies when one component has no variance and another has some.
    min_variance = float(np.finfo(backend.get_dtype(gain)).tiny) ** 0.5
    matrix = [
        [ops.maximum((x + ridge) * gain * gain, min_variance) if i == j else x * gain * gain for j, x in enumerate(row)]
        for i, row in enumerate(covariance)
    ]
    return _scale_matrix(_compute_inverse_sqrt(matrix) if len(matrix) == 2 else _compute_inverse_cholesky(matrix), gain)


def _compute_covariance_gradient(correlation: Matrix, whitening: Matrix) -> Matrix:
    """Return -2 times the gradient of the covariance V, from `correlation` A = mean(gradient of W v, times (W v)^T).

    That is W^T K W for the symmetric K with trace((A - K)^T dW W^-1) = 0, because W V W^T is constant. For a Cholesky
    factor, dW W^-1 is lower triangular. For a symmetric W, A - K is a multiple of W rotated by 90 degrees.
    """
    indices = range(len(correlation))
    if len(correlation) == 2:
        ((a, b), (c, d)), ((w00, w01), (_, w11)) = correlation, whitening
        ratio = (b - c) / (w00 + w11)
        correlation = [[a - ratio * w01], [c + ratio * w00, d + ratio * w01]]
    symmetric = [[correlation[max(i, j)][min(i, j)] for j in indices] for i in indices]
    return _multiply_matrices(_transpose_matrix(whitening), _multiply_matrices(symmetric, whitening))


def _apply_mask(rows: Tensor, mask: Tensor | None) -> Tensor:
    return rows if mask is None else backend.zero_where_negative(mask - 0.5, rows)


def _compute_sample_weight(x: Tensor, mask: Tensor | None, layout: _Layout) -> Tensor:
    """Return 1 over the number of unmasked samples of a statistic, or 1 if there are none."""
    count = layout.positions_per_row * layout.group_size
    if mask is not None:
        return 1 / ops.maximum(ops.sum(mask, layout.axes, keepdims=True)[..., None] * count, 1)
    count *= math.prod(ops.shape(x)[axis] for axis in layout.axes)
    if isinstance(count, int):
        return 1 / max(count, 1)
    return 1 / ops.maximum(ops.cast(count, backend.get_dtype(x)), 1)


def _center_and_scale(x: Tensor, origin: Components, factor: Tensor, layout: _Layout) -> list[Tensor]:
    """Return the `list_rolls` of (x - origin) * factor."""
    centers, factors = layout.expand_vectors(origin, [factor] * len(origin))
    return list_rolls((x - centers) * factors, len(origin))


def _estimate_range(
    x: Tensor, mask: Tensor | None, weight: Tensor, layout: _Layout, epsilon: float
) -> tuple[Components, Tensor]:
    """Return the mean of `x` up to rounding, and a scale that keeps its squares in range. Neither has a gradient."""
    # Weight the terms, not the sums, which could overflow.
    terms = _apply_mask(ops.stop_gradient(x), mask) * (weight if mask is None else weight[..., 0])
    origin, magnitudes = (layout.sum_groups(layout.sum_positions(rows)) for rows in (terms, ops.abs(terms)))
    return origin, compute_scale_factor(ops.minimum(reduce(ops.maximum, magnitudes), _MAX_SCALE) + epsilon**0.5)


def _compute_moments(
    rolls: Sequence[Tensor], mask: Tensor | None, weight: Tensor, layout: _Layout
) -> tuple[Components, Matrix]:
    """Return the mean and the covariance of nearly centered rows, from their `list_rolls`."""

    def compute_mean(rows: Tensor) -> Components:
        return [total * weight for total in layout.sum_groups(layout.sum_positions(rows))]

    size, rolls = len(rolls), [_apply_mask(roll, mask) for roll in rolls]
    mean, entries = compute_mean(rolls[0]), {}
    for shift in range(size // 2 + 1):
        for i, product in enumerate(compute_mean(rolls[0] * rolls[shift])):
            j = (i + shift) % size
            if (i, j) not in entries:
                entries[i, j] = entries[j, i] = product - mean[i] * mean[j]
    for i, offset in enumerate(mean):
        entries[i, i] = entries[i, i] + ops.stop_gradient(offset * offset) * _MIN_OFFSET_VARIANCE
    return mean, [[entries[i, j] for j in range(size)] for i in range(size)]


def _update_moving_moments(moving: Moments, batch: Moments, momentum: float) -> Moments:
    """Return the exponential moving average. Its scale is 1 unless values exceed `_MAX_UNSCALED_MAGNITUDE`."""
    scale = ops.maximum(moving.scale * momentum**0.5, ops.maximum(batch.scale / _MAX_UNSCALED_MAGNITUDE, 1))
    moving_covariance, batch_covariance = (
        moments.covariance * ops.square(moments.scale / scale)[..., None, None] for moments in (moving, batch)
    )
    mean = moving.mean * momentum + batch.mean * (1 - momentum)
    return Moments(mean, moving_covariance * momentum + batch_covariance * (1 - momentum), scale)


def _compute_whitening(
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    mask: Tensor | None,
    *moving: Tensor,
    layout: _Layout,
    epsilon: float,
    momentum: float,
    training: bool,
) -> tuple[Tensor, list[Tensor]]:
    """Compute gamma W ((x - origin) / scale - offset) + beta, where `offset` corrects the rounding error of `origin`.

    The residuals are these statistics, followed in training by the updated `moving` moments, if there are any.
    """
    if training:
        weight = _compute_sample_weight(x, mask, layout)
        origin, scale = _estimate_range(x, mask, weight, layout, epsilon)
        factor = 1 / scale
        rolls = _center_and_scale(x, origin, factor, layout)
        offset, covariance = _compute_moments(rolls, mask, weight, layout)
    else:
        origin, covariance = layout.split_vector(moving[0]), layout.split_matrix(moving[1])
        factor = 1 / ops.reshape(moving[2], (1, 1, -1, 1))
        rolls, offset = _center_and_scale(x, origin, factor, layout), [ops.zeros_like(factor)] * len(origin)
    whitening = _compute_whitening_matrix(covariance, factor, epsilon)
    matrix = whitening if gamma is None else _multiply_matrices(layout.split_matrix(gamma), whitening)
    shift = [-entry for entry in _multiply_vector(matrix, offset)]
    if beta is not None:
        if gamma is None:  # The channels of a group share `matrix`, but not `shift`.
            matrix = _scale_matrix(matrix, ops.ones((layout.group_size,), backend.get_dtype(x)))
        shift = list(map(add, shift, layout.split_vector(beta)))
    y = layout.transform_rows(rolls, matrix, shift)

    residuals = [ops.stack([factor, *origin, *offset, *chain(*whitening)], axis=-1)]
    if training and moving:
        mean = ops.stack([center + error * scale for center, error in zip(origin, offset, strict=True)], axis=-1)
        values = mean, _stack_matrix(covariance), scale
        batch = Moments(*(ops.reshape(new, ops.shape(old)) for new, old in zip(values, moving, strict=True)))
        updated = _update_moving_moments(Moments(*moving), batch, momentum)
        if mask is None and all(backend.get_static_shape(x)):
            residuals += updated
        else:
            has_samples = ops.size(x) > 0 if mask is None else ops.any(mask > 0)
            residuals += [ops.where(has_samples, new, old) for new, old in zip(updated, moving, strict=True)]
    return y, residuals


def _compute_whitening_gradients(
    upstream: Tensor,
    residuals: Sequence[Tensor],
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    mask: Tensor | None,
    *moving: Tensor,
    layout: _Layout,
    training: bool,
    **_: float,
) -> list[Tensor | None]:
    """Differentiate `_compute_whitening`: sum the products of `upstream` and `x`, then combine the two linearly."""
    size = layout.component_count
    factor, *statistics = ops.unstack(residuals[0], residuals[0].shape[-1], axis=-1)
    origin, offset, *whitening = map(list, batched(statistics, size))
    rolls, transposed_whitening = _center_and_scale(x, origin, factor, layout), _transpose_matrix(whitening)
    totals = layout.sum_positions(upstream)
    diagonals = [layout.sum_positions(upstream * roll) for roll in rolls]
    products = [[diagonals[(j - i) % size][i] - totals[i] * offset[j] for j in range(size)] for i in range(size)]

    def sum_examples(statistic: Tensor, like: Tensor) -> Tensor:
        return ops.reshape(statistic if 0 in layout.axes else ops.sum(statistic, 0), ops.shape(like))

    matrix, gamma_gradient = whitening, None
    beta_gradient = None if beta is None else sum_examples(ops.stack(totals, axis=-1), beta)
    if gamma is not None:
        gamma_gradient = sum_examples(_stack_matrix(_multiply_matrices(products, transposed_whitening)), gamma)
        gamma_matrix = layout.split_matrix(gamma)
        matrix, transposed_gamma = _multiply_matrices(gamma_matrix, whitening), _transpose_matrix(gamma_matrix)
        totals, products = _multiply_vector(transposed_gamma, totals), _multiply_matrices(transposed_gamma, products)
    x_gradient = layout.transform_rows(list_rolls(upstream, size), _scale_matrix(_transpose_matrix(matrix), factor))

    if training:  # The mean and the covariance also depend on x.
        weight = _compute_sample_weight(x, mask, layout)
        mean_products = _scale_matrix(list(map(layout.sum_groups, products)), weight)
        slope = _compute_covariance_gradient(_multiply_matrices(mean_products, transposed_whitening), whitening)
        mean_gradient = _multiply_vector(transposed_whitening, [total * weight for total in layout.sum_groups(totals)])
        intercept = [(a - b) * factor for a, b in zip(mean_gradient, _multiply_vector(slope, offset), strict=True)]
        correction = layout.transform_rows(rolls, _scale_matrix(slope, factor), intercept)
        x_gradient = x_gradient - _apply_mask(correction, mask)
    return [x_gradient, gamma_gradient, beta_gradient, None, *[None] * len(moving)]


_WHITENING = GradientRule(_compute_whitening, _compute_whitening_gradients)


def normalize_positions(
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    mask: Tensor | None = None,
    moving: Moments | None = None,
    *,
    component_count: int,
    axes: tuple[int, ...],
    group_size: int = 1,
    epsilon: float,
    momentum: float = 0.0,
    training: bool = True,
) -> tuple[Tensor, list[Tensor]]:
    """Whiten `(batch, positions, C * parts)`, multiply by `gamma` `(C, parts, parts)`, and add `beta` `(C, parts)`.

    Args:
        mask: `(batch, positions, 1)`. Only the positions at which it is true enter the moments.
        moving: the moving moments. They require `axes=(0, 1)`.
        axes: `(0, 1)` or `(1,)`, the axes over which the moments are computed.
        group_size: the number of adjacent channels that share their moments.
        training: if False, whiten with `moving` instead of the moments of `x`.

    Returns:
        The output, and in training the updated values of `moving`.
    """
    if mask is None or not training:
        rows, mask = reshape_to_rows(x, component_count), None
    else:
        # A NaN in the padding would reach the gradient of `gamma`, even with an upstream gradient of 0.
        mask = ops.cast(mask, "bool")
        rows = ops.where(ops.logical_or(mask, ops.isfinite(x)), x, ops.zeros((), x.dtype))
        mask = ops.cast(mask, x.dtype)
    group_count = x.shape[-1] // (component_count * group_size)
    layout = _Layout(component_count, group_count, group_size, rows.shape[-1] // x.shape[-1], axes, compiles_rules([x]))
    options = {"layout": layout, "epsilon": epsilon, "momentum": momentum, "training": training}
    y, (_, *updated) = apply_rule(_WHITENING, rows, gamma, beta, mask, *(moving or ()), **options)
    return ops.reshape(y, ops.shape(x)), list(map(ops.stop_gradient, updated))


def _apply_affine(z: Components, coefficients: Components) -> Components:
    return [sum_terms([*map(mul, row, z), row[-1]]) for row in batched(coefficients, len(z) + 1)]


def normalize_channels(
    x: Tensor, gamma: Tensor | None, beta: Tensor | None, *, component_count: int, epsilon: float
) -> Tensor:
    """Compute `normalize_positions` with the moments of each position over its channels."""
    channel_count, dtype = x.shape[-1] // component_count, backend.get_dtype(x)
    layout = _Layout(component_count, 1, channel_count, 1, (), compiles_rules([x]))
    # Each position has its own whitening matrix, so `gamma` is cheaper to apply in a second pass.
    y, _ = apply_rule(_WHITENING, x, None, None, None, layout=layout, epsilon=epsilon, momentum=0.0, training=True)
    if gamma is None:
        gamma = ops.tile(ops.eye(component_count, dtype=dtype)[None], (channel_count, 1, 1))
    if beta is None:
        beta = ops.zeros((channel_count, component_count), dtype)
    coefficients = fold(fold(ops.concatenate([gamma, beta[..., None]], axis=-1)))  # One pass gives both gradients.
    return each(_apply_affine, (y, component_count), (coefficients, component_count * (component_count + 1)))


def _divide_by_rms(z: Components, gain: Components, epsilon: float) -> Components:
    maximum = ops.max(reduce(ops.maximum, map(ops.abs, z)), -1, keepdims=True, initial=0)
    scale = compute_scale_factor(maximum + epsilon**0.5)
    scaled = [component * (1 / scale) for component in z]
    mean_square = ops.mean(sum_terms([component * component for component in scaled]), -1, keepdims=True)
    _, rms = compute_safe_sqrt(mean_square + ops.square(epsilon**0.5 / scale))
    factor = 1 / rms
    return [component * factor * gain[0] for component in scaled]


def normalize_rms(x: Tensor, gain: Tensor, component_count: int, epsilon: float) -> Tensor:
    """Divide `x` by the root mean square of its moduli over the channels, and multiply by a real `gain` per channel."""
    return evaluate(_divide_by_rms, (x, component_count), (gain, 1), epsilon=epsilon)
