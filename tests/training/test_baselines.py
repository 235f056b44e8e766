"""The least-squares baselines, against filters and polynomials with known coefficients."""

import json
import tracemalloc

import numpy as np
import pytest
from scipy import signal

from scnn.data import Dataset
from scnn.errors import ConfigError
from scnn.training.baselines import Baseline, fit_linear_filter, fit_memory_polynomial


def generate_signal(rng, shape, is_complex):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape) if is_complex else rng.normal(size=shape)


def create_time_series(x, y):
    return Dataset.from_arrays(x, y, layout="signal", task="regress")


@pytest.mark.parametrize("complex_inputs", [False, True])
@pytest.mark.parametrize("complex_targets", [False, True])
def test_a_linear_filter_recovers_a_filter_from_the_first_test_sample(complex_inputs, complex_targets, rng):
    x = generate_signal(rng, (3000, 2), complex_inputs)
    taps = generate_signal(rng, (2, 20), complex_inputs or complex_targets)
    y = signal.lfilter(taps[0], 1, x[:, 0]) + signal.lfilter(taps[1], 1, x[:, 1]) + 7
    dataset = create_time_series(x, y if complex_targets else y.real)
    baseline = fit_linear_filter(dataset)
    assert baseline.evaluate(dataset.test) < -100
    real_channel_count = 4 if complex_inputs and not complex_targets else 2
    assert baseline.parameter_count == (20 * real_channel_count + 1) * (2 if complex_targets else 1)


def test_the_nmse_is_that_of_a_direct_least_squares_fit(rng):
    x = generate_signal(rng, 6000, is_complex=True)
    y = np.roll(x, 3) * (1 - 0.1 * np.abs(x)) + 0.1 * generate_signal(rng, 6000, is_complex=True)
    dataset = create_time_series(x, y)
    design = np.stack([*(np.roll(x, delay) for delay in range(20)), np.ones(len(x))], axis=1)
    train, test = np.arange(19, 4800), np.arange(5400, 6000)
    errors = design[test] @ np.linalg.lstsq(design[train], y[train])[0] - y[test]
    expected = 10 * np.log10(np.sum(np.abs(errors) ** 2) / np.sum(np.abs(y[test]) ** 2))
    assert fit_linear_filter(dataset).evaluate(dataset.test) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("is_complex", [False, True])
def test_a_memory_polynomial_fits_an_oversampled_nonlinearity_in_any_unit(is_complex, unit, rng):
    x = signal.lfilter(signal.firwin(63, 0.1), 1, generate_signal(rng, 3000, is_complex))
    delayed = np.roll(x, 5)
    y = x + (delayed * np.abs(delayed) ** 3 if is_complex else delayed**2)
    offset = 0 if is_complex else 100
    dataset = create_time_series(unit * (x + offset), y)
    assert fit_memory_polynomial(dataset).evaluate(dataset.test) < -70
    assert fit_linear_filter(dataset).evaluate(dataset.test) > -40


def test_a_baseline_is_causal_and_survives_json(rng):
    x = generate_signal(rng, 2000, is_complex=True)
    dataset = create_time_series(x, np.roll(x, -1))
    baseline = fit_linear_filter(dataset)
    restored = Baseline.from_dict(json.loads(json.dumps(baseline.to_dict() | {"test_nmse": 0})))
    assert restored == baseline and abs(restored.evaluate(dataset.test)) < 0.5


def test_a_short_series_with_a_constant_channel_gets_fewer_taps(rng):
    x = np.stack([rng.uniform(-1, 1, 400), np.ones(400)], axis=1)
    dataset = create_time_series(x, x[:, 0] ** 2 + 0.01 * rng.normal(size=400))
    baseline = fit_memory_polynomial(dataset)
    assert baseline.tap_count == 5 and baseline.evaluate(dataset.test) < -28


def test_memory_does_not_grow_with_the_design_matrix(rng):
    x = rng.normal(size=300_000)
    dataset = create_time_series(x, 2 * x)
    tracemalloc.start()
    nmse = fit_linear_filter(dataset).evaluate(dataset.test)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert nmse < -100 and peak_bytes < 4 * x.nbytes


def test_independent_examples_are_rejected(rng):
    with pytest.raises(ConfigError, match="time series"):
        fit_linear_filter(Dataset.from_arrays(rng.normal(size=(40, 32, 1)), np.arange(40) % 2))
