"""Compiling parts of a TensorFlow graph with XLA on a CPU.

XLA's convolutions are slower than oneDNN's, so a whole model is not compiled. But TensorFlow is slow to slice the
interleaved components of a tensor. So a formula's forward pass becomes one XLA function, and each of its gradients
becomes another, which recomputes the formula and differentiates it.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, NamedTuple

import tensorflow as tf
from keras import ops

from scnn import backend
from scnn.backend.common import GradientRule, Tensor, is_targeting_cpu
from scnn.backend.tensorflow import private
from scnn.backend.tensorflow.precompilation import call_precompiled

type _Options = tuple[tuple[str, Hashable], ...]

COMPILES_RULES = False
"""Whether `call_with_gradient` compiles a rule even without `fuse`."""

_is_fusion_disabled = ContextVar("is_fusion_disabled", default=False)


@contextmanager
def disable_fusion() -> Iterator[None]:
    """Make `can_fuse` return False. Inside an XLA function, a nested formula then joins the enclosing loop."""
    token = _is_fusion_disabled.set(True)
    try:
        yield
    finally:
        _is_fusion_disabled.reset(token)


def can_fuse(tensors: Sequence[Tensor]) -> bool:
    """Return True if operations on `tensors` can become an XLA function within the graph that is being traced."""
    if tf.executing_eagerly() or _is_fusion_disabled.get() or backend.list_accelerators():
        return False
    return not backend.is_exporting() and backend.supports_custom_gradient(*tensors)


def compile_function(function: Callable[..., Any], *static_arguments: Any) -> Callable[..., Any]:
    """Return `function` as one XLA function, with `static_arguments` bound to its first parameters."""

    def call_function(*tensors: Any) -> Any:
        with disable_fusion():
            return function(*static_arguments, *tensors)

    return tf.function(call_function, jit_compile=True, autograph=False)


@lru_cache(maxsize=1024)
def _compile_with_options(function: Callable[..., Any], options: _Options, shapes: Hashable) -> Callable[..., Any]:
    return compile_function(partial(function, **dict(options)))


def _bind_compiled(
    function: Callable[..., Any], tensors: Sequence[Tensor], options: Mapping[str, Hashable]
) -> Callable[..., Any]:
    """Return `function` as an XLA function with `options`, which all callers with the shapes of `tensors` share."""
    compiled = _compile_with_options(function, tuple(options.items()), tuple(map(backend.get_static_shape, tensors)))
    return partial(call_precompiled, compiled, batch_size=backend.get_assumed_batch_size())


def call_compiled(
    function: Callable[..., Tensor],
    tensors: Sequence[Tensor],
    options: Mapping[str, Hashable],
    reference: Callable[..., Tensor],
) -> Tensor:
    """Return `function(*tensors, **options)`, as one XLA function if `can_fuse`.

    Args:
        function: a module-level function, so that its compiled form is reused. It is never differentiated.
        reference: a function of `tensors` with the same value, which supplies the derivatives.
    """
    compiled = _bind_compiled(function, tensors, options) if can_fuse(tensors) else partial(function, **options)

    @tf.custom_gradient
    def run_forward(*tensors: Tensor) -> Any:
        with private.stop_recording():
            y = compiled(*tensors)
        return y, lambda upstream: backend.vjp(reference, *tensors)[1](upstream)

    return run_forward(*tensors)


def materialize(x: Tensor) -> Tensor:
    """Return `x`. On a CPU, XLA then stores it, instead of computing it again in each loop that reads it."""
    if private.is_tracing_for_xla() and is_targeting_cpu() and backend.supports_custom_gradient(x):
        return tf.grad_pass_through(private.apply_optimization_barrier)(x)
    return x


def compile_matmuls(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Compile a chain of small batched matrix products with XLA, if they would otherwise use Eigen's slow kernels."""
    return function if backend.uses_onednn() else tf.function(function, jit_compile=True, autograph=False)


class _FormulaCall(NamedTuple):
    """Everything but the tensors that determines a fused function."""

    formula: Callable[..., list[Tensor]]
    options: _Options
    component_counts: tuple[int, ...]
    output_dtype: str


def _slice_components(x: Tensor, component_count: int) -> list[Tensor]:
    """Split with strided slices. Unstacking leaves a last axis of size 1, along which XLA sums ten times slower."""
    return [x[..., index::component_count] for index in range(component_count)] if component_count > 1 else [x]


def _merge_last_axes(x: Tensor) -> Tensor:
    *leading_shape, channel_count, component_count = ops.shape(x)
    return ops.reshape(x, (*leading_shape, channel_count * component_count))


def _compute_formula_gradient(*operands: list[Tensor], call: _FormulaCall, operand_index: int) -> list[Tensor]:
    """A formula for the gradient of one operand of `call`. The last of `operands` is the gradient of the output."""

    def apply_formula(*arguments: list[Tensor]) -> list[Tensor]:
        # An output that is also an input, or that occurs twice, needs a tensor of its own to receive its gradient.
        return [tf.identity(component) for component in call.formula(*arguments, **dict(call.options))]

    *arguments, (upstream,) = operands
    outputs, vjp_function = backend.vjp(apply_formula, *arguments)
    return vjp_function(_slice_components(upstream, len(outputs)))[operand_index]


@lru_cache(maxsize=1024)
def _build_xla_function(call: _FormulaCall, shapes: Hashable) -> Callable[..., Tensor]:
    """Return a separate function for each value of `shapes`, because TensorFlow warns when one is retraced."""

    def run_formula(*tensors: Tensor) -> Tensor:
        dtype = "float64" if backend.get_dtype(tensors[0]) == "float64" else "float32"
        operands = [
            _slice_components(ops.cast(x, dtype), count)
            for x, count in zip(tensors, call.component_counts, strict=True)
        ]
        with disable_fusion():
            components = call.formula(*operands, **dict(call.options))
        components = [ops.cast(component, call.output_dtype) for component in components]
        if len(components) == 1:
            return components[0]
        if len(components) == 2 and call.output_dtype == "float32":
            return tf.complex(*components)  # It has the same memory layout, and XLA writes it faster than a stack.
        return _merge_last_axes(ops.stack(components, axis=-1))

    return tf.function(run_formula, jit_compile=True, autograph=False)


def _call_xla_function(
    call: _FormulaCall, tensors: Sequence[Tensor], fixed: tuple[int, ...], batch_size: int | None
) -> Tensor:
    """Run `call`. Each gradient is a separate function, so XLA fuses it into one loop and an unused one is pruned."""

    @tf.custom_gradient
    def run_forward(*tensors: Tensor) -> Any:
        def compute_gradient(index: int, upstream: Tensor) -> Tensor:
            gradient_call = _FormulaCall(
                formula=_compute_formula_gradient,
                options=(("call", call), ("operand_index", index)),
                component_counts=(*call.component_counts, 1),
                output_dtype=backend.get_dtype(tensors[index]),
            )
            return _call_xla_function(gradient_call, [*tensors, tf.convert_to_tensor(upstream)], fixed, batch_size)

        def run_backward(upstream: Tensor) -> list[Tensor | None]:
            return [None if index in fixed else compute_gradient(index, upstream) for index in range(len(tensors))]

        function = _build_xla_function(call, tuple(map(backend.get_static_shape, tensors)))
        y = call_precompiled(function, *map(tf.stop_gradient, tensors), batch_size=batch_size)
        if y.dtype.is_complex:
            y = _merge_last_axes(tf.bitcast(y, tf.float32))
        return y, run_backward

    return run_forward(*tensors)


def call_fused(
    formula: Callable[..., list[Tensor]],
    tensors: Sequence[Tensor],
    component_counts: tuple[int, ...],
    fixed: tuple[int, ...],
    options: Mapping[str, Hashable],
) -> Tensor:
    """Compute `scnn.ops.formulas.evaluate` in one XLA function. `fixed` indexes the tensors that get no gradient."""
    call = _FormulaCall(formula, tuple(options.items()), component_counts, backend.get_dtype(tensors[0]))
    return _call_xla_function(call, tensors, fixed, backend.get_assumed_batch_size())


def call_with_gradient(
    rule: GradientRule, tensors: Sequence[Tensor | None], options: Mapping[str, Hashable], fuse: bool
) -> tuple[Tensor, list[Tensor]]:
    """Return `rule.forward(*tensors, **options)`, with the gradient of `rule.backward` for its output.

    The residuals must not be differentiated.

    Args:
        fuse: whether each direction becomes one XLA function. It requires `can_fuse`.
    """
    inputs = [x for x in tensors if x is not None]
    # A higher-order tape would treat the residuals as constants.
    if backend.is_exporting() or not backend.supports_custom_gradient(*inputs) or private.has_higher_order_tape(inputs):
        return rule.forward(*tensors, **options)
    if fuse:
        forward, backward = (_bind_compiled(function, inputs, options) for function in rule)
    else:
        forward, backward = partial(rule.forward, **options), partial(rule.backward, **options)
    residuals: list[Tensor] = []

    @tf.custom_gradient
    def run_forward(*inputs: Tensor) -> Any:
        remaining_inputs = iter(inputs)
        arguments = [None if x is None else next(remaining_inputs) for x in tensors]

        def run_backward(upstream: Tensor) -> list[Tensor | None]:
            gradients = backward(tf.ensure_shape(tf.convert_to_tensor(upstream), y.shape), residuals, *arguments)
            return [gradient for x, gradient in zip(tensors, gradients, strict=True) if x is not None]

        with private.stop_recording():
            y, residuals[:] = forward(*arguments)
        return y, run_backward

    return run_forward(*inputs), residuals
