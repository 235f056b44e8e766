"""One of a data set's three splits."""

import hashlib
from typing import NamedTuple

import numpy as np

from scnn.data.lazy_array import Array, iterate_chunks

SPLIT_NAMES = ("train", "val", "test")


class Split(NamedTuple):
    """A selection of examples, or of a time series' samples. Splits cut from one array share `x` and `y`.

    Attributes:
        x: inputs `(n, *space, channels)`, or `(time, channels)`, in their stored dtype.
        y: class indices `(n,)` or values `(n, [*space,] channels)`. None for unlabeled inputs.
        indices: the rows of `x` and `y` in this split. In a time series they are consecutive, and earlier samples
            serve only as history.
        groups: the group of each row of `x`.
        clip_limit: batches are clipped to this modulus.
        hashes: the hash of each row of `x`, if already computed.
    """

    x: Array
    y: Array
    indices: np.ndarray
    groups: np.ndarray | None = None
    clip_limit: float | None = None
    hashes: np.ndarray | None = None

    def __repr__(self) -> str:
        target_shape = None if self.y is None else self.y.shape
        return f"<Split of {len(self.indices):,} rows from x {self.x.shape} {self.x.dtype} and y {target_shape}>"


def compute_digest(split: Split) -> str:
    """Return the SHA-256 of all of `x`, then all of `y`. Class indices are hashed in the smallest unsigned dtype."""
    targets = split.y
    if targets.ndim == 1:
        targets = targets[:].astype(np.min_scalar_type(targets[:].max()))
    digest = hashlib.sha256()
    for array in (split.x, targets):
        for chunk in iterate_chunks(array):
            digest.update(np.ascontiguousarray(chunk).data)
    return digest.hexdigest()
