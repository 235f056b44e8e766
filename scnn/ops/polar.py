"""Modulus and phase, with finite gradients everywhere and without intermediate overflow or underflow."""

from typing import NamedTuple

import numpy as np
from keras import ops

from scnn import algebra as algebras
from scnn import backend
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.ops.formulas import Components, sum_terms
from scnn.ops.pointwise import each


class Polar(NamedTuple):
    """The polar form z = length * direction, where `direction` is a unit vector. At z = 0, both are 0."""

    length: Tensor
    direction: Components


def compute_scale_factor(magnitude: Tensor) -> Tensor:
    """Return `magnitude` as a safe divisor without a gradient: 0, inf and NaN are replaced with 1."""
    return backend.replace_invalid_divisors(ops.stop_gradient(magnitude))


def compute_safe_sqrt(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return sqrt(x) with a gradient of 0 at 0, and the same root as a safe divisor, which is 1 at 0."""
    is_zero = ops.equal(x, 0)
    divisor = ops.sqrt(ops.where(is_zero, ops.ones_like(x), x))
    return ops.where(is_zero, x, divisor), divisor


def _compute_scaled_norm(z: Components) -> tuple[Tensor, Tensor, Tensor]:
    """Return the length of `z`, and two factors that are safe divisors. Their product is the length, unless it is 0."""
    # Scale by a weighted sum of magnitudes. With equal weights, XLA would add first and overflow, and LiteRT's int8
    # kernels compute a maximum incorrectly.
    terms = [ops.abs(ops.stop_gradient(component)) * (1 / divisor) for divisor, component in enumerate(z, start=len(z))]
    magnitude = sum_terms(terms)
    scale = backend.replace_invalid_divisors(magnitude)
    scaled = [component / scale for component in z]
    norm = ops.sqrt(backend.replace_zeros(sum_terms([component * component for component in scaled])))
    return norm * magnitude, norm, scale


def compute_length(z: Components) -> Tensor:
    return _compute_scaled_norm(z)[0]


def to_polar(z: Components) -> Polar:
    length, norm, scale = _compute_scaled_norm(z)
    # If the scaled components were reused, XLA would store them instead of computing the norm in one loop.
    return Polar(length, [component / norm / scale for component in z])


def get_min_stable_length(length: Tensor) -> float:
    """Return the length below which the square of a direction's gradient, which is of order 1 / length, overflows."""
    return 10 * float(np.finfo(backend.get_dtype(length)).tiny) ** 0.5


def get_stable_direction(polar: Polar) -> Components:
    """Return `polar.direction`, without its gradient where the length is below `get_min_stable_length`."""
    margin = polar.length - get_min_stable_length(polar.length)
    return [backend.stop_gradient_where_negative(margin, x) for x in polar.direction]


def _compute_modulus(z: Components) -> Components:
    return [compute_length(z)]


def modulus(x: Tensor, *, algebra: AlgebraLike) -> Tensor:
    """Compute the Euclidean norm of each element, from `(..., C * parts)` to `(..., C)`. Its gradient at 0 is 0.

    As in the paper, the split-complex modulus is also sqrt(re^2 + im^2), not the indefinite norm.
    """
    return each(_compute_modulus, (x, algebras.get(algebra).parts))


def _compute_phase(z: Components) -> Components:
    polar = to_polar(z)
    cos, sin = get_stable_direction(polar)
    return [ops.arctan2(sin, ops.where(ops.equal(polar.length, 0), ops.ones_like(cos), cos))]


def phase(x: Tensor) -> Tensor:
    """Compute the angle of each complex element in [-pi, pi], from `(..., 2C)` to `(..., C)`. It is 0 at 0."""
    return each(_compute_phase, (x, 2))
