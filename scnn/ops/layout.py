"""The packed layout: the components of each channel are interleaved on the last axis (re0, im0, re1, im1, ...)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor


def is_complex(value: Any) -> bool:
    """Return True for a complex scalar, array or tensor."""
    return isinstance(value, complex) or "complex" in str(getattr(value, "dtype", ""))


@keras.saving.register_keras_serializable("scnn.ops")
class _Pack(keras.Operation):
    def call(self, z: Tensor) -> Tensor:
        packed = fold(backend.as_pairs(z)) if is_complex(z) else backend.interleave([z, ops.zeros_like(z)])
        return backend.copy_mask(z, packed)

    def compute_output_spec(self, z: keras.KerasTensor) -> keras.KerasTensor:
        dtype = {"complex64": "float32", "complex128": "float64"}.get(z.dtype, z.dtype)
        return keras.KerasTensor((*z.shape[:-1], z.shape[-1] and 2 * z.shape[-1]), dtype)


@keras.saving.register_keras_serializable("scnn.ops")
class _Unpack(keras.Operation):
    def call(self, x: Tensor) -> Tensor:
        return backend.copy_mask(x, backend.as_complex(unfold(x, 2)))

    def compute_output_spec(self, x: keras.KerasTensor) -> keras.KerasTensor:
        dtype = "complex128" if x.dtype == "float64" else "complex64"
        return keras.KerasTensor((*x.shape[:-1], x.shape[-1] and x.shape[-1] // 2), dtype)


def _is_tensor(x: Any) -> bool:
    return bool(ops.is_tensor(x) or keras.backend.is_keras_tensor(x))


def pack(z: Tensor) -> Tensor:
    """Convert a complex array or tensor `(..., C)` to real `(..., 2C)`. Real input gets a zero imaginary part.

    >>> pack(np.array([1 + 2j, 3 - 4j]))
    array([ 1.,  2.,  3., -4.])
    """
    if _is_tensor(z):
        return backend.copy_mask(z, _Pack()(z))
    z = np.atleast_1d(z)
    values = np.array(z, np.result_type(z, np.complex64), order="C")
    return values.view(values.real.dtype)


def unpack(x: Tensor) -> Tensor:
    """Convert a real array or tensor `(..., 2C)` to complex `(..., C)`: the inverse of `pack`.

    >>> unpack(np.array([1.0, 2.0]))
    array([1.+2.j])
    """
    x = x if _is_tensor(x) else np.asarray(x)
    if is_complex(x) or not len(x.shape) or (backend.get_static_shape(x)[-1] or 0) % 2:
        raise ValueError(
            "Expected `x` to be real with an even last axis, as scnn.pack returns. "
            f"Received: x.shape={tuple(x.shape)}, x.dtype={x.dtype}"
        )
    if _is_tensor(x):
        return backend.copy_mask(x, _Unpack()(x))
    values = np.array(x, np.result_type(x, np.float32), order="C")
    return values.view(np.result_type(values, np.complex64))


def unfold(x: Tensor, component_count: int) -> Tensor:
    """Reshape `(..., C * component_count)` to `(..., C, component_count)`."""
    *leading_shape, last_size = ops.shape(x)
    return ops.reshape(x, (*leading_shape, last_size // component_count, component_count))


def fold(x: Tensor) -> Tensor:
    """Reshape `(..., C, component_count)` to `(..., C * component_count)`."""
    *leading_shape, channel_count, component_count = ops.shape(x)
    return ops.reshape(x, (*leading_shape, channel_count * component_count))


def list_rolls(x: Tensor, component_count: int) -> list[Tensor]:
    """Return `x` and its cyclic shifts: component i of entry k is component `(i + k) % component_count` of `x`.

    A formula on these computes all components of its output at once, and needs no interleaving.
    """
    return [x, *(backend.roll_components(x, component_count, shift) for shift in range(1, component_count))]


def flatten_positions(x: Tensor) -> Tensor:
    """Reshape `(batch, *spatial_shape, C)` to `(batch, positions, C)`."""
    batch_size, *spatial_shape, channel_count = ops.shape(x)
    return ops.reshape(x, (batch_size, math.prod(spatial_shape), channel_count))
