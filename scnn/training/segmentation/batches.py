"""Batches of crops for `model.fit`, with sample weights that exclude the unlabeled positions."""

import math
from collections.abc import Sequence
from functools import lru_cache

import keras
import numpy as np

from scnn.data import Dataset, batching
from scnn.data.phase import rotate_phase
from scnn.data.preprocessing import to_model_inputs
from scnn.data.segmentation import crops
from scnn.data.segmentation.label_maps import UNLABELED
from scnn.data.segmentation.windows import Window, list_labeled_blocks, read_window, select_evenly
from scnn.training.class_weights import compute_class_weights
from scnn.training.config import Config

type Batch = tuple[np.ndarray, np.ndarray, np.ndarray]


class TrainingCrops(keras.utils.PyDataset):
    """The random crops of all epochs from `initial_epoch` on. An epoch depends only on its number and the seed.

    The sample weights make the loss a mean over the labeled positions of a batch, weighted by class.
    """

    num_batches = None

    def __init__(self, config: Config, dataset: Dataset, initial_epoch: int = 0) -> None:
        super().__init__()
        assert dataset.spec.label_map is not None
        self._config, self._split, self._initial_epoch = config, dataset.train, initial_epoch
        self._unit, self._crop_shape = dataset.spec.scaling.unit, dataset.spec.label_map.crop_shape
        self._blocks = list_labeled_blocks(self._split, self._crop_shape)
        self._class_weights = compute_class_weights(config, dataset)
        self._get_block_order = lru_cache(maxsize=1)(self._draw_block_order)
        self.steps_per_epoch = batching.count_batches(batching.get_training_examples(dataset), config.batch_size)

    def _draw_block_order(self, epoch: int) -> np.ndarray:
        """Return the block indices of each step. Every batch is full, and the blocks occur about equally often."""
        rng = np.random.default_rng([self._config.seed, epoch + 1])
        count = self.steps_per_epoch * self._config.batch_size
        permutations = [rng.permutation(len(self._blocks)) for _ in range(math.ceil(count / len(self._blocks)))]
        return np.concatenate(permutations)[:count].reshape(self.steps_per_epoch, -1)

    def __getitem__(self, index: int) -> Batch:
        epoch, step = divmod(self._initial_epoch * self.steps_per_epoch + index, self.steps_per_epoch)
        rng = np.random.default_rng([self._config.seed, epoch + 1, step + 1])
        inputs, labels = [], []
        for block_index in self._get_block_order(epoch)[step]:
            crop = crops.draw_crop(self._split, self._blocks[block_index], self._crop_shape, rng)
            flipped_axes = tuple(np.flatnonzero(rng.random(len(self._crop_shape)) < 0.5 * self._config.flip).tolist())
            inputs.append(np.flip(read_window(self._split.x, crop), flipped_axes))
            labels.append(np.flip(read_window(self._split.y, crop), flipped_axes))
        y = np.stack(labels).astype(np.int32)
        is_labeled = y != UNLABELED
        weights = self._class_weights[y] * is_labeled / is_labeled.mean()
        x = to_model_inputs(np.stack(inputs), self._unit)
        if self._config.augment == "phase":
            x = rotate_phase(x, rng.uniform(0, 2 * math.pi, len(x)))
        return x, y, weights.astype(np.float32)


class ValidationCrops(keras.utils.PyDataset):
    """A fixed grid of crops over the validation labels, with at most as many crops as a training epoch has.

    The crops have no halo, so their accuracy estimates that of a pass over the whole scene.
    """

    def __init__(self, dataset: Dataset, batch_size: int) -> None:
        super().__init__()
        assert dataset.spec.label_map is not None
        self._split, self._unit = dataset.val, dataset.spec.scaling.unit
        self._crop_shape = np.minimum(dataset.spec.label_map.crop_shape, dataset.val.y.shape[1:]).tolist()
        max_count = len(batching.get_training_examples(dataset).indices)
        self._blocks: Sequence[Window] = select_evenly(list_labeled_blocks(self._split, self._crop_shape), max_count)
        labeled_count = sum(np.count_nonzero(read_window(self._split.y, block) != UNLABELED) for block in self._blocks)
        self._batch_size = min(batch_size, len(self._blocks))
        self._weight = len(self) * self._batch_size * math.prod(self._crop_shape) / labeled_count

    def __len__(self) -> int:
        return math.ceil(len(self._blocks) / self._batch_size)

    def __getitem__(self, index: int) -> Batch:
        blocks = self._blocks[index * self._batch_size : (index + 1) * self._batch_size]
        inputs, y = [], np.full((self._batch_size, *self._crop_shape), UNLABELED, np.int32)
        for labels, block in zip(y, blocks, strict=False):
            inputs.append(read_window(self._split.x, crops.enclose_block(self._split, block, self._crop_shape)))
            block_labels = read_window(self._split.y, block)  # A block that is smaller than its crop ends with it.
            labels[*(slice(-size, None) for size in block_labels.shape)] = block_labels
        inputs += inputs[:1] * (len(y) - len(inputs))  # Unlabeled copies fill the batch, so that it compiles once.
        return to_model_inputs(np.stack(inputs), self._unit), y, (self._weight * (y != UNLABELED)).astype(np.float32)
