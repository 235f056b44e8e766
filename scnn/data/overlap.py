"""Hashes that recognize an example in another file, whatever its container, dtype or position."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from scnn.data.lazy_array import Array, iterate_chunks, map_rows, slice_rows
from scnn.data.split import SPLIT_NAMES, Split

if TYPE_CHECKING:
    from scnn.data.spec import Inputs

CONTEXT_LENGTH = 32
"""A time series is hashed in windows of this many samples, since single quantized samples recur by chance."""


def generate_multipliers(count: int) -> np.ndarray:
    """Return odd 64-bit constants from SplitMix64. Hashes are stored, so NumPy's generators are not stable enough."""
    state = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray((state ^ (state >> 31)) | 1)


def hash_rows(x: Array, divisor: float) -> np.ndarray:
    """Return a 64-bit hash of each row of `x / divisor`, rounded to float32."""
    is_complex = x.dtype.kind == "c"
    multipliers = generate_multipliers(math.prod(x.shape[1:]) * (2 if is_complex else 1))
    hashes = []
    for chunk in iterate_chunks(x):
        if divisor != 1:
            chunk = chunk / np.float64(divisor)
        with np.errstate(over="ignore"):
            values = np.array(chunk, np.complex64 if is_complex else np.float32, order="C")
        values += 0  # turns -0.0 into 0.0
        bits = values.reshape(len(values), -1).view(np.uint32)
        bits ^= bits >> 16  # a product modulo 2**64 mixes high bits poorly, and round numbers have no others
        hashes.append(bits.astype(np.uint64) @ multipliers)
    return np.concatenate(hashes)


def _hash_windows(split: Split, divisor: float) -> np.ndarray:
    """Return a hash of each window of `CONTEXT_LENGTH` samples within the split's indices."""
    sample_hashes = hash_rows(slice_rows(split.x, int(split.indices[0]), int(split.indices[-1]) + 1), divisor)
    length = min(CONTEXT_LENGTH, len(sample_hashes))
    return np.lib.stride_tricks.sliding_window_view(sample_hashes, length) @ generate_multipliers(2 * length)[length:]


def hash_split(split: Split, divisor: float, is_time_series: bool) -> np.ndarray:
    """Return the hashes of a split's examples, or of a time series' windows."""
    if is_time_series:
        return _hash_windows(split, divisor)
    hashes = hash_rows(split.x, divisor) if split.hashes is None else split.hashes
    return np.asarray(hashes[split.indices])


def restore_integer_pixels(x: Array, divisor: float) -> tuple[Array, float]:
    """Return 0-1 pixels for a run on 0-255 as exact integers, with the divisor 1. Other inputs are unchanged."""
    if divisor != 1 / 255:
        return x, divisor
    return map_rows(x, lambda rows: np.round(rows * np.float64(255), 3)), 1.0


def find_example_splits(inputs: "Inputs", hashes: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return, for each of `inputs.split.indices`, the split of a run that held it: "train", "val", "test" or "".

    An example that was in several splits is assigned to the last of these.

    Args:
        hashes: the result of `Dataset.compute_example_hashes`.
    """
    x, divisor = restore_integer_pixels(inputs.split.x, inputs.divisor)
    split = inputs.split._replace(x=x)
    input_hashes = hash_split(split, divisor, inputs.is_time_series)
    window_length = len(split.indices) - len(input_hashes) + 1
    codes = np.zeros(len(split.indices), np.uint8)
    for code, name in enumerate(SPLIT_NAMES, start=1):
        is_match = is_member(input_hashes, hashes[name])
        codes[np.convolve(is_match, np.ones(window_length, bool))] = code  # a window covers all its samples
    return np.array(["", *SPLIT_NAMES])[codes]


def is_member(hashes: np.ndarray, known_hashes: np.ndarray) -> np.ndarray:
    """Return `np.isin(hashes, known_hashes)`, with a fraction of its memory."""
    known_hashes = np.sort(known_hashes)
    positions = np.searchsorted(known_hashes, hashes)
    return np.asarray(known_hashes.take(positions, mode="clip") == hashes)
