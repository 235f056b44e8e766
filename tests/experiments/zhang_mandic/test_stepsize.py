"""`scnn stepsize` against complex arithmetic in NumPy."""

from unittest import mock

import numpy as np
import pytest

from scnn.experiments import resources
from scnn.experiments.zhang_mandic import figures, lenets, simulation


def test_figure_2_follows_the_analytic_gradient():
    eta, expected = 0.1 - 0.05j, [0.1 - 1j]
    while simulation.compute_saddle_error(w := expected[-1]) >= 1e-6:
        derivative = -np.sin(np.cos(np.cos(w))) * np.sin(np.cos(w)) * np.sin(w)
        expected.append(w - eta * (np.cos(np.cos(np.cos(w))) - 0.1) * derivative.conjugate())
    np.testing.assert_allclose(simulation.compute_saddle_path(eta), expected, atol=1e-5)


def test_figure_3_follows_complex_backpropagation():
    errors = simulation.compute_learning_curves(simulation.METHODS[1], trial_count=2, step_count=20)[1]
    weights, z, target = simulation.generate_trial(1)
    weights, expected = [w.view(complex)[..., 0] for w in weights], []
    for _ in errors:
        first, first_bias, second, second_bias = weights
        hidden = np.tanh(z @ first + first_bias)
        error = hidden @ second + second_bias - target
        hidden_error = error @ second.conj().T * (1 - hidden**2).conj()
        gradients = z.conj().T @ hidden_error, hidden_error.sum(0), hidden.conj().T @ error, error.sum(0)
        weights = [w - (0.02 - 0.01j) * g / len(z) for w, g in zip(weights, gradients, strict=True)]
        expected.append(np.mean(np.abs(error) ** 2))
    np.testing.assert_allclose(errors, expected, rtol=1e-6)


def test_diverged_trials_are_counted_and_stay_in_the_median():
    curves = np.array([[2, 1, 0.5], [2, 9, np.nan], [2, 1, 1.5], [2, 3, 4.0], [2, 1, 1.0]])
    table = figures.create_figure3_report({method.label: curves for method in simulation.METHODS}).tables["figures.md"]
    assert "| 0.02 | 1 | 1.5 | 1 | 2 |" in table


@pytest.mark.slow
def test_the_command_writes_data_and_figures(tmp_path, run_cli, monkeypatch):
    monkeypatch.setattr(simulation, "METHODS", simulation.METHODS[:1])
    create_environments = mock.Mock(wraps=resources.create_worker_environments)
    with mock.patch.object(resources, "create_worker_environments", create_environments):
        status, output = run_cli("stepsize", "--trials", 1, "--steps", 10, "--workers", 3, "--out", tmp_path)
    create_environments.assert_called_once_with(3)
    assert status == 0 and "| 0.1 | 356 |" in output
    assert {"figure2.csv", "figure2.png", "figure3.csv", "figure3.png"} < {path.name for path in tmp_path.iterdir()}


def test_the_lenet_runs_differ_only_in_the_angle():
    rates = {key: complex(config.lr, config.lr_imag) for key, config in lenets.CONFIGS.items()}
    for (optimizer, algebra, degrees, seed), rate in rates.items():
        np.testing.assert_allclose(
            rate / rates[optimizer, algebra, 0, seed], np.exp(1j * np.radians(degrees)), rtol=1e-6
        )
