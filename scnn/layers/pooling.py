"""Max pooling by modulus. Keras's average pooling layers are correct on packed tensors, so scnn has none."""

from typing import Any, Literal

import keras

from scnn import backend, ops
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.layers.base import AlgebraLayer, Shape
from scnn.ops.geometry import WindowAxis
from scnn.utils.arguments import IntOrTuple, register, standardize_tuple, validate_choice, validate_data_format


class BaseMaxPooling(AlgebraLayer):
    """Base class of the max pooling layers. Subclasses set `rank`, the number of spatial axes."""

    rank: int

    def __init__(
        self,
        pool_size: IntOrTuple = 2,
        strides: IntOrTuple | None = None,
        padding: Literal["valid", "same"] = "valid",
        data_format: Literal["channels_last"] | None = None,
        *,
        algebra: AlgebraLike,
        **kwargs: Any,
    ) -> None:
        super().__init__(algebra=algebra, **kwargs)
        self.pool_size = standardize_tuple(pool_size, self.rank, "pool_size")
        self.strides = standardize_tuple(pool_size if strides is None else strides, self.rank, "strides")
        self.padding = validate_choice(padding, ["valid", "same"], "padding")
        validate_data_format(data_format)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        def compute_output_size(axis: int, size: int) -> int:
            return WindowAxis.from_padding(size, self.pool_size[axis], self.strides[axis], 1, self.padding).output_size

        return (
            input_shape[0],
            *self.compute_spatial_shape(input_shape, self.rank, compute_output_size),
            input_shape[-1],
        )

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(backend.get_static_shape(inputs))
        return ops.max_pool(
            self.standardize_inputs(inputs), self.pool_size, self.strides, self.padding, algebra=self.algebra
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pool_size": self.pool_size, "strides": self.strides, "padding": self.padding}


@register
class MaxPooling1D(BaseMaxPooling):
    """Selects the value with the largest modulus in each window, per channel. In a tie, it selects the first.

    In the real algebra, this is the largest absolute value, whereas Keras's layer selects the largest value.

    Args:
        pool_size: Integer, or one per spatial axis: the size of the pooling window.
        strides: Integer, or one per spatial axis: the step of the window. Defaults to `pool_size`.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        data_format: Only `"channels_last"` is supported.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, length, channels * components)`.

    Output shape: `(batch, new_length, channels * components)`.

    >>> layer = MaxPooling1D(algebra="complex")
    >>> keras.ops.convert_to_numpy(layer(np.array([[[4.0, 0.0], [-3.0, -3.0]]]))).tolist()
    [[[-3.0, -3.0]]]
    """

    rank = 1


@register
class MaxPooling2D(BaseMaxPooling):
    """Selects the value with the largest modulus in each window, per channel. In a tie, it selects the first.

    In the real algebra, this is the largest absolute value, whereas Keras's layer selects the largest value.

    Args:
        pool_size: Integer, or one per spatial axis: the size of the pooling window.
        strides: Integer, or one per spatial axis: the step of the window. Defaults to `pool_size`.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        data_format: Only `"channels_last"` is supported.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, height, width, channels * components)`.

    Output shape: `(batch, new_height, new_width, channels * components)`.

    >>> layer = MaxPooling2D(algebra="split")
    >>> tuple(layer(np.ones((4, 8, 8, 6))).shape)
    (4, 4, 4, 6)
    """

    rank = 2


@register
class MaxPooling3D(BaseMaxPooling):
    """Selects the value with the largest modulus in each window, per channel. In a tie, it selects the first.

    In the real algebra, this is the largest absolute value, whereas Keras's layer selects the largest value.

    Args:
        pool_size: Integer, or one per spatial axis: the size of the pooling window.
        strides: Integer, or one per spatial axis: the step of the window. Defaults to `pool_size`.
        padding: `"valid"` (no padding) or `"same"` (at stride 1, the output has the size of the input).
        data_format: Only `"channels_last"` is supported.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, depth, height, width, channels * components)`.

    Output shape: `(batch, new_depth, new_height, new_width, channels * components)`.

    >>> layer = MaxPooling3D(3, padding="same", algebra="complex")
    >>> tuple(layer(np.ones((1, 7, 7, 7, 2))).shape)
    (1, 3, 3, 3, 2)
    """

    rank = 3


class BaseGlobalMaxPooling(AlgebraLayer):
    """Base class of the global max pooling layers. Subclasses set `rank`, the number of spatial axes."""

    rank: int

    def __init__(
        self,
        data_format: Literal["channels_last"] | None = None,
        keepdims: bool = False,
        *,
        algebra: AlgebraLike,
        **kwargs: Any,
    ) -> None:
        super().__init__(algebra=algebra, **kwargs)
        validate_data_format(data_format)
        self.keepdims = keepdims
        self.supports_masking = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self.compute_spatial_shape(input_shape, self.rank, lambda axis, size: size)
        spatial_shape = (1,) * self.rank if self.keepdims else ()
        return (input_shape[0], *spatial_shape, input_shape[-1])

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        _, *shape = self.compute_output_shape(backend.get_static_shape(inputs))
        outputs = ops.global_max_pool(self.standardize_inputs(inputs), mask, algebra=self.algebra)
        return keras.ops.reshape(outputs, (keras.ops.shape(inputs)[0], *shape))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "keepdims": self.keepdims}


@register
class GlobalMaxPooling1D(BaseGlobalMaxPooling):
    """Selects each channel's value with the largest modulus over all unmasked positions; in a tie, the first.

    In the real algebra, this is the largest absolute value, whereas Keras's layer selects the largest value.

    Args:
        data_format: Only `"channels_last"` is supported.
        keepdims: If True, retain the spatial axes with size 1.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, length, channels * components)`.

    Output shape: `(batch, channels * components)`.

    >>> tuple(GlobalMaxPooling1D(algebra="complex")(np.ones((4, 5, 6))).shape)
    (4, 6)
    """

    rank = 1


@register
class GlobalMaxPooling2D(BaseGlobalMaxPooling):
    """Selects each channel's value with the largest modulus over all unmasked positions; in a tie, the first.

    In the real algebra, this is the largest absolute value, whereas Keras's layer selects the largest value.

    Args:
        data_format: Only `"channels_last"` is supported.
        keepdims: If True, retain the spatial axes with size 1.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, height, width, channels * components)`.

    Output shape: `(batch, channels * components)`.

    >>> tuple(GlobalMaxPooling2D(algebra="complex")(np.ones((4, 5, 5, 6))).shape)
    (4, 6)
    """

    rank = 2


@register
class GlobalMaxPooling3D(BaseGlobalMaxPooling):
    """Selects each channel's value with the largest modulus over all unmasked positions; in a tie, the first.

    In the real algebra, this is the largest absolute value, whereas Keras's layer selects the largest value.

    Args:
        data_format: Only `"channels_last"` is supported.
        keepdims: If True, retain the spatial axes with size 1.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, depth, height, width, channels * components)`.

    Output shape: `(batch, channels * components)`.

    >>> tuple(GlobalMaxPooling3D(algebra="complex")(np.ones((4, 5, 5, 5, 6))).shape)
    (4, 6)
    """

    rank = 3
