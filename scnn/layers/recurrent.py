"""Recurrent layers. They project the inputs of all time steps at once, and then loop over the states."""

from typing import Any, Self

import keras
from keras import ops

from scnn import backend
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.layers import guards
from scnn.layers.base import AlgebraLayer, Shape, deserialize_wrapped_layer
from scnn.layers.cells import BaseCell, GRUCell, LSTMCell
from scnn.layers.dropout import Dropout
from scnn.ops import multiply, scan
from scnn.ops.scan import Tensors
from scnn.utils.arguments import register, remove_unsupported_arguments

_MAX_UNROLLED_EXPORT_LENGTH = 64
"""LiteRT has no loop for a dynamic batch size, so exports unroll. Converting one step takes about half a second."""


def _zero_masked(x: Tensor, mask: Tensor) -> Tensor:
    return ops.where(mask, x, ops.zeros((), x.dtype))


class BaseRecurrent(AlgebraLayer, keras.layers.RNN):
    """Base class of `GRU` and `LSTM`."""

    def __init__(
        self, cell: BaseCell, *, dropout: float, recurrent_dropout: float, seed: int | None, **kwargs: Any
    ) -> None:
        kwargs = remove_unsupported_arguments(kwargs, {"use_cudnn": ["auto", False]})
        super().__init__(algebra=cell.algebra, cell=cell, **kwargs)
        self.dropout = dropout
        self.recurrent_dropout = recurrent_dropout
        self.seed = seed
        self.real_input = cell.real_input
        self.supports_masking = True
        input_algebra = "real" if self.real_input else self.algebra
        self.drop_input = Dropout(dropout, (None, 1, None), seed, algebra=input_algebra, dtype=self.dtype_policy)
        state_seed = seed + 1 if seed else seed
        self.drop_state = Dropout(recurrent_dropout, None, state_seed, algebra=self.algebra, dtype=self.dtype_policy)

    @property
    def units(self) -> int:
        return int(self.cell.units)

    def build(self, sequences_shape: Shape, initial_state_shape: Any = None) -> None:
        self.count_channels(sequences_shape, 1)
        keras.layers.RNN.build(self, sequences_shape, initial_state_shape)
        self.drop_input.build(sequences_shape)
        self.drop_state.build((None, self.cell.output_size))

    compute_output_shape = keras.layers.RNN.compute_output_shape

    def inner_loop(self, sequences: Tensor, initial_state: Any, mask: Any, training: bool | None = False) -> Any:
        """Return the last output, the outputs of all time steps, and the last states. `RNN.call` calls this."""
        if [state.shape[-1] for state in initial_state] != self.state_size:
            raise ValueError(
                f"Expected `initial_state` to hold packed states of sizes {self.state_size} for layer '{self.name}'. "
                f"Received: shapes {[tuple(state.shape) for state in initial_state]}"
            )
        x = self.drop_input(self.standardize_inputs(sequences), training=training)
        mask = keras.tree.flatten(mask)[0]
        step_masks = []
        if mask is not None:
            mask = ops.cast(mask, "bool")[..., None]
            x = _zero_masked(x, mask)
            step_masks = [self._to_time_major(ops.cast(mask, x.dtype))]
        input_projection, *weights = self.cell.prepare_step_arguments(self._to_time_major(x))
        dropout_masks = []
        if training and self.recurrent_dropout:
            dropout_masks = [self.drop_state(ops.ones_like(initial_state[0]), training=True)]
        all_states = self._scan_states(list(initial_state), [input_projection, *step_masks], dropout_masks, weights)
        outputs = all_states[0]
        if step_masks:
            # A masked step repeats the previous output. Before the first unmasked step that is 0, not `initial_state`.
            has_output = step_masks[0] if self.zero_output_for_mask else ops.cumsum(step_masks[0], 0)
            outputs = _zero_masked(outputs, has_output > 0)
        return outputs[-1], ops.swapaxes(outputs, 0, 1), [states[-1] for states in all_states]

    def _to_time_major(self, x: Tensor) -> Tensor:
        return ops.swapaxes(ops.flip(x, 1) if self.go_backwards else x, 0, 1)

    def _scan_states(
        self, initial_states: Tensors, sequences: Tensors, dropout_masks: Tensors, weights: Tensors
    ) -> Tensors:
        """Return each state at every time step. `sequences` holds the input projection and, optionally, the mask."""
        length = sequences[0].shape[0]
        unroll = self.unroll or (bool(length) and backend.is_exporting() and length <= _MAX_UNROLLED_EXPORT_LENGTH)

        def run_step(states: Tensors, step_inputs: Tensors, constants: Tensors) -> Tensors:
            input_projection, *step_masks = step_inputs
            recurrent_inputs = states[0] * constants[0] if dropout_masks else states[0]
            next_states = self.cell.compute_next_states(
                states, recurrent_inputs, input_projection, *constants[len(dropout_masks) :]
            )
            if step_masks:
                return [ops.where(step_masks[0] > 0, new, old) for new, old in zip(next_states, states, strict=True)]
            return next_states

        operands = [initial_states, sequences, dropout_masks + weights]
        return scan.scan_states(run_step, operands, unroll, self.cell.resolved_activation.pure)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        cell_config = config.pop("cell")["config"]
        return {
            **cell_config,
            **config,
            "dropout": self.dropout,
            "recurrent_dropout": self.recurrent_dropout,
            "seed": self.seed,
        }


@register
class GRU(BaseRecurrent):
    """Gated recurrent unit with real gates. In the real algebra, it equals Keras's GRU with `reset_after=True`.

    `kernel` has shape `(channels, 3 * units, components)` and `recurrent_kernel` `(units, 3 * units, components)`.
    Their column blocks are the update gate, the reset gate and the candidate.

    Args:
        units: Integer, the number of channels of the output and of each state.
        activation: A name in `scnn.activations.NAMED`, an object from `scnn.activations`, or a function of a packed
            tensor. None applies no activation.
        recurrent_activation: Keras activation of the gates, applied to the real part of their pre-activation.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        real_input: If True, the input is real. Equivalent to a preceding `Lift`, but faster.
        use_bias: If True, add a learned bias to each output channel.
        kernel_initializer: `"glorot"` or `"he"`, both scaled to the algebra, or a Keras initializer.
        recurrent_initializer: Keras initializer of the recurrent kernel.
        bias_initializer: Keras initializer of the bias.
        kernel_regularizer: Keras regularizer of the kernel. L1 sums moduli.
        recurrent_regularizer: Keras regularizer of the recurrent kernel. L1 sums moduli.
        bias_regularizer: Keras regularizer of the bias. L1 sums moduli.
        kernel_constraint: Keras constraint on the kernel. Norm constraints act on moduli.
        recurrent_constraint: Keras constraint on the recurrent kernel. Norm constraints act on moduli.
        bias_constraint: Keras constraint on the bias. Norm constraints act on moduli.
        activity_regularizer: Keras regularizer of the output. L1 sums moduli.
        dropout: The fraction of the input channels to drop in training. All time steps share one dropout mask.
        recurrent_dropout: The fraction of the previous output's channels to drop in training.
        seed: Integer, the random seed.
        return_sequences: If True, return the output of every time step instead of the last.
        return_state: If True, also return the last states.
        go_backwards: If True, process the sequence from its end, and return the outputs in that order.
        stateful: If True, the last states of one batch are the initial states of the next.
        unroll: If True, unroll the loop. This requires a known sequence length.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, length, channels * components)`.

    Output shape: `(batch, units * components)`, or with `return_sequences` `(batch, length, units * components)`.

    >>> tuple(GRU(3, return_sequences=True, algebra="complex")(np.ones((4, 10, 2))).shape)
    (4, 10, 6)
    """

    def __init__(
        self,
        units: int,
        activation: ActivationLike = "modtanh",
        recurrent_activation: Any = "sigmoid",
        *,
        algebra: AlgebraLike,
        real_input: bool = False,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        activity_regularizer: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs = remove_unsupported_arguments(kwargs, {"reset_after": [True]})
        cell = GRUCell(
            units=units,
            activation=activation,
            recurrent_activation=recurrent_activation,
            algebra=algebra,
            real_input=real_input,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            recurrent_initializer=recurrent_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            recurrent_regularizer=recurrent_regularizer,
            bias_regularizer=bias_regularizer,
            kernel_constraint=kernel_constraint,
            recurrent_constraint=recurrent_constraint,
            bias_constraint=bias_constraint,
            dtype=kwargs.get("dtype"),
            trainable=kwargs.get("trainable", True),
            name="cell",
        )
        super().__init__(
            cell,
            activity_regularizer=activity_regularizer,
            dropout=dropout,
            recurrent_dropout=recurrent_dropout,
            seed=seed,
            return_sequences=return_sequences,
            return_state=return_state,
            go_backwards=go_backwards,
            stateful=stateful,
            unroll=unroll,
            **kwargs,
        )


@register
class LSTM(BaseRecurrent):
    """Long short-term memory with real gates. In the real algebra, it equals Keras's LSTM.

    `kernel` has shape `(channels, 4 * units, components)` and `recurrent_kernel` `(units, 4 * units, components)`.
    Their column blocks are the input gate, the forget gate, the candidate and the output gate.

    Args:
        units: Integer, the number of channels of the output and of each state.
        activation: A name in `scnn.activations.NAMED`, an object from `scnn.activations`, or a function of a packed
            tensor. None applies no activation.
        recurrent_activation: Keras activation of the gates, applied to the real part of their pre-activation.
        algebra: `"real"`, `"complex"`, `"split"`, `"dual"`, `"quaternion"` or a `scnn.Algebra`.
        real_input: If True, the input is real. Equivalent to a preceding `Lift`, but faster.
        use_bias: If True, add a learned bias to each output channel.
        kernel_initializer: `"glorot"` or `"he"`, both scaled to the algebra, or a Keras initializer.
        recurrent_initializer: Keras initializer of the recurrent kernel.
        bias_initializer: Keras initializer of the bias.
        unit_forget_bias: If True, initialize the bias of the forget gate to 1.
        kernel_regularizer: Keras regularizer of the kernel. L1 sums moduli.
        recurrent_regularizer: Keras regularizer of the recurrent kernel. L1 sums moduli.
        bias_regularizer: Keras regularizer of the bias. L1 sums moduli.
        kernel_constraint: Keras constraint on the kernel. Norm constraints act on moduli.
        recurrent_constraint: Keras constraint on the recurrent kernel. Norm constraints act on moduli.
        bias_constraint: Keras constraint on the bias. Norm constraints act on moduli.
        activity_regularizer: Keras regularizer of the output. L1 sums moduli.
        dropout: The fraction of the input channels to drop in training. All time steps share one dropout mask.
        recurrent_dropout: The fraction of the previous output's channels to drop in training.
        seed: Integer, the random seed.
        return_sequences: If True, return the output of every time step instead of the last.
        return_state: If True, also return the last states.
        go_backwards: If True, process the sequence from its end, and return the outputs in that order.
        stateful: If True, the last states of one batch are the initial states of the next.
        unroll: If True, unroll the loop. This requires a known sequence length.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, length, channels * components)`.

    Output shape: `(batch, units * components)`, or with `return_sequences` `(batch, length, units * components)`.

    >>> layer = LSTM(3, return_state=True, algebra="complex")
    >>> output, hidden_state, cell_state = layer(np.ones((4, 10, 1), "complex64"))
    >>> tuple(cell_state.shape)
    (4, 6)
    """

    def __init__(
        self,
        units: int,
        activation: ActivationLike = "modtanh",
        recurrent_activation: Any = "sigmoid",
        *,
        algebra: AlgebraLike,
        real_input: bool = False,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        activity_regularizer: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        **kwargs: Any,
    ) -> None:
        cell = LSTMCell(
            units=units,
            activation=activation,
            recurrent_activation=recurrent_activation,
            algebra=algebra,
            real_input=real_input,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            recurrent_initializer=recurrent_initializer,
            bias_initializer=bias_initializer,
            unit_forget_bias=unit_forget_bias,
            kernel_regularizer=kernel_regularizer,
            recurrent_regularizer=recurrent_regularizer,
            bias_regularizer=bias_regularizer,
            kernel_constraint=kernel_constraint,
            recurrent_constraint=recurrent_constraint,
            bias_constraint=bias_constraint,
            dtype=kwargs.get("dtype"),
            trainable=kwargs.get("trainable", True),
            name="cell",
        )
        super().__init__(
            cell,
            activity_regularizer=activity_regularizer,
            dropout=dropout,
            recurrent_dropout=recurrent_dropout,
            seed=seed,
            return_sequences=return_sequences,
            return_state=return_state,
            go_backwards=go_backwards,
            stateful=stateful,
            unroll=unroll,
            **kwargs,
        )


backend.enable_bidirectional_masking(BaseRecurrent)


@register
class Bidirectional(keras.layers.Bidirectional):
    """Runs a `GRU` or an `LSTM` in both directions.

    Unlike `keras.layers.Bidirectional`, it accepts complex inputs, and multiplies in the algebra.

    Args:
        layer: An scnn `GRU` or `LSTM`, which determines the algebra.
        merge_mode: `"concat"`, `"sum"`, `"ave"`, `"mul"` (forward times backward), or None to return both outputs.
        backward_layer: The layer for the backward direction. Defaults to a copy of `layer` with `go_backwards=True`.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, length, channels * components)`.

    Output shape: that of `layer`. With `merge_mode="concat"`, the last axis is twice as long.

    >>> layer = Bidirectional(GRU(3, return_sequences=True, algebra="complex"))
    >>> tuple(layer(np.ones((4, 10, 1), "complex64")).shape)
    (4, 10, 12)
    """

    packs_inputs = True

    def __init__(
        self,
        layer: BaseRecurrent,
        merge_mode: str | None = "concat",
        *,
        backward_layer: BaseRecurrent | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(layer, BaseRecurrent):
            raise ValueError(f"Expected `layer` to be an scnn GRU or LSTM. Received: layer={layer!r}")
        if backward_layer is not None and getattr(backward_layer, "algebra", None) != layer.algebra:
            raise ValueError(
                f"Expected `backward_layer` to be an scnn layer of the {layer.algebra.name} algebra. "
                f"Received: backward_layer={backward_layer!r}"
            )
        # For "mul", Keras concatenates the outputs, and `call` multiplies the two halves.
        super().__init__(
            layer, "concat" if merge_mode == "mul" else merge_mode, backward_layer=backward_layer, **kwargs
        )
        self.multiplies_outputs = merge_mode == "mul"
        if self.multiplies_outputs and self.backward_layer.units != layer.units:
            raise ValueError(
                f"Expected both directions to have {layer.units} units for merge_mode='mul'. "
                f"Received: backward_layer.units={self.backward_layer.units}"
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        guards.check_upstream_graph((args, kwargs), AlgebraLayer)
        args, kwargs = keras.tree.map_structure(self.forward_layer.pack_if_complex, (args, kwargs))
        return super().__call__(*args, **kwargs)

    def call(self, sequences: Tensor, initial_state: Any = None, mask: Any = None, training: bool | None = None) -> Any:
        outputs = super().call(sequences, initial_state=initial_state, mask=mask, training=training)
        if not self.multiplies_outputs:
            return outputs
        concatenated, *states = keras.tree.flatten(outputs)
        product = multiply(*ops.split(concatenated, 2, axis=-1), algebra=self.forward_layer.algebra)
        return (product, *states) if self.return_state else product

    def compute_output_shape(self, sequences_shape: Shape, initial_state_shape: Any = None) -> Any:
        shapes = super().compute_output_shape(sequences_shape, initial_state_shape)
        if not self.multiplies_outputs:
            return shapes
        forward_shapes = self.forward_layer.compute_output_shape(sequences_shape)
        return (forward_shapes[0], *shapes[1:]) if self.return_state else forward_shapes

    def compute_mask(self, sequences: Tensor, mask: Any) -> Any:
        """Return the masks of the leading outputs. The states, which follow them, have none."""
        mask = keras.tree.flatten(mask)[0] if self.return_sequences else None
        return mask if self.merge_mode else [mask, mask]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "merge_mode": "mul" if self.multiplies_outputs else self.merge_mode}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        algebra = config.pop("algebra", None)
        for key in ("layer", "backward_layer"):
            if config.get(key) is not None:
                config[key] = deserialize_wrapped_layer(config[key], algebra)
        return cls(**config)
