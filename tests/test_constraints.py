"""Norm constraints act on moduli, and preserve phases."""

import keras
import numpy as np
import pytest

from scnn import constraints, layers
from tests.backend import assert_close


@pytest.mark.parametrize(
    ("constraint", "norm"),
    [
        ("unit_norm", 1),
        (keras.constraints.get(keras.constraints.serialize(constraints.UnitNorm([0], algebra="complex"))), 1),
        (keras.constraints.MaxNorm(2), 2),
        (keras.constraints.MinMaxNorm(7, 8), 7),
        (keras.constraints.UnitNorm(axis=-2), 1),
    ],
)
def test_constraint_scales_all_components_of_a_column_equally(constraint, norm):
    layer = layers.Dense(1, algebra="complex", kernel_constraint=constraint)
    layer.build((1, 4))
    kernel = np.float32([[[3, 0.3]], [[4, -1]]])
    assert_close(layer.kernel.constraint(kernel), kernel * norm / np.linalg.norm(kernel))


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_unit_norm_is_scale_invariant(scale, rng):
    kernel = rng.normal(size=(3, 2, 2, 4)) * [[1], [0]]
    normalized = constraints.UnitNorm([0, 1], algebra="quaternion")(np.float32(scale * kernel))
    assert_close(normalized, kernel / np.linalg.norm(kernel))
