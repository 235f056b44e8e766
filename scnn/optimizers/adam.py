"""Adam with a complex learning rate."""

from typing import Any

import keras
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.optimizers.base import ComplexOptimizer
from scnn.utils.arguments import register


@register
class ComplexAdam(ComplexOptimizer, keras.optimizers.Adam):
    """Adam with a complex learning rate: `w -= |learning_rate| D^(1/2) R D^(1/2) m`.

    `m` is Adam's momentum, `D` is its diagonal preconditioner, and `R` rotates by the learning rate's angle. For any
    angle below 90 degrees, this update has a positive inner product with `m`, which `R D m` does not guarantee. With a
    real learning rate, this is Keras's `Adam`.

    Args:
        learning_rate: A real or complex number, or a real schedule.
        beta_1: As in Keras.
        beta_2: As in Keras.
        epsilon: As in Keras.
        amsgrad: As in Keras.
        **kwargs: `angle`, which rotates the learning rate, in radians; `allow_ascent`, which accepts a learning rate
            whose real part is not positive; and the other arguments of Keras's `Adam`.

    >>> round(ComplexAdam(learning_rate=1e-3 - 2e-4j).angle, 3)
    -0.197
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1=beta_1, beta_2=beta_2, epsilon=epsilon, amsgrad=amsgrad, **kwargs)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        if not self.angle:
            super().update_step(gradient, variable, learning_rate)
            return
        gradient = ops.cast(backend.convert_to_tensor(gradient), variable.dtype)
        learning_rate = ops.cast(learning_rate, variable.dtype)
        step_count = ops.cast(self.iterations + 1, variable.dtype)
        beta_1_power = ops.cast(self.beta_1, variable.dtype) ** step_count
        beta_2_power = ops.cast(self.beta_2, variable.dtype) ** step_count
        step_size = learning_rate * ops.sqrt(1 - beta_2_power) / (1 - beta_1_power)

        momentum, velocity, *amsgrad_state = backend.get_adam_state(self, variable)
        self.assign_add(momentum, (gradient - momentum) * (1 - self.beta_1))
        self.assign_add(velocity, (ops.square(gradient) - velocity) * (1 - self.beta_2))
        if self.amsgrad:
            (max_velocity,) = amsgrad_state
            self.assign(max_velocity, ops.maximum(max_velocity, velocity))
            velocity = max_velocity

        sqrt_preconditioner = ops.rsqrt(ops.sqrt(velocity) + self.epsilon)
        update = self._rotate_update(sqrt_preconditioner * momentum, variable) * sqrt_preconditioner
        self.assign_sub(variable, update * step_size)
