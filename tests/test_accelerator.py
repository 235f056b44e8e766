"""The code path of a GPU, on whichever device is present: one XLA computation per step, and only logs read back."""

import re
import threading
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import scnn
from scnn import backend
from tests.backend import BACKEND

pytestmark = [pytest.mark.slow, pytest.mark.skipif(BACKEND == "torch", reason="torch does not use XLA")]

# Each of these makes a GPU wait for the host: a transfer, a callback, or control flow or a shape that depends on data.
HOST_OPERATIONS = re.compile(r" (?:send|recv|infeed|outfeed|conditional|while)\(|callback|[\[,]<=\d")
STEP_COUNT = 6


@pytest.fixture(autouse=True)
def pretend_to_have_a_gpu(monkeypatch):
    monkeypatch.setattr(backend, "list_accelerators", lambda: ("GPU",))
    if BACKEND == "tensorflow":  # Keras enables XLA if this list has an accelerator.
        import tensorflow as tf

        monkeypatch.setattr(tf.config, "list_physical_devices", lambda *_: [SimpleNamespace(device_type="GPU")])


def lower_training_step(model, batch):
    """Return the HLO of the whole step. This raises an error unless XLA can compile all of it."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        return tf.function(model.train_step, jit_compile=True).experimental_get_compiler_ir(
            tuple(map(tf.constant, batch))
        )(stage="hlo")
    import jax

    groups = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    state = tuple([variable.value for variable in group] for group in groups)
    return jax.jit(model.train_step).lower(state, batch).as_text(dialect="hlo")


def record_host_reads(monkeypatch):
    """Return a list that receives the thread and the shape of each tensor or variable that is read on the host."""
    reads = []

    def record_reads(read):
        return lambda x, *args: reads.append((threading.current_thread(), tuple(np.shape(x)))) or read(x, *args)

    if BACKEND == "tensorflow":
        from tensorflow.python.framework.ops import _EagerTensorBase

        monkeypatch.setattr(_EagerTensorBase, "_numpy", record_reads(_EagerTensorBase._numpy))
    else:
        array_type = type(keras.ops.zeros(()))
        monkeypatch.setattr(array_type, "_value", property(record_reads(array_type._value.fget)))
    # On a CPU, these two use the buffer protocol, which bypasses the methods above.
    monkeypatch.setattr(keras.Variable, "numpy", record_reads(keras.Variable.numpy))
    monkeypatch.setattr(keras.src.backend.ops, "convert_to_numpy", record_reads(keras.src.backend.ops.convert_to_numpy))
    return reads


@pytest.mark.parametrize(
    ("arch", "algebra", "activation"),
    [("wide", "split", "relu"), ("resnet", "complex", "modrelu"), ("unet", "complex", "cgelu")],
)
def test_a_training_step_is_one_xla_computation_and_only_logs_are_read(arch, algebra, activation, monkeypatch, rng):
    x = rng.normal(size=(4 * STEP_COUNT, 32, 32, 2)).astype("float32").view("complex64")
    y = x if arch == "unet" else np.arange(len(x)) % 2
    dataset = scnn.Dataset.from_arrays(x, y, validation_data=(x[:4] * 2, y[:4]), test_data=(x[:4] * 3, y[:4]))
    reads, read_counts, fit = record_host_reads(monkeypatch), [], keras.Model.fit

    class Inspected(Exception):
        """Ends the run before its evaluation."""

    def fit_and_inspect(model, batches, *, callbacks, **kwargs):
        class Inspector(keras.callbacks.Callback):
            def on_train_batch_begin(self, batch, logs=None):
                read_counts.append(len(reads))

            def on_test_begin(self, logs=None):
                assert model.jit_compile is True
                raise Inspected(
                    lower_training_step(model, next(iter(batches)) if BACKEND == "tensorflow" else batches[0])
                )

        fit(model, batches, callbacks=[*callbacks, Inspector()], **kwargs)

    monkeypatch.setattr(keras.Model, "fit", fit_and_inspect)
    options = {"recipe": "modern", "epochs": 1, "batch_size": 4, "parameters": None if arch == "wide" else 8000}
    with pytest.raises(Inspected) as inspected:
        scnn.train_model(dataset, arch=arch, algebra=algebra, activation=activation, augment="phase", **options)

    hlo = str(inspected.value)
    assert " convolution(" in hlo and HOST_OPERATIONS.findall(hlo) == []
    assert len(read_counts) == STEP_COUNT
    reads_between_steps = reads[read_counts[1] : read_counts[-1]]
    assert reads and all(shape == () for _, shape in reads_between_steps)
    blocking_reads = [read for read in reads_between_steps if read[0] is threading.main_thread()]
    # Keras itself reads the scalar logs after each step: on JAX in a background thread. On TensorFlow it waits
    # for them, and for a flag that tells whether the data has ended.
    log_count = 3 if arch == "unet" else 2
    assert len(blocking_reads) == ((log_count + 1) * (STEP_COUNT - 2) if BACKEND == "tensorflow" else 0)
