"""Activation functions on packed tensors. `scnn.activations` registers them by name."""

from collections.abc import Callable
from operator import mul

import numpy as np
from keras import ops

from scnn import algebra as algebras
from scnn import backend
from scnn.algebra import COMPLEX, DUAL, REAL, SPLIT, Algebra, AlgebraLike
from scnn.backend import GradientRule, Tensor, promote_to_float32
from scnn.ops.formulas import Components, apply_rule, compiles_rules, sum_terms
from scnn.ops.layout import flatten_positions, list_rolls
from scnn.ops.pointwise import each, mix_components, reshape_to_rows
from scnn.ops.polar import get_min_stable_length, get_stable_direction, to_polar

TANH_ALGEBRAS = (REAL, COMPLEX, SPLIT, DUAL)
_FINITE_DIFFERENCE_STEP = 2.0**-12
"""The step at which a float32 finite difference has about equal rounding and truncation errors."""


def zero_where(condition: Tensor, z: Components) -> Components:
    """Set every component of `z` to 0 where `condition` is true."""
    return [ops.where(condition, ops.zeros((), component.dtype), component) for component in z]


def _compute_relu(z: Components) -> Components:
    return [backend.zero_where_negative(z[0], component) for component in z]


def relu(x: Tensor, *, algebra: AlgebraLike) -> Tensor:
    """Apply the paper's ReLU: z where Re(z) >= 0, and 0 elsewhere. At Re(z) = 0, the gradient is the identity."""
    return each(_compute_relu, (x, algebras.get(algebra).parts))


def crelu(x: Tensor) -> Tensor:
    """Apply the real ReLU to each component."""
    return ops.relu(x)


def _map_components(z: Components, function: Callable[[Tensor], Tensor]) -> Components:
    return [function(component) for component in z]


def partwise(x: Tensor, *, function: Callable[[Tensor], Tensor], algebra: AlgebraLike) -> Tensor:
    """Apply the real `function` to each component."""
    return each(_map_components, (x, algebras.get(algebra).parts), function=function)


def _compute_radial(z: Components, function: Callable[[Tensor], Tensor]) -> Components:
    polar, step = to_polar(z), ops.full((1,), _FINITE_DIFFERENCE_STEP, z[0].dtype)
    output_length = function(polar.length)
    # The origin has no direction. Use the slope of `function` there, so that a layer whose output is 0 can train.
    slope = (function(step) - function(step * 0)) * (1 / _FINITE_DIFFERENCE_STEP)
    is_origin = ops.equal(polar.length, 0)
    return [
        ops.where(is_origin, component * slope, direction * output_length)
        for component, direction in zip(z, get_stable_direction(polar), strict=True)
    ]


def radial(x: Tensor, *, function: Callable[[Tensor], Tensor], algebra: AlgebraLike) -> Tensor:
    """Compute function(|z|) z / |z| for a real `function`. The result is 0 at z = 0."""
    return each(_compute_radial, (x, algebras.get(algebra).parts), function=function)


def _compute_zrelu(z: Components) -> Components:
    re, im = z
    return zero_where(ops.logical_or(re < 0, im < 0), z)


def zrelu(x: Tensor) -> Tensor:
    """Return z where both of its two components are >= 0, and 0 elsewhere."""
    return each(_compute_zrelu, (x, 2))


def _split_rows(rows: Tensor, component_count: int, rolled: bool) -> Components:
    """Return the arguments of a formula that treats all components alike. With `rolled`, they are the `list_rolls`.

    The formula's first output then holds every component. That repeats arithmetic, but XLA fuses it into one loop.
    """
    return (list_rolls if rolled else backend.split_components)(promote_to_float32(rows), component_count)


def _join_rows(z: Components, like: Tensor, rolled: bool) -> Tensor:
    return ops.cast(z[0] if rolled else backend.interleave(z), backend.get_dtype(like))


def _tile_bias(bias: Tensor, like: Tensor, repeat_count: int) -> Tensor:
    """Repeat each entry of `bias`, and tile the result to the last axis of `like`."""
    shape = like.shape[-1] // max(bias.shape[0] * repeat_count, 1), bias.shape[0], repeat_count
    tiled = ops.broadcast_to(ops.cast(bias, backend.get_dtype(like))[:, None], shape)
    return backend.materialize(ops.reshape(tiled, (like.shape[-1],)))


def _compute_modrelu(rows: Tensor, bias: Tensor, *, component_count: int, rolled: bool) -> tuple[Tensor, list[Tensor]]:
    z = _split_rows(rows, component_count, rolled)
    polar, offset = to_polar(z), _tile_bias(bias, z[0], component_count if rolled else 1)
    shifted_length, directions = polar.length + offset, get_stable_direction(polar)
    outputs = [
        backend.zero_where_negative(shifted_length, component + offset * direction)
        for component, direction in zip(z[:1] if rolled else z, directions, strict=False)
    ]
    return _join_rows(outputs, rows, rolled), [offset, polar.length]


def _compute_modrelu_gradients(
    upstream: Tensor, residuals: list[Tensor], rows: Tensor, bias: Tensor, *, component_count: int, rolled: bool
) -> list[Tensor | None]:
    """The radial part of `upstream` is unchanged, and its tangential part is multiplied by 1 + bias / |z|."""
    offset, length = residuals
    shifted_length, divisor = length + offset, backend.replace_zeros(length)
    directions = [component / divisor for component in _split_rows(rows, component_count, rolled)]
    gradients = _split_rows(upstream, component_count, rolled)
    radial_terms = list(map(mul, gradients, directions))
    radial = sum_terms(radial_terms)
    ratio = backend.zero_where_negative(length - get_min_stable_length(length), offset / divisor)
    gradients = [
        backend.zero_where_negative(shifted_length, x + ratio * (x - radial * direction))
        for x, direction in zip(gradients[:1] if rolled else gradients, directions, strict=False)
    ]
    offset_gradient = ops.sum(
        backend.zero_where_negative(shifted_length, radial_terms[0] if rolled else radial), (0, 1)
    )
    bias_gradient = ops.sum(ops.reshape(offset_gradient, (-1, bias.shape[0], component_count if rolled else 1)), (0, 2))
    return [_join_rows(gradients, rows, rolled), ops.cast(bias_gradient, backend.get_dtype(bias))]


_MODRELU = GradientRule(_compute_modrelu, _compute_modrelu_gradients)


def modrelu(x: Tensor, bias: Tensor, *, algebra: AlgebraLike) -> Tensor:
    """Compute relu(|z| + bias) z / |z|, with one real `bias` per channel."""
    x, bias, component_count = (
        backend.convert_to_tensor(x),
        backend.convert_to_tensor(bias),
        algebras.get(algebra).parts,
    )
    if tuple(bias.shape) != (bias_shape := (x.shape[-1] // component_count,)):
        bias = ops.broadcast_to(bias, bias_shape)
    rows = reshape_to_rows(flatten_positions(x if len(x.shape) > 1 else x[None]), component_count)
    rolled = component_count == 2 and compiles_rules([rows, bias])
    y, _ = apply_rule(_MODRELU, rows, bias, component_count=component_count, rolled=rolled)
    return ops.reshape(y, ops.shape(x))


def _compute_cardioid(z: Components) -> Components:
    cos, _ = to_polar(z).direction
    return [component * ((1 + cos) * 0.5) for component in z]


def cardioid(x: Tensor) -> Tensor:
    """Compute (1 + cos(arg z)) z / 2 for complex z."""
    return each(_compute_cardioid, (x, 2))


def _attach_derivatives(angle: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Return the precomputed `cos` and `sin` of `angle`, with their first three derivatives with respect to it."""
    delta = angle - ops.stop_gradient(angle)  # Its value is 0 and its derivative is 1.
    cos_delta, sin_delta = 1 - delta * delta * 0.5, delta - delta * delta * delta * (1 / 6)
    return cos * cos_delta - sin * sin_delta, sin * cos_delta + cos * sin_delta


def _compute_tanh(z: Components, *cos_and_sin: Components, algebra: Algebra) -> Components:
    if algebra == REAL:
        return [ops.tanh(z[0])]
    re, im = z
    if algebra == SPLIT:
        u, v = ops.tanh(re + im), ops.tanh(re - im)
        return [(u + v) / 2, (u - v) / 2]
    tanh_re, decay = ops.tanh(re), ops.exp(-2 * ops.abs(re))
    sech_squared = 4 * decay / ops.square(1 + decay)  # The form 1 - tanh^2 cancels to 0 for re >= 9.
    if algebra == DUAL:
        return [tanh_re, sech_squared * im]
    (cos,), (sin,) = cos_and_sin
    cos, sin = _attach_derivatives(im, cos, sin)
    denominator = ops.square(tanh_re) + sech_squared * ops.square(cos)  # (sinh^2 + cos^2) / cosh^2 cannot overflow.
    return [tanh_re / denominator, sech_squared * sin * cos / denominator]


def tanh(x: Tensor, *, algebra: AlgebraLike) -> Tensor:
    """Compute the tanh that the power series defines in `algebra`. The complex one has poles at i pi (k + 1/2)."""
    algebra = algebras.get(algebra)
    if algebra not in TANH_ALGEBRAS:
        raise ValueError(f"Expected `algebra` to be one of {TANH_ALGEBRAS}, which have a tanh. Received: {algebra=}")
    cos_and_sin = []
    if algebra == COMPLEX:  # Compute them outside the formula: on a CPU, XLA's are ten times slower than TensorFlow's.
        im = mix_components(np.array([[0], [1]]), ops.stop_gradient(promote_to_float32(x)))
        cos_and_sin = [(ops.cos(im), 1), (ops.sin(im), 1)]
    return each(_compute_tanh, (x, algebra.parts), *cos_and_sin, fixed=(1, 2), algebra=algebra)
