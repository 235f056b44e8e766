"""The result of `compare_algebras`."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from scnn.experiments import tables
from scnn.experiments.comparison.analysis import Analysis
from scnn.experiments.comparison.curves import plot_comparison
from scnn.experiments.comparison.report import describe_run, format_report
from scnn.experiments.comparison.verdict import list_conclusions
from scnn.experiments.experiment import Report
from scnn.training.config import Config
from scnn.training.evaluation import compute_nmse
from scnn.training.records import Record

_SETTING_COLUMNS = ("parameter_budget", "train_size", "fold", "learning_rate")
_NULLABLE_INTEGER_COLUMNS = ("seed", "parameter_budget", "train_size", "fold")


def _create_data_frame(rows: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=columns)
    has_missing = [name for name in _NULLABLE_INTEGER_COLUMNS if name in columns and frame[name].isna().any()]
    return frame.astype(dict.fromkeys(has_missing, "Int64"))


def _describe_record(analysis: Analysis, config: Config, record: Record) -> dict[str, Any]:
    return {
        "algebra": config.algebra,
        "activation": analysis.design.describe_activation(config),
        "seed": config.seed,
        "parameters": record["parameters"]["real"],
        analysis.metric: record[analysis.metric],
        "parameter_budget": config.parameters,
        "train_size": config.train_size or record["data"]["examples"]["train"],
        "fold": config.fold,
        "augment": config.augment,
        "learning_rate": config.lr,
        **dict(zip(tables.PROVENANCE_COLUMNS, tables.get_provenance(record), strict=True)),
    }


class Comparison:
    """The result of `compare_algebras`. Printing it shows the tables and the verdict.

    Attributes:
        results: a DataFrame with a row per run at the selected learning rate, as in `compare.csv`.
        baselines: a DataFrame with a row per fit of a baseline, as in `baselines.csv`.
        differences: a DataFrame with the `difference` of `network` minus `reference`, and its interval `low` to `high`.
            The reference is another network of the same size, or a baseline.
        verdict: the conclusions, one per line.
        failures: the error message of each failed run, by a description of the run.
    """

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        network_rows, baseline_rows = [], []
        for variant, records in analysis.selected_records.items():
            rows = [_describe_record(analysis, config, record) for config, record in records.items()]
            if analysis.design.is_baseline(variant):
                baseline_rows += [row | {"baseline": analysis.design.get_variant_name(variant)} for row in rows]
            else:
                network_rows += rows
        baseline_rows += [
            {
                **result._asdict(),
                "baseline": result.name,
                "parameters": result.parameter_count,
                "test_nmse": compute_nmse(float(np.sum(result.squared_errors)), float(np.sum(result.squared_targets))),
            }
            for result in analysis.design.filter_results
        ]
        columns = ["seed", "parameters", analysis.metric, *_SETTING_COLUMNS]
        self.results = _create_data_frame(
            network_rows, ["algebra", "activation", *columns, "augment", *tables.PROVENANCE_COLUMNS]
        )
        self.baselines = _create_data_frame(baseline_rows, ["baseline", *columns])
        difference_columns = ["network", "reference", "parameter_budget", "train_size", "difference", "low", "high"]
        difference_rows = [
            dict(zip(difference_columns, (first.name, second.name, *first.size, *contrast), strict=True))
            for first, second, contrast in (*analysis.differences, *analysis.baseline_differences)
        ]
        self.differences = _create_data_frame(difference_rows, difference_columns)
        self.verdict = "\n".join(list_conclusions(analysis))
        self.failures = {describe_run(analysis, config): error.message for config, error in analysis.failures.items()}

    def create_figure(self) -> Figure:
        """Return the Matplotlib figure of `compare.png`."""
        return plot_comparison(self._analysis)

    def to_markdown(self) -> str:
        """Return the text of `compare.md`."""
        return format_report(self._analysis, as_markdown=True)

    def write_report(self, directory: str | os.PathLike[str]) -> None:
        """Write `compare.md`, `compare.csv`, `compare.png` and any `baselines.csv` to an existing directory."""
        texts = {
            "compare.md": self.to_markdown(),
            "compare.csv": self.results.to_csv(index=False, lineterminator="\n"),
            "baselines.csv": self.baselines.to_csv(index=False, lineterminator="\n"),
        }
        empty_tables = {"baselines.csv": texts.pop("baselines.csv")} if self.baselines.empty else {}
        Report(texts, {"compare.png": self.create_figure()}, empty_tables=empty_tables).write_files(Path(directory))

    def __repr__(self) -> str:
        return format_report(self._analysis, as_markdown=False).rstrip()

    def _repr_markdown_(self) -> str:
        return self.to_markdown()
