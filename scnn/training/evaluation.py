"""Running a trained model over a split."""

import math
from collections.abc import Iterator

import keras
import numpy as np

from scnn.data import Split, batching
from scnn.data.preprocessing import to_model_inputs

_VALUES_PER_BATCH = 2**20
_MAX_BATCH_SIZE = 500


def select_batch_size(split: Split) -> int:
    """Return the smallest batch size that covers `split` in as few batches as the memory limit allows."""
    max_batch_size = min(max(1, _VALUES_PER_BATCH // math.prod(split.x.shape[1:])), _MAX_BATCH_SIZE)
    example_count = max(len(split.indices), 1)
    return math.ceil(example_count / math.ceil(example_count / max_batch_size))


def iterate_outputs(
    model: keras.Model, split: Split, divisor: float, *, is_time_series: bool, batch_size: int | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the packed outputs for `split` in order, each batch with its indices into `split.x`."""
    if is_time_series:
        for segment in batching.plan_segments(split):
            x = to_model_inputs(split.x[segment.read], divisor, split.clip_limit)
            outputs = model.predict_on_batch(x[None])[0, segment.scored_within_read]
            yield outputs, np.arange(segment.scored.start, segment.scored.stop)
        return
    batch_size = batch_size or select_batch_size(split)
    for indices in batching.split_indices(split.indices, batch_size):
        x = to_model_inputs(split.x[indices], divisor, split.clip_limit)
        if len(x) < batch_size:  # Another batch size would compile the model again.
            x = np.resize(x, (batch_size, *x.shape[1:]))
        yield model.predict_on_batch(x)[: len(indices)], indices


def compute_nmse(squared_error: float, squared_target: float) -> float:
    """Return the ratio in dB, clamped to ±300 so that a perfect fit or all-zero targets give a finite value."""
    ratio = squared_error / squared_target if squared_target else math.inf
    return round(10 * math.log10(min(max(ratio, 1e-30), 1e30)), 4)
