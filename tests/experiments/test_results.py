"""The committed tables follow from the committed records, and the pages quote them unchanged."""

import runpy
from pathlib import Path

import pandas as pd
import pytest

from scnn.experiments.anderson import ablation, deformation, learning_rates, table2
from scnn.experiments.comparison.runner import load_comparison
from scnn.experiments.statistics import format_summary
from scnn.experiments.storage import load_finished_records
from scnn.experiments.zhang_mandic import lenets
from scnn.training.recipes import MODERN, PAPER_CIFAR10_RATES
from scnn.training.records import read_record

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results"


def read_text(path):
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "module"), [("", table2), ("ablation", ablation), ("deformation", deformation), ("stepsize", lenets)]
)
def test_committed_tables_follow_from_the_committed_records(name, module):
    directory = RESULTS / name
    texts = module.create_report(load_finished_records(directory)).tables
    assert texts == {file_name: read_text(directory / file_name) for file_name in texts}
    page = read_text(directory / "README.md")
    assert [file_name for file_name, text in texts.items() if file_name.endswith(".md") and text not in page] == []


@pytest.mark.parametrize("name", sorted(path.parent.name for path in RESULTS.glob("compare/*/records")))
def test_committed_comparisons_follow_from_the_committed_records(name):
    directory = RESULTS / "compare" / name
    comparison = load_comparison(directory)
    assert comparison.to_markdown() == read_text(directory / "compare.md")
    assert comparison.results.to_csv(index=False, lineterminator="\n") == read_text(directory / "compare.csv")
    assert comparison.to_markdown() in read_text(RESULTS / "compare/README.md")


def test_the_jets_table_follows_from_the_committed_runs():
    runs = pd.read_csv(RESULTS / "jets/jets.csv").groupby("network")
    assert len(runs) == 4
    for network, rows in runs:
        cells = [network, *(format_summary(rows[column].tolist()) for column in ("error", "boosted_error"))]
        assert f"| {' | '.join(cells)} |" in read_text(ROOT / "docs/examples.md")


def test_the_polsar_table_follows_from_the_committed_records():
    directory = RESULTS / "polsar"
    table = runpy.run_path(str(directory / "measure.py"))["format_table"](directory)
    assert table == read_text(directory / "polsar.md") and table in read_text(directory / "README.md")
    assert max(read_record(path)["parameters"]["real"] for path in directory.glob("records/*.json")) <= 91_000


def test_the_readme_quotes_table_2():
    assert read_text(RESULTS / "table2.md") in read_text(ROOT / "README.md")


def test_the_step_size_figures_are_quoted_as_committed():
    assert read_text(RESULTS / "stepsize/figures.md") in read_text(RESULTS / "stepsize/README.md")


@pytest.mark.parametrize(
    ("page", "dataset", "epochs"),
    [("README.md", "cifar10", None), ("README.md", "mnist", None), ("results/README.md", "cifar10", 5)],
)
def test_the_errors_quoted_for_the_modern_recipe_are_recorded(page, dataset, epochs):
    record = load_finished_records(RESULTS)[MODERN.create_config("split", "wide", dataset, epochs=epochs)]
    assert f"{record['test_error']:.2f}%" in read_text(ROOT / page)


@pytest.mark.parametrize("page", ["README.md", "docs/models.md"])
def test_the_error_quoted_for_the_resnet_is_recorded(page):
    assert f"{read_record(RESULTS / 'resnet/run.json')['test_error']:.2f}%" in read_text(ROOT / page)


def test_the_paper_recipe_uses_the_rates_that_are_best_on_validation_data():
    records = load_finished_records(RESULTS)
    trials = learning_rates.TRIALS
    errors = {key: learning_rates.compute_mean_late_validation_error(records[trial]) for key, trial in trials.items()}
    for algebra, selected_rate in PAPER_CIFAR10_RATES.items():
        assert errors[algebra, selected_rate] == min(errors[algebra, rate] for rate in learning_rates.CANDIDATES)
