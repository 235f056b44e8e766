"""Real convolutions that avoid the slow or inexact CPU kernels of TensorFlow and oneDNN."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf
from keras import ops

from scnn import backend
from scnn.backend.common import Tensor, is_targeting_cpu

_MAX_ONEDNN_KERNEL_WIDTH = 13
"""For a wider kernel, oneDNN's kernel gradient is up to 100 times slower."""


def _uses_onednn_kernels() -> bool:
    return backend.uses_onednn() and is_targeting_cpu()


def get_max_kernel_width() -> float:
    """Return the largest kernel size on the last spatial axis that `conv` differentiates at full speed."""
    return _MAX_ONEDNN_KERNEL_WIDTH if _uses_onednn_kernels() else math.inf


def _is_slow_on_single_example(x: Tensor) -> bool:
    """Return True if a convolution of one example of `x` would use oneDNN's reference loop, which is 200 times slower.

    TensorFlow then passes oneDNN a memory layout that it has no optimized 1-D or 2-D kernel for.
    """
    return len(x.shape) < 5 and backend.get_dtype(x) == "float32" and _uses_onednn_kernels()


def _is_planned_for_several_examples(x: Tensor) -> bool:
    return x.shape[0] is None and (backend.get_assumed_batch_size() or 1) > 1


def call_with_padded_batch(convolve: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return `convolve(x)`, where `convolve` calls `conv` or `conv_transpose` and treats examples independently.

    Under `assume_batch_size`, those functions build a graph for several examples. This pads a last batch of one example
    to two. For any other batch, the padding and the slice forward their input without a copy.
    """
    if not (_is_planned_for_several_examples(x) and _is_slow_on_single_example(x)):
        return convolve(x)
    batch_size, other_axis_count = tf.shape(x)[0], len(x.shape) - 1
    paddings = [[0, tf.cast(tf.equal(batch_size, 1), "int32")]] + [[0, 0]] * other_axis_count
    y = convolve(tf.ensure_shape(tf.pad(x, paddings), x.shape))
    y = tf.reshape(y, tf.shape(y))  # Its gradient restores the static shape, which the gradient of the slice loses.
    return tf.ensure_shape(tf.slice(y, [0] * len(x.shape), [batch_size] + [-1] * other_axis_count), y.shape)


def _convolve_batch(convolve: Callable[..., Tensor], x: Tensor, kernel: Tensor, strides: Sequence[int]) -> Tensor:
    """Return `convolve(x, kernel, strides)`, computed as a 3-D convolution if `x` may be a single, slow example."""
    may_be_single_example = x.shape[0] in (1, None) and not _is_planned_for_several_examples(x)
    if not (may_be_single_example and _is_slow_on_single_example(x)):
        return convolve(x, kernel, strides)
    new_axis_count = 3 - len(strides)
    new_axes = tuple(range(1, 1 + new_axis_count))
    x, kernel = ops.expand_dims(x, new_axes), ops.expand_dims(kernel, tuple(range(new_axis_count)))
    y = convolve(x, kernel, (1,) * new_axis_count + tuple(strides))
    for _ in new_axes:  # The gradient of `squeeze` would read the shape of `y`, which then could not be pruned.
        (y,) = tf.unstack(y, 1, axis=1)
    return y


def _promote_for_accumulation(x: Tensor) -> Tensor:
    # oneDNN needs AVX-512 for half precision. Otherwise TensorFlow uses Eigen, which also accumulates in it.
    if backend.list_accelerators() or (backend.uses_onednn() and backend.has_avx512()):
        return x
    return backend.promote_to_float32(x)


def conv(x: Tensor, kernel: Tensor, strides: Sequence[int], padding: str, dilation_rate: Sequence[int]) -> Tensor:
    """Compute `keras.ops.conv` on channels-last tensors, accumulating in at least float32."""
    dtype = backend.get_dtype(x)
    x, kernel = _promote_for_accumulation(x), _promote_for_accumulation(kernel)
    convolve = partial(ops.conv, padding=padding, data_format="channels_last")
    is_grouped = x.shape[-1] != kernel.shape[-2]
    if max(dilation_rate) > 1 or is_grouped:
        return ops.cast(convolve(x, kernel, strides, dilation_rate=dilation_rate), dtype)
    return ops.cast(_convolve_batch(convolve, x, kernel, strides), dtype)


def conv_transpose(x: Tensor, kernel: Tensor, strides: Sequence[int], padding: str) -> Tensor:
    """Compute `keras.ops.conv_transpose` on channels-last tensors, with a kernel `(*kernel_size, in, out)`."""
    if len(strides) == 1 and kernel.shape[0] > backend.get_max_kernel_width():
        # The limit applies to the width only, so convolve along the height of an image of width 1.
        return conv_transpose(x[:, :, None], kernel[:, None], (*strides, 1), padding)[:, :, 0]
    convolve = partial(ops.conv_transpose, padding=padding, data_format="channels_last")
    kernel = _promote_for_accumulation(ops.swapaxes(kernel, -1, -2))
    return ops.cast(_convolve_batch(convolve, _promote_for_accumulation(x), kernel, strides), backend.get_dtype(x))
