"""Inference of a `DataSpec` from the training data and the options. Ambiguous data raises `DataError`."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from scnn.data import arrays, axes, preprocessing, targets, time_series
from scnn.data.axes import AxisSpec, ExampleAxis, Shape
from scnn.data.lazy_array import Array
from scnn.data.preprocessing import InputScaling, InputStatistics
from scnn.data.readers import FileSpec, RawSplit
from scnn.data.readers.csv_cells import find_iq_pairs
from scnn.data.readers.names import format_names
from scnn.data.readers.specs import MAX_CHANNEL_COUNT
from scnn.data.segmentation import inference as segmentation_inference
from scnn.data.spec import DataSpec, Layout
from scnn.data.split import Split
from scnn.data.targets import TargetSpec, Task
from scnn.errors import ConfigError, DataError

_MAX_RECORDED_COLUMNS = 256
_LAYOUT_HINT = 'Pass `layout="table"` for independent rows, or `layout="signal"` for one time series.'


def standardize_ignore_label(value: object) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or abs(int(value)) >= 2**63:
        raise ConfigError(f"Expected `ignore_label` to be an integer. Received: {value!r}.")
    return int(value)


@dataclass(frozen=True)
class SpecOptions:
    """The arguments of `load_dataset` that decide how arrays are interpreted."""

    layout: Literal["table", "signal"] | None = None
    iq: bool = False
    task: Task | None = None
    examples: ExampleAxis | None = None
    spatial_ranks: tuple[int, ...] = (1, 2)
    ignore_label: int | None = None

    def __post_init__(self) -> None:
        choices = {
            "layout": ("table", "signal"),
            "task": ("classify", "regress", "segment"),
            "examples": ("first", "last"),
        }
        for name, values in choices.items():
            if (value := getattr(self, name)) not in (None, *values):
                raise ConfigError(f"Expected `{name}` to be {' or '.join(map(repr, values))}. Received: {value!r}.")
        object.__setattr__(self, "ignore_label", standardize_ignore_label(self.ignore_label))
        if self.ignore_label is not None and self.task not in (None, "segment"):
            raise ConfigError(f'Expected `ignore_label` only with a label map. Received: `task="{self.task}"`.')
        if self.layout == "signal" and self.task == "classify":
            raise ConfigError('`layout="signal"` has a value per sample, so it cannot have `task="classify"`.')


class InferredData(NamedTuple):
    """A spec, and the splits that the data provides, in the spec's form. Target statistics are not yet fitted."""

    spec: DataSpec
    splits: dict[str, Split]
    notes: list[str]


def infer_spec(raw_splits: Mapping[str, RawSplit], file_spec: FileSpec, options: SpecOptions) -> InferredData:
    """Infer a spec from the split "train", and apply it to the others."""
    raw = raw_splits["train"]
    if segmentation_inference.is_segmentation(raw, options):
        spec, splits, notes = segmentation_inference.infer_spec(raw_splits, file_spec, options)
        splits = {name: split._replace(groups=_get_groups(split, name)) for name, split in splits.items()}
        return InferredData(spec, splits, notes)
    if raw.file_paths is None and any(other.x_name == raw.x_name for other in raw_splits.values() if other is not raw):
        raise DataError(
            f"Expected inputs for each split, such as x_train and x_test. Received: only {raw.x_name}. "
            "If the targets are label maps over it, pass `ignore_label`."
        )
    spec, train, notes = _infer_structure(raw, file_spec, options)
    notes += segmentation_inference.list_regression_notes(raw, options)
    splits = {"train": train}
    for name, raw_split in raw_splits.items():
        if name != "train":
            splits[name], split_notes = spec.convert_split(raw_split)
            notes += split_notes
        if spec.is_time_series:
            _check_time_series(splits[name], raw_split, time_series.MIN_LENGTH if name == "train" else 1)
    splits = {name: split._replace(groups=_get_groups(split, name)) for name, split in splits.items()}

    inputs = {name: split.x for name, split in splits.items()}
    if spec.is_time_series:
        inputs = {name: time_series.create_windows(x) for name, x in inputs.items()}
    statistics = {name: preprocessing.compute_statistics(x, raw_splits[name].x_name) for name, x in inputs.items()}
    if not statistics["train"].level:
        raise DataError(f"{raw.x_name} is all zeros.")
    scaling = _fit_scaling(inputs, statistics, {name: split.x_name for name, split in raw_splits.items()}, spec)
    if spec.layout == "table" and spec.input_shape[0] <= _MAX_RECORDED_COLUMNS:
        column_peaks = np.max([preprocessing.compute_column_peaks(x) for x in inputs.values()], axis=0)
        spec = replace(spec, column_peaks=tuple(column_peaks.tolist()))
    clip_limit, outlier_notes = _handle_outliers(spec, train, statistics["train"])
    splits["train"] = splits["train"]._replace(clip_limit=clip_limit)
    return InferredData(
        replace(spec, scaling=scaling), splits, notes + outlier_notes + _list_precision_notes(spec, train)
    )


def _infer_structure(raw: RawSplit, file_spec: FileSpec, options: SpecOptions) -> tuple[DataSpec, Split, list[str]]:
    """Return the spec without its statistics, the training data in its form, and notes."""
    media = file_spec.media if file_spec.media and file_spec.media.kind != "array" else None
    x, y, input_axes, target_axes = _move_examples_first(raw, options)
    has_feature_names = any(
        columns and not columns.column_count and not find_iq_pairs(columns.names, allows_suffix=True)
        for columns in file_spec.input_columns
    )
    notes = []
    if not options.examples and input_axes.example_axis == "first" and len(x) < x.shape[-1] == y.shape[-1]:
        notes.append(f'The first axis is read as {len(x):,} examples. If they are on the last, pass `examples="last"`.')

    if options.iq and x.dtype.kind != "c":
        if media or axes.infer_iq_axis(x) is None:
            raise DataError(
                f"With `iq=True`, expected {raw.x_name} to have an axis of length 2, last or directly after the "
                f"examples. Received: shape {raw.x.shape}."
            )
        if x.dtype.kind != "u" and arrays.sample_rows(x).min() >= 0:
            notes.append(f"I and Q are never negative. They are not centered, because their dtype is {x.dtype}.")
        x, input_axes = _combine_iq(x, input_axes)
    elif not (media or has_feature_names) and axes.infer_iq_axis(x):
        notes.append("The inputs have an axis of length 2. If it holds I and Q, pass `iq=True`.")

    task = options.task or ("regress" if options.layout == "signal" else None)
    if task is None and raw.file_paths is not None:  # The labels are directory names, even if they spell numbers.
        task = "classify"
    is_single_column = x.size == len(x) and options.layout != "table"
    task = task or targets.infer_task(y, raw.y_name, is_single_column)
    if task == "regress":
        arrays.check_numeric(y, raw.y_name)
        arrays.check_finite(y, raw.y_name)
        if options.iq:
            y, target_axes = _combine_iq(y, target_axes)
    is_iq_recordings = raw.file_paths is not None and x.dtype.kind == "c"
    layout: Layout = "examples"
    if options.layout or not (media or is_iq_recordings):
        layout = _infer_layout(x, y, task, options, raw.x_name)

    input_shape: tuple[int | None, ...]
    if layout == "signal":
        x = axes.reshape_examples(x, x.shape[1:] or (1,))
        input_shape = (None, x.shape[1])
    elif media:
        input_shape = x.shape[1:]
    else:
        input_axes = replace(input_axes, shape=x.shape[1:] if layout == "examples" else (x.size // len(x),))
        if task == "regress":
            target_axes = replace(target_axes, shape=y.shape[1:])
        input_shape = infer_input_shape(input_axes, target_axes, options.spatial_ranks, raw.x_name)
        x = axes.reshape_examples(x, input_shape)

    class_names: tuple[str, ...] = ()
    target_spec = None
    if task == "classify":
        y, class_names = targets.encode_labels(y, raw.y_name)
        if len(class_names) < 2:
            raise DataError(f"{raw.y_name} has only one class: {class_names[0]}.")
    else:
        y, target_spec = reshape_targets(y, y.shape[1:], layout, input_shape, raw.y_name)

    is_complex = x.dtype.kind == "c"
    spec = DataSpec(
        layout,
        task,
        input_shape,
        is_complex,
        InputScaling.from_white(1.0),
        class_names,
        target_spec,
        media.sample_rate if media and media.kind == "audio" else None,
        input_axes,
        target_axes,
        file_spec,
    )
    return spec, Split(x, y, np.arange(len(x)), raw.groups), notes


def _move_examples_first(raw: RawSplit, options: SpecOptions) -> tuple[Array, Array, AxisSpec, AxisSpec]:
    x, y = raw.x, raw.y
    assert y is not None
    arrays.check_not_empty(x, raw.x_name)
    arrays.check_not_empty(y, raw.y_name)
    arrays.check_numeric(x, raw.x_name)
    if raw.file_paths is not None:
        return x, y, AxisSpec(), AxisSpec()
    if x.ndim == 3 and len(x) == 1 and options.examples != "last":  # one time series with a batch axis
        x = x[0]
        y = y[0] if y.ndim == 3 and len(y) == 1 else y
    x_axis, y_axis = axes.infer_example_axes(x, y, raw.x_name, raw.y_name, options.examples, raw.is_table)
    x = axes.move_examples_first(x, x_axis, raw.x_name)
    y = axes.move_examples_first(y, y_axis, raw.y_name)
    if raw.is_table and y.shape[1:] == (1,):  # one CSV column is a vector, and predictions have its shape
        y = axes.reshape_examples(y, ())
    return x, y, AxisSpec(x_axis), AxisSpec(y_axis)


def _combine_iq(x: Array, axis_spec: AxisSpec) -> tuple[Array, AxisSpec]:
    """Return `x` as a complex array if it has an I/Q axis, and `axis_spec` with that axis and its offset."""
    axis = axes.infer_iq_axis(x)
    if axis is None:
        return x, axis_spec
    offset = axes.infer_iq_offset(x)
    return axes.combine_iq(x, axis, offset), replace(axis_spec, iq_axis=axis, iq_offset=offset)


def _infer_layout(x: Array, y: Array, task: Task, options: SpecOptions, name: str) -> Layout:
    if options.layout:
        has_column_axis_only = x.ndim <= 2 or (options.layout == "table" and x.shape[2:] == (1,))
        if not has_column_axis_only:
            raise DataError(
                f'With `layout="{options.layout}"`, expected {name} to have shape (rows[, columns]). '
                f"Received: shape {x.shape}. Signals and images with a channel axis need no `layout`."
            )
        return options.layout
    if x.ndim > 2:
        return "examples"
    if task == "classify":
        return "table"
    column_count = x.size // len(x)
    has_long_rows = column_count > MAX_CHANNEL_COUNT
    if has_long_rows and column_count in y.shape[1:3]:
        return "examples"  # signals with a target at each position
    if x.dtype.kind != "c" and column_count > 1:
        raise DataError(
            f"{name} has {column_count} real columns and numeric targets, so its layout is ambiguous. {_LAYOUT_HINT}"
        )
    if has_long_rows:
        return "table"
    if _has_sorted_column(x) or _has_sorted_column(y):
        raise DataError(f"The rows of {name} are sorted by value, which is unusual for a time series. {_LAYOUT_HINT}")
    return "signal"


def _has_sorted_column(x: Array) -> bool:
    rows = arrays.sample_rows(x).astype(complex)
    steps = np.diff(np.stack([rows.real, rows.imag, abs(rows)], axis=-1), axis=0)
    return bool(((steps >= 0).all(axis=0) != (steps <= 0).all(axis=0)).any())


def infer_input_shape(input_axes: AxisSpec, target_axes: AxisSpec, spatial_ranks: tuple[int, ...], name: str) -> Shape:
    """Return the shape of one example for a model that takes `spatial_ranks` spatial axes."""
    shape, target_shape = input_axes.shape, target_axes.shape
    assert shape is not None
    has_targets_along_length = (
        len(shape) == 2 and target_shape and len(target_shape) == 2 and shape[0] == target_shape[0] > 1
    )
    if has_targets_along_length and target_shape != shape and 1 in spatial_ranks:
        spatial_ranks = (1,)
    return axes.infer_input_shape(shape, spatial_ranks, name)


def reshape_targets(
    y: Array, stored_shape: Shape, layout: Layout, input_shape: tuple[int | None, ...], name: str
) -> tuple[Array, TargetSpec]:
    """Return regression targets with a channel axis, and their spec without statistics."""
    if layout == "examples":
        shape = axes.infer_target_shape(stored_shape, input_shape, name)  # type: ignore[arg-type]
    elif sum(size > 1 for size in stored_shape) > 1:
        raise DataError(f"Expected {name} to have shape (rows[, channels]). Received: shape {y.shape}.")
    else:
        shape = (y.size // len(y),)
    per_position = layout == "signal" or len(shape) > 1
    has_channel_axis = shape[-1] > 1 or stored_shape == shape
    target_spec = TargetSpec(shape[-1], y.dtype.kind == "c", per_position, [], [], y.dtype.name, has_channel_axis)
    return axes.reshape_examples(y, shape), target_spec


def _check_time_series(split: Split, raw: RawSplit, min_length: int) -> None:
    if split.x.ndim != 2:
        raise DataError(f"Expected {raw.x_name} to be one time series, as in training. Received: shape {raw.x.shape}.")
    if len(split.x) < min_length:
        raise DataError(
            f"Expected the time series {raw.x_name} to have at least {min_length} samples. Received: {len(split.x)}. "
            'If its rows are independent, pass `layout="table"`.'
        )
    arrays.check_finite(split.x, raw.x_name)


def _get_groups(split: Split, split_name: str) -> np.ndarray | None:
    """Return the split's groups as a vector with an entry per row of `x`."""
    if split.groups is None:
        return None
    groups = np.asarray(split.groups[:])
    if groups.size != len(split.x) or max(groups.shape, default=0) != groups.size:
        raise DataError(
            f"Expected `groups` to have one entry for each of the {len(split.x):,} rows of the {split_name} split. "
            f"Received: shape {groups.shape}."
        )
    if groups.dtype.kind in "fc":
        arrays.check_finite(groups.ravel(), "`groups`")
    return groups.ravel()


def _fit_scaling(
    inputs: Mapping[str, Array], statistics: Mapping[str, InputStatistics], names: Mapping[str, str], spec: DataSpec
) -> InputScaling:
    """Return the scaling of the training split, with ranges that accept every split unchanged."""
    scaling = InputScaling.from_statistics(statistics["train"])
    levels = []
    for split_name, x in inputs.items():
        split_statistics = statistics[split_name]
        if not scaling.is_in_range(split_statistics.median_level):
            raise scaling.create_scale_error(split_statistics.median_level, names[split_name])
        if scaling.get_pixel_ratio(x, split_statistics, spec.layout == "table") not in (None, 1):
            scaling = scaling._replace(converts_pixel_range=False)
        levels += [split_statistics.levels, scaling.find_scale_outliers(x, split_statistics)[1]]
    all_levels = np.concatenate(levels)
    return scaling._replace(extreme_levels=(float(all_levels.min()), float(all_levels.max())))


def _list_precision_notes(spec: DataSpec, train: Split) -> list[str]:
    """Return a note on the columns of a table whose offset leaves fewer than about 100 float32 values in range."""
    if spec.layout != "table" or spec.is_complex:
        return []
    rows = arrays.sample_rows(train.x)[..., 0].astype(float)
    ranges = np.ptp(rows, axis=0)
    indices = np.flatnonzero((ranges > 0) & (ranges < 1e-5 * abs(rows[0])))
    if not len(indices):
        return []
    return [
        "Training in float32 loses most of the variation in these columns, counted from 0: "
        f"{format_names(map(str, indices))}. Subtract their offset first."
    ]


def _handle_outliers(spec: DataSpec, train: Split, statistics: InputStatistics) -> tuple[float | None, list[str]]:
    """Return the training split's clip limit, and notes. Only classifiers clip: a regression target depends on x."""
    is_table = spec.layout == "table"
    labels = train.y[:] if spec.task == "classify" else np.zeros(len(statistics.peaks), np.int8)
    limit = preprocessing.compute_clip_limit(train.x, labels, statistics, is_table)
    notes = []
    if limit and spec.task == "classify":
        outlier_count = np.count_nonzero(statistics.peaks > limit)
        notes.append(
            f"Training values far beyond the rest are clipped to {limit:.3g}, in {outlier_count:,} of the examples. "
            "Test data is not clipped."
        )
    elif limit:
        notes.append(
            f"Some training inputs reach {statistics.peaks.max():.3g}, far beyond the rest. They are not clipped, "
            "because their targets would no longer match. If they are errors, remove them."
        )
    if not is_table and statistics.crest_factor > preprocessing.OUTLIER_FACTOR:
        notes.append(
            f"Most examples peak at {statistics.crest_factor:.0f} times the level of their other values. "
            "If those peaks are not the signal, compress or clip them first."
        )
    return (limit if spec.task == "classify" else None), notes
