"""`compare_algebras`: plan a comparison, train its runs, and report."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Literal

import keras

from scnn import models
from scnn.algebra import AlgebraLike
from scnn.data import Dataset
from scnn.errors import ConfigError, RunError, TrainingError
from scnn.experiments import storage
from scnn.experiments.comparison import planning
from scnn.experiments.comparison.analysis import Analysis
from scnn.experiments.comparison.design import DESIGN_FILE, Design, create_run_config
from scnn.experiments.comparison.result import Comparison
from scnn.experiments.sweep import Sweep
from scnn.experiments.worker import RunContext
from scnn.models.registry import ArchLike
from scnn.training import recipes, validation
from scnn.training.callback_settings import get_callback_settings
from scnn.training.config import Config
from scnn.training.records import Record, get_config

DEFAULT_ALGEBRAS = ("real", "complex", "split")


def compare_algebras(
    dataset: Dataset | str | os.PathLike[str],
    *,
    arch: ArchLike | None = None,
    algebras: AlgebraLike | Sequence[AlgebraLike] = DEFAULT_ALGEBRAS,
    activations: str | Sequence[str] | None = None,
    seeds: int | Sequence[int] = (0, 1, 2),
    parameters: int | Sequence[int] | None = None,
    train_size: int | Sequence[int] | None = None,
    learning_rate: float | Sequence[float] | None = None,
    augment: str | Sequence[str] | None = None,
    input_transform: Literal["none", "log", "magnitude"] | None = None,
    folds: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    early_stopping: bool = False,
    class_weight: validation.ClassWeight = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = (),
    output_directory: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    report_only: bool = False,
    verbose: bool = True,
) -> Comparison:
    """Train one architecture in several algebras, at equal numbers of real parameters, and say which is better.

    All runs use the modern recipe. Each network's learning rate is selected on validation data with the first seed,
    and the other seeds train at that rate. The verdict accounts for the seeds and for the finite test set.

    Args:
        dataset: a `Dataset`, or a name or path for `load_dataset`.
        arch: a name in `scnn.models.FAMILIES`, a real Keras model or its `.keras` file, or a function
            `build_model(algebra, width)`. The default is a family that suits the data.
        algebras: the algebras to compare.
        activations: names in `scnn.activations.NAMED`. Each algebra trains with those that it
            supports. By default, your own model keeps its activations, and a model family applies the same function
            to each component in every algebra.
        seeds: the seeds to train. A verdict needs at least two.
        parameters: the number of real parameters, met within 5%. Several values give a curve. The default is the size
            of your Keras model, or else of the complex network at its default width.
        train_size: the number of training examples, drawn by the seed. Several values give a curve.
        learning_rate: the rates to select from. One value skips the search. The default is the recipe's rate, a third
            of it, and three times it.
        augment: `"none"`, the default, or `"phase"`. With both, each network is compared with and without it.
        input_transform: as for `train_model`. It applies to every network.
        folds: cross-validate on this many folds of all examples, by group if there are groups.
        epochs: the default is the recipe's.
        batch_size: the default is the recipe's.
        early_stopping: whether each run keeps the weights of its best validation epoch.
        class_weight: `"balanced"`, or a weight per class.
        callbacks: Keras callbacks, which are copied for each run. With callbacks, the runs train one after another in
            this process, unless `workers` is above 1 or `scheduler` is set.
        output_directory: where the records and the report are kept. A second call resumes, and its report covers all
            seeds in the directory. If None, no file is left behind.
        workers: the number of local worker processes. The default is one per core or GPU.
        scheduler: the address of a Dask scheduler, instead of local workers.
        report_only: whether to rebuild the report from the records in `output_directory`, without training.
        verbose: whether to print the progress.

    Returns:
        A `Comparison`. Runs that failed are listed in its `failures` and in its report.

    Raises:
        ConfigError: if an argument is invalid. This happens before any training.
        TrainingError: if every run failed.
    """
    algebra_names = planning.standardize_values(algebras, "algebras", planning.standardize_algebra)
    seeds = planning.standardize_values(
        seeds, "seeds", partial(validation.standardize_integer, name="seeds", minimum=0)
    )
    callbacks = validation.standardize_callbacks(callbacks)
    _validate_execution_options(output_directory, workers, scheduler, report_only)
    directory = None if output_directory is None else Path(output_directory).expanduser()
    dataset = validation.standardize_dataset(dataset)
    has_default_arch = arch is None
    arch = recipes.select_default_arch(dataset) if arch is None else arch
    family, arch_name = models.resolve_family(arch), models.get_arch_name(arch)
    dataset = dataset.for_spatial_ranks(family.ranks)
    design_options: dict[str, Any] = {
        "activations": activations,
        "parameters": parameters,
        "train_size": train_size,
        "learning_rate": learning_rate,
        "augment": augment,
        "folds": folds,
    }
    overrides: dict[str, Any] = {
        "epochs": epochs,
        "batch_size": batch_size,
        "input_transform": input_transform,
        "early_stopping": bool(early_stopping) or None,
        "class_weight": validation.standardize_class_weight(class_weight, dataset),
        **get_callback_settings(callbacks),
    }
    context = RunContext(dataset, families={arch_name: family}, callbacks=callbacks, record_examples=True)
    sweep = Sweep(
        context, directory, workers=workers, scheduler=scheduler, verbose=verbose, user_objects=[arch, *callbacks]
    )

    design = None
    has_default_options = all(value is None for value in (design_options | overrides).values())
    if report_only and directory and has_default_options and tuple(algebra_names) == DEFAULT_ALGEBRAS:
        design = _load_design(directory)
        if design and design.variants[0].arch != arch_name and not has_default_arch:
            design = None
    if design is None:
        design = planning.create_design(dataset, arch, family, algebra_names, seeds, **design_options, **overrides)
        for variant in design.variants:
            sweep.get_fingerprint(variant)  # builds the model, which validates `arch` and `parameters`
        design = planning.add_magnitude_baselines(design, dataset, sweep.get_fingerprint, overrides)

    with nullcontext() if report_only else sweep:
        _load_records(sweep, design, report_only)
        if not report_only:
            if directory:
                design.save_file(directory)
            if verbose:
                print(f"{dataset}\n{_describe_design(design)}", flush=True)
            _train_design(sweep, design)
    return _create_comparison(Analysis(design, sweep.records, sweep.failures), directory)


def _validate_execution_options(
    output_directory: object, workers: object, scheduler: object, report_only: bool
) -> None:
    if not isinstance(output_directory, str | os.PathLike | None):
        raise ConfigError(f"Expected `output_directory` to be a path. Received: {output_directory!r}")
    if report_only and output_directory is None:
        raise ConfigError("`report_only=True` requires the `output_directory` that holds the records.")
    if workers is not None:
        validation.standardize_integer(workers, "workers")
    if not isinstance(scheduler, str | None):
        raise ConfigError(f"Expected `scheduler` to be an address, such as tcp://host:8786. Received: {scheduler!r}")
    if workers and scheduler:
        raise ConfigError(f"Expected `workers` or `scheduler`, not both. Received: {workers=}, {scheduler=}")


def _load_design(directory: Path) -> Design | None:
    """Return the design that last trained in `directory`, or None if that is unknown."""
    if (directory / DESIGN_FILE).exists():
        return Design.load_file(directory)
    return Design.from_records(storage.load_finished_records(directory, lambda path, record: True))


def load_comparison(directory: Path) -> Comparison:
    """Return the comparison in an output directory. Without the data, its records cannot be checked against it."""
    design = _load_design(directory)
    if design is None:
        raise RunError(f"{directory} does not hold the records of one comparison.")
    records = storage.load_finished_records(directory, lambda path, record: True)
    return Comparison(Analysis(design, records, storage.load_failures(directory)))


def _describe_design(design: Design) -> str:
    networks = design.networks
    names = dict.fromkeys(map(design.get_variant_name, design.variants))
    parameter_counts = dict.fromkeys(f"{network.parameters:,}" for network in networks)
    return f"Networks {networks[0].arch} of {' / '.join(parameter_counts)} real parameters: {'; '.join(names)}"


def _load_records(sweep: Sweep, design: Design, report_only: bool) -> None:
    """Load the design's records that have today's architecture. Raise `RunError` for a record of other data."""

    def should_load(path: Path, record: Record) -> bool:
        config = get_config(record)
        if not design.contains_config(config):
            return False
        if not sweep.context.has_family(config):
            raise ConfigError(f"{path} was trained on your own model, {config.arch}. Pass it again as `arch`.")
        if not sweep.context.load_dataset(config).matches_record(record):
            raise RunError(
                f"{path} was trained on other data under the name {config.dataset}. Choose another `output_directory`."
            )
        return sweep.has_current_architecture(record)

    sweep.load_outcomes(should_load)
    # Records without per-example results come from a version that split and evaluated the data differently. They
    # are reported on their own, but are never compared with newer ones.
    newer_records = {config: record for config, record in sweep.records.items() if "test_examples" in record}
    required = _list_search_configs(sweep, design) + _list_final_configs(sweep, design)
    if newer_records or not (report_only or set(required) <= sweep.records.keys()):
        sweep.records = newer_records


def _list_search_configs(sweep: Sweep, design: Design) -> list[Config]:
    """Return the runs of the learning-rate searches, without rates that have diverged where another finished."""
    configs = []
    for variant in design.variants:
        for fold in design.folds:
            tuning = design.select_learning_rate(variant, fold, sweep.records)
            for rate in design.learning_rates:
                config = create_run_config(variant, tuning.seed, fold, rate)
                if not (tuning.records and config in sweep.failures and sweep.failures[config].is_divergence):
                    configs.append(config)
    return configs


def _list_final_configs(sweep: Sweep, design: Design) -> list[Config]:
    return [
        config
        for variant in design.variants
        for config in design.list_selected_configs(variant, design.seeds, sweep.records)
    ]


def _train_design(sweep: Sweep, design: Design) -> None:
    if len(design.learning_rates) > 1:
        sweep.train_missing(_list_search_configs(sweep, design), "Learning-rate search")
    sweep.train_missing(_list_final_configs(sweep, design))


def _create_comparison(analysis: Analysis, directory: Path | None) -> Comparison:
    if not analysis.records and not analysis.failures:
        raise RunError(
            f"There are no records of this comparison in {directory}. If it holds records with other settings, repeat "
            "their options. If the model has changed, train again without `report_only`."
        )
    comparison = Comparison(analysis)
    if directory:
        comparison.write_report(directory)
    if not analysis.records:
        run, message = next(iter(comparison.failures.items()))
        raise TrainingError(f"All {len(comparison.failures)} runs failed. The error of {run} was: {message}")
    return comparison
