"""Validation of a run's settings, before any training."""

import cmath
import math
import numbers
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import keras
import numpy as np

from scnn import activations
from scnn import algebra as algebras
from scnn.data import Dataset, load_dataset
from scnn.errors import ConfigError
from scnn.training.config import Config

type ClassWeight = Literal["balanced"] | Mapping[Any, float] | Sequence[float] | None

AUGMENTATIONS = ("none", "phase")


def validate_choice(value: object, choices: Collection[str], name: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(f"Expected `{name}` to be one of {list(choices)}. Received: {value!r}")


def standardize_integer(value: Any, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not minimum <= int(value) < 2**31:
        raise ConfigError(f"Expected `{name}` to be an integer from {minimum} to {2**31 - 1}. Received: {value!r}")
    return int(value)


def standardize_penalty(value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1e30:
        raise ConfigError(f"Expected `l2` to be a finite number >= 0. Received: {value!r}")
    return float(value) + 0.0


def standardize_learning_rate(value: Any) -> complex:
    if not isinstance(value, numbers.Complex) or not cmath.isfinite(complex(value)) or complex(value).real <= 0:
        raise ConfigError(f"Expected `learning_rate` to be a number with a positive real part. Received: {value!r}")
    return complex(value)


def standardize_algebra(value: Any) -> str:
    """Return the name of an algebra. A record stores only the name, so the algebra must be registered under it."""
    try:
        name = algebras.serialize(algebras.get(value))
    except (ValueError, TypeError) as error:
        raise ConfigError(str(error)) from None
    if not isinstance(name, str):
        raise ConfigError(f"Expected `algebra` to be registered in scnn.algebra.NAMED. Received: {value!r}")
    return name


def standardize_dataset(value: Any) -> Dataset:
    if isinstance(value, str | os.PathLike):
        return load_dataset(value)
    if not isinstance(value, Dataset):
        raise ConfigError(
            "Expected `dataset` to be a name, a path or a scnn.Dataset, such as scnn.Dataset.from_arrays(x, y). "
            f"Received: an object of type {type(value).__name__}"
        )
    return value


def standardize_callbacks(value: Any) -> list[keras.callbacks.Callback]:
    callbacks = [] if value is None else list(keras.tree.flatten(value))
    if not all(isinstance(callback, keras.callbacks.Callback) for callback in callbacks):
        raise ConfigError(f"Expected `callbacks` to be instances of keras.callbacks.Callback. Received: {value!r}")
    return callbacks


def _get_class_name(label: Any) -> str:
    """Return the name of a label's class. True, 1 and 1.0 are all the class "1"."""
    if isinstance(label, numbers.Real | np.bool_) and float(label).is_integer():
        return str(int(float(label)))
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)


def standardize_class_weight(value: ClassWeight, dataset: Dataset) -> Literal["balanced"] | tuple[float, ...] | None:
    """Return `"balanced"` or one weight per class. A mapping's keys are labels, and its default weight is 1."""
    if value is None:
        return None
    class_names = list(dataset.spec.class_names)
    if not class_names:
        raise ConfigError("Expected no `class_weight`, since the task is regression.")
    if isinstance(value, str):
        validate_choice(value, ["balanced"], "class_weight")
        return "balanced"
    if hasattr(value, "items"):  # a mapping or a pandas Series
        by_name = {_get_class_name(label): weight for label, weight in value.items()}
        if unknown := sorted(set(by_name) - set(class_names)):
            raise ConfigError(
                f"Expected the keys of `class_weight` to be among {class_names[:12]}. Received: {unknown}"
            )
        value = [by_name.get(name, 1.0) for name in class_names]
    weights = list(value) if isinstance(value, Collection) else []
    is_valid = all(isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf for weight in weights)
    if len(weights) != len(class_names) or not is_valid or not any(weights):
        raise ConfigError(
            f"Expected `class_weight` to have a finite weight >= 0 for each of the {len(class_names)} classes, "
            f"not all zero. Received: {value!r}"
        )
    return tuple(map(float, weights))


def validate_config(config: Config, dataset: Dataset | None = None) -> None:
    """Raise `ConfigError` if a setting is unknown, or does not apply to the algebra or to `dataset`."""
    if not isinstance(config.activation, str):
        raise ConfigError(
            f"Expected `activation` to be a name in scnn.activations.NAMED. Received: {config.activation!r}"
        )
    algebra = algebras.get(standardize_algebra(config.algebra))
    try:
        activations.get(config.activation, algebra)
    except ValueError:
        names = [name for name, activation in activations.NAMED.items() if activation.defined_in(algebra)]
        raise ConfigError(
            f"Expected `activation` to be one of {names} in the {config.algebra} algebra. "
            f"Received: {config.activation!r}"
        ) from None
    if config.lr_imag and algebra.parts != 2:
        raise ConfigError(
            f"Expected a real `learning_rate` for the {config.algebra} algebra, since a complex one rotates weights "
            f"with two components. Received: {config.learning_rate:g}"
        )
    validate_choice(config.input_transform, ["none", "log", "magnitude"], "input_transform")
    validate_choice(config.augment, AUGMENTATIONS, "augment")
    if config.augment == "phase" and dataset is not None and not dataset.spec.is_complex:
        raise ConfigError(
            f'Expected complex inputs for `augment="phase"`. Received: real inputs of shape '
            f"{dataset.spec.input_shape}. If an axis holds I and Q, pass `iq=True`."
        )
