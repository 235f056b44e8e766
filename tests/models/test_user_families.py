"""A user's Keras model, `.keras` file or builder function as a family."""

import pickle
import re

import cloudpickle
import keras
import numpy as np
import pytest
from keras import layers

import scnn
from scnn.errors import ConfigError
from scnn.models import FAMILIES, Blueprint, fingerprint_model, get_arch_name, resolve_family
from scnn.models.sizing import count_trainable_parameters, fit_parameter_budget
from tests.backend import assert_close, to_numpy


def build_classifier(input_shape=(6, 1), outputs=3, activation="softmax", units=8):
    stack = [layers.Flatten(), layers.Dense(units, "relu", name="hidden"), layers.Dense(outputs, activation)]
    return keras.Sequential([keras.Input(input_shape), *stack])


def build_filter(channels, length=None):
    inputs = keras.Input((length, channels))
    hidden = layers.Conv1D(4, 3, padding="causal", activation="tanh")(inputs)
    return keras.Model(inputs, inputs + layers.Conv1D(channels, 1)(hidden))


def build_complex_classifier(algebra, width):
    inputs = keras.Input((6,), dtype="complex64")
    y = scnn.layers.Dense(int(8 * width), "crelu", algebra=algebra)(scnn.layers.Pack()(inputs))
    y = scnn.layers.Modulus(algebra=algebra)(scnn.layers.Dense(3, algebra=algebra)(y))
    return keras.Model(inputs, layers.Softmax()(y))


def create_blueprint(algebra="complex", input_shape=(6, 2), outputs=3, **kwargs):
    settings = {"activation": "crelu", "complex_input": True} | kwargs
    return Blueprint(scnn.algebra.get(algebra), input_shape, outputs, **settings)


def build_model(arch, **kwargs):
    return resolve_family(arch).build(create_blueprint(**kwargs), [])


def test_names_resolve_to_the_registry():
    assert resolve_family("mlp") is FAMILIES["mlp"] and get_arch_name("mlp") == "mlp"


@pytest.mark.parametrize("algebra", ["real", "complex", "quaternion"])
@pytest.mark.parametrize("input_shape", [(6,), (12,), (6, 1), (6, 2), (1, 6, 2)])
def test_each_variant_reads_all_of_the_complex_data(algebra, input_shape):
    model = build_model(build_classifier(input_shape), algebra=algebra)
    expected_shape = {"real": (12, 8), "complex": (6, 8, 2), "quaternion": (12, 8, 4)}[algebra]
    assert model.weights[0].shape == expected_shape and model.output_shape == (None, 3)


@pytest.mark.parametrize(("units", "activation"), [(2, "softmax"), (2, None), (1, "sigmoid"), (1, None)])
def test_classifier_returns_logits_of_the_same_probabilities(units, activation, rng):
    source, x = build_classifier((6,), units, activation), rng.normal(size=(4, 6, 1)).astype("float32")
    model = build_model(source, algebra="real", input_shape=(6, 1), outputs=2, complex_input=False)
    model.set_weights(source.get_weights())
    expected = source(x[..., 0])
    if activation is None:
        expected = keras.ops.softmax(expected) if units == 2 else keras.ops.sigmoid(expected)
    assert_close(keras.ops.softmax(model(x))[:, -1], to_numpy(expected)[:, -1])


def test_input_scaling_and_a_nested_final_activation_are_removed(rng):
    hidden, head = layers.Dense(4), layers.Dense(3)
    inputs = keras.Input((6, 1))
    preprocessing = keras.Sequential([layers.Flatten(), layers.Normalization(axis=None, mean=5.0, variance=9.0)])
    outputs = keras.Sequential([head, layers.Activation("sigmoid"), layers.Flatten()])(
        hidden(preprocessing(inputs / 255))
    )
    source, x = keras.Model(inputs, outputs), rng.normal(size=(4, 6, 1)).astype("float32")
    model = build_model(source, algebra="real", input_shape=(6, 1), complex_input=False, output_type="real")
    model.set_weights(hidden.get_weights() + head.get_weights())
    assert_close(model(x), to_numpy(head(hidden(x[..., 0]))))


@pytest.mark.parametrize("algebra", ["real", "split", "quaternion"])
@pytest.mark.parametrize(("channels", "length"), [(1, None), (2, 32)])
def test_complex_time_series_has_packed_outputs_of_any_length(algebra, channels, length, rng):
    settings = {"input_shape": (None, 2), "outputs": 1, "output_type": "complex", "per_position": True}
    model, x = build_model(build_filter(channels, length), algebra=algebra, **settings), rng.normal(size=(1, 9, 2))
    model.set_weights([np.zeros(weight.shape) for weight in model.weights])
    if algebra == "quaternion":  # The residual connection carries I and Q as the real parts of two channels.
        assert model.weights[0].shape == (3, 2, 4, 4)
    assert_close(model(x), x)


@pytest.mark.parametrize(
    ("create_arch", "settings", "shapes"),
    [
        (lambda: build_classifier((7, 2)), {}, ["(6, 1)", "(6, 2)", "(7, 2)"]),
        (lambda: build_classifier((6, 2)), {"input_shape": (6, 1), "complex_input": False}, ["(6, 1)", "(6, 2)"]),
        (lambda: build_classifier(outputs=4), {}, ["(3,)", "(4,)"]),
        (lambda: build_classifier(outputs=1), {}, ["(3,)", "(1,)"]),
        (lambda: build_filter(2), {}, ["(3,)", "(None, 2)"]),
        (lambda: lambda algebra, width: build_classifier((6, 1)), {}, ["(6, 2)", "(6, 1)"]),
        (
            lambda: keras.Sequential([keras.Input((None, 2)), layers.Conv1D(2, 3)]),
            {"input_shape": (None, 2), "outputs": 1, "output_type": "complex", "per_position": True},
            ["(257, 2)", "(255, 2)"],
        ),
    ],
)
def test_mismatch_with_the_data_gives_both_shapes(create_arch, settings, shapes):
    with pytest.raises(ConfigError) as error:
        build_model(create_arch(), **settings)
    assert all(shape in str(error.value) for shape in shapes), str(error.value)


@pytest.mark.parametrize("algebra", ["real", "complex"])
def test_blueprint_sets_width_activation_and_l2(algebra):
    family = resolve_family(build_classifier(units=20))
    (body,) = family.body(create_blueprint(algebra, width=0.5, activation="modrelu", l2=0.1))
    hidden = body.get_layer("hidden")
    assert (hidden.units, hidden.kernel_regularizer.l2) == (10, pytest.approx(0.05))
    assert body.get_layer("hidden_activation").activation == "modrelu"
    sized = fit_parameter_budget(family, create_blueprint(algebra), 2000)
    assert count_trainable_parameters(family.build(sized, [])) == pytest.approx(2000, rel=0.05)


def test_pickled_family_has_no_weights_and_draws_them_from_the_seed():
    family = resolve_family(build_classifier(units=5000))
    blueprint = create_blueprint(width=0.001)

    def draw_kernel(family, seed):
        keras.utils.set_random_seed(seed)
        return family.build(blueprint, []).get_weights()[0]

    expected, pickled = draw_kernel(family, 1), cloudpickle.dumps(family)
    assert len(pickled) < 10_000
    assert np.array_equal(draw_kernel(pickle.loads(pickled), 1), expected)
    assert np.array_equal(draw_kernel(family, 1), expected) and not np.allclose(draw_kernel(family, 2), expected)


def test_builder_function_takes_complex_input_and_a_budget(rng, tmp_path):
    family = resolve_family(build_complex_classifier)
    assert family.ranks == (1,) and family.includes_head
    model = family.build(fit_parameter_budget(family, create_blueprint(), 86), [], packing=True)
    z = (rng.normal(size=(4, 6, 1, 2)) @ [1, 1j]).astype("complex64")
    kernel, bias, output_kernel, output_bias = (weight @ [1, 1j] for weight in model.get_weights())
    hidden = z[..., 0] @ kernel + bias
    expected = np.abs((np.maximum(hidden.real, 0) + 1j * np.maximum(hidden.imag, 0)) @ output_kernel + output_bias)
    assert count_trainable_parameters(model) == 86
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(z), expected)
    assert fingerprint_model(family.build(create_blueprint(), [])) == fingerprint_model(
        family.build(create_blueprint(), [])
    )
    with pytest.raises(ConfigError, match="activation='modrelu'"):
        family.build(create_blueprint(activation="modrelu"), [])


def test_arch_name_identifies_the_architecture(tmp_path):
    model = build_classifier()
    model.save(tmp_path / "my net.keras")
    name = get_arch_name(model)
    assert re.fullmatch("model_[0-9a-f]{8}", name)
    assert name == get_arch_name(build_classifier()) != get_arch_name(build_classifier(units=9))
    assert get_arch_name(str(tmp_path / "my net.keras")) == name.replace("model", "my_net")
    assert get_arch_name(lambda algebra, width: build_classifier()) == name.replace("model", "lambda")
    assert build_model(tmp_path / "my net.keras").output_shape == (None, 3)


def test_file_is_loaded_in_safe_mode(tmp_path):
    keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: x)]).save(tmp_path / "lambda.keras")
    (tmp_path / "damaged.keras").write_text("text")
    for name, message in [("lambda", "Lambda"), ("damaged", "damaged.keras"), ("missing", "existing file")]:
        with pytest.raises(ConfigError, match=message):
            resolve_family(tmp_path / f"{name}.keras")


@pytest.mark.parametrize(
    ("create_arch", "message"),
    [
        (lambda: "transformer", "mlp"),
        (lambda: None, "build_model"),
        (lambda: scnn.models.mlp("split", (2,), 2), "split algebra"),
        (lambda: lambda: None, "TypeError"),
        (lambda: lambda algebra, width: None, "keras.Model"),
        (lambda: keras.Model(x := keras.Input((2,)), [x * 2, x * 3]), "2 outputs"),
        (lambda: keras.Sequential([keras.Input((2,)), layers.Embedding(2, 2)]), "Embedding"),
    ],
)
def test_invalid_arch_raises_config_error(create_arch, message):
    with pytest.raises(ConfigError, match=message):
        resolve_family(create_arch())


@pytest.mark.parametrize("algebra", ["real", "complex"])
def test_model_with_random_layers_builds(algebra):
    nested = keras.Sequential([keras.Input((6, 2)), layers.GaussianNoise(0.1), layers.Flatten(), layers.Dropout(0.5)])
    model = build_model(keras.Sequential([keras.Input((6, 2)), nested, layers.Dense(3)]), algebra=algebra)
    assert model(np.ones((4, 6, 2), "float32"), training=True).shape == (4, 3)


def test_model_for_i_and_q_takes_the_magnitude():
    settings = {"algebra": "real", "input_shape": (6, 1), "complex_input": False, "magnitude_input": True}
    assert build_model(build_classifier((6, 2)), **settings).weights[0].shape == (6, 8)
    assert build_model(lambda algebra, width: build_classifier((6, 2)), **settings).input_shape == (None, 6, 1)


@pytest.mark.parametrize(
    ("builder", "algebra"),
    [
        (lambda algebra, width: build_classifier((6, 2)), "complex"),
        (lambda algebra, width: build_complex_classifier("complex", width), "split"),
        (lambda algebra, width: build_complex_classifier("complex", width), "real"),
    ],
)
def test_builder_that_ignores_its_algebra_is_rejected(builder, algebra):
    with pytest.raises(ConfigError, match=f"weights in the {algebra} algebra"):
        build_model(builder, algebra=algebra)
