"""Synthetic segmentation data."""

import numpy as np

LABELS = np.array([3, 7, 20], np.uint8)


def generate_scene(shape=(72, 90), seed=0, field_size=9):
    """Return complex inputs with two channels, and a label map of square fields whose class sets the inputs' mean."""
    rng = np.random.default_rng(seed)
    fields = rng.integers(len(LABELS), size=[size // field_size + 1 for size in shape])
    classes = fields[np.ix_(*(np.arange(size) // field_size for size in shape))]
    noise = rng.normal(size=(*shape, 2)) + 1j * rng.normal(size=(*shape, 2))
    means = np.exp(2j * np.pi * classes / len(LABELS))
    return (means[..., None] + 0.3 * noise).astype(np.complex64), LABELS[classes]


def generate_tiles(count, shape=(16, 16)):
    x, y = zip(*(generate_scene(shape, seed, field_size=5) for seed in range(count)), strict=True)
    return np.stack(x), np.stack(y)


def split_pixels(y, fraction=0.05):
    """Return a map with a random `fraction` of the labels, and one with the others. 0 is unlabeled."""
    is_train = np.random.default_rng(0).random(y.shape) < fraction
    return y * is_train, y * ~is_train
