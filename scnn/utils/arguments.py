"""Argument validation and serialization registration for Keras objects."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import keras

type IntOrTuple = int | Sequence[int]

register = keras.saving.register_keras_serializable("scnn")


def validate_positive_int(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise ValueError(f"Expected `{name}` to be a positive integer. Received: {name}={value!r}")
    return int(value)


def standardize_tuple(value: IntOrTuple, rank: int, name: str) -> tuple[int, ...]:
    """Return `value` as a tuple of `rank` positive integers."""
    values = value if isinstance(value, Sequence) else [value] * rank
    if len(values) != rank:
        raise ValueError(
            f"Expected `{name}` to be an integer or a tuple of {rank} integers. Received: {name}={value!r}"
        )
    return tuple(validate_positive_int(item, name) for item in values)


def validate_choice(value: Any, choices: Sequence[str], name: str) -> str:
    """Return `value` in lowercase, after checking that it is one of `choices`."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"Expected `{name}` to be one of {list(choices)}. Received: {name}={value!r}")
    return value.lower()


def validate_data_format(data_format: str | None) -> None:
    validate_choice(data_format or "channels_last", ["channels_last"], "data_format")


def remove_unsupported_arguments(
    kwargs: Mapping[str, Any], accepted_values: Mapping[str, Sequence[Any]]
) -> dict[str, Any]:
    """Return `kwargs` without the arguments of a Keras layer that its scnn counterpart does not implement.

    Args:
        kwargs: The keyword arguments passed to the layer.
        accepted_values: For each such argument, the values that leave its feature disabled, Keras's default first.

    Raises:
        ValueError: If one of these arguments has any other value.
    """
    for name, values in accepted_values.items():
        if name in kwargs and kwargs[name] not in values:
            raise ValueError(
                f"Expected {name}={values[0]!r}: the scnn layer supports only Keras's default for `{name}`. "
                f"Received: {name}={kwargs[name]!r}"
            )
    return {name: value for name, value in kwargs.items() if name not in accepted_values}
