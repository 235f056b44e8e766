"""Runs a model over scenes of any size in bounded memory, with the result of one pass over the whole scene."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np

from scnn.data import Split
from scnn.data.preprocessing import to_model_inputs
from scnn.data.segmentation.label_maps import UNLABELED
from scnn.data.segmentation.windows import Window, read_window
from scnn.training.segmentation.receptive_field import ReceptiveField, compute_receptive_field

POSITIONS_PER_BATCH = 2**18


class _Span(NamedTuple):
    """Along one axis, the positions that are read, and the subrange whose outputs are kept."""

    read: slice
    core: slice


def _plan_spans(size: int, read_size: int, halo: int, stride: int) -> list[_Span]:
    """Cover `size` positions with spans that read `read_size`, of which `halo` on each inner side are not kept."""
    if size <= read_size:
        return [_Span(slice(0, size), slice(0, size))]
    step = (read_size - 2 * halo) // stride * stride
    starts = [*range(0, size - read_size, step), size - read_size]
    boundaries = [0, *(start + halo + step for start in starts[:-1]), size]
    return [
        _Span(slice(start, start + read_size), slice(*core))
        for start, core in zip(starts, itertools.pairwise(boundaries), strict=True)
    ]


def _plan_axis(size: int, fixed_size: int | None, field: ReceptiveField, rank: int) -> tuple[list[_Span], int]:
    """Return the spans along one axis, and the size to which each is padded for the model."""
    if fixed_size:  # The model has no pass over the whole scene. Its windows overlap by up to a half.
        return _plan_spans(size, fixed_size, min(field.radius, fixed_size // 4), 1), fixed_size
    read_size = max(round(POSITIONS_PER_BATCH ** (1 / rank)), 3 * field.radius, field.stride)
    # "same" padding depends on the size modulo the stride. With the scene's remainder, a window is padded as the scene
    # is, and the last window starts on the grid too.
    read_size = min(size, read_size + (size - read_size) % field.stride)
    padding = -read_size % field.stride if field.needs_padding else 0
    return _plan_spans(size, read_size, field.radius, field.stride), read_size + padding


def iterate_logits(
    model: keras.Model, split: Split, divisor: float, *, labeled_only: bool = False
) -> Iterator[tuple[Window, np.ndarray]]:
    """Yield disjoint windows that cover the examples of `split`, each with its logits `(*space, classes)`.

    Args:
        divisor: the model takes `split.x / divisor`.
        labeled_only: whether to skip the windows without a labeled position.
    """
    field, spatial_shape = compute_receptive_field(model), split.x.shape[1:-1]
    spans_by_axis, padded_shape = zip(
        *(
            _plan_axis(size, fixed_size, field, len(spatial_shape))
            for size, fixed_size in zip(spatial_shape, model.inputs[0].shape[1:-1], strict=True)
        ),
        strict=True,
    )
    windows = (
        (Window(index, tuple(span.read for span in spans)), Window(index, tuple(span.core for span in spans)))
        for index in split.indices.tolist()
        for spans in itertools.product(*spans_by_axis)
    )
    if labeled_only:
        windows = ((read, core) for read, core in windows if read_window(split.y, core).max() != UNLABELED)
    max_window_count = len(split.indices) * math.prod(map(len, spans_by_axis))
    batch_size = min(max(1, POSITIONS_PER_BATCH // math.prod(padded_shape)), max_window_count)
    while batch := list(itertools.islice(windows, batch_size)):
        x = to_model_inputs(np.stack([read_window(split.x, read) for read, _ in batch]), divisor)
        if x.shape[1:-1] != padded_shape:
            padding = [(0, int(size)) for size in np.subtract(padded_shape, x.shape[1:-1])]
            x = np.pad(x, [(0, 0), *padding, (0, 0)], "symmetric")
        if len(x) < batch_size:  # Another batch size would compile the model again.
            x = np.resize(x, (batch_size, *x.shape[1:]))
        for (read, core), logits in zip(batch, model.predict_on_batch(x), strict=False):
            pairs = zip(read.slices, core.slices, strict=True)
            yield core, logits[*(slice(inner.start - outer.start, inner.stop - outer.start) for outer, inner in pairs)]
