"""Targets: the task that they imply, class indices, and the statistics of regression values."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from scnn.data import arrays
from scnn.data.lazy_array import Array, iterate_chunks
from scnn.data.preprocessing import to_real_targets
from scnn.errors import DataError

type Task = Literal["classify", "regress", "segment"]

MAX_ARBITRARY_CLASSES = 32
"""Up to this many distinct integers are classes, whatever their values."""
MAX_UNBALANCED_CLASSES = 200
"""Beyond this many, consecutive integers are classes only if all are equally frequent. 8-bit samples have 256."""
MAX_CLASS_IMBALANCE = 10

_TASK_HINT = 'Pass `task="classify"` or `task="regress"`.'


def is_one_hot(rows: np.ndarray) -> bool:
    return rows.dtype.kind in "buif" and bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all())


def _are_class_codes(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the sorted distinct integers `values`, with their `counts`, are unambiguously classes."""
    if len(values) > max(10, counts.sum() // 2):  # most values occur once
        return False
    if len(values) <= MAX_ARBITRARY_CLASSES:
        return True
    if values[0] not in (0, 1) or values[-1] - values[0] != len(values) - 1:
        return False
    if len(values) <= MAX_UNBALANCED_CLASSES:
        return bool(counts.max() <= MAX_CLASS_IMBALANCE * counts.min())
    return bool(counts.max() - counts.min() <= 1)


def _check_text_labels(labels: np.ndarray, name: str) -> None:
    """Raise `DataError` if `labels` spell numbers that are more likely regression targets than classes."""
    try:
        values = np.unique(labels).astype(float)
    except ValueError:
        return
    if len(values) > MAX_ARBITRARY_CLASSES and ((values % 1).any() or 2 * len(values) > labels.size):
        raise DataError(
            f"{name} holds {len(values):,} distinct numbers as text, which could be classes or values. "
            'Convert them with astype(float), or pass `task="classify"`.'
        )


def infer_task(y: Array, name: str, is_single_column: bool) -> Task:
    """Return the task that the targets imply, or raise `DataError` if both are plausible.

    Args:
        is_single_column: whether the inputs are one value per row, which suggests a time series.
    """
    if y.dtype.kind in "SU":
        _check_text_labels(arrays.sample_rows(y), name)
        return "classify"
    arrays.check_numeric(y, name)
    if y.dtype.kind == "c":
        return "regress"
    is_scalar = y.shape[1:] in ((), (1,)) and not is_single_column
    sample = y[:] if is_scalar else arrays.sample_rows(y)
    if y.ndim == 2 and y.shape[1] > 1 and is_one_hot(sample):
        return "classify"
    arrays.check_finite(y, name)
    values, counts = np.unique(sample, return_counts=True)
    values = values.astype(float)
    are_integers = not (values % 1).any()
    has_few_levels = len(values) <= MAX_ARBITRARY_CLASSES and 4 * len(values) <= sample.size
    if is_scalar and are_integers and _are_class_codes(values, counts):
        return "classify"
    if is_scalar and (are_integers or has_few_levels):
        raise DataError(
            f"{name} holds {len(values):,} distinct {'integers' if are_integers else 'fractional numbers'} from "
            f"{values[0]:g} to {values[-1]:g}, which could be classes or values. {_TASK_HINT}"
        )
    if has_few_levels and values[0] >= 0 and (are_integers or values[-1] <= 1):
        if y.size == len(y):
            raise DataError(f"{name} looks like classes, but the inputs look like a time series. {_TASK_HINT}")
        raise DataError(
            f"{name} has shape {y.shape} and looks like classes, but is not one-hot. Expected one class per example. "
            'To fit the values themselves, pass `task="regress"`. For a label map, pass `task="segment"`.'
        )
    return "regress"


def _decode_label_rows(y: np.ndarray, name: str) -> np.ndarray:
    if y.shape[1:] == (1,):
        y = y[:, 0]
    if y.ndim > 1:
        if y.ndim > 2 or not is_one_hot(y):
            raise DataError(
                f"{name} is not one-hot. Expected one label per example, or a single 1 among zeros. "
                f"Received: targets of shape {y.shape[1:]}."
            )
        return np.asarray(y.argmax(axis=1))
    if y.dtype.kind == "S":
        y = np.strings.decode(y, "utf-8", "backslashreplace")
    if y.dtype.kind == "U":
        return np.asarray(np.strings.strip(y))
    if y.dtype.kind not in "buif" or not np.isfinite(y).all():
        raise DataError(f"{name} contains NaN, infinity or other values that cannot be classes (dtype {y.dtype}).")
    return y


def encode_labels(y: Array, name: str, class_names: Sequence[str] = ()) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the class index of each example, and the class names: `class_names`, or else the sorted labels."""
    class_columns = [int(class_name) for class_name in class_names if class_name.isdecimal()]
    if y.ndim == 2 and 1 < y.shape[1] <= max(class_columns, default=0):
        raise DataError(
            f"Expected {name} to hold labels, or one-hot rows with a column for each class from 0 to "
            f"{max(class_columns)}, as in training. Received: {y.shape[1]} columns."
        )
    labels = np.concatenate([_decode_label_rows(rows, name) for rows in iterate_chunks(y)])
    distinct, positions = np.unique(labels, return_inverse=True)
    if distinct.dtype.kind != "U":
        distinct = distinct if (distinct.astype(float) % 1).any() else distinct.astype(int)
    elif _are_numerals(distinct) and not np.isin(distinct, class_names).all():
        distinct = distinct.astype(int)  # so that "10" sorts after "9", and "07" is the class 7
    class_names = tuple(class_names or map(str, np.sort(distinct)))
    class_indices = {class_name: index for index, class_name in enumerate(class_names)}
    if unknown := [str(label) for label in distinct if str(label) not in class_indices]:
        raise DataError(f"{name} has classes that are not in the training data: {', '.join(unknown[:5])}.")
    return np.array([class_indices[str(label)] for label in distinct])[positions], class_names


def _are_numerals(labels: np.ndarray) -> bool:
    """Return whether the distinct text `labels` spell distinct int64 values."""
    are_decimal = np.strings.isdecimal(labels).all() and np.strings.str_len(labels).max() < 19
    return bool(are_decimal) and len(np.unique(labels.astype(int))) == len(labels)


class TargetSpec(NamedTuple):
    """Regression targets: `channels` values per example, or per position.

    Attributes:
        means: of each real output of the model. They are 0 for complex targets, which preserves their phase.
        deviations: the standard deviation of each real output.
        dtype: of the training targets.
        has_channel_axis: False if the training targets had one channel and no axis for it.
    """

    channels: int
    complex: bool
    per_position: bool
    means: list[float]
    deviations: list[float]
    dtype: str = "float32"
    has_channel_axis: bool = True

    @property
    def unit(self) -> float:
        """The divisor of the targets during training."""
        return float(np.sqrt(np.mean(np.square(self.deviations))))


def fit_statistics(spec: TargetSpec, y: Array, indices: np.ndarray) -> TargetSpec:
    """Return `spec` with the statistics of the rows `indices` of `y`, of shape `(examples, [*space,] channels)`."""
    spatial_axes = tuple(range(1, y.ndim - 1))

    def compute_moment(power: int, origin: np.ndarray | float) -> np.ndarray:
        chunks = (to_real_targets(rows) - origin for rows in arrays.iterate_rows(y, indices))
        return np.asarray(sum((chunk**power).mean(spatial_axes).sum(0) for chunk in chunks)) / len(indices)

    means = np.zeros(2 * y.shape[-1]) if spec.complex else compute_moment(1, 0.0)
    variances = compute_moment(2, means)
    if spec.complex:
        variances = variances.reshape(-1, 2).mean(1).repeat(2)
    if not variances.any():
        raise DataError("The targets are constant in the training split, so there is nothing to learn.")
    return spec._replace(means=means.tolist(), deviations=np.sqrt(variances).tolist())
