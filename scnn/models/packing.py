"""A model that accepts its input either as a complex array or as a packed tensor."""

from typing import Any, Self

import keras

from scnn.backend import Tensor
from scnn.ops.layout import is_complex, pack


@keras.saving.register_keras_serializable("scnn", name="Packing")
class PackingModel(keras.Model):
    """A model with one packed input, which packs complex arrays before Keras casts them to real.

    It is a Functional model, because `keras.models.clone_model` turns a subclass of `Sequential` into a plain one.
    """

    packs_inputs = True

    def __init__(self, inputs: Any, outputs: Any, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(inputs, outputs, name=name, **kwargs)
        self.input_spec = None  # As in a Sequential model, the layers decide which spatial sizes they accept.

    @classmethod
    def from_sequential(cls, model: keras.Sequential) -> Self:
        return cls(model.inputs[0], model.outputs[0], name=model.name)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        if "input_layers" not in config:  # scnn 0.3 saved the config of a Sequential model.
            sequential = keras.Sequential.from_config(config, custom_objects)
            sequential.build(tuple(config["layers"][0]["config"]["batch_shape"]))
            return cls.from_sequential(sequential)
        model: Self = super().from_config(config, custom_objects)
        return model

    @property
    def layers(self) -> list[keras.Layer]:
        """The layers without the `InputLayer`, as in a Sequential model."""
        return [layer for layer in super().layers if not isinstance(layer, keras.layers.InputLayer)]

    def __call__(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return super().__call__(self._pack_inputs(inputs), *args, **kwargs)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None) -> Tensor:
        # On JAX, `fit` calls this method without `__call__`.
        return super().call(self._pack_inputs(inputs), training=training, mask=mask)

    def _pack_inputs(self, inputs: Tensor) -> Tensor:
        if not is_complex(inputs):
            return inputs
        has_channel_axis = len(inputs.shape) == len(self.input_shape)
        return pack(inputs if has_channel_axis else inputs[..., None])
