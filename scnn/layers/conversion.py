"""Conversions between real, complex and packed tensors."""

from typing import Any

import keras
import numpy as np

from scnn import ops
from scnn.algebra import COMPLEX, AlgebraLike
from scnn.backend import Tensor
from scnn.layers.base import AlgebraLayer, ComplexLayer, Shape
from scnn.ops.arithmetic import get_conjugation_matrix
from scnn.ops.layout import unpack
from scnn.ops.pointwise import mix_components
from scnn.ops.quadratic_form import compute_quadratic_form
from scnn.utils.arguments import register


class BaseConversion(AlgebraLayer):
    """Base class of the conversions from packed to real tensors or, if `real_input` is set, from real to packed."""

    real_output = True

    def __init__(self, *, algebra: AlgebraLike, **kwargs: Any) -> None:
        super().__init__(algebra=algebra, **kwargs)
        self.supports_masking = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.count_channels(input_shape) * (self.algebra.parts if self.real_input else 1))


@register
class Lift(BaseConversion):
    """Embeds real values in an algebra: the input is the first component, and the other components are zero.

    Args:
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels)`.

    Output shape: `(..., channels * components)`.

    >>> layer = Lift(algebra="complex")
    >>> keras.ops.convert_to_numpy(layer(np.array([[1.0, 2.0]]))).tolist()
    [[1.0, 0.0, 2.0, 0.0]]
    """

    real_input = True
    real_output = False

    def call(self, inputs: Tensor) -> Tensor:
        return mix_components(np.eye(1, self.algebra.parts), self.standardize_inputs(inputs))


@register
class Modulus(BaseConversion):
    """Returns the modulus of each channel: the Euclidean norm of its components, in every algebra.

    Args:
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels * components)`.

    Output shape: `(..., channels)`.

    >>> layer = Modulus(algebra="complex")
    >>> keras.ops.convert_to_numpy(layer(np.array([[0.0, -4.0]]))).tolist()
    [[4.0]]
    """

    def call(self, inputs: Tensor) -> Tensor:
        return ops.modulus(self.standardize_inputs(inputs), algebra=self.algebra)


@register
class RealPart(BaseConversion):
    """Returns the first component of each channel.

    Args:
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels * components)`.

    Output shape: `(..., channels)`.

    >>> layer = RealPart(algebra="complex")
    >>> keras.ops.convert_to_numpy(layer(np.array([[3.0, 4.0]]))).tolist()
    [[3.0]]
    """

    def call(self, inputs: Tensor) -> Tensor:
        return mix_components(np.eye(self.algebra.parts, 1), self.standardize_inputs(inputs))


@register
class Phase(BaseConversion):
    """Returns the phase of each complex channel, in `[-pi, pi]`. The phase of 0 is 0.

    Args:
        algebra: Must be `"complex"`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels * 2)`.

    Output shape: `(..., channels)`.

    >>> layer = Phase(algebra="complex")
    >>> round(float(layer(np.array([[0.0, 2.0]]))[0, 0]), 4)
    1.5708
    """

    def __init__(self, *, algebra: AlgebraLike, **kwargs: Any) -> None:
        super().__init__(algebra=algebra, **kwargs)
        if self.algebra != COMPLEX:
            raise ValueError(f"Expected the complex algebra, the only one with a phase. Received: algebra={algebra!r}")

    def call(self, inputs: Tensor) -> Tensor:
        return ops.phase(self.standardize_inputs(inputs))


@register
class QuadraticForm(BaseConversion):
    """Returns the real value `z * conj(z)` of each channel.

    This is `re^2 + im^2` in the complex algebra, which is invariant to a phase rotation. In the split-complex algebra
    it is `re^2 - im^2`, which is invariant to a Lorentz boost. In a Clifford algebra, it is the scalar part of the
    product.

    Args:
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels * components)`.

    Output shape: `(..., channels)`.

    >>> keras.ops.convert_to_numpy(QuadraticForm(algebra="split")(np.array([[5.0, 3.0]]))).tolist()
    [[16.0]]
    """

    def __init__(self, *, algebra: AlgebraLike, **kwargs: Any) -> None:
        super().__init__(algebra=algebra, **kwargs)
        get_conjugation_matrix(self.algebra)  # Raises if the algebra has no conjugate.

    def call(self, inputs: Tensor) -> Tensor:
        return compute_quadratic_form(self.standardize_inputs(inputs), algebra=self.algebra)


class BasePacking(ComplexLayer):
    """Base class of `Pack` and `Unpack`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.supports_masking = True


@register
class Pack(BasePacking):
    """Converts a complex tensor to a packed one. A packed input is returned unchanged.

    Put it between a complex input and any built-in Keras layer.

    Args:
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: complex `(..., channels)`.

    Output shape: `(..., channels * 2)`.

    >>> keras.ops.convert_to_numpy(Pack()(np.array([[1 + 2j]]))).tolist()
    [[1.0, 2.0]]
    """

    def call(self, inputs: Tensor) -> Tensor:
        return keras.ops.cast(self.standardize_inputs(inputs), self.compute_dtype)


@register
class Unpack(BasePacking):
    """Converts a packed tensor with two components to a complex one.

    Args:
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels * 2)`.

    Output shape: complex `(..., channels)`.

    >>> keras.ops.convert_to_numpy(Unpack()(np.array([[1.0, 2.0]]))).tolist()
    [[(1+2j)]]
    """

    def __init__(self, **kwargs: Any) -> None:
        if kwargs.get("activity_regularizer"):
            raise ValueError(
                "Expected `activity_regularizer` on the preceding layer: Keras cannot penalize complex values. "
                f"Received: activity_regularizer={kwargs['activity_regularizer']!r}"
            )
        super().__init__(**kwargs)

    def call(self, inputs: Tensor) -> Tensor:
        return unpack(keras.ops.cast(self.standardize_inputs(inputs), self.variable_dtype))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.count_channels(input_shape))

    def compute_output_spec(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        dtype = "complex128" if self.variable_dtype == "float64" else "complex64"
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), dtype)
