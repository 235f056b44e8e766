"""Runs that version 0.3.2 wrote predict and evaluate as they did then. `fixtures/format-2` is never regenerated.

Each run was trained for one epoch on the data of `format_2_data.py`. Its `predictions.txt` is the output of that
version's `scnn predict`. The absolute path in its `.source.json` was made relative.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import scnn
from tests.inference.format_2_data import WRITERS

FIXTURES = Path(__file__).parents[1] / "fixtures/format-2"


def parse_lines(text):
    rows = [line.split("\t") for line in text.splitlines() if "\t" in line]
    return [row[:-1] for row in rows], np.array([complex(row[-1]) for row in rows])


@pytest.mark.filterwarnings("ignore::UserWarning:tests.inference.test_stored_runs")
@pytest.mark.parametrize("name", WRITERS)
def test_a_format_2_run_predicts_and_evaluates_as_before(name, tmp_path, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = shutil.copytree(FIXTURES / name, tmp_path / "run")
    data_path, inputs_path = WRITERS[name](Path())
    status, output = run_cli("predict", directory, inputs_path)
    assert status == 0, output
    (labels, values), (expected_labels, expected) = map(
        parse_lines, (output, (directory / "predictions.txt").read_text())
    )
    assert labels == expected_labels
    np.testing.assert_allclose(values, expected, atol=2e-4 * np.abs(expected).max() + 1e-4)

    run = scnn.load_run(directory)
    report, path_report = run.create_report(), run.create_report(data_path)
    metric_name, value = report.metric
    assert len(report.data.indices) == len(path_report.data.indices) == run.record["data"]["examples"]["test"]
    assert path_report.metric[1] == pytest.approx(value, abs=1e-3)
    if name != "time-series":  # Version 0.3.2 scored a time series without its history.
        assert value == run.record[metric_name]


def test_a_square_array_follows_the_example_axis_of_a_format_2_run(tmp_path):
    x = np.load(WRITERS["examples-last"](tmp_path)[0])["x"]
    run = scnn.load_run(FIXTURES / "examples-last")
    np.testing.assert_allclose(run.predict(x[:, :16])[:15], run.predict(x[:, :15]), atol=1e-6)
