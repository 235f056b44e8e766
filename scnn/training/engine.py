"""One run from start to finish: start or resume it, fit, test, and write its files."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from scnn import algebra as algebras
from scnn import backend, models
from scnn.data import Dataset
from scnn.errors import TrainingError
from scnn.training import baselines, checkpoint, data_adapters, evaluation, records, run_directory
from scnn.training.callbacks import AtomicCheckpoint, BestEpochKeeper, EpochRecorder, ModelViewInstaller, ProgressLogger
from scnn.training.class_weights import compute_class_weights
from scnn.training.config import Config, select_data
from scnn.training.model_factory import ModelFactory
from scnn.training.model_loading import load_model
from scnn.training.provenance import get_provenance
from scnn.training.records import Record
from scnn.training.segmentation.batches import TrainingCrops, ValidationCrops
from scnn.utils import files


class TrainingResult(NamedTuple):
    """A finished run's record, and its model in the saved form."""

    record: Record
    model: keras.Model


def run_training(
    config: Config,
    dataset: Dataset,
    directory: Path | None,
    *,
    family: models.Family | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    record_examples: bool = False,
) -> TrainingResult:
    """Train the run that `config` describes on the full `dataset`. See `execute_run` for the other arguments."""
    factory = ModelFactory(config, select_data(config, dataset), family)
    return execute_run(factory, directory, callbacks=callbacks, record_examples=record_examples)


def execute_run(
    factory: ModelFactory,
    directory: Path | None,
    *,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    record_examples: bool = False,
    verbose: bool = False,
) -> TrainingResult:
    """Train the remaining epochs of a run, if any.

    Args:
        factory: the run's config, data and models.
        directory: the run directory. With None, nothing is read or written.
        callbacks: additional Keras callbacks.
        record_examples: whether the record keeps the result of each test example.
        verbose: whether to print the progress.
    """
    with files.lock_directory(directory) if directory else nullcontext():
        stored = None
        if directory:
            stored = run_directory.load_matching_record(directory, factory.config, factory.dataset, factory.fingerprint)
            if stored and run_directory.is_finished(directory):
                return TrainingResult(stored, load_model(directory / run_directory.MODEL_FILE))
        if stored:
            factory = adapt_to_record(factory, stored)
        record = stored or records.create_record(factory.config, factory.dataset, factory.fingerprint)
        record["config"] = {**asdict(factory.config), **record["config"]}  # Older records lack the newer fields.

        with _report_memory_errors(), backend.assume_batch_size(factory.config.batch_size):
            model = factory.build_training_model()
            best_weights = checkpoint.restore_checkpoint(directory, model) if directory and stored else []
            _fit_model(model, factory, record, directory, best_weights, callbacks, verbose)
            if best_weights:
                model.set_weights(best_weights)
            saved_model = factory.build_saved_model(model)
            record = _add_results(record, factory, model, saved_model, record_examples)
        if directory:
            run_directory.save_family(directory, factory.family)
            _write_files(directory, record, saved_model, factory.dataset)
        return TrainingResult(record, saved_model)


def adapt_to_record(factory: ModelFactory, record: Record) -> ModelFactory:
    """Return a factory with the splits and the input unit on which the weights of `record` were trained."""
    dataset = factory.dataset.for_record(record).with_input_unit(records.get_spec(record).scaling.unit)
    return ModelFactory(factory.config, dataset, factory.family)


@contextmanager
def _report_memory_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if backend.is_out_of_memory_error(error):
            raise TrainingError("The device ran out of memory. Try a smaller `batch_size`.") from error
        raise


def _select_evaluation_batch_size(factory: ModelFactory) -> int:
    """Return one size for validation and testing, so that both use the same compiled function."""
    return max(factory.config.batch_size, evaluation.select_batch_size(factory.dataset.val))


def _fit_model(
    model: keras.Model,
    factory: ModelFactory,
    record: Record,
    directory: Path | None,
    best_weights: list[np.ndarray],
    user_callbacks: Sequence[keras.callbacks.Callback],
    verbose: bool,
) -> None:
    """Call `model.fit` for the epochs that the record's history lacks. It updates `record` and `best_weights`."""
    config, dataset = factory.config, factory.dataset
    if record.get("stopped_early"):
        return
    initial_epoch = len(record["history"])
    batches: TrainingCrops | data_adapters.TrainingBatches
    if dataset.spec.label_map:  # Its class weights are part of the crops' sample weights.
        batches, class_weights = TrainingCrops(config, dataset, initial_epoch), None
        validation_batches = ValidationCrops(dataset, config.batch_size)
    else:
        batches = data_adapters.TrainingBatches(config, dataset, initial_epoch)
        validation_batches = data_adapters.create_evaluation_batches(
            dataset, dataset.val, _select_evaluation_batch_size(factory)
        )
        class_weights = (
            dict(enumerate(compute_class_weights(config, dataset).tolist())) if config.class_weight else None
        )
    callbacks = [EpochRecorder(record), ModelViewInstaller(user_callbacks, factory), *user_callbacks]
    if config.early_stopping:
        callbacks.append(BestEpochKeeper(record, best_weights))
    if directory:
        callbacks.append(AtomicCheckpoint(directory, record, best_weights))
    with closing(ProgressLogger(record)) as progress:
        model.fit(
            backend.create_input_pipeline(batches),
            epochs=config.epochs,
            initial_epoch=initial_epoch,
            steps_per_epoch=batches.steps_per_epoch,
            validation_data=backend.create_input_pipeline(validation_batches),
            class_weight=class_weights,
            callbacks=[*callbacks, progress] if verbose else callbacks,
            shuffle=False,
            verbose=0,
        )


def _add_results(
    record: Record, factory: ModelFactory, model: keras.Model, saved_model: keras.Model, record_examples: bool
) -> Record:
    """Return `record` with the test results, the model's size and the provenance."""
    config, dataset, history = factory.config, factory.dataset, record["history"]
    entries, example_results = factory.task.evaluate_saved_model(saved_model, dataset)
    if dataset.spec.task == "classify":  # This loss includes the penalty and the label smoothing, as in the history.
        test_batches = data_adapters.create_evaluation_batches(
            dataset, dataset.test, _select_evaluation_batch_size(factory)
        )
        logs = model.evaluate(backend.create_input_pipeline(test_batches), verbose=0, return_dict=True)
        entries["test_loss"] = float(f"{logs['loss']:.6g}")
    if not np.isfinite(entries["test_loss"]):
        raise TrainingError("The model's outputs on the test split are NaN or infinite. Check that split for outliers.")
    if dataset.spec.layout == "signal":
        baseline = baselines.fit_linear_filter(dataset)
        entries["linear_baseline"] = baseline.to_dict() | {"test_nmse": baseline.evaluate(dataset.test)}
    if record_examples:
        entries["test_examples"] = {name: values.tolist() for name, values in example_results.items()}
    parameter_count = factory.parameter_count
    return {
        **{key: value for key, value in record.items() if key != "history"},
        **entries,
        "parameters": {"real": parameter_count, "numbers": parameter_count // algebras.get(config.algebra).parts},
        "timings": {"training_seconds": round(sum(logs["seconds"] for logs in history), 2)},
        **get_provenance(),
        "history": history,
    }


def _write_files(directory: Path, record: Record, model: keras.Model, dataset: Dataset) -> None:
    from scnn.training import filters, plots  # Importing matplotlib earlier would delay the first step.

    with files.write_atomically(directory / run_directory.MODEL_FILE) as temporary_path:
        model.save(temporary_path)
    plots.save_figure(plots.plot_curves(record), directory / run_directory.CURVES_FILE)
    if figure := filters.plot_first_kernel(model):
        plots.save_figure(figure, directory / run_directory.FILTERS_FILE)
    run_directory.save_data_references(directory, dataset)
    files.write_json(directory / run_directory.RECORD_FILE, record)  # Written last, since it marks the run as finished.
    (directory / checkpoint.CHECKPOINT_FILE).unlink()
