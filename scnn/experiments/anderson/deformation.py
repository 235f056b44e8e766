"""Whether complex networks are robust to rotation, and split-complex ones to shear.

LeNets train on undeformed digits. The criterion is a run's error increase: its mean error over all nonzero amounts of
a deformation, minus its error without it. An algebra is robust if its increase is clearly below both others'.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import partial

import keras
import numpy as np
from matplotlib.figure import Figure

from scnn.data import SAMPLE_DATASET, Dataset, load_dataset
from scnn.data.preprocessing import to_model_inputs
from scnn.experiments import tables
from scnn.experiments.anderson.warps import WARPS, warp_images
from scnn.experiments.experiment import (
    QUICK_CAPTION,
    Experiment,
    RecordsByConfig,
    RecordsByName,
    Report,
    apply_quick_mode,
    collect_configs,
    format_parameter_count,
    get_test_errors,
    group_records,
    repeat_configs,
)
from scnn.experiments.statistics import INTERVAL_LEGEND, SUMMARY_LEGEND, TOO_FEW_RUNS, Contrast, format_summary
from scnn.training import plots
from scnn.training.recipes import MODERN
from scnn.training.records import Record

NETWORKS = {
    algebra: MODERN.create_config(algebra, arch, "mnist", epochs=10, shift=0)
    for algebra, arch in (("real", "wide"), ("complex", "baseline"), ("split", "baseline"))
}
"""Their numbers of real parameters are equal within 1.2%."""
EXPECTED_ROBUST_ALGEBRAS = {"rotation": "complex", "shear": "split", "hyperbolic rotation": "split"}
"""The algebra that the paper's motivation expects to be robust to each deformation."""

_BATCH_SIZE = 200


def measure_deformed_errors(model: keras.Model, dataset: Dataset) -> dict[str, list[float]]:
    """Return the test error in percent at each amount of each deformation, averaged over both directions."""
    test = dataset.test
    x, y = to_model_inputs(test.x[test.indices], dataset.spec.scaling.scale), test.y[test.indices]

    def compute_error(matrix: list[list[float]]) -> float:
        batches = np.array_split(warp_images(x, matrix), math.ceil(len(x) / _BATCH_SIZE))
        logits = np.concatenate([model.predict_on_batch(batch) for batch in batches])
        return 100 * float(np.mean(logits.argmax(axis=1) != y))

    return {
        name: [
            round((compute_error(warp.get_matrix(amount)) + compute_error(warp.get_matrix(-amount))) / 2, 4)
            for amount in warp.amounts
        ]
        for name, warp in WARPS.items()
    }


def _compute_increases(records: Sequence[Record], warp_name: str) -> list[float]:
    curves = [record["measurements"][warp_name] for record in records]
    return [float(np.mean(curve[1:]) - curve[0]) for curve in curves]


def _compare_increases(networks: RecordsByName, warp_name: str, algebra: str, reference: str) -> Contrast:
    return Contrast.from_difference(
        _compute_increases(networks[algebra], warp_name), _compute_increases(networks[reference], warp_name)
    )


def _format_verdict(networks: RecordsByName, warp_name: str) -> str:
    algebra = EXPECTED_ROBUST_ALGEBRAS[warp_name]
    contrasts = {name: _compare_increases(networks, warp_name, algebra, name) for name in networks if name != algebra}
    relations = {
        name: contrast.select_verdict("worse than", "better than", "not clearly different from")
        for name, contrast in contrasts.items()
    }
    answer = TOO_FEW_RUNS
    if TOO_FEW_RUNS not in relations.values():
        is_robust = all(contrast.high < 0 for contrast in contrasts.values())
        reasons = " and ".join(f"{relation} {name}" for name, relation in relations.items())
        answer = f"{'Yes' if is_robust else 'No'}: it is {reasons}"
    return f"- Is {algebra} more robust to {warp_name}? {answer}."


def _format_tables(networks: RecordsByName, title: str) -> str:
    rows = [["Network", "Real parameters", "Undeformed", *(f"Increase under {name}" for name in WARPS)]]
    for algebra, records in networks.items():
        samples = [get_test_errors(records), *(_compute_increases(records, name) for name in WARPS)]
        rows.append([algebra, format_parameter_count(records), *map(format_summary, samples)])
    difference_rows = [["Increase", *WARPS]]
    for reference, algebra in itertools.combinations(networks, 2):
        contrasts = [_compare_increases(networks, name, algebra, reference) for name in WARPS]
        difference_rows.append([f"{algebra} minus {reference}", *map(str, contrasts)])
    caption = (
        f"{title}\nTest error (%), {SUMMARY_LEGEND}.\n"
        "The increase is the mean error over all nonzero amounts of a deformation, minus the undeformed error."
    )
    sections = [
        tables.format_markdown(rows, caption),
        tables.format_markdown(difference_rows, f"Differences in percentage points, {INTERVAL_LEGEND}."),
        *(_format_verdict(networks, name) for name in WARPS),
    ]
    return "\n".join([*sections, ""])


def _format_csv(networks: RecordsByName) -> str:
    rows = [
        [algebra, record["config"]["seed"], name, amount, error, *tables.get_provenance(record)]
        for algebra, records in networks.items()
        for record in records
        for name, warp in WARPS.items()
        for amount, error in zip(warp.amounts, record["measurements"][name], strict=True)
    ]
    header = ["algebra", "seed", "deformation", "amount", "test_error", *tables.PROVENANCE_COLUMNS]
    return tables.format_csv([header, *rows])


def _plot_errors(networks: RecordsByName, title: str) -> Figure:
    """Plot the error against the amount of each deformation, below two digits deformed by those amounts."""
    figure, (image_panels, curve_panels) = plots.create_figure(
        2, len(WARPS), title, 2.4, sharey="row", height_ratios=[1, 2.6]
    )
    sample = load_dataset(SAMPLE_DATASET).test
    digits = to_model_inputs(sample.x[np.array([np.flatnonzero(sample.y == digit)[0] for digit in (3, 4)])], 255)
    for (name, warp), image_axes, axes in zip(WARPS.items(), image_panels, curve_panels, strict=True):
        strip = np.hstack([np.vstack(list(warp_images(digits, warp.get_matrix(amount)))) for amount in warp.amounts])
        image_axes.imshow(strip, cmap="gray_r", vmin=0, vmax=1)
        image_axes.set(title=name, xticks=[], yticks=[])
        for algebra, records in networks.items():
            if not records:
                continue
            curves = np.array([record["measurements"][name] for record in records])
            mean, deviation = curves.mean(axis=0), curves.std(axis=0, ddof=min(1, len(curves) - 1))
            color = plots.ALGEBRA_COLORS[algebra]
            axes.plot(warp.amounts, mean, ".-", color=color, linewidth=1.2, label=f"{algebra} (n={len(curves)})")
            axes.fill_between(warp.amounts, mean - deviation, mean + deviation, color=color, alpha=0.2, linewidth=0)
        margin = warp.amounts[1] / 2
        axes.set(xlabel=warp.unit, xticks=warp.amounts, xlim=(-margin, warp.amounts[-1] + margin))
        axes.grid(True, alpha=0.3)
    curve_panels[0].set(ylabel="test error (%), mean ± standard deviation")
    if any(networks.values()):
        curve_panels[0].legend()
    return figure


def create_report(records: RecordsByConfig, quick: bool = False) -> Report:
    measured = {config: record for config, record in records.items() if "measurements" in record}
    networks = group_records(measured, {name: apply_quick_mode(config, quick) for name, config in NETWORKS.items()})
    title = QUICK_CAPTION if quick else "LeNets trained on undeformed MNIST, and tested on deformed digits."
    texts = {"deformation.md": _format_tables(networks, title), "deformation.csv": _format_csv(networks)}
    return Report(texts, {"deformation.png": _plot_errors(networks, title.rstrip("."))}, collect_configs(networks))


def create_experiment(seeds: Iterable[int], quick: bool) -> Experiment:
    configs = repeat_configs(NETWORKS.values(), seeds, quick)
    return Experiment(configs, partial(create_report, quick=quick), measure_deformed_errors)
