"""The printed summary of a `DataSpec` and of a `Dataset`."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from scnn.data import overlap, splitting, time_series
from scnn.data.axes import AxisSpec
from scnn.data.readers.specs import MAX_CHANNEL_COUNT
from scnn.data.segmentation import summary as segmentation_summary
from scnn.utils.text import escape_unprintable

if TYPE_CHECKING:
    from scnn.data.dataset import Dataset
    from scnn.data.spec import DataSpec

_MAX_TARGET_RATIO = 10
"""The summary reports a larger ratio of two targets' deviations, or of the targets' power to their variance."""


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_names(names: Iterable[str], count: int, max_count: int = 12) -> str:
    """Join the first `max_count` of `count` names."""
    listed = ", ".join(islice(names, max_count))
    return listed if count <= max_count else f"{listed} and {count - max_count:,} more"


def describe_inputs(spec: "DataSpec") -> str:
    if spec.label_map:
        return segmentation_summary.describe_inputs(spec)
    kind = "complex " if spec.is_complex else ""
    *space, channel_count = spec.input_shape
    channels = format_count(channel_count, "channel")
    if spec.layout == "signal":
        return f"samples of one {kind}time series with {channels}"
    if spec.layout == "table":
        return f"rows of a table with {format_count(space[0], f'{kind}column')}"
    if spec.sample_rate:
        return f"recordings of {space[0]:,} samples at {spec.sample_rate:,} Hz"
    if len(space) == 1:
        return f"{kind}signals of length {space[0]} with {channels}"
    return f"{kind}images of {'x'.join(map(str, spec.input_shape))}"


def describe_task(spec: "DataSpec") -> str:
    if spec.targets is None:
        class_count = len(spec.class_names)
        description = f"{spec.task} into {class_count:,} classes: {format_names(spec.class_names, class_count)}"
        ignore_label = spec.label_map.ignore_label if spec.label_map else None
        return description if ignore_label is None else f"{description}; {ignore_label} is unlabeled"
    values = format_count(spec.targets.channels, "complex value" if spec.targets.complex else "real value")
    return f"regress on {values} {'at each position' if spec.targets.per_position else 'per example'}"


def _describe_axes(array_name: str, axes: AxisSpec, is_time_series: bool) -> list[str]:
    descriptions = []
    if axes.example_axis == "last":
        descriptions.append(f"{array_name} has its {'samples' if is_time_series else 'examples'} on the last axis")
    if axes.iq_axis is not None:
        centering = f", centered by subtracting {axes.iq_offset}" if axes.iq_offset else ""
        descriptions.append(f"{array_name} has an I/Q axis{centering}")
    return descriptions


def _format_lines(data_description: str, spec: "DataSpec", notes: Iterable[str]) -> str:
    lines = [("Data", data_description), ("Task", describe_task(spec))]
    file_spec = spec.file_spec
    for label, keys, column_specs in (
        ("Inputs", file_spec.input_key, file_spec.input_columns),
        ("Targets", file_spec.target_key, file_spec.target_columns),
    ):
        column_names = [
            name for columns in column_specs if columns and not columns.column_count for name in columns.names
        ]
        if names := column_names or keys:
            lines.append((label, format_names(names, len(names))))
    axis_descriptions = [
        *_describe_axes("x", spec.input_axes, spec.is_time_series),
        *_describe_axes("y", spec.target_axes, spec.is_time_series),
    ]
    if axis_descriptions:
        lines.append(("Axes", "; ".join(axis_descriptions)))
    lines += [("Note", note) for note in notes]
    return "\n".join(f"{label:9}{escape_unprintable(text)}" for label, text in lines)


def format_spec(spec: "DataSpec") -> str:
    return _format_lines(describe_inputs(spec), spec, ())


def format_dataset(dataset: "Dataset") -> str:
    train, val, test = dataset.split_sizes.values()
    sizes = f"{train:,} training, {val:,} validation and {test:,} test"
    return _format_lines(f"{dataset.name}: {sizes} {describe_inputs(dataset.spec)}", dataset.spec, dataset.notes)


def list_split_notes(dataset: "Dataset") -> list[str]:
    """Return notes on the shape and the splits, which depend on the architecture and the fold."""
    notes = []
    if (channel_count := dataset.spec.input_shape[-1]) > MAX_CHANNEL_COUNT:
        notes.append(f"The last axis is read as {channel_count} channels. If they are on another axis, move them last.")
    if dataset.train.groups is not None:
        counts = [
            f"{len(np.unique(split.groups[split.indices])):,} {name}"
            for name, split in zip(("training", "validation", "test"), dataset.splits.values(), strict=True)
            if split.groups is not None
        ]
        notes.append(f"No group lies in two splits. Groups: {', '.join(counts)}.")
    if dataset.spec.label_map:
        return notes + segmentation_summary.list_split_notes(dataset)
    notes += _list_target_notes(dataset.spec)
    if dataset.spec.is_time_series:
        return notes + _list_warm_up_notes(dataset) + _list_time_series_overlap_notes(dataset)
    return notes + _list_example_notes(dataset)


def _list_target_notes(spec: "DataSpec") -> list[str]:
    """Return notes on regression targets whose NMSE looks better than the fit is."""
    if spec.targets is None:
        return []
    notes = []
    deviations = np.array(spec.targets.deviations)
    varying = deviations[deviations > 0]
    if varying.max() > _MAX_TARGET_RATIO * varying.min():
        notes.append(
            f"The standard deviations of the targets range from {varying.min():.3g} to {varying.max():.3g}. The "
            "largest dominate the loss and the NMSE, so the others may not be learned. If the targets have different "
            "units, divide each by its standard deviation."
        )
    power_ratio = 1 + np.square(np.divide(spec.targets.means, spec.targets.unit)).mean()
    if power_ratio > _MAX_TARGET_RATIO:
        notes.append(
            "The NMSE is relative to the targets' power, including their mean. Always predicting the mean scores "
            f"{-10 * np.log10(power_ratio):.1f} dB."
        )
    return notes


def _list_warm_up_notes(dataset: "Dataset") -> list[str]:
    notes = []
    for name, split in (("validation", dataset.val), ("test", dataset.test)):
        if warm_up_length := time_series.count_warm_up_samples(split):
            notes.append(f"The first {warm_up_length} {name} samples lack their history, and are not scored.")
    return notes


def _list_time_series_overlap_notes(dataset: "Dataset") -> list[str]:
    if "test" not in dataset.digest:
        return []
    hashes = dataset.compute_example_hashes()
    fraction = overlap.is_member(hashes["test"], hashes["train"]).mean()
    if fraction < 0.5:  # Short stretches, such as silence, recur by chance.
        return []
    return [f"{fraction:.0%} of the test series also occurs in the training split. The test metric may be optimistic."]


def _list_example_notes(dataset: "Dataset") -> list[str]:
    notes = []
    hashes = dataset.compute_example_hashes()
    repeated_count = len(hashes["train"]) - splitting.count_distinct(hashes["train"])
    if shared_count := np.count_nonzero(overlap.is_member(hashes["test"], hashes["train"])):
        notes.append(
            f"{shared_count:,} of the {len(hashes['test']):,} test inputs also occur in the training split. "
            "If they are copies, the test metric is optimistic."
        )
    elif repeated_count and "test" not in dataset.digest:
        notes.append(f"{repeated_count:,} training inputs are duplicates. All copies of an input are in one split.")
    if "val" in dataset.digest:
        for name, other in (("test", "test"), ("train", "training")):
            shared_count = np.count_nonzero(overlap.is_member(hashes["val"], hashes[name]))
            if 2 * shared_count > len(hashes["val"]):
                notes.append(
                    f"{shared_count:,} of the {len(hashes['val']):,} validation inputs also occur in the {other} "
                    "split. Validation data selects the epoch, the learning rate and the calibration, so it should "
                    "be separate."
                )
    if class_names := dataset.spec.class_names:
        test_counts = np.bincount(splitting.get_labels(dataset.test), minlength=len(class_names))
        if untested := [class_names[index] for index in np.flatnonzero(test_counts == 0)]:
            notes.append(f"These classes have no test example: {format_names(untested, len(untested))}.")
    return notes
