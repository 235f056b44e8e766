"""The paper's LeNets.

`author-outputs.json` holds measured outputs of Anderson's code (commit 8833113) on random
weights, with the algebra passed through every layer for the split-complex cases.
"""

import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

import scnn
from tests.backend import BACKEND, assert_close, compute_vjp, tensorflow_only, to_numpy

AUTHOR_OUTPUTS = json.loads((Path(__file__).parents[1] / "fixtures/author-outputs.json").read_text())


@pytest.mark.parametrize("case", AUTHOR_OUTPUTS["cases"])
@pytest.mark.parametrize("repeat_count", [1, 50], ids=["batch 4", "batch 200"])
def test_matches_the_authors_code(case, repeat_count):
    expected, rng = AUTHOR_OUTPUTS["cases"][case], np.random.RandomState(AUTHOR_OUTPUTS["seed"])
    model = scnn.lenet(*case.split("/"), l2=5e-3, kernel_initializer="zeros")
    images = np.tile(rng.uniform(0, 1, (4, 32, 32, 3)), (repeat_count, 1, 1, 1)).astype("float32")
    labels = np.tile(rng.randint(0, 10, 4), repeat_count)
    weights = [np.stack([rng.normal(0, 0.05, w.shape[:-1]) for _ in range(w.shape[-1])], -1) for w in model.weights]

    def compute_outputs(*values):
        logits, _, penalties = model.stateless_call(values, [], images, training=True, return_losses=True)
        cross_entropy = ops.mean(ops.sparse_categorical_crossentropy(labels, logits, from_logits=True))
        return ops.concatenate([ops.stack([cross_entropy, sum(penalties)]), ops.ravel(logits)])

    outputs, gradients = compute_vjp(compute_outputs, np.arange(2 + 10 * len(images)) < 2, *weights)
    assert model.count_params() == expected["real_parameters"]
    assert_close(outputs[2:], np.tile(np.ravel(expected["logits"]), repeat_count))
    assert outputs[:2] == pytest.approx([expected["cross_entropy"], expected["l2_penalty"]], rel=2e-5)
    norm = np.sqrt(sum(np.square(g, dtype=float).sum() for g in gradients))
    assert norm == pytest.approx(expected["gradient_norm"], rel=2e-5)


def test_split_and_complex_differ_with_equal_weights(rng):
    split, complex_ = scnn.lenet("split"), scnn.lenet("complex")
    complex_.set_weights(split.get_weights())
    x = rng.random((2, 32, 32, 3), "float32")
    assert np.abs(split.predict_on_batch(x) - complex_.predict_on_batch(x)).max() > 0.1


def test_default_initializer_draws_independent_components(rng):
    model = scnn.lenet("split", "deep")
    first, second = (to_numpy(model.get_layer(name).kernel) for name in ("c5", "c5b"))
    max_outlier_count = 20 if BACKEND == "torch" else 0  # On torch, Keras redraws at most four times.
    assert (np.abs(second) > 0.2).sum() <= max_outlier_count and second.std() == pytest.approx(0.088, abs=0.002)
    components = [kernel[..., index].ravel()[:9000] for kernel in (first, second) for index in (0, 1)]
    assert np.abs(np.corrcoef(components) - np.eye(4)).max() < 0.05
    assert not to_numpy(model.get_layer("c5").bias).any()


def test_real_input_equals_a_zero_imaginary_part(rng):
    real = scnn.lenet("split", input_shape=(28, 28, 1))
    packed = scnn.lenet("split", input_shape=(28, 28, 2), real_input=False)
    packed.set_weights(real.get_weights())
    x = rng.random((2, 28, 28, 1), "float32")
    assert_close(real.predict_on_batch(x), packed.predict_on_batch(scnn.pack(x)))


@pytest.mark.parametrize("shape", [(1, 1, 1), (35, 20, 2), (50, 37, 4)])
def test_lenet_accepts_any_image_size(shape, rng):
    assert scnn.lenet("complex", input_shape=shape, classes=3, kernel_initializer="ones").predict_on_batch(
        rng.random((1, *shape))
    ).shape == (1, 3)


class Subclassed(keras.Model):
    def __init__(self, stack):
        super().__init__()
        self.stack = stack

    def call(self, x):
        for layer in self.stack:
            x = layer(x)
        return x


@pytest.mark.parametrize("style", ["sequential", "functional", "subclassed"])
def test_layers_train_in_every_model_type(style, rng):
    stack = [
        scnn.layers.Lift(algebra="split"),
        scnn.layers.Conv2D(4, 3, algebra="split"),
        scnn.layers.Activation("relu", algebra="split"),
        keras.layers.Flatten(),
        scnn.layers.Dense(2, algebra="split"),
        scnn.layers.Modulus(algebra="split"),
    ]
    model = keras.Sequential(stack) if style == "sequential" else Subclassed(stack)
    if style == "functional":
        inputs = keras.Input((6, 6, 1))
        model = keras.Model(inputs, model.call(inputs))
    x, y = rng.normal(size=(17, 6, 6, 1)).astype("float32"), rng.integers(2, size=17)
    model.compile(keras.optimizers.Adam(0.03), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = model.fit(x, y, batch_size=8, epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 3
    assert_close(model.predict_on_batch(x[:1]), model.predict(x, verbose=0)[:1])


def test_new_process_loads_a_model_after_only_importing_scnn(tmp_path, rng):
    model, x = scnn.lenet("split", l2=5e-3), rng.random((3, 32, 32, 3), "float32")
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", x)
    script = (
        "import sys, keras, numpy as np, scnn\n"
        "assert 'tensorflow_datasets' not in sys.modules\n"
        "np.save('y.npy', keras.saving.load_model('model.keras').predict(np.load('x.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert_close(model.predict_on_batch(x), np.load(tmp_path / "y.npy"))


@tensorflow_only
@pytest.mark.parametrize("accelerators", [(), ("a GPU",)], ids=["CPU path", "GPU path"])
def test_training_step_compiles_with_xla_and_gives_the_same_weights(accelerators, rng, monkeypatch):
    x, y = rng.random((64, 32, 32, 3), "float32"), rng.integers(10, size=64)
    plain, compiled = scnn.lenet("split"), scnn.lenet("split")
    compiled.set_weights(plain.get_weights())
    for model in (plain, compiled):
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(0.01), loss, jit_compile=model is compiled)
        model.train_on_batch(x, y)
        monkeypatch.setattr(scnn.backend, "list_accelerators", lambda: accelerators)  # for the compiled model
    for a, b in zip(plain.get_weights(), compiled.get_weights(), strict=True):
        assert_close(a, b, 1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algebra": "octonion"}, "algebra"),
        ({"arch": "tall"}, "arch"),
        ({"l2": -1}, "l2"),
        ({"classes": 0}, "classes"),
        ({"width": 0}, "width"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        scnn.lenet(**{"algebra": "split", **arguments})
