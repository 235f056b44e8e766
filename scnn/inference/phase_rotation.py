"""How a model's results change when its complex inputs are rotated by a global phase."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from scnn.data import DataSpec
from scnn.data.phase import rotate_phase
from scnn.inference.reports import RegressionReport, Report
from scnn.training.evaluation import compute_nmse

ROTATION_DEGREES = (45, 90, 180)
"""These separate an invariant model from one with only the symmetry of QPSK or of BPSK."""


class PhaseRotation(NamedTuple):
    """The results with all inputs rotated by `degrees`. Complex targets rotate with the inputs.

    Attributes:
        metric: the error in percent, or the NMSE in dB.
        change: the percentage of predicted classes that change, or the NMSE in dB between the two sets of outputs.
    """

    degrees: int
    metric: float
    change: float


class _RotatedModel:
    """Applies a model to rotated inputs. Rotating its complex outputs back equals rotating the targets."""

    def __init__(self, model: keras.Model, angle: float, has_complex_outputs: bool) -> None:
        self._model, self._angle, self._has_complex_outputs = model, angle, has_complex_outputs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict_on_batch(self, x: np.ndarray) -> np.ndarray:
        outputs = self._model.predict_on_batch(rotate_phase(x, self._angle))
        return rotate_phase(outputs, -self._angle) if self._has_complex_outputs else outputs


def _compute_change(report: Report, rotated_report: Report) -> float:
    outputs, rotated_outputs = report.outputs, rotated_report.outputs
    if not isinstance(report, RegressionReport):
        return round(100 * float(np.mean(outputs != rotated_outputs)), 4)
    outputs = outputs.astype(complex)
    return compute_nmse(float(np.sum(np.abs(rotated_outputs - outputs) ** 2)), float(np.sum(np.abs(outputs) ** 2)))


def evaluate_phase_rotations(
    model: keras.Model, spec: DataSpec, report: Report, create_report: Callable[[Any], Report]
) -> list[PhaseRotation]:
    """Return the results at each of `ROTATION_DEGREES`. `create_report(model)` gave the unrotated `report`."""
    has_complex_outputs = bool(spec.targets and spec.targets.complex)
    rotations = []
    for degrees in ROTATION_DEGREES:
        rotated_report = create_report(_RotatedModel(model, math.radians(degrees), has_complex_outputs))
        rotations.append(PhaseRotation(degrees, rotated_report.metric[1], _compute_change(report, rotated_report)))
    return rotations
