"""Inference of a segmentation `DataSpec` from the training data and the options."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from scnn.data import arrays, axes, targets
from scnn.data.axes import AxisSpec
from scnn.data.lazy_array import Array
from scnn.data.preprocessing import InputScaling
from scnn.data.readers import FileSpec, RawSplit
from scnn.data.readers.specs import MAX_CHANNEL_COUNT
from scnn.data.segmentation import conversion, crops, label_maps, windows
from scnn.data.segmentation.label_maps import UNLABELED, LabelMapSpec
from scnn.data.spec import DataSpec
from scnn.data.split import Split
from scnn.errors import DataError

if TYPE_CHECKING:
    from scnn.data.spec_inference import SpecOptions

_MAX_LOADED_SCENE_BYTES = 2**31
"""A crop of a scene on disk costs a read of its full rows, so a smaller scene is loaded for training."""
_COMMON_IGNORE_LABELS = (-1, 255)


def _get_map_shape(y: Array) -> tuple[int, ...]:
    return tuple(y.shape[:-1] if y.ndim > 1 and y.shape[-1] == 1 else y.shape)


def _resembles_label_map(raw: RawSplit) -> bool:
    """Return whether `raw.y` has one of a few integers at each position of `raw.x`."""
    if raw.y is None or not raw.y.size or raw.is_table or raw.file_paths is not None or raw.y.dtype.kind not in "buif":
        return False
    if raw.x.ndim < 3:  # It may be a table with a target per column.
        return False
    shape = _get_map_shape(raw.y)
    if len(shape) not in (2, 3) or raw.x.shape[: len(shape)] != shape or shape[-1] <= MAX_CHANNEL_COUNT:
        return False
    sample = arrays.sample_rows(raw.y)
    values = np.unique(sample).astype(float)
    are_classes = len(values) <= targets.MAX_ARBITRARY_CLASSES and bool((values == np.rint(values)).all())
    return are_classes and not (sample.ndim == 2 and targets.is_one_hot(sample))


def is_segmentation(raw: RawSplit, options: "SpecOptions") -> bool:
    """Return whether the targets are a label map. With negative integers, they may also be quantized signals."""
    if options.task == "segment" or options.ignore_label is not None:
        return True
    if options.task or options.layout or not _resembles_label_map(raw):
        return False
    assert raw.y is not None
    return bool(arrays.sample_rows(raw.y).min() >= 0)


def list_regression_notes(raw: RawSplit, options: "SpecOptions") -> list[str]:
    """Return a note if targets that were inferred to be values could be a label map."""
    if options.task or options.layout or not _resembles_label_map(raw):
        return []
    return ['The targets are a few integers. If they are a label map, pass `ignore_label` or `task="segment"`.']


def _infer_structure(raw: RawSplit, file_spec: FileSpec, options: "SpecOptions") -> DataSpec:
    """Return the spec without its input statistics."""
    x, y = raw.x, raw.y
    assert y is not None
    arrays.check_not_empty(x, raw.x_name)
    arrays.check_not_empty(y, raw.y_name)
    arrays.check_numeric(x, raw.x_name)
    input_axes = target_axes = AxisSpec(options.examples or "first")
    if options.examples == "last":
        x, y = axes.move_examples_first(x, "last", raw.x_name), axes.move_examples_first(y, "last", raw.y_name)
    input_shape = x.shape
    if options.iq and x.dtype.kind != "c":
        if x.shape[-1] != 2:
            raise DataError(
                f"With `iq=True` and a label map, expected the last axis of {raw.x_name} to have length 2. "
                f"Received: shape {raw.x.shape}."
            )
        input_shape = x.shape[:-1]
        input_axes = replace(input_axes, iq_axis=x.ndim - 1, iq_offset=axes.infer_iq_offset(x))

    shape = _get_map_shape(y)
    is_time_series = options.layout == "signal"
    if len(shape) not in ((1,) if is_time_series else (2, 3)) or shape not in (input_shape, input_shape[:-1]):
        raise DataError(
            "Expected a label map with the inputs' shape, apart from their channels on the last axis: (height, width), "
            '(tiles, height, width), (signals, length) with `examples="first"`, or (time,) with `layout="signal"`. '
            f"Received: {raw.x_name} of shape {raw.x.shape} and {raw.y_name} of shape {raw.y.shape}."  # type: ignore[union-attr]
        )
    is_scene = is_time_series or (len(shape) == 2 and not options.examples)
    spatial_shape = shape if is_scene else shape[1:]
    has_channel_axis = len(input_shape) > len(shape)

    labels = [label for label in label_maps.list_labels(y, raw.y_name) if label != options.ignore_label]
    if len(labels) < 2:
        raise DataError(f"Expected the label map {raw.y_name} to have at least two classes. Received: {labels}.")
    crop_shape = crops.select_crop_shape(spatial_shape, is_scene or len(x) == 1)
    return DataSpec(
        "examples",
        "segment",
        (*[None] * len(spatial_shape), input_shape[-1] if has_channel_axis else 1),
        x.dtype.kind == "c" or options.iq,
        InputScaling.from_white(1.0),
        tuple(map(str, labels)),
        input_axes=input_axes,
        target_axes=target_axes,
        file_spec=file_spec,
        label_map=LabelMapSpec(options.ignore_label, y.dtype.name, is_scene, has_channel_axis, crop_shape),
    )


def _check_disjoint_labels(splits: Mapping[str, Split], raw_splits: Mapping[str, RawSplit], spec: DataSpec) -> None:
    assert spec.label_map is not None
    for (first_name, first), (second_name, second) in combinations(splits.items(), 2):
        if first.x is not second.x:
            continue
        if shared_count := np.count_nonzero((first.y[:] != UNLABELED) & (second.y[:] != UNLABELED)):
            ignore_label = spec.label_map.ignore_label
            advice = "Pass the value of unlabeled positions as `ignore_label`."
            raise DataError(
                f"Expected each position of the inputs to be labeled in at most one split. Received: {shared_count:,} "
                f"positions labeled in both {raw_splits[first_name].y_name} and {raw_splits[second_name].y_name}. "
                + (advice if ignore_label is None else f"Set them to {ignore_label} in one of the two.")
            )


def _list_label_notes(spec: DataSpec, train: Split, options: "SpecOptions") -> list[str]:
    """Return notes on a label map that may have been meant otherwise."""
    assert spec.label_map is not None
    notes = []
    counts = label_maps.count_split_classes(train, len(spec.class_names))
    if options.ignore_label is None and len(counts) > 2:
        candidates = [label for label in map(str, _COMMON_IGNORE_LABELS) if label in spec.class_names]
        if spec.class_names[counts.argmax()] == "0" and 2 * counts.max() > counts.sum():
            candidates.append("0")
        if candidates and not options.task:
            label = candidates[0]
            notes.append(f"The label {label} is a class. If it marks unlabeled positions, pass `ignore_label={label}`.")
    elif options.ignore_label is not None and counts.sum() == train.y.size:
        notes.append(f"No position of the training labels has `ignore_label={options.ignore_label}`.")
    if spec.label_map.is_scene and train.y.ndim == 3:
        y = train.y[0]
        row_changes, column_changes = np.count_nonzero(y[1:] != y[:-1]), np.count_nonzero(y[:, 1:] != y[:, :-1])
        if row_changes > max(4 * column_changes, y.size // 4):
            notes.append('The data is read as one scene. If each row is a separate signal, pass `examples="first"`.')
    return notes


def infer_spec(
    raw_splits: Mapping[str, RawSplit], file_spec: FileSpec, options: "SpecOptions"
) -> tuple[DataSpec, dict[str, Split], list[str]]:
    """Return the spec, the provided splits, and notes. Splits whose inputs are equal share one array."""
    raw = raw_splits["train"]
    spec = _infer_structure(raw, file_spec, options)
    splits: dict[str, Split] = {}
    for name, raw_split in raw_splits.items():
        split = conversion.convert_split(raw_split, spec)
        x = split.x
        if name == "train":
            statistics = conversion.compute_input_statistics(x, raw.x_name)
            if not statistics.level:
                raise DataError(f"{raw.x_name} is all zeros.")
            spec = replace(spec, scaling=InputScaling.from_statistics(statistics))
        elif conversion.check_scale(x, spec, raw_split.x_name)[0] != 1:
            raise spec.scaling.create_scale_error(conversion.compute_input_statistics(x, name).level, raw_split.x_name)
        hashes = windows.hash_examples(x, spec.scaling.scale)
        if copies := [other.x for other in splits.values() if np.array_equal(np.asarray(other.hashes), hashes)]:
            x = copies[0]
        elif isinstance(x, windows.SceneArray) and x.nbytes <= _MAX_LOADED_SCENE_BYTES:
            x = windows.SceneArray(x.scene[:])
        splits[name] = split._replace(x=x, hashes=hashes)
    _check_disjoint_labels(splits, raw_splits, spec)
    return spec, splits, _list_label_notes(spec, splits["train"], options)
