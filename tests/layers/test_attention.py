"""Attention: masks, phase equivariance, and agreement with Keras in the real algebra."""

import keras
import numpy as np
import pytest

from scnn import layers
from tests import oracle
from tests.backend import assert_close, compute_vjp, to_numpy, trace_vjp
from tests.checks import generate_complex_normal, generate_random_arrays


def test_real_layer_equals_keras(rng):
    query, value, key = generate_random_arrays(rng, (2, 3, 4), (2, 5, 3), (2, 5, 2))
    allowed = rng.random((2, 3, 5)) < 0.6
    allowed[..., 0] = True
    layer, reference = (
        layers.MultiHeadAttention(2, 3, 4, output_shape=5, algebra="real"),
        keras.layers.MultiHeadAttention(2, 3, 4, output_shape=5),
    )
    for attention in (layer, reference):
        attention.build(query.shape, value.shape, key.shape)
    layer.set_weights(weights := generate_random_arrays(rng, *(weight.shape for weight in layer.weights)))
    reference.set_weights(
        [array.reshape(weight.shape) for array, weight in zip(weights, reference.weights, strict=True)]
    )
    results = [
        attention(query, value, key, attention_mask=allowed, return_attention_scores=True)
        for attention in (layer, reference)
    ]
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, to_numpy(expected))


def test_attention_commutes_with_a_global_phase(rng):
    z, layer = generate_complex_normal(rng, 2, 5, 3), layers.MultiHeadAttention(2, 4, use_bias=False, algebra="complex")
    rotation = np.complex64(np.exp(0.7j))
    assert_close(
        to_numpy(layer(z * rotation, z * rotation)).view("complex64"),
        to_numpy(layer(z, z)).view("complex64") * rotation,
    )


@pytest.mark.parametrize("outlier", [1e30, np.inf, np.nan])
def test_masked_and_future_positions_have_no_effect(outlier, rng):
    (x,) = generate_random_arrays(rng, (2, 5, 4))
    layer, corrupted = layers.MultiHeadAttention(2, 2, algebra="split"), x.copy()
    corrupted[:, 3:] = outlier
    layer.build(x.shape, x.shape)
    causal, _ = trace_vjp(lambda x: layer(x, x, use_causal_mask=True))(x, corrupted)
    weights, mask = layer.get_weights(), np.tile(np.arange(5) < 3, (2, 1))
    assert_close(causal[:, :3], oracle.attention(x, *weights, algebra="split", heads=2, allowed=np.tri(5) > 0)[:, :3])
    assert np.isfinite(outlier) or np.isnan(causal[:, 3:]).all()
    state = [to_numpy(variable) for variable in layer.non_trainable_variables]
    y, gradients = compute_vjp(
        lambda x, *w: layer.stateless_call(w, state, x, x, query_mask=mask, value_mask=mask)[0],
        1 + 0 * x,
        corrupted,
        *weights,
    )
    assert_close(y[:, :3], oracle.attention(x[:, :3], *weights, algebra="split", heads=2))
    assert not y[:, 3:].any() and all(np.isfinite(gradient).all() for gradient in gradients)


def test_keras_masks_are_applied_and_propagated(rng, tmp_path):
    (x,) = generate_random_arrays(rng, (2, 3, 4))
    masked = keras.layers.Masking()(inputs := keras.Input((None, 4)))
    seeded = keras.initializers.RandomNormal(stddev=1, seed=1)
    layer = layers.MultiHeadAttention(1, 2, dropout=0.5, kernel_initializer=seeded, algebra="complex")
    keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(layer(masked, masked))).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    expected = oracle.attention(x, *layer.get_weights(), algebra="complex", heads=1).mean(1)
    assert_close(model(np.pad(x, [(0, 0), (0, 2), (0, 0)])), expected)
    assert not np.allclose(to_numpy(model(x, training=True)), expected)
    assert len({kernel.tobytes() for kernel in layer.get_weights()[::2]}) == 4


def test_unattended_key_does_not_reach_the_gradients(rng):
    query, value = generate_random_arrays(rng, (2, 3, 4), (2, 4, 4))
    layer, allowed = layers.MultiHeadAttention(1, 2, algebra="complex"), np.tile(np.arange(4) < 3, (2, 3, 1))
    value[:, 3] = np.nan
    layer.build(query.shape, value.shape)
    state = [to_numpy(variable) for variable in layer.non_trainable_variables]

    def call_statelessly(q, v, *weights):
        return layer.stateless_call(weights, state, q, v, attention_mask=keras.ops.convert_to_tensor(allowed))[0]

    y, gradients = compute_vjp(call_statelessly, query, query, value, *layer.get_weights())
    assert_close(y, oracle.attention(query, *layer.get_weights(), algebra="complex", heads=1, value=value[:, :3]))
    assert all(np.isfinite(gradient).all() for gradient in gradients)
