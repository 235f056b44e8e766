"""The segmentation task: a class at each labeled position."""

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import special

from scnn.backend import Tensor
from scnn.data import Dataset, Split
from scnn.data.segmentation import block_splits
from scnn.data.segmentation.label_maps import UNLABELED
from scnn.data.segmentation.windows import list_labeled_blocks, read_window
from scnn.training.calibration import fit_temperature
from scnn.training.logits_task import LogitsTask
from scnn.training.segmentation import scores, tiling

_MAX_CALIBRATION_LOGITS = 2**21


class _LabeledAccuracy(keras.metrics.Mean):
    """The accuracy over the labeled positions, without class weights."""

    def __init__(self) -> None:
        super().__init__(name="accuracy")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        labels = ops.cast(y_true, "int32")
        is_correct = ops.equal(labels, ops.cast(ops.argmax(y_pred, axis=-1), "int32"))
        super().update_state(ops.cast(is_correct, self.dtype), ops.cast(ops.not_equal(labels, UNLABELED), self.dtype))


@dataclass(frozen=True)
class Segmentation(LogitsTask):
    """One of `class_count` classes per position. The batches' sample weights exclude unlabeled positions."""

    per_position = True

    def get_compile_arguments(self, label_smoothing: float, for_saving: bool) -> dict[str, Any]:
        def compute_smoothed_loss(labels: Tensor, logits: Tensor) -> Tensor:
            one_hot = ops.one_hot(ops.maximum(ops.cast(labels, "int32"), 0), self.class_count)
            return keras.losses.categorical_crossentropy(one_hot, logits, True, label_smoothing)

        if for_saving:
            return {"loss": keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=UNLABELED)}
        return {"loss": compute_smoothed_loss, "metrics": [_LabeledAccuracy()]}

    def evaluate_saved_model(self, model: keras.Model, dataset: Dataset) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the record's entries for the test scores and the calibration, and the results per test block."""
        test = dataset.test
        predicted = np.zeros(test.y.shape, test.y.dtype)
        confusion_matrix = np.zeros((self.class_count, self.class_count), np.int64)
        total_loss = 0.0
        for window, logits in tiling.iterate_logits(model, test, dataset.spec.scaling.scale, labeled_only=True):
            expected, classes = read_window(test.y, window), logits.argmax(axis=-1)
            predicted[window.example_index][window.slices] = classes
            confusion_matrix += scores.compute_confusion_matrix(expected, classes, self.class_count)
            total_loss += _sum_cross_entropy(logits[expected != UNLABELED], expected[expected != UNLABELED])
        entries = scores.compute_scores(confusion_matrix) | {
            "test_loss": float(f"{total_loss / confusion_matrix.sum():.6g}"),
            "temperature": self._fit_temperature(model, dataset),
        }
        return entries, _count_block_errors(test, predicted, _get_test_block_shape(dataset))

    def _fit_temperature(self, model: keras.Model, dataset: Dataset) -> float:
        stride = math.ceil(dataset.split_sizes["val"] * self.class_count / _MAX_CALIBRATION_LOGITS)
        sampled_logits, sampled_labels = [], []
        for window, logits in tiling.iterate_logits(model, dataset.val, dataset.spec.scaling.scale, labeled_only=True):
            labels = read_window(dataset.val.y, window)
            positions = tuple(np.argwhere(labels != UNLABELED)[::stride].T)
            sampled_logits.append(logits[positions])
            sampled_labels.append(labels[positions])
        return fit_temperature(np.concatenate(sampled_logits), np.concatenate(sampled_labels))


def _sum_cross_entropy(logits: np.ndarray, labels: np.ndarray) -> float:
    return -float(special.log_softmax(logits, axis=-1)[np.arange(len(labels)), labels].sum(dtype=float))


def _get_test_block_shape(dataset: Dataset) -> tuple[int, ...]:
    """Return the shape of the blocks whose errors count as independent: those by which the data is split."""
    return block_splits.select_block_shape(dataset.provided_splits.get("test", dataset.provided_splits["train"]))


def _count_block_errors(test: Split, predicted: np.ndarray, block_shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Return the numbers of errors and of labeled positions in each test block, or in each group."""
    blocks, counts = list_labeled_blocks(test, block_shape), []
    for block in blocks:
        expected = read_window(test.y, block)
        is_labeled = expected != UNLABELED
        counts.append([np.count_nonzero(is_labeled & (expected != read_window(predicted, block))), is_labeled.sum()])
    cluster_ids = np.arange(len(blocks))
    if test.groups is not None:
        cluster_ids = np.unique(test.groups[[block.example_index for block in blocks]], return_inverse=True)[1]
    error_counts, position_counts = (np.bincount(cluster_ids, column).astype(int) for column in np.transpose(counts))
    return {"error_counts": error_counts, "position_counts": position_counts}
