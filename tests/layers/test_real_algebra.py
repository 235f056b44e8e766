"""In the real algebra, a layer with Keras's weights computes what its Keras namesake does."""

import keras
import numpy as np
import pytest

from scnn import layers
from tests.backend import assert_close, to_numpy


@pytest.mark.parametrize(
    ("name", "arguments", "spatial_shape"),
    [
        ("Dense", {"units": 3, "activation": "relu"}, (5,)),
        ("Conv2D", {"filters": 2, "kernel_size": 3, "strides": 2, "padding": "same"}, (6, 5)),
        ("DepthwiseConv1D", {"kernel_size": 3, "depth_multiplier": 2, "dilation_rate": 2}, (7,)),
        ("DepthwiseConv2D", {"kernel_size": (3, 2), "strides": 2, "padding": "same", "depth_multiplier": 3}, (6, 5)),
        ("SeparableConv1D", {"filters": 3, "kernel_size": 2, "strides": 2, "depth_multiplier": 2}, (7,)),
        ("SeparableConv2D", {"filters": 3, "kernel_size": 3, "padding": "same", "activation": "tanh"}, (4, 5)),
        ("BatchNormalization", {"momentum": 0.5}, (3, 2)),
        ("LayerNormalization", {}, (3,)),
        ("GroupNormalization", {"groups": 2}, (3, 2)),
        ("RMSNormalization", {}, (3,)),
    ],
)
def test_real_layer_equals_keras(name, arguments, spatial_shape, rng):
    x = rng.normal(1, 2, (3, *spatial_shape, 4)).astype("float32")
    reference = getattr(keras.layers, name)(**arguments)
    layer = getattr(layers, name).from_config({**reference.get_config(), "algebra": "real"})
    reference.build(x.shape)
    layer.build(x.shape)
    reference.set_weights([rng.uniform(0.5, 1.5, weight.shape) for weight in reference.weights])
    for weight, value in zip(layer.weights, reference.get_weights(), strict=False):  # `moving_scale` remains 1.
        weight.assign(value.reshape(weight.shape))
    for training in (False, True, False):
        assert_close(layer(x, training=training), to_numpy(reference(x, training=training)), 1e-4)


@pytest.mark.parametrize("name", ["MaxPooling1D", "GlobalMaxPooling1D"])
def test_real_max_pooling_equals_keras_on_magnitudes(name, rng):
    x = rng.normal(size=(2, 6, 3)).astype("float32")
    outputs = to_numpy(getattr(layers, name)(algebra="real")(x))
    assert_close(np.abs(outputs), to_numpy(getattr(keras.layers, name)()(np.abs(x))))
    assert outputs.min() < 0
