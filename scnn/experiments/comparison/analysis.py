"""The numbers of a comparison's report, as a pure function of its design and its records."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scnn.experiments.comparison.design import Design, Tuning, to_variant
from scnn.experiments.comparison.differences import Scores, compute_difference
from scnn.experiments.experiment import RecordsByConfig
from scnn.experiments.statistics import Contrast
from scnn.experiments.storage import Failure
from scnn.training.config import Config
from scnn.training.records import Record, get_test_metric

METRIC_LABELS = {"test_error": "Test error (%)", "test_nmse": "Test NMSE (dB)"}
METRIC_UNITS = {"test_error": "percentage points", "test_nmse": "dB"}


class Size(NamedTuple):
    """A point of a curve. `parameters` is the budget, and None for a model that has none."""

    parameters: int | None
    train_size: int | None


class Entry(NamedTuple):
    """One model at one size. `variant` is None for a filter. `scores` is None if no seed has finished every fold."""

    name: str
    size: Size
    parameter_count: int | None
    scores: Scores | None
    variant: Config | None = None

    @property
    def algebra(self) -> str:
        return self.variant.algebra if self.variant else ""

    @property
    def values(self) -> list[float]:
        return self.scores.values if self.scores else []


class Difference(NamedTuple):
    """The mean metric of `first` minus that of `second`."""

    first: Entry
    second: Entry
    contrast: Contrast


class Analysis:
    """The results of a design.

    Attributes:
        tunings: each variant's learning-rate search, per fold.
        selected_records: each variant's finished runs at the selected rates.
        networks, baselines: the compared models, and the baselines. The strongest type of baseline comes last.
        differences: between every two networks of the same size.
        baseline_differences: between each network and the strongest type of baseline.
        all_failures: the design's runs that failed.
        failures: those that affect the results, which excludes a rate that diverged in a search that another won.
    """

    def __init__(self, design: Design, records: RecordsByConfig, failures: Mapping[Config, Failure]) -> None:
        self.design = design
        self.records = {config: record for config, record in records.items() if design.contains_config(config)}
        seeds = sorted({config.seed for config in self.records} | set(design.seeds))
        self.metric = next((get_test_metric(record)[0] for record in self.records.values()), "test_error")
        self.tunings: dict[Config, list[Tuning]] = {}
        self.selected_records: dict[Config, dict[Config, Record]] = {}
        selected_configs: set[Config] = set()
        for variant in design.variants:
            self.tunings[variant] = [design.select_learning_rate(variant, fold, self.records) for fold in design.folds]
            configs = design.list_selected_configs(variant, seeds, self.records)
            self.selected_records[variant] = {config: records[config] for config in configs if config in records}
            selected_configs.update(configs)
        self.all_failures = {
            config: failure
            for config, failure in failures.items()
            if design.contains_config(config) and config not in records
        }
        self.failures = {
            config: failure
            for config, failure in self.all_failures.items()
            if config in selected_configs or self._is_search_incomplete(config, failure)
        }

        self.networks = [self._create_entry(variant) for variant in design.networks]
        self.baselines = [self._create_entry(variant) for variant in design.variants if design.is_baseline(variant)]
        self.baselines += self._create_filter_entries()
        self.differences = _compute_differences(
            [(first, second) for second, first in itertools.combinations(self.networks, 2) if first.size == second.size]
        )
        self.baseline_differences = _compute_differences(
            [
                (network, baseline)
                for network, baseline in itertools.product(self.networks, self.baselines)
                if baseline.name == self.baselines[-1].name
                and baseline.size in (network.size, network.size._replace(parameters=None))
            ]
        )

    @property
    def sizes(self) -> list[Size]:
        return list(dict.fromkeys(network.size for network in self.networks))

    @property
    def varying_fields(self) -> list[str]:
        """The fields of `Size` that have several values. The first is the x axis of the curves."""
        return [name for name in Size._fields if len({getattr(size, name) for size in self.sizes}) > 1]

    @property
    def has_example_results(self) -> bool:
        return all("test_examples" in record for record in self.records.values())

    def _is_search_incomplete(self, config: Config, failure: Failure) -> bool:
        """Return whether a failure has left a learning-rate search incomplete, or without any finished run."""
        tuning = self.tunings[to_variant(config)][config.fold or 0]
        return config.seed == tuning.seed and (tuning.learning_rate is None or not failure.is_divergence)

    def _create_entry(self, variant: Config) -> Entry:
        records = self.selected_records[variant]
        by_seed = itertools.groupby(records, key=lambda config: config.seed)
        seed_records = [[records[config] for config in configs] for _, configs in by_seed]
        complete = [folds for folds in seed_records if len(folds) == len(self.design.folds)]
        return Entry(
            self.design.get_variant_name(variant),
            Size(variant.parameters, variant.train_size),
            next((record["parameters"]["real"] for record in records.values()), None),
            Scores.from_records(complete, self.design.cluster_ids) if complete else None,
            variant,
        )

    def _create_filter_entries(self) -> list[Entry]:
        entries = []
        filter_results = self.design.filter_results
        for name, train_size in dict.fromkeys((result.name, result.train_size) for result in filter_results):
            results = [result for result in filter_results if (result.name, result.train_size) == (name, train_size)]
            seeds = dict.fromkeys(result.seed for result in results)
            by_seed = [[result for result in results if result.seed == seed] for seed in seeds]
            errors = np.array([np.concatenate([fold.squared_errors for fold in folds]) for folds in by_seed])
            totals = np.concatenate([fold.squared_targets for fold in by_seed[0]])
            scores = Scores.from_sums("test_nmse", errors, totals, is_deterministic=train_size is None)
            entries.append(Entry(name, Size(None, train_size), results[0].parameter_count, scores))
        return entries


def _compute_differences(pairs: Sequence[tuple[Entry, Entry]]) -> list[Difference]:
    return [
        Difference(first, second, compute_difference(first.scores, second.scores, len(pairs)))
        for first, second in pairs
        if first.scores and second.scores
    ]
