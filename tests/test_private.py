"""Each private API and call-stack inspection in `scnn.backend` still does what the package relies on."""

import os
import subprocess
import sys
import traceback

import keras
import numpy as np
import pytest

import scnn
from scnn import backend, layers
from tests.backend import BACKEND, assert_close, tensorflow_only, to_numpy, torch_only
from tests.checks import record_calls


def evaluate_in_subprocess(expression, **variables):
    command = [sys.executable, "-c", f"from scnn import backend; print({expression})"]
    return subprocess.check_output(command, env=os.environ | variables, text=True).strip()


def build_probe_model(probe):
    """Return a model that calls `probe()` whenever it runs or is traced."""

    def call_probe(x):
        probe()
        return x * 2

    return keras.Sequential([keras.Input((2,)), keras.layers.Lambda(call_probe, output_shape=(2,))])


@pytest.fixture
def private():
    from scnn.backend.tensorflow import private

    return private


def test_get_mask_and_copy_mask():
    masked = keras.layers.Masking()(np.float32([[[1], [0]]]))
    assert to_numpy(backend.get_mask(masked)).tolist() == [[True, False]]
    assert backend.get_mask(backend.copy_mask(masked, masked * 2)) is backend.get_mask(masked)


@tensorflow_only
def test_uses_onednn_follows_the_environment_variable():
    assert evaluate_in_subprocess("backend.uses_onednn()", TF_ENABLE_ONEDNN_OPTS="0") == "False"


@tensorflow_only
@pytest.mark.parametrize(("batch_count", "cardinality"), [(3, 3), (None, -2)])
def test_an_input_pipeline_keeps_its_batches_and_has_no_autotuning(batch_count, cardinality):
    class Batches(keras.utils.PyDataset):
        num_batches = batch_count

        def __getitem__(self, index):
            return (np.full((2, 1), index, "float32"),)

    dataset = backend.create_input_pipeline(Batches())
    assert dataset.options().autotune.enabled is False and dataset.cardinality() == cardinality
    assert [float(x[0, 0]) for (x,) in dataset.take(3)] == [0, 1, 2]


@torch_only
@pytest.mark.parametrize(("device", "expected"), [("cpu", "()"), ("mps", "('mps',)")])
def test_list_accelerators_follows_the_device_of_keras(device, expected):
    assert evaluate_in_subprocess("backend.list_accelerators()", KERAS_TORCH_DEVICE=device) == expected


@pytest.mark.parametrize(
    ("export_backend", "export_format", "file_name"),
    [
        ("tensorflow", "tf_saved_model", "saved"),
        ("tensorflow", "onnx", "model.onnx"),
        ("tensorflow", "litert", "model.tflite"),
        ("jax", "tf_saved_model", "saved"),
        ("torch", "torch", "model.pt2"),
    ],
)
def test_is_exporting(export_backend, export_format, file_name, tmp_path):
    if export_backend != BACKEND:
        pytest.skip(f"needs the {export_backend} backend")
    pytest.importorskip({"onnx": "tf2onnx", "torch": "torch"}.get(export_format, "tensorflow"))
    results = []
    model = build_probe_model(lambda: results.append(backend.is_exporting()))
    model.predict_on_batch(np.ones((1, 2)))
    assert results and not any(results)
    model.export(str(tmp_path / file_name), format=export_format, verbose=False)
    assert results[-1] and not backend.is_exporting()


@tensorflow_only
def test_the_call_stack_is_inspected_once_per_trace(monkeypatch):
    import tensorflow as tf

    def call_predicates(x):
        for _ in range(5):
            assert not backend.is_exporting() and backend.supports_custom_gradient(x)
        return len(inspections)

    inspections = record_calls(monkeypatch, traceback, "walk_stack")
    assert call_predicates(tf.ones(1)) == 0
    assert tf.function(call_predicates, autograph=False)(tf.ones(1)) == 2  # One for each predicate


@tensorflow_only
@pytest.mark.parametrize("persistent", [False, True])
def test_has_higher_order_tape(persistent, private):
    import tensorflow as tf

    x = tf.ones(1)
    with tf.GradientTape(persistent=persistent) as tape:
        tape.watch(x)
        assert private.has_higher_order_tape([x]) == persistent


@tensorflow_only
def test_has_tangents(private):
    import tensorflow as tf

    x = tf.ones(1)
    with tf.autodiff.ForwardAccumulator(x, x):
        assert private.has_tangents([2 * x]) and not private.has_tangents([tf.zeros(1)])


@tensorflow_only
@pytest.mark.parametrize("in_graph", [False, True])
def test_is_vectorizing(in_graph, private):
    import tensorflow as tf

    results = []

    def record_result(x):
        results.append(private.is_vectorizing())
        return x

    def call_around_vectorized_map(x):
        return record_result(tf.vectorized_map(record_result, record_result(x)))

    function = tf.function(call_around_vectorized_map, autograph=False) if in_graph else call_around_vectorized_map
    function(tf.ones(1))
    assert results == [False, True, False]


@tensorflow_only
@pytest.mark.parametrize("jit_compile", [False, True])
def test_is_tracing_for_xla(jit_compile, private):
    import tensorflow as tf

    function = tf.function(lambda: tf.constant(private.is_tracing_for_xla()), jit_compile=jit_compile, autograph=False)
    assert function() == jit_compile


@tensorflow_only
def test_stop_recording(private):
    import tensorflow as tf

    x = tf.ones(1)
    with tf.GradientTape() as tape:
        tape.watch(x)
        with private.stop_recording():
            hidden = 5 * x
        y = 2 * x + hidden
    assert_close(tape.gradient(y, x), [2])


@tensorflow_only
def test_apply_optimization_barrier(private):
    import tensorflow as tf

    function, x = tf.function(private.apply_optimization_barrier, jit_compile=True, autograph=False), tf.range(3.0)
    assert_close(function(x), [0, 1, 2])
    assert "opt-barrier" in function.experimental_get_compiler_ir(x)(stage="hlo")


@torch_only
def test_is_transformed():
    import torch

    from scnn.backend.torch import _is_transformed

    results = [_is_transformed()]
    torch.func.vmap(lambda x: results.append(_is_transformed()) or x)(torch.ones(1))
    with torch.autograd.forward_ad.dual_level():
        results.append(_is_transformed())
    assert results == [False, True, True]


def test_callbacks_minimize_nmse():
    model, x = keras.Sequential([keras.Input((2,)), layers.Dense(1, algebra="complex")]), np.ones((4, 2))
    model.compile("sgd", "mse", metrics=[scnn.metrics.NMSE()])
    assert len(model.fit(x, x, epochs=4, verbose=0, callbacks=[keras.callbacks.EarlyStopping("nmse")]).epoch) == 4


def test_variable_index_and_adam_state():
    optimizer = keras.optimizers.Adam(amsgrad=True)
    variables = [keras.Variable(np.zeros(size, "float32")) for size in (1, 2)]
    optimizer.apply([keras.ops.ones(variable.shape) * 2 for variable in variables], variables)
    assert backend.get_variable_index(optimizer, variables[1]) == 1
    state = np.stack([slot.numpy() for slot in backend.get_adam_state(optimizer, variables[1])])
    assert_close(state, np.outer([0.2, 0.004, 0.004], [1, 1]))


def test_a_joint_update_receives_final_gradients_and_undecayed_weights():
    class GradientAscent(backend.JointUpdateOptimizer):
        def update_all(self, gradients, variables, learning_rate):
            variables[0].assign(variables[0] + gradients[0])
            self.decay(variables)

    variable = keras.Variable(np.float32([1]))
    optimizer = GradientAscent(1.0, weight_decay=0.5, loss_scale_factor=4, clipvalue=3)
    optimizer.apply([keras.ops.array([40.0])], [variable])
    assert_close(variable, [2])
