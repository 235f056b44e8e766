"""Compiling XLA functions in background threads, while the graph that calls them is still being traced.

TensorFlow compiles an XLA function at its first call, and caches the result per device. Without this module, a model's
first step would wait for tracing, for graph optimization, and then for each compilation in turn.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

import tensorflow as tf

from scnn.backend.tensorflow import private

_MAX_THREAD_COUNT = 4

_executor = ThreadPoolExecutor(min(max((os.process_cpu_count() or 1) - 1, 1), _MAX_THREAD_COUNT), "scnn-compile")
_compilations: WeakKeyDictionary[Any, dict[tuple[tf.TensorSpec, ...], Future[None]]] = WeakKeyDictionary()
"""For each function, the compilation of each signature."""


def _run_on_zeros(function: Callable[..., Any], specs: Sequence[tf.TensorSpec]) -> None:
    function(*(tf.zeros(spec.shape, spec.dtype) for spec in specs))


def call_precompiled(function: Callable[..., Any], *arguments: Any, batch_size: int | None = None) -> Any:
    """Return `function(*arguments)` in the graph that is being traced, and start to compile that XLA function.

    Args:
        arguments: nested lists of tensors and None.
        batch_size: the expected size of each unknown first axis. If a size stays unknown, the first call compiles.
    """
    outputs = function(*arguments)
    leaves = tf.nest.flatten(arguments)
    traced_specs = [tf.TensorSpec(x.shape, x.dtype) for x in leaves if x is not None]
    specs = tuple(
        tf.TensorSpec([batch_size, *spec.shape[1:]], spec.dtype) if spec.shape[:1].as_list() == [None] else spec
        for spec in traced_specs
    )
    compilations = _compilations.setdefault(function, {})
    if specs in compilations or private.is_tracing_for_xla() or not all(s.shape.is_fully_defined() for s in specs):
        return outputs

    def call_function(*tensors: Any) -> Any:
        remaining_tensors = iter(tensors)
        values = [None if x is None else next(remaining_tensors) for x in leaves]
        return function(*tf.nest.pack_sequence_as(arguments, values))

    # The cache tells an eager call from a call in a graph, so the thread must run a graph too. An error in the thread
    # stays in its future, and is raised when the model makes the same call.
    caller = tf.function(call_function, autograph=False).get_concrete_function(*traced_specs)
    compilations[specs] = _executor.submit(_run_on_zeros, caller, specs)
    return outputs
