"""Depthwise convolutions beyond the shared contract."""

from unittest import mock

import keras
import pytest

from scnn import layers
from tests import oracle
from tests.backend import assert_close
from tests.layers.cases import compute_depthwise_conv, compute_separable_conv


@pytest.mark.parametrize("algebra", ["complex", "quaternion"])
def test_real_input_equals_lift(algebra, rng):
    x = rng.normal(size=(2, 5, 4, 3)).astype("float32")
    options = {"depth_multiplier": 2, "real_input": True, "bias_initializer": "random_normal", "algebra": algebra}
    for layer, reference in (
        (layers.DepthwiseConv2D(2, **options), compute_depthwise_conv),
        (layers.SeparableConv2D(3, 2, **options), compute_separable_conv),
    ):
        assert_close(layer(x), reference(oracle.lift_real(x, algebra), *layer.get_weights(), algebra))


@pytest.mark.parametrize("algebra", oracle.BUILT_IN_ALGEBRAS)
def test_real_convolution_count_is_independent_of_the_channel_count(algebra, rng):
    x = rng.normal(size=(1, 3, 3, 300 * oracle.PARTS[algebra])).astype("float32")
    layer = layers.DepthwiseConv2D(3, algebra=algebra)
    with mock.patch.object(keras.ops, "depthwise_conv", wraps=keras.ops.depthwise_conv) as spy:
        outputs = layer(x)
    assert 1 <= spy.call_count <= 4
    assert_close(outputs, compute_depthwise_conv(x, *layer.get_weights(), algebra))
