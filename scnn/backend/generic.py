"""The part of the interface that JAX and torch share: plain `keras.ops`, without TensorFlow's CPU workarounds."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import keras
from keras import ops

from scnn import backend
from scnn.backend.common import Tensor

SUPPORTS_EXPORT = False
SUPPORTS_STATEFUL_LOOPS = False


def enable_determinism() -> None:
    """Do nothing: only TensorFlow's kernels are switched."""


def get_replica_count() -> int:
    return 1


def sum_over_replicas(gradients: Sequence[Tensor]) -> list[Tensor]:
    return [convert_to_tensor(gradient) for gradient in gradients]


def create_input_pipeline(batches: keras.utils.PyDataset) -> Any:
    return batches


def convert_to_tensor(x: Any) -> Tensor:
    return ops.convert_to_tensor(x.value if isinstance(x, keras.Variable) else x)


def matmul(a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
    return ops.matmul(a, ops.swapaxes(b, -1, -2) if transpose_b else b)


def add_bias(x: Tensor, bias: Tensor) -> Tensor:
    return x + bias


def conv(x: Tensor, kernel: Tensor, strides: Sequence[int], padding: str, dilation_rate: Sequence[int]) -> Tensor:
    return ops.cast(ops.conv(x, kernel, strides, padding, "channels_last", dilation_rate), backend.get_dtype(x))


def conv_transpose(x: Tensor, kernel: Tensor, strides: Sequence[int], padding: str) -> Tensor:
    return ops.conv_transpose(x, ops.swapaxes(kernel, -1, -2), strides, padding, data_format="channels_last")


def get_max_kernel_width() -> float:
    return math.inf


def call_with_padded_batch(convolve: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return convolve(x)


def apply_forward_mask(x: Tensor, mask: Tensor) -> Tensor:
    return x - ops.stop_gradient(ops.where(mask > 0, ops.zeros_like(x), x))


def compile_matmuls(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return function


def can_fuse(tensors: Sequence[Tensor]) -> bool:
    return False


def _raise_unsupported(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(f"Expected the TensorFlow backend for this function. Received: {backend.BACKEND!r}")


call_fused = scan_fused = _raise_unsupported
load_saved_model = load_litert_model = use_float32_matmul = _raise_unsupported
