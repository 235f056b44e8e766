"""The loop over time of a recurrent layer."""

from collections.abc import Callable

from scnn import backend
from scnn.backend import Tensor
from scnn.ops.formulas import should_fuse

type Tensors = list[Tensor]
type Step = Callable[[Tensors, Tensors, Tensors], Tensors]
"""A function from the states, the inputs of one time step and the constants to the next states."""


def _estimate_sequence_shape(sequence: Tensor) -> tuple[int | None, ...]:
    """Return the static shape of a time-major `sequence`, with the assumed batch size in place of an unknown one."""
    length, batch_size, *feature_shape = backend.get_static_shape(sequence)
    if batch_size is None and length is not None:
        batch_size = backend.get_assumed_batch_size()
    return length, batch_size, *feature_shape


def scan_states(step: Step, operands: list[Tensors], unroll: bool, pure: bool) -> Tensors:
    """Apply `step` at every time step, and return the history of each state, with time on the first axis.

    Args:
        operands: the initial states, the input sequences `(time, batch, ...)`, and the constants.
        unroll: whether to unroll the loop in a graph.
        pure: whether `step` uses only its arguments, so that it can be compiled.
    """
    initial_states, sequences, constants = operands
    shapes = [*map(backend.get_static_shape, initial_states + constants), *map(_estimate_sequence_shape, sequences)]
    if pure and should_fuse(initial_states + constants + sequences, shapes):
        return backend.scan_fused(step, operands, unroll)
    return backend.scan(lambda states, inputs: step(states, inputs, constants), initial_states, sequences, unroll)
