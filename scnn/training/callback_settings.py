"""The `Config` fields that follow from a user's callbacks."""

import inspect
from collections.abc import Sequence

import keras

from scnn.models.fingerprint import fingerprint_function

_RATE_CALLBACKS = keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler
_WEIGHT_CHANGING_CALLBACKS = (*_RATE_CALLBACKS, keras.callbacks.EarlyStopping)


def _describe_callback(callback: keras.callbacks.Callback) -> str:
    """Return the callback's class and the constructor arguments that it stores as attributes."""
    arguments = []
    for name in inspect.signature(type(callback)).parameters:
        value = getattr(callback, name, None)
        if inspect.isfunction(value):
            arguments.append(f"{name}={fingerprint_function(value)}")
        elif isinstance(value, str | int | float) and name != "verbose":
            # Once it has run, `EarlyStopping` negates `min_delta` for a metric that is minimized.
            arguments.append(f"{name}={abs(value) if name == 'min_delta' else value}")  # type: ignore[arg-type]
    return f"{type(callback).__name__}({', '.join(arguments)})"


def get_callback_settings(callbacks: Sequence[keras.callbacks.Callback]) -> dict[str, str | None]:
    """Return overrides for a recipe, where None keeps its default.

    Keras's callbacks that change the final weights become part of the run's identity. One that sets the learning rate
    also needs a constant schedule, since Keras cannot override a `LearningRateSchedule`.
    """
    descriptions = [_describe_callback(item) for item in callbacks if isinstance(item, _WEIGHT_CHANGING_CALLBACKS)]
    sets_rate = any(isinstance(callback, _RATE_CALLBACKS) for callback in callbacks)
    return {"callbacks": ", ".join(descriptions) or None, "schedule": "constant" if sets_rate else None}
