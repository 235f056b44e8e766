"""The parts of the backend interface that no operation's test covers."""

import keras
import pytest

from scnn import backend, ops
from tests import oracle
from tests.backend import BACKEND, assert_close, tensorflow_only


@pytest.fixture
def x64_mode():
    previous_mode = keras.config.x64_mode()
    keras.config.set_x64_mode("explicit_x64")
    yield
    if BACKEND == "jax" and previous_mode == "off":
        import jax

        jax.config.update("jax_explicit_x64_dtypes", "warn")  # Keras changes this option and does not restore it.
    keras.config.set_x64_mode(previous_mode)


@pytest.mark.skipif(BACKEND == "tensorflow", reason="Keras's x64 mode is always on with TensorFlow")
def test_float64_without_x64_mode_raises():
    backend.validate_dtype("float32")
    with pytest.raises(ValueError, match=r"keras\.config\.set_x64_mode"):
        backend.validate_dtype("float64")


def test_float64_in_x64_mode_has_double_precision(x64_mode, rng):
    backend.validate_dtype("float64")
    x, kernel = rng.normal(size=(2, 6, 4)), rng.normal(size=(3, 2, 2, 2))
    y = ops.conv(*(keras.ops.convert_to_tensor(array, "float64") for array in (x, kernel)), algebra="complex")
    spectrum = oracle.fft(oracle.conv(x, kernel, None, "complex"), "complex", [1])
    assert_close(ops.modulus(ops.fft(y, [1]), algebra="complex"), oracle.modulus(spectrum, "complex"), 1e-13)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), True),
        (RuntimeError("RESOURCE_EXHAUSTED: while trying to allocate 8 GiB"), True),
        (RuntimeError("CUDA out of memory"), True),
        (ValueError("Expected a tensor"), False),
    ],
)
def test_is_out_of_memory_error(error, expected):
    assert backend.is_out_of_memory_error(error) == expected


@tensorflow_only
@pytest.mark.parametrize("was_enabled", [True, False])
def test_use_float32_matmul_restores_the_setting(was_enabled):
    import tensorflow as tf

    is_enabled = tf.config.experimental.tensor_float_32_execution_enabled
    with backend.use_float32_matmul():  # This restores the setting of the test session.
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
        with pytest.raises(KeyError), backend.use_float32_matmul():
            assert not is_enabled()
            raise KeyError
        assert is_enabled() == was_enabled
