"""Initializers whose variance accounts for the algebra, and an adapter for Keras's initializers."""

import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from scnn import algebra as algebras
from scnn.algebra import Algebra, AlgebraLike
from scnn.backend import Tensor
from scnn.ops.layout import is_complex, pack
from scnn.utils.arguments import register

_SHAPE_INDEPENDENT_CLASSES = (
    keras.initializers.RandomNormal,
    keras.initializers.RandomUniform,
    keras.initializers.TruncatedNormal,
)


class _AlgebraVarianceScaling(keras.initializers.VarianceScaling):
    """Keras's `VarianceScaling` for one component, with the variance divided by `algebra.gain`."""

    def __init__(self, scale: float, mode: str, distribution: str, algebra: AlgebraLike, seed: int | None) -> None:
        self.algebra = algebras.get(algebra)
        super().__init__(scale / self.algebra.gain, mode, distribution, seed)

    def get_config(self) -> dict[str, Any]:
        return {"algebra": algebras.serialize(self.algebra), "seed": super().get_config()["seed"]}


@register
class Glorot(_AlgebraVarianceScaling):
    """Uniform initializer with `E|w|^2 = 2 / (fan_in + fan_out)` for complex, split-complex and quaternion weights.

    Args:
        algebra: The algebra of the weight.
        seed: As in Keras.
    """

    def __init__(self, *, algebra: AlgebraLike, seed: int | None = None) -> None:
        super().__init__(1.0, "fan_avg", "uniform", algebra, seed)


@register
class He(_AlgebraVarianceScaling):
    """Truncated normal initializer with `E|w|^2 = 2 / fan_in` for complex, split-complex and quaternion weights.

    Args:
        algebra: The algebra of the weight.
        seed: As in Keras.
    """

    def __init__(self, *, algebra: AlgebraLike, seed: int | None = None) -> None:
        super().__init__(2.0, "fan_in", "truncated_normal", algebra, seed)


@register
class Constant(keras.initializers.Initializer):
    """Initializes a weight of a two-component algebra with a complex value.

    Layers convert a `keras.initializers.Constant` that holds a complex value to this class.

    Args:
        value: A complex scalar, or an array that broadcasts to the weight's shape without its component axis.

    >>> Constant(1 + 2j).get_config()
    {'re': 1.0, 'im': 2.0}
    """

    def __init__(self, value: ArrayLike) -> None:
        self.value = np.asarray(value, complex)

    def __call__(self, shape: Sequence[int], dtype: str | None = None) -> np.ndarray:
        return np.broadcast_to(self.value, shape)

    def get_config(self) -> dict[str, Any]:
        return {"re": self.value.real.tolist(), "im": self.value.imag.tolist()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(np.add(config["re"], np.multiply(1j, config["im"])))


def get(identifier: Any, algebra: Algebra) -> Any:
    """Return the initializer for `"glorot"`, `"he"`, or any identifier that `keras.initializers.get` accepts."""
    if identifier == "glorot":
        return Glorot(algebra=algebra)
    if identifier == "he":
        return He(algebra=algebra)
    initializer = keras.initializers.get(identifier)
    if isinstance(initializer, keras.initializers.Constant) and np.iscomplexobj(initializer.value):
        return Constant(initializer.value)  # Keras's class drops the imaginary part, and cannot serialize it.
    return initializer


def reseed_initializer(initializer: Any, stream: int) -> Any:
    """Return a copy of `initializer` that draws independent values for each `stream`.

    A Keras initializer returns the same values on every call. If it has an explicit seed, stream 0 keeps that seed.
    """
    if not isinstance(getattr(initializer, "seed", None), int):
        return initializer
    config = initializer.get_config()
    if stream and config.get("seed") is not None:
        config["seed"] = int(np.random.default_rng([config["seed"] % 2**32, stream]).integers(2**31))
    return initializer.from_config(config)


def _is_closed_under_transposition(algebra: Algebra) -> bool:
    """Return whether the transpose of each element's real multiplication matrix is that of another element."""
    matrices = np.concatenate([algebra.table, algebra.table.swapaxes(1, 2)])
    return bool(np.linalg.matrix_rank(matrices.reshape(len(matrices), -1)) <= algebra.parts)


def _draw_unitary_kernel(
    initializer: keras.initializers.Orthogonal, shape: tuple[int, ...], algebra: Algebra
) -> np.ndarray:
    """Draw a kernel that preserves Euclidean norms, as the polar factor of a random kernel's real block matrix.

    That factor is itself a block matrix only if the algebra is closed under transposition. Otherwise the kernel is
    real.
    """
    kernel = ops.convert_to_numpy(keras.random.normal(shape, seed=initializer.seed)).reshape(-1, *shape[-2:])
    if not _is_closed_under_transposition(algebra):
        kernel = kernel * np.eye(algebra.parts)[0]
    block_matrix = np.einsum("ioa,abc->iboc", kernel, algebra.table).reshape(len(kernel) * algebra.parts, -1)
    left, _, right = np.linalg.svd(block_matrix, full_matrices=False)
    return np.asarray(initializer.gain * (left @ right)[:: algebra.parts].reshape(shape))


def _draw_values(initializer: Any, shape: tuple[int, ...], dtype: str) -> Tensor:
    """Return `initializer(shape, dtype)`. Keras's random initializers draw a vector, which gives the same values.

    JAX compiles its generator once per shape: in 0.2 s for a vector, and in 2 to 12 s for a convolution kernel.
    """
    size, call_method = math.prod(shape), type(initializer).__call__
    if len(shape) < 2 or not size:
        return initializer(shape, dtype=dtype)
    if call_method is keras.initializers.VarianceScaling.__call__ and initializer.input_axes is None:
        fans = {"fan_in": size // shape[-1], "fan_out": size // shape[-2]}
        fan = fans.get(initializer.mode, sum(fans.values()) / 2)
        scale = initializer.scale / fan * size  # Both fans of a vector equal its size.
        initializer = keras.initializers.VarianceScaling(scale, "fan_in", initializer.distribution, initializer.seed)
    elif type(initializer) not in _SHAPE_INDEPENDENT_CLASSES:
        return initializer(shape, dtype=dtype)
    return ops.reshape(initializer((size,), dtype=dtype), shape)


class AlgebraInitializer(keras.initializers.Initializer):
    """Adapts an initializer to a weight of shape `(..., parts)`.

    The initializer is called with the shape `(...)`, so it computes the correct fans. A random initializer draws each
    component independently. A deterministic one, such as `"ones"` or `"identity"`, sets the real part only.
    """

    def __init__(self, initializer: Any, algebra: Algebra) -> None:
        self.initializer = initializer
        self.algebra = algebra

    def __call__(self, shape: Sequence[int], dtype: str | None = None) -> Tensor:
        shape = tuple(shape)
        dtype = dtype or keras.config.floatx()
        component_shape, component_count = shape[:-1], shape[-1]
        if isinstance(self.initializer, keras.initializers.Orthogonal) and len(shape) > 2 and component_count > 1:
            return ops.convert_to_tensor(_draw_unitary_kernel(self.initializer, shape, self.algebra), dtype)

        values = _draw_values(reseed_initializer(self.initializer, 0), component_shape, dtype)
        if is_complex(values):
            if component_count != 2:
                raise ValueError(
                    f"Expected a real initializer for the {self.algebra.name} algebra. "
                    f"Received: {type(self.initializer).__name__}, which returns complex values"
                )
            return ops.convert_to_tensor(pack(ops.convert_to_numpy(values)[..., None]), dtype)

        real_part = ops.convert_to_tensor(values, dtype)
        components = [real_part]
        for index in range(1, component_count):
            values = _draw_values(reseed_initializer(self.initializer, index), component_shape, dtype)
            component = ops.convert_to_tensor(values, dtype)
            is_deterministic = ops.all(ops.equal(component, real_part))
            components.append(ops.where(is_deterministic, ops.zeros_like(component), component))
        return ops.stack(components, axis=-1)
