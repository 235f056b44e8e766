"""A data set: its spec and its three splits. Arrays keep their stored dtype, and may stay on disk."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from scnn.data import arrays, axes, overlap, spec_inference, splitting, summary, targets, time_series
from scnn.data.axes import ExampleAxis
from scnn.data.lazy_array import Array, LazyArray, map_rows, slice_rows
from scnn.data.readers import RawSplit
from scnn.data.segmentation import block_splits, label_maps, seen_positions, windows
from scnn.data.segmentation import inference as segmentation_inference
from scnn.data.spec import DataSpec
from scnn.data.spec_inference import SpecOptions
from scnn.data.split import SPLIT_NAMES, Split, compute_digest
from scnn.data.targets import Task
from scnn.errors import ConfigError, DataError

if TYPE_CHECKING:
    from scnn.data.source import DataSource


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training, validation and test data, and the `DataSpec` with which it was read. Print it to see a summary.

    Create one with `scnn.load_dataset` or `Dataset.from_arrays`.

    Attributes:
        digest: the SHA-256 of each split that the data provided.
        source: the arguments that load the data again. None for in-memory arrays.
        reading_notes: what was dropped, resized or clipped while reading, or is suspicious.
        provided_splits: the splits that the data provided, before any examples were held out.
        transformations: the method calls that derived this data set from the one that `source` loads.
    """

    name: str
    spec: DataSpec
    train: Split
    val: Split
    test: Split
    digest: dict[str, str]
    source: "DataSource | None" = None
    reading_notes: tuple[str, ...] = ()
    provided_splits: Mapping[str, Split] = field(default_factory=dict)
    transformations: tuple[Callable[["Dataset"], "Dataset"], ...] = ()

    @classmethod
    def from_arrays(
        cls,
        x: Any,
        y: Any,
        groups: Any = None,
        validation_data: tuple[Any, Any] | None = None,
        test_data: tuple[Any, Any] | None = None,
        *,
        name: str = "arrays",
        layout: Literal["table", "signal"] | None = None,
        iq: bool = False,
        task: Task | None = None,
        examples: ExampleAxis | None = None,
        ignore_label: int | None = None,
    ) -> Self:
        """Create a data set from arrays, lists, tensors or pandas objects. They are never modified.

        Args:
            x: real or complex inputs: a table `(rows, columns)`, signals `(n, length, channels)`, images
                `(n, height, width[, channels])`, or one time series `(time[, channels])`.
            y: a class per example (integer, text or one-hot), values to regress on, or a label map.
            groups: the group of each example, such as its speaker or patient. No group lies in two splits.
            validation_data: a tuple `(x, y)`. By default, a tenth of the training data is held out.
            test_data: likewise.
            name: used in summaries and run names.
            layout: `"table"` for independent rows, or `"signal"` for one time series. Required for several real
                columns with numeric targets.
            iq: whether a real axis of length 2 holds the real and imaginary part.
            task: `"classify"`, `"regress"`, or `"segment"` for a label map. Required if the targets are ambiguous.
            examples: `"last"` if the examples are on the last axis. With a label map of two axes, `"first"` reads
                the data as signals instead of one scene.
            ignore_label: the value of unlabeled positions in a label map. It implies `task="segment"`.

        Raises:
            DataError: if the arrays are invalid or ambiguous.

        >>> x = np.random.default_rng(0).normal(size=(100, 4))
        >>> print(scnn.Dataset.from_arrays(x, x[:, 0] > 0))
        Data     arrays: 81 training, 9 validation and 10 test rows of a table with 4 columns
        Task     classify into 2 classes: 0, 1
        """
        options = SpecOptions(layout, iq, task, examples, ignore_label=ignore_label)
        file_spec = arrays.create_file_spec(x, y, iq)
        arrays.check_targets_excluded(x, y)
        arrays.check_row_alignment(x, {"groups": groups}, "x")
        raw_splits = {}
        arguments = [
            ("train", "", (x, y)),
            ("val", "validation_data", validation_data),
            ("test", "test_data", test_data),
        ]
        for split_name, argument, pair in arguments:
            if pair is None:
                continue
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise DataError(f"Expected `{argument}` to be a tuple (x, y). Received: {type(pair).__name__}.")
            x_name, y_name = (f"{argument}[0]", f"{argument}[1]") if argument else ("x", "y")
            arrays.check_row_alignment(pair[0], {y_name: pair[1]}, x_name)
            inputs = arrays.convert_inputs(pair[0], file_spec, x_name)
            labels = arrays.convert_targets(pair[1], file_spec, y_name)
            raw_splits[split_name] = RawSplit(inputs, labels, None, x_name, y_name)
        if groups is not None:
            raw_splits["train"] = raw_splits["train"]._replace(groups=arrays.convert_to_array(groups, "groups")[:])
        if not segmentation_inference.is_segmentation(raw_splits["train"], options):
            options = replace(options, examples=examples or "first")
        spec, splits, notes = spec_inference.infer_spec(raw_splits, file_spec, options)
        return cls.from_splits(name, spec, splits, notes)

    @classmethod
    def from_splits(
        cls,
        name: str,
        spec: DataSpec,
        splits: Mapping[str, Split],
        notes: Sequence[str] = (),
        validation_rows: slice | None = None,
    ) -> Self:
        """Create a data set from splits in the form of `spec`. Missing ones are held out from "train".

        Args:
            validation_rows: the rows of "train" to hold out for validation, if a protocol prescribes them.
        """
        _check_disjoint_groups(splits)
        if not (spec.is_time_series or spec.label_map):
            splits = {
                key: split._replace(hashes=overlap.hash_rows(split.x, spec.scaling.scale))
                for key, split in splits.items()
            }
        digest = {key: compute_digest(split._replace(x=windows.get_rows(split.x))) for key, split in splits.items()}
        if validation_rows:
            train = splits["train"]
            splits = {
                **splits,
                "train": train._replace(indices=np.delete(train.indices, validation_rows)),
                "val": train._replace(indices=train.indices[validation_rows]),
            }
        completed = _complete_splits(splits, spec)
        spec = _fit_targets(spec, completed["train"])
        train, val, test = (completed[key] for key in SPLIT_NAMES)
        return cls(name, spec, train, val, test, digest, reading_notes=tuple(notes), provided_splits=splits)

    def __repr__(self) -> str:
        return summary.format_dataset(self)

    def __reduce__(self) -> tuple[Any, ...]:
        stored = [array for split in self.splits.values() for array in (windows.get_rows(split.x), split.y)]
        is_lazy = any(isinstance(array, LazyArray) for array in stored)
        if is_lazy and self.source:
            return _reload_dataset, (self.source.to_absolute(), self.digest, self.transformations)
        return type(self), tuple(getattr(self, name) for name in self.__dataclass_fields__)

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "val": self.val, "test": self.test}

    @property
    def split_sizes(self) -> dict[str, int]:
        """The number of examples in each split, or of labeled positions in segmentation."""
        if self.spec.label_map is None:
            return {name: len(split.indices) for name, split in self.splits.items()}
        class_count = len(self.spec.class_names)
        return {
            name: int(label_maps.count_split_classes(split, class_count).sum()) for name, split in self.splits.items()
        }

    @property
    def notes(self) -> tuple[str, ...]:
        """What was dropped, resized or clipped, how the data was split, and what is suspicious."""
        return (*self.reading_notes, *summary.list_split_notes(self))

    def to_record(self) -> dict[str, Any]:
        """Return the "data" entry of a run's record, which identifies the data and holds its spec."""
        spec = self.spec
        record = self._get_identity(self.digest) | {
            "examples": self.split_sizes,
            "scale": spec.scaling.scale,
            "white": spec.scaling.white,
        }
        if spec.targets:
            keys = ("channels", "complex", "per_position", "means", "deviations")
            record["values"] = {key: getattr(spec.targets, key) for key in keys}
        if spec.sample_rate:
            record["rate"] = spec.sample_rate
        return record | {"spec": spec.to_dict()}

    def _get_identity(self, digest: dict[str, str]) -> dict[str, Any]:
        identity = {
            "digest": digest,
            "shape": list(self.spec.input_shape),
            "complex": self.spec.is_complex,
            "classes": list(self.spec.class_names),
        }
        groups = [split.groups for split in self.provided_splits.values() if split.groups is not None]
        if groups:
            codes = np.concatenate([splitting.encode_by_first_occurrence(values) for values in groups])
            identity["group_digest"] = hashlib.sha256(codes.astype("<i8").data).hexdigest()
        return identity

    def matches_record(self, record: Mapping[str, Any]) -> bool:
        """Return whether the run of `record` used this data, read in the same way. See also `for_record`."""
        data = record["data"]
        if _is_legacy(record):
            identity = self._get_identity(self.for_record(record).digest if self._is_centered else self.digest)
        elif data["spec"]["layout"] != self.spec.layout:
            return False
        else:
            identity = self._get_identity(self.digest)
        return all(data.get(key) == identity.get(key) for key in (*identity, "group_digest"))

    @property
    def _is_centered(self) -> bool:
        return bool(self.spec.input_axes.iq_offset or self.spec.target_axes.iq_offset)

    def for_record(self, record: Mapping[str, Any]) -> Self:
        """Return the data as the run of `record` saw it.

        Runs of record formats 1 and 2 split without regard to duplicates and rare classes, read tables as signals,
        and did not center unsigned I/Q samples. For later runs, this returns the data set itself.
        """
        if not _is_legacy(record) or self.spec.is_legacy:
            return self
        spec = replace(self.spec, layout="signal" if self.spec.is_time_series else "examples", is_legacy=True)
        splits, digest = self.provided_splits, self.digest
        if self._is_centered:
            splits = {name: _restore_iq_offsets(split, spec) for name, split in splits.items()}
            digest = {name: compute_digest(split) for name, split in splits.items()}
            spec = replace(
                spec,
                scaling=DataSpec.from_dict(record["data"]["spec"]).scaling,
                input_axes=replace(spec.input_axes, iq_offset=0.0),
                target_axes=replace(spec.target_axes, iq_offset=0.0),
            )
        completed = _complete_splits(splits, spec)
        spec = _fit_targets(spec, completed["train"])
        call = methodcaller("for_record", {"data": record["data"]})
        return self._derive(call, spec=spec, digest=digest, provided_splits=splits, **completed)

    def for_spatial_ranks(self, ranks: Iterable[int]) -> Self:
        """Return the data set for a model that takes `ranks` spatial axes, which decides what `(n, a, b)` means."""
        spec, ranks = self.spec, tuple(ranks)
        if spec.input_axes.shape is None:
            return self
        shape = spec_inference.infer_input_shape(spec.input_axes, spec.target_axes, ranks, self.name)
        if shape == spec.input_shape:
            return self
        spec = replace(spec, input_shape=shape)
        target_shape = self.train.y.shape[1:]
        if spec.target_axes.shape is not None:
            y, target_spec = spec_inference.reshape_targets(
                self.train.y, spec.target_axes.shape, spec.layout, shape, "y"
            )
            spec, target_shape = replace(spec, targets=target_spec), y.shape[1:]

        reshaped_arrays: dict[int, tuple[Array, Array]] = {}  # splits keep sharing their arrays, which are pickled once

        def reshape_splits(splits: Mapping[str, Split]) -> dict[str, Split]:
            reshaped_splits = {}
            for name, split in splits.items():
                x, y = axes.reshape_examples(split.x, shape), axes.reshape_examples(split.y, target_shape)
                x, y = reshaped_arrays.setdefault(id(split.x), (x, y))
                reshaped_splits[name] = split._replace(x=x, y=y)
            return reshaped_splits

        splits = reshape_splits(self.splits)
        return self._derive(
            methodcaller("for_spatial_ranks", ranks),
            spec=_fit_targets(spec, splits["train"]),
            provided_splits=reshape_splits(self.provided_splits),
            source=self.source and replace(self.source, spatial_ranks=ranks),
            **splits,
        )

    def select_train_subset(self, size: int, seed: int) -> Self:
        """Return the data set with `size` training examples, stratified by class, or `size` consecutive samples."""
        call = methodcaller("select_train_subset", size, seed)
        if label_map := self.spec.label_map:
            return self._derive(call, train=block_splits.select_subset(self.train, size, seed, label_map.is_scene))
        train, available = self.train, len(self.train.indices)
        minimum = min(time_series.MIN_LENGTH, available) if self.spec.is_time_series else 1
        if not minimum <= size <= available:
            raise ConfigError(f"Expected `train_size` to be between {minimum} and {available}. Received: {size}.")
        if self.spec.is_time_series:
            start = int(train.indices[np.random.default_rng(seed).integers(available - size + 1)])
            train = time_series.select_range(train, start, start + size, is_training=True)
        else:
            train = splitting.select_subset(train, size, seed)
        return self._derive(call, train=train)

    def select_fold(self, index: int, count: int) -> Self:
        """Return the data set whose test split is fold `index` of `count`. Validation data is held out from the rest.

        The folds partition the examples of all splits, by group if there are groups. Those of a time series are
        blocks of the series that the training split came from.
        """
        if count < 2 or not 0 <= index < count:
            raise ConfigError(f"Expected `folds` >= 2 and 0 <= fold < `folds`. Received: fold {index} of {count}.")
        if self.spec.is_time_series:
            series = self.provided_splits["train"]
            if len(series.x) < count * time_series.MIN_LENGTH:
                raise ConfigError(
                    f"Expected at least {time_series.MIN_LENGTH} samples per fold. "
                    f"Received: {len(series.x)} samples for {count} `folds`."
                )
            splits = time_series.create_fold(series, index, count)
        elif self.spec.label_map:
            splits = block_splits.create_fold(list(self.provided_splits.values()), index, count)
        else:
            splits = splitting.create_fold(_concatenate_splits(list(self.provided_splits.values())), index, count)
        spec = _fit_targets(self.spec, splits["train"])
        return self._derive(methodcaller("select_fold", index, count), spec=spec, **splits)

    def with_input_unit(self, unit: float) -> Self:
        """Return the data set with another `scaling.unit`, to resume a run that began with that unit."""
        spec = replace(self.spec, scaling=self.spec.scaling._replace(unit=unit))
        return self._derive(methodcaller("with_input_unit", unit), spec=spec)

    def with_crop_shape(self, shape: Sequence[int | None]) -> Self:
        """Return a segmentation data set whose crops suit a user's model with the spatial input shape `shape`.

        Where a size is None, the crop's size is rounded down to a power of 2, which the model's pooling divides evenly.
        """
        label_map = self.spec.label_map
        if label_map is None or not shape:
            return self
        if len(shape) != len(label_map.crop_shape):
            raise ConfigError(
                f"Expected `arch` to take {len(label_map.crop_shape)} spatial axes. Received: {tuple(shape)}"
            )
        sizes = zip(shape, label_map.crop_shape, strict=True)
        crop_shape = tuple(size or 2 ** (default.bit_length() - 1) for size, default in sizes)
        for split in self.splits.values():
            if np.less(split.y.shape[1:], [size or 0 for size in shape]).any():
                raise ConfigError(
                    f"Expected `arch` to have a spatial input shape of at most the data's, {split.y.shape[1:]}. "
                    f"Received: {tuple(shape)}"
                )
        spec = replace(self.spec, label_map=label_map._replace(crop_shape=crop_shape))
        return self._derive(methodcaller("with_crop_shape", tuple(shape)), spec=spec)

    def compute_example_hashes(self) -> dict[str, np.ndarray]:
        """Return the hashes of each split's inputs, for `overlap.find_example_splits` or `find_seen_positions`."""
        if self.spec.label_map:
            return seen_positions.summarize_splits(self.splits)
        scale, is_time_series = self.spec.scaling.scale, self.spec.is_time_series
        return {name: overlap.hash_split(split, scale, is_time_series) for name, split in self.splits.items()}

    def _derive(self, call: Callable[["Dataset"], "Dataset"], **changes: Any) -> Self:
        return replace(self, transformations=(*self.transformations, call), **changes)


def _reload_dataset(
    source: "DataSource", digest: dict[str, str], transformations: Iterable[Callable[[Dataset], Dataset]]
) -> Dataset:
    dataset = source.load()
    for transform in transformations:
        dataset = transform(dataset)
    if dataset.digest != digest:
        raise DataError(f"{source.name} has changed since it was first loaded.")
    return dataset


def _is_legacy(record: Mapping[str, Any]) -> bool:
    return bool(record["data"].get("spec", {"is_legacy": True})["is_legacy"])


def _check_disjoint_groups(splits: Mapping[str, Split]) -> None:
    groups = {name: np.unique(split.groups) for name, split in splits.items() if split.groups is not None}
    for first, second in combinations(groups, 2):
        shared = np.intersect1d(groups[first], groups[second])
        if len(shared):
            raise DataError(
                f"Expected no group in two splits. Received: {summary.format_names(map(str, shared), len(shared), 5)} "
                f"in both {first} and {second}. Pass the data unsplit to split it by group, or omit `group_key`."
            )


def _complete_splits(splits: Mapping[str, Split], spec: DataSpec) -> dict[str, Split]:
    """Return all three splits. Those that are missing from `splits` are held out from "train"."""
    train = splits["train"]
    missing_names = [name for name in SPLIT_NAMES if name not in splits]
    if spec.label_map:
        return {**splits, **block_splits.split_blocks(train, missing_names)}
    if spec.is_time_series:
        provided = {name: time_series.select_range(split, 0, len(split.x)) for name, split in splits.items()}
        return provided | time_series.split_series(train, missing_names, 0, len(train.x))
    completed = {**splits, **splitting.split_examples(train, missing_names, spec.is_legacy)}
    return completed | {"test": completed["test"]._replace(clip_limit=None)}


def _fit_targets(spec: DataSpec, train: Split) -> DataSpec:
    if spec.targets is None:
        return spec
    y, indices = train.y, train.indices
    if spec.is_time_series:
        y = time_series.create_windows(slice_rows(y, int(indices[0]), len(y)))
        indices = np.arange(len(y))
    return replace(spec, targets=targets.fit_statistics(spec.targets, y, indices))


def _restore_iq_offsets(split: Split, spec: DataSpec) -> Split:
    def add_offset(array: Any, offset: float | None) -> Any:
        return map_rows(array, lambda rows: rows + complex(offset, offset)) if offset else array

    x, y = add_offset(split.x, spec.input_axes.iq_offset), add_offset(split.y, spec.target_axes.iq_offset)
    return split._replace(x=x, y=y, hashes=None)


def _concatenate_splits(splits: Sequence[Split]) -> Split:
    """Join all rows of the splits' arrays. The result has the clip limit of the first split."""
    splits = list({id(split.x): split for split in splits}.values())
    groups = [split.groups for split in splits if split.groups is not None]
    if 0 < len(groups) < len(splits):
        raise ConfigError("`folds` needs the group of every example, but the validation or test data has no groups.")
    hashes = [split.hashes for split in splits if split.hashes is not None]
    x = arrays.concatenate_rows([split.x for split in splits])
    return Split(
        x,
        arrays.concatenate_rows([split.y for split in splits]),
        np.arange(len(x)),
        np.concatenate(groups) if groups else None,
        splits[0].clip_limit,
        np.concatenate(hashes) if hashes else None,
    )
