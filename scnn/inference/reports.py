"""The results of evaluating a model on labeled data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from scipy import sparse

from scnn.data import DataSpec
from scnn.inference.holdout import EvaluationData
from scnn.inference.prediction import iterate_outputs
from scnn.inference.segmentation import SegmentationReport
from scnn.training.baselines import Baseline
from scnn.training.evaluation import compute_nmse

_MAX_STORED_VALUES = 2**18
"""A regression report stores about this many outputs and targets, for plotting. Its NMSE covers all of them."""


@dataclass(frozen=True)
class ClassificationReport:
    """`confusion_matrix` is sparse, with a row per true class. `outputs` holds each example's predicted class."""

    data: EvaluationData
    class_names: Sequence[str]
    confusion_matrix: sparse.csr_array
    outputs: np.ndarray

    @property
    def metric(self) -> tuple[str, float]:
        """The name and the value of the error in percent, as in a record."""
        accuracy = self.confusion_matrix.trace() / self.confusion_matrix.sum()
        return "test_error", round(100 * (1 - float(accuracy)), 4)


@dataclass(frozen=True)
class RegressionReport:
    """The NMSE in dB over `value_count` values.

    Attributes:
        outputs, targets: the first values, as `(examples, ..., channels)`. A time series is one example.
        baseline, baseline_nmse: for a time series, the run's linear filter and its NMSE on the same samples.
    """

    data: EvaluationData
    nmse: float
    value_count: int
    outputs: np.ndarray
    targets: np.ndarray
    baseline: Baseline | None = None
    baseline_nmse: float | None = None

    @property
    def metric(self) -> tuple[str, float]:
        return "test_nmse", self.nmse


type Report = ClassificationReport | RegressionReport | SegmentationReport


def evaluate_classifier(model: keras.Model, spec: DataSpec, data: EvaluationData) -> ClassificationReport:
    predicted = np.concatenate([logits.argmax(axis=-1) for logits, _ in iterate_outputs(model, spec, data.inputs)])
    expected = data.inputs.split.y[data.indices]
    class_count = len(spec.class_names)
    counts = sparse.csr_array((np.ones(len(expected), int), (expected, predicted)), shape=(class_count, class_count))
    return ClassificationReport(data, spec.class_names, counts, predicted)


def evaluate_regressor(
    model: keras.Model, spec: DataSpec, data: EvaluationData, baseline_config: dict[str, Any] | None
) -> RegressionReport:
    assert spec.targets is not None
    split, unit = data.inputs.split, spec.targets.unit
    is_scored = np.zeros(len(split.x), bool)
    is_scored[data.indices] = True
    squared_error = squared_target = 0.0
    value_count = 0
    stored_outputs, stored_targets = [], []
    for outputs, indices in iterate_outputs(model, spec, data.inputs):
        targets = split.y[indices][is_scored[indices]]
        targets = targets.astype(np.result_type(targets, np.float64))
        outputs = outputs[is_scored[indices]]
        squared_error += np.sum(np.abs((targets - outputs) / unit) ** 2)
        squared_target += np.sum(np.abs(targets / unit) ** 2)
        if value_count < _MAX_STORED_VALUES:
            stored_outputs.append(outputs)
            stored_targets.append(targets)
        value_count += targets.size

    nmse = compute_nmse(float(squared_error), float(squared_target))
    outputs, targets = np.concatenate(stored_outputs), np.concatenate(stored_targets)
    if not data.inputs.is_time_series:
        return RegressionReport(data, nmse, value_count, outputs, targets)
    baseline = Baseline.from_dict(baseline_config) if baseline_config else None
    baseline_nmse = baseline.evaluate(split._replace(indices=data.indices)) if baseline else None
    return RegressionReport(data, nmse, value_count, outputs[None], targets[None], baseline, baseline_nmse)
