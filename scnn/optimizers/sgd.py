"""Gradient descent with a complex learning rate."""

from typing import Any

import keras

from scnn.backend import Tensor
from scnn.optimizers.base import ComplexOptimizer
from scnn.utils.arguments import register


@register
class ComplexSGD(ComplexOptimizer, keras.optimizers.SGD):
    """Gradient descent with a complex learning rate: `w -= learning_rate * (dE/dRe + i dE/dIm)`.

    This is equation (7) of Zhang and Mandic (2016). Their gradient is half of this one, so their eta is
    `2 * learning_rate`. With a real learning rate, this is Keras's `SGD`.

    Args:
        learning_rate: A real or complex number, or a real schedule.
        momentum: As in Keras.
        nesterov: As in Keras.
        **kwargs: `angle`, which rotates the learning rate, in radians; `allow_ascent`, which accepts a learning rate
            whose real part is not positive; and the other arguments of Keras's `SGD`.

    >>> optimizer = ComplexSGD(learning_rate=0.04 - 0.03j, momentum=0.9)
    >>> round(float(optimizer.learning_rate.numpy()), 3), round(optimizer.angle, 3)
    (0.05, -0.644)
    """

    def __init__(self, learning_rate: Any = 0.01, momentum: float = 0.0, nesterov: bool = False, **kwargs: Any) -> None:
        super().__init__(learning_rate, momentum=float(momentum), nesterov=nesterov, **kwargs)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        super().update_step(self._rotate_update(gradient, variable), variable, learning_rate)
