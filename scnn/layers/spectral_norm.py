"""Spectral normalization of a kernel in an algebra."""

from typing import Any, Self

import keras
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.layers.base import AlgebraLayer, KernelLayer, Shape, deserialize_wrapped_layer
from scnn.ops import products
from scnn.ops.polar import compute_safe_sqrt, compute_scale_factor
from scnn.utils.arguments import register, validate_positive_int

_INITIAL_ITERATION_COUNT = 30
"""The number of power iterations per call until a training step has stored an estimate."""


def _normalize_vector(vector: Tensor) -> Tensor:
    vector = vector / compute_scale_factor(ops.max(ops.abs(vector)))
    return vector / compute_safe_sqrt(ops.sum(vector * vector))[1]


def _run_power_iteration(matrix: Tensor, vector: Tensor, iteration_count: int) -> Tensor:
    """Return an improved estimate of the first right singular vector of `matrix`."""
    for _ in range(iteration_count):
        left_vector = _normalize_vector(ops.matmul(matrix, vector))
        vector = _normalize_vector(ops.transpose(ops.matmul(ops.transpose(left_vector), matrix)))
    return vector


@register
class SpectralNormalization(AlgebraLayer):
    """Applies a layer with its kernel divided by the kernel's largest singular value.

    The kernel is treated as a matrix `(prod(kernel_size) * in, out)` over the algebra, and the stored kernel is not
    modified. The singular value is estimated by power iteration, which continues from one training step to the next.

    Args:
        layer: An scnn `Dense`, `Conv*D` or `Conv*DTranspose` layer, which determines the algebra. If it is not yet
            built, a `dtype` passed to the wrapper applies to it too.
        power_iterations: Integer, the number of power iterations per call.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: that of `layer`.

    Output shape: that of `layer`.

    >>> layer = SpectralNormalization(scnn.layers.Dense(1, algebra="complex"))
    >>> round(float(np.linalg.norm(keras.ops.convert_to_numpy(layer(np.array([[3 + 4j]]))))), 4)
    5.0
    """

    def __init__(self, layer: KernelLayer, power_iterations: int = 1, **kwargs: Any) -> None:
        if not isinstance(layer, KernelLayer) or type(layer).apply_kernel is KernelLayer.apply_kernel:
            raise ValueError(
                f"Expected `layer` to be an scnn Dense, Conv*D or Conv*DTranspose layer. Received: layer={layer!r}"
            )
        if layer.activity_regularizer:
            raise ValueError(
                "Expected `activity_regularizer` on the SpectralNormalization wrapper, which bypasses the call of "
                f"`layer`. Received: an activity_regularizer on layer '{layer.name}'"
            )
        super().__init__(**{"algebra": layer.algebra, "dtype": layer.dtype_policy, **kwargs})
        if self.algebra != layer.algebra:
            raise ValueError(
                f"Expected `algebra` to be that of `layer`, {layer.algebra.name}. Received: algebra={self.algebra.name}"
            )
        if not layer.built:
            layer.dtype_policy = self.dtype_policy
        self.layer = layer
        self.power_iterations = validate_positive_int(power_iterations, "power_iterations")
        self.real_input = layer.real_input
        self.supports_masking = layer.supports_masking

    def build(self, input_shape: Shape) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)
        self.direction = self.add_weight(
            name="direction",
            shape=(self.layer.kernel.shape[-2] * self.algebra.parts, 1),
            initializer="zeros",
            trainable=False,
            autocast=False,
            aggregation="mean",
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.layer.compute_output_shape(input_shape)

    def _estimate_singular_vector(self, matrix: Tensor) -> Tensor:
        stored_vector = ops.cast(backend.convert_to_tensor(self.direction), matrix.dtype)
        # A chirp is deterministic, and as unlikely as a random vector to be orthogonal to the singular vector.
        initial_vector = ops.cos(ops.square(ops.arange(matrix.shape[-1], dtype=backend.get_dtype(matrix))))[:, None]
        return ops.cond(
            ops.any(ops.abs(stored_vector) > 0),
            lambda: _run_power_iteration(matrix, stored_vector, self.power_iterations),
            lambda: _run_power_iteration(matrix, initial_vector, _INITIAL_ITERATION_COUNT),
        )

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        kernel = backend.convert_to_tensor(self.layer.kernel)
        inputs = ops.cast(self.standardize_inputs(inputs), kernel.dtype)
        matrix = products.build_block_kernel(backend.promote_to_float32(kernel), self.algebra, self.real_input)
        matrix = ops.reshape(matrix, (-1, matrix.shape[-1]))
        vector = self._estimate_singular_vector(ops.stop_gradient(matrix))
        if training and self.trainable:
            self.direction.assign(ops.cast(vector, self.direction.dtype))
        product = ops.matmul(matrix, vector)
        singular_value = ops.sum(product * ops.stop_gradient(_normalize_vector(product)))
        singular_value = ops.where(singular_value > 0, singular_value, ops.ones_like(singular_value))
        normalized_kernel = ops.cast(backend.promote_to_float32(kernel) / singular_value, kernel.dtype)
        return ops.cast(self.layer.apply_kernel(inputs, normalized_kernel, training), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "layer": keras.saving.serialize_keras_object(self.layer),
            "power_iterations": self.power_iterations,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "layer": deserialize_wrapped_layer(config["layer"], config.get("algebra"))})
