"""The meaning of a stored array's axes: inferred from the training data, then applied to every other array."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from scnn.data import arrays, targets
from scnn.data.lazy_array import Array, map_rows, move_last_axis_first
from scnn.data.readers.specs import MAX_CHANNEL_COUNT
from scnn.errors import DataError

type ExampleAxis = Literal["first", "last"]
type Shape = tuple[int, ...]

MAX_IMAGE_CHANNEL_COUNT = 4


@dataclass(frozen=True)
class AxisSpec:
    """How the training data stores its inputs, or its targets.

    Attributes:
        example_axis: the axis of the examples. None if a migrated run did not record it.
        iq_axis: the real axis that holds (I, Q), counted after the examples are moved first.
        iq_offset: the value subtracted from unsigned I and Q samples. None if the training samples were signed.
        shape: of one example, after I and Q are combined. None if it does not depend on the architecture.
    """

    example_axis: ExampleAxis | None = "first"
    iq_axis: int | None = None
    iq_offset: float | None = None
    shape: Shape | None = None


def infer_example_axes(
    x: Array, y: Array, x_name: str, y_name: str, examples: ExampleAxis | None, prefer_first: bool
) -> tuple[ExampleAxis, ExampleAxis]:
    """Return the example axis of `x` and of `y`: the ones whose lengths agree.

    Args:
        examples: the axis of `x`, if known.
        prefer_first: whether the format has a row per example, so that a square array is not ambiguous.
    """
    if x.ndim == 2 and len(x) == 1:  # a row vector
        x_axis: ExampleAxis = "last"
    else:
        x_axis = examples or _infer_input_example_axis(x, y, x_name, y_name, prefer_first)
    count = len(x) if x_axis == "first" else x.shape[-1]
    return x_axis, find_example_axis(y, count, x_axis, y_name)


def _infer_input_example_axis(x: Array, y: Array, x_name: str, y_name: str, prefer_first: bool) -> ExampleAxis:
    if x.ndim == 1:
        return "first"
    last_axes_agree = y.ndim > 1 and x.shape[-1] == y.shape[-1]
    label_count = y.size if y.size == max(y.shape) else len(y)
    if x.ndim == y.ndim == 2 and last_axes_agree and max(len(x), len(y)) <= MAX_CHANNEL_COUNT < x.shape[1]:
        return "last"  # a row per channel
    if label_count == len(x):
        is_square = y.size == len(x) == x.shape[-1] and not prefer_first
        is_image_stack = x.ndim == 3 and last_axes_agree and len(x) == x.shape[1] != x.shape[2]
        if (is_square or is_image_stack) and x.shape[-1] > MAX_CHANNEL_COUNT:
            raise DataError(
                f"{x_name} has shape {x.shape} and {y_name} has shape {y.shape}, so the examples could be on the first "
                'or the last axis. Pass `examples="first"` or `examples="last"`.'
            )
        return "first"
    if label_count == x.shape[-1]:
        return "last"
    if last_axes_agree and len(x) != y.shape[-1]:
        has_few_rows = len(y) <= MAX_CHANNEL_COUNT < y.shape[-1]
        if has_few_rows or (y.ndim == 2 and len(y) < y.shape[1] and targets.is_one_hot(y[:].T)):
            return "last"
        raise DataError(
            f"{y_name} has {len(y)} targets for {len(x)} examples: the lengths must be equal. "
            'If the examples are on the last axis, pass `examples="last"`.'
        )
    return "first"


def find_example_axis(y: Array, count: int, preferred: ExampleAxis | None, name: str) -> ExampleAxis:
    """Return the axis of the targets `y` whose length is `count`."""
    if y.ndim > 1 and y.shape[-1] == count and (preferred == "last" or len(y) != count):
        return "last"
    if len(y) != count:
        target_count = y.size if y.size == max(y.shape) else len(y)
        raise DataError(f"{name} has {target_count} targets for {count} examples: the lengths must be equal.")
    return "first"


def move_examples_first(x: Array, example_axis: ExampleAxis, name: str) -> Array:
    return move_last_axis_first(x, name) if example_axis == "last" and x.ndim > 1 else x


def list_iq_axes(shape: Shape) -> list[int]:
    """Return the axes of length 2 that can hold (I, Q): the last, then the one after the examples."""
    if len(shape) < 2:
        return []
    leading_axis = 2 if len(shape) == 4 and shape[1] == 1 else 1
    return [axis for axis in dict.fromkeys((len(shape) - 1, leading_axis)) if shape[axis] == 2]


def infer_iq_axis(x: Array) -> int | None:
    return next(iter(list_iq_axes(x.shape)), None) if x.dtype.kind in "uif" else None


def infer_iq_offset(x: Array) -> float | None:
    """Return the midpoint of unsigned samples: 127.5 for 8 bits, 2047.5 for 12 bits in uint16. None if signed."""
    if x.dtype.kind != "u":
        return None
    median = max(float(np.median(arrays.sample_rows(x))), 1.0)
    bit_depth = min(max(round(math.log2(median)) + 1, 8), 8 * x.dtype.itemsize)
    return (2**bit_depth - 1) / 2


def combine_iq(x: Array, axis: int, offset: float | None) -> Array:
    """Return `x` as a complex array, with `axis` read as (I, Q) and `offset` subtracted from both."""

    def combine_rows(rows: np.ndarray) -> np.ndarray:
        real, imaginary = np.moveaxis(rows, axis, 0)
        z = np.empty(real.shape, np.result_type(rows, np.complex64))
        z.real, z.imag = real, imaginary
        if offset:
            z -= complex(offset, offset)
        return z

    return map_rows(x, combine_rows)


def reshape_examples(x: Array, shape: Shape) -> Array:
    return x if x.shape[1:] == shape else map_rows(x, lambda rows: rows.reshape(len(rows), *shape))


def infer_input_shape(shape: Shape, spatial_ranks: Collection[int], name: str) -> Shape:
    """Return the stored `shape` of one example as `(*space, channels)`.

    Two axes are a signal's (length, channels) or an image's (height, width). `spatial_ranks`, the numbers of spatial
    axes that the model accepts, decide. If it accepts both, a square or a long last axis means an image. One axis
    needs a model that accepts rank 0 or 1.
    """
    if len(shape) > 3 or (len(shape) < 2 and min(spatial_ranks) > 1):
        raise DataError(
            f"Expected {name} to hold images (height, width[, channels]) or, for an `arch` that takes one spatial axis "
            f"such as resnet, signals (length[, channels]). Received: examples of shape {shape}."
        )
    if len(shape) < 2:
        return (math.prod(shape), 1)
    if len(shape) == 2 and 1 in spatial_ranks:
        length, channels = shape
        if length == 1 and channels > MAX_IMAGE_CHANNEL_COUNT:
            return (channels, 1)
        if length <= MAX_IMAGE_CHANNEL_COUNT < channels:
            raise _create_channels_first_error(shape, name)
        if 2 not in spatial_ranks or (channels <= MAX_CHANNEL_COUNT and length != channels):
            return shape
    height, width, channels = shape if len(shape) == 3 else (*shape, 1)
    has_many_channels = channels > max(height, MAX_IMAGE_CHANNEL_COUNT)
    if has_many_channels and width > 1 and (height <= MAX_IMAGE_CHANNEL_COUNT or width == channels):
        raise _create_channels_first_error(shape, name)
    return (height, channels) if width == 1 and 2 not in spatial_ranks else (height, width, channels)


def _create_channels_first_error(shape: Shape, name: str) -> DataError:
    iq_hint = " If the axis of length 2 holds I and Q, pass `iq=True`." if 2 in shape[:2] else ""
    return DataError(
        f"Expected the channels of {name} last. Received: examples of shape {shape}, which look like channels first. "
        f"Move them with np.moveaxis(x, 1, -1).{iq_hint}"
    )


def infer_target_shape(shape: Shape, input_shape: Shape, name: str) -> Shape:
    """Return the stored `shape` of one example's regression targets as `([*space,] channels)`."""
    space = input_shape[:-1]
    if shape in (space, (1, *space)) and shape != (1,):
        return (*space, 1)
    if len(shape) > 1 and shape[:-1] != space:
        iq_hint = " If an axis holds I and Q, pass `iq=True`." if 2 in shape else ""
        raise DataError(
            f"Expected {name} to hold a vector per example, or per position with the channels last. "
            f"Received: targets of shape {shape} for inputs of shape {input_shape}.{iq_hint}"
        )
    return shape or (1,)


class Reading(NamedTuple):
    """One way to convert a stored array to examples of the expected shape, or to a time series.

    Attributes:
        arrangement: "first" or "last" is the example axis. "single" adds that axis, and "batch" removes a batch axis
            of size 1 from a time series.
        iq_axis: the axis that holds (I, Q), after the arrangement.
        shape: of the result.
    """

    arrangement: str
    iq_axis: int | None
    shape: Shape


def _iterate_readings(
    x: Array, expected: tuple[int | None, ...], is_complex: bool, axes: AxisSpec, arrangements: list[str]
) -> Iterator[Reading]:
    """Yield the readings whose examples have the `expected` shape, apart from axes of size 1. None is any length."""
    arranged_shapes = {"first": x.shape, "last": (x.shape[-1], *x.shape[:-1]), "single": (1, *x.shape)}
    if len(x) == 1 and x.ndim > 2:
        arranged_shapes["batch"] = x.shape[1:]
    for arrangement in arrangements:
        if not (shape := arranged_shapes.get(arrangement)):
            continue
        iq_axes: list[int | None] = [None]
        if is_complex and x.dtype.kind != "c":
            iq_axes = [*sorted(list_iq_axes(shape), key=lambda axis: axis != axes.iq_axis)]
        for iq_axis in iq_axes:
            sizes = [size for axis, size in enumerate(shape) if axis not in (0, iq_axis) and size != 1]
            length = sizes[0] if sizes and sizes[0] > MAX_CHANNEL_COUNT else 0
            example_shape = tuple(size or length for size in expected)
            if sizes == [size for size in example_shape if size != 1]:
                yield Reading(arrangement, iq_axis, (shape[0], *example_shape))


def find_reading(
    x: Array,
    expected: tuple[int | None, ...],
    is_complex: bool,
    axes: AxisSpec,
    name: str,
    counts: Collection[int] = (),
) -> Reading:
    """Return the reading that gives `x` the `expected` shape of one example. The training data's axes have priority.

    Args:
        expected: `(None, channels)` accepts a time series, or a batch of signals of any one length.
        counts: the possible numbers of examples, where the targets show them.
    """
    arrays.check_not_empty(x, name)
    arrays.check_numeric(x, name)
    has_iq_axis = x.dtype.kind in "uif" and 2 in x.shape
    if is_complex != (x.dtype.kind == "c") and not (is_complex and has_iq_axis):
        kind = "complex" if is_complex else "real"
        raise DataError(f"Expected {name} to hold {kind} data, as in training. Received: dtype {x.dtype}.")

    preferred = axes.example_axis or "first"
    if expected[0] is None:
        readings = list(_iterate_readings(x, expected[1:], is_complex, axes, [preferred, "first", "batch", "last"]))
        if not readings:
            readings = list(_iterate_readings(x, expected, is_complex, axes, ["first", axes.example_axis or "last"]))
    else:
        readings = list(_iterate_readings(x, expected, is_complex, axes, [preferred, "first", "single", "last"]))
    description = f"({', '.join(str(size or 'any length') for size in expected)})"
    if not readings:
        raise DataError(
            f"Expected {name} to hold examples of shape {description} with the channels last, as in training. "
            f"Received: shape {x.shape}."
        )
    for reading in readings:
        if reading.shape[0] in counts:
            return reading

    reading = readings[0]
    is_transposed = reading.arrangement == "last" and preferred == "first"
    could_be_channels = x.ndim == len(expected) and x.shape[-1] <= MAX_IMAGE_CHANNEL_COUNT and expected[0] is not None
    if is_transposed and could_be_channels and (axes.example_axis or x.ndim == 3):
        raise DataError(
            f"Expected {name} to hold examples of shape {description}. Received: shape {x.shape}, which could be one "
            f"example with {x.shape[-1]} channels, or {x.shape[-1]} examples on the last axis. Convert it to "
            f"{expected[-1]} channel, or move the examples to the first axis."
        )
    return reading


def apply_reading(x: Array, reading: Reading, axes: AxisSpec, name: str) -> Array:
    if reading.arrangement == "single":
        x = x[:][None]
    elif reading.arrangement == "batch":
        x = x[0]
    elif reading.arrangement == "last":
        x = move_examples_first(x, "last", name)
    if reading.iq_axis is not None:
        offset = infer_iq_offset(x) if axes.iq_offset is None else axes.iq_offset
        is_centered = offset and x.dtype.kind != "u" and arrays.sample_rows(x).min() < 0
        x = combine_iq(x, reading.iq_axis, None if is_centered else offset)
    return reshape_examples(x, reading.shape[1:])
