"""The `DataSpec`: how a run reads data. It is inferred once from the training data, and saved with the run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from scnn.data import arrays, axes, readers, summary, targets, time_series
from scnn.data.axes import AxisSpec
from scnn.data.lazy_array import Array
from scnn.data.preprocessing import MAX_SCALE_RATIO, InputScaling, compute_column_peaks, compute_statistics
from scnn.data.readers import FileSpec, MediaSpec, RawSplit, ReadOptions
from scnn.data.segmentation import conversion
from scnn.data.segmentation.label_maps import LabelMapSpec
from scnn.data.split import Split
from scnn.data.targets import TargetSpec, Task
from scnn.errors import DataError

type Layout = Literal["table", "signal", "examples"]

_MIN_TYPICAL_COUNT = 10
"""The median of fewer examples may be as extreme as any one example of the data set."""


@dataclass(frozen=True)
class Inputs:
    """New data in the form that a run was trained on.

    Attributes:
        split: the examples or the time series. Its `y` is None if they are unlabeled.
        divisor: the saved model takes `split.x / divisor`.
        notes: what was altered or is suspicious.
        description: the data's name in a report.
        source_name: the name of the array or its file.
        file_paths: the file of each example, if each has its own.
    """

    split: Split
    divisor: float
    is_time_series: bool
    notes: tuple[str, ...] = ()
    description: str = "x"
    source_name: str = "x"
    file_paths: Sequence[Path] | None = field(default=None, repr=False)

    def get_name(self, index: int) -> str:
        """Return the name of row `index` of `split.x`."""
        return f"{self.source_name}[{index}]" if self.file_paths is None else str(self.file_paths[index])


@dataclass(frozen=True)
class DataSpec:
    """How stored data becomes a model's inputs and targets.

    Attributes:
        layout: "table" for independent rows, "signal" for one time series, "examples" for signals or images.
        input_shape: of one example, `(*space, channels)`. A time series has `(None, channels)`. In
            segmentation, every spatial size is None.
        class_names: in the order of the model's outputs. Empty in regression.
        targets: None except in regression.
        sample_rate: in Hz, if the inputs are audio.
        file_spec: the keys, columns and media format with which files are read.
        is_legacy: whether the run began with record format 1 or 2, whose splits ignore duplicates and rare classes.
        column_peaks: the largest modulus of each column in all splits, if the data is a table of up to 256 columns.
        label_map: None except in segmentation.
    """

    layout: Layout
    task: Task
    input_shape: tuple[Any, ...]
    is_complex: bool
    scaling: InputScaling
    class_names: tuple[str, ...] = ()
    targets: TargetSpec | None = None
    sample_rate: int | None = None
    input_axes: AxisSpec = field(default_factory=AxisSpec)
    target_axes: AxisSpec = field(default_factory=AxisSpec)
    file_spec: FileSpec = field(default_factory=FileSpec)
    is_legacy: bool = False
    column_peaks: tuple[float, ...] | None = None
    label_map: LabelMapSpec | None = None

    def __str__(self) -> str:
        return summary.format_spec(self)

    def __repr__(self) -> str:
        return f"<DataSpec: {summary.describe_inputs(self)}; {summary.describe_task(self)}>"

    @property
    def is_time_series(self) -> bool:
        return self.layout == "signal"

    def to_dict(self) -> dict[str, Any]:
        """Return the spec as JSON-compatible values."""
        values = vars(self) | {
            "scaling": self.scaling._asdict(),
            "targets": self.targets._asdict() if self.targets else None,
            "input_axes": asdict(self.input_axes),
            "target_axes": asdict(self.target_axes),
            "file_spec": self.file_spec.to_dict(),
        }
        del values["label_map"]  # A key with None would change the names of other runs.
        if self.label_map:
            values["label_map"] = self.label_map._asdict()
        return _convert_sequences(values, list)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        fields = _convert_sequences(dict(values), tuple)
        fields["scaling"] = InputScaling(**fields["scaling"])
        fields["targets"] = TargetSpec(**values["targets"]) if values["targets"] else None
        fields["input_axes"] = AxisSpec(**fields["input_axes"])
        fields["target_axes"] = AxisSpec(**fields["target_axes"])
        fields["file_spec"] = FileSpec.from_dict(values["file_spec"])
        if "label_map" in fields:
            fields["label_map"] = LabelMapSpec(**fields["label_map"])
        return cls(**fields)

    def prepare_inputs(self, x: Any, name: str = "x") -> Inputs:
        """Return an array, list, tensor or data frame as inputs of this spec. `name` is used in messages."""
        return self._create_inputs(self._create_raw_split(x, None, name, ""), name, name)

    def prepare_labeled(self, x: Any, y: Any) -> Inputs:
        """Return inputs and their targets in the form of this spec."""
        if y is None:
            raise DataError("Expected the targets of x. Received: y=None.")
        return self._create_inputs(self._create_raw_split(x, y, "x", "y"), "x", "the given arrays")

    def read_inputs(self, paths: Sequence[str | Path]) -> Iterator[Inputs]:
        """Yield the inputs in files and directories, in order."""
        for raw, notes in readers.read_inputs([Path(path) for path in paths], self._get_reading_spec()):
            yield self._create_inputs(raw._replace(y=None), str(raw.container_path or raw.x_name), raw.x_name, notes)

    def read_labeled(self, path: str | Path) -> Inputs:
        """Return the test split of a data set's file or directory, or all of it if it has no splits."""
        raw_splits, _, notes = readers.read_splits(Path(path), ReadOptions(), self._get_reading_spec(), ("test", ""))
        if len(raw_splits) > 1:
            raise DataError(
                f"Expected {path} to have a test split, or no splits. Received: {' and '.join(raw_splits)}."
            )
        ((split_name, raw),) = raw_splits.items()
        description = f"the {split_name} split of {path}" if split_name else f"all of {path}"
        return self._create_inputs(raw, raw.x_name, description, notes)

    def _create_raw_split(self, x: Any, y: Any, x_name: str, y_name: str) -> RawSplit:
        """Return in-memory data as a `RawSplit`, with a data frame's columns in the order of training."""
        arrays.check_row_alignment(x, {y_name: y}, x_name)
        x = arrays.convert_inputs(x, self.file_spec, x_name)
        if y is not None:
            y = arrays.convert_targets([y] if np.isscalar(y) else y, self.file_spec, y_name)
        return RawSplit(x, y, None, x_name, y_name)

    def _get_reading_spec(self) -> FileSpec:
        """Return `file_spec`, extended so that a run on arrays of pixels also reads image files."""
        has_image_shape = len(self.input_shape) == 3 and self.input_shape[2] <= axes.MAX_IMAGE_CHANNEL_COUNT
        if self.file_spec.media is None and self.scaling.white and has_image_shape and not self.label_map:
            media = MediaSpec(kind="image", shape=self.input_shape, white=self.scaling.white)
            return replace(self.file_spec, media=media)
        return self.file_spec

    def _create_inputs(self, raw: RawSplit, source_name: str, description: str, notes: Sequence[str] = ()) -> Inputs:
        split, axis_notes = self.convert_split(raw)
        is_time_series = self.is_time_series and split.x.ndim == 2
        inputs = Inputs(split, self.scaling.scale, is_time_series, (), description, source_name, raw.file_paths)
        notes = [*notes, *axis_notes]
        if self.label_map:
            ratio, scale_notes = conversion.check_scale(split.x, self, raw.x_name)
            return replace(inputs, divisor=self.scaling.scale * ratio, notes=(*notes, *scale_notes))
        if is_time_series and raw.y is not None:
            inputs = replace(inputs, split=time_series.select_range(split, 0, len(split.x)))
            notes.append(f"The first {inputs.split.indices[0]} samples lack their history, and are not scored.")
        elif self.is_time_series and raw.y is not None:
            notes.append("Each example starts without history. Its first samples are scored like the others.")

        media = self.file_spec.media
        has_raw_values = media and (media.kind == "array" or (media.kind == "image" and media.white == 1))
        if raw.file_paths is not None and not has_raw_values:  # audio and integer pixels have fixed units
            if media is None:  # The training arrays may have used less than the range of the files' bit depth.
                notes += self._list_dark_image_notes(inputs)
            return replace(inputs, notes=tuple(notes))
        ratio, scale_notes = self._check_scale(inputs, raw.x_name)
        return replace(inputs, divisor=self.scaling.scale * ratio, notes=(*notes, *scale_notes))

    def _list_dark_image_notes(self, inputs: Inputs) -> list[str]:
        peaks = compute_statistics(inputs.split.x, inputs.source_name).peaks
        indices = np.flatnonzero(peaks <= self.scaling.levels[0] / MAX_SCALE_RATIO).tolist()
        return [_format_scale_note("weaker", map(inputs.get_name, indices), len(indices))] if indices else []

    def _list_column_notes(self, x: Array, ratio: float, name: str) -> list[str]:
        """Return a note on columns in other units. Beside a column of larger values, they change no row's level."""
        if self.column_peaks is None:
            return []
        limits = MAX_SCALE_RATIO * np.array(self.column_peaks)
        indices = np.flatnonzero((limits > 0) & (compute_column_peaks(x) / ratio > limits))
        names = (f"{name}[:, {index}]" for index in indices)
        return [_format_scale_note("stronger", names, len(indices))] if len(indices) else []

    def convert_split(self, raw: RawSplit) -> tuple[Split, list[str]]:
        """Return stored arrays with this spec's axes and class indices, and notes on how they were read."""
        if self.label_map:
            return conversion.convert_split(raw, self), []
        if raw.y is not None:
            arrays.check_not_empty(raw.y, raw.y_name)
        counts = () if raw.y is None else (len(raw.y), raw.y.shape[-1])
        input_axes = self.input_axes if raw.file_paths is None else replace(self.input_axes, example_axis="first")
        reading = axes.find_reading(raw.x, self.input_shape, self.is_complex, input_axes, raw.x_name, counts)
        x = axes.apply_reading(raw.x, reading, input_axes, raw.x_name)
        notes = []
        if reading.arrangement == "last" and input_axes.example_axis != "last" and len(raw.x) > 1:
            notes.append(f"{raw.x_name} has shape {raw.x.shape}. Its last axis is read as the examples or samples.")
        y = None if raw.y is None else self._convert_targets(raw.y, x, raw.y_name)
        return Split(x, y, np.arange(len(x)), raw.groups), notes  # type: ignore[arg-type]

    def _convert_targets(self, y: Array, x: Array, name: str) -> Array:
        if self.targets is None:
            example_axis = axes.find_example_axis(y, len(x), self.target_axes.example_axis, name)
            return targets.encode_labels(axes.move_examples_first(y, example_axis, name), name, self.class_names)[0]
        space = x.shape[1:-1] if self.targets.per_position else ()
        is_time_series = x.ndim == 2
        expected = (None, self.targets.channels) if is_time_series else (*space, self.targets.channels)
        reading = axes.find_reading(y, expected, self.targets.complex, self.target_axes, name, [len(x)])
        if reading.shape[:-1] != (len(x), *space):
            raise DataError(
                f"Expected {name} to match the inputs' {len(x):,} rows: the lengths must be equal. "
                f"Received: shape {y.shape}."
            )
        y = axes.apply_reading(y, reading, self.target_axes, name)
        arrays.check_finite(y, name)
        return y

    def _check_scale(self, inputs: Inputs, name: str) -> tuple[float, list[str]]:
        """Return the ratio of the inputs' units to the training units, and notes on examples of unusual magnitude.

        Raises:
            DataError: if the inputs as a whole, or one far stronger than any in the data set, are in other units.
        """
        scaling = self.scaling
        x = inputs.split.x
        if inputs.is_time_series:
            arrays.check_finite(x, name)  # before windowing, so that the error has the sample's index
            x = time_series.create_windows(x)
        statistics = compute_statistics(x, name)
        if not statistics.level:
            return 1.0, []
        ratio = scaling.get_pixel_ratio(x, statistics, self.layout == "table")
        notes = []
        if ratio is None:
            ratio, level = 1.0, statistics.median_level
            is_known_extreme = len(statistics.levels) < _MIN_TYPICAL_COUNT and scaling.is_in_extreme_range(level)
            if not (scaling.is_in_range(level) or is_known_extreme):
                raise scaling.create_scale_error(level, name)
        elif ratio != 1:
            notes.append(f"{name} is converted from pixels in 0-{statistics.white:g} to 0-{scaling.white:g}.")

        indices, levels = scaling.find_scale_outliers(x, statistics, ratio)
        is_strong = levels > scaling.levels[1]
        if inputs.is_time_series:
            if is_strong.any():
                notes.append(f"Components of {name} are over {MAX_SCALE_RATIO} times stronger than the training data.")
            return ratio, notes
        if is_strong.any() and scaling.extreme_levels and not scaling.is_in_extreme_range(levels.max()):
            raise scaling.create_scale_error(levels.max(), inputs.get_name(indices[levels.argmax()]))
        for comparison, outliers in (("stronger", indices[is_strong]), ("weaker", indices[~is_strong])):
            if len(outliers):
                notes.append(_format_scale_note(comparison, map(inputs.get_name, outliers), len(outliers)))
        return ratio, notes + ([] if is_strong.any() else self._list_column_notes(x, ratio, name))


def _format_scale_note(comparison: str, names: Iterable[str], count: int) -> str:
    return (
        f"On another scale than the training set (over {MAX_SCALE_RATIO} times {comparison}), so the results may be "
        f"wrong: {summary.format_names(names, count, 3)}."
    )


def _convert_sequences(value: Any, sequence_type: type) -> Any:
    """Return nested dicts with all their lists and tuples converted to `sequence_type`."""
    if isinstance(value, dict):
        return {key: _convert_sequences(item, sequence_type) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return sequence_type(_convert_sequences(item, sequence_type) for item in value)
    return value
