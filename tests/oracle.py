"""Float64 NumPy reference implementations, which share no code with the package. Elements are `(..., parts)`."""

import itertools
from functools import reduce

import numpy as np

PARTS = {"real": 1, "complex": 2, "split": 2, "dual": 2, "quaternion": 4, "cl(2,0)": 4, "cl(1,3)": 16}
BUILT_IN_ALGEBRAS, CLIFFORD_ALGEBRAS = tuple(PARTS)[:5], tuple(PARTS)[5:]

_X, _Y, _Z = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
GENERATORS = {"cl(2,0)": [_X, _Z], "cl(1,3)": [np.kron(_Z, np.eye(2)), *(np.kron(1j * _Y, p) for p in (_X, _Y, _Z))]}
"""Pauli's and Dirac's matrices."""


def _create_blades(algebra, conjugated=False):
    """Return the matrices of the basis. The conjugate of a blade negates its generators and reverses their order."""
    generators = GENERATORS[algebra]
    blades = [blade for grade in range(5) for blade in itertools.combinations(generators, grade)]
    if conjugated:
        blades = [[-generator for generator in reversed(blade)] for blade in blades]
    return np.array([reduce(np.matmul, blade, np.eye(len(generators[0]))) for blade in blades])


def _to_matrices(elements, algebra, conjugated=False):
    return np.tensordot(elements, _create_blades(algebra, conjugated), 1)


def _to_components(matrices, algebra):
    return np.tensordot(matrices, _create_blades(algebra).conj(), [(-2, -1), (1, 2)]).real / matrices.shape[-1]


def unfold(x, algebra):
    return np.asarray(x, float).reshape(*x.shape[:-1], -1, PARTS[algebra])


def fold(x):
    return x.reshape(*x.shape[:-2], -1)


def multiply(w, x, algebra):
    if algebra == "real":
        return w * x
    if algebra in CLIFFORD_ALGEBRAS:
        return _to_components(_to_matrices(w, algebra) @ _to_matrices(x, algebra), algebra)
    if algebra == "quaternion":
        scalar = w[..., :1] * x[..., :1] - (w[..., 1:] * x[..., 1:]).sum(-1, keepdims=True)
        vector = w[..., :1] * x[..., 1:] + x[..., :1] * w[..., 1:] + np.cross(w[..., 1:], x[..., 1:])
        return np.concatenate([scalar, vector], -1)
    i_squared = {"complex": -1, "split": 1, "dual": 0}[algebra]
    a, b, c, d = w[..., 0], w[..., 1], x[..., 0], x[..., 1]
    return np.stack([a * c + i_squared * b * d, a * d + b * c], -1)


def dense(x, kernel, bias, algebra):
    y = multiply(np.asarray(kernel, float), unfold(x, algebra)[..., None, :], algebra).sum(-3)
    return fold(y if bias is None else y + bias)


def conv(x, kernel, bias, algebra, strides=1, padding="valid", dilation=1, groups=1):
    rank = x.ndim - 2
    kernel_size = kernel.shape[:rank]
    strides, dilation = np.broadcast_to(strides, rank), np.broadcast_to(dilation, rank)
    pad_width, counts = [], []
    for size, kernel_length, stride, rate in zip(x.shape[1:-1], kernel_size, strides, dilation, strict=True):
        dilated_length = (kernel_length - 1) * rate + 1
        count = (size - dilated_length) // stride + 1 if padding == "valid" else -(-size // stride)
        total = max((count - 1) * stride + dilated_length - size, 0)
        pad_width.append((dilated_length - 1, 0) if padding == "causal" else (total // 2, total - total // 2))
        counts.append(count)
    x = np.pad(np.asarray(x, float), [(0, 0), *pad_width, (0, 0)])
    y = 0
    for offset in itertools.product(*map(range, kernel_size)):
        window_index = np.ix_(
            *(t * d + s * np.arange(n) for t, d, s, n in zip(offset, dilation, strides, counts, strict=True))
        )
        pairs = zip(np.split(x[:, *window_index], groups, -1), np.split(kernel[offset], groups, 1), strict=True)
        y = y + np.concatenate([dense(inputs, weights, None, algebra) for inputs, weights in pairs], -1)
    return y if bias is None else y + np.ravel(bias)


def lift_real(x, algebra):
    """Embed real values in `algebra`."""
    return fold(np.asarray(x, float)[..., None] * np.eye(PARTS[algebra])[0])


def relu(x, algebra):
    elements = unfold(x, algebra)
    return fold(elements * (elements[..., :1] >= 0))


def modulus(x, algebra):
    return np.hypot.reduce(np.abs(unfold(x, algebra)), axis=-1)


def mean_pool(x, size):
    for axis in range(1, x.ndim - 1):
        starts = size * np.arange(x.shape[axis] // size)
        x = np.mean([x.take(starts + offset, axis) for offset in range(size)], axis=0)
    return x


def compute_directional_derivative(function, point, direction, step=1e-7):
    """Return the directional derivative of a scalar `function`, by central differences."""
    point = np.asarray(point, float)
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def conv_transpose(x, kernel, bias, algebra, strides, shape, before):
    """Add a scaled copy of the kernel for each input position, and crop the sum to `shape` at the offsets `before`."""
    rank = x.ndim - 2
    full = np.zeros((len(x), *(n + 20 for n in shape), kernel.shape[-2] * kernel.shape[-1]))
    for offset in np.ndindex(kernel.shape[:rank]):
        output_index = np.ix_(*(t + s * np.arange(n) for t, s, n in zip(offset, strides, x.shape[1:-1], strict=True)))
        full[:, *output_index] += dense(x, kernel[offset], None, algebra)
    return full[:, *(slice(b, b + n) for b, n in zip(before, shape, strict=True))] + np.ravel(bias)


def max_pool(x, algebra, window, stride, padding):
    elements, spatial_shape = unfold(x, algebra), np.array(x.shape[1:-1])
    counts = -(-spatial_shape // stride) if padding == "same" else (spatial_shape - window) // stride + 1
    before = np.maximum((counts - 1) * stride + window - spatial_shape, 0) // 2
    y = np.zeros((len(x), *counts, *elements.shape[-2:]))
    for example, *position, channel in np.ndindex(y.shape[:-1]):
        window_index = [slice(max(start, 0), start + window) for start in np.array(position) * stride - before]
        y[example, *position, channel] = max(
            elements[example, *window_index, channel].reshape(-1, y.shape[-1]), key=np.linalg.norm
        )
    return fold(y)


def whiten_samples(samples, epsilon=1e-3, reference=None):
    """Whiten `(samples, parts)`: by the symmetric inverse square root for two components, and otherwise by Cholesky."""
    parts = samples.shape[1]
    mean, covariance = reference or (samples.mean(0), np.cov(samples.T, bias=True).reshape(parts, parts))
    covariance = covariance + epsilon * np.eye(parts)
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(values) @ vectors.T if parts == 2 else np.linalg.cholesky(covariance)
    return np.linalg.solve(root, (samples - mean).T).T


def normalize_components(x, gamma, beta, algebra, over):
    elements = unfold(x, algebra).reshape(-1, *beta.shape)
    axis = 1 if over == "batch" else 0
    whitened = np.stack([whiten_samples(samples) for samples in np.moveaxis(elements, axis, 0)], axis)
    return (np.einsum("cab,ncb->nca", gamma, whitened) + beta).reshape(x.shape)


def apply_activation(name, x, algebra, threshold=None):
    elements, length = unfold(x, algebra), modulus(x, algebra)[..., None]
    if name == "tanh":
        re, im = elements[..., 0], elements[..., -1]
        if algebra == "real":
            return np.tanh(re)
        if algebra == "complex":
            return np.tanh(re + 1j * im).view(float)
        if algebra == "dual":
            return fold(np.stack([np.tanh(re), im / np.cosh(np.clip(re, -300, 300)) ** 2], -1))
        return fold(np.tanh(np.stack([re + im, re - im], -1)) @ [[0.5, 0.5], [0.5, -0.5]])
    gates = {
        "relu": lambda: elements[..., :1] >= 0,
        "crelu": lambda: elements > 0,
        "zrelu": lambda: (elements >= 0).all(-1, keepdims=True),
        "modrelu": lambda: np.maximum(length + threshold[:, None], 0) / length,
        "cardioid": lambda: (1 + np.cos(np.arctan2(elements[..., 1:], elements[..., :1]))) / 2,
    }
    return fold(elements * gates[name]())


def conjugate(x, algebra):
    if algebra in CLIFFORD_ALGEBRAS:
        return fold(_to_components(_to_matrices(unfold(x, algebra), algebra, conjugated=True), algebra))
    return fold(unfold(x, algebra) * [1, -1, -1, -1][: PARTS[algebra]])


def radial(function, x, algebra):
    length = modulus(x, algebra)[..., None]
    return fold(unfold(x, algebra) * function(length) / np.where(length > 0, length, 1))


def global_max_pool(x, algebra):
    elements = unfold(x, algebra).reshape(len(x), -1, x.shape[-1] // PARTS[algebra], PARTS[algebra])
    indices = modulus(fold(elements), algebra).argmax(1)
    return fold(np.take_along_axis(elements, indices[:, None, :, None], 1)[:, 0])


def normalize_groups(x, gamma, beta, algebra, groups):
    whitened = unfold(x, algebra).copy()
    for example in whitened:
        for group in np.split(example, groups, -2):
            group[:] = whiten_samples(group.reshape(-1, PARTS[algebra])).reshape(group.shape)
    return fold(np.einsum("cab,...cb->...ca", gamma, whitened) + beta)


def normalize_rms(x, scale, algebra):
    rms = np.sqrt(np.mean(modulus(x, algebra) ** 2, -1, keepdims=True) + 1e-6)
    return fold(unfold(x, algebra) * (scale / rms)[..., None])


def compute_spectral_norm(kernel, algebra):
    """Return the spectral norm of the linear map from one window of inputs to the outputs."""
    matrix = np.reshape(kernel, (-1, *kernel.shape[-2:]))
    return np.linalg.norm(dense(np.eye(len(matrix) * PARTS[algebra]), matrix, None, algebra), 2)


def fft(x, algebra, axes, inverse=False, centered=False):
    z = np.ascontiguousarray(x, float).view(complex)
    z = (np.fft.ifftn if inverse else np.fft.fftn)(np.fft.ifftshift(z, axes) if centered else z, None, axes, "ortho")
    return np.ascontiguousarray(np.fft.fftshift(z, axes) if centered else z).view(float)


def stft(x, algebra, frame_length, frame_step):
    padded = np.pad(np.asarray(x, float), [(0, 0), (frame_length // 2, frame_length + frame_step), (0, 0)])
    window = np.hanning(frame_length + 1)[:-1, None]
    frames = [padded[:, t : t + frame_length] * window for t in range(0, x.shape[1] + frame_step, frame_step)]
    return np.ascontiguousarray(np.fft.rfft(np.stack(frames, 1), axis=2)).view(float)


def inverse_stft(x, algebra, frame_length, frame_step):
    frames = np.fft.irfft(np.ascontiguousarray(x, float).view(complex), frame_length, axis=2)
    window, length = np.hanning(frame_length + 1)[:-1, None], (x.shape[1] - 1) * frame_step
    total, overlap = np.zeros((2, len(x), length + frame_length, frames.shape[-1]))
    for index in range(x.shape[1]):
        total[:, index * frame_step :][:, :frame_length] += frames[:, index] * window
        overlap[:, index * frame_step :][:, :frame_length] += window**2
    crop = slice(frame_length // 2, frame_length // 2 + length)
    return total[:, crop] / overlap[:, crop]


def _compute_gate(x, algebra):
    return (0.5 + np.tanh(unfold(x, algebra)[..., 0] / 2) / 2).repeat(PARTS[algebra], -1)


def gru(x, kernel, recurrent, bias, algebra):
    """Return the outputs of all time steps."""
    outputs = [np.zeros((len(x), len(recurrent) * PARTS[algebra]))]
    for inputs in np.moveaxis(x, 1, 0):
        input_blocks = np.split(dense(inputs, kernel, bias[0], algebra), 3, -1)
        recurrent_blocks = np.split(dense(outputs[-1], recurrent, bias[1], algebra), 3, -1)
        update, reset = (
            _compute_gate(input_blocks[0] + recurrent_blocks[0], algebra),
            _compute_gate(input_blocks[1] + recurrent_blocks[1], algebra),
        )
        outputs.append(
            update * outputs[-1]
            + (1 - update) * radial(np.tanh, input_blocks[2] + reset * recurrent_blocks[2], algebra)
        )
    return np.stack(outputs[1:], 1)


def lstm(x, kernel, recurrent, bias, algebra):
    cell_state = np.zeros((len(x), len(recurrent) * PARTS[algebra]))
    outputs = [cell_state]
    for inputs in np.moveaxis(x, 1, 0):
        i, f, c, o = np.split(
            dense(inputs, kernel, bias, algebra) + dense(outputs[-1], recurrent, None, algebra), 4, -1
        )
        cell_state = _compute_gate(f, algebra) * cell_state + _compute_gate(i, algebra) * radial(np.tanh, c, algebra)
        outputs.append(_compute_gate(o, algebra) * radial(np.tanh, cell_state, algebra))
    return np.stack(outputs[1:], 1)


def attention(x, *weights, algebra, heads, allowed=True, value=None):
    """`weights` are the kernel and the bias of the query, the key, the value and the output."""
    sources = (x, x, x) if value is None else (x, value, value)
    projected = [dense(source, *weights[2 * i : 2 * i + 2], algebra) for i, source in enumerate(sources)]
    head_outputs = []
    for q, k, v in zip(*(np.split(p, heads, -1) for p in projected), strict=True):
        scores = np.where(allowed, q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1]), -np.inf)
        exponentials = np.exp(scores - scores.max(-1, keepdims=True))
        head_outputs.append(exponentials / exponentials.sum(-1, keepdims=True) @ v)
    return dense(np.concatenate(head_outputs, -1), *weights[6:], algebra)
