"""The losses and the NMSE metric."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest

import scnn
from scnn import layers
from tests.backend import assert_close, tensorflow_only
from tests.checks import generate_complex_normal


def test_losses_and_metric_equal_their_definitions(rng):
    y_true, y_pred = generate_complex_normal(rng, 6, 5, 3), generate_complex_normal(rng, 6, 5, 3)
    sample_weight = rng.random(6)
    packed_true, packed_pred = scnn.pack(y_true), scnn.pack(y_pred)
    squared_errors = np.abs(y_true - y_pred) ** 2
    assert_close(scnn.losses.MeanSquaredError(algebra="complex")(packed_true, packed_pred), squared_errors.mean())

    noise_energy = sample_weight @ squared_errors.sum((1, 2))
    signal_energy = sample_weight @ (np.abs(y_true) ** 2).sum((1, 2))
    expected = 10 * np.log10(noise_energy / signal_energy)
    assert_close(scnn.losses.NMSE()(packed_true, packed_pred, sample_weight), expected)
    metric = scnn.metrics.NMSE()
    for batch in (slice(2), slice(2, 6)):
        metric.update_state(packed_true[batch], packed_pred[batch], sample_weight[batch])
    assert_close(metric.result(), expected)

    for original in (scnn.losses.MeanSquaredError(algebra="split"), scnn.losses.NMSE(), metric):
        restored = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(original))
        assert type(restored) is type(original)
        with pytest.raises(ValueError, match=r"scnn\.pack"):
            restored(y_true.real[..., :1], packed_pred)


@pytest.mark.parametrize(
    ("convert_true", "convert_pred"), [(scnn.pack, np.array), (np.array, scnn.pack), (np.array, np.array)]
)
def test_packed_and_complex_arguments_are_equivalent(convert_true, convert_pred, rng):
    z_true, z_pred = generate_complex_normal(rng, 6, 1), generate_complex_normal(rng, 6, 1)
    y_true, y_pred = convert_true(z_true), convert_pred(z_pred)
    errors = np.abs(z_true - z_pred)
    mean_absolute_error = scnn.losses.MeanAbsoluteError(algebra="complex")
    assert_close(mean_absolute_error(y_true, y_pred), errors.mean())
    assert_close(mean_absolute_error(z_true.real, z_pred), abs(z_true.real - z_pred).mean())
    assert_close(scnn.losses.MeanSquaredError(algebra="complex")(z_true[:, 0], y_pred), np.mean(errors**2))
    for nmse in (scnn.losses.NMSE(), scnn.metrics.NMSE()):
        assert_close(nmse(y_true, y_pred), 20 * np.log10(np.linalg.norm(errors) / np.linalg.norm(z_true)))
    with pytest.raises(ValueError, match=r"scnn\.pack"):
        scnn.losses.MeanAbsoluteError(algebra="real")(y_true, y_pred)


@pytest.mark.parametrize("loss", [scnn.losses.NMSE(), scnn.losses.MeanSquaredError(algebra="complex")])
def test_masked_time_steps_are_ignored(loss, rng):
    dense = layers.Dense(1, algebra="complex", bias_initializer="ones", dtype="mixed_bfloat16")
    model = keras.Sequential([keras.Input((None, 2)), keras.layers.Masking(), dense])
    model.compile(loss=loss, metrics=[scnn.metrics.NMSE()])
    x = rng.normal(size=(2, 3, 2)).astype("float32")
    padded = np.pad(x, [(0, 0), (0, 4), (0, 0)])
    targets = np.where(padded == 0, np.float32(np.nan), padded)
    assert model.test_on_batch(padded, targets) == pytest.approx(model.test_on_batch(x, x), rel=1e-5)


@pytest.mark.parametrize("nmse_class", [scnn.losses.NMSE, scnn.metrics.NMSE])
@pytest.mark.parametrize("scale", [1e-25, 1e-15, 1, 1e15, 1e25])
def test_nmse_is_scale_invariant(nmse_class, scale):
    y = np.full((3, 2), scale, "float32")
    assert_close(nmse_class()(y, 1.1 * y), -20)


@pytest.mark.parametrize("scale", [1e-25, 2.0**-42, 1, 2.0**42, 1e25])
def test_nmse_metric_accumulates_batches_of_different_magnitudes(scale):
    """At 2**-42 and 2**42, the batches fall into different bins."""
    y_true = np.float32(scale * np.array([[0.5, 0], [0, 3], [0.25, 0.5]]))
    y_pred = np.float32(y_true + scale * np.array([[2, 0], [0.5, 0], [0, 0]]))
    metric = scnn.metrics.NMSE()
    for index in range(3):
        metric.update_state(y_true[index, None], y_pred[index, None])
    assert_close(metric.result(), 10 * np.log10(4.25 / 9.5625))


def test_nmse_metric_propagates_nan():
    assert np.isnan(float(scnn.metrics.NMSE()([[1.0, 0.0]], [[np.nan, 0.0]])))


def check_nmse_on_two_replicas():
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        model = keras.Sequential([keras.Input((2,)), layers.Dense(1, algebra="complex", kernel_initializer="ones")])
        model.compile("sgd", scnn.losses.NMSE(), metrics=[scnn.metrics.NMSE()], jit_compile=False)

    y_true, y_pred = np.float32([[10, 0], [1, 0]]), np.float32([[10, 0], [1, 1]])
    for scale in (1e-15, 1, 1e15):
        logs = model.evaluate(scale * y_pred, scale * y_true, batch_size=2, verbose=0, return_dict=True)
        assert_close(logs["nmse"], -10 * np.log10(101))
        assert_close(logs["loss"], -10 * np.log10(101))

    # The only error is i, at the input 1 + i. So the loss is 10 log10 |w (1 + i) + b - 1|^2 plus a constant, and its
    # gradient at w = 1 and b = 0 is 20 / ln(10) times i (1 - i) for the kernel, and times i for the bias.
    model.fit(y_pred, y_true, batch_size=2, verbose=0)
    step = 0.01 * 20 / np.log(10)
    assert_close(model.weights[0], [[[1 - step, -step]]])
    assert_close(model.weights[1], [[0, -step]])


@tensorflow_only
def test_nmse_under_mirrored_strategy():
    # Logical devices must be configured before TensorFlow runs an operation, so this needs a new process.
    script = "from tests.test_losses import check_nmse_on_two_replicas; check_nmse_on_two_replicas()"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "constructor", [scnn.losses.NMSE, scnn.metrics.NMSE, partial(scnn.losses.MeanSquaredError, algebra="split")]
)
def test_dtype_is_serialized(constructor):
    config = keras.saving.serialize_keras_object(constructor(dtype="float64"))
    assert keras.saving.deserialize_keras_object(config).dtype == "float64"
