"""Losses for packed or complex tensors. Keras's own losses cast complex targets to real ones."""

from typing import Any

import keras
from keras import ops

from scnn import algebra as algebras
from scnn import backend
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.ops import modulus, residuals
from scnn.ops.layout import is_complex
from scnn.ops.polar import compute_safe_sqrt, compute_scale_factor
from scnn.utils.arguments import register


class _AlgebraLoss(keras.losses.Loss):
    """Base class of the losses whose `call` receives packed tensors of one algebra."""

    def __init__(self, *, algebra: AlgebraLike, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.algebra = algebras.get(algebra)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        if self.algebra.parts != 2 and (is_complex(y_true) or is_complex(y_pred)):
            raise ValueError(
                f"Expected real-valued `y_true` and `y_pred` for loss '{self.name}' in the {self.algebra.name} "
                "algebra. Received: a complex tensor. Convert it with `scnn.pack`."
            )
        y_true, y_pred = residuals.prepare_targets(y_true, y_pred, self.name, self.dtype)
        mask = backend.get_mask(y_pred)
        if mask is not None:
            # Keras multiplies masked values by 0, which does not remove a NaN.
            y_true = ops.where(mask[..., None], y_true, ops.zeros((), y_true.dtype))
        return super().__call__(y_true, y_pred, sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "algebra": algebras.serialize(self.algebra), "dtype": self.dtype}


@register
class MeanSquaredError(_AlgebraLoss):
    """Computes the mean of `|y_true - y_pred|^2`. With two components, that is twice Keras's `"mse"` on packed tensors.

    Args:
        algebra: The algebra of `y_true` and `y_pred`.
        name: The name of the loss.
        **kwargs: `reduction` and `dtype`, as in Keras.

    >>> float(MeanSquaredError(algebra="complex")([[0.0, 0.0]], [[3.0, 4.0]]))
    25.0
    """

    def __init__(self, *, algebra: AlgebraLike, name: str = "mean_squared_error", **kwargs: Any) -> None:
        super().__init__(algebra=algebra, name=name, **kwargs)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return self.algebra.parts * ops.mean(ops.square(y_true - y_pred), axis=-1)


@register
class MeanAbsoluteError(_AlgebraLoss):
    """Computes the mean of the modulus `|y_true - y_pred|`. The gradient is 0 where the two are equal.

    Args:
        algebra: The algebra of `y_true` and `y_pred`.
        name: The name of the loss.
        **kwargs: `reduction` and `dtype`, as in Keras.

    >>> round(float(MeanAbsoluteError(algebra="complex")([[0j]], [[3 + 4j]])), 5)
    5.0
    """

    def __init__(self, *, algebra: AlgebraLike, name: str = "mean_absolute_error", **kwargs: Any) -> None:
        super().__init__(algebra=algebra, name=name, **kwargs)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.mean(modulus(y_true - y_pred, algebra=self.algebra), axis=-1)


def _combine_replica_norms(norm: Tensor) -> Tensor:
    """Return the Euclidean norm of a whole batch, given the norm of this `tf.distribute` replica's part."""
    (norm_sum,) = backend.sum_over_replicas([ops.stop_gradient(norm)])
    scale = compute_scale_factor(norm_sum)  # Keeps the squares from overflowing or underflowing.
    (square_sum,) = backend.sum_over_replicas([ops.square(norm / scale)])
    scaled_norm, _ = compute_safe_sqrt(square_sum)
    return scaled_norm * scale


@register
class NMSE(keras.losses.Loss):
    """Normalized mean squared error in dB: `10 log10(sum |y_true - y_pred|^2 / sum |y_true|^2)` over each batch.

    Sample weights and masks apply to both sums. Under `tf.distribute`, the sums include all replicas.

    Args:
        name: The name of the loss.
        dtype: The dtype to which `y_true` and `y_pred` are cast. Sums are computed in at least float32.

    >>> round(float(NMSE()([[10.0, 0.0]], [[10.0, 1.0]])))
    -20
    """

    def __init__(self, name: str = "nmse", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        signal_norm, noise_norm = residuals.compute_error_norms(y_true, y_pred, sample_weight, self.name, self.dtype)
        if backend.get_replica_count() > 1:
            signal_norm, noise_norm = _combine_replica_norms(signal_norm), _combine_replica_norms(noise_norm)
        return super().__call__(signal_norm, noise_norm)

    def call(self, signal_norm: Tensor, noise_norm: Tensor) -> Tensor:
        return ops.reshape(residuals.compute_decibels(noise_norm, signal_norm), (1,))

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype}
