"""The update rules of gated recurrent cells. Gates are real, so they scale a state without rotating it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras import ops

from scnn.algebra import Algebra
from scnn.backend import Tensor
from scnn.ops import products
from scnn.ops.layout import fold, unfold

type Activation = Callable[[Tensor], Tensor]


def _apply_gate(gate: Tensor, x: Tensor) -> Tensor:
    """Multiply all components of each channel of the packed tensor `x` by the real `gate`."""
    return fold(gate[..., None] * unfold(x, x.shape[-1] // gate.shape[-1]))


def _update_gru(
    input_blocks: Sequence[Tensor],
    recurrent_blocks: Sequence[Tensor],
    states: Sequence[Tensor],
    gate_activation: Activation,
    activation: Activation,
) -> list[Tensor]:
    update_gate = gate_activation(input_blocks[0] + recurrent_blocks[0])
    reset_gate = gate_activation(input_blocks[1] + recurrent_blocks[1])
    retained_state = _apply_gate(update_gate, states[0])
    candidate_gate = 1 - update_gate
    candidate = activation(input_blocks[2] + _apply_gate(reset_gate, recurrent_blocks[2]))
    return [retained_state + _apply_gate(candidate_gate, candidate)]


def _update_lstm(
    input_blocks: Sequence[Tensor],
    recurrent_blocks: Sequence[Tensor],
    states: Sequence[Tensor],
    gate_activation: Activation,
    activation: Activation,
) -> list[Tensor]:
    input_logits, forget_logits, candidate, output_logits = (
        a + b for a, b in zip(input_blocks, recurrent_blocks, strict=True)
    )
    retained_state = _apply_gate(gate_activation(forget_logits), states[1])
    cell_state = retained_state + _apply_gate(gate_activation(input_logits), activation(candidate))
    return [_apply_gate(gate_activation(output_logits), activation(cell_state)), cell_state]


class CellSpec(NamedTuple):
    """The structure of a recurrent cell.

    Args:
        block_count: the number of blocks of `units` columns in a kernel, in Keras's order. The third is not a gate.
        state_count: the number of states.
        update: a function that returns the next states. It receives the blocks of the input product and of the
            recurrent product, the states, the gate activation and the activation.
    """

    block_count: int
    state_count: int
    update: Callable[..., list[Tensor]]

    def build_real_kernel(self, weight: Tensor, algebra: Algebra, real_input: bool) -> Tensor:
        """Return the block kernel of `weight`, with only the real columns of gates. A bias has `real_input=True`."""
        blocks = ops.split(products.build_block_kernel(weight, algebra, real_input), self.block_count, axis=-1)
        gates = [unfold(block, algebra.parts)[..., 0] for block in blocks]
        return ops.concatenate([*gates[:2], blocks[2], *gates[3:]], axis=-1)

    def split_blocks(self, product: Tensor, component_count: int) -> list[Tensor]:
        """Split a product with the real kernel into its blocks."""
        units = product.shape[-1] // (self.block_count - 1 + component_count)
        boundaries = [units, 2 * units, (2 + component_count) * units]
        return list(ops.split(product, boundaries[: self.block_count - 1], axis=-1))


GRU = CellSpec(block_count=3, state_count=1, update=_update_gru)
LSTM = CellSpec(block_count=4, state_count=2, update=_update_lstm)
