import pytest

from tests.inference.runs import DIGIT_NAMES, train_lenet


@pytest.fixture(scope="session")
def run_directory(digit_arrays, tmp_path_factory):
    """A run on pixels in [0, 1], with words as classes."""
    arrays = {key: DIGIT_NAMES[value] if key[0] == "y" else value / 255 for key, value in digit_arrays.items()}
    return train_lenet(tmp_path_factory.mktemp("run"), arrays, epochs=5, recipe="modern")
