"""Complex tensors as the inputs and outputs of models, and complex arrays as weights."""

import keras
import numpy as np
import pytest

import scnn
from scnn import layers
from tests.backend import assert_close, to_numpy
from tests.checks import generate_complex_normal

COMPLEX = {"algebra": "complex"}


def create_filter(*final_layers):
    convolution = layers.Conv1D(1, 2, padding="causal", kernel_initializer="zeros", **COMPLEX)
    return keras.Sequential([keras.Input((None, 1), dtype="complex64"), convolution, *final_layers])


@pytest.mark.parametrize("unpacked", [False, True])
def test_model_trains_on_complex_arrays_and_is_saved(unpacked, rng, tmp_path):
    z = generate_complex_normal(rng, 64, 8, 1).astype(complex)
    model = create_filter(layers.Unpack()) if unpacked else create_filter()
    model.compile(keras.optimizers.SGD(0.3), scnn.losses.MeanSquaredError(**COMPLEX), metrics=[scnn.metrics.NMSE()])
    assert model.fit(z, (1 + 2j) * z, batch_size=16, epochs=8, verbose=0).history["nmse"][-1] < -40
    model.save(tmp_path / "model.keras")
    y = keras.saving.load_model(tmp_path / "model.keras").predict(z, verbose=0)
    assert y.dtype == model.outputs[0].dtype == ("complex64" if unpacked else "float32")
    assert_close(y if unpacked else scnn.unpack(y), (1 + 2j) * z, 0.01)


def test_pack_and_unpack_are_inverses_and_keep_masks(rng):
    z = generate_complex_normal(rng, 2, 3, 2) * np.float32([1, 1, 0])[:, None]
    masked = keras.layers.Masking()(layers.Pack()(z))
    assert_close(masked, z.view("float32"))
    assert_close(unpacked := layers.Unpack()(masked), z)
    assert_close(keras.layers.GlobalAveragePooling1D()(layers.Pack()(unpacked)), z[:, :2].mean(1).view("float32"))


def test_set_weights_accepts_complex_arrays(rng):
    z, kernel, bias = (
        generate_complex_normal(rng, 5, 3),
        generate_complex_normal(rng, 3, 2),
        generate_complex_normal(rng, 2),
    )
    layer = layers.Dense(2, **COMPLEX)
    layer.build((None, 6))
    layer.set_weights([kernel.astype(complex), bias])
    assert_close(scnn.unpack(to_numpy(layer(z))), z @ kernel + bias)
    with pytest.raises(ValueError, match="without the last axis"):
        layer.set_weights([0 * kernel, np.ones((2, 2), complex)])
    assert_close(scnn.unpack(to_numpy(layer(z))), z @ kernel + bias)


def test_multiply_broadcasts_and_applies_masks(rng):
    a, b = generate_complex_normal(rng, 2, 3, 4), generate_complex_normal(rng, 2, 1)
    assert_close(layers.Multiply(**COMPLEX)([a, b, a]), (a * b[:, None] * a).view("float32"))
    x, y = (np.float32([[[value] for value in row]]) for row in ([2, 0, 0], [3, 5, 0]))
    actual, expected = (
        merge([keras.layers.Masking()(x), keras.layers.Masking()(y)])
        for merge in (layers.Multiply(algebra="real"), keras.layers.Multiply())
    )
    assert_close(actual, to_numpy(expected))
    with pytest.raises(ValueError, match="broadcast"):
        layers.Multiply(**COMPLEX)([a, a[..., :2]])


def test_conjugate_of_a_custom_algebra(rng):
    golden = scnn.Algebra("golden", [[[1, 0], [0, 1]], [[0, 1], [1, 1]]])
    x = np.float32([[2, 3]])
    assert_close(layers.Multiply(algebra=golden)([x, layers.Conjugate(algebra=golden)(x)]), [[4 + 6 - 9, 0]])
    cyclic = scnn.Algebra("cyclic", [np.roll(np.eye(3), shift, 1) for shift in range(3)])
    with pytest.raises(ValueError, match="no conjugate"):
        layers.Conjugate(algebra=cyclic)


@pytest.mark.parametrize("name", ["STFT", "Modulus", "Dense"])
def test_integer_inputs_are_cast_to_float(name, rng):
    layer = getattr(layers, name)(*{"STFT": (8, 4), "Dense": (2,)}.get(name, ()), **COMPLEX)
    x = rng.integers(-30000, 30000, (1, 16, 2)).astype("int16")
    assert_close(layer(x), to_numpy(layer(x.astype("float32"))))


def test_activity_regularizer_treats_real_outputs_as_real():
    (layer := layers.Modulus(activity_regularizer=keras.regularizers.L1(1), **COMPLEX))(np.complex64([[3, 4j]]))
    assert_close(sum(layer.losses), 7)


def test_built_in_model_accepts_a_complex_symbolic_tensor(rng):
    z, inputs = generate_complex_normal(rng, 2, 5, 1), keras.Input((None, 1), dtype="complex64")
    inner = scnn.models.tcn("complex", (None, 2), 1, real_input=False, width=2)
    assert_close(keras.Model(inputs, layers.Unpack()(inner(inputs)))(z), scnn.unpack(to_numpy(inner(z))))
