"""Data sets whose inputs, targets and groups are named arrays, or columns of CSV files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scnn.data.lazy_array import Array, check_memory_limit, load_array
from scnn.data.readers import containers, csv_alignment, csv_columns, names, recordings
from scnn.data.readers.csv_table import Table
from scnn.data.readers.specs import ColumnSpec, Entries, FileSpec, RawSplit, ReadOptions
from scnn.errors import DataError

_CLASS_DIRECTORY_HINT = (
    " A directory may instead hold one subdirectory per class, of PNG, JPEG, TIFF, WAV, SigMF, .npy, .npz, .mat or "
    "HDF5 files."
)


class _Selection(NamedTuple):
    """Where the values of one role are stored.

    Attributes:
        names_by_split: the arrays to stack as channels.
        array_keys, column_keys: the user's keys, which name either those arrays or columns in them.
    """

    names_by_split: dict[str, list[str]]
    array_keys: tuple[str, ...] = ()
    column_keys: tuple[str, ...] = ()


def is_named_array_source(entries: Entries, input_key: Sequence[str]) -> bool:
    """Return whether a directory with these entries holds named arrays, and not class directories."""
    if input_key and names.find_by_key(entries, input_key[0]):
        return True
    return any((names.parse_array_name(name) or ("",))[0] == "x" for name in entries)


def _find_arrays(entries: Entries, keys: Sequence[str], path: Path) -> dict[str, list[str]]:
    """Return the arrays that `keys` name, by split. The result is empty unless every key names an array."""
    matches = [names.find_by_key(entries, key) for key in keys]
    if not matches or not all(matches) or _is_single_table(path):
        return {}
    splits = [split for split in names.SPLITS if any(split in match for match in matches)]
    for key, match in zip(keys, matches, strict=True):
        if missing := [names.format_array_name(key, split) for split in splits if split not in match]:
            raise DataError(f"{path} lacks {', '.join(missing)}. It holds: {names.format_names(entries)}.")
    return {split: [match[split] for match in matches] for split in splits}


def _is_single_table(path: Path) -> bool:
    return containers.is_csv_file(path) and not path.is_dir()


def _has_only_tables(names_by_split: dict[str, list[str]]) -> bool:
    array_names = [name for split_names in names_by_split.values() for name in split_names]
    return bool(array_names) and all(containers.is_csv_file(Path(name)) for name in array_names)


def _create_key_error(path: Path, entries: Entries, keyword: str, keys: Sequence[str]) -> DataError:
    return DataError(
        f"Expected `{keyword}` to name arrays in {path}, which holds: {names.format_names(entries, 20) or 'no arrays'}."
        f" Received: {', '.join(keys)}."
    )


def _select_inputs(path: Path, entries: Entries, keys: tuple[str, ...]) -> _Selection:
    if _is_single_table(path):
        return _Selection({"": [path.name]}, column_keys=keys)
    if names_by_split := _find_arrays(entries, keys, path):
        return _Selection(names_by_split, array_keys=keys)
    names_by_split = {split: [name] for split, name in names.find_by_role(entries, "x", path).items()}
    if not names_by_split:  # tables such as train.csv and test.csv
        splits = {name: names.parse_split_name(names.remove_suffix(name)) for name in entries}
        names_by_split = {
            split: [name] for name, split in splits.items() if split and containers.is_csv_file(Path(name))
        }
    if keys and not _has_only_tables(names_by_split):
        raise _create_key_error(path, entries, "input_key", keys)
    return _Selection(names_by_split, column_keys=keys)


def _select_targets(
    path: Path, entries: Entries, keys: tuple[str, ...], inputs: _Selection, has_saved_columns: bool
) -> _Selection:
    if names_by_split := _find_arrays(entries, keys, path):
        return _Selection(names_by_split, array_keys=keys)
    input_names = {name for split_names in inputs.names_by_split.values() for name in split_names}
    other_names = [name for name in entries if name not in input_names]
    names_by_split = {split: [name] for split, name in names.find_by_role(other_names, "y", path).items()}
    if not names_by_split and _has_only_tables(inputs.names_by_split):
        if keys or has_saved_columns:
            return _Selection({split: tables[:1] for split, tables in inputs.names_by_split.items()}, column_keys=keys)
        name = min(input_names)
        table = Table(path / name if path.is_dir() else path)
        raise DataError(
            f"{path} lacks y. If the targets are in {name}, select their column with `target_key`. "
            f"Its columns are: {names.format_names(table.names, 20)}."
        )
    if keys and not _has_only_tables(names_by_split):
        raise _create_key_error(path, entries, "target_key", keys)
    return _Selection(names_by_split, column_keys=keys)


def _share_scene(path: Path, entries: Entries, inputs: _Selection, targets: _Selection) -> None:
    """Assign unsplit inputs to every split, if the targets of several splits are label maps over them."""
    target_splits = [split for split in targets.names_by_split if split]
    if set(inputs.names_by_split) != {""} or not target_splits or len(targets.names_by_split) < 2:
        return
    if _has_only_tables(inputs.names_by_split) or _has_only_tables(targets.names_by_split):
        return
    array_names = [
        targets.names_by_split[split][0] for split in targets.names_by_split if split or "train" not in target_splits
    ]
    x, *label_maps = (
        containers.load_entry(entries[name], f"{path}: {name}") for name in (inputs.names_by_split[""][0], *array_names)
    )
    if all(y.ndim and y.shape == label_maps[0].shape and y.shape[:1] == x.shape[:1] for y in label_maps):
        inputs.names_by_split.update(dict.fromkeys(target_splits, inputs.names_by_split[""]))


def _list_splits(path: Path, entries: Entries, inputs: _Selection, targets: _Selection) -> list[str]:
    """Return the splits, each of which must have inputs and targets."""
    splits = [split for split in names.SPLITS if split in inputs.names_by_split or split in targets.names_by_split]
    if "train" in splits and "" in splits:  # such as an array `labels` of class names
        splits.remove("")
    missing = [
        names.format_array_name(selection.array_keys[0] if selection.array_keys else role, split)
        for split in splits or [""]
        for role, selection in (("x", inputs), ("y", targets))
        if split not in selection.names_by_split
    ]
    if missing:
        alternative = _CLASS_DIRECTORY_HINT if path.is_dir() else ""
        raise DataError(
            f"{path} lacks {', '.join(missing)}. It holds: {names.format_names(entries, 20) or 'no arrays'}. "
            "Select the arrays with `input_key` and `target_key`, or name them x and y, each with an optional train, "
            f"val or test.{alternative}"
        )
    return splits


class _SplitReader:
    """Reads the splits of one file or directory. The first split completes `file_spec`, and later ones apply it."""

    def __init__(self, path: Path, entries: Entries, file_spec: FileSpec, is_training: bool) -> None:
        self.path = path
        self.entries = entries
        self.file_spec = file_spec
        self.is_first_training_split = is_training
        self.notes: list[str] = []
        self._loaded_arrays: dict[str, Array] = {}

    def get_file(self, name: str) -> Path | None:
        """Return the path of an array that is a whole file."""
        if self.path.is_dir():
            return self.path / name
        return self.path if name == self.path.name else None

    def format_name(self, array_names: Sequence[str]) -> str:
        return str(self.path) if list(array_names) == [self.path.name] else f"{self.path}: {', '.join(array_names)}"

    def load_array(self, name: str) -> Array:
        if name not in self._loaded_arrays:  # Several splits may have label maps over one array.
            self._loaded_arrays[name] = containers.load_entry(self.entries[name], self.format_name([name]))
        array = self._loaded_arrays[name]
        if not array.ndim:
            raise DataError(f"Expected {self.format_name([name])} to be an array. Received: a single value.")
        file = self.get_file(name)
        if file and containers.is_sigmf_file(file):
            self._check_sample_rate(file)
        return array

    def _check_sample_rate(self, file: Path) -> None:
        sample_rate, expected = recordings.read_header(file).sample_rate, self.file_spec.recording_rate
        if expected is None and self.is_first_training_split:
            self.file_spec = replace(self.file_spec, recording_rate=sample_rate)
        elif expected and sample_rate and sample_rate != expected:
            raise DataError(
                f"Expected the sample rate of the training inputs, {expected:.12g} Hz, in {file}. "
                f"Received: {sample_rate:.12g} Hz."
            )

    def read_split(
        self, split: str, inputs: _Selection, targets: _Selection | None = None, groups: _Selection | None = None
    ) -> RawSplit:
        """`groups` names an array, or has only `column_keys` for a column of the inputs or the targets."""
        x_names = inputs.names_by_split[split]
        y_names = targets.names_by_split[split] if targets else []
        group_names = groups.names_by_split.get(split, []) if groups else []
        x_columns = self.file_spec.input_columns or (None,) * len(x_names)
        y_columns = self.file_spec.target_columns or (None,) * len(y_names)
        group_keys = groups.column_keys if groups else ()
        target_keys = targets.column_keys if targets else ()
        known_names = [*inputs.column_keys, *target_keys, *group_keys]
        known_names += [name for columns in (*x_columns, *y_columns) if columns for name in columns.names]

        tables = {}
        for name in dict.fromkeys([*x_names, *y_names, *group_names]):
            file = self.get_file(name)
            if file and containers.is_csv_file(file):
                tables[name] = Table(file, known_names)
        arrays = {name: self.load_array(name) for name in [*x_names, *y_names, *group_names] if name not in tables}

        group_columns = {
            name: csv_columns.select_target_columns(tables[name]) for name in group_names if name in tables
        }
        if group_keys:
            group_names = [self._find_group_table(tables, group_keys[0])]
            group_columns = {group_names[0]: csv_columns.select_named_columns(tables[group_names[0]], group_keys)}
        y_specs = {
            name: self._resolve_columns(tables[name], "y", saved, target_keys, group_keys, name in x_names)
            for name, saved in zip(y_names, y_columns, strict=False)
            if name in tables
        }
        x_specs = {
            name: self._resolve_columns(
                tables[name],
                "x",
                saved,
                inputs.column_keys,
                [*group_keys, *(y_specs[name].names if name in y_specs else ())],
            )
            for name, saved in zip(x_names, x_columns, strict=False)
            if name in tables
        }
        if self.is_first_training_split:
            self.file_spec = replace(
                self.file_spec,
                input_columns=tuple(map(x_specs.get, x_names)) if x_specs else (),
                target_columns=tuple(map(y_specs.get, y_names)) if y_specs else (),
            )
            self.is_first_training_split = False

        for name, table in tables.items():
            specs = [specs[name] for specs in (x_specs, y_specs, group_columns) if name in specs]
            csv_columns.load_columns(table, specs)
        csv_alignment.align_tables(list(tables.values()), [array.shape for array in arrays.values()])

        def build_array(array_names: Sequence[str], specs: dict[str, ColumnSpec]) -> Array:
            parts = [
                csv_columns.build_array(tables[name], specs[name]) if name in specs else arrays[name]
                for name in array_names
            ]
            return containers.stack_channels(parts, self.format_name(array_names), self.file_spec.iq)

        x = build_array(x_names, x_specs)
        y = build_array(y_names, y_specs) if y_names else None
        group_values: np.ndarray | None = None
        if group_names:
            group_name = self.format_name(group_names)
            group_values = load_array(
                containers.flatten_vector(build_array(group_names, group_columns), group_name), group_name
            )
        for table in tables.values():
            self.notes += table.notes
        y_name = self.format_name(y_names) if y_names else ""
        if y_names and y_names[0] in x_names and y_specs:
            y_name = f"{y_name}: {names.format_names(y_specs[y_names[0]].names)}"
        return RawSplit(x, y, group_values, self.format_name(x_names), y_name, is_table=bool(x_specs))

    def _find_group_table(self, tables: dict[str, Table], key: str) -> str:
        for name, table in tables.items():
            if table.find_column(key) is not None:
                return name
        columns = [column for table in tables.values() for column in table.names]
        raise DataError(
            f"Expected `group_key` to name an array or a column in {self.path}, which holds: "
            f"{names.format_names([*self.entries, *columns], 20)}. Received: {key}."
        )

    def _resolve_columns(
        self,
        table: Table,
        role: str,
        saved: ColumnSpec | None,
        keys: Sequence[str],
        excluded: Sequence[str],
        is_input_table: bool = False,
    ) -> ColumnSpec:
        if saved is not None:
            return csv_columns.match_columns(table, saved, role, excluded, is_strict=is_input_table)
        if keys:
            columns = csv_columns.select_named_columns(
                table, keys, "input_key" if role == "x" else "target_key", excluded
            )
        elif role == "x":
            columns = csv_columns.select_input_columns(table, excluded, self.file_spec.iq)
        else:
            columns = csv_columns.select_target_columns(table, excluded, self.file_spec.iq)
        if self.is_first_training_split:
            return csv_columns.infer_iq_offset(table, columns, self.file_spec.iq)
        return columns


def read_splits(
    path: Path, entries: Entries, options: ReadOptions, saved_spec: FileSpec | None, requested_splits: Sequence[str]
) -> tuple[dict[str, RawSplit], FileSpec, list[str]]:
    """Read named arrays as `readers.read_splits` does."""
    if saved_spec is None and options.test_pattern:
        raise DataError(f"`test_pattern` selects files in class directories, and {path} has none.")
    keys = saved_spec or options
    inputs = _select_inputs(path, entries, keys.input_key)
    targets = _select_targets(path, entries, keys.target_key, inputs, bool(saved_spec and saved_spec.target_columns))
    _share_scene(path, entries, inputs, targets)
    for selection, other in ((inputs, targets), (targets, inputs)):
        # Keys such as `train.x` and `labels` name the two arrays of the training split.
        if selection.array_keys and "train" in other.names_by_split and set(selection.names_by_split) == {""}:
            selection.names_by_split["train"] = selection.names_by_split.pop("")
    splits = names.select_splits(_list_splits(path, entries, inputs, targets), requested_splits)

    groups = None
    if options.group_key and saved_spec is None:
        group_names = _find_arrays(entries, [options.group_key], path)
        if "train" in splits and "train" not in group_names and "" in group_names:
            group_names["train"] = group_names.pop("")
        if group_names and next(iter(splits)) not in group_names:
            raise DataError(f"{path} lacks {names.format_array_name(options.group_key, 'train')} for `group_key`.")
        groups = _Selection(group_names, column_keys=() if group_names else (options.group_key,))

    used_names = {
        name
        for selection in filter(None, (inputs, targets, groups))
        for split in splits
        for name in selection.names_by_split.get(split, ())
    }
    check_memory_limit(sum(entries[name].nbytes for name in used_names), path)
    file_spec = saved_spec or FileSpec(inputs.array_keys, targets.array_keys, iq=options.iq)
    reader = _SplitReader(path, entries, file_spec, is_training=saved_spec is None)
    result = {name: reader.read_split(split, inputs, targets, groups) for split, name in splits.items()}
    ignored_names = [name for name in entries if name not in used_names]
    if ignored_names and saved_spec is None:
        reader.notes.append(f"Other arrays are ignored: {names.format_names(ignored_names)}.")
    return result, reader.file_spec, reader.notes


def read_inputs(path: Path, entries: Entries, file_spec: FileSpec) -> tuple[RawSplit, list[str]]:
    """Read the unlabeled inputs in a file or directory: its only array, or its unsplit or test inputs."""
    if len(entries) == 1:
        inputs = _Selection({"": list(entries)})
    else:
        inputs = _select_inputs(path, entries, file_spec.input_key)
    splits = [split for split in ("test", "") if split in inputs.names_by_split]
    if not splits:
        stem = file_spec.input_key[0] if file_spec.input_key else "x"
        raise DataError(
            f"Expected {path} to hold a single array, or one named {stem} or {stem}_test. "
            f"It holds: {names.format_names(entries) or 'no arrays'}."
        )
    reader = _SplitReader(path, entries, file_spec, is_training=False)
    if len(splits) > 1:
        unsplit_names, test_names = (", ".join(inputs.names_by_split[split]) for split in ("", "test"))
        reader.notes.append(f"{path}: {test_names} is read, and {unsplit_names} is ignored.")
    return reader.read_split(splits[0], inputs), reader.notes
