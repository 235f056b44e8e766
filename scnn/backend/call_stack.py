"""The Keras models and wrappers that are calling a layer, read from the Python call stack.

A layer receives its input after Keras has cast it, and has no reference to its wrapper or to the targets. No public
API exposes them. `tests/layers/test_guards.py` fails if Keras renames a method or a local variable that is read here.
"""

import sys
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import keras
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.backend.common.name_scope import current_path

_LAYER_METHODS = ("__call__", "stateless_call")
_STEP_METHODS = ("train_step", "test_step", "compute_loss_and_updates", "_symbolic_build")

_visited_paths: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()
"""For each call of an outermost layer or model, the paths of the layers in it that were already inspected."""


class LayerCall(NamedTuple):
    """A call of a layer or model that is in progress. `inputs` is its first argument, before any cast."""

    layer: keras.Layer
    inputs: Any
    training: bool


class ModelStep(NamedTuple):
    """A step of `fit` or `evaluate` that is in progress."""

    model: keras.Model
    targets: Any


def mark_parent_scope() -> bool:
    """Return True for the first caller inside each enclosing layer, per call of the outermost layer or model.

    The other sublayers of that enclosing layer have the same callers. Outside any layer, return False.
    """
    call_context = get_global_attribute("current_call_ctx")
    if call_context is None:
        return False
    paths, path = _visited_paths.setdefault(call_context, set()), current_path()
    is_first = path not in paths
    paths.add(path)
    return is_first


def iterate_enclosing_calls() -> Iterator[LayerCall | ModelStep]:
    """Yield the layer calls and the model steps that are in progress, innermost first."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        method = frame.f_code.co_name
        if method not in (*_LAYER_METHODS, *_STEP_METHODS):
            continue
        variables = frame.f_locals
        caller = variables.get("self")
        if method in _STEP_METHODS and isinstance(caller, keras.Model) and "y" in variables:
            yield ModelStep(caller, variables["y"])
        elif isinstance(caller, keras.Layer) and variables.get("args"):
            kwargs = variables.get("kwargs", {})
            yield LayerCall(caller, variables["args"][0], kwargs.get("training") is True)
