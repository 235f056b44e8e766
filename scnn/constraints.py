"""Norm constraints on the moduli of a weight of shape `(..., parts)`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from scnn import algebra as algebras
from scnn import backend
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.ops.formulas import Components, evaluate, sum_terms
from scnn.ops.polar import compute_safe_sqrt, compute_scale_factor, to_polar
from scnn.utils.arguments import register

_NORM_CONSTRAINTS = (keras.constraints.MaxNorm, keras.constraints.MinMaxNorm, keras.constraints.UnitNorm)


def _apply_to_moduli(z: Components, constraint: Any) -> Components:
    moduli, direction = to_polar(z)
    constrained_moduli = constraint(moduli[..., 0])[..., None]
    return [constrained_moduli * component for component in direction]


def adapt_to_algebra(constraint: Any, shape: tuple[int, ...]) -> Any:
    """Adapt a Keras norm constraint to act on the moduli of a weight of this `shape`, and to preserve its phases.

    Other constraints are returned unchanged, as are those whose `axis` includes the component axis.
    """
    if not isinstance(constraint, _NORM_CONSTRAINTS):
        return constraint
    if constraint.axis is None or np.max(constraint.axis) == len(shape) - 1:
        return constraint

    def apply_constraint(weight: Tensor) -> Tensor:
        weight = backend.convert_to_tensor(weight)
        return ops.reshape(evaluate(_apply_to_moduli, (weight, shape[-1]), constraint=constraint), shape)

    return apply_constraint


def _scale_to_unit_norm(z: Components, axis: int | tuple[int, ...], has_component_axis: bool) -> Components:
    if has_component_axis:
        z = [component[..., 0] for component in z]
    scale = compute_scale_factor(ops.max(to_polar(z).length, axis, keepdims=True))
    scaled = [component / scale for component in z]
    squared_moduli = sum_terms([ops.square(component) for component in scaled])
    _, nonzero_norm = compute_safe_sqrt(ops.sum(squared_moduli, axis, keepdims=True))
    return [component / nonzero_norm for component in scaled]


@register
class UnitNorm(keras.constraints.Constraint):
    """Scales a weight of shape `(..., parts)` so that its squared moduli sum to 1 along `axis`.

    Args:
        axis: The axes to sum over, as in Keras. The component axis is not counted: pass 0 for a `Dense` kernel, and
            `[0, 1, 2]` for a `Conv2D` kernel.
        algebra: The algebra of the weight.

    >>> keras.ops.convert_to_numpy(UnitNorm(algebra="complex")(np.float32([[[0, -2]]]))).tolist()
    [[[0.0, -1.0]]]
    """

    def __init__(self, axis: int | Sequence[int] = 0, *, algebra: AlgebraLike) -> None:
        self.axis = axis if isinstance(axis, int) else tuple(axis)
        self.algebra = algebras.get(algebra)

    def __call__(self, w: Tensor) -> Tensor:
        parts = self.algebra.parts
        has_component_axis = len(w.shape) > 1 and w.shape[-1] == parts
        normalized = evaluate(_scale_to_unit_norm, (w, parts), axis=self.axis, has_component_axis=has_component_axis)
        return ops.reshape(normalized, w.shape)

    def get_config(self) -> dict[str, Any]:
        return {"axis": self.axis, "algebra": algebras.serialize(self.algebra)}
