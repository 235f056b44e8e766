"""`scnn export` and `Run.export`."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest
from filelock import FileLock

import scnn
from scnn.errors import ConfigError, OutputError
from scnn.inference import export
from tests.backend import assert_close, tensorflow_only

pytestmark = tensorflow_only

RUNTIMES = {
    "savedmodel": "import tensorflow as tf; loaded = tf.saved_model.load('exported'); serve = loaded.serve",
    "onnx": """import onnxruntime
session = onnxruntime.InferenceSession('exported')
serve = lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]""",
    "litert": """from ai_edge_litert.interpreter import Interpreter
runner = Interpreter('exported').get_signature_runner()
serve = lambda x: next(iter(runner(**dict.fromkeys(runner.get_input_details(), x)).values()))""",
}


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


@pytest.mark.parametrize("format", RUNTIMES)
def test_exports_run_without_scnn(format, run_directory, digit_arrays, tmp_path, run_cli):
    arguments = "export", run_directory, "--format", format, "--out", tmp_path / "exported"
    status, output = run_cli(*arguments)
    assert status == 0 and "(batch, 28, 28, 1): the data's values as they are" in output
    assert "exists" in run_cli(*arguments)[1] and list_names(tmp_path) == ["exported"]
    np.save(tmp_path / "x.npy", x := (digit_arrays["x_test"] / 255).astype("float32"))
    script = f"""import sys, numpy as np
sys.modules['scnn'] = None
{RUNTIMES[format]}
x = np.load('x.npy')
np.save('y.npy', np.concatenate([serve(x[:1]), serve(x[1:])]))"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert_close(keras.saving.load_model(run_directory / "model.keras")(x), np.load(tmp_path / "y.npy"))


@pytest.fixture
def mock_converter(monkeypatch, tmp_path_factory):
    """Return a function that replaces the LiteRT converter and runtime. The runtime applies `serve` to its inputs."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temporary")))

    def install_mocks(serve, convert=lambda path: path.write_text("converted")):
        monkeypatch.setattr(keras.Model, "export", lambda model, path, **options: convert(Path(path)))
        monkeypatch.setitem(export.FORMATS, "litert", export.FORMATS["litert"]._replace(load=lambda path: serve))

    return install_mocks


@pytest.fixture
def identity_model():
    return keras.Sequential([keras.Input((3,)), keras.layers.Identity()])


@pytest.mark.parametrize(
    "corrupt", [lambda y: y + 0.1, lambda y: y * np.nan, lambda y: y.missing], ids=["offset", "NaN", "crash"]
)
def test_a_file_that_disagrees_with_the_model_is_not_kept(corrupt, run_directory, tmp_path, run_cli, mock_converter):
    model = keras.saving.load_model(run_directory / "model.keras")
    mock_converter(lambda x: corrupt(np.asarray(model(x))))
    status, output = run_cli("export", run_directory, "--format", "litert", "--out", tmp_path / "exported")
    assert status == 1 and "not kept" in output and "another --format" in output
    assert not list_names(tmp_path) and not list_names(tempfile.gettempdir())


def test_the_reference_is_computed_without_tensor_float_32(tmp_path, mock_converter, request):
    import tensorflow as tf

    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    request.addfinalizer(lambda: tf.config.experimental.enable_tensor_float_32_execution(was_enabled))
    tf.config.experimental.enable_tensor_float_32_execution(True)

    class EmulatedMatmul(keras.Layer):
        def call(self, x):
            return x * 1.01 if tf.config.experimental.tensor_float_32_execution_enabled() else x

    model = keras.Sequential([keras.Input((3,)), EmulatedMatmul()])
    ones = np.ones((16, 3), "float32")
    assert_close(model.predict_on_batch(ones), 1.01 * ones)  # This also caches a function with the lower precision.
    mock_converter(lambda x: x)
    export.export_model(model, "litert", tmp_path / "exported")
    assert (tmp_path / "exported").exists() and tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_storage_error_is_reported_as_the_cause(code, identity_model, tmp_path, mock_converter, monkeypatch):
    def raise_converter_error(path):
        raise RuntimeError(f"Graph execution error:\n{path}; {os.strerror(code)} [Op:SaveV2]")

    def raise_os_error(source, destination):
        destination.write_text("conv")
        raise OSError(code, os.strerror(code))

    mock_converter(lambda x: x, raise_converter_error)
    with pytest.raises(OutputError, match=f"Cannot write .*{os.strerror(code)}.*TMPDIR"):
        export.export_model(identity_model, "litert", tmp_path / "exported")
    mock_converter(lambda x: x)
    monkeypatch.setattr(shutil, "move", raise_os_error)
    with pytest.raises(OutputError, match=f"Cannot write .*exported: {os.strerror(code)}"):
        export.export_model(identity_model, "litert", tmp_path / "exported")
    assert not list_names(tmp_path) and not list_names(tempfile.gettempdir())


def test_only_the_remains_of_killed_exports_are_removed(identity_model, tmp_path, mock_converter):
    contents = {".export-killed00": "model.onnx", ".export-running0": "model.onnx", ".export-my_notes": "notes.txt"}
    for name, file_name in contents.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / file_name).touch()

    def convert_elsewhere(path):
        assert not path.is_relative_to(tmp_path)  # A process that is killed now leaves nothing beside the output.
        path.touch()

    mock_converter(lambda x: x, convert_elsewhere)
    with FileLock(tmp_path / ".export-running0/.lock"):
        export.export_model(identity_model, "litert", tmp_path / "exported")
    assert list_names(tmp_path) == [".export-my_notes", ".export-running0", "exported"]


def test_run_export_checks_its_arguments_and_defaults_to_the_run_directory(run_directory, tmp_path, mock_converter):
    run = scnn.load_run(shutil.copytree(run_directory, tmp_path / "run"))
    mock_converter(run.model)
    with pytest.raises(ConfigError, match="savedmodel, onnx, litert"):
        run.export("tflite")
    with pytest.raises(ConfigError, match="any length"):
        run.export("litert", length=8)
    assert run.export("litert") == tmp_path / "run/model.tflite" and (tmp_path / "run/model.tflite").exists()


def test_a_users_model_with_one_logit_exports_to_litert(tmp_path):
    source = keras.Sequential([keras.Input((4, 1)), keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")])
    blueprint = scnn.models.Blueprint(scnn.algebra.REAL, (4, 1), 2, activation="crelu")
    export.export_model(scnn.models.resolve_family(source).build(blueprint, []), "litert", tmp_path / "model.tflite")
    assert list_names(tmp_path) == ["model.tflite"]
