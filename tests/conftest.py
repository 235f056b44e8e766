import keras
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import scnn
from scnn import cli

settings.register_profile(
    "quick", max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def rng():
    keras.utils.set_random_seed(0)
    return np.random.default_rng(0)


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command in this process, and returns its exit status and its output."""

    def run_command(*arguments):
        try:
            status = cli.main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            status = system_exit.code
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return run_command


@pytest.fixture(scope="session")
def digit_arrays():
    """A few MNIST digits, under the array names of a user's file."""
    dataset = scnn.load_dataset("mnist-sample")
    return {
        "x_train": dataset.train.x[:300],
        "y_train": dataset.train.y[:300],
        "x_test": dataset.test.x[:40],
        "y_test": dataset.test.y[:40],
    }


@pytest.fixture(scope="session")
def digits_path(digit_arrays, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "own.npz"  # The runs in fixtures/format-1 were trained under this name.
    np.savez(path, **digit_arrays)
    return path
