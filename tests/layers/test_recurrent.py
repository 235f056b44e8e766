"""Recurrent layers: states, masks and wrappers, compared with Keras in the real algebra."""

import keras
import numpy as np
import pytest

from scnn import backend, layers
from scnn.ops import formulas
from tests import oracle
from tests.backend import BACKEND, assert_close, compute_vjp, tensorflow_only, to_numpy, trace_vjp
from tests.checks import generate_complex_normal, generate_random_arrays

for_each_class = pytest.mark.parametrize("class_name", ["GRU", "LSTM"])


def build_with_random_weights(layer, shape, rng):
    layer.build(shape)
    layer.set_weights([value / 2 for value in generate_random_arrays(rng, *(weight.shape for weight in layer.weights))])
    return layer


@for_each_class
@pytest.mark.parametrize("backwards", [False, True])
def test_real_layer_equals_keras(class_name, backwards, rng):
    options = {"return_sequences": True, "return_state": True, "go_backwards": backwards}
    x, *states = generate_random_arrays(rng, (3, 5, 2), *[(3, 4)] * (2 if class_name == "LSTM" else 1))
    mask = np.array([[1, 1, 1, 0, 0], [0, 0, 1, 0, 1], [0, 0, 0, 0, 0]], bool)
    layer = build_with_random_weights(getattr(layers, class_name)(4, algebra="real", **options), x.shape, rng)
    # Before the first unmasked step, Keras returns zeros, except in its JAX loop.
    reference = getattr(keras.layers, class_name)(4, use_cudnn=False, unroll=BACKEND == "jax", **options)
    reference.build(x.shape)
    reference.set_weights([weight[..., 0] for weight in layer.get_weights()])
    outputs = layer(np.where(mask[..., None], x, np.nan), initial_state=states, mask=mask)
    for actual, expected in zip(outputs, reference(x, initial_state=states, mask=mask), strict=True):
        assert_close(actual, to_numpy(expected))


@for_each_class
def test_stateful_layer_and_cell_in_keras_rnn(class_name, rng):
    (x,) = generate_random_arrays(rng, (2, 6, 4))
    layer = build_with_random_weights(
        getattr(layers, class_name)(3, stateful=True, return_sequences=True, algebra="split"), x.shape, rng
    )
    expected = getattr(oracle, class_name.lower())(x, *layer.get_weights(), "split")
    assert_close(np.concatenate([to_numpy(layer(x[:, :2])), to_numpy(layer(x[:, 2:]))], 1), expected)
    layer.reset_state()
    assert_close(layer(x), expected)
    looped = keras.layers.RNN(getattr(layers, f"{class_name}Cell").from_config(layer.cell.get_config()))
    looped.build(x.shape)
    looped.set_weights(layer.get_weights())
    assert_close(looped(x), expected[:, -1])


@pytest.mark.parametrize("wrapper_class", [keras.layers.Bidirectional, layers.Bidirectional], ids=["keras", "scnn"])
def test_bidirectional_ignores_padding_trains_and_is_saved(wrapper_class, rng, tmp_path):
    (x,) = generate_random_arrays(rng, (4, 5, 2))
    inner = layers.LSTM(2, return_sequences=True, dropout=0.2, recurrent_dropout=0.2, algebra="complex")
    stack = [keras.layers.Masking(), wrapper_class(inner), layers.GRU(1, algebra="complex")]
    model = keras.Sequential([keras.Input((None, 2)), *stack])
    model.compile(keras.optimizers.Adam(0.03), "mse")
    losses = [model.train_on_batch(x, np.full((4, 2), 0.5)) for _ in range(20)]
    assert losses[-1] < losses[0] / 4
    model.save(tmp_path / "model.keras")
    padded = np.pad(x, [(0, 0), (2, 3), (0, 0)])
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(padded), to_numpy(model(x)))


@pytest.mark.parametrize("option", ["dropout", "recurrent_dropout"])
def test_dropout_applies_only_in_training(option, rng):
    (x,) = generate_random_arrays(rng, (8, 3, 4))
    layer = build_with_random_weights(
        layers.GRU(4, return_sequences=True, algebra="complex", **{option: 0.5}), x.shape, rng
    )
    expected = oracle.gru(x, *layer.get_weights(), "complex")
    assert_close(layer(x), expected)
    changed = ~np.isclose(to_numpy(layer(x, training=True)), expected, atol=1e-4).all((0, 2))
    assert changed.tolist() == [option == "dropout", True, True]


@for_each_class
def test_compiled_loop_has_the_gradients_of_the_uncompiled_loop(class_name, rng, monkeypatch):
    options = {"real_input": True, "algebra": "dual", "return_sequences": True, "recurrent_dropout": 0.3}
    layer = build_with_random_weights(getattr(layers, class_name)(3, "modrelu", **options), (2, 4, 3), rng)
    cotangent, x, initial_state = generate_random_arrays(rng, (2, 4, 6), (2, 4, 3), (2, 6))
    state, gradients = [to_numpy(variable) for variable in layer.non_trainable_variables], []
    mode = {"mask": keras.ops.convert_to_tensor([[True, False, True, True], [True] * 4]), "training": True}

    def call_statelessly(x, initial_state, *weights):
        return layer.stateless_call(weights, state, x, [initial_state] * len(layer.state_size), **mode)[0]

    for threshold in (0, np.inf):
        monkeypatch.setattr(formulas, "MIN_FUSED_SIZE", threshold)
        gradients.append(
            trace_vjp(call_statelessly)(cotangent, x, initial_state, *(to_numpy(w) for w in layer.trainable_weights))[1]
        )
    for actual, expected in zip(*gradients, strict=True):
        assert_close(actual, expected, 1e-4)


@tensorflow_only
def test_gradient_penalty_in_a_graph(rng, monkeypatch):
    monkeypatch.setattr(formulas, "MIN_FUSED_SIZE", 0)
    layer, (x, direction) = (
        build_with_random_weights(layers.GRU(2, algebra="split"), (2, 3, 4), rng),
        generate_random_arrays(rng, *[(2, 3, 4)] * 2),
    )

    def compute_gradient(x):
        y, vjp_function = backend.vjp(layer, x, once=True)
        return vjp_function(y)[0]

    assert_close(
        trace_vjp(compute_gradient)(direction, x)[1][0], compute_vjp(compute_gradient, direction, x)[1][0], 1e-4
    )


def test_forget_gate_bias_is_initialized_to_one():
    cell = layers.LSTMCell(1, algebra="complex")
    cell.build((None, 2))
    assert to_numpy(cell.bias).tolist() == [[0, 0], [1, 0], [0, 0], [0, 0]]


@pytest.mark.parametrize("merge_mode", ["concat", "mul", "sum", None])
def test_bidirectional_packs_complex_input_and_merges_in_the_algebra(merge_mode, rng):
    z, inputs = generate_complex_normal(rng, 2, 4, 1), keras.Input((4, 1), dtype="complex64")
    gru = layers.GRU(2, return_sequences=True, return_state=True, algebra="complex")
    layer = layers.Bidirectional.from_config(layers.Bidirectional(gru, merge_mode).get_config())
    model = keras.Model(inputs, layer(inputs))
    x = z.view("float32")
    forward = oracle.gru(x, *layer.forward_layer.get_weights(), "complex").copy().view(complex)
    backward = oracle.gru(x[:, ::-1], *layer.backward_layer.get_weights(), "complex")[:, ::-1].copy().view(complex)
    merged = {
        "concat": [np.concatenate([forward, backward], -1)],
        "mul": [forward * backward],
        "sum": [forward + backward],
        None: [forward, backward],
    }[merge_mode]
    for actual, symbolic, expected in zip(
        model(z), model.outputs, [*merged, forward[:, -1], backward[:, 0]], strict=True
    ):
        assert symbolic.shape[1:] == tuple(actual.shape[1:])
        assert_close(to_numpy(actual).view("complex64"), expected)
