"""The tables of `scnn table2`."""

import csv
from dataclasses import replace

import pytest
from scipy import stats

from scnn.experiments.anderson import paper, table2
from scnn.experiments.anderson.protocol import create_cell_config
from scnn.training.recipes import MODERN
from tests.experiments.records import create_record, save_record


def test_reports_use_exactly_the_records_that_follow_the_protocol(tmp_path, run_cli):
    assert "no records" in run_cli("table2", "--report-only", "--out", tmp_path)[1]
    configs = [create_cell_config("split", "wide", "cifar10-l2", seed) for seed in range(3)]
    configs += [replace(configs[0], epochs=2), create_cell_config("split", "wide", "mnist", recipe=MODERN)]
    for config, error in zip(configs, (40, 42, 47, 99, 0.5), strict=True):
        save_record(tmp_path, config.get_run_name(), create_record(config, error, commit="abc", device="=GPU"))
    status, output = run_cli("table2", "--report-only", "--out", tmp_path)
    assert status == 0 and "| split/wide | missing | 0.7 | missing | 38.9 | 43.00 ± 3.61 (n=3) | 41.2 |" in output
    assert "| 1.80 (1 of 9 cells) |" in output and "| split/wide | 0.50 (n=1) | missing |" in output
    assert "Records: 4 tabulated, 1 left out" in output
    rows = list(csv.DictReader((tmp_path / "table2.csv").read_text().splitlines()))
    assert [(row["column"], row["seed"], row["test_error"], row["paper_error"]) for row in rows] == [
        ("cifar10-l2", str(seed), str(error), "41.2") for seed, error in enumerate((40, 42, 47))
    ]
    assert {(row["commit"], row["device"]) for row in rows} == {("abc", "'=GPU")}
    tex = (tmp_path / "table2.tex").read_text()
    assert r"43.00 $\pm$ 3.61" in tex and r"\label{tab:scnn-table2}" in tex and (tmp_path / "figure1.png").exists()


def test_tables_of_removed_records_are_emptied_and_a_users_file_is_preserved(tmp_path):
    modern = create_cell_config("split", "wide", "mnist", recipe=MODERN)
    table2.create_report({modern: create_record(modern, 0.57)}).write_files(tmp_path)
    (tmp_path / "rates.md").write_text("my notes")
    for has_records in (True, False):
        for suffix in ("md", "csv"):
            assert ("0.57" in (tmp_path / f"modern.{suffix}").read_text()) == has_records
        table2.create_report({}).write_files(tmp_path)
    assert (tmp_path / "rates.md").read_text() == "my notes"


def create_claim_rows(by_algebra, by_arch, gain_from_l2=0):
    """Errors are sums of the effects, plus -1, 0 or 1 by seed. The real networks alone gain from L2."""
    runs = {
        (config := create_cell_config(algebra, arch, column, seed)): create_record(
            config,
            by_algebra[algebra] + by_arch[arch] + seed - 1 - gain_from_l2 * (algebra == "real" and "l2" in column),
        )
        for algebra, arch, column in paper.TEST_ERRORS
        for seed in range(3)
        if column != "mnist"
    }
    return [line.strip("| ").split(" | ") for line in table2.create_report(runs).tables["claims.md"].splitlines()]


def test_contrasts_are_those_of_the_effects():
    rows = create_claim_rows({"real": 0, "complex": 2, "split": 5}, {"baseline": 30, "wide": 29, "deep": 33})
    one_arch, three_archs = stats.t.ppf(0.975, 4) * (2 / 3) ** 0.5, stats.t.ppf(0.975, 12) * (2 / 9) ** 0.5
    assert ["complex minus real", "wide", "missing", *[f"+2.00 [{2 - one_arch:+.2f}, {2 + one_arch:+.2f}]"] * 2] in rows
    assert [
        "split minus complex",
        "all three",
        "missing",
        *[f"+3.00 [{3 - three_archs:+.2f}, {3 + three_archs:+.2f}]*"] * 2,
    ] in rows
    assert ["real/wide", *["-21.00 ± 1.00 (n=3)"] * 2, f"+0.00 [{-one_arch:+.2f}, {one_arch:+.2f}]"] in rows


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        (((0, 0, 0), (0, 0, 0), 0), ["not shown"] * 3 + ["no clear difference"] * 3),
        (((0, 3, 6), (0, 1, 0), 4), ["supported", "supported", "contradicted"] + ["no, worse"] * 3),
        (((6, 3, 0), (0, 20, 0), -4), ["contradicted", "contradicted", "supported"] + ["yes"] * 3),
    ],
)
def test_verdicts_follow_from_the_intervals(effects, expected):
    by_algebra, by_arch, gain = effects
    rows = create_claim_rows(
        dict(zip(paper.ALGEBRAS, by_algebra, strict=True)),
        dict(zip(("baseline", "wide", "deep"), by_arch, strict=True)),
        gain,
    )
    assert [row[1] for row in rows[5:11]] == expected
