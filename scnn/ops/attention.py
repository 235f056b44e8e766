"""Scaled dot-product attention with real weights. A score is the dot product of packed vectors: Re(q conj(k))."""

from collections.abc import Callable

import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the attention output and the attention weights, for packed inputs `(batch, heads, length, features)`.

    Args:
        mask: True where a query attends to a key; broadcasts to `(batch, heads, queries, keys)`. The output of a query
            that attends to no key is 0.
        dropout: a function that is applied to the weights.
    """
    dtype = query.dtype
    query = backend.promote_to_float32(query) * query.shape[-1] ** -0.5
    key = backend.promote_to_float32(key)
    if mask is None:
        weights = ops.cast(ops.softmax(backend.matmul(query, key, transpose_b=True)), dtype)
        return backend.matmul(dropout(weights), value), weights

    # A weight of 0 does not cancel an inf or a NaN. So replace non-finite keys and values with 0, and add NaN to their
    # scores, where the mask removes it from the queries that do not attend to them.
    is_finite = ops.logical_and(*(ops.all(ops.abs(x) < np.inf, -1) for x in (key, value)))
    key, value = (ops.where(is_finite[..., None], x, ops.zeros((), x.dtype)) for x in (key, value))
    nan_offsets = ops.where(is_finite, ops.zeros((), key.dtype), backend.make_constant(np.array(np.nan), key))
    has_keys = ops.any(mask, -1, keepdims=True)
    masked_score = ops.where(has_keys, backend.make_constant(np.array(-np.inf), key), ops.zeros((), key.dtype))
    scores = ops.where(mask, backend.matmul(query, key, transpose_b=True) + nan_offsets[..., None, :], masked_score)
    weights, query_mask = ops.cast(ops.softmax(scores), dtype), ops.cast(has_keys, dtype)
    return backend.matmul(dropout(weights), value) * query_mask, weights * query_mask
