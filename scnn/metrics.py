"""Metrics for packed or complex tensors."""

from typing import Any

import keras
import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops import residuals
from scnn.ops.polar import to_polar

# A sum of squares is kept in three bins, for small, medium and large terms, as in Blue's algorithm for the Euclidean
# norm. Each bin has a fixed scale, so no square overflows or underflows, and `tf.distribute` can add the bins of its
# replicas.
_BIN_COUNT = 3


def _get_bin_threshold(dtype: str) -> float:
    """Return the power of two `t` such that the medium bin holds the norms in `[1 / t, t]`."""
    return 2.0 ** (np.finfo(dtype).maxexp // 3)


def _compute_binned_square(norm: Tensor, dtype: str) -> Tensor:
    """Return a vector that holds the scaled square of `norm` in its bin, and zeros elsewhere."""
    norm = ops.cast(norm, dtype)
    threshold = _get_bin_threshold(dtype)
    is_small = norm < 1 / threshold
    is_large = norm > threshold
    is_medium = ops.logical_not(ops.logical_or(is_small, is_large))  # includes NaN
    scaled = ops.stack([norm * threshold**2, norm, norm / threshold**2])
    return ops.square(ops.where(ops.stack([is_small, is_medium, is_large]), scaled, ops.zeros_like(scaled)))


def _compute_norm(bins: keras.Variable) -> Tensor:
    """Return the square root of the sum of squares that `bins` holds."""
    threshold = _get_bin_threshold(bins.dtype)
    small, medium, large = ops.unstack(ops.sqrt(backend.convert_to_tensor(bins)))
    return to_polar([small / threshold**2, medium, large * threshold**2]).length


@keras.saving.register_keras_serializable("scnn.metrics")
class NMSE(backend.LowerIsBetter, keras.metrics.Metric):
    """Normalized mean squared error in dB: `10 log10(sum |y_true - y_pred|^2 / sum |y_true|^2)` over all batches.

    Args:
        name: The name of the metric.
        dtype: The dtype to which `y_true` and `y_pred` are cast. Sums are computed in at least float32.

    >>> round(float(NMSE()([[10.0, 0.0]], [[10.0, 1.0]])))
    -20
    """

    def __init__(self, name: str = "nmse", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        sum_dtype = keras.backend.result_type(self.dtype, "float32")
        self.signal = self.add_variable((_BIN_COUNT,), "zeros", sum_dtype, name="signal")
        self.noise = self.add_variable((_BIN_COUNT,), "zeros", sum_dtype, name="noise")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        signal_norm, noise_norm = residuals.compute_error_norms(y_true, y_pred, sample_weight, self.name, self.dtype)
        self.signal.assign_add(_compute_binned_square(signal_norm, self.signal.dtype))
        self.noise.assign_add(_compute_binned_square(noise_norm, self.noise.dtype))

    def result(self) -> Tensor:
        return residuals.compute_decibels(_compute_norm(self.noise), _compute_norm(self.signal))
