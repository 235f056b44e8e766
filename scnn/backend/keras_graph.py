"""The structure of a Keras model, where no public API exposes it. `tests/layers/test_guards.py` tests each read."""

from typing import Any

import keras


def get_producer(tensor: keras.KerasTensor) -> tuple[keras.Operation | None, list[keras.KerasTensor]]:
    """Return the layer or operation that produced a symbolic tensor, and the symbolic tensors that it received."""
    operation, node_index, _ = getattr(tensor, "_keras_history", (None, 0, 0))
    if operation is None:
        return None, []
    return operation, list(operation._inbound_nodes[node_index].input_tensors)


def get_compiled_metrics(model: keras.Model) -> list[Any]:
    """Return the `metrics` and `weighted_metrics` arguments of `compile`. `model.metrics` omits them before a step."""
    container = getattr(model, "_compile_metrics", None)
    return [] if container is None else [container._user_metrics, container._user_weighted_metrics]


def get_metric_function(metric: keras.metrics.MeanMetricWrapper) -> Any:
    return metric._fn
