"""A hash that identifies an architecture, so that a run of an edited model is not mistaken for a finished one."""

import hashlib
import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from types import CodeType, FunctionType
from typing import Any

import keras

_IGNORED_KEYS = ("name", "seed", "shared_object_id")
_LIBRARIES = ("keras", "scnn")


def fingerprint_model(model: keras.Model) -> str:
    """Return a hash of the layers, sizes, connections and activations of `model`.

    It ignores weights, seeds, layer names, the compile settings and arguments at their default. Of a layer or an
    activation that is not part of Keras or scnn, it includes the bytecode.

    >>> first, second = (scnn.models.mlp("real", (4,), 2, width=width) for width in (3, 5))
    >>> fingerprint_model(first) == fingerprint_model(second)
    False
    """
    config = _normalize_value(keras.saving.serialize_keras_object(model), {})
    return _hash_json([config, list(_describe_custom_code(model))])


def fingerprint_function(function: FunctionType) -> str:
    """Return a hash of the bytecode of `function`, and of the constants that are bound to it."""
    return _hash_json(_describe_function(function))


def _hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _is_library_module(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES


def _normalize_value(value: Any, layer_indices: Mapping[str, int]) -> Any:
    """Return a serialized value in canonical form, with layer names replaced by `layer_indices`."""
    if isinstance(value, list | tuple):
        return [_normalize_value(item, layer_indices) for item in value]
    if not isinstance(value, dict):
        return value
    match value.get("class_name"):
        case None:
            return {key: _normalize_value(item, layer_indices) for key, item in value.items() if item is not None}
        case "__keras_tensor__":
            return _normalize_references(value["config"]["keras_history"], layer_indices)
        case "__lambda__":  # The serialized code contains its file name. `_describe_custom_code` covers it.
            return "lambda"
        case "DTypePolicy":
            return value["config"]["name"]
    if not isinstance(value["config"], dict):
        return value["config"]
    class_name = value.get("registered_name") or value["class_name"]
    config = _normalize_config(value)
    return {"class": class_name, "config": config} if config else class_name


def _normalize_references(references: Any, layer_indices: Mapping[str, int]) -> Any:
    """Replace the layer name in each `[layer_name, node_index, tensor_index]` of a nested structure."""
    return keras.tree.map_structure(lambda item: layer_indices.get(item, item), references)


def _normalize_config(serialized: Mapping[str, Any]) -> dict[str, Any]:
    config = {key: value for key, value in serialized["config"].items() if key not in _IGNORED_KEYS}
    graph = {}
    if "input_layers" in config:
        indices = {layer["name"]: index for index, layer in enumerate(config["layers"])}
        graph = {key: _normalize_references(config.pop(key), indices) for key in ("input_layers", "output_layers")}
        graph["nodes"] = [_normalize_value(layer["inbound_nodes"], indices) for layer in config["layers"]]
    defaults = _get_argument_defaults(serialized.get("module"), serialized["class_name"])
    config = _normalize_value(config, {})
    return {key: value for key, value in config.items() if not _is_default(value, defaults.get(key))} | graph


@cache
def _get_argument_defaults(module_name: str | None, class_name: str) -> dict[str, Any]:
    """Return the constructor defaults of a Keras or scnn class. Other classes may not be importable in a worker."""
    defaults: dict[str, Any] = {}
    if module_name and _is_library_module(module_name):
        bases: tuple[Any, ...] = getattr(sys.modules.get(module_name), class_name, object).__mro__
        for base in reversed(bases):
            parameters = inspect.signature(base.__init__).parameters
            defaults |= {name: parameter.default for name, parameter in parameters.items()}
    return defaults | {"dtype": "float32"}


def _is_default(value: Any, default: Any) -> bool:
    """Compare as constructors standardize arguments: 1 becomes `[1, 1]`, and `"zeros"` becomes `Zeros`."""
    if isinstance(value, list):
        return value == list(default) if isinstance(default, tuple | list) else all(item == default for item in value)
    if isinstance(value, str) and isinstance(default, str):
        return value.lower().replace("_", "") == default.replace("_", "")
    return bool(value == default)


def _describe_custom_code(layer: keras.Layer) -> Iterator[Any]:
    """Yield what a config does not show: the code of user-defined layers and functions, and their sublayers."""
    for attribute in ("activation", "function"):
        function = getattr(layer, attribute, None)
        if inspect.isfunction(function) and not _is_library_module(function.__module__):
            yield _describe_function(function)
    sublayers = [*getattr(layer, "layers", ()), getattr(layer, "layer", None), getattr(layer, "forward_layer", None)]
    sublayers = [sublayer for sublayer in sublayers if isinstance(sublayer, keras.Layer)]
    if not _is_library_module(type(layer).__module__):
        methods = sorted(vars(type(layer)).items())
        yield [_describe_code(method.__code__) for _, method in methods if inspect.isfunction(method)]
        yield [list(weight.shape) for weight in layer.weights]
        yield [_normalize_value(keras.saving.serialize_keras_object(sublayer), {}) for sublayer in sublayers]
    for sublayer in sublayers:
        yield from _describe_custom_code(sublayer)


def _describe_function(function: FunctionType) -> Any:
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return [_describe_code(function.__code__), _describe_constant([function.__defaults__, closure])]


def _describe_code(code: CodeType) -> Any:
    return [code.co_code.hex(), code.co_names, _describe_constant(code.co_consts)]


def _describe_constant(value: Any) -> Any:
    """Return a form of `value` that is the same in every process. Other objects are reduced to their type."""
    if isinstance(value, CodeType):
        return _describe_code(value)
    if isinstance(value, tuple | list):
        return [_describe_constant(item) for item in value]
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    return repr(value) if isinstance(value, str | int | float | complex | slice) else type(value).__name__
