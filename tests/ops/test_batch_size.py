"""Under `assume_batch_size`, a graph with an unknown batch size is optimized like one with that static size."""

from functools import partial

import numpy as np
import pytest

from scnn import backend, layers, ops
from scnn.ops import costs
from scnn.ops.convolution import fourier
from tests import oracle
from tests.backend import assert_close
from tests.checks import generate_random_arrays, record_calls, record_strategies, tensorflow_cpu_only

pytestmark = pytest.mark.usefixtures("onednn_plans")
COMPLEX = {"algebra": "complex"}
CASES = {
    "block": (partial(layers.Conv2D, 4, 3, activation="modrelu", **COMPLEX), (4, 9, 9, 4)),
    "fourier": (partial(layers.Conv2D, 23, 5, use_bias=False, **COMPLEX), (200, 14, 14, 18)),
    "winograd": (partial(layers.Conv1D, 32, 15, padding="same", **COMPLEX), (32, 256, 64)),
    "transposed": (partial(layers.Conv2DTranspose, 4, 2, 2, **COMPLEX), (4, 6, 6, 4)),
    "rows": (partial(layers.Dense, 2100, **COMPLEX), (2, 4, 256)),
    "normalization": (partial(layers.BatchNormalization, **COMPLEX), (256, 5, 8)),
    "recurrent": (partial(layers.GRU, 8, **COMPLEX), (32, 16, 4)),
    "stft": (partial(layers.STFT, 16, 8), (4, 512, 8)),
}


@pytest.fixture
def onednn_plans(monkeypatch):
    """Plan for oneDNN on any machine, because only its plans treat a single example differently."""
    monkeypatch.setattr(backend, "uses_onednn", lambda: True)


def test_the_assumption_applies_only_to_an_unknown_batch_size_and_is_restored():
    with pytest.raises(KeyError), backend.assume_batch_size(7):
        assert costs.estimate_batch_size(None, training=True) == costs.estimate_batch_size(None, training=False) == 7
        assert costs.estimate_batch_size(3, training=True) == 3
        with backend.scale_assumed_batch_size(5):
            assert backend.get_assumed_batch_size() == 35
        raise KeyError
    assert backend.get_assumed_batch_size() is None
    with pytest.raises(ValueError, match="batch_size=0"), backend.assume_batch_size(0):
        pass


def trace_step(layer, input_shape):
    """Return a graph that computes the output of `layer` and its gradients."""
    import tensorflow as tf

    def run_step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        return [y, *tape.gradient(y, [x, *layer.trainable_weights], tf.cos(7 * y))]

    return tf.function(run_step, autograph=False).get_concrete_function(tf.TensorSpec(input_shape))


@tensorflow_cpu_only
@pytest.mark.parametrize("name", CASES)
def test_a_step_has_the_strategies_and_the_results_of_a_static_batch_size(name, rng, monkeypatch):
    create_layer, shape = CASES[name]
    layer, (x,) = create_layer(), generate_random_arrays(rng, shape)
    layer.build(shape)
    selected = record_strategies(monkeypatch)
    fused_calls = [record_calls(monkeypatch, backend, name) for name in ("call_fused", "scan_fused")]
    rule_calls = record_calls(monkeypatch, backend, "call_with_gradient")

    def trace_and_describe_step(input_shape):
        for calls in (selected, rule_calls, *fused_calls):
            calls.clear()
        step = trace_step(layer, input_shape)
        convolutions = sorted(op.type for op in step.graph.get_operations() if op.type.startswith("Conv"))
        fused_rules = [fuse for *_, fuse in rule_calls]
        return step, (list(selected), [len(calls) for calls in fused_calls], fused_rules, convolutions)

    static_step, static_plan = trace_and_describe_step(shape)
    with backend.assume_batch_size(len(x)):
        step, plan = trace_and_describe_step((None, *shape[1:]))
    assert plan == static_plan
    if name in ("block", "fourier", "winograd", "rows"):
        assert selected == [name]
    if name in ("rows", "normalization", "recurrent", "stft"):
        assert any(fused_calls) or any(fuse for *_, fuse in rule_calls)
    for actual, expected in zip(step(x), static_step(x), strict=True):
        np.testing.assert_array_equal(actual, expected)
    # A last batch of one example
    for actual, expected in zip(step(x[:1]), trace_step(layer, (1, *shape[1:]))(x[:1]), strict=True):
        assert_close(actual, expected, 1e-4)


@tensorflow_cpu_only
def test_fourier_chunks_cover_a_batch_of_any_size(rng, monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr(fourier, "_MAX_UNCHUNKED_SIZE", 0)
    monkeypatch.setattr(fourier, "_CHUNK_SIZE", 0)
    x, kernel = generate_random_arrays(rng, (150, 4, 4, 2), (3, 3, 1, 2, 2))
    function = tf.function(lambda x: ops.conv(x, kernel, algebra="split", strategy="fourier"), autograph=False)
    with backend.assume_batch_size(128):
        graph = function.get_concrete_function(tf.TensorSpec((None, 4, 4, 2)))
    assert any(
        op.type == "ConcatV2" and [chunk.shape.as_list() for chunk in op.inputs[:-1]] == [[None, 2, 2, 4]] * 2
        for op in graph.graph.get_operations()
    )
    for batch_size in (1, 70, 150):
        assert_close(graph(x[:batch_size]), oracle.conv(x[:batch_size], kernel, None, "split"))
