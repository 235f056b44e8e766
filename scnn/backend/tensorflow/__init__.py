"""The backend interface on TensorFlow."""

from scnn.backend.common import (
    interleave,
    replace_invalid_divisors,
    replace_zeros,
    roll_components,
    select_by_key,
    split_components,
    stop_gradient_where_negative,
    zero_where_negative,
)
from scnn.backend.tensorflow.autodiff import (
    apply_forward_mask,
    compute_conditional_vjp,
    custom_gradient,
    supports_custom_gradient,
    vjp,
)
from scnn.backend.tensorflow.convolution import call_with_padded_batch, conv, conv_transpose, get_max_kernel_width
from scnn.backend.tensorflow.devices import (
    CPU_PROFILE,
    enable_determinism,
    get_replica_count,
    list_accelerators,
    sum_over_replicas,
)
from scnn.backend.tensorflow.export import SUPPORTS_EXPORT, load_litert_model, load_saved_model, use_float32_matmul
from scnn.backend.tensorflow.fourier import fft, inverse_rfft, rfft
from scnn.backend.tensorflow.fusion import (
    COMPILES_RULES,
    call_compiled,
    call_fused,
    call_with_gradient,
    can_fuse,
    compile_matmuls,
    materialize,
)
from scnn.backend.tensorflow.loops import SUPPORTS_STATEFUL_LOOPS, scan, scan_fused
from scnn.backend.tensorflow.pipelines import create_input_pipeline
from scnn.backend.tensorflow.private import is_exporting, uses_onednn
from scnn.backend.tensorflow.recomputation import call_with_recomputation
from scnn.backend.tensorflow.tensors import add_bias, as_complex, convert_to_tensor, matmul, select_indices

__all__ = [
    "COMPILES_RULES",
    "CPU_PROFILE",
    "SUPPORTS_EXPORT",
    "SUPPORTS_STATEFUL_LOOPS",
    "add_bias",
    "apply_forward_mask",
    "as_complex",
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
    "create_input_pipeline",
    "custom_gradient",
    "enable_determinism",
    "fft",
    "get_max_kernel_width",
    "get_replica_count",
    "interleave",
    "inverse_rfft",
    "is_exporting",
    "list_accelerators",
    "load_litert_model",
    "load_saved_model",
    "materialize",
    "matmul",
    "replace_invalid_divisors",
    "replace_zeros",
    "rfft",
    "roll_components",
    "scan",
    "scan_fused",
    "select_by_key",
    "select_indices",
    "split_components",
    "stop_gradient_where_negative",
    "sum_over_replicas",
    "supports_custom_gradient",
    "use_float32_matmul",
    "uses_onednn",
    "vjp",
    "zero_where_negative",
]
