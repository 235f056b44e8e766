"""Training many runs in parallel, with resumption and a progress display."""

import copy
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import keras

from scnn import backend
from scnn.errors import ScnnError
from scnn.experiments import pool, storage, worker
from scnn.experiments.progress import ProgressDisplay
from scnn.experiments.storage import Failure
from scnn.training import model_factory, run_directory
from scnn.training.config import Config
from scnn.training.records import Record, format_metric, get_config, get_test_metric
from scnn.utils import files

POLL_INTERVAL_SECONDS = 2
_HYPERCOMPLEX_COST_FACTOR = 1.8

type _Outcomes = Iterator[tuple["_Job", Record | Exception]]
type _EpochCallback = Callable[[Config, int], None]


class _Job(NamedTuple):
    config: Config
    name: str
    directory: Path | None
    initial_epoch: int


class Sweep:
    """Trains runs and collects their outcomes. Train inside `with sweep:`, which owns the lock and the workers.

    Args:
        context: what all runs share.
        output_directory: where records and checkpoints are kept. If None, no file outlives the sweep.
        workers: the number of local worker processes.
        scheduler: the address of a Dask scheduler, instead of local workers.
        user_objects: the user's builder function, model and callbacks, whose source modules workers may lack.

    Attributes:
        records: the record of each finished run.
        failures: the error of each failed run.
    """

    def __init__(
        self,
        context: worker.RunContext,
        output_directory: Path | None,
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        verbose: bool = True,
        user_objects: Sequence[object] = (),
    ) -> None:
        self.context = context
        self.output_directory = output_directory
        self.workers = workers
        self.scheduler = scheduler
        self.verbose = verbose
        self.user_objects = user_objects
        self.records: dict[Config, Record] = {}
        self.failures: dict[Config, Failure] = {}
        self._exit_stack = ExitStack()
        self._pool: pool.Pool | None = None
        self._payload: Any = None
        self._compute_fingerprint = cache(
            lambda config: model_factory.compute_fingerprint(
                config, context.load_dataset(config), context.get_family(config)
            )
        )

    def __enter__(self) -> Self:
        if self.output_directory:
            self._exit_stack.enter_context(files.lock_directory(self.output_directory / storage.WORK_DIRECTORY))
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool = self._payload = None
        self._exit_stack.close()

    def get_fingerprint(self, config: Config) -> str:
        """Return the fingerprint of the model that `config` builds today."""
        first_fold = None if config.fold is None else 0
        return self._compute_fingerprint(replace(config, seed=0, lr=1.0, lr_imag=0.0, fold=first_fold))

    def has_current_architecture(self, record: Record) -> bool:
        """Return whether the record's model is the one that its config builds today. Old records are trusted."""
        return "architecture" not in record or record["architecture"] == self.get_fingerprint(get_config(record))

    def load_outcomes(self, should_load: Callable[[Path, Record], bool]) -> None:
        """Read the failures in `output_directory`, and the records for which `should_load(path, record)` is true."""
        if self.output_directory:
            self.records = storage.load_finished_records(self.output_directory, should_load)
            self.failures = storage.load_failures(self.output_directory)

    def train_missing(self, configs: Iterable[Config], title: str = "Runs") -> None:
        """Train each config that has no record, the longest first. A failed run does not stop the others."""
        unique_configs = dict.fromkeys(configs)
        missing = [config for config in unique_configs if config not in self.records]
        recorded = f", {len(unique_configs) - len(missing)} already recorded" if self.output_directory else ""
        self._print_line(f"{title}: {len(missing)} to do{recorded}.")
        if not missing:
            return
        if not self.scheduler:  # download a data set once, and fail once
            for config in {config.dataset: config for config in missing}.values():
                self.context.load_dataset(config)
        jobs = [self._create_job(config) for config in sorted(missing, key=self._estimate_cost, reverse=True)]
        completed_costs: dict[Config, float] = {}

        with closing(ProgressDisplay(sum(map(self._estimate_cost, missing)), self.verbose)) as progress:

            def set_epoch_count(config: Config, epoch_count: int) -> None:
                cost = self._estimate_cost(config) * epoch_count / config.epochs
                completed_costs[config] = max(completed_costs.get(config, 0), cost)
                if len(completed_costs) == len(jobs):
                    progress.update_cost(sum(completed_costs.values()))

            for job in jobs:
                set_epoch_count(job.config, job.initial_epoch)
            run_jobs = self._run_in_process if self._should_run_in_process() else self._run_in_pool
            for count, (job, outcome) in enumerate(run_jobs(jobs, set_epoch_count), 1):
                set_epoch_count(job.config, job.config.epochs)
                progress.write_line(f"[{count}/{len(jobs)}] {job.name}: {self._store_outcome(job, outcome)}")

    def _print_line(self, line: str) -> None:
        if self.verbose:
            print(line, flush=True)

    def _estimate_cost(self, config: Config) -> float:
        """Return a number roughly proportional to the run's duration."""
        cost = config.epochs * self.context.get_family(config).cost * config.width
        return cost if config.algebra == "real" else cost * _HYPERCOMPLEX_COST_FACTOR

    def _should_run_in_process(self) -> bool:
        """Return True if the runs are sequential, and a worker process would be a disadvantage.

        A worker would hide the side effects of callbacks. It would also compete with this process for its only GPU.
        """
        if self.scheduler or self.workers not in (None, 1):
            return False
        return bool(self.context.callbacks) or len(backend.list_accelerators()) == 1

    def _create_job(self, config: Config) -> _Job:
        """Choose the run's name and directory, and report any epochs that it has already finished."""
        name = config.get_run_name()
        if not self.output_directory:
            return _Job(config, name, None, 0)
        work_directory = self.output_directory / storage.WORK_DIRECTORY

        def load_work_record() -> Record | None:
            try:
                return run_directory.load_record(work_directory / name)
            except (ScnnError, OSError):  # the run itself reports a corrupt checkpoint
                return None

        record = load_work_record()
        is_name_taken = (self.output_directory / storage.RECORDS_DIRECTORY / f"{name}.json").exists()
        predates_example_results = record and self.context.record_examples and "architecture" not in record
        if is_name_taken or predates_example_results or (record and not self.has_current_architecture(record)):
            self._print_line(f"{name} is outdated, because its model or its evaluation has changed.")
            name = f"{name}-{self.get_fingerprint(config)[:8]}"  # the outdated run keeps its files
            record = load_work_record()
        if self.scheduler:
            return _Job(config, name, None, 0)
        epoch_count = len(record["history"]) if record else 0
        if epoch_count == config.epochs:
            self._print_line(f"{name} is not trained again: it is complete in {work_directory / name}.")
        elif epoch_count:
            self._print_line(f"{name} resumes after epoch {epoch_count} of {config.epochs}.")
        return _Job(config, name, work_directory / name, epoch_count)

    def _store_outcome(self, job: _Job, outcome: Record | Exception) -> str:
        """Keep the outcome in memory and in `output_directory`, and return its description."""
        stored_outcome = Failure.from_exception(outcome) if isinstance(outcome, Exception) else outcome
        if self.output_directory:
            storage.save_outcome(self.output_directory, job.name, job.config, stored_outcome)
        if isinstance(stored_outcome, Failure):
            self.failures[job.config] = stored_outcome
            return f"FAILED: {stored_outcome.message}"
        self.records[job.config] = stored_outcome
        self.failures.pop(job.config, None)
        return f"test {format_metric(*get_test_metric(stored_outcome))}"

    def _run_in_process(self, jobs: Sequence[_Job], set_epoch_count: _EpochCallback) -> _Outcomes:
        for job in jobs:
            progress_callback = keras.callbacks.LambdaCallback(
                on_epoch_end=lambda epoch, _, config=job.config: set_epoch_count(config, epoch + 1)
            )
            # Copies keep state such as `EarlyStopping.best` from passing to the next run.
            callbacks = [*map(copy.copy, self.context.callbacks), progress_callback]
            try:
                yield job, self.context.run_training(job.config, job.directory, callbacks)
            except Exception as error:
                yield job, error

    def _run_in_pool(self, jobs: Sequence[_Job], set_epoch_count: _EpochCallback) -> _Outcomes:
        if self._pool is None:
            payload = worker.serialize_context(self.context, self.user_objects)
            self._pool = self._exit_stack.enter_context(pool.open_pool(self.scheduler, self.workers))
            self._payload = self._pool.send_payload(payload)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as progress_directory:
            pending = {}
            for job in jobs:
                progress_path = None if self.scheduler else Path(progress_directory, job.name)
                arguments = self._payload, job.config, job.directory and job.directory.absolute(), progress_path
                pending[self._pool.submit(worker.run_in_worker, *arguments)] = job
            while pending:
                for job in pending.values():
                    path = Path(progress_directory, job.name)
                    set_epoch_count(job.config, path.stat().st_size if path.exists() else 0)
                for future in wait(pending, POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                    try:
                        outcome = pool.get_result(future)
                    except Exception as error:
                        outcome = error
                    yield pending.pop(future), outcome
