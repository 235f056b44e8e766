"""Training the first convolution on whitened input patches, without changing the architecture.

Neighboring pixels are strongly correlated, so gradient descent learns fine detail slowly. With the patches' whitening
matrix P, a kernel V on whitened patches equals the kernel P V on raw patches. Training updates V, and the saved model
holds P V.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view

from scnn import backend, layers
from scnn.backend import Tensor
from scnn.data import Split, batching
from scnn.data.preprocessing import to_model_inputs

MAX_CHANNELS = 32
"""P has a row per entry of a patch, so inputs with more channels are not whitened."""
_IMAGE_COUNT = 512
_MAX_PATCHES_PER_AXIS = 32
_VARIANCE_FLOOR = 0.01
"""The fraction of the mean variance that is added to every eigenvalue, which bounds the amplification of noise."""


def _compute_patch_moments(model: keras.Model, conv: layers.Conv2D, split: Split, unit: float) -> np.ndarray:
    """Return the second moments of the input patches of `conv`, over a fixed sample. Each component is a patch."""
    *kernel_size, channels = conv.kernel.shape[:3]
    sample_indices = np.random.default_rng(0).permutation(split.indices)[:_IMAGE_COUNT]
    total, count = np.zeros(()), 0
    for indices in batching.split_indices(sample_indices, 16):
        x = to_model_inputs(split.x[indices], unit, split.clip_limit)
        for layer in model.layers[: model.layers.index(conv)]:
            x = ops.convert_to_numpy(layer(x))
        patches = sliding_window_view(x.reshape(*x.shape[:3], channels, -1), (*kernel_size, channels), axis=(1, 2, 3))
        row_stride, column_stride = (math.ceil(size / _MAX_PATCHES_PER_AXIS) for size in patches.shape[1:3])
        vectors = patches[:, ::row_stride, ::column_stride].astype(float).reshape(-1, channels * np.prod(kernel_size))
        total, count = total + vectors.T @ vectors, count + len(vectors)
    return total / count


def _compute_whitening_matrix(moments: np.ndarray) -> np.ndarray:
    """Return the symmetric matrix that equalizes the variances and preserves their sum."""
    variances, directions = np.linalg.eigh(moments)
    if not variances.any():
        return np.eye(len(moments))
    gains = (variances + _VARIANCE_FLOOR * variances.mean()) ** -0.5
    gains *= np.sqrt(variances.sum() / (variances @ gains**2))
    return np.asarray(directions * gains @ directions.T)


class _PreconditionedConv2D(layers.Conv2D):
    """A convolution whose weight is V. Its output and its regularizer use P V."""

    def __init__(self, whitening_matrix: np.ndarray, kernel_regularizer: Any, **kwargs: Any) -> None:
        regularizer = keras.regularizers.get(kernel_regularizer)

        def compute_penalty(weight: Tensor) -> Tensor:
            return regularizer(self.compute_effective_kernel(weight))

        super().__init__(kernel_regularizer=compute_penalty if regularizer else None, **kwargs)
        self.whitening_matrix = whitening_matrix

    def compute_effective_kernel(self, weight: Tensor) -> Tensor:
        matrix = ops.reshape(backend.convert_to_tensor(weight), (len(self.whitening_matrix), -1))
        return ops.reshape(backend.matmul(backend.make_constant(self.whitening_matrix, matrix), matrix), weight.shape)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return self.apply_kernel(inputs, self.compute_effective_kernel(self.kernel), training)


def _get_first_weighted_layer(model: keras.Model) -> Any:
    return next(layer for layer in model.layers if layer.weights)


def precondition_first_layer(model: keras.Model, split: Split, unit: float) -> keras.Model:
    """Return the untrained `model` with its first layer preconditioned, if that is an ungrouped `Conv2D`."""
    conv = _get_first_weighted_layer(model)
    if type(conv) is not layers.Conv2D or conv.groups != 1 or conv.kernel.shape[2] > MAX_CHANNELS:
        return model
    if any(
        size and size < kernel_size for size, kernel_size in zip(conv.input.shape[1:-1], conv.kernel_size, strict=True)
    ):
        return model
    whitening_matrix = _compute_whitening_matrix(_compute_patch_moments(model, conv, split, unit))
    replacement = _PreconditionedConv2D(whitening_matrix, **conv.get_config())
    stack = [replacement if layer is conv else layer for layer in model.layers]
    return keras.Sequential([keras.Input(model.input_shape[1:]), *stack], name=model.name)


def get_effective_weights(model: keras.Model) -> list[np.ndarray]:
    """Return the weights with which the model without preconditioning computes what `model` does."""
    layer, weights = _get_first_weighted_layer(model), model.get_weights()
    if isinstance(layer, _PreconditionedConv2D):
        weights[0] = ops.convert_to_numpy(layer.compute_effective_kernel(weights[0]))
    return weights
