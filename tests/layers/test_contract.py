"""The contract of every layer in every algebra. `test_backends.py` repeats these tests on the other backends."""

import json
from functools import partial

import keras
import numpy as np
import pytest

from scnn import layers
from scnn.ops import formulas
from tests import oracle
from tests.backend import BACKEND, assert_close, compile_function, compute_vjp, to_numpy, trace_vjp
from tests.checks import assert_local
from tests.layers.cases import (
    CASES,
    CLIFFORD_CASES,
    COMPLEX_ONLY_LAYERS,
    REAL_INPUT_LAYERS,
    REAL_OUTPUT_LAYERS,
    create_layer,
    get_call_arguments,
    get_call_keywords,
    get_input_shape,
)

MULTIPLICATIVE_WEIGHTS = ("kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel", "gamma", "scale")


def test_every_layer_has_a_case():
    """`test_recurrent.py` tests the cells and `Bidirectional`, and `test_complex.py` tests `Unpack`."""
    assert {param.values[0] for param in CASES} == set(layers.__all__) - {
        "GRUCell",
        "LSTMCell",
        "Bidirectional",
        "Unpack",
    }


def infer_output_shape(layer, name, shape):
    """Build the layer by a symbolic call, and return the output shape."""
    return layer(*get_call_arguments(name, keras.KerasTensor(shape))).shape


@pytest.mark.parametrize(("name", "arguments", "spatial_shape", "reference", "algebra"), CASES + CLIFFORD_CASES)
def test_contract(name, arguments, spatial_shape, reference, algebra, rng):
    def sample_uniform(shape):
        return rng.uniform(-1, 1, shape).astype("float32")

    layer, x = (
        create_layer(name, arguments, algebra=algebra),
        sample_uniform(get_input_shape(name, spatial_shape, algebra)),
    )
    shape = infer_output_shape(layer, name, x.shape)
    weights = [sample_uniform(weight.shape) for weight in layer.trainable_weights]
    state = [to_numpy(variable) for variable in layer.non_trainable_variables]
    call_keywords = get_call_keywords(name)

    def call_statelessly(layer, x, *weights):
        return layer.stateless_call(weights, state, *get_call_arguments(name, x), **call_keywords)[0]

    def call_with_weights(layer, z):
        with keras.StatelessScope(zip(layer.trainable_weights, weights, strict=True)):
            return layer(*get_call_arguments(name, z), **call_keywords)

    expected = reference(x, *weights, algebra=algebra)
    assert shape == expected.shape
    cotangent = sample_uniform(expected.shape)
    y, gradients = compute_vjp(partial(call_statelessly, layer), cotangent, x, *weights)
    assert_close(y, expected, 1e-4)
    directions = [rng.normal(size=g.shape) for g in gradients]

    def compute_loss_along_direction(t):
        moved = [value + t * direction for value, direction in zip([x, *weights], directions, strict=True)]
        return np.sum(reference(*moved, algebra=algebra) * cotangent)

    derivative = sum(np.vdot(g, direction) for g, direction in zip(gradients, directions, strict=True))
    assert derivative == pytest.approx(
        oracle.compute_directional_derivative(compute_loss_along_direction, 0.0, 1.0, 1e-6),
        abs=2e-3 * float(np.linalg.norm(gradients[0])),
    )

    config = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    copy = keras.saving.deserialize_keras_object(config)
    assert json.dumps(copy.get_config()) == json.dumps(layer.get_config())
    assert_close(compile_function(partial(call_statelessly, copy))(x, *weights), expected, 1e-4)

    mixed = create_layer(name, arguments | {"dtype": "mixed_bfloat16"}, algebra=algebra)
    infer_output_shape(mixed, name, x.shape)
    rounded_x, *rounded = (value.astype("bfloat16").astype("float32") for value in (x, *weights))

    def call_mixed(x):
        with keras.StatelessScope(zip(mixed.trainable_weights, rounded, strict=True)):
            return mixed(*get_call_arguments(name, x), **call_keywords)

    y = compile_function(call_mixed)(rounded_x)
    assert keras.backend.standardize_dtype(y.dtype) == "bfloat16"
    assert_close(to_numpy(y).astype("float32"), reference(rounded_x, *rounded, algebra=algebra), 0.02)

    assert tuple(layer(*get_call_arguments(name, x[:0]), **call_keywords).shape) == (0, *expected.shape[1:])

    if oracle.PARTS[algebra] == 2 and name not in REAL_INPUT_LAYERS:
        assert_close(compile_function(lambda z: call_with_weights(layer, z))(x.view("complex64")), expected, 1e-4)
    else:
        with pytest.raises(ValueError, match=r"scnn\.pack"):
            layer(*get_call_arguments(name, x.astype("complex64")))
    with pytest.raises((TypeError, ValueError), match="algebra"):
        create_layer(name, arguments, **{"algebra": "split"} if name in COMPLEX_ONLY_LAYERS else {})

    dynamic_shape = (None,) * (len(spatial_shape) + 1) + x.shape[-1:]
    static_shape = shape[2:] if name == "STFT" else shape[-1:]
    assert infer_output_shape(layer, name, dynamic_shape) == (*[None] * (len(shape) - len(static_shape)), *static_shape)
    if BACKEND == "tensorflow" and algebra == "complex":
        import tensorflow as tf

        graph = tf.function(
            lambda x: call_statelessly(layer, x, *weights),
            input_signature=[tf.TensorSpec(dynamic_shape)],
            autograph=False,
        )
        assert_close(graph(x), expected, 1e-4)


@pytest.mark.parametrize(("name", "arguments", "spatial_shape", "reference", "algebra"), CASES + CLIFFORD_CASES)
def test_locality_and_scale(name, arguments, spatial_shape, reference, algebra, rng, monkeypatch):
    """Runs in a graph, as `fit` does. `tests/ops/test_fallback.py` does the same for each strategy and gradient."""
    monkeypatch.setattr(formulas, "MIN_FUSED_SIZE", 0 if algebra == "complex" else np.inf)
    layer = create_layer(name, arguments, algebra=algebra)
    x = rng.uniform(-1, 1, get_input_shape(name, spatial_shape, algebra)).astype("float32")
    x.flat[:2] = 0.5  # Positive, so that no ReLU hides the outlier.
    shape = infer_output_shape(layer, name, x.shape)
    # Additive weights would hide a tiny input.
    weights = [
        rng.uniform(-1, 1, w.shape).astype("float32") * (w.name in MULTIPLICATIVE_WEIGHTS)
        for w in layer.trainable_weights
    ]
    state = [to_numpy(variable) for variable in layer.non_trainable_variables]
    call_keywords = get_call_keywords(name)
    call_statelessly, expected = (
        trace_vjp(lambda x: layer.stateless_call(weights, state, *get_call_arguments(name, x), **call_keywords)[0]),
        partial(reference, algebra=algebra),
    )
    cotangent = np.ones(shape)
    clean, (clean_gradient,) = call_statelessly(cotangent, x)

    def replace_first_value(components):
        changed = x.copy()
        changed.flat[: len(components)] = components
        return changed

    component_count = 1 if name in REAL_INPUT_LAYERS else oracle.PARTS[algebra]
    is_affected = np.any(
        [
            expected(replace_first_value(np.resize(v, component_count)), *weights) != expected(x, *weights)
            for v in (3, -4, (5, 2))
        ],
        0,
    )
    if name not in REAL_OUTPUT_LAYERS:
        is_affected = oracle.unfold(is_affected, algebra).any(-1).repeat(oracle.PARTS[algebra], -1)
    for outlier in (1e30, np.inf, np.nan):
        y, (gradient,) = call_statelessly(cotangent, replace_first_value([outlier]))
        assert_local(y, clean, is_affected)
        assert np.isfinite(y[~is_affected]).all() and np.abs(y[is_affected]).any()
        if name != "BatchNormalization":
            assert_close(gradient[1], clean_gradient[1], 1e-4)

    for scale in (1e-15, 1e-7, 1e7, 1e15):
        y, (gradient,) = call_statelessly(cotangent, scaled := x * np.float32(scale))
        assert_close(y, expected(scaled, *weights), 1e-4)
        assert np.isfinite(gradient).all()
