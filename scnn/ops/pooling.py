"""Pooling of packed tensors. Max pooling selects all components of the element with the largest modulus."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from scnn import algebra as algebras
from scnn import backend
from scnn.algebra import Algebra, AlgebraLike
from scnn.backend import Tensor, convert_to_tensor, promote_to_float32
from scnn.ops.activations import zero_where
from scnn.ops.formulas import Components, evaluate, should_fuse, sum_terms
from scnn.ops.geometry import WindowAxis
from scnn.ops.layout import flatten_positions
from scnn.ops.pointwise import each
from scnn.ops.polar import compute_length


def _slice_windows(x: Tensor, axis: int, geometry: WindowAxis, pad_value: float | None = None) -> list[Tensor]:
    """Return, for each offset within the window along `axis`, the entries of all windows at that offset."""
    leading_slices = (slice(None),) * axis
    window_size, window_count = geometry.kernel_size, geometry.output_size
    if pad_value is not None:
        pad_width = [geometry.pad_width if index == axis else (0, 0) for index in range(len(x.shape))]
        x = ops.pad(x, pad_width, constant_values=pad_value)
    if geometry.stride == window_size:  # A reshape has a cheaper gradient than strided slices.
        x = x[(*leading_slices, slice(window_count * window_size))]
        shape = ops.shape(x)
        windows = ops.reshape(x, (*shape[:axis], window_count, window_size, *shape[axis + 1 :]))
        return list(ops.unstack(windows, window_size, axis + 1))
    extent = (window_count - 1) * geometry.stride + 1
    return [x[(*leading_slices, slice(offset, offset + extent, geometry.stride))] for offset in range(window_size)]


def _broadcast_modulus(z: Components) -> Components:
    return [compute_length(z)] * len(z)


def _select_window_maxima(
    values: Components, keys: Components, pool_size: tuple[int, ...], strides: tuple[int, ...], padding: str
) -> Components:
    """Return the entry of `values` with the largest key in each window, by reducing one spatial axis at a time."""
    (value,), (key,) = values, keys
    pad_value = -1 if padding == "same" else None
    for axis in range(len(pool_size), 0, -1):
        geometry = WindowAxis.from_padding(ops.shape(key)[axis], pool_size[axis - 1], strides[axis - 1], 1, padding)
        key_slices, value_slices = (_slice_windows(x, axis, geometry, pad_value) for x in (key, value))
        (key, value), *candidates = zip(key_slices, value_slices, strict=True)
        for candidate_key, candidate_value in candidates:
            key, value = backend.select_by_key(key, value, candidate_key, candidate_value)
    return [value]


def max_pool(x: Tensor, window: Sequence[int], strides: Sequence[int], padding: str, *, algebra: AlgebraLike) -> Tensor:
    """Select the element with the largest modulus in each `window` of `(batch, *spatial_shape, C * parts)`.

    A tie selects the first element, and a NaN propagates.
    """
    # Each component gets its element's modulus as a key, so the selection itself needs no slicing into components.
    detached = ops.stop_gradient(promote_to_float32(convert_to_tensor(x)))
    keys = each(_broadcast_modulus, (detached, algebras.get(algebra).parts))
    options: dict[str, Any] = {"pool_size": tuple(window), "strides": tuple(strides), "padding": padding}
    return evaluate(_select_window_maxima, (x, 1), (keys, 1), fixed=(1,), **options)


def _select_global_maxima(z: Components, *masks: Components) -> Components:
    key = ops.stop_gradient(compute_length(z))
    key = ops.where(ops.not_equal(key, key), ops.full((), np.inf, key.dtype), key)  # A NaN propagates.
    for (mask,) in masks:
        key, z = ops.where(mask > 0, key, -ops.ones((), key.dtype)), zero_where(mask <= 0, z)
    position_count = ops.shape(key)[1]
    indices = ops.arange(position_count, dtype="int32")[:, None]
    max_key = ops.max(key, 1, keepdims=True, initial=-1)
    first_index = ops.min(ops.where(key >= max_key, indices, position_count), 1, keepdims=True, initial=2**31 - 1)
    return [ops.sum(component, 1) for component in zero_where(ops.not_equal(indices, first_index), z)]


def global_max_pool(x: Tensor, mask: Tensor | None = None, *, algebra: AlgebraLike) -> Tensor:
    """Select each channel's unmasked element with the largest modulus in `(batch, *spatial_shape, C * parts)`."""
    masks = [] if mask is None else [(flatten_positions(ops.cast(mask, "float32")[..., None]), 1)]
    return evaluate(_select_global_maxima, (flatten_positions(x), algebras.get(algebra).parts), *masks)


def _average_windows(x: Tensor, size: int) -> Tensor:
    """Average non-overlapping windows. XLA runs the custom gradient, a repeat, twice as fast as the derived one."""
    geometries = {
        axis: WindowAxis.from_padding(x.shape[axis], size, size, 1, "valid") for axis in range(1, len(x.shape) - 1)
    }

    def compute_gradient(upstream: Tensor) -> Tensor:
        for axis in geometries:
            upstream = ops.repeat(upstream * (1 / size), size, axis)
        return upstream

    @ops.custom_gradient
    def compute_means(x: Tensor) -> Any:
        for axis, geometry in geometries.items():
            x = sum_terms(_slice_windows(x, axis, geometry)) * (1 / size)
        return x, compute_gradient

    return compute_means(x[:, *(slice(geometry.output_size * size) for geometry in geometries.values())])


def _pool_activation(
    z: Components, *weights: Components, size: int, activation: Callable[..., Tensor], algebra: Algebra
) -> Components:
    activated = activation(backend.interleave(z), *(weight for (weight,) in weights), algebra=algebra)
    return [_average_windows(component, size) for component in backend.split_components(activated, len(z))]


def mean_pool(
    activation: Callable[..., Tensor], x: Tensor, *weights: Tensor, size: int, algebra: Algebra, pure: bool = True
) -> Tensor:
    """Apply `activation(x, *weights, algebra=algebra)`, and then average pooling with pool size and stride `size`.

    Args:
        pure: whether `activation` uses only its arguments, so that both steps can be fused into one pass.
    """
    if pure and should_fuse([x]):
        operands = (x, algebra.parts), *((weight, 1) for weight in weights)
        return evaluate(_pool_activation, *operands, size=size, activation=activation, algebra=algebra)
    return ops.average_pool(activation(x, *weights, algebra=algebra), size, size, "valid", "channels_last")
