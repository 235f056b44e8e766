"""Small runs for the tests of inference."""

from unittest import mock

import numpy as np

import scnn
from scnn.models import FAMILIES, Family
from scnn.training import filters, plots

DIGIT_NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "ni\tne"])


def train_lenet(directory, arrays, **options):
    """Train on `arrays`, which are saved as `data.npz` in the run directory."""
    np.savez(directory / "data.npz", **arrays)
    options |= {"algebra": "split", "arch": "baseline", "batch_size": 30, "verbose": False}
    scnn.train_model(directory / "data.npz", output_directory=directory, **options)
    return directory


def build_single_convolution(blueprint):
    """The activation makes the mean over positions depend on their order, so that a transposed input is noticed."""
    return [blueprint.create_conv("conv", blueprint.outputs, 3, real_input=blueprint.real_input, activation="crelu")]


def train_tiny_model(dataset, directory, algebra="real", ranks=(1, 2), **options):
    """Train one convolution for one epoch of few steps, without drawing plots."""
    family = Family(build_single_convolution, ranks=ranks, per_position=True)
    with (
        mock.patch.dict(FAMILIES, tiny=family),
        mock.patch.object(plots, "save_figure"),
        mock.patch.object(plots, "plot_curves"),
        mock.patch.object(filters, "plot_first_kernel"),
    ):
        options = {"epochs": 1, "batch_size": 256, "verbose": False} | options
        return scnn.train_model(dataset, algebra=algebra, arch="tiny", output_directory=directory, **options)


def compute_nmse(targets, outputs):
    return 10 * np.log10(np.sum(np.abs(targets - outputs) ** 2) / np.sum(np.abs(targets) ** 2))


def parse_predictions(output):
    """Return the classes and the probabilities that `scnn predict` printed. Notes have no tabs, and are skipped."""
    _, labels, probabilities = zip(*(line.split("\t") for line in output.splitlines() if "\t" in line), strict=True)
    return list(labels), np.array(probabilities, float)
