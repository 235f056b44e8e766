"""The models of a run: the one that `fit` trains, and the one that is saved."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
import numpy as np

from scnn import algebra as algebras
from scnn import initializers, layers, models
from scnn.data import Dataset, batching
from scnn.data.preprocessing import to_model_inputs
from scnn.errors import ConfigError
from scnn.models import sizing
from scnn.training import optimization, preconditioning, tasks
from scnn.training.config import Config
from scnn.training.input_transforms import FrontEnd, build_front_end, get_packed_input_shape

_STATISTICS_BATCH_SIZE = 64
_MAX_NORMALIZATION_MOMENTUM = 0.9
"""At Keras's default of 0.99, the moving statistics of a short run would lag far behind its weights."""
_MIN_CONVERGENCE_STEPS = 500
"""After this many steps at that momentum, the initial moving statistics have no effect."""


class ModelFactory:
    """Builds the models that a config describes for a data set.

    Args:
        config: the run's settings.
        dataset: the data, after `select_data`.
        family: the architecture. The default is the entry of `config.arch` in `scnn.models.FAMILIES`.

    Raises:
        ConfigError: if the family does not support the data's shapes or the parameter count.
    """

    def __init__(self, config: Config, dataset: Dataset, family: models.Family | None = None) -> None:
        self.family = family or models.resolve_family(config.arch)
        dataset = dataset.with_crop_shape(self.family.spatial_shape)
        self.config, self.dataset, self.task = config, dataset, tasks.create_task(dataset)
        self._examples = batching.get_training_examples(dataset)
        try:
            self._blueprint = self._create_blueprint()
            body = sizing.call_without_initializing(lambda: self.family.build(self._blueprint, []))
        except ValueError as error:
            raise ConfigError(str(error)) from error
        self.parameter_count = sizing.count_trainable_parameters(body)
        self.fingerprint = models.fingerprint_model(body)

    def build_training_model(self) -> keras.Model:
        """Return the compiled model for `fit`. Its inputs are divided by the data's unit, as are regression targets."""
        config = self.config
        keras.utils.set_random_seed(config.seed)  # For layers without a seed of their own, such as dropout.
        model = self._build_model(for_saving=False)
        if config.whiten:
            model = preconditioning.precondition_first_layer(model, self._examples, self.dataset.spec.scaling.unit)
        step_count = (config.epochs - config.after) * batching.count_batches(self._examples, config.batch_size)
        self._initialize_moving_statistics(model, step_count)
        self._compile_model(model, optimization.create_training_optimizer(config, step_count), for_saving=False)
        return model

    def build_saved_model(self, training_model: keras.Model) -> keras.Model:
        """Return the function of `training_model` in the data's own units, without preconditioning or a schedule."""
        model = self._build_model(for_saving=True)
        self._compile_model(model, optimization.create_saved_optimizer(self.config), for_saving=True)
        self.copy_weights(training_model, model)
        # Keras would save the value to which "auto" resolved here, which can be the slower one on another backend.
        compile_config = model.get_compile_config() | {"jit_compile": "auto"}
        model.get_compile_config = compile_config.copy
        return model

    def copy_weights(self, training_model: keras.Model, saved_model: keras.Model) -> None:
        """Update `saved_model`, including its optimizer's state if that applies to the same weights and rate."""
        saved_model.set_weights(preconditioning.get_effective_weights(training_model))
        if self.config.schedule == "constant" and not self.config.whiten:
            saved_model.optimizer.set_weights([variable.numpy() for variable in training_model.optimizer.variables])

    def _build_front_end(self) -> FrontEnd:
        return build_front_end(self.dataset, self.config.input_transform, max(self.family.ranks))

    def _create_initializer(self) -> Any:
        config = self.config
        if config.initial_deviation:
            return keras.initializers.TruncatedNormal(stddev=config.initial_deviation, seed=config.seed)
        return initializers.Glorot(algebra=config.algebra, seed=config.seed)

    def _create_blueprint(self) -> models.Blueprint:
        config, algebra, front_end = self.config, algebras.get(self.config.algebra), self._build_front_end()
        blueprint = models.Blueprint(
            algebra,
            input_shape=front_end.output_shape,
            outputs=self.task.count_outputs(algebra, self.family.includes_head),
            real_input=not (front_end.is_complex and algebra.parts == 2),
            activation=config.activation,
            width=config.width,
            l2=config.l2,
            kernel_initializer=self._create_initializer(),
            per_position=self.task.per_position,
            output_type=self.task.output_type,
            complex_input=front_end.is_complex,
            magnitude_input=self.dataset.spec.is_complex and not front_end.is_complex,
            is_segmentation=self.dataset.spec.label_map is not None,
        )
        if self.family.includes_head and (label_map := self.dataset.spec.label_map):  # It may not take every size.
            blueprint = replace(blueprint, input_shape=(*label_map.crop_shape, blueprint.input_shape[-1]))
        if not self.family.includes_head:  # A user's model reports its own shape mismatch.
            self._validate_family(blueprint)
        if config.parameters:
            return sizing.fit_parameter_budget(self.family, blueprint, config.parameters)
        return blueprint

    def _validate_family(self, blueprint: models.Blueprint) -> None:
        def supports_data(family: models.Family) -> bool:
            return blueprint.rank in family.ranks and (family.per_position or not blueprint.per_position)

        if not supports_data(self.family):
            supported = [name for name, family in models.FAMILIES.items() if supports_data(family)]
            targets = "at each position" if blueprint.per_position else "per example"
            raise ConfigError(
                f"Expected `arch` to be one of {', '.join(supported)} for {blueprint.rank}-D inputs with targets "
                f"{targets}. Received: {self.config.arch}"
            )

    def _load_inputs(self, indices: np.ndarray) -> np.ndarray:
        return to_model_inputs(self._examples.x[indices], self.dataset.spec.scaling.unit, self._examples.clip_limit)

    @cached_property
    def _input_moments(self) -> tuple[Any, Any] | None:
        """The mean and standard deviation that the model removes. Complex inputs keep their origin and phases."""
        spec, front_end = self.dataset.spec, self._build_front_end()
        if not self.config.standardize or (spec.sample_rate and not spec.is_complex):
            return None
        # The columns of a table have different units. Convolutional families treat them as samples of one signal.
        per_feature = spec.layout == "table" and (self.config.arch == "mlp" or self.family.includes_head)
        axis = 0 if per_feature else None
        batch_size = max(_STATISTICS_BATCH_SIZE, 2**14 // self._examples.x[0].size)
        count, total, total_square = 0, np.zeros(()), np.zeros(())
        for indices in batching.split_indices(self._examples.indices, batch_size):
            x = self._load_inputs(indices)
            for layer in front_end.layers:
                x = keras.ops.convert_to_numpy(layer(x))
            count += len(x) if per_feature else x.size
            total = total + x.sum(axis, dtype=float)
            total_square = total_square + np.square(x, dtype=float if per_feature else None).sum(axis, dtype=float)
        mean = np.zeros_like(total) if front_end.is_complex else total / count
        variance = total_square / count - mean**2
        if not per_feature:
            return float(mean), float(np.sqrt(np.maximum(variance, 1e-12)))
        if front_end.is_complex:
            variance = variance.mean(axis=-1, keepdims=True)
        is_constant = variance <= 1e-14 * mean**2
        return mean, np.sqrt(np.where(is_constant, 1.0, variance))

    def _build_model(self, for_saving: bool) -> keras.Model:
        spec, input_shape = self.dataset.spec, get_packed_input_shape(self.dataset)
        if spec.label_map and self.family.spatial_shape:
            input_shape = (*self.family.spatial_shape, input_shape[-1])
        return self.family.build(
            self._blueprint,
            self.task.build_head(self._blueprint.algebra, self.family.includes_head, for_saving),
            unit=spec.scaling.unit / spec.scaling.scale if for_saving else 1.0,
            standardize=self._input_moments,
            packing=spec.is_complex,
            front=(input_shape, self._build_front_end().layers),
        )

    def _compile_model(self, model: keras.Model, optimizer: keras.optimizers.Optimizer, for_saving: bool) -> None:
        model.compile(optimizer, **self.task.get_compile_arguments(self.config.label_smoothing, for_saving))
        optimizer.build(model.trainable_variables)

    def _initialize_moving_statistics(self, model: keras.Model, step_count: int) -> None:
        """Limit the momentum of batch normalization. In a short run, also start from the statistics of one batch."""
        momenta = {layer: layer.momentum for layer in _iterate_batch_normalizations(model)}
        # An eager pass takes seconds on JAX. Early stopping or a callback can keep the weights of any epoch.
        if momenta and (step_count < _MIN_CONVERGENCE_STEPS or self.config.early_stopping or self.config.callbacks):
            for layer in momenta:
                layer.momentum = 0.0
            indices = np.random.default_rng(0).permutation(self._examples.indices)[:_STATISTICS_BATCH_SIZE]
            model(self._load_inputs(indices), training=True)
        for layer, momentum in momenta.items():
            layer.momentum = min(momentum, _MAX_NORMALIZATION_MOMENTUM)


def _iterate_batch_normalizations(layer: keras.Layer) -> Iterator[keras.Layer]:
    if isinstance(layer, layers.BatchNormalization | keras.layers.BatchNormalization):
        yield layer
    elif isinstance(layer, keras.layers.Wrapper):
        yield from _iterate_batch_normalizations(layer.layer)
    for sublayer in getattr(layer, "layers", ()):
        yield from _iterate_batch_normalizations(sublayer)


def count_parameters(config: Config, dataset: Dataset, family: models.Family | None = None) -> int:
    """Return the number of trainable real parameters of a run's model."""
    return ModelFactory(config, dataset, family).parameter_count


def compute_fingerprint(config: Config, dataset: Dataset, family: models.Family | None = None) -> str:
    """Return the hash of a run's architecture, as its record stores it."""
    return ModelFactory(config, dataset, family).fingerprint
