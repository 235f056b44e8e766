"""The optimizers against reference implementations in float64 NumPy."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

import scnn
from scnn.optimizers import BarzilaiBorwein, ComplexAdam, ComplexSGD
from tests.backend import BACKEND, assert_close, tensorflow_only

LEARNING_RATE = 0.04 - 0.02j
_rng = np.random.default_rng(5)
X = _rng.normal(size=(16, 6)).view(complex) * [1, 1.5, 0.7]
Y = _rng.normal(size=(16, 4)).view(complex)
INITIAL_KERNEL = _rng.normal(size=(3, 4)).view(complex)
INITIAL_OFFSET = _rng.normal(size=4)


class Offset(keras.layers.Layer):
    """Adds a real weight whose last axis has size 2, but which the optimizers must not rotate."""

    def build(self, shape):
        self.offset = self.add_weight((2, 2), "zeros")

    def call(self, x):
        return x + ops.reshape(self.offset, (-1,))


def build_model(optimizer, **compile_kwargs):
    dense = scnn.layers.Dense(2, algebra="complex", use_bias=False)
    model = keras.Sequential([keras.Input((6,)), dense, Offset()])
    model.set_weights([scnn.pack(INITIAL_KERNEL[..., None]), INITIAL_OFFSET.reshape(2, 2)])
    model.compile(optimizer, scnn.losses.MeanSquaredError(algebra="complex"), **compile_kwargs)
    return model


def flatten_weights(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def fit_weights(model, epochs, batch_size=16, **fit_kwargs):
    model.fit(scnn.pack(X), scnn.pack(Y), batch_size, epochs, verbose=0, shuffle=False, **fit_kwargs)
    return flatten_weights(model)


def compute_gradient(weights):
    """Return dE/dRe + i dE/dIm for a vector of six complex kernel entries and four real offsets."""
    error = X @ weights[:6].reshape(3, 2) + np.ascontiguousarray(weights[6:].real).view(complex) - Y
    return 2 / Y.size * np.concatenate([(X.conj().T @ error).ravel(), error.sum(0).view(float)])


def compute_reference_weights(compute_update, step_count, weight_decay=0.0, clipnorm=np.inf):
    """Subtract `compute_update(iteration, weights, gradient)` at each step. Real weights take its real part."""
    weights = np.concatenate([INITIAL_KERNEL.ravel(), INITIAL_OFFSET])
    for iteration in range(step_count):
        gradient = compute_gradient(weights)
        gradient = gradient * min(1, clipnorm / np.linalg.norm(gradient))
        weights = weights * (1 - weight_decay * abs(LEARNING_RATE)) - compute_update(iteration, weights, gradient)
        weights[6:] = weights[6:].real
    return np.concatenate([weights[:6].view(float), weights[6:].real])


def create_sgd_reference(momentum=0.0, nesterov=False, schedule_factors=None):
    velocity = 0

    def compute_update(iteration, weights, gradient):
        nonlocal velocity
        factor = schedule_factors[iteration] if schedule_factors else 1
        velocity = momentum * velocity + LEARNING_RATE * factor * gradient
        return momentum * velocity + LEARNING_RATE * gradient if nesterov else velocity

    return compute_update


def create_adam_reference(amsgrad=False):
    momentum = velocity = max_velocity = 0

    def compute_update(iteration, weights, gradient):
        nonlocal momentum, velocity, max_velocity
        momentum = 0.9 * momentum + 0.1 * gradient.view(float)
        velocity = 0.999 * velocity + 0.001 * gradient.view(float) ** 2
        max_velocity = np.maximum(max_velocity, velocity)
        sqrt_preconditioner = (np.sqrt(max_velocity if amsgrad else velocity) + 1e-7) ** -0.5
        rotated = (LEARNING_RATE * (sqrt_preconditioner * momentum).view(complex)).view(float)
        bias_correction = np.sqrt(1 - 0.999 ** (iteration + 1)) / (1 - 0.9 ** (iteration + 1))
        return (sqrt_preconditioner * rotated).view(complex) * bias_correction

    return compute_update


def create_secant_reference(rule="short", period=1):
    history, step = [], LEARNING_RATE

    def compute_update(iteration, weights, gradient):
        nonlocal step
        history.append((weights, gradient))
        if (iteration + 1) % period == 0 and iteration >= period:
            s, y = np.mean(history[-period:], 0) - np.mean(history[-2 * period : -period], 0)
            new_step = np.vdot(s, s) / np.vdot(s, y) if rule == "long" else np.vdot(y, s) / np.vdot(y, y)
            if rule == "real":
                new_step = new_step.real
            clipped_modulus = np.clip(abs(new_step), abs(LEARNING_RATE) / 4, abs(LEARNING_RATE) * 4)
            step = new_step if period == 1 else 0.75 * step + 0.25 * new_step / abs(new_step) * clipped_modulus
        return step * gradient

    return compute_update


# name: (optimizer constructor, reference constructor)
CASES = {
    "sgd": (ComplexSGD, create_sgd_reference),
    "momentum": (partial(ComplexSGD, momentum=0.8), partial(create_sgd_reference, 0.8)),
    "nesterov": (partial(ComplexSGD, momentum=0.8, nesterov=True), partial(create_sgd_reference, 0.8, nesterov=True)),
    "adam": (ComplexAdam, create_adam_reference),
    "amsgrad": (partial(ComplexAdam, amsgrad=True), partial(create_adam_reference, amsgrad=True)),
    "bb": (BarzilaiBorwein, create_secant_reference),
    "bb long": (partial(BarzilaiBorwein, rule="long"), partial(create_secant_reference, "long")),
    "bb real": (partial(BarzilaiBorwein, rule="real", guard=False), partial(create_secant_reference, "real")),
    "bb period": (partial(BarzilaiBorwein, period=2), partial(create_secant_reference, period=2)),
}
REPRESENTATIVE_CASES = ["momentum", "adam", "bb", "bb period"]


def create_optimizer(case, **kwargs):
    constructor, _ = CASES[case]
    return constructor(LEARNING_RATE, **kwargs)


def compute_expected_weights(case, step_count, **kwargs):
    _, create_reference = CASES[case]
    return compute_reference_weights(create_reference(), step_count, **kwargs)


@pytest.mark.parametrize("case", CASES)
def test_fit_matches_reference(case):
    assert_close(fit_weights(build_model(create_optimizer(case)), 7), compute_expected_weights(case, 7))


@pytest.mark.parametrize("case", REPRESENTATIVE_CASES)
def test_clipping_weight_decay_loss_scaling_and_accumulation(case):
    optimizer = create_optimizer(
        case, global_clipnorm=3.0, weight_decay=0.3, loss_scale_factor=64.0, gradient_accumulation_steps=2
    )
    expected = compute_expected_weights(case, 5, weight_decay=0.3, clipnorm=3.0)
    assert_close(fit_weights(build_model(optimizer), 5, batch_size=8), expected, 1e-4)


@pytest.mark.parametrize("case", REPRESENTATIVE_CASES)
def test_xla_with_dynamic_loss_scaling(case):
    optimizer = keras.optimizers.LossScaleOptimizer(create_optimizer(case), dynamic_growth_steps=2)
    model = build_model(optimizer, jit_compile=BACKEND != "torch")
    assert_close(fit_weights(model, 5), compute_expected_weights(case, 5))


@pytest.mark.parametrize("case", REPRESENTATIVE_CASES)
def test_custom_training_loop(case):
    optimizer = create_optimizer(case)
    model = build_model(optimizer)
    for _ in range(5):
        kernel, offset = model.get_weights()
        gradient = compute_gradient(np.concatenate([scnn.unpack(kernel).ravel(), offset.ravel()], dtype=complex))
        gradients = gradient[:6].view(float).reshape(3, 2, 2), gradient[6:].real.reshape(2, 2)
        optimizer.apply([ops.array(value, "float32") for value in gradients], model.trainable_variables)
    assert_close(flatten_weights(model), compute_expected_weights(case, 5))


def check_optimizers_on_two_replicas():
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    for case in REPRESENTATIVE_CASES:
        with strategy.scope():
            model = build_model(create_optimizer(case, weight_decay=0.3))
        assert_close(fit_weights(model, 6), compute_expected_weights(case, 6, weight_decay=0.3))
        assert np.array_equal(*strategy.experimental_local_results(model.weights[0].value))


@tensorflow_only
@pytest.mark.slow
def test_mirrored_strategy_matches_reference():
    # Logical devices must be configured before TensorFlow runs an operation, so this needs a new process.
    script = f"import {__name__} as module; module.check_optimizers_on_two_replicas()"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("case", REPRESENTATIVE_CASES)
def test_saved_model_resumes_exactly(case, tmp_path):
    model = build_model(create_optimizer(case))
    fit_weights(model, 3)
    model.save(tmp_path / "model.keras")
    loaded_model = keras.saving.load_model(tmp_path / "model.keras", {"Offset": Offset})
    assert np.array_equal(fit_weights(loaded_model, 3), fit_weights(model, 3))


@pytest.mark.parametrize(
    ("optimizer_class", "keras_class"), [(ComplexSGD, keras.optimizers.SGD), (ComplexAdam, keras.optimizers.Adam)]
)
def test_real_learning_rate_matches_keras(optimizer_class, keras_class):
    expected = fit_weights(build_model(keras_class(0.03)), 4)
    assert_close(fit_weights(build_model(optimizer_class(0.03)), 4), expected, 1e-6)


def test_schedule_scales_the_modulus_and_preserves_the_angle():
    schedule = keras.optimizers.schedules.ExponentialDecay(abs(LEARNING_RATE), 1, 0.5)
    angle = np.angle(LEARNING_RATE)
    expected = compute_reference_weights(create_sgd_reference(schedule_factors=(1, 0.5, 0.25)), 3)
    assert_close(fit_weights(build_model(ComplexSGD(schedule, angle=angle)), 3), expected)

    compute_update = create_secant_reference()
    expected = compute_reference_weights(lambda iteration, *args: 0.5**iteration * compute_update(iteration, *args), 3)
    assert_close(fit_weights(build_model(BarzilaiBorwein(schedule, angle=angle)), 3), expected)


def test_callback_scales_the_modulus_and_preserves_the_angle():
    callback = keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=1, min_delta=1e9)
    expected = compute_reference_weights(create_sgd_reference(schedule_factors=(1, 1, 0.5, 0.25)), 4)
    assert_close(fit_weights(build_model(ComplexSGD(LEARNING_RATE)), 4, callbacks=[callback]), expected)


@pytest.mark.parametrize("optimizer_class", [ComplexSGD, ComplexAdam, BarzilaiBorwein])
def test_invalid_learning_rate_raises(optimizer_class):
    for learning_rate in (0.02j, -0.01, 0.0, -1 + 1j):
        with pytest.raises(ValueError, match="Theorem 2"):
            optimizer_class(learning_rate)
    config = optimizer_class(0.02j, allow_ascent=True).get_config()
    assert optimizer_class.from_config(config).angle == pytest.approx(np.pi / 2)

    with pytest.raises(ValueError, match="two components"):
        optimizer_class(LEARNING_RATE).build(scnn.lenet("real").trainable_variables)

    schedules = keras.optimizers.schedules
    for schedule in (
        schedules.ExponentialDecay(LEARNING_RATE, 1, 0.5),
        schedules.PiecewiseConstantDecay([5], [LEARNING_RATE, LEARNING_RATE / 10]),
        schedules.PiecewiseConstantDecay([5], [0.1, LEARNING_RATE]),
        schedules.CosineDecay(0.0, 10, warmup_target=LEARNING_RATE, warmup_steps=2),
        lambda: LEARNING_RATE,
    ):
        with pytest.raises(ValueError, match="angle"):
            optimizer_class(schedule)
    with pytest.raises(ValueError, match="angle"):
        optimizer_class(LEARNING_RATE).learning_rate = 0.1j
