"""Types and helpers that are the same on every backend."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from scnn import backend

type Tensor = Any
"""A tensor of the active backend."""

_OUT_OF_MEMORY = re.compile("ResourceExhausted|RESOURCE_EXHAUSTED|MemoryError|out of memory|can't allocate memory")


class GradientRule(NamedTuple):
    """A function and its hand-derived gradient. Both are module-level, and take the same keyword options.

    Attributes:
        forward: maps tensors, of which some may be None, to the output and a list of residual tensors. Automatic
            differentiation of it must give the same gradient, because that serves where no custom one is supported.
        backward: maps the gradient of the output, the residuals and the tensors to a gradient or None per tensor.
    """

    forward: Callable[..., tuple[Tensor, list[Tensor]]]
    backward: Callable[..., list[Tensor | None]]


class CpuProfile(NamedTuple):
    """How a backend's speed on a CPU differs from TensorFlow's, to which `scnn.ops.costs` is fitted.

    Attributes:
        factored_slowdown, fourier_slowdown, winograd_slowdown: multiply the estimated cost of that strategy.
        max_strips_rank: the largest number of spatial axes for which wider outputs speed up a narrow convolution.
    """

    factored_slowdown: float = 1
    fourier_slowdown: float = 1
    winograd_slowdown: float = 1
    max_strips_rank: int = 3


def get_dtype(x: Tensor) -> str:
    return str(keras.backend.standardize_dtype(x.dtype))


def get_static_shape(x: Tensor) -> tuple[int | None, ...]:
    """Return the shape of `x`, with None for each size that is unknown or symbolic while tracing."""
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def validate_dtype(dtype: str | None) -> None:
    """Raise `ValueError` if Keras would silently compute `dtype` in 32 bits, as it does by default on JAX and torch."""
    if dtype in ("float64", "complex128") and keras.config.x64_mode() == "off":
        raise ValueError(
            f"Expected Keras's x64 mode to be on for {dtype=}, which Keras otherwise computes in 32 bits. "
            'Call `keras.config.set_x64_mode("explicit_x64")` before you create layers. '
            f"Received: x64_mode='off' on the {backend.BACKEND} backend"
        )


def make_constant(value: np.ndarray, like: Tensor) -> Tensor:
    """Return `value` as a tensor with the dtype of `like`."""
    return ops.convert_to_tensor(np.array(value, order="C"), get_dtype(like))


def promote_to_float32(x: Tensor) -> Tensor:
    """Cast `x` to float32, unless it is float64."""
    x = ops.convert_to_tensor(x)
    return x if get_dtype(x) == "float64" else ops.cast(x, "float32")


def unstack_pairs(pairs: Tensor) -> list[Tensor]:
    """Return the real and the imaginary part of `(..., 2)`, in at least float32."""
    return list(ops.unstack(promote_to_float32(pairs), 2, axis=-1))


def as_pairs(z: Tensor) -> Tensor:
    """Convert complex `(...)` to real `(..., 2)`: the inverse of `as_complex`."""
    return ops.stack([ops.real(z), ops.imag(z)], axis=-1)


def roll_components(x: Tensor, component_count: int, shift: int) -> Tensor:
    """Return the packed tensor whose component i is component `(i + shift) % component_count` of `x`."""
    *leading_shape, size = ops.shape(x)
    elements = ops.reshape(x, (*leading_shape, size // component_count, component_count))
    if component_count == 2:  # XLA vectorizes a reversal, but not a concatenation.
        rolled = ops.flip(elements, len(x.shape))
    else:
        rolled = ops.concatenate([elements[..., shift:], elements[..., :shift]], axis=-1)
    return ops.reshape(rolled, (*leading_shape, size))


def split_components(x: Tensor, component_count: int) -> list[Tensor]:
    """Split a packed tensor into one tensor `(..., C)` per component."""
    if component_count == 1:
        return [x]
    *leading_shape, size = ops.shape(x)
    elements = ops.reshape(x, (*leading_shape, size // component_count, component_count))
    return list(ops.unstack(elements, component_count, axis=-1))


def interleave(components: Sequence[Tensor]) -> Tensor:
    """Join tensors `(..., C)` into a packed tensor: the inverse of `split_components`."""
    if len(components) == 1:
        return components[0]
    *leading_shape, channel_count = ops.shape(components[0])
    return ops.reshape(ops.stack(list(components), axis=-1), (*leading_shape, channel_count * len(components)))


def replace_zeros(x: Tensor) -> Tensor:
    """Replace the zeros of the non-negative `x` with 1."""
    return ops.where(ops.equal(x, 0), ops.ones_like(x), x)


def replace_invalid_divisors(x: Tensor) -> Tensor:
    """Replace the entries of `x` that are not positive and finite with 1."""
    # Avoid constants outside the float16 range: an export with float16 weights rounds them to 0 or inf.
    return ops.where(x * 0.5 < x, x, ops.ones_like(x))


def zero_where_negative(key: Tensor, x: Tensor) -> Tensor:
    """Return 0 where `key` is negative, and `x` elsewhere, also where `key` is NaN."""
    return ops.where(key < 0, ops.zeros((), get_dtype(x)), x)


def stop_gradient_where_negative(key: Tensor, x: Tensor) -> Tensor:
    """Return `x`, without its gradient where `key` is negative."""
    return ops.where(key < 0, ops.stop_gradient(x), x)


def select_by_key(key: Tensor, x: Tensor, other_key: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """Return `other_key` and `other` where that key is larger or NaN, and elsewhere `key` and `x`."""
    is_selected = ops.logical_or(other_key > key, ops.not_equal(other_key, other_key))
    return ops.where(is_selected, other_key, key), ops.where(is_selected, other, x)


def get_rfft_multiplicities(length: int) -> np.ndarray:
    """Return how often each real and imaginary part of an `rfft` occurs in the full spectrum, as `(bins, 2)`.

    That is 2, except in the zero and Nyquist bins, where it is 1 for the real part and 0 for the imaginary part.
    """
    return np.where(2 * np.arange(length // 2 + 1)[:, None] % length, 2.0, [1.0, 0.0])


def scan_unrolled(step: Callable[..., list[Tensor]], states: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """Compute `backend.scan` with a Python loop."""
    history = accumulate(zip(*map(ops.unstack, inputs), strict=True), step, initial=states)
    return [ops.stack(values[1:]) for values in zip(*history, strict=True)]


def is_targeting_cpu() -> bool:
    """Return True if operations run on a CPU, and are not being exported."""
    return not backend.list_accelerators() and not backend.is_exporting()


def should_optimize_for_cpu(x: Tensor) -> bool:
    """Return True if the CPU cost model applies to `x`: float32 or float64, on a CPU, outside an export.

    Half precision would round the changes of basis that fast strategies make, and converters need plain operations.
    """
    return get_dtype(x) in ("float32", "float64") and is_targeting_cpu()


@cache
def has_avx512() -> bool:
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    return "X86_V4" in extensions.get("baseline", []) + extensions.get("found", [])


def is_out_of_memory_error(error: BaseException) -> bool:
    """Return True if `error` reports a failed allocation. Each framework has its own type, which Keras may wrap."""
    return _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}") is not None
