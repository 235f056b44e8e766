"""Keras layers, wrappers, losses and metrics that would silently mishandle complex values raise instead."""

import keras
import numpy as np
import pytest

import scnn
from scnn import layers
from scnn.backend import call_stack, keras_graph
from tests.backend import assert_close, to_numpy
from tests.checks import generate_complex_normal

COMPLEX = {"algebra": "complex"}
PACK = r"scnn\.layers\.Pack"
KERAS_LAYERS = {
    "RandomFlip": keras.layers.RandomFlip,
    "RandomRotation": lambda: keras.layers.RandomRotation(0.1),
    "RandomCrop": lambda: keras.layers.RandomCrop(4, 4),
    "Rescaling": lambda: keras.layers.Rescaling(2.0),
    "Resizing": lambda: keras.layers.Resizing(4, 4),
    "Normalization": keras.layers.Normalization,
    "BatchNormalization": keras.layers.BatchNormalization,
    "LayerNormalization": keras.layers.LayerNormalization,
    "Conv2D": lambda: keras.layers.Conv2D(2, 1),
    "Sequential": lambda: keras.Sequential([keras.layers.RandomFlip()]),
    "nested": lambda: keras.Sequential([keras.Input((8, 8, 2), dtype="complex64"), keras.layers.RandomFlip()]),
    "TimeDistributed": lambda: keras.layers.TimeDistributed(layers.Conjugate(**COMPLEX)),
}


def create_filter(*final_layers):
    convolution = layers.Conv1D(1, 2, padding="causal", kernel_initializer="zeros", **COMPLEX)
    return keras.Sequential([keras.Input((None, 1), dtype="complex64"), convolution, *final_layers])


@pytest.mark.parametrize("name", KERAS_LAYERS)
def test_keras_layer_on_complex_input_raises_at_build_time(name):
    inputs = keras.Input((8, 8, 2), dtype="complex64")
    for predecessor in (keras.layers.Identity(), keras.layers.ZeroPadding2D(0)):
        outputs = KERAS_LAYERS[name]()(predecessor(inputs)) if name != "nested" else KERAS_LAYERS[name]()(inputs)
        for tensor in (outputs, keras.layers.Flatten()(2 * outputs), scnn.pack(outputs)):
            with pytest.raises(ValueError, match=PACK):
                layers.Dense(1, **COMPLEX)(tensor)


def test_keras_layer_that_hides_the_complex_dtype_raises():
    inputs = keras.Input((8, 2), dtype="complex64")
    with pytest.raises(ValueError, match=f"ZeroPadding1D.*{PACK}"):
        keras.Sequential([inputs, keras.layers.ZeroPadding1D(), layers.Modulus(**COMPLEX)])


def test_deliberate_conversions_pass(rng):
    z, inputs = generate_complex_normal(rng, 2, 4, 2), keras.Input((4, 2), dtype="complex64")
    rescale = keras.layers.Rescaling(2.0)
    outputs = [
        layers.Modulus(**COMPLEX)(rescale(layers.Pack()(inputs))),
        layers.Modulus(**COMPLEX)(rescale(scnn.pack(keras.layers.Cropping1D((0, 0))(inputs)))),
        layers.Modulus(**COMPLEX)(rescale(layers.Pack()(keras.layers.Reshape((4, 2))(inputs)))),
        layers.Modulus(algebra="real")(rescale(keras.ops.abs(inputs))),
        layers.Modulus(algebra="real")(rescale(keras.layers.Lambda(keras.ops.abs, output_shape=(4, 2))(inputs))),
        layers.Modulus(algebra="real")(rescale(keras.Model(inputs, keras.ops.abs(inputs))(inputs))),
        layers.Modulus(algebra="real")(rescale(keras.layers.Identity()(1.0 * keras.ops.abs(inputs)))),
    ]
    for values in keras.Model(inputs, outputs)(z):
        assert_close(values, 2 * np.abs(z))


@pytest.mark.parametrize(
    "create_layer",
    [
        lambda: layers.Modulus(**COMPLEX),
        lambda: layers.Phase(**COMPLEX),
        lambda: layers.Lift(**COMPLEX),
        lambda: layers.Dense(2, **COMPLEX),
        lambda: layers.Activation("modrelu", **COMPLEX),
        lambda: layers.LayerNormalization(**COMPLEX),
        lambda: layers.DepthwiseConv1D(2, **COMPLEX),
        lambda: layers.GlobalMaxPooling1D(**COMPLEX),
        lambda: layers.Dropout(0.5, **COMPLEX),
        lambda: layers.GRU(2, **COMPLEX),
        lambda: layers.FFT(1),
        layers.Pack,
        lambda: keras.Sequential([layers.Modulus(**COMPLEX)]),
    ],
)
@pytest.mark.filterwarnings("ignore:Casting complex")  # A wrapped model casts its input before any layer can raise.
def test_time_distributed_on_complex_input_raises(create_layer, rng):
    with pytest.raises(ValueError, match=PACK):
        keras.layers.TimeDistributed(create_layer())(generate_complex_normal(rng, 2, 3, 4, 2))


def test_time_distributed_on_packed_and_integer_input():
    layer = keras.layers.TimeDistributed(layers.Modulus(**COMPLEX))
    assert_close(layer(layers.Pack()(np.complex64([[[3 + 4j, 1j]]]))), [[[5, 1]]])
    assert_close(layer(np.int16([[[1, 1, 30000, 0]]])), [[[2**0.5, 30000]]], 1e-6)


@pytest.mark.parametrize("channel_count", [1, 2])
def test_keras_recurrent_wrappers_on_complex_input_raise(channel_count, rng):
    z = generate_complex_normal(rng, 2, 3, channel_count)
    for wrapper in (
        keras.layers.Bidirectional(layers.GRU(2, **COMPLEX)),
        keras.layers.RNN(layers.GRUCell(2, **COMPLEX)),
    ):
        with pytest.raises((ValueError, TypeError), match=PACK):
            wrapper(z)


def test_keras_bidirectional_propagates_the_mask_of_scnn_layers_and_rejects_multiplication(rng):
    x = rng.normal(size=(2, 3, 2)).astype("float32")
    masked = keras.layers.Masking()(np.pad(x, [(0, 0), (0, 2), (0, 0)]))
    wrapper = keras.layers.Bidirectional(layers.GRU(2, return_sequences=True, **COMPLEX))
    expected = to_numpy(wrapper(x)).mean(1)
    assert not keras.layers.Bidirectional(keras.layers.GRU(2)).supports_masking  # Else the workaround is obsolete.
    assert_close(keras.layers.GlobalAveragePooling1D()(wrapper(masked)), expected)
    with pytest.raises(ValueError, match="merge_mode='mul'"):
        keras.layers.Bidirectional(layers.GRU(2, **COMPLEX), merge_mode="mul")(x)


@pytest.mark.parametrize("loss", ["mse", keras.losses.Huber(), lambda a, b: keras.ops.abs(a - b)])
def test_keras_loss_on_complex_targets_raises(loss, rng):
    z, model = generate_complex_normal(rng, 4, 8, 1), create_filter()
    model.compile("sgd", loss)
    with pytest.raises(ValueError, match=r"scnn\.losses"):
        model.fit(z, z, verbose=0)


def test_keras_loss_on_complex_outputs_and_packed_data_at_a_complex_input_raise(rng):
    z, model = generate_complex_normal(rng, 4, 8, 1), create_filter(layers.Unpack())
    with pytest.raises(ValueError, match=r"scnn\.unpack"):
        model(scnn.pack(z))
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"scnn\.losses"):
        model.fit(z, scnn.pack(z), verbose=0)


@pytest.mark.parametrize("keyword", ["metrics", "weighted_metrics"])
@pytest.mark.parametrize(
    "create_metric",
    [
        lambda: "mse",
        keras.metrics.RootMeanSquaredError,
        lambda: keras.metrics.mean_absolute_error,
        lambda: keras.metrics.MeanMetricWrapper(keras.losses.mean_squared_error),
    ],
)
def test_keras_metric_on_complex_targets_raises(create_metric, keyword, rng):
    z, model = generate_complex_normal(rng, 4, 8, 1), create_filter(layers.Unpack())
    model.compile("sgd", scnn.losses.MeanSquaredError(**COMPLEX), **{keyword: [scnn.metrics.NMSE(), create_metric()]})
    for method in (model.fit, model.evaluate):
        with pytest.raises(ValueError, match=r"scnn\.metrics"):
            method(z, z, verbose=0)


@pytest.mark.parametrize("by_name", [False, True])
def test_losses_and_metrics_are_matched_to_their_outputs(by_name, rng):
    def compute_error(y_true, y_pred):
        return keras.ops.mean(keras.ops.abs(y_true - y_pred), axis=-1)

    def pair_outputs(signal, magnitude):
        return {"signal": signal, "magnitude": magnitude} if by_name else [signal, magnitude]

    z, inputs = generate_complex_normal(rng, 4, 1), keras.Input((1,), dtype="complex64")
    outputs = pair_outputs(layers.Unpack(name="signal")(inputs), layers.Modulus(name="magnitude", **COMPLEX)(inputs))
    model, loss = keras.Model(inputs, outputs), scnn.losses.MeanSquaredError(**COMPLEX)
    targets = pair_outputs(0 * z, np.abs(z))
    model.compile("sgd", pair_outputs(loss, "mse"), metrics=pair_outputs([compute_error], ["mae"]))
    logs = model.evaluate(z, targets, verbose=0, return_dict=True)
    assert logs["signal_compute_error"] == pytest.approx(np.abs(z).mean(), rel=1e-5)
    model.compile("sgd", pair_outputs(loss, "mse"), metrics=pair_outputs(["mae"], [compute_error]))
    with pytest.raises(ValueError, match=r"scnn\.metrics"):
        model.evaluate(z, targets, verbose=0)
    model.compile("sgd", pair_outputs("mse", loss))
    with pytest.raises(ValueError, match=r"scnn\.losses"):
        model.evaluate(z, targets, verbose=0)


def test_call_stack_is_read_once_per_model_call(monkeypatch):
    model = keras.Sequential([keras.Input((2,)), *(layers.Conjugate(**COMPLEX) for _ in range(4))])
    walks, x = [], np.ones((1, 2), "float32")
    monkeypatch.setattr(call_stack, "iterate_enclosing_calls", lambda: walks.append(None) or ())
    model.layers[0](x)
    assert not walks
    model(x)
    model(x)
    assert len(walks) == 2


class CallRecorder(keras.Layer):
    def __init__(self, record):
        super().__init__()
        self.record, self.supports_masking = record, True

    def call(self, inputs):
        self.record(call_stack.iterate_enclosing_calls())
        return inputs


def test_keras_keeps_the_names_that_are_read_from_the_call_stack():
    calls = []
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2), CallRecorder(calls.extend)])
    model.compile("sgd", "mse")
    x, y, mask = np.ones((1, 2), "int32"), np.ones((1, 2), "float32"), np.ones(1, bool)
    model(x, training=True, mask=mask)
    call = next(call for call in calls if call.layer is model)
    assert "int32" in str(call.inputs.dtype) and call.training
    for method in (model.fit, model.evaluate, model.train_on_batch):
        model.make_train_function(force=True)
        calls.clear()
        method(x, y, **{} if method == model.train_on_batch else {"verbose": 0})
        steps = [call for call in calls if isinstance(call, call_stack.ModelStep)]
        assert steps and all(step.model is model and step.targets.shape[-1] == 2 for step in steps)
        assert any(call.layer is model for call in calls if isinstance(call, call_stack.LayerCall))


def test_keras_keeps_the_attributes_that_are_read_from_the_graph():
    inputs, layer = keras.Input((2,)), keras.layers.Dense(1)
    producer, (argument,) = keras_graph.get_producer(outputs := layer(inputs))
    assert producer is layer and argument is inputs
    model = keras.Model(inputs, outputs)
    model.compile("sgd", "mse", metrics=["mae"], weighted_metrics=["mse"])
    assert keras_graph.get_compiled_metrics(model) == [["mae"], ["mse"]]
    assert keras_graph.get_metric_function(keras.metrics.MeanMetricWrapper(np.subtract)) is np.subtract
