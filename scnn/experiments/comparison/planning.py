"""Turning the arguments of `compare_algebras` into a design. Every invalid argument fails here, before training."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from scnn import activations as activation_registry
from scnn import algebra as algebra_registry
from scnn import models
from scnn.data import Dataset
from scnn.errors import ConfigError
from scnn.experiments.comparison.design import Design, FilterResult, to_variant
from scnn.models.registry import ArchLike
from scnn.training import baselines, model_factory, recipes, tasks, validation
from scnn.training.config import Config, select_data

LEARNING_RATE_FACTORS = (1 / 3, 1, 3)
TIME_SERIES_CLUSTER_COUNT = 20
"""Errors at nearby times are correlated, so a time series counts as only this many independent blocks."""


def standardize_values[T](values: Any, name: str, standardize_value: Callable[[Any], T]) -> list[T]:
    """Return one value, or a collection of them, as a list without duplicates."""
    is_collection = isinstance(values, Iterable) and not isinstance(values, str)
    standardized = [standardize_value(value) for value in (values if is_collection else [values])]
    if not standardized:
        raise ConfigError(f"Expected `{name}` to have at least one value. Received: {values!r}")
    return list(dict.fromkeys(standardized))


def standardize_algebra(value: Any) -> str:
    try:
        return validation.standardize_algebra(value)
    except ConfigError as error:
        raise ConfigError(f"Invalid entry in `algebras`. {error}") from None


def _standardize_sizes(values: Any, name: str) -> Sequence[int | None]:
    if values is None:
        return [None]
    return sorted(standardize_values(values, name, lambda value: validation.standardize_integer(value, name)))


def _standardize_learning_rate(value: Any) -> float:
    rate = validation.standardize_learning_rate(value)
    if rate.imag:
        raise ConfigError(f"Expected a real `learning_rate`, which every algebra supports. Received: {value!r}")
    return rate.real


def _standardize_activation(value: Any) -> str:
    validation.validate_choice(value, activation_registry.NAMED, "activations")
    return str(value)


def _standardize_augmentation(value: Any) -> str:
    validation.validate_choice(value, validation.AUGMENTATIONS, "augment")
    return str(value)


def _list_networks(algebras: Sequence[str], activations: Any, family: models.Family) -> list[tuple[str, str]]:
    """Return each pair of an algebra and an activation that is defined in it."""
    if activations is None:
        # The paper's ReLU handicaps only hypercomplex networks. In the real algebra, both are the same function.
        activations = "crelu" if family.activation == "relu" else family.activation
    names = standardize_values(activations, "activations", _standardize_activation)
    networks = []
    for algebra in algebras:
        supported = [
            name for name in names if activation_registry.NAMED[name].defined_in(algebra_registry.get(algebra))
        ]
        if not supported:
            raise ConfigError(
                f"The {algebra} algebra has none of the `activations` {names}. Add one, or remove it from `algebras`."
            )
        networks += [(algebra, name) for name in supported]
    return networks


def _select_reference_algebra(arch: ArchLike, algebras: Sequence[str]) -> str:
    """Return the algebra whose network, at its default width, sets the default parameter count."""
    if isinstance(arch, str) and arch in models.FAMILIES:
        return "complex"
    if isinstance(arch, keras.Model | str | os.PathLike):
        return "real"
    return "complex" if "complex" in algebras else algebras[0]


def create_design(
    dataset: Dataset,
    arch: ArchLike,
    family: models.Family,
    algebras: Sequence[str],
    seeds: list[int],
    *,
    activations: Any = None,
    parameters: Any = None,
    train_size: Any = None,
    learning_rate: Any = None,
    augment: Any = None,
    folds: int | None = None,
    **overrides: Any,
) -> Design:
    """Return the design for the arguments of `compare_algebras`. `overrides` are further `Config` fields."""
    networks = _list_networks(algebras, activations, family)
    parameter_counts = _standardize_sizes(parameters, "parameters")
    train_sizes = _standardize_sizes(train_size, "train_size")
    augmentations = standardize_values(augment or "none", "augment", _standardize_augmentation)
    if folds is not None:
        overrides |= {"folds": validation.standardize_integer(folds, "folds", minimum=2), "fold": 0}
    arch_name = models.get_arch_name(arch)

    def create_config(algebra: str, **settings: Any) -> Config:
        return recipes.MODERN.create_config(
            algebra, arch_name, dataset.name, dataset=dataset, family=family, **overrides, **settings
        )

    reference = create_config(_select_reference_algebra(arch, algebras), train_size=train_sizes[-1])
    if learning_rate is None:
        learning_rate = [float(f"{reference.lr * factor:.2g}") for factor in LEARNING_RATE_FACTORS]
    learning_rates = sorted(standardize_values(learning_rate, "learning_rate", _standardize_learning_rate))
    if parameters is None:
        parameter_counts = [model_factory.count_parameters(reference, dataset, family)]
    variants = [
        to_variant(
            create_config(
                algebra, activation=activation, parameters=parameter_count, train_size=size, augment=augmentation
            )
        )
        for size in train_sizes
        for parameter_count in parameter_counts
        for augmentation in augmentations
        for algebra, activation in networks
    ]
    keeps_model_activations = family.includes_head and activations is None
    return _add_test_sets(Design(variants, learning_rates, seeds, keeps_model_activations), dataset)


def _add_test_sets(design: Design, dataset: Dataset) -> Design:
    """Return `design` with the clusters of each fold's test split and, for a time series, the filters' results."""
    train_sizes = dict.fromkeys(variant.train_size for variant in design.variants)
    cluster_ids: list[list[int]] = []
    filter_results: list[FilterResult] = []
    group_ids: dict[Any, int] = {}
    is_time_series = dataset.spec.layout == "signal"
    for fold_index, fold in enumerate(design.folds):
        fold_data = select_data(replace(design.variants[0], fold=fold, train_size=None), dataset)
        test = fold_data.test
        if is_time_series:
            block_count = math.ceil(len(test.indices) / tasks.BLOCK_LENGTH)
            cluster_count = min(block_count, math.ceil(TIME_SERIES_CLUSTER_COUNT / len(design.folds)))
            local_ids = np.arange(block_count) * cluster_count // block_count
            cluster_ids.append((fold_index * TIME_SERIES_CLUSTER_COUNT + local_ids).tolist())
        elif test.groups is not None and not dataset.spec.label_map:
            groups = np.asarray(test.groups)[test.indices].tolist()
            cluster_ids.append([group_ids.setdefault(group, len(group_ids)) for group in groups])
        for train_size in train_sizes:
            if train_size is not None:  # fail now if the fold has too few examples
                fold_data.select_train_subset(train_size, design.seeds[0])
            if is_time_series:
                filter_results += _evaluate_filters(fold_data, cluster_ids[-1], train_size, fold, design.seeds)
    if dataset.spec.label_map:  # Its records have one entry per cluster.
        return replace(design, cluster_type="blocks" if test.groups is None else "groups")
    if not cluster_ids:
        return design
    cluster_type = "blocks" if is_time_series else "groups"
    return replace(design, cluster_type=cluster_type, cluster_ids=cluster_ids, filter_results=filter_results)


def _evaluate_filters(
    dataset: Dataset, cluster_ids: list[int], train_size: int | None, fold: int | None, seeds: Sequence[int]
) -> Iterator[FilterResult]:
    """Fit both least-squares baselines to the data that the networks train on, and evaluate them per cluster."""
    test = dataset.test
    boundaries = tasks.BLOCK_LENGTH * (np.flatnonzero(np.diff(cluster_ids)) + 1)
    clusters = [test._replace(indices=indices) for indices in np.split(test.indices, boundaries)]
    subsets: dict[int | None, Dataset] = {None: dataset}
    if train_size is not None:
        subsets = {seed: dataset.select_train_subset(train_size, seed) for seed in seeds}
    for seed, subset in subsets.items():
        for baseline in (baselines.fit_linear_filter(subset), baselines.fit_memory_polynomial(subset)):
            errors, targets = np.transpose([baseline.compute_squared_sums(cluster) for cluster in clusters]).tolist()
            yield FilterResult(baseline.name, baseline.parameter_count, train_size, fold, seed, errors, targets)


def add_magnitude_baselines(
    design: Design, dataset: Dataset, build_model: Callable[[Config], object], options: Mapping[str, Any]
) -> Design:
    """Return `design` with a real network on the magnitude at each size, if complex inputs have class targets.

    Args:
        build_model: raises `ConfigError` if a config's model cannot be built.
        options: `Config` fields that the user has set.
    """
    if dataset.spec.task == "regress" or not dataset.spec.is_complex or options["input_transform"] == "magnitude":
        return design
    activation = next((variant.activation for variant in design.variants if variant.algebra == "real"), "cgelu")
    default_arch = recipes.select_default_arch(dataset)
    baseline_variants = []
    for network in {(variant.parameters, variant.train_size): variant for variant in design.variants}.values():
        sizes = {name: getattr(network, name) for name in ("parameters", "train_size", "fold", "folds")}
        # The user's model may reject the magnitudes, which have half as many channels as its inputs.
        fallback = recipes.MODERN.create_config("real", default_arch, dataset.name, dataset=dataset, **sizes, **options)
        same_arch = replace(network, algebra="real", activation=activation)
        for candidate in (same_arch, fallback, replace(fallback, parameters=None)):
            variant = to_variant(replace(candidate, input_transform="magnitude", augment="none"))
            try:
                build_model(variant)
            except ConfigError:
                continue
            baseline_variants.append(variant)
            break
    return replace(design, variants=[*design.variants, *dict.fromkeys(baseline_variants)])
