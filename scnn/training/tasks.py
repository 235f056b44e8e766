"""Tasks: everything that depends on the type of target, namely the model's head, the loss and the metrics."""

from dataclasses import dataclass
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from scnn import backend, layers, losses, metrics
from scnn.algebra import Algebra
from scnn.backend import Tensor
from scnn.data import Dataset, DataSpec, batching, time_series
from scnn.data.preprocessing import to_real_targets
from scnn.data.targets import TargetSpec
from scnn.training.calibration import fit_temperature
from scnn.training.evaluation import compute_nmse, iterate_outputs, select_batch_size
from scnn.training.logits_task import LogitsTask
from scnn.training.segmentation.task import Segmentation

type Logs = dict[str, float]

_MIN_SQUARED_ERROR = 1e-12
_MAX_CALIBRATION_LOGITS = 2**24
BLOCK_LENGTH = 64
"""The per-example errors of a time series are sums over blocks of this many samples."""


@dataclass(frozen=True)
class Classification(LogitsTask):
    """One of `class_count` classes per example."""

    per_position = False

    def get_compile_arguments(self, label_smoothing: float, for_saving: bool) -> dict[str, Any]:
        def compute_smoothed_loss(labels: Tensor, logits: Tensor) -> Tensor:
            one_hot = ops.one_hot(ops.cast(ops.reshape(labels, (-1,)), "int32"), self.class_count)
            return keras.losses.categorical_crossentropy(one_hot, logits, True, label_smoothing)

        if label_smoothing and not for_saving:
            return {"loss": compute_smoothed_loss, "metrics": ["accuracy"]}
        return {"loss": keras.losses.SparseCategoricalCrossentropy(from_logits=True), "metrics": ["accuracy"]}

    def evaluate_saved_model(self, model: keras.Model, dataset: Dataset) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the record's entries for the test error and the calibration, and the per-example test results."""
        divisor, test, validation = dataset.spec.scaling.scale, dataset.test, dataset.val
        batch_size = max(select_batch_size(test), select_batch_size(validation))
        is_wrong = np.concatenate(
            [
                logits.argmax(axis=-1) != test.y[indices]
                for logits, indices in iterate_outputs(
                    model, test, divisor, is_time_series=False, batch_size=batch_size
                )
            ]
        )
        stride = 1 + len(validation.indices) * self.class_count // _MAX_CALIBRATION_LOGITS
        validation = validation._replace(indices=validation.indices[::stride])
        batches = iterate_outputs(model, validation, divisor, is_time_series=False, batch_size=batch_size)
        temperature = fit_temperature(
            np.concatenate([logits for logits, _ in batches]), validation.y[validation.indices]
        )
        entries = {"test_error": round(100 * float(is_wrong.mean()), 4), "temperature": temperature}
        return entries, {"misclassified": np.flatnonzero(is_wrong)}


class _RegressionMetrics(backend.LowerIsBetter, keras.metrics.Metric):
    """The mean squared error and the NMSE in dB. Without a mask in `sample_weight`, the warm-up is excluded."""

    def __init__(self, warm_up_length: int) -> None:
        super().__init__(name="nmse")
        self.warm_up_length = warm_up_length
        self.sums = self.add_variable((3,), "zeros", name="sums")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        terms = [ops.square(y_true - y_pred), ops.square(y_true), ops.ones_like(y_true)]
        if sample_weight is None:
            terms = [term[:, self.warm_up_length :] for term in terms]
        else:
            terms = [term * sample_weight[..., None] for term in terms]
        self.sums.assign_add(ops.stack([ops.sum(term) for term in terms]))

    def result(self) -> dict[str, Tensor]:
        squared_error, squared_target, count = ops.unstack(ops.maximum(self.sums, 1e-30), 3)
        return {"mse": squared_error / count, "nmse": 10 * (ops.log10(squared_error) - ops.log10(squared_target))}


@dataclass(frozen=True)
class Regression:
    """Real or complex values, fitted by least squares. The loss omits the first `warm_up_length` positions."""

    targets: TargetSpec
    warm_up_length: int = 0

    @property
    def per_position(self) -> bool:
        return self.targets.per_position

    @property
    def output_type(self) -> Literal["real", "complex"]:
        return "complex" if self.targets.complex else "real"

    def _is_body_output_final(self, algebra: Algebra, includes_head: bool) -> bool:
        return includes_head or (self.targets.complex and algebra.parts == 2)

    def count_outputs(self, algebra: Algebra, includes_head: bool) -> int:
        return self.targets.channels if self._is_body_output_final(algebra, includes_head) else len(self.targets.means)

    def encode_targets(self, y: np.ndarray) -> np.ndarray:
        return (to_real_targets(y) / self.targets.unit).astype(np.float32)

    def build_head(self, algebra: Algebra, includes_head: bool, for_saving: bool) -> list[keras.Layer]:
        """Return the last layers. The saved model's outputs are in the targets' own units."""
        unit = 1 if for_saving else self.targets.unit
        scale, offset = np.divide([self.targets.deviations, self.targets.means], unit).tolist()
        rescaling = keras.layers.Rescaling(scale, offset, name="units")
        if algebra.parts == 1 or self._is_body_output_final(algebra, includes_head):
            return [rescaling]
        return [layers.RealPart(algebra=algebra, name="real"), rescaling]

    def get_compile_arguments(self, label_smoothing: float, for_saving: bool) -> dict[str, Any]:
        def compute_log_error(y_true: Tensor, y_pred: Tensor) -> Tensor:
            # The error falls by orders of magnitude. Without the logarithm its gradient would fall faster than Adam's
            # second moment can follow.
            squared_errors = ops.square((y_true - y_pred)[:, self.warm_up_length :])
            example_errors = ops.mean(squared_errors, tuple(range(1, len(y_pred.shape))))
            return ops.log(ops.mean(example_errors) + _MIN_SQUARED_ERROR)

        if for_saving:
            return {"loss": losses.MeanSquaredError(algebra=self.output_type), "metrics": [metrics.NMSE()]}
        return {"loss": compute_log_error, "weighted_metrics": [_RegressionMetrics(self.warm_up_length)]}

    def evaluate_saved_model(self, model: keras.Model, dataset: Dataset) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the record's entries for the test NMSE and loss, and the per-example test results."""
        test, is_time_series = dataset.test, dataset.spec.layout == "signal"
        batch_sums, value_count = [], 0
        for outputs, indices in iterate_outputs(model, test, dataset.spec.scaling.scale, is_time_series=is_time_series):
            y = to_real_targets(test.y[indices])
            squares = np.square(np.stack([y - outputs, y]) / self.targets.unit)
            batch_sums.append(squares.reshape(2, len(y), -1).sum(axis=-1))
            value_count += y.size
        sums = np.concatenate(batch_sums, axis=1)
        if is_time_series:
            sums = np.add.reduceat(sums, np.arange(0, sums.shape[1], BLOCK_LENGTH), axis=1)
        squared_error, squared_target = sums.sum(axis=1).tolist()
        entries = {
            "test_nmse": compute_nmse(squared_error, squared_target),
            "test_loss": float(f"{squared_error / value_count:.6g}"),
        }
        return entries, {"squared_errors": sums[0], "squared_targets": sums[1]}


type Task = Classification | Regression | Segmentation


def create_task(dataset: Dataset) -> Task:
    spec: DataSpec = dataset.spec
    if spec.label_map:
        return Segmentation(len(spec.class_names))
    if spec.targets is None:
        return Classification(len(spec.class_names))
    if spec.layout != "signal":
        return Regression(spec.targets)
    window_length = batching.get_training_examples(dataset).x.shape[1]
    return Regression(spec.targets, time_series.get_warm_up_length(window_length))
