"""Environment variables that must be set before a backend loads, and the namespace of the doctests."""

import os

import pytest

for name, value in {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # The default of scnn, which comes too late for a test that imports Keras first.
    "TF_ENABLE_ONEDNN_OPTS": "1",
    # Several workers share a GPU, so none may reserve its memory.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # The tolerances are those of float32, which TF32 would round to three digits.
    "NVIDIA_TF32_OVERRIDE": "0",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
}.items():
    os.environ.setdefault(name, value)

# They have no examples, and importing them to look for some would load every framework.
collect_ignore = ["scnn/backend/jax.py", "scnn/backend/tensorflow", "scnn/backend/torch.py"]


def pytest_configure():
    import keras

    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        tf.config.experimental.enable_tensor_float_32_execution(False)  # XLA's own kernels ignore the variable


@pytest.fixture(autouse=True, scope="session")
def _populate_doctest_namespace(doctest_namespace):
    import keras
    import numpy as np

    import scnn

    doctest_namespace.update(keras=keras, np=np, scnn=scnn)
