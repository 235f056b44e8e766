"""The record of a run: the content of `run.json`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from scnn.data import Dataset, DataSpec
from scnn.errors import RunError
from scnn.training.config import Config
from scnn.training.migrations import FORMAT_VERSION, migrate_record

type Record = dict[str, Any]
type EpochLogs = dict[str, float]


def create_record(config: Config, dataset: Dataset, fingerprint: str) -> Record:
    """Return the record of a run that has not trained yet."""
    scaling = dataset.spec.scaling
    record = {
        "format": FORMAT_VERSION,
        "config": asdict(config),
        "architecture": fingerprint,
        "data": dataset.to_record(),
        "inputs": {"unit": scaling.unit, "peaks": scaling.levels},
        "history": [],
    }
    return dict(json.loads(json.dumps(record)))  # Tuples become lists, as in a record that was read from a file.


def parse_record(text: str | bytes, path: Path) -> Record:
    """Return the record in `text`, migrated to the current format. `path` is for error messages."""
    try:
        record: Record = json.loads(text)
        if record["format"] > FORMAT_VERSION:
            raise RunError(f"{path} has format {record['format']}, from a newer version. Upgrade scnn to read it.")
        record = migrate_record(record)
        get_config(record), get_spec(record), record["data"]["digest"], record["history"]
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} is damaged, or is not a record of scnn ({error!r}).") from error
    return record


def read_record(path: Path) -> Record:
    return parse_record(path.read_bytes(), path)


def get_config(record: Record) -> Config:
    settings = dict(record["config"])
    if isinstance(settings.get("class_weight"), list):
        settings["class_weight"] = tuple(settings["class_weight"])
    return Config(**settings)


def get_spec(record: Record) -> DataSpec:
    return DataSpec.from_dict(record["data"]["spec"])


def get_test_metric(record: Record) -> tuple[str, float]:
    """Return the name and the value of a finished run's test metric. Lower is better."""
    name = "test_nmse" if "values" in record["data"] else "test_error"
    return name, record[name]


def _get_validation_score(logs: EpochLogs) -> float:
    return logs["val_nmse"] if "val_nmse" in logs else 100 * (1 - logs["val_accuracy"])


def find_best_epoch(history: list[EpochLogs], after: int = 0) -> int:
    """Return the number of the epoch with the best validation metric, of those above `after`. The loss breaks ties."""
    return int(min(history[after:], key=lambda logs: (_get_validation_score(logs), logs["val_loss"]))["epoch"])


def get_validation_metric(record: Record) -> float:
    """Return the validation error in percent, or the NMSE in dB, of the epoch whose weights the run kept."""
    history = record["history"]
    return _get_validation_score(history[record.get("best_epoch", len(history)) - 1])


def format_metric(name: str, value: float) -> str:
    return f"NMSE {value:.2f} dB" if name == "test_nmse" else f"error {value:.2f}%"
