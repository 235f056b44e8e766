"""Applies a segmentation `DataSpec` to stored arrays of any spatial size."""

import math
from typing import TYPE_CHECKING

import numpy as np

from scnn.data import arrays, axes
from scnn.data.lazy_array import Array
from scnn.data.preprocessing import MAX_SCALE_RATIO, InputStatistics, compute_statistics
from scnn.data.readers import RawSplit
from scnn.data.segmentation import label_maps
from scnn.data.segmentation.windows import SceneArray, get_rows
from scnn.data.split import Split
from scnn.errors import DataError

if TYPE_CHECKING:
    from scnn.data.spec import DataSpec

_MIN_TYPICAL_POSITION_COUNT = 2**12
"""A smaller input may lie within one region of low magnitude."""
_AXIS_NAMES_BY_RANK = {1: "length", 2: "height, width"}


def _convert_inputs(x: Array, spec: "DataSpec", name: str) -> Array:
    assert spec.label_map is not None
    arrays.check_not_empty(x, name)
    arrays.check_numeric(x, name)
    stored_shape, rank, channel_count = x.shape, len(spec.input_shape) - 1, spec.input_shape[-1]
    has_iq_axis = spec.input_axes.iq_axis is not None and x.dtype.kind in "uif"
    if spec.input_axes.example_axis == "last" and x.ndim > rank + spec.label_map.has_channel_axis + has_iq_axis:
        x = axes.move_examples_first(x, "last", name)
    if has_iq_axis and x.ndim > 1 and x.shape[-1] == 2:
        x = axes.combine_iq(x, x.ndim - 1, spec.input_axes.iq_offset)
    if spec.is_complex != (x.dtype.kind == "c"):
        kind = "complex" if spec.is_complex else "real"
        raise DataError(f"Expected {name} to hold {kind} data, as in training. Received: dtype {x.dtype}.")

    could_be_color = spec.label_map.has_channel_axis and x.shape[-1] <= axes.MAX_IMAGE_CHANNEL_COUNT
    if channel_count == 1 and (x.ndim == rank or (x.ndim == rank + 1 and x.shape[-1] > 1 and not could_be_color)):
        x = axes.reshape_examples(x, (*x.shape[1:], 1))
    if x.ndim not in (rank + 1, rank + 2) or x.shape[-1] != channel_count:
        raise DataError(
            f"Expected {name} to have shape ([examples,] {_AXIS_NAMES_BY_RANK[rank]}, {channel_count}), with the "
            f"channels last as in training. Received: shape {stored_shape}."
        )
    return SceneArray(x) if x.ndim == rank + 1 else x


def _align_labels(y: Array, x: Array, spec: "DataSpec", name: str) -> Array:
    """Return `y` with the shape of `get_rows(x)`, without the channel axis."""
    arrays.check_not_empty(y, name)
    stored_shape, expected = y.shape, get_rows(x).shape[:-1]
    if spec.target_axes.example_axis == "last" and not isinstance(x, SceneArray):
        y = axes.move_examples_first(y, "last", name)
    if y.shape not in (expected, (*expected, 1)):
        raise DataError(
            f"Expected the label map {name} to have a label for each position of the inputs: shape {expected}. "
            f"Received: shape {stored_shape}."
        )
    return axes.reshape_examples(y, expected[1:])


def convert_split(raw: RawSplit, spec: "DataSpec") -> Split:
    """Return stored arrays with an example axis and class indices."""
    assert spec.label_map is not None
    x = _convert_inputs(raw.x, spec, raw.x_name)
    if raw.y is None:
        return Split(x, None, np.arange(len(x)))  # type: ignore[arg-type]
    y = _align_labels(raw.y, x, spec, raw.y_name)
    class_indices = label_maps.encode_label_map(y, raw.y_name, spec.class_names, spec.label_map.ignore_label)
    return label_maps.create_split(x, class_indices.reshape(x.shape[:-1]), raw.groups)


def compute_input_statistics(x: Array, name: str) -> InputStatistics:
    """Return the statistics of tiles, of the rows of a scene, or of a time series as a whole."""
    rows = get_rows(x)
    if rows.ndim == 2:
        arrays.check_finite(rows, name)
        rows = arrays.sample_rows(rows)[None]
    return compute_statistics(rows, name)


def check_scale(x: Array, spec: "DataSpec", name: str) -> tuple[float, list[str]]:
    """Return the ratio of the units of `x` to the training units, and notes. Raise `DataError` if it is unknown."""
    scaling, statistics = spec.scaling, compute_input_statistics(x, name)
    ratio = scaling.get_pixel_ratio(x, statistics, is_table=False) if statistics.level else 1.0
    if ratio is not None:
        is_converted = ratio != 1
        return ratio, [
            f"{name} is converted from pixels in 0-{statistics.white:g} to 0-{scaling.white:g}."
        ] if is_converted else []
    if scaling.is_in_range(level := statistics.median_level):
        return 1.0, []
    if level > scaling.levels[1] or math.prod(x.shape[:-1]) >= _MIN_TYPICAL_POSITION_COUNT:
        raise scaling.create_scale_error(level, name)
    return 1.0, [f"{name} is over {MAX_SCALE_RATIO} times weaker than the training data, so the results may be wrong."]
