"""`train_model` and `continue_training`: from a data set and keyword arguments to a finished `Run`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import keras

from scnn import algebra as algebras
from scnn import backend, models
from scnn.data import Dataset
from scnn.data.phase import has_uniform_phase
from scnn.errors import ConfigError, RunError
from scnn.inference import Run, load_run
from scnn.models.registry import ArchLike
from scnn.training import continuation, engine, recipes, records, run_directory, validation
from scnn.training.callback_settings import get_callback_settings
from scnn.training.config import select_data
from scnn.training.model_factory import ModelFactory
from scnn.training.provenance import describe_device

type PathLike = str | os.PathLike[str]


def train_model(
    dataset: Dataset | PathLike,
    *,
    algebra: str | algebras.Algebra,
    arch: ArchLike | None = None,
    activation: str | None = None,
    parameters: int | None = None,
    recipe: str | None = None,
    optimizer: str = "adam",
    learning_rate: complex | None = None,
    l2: float = 0.0,
    epochs: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    train_size: int | None = None,
    input_transform: Literal["none", "log", "magnitude"] = "none",
    augment: Literal["none", "phase"] = "none",
    early_stopping: bool = False,
    class_weight: validation.ClassWeight = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    deterministic: bool = False,
    output_directory: PathLike | None = None,
    parent_directory: PathLike | None = None,
    verbose: bool = True,
) -> Run:
    """Train one model, evaluate it on the test split, and return the run.

    Arguments that are None take the recipe's default. Without a directory, nothing is written to disk. With one, an
    interrupted run resumes, and a finished run is loaded instead of being repeated.

    Args:
        dataset: a `Dataset`, or a name or path for `load_dataset`.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or `"cl(p,q)"`.
        arch: a name in `scnn.models.FAMILIES`; a real Keras model or its `.keras` file, which is converted to the
            algebra; or a function `build_model(algebra, width)`. The default depends on the data's shape.
        activation: the name of the hidden layers' activation.
        parameters: a number of trainable real parameters, to which the model is scaled within 5%.
        recipe: `"paper"`, the default for the paper's LeNets, or `"modern"`, the default otherwise.
        optimizer: `"adam"`, `"sgd"` or `"bb"` (Barzilai-Borwein).
        learning_rate: the peak learning rate. It may be complex in an algebra with two components.
        l2: the penalty is `l2` / 2 times the sum of squares of all kernels and biases.
        epochs: the number of epochs.
        batch_size: the number of examples per step.
        seed: determines the initial weights, the order of the examples and the augmentation.
        train_size: train on a stratified subset of this many examples, drawn by `seed`.
        input_transform: `"log"` compresses the magnitude and keeps the phase. `"magnitude"` keeps only the
            log-magnitude. The transform is part of the saved model.
        augment: `"phase"` rotates each complex training example by a random global phase. In a regression, complex
            targets rotate with it.
        early_stopping: whether to keep the weights of the best validation epoch.
        class_weight: `"balanced"`, a mapping from label to weight, or one weight per class.
        callbacks: Keras callbacks. `ReduceLROnPlateau` or `LearningRateScheduler` replaces the recipe's schedule.
        deterministic: whether to use only deterministic TensorFlow GPU kernels in this process, which disables XLA.
        output_directory: the run directory.
        parent_directory: if `output_directory` is None, the run directory is created here, named after the settings.
        verbose: whether to print a summary and one line per epoch.

    Raises:
        ConfigError: if an argument is invalid. This happens before any training.

    >>> x = np.random.default_rng(0).normal(size=(100, 4))
    >>> dataset = scnn.Dataset.from_arrays(x, x[:, 0] > 0)
    >>> run = train_model(dataset, algebra="split", arch="mlp", epochs=1, verbose=False)
    >>> run.predict(x).shape
    (100, 2)
    """
    callbacks = validation.standardize_callbacks(callbacks)
    algebra_name = validation.standardize_algebra(algebra)
    family = None if arch is None else models.resolve_family(arch)
    dataset = validation.standardize_dataset(dataset)
    if arch is None:
        arch = recipes.select_default_arch(dataset)
    family, arch_name = family or models.resolve_family(arch), models.get_arch_name(arch)
    dataset = dataset.for_spatial_ranks(family.ranks)
    config = recipes.select_recipe(arch_name, recipe).create_config(
        algebra_name,
        arch_name,
        dataset.name,
        dataset=dataset,
        family=family,
        optimizer=optimizer,
        l2=l2,
        seed=seed,
        lr=learning_rate,
        activation=activation,
        parameters=parameters,
        epochs=epochs,
        batch_size=batch_size,
        train_size=train_size,
        input_transform=input_transform,
        augment=augment,
        early_stopping=bool(early_stopping),
        class_weight=validation.standardize_class_weight(class_weight, dataset),
        **get_callback_settings(callbacks),
    )
    factory = ModelFactory(config, select_data(config, dataset), family)
    directory = _resolve_directory(factory, output_directory, parent_directory)
    if directory:
        # A recipe's defaults can change between versions. A stored run keeps those that the user did not override.
        defaulted = {"epochs": epochs, "batch_size": batch_size}
        settings = [name for name in recipes.USER_SETTINGS if name not in defaulted or defaulted[name] is not None]
        stored = run_directory.load_matching_record(directory, config, factory.dataset, factory.fingerprint, settings)
        if stored and records.get_config(stored) != config:
            if verbose:
                print("This directory's run keeps the settings with which it began.")
            factory = ModelFactory(records.get_config(stored), factory.dataset, family)
    return _execute_run(factory, directory, callbacks, deterministic, verbose)


def continue_training(
    run: Run | PathLike,
    epochs: int,
    *,
    learning_rate: complex | None = None,
    dataset: Dataset | PathLike | None = None,
    arch: ArchLike | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    deterministic: bool = False,
    output_directory: PathLike | None = None,
    parent_directory: PathLike | None = None,
    verbose: bool = True,
) -> Run:
    """Train a finished run for more epochs, as a new run. The original run is not changed.

    At a constant learning rate, the result equals that of one longer run. A cosine schedule restarts at a quarter of
    its peak. The remaining arguments are those of `train_model`.

    Args:
        run: a run that has a directory, or that directory.
        epochs: the number of additional epochs.
        learning_rate: the new peak learning rate.
        dataset: the run's data, if it has moved or was not read from a file.
        arch: the run's builder function, if it has one. A Keras model's architecture is stored with the run.
        output_directory: the new run's directory. By default, it is created beside the original one.
    """
    callbacks = validation.standardize_callbacks(callbacks)
    run = run if isinstance(run, Run) else load_run(run)
    if run.directory is None:
        raise ConfigError("Expected a run that was trained with an `output_directory`. Or call run.model.fit().")
    config = continuation.extend_config(run.record, epochs, learning_rate, callbacks)
    if arch is not None and models.get_arch_name(arch) != config.arch:
        raise ConfigError(f"Expected `arch` to be the run's, {config.arch}. Received: {models.get_arch_name(arch)}")
    family = models.FAMILIES.get(config.arch) if arch is None else models.resolve_family(arch)
    family = family or run_directory.load_family(run.directory)
    if family is None:
        raise ConfigError(f"{run.directory} was trained on your own model, {config.arch}. Pass it again as `arch`.")
    if dataset is None and run_directory.is_trained_on_arrays(run.directory):
        raise ConfigError(f"{run.directory} was trained on arrays in memory. Pass the same data again as `dataset`.")
    if not isinstance(dataset, Dataset):
        source = run_directory.load_source(run.directory, run.record)
        dataset = (source if dataset is None else replace(source, name=os.fspath(dataset))).load_for_record(run.record)
    dataset = select_data(config, dataset.for_spatial_ranks(family.ranks))
    if not dataset.matches_record(run.record):
        raise RunError(f"{run.directory} was trained on other data than {dataset.name}. Pass its own as `dataset`.")

    factory = engine.adapt_to_record(ModelFactory(config, dataset, family), run.record)
    if run.record.get("architecture", factory.fingerprint) != factory.fingerprint:
        raise RunError(f"The architecture of {config.arch} has changed since {run.directory} was trained.")
    directory = _resolve_directory(factory, output_directory, parent_directory or run.directory.parent)
    assert directory is not None
    continuation.write_initial_checkpoint(factory, run.directory, run.record, directory)
    return _execute_run(factory, directory, callbacks, deterministic, verbose)


def _resolve_directory(
    factory: ModelFactory, output_directory: PathLike | None, parent_directory: PathLike | None
) -> Path | None:
    if output_directory is not None:
        return Path(output_directory).expanduser()
    if parent_directory is None:
        return None
    parent = Path(parent_directory).expanduser()
    return run_directory.resolve_run_directory(parent, factory.config, factory.dataset, factory.fingerprint)


def _describe_run(factory: ModelFactory, directory: Path | None) -> str:
    config = factory.config
    learning_rate = config.learning_rate if config.lr_imag else config.lr
    training = [
        f"{config.optimizer} at {learning_rate:g}",
        f"L2 {config.l2:g}",
        f"{config.epochs} epochs",
        f"batch {config.batch_size}",
    ]
    optional_settings = {
        f"random shifts of up to {config.shift} positions": config.shift,
        "random flips": config.flip,
        "random phases": config.augment == "phase",
        f"{config.input_transform} transform": config.input_transform != "none",
        "class weights": config.class_weight,
        "early stopping": config.early_stopping,
    }
    training += [text for text, is_used in optional_settings.items() if is_used]
    lines = [
        f"Network  {config.algebra}/{config.arch}, {config.activation}, seed {config.seed}",
        f"Weights  {factory.parameter_count:,} real parameters",
        str(factory.dataset),
        f"Recipe   {config.recipe}: {', '.join(training)}",
        f"Device   {describe_device()}, {backend.BACKEND}",
    ]
    if directory:
        lines.append(f"Output   {directory}")
    is_phase_exposed = config.augment == "none" and config.input_transform != "magnitude"
    if is_phase_exposed and not config.parent and has_uniform_phase(factory.dataset):
        lines.append('Hint     The training data shows no preferred phase. Try `augment="phase"`.')
    return "\n".join(lines)


def _execute_run(
    factory: ModelFactory,
    directory: Path | None,
    callbacks: Sequence[keras.callbacks.Callback],
    deterministic: bool,
    verbose: bool,
) -> Run:
    if verbose:
        print(_describe_run(factory, directory), flush=True)
        if directory and run_directory.is_finished(directory):
            print("This run is already finished.")
    if deterministic:
        backend.enable_determinism()
    record, model = engine.execute_run(factory, directory, callbacks=callbacks, verbose=verbose)
    return Run(model, record, directory=directory, dataset=factory.dataset)
