"""Directories with one subdirectory per class, and one file per example."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from scnn.data.lazy_array import load_array
from scnn.data.readers import containers, media, names
from scnn.data.readers.specs import FileSpec, RawSplit, ReadOptions
from scnn.errors import DataError

_METADATA_SUFFIXES = ("", ".csv", ".db", ".html", ".ini", ".json", ".md", ".pdf", ".py", ".txt", ".xml", ".yaml")
"""A subdirectory that holds only such files is not a class."""


def list_files(directory: Path) -> list[Path]:
    """List the files below `directory` in sorted order. Symbolic links are followed, and hidden files are skipped."""
    files = []
    for parent, directory_names, file_names in directory.walk(follow_symlinks=True):
        directory_names[:] = [
            name
            for name in directory_names
            if not name.startswith((".", "__")) and not parent.resolve().is_relative_to((parent / name).resolve())
        ]
        files += [parent / name for name in file_names if not name.startswith(".")]
    return sorted(file for file in files if not containers.is_companion_file(file))


def select_file_kind(files: Sequence[Path], file_spec: FileSpec) -> media.FileKind:
    """Return the most common kind of file among those that `file_spec` allows."""
    kinds: list[media.FileKind] = list(media.KIND_NAMES)
    if file_spec.media is not None and file_spec.media.kind != "array":
        kinds = ["image" if file_spec.media.kind == "image" else "wav"]
    elif file_spec.input_key:
        kinds = ["array"]
    elif file_spec.media is not None:
        kinds = ["wav", "sigmf", "array"] if file_spec.media.recording_rate else ["array", "sigmf"]
    counts = Counter(map(media.get_file_kind, files))
    return max(kinds, key=lambda kind: counts[kind])


def describe_ignored_files(count: int) -> list[str]:
    return [f"{media.format_count(count, 'other file')} ignored."] if count else []


def read_splits(
    directory: Path, options: ReadOptions, saved_spec: FileSpec | None, requested_splits: Sequence[str]
) -> tuple[dict[str, RawSplit], FileSpec, list[str]] | None:
    """Read class directories as `readers.read_splits` does. Return `None` if `directory` has none."""
    file_spec = saved_spec or FileSpec(input_key=options.input_key, test_pattern=options.test_pattern, iq=options.iq)
    files = list_files(directory)
    nested_files = [file for file in files if file.parent != directory]
    kind = select_file_kind(nested_files, file_spec)
    labels = _assign_labels(directory, nested_files, kind)
    if not labels:
        return None
    notes = describe_ignored_files(len(files) - sum(map(len, labels.values())))
    if saved_spec is None:
        _check_options(directory, kind, options)
    elif saved_spec.media is None:
        raise DataError(f"{directory} holds {media.KIND_NAMES[kind]}, but this run was not trained on such files.")
    if file_spec.test_pattern:
        labels = _apply_test_pattern(directory, labels, file_spec.test_pattern, is_required=saved_spec is None)

    splits = {}
    all_headers: list[Any] = []
    for split, result_name in names.select_splits(list(labels), requested_splits).items():
        paths = list(labels[split])
        headers = media.read_headers(paths, kind, file_spec)
        if file_spec.media is None:
            file_spec = replace(file_spec, media=media.infer_media_spec(paths, headers, options.iq))
        groups = None
        if options.group_key and saved_spec is None:
            groups = np.array([_read_group(path, options.group_key) for path in paths])
        name = f"{directory} ({split})" if split else str(directory)
        x = media.read_examples(paths, headers, file_spec)
        splits[result_name] = RawSplit(x, np.array(list(labels[split].values())), groups, name, name, paths)
        all_headers += headers
    return splits, file_spec, media.describe_conversions(all_headers, file_spec, options.group_key) + notes


def _check_options(directory: Path, kind: media.FileKind, options: ReadOptions) -> None:
    if options.target_key:
        raise DataError(f"`target_key` does not apply to {directory}: its labels are the names of its subdirectories.")
    if options.group_key and kind != "array":
        raise DataError(f"`group_key` names an array in each file, but {directory} holds {media.KIND_NAMES[kind]}.")
    if options.iq and kind == "image":
        raise DataError(f"`iq=True` does not apply to {directory}, which holds images.")


def _assign_labels(directory: Path, files: Sequence[Path], kind: media.FileKind) -> dict[str, dict[Path, str]]:
    """Return, by split, the class of each file of this kind. Without split directories, the split is `""`."""
    parents = {file: file.relative_to(directory).parts[:-1] for file in files}
    examples = {file for file in files if media.get_file_kind(file) == kind}
    has_splits = any(len(parents[file]) > 1 and names.parse_split_name(parents[file][0]) for file in examples)
    if not has_splits and all(names.parse_split_name(parents[file][0]) for file in examples):
        return {}
    labels: dict[str, dict[Path, str]] = {}
    unreadable_files = {}
    for file, parts in parents.items():
        split = names.parse_split_name(parts[0]) if has_splits else ""
        class_names = parts[1:] if has_splits else parts
        if split is None and file in examples:
            raise DataError(f"{file} is in no split. Move it to a directory such as train/CLASS, or out of the data.")
        if split is None or not class_names:
            continue
        if file in examples:
            labels.setdefault(split, {})[file] = class_names[0]
        elif file.suffix.lower() not in _METADATA_SUFFIXES:
            unreadable_files[split, class_names[0]] = file
    classes = {(split, label) for split, labels_by_file in labels.items() for label in labels_by_file.values()}
    roles = {names.parse_array_name(label) for _, label in classes}
    if {("x", ""), ("y", "")} <= roles and len({label for _, label in classes}) == 2:
        raise DataError(
            f"The subdirectories of {directory} are named as inputs and targets, but would be read as two classes. "
            "Stack each into one array, x and y. If they are classes, rename them."
        )
    for (split, label), file in unreadable_files.items():
        if (split, label) not in classes:
            raise DataError(
                f"Expected {media.KIND_NAMES[kind]} in the directory of class {label!r}, as in the other classes. "
                f"Received: {file}. Convert its files, or move it out of the data."
            )
    return labels


def _apply_test_pattern(
    directory: Path, labels: dict[str, dict[Path, str]], pattern: str, is_required: bool
) -> dict[str, dict[Path, str]]:
    """Move the files that match `pattern` to the test split. If `is_required`, it must match some files but not all."""
    if "test" in labels:
        if is_required:
            raise DataError(f"`test_pattern` does not apply to {directory}, which already has a test directory.")
        return labels
    result: dict[str, dict[Path, str]] = {}
    for split, labels_by_file in labels.items():
        for file, label in labels_by_file.items():
            name = file.relative_to(directory).as_posix() if "/" in pattern else file.name
            result.setdefault("test" if fnmatchcase(name, pattern) else split, {})[file] = label
    if is_required and ("test" not in result or len(result) == 1):
        raise DataError(
            f"Expected `test_pattern` to match some of the files in {directory}, whose names are like {name!r}. "
            f"Received: {pattern!r}, which matches {'all' if 'test' in result else 'none'}."
        )
    return result


def _read_group(path: Path, key: str) -> str:
    entries = containers.list_entries(path)
    name = names.find_by_key(entries, key).get("")
    if name is None:
        raise DataError(f"Expected `group_key` {key!r} in {path}. It holds: {names.format_names(entries, 20)}.")
    values = containers.load_entry(entries[name], f"{path}: {name}")
    if values.size != 1:
        raise DataError(f"Expected one value for `group_key` in {path}: {name}. Received: shape={values.shape}.")
    value = (values if isinstance(values, np.ndarray) else load_array(values, name)).item()
    if isinstance(value, float) and value.is_integer():  # MATLAB files may store the same number in either type.
        value = int(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
