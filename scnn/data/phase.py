"""The global phase of complex examples: rotating it, and testing whether the data prefers one."""

import math

import numpy as np

from scnn.data import arrays, batching
from scnn.data.dataset import Dataset
from scnn.data.split import Split

_HARMONICS = (1, 2, 4, 8)
"""A constellation of k equally spaced phases, such as QPSK, shows its orientation only in the k-th power."""
_MAX_EXAMPLE_COUNT = 512
_MAX_VALUE_COUNT = 2**21
_MIN_EXAMPLE_COUNT = 16
_MAX_Z_SCORE = 7.0
"""Under a uniform phase, the tail of one test's z-score is at most exponential, so few data sets exceed this."""


def rotate_phase(x: np.ndarray, angles: np.ndarray | float) -> np.ndarray:
    """Return the packed float32 examples `x`, each multiplied by exp(i * angle).

    >>> rotate_phase(np.array([[1, 0, 0, 2]], np.float32), np.pi / 2).round(6) + 0
    array([[ 0.,  1., -2.,  0.]], dtype=float32)
    """
    phasors = np.exp(1j * np.reshape(angles, (-1, *[1] * (x.ndim - 1)))).astype(np.complex64)
    return (np.ascontiguousarray(x, np.float32).view(np.complex64) * phasors).view(np.float32)


def _compute_gram_matrix(values: np.ndarray) -> np.ndarray:
    rows = values.reshape(len(values), -1)
    return rows @ rows.conj().T


def _compute_target_similarities(y: np.ndarray, is_classification: bool) -> np.ndarray:
    if is_classification:
        labels = y.reshape(len(y), -1)[:, y[0].size // 2]
        return labels[:, None] == labels
    similarities = _compute_gram_matrix(y.astype(complex) if np.iscomplexobj(y) else y - y.mean(axis=0, dtype=float))
    return similarities / (np.abs(similarities).max() or 1.0)


def _is_above_chance(similarities: np.ndarray) -> bool:
    """Return whether a Hermitian matrix's off-diagonal sum is too large for entries with independent phases."""
    pairs = similarities[~np.eye(len(similarities), dtype=bool)]
    return bool(pairs.real.sum() > _MAX_Z_SCORE * np.linalg.norm(pairs))


def _sample_indices(split: Split) -> np.ndarray:
    example_count = min(max(_MAX_VALUE_COUNT // math.prod(split.x.shape[1:]), _MIN_EXAMPLE_COUNT), _MAX_EXAMPLE_COUNT)
    return np.sort(np.random.default_rng(0).permutation(split.indices)[:example_count])


def has_uniform_phase(dataset: Dataset) -> bool:
    """Return whether the training inputs are complex, and a sample of them shows no preferred global phase.

    This is a Rayleigh test on powers of the unit phasors, at each position and averaged over the positions. It is
    repeated with pairs of examples weighted by the similarity of their targets. That detects a phase that is uniform
    overall but carries the target, which augmentation would destroy. With too few examples, the result is False.
    """
    if not dataset.spec.is_complex or dataset.spec.label_map:  # The crops of a scene are not independent examples.
        return False
    split = batching.get_training_examples(dataset)
    indices = _sample_indices(split)
    if len(indices) < _MIN_EXAMPLE_COUNT:
        return False
    phasors = np.sign(arrays.read_sorted_rows(split.x, indices).astype(complex)).astype(np.complex64)
    weights = _compute_target_similarities(arrays.read_sorted_rows(split.y, indices), dataset.spec.targets is None)
    for harmonic in _HARMONICS:
        powers = phasors**harmonic
        for features in (powers, powers.reshape(len(powers), -1, powers.shape[-1]).mean(axis=1)):
            similarities = _compute_gram_matrix(features).astype(complex)
            if _is_above_chance(similarities) or _is_above_chance(similarities * weights):
                return False
    return True
