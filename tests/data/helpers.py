"""Data sets and batches for the tests of the DataSpec."""

import numpy as np

from scnn.data import load_dataset
from scnn.data.preprocessing import to_model_inputs


def load_arrays(directory, arrays, **options):
    np.savez(directory / "data.npz", **arrays)
    return load_dataset(directory / "data.npz", **options)


def get_batches(dataset):
    """Return the model's inputs and the targets of each split."""
    return [
        (to_model_inputs(split.x[split.indices], dataset.spec.scaling.unit, split.clip_limit), split.y[split.indices])
        for split in dataset.splits.values()
    ]


def assert_same_batches(dataset, expected):
    for (x, y), (expected_x, expected_y) in zip(get_batches(dataset), get_batches(expected), strict=True):
        np.testing.assert_array_equal(x, expected_x)
        np.testing.assert_array_equal(y, expected_y)


def generate_complex(rng, *shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype("complex64")


def stack_iq(z, axis=-1):
    return np.stack([z.real, z.imag], axis)
