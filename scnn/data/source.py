"""Where a data set is and how to read it: `DataSource` and `load_dataset`."""

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from scnn.data import catalog, readers, spec_inference
from scnn.data.axes import ExampleAxis
from scnn.data.catalog import SAMPLE_DATASET
from scnn.data.dataset import Dataset
from scnn.data.readers import ReadOptions
from scnn.data.spec_inference import SpecOptions
from scnn.data.split import SPLIT_NAMES
from scnn.data.targets import Task
from scnn.errors import ConfigError, DataError

type Keys = str | int | Sequence[str | int] | None


@dataclass(frozen=True)
class DataSource:
    """The arguments of `load_dataset`, which can be stored or sent to another process."""

    name: str
    input_key: Keys = None
    target_key: Keys = None
    group_key: str | None = None
    layout: Literal["table", "signal"] | None = None
    test_pattern: str | None = None
    iq: bool = False
    task: Task | None = None
    examples: ExampleAxis | None = None
    data_dir: Path | None = None
    spatial_ranks: tuple[int, ...] = (1, 2)
    ignore_label: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | os.PathLike):
            raise ConfigError(
                f"Expected the name or the path of a data set. Received: {type(self.name).__name__}. "
                "For in-memory data, use Dataset.from_arrays."
            )
        group_keys = _standardize_keys(self.group_key, "group_key") or (None,)
        if len(group_keys) > 1:
            raise ConfigError(f"Expected `group_key` to be one name. Received: {self.group_key!r}.")
        if not isinstance(self.test_pattern, str | None):
            raise ConfigError(f"Expected `test_pattern` to be one glob pattern. Received: {self.test_pattern!r}.")
        standardized = {
            "name": os.fspath(self.name),
            "input_key": _standardize_keys(self.input_key, "input_key"),
            "target_key": _standardize_keys(self.target_key, "target_key"),
            "group_key": group_keys[0],
            "data_dir": self.data_dir and Path(self.data_dir),
            "spatial_ranks": tuple(self.spatial_ranks),
            "ignore_label": spec_inference.standardize_ignore_label(self.ignore_label),
        }
        for name, value in standardized.items():
            object.__setattr__(self, name, value)

    @property
    def path(self) -> Path | None:
        """The absolute path. None for a named data set, even if a directory of that name holds its download."""
        path = Path(self.name).expanduser()
        is_download = path.is_dir() and (
            self.name in catalog.VERIFIED_DATASETS or any(path.glob("*/dataset_info.json"))
        )
        if self.name == SAMPLE_DATASET or is_download:
            return None
        is_spelled_as_path = path.is_absolute() or self.name.startswith(".") or self.name.endswith("/")
        return path.absolute() if is_spelled_as_path or readers.is_supported_file(path) or path.exists() else None

    def to_absolute(self) -> Self:
        """Return a source that loads the same data from any working directory."""
        return replace(self, name=str(self.path or self.name), data_dir=self.data_dir and self.data_dir.absolute())

    def to_dict(self) -> dict[str, Any]:
        values = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}
        return values | {"data_dir": self.data_dir and str(self.data_dir)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Restore the result of `to_dict`, or the source file of a run with record format 2."""
        return cls(**{"spatial_ranks" if name == "ranks" else name: value for name, value in values.items()})

    def load(self) -> Dataset:
        options = SpecOptions(self.layout, self.iq, self.task, self.examples, self.spatial_ranks, self.ignore_label)
        if self.path:
            dataset = self._load_files(Path(self.name).expanduser(), options)
        else:
            self._check_no_file_options()
            dataset = catalog.load_named_dataset(self.name, self.data_dir)
        return replace(dataset, source=self.to_absolute())

    def load_for_record(self, record: Mapping[str, Any]) -> Dataset:
        """Load the data as the run of `record` saw it. A migrated record supplies options that were then implicit."""
        spec = record["data"]["spec"]
        source = self
        if spec["is_legacy"] and self.path:
            layout = spec["layout"] if spec["layout"] == "signal" else None
            has_vector_targets = spec["targets"] and not spec["targets"]["per_position"]
            if has_vector_targets and spec["input_shape"][1:] == [1]:
                layout = "table"
            source = replace(self, layout=layout, task=spec["task"])
        return source.load().for_record(record)

    def _load_files(self, path: Path, options: SpecOptions) -> Dataset:
        read_options = ReadOptions(
            input_key=_standardize_keys(self.input_key, "input_key") or (),
            target_key=_standardize_keys(self.target_key, "target_key") or (),
            group_key=self.group_key,
            test_pattern=self.test_pattern,
            iq=self.iq,
        )
        raw_splits, file_spec, reading_notes = readers.read_splits(path, read_options)
        if "" in raw_splits:
            raw_splits = {"train": raw_splits[""]}
        if "train" not in raw_splits:
            raise DataError(f"{path} lacks x_train and y_train. It has only: {', '.join(raw_splits)}.")
        raw_splits = {name: raw_splits[name] for name in SPLIT_NAMES if name in raw_splits}
        spec, splits, notes = spec_inference.infer_spec(raw_splits, file_spec, options)
        # The slash distinguishes a directory named mnist from the named data set.
        name = f"{path.resolve().name}/" if path.is_dir() else path.name
        return Dataset.from_splits(name, spec, splits, [*reading_notes, *notes])

    def _check_no_file_options(self) -> None:
        names = ["input_key", "target_key", "group_key", "layout", "test_pattern", "iq"]
        unexpected = [f"`{name}`" for name in names if getattr(self, name)]
        if self.task in ("regress", "segment"):
            unexpected.append("`task`")
        if self.ignore_label is not None:
            unexpected.append("`ignore_label`")
        if unexpected:
            raise ConfigError(
                f"{self.name} is not an existing path, and a named data set takes no {' or '.join(unexpected)}."
            )


def _standardize_keys(keys: Keys, keyword: str) -> tuple[str, ...] | None:
    """Return the keys as strings. An integer is the name of a column in a table without a header."""
    if keys is None:
        return None
    items = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    if not all(isinstance(item, str | numbers.Integral) for item in items):
        raise ConfigError(f"Expected `{keyword}` to be a name, or a list of names. Received: {keys!r}.")
    return tuple(map(str, items)) or None


def load_dataset(
    path_or_name: str | os.PathLike[str],
    *,
    input_key: Keys = None,
    target_key: Keys = None,
    group_key: str | None = None,
    layout: Literal["table", "signal"] | None = None,
    test_pattern: str | None = None,
    iq: bool = False,
    task: Task | None = None,
    examples: ExampleAxis | None = None,
    ignore_label: int | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    spatial_ranks: Sequence[int] = (1, 2),
) -> Dataset:
    """Load a data set from a file, a directory or a name. Print the result to see how it was read.

    Args:
        path_or_name: a path, `"mnist"`, `"cifar10"`, `"mnist-sample"`, or an image data set of tensorflow-datasets.
        input_key: the array name, HDF5 or MATLAB path, or CSV columns of the inputs. By default, `x` or `input`.
        target_key: the same for the targets. By default, `y`, `output`, `label` or `target`.
        group_key: an array or column such as the speaker or patient. No group lies in two splits.
        layout: `"table"` for independent rows, or `"signal"` for one time series. Required for several real columns
            with numeric targets.
        test_pattern: in class directories, a glob pattern for the file names of the test split.
        iq: whether a real axis of length 2, or the two channels of a WAV file, hold the real and imaginary part.
        task: `"classify"`, `"regress"`, or `"segment"` for a label map. Required if the targets are ambiguous.
        examples: `"first"` or `"last"`, the axis of the examples. Required if the lengths allow both.
        ignore_label: the value of unlabeled positions in a label map. It implies `task="segment"`.
        data_dir: where named data sets are stored. By default, `$TFDS_DATA_DIR` or `~/tensorflow_datasets`.
        spatial_ranks: the numbers of spatial axes that the model takes. Training sets this from the architecture.

    Raises:
        DataError: if the data cannot be read, or is ambiguous.

    >>> scnn.load_dataset("mnist-sample").spec.input_shape
    (28, 28, 1)
    """
    source = DataSource(
        path_or_name,  # type: ignore[arg-type]
        input_key=input_key,
        target_key=target_key,
        group_key=group_key,
        layout=layout,
        test_pattern=test_pattern,
        iq=iq,
        task=task,
        examples=examples,
        ignore_label=ignore_label,
        data_dir=Path(data_dir) if data_dir else None,
        spatial_ranks=tuple(spatial_ranks),
    )
    return source.load()


@cache
def get_known_digest(name: str) -> dict[str, str] | None:
    """Return the digests of a named data set whose content is fixed, or None for any other."""
    if name in catalog.VERIFIED_DATASETS:
        return catalog.VERIFIED_DATASETS[name].digest
    return load_dataset(name).digest if name == SAMPLE_DATASET else None
