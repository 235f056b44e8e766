"""The readers' arguments and results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from scnn.data.lazy_array import Array

MAX_CHANNEL_COUNT = 8
"""A last axis of at most this size holds channels, where it could also be a spatial axis."""


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `load_dataset` that decide what is read from the files."""

    input_key: tuple[str, ...] = ()
    target_key: tuple[str, ...] = ()
    group_key: str | None = None
    test_pattern: str | None = None
    iq: bool = False


@dataclass(frozen=True)
class MediaSpec:
    """How a file that holds one example is converted.

    Attributes:
        kind: `"audio"` is real and has one channel. I/Q recordings are of kind `"array"`.
        shape: the shape of one example.
        sample_rate: the rate in Hz that audio is resampled to.
        white: the value of a white pixel.
        background: the gray level behind transparent pixels, from 0 to 1. If `None`, it is chosen for each image.
        recording_rate: the rate in Hz that I/Q and SigMF recordings are resampled to.
        is_complex: whether the examples are complex. The two channels of a WAV file are then I and Q.
        adjusts_length: whether arrays are padded or cropped to `shape[0]`, as audio always is.
    """

    kind: Literal["image", "audio", "array"]
    shape: tuple[int, ...]
    sample_rate: int | None = None
    white: float | None = None
    background: float | None = None
    recording_rate: float | None = None
    is_complex: bool = False
    adjusts_length: bool = False

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{**config, "shape": tuple(config["shape"])})


@dataclass(frozen=True)
class ColumnSpec:
    """The CSV columns that form an array.

    Attributes:
        channels: for each channel, the name of its column, or of its I and Q columns.
        column_count: the number of columns if the table had no header, so that the names are positions. Otherwise 0.
        is_text: whether the column holds text labels.
        offset: the value subtracted from I and from Q.
    """

    channels: tuple[tuple[str, ...], ...]
    column_count: int = 0
    is_text: bool = False
    offset: float = 0.0

    @property
    def names(self) -> list[str]:
        return [name for channel in self.channels for name in channel]

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{**config, "channels": tuple(map(tuple, config["channels"]))})


@dataclass(frozen=True)
class FileSpec:
    """How the training data was read. With the defaults, arrays and columns are found by their standard names.

    Attributes:
        input_key, target_key: the names of the arrays, without their split.
        input_columns, target_columns: for each of those arrays, its columns if it was a CSV file.
        test_pattern: the pattern that selected the test files in class directories.
        iq: whether the data was read with `iq=True`.
        recording_rate: the sample rate in Hz of a time series that was read from SigMF recordings.
        media: the conversion of files that hold one example each.
    """

    input_key: tuple[str, ...] = ()
    target_key: tuple[str, ...] = ()
    input_columns: tuple[ColumnSpec | None, ...] = ()
    target_columns: tuple[ColumnSpec | None, ...] = ()
    test_pattern: str | None = None
    iq: bool = False
    recording_rate: float | None = None
    media: MediaSpec | None = None

    def to_dict(self) -> dict[str, Any]:
        return dict(_convert_tuples_to_lists(asdict(self)))

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> Self:
        fields = dict(config)
        for name in ("input_key", "target_key"):
            fields[name] = tuple(fields.get(name, ()))
        for name in ("input_columns", "target_columns"):
            fields[name] = tuple(ColumnSpec.from_dict(item) if item else None for item in fields.get(name, ()))
        if fields.get("media"):
            fields["media"] = MediaSpec.from_dict(fields["media"])
        return cls(**fields)


def _convert_tuples_to_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_tuples_to_lists(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_convert_tuples_to_lists(item) for item in value]
    return value


class RawSplit(NamedTuple):
    """The arrays of one split, with their stored axes and dtypes.

    Attributes:
        groups: the group of each example, if `group_key` was passed.
        x_name, y_name: the arrays' names in messages.
        file_paths: the file of each example, if each has its own. The examples are then on axis 0.
        is_table: whether `x` comes from a CSV file. Its rows are then on axis 0.
        container_path: the file or directory that holds `x`, by which predictions are named.
    """

    x: Array
    y: Array | None
    groups: np.ndarray | None
    x_name: str
    y_name: str
    file_paths: Sequence[Path] | None = None
    is_table: bool = False
    container_path: Path | None = None


class Entry(NamedTuple):
    """An array in a file, which is read only when `load` is called.

    Attributes:
        nbytes: the memory that loading takes. It is 0 for formats that are read lazily.
    """

    load: Callable[[], Array]
    nbytes: int = 0


type Entries = Mapping[str, Entry]
