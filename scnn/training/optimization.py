"""The optimizer and the learning rate schedule of a config."""

import cmath
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import ops

from scnn import optimizers
from scnn.backend import Tensor
from scnn.training.config import Config

OPTIMIZERS: dict[str, Callable[..., keras.optimizers.Optimizer]] = {
    "adam": partial(optimizers.ComplexAdam, epsilon=1e-8),  # Kingma and Ba's epsilon. Keras's default is 1e-7.
    "sgd": optimizers.ComplexSGD,
    "bb": partial(optimizers.BarzilaiBorwein, period=25),  # Each step size is estimated from 25 batches.
}
_WARMUP_FRACTION = 0.1
_WARMUP_FACTOR = 25
"""The cosine schedule rises by this factor to its peak, over `_WARMUP_FRACTION` of the steps."""


class WarmupCosineSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """Rises linearly to `peak`, then falls to 0 at `step_count` along a cosine.

    Keras's `CosineDecay` branches on the step, once per decayed weight. A GPU waits for the host at each branch.
    """

    def __init__(self, peak: float, step_count: int) -> None:
        self.peak, self.step_count = peak, step_count

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.minimum(ops.cast(step, "float32"), self.step_count)
        warmup_steps, initial_rate = int(_WARMUP_FRACTION * self.step_count), self.peak / _WARMUP_FACTOR
        warmup_rate = initial_rate + (self.peak - initial_rate) * (step / max(warmup_steps, 1))
        angle = math.pi * ((step - warmup_steps) / (self.step_count - warmup_steps))
        return ops.where(step < warmup_steps, warmup_rate, self.peak * (0.5 * (1 + ops.cos(angle))))

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "step_count": self.step_count}


def _create_optimizer(config: Config, learning_rate: Any) -> keras.optimizers.Optimizer:
    angle = cmath.phase(config.learning_rate)
    return OPTIMIZERS[config.optimizer](learning_rate, angle=angle, weight_decay=config.weight_decay or None)


def create_training_optimizer(config: Config, step_count: int) -> keras.optimizers.Optimizer:
    """Return the optimizer for a run of `step_count` steps."""
    peak = abs(config.learning_rate)
    if config.schedule == "constant":
        return _create_optimizer(config, peak)
    return _create_optimizer(config, WarmupCosineSchedule(peak, step_count))


def create_saved_optimizer(config: Config) -> keras.optimizers.Optimizer:
    """Return the optimizer of the saved model. Its rate is constant, since a finished schedule would stay at 0."""
    peak = abs(config.learning_rate)
    return _create_optimizer(config, peak if config.schedule == "constant" else peak / _WARMUP_FACTOR)
