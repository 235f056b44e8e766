"""Normalization layers. All but `RMSNormalization` whiten the components to zero mean and identity covariance."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import constraints, ops, regularizers

from scnn import backend, initializers
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor, promote_to_float32
from scnn.layers.base import AlgebraLayer, Shape
from scnn.ops import covariance
from scnn.ops.layout import flatten_positions, is_complex
from scnn.utils.arguments import register, remove_unsupported_arguments, validate_positive_int

_UNSUPPORTED_BATCH_NORM_ARGUMENTS: dict[str, list[Any]] = {
    "renorm": [False],
    "renorm_clipping": [None, {}],
    "renorm_momentum": [0.99],
    "synchronized": [False],
}


def _create_diagonal_initializer(initializer: Any) -> Any:
    """Return an initializer of matrices `(channels, components, components)` whose diagonals `initializer` fills."""

    def initialize_diagonals(shape: Shape, dtype: str | None = None) -> Tensor:
        entries = [
            initializers.reseed_initializer(initializer, index)(shape[:1], dtype=dtype) for index in range(shape[-1])
        ]
        return ops.stack(entries, axis=-1)[..., None] * ops.eye(shape[-1], dtype=dtype)

    return initialize_diagonals


def _get_real_initializer(identifier: Any, name: str) -> Any:
    initializer = keras.initializers.get(identifier)
    if is_complex(getattr(initializer, "value", 0)):
        raise ValueError(
            f"Expected a real `{name}`: it fills the diagonal of a real matrix. Received: value={initializer.value}"
        )
    return initializer


class BaseNormalization(AlgebraLayer):
    """Base class of the normalization layers, which compute in at least float32."""

    def __init__(self, axis: int | Sequence[int], epsilon: float, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        if not epsilon >= 0:
            raise ValueError(f"Expected `epsilon` to be >= 0. Received: epsilon={epsilon!r}")
        # The config of a built Keras layer holds a list of axes.
        self.axis = axis[0] if isinstance(axis, Sequence) and len(axis) == 1 else axis
        self.epsilon = epsilon
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        if self.axis not in (-1, len(input_shape) - 1):
            raise ValueError(
                f"Expected `axis` of layer '{self.name}' to be the last axis. Received: axis={self.axis!r}"
            )
        self.channel_count = self.count_channels(input_shape)

    def promote_inputs(self, inputs: Tensor) -> Tensor:
        """Validate `inputs` and return them in at least float32."""
        inputs = self.standardize_inputs(inputs)
        self.check_channel_count(inputs, self.channel_count)
        return promote_to_float32(ops.cast(inputs, self.variable_dtype))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axis": self.axis, "epsilon": self.epsilon}


class BaseWhitening(BaseNormalization):
    """Base class of the layers that whiten, multiply each channel by a real matrix `gamma`, and add `beta`."""

    def __init__(
        self,
        *,
        axis: int,
        epsilon: float,
        center: bool,
        scale: bool,
        algebra: AlgebraLike,
        beta_initializer: Any,
        gamma_initializer: Any,
        beta_regularizer: Any,
        gamma_regularizer: Any,
        beta_constraint: Any,
        gamma_constraint: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, epsilon, algebra=algebra, **kwargs)
        self.center = center
        self.scale = scale
        self.beta_initializer = initializers.get(beta_initializer, self.algebra)
        self.gamma_initializer = _get_real_initializer(gamma_initializer, "gamma_initializer")
        self.beta_regularizer = regularizers.get(beta_regularizer)
        self.gamma_regularizer = regularizers.get(gamma_regularizer)
        self.beta_constraint = constraints.get(beta_constraint)
        self.gamma_constraint = constraints.get(gamma_constraint)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.gamma = self.beta = None
        if self.scale:
            self.gamma = self.add_weight(
                (self.channel_count, self.algebra.parts, self.algebra.parts),
                _create_diagonal_initializer(self.gamma_initializer),
                name="gamma",
                regularizer=self.gamma_regularizer,
                constraint=self.gamma_constraint,
                autocast=False,
            )
        if self.center:
            self.beta = self.add_algebra_weight(
                "beta",
                (self.channel_count,),
                self.beta_initializer,
                self.beta_regularizer,
                self.beta_constraint,
                autocast=False,
            )

    def apply_whitening(
        self, x: Tensor, gamma: Tensor | None, beta: Tensor | None, training: bool | None, mask: Tensor | None
    ) -> Tensor:
        """Normalize `x` of shape `(batch, positions, channels * components)`. `mask` is `(batch, positions, 1)`."""
        raise NotImplementedError

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None) -> Tensor:
        x = self.promote_inputs(inputs)
        gamma, beta = (
            None if weight is None else ops.cast(backend.convert_to_tensor(weight), x.dtype)
            for weight in (self.gamma, self.beta)
        )
        if mask is not None:
            mask = flatten_positions(ops.broadcast_to(mask, ops.shape(x)[:-1])[..., None])
        rows = flatten_positions(x if len(x.shape) > 1 else x[None])
        outputs = self.apply_whitening(rows, gamma, beta, training, mask)
        return ops.cast(ops.reshape(outputs, ops.shape(x)), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "center": self.center,
            "scale": self.scale,
            "beta_initializer": keras.initializers.serialize(self.beta_initializer),
            "gamma_initializer": keras.initializers.serialize(self.gamma_initializer),
            "beta_regularizer": keras.regularizers.serialize(self.beta_regularizer),
            "gamma_regularizer": keras.regularizers.serialize(self.gamma_regularizer),
            "beta_constraint": keras.constraints.serialize(self.beta_constraint),
            "gamma_constraint": keras.constraints.serialize(self.gamma_constraint),
        }


@register
class BatchNormalization(BaseWhitening):
    """Whitens the components of each channel over the batch and all unmasked positions.

    In inference, it uses the moving statistics. `moving_covariance` is the covariance of the input divided by
    `moving_scale`, which is 1 unless the values exceed a million.

    Args:
        axis: The channel axis. It must be the last axis.
        momentum: The weight of the previous moving statistics in each update.
        epsilon: Added to the variance of each component. Decrease it for inputs with a magnitude far below 0.1.
        center: If True, add a learned offset `beta` to each channel.
        scale: If True, multiply the components of each channel by a learned real matrix `gamma`.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        beta_initializer: Keras initializer of `beta`.
        gamma_initializer: Keras initializer of the diagonal of `gamma`.
        moving_mean_initializer: Keras initializer of the moving mean.
        moving_variance_initializer: Keras initializer of the moving variance of each component.
        beta_regularizer: Keras regularizer of `beta`. L1 sums moduli.
        gamma_regularizer: Keras regularizer of the real matrices `gamma`.
        beta_constraint: Keras constraint on `beta`. Norm constraints act on moduli.
        gamma_constraint: Keras constraint on the real matrices `gamma`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, ..., channels * components)`.

    Output shape: `(batch, ..., channels * components)`.

    >>> x = np.random.default_rng(0).normal(5, 3, (1000, 2))
    >>> y = keras.ops.convert_to_numpy(BatchNormalization(algebra="complex")(x, training=True))
    >>> np.allclose(np.cov(y.T), np.eye(2), atol=0.01)
    True
    """

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        *,
        algebra: AlgebraLike,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            axis=axis,
            epsilon=epsilon,
            center=center,
            scale=scale,
            algebra=algebra,
            beta_initializer=beta_initializer,
            gamma_initializer=gamma_initializer,
            beta_regularizer=beta_regularizer,
            gamma_regularizer=gamma_regularizer,
            beta_constraint=beta_constraint,
            gamma_constraint=gamma_constraint,
            **remove_unsupported_arguments(kwargs, _UNSUPPORTED_BATCH_NORM_ARGUMENTS),
        )
        if not 0 <= momentum <= 1:
            raise ValueError(f"Expected `momentum` to be from 0 to 1. Received: {momentum=}")
        self.momentum = momentum
        self.moving_mean_initializer = initializers.get(moving_mean_initializer, self.algebra)
        self.moving_variance_initializer = _get_real_initializer(
            moving_variance_initializer, "moving_variance_initializer"
        )

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        options: dict[str, Any] = {"trainable": False, "autocast": False, "aggregation": "mean"}
        self.moving_mean = self.add_algebra_weight(
            "moving_mean", (self.channel_count,), self.moving_mean_initializer, **options
        )
        self.moving_covariance = self.add_weight(
            name="moving_covariance",
            shape=(self.channel_count, self.algebra.parts, self.algebra.parts),
            initializer=_create_diagonal_initializer(self.moving_variance_initializer),
            **options,
        )
        self.moving_scale = self.add_weight(
            name="moving_scale", shape=(self.channel_count,), initializer="ones", **options
        )

    def apply_whitening(
        self, x: Tensor, gamma: Tensor | None, beta: Tensor | None, training: bool | None, mask: Tensor | None
    ) -> Tensor:
        variables = self.moving_mean, self.moving_covariance, self.moving_scale
        # Copy the values, because the assignments below modify the variables in place on torch.
        values = (ops.copy(backend.convert_to_tensor(variable)) for variable in variables)
        moving_moments = covariance.Moments(*map(promote_to_float32, values))
        outputs, updated_moments = covariance.normalize_positions(
            x,
            gamma,
            beta,
            mask,
            moving_moments,
            component_count=self.algebra.parts,
            axes=(0, 1),
            epsilon=self.epsilon,
            momentum=self.momentum,
            training=bool(training and self.trainable),
        )
        for variable, value in zip(variables, updated_moments, strict=False):
            variable.assign(ops.cast(value, variable.dtype))
        return outputs

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "momentum": self.momentum,
            "moving_mean_initializer": keras.initializers.serialize(self.moving_mean_initializer),
            "moving_variance_initializer": keras.initializers.serialize(self.moving_variance_initializer),
        }


@register
class LayerNormalization(BaseWhitening):
    """Whitens the components over the channels, per example and position. It needs more channels than components.

    Args:
        axis: The channel axis. It must be the last axis.
        epsilon: Added to the variance of each component. Decrease it for inputs with a magnitude far below 0.1.
        center: If True, add a learned offset `beta` to each channel.
        scale: If True, multiply the components of each channel by a learned real matrix `gamma`.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        beta_initializer: Keras initializer of `beta`.
        gamma_initializer: Keras initializer of the diagonal of `gamma`.
        beta_regularizer: Keras regularizer of `beta`. L1 sums moduli.
        gamma_regularizer: Keras regularizer of the real matrices `gamma`.
        beta_constraint: Keras constraint on `beta`. Norm constraints act on moduli.
        gamma_constraint: Keras constraint on the real matrices `gamma`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels * components)`.

    Output shape: `(..., channels * components)`.

    >>> layer = LayerNormalization(algebra="complex")
    >>> tuple(layer(np.ones((4, 10, 16))).shape)
    (4, 10, 16)
    """

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        *,
        algebra: AlgebraLike,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            axis=axis,
            epsilon=epsilon,
            center=center,
            scale=scale,
            algebra=algebra,
            beta_initializer=beta_initializer,
            gamma_initializer=gamma_initializer,
            beta_regularizer=beta_regularizer,
            gamma_regularizer=gamma_regularizer,
            beta_constraint=beta_constraint,
            gamma_constraint=gamma_constraint,
            **remove_unsupported_arguments(kwargs, {"rms_scaling": [False]}),
        )

    def apply_whitening(
        self, x: Tensor, gamma: Tensor | None, beta: Tensor | None, training: bool | None, mask: Tensor | None
    ) -> Tensor:
        return covariance.normalize_channels(x, gamma, beta, component_count=self.algebra.parts, epsilon=self.epsilon)


@register
class GroupNormalization(BaseWhitening):
    """Whitens the components over each group of channels and all unmasked positions of one example.

    Args:
        groups: Integer, the number of channel groups. With -1, each channel is a group.
        axis: The channel axis. It must be the last axis.
        epsilon: Added to the variance of each component. Decrease it for inputs with a magnitude far below 0.1.
        center: If True, add a learned offset `beta` to each channel.
        scale: If True, multiply the components of each channel by a learned real matrix `gamma`.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        beta_initializer: Keras initializer of `beta`.
        gamma_initializer: Keras initializer of the diagonal of `gamma`.
        beta_regularizer: Keras regularizer of `beta`. L1 sums moduli.
        gamma_regularizer: Keras regularizer of the real matrices `gamma`.
        beta_constraint: Keras constraint on `beta`. Norm constraints act on moduli.
        gamma_constraint: Keras constraint on the real matrices `gamma`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, ..., channels * components)`.

    Output shape: `(batch, ..., channels * components)`.

    >>> tuple(GroupNormalization(2, algebra="complex")(np.ones((4, 10, 16))).shape)
    (4, 10, 16)
    """

    def __init__(
        self,
        groups: int = 32,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        *,
        algebra: AlgebraLike,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            axis=axis,
            epsilon=epsilon,
            center=center,
            scale=scale,
            algebra=algebra,
            beta_initializer=beta_initializer,
            gamma_initializer=gamma_initializer,
            beta_regularizer=beta_regularizer,
            gamma_regularizer=gamma_regularizer,
            beta_constraint=beta_constraint,
            gamma_constraint=gamma_constraint,
            **kwargs,
        )
        self.groups = groups if groups == -1 else validate_positive_int(groups, "groups")

    def build(self, input_shape: Shape) -> None:
        channel_count = self.count_channels(input_shape)
        if channel_count % self.groups:
            raise ValueError(
                f"Expected `groups` to divide the {channel_count} channels. Received: groups={self.groups}"
            )
        super().build(input_shape)

    def apply_whitening(
        self, x: Tensor, gamma: Tensor | None, beta: Tensor | None, training: bool | None, mask: Tensor | None
    ) -> Tensor:
        group_size = 1 if self.groups == -1 else self.channel_count // self.groups
        outputs, _ = covariance.normalize_positions(
            x,
            gamma,
            beta,
            mask,
            component_count=self.algebra.parts,
            axes=(1,),
            group_size=group_size,
            epsilon=self.epsilon,
        )
        return outputs

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "groups": self.groups}


@register
class RMSNormalization(BaseNormalization):
    """Divides the channels by the root mean square of their moduli, and multiplies each by a learned real `scale`.

    It commutes with a phase rotation.

    Args:
        axis: The channel axis. It must be the last axis.
        epsilon: Added to the mean square. Decrease it for inputs with a magnitude far below 0.01.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(..., channels * components)`.

    Output shape: `(..., channels * components)`.

    >>> keras.ops.convert_to_numpy(RMSNormalization(algebra="complex")(np.array([[10j]]))).round(5).tolist()
    [[0.0, 1.0]]
    """

    def __init__(self, axis: int = -1, epsilon: float = 1e-6, *, algebra: AlgebraLike, **kwargs: Any) -> None:
        super().__init__(axis, epsilon, algebra=algebra, **kwargs)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.scale = self.add_weight((self.channel_count,), "ones", name="scale", autocast=False)

    def call(self, inputs: Tensor) -> Tensor:
        outputs = covariance.normalize_rms(self.promote_inputs(inputs), self.scale, self.algebra.parts, self.epsilon)
        return ops.cast(outputs, self.compute_dtype)
