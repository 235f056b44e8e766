"""Reconstruct images from a subset of their Fourier coefficients, as in MRI, with an unrolled network.

The magnitudes are grayscale images, by default from CIFAR-10 (Krizhevsky, Nair and Hinton). The phase is simulated as
a smooth random field. The simulated scanner measures the central rows of the spectrum and a random subset of the rest.
"""

import argparse

import keras
import numpy as np
from matplotlib import pyplot as plt

import scnn
from scnn import layers

SAMPLING_FRACTION = 0.375
STAGE_COUNT = 4
FILTERS = 12
BATCH_SIZE = 8


def add_random_phase(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Convert uint8 images to grayscale in [0, 1], and multiply each by a random quadratic phase."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in pixels.shape[1:3]), indexing="ij")
    basis = np.stack([np.full_like(y, np.pi), y, x, y * x, y**2, x**2], axis=-1)
    phase = np.einsum("hwt,nt->nhw", basis, rng.uniform(-1, 1, (len(pixels), 6)))
    return (pixels.mean(-1) / 255 * np.exp(1j * phase))[..., None].astype("complex64")


def create_sampling_mask(height: int) -> np.ndarray:
    """Return a fixed mask of shape (height, 1, 1) that selects the central eighth of the rows and random others."""
    distance = abs(np.arange(height) - height // 2)
    priority = np.where(distance <= height // 16, 0, np.random.default_rng(0).random(height) * distance)
    sampled_rows = np.argsort(priority)[: round(SAMPLING_FRACTION * height)]
    return np.isin(np.arange(height), sampled_rows).astype("float32")[:, None, None]


def simulate_scan(images: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the centered spectra of `images`, with zeros in the rows that are not measured."""
    spectra = np.fft.fft2(np.fft.ifftshift(images, (1, 2)), axes=(1, 2), norm="ortho")
    return np.fft.fftshift(spectra, (1, 2)) * mask


def build_model(shape: tuple[int, ...], mask: np.ndarray, stage_count: int) -> keras.Model:
    """Build a model from scans to images. Each stage refines the image, then restores its measured coefficients."""
    fft, inverse_fft = layers.FFT(centered=True), layers.FFT(centered=True, inverse=True)
    inputs = keras.Input(shape, dtype="complex64")
    measured = layers.Pack()(inputs)
    image = inverse_fft(measured)
    for _ in range(stage_count):
        x = image
        for _ in range(2):
            x = layers.Conv2D(FILTERS, 3, padding="same", activation="crelu", algebra="complex")(x)
        residual = layers.Conv2D(1, 3, padding="same", kernel_initializer="zeros", algebra="complex")(x)
        image = inverse_fft(measured + fft(image + residual) * (1 - mask))
    return keras.Model(inputs, layers.Unpack()(image))


def compute_psnr(images: np.ndarray, reconstructions: np.ndarray) -> float:
    """Return the mean PSNR of the magnitudes in dB, for a peak value of 1."""
    squared_errors = np.mean((abs(images) - abs(reconstructions)) ** 2, axis=(1, 2, 3))
    return float(np.mean(-10 * np.log10(squared_errors)))


def plot_reconstructions(images: np.ndarray, zero_filled: np.ndarray, reconstructions: np.ndarray, path: str) -> None:
    rows = [
        ("ground truth", abs(images), "gray", 0.0, 1.0),
        ("zero filling", abs(zero_filled), "gray", 0.0, 1.0),
        ("network", abs(reconstructions), "gray", 0.0, 1.0),
        ("network, phase", np.angle(reconstructions), "twilight", -np.pi, np.pi),
    ]
    _, grid = plt.subplots(len(rows), 8, figsize=(9, 5), layout="constrained")
    for row_axes, (label, values, colormap, vmin, vmax) in zip(grid, rows, strict=True):
        for axes, image in zip(row_axes, values, strict=False):
            axes.imshow(image[..., 0], colormap, vmin=vmin, vmax=vmax)
            axes.set(xticks=[], yticks=[])
        row_axes[0].set_ylabel(label)
    plt.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="cifar10", help="the name of a data set, as for scnn train")
    parser.add_argument("--steps", type=int, default=4000, help="training steps")
    parser.add_argument("--plot", default="imaging.png", help="the output file for the reconstructions")
    arguments = parser.parse_args()
    dataset = scnn.load_dataset(arguments.dataset)
    rng = np.random.default_rng(0)
    keras.utils.set_random_seed(0)

    indices = rng.choice(dataset.train.indices, arguments.steps * BATCH_SIZE)
    images = add_random_phase(dataset.train.x[indices], rng)
    mask = create_sampling_mask(images.shape[1])
    model = build_model(images.shape[1:], mask, STAGE_COUNT)
    learning_rate = keras.optimizers.schedules.CosineDecay(3e-3, arguments.steps)
    model.compile(keras.optimizers.Adam(learning_rate), scnn.losses.MeanAbsoluteError(algebra="complex"))
    model.fit(simulate_scan(images, mask), images, BATCH_SIZE, verbose=0)

    zero_filling_model = build_model(images.shape[1:], mask, stage_count=0)
    for name, split in (("val", dataset.val), ("test", dataset.test)):
        images = add_random_phase(split.x[split.indices], np.random.default_rng(1))
        scans = simulate_scan(images, mask)
        zero_filled = zero_filling_model.predict(scans, 250, verbose=0)
        reconstructions = model.predict(scans, 250, verbose=0)
        print(
            f"{name}: PSNR {compute_psnr(images, zero_filled):.2f} dB by zero filling, "
            f"{compute_psnr(images, reconstructions):.2f} dB by the network of {model.count_params():,} parameters"
        )
    plot_reconstructions(images, zero_filled, reconstructions, arguments.plot)


if __name__ == "__main__":
    main()
