"""Recurrent cells, for `keras.layers.RNN` and for the recurrent layers of scnn."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from scnn import backend, initializers
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.layers.base import KernelLayer, Shape
from scnn.ops import recurrence
from scnn.utils.arguments import register, remove_unsupported_arguments, validate_positive_int


class BaseCell(KernelLayer):
    """Base class of the gated cells. A gate reads only the real part of its pre-activation."""

    spec: recurrence.CellSpec

    def __init__(
        self,
        *,
        units: int,
        recurrent_activation: Any,
        recurrent_initializer: Any,
        recurrent_regularizer: Any,
        recurrent_constraint: Any,
        **kwargs: Any,
    ) -> None:
        unsupported: dict[str, list[Any]] = {"dropout": [0.0], "recurrent_dropout": [0.0], "seed": [None]}
        super().__init__(**remove_unsupported_arguments(kwargs, unsupported))
        self.units = validate_positive_int(units, "units")
        self.recurrent_activation = keras.activations.get(recurrent_activation)
        self.recurrent_initializer = initializers.get(recurrent_initializer, self.algebra)
        self.recurrent_regularizer = keras.regularizers.get(recurrent_regularizer)
        self.recurrent_constraint = keras.constraints.get(recurrent_constraint)
        self.output_size = self.units * self.algebra.parts
        self.state_size = [self.output_size] * self.spec.state_count

    def build(self, input_shape: Shape) -> None:
        column_count = self.spec.block_count * self.units
        self.kernel = self.add_kernel((self.count_channels(input_shape), column_count))
        self.recurrent_kernel = self.add_algebra_weight(
            "recurrent_kernel",
            (self.units, column_count),
            self.recurrent_initializer,
            self.recurrent_regularizer,
            self.recurrent_constraint,
        )
        self.bias = self.add_bias((column_count,))
        self.build_activation(self.units)

    def prepare_step_arguments(self, inputs: Tensor) -> list[Tensor]:
        """Return the arguments of `compute_next_states` that do not depend on the state, from `input_projection` on."""
        self.check_channel_count(inputs, self.kernel.shape[0])
        to_real_matrix = partial(self.spec.build_real_kernel, algebra=self.algebra)
        kernel = to_real_matrix(backend.convert_to_tensor(self.kernel), real_input=self.real_input)
        input_projection = backend.matmul(ops.reshape(inputs, (-1, inputs.shape[-1])), kernel)
        recurrent_bias = ops.zeros(kernel.shape[-1:], kernel.dtype)
        if self.bias is not None:
            bias_rows = ops.reshape(backend.convert_to_tensor(self.bias), (-1, *self.bias.shape[-2:]))
            biases = ops.unstack(to_real_matrix(bias_rows, real_input=True))
            input_projection = backend.add_bias(input_projection, biases[0])
            if len(biases) > 1:
                recurrent_bias = biases[1]
        input_projection = ops.reshape(input_projection, (*ops.shape(inputs)[:-1], kernel.shape[-1]))
        recurrent_matrix = to_real_matrix(backend.convert_to_tensor(self.recurrent_kernel), real_input=False)
        activation_weights = map(backend.convert_to_tensor, self.activation_weights)
        return [input_projection, recurrent_matrix, recurrent_bias, *activation_weights]

    def compute_next_states(
        self,
        states: Sequence[Tensor],
        recurrent_inputs: Tensor,
        input_projection: Tensor,
        recurrent_matrix: Tensor,
        recurrent_bias: Tensor,
        *activation_weights: Tensor,
    ) -> list[Tensor]:
        """Advance `states` by one time step. `recurrent_inputs` is the previous output, after any dropout."""

        def apply_activation(x: Tensor) -> Tensor:
            return self.resolved_activation.function(x, *activation_weights, algebra=self.algebra)

        recurrent_projection = backend.matmul(recurrent_inputs, recurrent_matrix) + recurrent_bias
        return self.spec.update(
            self.spec.split_blocks(input_projection, self.algebra.parts),
            self.spec.split_blocks(recurrent_projection, self.algebra.parts),
            states,
            self.recurrent_activation,
            apply_activation,
        )

    def call(self, inputs: Tensor, states: Any) -> tuple[Tensor, list[Tensor]]:  # type: ignore[override]
        states = keras.tree.flatten(states)
        step_arguments = self.prepare_step_arguments(self.standardize_inputs(inputs))
        states = self.compute_next_states(states, states[0], *step_arguments)
        return states[0], states

    def compute_output_shape(self, inputs_shape: Shape, states_shape: Any = None) -> Any:
        shape = (inputs_shape[0], self.output_size)
        return shape, [shape] * self.spec.state_count

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "recurrent_activation": keras.activations.serialize(self.recurrent_activation),
            "recurrent_initializer": keras.initializers.serialize(self.recurrent_initializer),
            "recurrent_regularizer": keras.regularizers.serialize(self.recurrent_regularizer),
            "recurrent_constraint": keras.constraints.serialize(self.recurrent_constraint),
        }


@register
class GRUCell(BaseCell):
    """One time step of `GRU`, for use in `keras.layers.RNN`. It has no dropout.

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
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, channels * components)`, and a list with the state `(batch, units * components)`.

    Output shape: `(batch, units * components)`, and a list with the next state.

    >>> tuple(keras.layers.RNN(GRUCell(3, algebra="complex"))(np.ones((4, 10, 2))).shape)
    (4, 6)
    """

    spec = recurrence.GRU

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
        **kwargs: Any,
    ) -> None:
        super().__init__(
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
            **remove_unsupported_arguments(kwargs, {"reset_after": [True]}),
        )

    def add_bias(self, shape: Shape) -> keras.Variable | None:
        """As in Keras, the input projection and the recurrent projection each have a bias."""
        return super().add_bias((2, *shape))


@register
class LSTMCell(BaseCell):
    """One time step of `LSTM`, for use in `keras.layers.RNN`. It has no dropout.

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
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, channels * components)`, and a list with the hidden state and the cell state, each
    `(batch, units * components)`.

    Output shape: `(batch, units * components)`, and a list with the next states.

    >>> tuple(keras.layers.RNN(LSTMCell(3, algebra="split"))(np.ones((4, 10, 2))).shape)
    (4, 6)
    """

    spec = recurrence.LSTM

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
        **kwargs: Any,
    ) -> None:
        super().__init__(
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
            **kwargs,
        )
        self.unit_forget_bias = unit_forget_bias

    def adapt_initializer(self, weight_name: str, initializer: Any) -> Any:
        adapted_initializer = super().adapt_initializer(weight_name, initializer)
        if weight_name != "bias" or not self.unit_forget_bias:
            return adapted_initializer

        def initialize_bias(shape: Shape, dtype: str | None = None) -> Tensor:
            bias = adapted_initializer(shape, dtype)
            is_forget_gate = np.arange(shape[0]) // self.units == 1
            return ops.where(is_forget_gate[:, None], backend.make_constant(np.eye(1, self.algebra.parts), bias), bias)

        return initialize_bias

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "unit_forget_bias": self.unit_forget_bias}
