"""Dropout that treats the components of a value as one unit."""

from collections.abc import Sequence
from typing import Any, Literal

import keras
from keras import ops

from scnn import backend
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.layers.base import AlgebraLayer, Shape
from scnn.ops.activations import zero_where
from scnn.ops.formulas import Components
from scnn.ops.pointwise import each
from scnn.utils.arguments import register, validate_data_format


def _apply_dropout(z: Components, samples: Components, rate: float) -> Components:
    return zero_where(samples[0] < rate, [component * (1 / (1 - rate)) for component in z])


@register
class Dropout(AlgebraLayer):
    """In training, sets random values to zero, all components together, and scales the others by `1 / (1 - rate)`.

    Args:
        rate: The fraction of the values to drop.
        noise_shape: The shape of the dropout mask, with 1 on the axes that share it. The last entry counts channels.
        seed: Integer, the random seed.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels * components)`.

    Output shape: `(..., channels * components)`.

    >>> layer = Dropout(0.5, algebra="complex")
    >>> keras.ops.convert_to_numpy(layer(np.ones((1, 2)), training=True)).tolist() in ([[0, 0]], [[2, 2]])
    True
    """

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        *,
        algebra: AlgebraLike,
        **kwargs: Any,
    ) -> None:
        super().__init__(algebra=algebra, **kwargs)
        if not 0 <= rate < 1:
            raise ValueError(f"Expected `rate` to be at least 0 and below 1. Received: {rate=}")
        self.rate = rate
        self.seed = seed
        self.noise_shape = None if noise_shape is None else tuple(noise_shape)
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_masking = True

    def _compute_mask_shape(self, inputs: Tensor) -> list[Any]:
        """Return the shape of the dropout mask. As in broadcasting, `noise_shape` may omit leading axes."""
        shape = [*ops.shape(inputs)[:-1], self.count_channels(backend.get_static_shape(inputs))]
        if not self.noise_shape:
            return shape
        trailing_sizes = zip(reversed(self.noise_shape), reversed(shape), strict=False)
        return [mask_size or size for mask_size, size in trailing_sizes][::-1]

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        inputs = self.standardize_inputs(inputs)
        if not (training and self.rate):
            return inputs
        mask_shape = self._compute_mask_shape(inputs)
        samples = keras.random.uniform(mask_shape, dtype="float32", seed=self.seed_generator)
        if not self.noise_shape:
            return each(_apply_dropout, (inputs, self.algebra.parts), (samples, 1), rate=self.rate)
        # A broadcast mask is small, so one multiplication of the packed tensor is fastest.
        factors = ops.cast(samples >= self.rate, "float32") * (1 / (1 - self.rate))
        repeat_count = self.algebra.parts if mask_shape[-1] > 1 else 1
        return inputs * ops.cast(ops.repeat(factors, repeat_count, -1), inputs.dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate, "noise_shape": self.noise_shape, "seed": self.seed}


class BaseSpatialDropout(Dropout):
    """Base class of the spatial dropout layers. Subclasses set `rank`, the number of spatial axes."""

    rank: int

    def __init__(
        self,
        rate: float,
        data_format: Literal["channels_last"] | None = None,
        seed: int | None = None,
        *,
        algebra: AlgebraLike,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate, (None, *[1] * self.rank, None), seed, algebra=algebra, **kwargs)
        validate_data_format(data_format)

    def build(self, input_shape: Shape) -> None:
        self.count_channels(input_shape, self.rank)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["noise_shape"]
        return config


@register
class SpatialDropout1D(BaseSpatialDropout):
    """In training, sets random channels of each example to zero, and scales the others by `1 / (1 - rate)`.

    Args:
        rate: The fraction of the channels to drop.
        data_format: Only `"channels_last"` is supported.
        seed: Integer, the random seed.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, length, channels * components)`.

    Output shape: `(batch, length, channels * components)`.

    >>> y = SpatialDropout1D(0.5, algebra="complex")(np.ones((1, 5, 2)), training=True)
    >>> len(np.unique(keras.ops.convert_to_numpy(y)))
    1
    """

    rank = 1


@register
class SpatialDropout2D(BaseSpatialDropout):
    """In training, sets random channels of each example to zero, and scales the others by `1 / (1 - rate)`.

    Args:
        rate: The fraction of the channels to drop.
        data_format: Only `"channels_last"` is supported.
        seed: Integer, the random seed.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, height, width, channels * components)`.

    Output shape: `(batch, height, width, channels * components)`.

    >>> y = SpatialDropout2D(0.5, algebra="complex")(np.ones((1, 5, 5, 2)), training=True)
    >>> len(np.unique(keras.ops.convert_to_numpy(y)))
    1
    """

    rank = 2


@register
class SpatialDropout3D(BaseSpatialDropout):
    """In training, sets random channels of each example to zero, and scales the others by `1 / (1 - rate)`.

    Args:
        rate: The fraction of the channels to drop.
        data_format: Only `"channels_last"` is supported.
        seed: Integer, the random seed.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, depth, height, width, channels * components)`.

    Output shape: `(batch, depth, height, width, channels * components)`.

    >>> y = SpatialDropout3D(0.5, algebra="complex")(np.ones((1, 5, 5, 5, 2)), training=True)
    >>> len(np.unique(keras.ops.convert_to_numpy(y)))
    1
    """

    rank = 3
