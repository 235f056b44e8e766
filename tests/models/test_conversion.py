"""`convert_model`: the real algebra reproduces the original, and the complex algebra matches NumPy."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import scnn
from scnn.models import convert_model
from scnn.models.sizing import count_trainable_parameters
from tests.backend import assert_close, tensorflow_only, to_numpy


def build_sequential(input_shape, *stack):
    return keras.Sequential([keras.Input(input_shape), *stack])


def build_functional(input_shape, forward):
    inputs = keras.Input(input_shape)
    return keras.Model(inputs, forward(inputs))


def build_cnn():
    return build_sequential(
        (8, 8, 3),
        layers.Rescaling(0.5, -1.0),
        layers.Normalization(mean=[0.1, 0.2, 0.3], variance=[1.0, 2.0, 3.0]),
        layers.RandomFlip(),
        layers.ZeroPadding2D(),
        layers.Conv2D(8, 3, activation="relu", kernel_initializer="he_normal", kernel_regularizer="l2"),
        layers.BatchNormalization(axis=3),
        layers.MaxPooling2D(),
        layers.DepthwiseConv2D(3, padding="same", activation=layers.LeakyReLU(0.1)),
        layers.SeparableConv2D(12, 3, activation="swish"),
        layers.Conv2D(8, 1, groups=2),
        layers.GroupNormalization(2),
        layers.SpatialDropout2D(0.1),
        layers.Flatten(),
        layers.Dense(24),
        layers.PReLU(),
        layers.Dropout(0.1, noise_shape=(None, 24)),
        layers.Dense(5, "softmax"),
    )


def build_unet():
    def forward(x):
        skip = layers.Conv2D(6, 3, padding="same", activation="relu")(x)
        y = layers.Conv2D(12, 3, padding="same", activation="gelu")(layers.AveragePooling2D(2)(skip))
        gate = layers.Dense(12, "sigmoid")(layers.GlobalAveragePooling2D()(y))
        y = layers.Multiply()([y, layers.Reshape((1, 1, 12))(gate)])
        y = layers.Concatenate()([skip, layers.Conv2DTranspose(6, 2, strides=2)(y)]) + layers.UpSampling2D()(y)
        y = layers.Conv2D(1, 1)(layers.Concatenate()([x, layers.Conv2D(16, 1)(y)]))
        return layers.Activation("sigmoid")(layers.Cropping2D(1)(x - y))

    return build_functional((8, 8, 1), forward)


def build_recurrent():
    def forward(x):
        y = layers.Bidirectional(layers.GRU(6, return_sequences=True), "mul")(layers.Masking()(x))
        _, *states = layers.LSTM(10, return_state=True)(y)
        y = layers.LSTM(10, return_sequences=True)(x, initial_state=states)
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(2, 4)(y, y, use_causal_mask=True))
        return layers.TimeDistributed(layers.Dense(3, "softmax"))(y)

    return build_functional((5, 2), forward)


def build_nested():
    """Two inputs and two outputs, a shared nested model, and a shared layer that first receives a real input."""
    encoder = keras.Sequential([layers.Dense(4, "tanh"), build_functional((4,), lambda x: x + layers.Dense(4)(x))])
    shared, relu = layers.Dense(4), layers.ReLU(6.0)
    left, right = keras.Input((4,), name="left"), keras.Input((4,), name="right")
    y = layers.Concatenate()([encoder(left), encoder(right), relu(shared(relu(shared(left))))])
    y = layers.Dense(24)(relu(layers.Dense(30)(y)) * 0.5 + 1)
    y = ops.mean(ops.relu(layers.Reshape((2, 3, 4))(y))[:, 1], axis=1)
    return keras.Model([left, right], [layers.Dense(3, "softmax", name="label")(y), layers.Dense(1, name="value")(y)])


BUILDERS = [build_cnn, build_unet, build_recurrent, build_nested]


def generate_inputs(model, rng):
    arrays = [rng.normal(size=(2, *tensor.shape[1:])).astype(tensor.dtype) for tensor in model.inputs]
    return arrays if len(arrays) > 1 else arrays[0]


def compute_outputs(model, x):
    return [to_numpy(y) for y in keras.tree.flatten(model(x, training=False))]


def iterate_layers(model):
    for layer in model.layers:
        yield from iterate_layers(layer) if isinstance(layer, keras.Model) else [layer]


@pytest.mark.parametrize("build_model", BUILDERS)
def test_real_conversion_reproduces_the_original(build_model, rng):
    model = build_model()
    converted, x = convert_model(model, "real"), generate_inputs(model, rng)
    assert not np.array_equal(converted.get_weights()[0], model.get_weights()[0])
    converted.set_weights(model.get_weights())
    for actual, expected in zip(compute_outputs(converted, x), compute_outputs(model, x), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("build_model", "algebra"), list(zip(BUILDERS, ["complex", "quaternion", "complex", "split"], strict=True))
)
def test_conversion_meets_a_budget_keeps_the_outputs_and_loads(build_model, algebra, rng, tmp_path):
    model = build_model()
    budget = count_trainable_parameters(model) * 3
    converted, x = convert_model(model, algebra, parameters=budget), generate_inputs(model, rng)
    assert count_trainable_parameters(converted) == pytest.approx(budget, rel=0.05)
    assert type(converted) is type(model)
    assert (converted.input_shape, converted.output_shape) == (model.input_shape, model.output_shape)
    kernels = [weight for weight in converted.weights if "kernel" in weight.name]
    assert kernels and all(kernel.parts == scnn.algebra.get(algebra).parts for kernel in kernels)
    assert len(kernels) == sum("kernel" in weight.name for weight in model.weights)

    outputs = compute_outputs(converted, x)
    assert ((outputs[0] >= 0) & (outputs[0] <= 1)).all()
    if build_model is not build_unet:
        assert_close(outputs[0].sum(-1), np.ones(outputs[0].shape[:-1]))
    converted.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)
    for actual, expected in zip(compute_outputs(loaded, x), outputs, strict=True):
        assert_close(actual, expected)


def test_budget_between_two_sizes_of_the_largest_layer_is_met():
    model = build_sequential((10, 2), layers.GRU(32), layers.Dense(16), layers.Dense(3))
    assert count_trainable_parameters(convert_model(model, "complex", parameters=500)) == pytest.approx(500, rel=0.05)


def test_complex_conversion_matches_numpy(rng):
    def forward(x):
        y = layers.Dense(6, "relu", name="hidden")(layers.Rescaling([2.0, 3.0], 1.0)(x))
        gate = layers.Dense(6, "sigmoid", name="gate")(y)
        y = layers.Reshape((4, 2, 3))(layers.Multiply()([y, y]) * gate - 0.5)
        y = layers.Concatenate(axis=1)([y, -y])[:, 1:]
        return layers.Dense(3, "softmax", name="output")(layers.Flatten()(layers.Permute((2, 1, 3))(y)))

    converted = convert_model(build_functional((4, 2), forward), "complex", real_input=False)
    converted.set_weights([rng.normal(0, 0.2, weight.shape) for weight in converted.weights])
    assert (converted.inputs[0].dtype, converted.input_shape) == ("complex64", (None, 4, 2))

    def apply_dense(name, z):
        kernel, bias = (weight @ [1, 1j] for weight in converted.get_layer(name).get_weights())
        return z @ kernel + bias

    z = (rng.normal(size=(5, 4, 2, 2)) @ [1, 1j]).astype("complex64")
    y = apply_dense("hidden", z * [2, 3] + 1)
    y = np.maximum(y.real, 0) + 1j * np.maximum(y.imag, 0)
    y = (y * y / (1 + np.exp(-apply_dense("gate", y).real)) - 0.5).reshape(5, 4, 2, 3)
    y = np.concatenate([y, -y], axis=1)[:, 1:].transpose(0, 2, 1, 3).reshape(5, -1)
    exponentials = np.exp(apply_dense("output", y).real)
    assert_close(converted(z), exponentials / exponentials.sum(-1, keepdims=True), 1e-4)


def test_softmax_in_the_middle_normalizes_the_real_parts(rng):
    model = build_sequential((3,), layers.Dense(4), layers.Softmax(name="middle"), layers.Dense(2, name="last"))
    converted = convert_model(model, "complex")
    probabilities = to_numpy(
        keras.Model(converted.inputs[0], converted.get_layer("middle").output)(generate_inputs(model, rng))
    )
    assert probabilities.shape == (2, 4) and converted.get_layer("last").real_input
    assert_close(probabilities.sum(-1), np.ones(2))


@pytest.mark.parametrize("algebra", ["real", "quaternion"])
def test_other_algebras_read_both_parts_of_a_complex_input(algebra):
    model = build_sequential((6,), layers.Reshape((3, 2)), layers.DepthwiseConv1D(2), layers.Flatten(), layers.Dense(2))
    converted, z = convert_model(model, algebra, real_input=False), np.ones((1, 6), "complex64")
    assert converted.inputs[0].dtype == "complex64" and converted.output_shape == (None, 2)
    assert np.abs(to_numpy(converted(z + 1j)) - to_numpy(converted(z))).max() > 1e-3


def test_weights_follow_the_global_seed_and_are_trainable():
    initializer = keras.initializers.GlorotUniform(seed=0)
    model = build_sequential((64,), *(layers.Dense(64, kernel_initializer=initializer) for _ in range(2)))
    model.trainable = False

    def draw_kernels(seed):
        keras.utils.set_random_seed(seed)
        return [to_numpy(weight) for weight in convert_model(model, "complex").trainable_weights[::2]]

    (first, second), (same, _), (other, _) = (draw_kernels(seed) for seed in (1, 1, 2))
    assert np.array_equal(first, same) and not np.allclose(first, other) and not np.allclose(first, second)
    assert np.square(second).sum(-1).mean() == pytest.approx(2 / (64 + 64), rel=0.05)


def test_adapted_statistics_and_output_names_are_kept(rng):
    normalization, x = layers.Normalization(), rng.normal(50, 10, (100, 2)).astype("float32")
    normalization.adapt(x)
    converted = convert_model(build_sequential((2,), normalization, layers.Dense(1)), "complex")
    assert_close(converted.layers[0](x), (x - x.mean(0)) / x.std(0), 1e-4)
    assert convert_model(build_nested(), "complex").output_names == ["label", "value"]


def test_embedding_vectors_are_packed():
    model = keras.Sequential([keras.Input((3,), dtype="int32"), layers.Embedding(5, 4), layers.GRU(2)])
    converted = convert_model(model, "complex")
    assert converted.weights[0].shape == (5, 8) and to_numpy(converted(np.array([[0, 1, 4]]))).shape == (1, 2)


class CustomLayer(keras.Layer):
    def call(self, x):
        return x


@pytest.mark.parametrize(
    "create_layer",
    [
        lambda name: CustomLayer(name=name),
        lambda name: layers.TimeDistributed(CustomLayer(name=name)),
        lambda name: layers.Lambda(ops.square, name=name),
        lambda name: layers.SimpleRNN(2, name=name),
        lambda name: layers.Permute((2, 1), name=name),
        lambda name: layers.BatchNormalization(axis=1, name=name),
        lambda name: layers.GlobalAveragePooling1D("channels_first", name=name),
        lambda name: layers.Dense(2, "glu", name=name),
        lambda name: layers.GRU(2, reset_after=False, name=name),
        lambda name: layers.Bidirectional(layers.SimpleRNN(2), name=name),
        lambda name: layers.Masking(1.0, name=name),
    ],
)
def test_layer_without_a_counterpart_is_named(create_layer):
    model = build_sequential((4, 3), layers.Dense(4), keras.Sequential([create_layer("unsupported")]))
    with pytest.raises(ValueError, match="'unsupported'"):
        convert_model(model, "complex")


@pytest.mark.parametrize(
    ("forward", "class_name"),
    [
        (lambda x: x[..., :2], "GetItem"),
        (lambda x: ops.mean(x, axis=-1), "Mean"),
        (lambda x: ops.expand_dims(x, -1), "ExpandDims"),
        (lambda x: ops.square(x), "Square"),
        (lambda x: 1 / x, "Divide"),
        (lambda x: layers.Maximum()([x, x]), "Maximum"),
        (lambda x: layers.Dot(-1)([x, x]), "Dot"),
        (lambda x: x + layers.Dense(1)(x), "Add"),
    ],
)
def test_operation_that_mixes_components_is_named(forward, class_name):
    with pytest.raises(ValueError, match=class_name):
        convert_model(build_functional((4, 3), lambda x: forward(layers.Dense(4)(x))), "complex")
    convert_model(build_functional((4, 3), lambda x: layers.Dense(4)(forward(x) * 2)), "real")


@pytest.mark.parametrize(
    ("create_model", "arguments", "message"),
    [
        (lambda: keras.Sequential([layers.Dense(2)]), {}, "keras.Input"),
        (lambda: type("Subclassed", (keras.Model,), {})(), {}, "Subclassed"),
        (lambda: "model.keras", {}, "Functional"),
        (lambda: build_sequential((2,), layers.Dense(2)), {"parameters": 1000}, "nearest has 12"),
        (lambda: build_sequential((2,), layers.Dense(2)), {"parameters": 0}, "parameters"),
        (lambda: build_sequential((4, 4), layers.Conv1D(2, 1, data_format="channels_first")), {}, "channels_first"),
    ],
)
def test_invalid_arguments_are_named(create_model, arguments, message):
    with pytest.raises(ValueError, match=message):
        convert_model(create_model(), "complex", **arguments)


@tensorflow_only
@pytest.mark.parametrize(("name", "size"), [("ResNet50", 32), ("MobileNetV2", 32), ("Xception", 71)])
def test_keras_applications(name, size, rng):
    model = getattr(keras.applications, name)(
        weights=None, input_shape=(size, size, 3), classes=4, classifier_activation=None
    )
    x = rng.normal(size=(2, size, size, 3)).astype("float32")
    real = convert_model(model, "real")
    real.set_weights(model.get_weights())
    # With their initial moving statistics, the outputs of these models vanish outside training.
    assert_close(real(x, training=True), to_numpy(model(x, training=True)))

    converted = convert_model(model, "complex", parameters=200_000)
    assert count_trainable_parameters(converted) == pytest.approx(200_000, rel=0.05)
    assert converted.output_shape == (None, 4)
    assert not any(type(layer).__module__.startswith("keras") for layer in iterate_layers(converted) if layer.weights)
