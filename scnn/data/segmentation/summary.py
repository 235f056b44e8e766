"""The parts of a data set's summary that are specific to label maps."""

from typing import TYPE_CHECKING

import numpy as np

from scnn.data import overlap
from scnn.data.readers.names import format_names
from scnn.data.segmentation import block_splits
from scnn.data.segmentation.label_maps import count_split_classes

if TYPE_CHECKING:
    from scnn.data.dataset import Dataset
    from scnn.data.spec import DataSpec

_SPLIT_LABELS = {"train": "training", "val": "validation", "test": "test"}


def get_position_name(spec: "DataSpec") -> str:
    return "pixels" if len(spec.input_shape) == 3 else "samples"


def _get_example_name(spec: "DataSpec") -> str:
    assert spec.label_map is not None
    names = ("time series", "scene") if spec.label_map.is_scene else ("signals", "tiles")
    return names[len(spec.input_shape) - 2]


def describe_inputs(spec: "DataSpec") -> str:
    assert spec.label_map is not None
    channel_count = spec.input_shape[-1]
    channels = f"{channel_count} {'complex ' * spec.is_complex}channel{'s' * (channel_count > 1)}"
    article = "a " if spec.label_map.is_scene else ""
    return f"labeled {get_position_name(spec)} of {article}{_get_example_name(spec)} with {channels}"


def list_split_notes(dataset: "Dataset") -> list[str]:
    """Return notes on how the splits were made, and on the classes that they lack."""
    spec, source = dataset.spec, dataset.provided_splits["train"]
    shape = "x".join(map(str, source.y.shape[1:]))
    notes = [f"The training data has {len(source.y):,} {_get_example_name(spec)} of {shape} {get_position_name(spec)}."]
    if held_out := [label for name, label in _SPLIT_LABELS.items() if name not in dataset.digest]:
        block_shape = "x".join(map(str, block_splits.select_block_shape(source)))
        unit = f"whole {_get_example_name(spec)}"
        if not block_splits.is_split_by_example(source):
            unit = f"blocks of {block_shape} {get_position_name(spec)}"
        notes[0] += f" The {' and '.join(held_out)} data is held out from it in {unit}."
    for name in ("train", "test"):
        counts = count_split_classes(dataset.splits[name], len(spec.class_names))
        if missing := [spec.class_names[index] for index in np.flatnonzero(counts == 0)]:
            notes.append(f"These classes are not in the {_SPLIT_LABELS[name]} split: {format_names(missing)}.")
    train, test = dataset.train, dataset.test
    assert train.hashes is not None and test.hashes is not None
    count = np.count_nonzero(overlap.is_member(test.hashes[test.indices], train.hashes[train.indices]))
    if count and test.x is not train.x:
        notes.append(
            f"{count:,} of the {len(test.indices):,} test inputs also occur in the training split. "
            "If they have the same labeled positions, the test metric is optimistic."
        )
    return notes
