"""One time series: its training windows, and its contiguous splits."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from scnn.data.lazy_array import Array, LazyArray, slice_rows
from scnn.data.split import Split
from scnn.errors import DataError

WINDOW_LENGTH = 256
WARM_UP_LENGTH = 64
"""The first samples of a window or a series lack their history. They are excluded from losses and metrics."""
MIN_LENGTH = 100
_MIN_WINDOW_COUNT = 1600
"""Windows overlap enough for an epoch to have about this many."""


def get_warm_up_length(sample_count: int) -> int:
    """Return `WARM_UP_LENGTH`, reduced in proportion for a series that is shorter than a window."""
    return min(sample_count, WINDOW_LENGTH) * WARM_UP_LENGTH // WINDOW_LENGTH


def create_windows(x: Array) -> Array:
    """Return lazy windows `(windows, length, channels)`. All lie within the series, and the last ends with it."""
    length = min(WINDOW_LENGTH, len(x))
    max_stride = max(1, length * (WINDOW_LENGTH - WARM_UP_LENGTH) // WINDOW_LENGTH)
    stride = min(max(len(x) // _MIN_WINDOW_COUNT, 1), max_stride)
    starts = np.arange(len(x) - length, -1, -stride)[::-1]

    def read_windows(index: Any) -> np.ndarray:
        return np.stack([x[start : start + length] for start in starts[index].tolist()])

    return LazyArray(read_windows, len(starts), x[:length][None])


def select_range(series: Split, start: int, stop: int, is_training: bool = False) -> Split:
    """Return samples `start:stop` as a split, with the earlier samples as its history.

    Where there is no history, at the start of the series or of a group, an evaluation split omits the warm-up.
    """
    groups = None if series.groups is None else series.groups[:stop]
    has_history = start > 0 and (groups is None or groups[start - 1] == groups[start])
    if not (has_history or is_training):
        start += get_warm_up_length(stop - start)
    return Split(slice_rows(series.x, 0, stop), slice_rows(series.y, 0, stop), np.arange(start, stop), groups)


def count_warm_up_samples(split: Split) -> int:
    """Return the number of samples that `select_range` omitted from an evaluation split."""
    start = int(split.indices[0])
    if split.groups is not None:
        start = int(np.count_nonzero(split.groups[:start] == split.groups[start]))
    return start if start <= WARM_UP_LENGTH else 0


def _align_to_groups(series: Split, edges: Sequence[int]) -> list[int]:
    """Return increasing `edges` with each inner one moved to the nearest available boundary between groups."""
    if series.groups is None:
        return list(edges)
    groups = series.groups[edges[0] : edges[-1]]
    boundaries = np.flatnonzero(groups[1:] != groups[:-1]) + 1 + edges[0]
    if len(boundaries) + 1 != len(np.unique(groups)):
        raise DataError(
            "Expected each group of a time series to be one run of consecutive samples. "
            'If the rows are independent, pass `layout="table"`.'
        )
    if len(boundaries) + 2 < len(edges):
        raise DataError(f"Expected at least {len(edges) - 1} groups to split by. Received: {len(boundaries) + 1}.")
    aligned = [edges[0]]
    for index, edge in enumerate(edges[1:-1]):
        later_edge_count = len(edges) - 3 - index
        available = boundaries[boundaries > aligned[-1]]
        available = available[: len(available) - later_edge_count]
        aligned.append(int(available[abs(available - edge).argmin()]))
    return [*aligned, edges[-1]]


def split_series(series: Split, held_out_names: Sequence[str], start: int, stop: int) -> dict[str, Split]:
    """Split samples `start:stop` into "train", followed by a tenth of them for each of `held_out_names`."""
    tenth = (stop - start) // 10
    edges = [start, *(stop - tenth * later_count for later_count in range(len(held_out_names), -1, -1))]
    ranges = pairwise(_align_to_groups(series, edges))
    return {
        name: select_range(series, first, last, is_training=name == "train")
        for name, (first, last) in zip(["train", *held_out_names], ranges, strict=True)
    }


def create_fold(series: Split, index: int, count: int) -> dict[str, Split]:
    """Return the splits whose test set is block `index` of `count`.

    Training and validation use the longer side of that block: joining both sides would create a false history.
    """
    length = len(series.x)
    edges = _align_to_groups(series, [length * block // count for block in range(count + 1)])
    start, stop = edges[index : index + 2]
    training_range = (0, start) if start >= length - stop else (stop, length)
    return split_series(series, ["val"], *training_range) | {"test": select_range(series, start, stop)}
