"""Confidence intervals for the difference between two models, over both the seeds and the test set."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from scnn.experiments.statistics import Contrast
from scnn.training.records import Record, get_test_metric

ERROR_RATE = 0.05
"""The probability that any interval of a table misses its true difference."""


def compute_metric(metric: str, errors: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return the error in percent from counts, or the NMSE in dB from sums of squares."""
    ratio = np.clip(errors / np.maximum(totals, 1e-30), 0, 1e30)
    return np.asarray(100 * ratio if metric == "test_error" else 10 * np.log10(np.maximum(ratio, 1e-30)))


class Scores(NamedTuple):
    """One model's test results. With folds, each seed's results are pooled over all folds.

    Attributes:
        metric: `"test_error"` or `"test_nmse"`.
        values: the metric of each seed.
        errors: `(seeds, clusters)` misclassified examples or squared errors. None if the records lack them.
        totals: `(clusters,)` examples or squared targets.
        is_deterministic: whether the model does not depend on a seed, as a least-squares fit.
    """

    metric: str
    values: list[float]
    errors: np.ndarray | None = None
    totals: np.ndarray | None = None
    is_deterministic: bool = False

    @classmethod
    def from_sums(cls, metric: str, errors: np.ndarray, totals: np.ndarray, is_deterministic: bool = False) -> Self:
        values = compute_metric(metric, errors.sum(axis=1), totals.sum())
        return cls(metric, values.tolist(), errors, totals, is_deterministic)

    @classmethod
    def from_records(cls, records: Sequence[Sequence[Record]], cluster_ids: Sequence[Sequence[int]] | None) -> Self:
        """Collect `records[seed][fold]`. `cluster_ids` is as in `Design`."""
        metric = get_test_metric(records[0][0])[0]
        recorded_values = [folds[0][metric] for folds in records]
        if not all("test_examples" in record for folds in records for record in folds):
            return cls(metric, recorded_values)
        sums = np.array([np.concatenate(list(map(_get_example_sums, folds)), axis=1) for folds in records])
        if cluster_ids is not None:
            ids = np.unique(np.concatenate(cluster_ids), return_inverse=True)[1]
            sums = np.apply_along_axis(lambda weights: np.bincount(ids, weights), -1, sums)
        scores = cls.from_sums(metric, sums[:, 0], sums[0, 1])
        return scores if len(records[0]) > 1 else scores._replace(values=recorded_values)

    @property
    def mean(self) -> float:
        return float(np.mean(self.values))

    def compute_pseudovalues(self) -> np.ndarray:
        """Return each cluster's jackknife pseudovalue of the mean metric: its contribution, on the metric's scale."""
        assert self.errors is not None and self.totals is not None
        errors, total, count = self.errors.sum(axis=1, keepdims=True), self.totals.sum(), len(self.totals)
        with_all = compute_metric(self.metric, errors, total).mean()
        without_each = compute_metric(self.metric, errors - self.errors, total - self.totals).mean(axis=0)
        return np.asarray(count * with_all - (count - 1) * without_each)


def _get_example_sums(record: Record) -> np.ndarray:
    """Return the errors and the totals of each test example, as an array `(2, examples)`."""
    results = record["test_examples"]
    if "squared_errors" in results:
        return np.array([results["squared_errors"], results["squared_targets"]])
    if "error_counts" in results:  # the blocks of a label map
        return np.array([results["error_counts"], results["position_counts"]])
    example_count = record["data"]["examples"]["test"]
    errors = np.bincount(np.array(results["misclassified"], int), minlength=example_count)
    return np.array([errors, np.ones(example_count)])


def _compute_test_set_margin(first: Scores, second: Scores, confidence_level: float) -> float:
    """Return half the width of the interval that is due to the finite test set, from a paired t-test."""
    assert first.totals is not None
    cluster_count = len(first.totals)
    if cluster_count < 2:
        return np.nan
    first_values, second_values = first.compute_pseudovalues(), second.compute_pseudovalues()
    differences = first_values - second_values
    quantile_level = (1 + confidence_level) / 2
    quantile = stats.t.ppf(quantile_level, cluster_count - 1)
    margin = 0.0
    if not np.allclose(differences, differences[0]):
        interval = stats.ttest_rel(first_values, second_values).confidence_interval(confidence_level)
        margin = (interval.high - interval.low) / 2
    if first.metric != "test_error":
        if not margin:
            return 0.0
        # A few clusters often dominate the squared error, which makes its variance uncertain. Reduce the degrees of
        # freedom to those of a chi-squared variable with the same relative variance (Satterthwaite).
        kurtosis = max(stats.kurtosis(differences, fisher=False, bias=False), 3.0)
        degrees_of_freedom = 2 * (cluster_count - 1) / (kurtosis - 1)
        return float(margin * stats.t.ppf(quantile_level, degrees_of_freedom) / quantile)
    # The t-test is overconfident when the models disagree on few examples. Add the variance of two more disagreements,
    # one in favor of each model, and a continuity correction of half an example.
    one_error = 100 / first.totals.sum()
    return float(np.hypot(margin, quantile * np.sqrt(2) * one_error) + one_error / 2)


def compute_difference(first: Scores, second: Scores, comparison_count: int = 1) -> Contrast:
    """Return the mean of `first` minus that of `second`, with its confidence interval.

    The interval's margin is the root sum of squares of Welch's margin over the seeds and a paired margin over the test
    set, with Bonferroni's correction for `comparison_count` intervals. Without per-example results it is Welch's
    uncorrected interval, from which no claim should be drawn.
    """
    has_example_results = first.errors is not None and second.errors is not None
    confidence_level = 1 - ERROR_RATE / (comparison_count if has_example_results else 1)
    # Two equal observations stand for a value without variance.
    samples = [np.repeat(scores.values, 2 if scores.is_deterministic else 1).tolist() for scores in (first, second)]
    estimate, _, high = Contrast.from_difference(samples[0], samples[1], confidence_level)
    margin = high - estimate
    if has_example_results:
        margin = np.hypot(margin, _compute_test_set_margin(first, second, confidence_level))
    elif np.isclose(margin, 0):  # identical seeds give no measure of the uncertainty
        margin = np.nan
    return Contrast(estimate, estimate - margin, estimate + margin)
