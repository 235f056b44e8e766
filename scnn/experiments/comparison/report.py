"""The text of a comparison's report, as Markdown or as plain text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scnn.experiments import tables
from scnn.experiments.comparison.analysis import METRIC_LABELS, METRIC_UNITS, Analysis, Difference, Entry, Size
from scnn.experiments.comparison.design import Tuning, create_run_config
from scnn.experiments.comparison.verdict import list_conclusions
from scnn.experiments.statistics import SUMMARY_LEGEND, format_summary
from scnn.training.config import Config
from scnn.training.records import get_validation_metric

_SIZE_HEADERS = {"parameters": "Budget", "train_size": "Training size"}


class _Table(NamedTuple):
    """The first row is the header. Cells and caption are plain text."""

    rows: list[list[str]]
    caption: str
    text_columns: int


def format_title(analysis: Analysis) -> str:
    networks = analysis.design.networks
    epoch_counts = sorted({network.epochs for network in networks})
    epochs = f"{epoch_counts[0]} to {epoch_counts[-1]}" if len(epoch_counts) > 1 else str(epoch_counts[0])
    parts = [
        f"{networks[0].arch} on {networks[0].dataset.rstrip('/')}",
        "1 epoch" if epochs == "1" else f"{epochs} epochs",
    ]
    if networks[0].train_size and "train_size" not in analysis.varying_fields:
        parts.append(f"{networks[0].train_size:,} training examples")
    if networks[0].input_transform != "none":
        parts.append(f"{networks[0].input_transform} transform")
    if networks[0].augment != "none" and not analysis.design.has_several_augmentations:
        parts.append(f"{networks[0].augment} augmentation")
    if networks[0].folds:
        parts.append(f"pooled over {networks[0].folds} folds")
    return ", ".join(parts)


def _format_count(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def _get_size_headers(analysis: Analysis) -> list[str]:
    return [_SIZE_HEADERS[name] for name in analysis.varying_fields]


def _format_size(analysis: Analysis, size: Size) -> list[str]:
    return [_format_count(getattr(size, name)) for name in analysis.varying_fields]


def _format_result(analysis: Analysis, entry: Entry) -> list[str]:
    is_deterministic = entry.scores and entry.scores.is_deterministic
    summary = f"{entry.values[0]:.2f}" if is_deterministic else format_summary(entry.values)
    return [*_format_size(analysis, entry.size), _format_count(entry.parameter_count), summary]


def _create_result_tables(analysis: Analysis) -> Iterator[_Table]:
    headers = [*_get_size_headers(analysis), "Real parameters", METRIC_LABELS[analysis.metric]]
    text_columns = 3 if analysis.design.has_several_augmentations else 2
    rows = [[*["Algebra", "Activation", "Augmentation"][:text_columns], *headers]]
    for entry, variant in zip(analysis.networks, analysis.design.networks, strict=True):
        settings = [variant.algebra, analysis.design.describe_activation(variant), variant.augment]
        rows.append([*settings[:text_columns], *_format_result(analysis, entry)])
    yield _Table(rows, f"{SUMMARY_LEGEND.capitalize()}. Lower is better.", text_columns)
    if analysis.baselines:
        arch = analysis.design.networks[0].arch
        rows = [["Baseline", *headers]]
        for entry in analysis.baselines:
            name = (
                f"{entry.name} ({entry.variant.arch})" if entry.variant and entry.variant.arch != arch else entry.name
            )
            rows.append([name, *_format_result(analysis, entry)])
        yield _Table(rows, "Baselines, on the same splits.", 1)


def _create_difference_table(analysis: Analysis, differences: Sequence[Difference], subject: str) -> _Table:
    rows = [["Network", "Minus", *_get_size_headers(analysis), f"Difference ({METRIC_UNITS[analysis.metric]})"]]
    for first, second, contrast in differences:
        text = str(contrast) if analysis.has_example_results else str(contrast).removesuffix("*")
        rows.append([first.name, second.name, *_format_size(analysis, first.size), text])
    intervals = "95% Welch intervals over the seeds only."
    if analysis.has_example_results:
        intervals = (
            f"simultaneous 95% intervals over the seeds and the test {analysis.design.cluster_type}; "
            "* marks an interval that excludes 0."
        )
    return _Table(rows, f"{subject}, with {intervals}", 2)


def _format_trial(analysis: Analysis, tuning: Tuning, config: Config) -> str:
    if config.lr in tuning.records:
        return f"{get_validation_metric(tuning.records[config.lr]):.2f}"
    if config not in analysis.all_failures:
        return "missing"
    return "diverged" if analysis.all_failures[config].is_divergence else "failed"


def _create_tuning_table(analysis: Analysis) -> _Table:
    design = analysis.design
    rates, has_folds = design.learning_rates, len(design.folds) > 1
    headers = [*_get_size_headers(analysis), *(["Fold"] if has_folds else [])]
    rows = [["Network", *headers, *(f"{rate:g}" for rate in rates), "Selected"]]
    for variant, tunings in analysis.tunings.items():
        for fold, tuning in zip(design.folds, tunings, strict=True):
            row = [
                design.get_variant_name(variant),
                *_format_size(analysis, Size(variant.parameters, variant.train_size)),
            ]
            if has_folds:
                row.append(str(fold))
            row += [
                _format_trial(analysis, tuning, create_run_config(variant, tuning.seed, fold, rate)) for rate in rates
            ]
            selected = f"{tuning.learning_rate:g}" if tuning.learning_rate else "none"
            rows.append([*row, f"{selected} (edge)" if tuning.learning_rate in (rates[0], rates[-1]) else selected])
    metric = METRIC_LABELS[analysis.metric].replace("Test", "Validation")
    caption = f"{metric} of one seed by learning rate."
    if any(row[-1].endswith("(edge)") for row in rows):
        caption += " Where the selected rate is at the edge of the grid, a rate beyond it may do better."
    return _Table(rows, caption, 1)


def _create_tables(analysis: Analysis) -> Iterator[_Table]:
    yield from _create_result_tables(analysis)
    if len(analysis.design.learning_rates) > 1:
        yield _create_tuning_table(analysis)
    if analysis.differences:
        yield _create_difference_table(analysis, analysis.differences, "Differences")
    if analysis.baseline_differences:
        yield _create_difference_table(analysis, analysis.baseline_differences, "Differences from the baseline")


def describe_run(analysis: Analysis, config: Config) -> str:
    """Return the settings that distinguish a run from the others of the comparison."""
    parts = [analysis.design.get_variant_name(config)]
    parts += [f"{name} {getattr(config, name)}" for name in analysis.varying_fields]
    if config.fold is not None:
        parts.append(f"fold {config.fold}")
    return ", ".join([*parts, f"seed {config.seed}", f"learning rate {config.lr:g}"])


def format_report(analysis: Analysis, as_markdown: bool) -> str:
    """Return the tables, the failed runs and the verdict."""

    def escape_text(text: str) -> str:
        if as_markdown:
            return tables.escape_markdown(text)
        return "".join(character if character.isprintable() else " " for character in text)

    heading = escape_text(format_title(analysis))
    if len(analysis.design.learning_rates) == 1:
        heading += f", at the untuned learning rate {analysis.design.learning_rates[0]:g}"
    format_table = tables.format_markdown if as_markdown else tables.format_plain_text
    sections = [f"{heading}.\n", *(format_table(*table) for table in _create_tables(analysis))]
    if analysis.failures:
        items = [
            f"- {describe_run(analysis, config)}: {escape_text(failure.message)}\n"
            for config, failure in sorted(analysis.failures.items(), key=lambda item: item[0].get_run_name())
        ]
        sections.append("Failed runs:\n\n" + "".join(items))
    conclusions = list_conclusions(analysis, "**{}**".format if as_markdown else str)
    if len(conclusions) > 1:
        conclusions = [f"- {conclusion}" for conclusion in conclusions]
    return "\n".join([*sections, *conclusions, ""])
