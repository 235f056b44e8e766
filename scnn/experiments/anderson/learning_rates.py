"""The six runs that select the learning rates of the CIFAR-10 column without L2."""

from dataclasses import replace
from statistics import fmean

from scnn.experiments.anderson.protocol import create_cell_config, get_paper_error
from scnn.experiments.experiment import RecordsByConfig
from scnn.experiments.tables import format_markdown
from scnn.training.config import Config
from scnn.training.recipes import PAPER_CIFAR10_RATES
from scnn.training.records import Record

CANDIDATES = (1e-4, 2e-4, 5e-4)
TRIALS = {
    (algebra, rate): replace(create_cell_config(algebra, "baseline", "cifar10"), lr=rate)
    for algebra in PAPER_CIFAR10_RATES
    for rate in CANDIDATES
}


def compute_mean_late_validation_error(record: Record) -> float:
    """Return the selection criterion: the mean validation error of the last ten epochs, in percent."""
    return fmean(100 * (1 - logs["val_accuracy"]) for logs in record["history"][-10:])


def has_trials(records: RecordsByConfig) -> bool:
    """Return whether `records` has a trial that is not also a cell of Table 2."""
    return any(trial in records and not get_paper_error(trial) for trial in TRIALS.values())


def format_table(records: RecordsByConfig) -> str:
    def format_trial(trial: Config) -> str:
        return f"{compute_mean_late_validation_error(records[trial]):.2f}" if trial in records else "missing"

    rows = [["Network", *(f"{rate:g}" for rate in CANDIDATES)]]
    for algebra in PAPER_CIFAR10_RATES:
        rows.append([f"{algebra}/baseline", *(format_trial(TRIALS[algebra, rate]) for rate in CANDIDATES)])
    caption = "CIFAR-10 validation error (%) by learning rate: the mean of the last ten epochs, seed 0."
    return format_markdown(rows, caption)
