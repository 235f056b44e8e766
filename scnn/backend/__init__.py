"""One interface over TensorFlow, JAX and torch. Only this package imports a framework or uses a private API.

The implementation is selected once, at import: `tensorflow/`, `jax.py` or `torch.py`. Each defines every name that is
assigned below, and `tensorflow/` documents them. Callers, the implementations included, write `backend.name(...)`, so
that a test can replace a function by patching this module.
"""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import keras

from scnn.backend.batch_size import assume_batch_size, get_assumed_batch_size, scale_assumed_batch_size
from scnn.backend.common import (
    CpuProfile,
    GradientRule,
    Tensor,
    as_pairs,
    get_dtype,
    get_rfft_multiplicities,
    get_static_shape,
    has_avx512,
    is_out_of_memory_error,
    make_constant,
    promote_to_float32,
    should_optimize_for_cpu,
    validate_dtype,
)
from scnn.backend.keras_private import (
    JointUpdateOptimizer,
    LowerIsBetter,
    copy_mask,
    enable_bidirectional_masking,
    get_adam_state,
    get_mask,
    get_variable_index,
)

BACKEND: str = keras.backend.backend()
"""The name of the active backend, for display and for records."""

if TYPE_CHECKING or BACKEND == "tensorflow":
    from scnn.backend import tensorflow as _implementation
elif BACKEND == "jax":
    from scnn.backend import jax as _implementation
elif BACKEND == "torch":
    from scnn.backend import torch as _implementation
else:
    raise ImportError(f"Expected KERAS_BACKEND to be 'tensorflow', 'jax' or 'torch'. Received: {BACKEND!r}")

# Devices
list_accelerators: Callable[[], tuple[str, ...]] = cache(_implementation.list_accelerators)
CPU_PROFILE: CpuProfile = _implementation.CPU_PROFILE
uses_onednn = _implementation.uses_onednn
enable_determinism = _implementation.enable_determinism
get_replica_count = _implementation.get_replica_count
sum_over_replicas = _implementation.sum_over_replicas
create_input_pipeline = _implementation.create_input_pipeline

# Tensors
convert_to_tensor = _implementation.convert_to_tensor
as_complex = _implementation.as_complex
matmul = _implementation.matmul
add_bias = _implementation.add_bias
select_indices = _implementation.select_indices
split_components = _implementation.split_components
interleave = _implementation.interleave
replace_invalid_divisors = _implementation.replace_invalid_divisors
select_by_key = _implementation.select_by_key
stop_gradient_where_negative = _implementation.stop_gradient_where_negative
replace_zeros = _implementation.replace_zeros
roll_components = _implementation.roll_components
zero_where_negative = _implementation.zero_where_negative
scan = _implementation.scan
SUPPORTS_STATEFUL_LOOPS = _implementation.SUPPORTS_STATEFUL_LOOPS

# Real convolutions and Fourier transforms
conv = _implementation.conv
conv_transpose = _implementation.conv_transpose
get_max_kernel_width = _implementation.get_max_kernel_width
call_with_padded_batch = _implementation.call_with_padded_batch
fft = _implementation.fft
rfft = _implementation.rfft
inverse_rfft = _implementation.inverse_rfft

# Differentiation
vjp = _implementation.vjp
compute_conditional_vjp = _implementation.compute_conditional_vjp
supports_custom_gradient = _implementation.supports_custom_gradient
custom_gradient = _implementation.custom_gradient
call_with_gradient = _implementation.call_with_gradient
apply_forward_mask = _implementation.apply_forward_mask
call_with_recomputation = _implementation.call_with_recomputation

# Compilation of parts of a graph. The last two require `can_fuse`.
COMPILES_RULES = _implementation.COMPILES_RULES
materialize = _implementation.materialize
compile_matmuls = _implementation.compile_matmuls
call_compiled = _implementation.call_compiled
can_fuse = _implementation.can_fuse
call_fused = _implementation.call_fused
scan_fused = _implementation.scan_fused

# Export. The last three require `SUPPORTS_EXPORT`.
SUPPORTS_EXPORT = _implementation.SUPPORTS_EXPORT
is_exporting = _implementation.is_exporting
load_saved_model = _implementation.load_saved_model
load_litert_model = _implementation.load_litert_model
use_float32_matmul = _implementation.use_float32_matmul

__all__ = [
    "BACKEND",
    "COMPILES_RULES",
    "CPU_PROFILE",
    "SUPPORTS_EXPORT",
    "SUPPORTS_STATEFUL_LOOPS",
    "CpuProfile",
    "GradientRule",
    "JointUpdateOptimizer",
    "LowerIsBetter",
    "Tensor",
    "add_bias",
    "apply_forward_mask",
    "as_complex",
    "as_pairs",
    "assume_batch_size",
    "call_compiled",
    "call_fused",
    "call_with_gradient",
    "call_with_padded_batch",
    "call_with_recomputation",
    "can_fuse",
    "compile_matmuls",
    "compute_conditional_vjp",
    "conv",
    "conv_transpose",
    "convert_to_tensor",
    "copy_mask",
    "create_input_pipeline",
    "custom_gradient",
    "enable_bidirectional_masking",
    "enable_determinism",
    "fft",
    "get_adam_state",
    "get_assumed_batch_size",
    "get_dtype",
    "get_mask",
    "get_max_kernel_width",
    "get_replica_count",
    "get_rfft_multiplicities",
    "get_static_shape",
    "get_variable_index",
    "has_avx512",
    "interleave",
    "inverse_rfft",
    "is_exporting",
    "is_out_of_memory_error",
    "list_accelerators",
    "load_litert_model",
    "load_saved_model",
    "make_constant",
    "materialize",
    "matmul",
    "promote_to_float32",
    "replace_invalid_divisors",
    "replace_zeros",
    "rfft",
    "roll_components",
    "scale_assumed_batch_size",
    "scan",
    "scan_fused",
    "select_by_key",
    "select_indices",
    "should_optimize_for_cpu",
    "split_components",
    "stop_gradient_where_negative",
    "sum_over_replicas",
    "supports_custom_gradient",
    "use_float32_matmul",
    "uses_onednn",
    "validate_dtype",
    "vjp",
    "zero_where_negative",
]
