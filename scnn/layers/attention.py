"""Multi-head attention."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import keras
from keras import ops

from scnn import backend, initializers
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.layers.base import AlgebraLayer, Shape
from scnn.layers.core import Dense
from scnn.ops.attention import compute_attention
from scnn.utils.arguments import register, remove_unsupported_arguments, validate_positive_int

_UNSUPPORTED_ARGUMENTS: dict[str, list[Any]] = {
    "attention_axes": [None, 1, (1,), [1]],  # A built Keras layer stores the resolved axes.
    "flash_attention": [None, False],
    "sliding_window": [None],
    "use_gate": [False],
}


@register
class MultiHeadAttention(AlgebraLayer):
    """Multi-head attention with projections in the algebra and real attention weights.

    The weights are the softmax of `Re(q conj(k)) / sqrt(key_dim * components)`. Without biases, rotating the phase of
    a complex input rotates the output by the same angle. A query for which every key is masked yields the output bias.

    The call signature is Keras's:
    `layer(query, value, key=None, attention_mask=None, return_attention_scores=False, use_causal_mask=False)`.

    Args:
        num_heads: Integer, the number of attention heads.
        key_dim: Integer, the number of query and key channels per head.
        value_dim: Integer, the number of value channels per head. Defaults to `key_dim`.
        dropout: The fraction of the attention weights to drop in training.
        use_bias: If True, add a learned bias to each output channel.
        output_shape: Integer, the number of output channels. Defaults to that of `query`.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        kernel_initializer: `"glorot"` or `"he"`, both scaled to the algebra, or a Keras initializer.
        bias_initializer: Keras initializer of the bias.
        kernel_regularizer: Keras regularizer of the kernel. L1 sums moduli.
        bias_regularizer: Keras regularizer of the bias. L1 sums moduli.
        activity_regularizer: Keras regularizer of the output. L1 sums moduli.
        kernel_constraint: Keras constraint on the kernel. Norm constraints act on moduli.
        bias_constraint: Keras constraint on the bias. Norm constraints act on moduli.
        seed: Integer, the random seed.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, query_length, channels * components)` for `query`, and
    `(batch, key_length, channels * components)` for `value` and `key`. Their numbers of channels may differ.

    Output shape: `(batch, query_length, output_shape * components)`. The attention weights have shape
    `(batch, num_heads, query_length, key_length)`.

    >>> x = np.ones((4, 10, 3), "complex64")
    >>> tuple(MultiHeadAttention(2, 8, algebra="complex")(x, x, use_causal_mask=True).shape)
    (4, 10, 6)
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: Any = None,
        *,
        algebra: AlgebraLike,
        kernel_initializer: Any = "glorot",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs = remove_unsupported_arguments(kwargs, _UNSUPPORTED_ARGUMENTS)
        super().__init__(algebra=algebra, activity_regularizer=activity_regularizer, **kwargs)
        self.num_heads = validate_positive_int(num_heads, "num_heads")
        self.key_dim = validate_positive_int(key_dim, "key_dim")
        self.value_dim = self.key_dim if value_dim is None else validate_positive_int(value_dim, "value_dim")
        if isinstance(output_shape, Sequence) and len(output_shape) == 1:
            output_shape = output_shape[0]
        self.units = None if output_shape is None else validate_positive_int(output_shape, "output_shape")
        self.dropout = dropout
        self.seed = seed
        self.supports_masking = True
        self.drop = keras.layers.Dropout(dropout, seed=seed, dtype=self.dtype_policy)
        self.query_dense = Dense(
            num_heads * key_dim,
            algebra=algebra,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
            kernel_constraint=kernel_constraint,
            bias_constraint=bias_constraint,
            name="query",
            dtype=self.dtype_policy,
        )

    def _build_projection(self, name: str, units: int, input_shape: Shape, seed_stream: int) -> Dense:
        """Return a built `Dense` layer with the options of the query projection, but other initial weights."""
        template = self.query_dense
        layer = Dense(
            units,
            algebra=self.algebra,
            use_bias=template.use_bias,
            kernel_initializer=initializers.reseed_initializer(template.kernel_initializer, seed_stream),
            bias_initializer=initializers.reseed_initializer(template.bias_initializer, seed_stream),
            kernel_regularizer=template.kernel_regularizer,
            bias_regularizer=template.bias_regularizer,
            kernel_constraint=template.kernel_constraint,
            bias_constraint=template.bias_constraint,
            name=name,
            dtype=self.dtype_policy,
        )
        layer.build(input_shape)
        return layer

    def build(self, query_shape: Shape, value_shape: Shape = (), key_shape: Shape | None = None) -> None:
        output_units = self.compute_output_shape(query_shape, value_shape, key_shape)[-1] // self.algebra.parts
        value_units = self.num_heads * self.value_dim
        self.query_dense.build(query_shape)
        self.key_dense = self._build_projection("key", self.num_heads * self.key_dim, key_shape or value_shape, 1)
        self.value_dense = self._build_projection("value", value_units, value_shape, 2)
        merged_shape = (None, None, value_units * self.algebra.parts)
        self.output_dense = self._build_projection("output", output_units, merged_shape, 3)

    def compute_output_shape(
        self, query_shape: Shape, value_shape: Shape = (), key_shape: Shape | None = None
    ) -> Shape:
        query_channel_count = self.count_channels(query_shape, 1)
        self.count_channels(value_shape, 1)
        if key_shape:
            self.count_channels(key_shape, 1)
            if len({key_shape[1], value_shape[1]} - {None}) > 1:
                raise ValueError(
                    f"Expected `key` and `value` of layer '{self.name}' to have the same length. "
                    f"Received: key_shape={key_shape}, value_shape={value_shape}"
                )
        return (*query_shape[:-1], (self.units or query_channel_count) * self.algebra.parts)

    def compute_output_spec(
        self, query: Tensor, value: Tensor, key: Tensor = None, return_attention_scores: bool = False, **_: Any
    ) -> Any:
        shape = self.compute_output_shape(query.shape, value.shape, None if key is None else key.shape)
        outputs = keras.KerasTensor(shape, self.compute_dtype)
        scores = keras.KerasTensor((shape[0], self.num_heads, shape[1], value.shape[1]), self.compute_dtype)
        return (outputs, scores) if return_attention_scores else outputs

    def _project_to_heads(self, dense: Dense, x: Tensor, mask: Tensor | None, training: bool | None) -> Tensor:
        """Return `dense(x)` with shape `(batch, num_heads, length, head_size)`."""
        if mask is not None:  # Otherwise a NaN in the padding would reach the gradient of the kernel.
            x = ops.where(ops.cast(mask, "bool")[..., None], x, ops.zeros((), x.dtype))
        y = dense(x, training=training)
        return ops.swapaxes(ops.reshape(y, (*ops.shape(y)[:2], self.num_heads, y.shape[-1] // self.num_heads)), 1, 2)

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> Any:
        if key is None:
            key = value
            key_mask = value_mask if key_mask is None else key_mask
        self.compute_output_shape(*map(backend.get_static_shape, (query, value, key)))

        # Each of these masks broadcasts to (batch, num_heads, query_length, key_length).
        masks = [] if query_mask is None else [query_mask[:, None, :, None]]
        masks += [mask[:, None, None, :] for mask in (key_mask, value_mask) if mask is not None]
        if attention_mask is not None:
            if len(attention_mask.shape) == 3:
                attention_mask = attention_mask[:, None]
            masks.append(attention_mask)
            is_attended = ops.any(ops.cast(attention_mask, "bool"), (1, 2) if len(attention_mask.shape) == 4 else 0)
            key_mask = is_attended if key_mask is None else ops.logical_and(is_attended, key_mask)
            value_mask = is_attended if value_mask is None else ops.logical_and(is_attended, value_mask)
        if use_causal_mask:
            masks.append(ops.arange(ops.shape(query)[1])[:, None] >= ops.arange(ops.shape(value)[1]))

        heads, scores = compute_attention(
            self._project_to_heads(self.query_dense, query, query_mask, training),
            self._project_to_heads(self.key_dense, key, key_mask, training),
            self._project_to_heads(self.value_dense, value, value_mask, training),
            reduce(ops.logical_and, (ops.cast(mask, "bool") for mask in masks)) if masks else None,
            partial(self.drop, training=training),
        )
        merged = ops.reshape(ops.swapaxes(heads, 1, 2), (*ops.shape(query)[:2], self.num_heads * heads.shape[-1]))
        outputs = self.output_dense(merged, training=training)
        return (outputs, scores) if return_attention_scores else outputs

    def get_config(self) -> dict[str, Any]:
        projection = self.query_dense
        return {
            **super().get_config(),
            "num_heads": self.num_heads,
            "key_dim": self.key_dim,
            "value_dim": self.value_dim,
            "dropout": self.dropout,
            "use_bias": projection.use_bias,
            "output_shape": self.units,
            "kernel_initializer": keras.initializers.serialize(projection.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(projection.bias_initializer),
            "kernel_regularizer": keras.regularizers.serialize(projection.kernel_regularizer),
            "bias_regularizer": keras.regularizers.serialize(projection.bias_regularizer),
            "kernel_constraint": keras.constraints.serialize(projection.kernel_constraint),
            "bias_constraint": keras.constraints.serialize(projection.bias_constraint),
            "seed": self.seed,
        }
