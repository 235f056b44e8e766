"""`scnn export`: write a finished run's model, or any .keras file, as a SavedModel, ONNX or LiteRT file."""

import argparse
from pathlib import Path

import keras

from scnn.inference import Run, load_run
from scnn.inference.export import FORMATS, export_model
from scnn.training.model_loading import load_model
from scnn.training.run_directory import MODEL_FILE, RECORD_FILE

_INTERLEAVED = ", with real and imaginary parts interleaved"


def _is_standalone_model(path: Path) -> bool:
    belongs_to_run = path.name == MODEL_FILE and path.with_name(RECORD_FILE).exists()
    return path.suffix == ".keras" and not belongs_to_run


def _get_default_path(model_path: Path, format: str) -> Path:
    """Return the path beside `model_path`: "net.keras" gives "net.onnx", "net.tflite" or "net_saved_model"."""
    default_name = Path(FORMATS[format].default_name)
    if default_name.suffix:
        return model_path.with_suffix(default_name.suffix)
    return model_path.with_name(f"{model_path.stem}_{default_name}")


def _describe_inputs(run: Run) -> str:
    scale = run.spec.scaling.scale
    description = "as they are" if scale == 1 else f"divided by {scale:.9g}"
    return description + _INTERLEAVED if run.spec.is_complex else description


def _describe_outputs(run: Run) -> str:
    if run.spec.targets:
        return "values in the targets' units" + (_INTERLEAVED if run.spec.targets.complex else "")
    positions = ", at each position" if run.spec.label_map else ""
    return (
        f"logits of the {len(run.class_names)} classes listed in {RECORD_FILE}{positions}; "
        f"the probabilities are softmax(logits / {run.temperature:.6g})"
    )


def _print_summary(path: Path, model: keras.Model, length: int | None, inputs: str, outputs: str) -> None:
    shape = ", ".join(str(size or length or "any") for size in model.inputs[0].shape[1:])
    print(f"Wrote {path}, and checked its outputs against the model's")
    print(f"Input   {model.inputs[0].dtype} (batch, {shape}): the data's values {inputs}")
    print(f"Output  {outputs}")


def run_command(arguments: argparse.Namespace) -> int:
    if _is_standalone_model(arguments.run):
        model = load_model(arguments.run, compile=False)
        path = arguments.output_path or _get_default_path(arguments.run, arguments.format)
        export_model(model, arguments.format, path, length=arguments.length)
        _print_summary(path, model, arguments.length, "as the model takes them", "as the model returns it")
    else:
        run = load_run(arguments.run, compile=False)
        path = run.export(arguments.format, arguments.output_path, length=arguments.length)
        _print_summary(path, run.model, arguments.length, _describe_inputs(run), _describe_outputs(run))
    return 0
