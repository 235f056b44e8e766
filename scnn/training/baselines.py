"""Least-squares baselines for a time series: a causal linear filter and a memory polynomial."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from scnn.data import Dataset, Split
from scnn.errors import ConfigError
from scnn.training.evaluation import compute_nmse

TAP_COUNT = 20
POLYNOMIAL_DEGREE = 7

_BLOCK_LENGTH = 2048
"""The number of samples whose features are in memory at once."""
_MAX_FIT_BLOCKS = 128
"""A longer training series is fitted on this many evenly spaced blocks."""
_MAX_FEATURE_COUNT = 1024
_MIN_SAMPLES_PER_FEATURE = 4
_SINGULAR_VALUE_CUTOFF = 1e-7
"""Relative to the largest singular value. Smaller ones reflect the rounding of float32 data."""


def _split_into_blocks(indices: np.ndarray) -> Iterator[slice]:
    """Yield slices of at most `_BLOCK_LENGTH` consecutive samples that together cover `indices`."""
    for segment in np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1):
        for offset in range(0, len(segment), _BLOCK_LENGTH):
            block = segment[offset : offset + _BLOCK_LENGTH]
            yield slice(int(block[0]), int(block[-1]) + 1)


def _to_double_precision(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x, np.result_type(x, np.float64))


def _read_channels(split: Split, block: slice) -> np.ndarray:
    """Return inputs `(time, channels)`. For real targets, a complex channel becomes two real ones."""
    x = _to_double_precision(split.x[block])
    return x if split.y.dtype.kind == "c" else x.view(np.float64)


@dataclass(frozen=True)
class Baseline:
    """A fitted memory polynomial. Of degree 1, it is a linear filter.

    With u = (x - offset) / scale for each input channel, every output channel is a constant plus a weighted sum of
    terms u[t - delay] |u[t - delay]|^(power - 1), for delays below `tap_count` and powers from 1 to `degree`. For real
    u, the terms are u[t - delay]^power.

    Attributes:
        coefficients: a matrix `(features, output channels)` as nested lists. For complex targets, the real and
            imaginary parts are interleaved on the last axis.
    """

    name: str
    tap_count: int
    degree: int
    offsets: list[float]
    scales: list[float]
    coefficients: list[list[float]]

    @property
    def parameter_count(self) -> int:
        """The number of real parameters. A complex coefficient counts twice."""
        return int(np.size(self.coefficients))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Restore the result of `to_dict`. Other keys in `values` are ignored."""
        return cls(**{name: values[name] for name in cls.__dataclass_fields__})

    def compute_features(self, split: Split, block: slice) -> np.ndarray:
        """Return the design matrix `(samples, features)` of `block`. Before the start of the series, u is zero."""
        history_length = min(self.tap_count - 1, block.start)
        u = (_read_channels(split, slice(block.start - history_length, block.stop)) - self.offsets) / self.scales
        u = np.pad(u, [(self.tap_count - 1 - history_length, 0), (0, 0)])
        base = np.abs(u) if np.iscomplexobj(u) else u
        terms = np.concatenate([u * base**power for power in range(self.degree)], axis=1)
        delayed_terms = sliding_window_view(terms, self.tap_count, axis=0).reshape(block.stop - block.start, -1)
        return np.pad(delayed_terms, [(0, 0), (0, 1)], constant_values=1)

    def evaluate(self, split: Split) -> float:
        """Return the NMSE in dB over `split.indices`. The samples before them serve as history."""
        return compute_nmse(*self.compute_squared_sums(split))

    def compute_squared_sums(self, split: Split) -> tuple[float, float]:
        """Return the sum of squared errors and the sum of squared targets over `split.indices`."""
        coefficients = np.array(self.coefficients)
        if split.y.dtype.kind == "c":
            coefficients = coefficients.view(np.complex128)
        squared_error = squared_target = 0.0
        for block in _split_into_blocks(split.indices):
            y = _to_double_precision(split.y[block])
            squared_error += np.sum(np.abs(y - self.compute_features(split, block) @ coefficients) ** 2)
            squared_target += np.sum(np.abs(y) ** 2)
        return float(squared_error), float(squared_target)


def _solve_least_squares(baseline: Baseline, split: Split, blocks: list[slice]) -> np.ndarray:
    """Return the coefficients that minimize the squared error over `blocks`.

    A QR factorization of [features, targets] is updated block by block. The normal equations would square the condition
    number, which is large for polynomials and for oversampled signals.
    """
    pending: list[np.ndarray] = []
    for block in blocks:
        pending.append(np.hstack([baseline.compute_features(split, block), split.y[block]]))
        pending = [np.linalg.qr(np.vstack(pending), mode="r")]
    features, targets = np.hsplit(pending[0], [-split.y.shape[-1]])
    norms = np.linalg.norm(features, axis=0)
    norms[norms == 0] = 1
    solution = np.linalg.lstsq(features / norms, targets, rcond=_SINGULAR_VALUE_CUTOFF)[0]
    return np.ascontiguousarray(solution / norms[:, None])


def _fit_baseline(dataset: Dataset, name: str, degree: int) -> Baseline:
    if dataset.spec.layout != "signal":
        raise ConfigError(f'Expected a time series for a {name}. Received: layout="{dataset.spec.layout}"')
    train = dataset.train
    term_count = degree * _read_channels(train, slice(0, 1)).shape[1]
    feature_limit = min(len(train.indices) // _MIN_SAMPLES_PER_FEATURE, _MAX_FEATURE_COUNT)
    tap_count = min(max(feature_limit // term_count, 1), TAP_COUNT)

    blocks = list(_split_into_blocks(train.indices[train.indices >= tap_count - 1]))  # samples with a full history
    blocks = blocks[:: math.ceil(len(blocks) / _MAX_FIT_BLOCKS)]
    offsets = np.mean([_read_channels(train, block).mean(axis=0) for block in blocks], axis=0)
    if np.iscomplexobj(offsets):  # the modulus is measured from the origin
        offsets = np.zeros(len(offsets))
    scales = np.max([np.abs(_read_channels(train, block) - offsets).max(axis=0) for block in blocks], axis=0)
    scales[scales == 0] = 1

    baseline = Baseline(name, tap_count, degree, offsets.tolist(), scales.tolist(), coefficients=[])
    return replace(baseline, coefficients=_solve_least_squares(baseline, train, blocks).view(np.float64).tolist())


def fit_linear_filter(dataset: Dataset) -> Baseline:
    """Fit a causal FIR filter with a bias to the training split of a time series.

    It has `TAP_COUNT` taps per channel, or fewer if the series is too short or has too many channels for them.
    """
    return _fit_baseline(dataset, "linear filter", degree=1)


def fit_memory_polynomial(dataset: Dataset) -> Baseline:
    """Fit a memory polynomial of degree `POLYNOMIAL_DEGREE`, with taps as in `fit_linear_filter`."""
    return _fit_baseline(dataset, "memory polynomial", POLYNOMIAL_DEGREE)
