"""Exported layers compute the same values as the Keras model."""

import keras
import numpy as np
import pytest

from scnn import backend, layers
from scnn.activations import ModReLU, Partwise, Radial
from tests.backend import BACKEND, assert_close, tensorflow_only, to_numpy
from tests.checks import generate_random_arrays


def run_in_litert(model, x, tmp_path, weights=None):
    import tensorflow as tf

    runtime = pytest.importorskip("ai_edge_litert.interpreter")
    model.export(tmp_path / "saved", verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved"))
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if weights else []
    if weights == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if weights == "int8":
        converter.representative_dataset = lambda: ([row[None]] for row in x)
    run = runtime.Interpreter(model_content=converter.convert()).get_signature_runner()
    (y,) = run(**dict.fromkeys(run.get_input_details(), x)).values()
    return y


def create_model(shape, *stack):
    return keras.Sequential([keras.Input(shape), *stack])


@tensorflow_only
def test_modulus_with_float16_weights(tmp_path):
    model = create_model((4,), layers.Activation("relu", algebra="complex"), layers.Modulus(algebra="complex"))
    assert_close(run_in_litert(model, np.float32([[3, 4, -1, 1]]), tmp_path, "float16"), [[5, 0]])


@tensorflow_only
def test_modulus_in_int8(tmp_path):
    model = create_model((4,), layers.Modulus(algebra="complex"))
    assert_close(run_in_litert(model, np.float32([[3, 4, 0, 0.01]]), tmp_path, "int8"), [[5, 0]], 0.02)


@tensorflow_only
@pytest.mark.parametrize("weights", [None, "float16"])
def test_layers_in_litert(weights, tmp_path, rng):
    model = create_model(
        (8, 8, 4),
        layers.Conv2D(4, 3, activation="modrelu", mean_pool=2, algebra="complex"),
        layers.BatchNormalization(algebra="complex"),
        layers.MaxPooling2D(padding="same", algebra="complex"),
        layers.Dense(32, "cardioid", algebra="complex"),
        layers.LayerNormalization(algebra="complex"),
        layers.Dense(16, algebra="quaternion"),
    )
    x = generate_random_arrays(rng, (2, 8, 8, 4))[0] * np.float32([1, 0])[:, None, None, None]
    assert_close(run_in_litert(model, x, tmp_path, weights), to_numpy(model(x)), 5e-3 if weights else 1e-4)


@tensorflow_only
@pytest.mark.parametrize("weights", [None, "float16"])
def test_modrelu_with_a_threshold_in_litert(weights, tmp_path):
    model = create_model((6,), layers.Activation(ModReLU(-1.0), algebra="complex"))
    assert_close(
        run_in_litert(model, np.float32([[3, 4, 0, 0, 0.5, 0]]), tmp_path, weights), [[2.4, 3.2, 0, 0, 0, 0]], 1e-3
    )


def test_dynamic_batch_size(rng):
    model = create_model(
        (9, 9, 4),
        layers.Conv2D(4, 3, activation="modrelu", groups=2, algebra="complex"),
        layers.Conv2DTranspose(4, 3, strides=2, algebra="complex"),
        layers.MaxPooling2D(algebra="complex"),
        layers.Dense(3, "relu", algebra="complex"),
    )
    (x,) = generate_random_arrays(rng, (3, 9, 9, 4))
    if BACKEND == "jax":
        import jax

        spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 9, 9, 4"), "float32")
        y = jax.export.export(jax.jit(lambda x: model(x)))(spec).call(x)
    elif BACKEND == "torch":
        import torch

        dynamic_shapes = torch.export.ShapesCollection()
        dynamic_shapes[example := backend.convert_to_tensor(x[:2])] = {0: torch.export.Dim.DYNAMIC}
        y = torch.export.export(model, (example,), dynamic_shapes=dynamic_shapes).module()(backend.convert_to_tensor(x))
    else:
        import tensorflow as tf

        y = tf.function(model, input_signature=[tf.TensorSpec((None, 9, 9, 4))], autograph=False)(x)
    assert_close(y, to_numpy(model(x)))


def run_in_onnx(model, x, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model.export(tmp_path / "model.onnx", format="onnx", verbose=False)
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def run_in_saved_model(model, x, tmp_path):
    import tensorflow as tf

    model.export(tmp_path / "saved", verbose=False)
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    return loaded.serve(x)


def apply_spectral_layers(x):
    options = {"algebra": "complex"}
    z = layers.STFT(8, 3)(x)
    y = layers.Conv2DTranspose(2, 2, 2, groups=2, activation=Partwise("gelu"), **options)(
        layers.MaxPooling2D(**options)(z)
    )
    y = layers.SeparableConv2D(2, 3, padding="same", **options)(layers.RandomPhase()(y))
    y = layers.GroupNormalization(1, **options)(layers.SpatialDropout2D(0.5, **options)(y))
    y = layers.SpectralNormalization(layers.Dense(2, Radial("tanh"), **options))(layers.FFT(centered=True)(y))
    mask = layers.Conjugate(**options)(layers.GlobalMaxPooling2D(**options)(y))
    return layers.InverseSTFT(8, 3)(layers.Multiply(**options)([z, mask]))


def apply_sequence_layers(x):
    x = keras.layers.Bidirectional(layers.GRU(2, return_sequences=True, algebra="complex"))(x)
    x = layers.RMSNormalization(algebra="complex")(x)
    x = layers.MultiHeadAttention(2, 2, algebra="complex")(x, x, use_causal_mask=True)
    x = layers.DepthwiseConv1D(2, padding="same", algebra="complex")(x)
    return layers.QuadraticForm(algebra="split")(layers.LSTM(2, algebra="split")(x))


@tensorflow_only
@pytest.mark.parametrize("run_exported", [run_in_saved_model, run_in_onnx, run_in_litert])
@pytest.mark.parametrize(("apply_layers", "length"), [(apply_spectral_layers, 14), (apply_sequence_layers, 3)])
@pytest.mark.slow
def test_signal_layers_are_exported(apply_layers, length, run_exported, tmp_path, rng):
    (x,), inputs = generate_random_arrays(rng, (3, length, 2)), keras.Input((length, 2))
    expected = to_numpy((model := keras.Model(inputs, apply_layers(inputs)))(x))
    assert_close(run_exported(model, x, tmp_path), expected, 1e-4)
