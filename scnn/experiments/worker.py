"""What a worker receives and does for one run."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import cloudpickle
import keras

from scnn import activations, algebra
from scnn.data import Dataset, DataSource
from scnn.errors import ConfigError
from scnn.models import FAMILIES, Family
from scnn.training import engine
from scnn.training.config import Config
from scnn.training.records import Record

type MeasureFunction = Callable[[keras.Model, Dataset], Any]


@dataclass(frozen=True)
class RunContext:
    """What all runs of a sweep share.

    Args:
        dataset: the data of every run. If None, each run loads the data set that its config names from `data_dir`.
        families: model families by `Config.arch`, which take precedence over `FAMILIES`.
        callbacks: Keras callbacks. Each run gets its own copies.
        measure_model: a function of a trained model and its data. The record keeps its result as `"measurements"`.
        record_examples: whether records keep the result of each test example.
    """

    dataset: Dataset | None = None
    data_dir: Path | None = None
    families: Mapping[str, Family] = field(default_factory=dict)
    callbacks: Sequence[keras.callbacks.Callback] = ()
    measure_model: MeasureFunction | None = None
    record_examples: bool = False

    def has_family(self, config: Config) -> bool:
        return config.arch in self.families or config.arch in FAMILIES

    def get_family(self, config: Config) -> Family:
        return self.families.get(config.arch) or FAMILIES[config.arch]

    def load_dataset(self, config: Config) -> Dataset:
        dataset = self.dataset or DataSource(config.dataset, data_dir=self.data_dir).load()
        return dataset.for_spatial_ranks(self.get_family(config).ranks)

    def run_training(
        self, config: Config, directory: Path | None, callbacks: Sequence[keras.callbacks.Callback]
    ) -> Record:
        """Train or resume the run of `config` with `callbacks`, and return its record."""
        dataset = self.load_dataset(config)
        record, model = engine.run_training(
            config,
            dataset,
            directory,
            family=self.get_family(config),
            callbacks=callbacks,
            record_examples=self.record_examples,
        )
        if self.measure_model:
            return record | {"measurements": self.measure_model(model, dataset)}
        return record


def serialize_context(context: RunContext, user_objects: Sequence[object] = ()) -> bytes:
    """Pickle `context`. The modules that define `user_objects` are pickled by value, unless they are installed.

    A remote worker cannot import a module that lies beside the user's script. Nor does a worker run the user's
    registrations, so the payload includes the named algebras and activations, and the user's Keras custom objects.
    """
    modules = {module for item in user_objects if (module := inspect.getmodule(item))}
    if modules:
        installed_names = {"scnn", *sys.stdlib_module_names, *metadata.packages_distributions()}
        installed_names |= cloudpickle.list_registry_pickle_by_value()
        modules = {module for module in modules if module.__name__.partition(".")[0] not in installed_names}
    module_names = {"__main__", *(module.__name__ for module in modules)}
    custom_objects = {
        name: value
        for name, value in keras.saving.get_custom_objects().items()
        if ">" in name and getattr(value, "__module__", None) in module_names
    }
    with ExitStack() as stack:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps((context, algebra.NAMED, activations.NAMED, custom_objects))
        except Exception as error:  # a `__reduce__` method can raise any type
            raise ConfigError(
                f"Expected `arch` and `callbacks` that can be pickled for the workers. Pickling failed: {error}"
            ) from error


def _deserialize_context(payload: bytes) -> RunContext:
    """Return the context that `serialize_context` pickled, and repeat the user's registrations in this process."""
    context, named_algebras, named_activations, custom_objects = cloudpickle.loads(payload)
    algebra.NAMED.update(named_algebras | algebra.NAMED)
    activations.NAMED.update(named_activations | activations.NAMED)
    for name, value in custom_objects.items():
        keras.saving.register_keras_serializable(*name.split(">", 1))(value)
    return context


def run_in_worker(payload: bytes, config: Config, directory: Path | None, progress_path: Path | None) -> Record:
    """Train one run in the context that `payload` serializes, and return its record.

    After each epoch, the size of the file at `progress_path` is the number of finished epochs. The checkpoint cannot
    serve that purpose, because on Windows a reader would block its replacement.
    """
    keras.utils.clear_session()  # a run must not depend on the runs that this process did before
    context = _deserialize_context(payload)
    callbacks = list(context.callbacks)
    if progress_path:
        callbacks.append(
            keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: progress_path.write_bytes(bytes(epoch + 1)))
        )
    return context.run_training(config, directory, callbacks)
