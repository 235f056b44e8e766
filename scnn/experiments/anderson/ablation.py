"""The separate effects of the algebra, the activation and the size, for LeNets on CIFAR-10 with the modern recipe.

The paper's wide real network has as many real parameters as its two-component baselines, within 1.1%. In the real
algebra, the two ReLUs are the same function, so one network serves for both. The control is a real network with the
tensor widths of the two-component ones.
"""

from collections.abc import Iterable
from functools import partial

from scnn.experiments import tables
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
from scnn.experiments.plots import plot_seeds
from scnn.experiments.statistics import INTERVAL_LEGEND, SUMMARY_LEGEND, Contrast, format_summary
from scnn.training.recipes import MODERN

_PAPER_RELU, _COMPONENT_RELU = "paper's ReLU", "ReLU on each component"
_ACTIVATIONS = {_PAPER_RELU: "relu", _COMPONENT_RELU: "crelu"}
_ALGEBRAS = "complex", "split"

CONTROL = "real, two-component widths"
NETWORKS = {
    "real": MODERN.create_config("real", "wide", "cifar10"),
    **{
        f"{algebra}, {label}": MODERN.create_config(algebra, "baseline", "cifar10", activation=activation)
        for algebra in _ALGEBRAS
        for label, activation in _ACTIVATIONS.items()
    },
    CONTROL: MODERN.create_config("real", "baseline", "cifar10", width=2.0),
}
CONTRASTS = [
    *(("algebra", f"{algebra}, {label}", "real") for label in _ACTIVATIONS for algebra in _ALGEBRAS),
    *(("algebra", f"split, {label}", f"complex, {label}") for label in _ACTIVATIONS),
    *(("activation", f"{algebra}, {_COMPONENT_RELU}", f"{algebra}, {_PAPER_RELU}") for algebra in _ALGEBRAS),
    ("size", CONTROL, "real"),
    *(("tied weights", f"{algebra}, {_COMPONENT_RELU}", CONTROL) for algebra in _ALGEBRAS),
]
"""The factor that differs, a network, and the network whose error is subtracted from its error."""


def _format_tables(networks: RecordsByName, title: str) -> str:
    errors = {name: get_test_errors(records) for name, records in networks.items()}
    rows = [["Network", "Real parameters", "Test error", "Training error"]]
    for name, records in networks.items():
        training_errors = [100 * (1 - record["history"][-1]["accuracy"]) for record in records]
        rows.append([name, format_parameter_count(records), *map(format_summary, (errors[name], training_errors))])
    difference_rows = [["Factor", "Network", "Minus", "Verdict", "Test error"]]
    for factor, name, reference in CONTRASTS:
        contrast = Contrast.from_difference(errors[name], errors[reference])
        verdict = contrast.select_verdict("worse", "better", "no clear difference")
        difference_rows.append([factor, name, reference, verdict, str(contrast)])
    caption = f"{title}\nErrors (%), {SUMMARY_LEGEND}. Training error is the last epoch's, on augmented images."
    difference_caption = f"Differences in percentage points, {INTERVAL_LEGEND}."
    return "\n".join(
        [tables.format_markdown(rows, caption), tables.format_markdown(difference_rows, difference_caption, 4)]
    )


def _format_csv(networks: RecordsByName) -> str:
    setting_names = "algebra", "activation", "arch", "width", "seed"
    rows = [["network", *setting_names, "parameters", "test_error", *tables.PROVENANCE_COLUMNS]]
    for name, records in networks.items():
        for record in records:
            settings = [record["config"][setting] for setting in setting_names]
            result = record["parameters"]["real"], record["test_error"]
            rows.append([name, *settings, *result, *tables.get_provenance(record)])
    return tables.format_csv(rows)


def create_report(records: RecordsByConfig, quick: bool = False) -> Report:
    networks = group_records(records, {name: apply_quick_mode(config, quick) for name, config in NETWORKS.items()})
    title = QUICK_CAPTION if quick else "LeNets on CIFAR-10 with the modern recipe."
    texts = {"ablation.md": _format_tables(networks, title), "ablation.csv": _format_csv(networks)}
    errors = {name: (NETWORKS[name].algebra, get_test_errors(group)) for name, group in networks.items()}
    figure = plot_seeds(errors, title.rstrip("."), "Test error (%)")
    return Report(texts, {"ablation.png": figure}, collect_configs(networks))


def create_experiment(seeds: Iterable[int], quick: bool) -> Experiment:
    return Experiment(repeat_configs(NETWORKS.values(), seeds, quick), partial(create_report, quick=quick))
