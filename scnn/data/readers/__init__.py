"""Readers that turn files into raw arrays. Layout, task and scaling are inferred later, by `scnn.data`.

Each format's library is imported when a file of that format is first read.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from scnn.data.lazy_array import check_memory_limit, load_array
from scnn.data.readers import class_directories, containers, media, named_arrays
from scnn.data.readers.names import parse_array_name
from scnn.data.readers.specs import FileSpec, MediaSpec, RawSplit, ReadOptions
from scnn.errors import DataError

__all__ = [
    "FileSpec",
    "MediaSpec",
    "RawSplit",
    "ReadOptions",
    "is_supported_file",
    "parse_array_name",
    "read_arrays",
    "read_inputs",
    "read_splits",
]


def is_supported_file(path: Path) -> bool:
    """Return whether the suffix of `path` is that of a file of arrays, or of a table."""
    return containers.get_format(path) is not None


def read_splits(
    path: Path, options: ReadOptions, file_spec: FileSpec | None = None, splits: Sequence[str] | None = None
) -> tuple[dict[str, RawSplit], FileSpec, list[str]]:
    """Read the labeled data in a file or directory.

    Args:
        path: a file of named arrays, a table, or a directory of such files or of class directories.
        options: the user's reading options. They are ignored if `file_spec` is passed.
        file_spec: the result of an earlier call, to read `path` in the same way.
        splits: if the data has any of these splits, read only the first of them.

    Returns:
        The data by split (`"train"`, `"val"`, `"test"`, or `""` if it is not split), the `FileSpec`, and notes on
        whatever was ignored or altered.
    """
    entries = containers.list_entries(path)
    input_key = (file_spec or options).input_key
    if path.is_dir() and not named_arrays.is_named_array_source(entries, input_key):
        result = class_directories.read_splits(path, options, file_spec, splits or ())
        if result is not None:
            return result
    return named_arrays.read_splits(path, entries, options, file_spec, splits or ())


def read_inputs(paths: Sequence[Path], file_spec: FileSpec) -> Iterator[tuple[RawSplit, list[str]]]:
    """Read unlabeled inputs, in order. Consecutive files that hold one example each form one `RawSplit`."""
    for is_example, group in groupby(paths, lambda path: media.is_example_file(path, file_spec)):
        if is_example:
            yield _read_example_files(list(group), file_spec)
        else:
            yield from (_read_input_container(path, file_spec) for path in group)


def _read_example_files(paths: Sequence[Path], file_spec: FileSpec) -> tuple[RawSplit, list[str]]:
    headers = media.read_headers(paths, media.get_file_kind(paths[0]) or "image", file_spec)
    name = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1:,} more files"
    x = media.read_examples(paths, headers, file_spec)
    return RawSplit(x, None, None, name, "", paths), media.describe_conversions(headers, file_spec)


def _read_input_container(path: Path, file_spec: FileSpec) -> tuple[RawSplit, list[str]]:
    entries = containers.list_entries(path)
    if path.is_dir() and file_spec.media and not named_arrays.is_named_array_source(entries, file_spec.input_key):
        files = class_directories.list_files(path)
        kind = class_directories.select_file_kind(files, file_spec)
        example_files = [file for file in files if media.get_file_kind(file) == kind]
        if example_files:
            split, notes = _read_example_files(example_files, file_spec)
            return split, notes + class_directories.describe_ignored_files(len(files) - len(example_files))
        if not entries:
            raise DataError(f"Expected {media.KIND_NAMES[kind]}, or arrays, in {path}. It holds neither.")
    split, notes = named_arrays.read_inputs(path, entries, file_spec)
    return split._replace(container_path=path), notes


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Load every array of a file into memory, by name."""
    entries = containers.list_entries(path)
    check_memory_limit(sum(entry.nbytes for entry in entries.values()), path)
    return {name: load_array(entry.load(), f"{path}: {name}") for name, entry in entries.items()}
