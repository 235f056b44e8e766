"""The output directory of a sweep.

`records/` has the record of each finished run, `failures/` the error of each failed one, and `work/` the run
directories of local runs.
"""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, Self

from scnn.data import get_known_digest
from scnn.errors import DivergenceError, RunError, ScnnError
from scnn.training.config import Config
from scnn.training.records import Record, get_config, get_test_metric, read_record
from scnn.utils import files

RECORDS_DIRECTORY = "records"
FAILURES_DIRECTORY = "failures"
WORK_DIRECTORY = "work"


class Failure(NamedTuple):
    """Why a run has no record."""

    message: str
    is_divergence: bool = False

    @classmethod
    def from_exception(cls, error: Exception) -> Self:
        message = str(error) if isinstance(error, ScnnError) else f"{type(error).__name__}: {error}"
        return cls(message, isinstance(error, DivergenceError))


def has_original_data(path: Path, record: Record) -> bool:
    """Return True, or raise `RunError` if the record's data has a standard data set's name but not its digest."""
    name = record["config"]["dataset"]
    if get_known_digest(name) not in (None, record["data"]["digest"]):
        raise RunError(f"{path} was not trained on the original {name}: its digest differs. Move it elsewhere.")
    return True


def load_finished_records(
    directory: Path, should_load: Callable[[Path, Record], bool] = has_original_data
) -> dict[Config, Record]:
    """Return the records in an output directory for which `should_load(path, record)` is true.

    Copies of a record count once. A record with an architecture fingerprint supersedes an older one without.

    Raises:
        RunError: if a record is unfinished, or two records give different results for the same run.
    """
    records: dict[Config, Record] = {}
    first_results: dict[tuple[Config, str | None], tuple[Path, Record]] = {}
    for path in sorted(directory.glob(f"{RECORDS_DIRECTORY}/[!.]*.json")):
        record = read_record(path)
        if not isinstance(record.get("test_error", record.get("test_nmse")), int | float):
            raise RunError(f"{path} has no test error: it is not the record of a finished run.")
        if not should_load(path, record):
            continue
        config = get_config(record)
        first_path, first_record = first_results.setdefault((config, record.get("architecture")), (path, record))
        if get_test_metric(first_record) != get_test_metric(record):
            raise RunError(f"{first_path} and {path} give different results for the same run. Move one elsewhere.")
        if "architecture" not in records.get(config, {}):
            records[config] = record
    return records


def load_failures(directory: Path) -> dict[Config, Failure]:
    """Return the latest error of each run that failed and has not finished since."""
    failures = {}
    for path in sorted(directory.glob(f"{FAILURES_DIRECTORY}/[!.]*.json")):
        try:
            content = json.loads(path.read_bytes())
            failures[get_config(content)] = Failure(content["message"], content["is_divergence"])
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(f"{path} is corrupt ({error!r}). Delete it.") from error
    return failures


def save_outcome(directory: Path, name: str, config: Config, outcome: Record | Failure) -> None:
    """Write a run's record as `name`, or its failure."""
    failure_path = directory / FAILURES_DIRECTORY / f"{config.get_run_name()}.json"
    if isinstance(outcome, Failure):
        failure_path.parent.mkdir(exist_ok=True)
        files.write_json(failure_path, {"config": asdict(config), **outcome._asdict()})
    else:
        (directory / RECORDS_DIRECTORY).mkdir(exist_ok=True)
        files.write_json(directory / RECORDS_DIRECTORY / f"{name}.json", outcome)
        failure_path.unlink(missing_ok=True)
