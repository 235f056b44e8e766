"""An epoch of `scnn.train_model` beside an epoch of `model.fit`, with the same network and data.

Both include validation. The inputs are random: a table of 16 columns, or images with the shape of CIFAR-10's.
"""

import statistics
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

import scnn
from benchmarks.options import Options
from benchmarks.tables import Row, print_table

ALGEBRA = "split"
ROUNDS = 3

type Arrays = tuple[np.ndarray, np.ndarray]


class Case(NamedTuple):
    arch: str
    shape: tuple[int, ...]
    example_count: int
    batch_size: int
    epochs: int


CASES = (
    Case("mlp", (16,), 1_000, 32, 21),
    Case("mlp", (16,), 100_000, 200, 5),
    Case("baseline", (32, 32, 3), 2_050, 200, 9),
    Case("baseline", (32, 32, 3), 30_050, 200, 4),
)


class EpochTimer(keras.callbacks.Callback):
    """Records the time from the end of one epoch to the end of the next, which excludes compilation."""

    def __init__(self) -> None:
        super().__init__()
        self._end_times: list[float] = []

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end_times.append(time.perf_counter())

    @property
    def epoch_seconds(self) -> list[float]:
        return np.diff(self._end_times).tolist()


def _generate_examples(case: Case, example_count: int, rng: np.random.Generator) -> Arrays:
    return rng.integers(256, size=(example_count, *case.shape), dtype="uint8"), np.arange(example_count) % 10


def _time_train_model(case: Case, dataset: scnn.Dataset) -> list[float]:
    # The paper's recipe has no augmentation or schedule, so it does the same work as `fit`.
    timer = EpochTimer()
    options: dict[str, Any] = {"epochs": case.epochs, "batch_size": case.batch_size, "callbacks": [timer]}
    scnn.train_model(dataset, algebra=ALGEBRA, arch=case.arch, recipe="paper", verbose=False, **options)
    return timer.epoch_seconds


def _time_fit(case: Case, training_data: Arrays, validation_data: Arrays) -> list[float]:
    def scale_inputs(x: np.ndarray, y: np.ndarray) -> Arrays:
        return x.astype("float32") / 255, y

    model = scnn.models.mlp(ALGEBRA, case.shape, 10) if case.arch == "mlp" else scnn.lenet(ALGEBRA, case.arch)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    timer = EpochTimer()
    model.fit(
        *scale_inputs(*training_data),
        batch_size=case.batch_size,
        epochs=case.epochs,
        validation_data=scale_inputs(*validation_data),
        callbacks=[timer],
        verbose=0,
    )
    return timer.epoch_seconds


def _generate_rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for case in CASES:
        training_data = _generate_examples(case, case.example_count, rng)
        validation_data = _generate_examples(case, case.example_count // 10, rng)
        test_data = _generate_examples(case, case.batch_size, rng)
        dataset = scnn.Dataset.from_arrays(*training_data, validation_data=validation_data, test_data=test_data)

        train_model_seconds, fit_seconds = [], []
        for _ in range(ROUNDS):
            train_model_seconds += _time_train_model(case, dataset)
            fit_seconds += _time_fit(case, training_data, validation_data)
        train_model_median, fit_median = statistics.median(train_model_seconds), statistics.median(fit_seconds)
        yield {
            "network": case.arch,
            "training examples": case.example_count,
            "batch": case.batch_size,
            "train_model": 1e3 * train_model_median,
            "fit": 1e3 * fit_median,
            "train_model / fit": train_model_median / fit_median,
        }


def benchmark_train_model(options: Options) -> None:
    print_table("One epoch of a split-complex network, with validation (ms)", _generate_rows())
