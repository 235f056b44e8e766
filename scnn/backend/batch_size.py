"""The batch size to plan for when a graph is traced with an unknown one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

_assumed_batch_size: ContextVar[int | None] = ContextVar("assumed_batch_size", default=None)


@contextmanager
def assume_batch_size(batch_size: int | None) -> Iterator[None]:
    """Optimize for `batch_size` every graph that this thread traces in this context with an unknown batch size.

    `model.fit`, `evaluate` and `predict` trace such a graph, and the fastest strategy for a convolution or a matrix
    product depends on the batch size. The graph stays correct for batches of any size. `None` removes the assumption.
    """
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"Expected `batch_size` to be positive or None. Received: {batch_size=}")
    token = _assumed_batch_size.set(batch_size)
    try:
        yield
    finally:
        _assumed_batch_size.reset(token)


def get_assumed_batch_size() -> int | None:
    """Return the argument of the innermost `assume_batch_size` context, or None outside one."""
    return _assumed_batch_size.get()


def scale_assumed_batch_size(factor: int) -> AbstractContextManager[None]:
    """Return a context for tensors whose first axis merges the batch with `factor` rows per example."""
    batch_size = get_assumed_batch_size()
    return assume_batch_size(batch_size * factor if batch_size and factor else None)
