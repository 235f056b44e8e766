"""The files of a run directory, and whether they belong to a given run."""

import glob
import json
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from scnn.data import Dataset, DataSource
from scnn.errors import RunError
from scnn.models import Family, user_families
from scnn.training import checkpoint, records
from scnn.training.config import Config
from scnn.training.records import Record
from scnn.utils import files

RECORD_FILE = "run.json"
MODEL_FILE = "model.keras"
CURVES_FILE = "curves.png"
FILTERS_FILE = "filters.png"
_SOURCE_FILE = ".source.json"
_ARCHITECTURE_FILE = ".architecture.json"
"""The location of the data. Records are shared between machines, so they contain no paths."""
_HASHES_FILE = ".examples.npz"
"""The hashes of each split's examples, by which `evaluate` recognizes training examples."""


def load_record(directory: Path) -> Record | None:
    """Return the record of the run in `directory`, finished or not."""
    if directory.exists() and not directory.is_dir():
        raise RunError(f"{directory} is a file, not a directory. Choose another `output_directory`.")
    file_names = {path.name for path in directory.glob("*")}
    if RECORD_FILE in file_names:
        return records.read_record(directory / RECORD_FILE)
    return checkpoint.load_checkpoint_record(directory) if file_names else None


def is_finished(directory: Path) -> bool:
    """Return whether the run in `directory` is complete. Raise `RunError` if it is, but its model is unreadable."""
    if not (directory / RECORD_FILE).is_file():
        return False
    model_path = directory / MODEL_FILE
    with suppress(OSError, EOFError, zipfile.BadZipFile), zipfile.ZipFile(model_path) as archive:
        if archive.testzip() is None:
            return True
    state = "damaged" if model_path.exists() else "missing"
    raise RunError(f"{model_path} is {state}. Restore it, or remove {directory} and train the run again.")


def save_data_references(directory: Path, dataset: Dataset) -> None:
    """Store the location of `dataset` and the hashes of its examples."""
    if dataset.source is not None:
        files.write_json(directory / _SOURCE_FILE, dataset.source.to_absolute().to_dict())
    with files.write_atomically(directory / _HASHES_FILE) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **dataset.compute_example_hashes())


def load_source(directory: Path, record: Record) -> DataSource:
    """Return the source of the run's data. If the directory does not store it, the data set's name stands for it."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return DataSource.from_dict(json.loads((directory / _SOURCE_FILE).read_bytes()))
    spec = records.get_spec(record)
    source = DataSource(
        record["config"]["dataset"], iq=spec.is_complex, task=spec.task, spatial_ranks=(len(spec.input_shape) - 1,)
    )
    if spec.label_map is None:
        return source
    source = replace(source, ignore_label=spec.label_map.ignore_label)
    if not spec.label_map.is_scene:
        return replace(source, examples=spec.input_axes.example_axis)
    return replace(source, layout="signal") if len(spec.input_shape) == 2 else source


def save_family(directory: Path, family: Family) -> None:
    """Store the architecture of a user's Keras model, from which the run can be continued."""
    if values := user_families.serialize_family(family):
        files.write_text(directory / _ARCHITECTURE_FILE, json.dumps(values))  # A config may hold infinity.


def load_family(directory: Path) -> Family | None:
    """Return the family that `save_family` stored, or None if the directory has no readable one."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return user_families.deserialize_family(json.loads((directory / _ARCHITECTURE_FILE).read_bytes()))
    return None


def is_trained_on_arrays(directory: Path) -> bool:
    """Return whether the run's data was in memory. Such a run stores the hashes of its examples, but no source."""
    return not (directory / _SOURCE_FILE).exists() and (directory / _HASHES_FILE).exists()


def load_example_hashes(directory: Path) -> dict[str, np.ndarray] | None:
    path = directory / _HASHES_FILE
    if not path.is_file():
        return None
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, EOFError, ValueError) as error:
        raise RunError(f"{path} is damaged. Restore or delete it.") from error


def _list_differences(
    record: Record, config: Config, dataset: Dataset, fingerprint: str, settings: Iterable[str]
) -> list[str]:
    stored, requested = asdict(records.get_config(record)), asdict(config)
    if differences := [
        f"{name} {stored[name]}, not {requested[name]}" for name in settings if stored[name] != requested[name]
    ]:
        return differences
    if not dataset.matches_record(record):
        return ["other data under the same name, or data that was read with other options"]
    # The fingerprint is comparable only under equal settings. Records before format 3 have none.
    if stored == requested and record.get("architecture", fingerprint) != fingerprint:
        return [f"the architecture of {config.arch} has changed since"]
    return []


def load_matching_record(
    directory: Path, config: Config, dataset: Dataset, fingerprint: str, settings: Iterable[str] | None = None
) -> Record | None:
    """Return the record in `directory`, if any.

    Raises:
        RunError: if it has other data, another architecture, or other values of `settings` (by default, of any field).
    """
    record = load_record(directory)
    if record is None:
        for name in (CURVES_FILE, FILTERS_FILE, MODEL_FILE):
            if (directory / name).is_file():
                raise RunError(
                    f"{directory} contains a {name} that is not this run's. Choose another `output_directory`."
                )
    elif differences := _list_differences(record, config, dataset, fingerprint, settings or asdict(config)):
        raise RunError(
            f"{directory} holds a different run ({'; '.join(differences)}). Choose another `output_directory`."
        )
    return record


def resolve_run_directory(parent: Path, config: Config, dataset: Dataset, fingerprint: str) -> Path:
    """Return the subdirectory of `parent` whose record matches this run, or a new one named after it."""
    settings = asdict(config).keys() - {"fill_last_batch"}  # A run that began without it continues without it.
    for candidate in sorted(parent.glob(f"{glob.escape(config.name_prefix)}-*")):
        with suppress(RunError):
            if load_matching_record(candidate, config, dataset, fingerprint, settings):
                return candidate
    return parent / config.get_run_name(salt=f"{dataset.to_record()}{fingerprint}")
