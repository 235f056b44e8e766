"""Behavior of individual layers, and argument validation."""

import itertools

import keras
import numpy as np
import pytest

import scnn
from scnn import layers
from tests import oracle
from tests.backend import assert_close, compile_function, to_numpy
from tests.checks import generate_complex_normal


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_real_transposed_conv_equals_keras(padding, rng):
    x = rng.normal(size=(2, 5, 3)).astype("float32")
    geometries = [(1, 1, None), (1, 2, None), (2, 1, None), (3, 1, None), (2, 1, 1), (3, 1, 0)]
    for size, (stride, dilation, output_padding) in itertools.product((1, 2, 3, 4), geometries):
        options = {"strides": stride, "padding": padding, "output_padding": output_padding}
        layer = layers.Conv1DTranspose(2, size, dilation_rate=dilation, algebra="real", **options)
        reference = keras.layers.Conv1DTranspose(2, (size - 1) * dilation + 1, **options)
        layer.build(x.shape)
        y = compile_function(layer)(x)
        assert tuple(y.shape) == tuple(reference.compute_output_shape(x.shape)) == layer.compute_output_shape(x.shape)
        if output_padding is None or padding == "valid":  # Otherwise Keras's layer fails or shifts on some backends
            reference.build(x.shape)
            kernel = np.zeros(reference.kernel.shape, "float32")
            kernel[::dilation] = to_numpy(layer.kernel)[..., 0].swapaxes(1, 2)
            reference.kernel.assign(kernel)
            assert_close(y, to_numpy(compile_function(reference)(x)))


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")  # JAX warns of the cast before scnn raises
def test_model_fits_a_complex_gain(rng):
    z = generate_complex_normal(rng, 64, 1)
    model = keras.Sequential([keras.Input((2,)), layers.Dense(1, algebra="complex")])
    loss = scnn.losses.MeanSquaredError(algebra="complex")
    model.compile(keras.optimizers.SGD(0.1), loss, metrics=[scnn.metrics.NMSE()])
    history = model.fit(scnn.pack(z), scnn.pack((1 + 2j) * z), batch_size=8, epochs=5, verbose=0).history
    assert history["nmse"][-1] < -60
    np.testing.assert_allclose(scnn.unpack(to_numpy(model(scnn.pack(z)))), (1 + 2j) * z, atol=1e-3)
    with pytest.raises(ValueError, match=r"scnn\.pack"):
        model.fit(z, scnn.pack((1 + 2j) * z), verbose=0)


@pytest.mark.parametrize("name", ["Conv2D", "Conv2DTranspose", "MaxPooling2D", "Dense", "Modulus"])
def test_error_for_an_rgb_image_names_lift(name):
    sizes = {"Conv2D": (2, 3), "Conv2DTranspose": (2, 3), "Dense": (2,)}.get(name, ())
    with pytest.raises(ValueError, match="Lift"):
        getattr(layers, name)(*sizes, algebra="split")(np.zeros((1, 8, 8, 3)))


@pytest.mark.parametrize("algebra", ["complex", "split", "quaternion"])
@pytest.mark.parametrize("name", ["Dense", "Conv2D", "Conv2DTranspose"])
def test_zero_input_yields_exactly_the_bias(name, algebra, rng):
    sizes = (16,) if name == "Dense" else (16, 5)
    layer = getattr(layers, name)(*sizes, algebra=algebra, bias_initializer="random_normal")
    layer.build(shape := (32, 14, 14, 16))
    y = to_numpy(compile_function(layer)(np.zeros(shape, "float32")))
    assert y.any() and (y == to_numpy(layer.bias).ravel()).all()


def test_regularizers_constraints_and_trainable_apply(rng):
    x = rng.normal(size=(8, 6, 4)).astype("float32")
    options = {"kernel_regularizer": keras.regularizers.L1(0.1), "activity_regularizer": "l2"}
    bounded = layers.Conv1D(2, 3, algebra="split", kernel_constraint="non_neg", use_bias=False, **options)
    frozen = layers.Dense(1, algebra="split", trainable=False)
    model = keras.Sequential([keras.Input((6, 4)), bounded, frozen])
    before = frozen.get_weights()
    model.compile("sgd", "mse")
    model.train_on_batch(x, x[:, :4, :2])
    kernel = to_numpy(bounded.kernel)
    assert len(bounded.weights) == 1 and kernel.min() == 0 and kernel.max() > 0
    assert all(map(np.array_equal, before, frozen.get_weights()))
    bounded(x)
    assert len(bounded.losses) == 2 and pytest.approx(0.1 * np.linalg.norm(kernel, axis=-1).sum()) in [
        float(to_numpy(v)) for v in bounded.losses
    ]


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: layers.Activation("cardioid", algebra="split"), "activation of the split"),
        (lambda: layers.Dense(2, "zrelu", algebra="quaternion"), "activation of the quaternion"),
        (lambda: layers.Dense(2, "softmax", algebra="complex"), "softmax"),
        (lambda: layers.Phase(algebra="split"), "complex algebra"),
        (lambda: layers.Conv2D(2, 3, data_format="channels_first", algebra="split"), "data_format"),
        (lambda: layers.Conv2D(2, 3, padding="causal", algebra="split"), "padding"),
        (lambda: layers.Conv1D(3, 3, groups=2, algebra="split").build((1, 8, 8)), "groups"),
        (lambda: layers.Conv1D(3, 9, algebra="split").build((1, 8, 8)), "does not fit"),
        (lambda: layers.Conv1DTranspose(3, 3, output_padding=1, algebra="split"), "output_padding"),
        (lambda: layers.BatchNormalization(1, algebra="split").build((1, 8, 8)), "axis"),
        (lambda: layers.Dropout(1.0, algebra="split"), "rate"),
        (lambda: layers.Dense(2, algebra="split", lora_rank=2), "lora_rank"),
        (lambda: scnn.Algebra("bad", np.ones((2, 2, 2))), "first unit"),
    ],
)
def test_invalid_argument_raises(create, message):
    with pytest.raises(ValueError, match=message):
        create()


@pytest.mark.parametrize("algebra", ["complex", "quaternion"])
@pytest.mark.parametrize("noise_shape", [None, (None, 1, 50), (50,), (None, None, 1)])
def test_dropout_drops_all_components_together(algebra, noise_shape, rng):
    layer, x = layers.Dropout(0.25, noise_shape, algebra=algebra), np.ones((30, 9, 50 * oracle.PARTS[algebra]), "f")
    y, again = (oracle.unfold(to_numpy(layer(x, training=True)), algebra) for _ in range(2))
    assert (y == y[..., :1]).all() and not np.array_equal(y, again)
    assert np.unique(y) == pytest.approx([0, 4 / 3]) and y.mean() == pytest.approx(1, abs=0.25)
    shared = [(y == y.take([0], axis)).all() for axis in range(3)]
    assert shared == [size == 1 for size in (1, 1, *(noise_shape or (None,) * 3))[-3:]]
    assert np.array_equal(to_numpy(layer(x)), x)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_max_pooling_compares_extreme_moduli(scale):
    x = np.array([[[4, 0], [-3, -3]]], "float32") * np.float32(scale)
    assert np.array_equal(to_numpy(layers.MaxPooling1D(algebra="complex")(x)), x[:, 1:])


def test_custom_algebra_survives_saving(tmp_path, rng):
    golden = scnn.Algebra("golden", [[[1, 0], [0, 1]], [[0, 1], [1, 1]]])  # u * u = 1 + u
    model = keras.Sequential([keras.Input((2,)), layers.Dense(1, algebra=golden, use_bias=False)])
    model.set_weights([np.array([[[2.0, 3.0]]])])
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(np.array([[5.0, 7.0]])), [[31, 50]])
