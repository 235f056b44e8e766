"""The report of a comparison, on synthetic records."""

from dataclasses import replace

import numpy as np
import pytest

from scnn.experiments.comparison import Comparison
from scnn.experiments.comparison.analysis import Analysis
from scnn.experiments.comparison.design import Design, FilterResult, to_variant
from scnn.experiments.storage import Failure
from scnn.training.recipes import MODERN
from tests.experiments.records import create_record


def create_variant(algebra, **overrides):
    return to_variant(MODERN.create_config(algebra, "baseline", "a|b*[c](d)", activation="crelu", **overrides))


def create_classifier_record(config, error_count, example_count=1000, val_accuracy=0.5, val_loss=1.0):
    record = create_record(config, 100 * error_count / example_count)
    record["data"]["examples"] = {"train": 77, "val": 10, "test": example_count}
    history = [{"val_accuracy": val_accuracy, "val_loss": val_loss}]
    return record | {"history": history, "test_examples": {"misclassified": list(range(error_count))}}


def compare_error_counts(error_counts, example_count=1000, failures=None, has_examples=True):
    """Return the comparison of algebras whose seeds misclassify the first `error_counts[algebra][seed]` examples."""
    records = {}
    for algebra, counts in error_counts.items():
        for seed, count in enumerate(counts):
            config = replace(create_variant(algebra), seed=seed, lr=0.01)
            records[config] = create_classifier_record(config, count, example_count)
            if not has_examples:
                del records[config]["test_examples"]
    design = Design([create_variant(algebra) for algebra in error_counts], [0.01], [0, 1])
    return Comparison(Analysis(design, records, failures or {}))


def test_the_verdict_follows_the_intervals():
    comparison = compare_error_counts({"real": [100, 101, 102], "complex": [20, 22, 24], "split": [10, 25, 40]})
    text = comparison.to_markdown()
    assert text.startswith(r"baseline on a\|b\*\[c\]\(d\)")
    assert "| complex | crelu | 1,234 | 2.20 ± 0.20 (n=3) |" in text
    assert text.endswith(
        "**complex** has the lowest mean. It is better than **real** (7.90 percentage points). The difference from "
        "**split** (0.30 percentage points) is within the uncertainty of the seeds and the test set.\n"
    )
    assert str(comparison) == repr(comparison) and str(comparison).startswith("baseline on a|b*[c](d)")
    assert str(comparison).endswith(comparison.verdict) and "**" not in comparison.verdict
    assert comparison.results.groupby("algebra").test_error.mean().to_dict() == pytest.approx(
        {"real": 10.1, "complex": 2.2, "split": 2.5}
    )
    assert comparison.differences.difference.tolist() == pytest.approx([-7.9, -7.6, 0.3])


@pytest.mark.parametrize("counts", [[5], [5, 5], [4, 6]])
def test_equal_means_are_a_tie(counts):
    assert compare_error_counts({"real": counts, "complex": counts[::-1]}).verdict.startswith("real and complex tie.")


@pytest.mark.parametrize(
    ("error_count", "example_count", "is_better"), [(1, 20, False), (5, 100, False), (50, 1000, True)]
)
def test_identical_seeds_support_a_claim_only_on_a_large_test_set(error_count, example_count, is_better):
    comparison = compare_error_counts({"real": [error_count, error_count], "complex": [0, 0]}, example_count)
    assert ("better" in comparison.verdict) == is_better
    assert comparison.differences.low[0] < -5 < comparison.differences.high[0]


def test_one_seed_supports_no_claim():
    verdict = compare_error_counts({"real": [500], "complex": [0]}).verdict
    assert "better" not in verdict and "at least two seeds" in verdict


@pytest.mark.parametrize("counts", [[50, 50], [50, 51]])
def test_records_without_example_results_support_no_claim(counts):
    comparison = compare_error_counts({"real": counts, "complex": [0, 0]}, has_examples=False)
    assert "better" not in comparison.verdict and "cover the seeds only" in comparison.verdict
    assert "]*" not in str(comparison) and ("no interval" in str(comparison)) == (counts[0] == counts[1])


def test_failed_runs_are_named():
    configs = [replace(create_variant("split"), seed=seed, lr=0.01) for seed in (0, 1)]
    failures = dict.fromkeys(configs, Failure("The worker was <terminated>\nby SIGKILL."))
    comparison = compare_error_counts({"real": [5, 6], "complex": [5, 7], "split": []}, failures=failures)
    text = comparison.to_markdown()
    assert "| split | crelu |  | missing |" in text and "2 of the runs failed (split)" in text
    assert r"- split, seed 1, learning rate 0.01: The worker was \<terminated\> by SIGKILL." in text
    assert len(comparison.failures) == 2


def test_the_learning_rate_is_selected_on_validation_data():
    real, complex_, split = variants = [create_variant(algebra) for algebra in ("real", "complex", "split")]
    trials = {  # the validation accuracy and loss at each rate; test errors rise with the rate
        real: {0.1: (0.7, 1.0), 0.2: (0.9, 1.0), 0.4: (0.8, 0.1)},
        complex_: {0.1: (0.9, 0.5), 0.2: (0.9, 0.6), 0.4: (0.9, 0.4)},
        split: {0.2: (0.6, 1.0)},
    }
    records = {}
    for variant, by_rate in trials.items():
        for rate, (accuracy, loss) in by_rate.items():
            config = replace(variant, lr=rate)
            records[config] = create_classifier_record(config, round(100 * rate), 1000, accuracy, loss)
    failures = {replace(split, lr=0.4): Failure("NaN", is_divergence=True), replace(split, lr=0.1): Failure("killed")}
    comparison = Comparison(Analysis(Design(variants, [0.1, 0.2, 0.4], [0]), records, failures))
    assert comparison.results.learning_rate.tolist() == [0.2, 0.4, 0.2]
    text = comparison.to_markdown()
    assert "| real | 30.00 | 10.00 | 20.00 | 0.2 |" in text and "| 10.00 | 0.4 (edge) |" in text
    assert "| split | failed | 40.00 | diverged | 0.2 |" in text
    assert list(comparison.failures.values()) == ["killed"]


def test_folds_are_pooled_and_a_seed_with_a_missing_fold_is_omitted():
    variant = create_variant("real", folds=2, fold=0)
    runs = {(0, 0): (10, 100), (0, 1): (0, 300), (1, 0): (50, 100)}
    configs = {replace(variant, seed=seed, fold=fold): counts for (seed, fold), counts in runs.items()}
    records = {config: create_classifier_record(config, *counts) for config, counts in configs.items()}
    comparison = Comparison(Analysis(Design([variant], [1.0], [0, 1]), records, {}))
    assert "2.50 (n=1)" in str(comparison) and comparison.results.fold.tolist() == [0, 1, 0]


def test_a_curve_states_where_each_algebra_first_beats_the_memory_polynomial(rng):
    curves = {"real": {100: -20, 200: -25, 400: -29}, "complex": {100: -29, 200: -30.02, 400: -33}}
    variants, records = [], {}
    for algebra, curve in curves.items():
        for parameters, nmse in curve.items():
            variants.append(create_variant(algebra, parameters=parameters))
            for seed, offset in enumerate((-0.05, 0, 0.05)):
                weights = rng.uniform(0.9, 1.1, 20)
                errors = 10 ** ((nmse + offset) / 10) * weights / weights.mean()
                config = replace(variants[-1], seed=seed)
                results = {"squared_errors": errors.tolist(), "squared_targets": [1.0] * 20}
                records[config] = create_record(config, None, test_nmse=nmse + offset, test_examples=results)
                records[config]["data"]["values"] = {}
    filters = [
        FilterResult(name, count, None, None, None, [error] * 20, [1.0] * 20)
        for name, count, error in (("linear filter", 42, 0.1), ("memory polynomial", 282, 0.001))
    ]
    design = Design(variants, [1.0], [0], cluster_type="blocks", filter_results=filters)
    comparison = Comparison(Analysis(design, records, {}))
    assert comparison.verdict.splitlines()[-2:] == [
        "real does not beat the memory polynomial at any size.",
        "complex first beats the memory polynomial at 400 parameters. Its mean is first lower at 200 parameters.",
    ]
    assert comparison.baselines[["baseline", "parameters", "test_nmse"]].values.tolist() == [
        ["linear filter", 42, -10],
        ["memory polynomial", 282, -30],
    ]
    (axes,) = comparison.create_figure().axes
    lines = {line.get_label(): line.get_ydata() for line in axes.lines}
    assert axes.get_xscale() == "log" and len(axes.collections) == 2
    np.testing.assert_allclose(lines["real"], [-20, -25, -29])
    np.testing.assert_allclose(lines["memory polynomial"], -30)
