"""The base class of optimizers with a complex learning rate."""

import cmath
import math
import numbers
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule

from scnn import backend
from scnn.backend import Tensor
from scnn.ops.layout import is_complex
from scnn.ops.pointwise import mix_components

_TRIGONOMETRIC_TOLERANCE = 1e-15  # Absorbs the rounding error of cos(pi / 2) and sin(pi).


def multiply_pairs(pairs: Tensor, real: float, imag: float) -> Tensor:
    """Multiply each (real, imaginary) pair on the last axis by the complex number `real + i imag`."""
    return mix_components(np.array([[real, imag], [-imag, real]]), pairs)


def _is_complex_schedule(schedule: Any) -> bool:
    """Return whether a schedule or a callable gives a complex learning rate.

    Keras's schedules cast their attributes to float, so those are checked as well as the first value.
    """
    if not isinstance(schedule, LearningRateSchedule):
        return callable(schedule) and is_complex(schedule())
    attributes = keras.tree.flatten(vars(schedule))
    nested_schedules = [value for value in attributes if isinstance(value, LearningRateSchedule)]
    return (
        any(map(is_complex, attributes)) or any(map(_is_complex_schedule, nested_schedules)) or is_complex(schedule(0))
    )


def _split_learning_rate(learning_rate: Any) -> tuple[Any, float]:
    """Return the modulus and the angle of a number, or a real schedule and an angle of 0."""
    if isinstance(learning_rate, numbers.Complex):
        value = complex(learning_rate)
        if not cmath.isfinite(value):
            raise ValueError(f"Expected `learning_rate` to be finite. Received: learning_rate={learning_rate!r}")
        return abs(value), cmath.phase(value)
    if _is_complex_schedule(learning_rate):
        raise ValueError(
            "Expected a real schedule for the modulus of the learning rate, with its direction passed as `angle`. "
            f"Received: learning_rate={learning_rate!r}, which has complex values"
        )
    return learning_rate, 0.0


class ComplexOptimizer(keras.optimizers.Optimizer):
    """Stores a complex learning rate as a modulus and a fixed angle.

    The `learning_rate` attribute holds the modulus, so schedules, callbacks and weight decay work as in Keras. The
    angle rotates the update of each weight that has two components.

    Args:
        learning_rate: A real or complex number, or a real schedule.
        angle: An angle in radians that is added to the angle of `learning_rate`. Use it with a schedule.
        allow_ascent: Whether to accept a learning rate whose real part is not positive.
        **kwargs: The arguments of `keras.optimizers.Optimizer`.
    """

    def __init__(self, learning_rate: Any, *, angle: float = 0.0, allow_ascent: bool = False, **kwargs: Any) -> None:
        modulus, phase = _split_learning_rate(learning_rate)
        total_angle = angle + phase
        has_positive_real_part = math.cos(total_angle) > _TRIGONOMETRIC_TOLERANCE and modulus != 0
        if not has_positive_real_part and not allow_ascent:
            raise ValueError(
                "Expected `learning_rate` to have a positive real part, which Theorem 2 of Zhang and Mandic (2016) "
                f"requires for descent. Pass `allow_ascent=True` to override. Received: {learning_rate=}, {angle=}"
            )
        super().__init__(learning_rate=modulus, **kwargs)
        self.angle = float(total_angle)
        self.allow_ascent = allow_ascent

    @property
    def learning_rate(self) -> Tensor:
        """The modulus of the current learning rate."""
        return super().learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        modulus, phase = _split_learning_rate(value)
        if phase and not math.isclose(phase, self.angle, rel_tol=1e-6):
            raise ValueError(
                "Expected `learning_rate` to be a non-negative modulus, or to have this optimizer's fixed angle "
                f"{self.angle:g}. Received: learning_rate={value!r}"
            )
        keras.optimizers.Optimizer.learning_rate.fset(self, modulus)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        # scnn's layers set `parts` on their weights. On TensorFlow, `update_step` receives variables without it.
        self._two_component_flags = tuple(getattr(variable, "parts", 1) == 2 for variable in variables)
        if abs(math.sin(self.angle)) > _TRIGONOMETRIC_TOLERANCE and not any(self._two_component_flags):
            raise ValueError(
                "Expected a real `learning_rate`, because no trainable weight has two components, as those of scnn's "
                f"complex and split-complex layers do. Received: a learning rate with angle={self.angle:g}"
            )
        super().build(variables)

    def _has_two_components(self, variable: keras.Variable) -> bool:
        return bool(self._two_component_flags[backend.get_variable_index(self, variable)])

    def _rotate_update(self, update: Tensor, variable: keras.Variable) -> Tensor:
        """Return `update * exp(i angle)`, or `update * cos(angle)` if `variable` does not have two components."""
        if not self.angle:
            return update
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return multiply_pairs(update, cos, sin) if self._has_two_components(variable) else ops.multiply(update, cos)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "angle": self.angle, "allow_ascent": self.allow_ascent}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        # Skip the check for descent: a callback may have reduced the learning rate to 0 before the model was saved.
        optimizer = super().from_config({**config, "allow_ascent": True}, custom_objects)
        optimizer.allow_ascent = config.get("allow_ascent", False)
        return optimizer
