"""`Run`: a trained model together with its record."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from scnn.data import Dataset, Inputs
from scnn.data.migration import create_spec_from_format_2
from scnn.errors import ConfigError, DataError, RunError
from scnn.inference import holdout, phase_rotation, prediction, reports, segmentation
from scnn.inference.export import export_model, get_export_format
from scnn.training import records, run_directory
from scnn.training.model_loading import load_model
from scnn.training.records import Record

type PathLike = str | os.PathLike[str]


def _to_path(path: PathLike) -> Path:
    return Path(path).expanduser()


def _to_paths(x: Any) -> list[Path] | None:
    """Return `x` as a list of paths, or None if it is neither a path nor a list or tuple of paths."""
    items = x if isinstance(x, list | tuple) else [x]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return [_to_path(item) for item in items]
    return None


def _warn_caller(notes: Sequence[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)


class Run:
    """A trained model, with the record that says how its data is read. `train_model` and `load_run` return one.

    Args:
        model: the saved form of the model, which takes the data in its own units.
        record: the content of `run.json`.
        directory: the run directory, if the run has one.
        dataset: the data set with the splits that the run used, if it is in memory.

    Attributes:
        spec: the `DataSpec` that training inferred. `predict` and `evaluate` read all data through it.
    """

    def __init__(
        self, model: keras.Model, record: Record, *, directory: Path | None = None, dataset: Dataset | None = None
    ) -> None:
        self.model = model
        self.record = record
        self.directory = directory
        self.spec = records.get_spec(record)
        self._dataset = dataset

    def __repr__(self) -> str:
        config = self.record["config"]
        metric = records.format_metric(*records.get_test_metric(self.record))
        location = f", in {self.directory}" if self.directory else ""
        return (
            f"<Run {config['algebra']}/{config['arch']} on {config['dataset']}: "
            f"{self.record['parameters']['real']:,} real parameters, test {metric}{location}>"
        )

    @property
    def class_names(self) -> list[str]:
        """The class of each column of `predict`'s result. The list is empty for a regression."""
        return list(self.spec.class_names)

    @property
    def temperature(self) -> float:
        """The divisor of the logits that calibrates the probabilities. It is 1 in runs of versions up to 0.3.2."""
        return float(self.record.get("temperature", 1.0))

    def iterate_predictions(self, inputs: Inputs) -> Iterator[prediction.Batch]:
        """Yield `(predictions, indices)` in batches, for a result of `spec.prepare_inputs` or `spec.read_inputs`."""
        return prediction.iterate_predictions(self.model, self.spec, inputs, self.temperature)

    def predict(self, x: ArrayLike | PathLike | Sequence[PathLike], *, probabilities: bool = False) -> np.ndarray:
        """Return class probabilities, label maps or values. Any change made to the inputs is reported as a warning.

        Args:
            x: an array in the layout and units of the training inputs, or one or more files or directories.
            probabilities: in segmentation, whether to return `(..., classes)` probabilities instead of labels.

        Returns:
            Probabilities of shape `(examples, classes)`, in the order of `class_names`. For a regression, values in the
            units, layout and dtype of the training targets. Integer targets give float32. In segmentation, the label
            of each position of `x`, in the values and dtype of the training labels.

        Raises:
            DataError: if `x` does not match the training data.
        """
        if probabilities and self.spec.targets:
            raise ConfigError("Expected `probabilities=False`, since the task is regression. Received: True")
        paths = _to_paths(x)
        batches = []
        for inputs in self.spec.read_inputs(paths) if paths else [self.spec.prepare_inputs(x)]:
            _warn_caller(inputs.notes)
            if self.spec.label_map:
                temperature = self.temperature if probabilities else None
                batches.append(segmentation.predict_maps(self.model, self.spec, inputs, temperature))
            else:
                batches += [batch for batch, _ in self.iterate_predictions(inputs)]
        if self.spec.label_map:
            return segmentation.join_maps(batches, len(self.spec.input_shape) - 1 + probabilities)
        predictions = prediction.concatenate_predictions(batches)
        targets = self.spec.targets
        if targets is None:
            return predictions
        is_csv_column = any(self.spec.file_spec.target_columns)  # The format adds the channel axis, not the user.
        if targets.channels == 1 and targets.has_channel_axis and not is_csv_column:
            predictions = predictions[..., None]
        dtype = np.dtype(targets.dtype)
        return predictions.astype(dtype, copy=False) if dtype.kind == predictions.dtype.kind else predictions

    def evaluate(
        self,
        x: ArrayLike | PathLike | Dataset | None = None,
        y: ArrayLike | None = None,
        *,
        data_dir: PathLike | None = None,
    ) -> dict[str, float]:
        """Return `{"test_error": percent}` for a classifier, or `{"test_nmse": decibels}` for a regression.

        Segmentation adds `test_overall_accuracy` and `test_mean_class_accuracy` in percent, and `test_kappa`.
        Examples that trained or validated the model are excluded, with a warning that gives their number.

        Args:
            x: an array of inputs, or the path of labeled data. Of data with splits, the test split is used. The default
                is the run's own test split, which passing the run's `Dataset` also selects.
            y: the targets, if `x` is an array. Classes are given as in training, not as indices into `class_names`.
            data_dir: the directory of the named data sets, if it has changed since training.
        """
        report = self.create_report(x, y, data_dir=data_dir)
        _warn_caller(report.data.notes)
        return report.scores if isinstance(report, segmentation.SegmentationReport) else dict([report.metric])

    def create_report(
        self,
        x: ArrayLike | PathLike | Dataset | None = None,
        y: ArrayLike | None = None,
        *,
        data_dir: PathLike | None = None,
    ) -> reports.Report:
        """Evaluate as `evaluate` does, and return the details too: the confusion matrix, or outputs and targets."""
        data = self._select_evaluation_data(x, y, _to_path(data_dir) if data_dir else None)
        return self._evaluate_model(self.model, data)

    def evaluate_phase_rotations(self, report: reports.Report | None = None) -> list[phase_rotation.PhaseRotation]:
        """Evaluate with all inputs rotated by 45, 90 and 180 degrees. Complex targets rotate with them.

        Args:
            report: a result of `create_report`, whose data is used. The default is the run's own test split.

        Returns:
            For each rotation, a named tuple of its `degrees`, the `metric`, and the `change` of the predictions: the
            percentage of predicted classes that change, or the NMSE in dB between the two sets of outputs.
        """
        if not self.spec.is_complex:
            raise ConfigError("Expected a run on complex inputs, since real inputs have no phase to rotate.")
        report = report or self.create_report()
        create_report = partial(self._evaluate_model, data=report.data)
        return phase_rotation.evaluate_phase_rotations(self.model, self.spec, report, create_report)

    def _evaluate_model(self, model: keras.Model, data: holdout.EvaluationData) -> reports.Report:
        if self.spec.label_map:
            return segmentation.evaluate_segmentation(model, self.spec, data)
        if self.spec.targets is None:
            return reports.evaluate_classifier(model, self.spec, data)
        return reports.evaluate_regressor(model, self.spec, data, self.record.get("linear_baseline"))

    def export(self, format: str, output_path: PathLike | None = None, *, length: int | None = None) -> Path:
        """Write the model in a format that runs without scnn, verify it in that format's runtime, and return its path.

        The exported model takes packed float32 inputs, divided by `spec.scaling.scale`. It returns logits, or packed
        values in the targets' units.

        Args:
            format: "savedmodel", "onnx" or "litert".
            output_path: a path that does not exist yet. The default is in the run directory.
            length: the input length to fix, if the model takes any length.
        """
        if output_path is None:
            if self.directory is None:
                raise ConfigError("This run has no directory to export into. Pass `output_path`.")
            output_path = self.directory / get_export_format(format).default_name
        path = _to_path(output_path)
        scaling = self.spec.scaling
        export_model(self.model, format, path, length=length, input_magnitude=scaling.unit / scaling.scale)
        return path

    def _select_evaluation_data(self, x: Any, y: Any, data_dir: Path | None) -> holdout.EvaluationData:
        if isinstance(x, Dataset) and y is None:
            return holdout.select_test_split(self.spec, holdout.restore_run_splits(self.record, x))
        path = _to_path(x) if isinstance(x, str | os.PathLike) else None
        is_array = x is not None and path is None
        if is_array != (y is not None):
            raise ConfigError(
                "Expected two arrays `x` and `y`, or one path, or no data. "
                f"Received: x of type {type(x).__name__} and y of type {type(y).__name__}"
            )
        dataset: Dataset | None
        if x is None:
            dataset = self._dataset or holdout.load_run_dataset(self.record, self.directory, None, data_dir)
            return holdout.select_test_split(self.spec, dataset)
        if path is None:
            inputs = self.spec.prepare_labeled(x, y)
        elif self.spec.is_legacy and (dataset := self._try_load_dataset(path, data_dir)):
            return holdout.select_test_split(self.spec, dataset)
        else:
            try:
                inputs = self.spec.read_labeled(path)
            except DataError:  # The run's own data may have training and validation splits, but no test split.
                if dataset := self._try_load_dataset(path, data_dir):
                    return holdout.select_test_split(self.spec, dataset)
                raise
        if self.spec.label_map:
            return segmentation.drop_seen_positions(self.spec, inputs, self._get_example_hashes(data_dir))
        return holdout.drop_seen_examples(inputs, self._get_example_hashes(data_dir))

    def _try_load_dataset(self, path: Path | None, data_dir: Path | None) -> Dataset | None:
        """Return the run's own data set, if it is at `path` or, without `path`, at its original location."""
        with suppress(DataError):
            return holdout.load_run_dataset(self.record, self.directory, path, data_dir)
        return None

    def _get_example_hashes(self, data_dir: Path | None) -> dict[str, np.ndarray] | None:
        """Return the stored hashes. Without them, compute them from the run's data set if that is available."""
        hashes = run_directory.load_example_hashes(self.directory) if self.directory else None
        if hashes is not None:
            return hashes
        dataset = self._dataset or self._try_load_dataset(None, data_dir)
        return dataset.compute_example_hashes() if dataset else None


def resolve_finished_directory(path: Path) -> Path:
    """Return the directory of the finished run at `path`, which may also be its model file or its record."""
    directory = path.parent if path.name in (run_directory.MODEL_FILE, run_directory.RECORD_FILE) else path
    if not run_directory.is_finished(directory):
        raise RunError(f"{directory} is not the directory of a finished run: it has no {run_directory.RECORD_FILE}.")
    return directory


def load_run(path: PathLike, *, compile: bool = True, custom_objects: Mapping[str, Any] | None = None) -> Run:
    """Load a finished run. The model is loaded in Keras's safe mode, and nothing is unpickled.

    Args:
        path: the run directory, or the `model.keras` or `run.json` in it.
        compile: whether to restore the model's optimizer, loss and metrics, which only `run.model.fit` and
            `run.model.evaluate` need.
        custom_objects: the model's unregistered classes and functions, as for `keras.saving.load_model`.

    Raises:
        RunError: if the run is missing, unfinished or corrupt.
    """
    directory = resolve_finished_directory(_to_path(path))
    record = records.read_record(directory / run_directory.RECORD_FILE)
    spec = records.get_spec(record)
    if spec.is_legacy and spec.input_axes.example_axis is None:  # Before format 3, only the source file had this axis.
        example_axis = run_directory.load_source(directory, record).examples
        record["data"]["spec"] = create_spec_from_format_2(record, example_axis)
    model = load_model(directory / run_directory.MODEL_FILE, compile=compile, custom_objects=custom_objects)
    return Run(model, record, directory=directory)
