"""The backend interface on JAX."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any

import jax
from jax.interpreters import ad
from keras import ops

from scnn.backend import generic
from scnn.backend.common import (
    CpuProfile,
    GradientRule,
    Tensor,
    as_pairs,
    is_targeting_cpu,
    scan_unrolled,
    should_optimize_for_cpu,
    unstack_pairs,
)
from scnn.backend.common import interleave as interleave
from scnn.backend.common import replace_invalid_divisors as replace_invalid_divisors
from scnn.backend.common import replace_zeros as replace_zeros
from scnn.backend.common import roll_components as roll_components
from scnn.backend.common import select_by_key as select_by_key
from scnn.backend.common import split_components as split_components
from scnn.backend.common import stop_gradient_where_negative as stop_gradient_where_negative
from scnn.backend.common import zero_where_negative as zero_where_negative
from scnn.backend.generic import *  # noqa: F403
from scnn.backend.generic import convert_to_tensor

CPU_PROFILE = CpuProfile(max_strips_rank=1)
COMPILES_RULES = True

_is_in_conditional = ContextVar("is_in_conditional", default=False)


def list_accelerators() -> tuple[str, ...]:
    return tuple(device.device_kind for device in jax.devices() if device.platform != "cpu")


def uses_onednn() -> bool:
    return False


def is_exporting() -> bool:
    """Keras exports a JAX model by converting it inside a `tf.function`, where JAX code runs for no other reason."""
    tensorflow = sys.modules.get("tensorflow")
    return tensorflow is not None and bool(tensorflow.inside_function())


def as_complex(pairs: Tensor) -> Tensor:
    return jax.lax.complex(*unstack_pairs(pairs))


def materialize(x: Tensor) -> Tensor:
    return jax.lax.optimization_barrier(x) if is_targeting_cpu() else x


def _convolve_with_canonical_gradients(x: Tensor, kernel: Tensor, padding: str, dilation_rate: Sequence[int]) -> Tensor:
    """Convolve with stride 1, and write each gradient as a channels-last convolution of transposed copies.

    On a CPU, XLA rewrites the gradients so, except inside a conditional, where they then take 50 times longer.
    """
    ones, spatial_axes = (1,) * len(dilation_rate), tuple(range(len(dilation_rate)))
    extents = [(size - 1) * dilation for size, dilation in zip(kernel.shape, dilation_rate, strict=False)]
    pad_width = [(extent // 2, extent - extent // 2) if padding == "same" else (0, 0) for extent in extents]
    transposed_pad_width = [
        (extent - before, extent - after) for extent, (before, after) in zip(extents, pad_width, strict=True)
    ]
    labels = "DHW"[-len(ones) :]
    convolve = partial(jax.lax.conv_general_dilated, dimension_numbers=(f"N{labels}C", f"{labels}IO", f"N{labels}C"))

    def compute_gradients(x: Tensor, kernel: Tensor, upstream: Tensor) -> tuple[Tensor, Tensor]:
        flipped_kernel = materialize(jax.numpy.flip(kernel, spatial_axes).swapaxes(-1, -2))
        x_gradient = convolve(upstream, flipped_kernel, ones, transposed_pad_width, rhs_dilation=dilation_rate)
        factors = materialize(x.swapaxes(0, -1)), materialize(jax.numpy.moveaxis(upstream, 0, -2))
        return x_gradient, jax.numpy.moveaxis(materialize(convolve(*factors, dilation_rate, pad_width)), 0, -2)

    @custom_gradient
    def run_forward(x: Tensor, kernel: Tensor) -> Any:
        return convolve(x, kernel, ones, pad_width, rhs_dilation=dilation_rate), partial(compute_gradients, x, kernel)

    return run_forward(x, kernel)


def conv(x: Tensor, kernel: Tensor, strides: Sequence[int], padding: str, dilation_rate: Sequence[int]) -> Tensor:  # type: ignore[no-redef]
    if max(strides) == 1 and kernel.shape[-2] == x.shape[-1] and should_optimize_for_cpu(x):
        if max(kernel.shape[:-2]) == 1:  # With few channels, XLA's convolution is many times slower.
            return ops.matmul(x, ops.reshape(kernel, kernel.shape[-2:]))
        if _is_in_conditional.get():
            return _convolve_with_canonical_gradients(x, kernel, padding, dilation_rate)
    return generic.conv(x, kernel, strides, padding, dilation_rate)


def select_indices(mask: Tensor) -> Tensor:
    """Return every index, because JAX requires static sizes."""
    return ops.arange(mask.shape[0])


def scan(step: Callable[..., list[Tensor]], states: list[Tensor], inputs: list[Tensor], unroll: bool) -> list[Tensor]:
    if unroll:
        return scan_unrolled(step, states, inputs)

    def run_step(states: list[Tensor], step_inputs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        next_states = step(states, step_inputs)
        return next_states, next_states

    _, history = jax.lax.scan(run_step, states, inputs)
    return list(history)


def fft(pairs: Tensor, axes: Sequence[int], inverse: bool) -> Tensor:
    transform = jax.numpy.fft.ifftn if inverse else jax.numpy.fft.fftn
    return as_pairs(transform(as_complex(pairs), axes=tuple(axes), norm="ortho"))


def rfft(x: Tensor, length: int) -> Tensor:
    return as_pairs(jax.numpy.fft.rfft(x, length))


def inverse_rfft(pairs: Tensor, length: int) -> Tensor:
    return jax.numpy.fft.irfft(as_complex(pairs), length)


def vjp(function: Callable[..., Any], *arguments: Any, once: bool = False) -> tuple[Any, Callable[..., Any]]:
    return jax.vjp(function, *arguments)


def compute_conditional_vjp(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Callable[..., Any]]:
    token = _is_in_conditional.set(True)
    try:
        return vjp(function, *arguments)
    finally:
        _is_in_conditional.reset(token)


def supports_custom_gradient(*tensors: Tensor) -> bool:
    """Return False in forward-mode differentiation, unless a `jax.jit` in between hides it."""
    return not any(isinstance(x, ad.JVPTracer) for x in tensors)


def call_compiled(
    function: Callable[..., Tensor],
    tensors: Sequence[Tensor],
    options: Mapping[str, Hashable],
    reference: Callable[..., Tensor],
) -> Tensor:
    compiled = jax.custom_jvp(partial(jax.jit(function, static_argnames=tuple(options)), **options))
    compiled.defjvp(partial(jax.jvp, reference))
    return compiled(*tensors)


@lru_cache(maxsize=1024)
def _compile_rule(rule: GradientRule, options: tuple[tuple[str, Hashable], ...]) -> Callable[..., Any]:
    """The large tensors are materialized: XLA does not vectorize a rule that it has fused with its neighbors."""

    def run_forward(*tensors: Tensor) -> tuple[Tensor, list[Tensor]]:
        y, residuals = rule.forward(materialize(tensors[0]), *tensors[1:], **dict(options))
        return materialize(y), residuals

    def run_backward(upstream: Tensor, residuals: list[Tensor], x: Tensor, *tensors: Tensor) -> list[Tensor | None]:
        return rule.backward(materialize(upstream), residuals, materialize(x), *tensors, **dict(options))

    def compute_jvp(tensors: Sequence[Tensor], tangents: Sequence[Tensor]) -> Any:
        """Transpose `backward`. JAX transposes it back for reverse mode, and a custom VJP would bar forward mode."""
        y, residuals = run_forward(*tensors)
        indices: list[int] = []

        def compute_gradients(upstream: Tensor) -> list[Tensor]:
            gradients = run_backward(upstream, residuals, *tensors)
            indices[:] = [index for index, gradient in enumerate(gradients) if gradient is not None]
            return [gradients[index] for index in indices]

        transpose = jax.linear_transpose(compute_gradients, y)
        (tangent,) = transpose([tangents[index] for index in indices])
        return (y, residuals), (tangent, list(map(jax.numpy.zeros_like, residuals)))

    function = jax.custom_jvp(run_forward)
    function.defjvp(compute_jvp)
    return jax.jit(function)


def call_with_gradient(
    rule: GradientRule, tensors: Sequence[Tensor | None], options: Mapping[str, Hashable], fuse: bool
) -> tuple[Tensor, list[Tensor]]:
    return _compile_rule(rule, tuple(options.items()))(*tensors)


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Tensor]:
    return ops.custom_gradient(function)


def call_with_recomputation(
    function: Callable[..., Tensor], x: Tensor, kernel: Tensor, chunk_size: int | None
) -> Tensor:
    def compute_gradients(inputs: Sequence[Tensor], upstream: Tensor) -> tuple[Tensor, ...]:
        _, vjp_function = vjp(function, *inputs)
        return tuple(vjp_function(convert_to_tensor(upstream)))

    return ops.custom_gradient(lambda *inputs: (function(*inputs), partial(compute_gradients, inputs)))(x, kernel)
