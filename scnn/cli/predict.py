"""`scnn predict`: print or write the classes or values of new inputs."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from scnn.cli.notes import print_notes
from scnn.data import Inputs
from scnn.errors import ConfigError
from scnn.inference import Run, load_run, segmentation, writers
from scnn.inference.prediction import concatenate_predictions
from scnn.utils.text import escape_unprintable


def _iterate_batches(run: Run, paths: Sequence[Path]) -> Iterator[tuple[Inputs, np.ndarray, np.ndarray]]:
    for inputs in run.spec.read_inputs(paths):
        print_notes(inputs.notes)
        for predictions, indices in run.iterate_predictions(inputs):
            yield inputs, predictions, indices


def _format_classes(probabilities: np.ndarray, class_names: Sequence[str]) -> list[str]:
    pairs = zip(probabilities.argmax(axis=-1).tolist(), probabilities.max(axis=-1).tolist(), strict=True)
    return [f"{class_names[index]}\t{probability:.4f}" for index, probability in pairs]


def _format_values(values: np.ndarray) -> list[str]:
    return ["\t".join([f"{value:.7g}" for value in row]) for row in values.reshape(len(values), -1).tolist()]


def _print_predictions(run: Run, paths: Sequence[Path]) -> None:
    class_names = [escape_unprintable(name) for name in run.class_names]
    for inputs, predictions, indices in _iterate_batches(run, paths):
        results = _format_classes(predictions, class_names) if class_names else _format_values(predictions)
        names = (escape_unprintable(inputs.get_name(index)) for index in indices.tolist())
        print("\n".join([f"{name}\t{result}" for name, result in zip(names, results, strict=True)]))


def _write_predictions(run: Run, paths: Sequence[Path], output_path: Path) -> None:
    if run.class_names:
        raise ConfigError("--out is for regression. This run's classes are printed: redirect them to a file.")
    writers.check_output_path(output_path)
    values = concatenate_predictions(predictions for _, predictions, _ in _iterate_batches(run, paths))
    writers.write_values(output_path, values)
    print(f"Wrote {output_path}: outputs of shape {values.shape}")


def _write_label_maps(run: Run, paths: Sequence[Path], output_path: Path | None) -> None:
    if output_path is None:
        raise ConfigError("This run predicts label maps. Pass --out FILE, such as --out labels.npy.")
    writers.check_output_path(output_path, writers.LABEL_MAP_WRITERS)
    maps = []
    for inputs in run.spec.read_inputs(paths):
        print_notes(inputs.notes)
        maps.append(segmentation.predict_maps(run.model, run.spec, inputs))
    labels = segmentation.join_maps(maps, len(run.spec.input_shape) - 1)
    writers.write_values(output_path, labels, writers.LABEL_MAP_WRITERS)
    print(f"Wrote {output_path}: labels of shape {labels.shape}")


def run_command(arguments: argparse.Namespace) -> int:
    run = load_run(arguments.run, compile=False)
    if run.spec.label_map:
        _write_label_maps(run, arguments.paths, arguments.output_path)
    elif arguments.output_path:
        _write_predictions(run, arguments.paths, arguments.output_path)
    else:
        _print_predictions(run, arguments.paths)
    return 0
