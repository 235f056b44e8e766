"""Fourier transforms of packed complex tensors, and short-time Fourier transforms of real signals."""

import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops.formulas import Components, evaluate, sum_terms
from scnn.ops.geometry import divide_rounding_up
from scnn.ops.layout import fold, unfold

_MAX_DFT_MATRIX_SIZE = 4096
"""ONNX and LiteRT lack transforms of arbitrary length, so an export multiplies by a DFT matrix up to this size."""
_MIN_WINDOW_OVERLAP = 1e-4
"""Where the squared windows sum to less, the inverse STFT loses more than two digits."""


def _apply_dft_matrix(pairs: Tensor, axis: int, inverse: bool) -> Tensor:
    """Compute the unitary transform of `(..., 2)` along `axis` as a matrix product."""
    size, dtype = ops.shape(pairs)[axis], backend.get_dtype(pairs)
    indices, float_size = ops.arange(size, dtype="int32"), ops.cast(size, dtype)
    angles = ops.cast(indices[:, None] * indices % size, dtype) * ((2 if inverse else -2) * math.pi / float_size)
    cos, sin = ops.cos(angles) / ops.sqrt(float_size), ops.sin(angles) / ops.sqrt(float_size)
    re, im = (ops.moveaxis(component, axis, -1) for component in ops.unstack(pairs, 2, axis=-1))
    components = ops.matmul(re, cos) - ops.matmul(im, sin), ops.matmul(re, sin) + ops.matmul(im, cos)
    return ops.stack([ops.moveaxis(component, -1, axis) for component in components], axis=-1)


def _shift_origin(x: Tensor, axes: Sequence[int], inverse: bool) -> Tensor:
    """Compute NumPy's `fftshift`, or with `inverse` its `ifftshift`."""
    for axis in axes:
        size, leading_slices = ops.shape(x)[axis], (slice(None),) * axis
        middle = size // 2 if inverse else (size + 1) // 2
        x = ops.concatenate([x[(*leading_slices, slice(middle, None))], x[(*leading_slices, slice(middle))]], axis)
    return x


def fft(x: Tensor, axes: Sequence[int], inverse: bool = False, centered: bool = False) -> Tensor:
    """Compute NumPy's `fftn`, or with `inverse` its `ifftn`, with `norm="ortho"`.

    Args:
        centered: if True, the origins of the input and of the output are in the middle of each of `axes`.
    """
    x = backend.convert_to_tensor(x)
    shape, axes = backend.get_static_shape(x), [axis % len(x.shape) for axis in axes]
    if 0 in shape:  # torch's transforms reject empty tensors.
        return x
    centered_axes = axes if centered else []
    pairs = unfold(backend.promote_to_float32(_shift_origin(x, centered_axes, inverse=True)), 2)
    if backend.is_exporting() and all((shape[axis] or 0) <= _MAX_DFT_MATRIX_SIZE for axis in axes):
        for axis in axes:
            pairs = _apply_dft_matrix(pairs, axis, inverse)
    else:
        pairs = backend.fft(pairs, axes, inverse)
    return _shift_origin(ops.cast(fold(pairs), x.dtype), centered_axes, inverse=False)


def _make_hann_window(length: int) -> np.ndarray:
    """Return the periodic Hann window."""
    return np.sin(np.pi * np.arange(length) / length) ** 2


def validate_frame_overlap(frame_length: int, frame_step: int) -> None:
    """Raise `ValueError` unless the frames overlap enough for `inverse_stft` to recover every sample."""
    overlap = np.bincount(np.arange(frame_length) % frame_step, _make_hann_window(frame_length) ** 2, frame_step)
    if overlap.min() < _MIN_WINDOW_OVERLAP:
        raise ValueError(
            "Expected frames that overlap, because the Hann window is 0 at its ends and samples there cannot be "
            f"recovered. Received: {frame_length=}, {frame_step=}"
        )


def _should_use_rfft_matrix(length: int) -> bool:
    return backend.is_exporting() and length <= _MAX_DFT_MATRIX_SIZE


def _make_rfft_matrix(length: int) -> np.ndarray:
    """Return the real matrix `(length, bins * 2)` of NumPy's `rfft`."""
    return np.exp(-2j * np.pi * np.outer(np.arange(length), np.arange(length // 2 + 1)) / length).view(float)


def _compute_rfft(frames: Tensor, length: int) -> Tensor:
    """Transform frames `(..., length)` to spectra `(..., bins, 2)`."""
    output_shape = (*ops.shape(frames)[:-1], length // 2 + 1, 2)
    if 0 in backend.get_static_shape(frames):  # torch's transforms reject empty tensors.
        return ops.reshape(frames, output_shape)
    if not _should_use_rfft_matrix(length):
        return backend.rfft(frames, length)
    matrix = backend.make_constant(_make_rfft_matrix(length), frames)
    return ops.reshape(backend.matmul(ops.reshape(frames, (-1, length)), matrix), output_shape)


def _compute_inverse_rfft(spectra: Tensor, length: int) -> Tensor:
    """Transform spectra `(..., bins, 2)` to frames `(..., length)`."""
    output_shape, multiplicities = (*ops.shape(spectra)[:-2], length), backend.get_rfft_multiplicities(length)
    if 0 in backend.get_static_shape(spectra):
        return ops.reshape(spectra, output_shape)
    if _should_use_rfft_matrix(length):
        matrix = backend.make_constant((_make_rfft_matrix(length) * multiplicities.ravel() / length).T, spectra)
        return ops.reshape(backend.matmul(ops.reshape(spectra, (-1, multiplicities.size)), matrix), output_shape)
    if backend.list_accelerators():  # Their transforms do not ignore the imaginary parts whose multiplicity is 0.
        spectra = spectra * backend.make_constant(np.sign(multiplicities), spectra)
    return backend.inverse_rfft(spectra, length)


def count_frames(sample_count: int, frame_step: int) -> int:
    """Count the frames of `stft`. Their centers are the multiples of `frame_step`, up to the first past the signal."""
    return (sample_count + frame_step - 1) // frame_step + 1


def _extract_frames(signals: Components, length: int, step: int) -> Components:
    """Cut signals `(rows, time)` into frames `(rows, frames, length)`, and apply the Hann window."""
    row_count, sample_count = ops.shape(signals[0])
    frame_count, steps_per_frame = count_frames(sample_count, step), divide_rounding_up(length, step)
    block_count, pad_before = frame_count + steps_per_frame, length // 2
    padded = ops.pad(signals[0], [(0, 0), (pad_before, block_count * step - pad_before - sample_count)])
    blocks = ops.reshape(padded, (row_count, block_count, step))
    segments = [blocks[:, index : index + frame_count, : length - index * step] for index in range(steps_per_frame)]
    return [ops.concatenate(segments, axis=-1) * backend.make_constant(_make_hann_window(length), padded)]


def stft(x: Tensor, frame_length: int, frame_step: int) -> Tensor:
    """Transform real `(batch, time, C)` to packed `(batch, frames, bins, 2C)`, with a Hann window and zero padding."""
    x = backend.convert_to_tensor(x)
    batch_size, sample_count, channel_count = ops.shape(x)
    signals = ops.reshape(ops.swapaxes(backend.promote_to_float32(x), 1, 2), (batch_size * channel_count, sample_count))
    with backend.scale_assumed_batch_size(backend.get_static_shape(x)[-1] or 1):
        frames = evaluate(_extract_frames, (signals, 1), length=frame_length, step=frame_step)
    shape = batch_size, channel_count, count_frames(sample_count, frame_step), frame_length // 2 + 1, 2
    spectra = ops.reshape(_compute_rfft(frames, frame_length), shape)
    return ops.cast(fold(ops.moveaxis(spectra, 1, 3)), x.dtype)


def _overlap_add(frames: Tensor, step: int) -> Tensor:
    """Sum frames `(rows, frames, length)` at intervals of `step`, from the center of the first to that of the last."""
    row_count, frame_count, length = ops.shape(frames)
    steps_per_frame = divide_rounding_up(frames.shape[-1], step)
    segments = [frames[..., index * step : (index + 1) * step] for index in range(steps_per_frame)]
    shifted_segments = [
        ops.pad(segment, [(0, 0), (index, steps_per_frame - index), (0, step - segment.shape[-1])])
        for index, segment in enumerate(segments)
    ]
    signal = ops.reshape(sum_terms(shifted_segments), (row_count, (frame_count + steps_per_frame) * step))
    return signal[:, length // 2 : length // 2 + (frame_count - 1) * step]


def _merge_frames(operand: Components, step: int) -> Components:
    """Return the signal whose windowed frames are closest to the given ones, in the least-squares sense."""
    (frames,) = operand
    window = backend.make_constant(_make_hann_window(frames.shape[-1]), frames)
    squared_windows = ops.broadcast_to(window * window, (1, *ops.shape(frames)[1:]))
    return [_overlap_add(frames * window, step) * (1 / _overlap_add(squared_windows, step))]


def inverse_stft(x: Tensor, frame_length: int, frame_step: int) -> Tensor:
    """Return the real signal `(batch, (frames - 1) * frame_step, C)` whose `stft` is closest to `x`."""
    x = backend.convert_to_tensor(x)
    pairs = ops.moveaxis(unfold(backend.promote_to_float32(x), 2), 3, 1)
    batch_size, channel_count, frame_count = ops.shape(pairs)[:3]
    spectra = ops.reshape(pairs, (batch_size * channel_count, frame_count, frame_length // 2 + 1, 2))
    with backend.scale_assumed_batch_size(backend.get_static_shape(pairs)[1] or 1):
        signals = evaluate(_merge_frames, (_compute_inverse_rfft(spectra, frame_length), 1), step=frame_step)
    signals = ops.reshape(signals, (batch_size, channel_count, (frame_count - 1) * frame_step))
    return ops.cast(ops.swapaxes(signals, 1, 2), x.dtype)
