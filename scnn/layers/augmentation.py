"""Data augmentation for complex inputs."""

import math
from typing import Any

import keras
from keras import ops

from scnn.backend import Tensor
from scnn.layers.base import ComplexLayer
from scnn.ops import multiply
from scnn.utils.arguments import register


@register
class RandomPhase(ComplexLayer):
    """Rotates each example by a uniformly random global phase in training. In inference, it is the identity.

    All positions and channels of an example are rotated by the same angle.

    Args:
        seed: Integer, the random seed.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, ..., channels * 2)`.

    Output shape: `(batch, ..., channels * 2)`.

    >>> y = RandomPhase()(np.array([[3 + 4j]]), training=True)
    >>> round(float(np.linalg.norm(keras.ops.convert_to_numpy(y))), 4)
    5.0
    """

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_masking = True

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        inputs = self.standardize_inputs(inputs)
        if not training:
            return inputs
        batch_shape = ops.shape(inputs)[:-1][:1]  # Empty for a single unbatched vector.
        shape = (*batch_shape, *[1] * (len(inputs.shape) - len(batch_shape)))
        dtype = "float64" if self.compute_dtype == "float64" else "float32"
        angles = keras.random.uniform(shape, 0, 2 * math.pi, dtype=dtype, seed=self.seed_generator)
        return multiply(inputs, ops.concatenate([ops.cos(angles), ops.sin(angles)], axis=-1), algebra=self.algebra)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}
