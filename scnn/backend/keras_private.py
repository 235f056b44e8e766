"""Keras's private APIs for masks, devices, data, metrics and optimizers, each used because no public API does the job.

`tests/test_private.py` tests each of them, and `setup.cfg` bounds the version of Keras because of them.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.trainers.data_adapters import get_data_adapter


def get_mask(x: Any) -> Any:
    """Return the Keras mask of `x`, or None. Keras masks only per-position losses, and NMSE is a ratio of sums."""
    return get_keras_mask(x)


def copy_mask(source: Any, x: Any) -> Any:
    """Give `x` the Keras mask of `source`, and return it. Keras propagates masks through layers only."""
    if (mask := get_keras_mask(source)) is not None:
        set_keras_mask(x, mask)
    return x


def convert_to_tf_dataset(batches: keras.utils.PyDataset) -> Any:
    """Return the `tf.data.Dataset` that `fit` would build from `batches`. `fit` takes no options for it."""
    return get_data_adapter(batches).get_tf_dataset()


def get_torch_device() -> str:
    """Return the torch device that Keras selected. A new tensor reports "meta" while Keras infers shapes."""
    from keras.src.backend.torch.ops.core import DEFAULT_DEVICE

    return str(DEFAULT_DEVICE)


def enable_bidirectional_masking(layer_class: type[keras.Layer]) -> None:
    """Make `keras.layers.Bidirectional` propagate its mask when it wraps a `layer_class`. Other uses are unaffected.

    Keras 3.16 implements `compute_mask` for the wrapper, but its constructor sets `supports_masking = False`. The
    following layers would then read the padding, and a wrapped layer has no way to prevent that.
    """
    base_property = keras.Layer.supports_masking

    def get_supports_masking(wrapper: keras.layers.Bidirectional) -> bool:
        return isinstance(getattr(wrapper, "forward_layer", None), layer_class) or base_property.fget(wrapper)

    keras.layers.Bidirectional.supports_masking = base_property.getter(get_supports_masking)


class LowerIsBetter:
    """A mixin for metrics. Callbacks with `mode="auto"` read a metric's direction from this attribute."""

    _direction = "down"


def get_variable_index(optimizer: keras.optimizers.Optimizer, variable: Any) -> int:
    """Return the index of `variable` in `optimizer`. On TensorFlow, `update_step` receives a bare `tf.Variable`."""
    return int(optimizer._get_variable_index(variable))


def get_adam_state(optimizer: keras.optimizers.Adam, variable: Any) -> list[keras.Variable]:
    """Return the momentum, the velocity and, with `amsgrad`, the maximum velocity of `variable`.

    A subclass that reuses these variables saves its state in the same format as Keras's Adam.
    """
    slots = [optimizer._momentums, optimizer._velocities]
    if optimizer.amsgrad:
        slots.append(optimizer._velocity_hats)
    return [slot[get_variable_index(optimizer, variable)] for slot in slots]


class JointUpdateOptimizer(keras.optimizers.Optimizer):
    """An optimizer that receives all gradients at once, after unscaling, accumulation and clipping.

    An override of the public `apply` runs before those steps, and `update_step` receives one variable at a time.
    """

    def update_all(self, gradients: Sequence[Any], variables: Sequence[keras.Variable], learning_rate: Any) -> None:
        """Update every variable and apply weight decay. Under `tf.distribute`, `gradients` are those of one replica."""
        raise NotImplementedError

    def decay(self, variables: Sequence[keras.Variable]) -> None:
        """Apply Keras's weight decay to `variables`."""
        super()._apply_weight_decay(variables)

    def _backend_update_step(self, grads: Sequence[Any], variables: Sequence[Any], learning_rate: Any) -> None:
        self.update_all(grads, variables, learning_rate)

    def _apply_weight_decay(self, variables: Sequence[keras.Variable]) -> None:
        """Do nothing, so that `update_all` sees the values at which the gradients were computed."""
