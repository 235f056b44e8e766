"""Zhang and Mandic's convergence results, and the Barzilai-Borwein guard, on objectives with known gradients."""

import numpy as np
from keras import ops

import scnn
from scnn.optimizers import BarzilaiBorwein, ComplexSGD
from scnn.optimizers.barzilai_borwein import RULES
from tests.backend import to_numpy

# E = w^H A w, where A has the eigenvalues 1 and 3. The Wirtinger gradient A w has the Lipschitz constant L = 3.
HESSIAN = np.array([[2, 1j], [-1j, 2]])


def compute_trajectory(optimizer, initial_weights, wirtinger_gradient, step_count):
    """Return the initial complex weights and those after each step, given dE/dw* as a function of the weights."""
    layer = scnn.layers.Dense(len(initial_weights), algebra="complex", use_bias=False, dtype="float32")
    layer.build((1, 2))
    trajectory = [np.array(initial_weights, complex)]
    layer.kernel.assign(scnn.pack(trajectory[0][None, :, None]))
    for _ in range(step_count):
        gradient = scnn.pack(2 * wirtinger_gradient(trajectory[-1])[None, :, None])
        optimizer.apply([ops.array(gradient, "float32")], [layer.kernel])
        trajectory.append(scnn.unpack(to_numpy(layer.kernel)).ravel())
    return np.array(trajectory)


def compute_quadratic_losses(eta, step_count=8):
    optimizer = ComplexSGD(eta / 2, allow_ascent=True)
    trajectory = compute_trajectory(optimizer, [1, 0.5 - 1j], lambda w: HESSIAN @ w, step_count)
    return np.einsum("ka,ab,kb->k", trajectory.conj(), HESSIAN, trajectory).real


def test_guard_handles_negative_curvature():
    guarded = compute_trajectory(BarzilaiBorwein(0.1, guard=True), [1j], lambda w: -w, 2)
    unguarded = compute_trajectory(BarzilaiBorwein(0.1, guard=False), [1j], lambda w: -w, 2)
    np.testing.assert_allclose([guarded[-1], unguarded[-1]], [[2.4j], [0]], atol=1e-6)


def test_guard_handles_zero_denominators():
    for rule in RULES:
        linear = compute_trajectory(BarzilaiBorwein(0.1, rule=rule), [0], np.ones_like, 3)
        np.testing.assert_allclose(linear[:, 0], [0, -0.2, -0.4, -0.6], rtol=1e-6)
        converged = compute_trajectory(BarzilaiBorwein(0.1, rule=rule), [1, 2j], lambda w: [1, 3] * (w - 1j), 30)
        np.testing.assert_allclose(converged[-1], [1j, 1j], atol=1e-6)


def test_theorem_2_bounds_the_step_sizes_that_descend():
    """On a quadratic, theta is 1/2, so the bound is Re(eta) > L |eta|^2 / 2: a disk of radius 1 / L around 1 / L."""
    for direction in np.exp(1j * np.array([0, 1, 2, -2.5])):
        assert (np.diff(compute_quadratic_losses((1 + 0.95 * direction) / 3)) < 0).all()
        assert np.diff(compute_quadratic_losses((1 + 1.2 * direction) / 3, 12))[-1] > 0
    assert (np.diff(compute_quadratic_losses(0.1j)) > 0).all()


def test_remark_5_imaginary_part_slows_descent_on_a_quadratic():
    real, small_imag, large_imag = (compute_quadratic_losses(0.2 + imag * 1j)[1:] for imag in (0, -0.05, 0.15))
    assert (real < small_imag).all() and (small_imag < large_imag).all()
