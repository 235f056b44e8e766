"""The numerics on Keras's other backends, with TensorFlow hidden."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.backend import BACKEND

TEST_GROUPS = {
    "ops": "ops",
    "contract": "layers/test_contract.py",
    "layers": "layers/test_behavior.py layers/test_normalization.py layers/test_export.py",
    "signals": "layers/test_complex.py layers/test_recurrent.py layers/test_attention.py layers/test_spectra.py",
    "guards": "layers/test_guards.py layers/test_depthwise.py layers/test_real_algebra.py",
    "optimizers": "optimizers",
    "models": "models/test_lenet.py models/test_families.py models/test_user_families.py",
    "objects": "test_initializers.py test_constraints.py test_regularizers.py test_losses.py test_private.py "
    "test_activations.py",
}


def run_python(backend, script, *arguments):
    if backend == BACKEND:
        pytest.skip(f"the tests already run on {backend}")
    if not find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    result = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.modules['tensorflow'] = None; {script}", *arguments],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"KERAS_BACKEND": backend, "XLA_FLAGS": "--xla_backend_optimization_level=0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    return result.stdout


@pytest.mark.parametrize("backend", ["jax", "torch"])
@pytest.mark.parametrize("name", TEST_GROUPS)
def test_numerics(backend, name):
    paths = [f"tests/{path}" for path in TEST_GROUPS[name].split()]
    assert " passed" in run_python(
        backend, "import pytest; sys.exit(pytest.main())", "-q", "--tb=short", "-m", "not clifford", *paths
    )


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_engine(backend):
    selection = "callbacks_save or resumes_exactly or users_model or time_series_is_scored"
    arguments = "-q", "--tb=short", "tests/test_api.py", "tests/training/test_engine.py", "-k", selection
    assert "4 passed" in run_python(backend, "import pytest; sys.exit(pytest.main())", *arguments)


def test_the_accelerator_path_on_jax():
    output = run_python("jax", "import pytest; sys.exit(pytest.main())", "-q", "-m", "", "tests/test_accelerator.py")
    assert "3 passed" in output


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_training_from_the_command_line(backend, tmp_path):
    options = ["train", "--algebra", "split", "--arch", "baseline", "--dataset", "mnist-sample", "--epochs", "1"]
    options += ["--recipe", "modern"]
    assert f", {backend}\n" in run_python(
        backend, "import scnn_launcher as s; sys.exit(s.main())", *options, "--out", tmp_path
    )
