"""Random inputs, and the assertions that several test files share."""

import numpy as np
import pytest

from scnn import backend
from scnn.ops import products
from tests import oracle
from tests.backend import BACKEND, assert_close, compute_vjp, trace_vjp

ALGEBRAS = list(oracle.BUILT_IN_ALGEBRAS)
SELECTS_STRATEGIES = not backend.list_accelerators()
"""Whether the cost model selects convolution strategies. Otherwise every convolution uses `"block"`."""
FUSES_FORMULAS = BACKEND == "tensorflow" and not backend.list_accelerators()
tensorflow_cpu_only = pytest.mark.skipif(not FUSES_FORMULAS, reason="needs the TensorFlow backend on a CPU")


def generate_random_arrays(rng, *shapes):
    return [rng.normal(size=shape).astype("float32") for shape in shapes]


def generate_complex_normal(rng, *shape):
    return generate_random_arrays(rng, (*shape, 2))[0].view("complex64")[..., 0]


def check_values_and_gradients(function, reference, arrays, rng, graph=False):
    """Compare `function` with `reference`: its value, and a random directional derivative for each argument."""
    expected = reference(*arrays)
    (upstream,) = generate_random_arrays(rng, expected.shape)
    actual, gradients = trace_vjp(function)(upstream, *arrays) if graph else compute_vjp(function, upstream, *arrays)
    assert_close(actual, expected)
    for index, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape)

        def compute_loss(argument, index=index):
            return np.sum(reference(*arrays[:index], argument, *arrays[index + 1 :]) * upstream)

        error = abs(
            np.sum(gradient * direction) - oracle.compute_directional_derivative(compute_loss, arrays[index], direction)
        )
        assert error <= 1e-4 * np.linalg.norm(gradient) + 1e-6


def assert_local(actual, baseline, affected_mask):
    """Assert that `actual`, computed with an outlier, equals `baseline` outside `affected_mask`."""
    assert_close(actual[~affected_mask], baseline[~affected_mask], 1e-4)


def record_calls(monkeypatch, module, name):
    """Patch the function `name` of `module`, and return a list that receives the positional arguments of each call."""
    function, calls = getattr(module, name), []

    def record_call(*args, **kwargs):
        calls.append(args)
        return function(*args, **kwargs)

    monkeypatch.setattr(module, name, record_call)
    return calls


def record_strategies(monkeypatch):
    """Return a list that receives the name of each strategy that a convolution or a dense product selects."""
    select_strategy, names = products.select_strategy, []

    def record_strategy(*args):
        names.append(select_strategy(*args))
        return names[-1]

    monkeypatch.setattr(products, "select_strategy", record_strategy)
    return names
