"""Scaling and clipping of inputs, from statistics that a few outliers do not affect."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from scnn.data import arrays
from scnn.data.lazy_array import Array, iterate_chunks
from scnn.errors import DataError

MAX_SCALE_RATIO = 50
"""Examples this many times stronger or weaker than the training examples are assumed to be in other units."""
OUTLIER_FACTOR = 16
"""Values this many times the peak of 90% of the examples are outliers. One such gradient stalls Adam for epochs."""
_SAMPLE_VALUE_COUNT = 2**22
"""Quantiles are estimated from about this many values, in evenly spaced examples."""


def _pack_complex(x: np.ndarray) -> np.ndarray:
    if not np.iscomplexobj(x):
        return x
    z = np.array(x, np.result_type(x, np.complex64), order="C")
    return z.view(z.real.dtype)


def to_model_inputs(x: np.ndarray, divisor: float, clip_limit: float | None = None) -> np.ndarray:
    """Return stored values divided by `divisor`, as float32, packed if complex. Clipping preserves the phase."""
    if clip_limit:
        x = x * (clip_limit / np.maximum(_compute_moduli(x), clip_limit))
    x = _pack_complex(x)
    return np.asarray(np.divide(x, divisor, dtype=np.float32 if x.itemsize == 1 else float), np.float32)


def to_real_targets(y: np.ndarray) -> np.ndarray:
    """Return regression targets as float64, packed if complex."""
    return np.asarray(_pack_complex(y), float)


def _compute_moduli(x: np.ndarray) -> np.ndarray:
    return x if x.dtype.kind in "bu" else np.abs(x.astype(np.result_type(x, float)))


def _count_trimmed(count: ArrayLike, fraction: float) -> np.ndarray:
    """Return how many of `count` values to trim at each end: `fraction` of them, rounded up, but never all."""
    return np.asarray(np.minimum(np.ceil(np.multiply(count, fraction)), np.subtract(count, 1) // 2), int)


def _compute_trimmed_range(values: np.ndarray, fraction: float) -> tuple[float, float]:
    sorted_values = np.sort(values.astype(float), axis=None)
    trimmed_count = _count_trimmed(len(sorted_values), fraction)
    return float(sorted_values[trimmed_count]), float(sorted_values[-1 - trimmed_count])


def _compute_levels(rows: np.ndarray, fraction: float = 0.01) -> np.ndarray:
    """Return the level of each row: the modulus that `fraction` of its non-zero values exceed."""
    moduli = _compute_moduli(rows).reshape(len(rows), -1)
    trimmed_counts = np.maximum(_count_trimmed(np.count_nonzero(moduli, axis=1), fraction), 0)
    return np.sort(moduli, axis=1)[np.arange(len(moduli)), -1 - trimmed_counts].astype(float)


class InputStatistics(NamedTuple):
    """The magnitudes in an array of examples.

    Attributes:
        level: the modulus that 1% of the non-zero values exceed. It is 0 if all values are 0.
        levels: the same for each of a sample of the non-zero examples.
        peaks: the largest modulus of every example.
        white: the value of a white pixel, if the values can be pixels.
        is_eight_bit: whether they are pixels with at most 256 intensities.
    """

    level: float
    levels: np.ndarray
    peaks: np.ndarray
    white: float | None = None
    is_eight_bit: bool = False

    @property
    def median_level(self) -> float:
        return float(np.median(self.levels))

    @property
    def crest_factor(self) -> float:
        """The typical ratio of an example's peak to its level."""
        return float(np.median(self.peaks[self.peaks > 0])) / self.median_level


def compute_statistics(x: Array, name: str) -> InputStatistics:
    """Return the statistics of the examples `x`. Raise `DataError` if a value is not finite."""
    chunk_peaks = [_compute_moduli(chunk).reshape(len(chunk), -1).max(axis=1) for chunk in iterate_chunks(x)]
    peaks = np.concatenate(chunk_peaks).astype(float)
    if not np.isfinite(peaks).all():
        raise DataError(f"{name} contains NaN or infinity, first at index {np.isfinite(peaks).argmin()}.")
    nonzero_indices = np.flatnonzero(peaks)
    if not len(nonzero_indices):
        return InputStatistics(0.0, np.zeros(1), peaks)
    step = math.ceil(len(nonzero_indices) * math.prod(x.shape[1:]) / _SAMPLE_VALUE_COUNT)
    sample = arrays.read_sorted_rows(x, nonzero_indices[::step])
    levels = _compute_levels(sample)
    values = sample[sample != 0]
    level = _compute_trimmed_range(_compute_moduli(values), 0.01)[1]
    if x.dtype.kind == "c":
        return InputStatistics(level, levels, peaks)
    white = _infer_white(values, level)
    return InputStatistics(level, levels, peaks, white, white is not None and _are_integers(values, 255 / white))


def compute_column_peaks(x: Array) -> np.ndarray:
    """Return the largest modulus of each column of a table `(rows, columns, 1)`."""
    return np.max([_compute_moduli(chunk).max(axis=(0, 2)) for chunk in iterate_chunks(x)], axis=0).astype(float)


def _are_integers(values: np.ndarray, factor: float) -> bool:
    """Return whether 90% of `values * factor` are positive integers."""
    scaled = values.astype(float) * factor
    return bool(np.mean(abs(scaled - np.maximum(np.rint(scaled), 1)) < 1e-3) > 0.9)


def _infer_white(values: np.ndarray, level: float) -> float | None:
    """Return the first of 1, 255 and 65535 that bounds the non-zero `values`, or None if they cannot be pixels."""
    # The margins of 10% allow for resampling, which overshoots both ends of the range.
    if _compute_trimmed_range(values, 0.01)[0] <= -0.1 * level:
        return None
    candidates = [1.0]
    if _are_integers(values, 1):
        candidates += [255.0, 65535.0]
    elif level > 255 / 2:
        candidates += [255.0]
    return next((white for white in candidates if level < 1.1 * white), None)


def compute_clip_limit(x: Array, labels: np.ndarray, statistics: InputStatistics, is_table: bool) -> float | None:
    """Return the modulus to which a classifier's training inputs are clipped, or None if they have no outliers."""
    peaks = statistics.peaks
    limit = OUTLIER_FACTOR * _compute_trimmed_range(peaks[peaks > 0], 0.1)[1]
    if is_table and peaks.max() > limit:  # a mostly zero column may have much larger units than the others
        columns = arrays.sample_rows(x, _SAMPLE_VALUE_COUNT)[..., 0].T
        is_estimable = np.count_nonzero(columns, axis=1) >= 3
        limit = max(limit, OUTLIER_FACTOR * float(_compute_levels(columns, 0.1).max(initial=0, where=is_estimable)))
    outlier_counts = np.bincount(labels, weights=peaks > limit)
    identify_a_class = ((outlier_counts >= 3) & (2 * outlier_counts > np.bincount(labels))).any()
    return limit if outlier_counts.any() and not identify_a_class else None


class InputScaling(NamedTuple):
    """How stored values become a model's inputs, and which magnitudes are expected.

    Attributes:
        unit: the network sees the values divided by this.
        scale: the part of that division that the caller of the saved model performs. The model does the rest.
        white: the stored value of a white pixel, if the values can be pixels.
        levels: the range of the training examples' levels, without the extreme 1% at each end.
        extreme_levels: the range of the levels in all splits. None if it was not recorded.
        converts_pixel_range: whether new pixels are converted between the ranges 0-1 and 0-255.
    """

    unit: float
    scale: float
    white: float | None
    levels: tuple[float, float]
    extreme_levels: tuple[float, float] | None = None
    converts_pixel_range: bool = True

    @classmethod
    def from_white(cls, white: float) -> Self:
        """Return the scaling of a named data set, whose models take pixels in [0, 1]."""
        return cls(white, white, white, (white, white), (white, white))

    @classmethod
    def from_statistics(cls, train: InputStatistics) -> Self:
        """Return the scaling of a user's data. The saved model takes it unscaled, unless float32 cannot hold it."""
        scale = 1.0 if 1e-30 < train.level < 1e30 else train.level
        return cls(train.level, scale, train.white, _compute_trimmed_range(train.levels, 0.01))

    def is_in_range(self, level: float) -> bool:
        return self.levels[0] / MAX_SCALE_RATIO < level < self.levels[1] * MAX_SCALE_RATIO

    def create_scale_error(self, level: float, name: str) -> DataError:
        expected = self.levels[1] if level > self.levels[1] else self.levels[0]
        return DataError(
            f"{name} is on another scale than the training set: its values reach {level:.3g}, and those for training "
            f"{expected:.3g}. Convert it to the same units."
        )

    def get_pixel_ratio(self, x: Array, statistics: InputStatistics, is_table: bool) -> float | None:
        """Return white in `x` over white in training (1, 255 or 1/255), or None unless both are clearly pixels."""
        are_pixels = self.white in (1, 255) and self.levels[1] > self.white / 2 and statistics.white in (1, 255)
        if not (are_pixels and self.converts_pixel_range):
            return None
        assert self.white and statistics.white
        if self.white == 255 and x.dtype.kind in "iu":
            return 1.0  # integers up to 1 are dark pixels, not the range 0-1
        if is_table and self.is_in_range(statistics.median_level):
            return None
        is_bright = statistics.median_level > statistics.white / 3
        if statistics.white != self.white and (is_bright or statistics.is_eight_bit):
            return statistics.white / self.white
        return None

    def find_scale_outliers(
        self, x: Array, statistics: InputStatistics, ratio: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and the levels of the non-zero examples of `x / ratio` that are out of range."""
        low, high = self.levels[0] / MAX_SCALE_RATIO, self.levels[1] * MAX_SCALE_RATIO
        peaks = statistics.peaks / ratio
        candidates = np.flatnonzero((peaks >= high) | ((peaks > 0) & (peaks <= low)))
        levels = np.concatenate([[], *map(_compute_levels, arrays.iterate_rows(x, candidates))]) / ratio
        is_outlier = (levels >= high) | (levels <= low)
        return candidates[is_outlier], levels[is_outlier]

    def is_in_extreme_range(self, level: float) -> bool:
        """Return whether `level` is within `MAX_SCALE_RATIO` of any example of the data set."""
        low, high = self.extreme_levels or self.levels
        return low / MAX_SCALE_RATIO < level < high * MAX_SCALE_RATIO
