"""Fast Fourier transforms of complex numbers that are stored as real pairs `(..., 2)`.

Where possible, pairs are reinterpreted as complex numbers without a copy. That has no gradient, so each transform
defines its own, which also takes fewer passes than TensorFlow's.
"""

import math
from collections.abc import Callable, Sequence
from itertools import batched

import numpy as np
import tensorflow as tf
from keras import ops

from scnn import backend
from scnn.backend.common import Tensor
from scnn.backend.tensorflow import private

_FORWARD_TRANSFORMS = {1: tf.signal.fft, 2: tf.signal.fft2d, 3: tf.signal.fft3d}
_INVERSE_TRANSFORMS = {1: tf.signal.ifft, 2: tf.signal.ifft2d, 3: tf.signal.ifft3d}


def _as_complex(pairs: Tensor, copy: bool) -> Tensor:
    if copy:
        return backend.as_complex(pairs)
    return tf.bitcast(pairs, tf.complex128 if pairs.dtype == tf.float64 else tf.complex64)


def _as_pairs(z: Tensor, copy: bool) -> Tensor:
    return backend.as_pairs(z) if copy else tf.bitcast(z, z.dtype.real_dtype)


def _apply_transform(
    transform: Callable[[Tensor, bool], Tensor], adjoint: Callable[[Tensor], Tensor], x: Tensor
) -> Tensor:
    """Return the linear map `transform(x, copy)`, with `adjoint` as its gradient where a custom one is supported."""
    if not backend.supports_custom_gradient(x):
        return transform(x, True)

    @tf.custom_gradient
    def call_transform(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        copy = private.is_tracing_for_xla()  # XLA cannot bitcast between real and complex tensors.
        return transform(x, copy), lambda upstream: adjoint(backend.convert_to_tensor(upstream))

    return call_transform(x)


def fft(pairs: Tensor, axes: Sequence[int], inverse: bool) -> Tensor:
    """Compute the unitary transform along `axes`, or its inverse. `keras.ops` transforms only the last two axes."""
    transforms = _INVERSE_TRANSFORMS if inverse else _FORWARD_TRANSFORMS

    def transform_axes(pairs: Tensor, copy: bool) -> Tensor:
        z = _as_complex(pairs, copy)
        size = tf.cast(math.prod(ops.shape(pairs)[axis] for axis in axes), pairs.dtype)
        for group in batched(axes, max(transforms)):
            order = [axis for axis in range(len(z.shape)) if axis not in group] + list(group)
            z = tf.transpose(transforms[len(group)](tf.transpose(z, order)), np.argsort(order))
        return _as_pairs(z, copy) * size ** (0.5 if inverse else -0.5)

    return _apply_transform(transform_axes, lambda upstream: fft(upstream, axes, not inverse), pairs)


def rfft(x: Tensor, length: int) -> Tensor:
    """Compute NumPy's `rfft`, from `(..., length)` to `(..., bins, 2)`."""
    multiplicities = backend.get_rfft_multiplicities(length)
    # An accelerator's inverse transform does not ignore the imaginary parts whose multiplicity is 0.
    weights = np.sign(multiplicities) * length / np.maximum(multiplicities, 1)
    return _apply_transform(
        lambda x, copy: _as_pairs(tf.signal.rfft(x, [length]), copy),
        lambda upstream: inverse_rfft(upstream * backend.make_constant(weights, upstream), length),
        x,
    )


def inverse_rfft(pairs: Tensor, length: int) -> Tensor:
    """Compute NumPy's `irfft`, from `(..., bins, 2)` to `(..., length)`."""
    weights = backend.get_rfft_multiplicities(length) / length
    return _apply_transform(
        lambda pairs, copy: tf.signal.irfft(_as_complex(pairs, copy), [length]),
        lambda upstream: rfft(upstream, length) * backend.make_constant(weights, upstream),
        pairs,
    )
