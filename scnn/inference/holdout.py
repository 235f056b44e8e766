"""Select the data on which a run is evaluated, and keep its training examples out of that data."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scnn.data import Dataset, DataSpec, Inputs
from scnn.data.lazy_array import Array
from scnn.data.overlap import CONTEXT_LENGTH, find_example_splits
from scnn.data.segmentation.block_splits import merge_shared_labels
from scnn.errors import DataError, ScnnError
from scnn.training import records, run_directory
from scnn.training.config import select_data
from scnn.training.records import Record


class EvaluationData(NamedTuple):
    """Labeled inputs, and the subset of `inputs.split.indices` that is scored.

    Attributes:
        is_held_out: False if the scored examples are known to have trained or validated the model.
        all_labels: in segmentation, the label maps with the positions that are not scored, if they are known.
    """

    inputs: Inputs
    indices: np.ndarray
    description: str
    notes: tuple[str, ...] = ()
    is_held_out: bool = True
    all_labels: Array | None = None


def load_run_dataset(record: Record, directory: Path | None, path: Path | None, data_dir: Path | None) -> Dataset:
    """Load a run's data set with the options of its training, from `path` or else from its original location.

    Raises:
        DataError: if the data is missing, or differs from the data in `record`.
    """
    if directory is None:
        raise DataError("The run has no directory, so the location of its data is unknown. Pass the data to evaluate.")
    source = run_directory.load_source(directory, record)
    source = replace(source, name=str(path.absolute()) if path else source.name, data_dir=data_dir or source.data_dir)
    try:
        dataset = source.load_for_record(record).for_spatial_ranks((len(records.get_spec(record).input_shape) - 1,))
        dataset = select_data(records.get_config(record), dataset)
    except ScnnError as error:
        if path is None and run_directory.is_trained_on_arrays(directory):
            raise DataError("The run was trained on arrays in memory. Pass the data to evaluate.") from error
        raise DataError(f"{error} If the run's data has moved, or was arrays in memory, pass it again.") from error
    if not dataset.matches_record(record):
        raise DataError(f"{source.name} has changed since the run was trained. To evaluate it anyway, pass its path.")
    return dataset


def restore_run_splits(record: Record, dataset: Dataset) -> Dataset:
    """Return `dataset` with the splits that the run used. Raise `DataError` if it is not the run's data."""
    error = DataError(
        f"Expected the data set on which the run was trained. Received: {dataset.name}, which differs from it. "
        "To evaluate other data, pass its path, or arrays `x` and `y`."
    )
    try:
        dataset = dataset.for_record(record).for_spatial_ranks((len(records.get_spec(record).input_shape) - 1,))
        dataset = select_data(records.get_config(record), dataset)
    except ScnnError as cause:
        raise error from cause
    if not dataset.matches_record(record):
        raise error
    return dataset


def select_test_split(spec: DataSpec, dataset: Dataset) -> EvaluationData:
    inputs = Inputs(dataset.test, spec.scaling.scale, spec.is_time_series, (), "the run's test split")
    all_labels = merge_shared_labels(dataset.test, dataset.splits.values()).y if spec.label_map else None
    return EvaluationData(inputs, dataset.test.indices, inputs.description, all_labels=all_labels)


def _may_be_altered_copy(inputs: Inputs, hashes: dict[str, np.ndarray], unknown_count: int) -> bool:
    """Return whether `inputs` has the size of all splits together, while hashes recognize less than half of it."""
    window_margin = CONTEXT_LENGTH - 1 if inputs.is_time_series else 0
    size = sum(len(split_hashes) + window_margin for split_hashes in hashes.values())
    return len(inputs.split.x) == size and 2 * unknown_count > size


def drop_seen_examples(inputs: Inputs, hashes: dict[str, np.ndarray] | None) -> EvaluationData:
    """Exclude the examples that trained or validated the model, unless no others remain.

    Args:
        hashes: the run's example hashes per split, or None if they are unknown.
    """
    indices, notes = inputs.split.indices, tuple(inputs.notes)
    if hashes is None:
        note = "The run's training data is unavailable, so this data was not checked for overlap with it."
        return EvaluationData(inputs, indices, inputs.description, (*notes, note))

    splits = find_example_splits(inputs, hashes)
    is_train, is_validation = splits == "train", splits == "val"
    unseen = indices[~(is_train | is_validation)]
    if _may_be_altered_copy(inputs, hashes, int(np.count_nonzero(splits == ""))):
        notes += (
            "This data has exactly the size of the run's data set, but other values. If it is a rounded or rescaled "
            "copy, most of it trained the model, and the result is not a test metric.",
        )
    if len(unseen) == len(indices):
        return EvaluationData(inputs, indices, inputs.description, notes)

    unit = "samples" if inputs.is_time_series else "examples"
    overlap = (
        f"Of these {len(indices):,} {unit}, {is_train.sum():,} are in the run's training split and "
        f"{is_validation.sum():,} in its validation split."
    )
    if not len(unseen):
        note = f"{overlap} None is held out, so the result is not a test metric."
        return EvaluationData(inputs, indices, inputs.description, (*notes, note), is_held_out=False)
    note = f"{overlap} Only the other {len(unseen):,} are evaluated."
    # A time series passes through the model as one contiguous range.
    model_indices = np.arange(unseen[0], unseen[-1] + 1) if inputs.is_time_series else unseen
    held_out = replace(inputs, split=inputs.split._replace(indices=model_indices))
    return EvaluationData(held_out, unseen, f"the held-out {unit} in {inputs.description}", (*notes, note))
