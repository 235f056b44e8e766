"""Whether a complex learning rate helps the LeNets: short MNIST runs at one modulus and several angles.

Conjugation maps a network to an equally likely one, and an angle to its negative, so one sign is enough.
"""

import cmath
import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from scnn.experiments import tables
from scnn.experiments.experiment import Experiment, RecordsByConfig, Report
from scnn.experiments.statistics import SUMMARY_LEGEND, format_summary
from scnn.training import plots
from scnn.training.config import Config
from scnn.training.recipes import PAPER

type RunKey = tuple[str, str, int, int]
"""An optimizer, an algebra, an angle in degrees and a seed."""

OPTIMIZERS = ("sgd", "adam")
ALGEBRAS = ("complex", "split")
ANGLES = (0, -30, -60)
SEEDS = (0, 1, 2)
EPOCHS = 2


def _create_config(optimizer: str, algebra: str, angle: int, seed: int) -> Config:
    config = PAPER.create_config(algebra, "baseline", optimizer=optimizer, epochs=EPOCHS, seed=seed)
    rate = cmath.rect(config.lr, math.radians(angle))
    return replace(config, lr=round(rate.real, 10), lr_imag=round(rate.imag, 10))


CONFIGS = {key: _create_config(*key) for key in itertools.product(OPTIMIZERS, ALGEBRAS, ANGLES, SEEDS)}


def _get_error_matrix(errors: Mapping[RunKey, float], optimizer: str, algebra: str) -> np.ndarray:
    """Return the test errors `(angles, seeds)`, with NaN for missing runs."""
    return np.array([[errors.get((optimizer, algebra, angle, seed), np.nan) for seed in SEEDS] for angle in ANGLES])


def _plot_errors(errors: Mapping[RunKey, float]) -> Figure:
    title = f"Baseline LeNets after {EPOCHS} epochs of MNIST: each seed, and the mean"
    figure, (panels,) = plots.create_figure(1, len(OPTIMIZERS), title)
    for optimizer, axes in zip(OPTIMIZERS, panels, strict=True):
        for algebra in ALGEBRAS:
            matrix, color = _get_error_matrix(errors, optimizer, algebra), plots.ALGEBRA_COLORS[algebra]
            axes.plot(ANGLES, matrix, ".", color=color, alpha=0.5)
            axes.plot(ANGLES, matrix.mean(axis=1), color=color, label=algebra)
        axes.set(title=optimizer, xlabel="angle of the learning rate (degrees)", ylabel="test error (%)")
        axes.set(xticks=ANGLES, ylim=(0, None))
        axes.legend()
    return figure


def create_report(records: RecordsByConfig) -> Report:
    errors = {key: records[config]["test_error"] for key, config in CONFIGS.items() if config in records}
    rows = [["Optimizer and algebra", *(f"{angle}°" for angle in ANGLES)]]
    for optimizer, algebra in itertools.product(OPTIMIZERS, ALGEBRAS):
        samples = [row[~np.isnan(row)].tolist() for row in _get_error_matrix(errors, optimizer, algebra)]
        rows.append([f"{optimizer}, {algebra}", *map(format_summary, samples)])
    header = ["optimizer", "algebra", "degrees", "seed", "test_error"]
    caption = f"MNIST test error (%) after {EPOCHS} epochs, by the angle of the learning rate: {SUMMARY_LEGEND}."
    texts = {
        "lenets.md": tables.format_markdown(rows, caption),
        "lenets.csv": tables.format_csv([header, *([*key, error] for key, error in errors.items())]),
    }
    return Report(texts, {"lenets.png": _plot_errors(errors)}, {CONFIGS[key] for key in errors})


EXPERIMENT = Experiment(list(CONFIGS.values()), create_report)
