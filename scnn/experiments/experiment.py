"""Experiments on the standard data sets, and their reports."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from scnn.data import SAMPLE_DATASET, get_known_digest
from scnn.errors import RunError
from scnn.experiments import storage
from scnn.experiments.sweep import Sweep
from scnn.experiments.worker import MeasureFunction, RunContext
from scnn.models import TABLE_1
from scnn.training.config import Config
from scnn.training.plots import save_figure
from scnn.training.records import Record, get_config
from scnn.utils import files

type RecordsByConfig = Mapping[Config, Record]
type RecordsByName = Mapping[str, Sequence[Record]]

QUICK_CAPTION = f"QUICK CHECK, NOT A RESULT: every run is replaced by one epoch on {SAMPLE_DATASET}."


@dataclass(frozen=True)
class Report:
    """Tables and figures by file name.

    Args:
        configs: the runs that the report shows.
        empty_tables: tables without any run. Each is written only over an earlier version of itself.
    """

    tables: dict[str, str]
    figures: dict[str, Figure]
    configs: set[Config] = field(default_factory=set)
    empty_tables: dict[str, str] = field(default_factory=dict)

    def write_files(self, directory: Path) -> None:
        for name, text in self.empty_tables.items():
            if _has_same_first_line(directory / name, text):
                files.write_text(directory / name, text)
        for name, text in self.tables.items():
            files.write_text(directory / name, text)
        for name, figure in self.figures.items():
            save_figure(figure, directory / name)


def _has_same_first_line(path: Path, text: str) -> bool:
    """Return whether `path` is an earlier version of the table `text`, rather than a user's file of the same name."""
    return path.is_file() and path.read_bytes().splitlines()[:1] == text.encode().splitlines()[:1]


@dataclass(frozen=True)
class Experiment:
    """Runs to train, and the function that reports on them.

    Args:
        create_report: a pure function of all records in a directory, which may be more or fewer than `configs`.
        measure_model: see `RunContext`.
    """

    configs: Sequence[Config]
    create_report: Callable[[RecordsByConfig], Report]
    measure_model: MeasureFunction | None = None


class ExperimentResult(NamedTuple):
    """The report, the number of records that it omits because of their settings, and the number of failed runs."""

    report: Report
    omitted_count: int
    failure_count: int


def run_experiment(
    experiment: Experiment,
    output_directory: Path,
    *,
    data_dir: Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    report_only: bool = False,
) -> ExperimentResult:
    """Train the runs that have no record in `output_directory`, then write the report on all its records."""
    context = RunContext(data_dir=data_dir and data_dir.absolute(), measure_model=experiment.measure_model)
    sweep = Sweep(context, output_directory, workers=workers, scheduler=scheduler)

    def is_current(path: Path, record: Record) -> bool:
        storage.has_original_data(path, record)
        is_reportable = record["config"]["arch"] in TABLE_1 and get_known_digest(record["config"]["dataset"])
        return not is_reportable or sweep.has_current_architecture(record)

    if report_only:
        sweep.load_outcomes(is_current)
    else:
        with sweep:
            sweep.load_outcomes(is_current)
            sweep.train_missing(experiment.configs)
    report = experiment.create_report(sweep.records)
    if report_only and not report.configs:
        records_directory = output_directory / storage.RECORDS_DIRECTORY
        if sweep.records:
            raise RunError(f"The records in {records_directory} have other settings. Repeat their options.")
        raise RunError(f"There are no records in {records_directory}. A checkout has some under results/.")
    report.write_files(output_directory)
    failure_count = 0 if report_only else len(set(experiment.configs) - sweep.records.keys())
    return ExperimentResult(report, len(sweep.records) - len(report.configs), failure_count)


def apply_quick_mode(config: Config, quick: bool) -> Config:
    """Return `config` or, if `quick`, a substitute that trains in seconds."""
    return replace(config, dataset=SAMPLE_DATASET, epochs=1) if quick else config


def repeat_configs(configs: Iterable[Config], seeds: Iterable[int], quick: bool) -> list[Config]:
    """Return each config at each seed, shortened if `quick`."""
    return [replace(apply_quick_mode(config, quick), seed=seed) for seed, config in itertools.product(seeds, configs)]


def group_records[Key](records: RecordsByConfig, configs: Mapping[Key, Config]) -> dict[Key, list[Record]]:
    """Return, for each key, the records that differ from its config only in the seed, sorted by seed."""
    seeds = sorted({config.seed for config in records})
    groups = {key: [replace(config, seed=seed) for seed in seeds] for key, config in configs.items()}
    return {key: [records[config] for config in group if config in records] for key, group in groups.items()}


def get_test_errors(records: Sequence[Record]) -> list[float]:
    return [record["test_error"] for record in records]


def collect_configs[Key](groups: Mapping[Key, Sequence[Record]]) -> set[Config]:
    return {get_config(record) for records in groups.values() for record in records}


def format_parameter_count(records: Sequence[Record]) -> str:
    """Return the number of real parameters of a network, from the records of its seeds."""
    return f"{records[0]['parameters']['real']:,}" if records else "missing"
