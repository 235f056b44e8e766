"""Three area-preserving linear maps of the plane, applied to images about their center.

Multiplying x + iy by a number of unit modulus is a rotation if i² = -1, a shear (with the axes swapped) if i² = 0, and
a hyperbolic rotation if i² = +1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

type Matrix = list[list[float]]


class Warp(NamedTuple):
    """A deformation. `get_matrix(amount)` acts on points (x, y), with x to the right and y up."""

    unit: str
    amounts: tuple[float, ...]
    get_matrix: Callable[[float], Matrix]


def _get_rotation_matrix(degrees: float) -> Matrix:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return [[cos, -sin], [sin, cos]]


def _get_hyperbolic_rotation_matrix(rapidity: float) -> Matrix:
    cosh, sinh = np.cosh(rapidity), np.sinh(rapidity)
    return [[cosh, sinh], [sinh, cosh]]


WARPS = {
    "rotation": Warp("degrees", (0, 7.5, 15, 22.5, 30, 37.5, 45), _get_rotation_matrix),
    "shear": Warp("slope", (0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9), lambda slope: [[1, slope], [0, 1]]),
    "hyperbolic rotation": Warp("rapidity", (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6), _get_hyperbolic_rotation_matrix),
}

_INDEX_TO_PLANE = np.array([[0, 1], [-1, 0]])
"""Maps (row, column) to (x, y)."""


def warp_images(images: np.ndarray, matrix: Matrix) -> np.ndarray:
    """Return small images `(n, height, width, 1)` transformed by `matrix`, with bilinear sampling and zero padding."""
    _, height, width, _ = images.shape
    inverse = _INDEX_TO_PLANE.T @ np.linalg.inv(matrix) @ _INDEX_TO_PLANE
    center = (np.array([height, width]) - 1) / 2
    # Resampling is linear, so warping each one-hot image gives the matrix that warps all images at once.
    basis = np.eye(height * width, dtype=np.float32).reshape(-1, height, width)
    offset = center - inverse @ center
    warped_basis = [ndimage.affine_transform(image, inverse, offset, order=1, mode="grid-constant") for image in basis]
    return np.asarray(images.reshape(len(images), -1) @ np.reshape(warped_basis, (len(basis), -1))).reshape(
        images.shape
    )
