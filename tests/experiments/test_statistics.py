"""Intervals, against SciPy's own test and against their nominal coverage."""

import numpy as np
import pytest
from scipy import stats

from scnn.experiments.statistics import Contrast


def test_two_samples_get_welchs_interval(rng):
    a, b = rng.normal(1, 3, 5).tolist(), rng.normal(size=3).tolist()
    expected = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert Contrast.from_difference(a, b) == pytest.approx((np.mean(a) - np.mean(b), *expected))


def test_an_average_of_unequal_cells_is_covered_95_times_in_100(rng):
    cells = (1, 5), (3, 3), (0.5, 4)
    contrasts = [
        Contrast.from_terms((sign / 3, rng.normal(0, scale, size)) for sign in (1, -1) for scale, size in cells)
        for _ in range(1000)
    ]
    assert np.mean([contrast.low < 0 < contrast.high for contrast in contrasts]) == pytest.approx(0.95, abs=0.025)


def test_too_few_runs_give_no_verdict():
    single, absent = Contrast.from_difference([3.0], [1.0, 2.0]), Contrast.from_difference([], [1.0, 2.0])
    assert (str(single), str(absent)) == ("+1.50 (no interval)", "missing")
    assert single.select_verdict("a", "b", "c") == absent.select_verdict("a", "b", "c") == "too few runs"
