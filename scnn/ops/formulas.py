"""Evaluating formulas: functions that take and return the components of packed tensors.

Components are only sliced and selected, never multiplied by 0, so an inf or a NaN cannot reach another channel. On a
large tensor, the backend may fuse a formula into one compiled loop.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import add

from keras import ops

from scnn import backend
from scnn.backend import GradientRule, Tensor
from scnn.ops import costs

type Components = list[Tensor]
"""One real tensor `(..., C)` for each component of a packed tensor."""
type Formula = Callable[..., Components]

MIN_FUSED_SIZE = 2**13
"""The smallest number of real scalars for which a fused function is faster than slicing."""


def evaluate(
    formula: Formula, *operands: tuple[Tensor, int], fixed: tuple[int, ...] = (), **options: Hashable
) -> Tensor:
    """Compute `formula(*operands, **options)`, from packed tensors to a packed tensor of the first operand's dtype.

    Args:
        formula: a module-level function. It receives each operand as a list of components in at least float32, and
            returns a list of components of one shape. It may use any of `keras.ops`, but no variables.
        operands: pairs of a tensor and the number of components that are interleaved on its last axis.
        fixed: the indices of the operands that get no gradient. Tracing a gradient takes time even if it is unused.

    >>> def conjugate(z):
    ...     re, im = z
    ...     return [re, -im]
    >>> ops.convert_to_numpy(evaluate(conjugate, (np.float32([1, 2, 3, 4]), 2))).tolist()
    [1.0, -2.0, 3.0, -4.0]
    """
    tensors = [backend.convert_to_tensor(x) for x, _ in operands]
    tensors = [ops.stop_gradient(x) if index in fixed else x for index, x in enumerate(tensors)]
    component_counts = tuple(count for _, count in operands)
    if should_fuse(tensors):
        return backend.call_fused(formula, tensors, component_counts, fixed, options)
    output_dtype = backend.get_dtype(tensors[0])
    dtype = "float64" if output_dtype == "float64" else "float32"
    arguments = [
        backend.split_components(ops.cast(x, dtype), count) for x, count in zip(tensors, component_counts, strict=True)
    ]
    return ops.cast(backend.interleave(formula(*arguments, **options)), output_dtype)


def should_fuse(tensors: Sequence[Tensor], shapes: Sequence[tuple[int | None, ...]] | None = None) -> bool:
    """Return True if the backend can fuse operations on `tensors`, and they are large enough to benefit.

    A fused function is compiled once per shape, so only the first axis may have an unknown size.

    Args:
        shapes: the shapes to judge `tensors` by, instead of their static shapes.
    """
    if not backend.can_fuse(tensors):
        return False
    shapes = shapes or [backend.get_static_shape(x) for x in tensors]
    if any(None in shape[1:] for shape in shapes):
        return False
    batch_size = costs.estimate_batch_size(None, training=True)
    largest_size = max(math.prod(batch_size if size is None else size for size in shape) for shape in shapes)
    return largest_size >= MIN_FUSED_SIZE


def compiles_rules(tensors: Sequence[Tensor]) -> bool:
    """Return True if `apply_rule` compiles with XLA for `tensors`, instead of running one operation at a time."""
    return backend.COMPILES_RULES or should_fuse(tensors)


def can_compile() -> bool:
    """Return True if `backend.call_compiled` uses XLA, instead of running one operation at a time."""
    return backend.COMPILES_RULES or backend.can_fuse([])


def apply_rule(rule: GradientRule, *tensors: Tensor | None, **options: Hashable) -> tuple[Tensor, list[Tensor]]:
    """Return `rule.forward(*tensors, **options)`, with the rule's gradient. Each direction may become one function."""
    return backend.call_with_gradient(rule, tensors, options, should_fuse([x for x in tensors if x is not None]))


def sum_terms(terms: Sequence[Tensor]) -> Tensor:
    """Add `terms`, without the initial 0 of Python's `sum`."""
    return reduce(add, terms)


def combine_linearly(tensors: Sequence[Tensor], coefficients: Sequence[float]) -> Tensor:
    """Return the sum of `tensors` times `coefficients`. A coefficient of 0 omits its tensor, even if infinite."""
    terms = [
        x if coefficient == 1 else x * float(coefficient)
        for x, coefficient in zip(tensors, coefficients, strict=True)
        if coefficient
    ]
    return sum_terms(terms) if terms else ops.zeros_like(tensors[0])
