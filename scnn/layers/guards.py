"""Errors for the cases in which Keras would silently compute a wrong result around an scnn layer."""

from collections.abc import Callable, Iterator
from typing import Any

import keras

from scnn.backend import call_stack, keras_graph
from scnn.ops.layout import is_complex

# These pass complex values on at run time, although Keras infers a real dtype for their outputs.
_COMPLEX_PRESERVING_LAYERS = (
    keras.layers.Add,
    keras.layers.Average,
    keras.layers.Concatenate,
    keras.layers.Cropping1D,
    keras.layers.Cropping2D,
    keras.layers.Cropping3D,
    keras.layers.GlobalAveragePooling1D,
    keras.layers.GlobalAveragePooling2D,
    keras.layers.GlobalAveragePooling3D,
    keras.layers.Masking,
    keras.layers.Multiply,
    keras.layers.Subtract,
    keras.layers.UpSampling1D,
    keras.layers.UpSampling3D,
    keras.layers.ZeroPadding1D,
    keras.layers.ZeroPadding2D,
    keras.layers.ZeroPadding3D,
)
# These keep the dtype of their input, both in the graph and at run time.
_DTYPE_PRESERVING_LAYERS = (keras.layers.Flatten, keras.layers.Identity, keras.layers.Permute, keras.layers.Reshape)
# These return real values, although Keras may infer a complex dtype for their outputs.
_REAL_VALUED_OPERATIONS = ("Abs", "Absolute", "Angle", "Imag", "Real")


def _count_complex(structure: Any) -> int:
    return sum(map(is_complex, keras.tree.flatten(structure)))


def _is_defined_by_keras(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("keras.")


def _get_declared_inputs(model: keras.Model) -> list[keras.KerasTensor]:
    """Return the inputs to whose dtypes `model` casts its data. A subclassed model, or one that packs, has none."""
    return [] if getattr(model, "packs_inputs", False) else list(getattr(model, "inputs", None) or [])


def check_upstream_graph(inputs: Any, boundary_type: type[keras.Layer]) -> None:
    """Raise if a built-in Keras layer turned a complex tensor into a real one on the way to the symbolic `inputs`.

    Operations such as `keras.ops.abs`, `Lambda` layers and custom layers are deliberate conversions, and pass.

    Args:
        inputs: The arguments of a layer call. Only symbolic tensors among them are checked.
        boundary_type: The search stops at layers of this type, which checked their own inputs.
    """
    # Each entry is a tensor, whether a complex value would be mishandled downstream, and the layer responsible.
    pending: list[tuple[Any, bool, keras.Layer | None]] = [
        (x, not is_complex(x), None) for x in keras.tree.flatten(inputs) if keras.backend.is_keras_tensor(x)
    ]
    visited = set()
    while pending:
        tensor, must_be_real, consumer = pending.pop()
        if (id(tensor), must_be_real) in visited:
            continue
        visited.add((id(tensor), must_be_real))
        if must_be_real and consumer is not None and _is_complex_at_run_time(tensor):
            raise ValueError(
                f"Expected a real or packed input for the Keras layer '{consumer.name}' ({type(consumer).__name__}), "
                "which treats complex values as real. Put scnn.layers.Pack before it. "
                f"Received: a tensor of shape {tensor.shape} and dtype {tensor.dtype}"
            )
        producer, arguments = keras_graph.get_producer(tensor)
        if producer is None or isinstance(producer, boundary_type):
            continue
        if isinstance(producer, keras.Model):
            pending += [(x, must_be_real and not is_complex(x), consumer) for x in getattr(producer, "outputs", [])]
        if isinstance(producer, _DTYPE_PRESERVING_LAYERS):
            pending += [(x, must_be_real, consumer) for x in arguments]
        elif isinstance(producer, _COMPLEX_PRESERVING_LAYERS):
            pending += [(x, must_be_real, consumer or producer) for x in arguments]
        else:
            pending += [(x, _requires_real_inputs(producer), producer) for x in arguments]


def _is_complex_at_run_time(tensor: keras.KerasTensor) -> bool:
    """Return whether `tensor` has a complex dtype that it did not merely inherit from an operation like `abs`."""
    pending, visited = [tensor], set()
    while pending:
        tensor = pending.pop()
        producer, sources = keras_graph.get_producer(tensor)
        if id(tensor) in visited or not is_complex(tensor) or type(producer).__name__ in _REAL_VALUED_OPERATIONS:
            continue
        visited.add(id(tensor))
        if isinstance(producer, keras.Model):
            sources = getattr(producer, "outputs", [])
        elif isinstance(producer, keras.Layer) and not isinstance(producer, _DTYPE_PRESERVING_LAYERS):
            sources = []
        if not _count_complex(sources):
            return True
        pending += sources
    return False


def _requires_real_inputs(operation: keras.Operation) -> bool:
    if isinstance(operation, keras.layers.TimeDistributed):
        is_scnn_layer = hasattr(operation.layer, "algebra")
        return is_scnn_layer or _requires_real_inputs(operation.layer)
    if isinstance(operation, keras.Model):
        declared_inputs = _get_declared_inputs(operation)
        return bool(declared_inputs) and not _count_complex(declared_inputs)
    if isinstance(operation, keras.layers.Lambda) or getattr(operation, "packs_inputs", False):
        return False
    return isinstance(operation, keras.Layer) and _is_defined_by_keras(type(operation).call)


def check_callers(layer: keras.Layer, component_count: int) -> None:
    """Raise if a model or wrapper that is calling `layer` would compute a wrong result.

    The call stack is read once per enclosing layer in each trace, or in each eager call of the outermost model.
    """
    if not call_stack.mark_parent_scope():
        return
    for call in call_stack.iterate_enclosing_calls():
        if isinstance(call, call_stack.ModelStep):
            _check_losses_and_metrics(call.model, call.targets)
            continue
        caller = call.layer
        if isinstance(caller, keras.Model):
            _check_model_inputs(caller, call.inputs)
        elif isinstance(caller, keras.layers.TimeDistributed) and isinstance(caller.layer, keras.Model):
            _check_model_inputs(caller.layer, call.inputs)
        elif isinstance(caller, keras.layers.SpectralNormalization) and call.training:
            raise ValueError(
                "keras.layers.SpectralNormalization treats the component axis of a kernel as its output axis. "
                f"Use scnn.layers.SpectralNormalization. Received: layer='{layer.name}'"
            )
        elif isinstance(caller, keras.layers.Bidirectional) and not getattr(caller, "packs_inputs", False):
            _check_keras_bidirectional(caller, component_count)


def _check_keras_bidirectional(wrapper: keras.layers.Bidirectional, component_count: int) -> None:
    if wrapper.merge_mode == "mul" and component_count > 1:
        raise ValueError(
            f"keras.layers.Bidirectional '{wrapper.name}' multiplies component by component, which is not the "
            "product of the algebra. Use scnn.layers.Bidirectional. Received: merge_mode='mul'"
        )


def _check_model_inputs(model: keras.Model, inputs: Any) -> None:
    declared_inputs = _get_declared_inputs(model)
    if declared_inputs and _count_complex(inputs) > _count_complex(declared_inputs):
        raise ValueError(
            f"Expected real or packed data for model '{model.name}': Keras drops the imaginary part at a real input. "
            'Start the model with keras.Input(shape, dtype="complex64"), pass real_input=False to a builder of '
            "scnn.models, or convert the data with scnn.layers.Pack or scnn.pack. Received: complex data"
        )
    if len(declared_inputs) == 1 and is_complex(declared_inputs[0]):
        # Keras has already cast packed data to complex, so only the size of the last axis identifies it.
        expected_shape = declared_inputs[0].shape
        shape = tuple(getattr(keras.tree.flatten(inputs)[0], "shape", ()))
        if expected_shape[-1] and shape[len(expected_shape) - 1 :] == (2 * expected_shape[-1],):
            raise ValueError(
                f"Expected complex data of shape {expected_shape} for model '{model.name}'. Convert packed data with "
                f"scnn.unpack. Received: shape={shape}"
            )


def _is_cast_to_real(loss: Any) -> bool:
    """Return whether Keras casts the arguments of `loss` to real. Only overriding `Loss.__call__` prevents that."""
    return not isinstance(loss, keras.losses.Loss) or type(loss).__call__ is keras.losses.Loss.__call__


def _is_keras_metric(metric: Any) -> bool:
    """Return whether `metric` is built into Keras, and therefore assumes real values."""
    if type(metric) is keras.metrics.MeanMetricWrapper:
        return _is_keras_metric(keras_graph.get_metric_function(metric))
    return isinstance(metric, str) or _is_defined_by_keras(metric)


def _iterate_complex_outputs(model: keras.Model, targets: Any) -> Iterator[tuple[int, str | None]]:
    """Yield the index and the name of each output that is complex or has complex targets."""
    names = list(getattr(model, "output_names", None) or [])
    for structure in (targets, getattr(model, "outputs", None)):
        if isinstance(structure, dict):
            for index, name in enumerate(sorted(structure)):
                if _count_complex(structure[name]):
                    yield (names.index(name) if name in names else index), name
        else:
            for index, value in enumerate(keras.tree.flatten(structure)):
                if is_complex(value):
                    yield index, (names[index] if index < len(names) else None)


def _find_for_complex_outputs(model: keras.Model, targets: Any, argument: Any, predicate: Callable[[Any], bool]) -> Any:
    """Return the first entry of a `compile` argument that applies to a complex output and satisfies `predicate`."""
    output_count = len(keras.tree.flatten(targets))
    for index, name in _iterate_complex_outputs(model, targets):
        entries = argument
        if isinstance(argument, dict):
            entries = argument.get(name) if name else list(argument.values())
        elif isinstance(argument, list | tuple) and output_count > 1:
            entries = argument[index : index + 1]
        for entry in keras.tree.flatten(entries):
            if entry is not None and predicate(entry):
                return entry
    return None


def _check_losses_and_metrics(model: keras.Model, targets: Any) -> None:
    if loss := _find_for_complex_outputs(model, targets, getattr(model, "loss", None), _is_cast_to_real):
        raise ValueError(
            f"Expected a loss from scnn.losses for the complex targets or outputs of model '{model.name}': Keras "
            f"drops the imaginary part before any other loss. Or pack both with scnn.pack. Received: loss={loss!r}"
        )
    for metrics in keras_graph.get_compiled_metrics(model):
        if metric := _find_for_complex_outputs(model, targets, metrics, _is_keras_metric):
            raise ValueError(
                f"Expected a metric from scnn.metrics for the complex targets or outputs of model '{model.name}': "
                f"Keras's metrics assume real values. Or pack both with scnn.pack. Received: metric={metric!r}"
            )
