"""The Keras callbacks that turn `model.fit` into a resumable, recorded run."""

import math
import sys
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm import tqdm

from scnn.errors import DivergenceError
from scnn.training import checkpoint, records
from scnn.training.model_factory import ModelFactory
from scnn.training.records import EpochLogs, Record

_RECORDED_LOGS = ("loss", "accuracy", "nmse", "val_loss", "val_accuracy", "val_nmse")
_MIN_EPOCHS_WITHOUT_IMPROVEMENT = 10
_MAX_UNTHROTTLED_EPOCHS = 50
_MIN_CHECKPOINT_INTERVAL_SECONDS = 2


class EpochRecorder(keras.callbacks.Callback):
    """Appends each epoch's metrics to the record's history, and detects divergence. It must be the first callback."""

    async_safe = True

    def __init__(self, record: Record) -> None:
        super().__init__()
        self._record = record

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        self._training_model = model  # On JAX, the `model` property would copy all variables between steps.

    def on_epoch_begin(self, epoch: int, logs: EpochLogs | None = None) -> None:
        self._start_time = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: EpochLogs) -> None:
        if not math.isfinite(logs["loss"]):
            self._training_model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: EpochLogs) -> None:
        if "mse" in logs:  # Regression minimizes the logarithm of the error. Later callbacks see the error itself.
            logs["loss"], logs["val_loss"] = logs.pop("mse"), logs.pop("val_mse")
        metrics = {name: float(f"{logs[name]:.6g}") for name in _RECORDED_LOGS if name in logs}
        if not all(map(math.isfinite, metrics.values())):
            raise DivergenceError(
                f"Training diverged in epoch {epoch + 1}: the loss is NaN or infinite. Try a smaller `learning_rate`."
            )
        seconds = round(time.perf_counter() - self._start_time, 3)
        self._record["history"].append({"epoch": epoch + 1, **metrics, "seconds": seconds})


class BestEpochKeeper(keras.callbacks.Callback):
    """Stops a run that no longer improves on validation data, and restores the weights of its best epoch.

    Unlike `keras.callbacks.EarlyStopping`, it keeps its state in the record and the checkpoint, so it resumes exactly.
    It waits for half of the epochs, and at least 10, because a cosine schedule gains most in its second half.
    """

    def __init__(self, record: Record, best_weights: list[np.ndarray]) -> None:
        super().__init__()
        self._record, self._config, self.best_weights = record, records.get_config(record), best_weights

    def on_epoch_end(self, epoch: int, logs: EpochLogs | None = None) -> None:
        best_epoch = self._record["best_epoch"] = records.find_best_epoch(self._record["history"], self._config.after)
        if best_epoch == epoch + 1:
            self.best_weights[:] = self.model.get_weights()
        elif epoch + 1 - best_epoch >= max(
            _MIN_EPOCHS_WITHOUT_IMPROVEMENT, (self._config.epochs - self._config.after) // 2
        ):
            self.model.stop_training = True


class AtomicCheckpoint(keras.callbacks.Callback):
    """Writes the checkpoint after each epoch. It must follow every callback that can stop training.

    A small data set trains for hundreds of epochs that are as short as a write. Such a run writes every few seconds.
    """

    def __init__(self, directory: Path, record: Record, best_weights: Sequence[np.ndarray]) -> None:
        super().__init__()
        self._directory, self._record, self._best_weights = directory, record, best_weights
        self._next_write_time = -math.inf

    def on_epoch_end(self, epoch: int, logs: EpochLogs | None = None) -> None:
        if self.model.stop_training:
            self._record["stopped_early"] = True
        is_last_epoch = self.model.stop_training or epoch + 1 == self.params["epochs"]
        if is_last_epoch or time.monotonic() >= self._next_write_time:
            checkpoint.save_checkpoint(self._directory, self.model, self._record, self._best_weights)
            if self.params["epochs"] > _MAX_UNTHROTTLED_EPOCHS:
                self._next_write_time = time.monotonic() + _MIN_CHECKPOINT_INTERVAL_SECONDS


class ProgressLogger(keras.callbacks.Callback):
    """Prints one line per epoch, and on a terminal also a progress bar."""

    async_safe = True

    def __init__(self, record: Record) -> None:
        super().__init__()
        self._history = record["history"]
        self._bar = tqdm(disable=True)

    def on_train_begin(self, logs: EpochLogs | None = None) -> None:
        if self._history:
            print(f"Resuming after epoch {len(self._history)}.")
        print("Compiling the model...", flush=True)
        self._bar = tqdm(
            total=self.params["epochs"] * self.params["steps"],
            initial=len(self._history) * self.params["steps"],
            unit="step",
            smoothing=0.05,
            leave=False,
            file=sys.stdout,
            disable=None,
        )

    def on_train_batch_end(self, batch: int, logs: EpochLogs | None = None) -> None:
        self._bar.update()

    def on_epoch_end(self, epoch: int, logs: EpochLogs | None = None) -> None:
        entry, epoch_count = self._history[-1], str(self.params["epochs"])
        if "nmse" in entry:
            scores = f"NMSE {entry['nmse']:.2f} dB  validation {entry['val_nmse']:.2f} dB"
        else:
            scores = f"accuracy {entry['accuracy']:.2%}  validation {entry['val_accuracy']:.2%}"
        progress = f"{epoch + 1:>{len(epoch_count)}}/{epoch_count}"
        self._bar.write(f"Epoch {progress}  loss {entry['loss']:.4g}  {scores}  {entry['seconds']:.1f} s")
        sys.stdout.flush()

    def close(self) -> None:
        self._bar.close()


class _ModelView:
    """The model as a user's callback sees it.

    The training model takes rescaled inputs and may be preconditioned. So the methods that save or run a model go to
    an up-to-date copy of the saved form. Everything else, such as `stop_training` and `optimizer`, goes to the
    training model.
    """

    _SAVED_MODEL_METHODS = frozenset(
        {"save", "save_weights", "export", "to_json", "predict", "predict_on_batch", "evaluate", "test_on_batch"}
    )

    def __init__(self, training_model: keras.Model, factory: ModelFactory) -> None:
        vars(self).update(_training_model=training_model, _factory=factory)

    @cached_property
    def _saved_model(self) -> keras.Model:
        return self._factory.build_saved_model(self._training_model)

    def _get_updated_model(self) -> keras.Model:
        self._factory.copy_weights(self._training_model, self._saved_model)
        return self._saved_model

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._get_updated_model()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._get_updated_model() if name in self._SAVED_MODEL_METHODS else self._training_model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._training_model, name, value)


class ModelViewInstaller(keras.callbacks.Callback):
    """Gives a user's callbacks a `_ModelView` in place of the training model. It must precede them."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback], factory: ModelFactory) -> None:
        super().__init__()
        self._callbacks, self._factory = callbacks, factory

    def on_train_begin(self, logs: EpochLogs | None = None) -> None:
        view = _ModelView(self.model, self._factory)
        for callback in self._callbacks:
            if not isinstance(callback, keras.callbacks.BackupAndRestore):  # It stores the training state itself.
                callback.set_model(view)
