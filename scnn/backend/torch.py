"""The backend interface on torch."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from keras import ops

from scnn.backend import common, generic
from scnn.backend.common import CpuProfile, GradientRule, Tensor, as_pairs, scan_unrolled, unstack_pairs
from scnn.backend.generic import *  # noqa: F403
from scnn.backend.keras_private import get_torch_device

CPU_PROFILE = CpuProfile(factored_slowdown=1.2, fourier_slowdown=2.7, winograd_slowdown=1.5, max_strips_rank=0)
COMPILES_RULES = False

_is_recording_backward = ContextVar("is_recording_backward", default=False)


def list_accelerators() -> tuple[str, ...]:
    device_type = get_torch_device().partition(":")[0]
    if device_type == "cuda":
        return tuple(torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count()))
    return () if device_type == "cpu" else (device_type,)


def uses_onednn() -> bool:
    return True


def is_exporting() -> bool:
    return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())


def as_complex(pairs: Tensor) -> Tensor:
    return torch.complex(*unstack_pairs(pairs))


def _is_transformed() -> bool:
    """Return True inside `torch.func`, forward-mode differentiation, `torch.compile` or an export."""
    if is_exporting() or torch.compiler.is_compiling():
        return True
    return bool(torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0)


def _can_use_fast_kernels(*tensors: Tensor) -> bool:
    """Return True if the alternatives below apply. On a CPU, `where`, `flip` and `stack` are 5 to 20 times slower."""
    dtypes = {x.dtype if torch.is_tensor(x) and x.is_cpu else None for x in tensors}
    return dtypes in ({torch.float32}, {torch.float64}) and not _is_transformed()


class _SplitPairs(torch.autograd.Function):
    """Splits a packed tensor into two components. The built-in gradient would use `stack`."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        return x[..., ::2].clone(), x[..., 1::2].clone()

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Tensor:
        return interleave(upstream)


def split_components(x: Tensor, component_count: int) -> list[Tensor]:
    if component_count == 2 and _can_use_fast_kernels(x) and x.shape[-1] % 2 == 0:
        return list(_SplitPairs.apply(x))
    return common.split_components(x, component_count)


def interleave(components: Sequence[Tensor]) -> Tensor:
    if len(components) == 2 and _can_use_fast_kernels(*components):
        return torch.view_as_real(torch.complex(*components)).flatten(-2)
    return common.interleave(components)


def roll_components(x: Tensor, component_count: int, shift: int) -> Tensor:
    if component_count == 2 and _can_use_fast_kernels(x):
        return interleave([x[..., 1::2], x[..., ::2]])
    return common.roll_components(x, component_count, shift)


def replace_zeros(x: Tensor) -> Tensor:
    return torch.threshold(x, 0.0, 1.0) if _can_use_fast_kernels(x) else common.replace_zeros(x)


def replace_invalid_divisors(x: Tensor) -> Tensor:
    return (
        torch.threshold(torch.nan_to_num(x, 1.0, 1.0), 0.0, 1.0)
        if _can_use_fast_kernels(x)
        else common.replace_invalid_divisors(x)
    )


def zero_where_negative(key: Tensor, x: Tensor) -> Tensor:
    if _can_use_fast_kernels(key, x):  # The gradient of ReLU is a vectorized selection.
        return torch.ops.aten.threshold_backward(x, key.detach(), -torch.finfo(x.dtype).tiny)
    return common.zero_where_negative(key, x)


def stop_gradient_where_negative(key: Tensor, x: Tensor) -> Tensor:
    return common.stop_gradient_where_negative(key, x) if x.requires_grad or _is_transformed() else x


def select_by_key(key: Tensor, x: Tensor, other_key: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    if not _can_use_fast_kernels(key, x, other_key, other):
        return common.select_by_key(key, x, other_key, other)
    # A NaN ranks above inf, which becomes the largest finite number.
    excess = other_key.detach().nan_to_num(math.inf).sub_(key.detach().nan_to_num(math.inf)).nan_to_num_(0.0).sign_()
    select_above = torch.ops.aten.threshold_backward
    return torch.maximum(key, other_key), select_above(other, excess, 0.5) + select_above(x, -excess, -0.5)


def materialize(x: Tensor) -> Tensor:
    return x


def call_compiled(
    function: Callable[..., Tensor],
    tensors: Sequence[Tensor],
    options: Mapping[str, Hashable],
    reference: Callable[..., Tensor],
) -> Tensor:
    return (reference if torch.is_grad_enabled() else partial(function, **options))(*tensors)


def select_indices(mask: Tensor) -> Tensor:
    return ops.nonzero(mask)[0]


def scan(step: Callable[..., list[Tensor]], states: list[Tensor], inputs: list[Tensor], unroll: bool) -> list[Tensor]:
    return scan_unrolled(step, states, inputs)


def fft(pairs: Tensor, axes: Sequence[int], inverse: bool) -> Tensor:
    transform = torch.fft.ifftn if inverse else torch.fft.fftn
    return as_pairs(transform(as_complex(pairs), dim=tuple(axes), norm="ortho"))


def rfft(x: Tensor, length: int) -> Tensor:
    return as_pairs(torch.fft.rfft(x, length))


def inverse_rfft(pairs: Tensor, length: int) -> Tensor:
    return torch.fft.irfft(as_complex(pairs), length)


def vjp(function: Callable[..., Any], *arguments: Any, once: bool = False) -> tuple[Any, Callable[..., Any]]:
    outputs, vjp_function, *_ = torch.func.vjp(function, *arguments)
    return outputs, vjp_function


def compute_conditional_vjp(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Callable[..., Any]]:
    return vjp(function, *arguments)


def supports_custom_gradient(*tensors: Tensor) -> bool:
    """Return False also for meta tensors, which have no values to branch on."""
    return not (_is_transformed() or _is_recording_backward.get() or any(x.is_meta for x in tensors))


class _CustomGradientFunction(torch.autograd.Function):
    """Unlike `keras.ops.custom_gradient`, it tells the gradient function if a second derivative follows."""

    @staticmethod
    def forward(context: Any, function: Callable[..., Any], *tensors: Tensor) -> Tensor:
        y, context.compute_gradients = function(*tensors)
        return y.detach()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        token = _is_recording_backward.set(torch.is_grad_enabled())
        try:
            return None, *context.compute_gradients(upstream)
        finally:
            _is_recording_backward.reset(token)


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Tensor]:
    return partial(_CustomGradientFunction.apply, function)


class _RuleFunction(torch.autograd.Function):
    """Applies a `GradientRule`. Its outputs are the rule's output, followed by the residuals."""

    @staticmethod
    def forward(context: Any, rule: GradientRule, options: Mapping[str, Hashable], *tensors: Tensor) -> Any:
        y, residuals = rule.forward(*tensors, **options)
        context.rule, context.options, context.input_count = rule, options, len(tensors)
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*residuals)
        context.save_for_backward(*tensors, *residuals)
        return y, *residuals

    @staticmethod
    def backward(context: Any, upstream: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        if upstream is None:
            return (None,) * (2 + context.input_count)
        saved = context.saved_tensors
        tensors, residuals = saved[: context.input_count], saved[context.input_count :]
        if torch.is_grad_enabled():  # A second derivative follows, which needs the graph of the residuals.
            _, residuals = context.rule.forward(*tensors, **context.options)
        return None, None, *context.rule.backward(upstream, residuals, *tensors, **context.options)


def call_with_gradient(
    rule: GradientRule, tensors: Sequence[Tensor | None], options: Mapping[str, Hashable], fuse: bool
) -> tuple[Tensor, list[Tensor]]:
    if _is_transformed() or not torch.is_grad_enabled():
        return rule.forward(*tensors, **options)
    y, *residuals = _RuleFunction.apply(rule, options, *tensors)
    return y, residuals


def apply_forward_mask(x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[no-redef]
    return x if _can_use_fast_kernels(x) and bool(mask.all()) else generic.apply_forward_mask(x, mask)


def call_with_recomputation(
    function: Callable[..., Tensor], x: Tensor, kernel: Tensor, chunk_size: int | None
) -> Tensor:
    """Call `function` directly, because recomputation needs a custom gradient."""
    return function(x, kernel)
