"""Predicted label maps, and their evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np
from scipy.special import softmax

from scnn.data import DataSpec, Inputs
from scnn.data.segmentation import label_maps, seen_positions
from scnn.data.segmentation.label_maps import UNLABELED
from scnn.data.segmentation.summary import get_position_name
from scnn.data.segmentation.windows import SceneArray, read_window
from scnn.errors import DataError
from scnn.inference.holdout import EvaluationData
from scnn.training.segmentation import scores, tiling

_MAX_STORED_EXAMPLES = 4


@dataclass(frozen=True)
class SegmentationReport:
    """`confusion_matrix` counts positions, with a row per true class and a column per predicted class.

    Attributes:
        true_maps, predicted_maps: the class indices of the first examples, for plotting. `true_maps` includes the
            labels of the other splits over the same inputs.
        scored_masks: the positions of those examples that were scored.
        outputs: the predicted class index of every scored position.
    """

    data: EvaluationData
    class_names: Sequence[str]
    confusion_matrix: np.ndarray
    true_maps: np.ndarray
    predicted_maps: np.ndarray
    scored_masks: np.ndarray
    outputs: np.ndarray

    @property
    def scores(self) -> dict[str, float]:
        return scores.compute_scores(self.confusion_matrix)

    @property
    def metric(self) -> tuple[str, float]:
        return "test_error", self.scores["test_error"]


def _check_finite(logits: np.ndarray, inputs: Inputs) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise DataError(f"The model's output for {inputs.source_name} is NaN or infinite. Check the input's magnitude.")
    return logits


def predict_maps(model: keras.Model, spec: DataSpec, inputs: Inputs, temperature: float | None = None) -> np.ndarray:
    """Return label maps in the stored label values. One scene has no example axis.

    Args:
        temperature: if not None, return the class probabilities on a last axis instead, calibrated by this divisor.
    """
    assert spec.label_map is not None
    x = inputs.split.x
    if temperature is None:
        maps = np.empty(x.shape[:-1], spec.label_map.dtype)
    else:
        maps = np.empty((*x.shape[:-1], len(spec.class_names)), np.float32)
    for window, logits in tiling.iterate_logits(model, inputs.split, inputs.divisor):
        _check_finite(logits, inputs)
        if temperature is None:
            values = label_maps.decode_label_map(logits.argmax(axis=-1), spec.class_names, spec.label_map)
        else:
            values = softmax(logits / temperature, axis=-1)
        maps[window.example_index][window.slices] = values
    return maps[0] if isinstance(x, SceneArray) else maps


def join_maps(maps: Sequence[np.ndarray], rank: int) -> np.ndarray:
    """Return the results of several inputs on one example axis. `rank` is the number of axes of one example."""
    if len(maps) == 1:
        return maps[0]
    if len(shapes := sorted({array.shape[-rank:] for array in maps})) > 1:
        raise DataError(f"Expected inputs of one size. Received: sizes {shapes}. Predict each input separately.")
    return np.concatenate([array.reshape(-1, *shapes[0]) for array in maps])


def drop_seen_positions(spec: DataSpec, inputs: Inputs, summary: dict[str, np.ndarray] | None) -> EvaluationData:
    """Exclude the positions that trained or validated the model, unless no others remain.

    Args:
        summary: the result of `compute_example_hashes` for the run's data set, or None if it is unknown.
    """
    split = inputs.split
    data = EvaluationData(inputs, split.indices, inputs.description, inputs.notes)
    if summary is None:
        note = "The run's training data is unavailable, so this data was not checked for overlap with it."
        return data._replace(notes=(*data.notes, note))
    is_seen = seen_positions.find_seen_positions(split, inputs.divisor, summary)
    seen_count, labeled_count = np.count_nonzero(is_seen), np.count_nonzero(split.y[:] != UNLABELED)
    if not seen_count:
        return data
    unit = get_position_name(spec)
    overlap = f"Of these {labeled_count:,} labeled {unit}, {seen_count:,} trained or validated the model."
    if seen_count == labeled_count:
        note = f"{overlap} None is held out, so the result is not a test metric."
        return data._replace(notes=(*data.notes, note), is_held_out=False)
    held_out = label_maps.create_split(split.x, np.where(is_seen, UNLABELED, split.y[:]))
    return EvaluationData(
        replace(inputs, split=held_out),
        held_out.indices,
        f"the held-out {unit} in {inputs.description}",
        (*data.notes, f"{overlap} Only the other {labeled_count - seen_count:,} are evaluated."),
        all_labels=split.y,
    )


def evaluate_segmentation(model: keras.Model, spec: DataSpec, data: EvaluationData) -> SegmentationReport:
    split, class_count = data.inputs.split, len(spec.class_names)
    stored_indices = split.indices[:_MAX_STORED_EXAMPLES]
    predicted_maps = np.empty_like(split.y[stored_indices])
    stored_maps = dict(zip(stored_indices.tolist(), predicted_maps, strict=True))
    confusion_matrix = np.zeros((class_count, class_count), np.int64)
    outputs = []
    for window, logits in tiling.iterate_logits(model, split, data.inputs.divisor):
        expected, predicted = read_window(split.y, window), _check_finite(logits, data.inputs).argmax(axis=-1)
        confusion_matrix += scores.compute_confusion_matrix(expected, predicted, class_count)
        outputs.append(predicted[expected != UNLABELED].astype(expected.dtype))
        if window.example_index in stored_maps:
            stored_maps[window.example_index][window.slices] = predicted
    true_maps = (split.y if data.all_labels is None else data.all_labels)[stored_indices]
    scored_masks = split.y[stored_indices] != UNLABELED
    return SegmentationReport(
        data, spec.class_names, confusion_matrix, true_maps, predicted_maps, scored_masks, np.concatenate(outputs)
    )
