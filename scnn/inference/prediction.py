"""Apply a saved model to prepared inputs, in batches."""

from collections.abc import Iterable, Iterator

import keras
import numpy as np
from scipy.special import softmax

from scnn.data import DataSpec, Inputs
from scnn.errors import DataError
from scnn.ops.layout import unpack
from scnn.training import evaluation

type Batch = tuple[np.ndarray, np.ndarray]
"""Outputs, and the index in `inputs.split.x` of each."""


def iterate_outputs(model: keras.Model, spec: DataSpec, inputs: Inputs) -> Iterator[Batch]:
    """Yield logits, or real or complex values `(batch, ..., channels)` in the targets' units."""
    batches = evaluation.iterate_outputs(model, inputs.split, inputs.divisor, is_time_series=inputs.is_time_series)
    for outputs, indices in batches:
        is_finite = np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)
        if not is_finite.all():
            name = inputs.get_name(int(indices[is_finite.argmin()]))
            raise DataError(f"The model's output for {name} is NaN or infinite. Check that input's magnitude.")
        yield (unpack(outputs) if spec.targets and spec.targets.complex else outputs), indices


def iterate_predictions(model: keras.Model, spec: DataSpec, inputs: Inputs, temperature: float) -> Iterator[Batch]:
    """Yield class probabilities, or values. A single channel of values has no axis."""
    for outputs, indices in iterate_outputs(model, spec, inputs):
        if spec.targets is None:
            yield softmax(outputs / temperature, axis=-1), indices
        else:
            yield (outputs[..., 0] if spec.targets.channels == 1 else outputs), indices


def concatenate_predictions(batches: Iterable[np.ndarray]) -> np.ndarray:
    arrays = list(batches)
    shapes = sorted({array.shape[1:] for array in arrays})
    if len(shapes) > 1:
        raise DataError(f"Expected outputs of one shape. Received: shapes {shapes}. Predict each input separately.")
    return np.concatenate(arrays)
