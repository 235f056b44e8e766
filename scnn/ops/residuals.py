"""Targets and error norms, shared by the losses and the metrics."""

import math
from functools import reduce
from operator import mul

import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops.layout import is_complex, pack
from scnn.ops.polar import compute_safe_sqrt, compute_scale_factor


def _pack_targets(y_true: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """Pack complex arguments. A real `y_true` with the shape of a complex `y_pred` gets a zero imaginary part."""
    single_channel_size = 2 if is_complex(y_true) and not is_complex(y_pred) else 1
    if len(y_true.shape) == len(y_pred.shape) - 1 and y_pred.shape[-1] == single_channel_size:
        y_true = y_true[..., None]
    if is_complex(y_true) or (is_complex(y_pred) and y_true.shape[-1] == y_pred.shape[-1]):
        y_true = pack(y_true)
    return y_true, pack(y_pred) if is_complex(y_pred) else y_pred


def prepare_targets(y_true: Tensor, y_pred: Tensor, name: str, dtype: str) -> tuple[Tensor, Tensor]:
    """Return `y_true` and `y_pred` as packed tensors of `dtype`, for the loss or metric `name`.

    Their shapes must match, because broadcasting would compare a real target with every component.
    """
    y_true, y_pred = _pack_targets(*(y if ops.is_tensor(y) else np.asarray(y) for y in (y_true, y_pred)))
    y_true, y_pred = (backend.copy_mask(y, ops.cast(ops.convert_to_tensor(y), dtype)) for y in (y_true, y_pred))
    size_pairs = zip(backend.get_static_shape(y_true), backend.get_static_shape(y_pred), strict=False)
    if len(y_true.shape) != len(y_pred.shape) or any(None not in pair and pair[0] != pair[1] for pair in size_pairs):
        raise ValueError(
            f"Expected the targets of '{name}' to have the predictions' shape, and to be complex or packed by "
            "scnn.pack. Received, after packing: "
            f"y_true.shape={tuple(y_true.shape)}, y_pred.shape={tuple(y_pred.shape)}"
        )
    return y_true, y_pred


def _compute_weighted_norm(x: Tensor, weight: Tensor | None) -> Tensor:
    """Return sqrt(sum(weight * x^2)) without overflow or underflow. Entries of weight 0 are ignored, even if NaN."""
    if weight is not None:
        x = ops.where(ops.equal(weight, 0), ops.zeros_like(x), x)
    scale = compute_scale_factor(ops.max(ops.abs(x), initial=0))
    squares = ops.square(x / scale)
    scaled_norm, _ = compute_safe_sqrt(ops.sum(squares if weight is None else squares * weight))
    return scaled_norm * scale


def _expand_to_rank(x: Tensor, rank: int) -> Tensor:
    """Append axes of size 1 to `x`."""
    return x[(...,) + (None,) * (rank - len(x.shape))]


def compute_error_norms(
    y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None, name: str, dtype: str
) -> tuple[Tensor, Tensor]:
    """Return the norms of the targets and of the errors, weighted by `sample_weight` and the Keras mask of `y_pred`."""
    weights = [backend.convert_to_tensor(x) for x in (sample_weight, backend.get_mask(y_pred)) if x is not None]
    y_true, y_pred = map(backend.promote_to_float32, prepare_targets(y_true, y_pred, name, dtype))
    weights = [_expand_to_rank(ops.cast(x, y_true.dtype), len(y_true.shape)) for x in weights]
    weight = reduce(mul, weights) if weights else None
    return _compute_weighted_norm(y_true, weight), _compute_weighted_norm(y_true - y_pred, weight)


def compute_decibels(error_norm: Tensor, target_norm: Tensor) -> Tensor:
    """Return 20 log10(error_norm / target_norm), limited so that it is finite when either norm is 0."""
    error_norm = backend.promote_to_float32(backend.convert_to_tensor(error_norm))
    target_norm = backend.promote_to_float32(backend.convert_to_tensor(target_norm))
    scale = compute_scale_factor(ops.maximum(error_norm, target_norm))
    floor = float(np.finfo(backend.get_dtype(error_norm)).eps) ** 2
    return (ops.log(error_norm / scale + floor) - ops.log(target_norm / scale + floor)) * (20 / math.log(10))
