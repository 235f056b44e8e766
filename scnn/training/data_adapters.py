"""The splits of a data set as `keras.utils.PyDataset`s, which `model.fit` reads on every backend."""

from functools import lru_cache

import keras
import numpy as np

from scnn.data import Dataset, Split, batching
from scnn.data.phase import rotate_phase
from scnn.data.preprocessing import to_model_inputs
from scnn.training.config import Config
from scnn.training.tasks import Task, create_task


class TrainingBatches(keras.utils.PyDataset):
    """The shuffled, augmented batches of all epochs from `initial_epoch` on, as one infinite sequence.

    An epoch depends only on its number and the seed, so resuming is exact. With a finite `PyDataset`, Keras would
    rebuild its input pipeline twice per epoch, and could not prefetch across epochs.
    """

    num_batches = None

    def __init__(self, config: Config, dataset: Dataset, initial_epoch: int = 0) -> None:
        super().__init__()
        self._config, self._task, self._unit = config, create_task(dataset), dataset.spec.scaling.unit
        self._split, self._initial_epoch = batching.get_training_examples(dataset), initial_epoch
        self._has_complex_targets = self._task.output_type == "complex"
        self._get_epoch_plan = lru_cache(maxsize=1)(self._plan_epoch)
        self.steps_per_epoch = batching.count_batches(self._split, config.batch_size)

    def _plan_epoch(self, epoch: int) -> list[batching.TrainingBatch]:
        config = self._config
        rng = np.random.default_rng([config.seed, epoch + 1])
        return batching.plan_epoch(
            self._split,
            config.batch_size,
            rng,
            config.shift,
            config.flip,
            rotate=config.augment == "phase",
            fill_last_batch=config.fill_last_batch,
        )

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        epoch_offset, step = divmod(index, self.steps_per_epoch)
        batch = self._get_epoch_plan(self._initial_epoch + epoch_offset)[step]
        x, y = batching.load_training_batch(self._split, batch, self._config.shift)
        x, y = to_model_inputs(x, self._unit, self._split.clip_limit), self._task.encode_targets(y)
        if batch.angles is None:
            return x, y
        return rotate_phase(x, batch.angles), rotate_phase(y, batch.angles) if self._has_complex_targets else y


class _OrderedBatches(keras.utils.PyDataset):
    """The examples of a split, in order."""

    def __init__(self, split: Split, unit: float, task: Task, batch_size: int) -> None:
        super().__init__()
        self._split, self._unit, self._task = split, unit, task
        self._batches = batching.split_indices(split.indices, batch_size)

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        split, indices = self._split, self._batches[index]
        return to_model_inputs(split.x[indices], self._unit, split.clip_limit), self._task.encode_targets(
            split.y[indices]
        )


class _TimeSeriesSegments(keras.utils.PyDataset):
    """A time series, one segment per batch, with sample weights that mask the context around each segment."""

    def __init__(self, split: Split, unit: float, task: Task) -> None:
        super().__init__()
        self._split, self._unit, self._task = split, unit, task
        # Keras infers the input signature from the first two batches. If any lengths differ, these two must.
        segments = sorted(batching.plan_segments(split), key=lambda segment: segment.read.stop - segment.read.start)
        self._segments = [segments[-1], *segments[:-1]]

    def __len__(self) -> int:
        return len(self._segments)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        split, segment = self._split, self._segments[index]
        x = to_model_inputs(split.x[segment.read], self._unit, split.clip_limit)
        mask = np.zeros(len(x), np.float32)
        mask[segment.scored_within_read] = 1
        return x[None], self._task.encode_targets(split.y[segment.read])[None], mask[None]


def create_evaluation_batches(dataset: Dataset, split: Split, batch_size: int) -> keras.utils.PyDataset:
    """Return `split` for the training model's `evaluate`."""
    unit, task = dataset.spec.scaling.unit, create_task(dataset)
    if dataset.spec.layout == "signal":
        return _TimeSeriesSegments(split, unit, task)
    return _OrderedBatches(split, unit, task, batch_size)
