"""Means over seeds, and confidence intervals of their differences."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

type Sample = Sequence[float]

SUMMARY_LEGEND = "mean ± standard deviation over n seeds"
INTERVAL_LEGEND = "with 95% Welch intervals over seeds; * marks an interval that excludes 0"
TOO_FEW_RUNS = "too few runs"


def format_summary(values: Sample) -> str:
    """Return the mean, the standard deviation and the number of `values`."""
    if not values:
        return "missing"
    deviation = f" ± {np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
    return f"{np.mean(values):.2f}{deviation} (n={len(values)})"


class Contrast(NamedTuple):
    """A weighted sum of means, and its confidence interval. Values that need more observations are NaN."""

    estimate: float
    low: float
    high: float

    @classmethod
    def from_terms(cls, terms: Iterable[tuple[float, Sample]], confidence_level: float = 0.95) -> Self:
        """Combine `(weight, sample)` pairs of independent samples, with Welch-Satterthwaite degrees of freedom."""
        weights, samples = zip(*terms, strict=True)
        sizes = np.array([len(sample) for sample in samples])
        estimate = float(np.dot(weights, [np.mean(sample) for sample in samples])) if sizes.all() else np.nan
        if sizes.min() < 2:
            return cls(estimate, np.nan, np.nan)
        variances = np.square(weights) * [np.var(sample, ddof=1) for sample in samples] / sizes
        if not variances.any():
            return cls(estimate, estimate, estimate)
        degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
        return cls(
            estimate, *stats.t.interval(confidence_level, degrees_of_freedom, estimate, np.sqrt(variances.sum()))
        )

    @classmethod
    def from_difference(cls, first: Sample, second: Sample, confidence_level: float = 0.95) -> Self:
        """Return the mean of `first` minus the mean of `second`."""
        return cls.from_terms([(1, first), (-1, second)], confidence_level)

    def select_verdict(self, positive: str, negative: str, inconclusive: str) -> str:
        """Return the text for an interval above 0, for one below 0, or for one that contains 0."""
        if np.isnan(self.low):
            return TOO_FEW_RUNS
        if self.low > 0:
            return positive
        return negative if self.high < 0 else inconclusive

    def __str__(self) -> str:
        if np.isnan(self.low):
            return "missing" if np.isnan(self.estimate) else f"{self.estimate:+.2f} (no interval)"
        return f"{self.estimate:+.2f} [{self.low:+.2f}, {self.high:+.2f}]{self.select_verdict('*', '*', '')}"
