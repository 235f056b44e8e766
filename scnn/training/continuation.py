"""Continuing a finished run for more epochs, as a new run that starts from a checkpoint."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import keras

from scnn.training import checkpoint, records, run_directory, validation
from scnn.training.callback_settings import get_callback_settings
from scnn.training.config import Config
from scnn.training.model_factory import ModelFactory
from scnn.training.records import Record
from scnn.utils import files

_RESTART_FACTOR = 0.25
"""A finished cosine schedule restarts at this fraction of its previous peak."""


def extend_config(
    parent_record: Record, epochs: int, learning_rate: complex | None, callbacks: Sequence[keras.callbacks.Callback]
) -> Config:
    """Return the config that trains `epochs` more. Whitening is off, since the saved kernel is not preconditioned."""
    parent, trained_epochs = records.get_config(parent_record), len(parent_record["history"])
    if learning_rate is None:
        learning_rate = parent.learning_rate * (1 if parent.schedule == "constant" else _RESTART_FACTOR)
    learning_rate = validation.standardize_learning_rate(learning_rate)
    callback_settings = get_callback_settings(callbacks)
    config = replace(
        parent,
        callbacks=callback_settings["callbacks"],
        schedule="constant" if callback_settings["schedule"] else parent.schedule,
        lr=learning_rate.real,
        lr_imag=learning_rate.imag + 0.0,
        whiten=False,
        parent=parent.get_run_name(),
        after=trained_epochs,
        epochs=trained_epochs + validation.standardize_integer(epochs, "epochs"),
    )
    validation.validate_config(config)
    return config


def write_initial_checkpoint(
    factory: ModelFactory, parent_directory: Path, parent_record: Record, directory: Path
) -> None:
    """Store the parent's weights as the checkpoint of the new run, unless `directory` already holds that run."""
    config, dataset = factory.config, factory.dataset
    with files.lock_directory(directory):
        if run_directory.load_matching_record(directory, config, dataset, factory.fingerprint):
            return
        model = factory.build_training_model()
        parent_model = keras.saving.load_model(parent_directory / run_directory.MODEL_FILE)
        model.set_weights(parent_model.get_weights())
        if config.schedule == "constant":  # After a cosine schedule, the saved optimizer is in its initial state.
            model.optimizer.set_weights([variable.numpy() for variable in parent_model.optimizer.variables])
            model.optimizer.learning_rate = abs(config.learning_rate)
        record = records.create_record(config, dataset, factory.fingerprint) | {"history": parent_record["history"]}
        checkpoint.save_checkpoint(directory, model, record)
