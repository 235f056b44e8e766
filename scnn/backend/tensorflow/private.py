"""Every use of TensorFlow's private API or of the call stack, each because no public API does the job.

`tests/test_private.py` tests each of them.
"""

import sys
import traceback
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakKeyDictionary

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.eager import record
from tensorflow.python.eager.forwardprop_util import pack_tangents
from tensorflow.python.ops import gradients_util
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

_EXPORT_MODULES = ("keras.src.export.", "tensorflow.lite.", "tensorflow.python.saved_model.", "tf2onnx.")
_VECTORIZATION_MODULES = ("tensorflow.python.ops.parallel_for.",)
_VECTORIZATION_SCOPE = "loop_body"

_call_stack_cache: WeakKeyDictionary[tf.Graph, dict[tuple[str, ...], bool]] = WeakKeyDictionary()
"""For each graph, the results of `_is_traced_from`."""


def uses_onednn() -> bool:
    """Return True if convolutions and batched matrix products run on oneDNN. TensorFlow only logs that choice."""
    return bool(IsMklEnabled())


def is_tracing_for_xla() -> bool:
    """Return True if the graph that is being traced will be compiled with XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def apply_optimization_barrier(x: Any) -> Any:
    """Return `x`, through an operation that XLA does not fuse with its neighbors. It runs only under XLA."""
    return tf.ensure_shape(xla.optimization_barrier(x)[0], x.shape)


def has_higher_order_tape(tensors: Sequence[Any]) -> bool:
    """Return True if a persistent tape or several tapes watch `tensors`, so that a second derivative may follow."""
    gradient_type = gradients_util.PossibleTapeGradientTypes(tensors)
    return bool(gradient_type == gradients_util.POSSIBLE_GRADIENT_TYPES_HIGHER_ORDER)


def stop_recording() -> AbstractContextManager[None]:
    """Return a context that hides operations from every tape. Unlike `tf.stop_gradient`, `tf.gradients` ignores it."""
    return record.stop_recording()


def has_tangents(tensors: Sequence[Any]) -> bool:
    """Return True if a `tf.autodiff.ForwardAccumulator` watches any of `tensors`."""
    return bool(pack_tangents(list(tensors)).tangents)


def is_vectorizing() -> bool:
    """Return True if `tf.vectorized_map` or `tape.jacobian` is tracing this call.

    Inside a `tf.function`, they trace into the caller's graph, and only a name scope marks their part of it.
    """
    is_in_scope = _VECTORIZATION_SCOPE in tf.get_current_name_scope()
    return _is_traced_from(_VECTORIZATION_MODULES, scope=_VECTORIZATION_SCOPE if is_in_scope else "")


def is_exporting() -> bool:
    """Return True if an exporter is tracing this call.

    An exporter traces an ordinary `tf.function`, and the ONNX and LiteRT converters reject the XLA functions and the
    value-dependent shapes of an optimized graph.
    """
    return _is_traced_from(_EXPORT_MODULES)


def _is_traced_from(module_prefixes: tuple[str, ...], scope: str = "") -> bool:
    """Return True if a graph is being traced and the call stack has a frame from one of `module_prefixes`.

    The stack is inspected once for each graph and `scope`, and never in eager execution.
    """
    if tf.executing_eagerly():
        return False
    results = _call_stack_cache.setdefault(tf.compat.v1.get_default_graph(), {})
    key = (scope, *module_prefixes)
    if key not in results:
        module_names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        results[key] = any(name.startswith(module_prefixes) for name in module_names)
    return results[key]
