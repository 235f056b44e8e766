"""L1 penalties sum moduli."""

import keras
import numpy as np
import pytest

from scnn import layers, regularizers
from tests.backend import assert_close


@pytest.mark.parametrize(
    ("regularizer", "penalty"),
    [
        (keras.regularizers.L1(1), 5),
        (keras.regularizers.L2(1), 25),
        (keras.regularizers.L1L2(1, 2), 55),
        (keras.regularizers.serialize(regularizers.L1(2, algebra="complex")), 10),
    ],
)
@pytest.mark.parametrize("target", ["kernel", "bias", "activity"])
def test_penalty_is_computed_from_the_modulus(target, regularizer, penalty):
    value = keras.initializers.Constant(3 + 4j)
    kwargs = {"kernel_initializer": value, "bias_initializer": value, f"{target}_regularizer": regularizer}
    layer = layers.Dense(1, algebra="complex", **kwargs)
    layer(np.zeros((1, 2), "float32"))
    assert_close(sum(layer.losses), penalty)


def test_l1_activity_regularizer_survives_saving(tmp_path):
    activation = layers.Activation(algebra="complex", activity_regularizer=keras.regularizers.L1(2))
    keras.Sequential([keras.Input((2,)), activation]).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model(np.float32([[3, 4]]))
    assert_close(sum(model.losses), 10)


def test_orthogonal_regularizer_raises():
    with pytest.raises(ValueError, match="orthogonal"):
        layers.Dense(2, algebra="complex", kernel_regularizer="orthogonal_regularizer").build((1, 4))
