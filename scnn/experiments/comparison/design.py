"""The design of a comparison: its runs, and all that its report needs besides their records."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from scnn.errors import RunError
from scnn.experiments.experiment import RecordsByConfig
from scnn.training.config import Config
from scnn.training.records import Record, get_config, get_validation_metric
from scnn.utils import files

DESIGN_FILE = "comparison.json"
MAGNITUDE_BASELINE = "real network on the magnitude"


class FilterResult(NamedTuple):
    """The test result of one least-squares baseline. `seed` is None unless it drew the training subset."""

    name: str
    parameter_count: int
    train_size: int | None
    fold: int | None
    seed: int | None
    squared_errors: list[float]
    squared_targets: list[float]


class Tuning(NamedTuple):
    """The learning-rate search of one variant on one fold.

    Attributes:
        seed: the seed that is trained at every rate.
        records: its finished runs, by rate.
        learning_rate: the selected rate, or None if no run has finished.
    """

    seed: int
    records: dict[float, Record]
    learning_rate: float | None


def to_variant(config: Config) -> Config:
    """Return `config` with placeholders for the seed, the fold and the learning rate."""
    return replace(config, seed=0, lr=1.0, fold=None if config.folds is None else 0)


def create_run_config(variant: Config, seed: int, fold: int | None, learning_rate: float) -> Config:
    return replace(variant, seed=seed, fold=fold, lr=learning_rate)


def _get_selection_key(record: Record) -> tuple[float, float]:
    """Return the validation metric, then the validation loss, which breaks the ties of a small validation split."""
    history = record["history"]
    return get_validation_metric(record), history[record.get("best_epoch", len(history)) - 1]["val_loss"]


@dataclass(frozen=True)
class Design:
    """What a comparison trains.

    Args:
        variants: the networks, including the magnitude baseline, as `to_variant` returns them.
        learning_rates: the grid, in ascending order.
        seeds: the seeds to train. The report also covers other seeds that have records.
        keeps_model_activations: whether the networks have the activations of a user's model, and not their configs'.
        cluster_type: what the test set's independent units are: `"examples"`, `"groups"` or `"blocks"`.
        cluster_ids: for each fold, the cluster of each entry in a record's `"test_examples"`. If None, each entry is
            its own cluster.
        filter_results: the least-squares baselines of a time series, with one error per cluster of the fold.
    """

    variants: list[Config]
    learning_rates: list[float]
    seeds: list[int]
    keeps_model_activations: bool = False
    cluster_type: str = "examples"
    cluster_ids: list[list[int]] | None = None
    filter_results: list[FilterResult] = field(default_factory=list)

    @property
    def folds(self) -> list[int | None]:
        fold_count = self.variants[0].folds
        return list(range(fold_count)) if fold_count else [None]

    @property
    def networks(self) -> list[Config]:
        """The variants that are compared with each other."""
        return [variant for variant in self.variants if not self.is_baseline(variant)]

    def is_baseline(self, variant: Config) -> bool:
        """Return whether `variant` sees only the magnitudes, while the compared networks see the complex inputs."""
        return variant.input_transform != self.variants[0].input_transform

    @property
    def has_several_augmentations(self) -> bool:
        return len({network.augment for network in self.networks}) > 1

    def contains_config(self, config: Config) -> bool:
        return config.lr in self.learning_rates and to_variant(config) in self.variants

    def get_variant_name(self, variant: Config) -> str:
        if self.is_baseline(variant):
            return MAGNITUDE_BASELINE
        has_one_activation = len({network.activation for network in self.networks}) == 1
        name = variant.algebra if has_one_activation else f"{variant.algebra}, {variant.activation}"
        return f"{name} + {variant.augment}" if self.has_several_augmentations and variant.augment != "none" else name

    def describe_activation(self, variant: Config) -> str:
        return "the model's" if self.keeps_model_activations else variant.activation

    def select_learning_rate(self, variant: Config, fold: int | None, records: RecordsByConfig) -> Tuning:
        """Select a rate on the fold's own validation data, since other folds' includes its test examples.

        The search uses the first seed, unless another has more of the grid recorded. So adding seeds to a finished
        comparison does not start a second search.
        """

        def get_records(seed: int) -> dict[float, Record]:
            configs = [create_run_config(variant, seed, fold, rate) for rate in self.learning_rates]
            return {config.lr: records[config] for config in configs if config in records}

        seeds = [self.seeds[0], *sorted({config.seed for config in records})]
        seed = max(seeds, key=lambda seed: len(get_records(seed)))
        trials = get_records(seed)
        if len(self.learning_rates) == 1:
            return Tuning(seed, trials, self.learning_rates[0])
        return Tuning(seed, trials, min(trials, key=lambda rate: _get_selection_key(trials[rate]), default=None))

    def list_selected_configs(self, variant: Config, seeds: Iterable[int], records: RecordsByConfig) -> list[Config]:
        """Return the variant's runs at the selected learning rates, by seed and then by fold."""
        rates = {fold: self.select_learning_rate(variant, fold, records).learning_rate for fold in self.folds}
        return [create_run_config(variant, seed, fold, rate) for seed in seeds for fold, rate in rates.items() if rate]

    def save_file(self, directory: Path) -> None:
        files.write_json(directory / DESIGN_FILE, asdict(self))

    @classmethod
    def load_file(cls, directory: Path) -> Self:
        path = directory / DESIGN_FILE
        try:
            content = json.loads(path.read_bytes())
            content["variants"] = [get_config({"config": fields}) for fields in content["variants"]]
            content["filter_results"] = [FilterResult(*fields) for fields in content["filter_results"]]
            return cls(**content)
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(f"{path} is corrupt ({error!r}). Repeat the comparison to rewrite it.") from error

    @classmethod
    def from_records(cls, records: RecordsByConfig) -> Self | None:
        """Infer the design of a directory without `DESIGN_FILE`. Return None unless it holds exactly one."""
        configs = sorted(records, key=lambda config: (config.algebra != "real", config.algebra, config.activation))
        if len({replace(config, algebra="", activation="", seed=0) for config in configs}) != 1:
            return None
        seeds = sorted({config.seed for config in configs})
        return cls(list(dict.fromkeys(map(to_variant, configs))), [configs[0].lr], seeds)
