"""Packing complex tensors, and the error for complex input that was not packed."""

import keras
import numpy as np
import pytest

import scnn
from scnn import layers
from tests.backend import to_numpy
from tests.checks import generate_complex_normal


def call_model(model, method_name, x, y):
    return model.fit(x, y) if method_name == "fit" else getattr(model, method_name)(x)


def test_pack_interleaves_and_unpack_inverts(rng):
    z = (rng.normal(size=(3, 4)) + 1j * rng.normal(size=(3, 4))).astype("complex64").T
    x = scnn.pack(z)
    assert np.array_equal(x[:, ::2], z.real) and np.array_equal(x[:, 1::2], z.imag)
    assert np.array_equal(scnn.unpack(x), z)
    assert np.array_equal(to_numpy(scnn.pack(scnn.unpack(keras.ops.convert_to_tensor(x)))), x)
    with pytest.raises(ValueError, match="even last axis"):
        scnn.unpack(x[:, 1:])


@pytest.mark.parametrize("method_name", ["__call__", "predict", "fit"])
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")  # JAX warns of the cast before scnn sees it
def test_lenet_rejects_complex_arrays(method_name, rng):
    model, z = scnn.lenet("complex", input_shape=(32, 32, 1)), generate_complex_normal(rng, 2, 32, 32, 1)
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    with pytest.raises(ValueError, match=r"scnn\.pack"):
        call_model(model, method_name, z, np.arange(2))


def test_symbolic_tensors(rng):
    z = keras.Input((None, 2), dtype="complex64")
    x = scnn.pack(z)
    unpacked = scnn.unpack(x)
    assert (x.shape, x.dtype, unpacked.shape, unpacked.dtype) == ((None, None, 4), "float32", z.shape, "complex64")
    values = generate_complex_normal(rng, 3, 5, 2)
    assert np.array_equal(to_numpy(keras.Model(z, unpacked)(values)), values)


@pytest.mark.parametrize("method_name", ["__call__", "predict", "fit"])
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")  # JAX warns of the cast before scnn sees it
def test_a_keras_model_does_not_drop_the_imaginary_part(method_name, rng):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(2, algebra="complex")])
    model.compile(loss="mse")
    with pytest.raises(ValueError, match=r"scnn\.pack"):
        call_model(model, method_name, generate_complex_normal(rng, 8, 4), np.zeros((8, 4)))
