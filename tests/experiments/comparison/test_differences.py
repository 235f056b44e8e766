"""The intervals of a comparison, against exact tests and by simulation."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from scnn.experiments.comparison.differences import Scores, compute_difference
from scnn.experiments.statistics import Contrast

TRIAL_COUNT = 300


def create_error_scores(is_wrong, cluster_size=1):
    """Return the scores of a boolean array `(seeds, examples)`, whose consecutive examples form clusters."""
    errors = np.reshape(is_wrong, (len(is_wrong), -1, cluster_size)).sum(axis=-1)
    return Scores.from_sums("test_error", errors, np.full(errors.shape[1], cluster_size))


def has_claim(contrast):
    return bool(contrast.low > 0 or contrast.high < 0)


def has_any_claim(all_scores):
    pairs = list(itertools.combinations(all_scores, 2))
    return any(has_claim(compute_difference(*pair, len(pairs))) for pair in pairs)


def simulate_errors(rng, example_count=200, group_size=1, model_scale=2.0, seed_scale=0.1, offsets=(0, 0, 0)):
    """Return `(models, 3 seeds, examples)` errors. Each model has its own difficulty for each group of examples."""
    group_count = example_count // group_size
    logits = rng.normal(-2, 2, example_count) + np.reshape(offsets, (-1, 1, 1))
    logits = logits + rng.normal(0, model_scale, (len(offsets), 1, group_count)).repeat(group_size, axis=-1)
    logits = logits + rng.normal(0, seed_scale, (len(offsets), 3, 1))
    return rng.random(logits.shape) < special.expit(3 * logits)


@pytest.mark.parametrize(
    "options",
    [{}, {"example_count": 30}, {"example_count": 2000, "model_scale": 0, "seed_scale": 0.5}, {"group_size": 20}],
    ids=["test set dominates", "tiny test set", "seeds dominate", "groups"],
)
def test_equally_good_classifiers_are_separated_in_at_most_5_percent_of_comparisons(options, rng):
    cluster_size = options.get("group_size", 1)
    claims = [
        has_any_claim([create_error_scores(errors, cluster_size) for errors in simulate_errors(rng, **options)])
        for _ in range(TRIAL_COUNT)
    ]
    assert np.mean(claims) <= 0.05


def test_ignoring_the_test_set_or_its_groups_would_exceed_5_percent(rng):
    seeds_only, ungrouped = [], []
    for _ in range(100):
        all_scores = [create_error_scores(errors) for errors in simulate_errors(rng, group_size=20)]
        seeds_only.append(has_any_claim([Scores(scores.metric, scores.values) for scores in all_scores]))
        ungrouped.append(has_any_claim(all_scores))
    assert np.mean(seeds_only) > 0.3 and np.mean(ungrouped) > 0.3


def test_equally_good_regressors_with_heavy_tailed_errors_are_rarely_separated(rng):
    claims = []
    for _ in range(TRIAL_COUNT):
        errors = rng.lognormal(0, 1.5, (3, 1, 20)) * rng.lognormal(0, 0.1, (3, 3, 20))
        claims.append(has_any_claim([Scores.from_sums("test_nmse", model, np.full(20, 100.0)) for model in errors]))
    assert np.mean(claims) <= 0.05


def test_a_true_difference_is_detected(rng):
    claims = [
        compute_difference(
            *map(create_error_scores, simulate_errors(rng, 2000, offsets=(0, 1), seed_scale=0.05)), 3
        ).high
        < 0
        for _ in range(50)
    ]
    assert np.mean(claims) > 0.9


@pytest.mark.parametrize("example_count", [20, 100, 5000])
def test_no_claim_exceeds_mcnemars_exact_test(example_count):
    claim_count = 0
    for first_only, second_only in itertools.product(range(1, 15), range(6)):
        indices = np.arange(example_count)
        first, second = indices < first_only, indices >= example_count - second_only
        contrast = compute_difference(create_error_scores([first, first]), create_error_scores([second, second]))
        if has_claim(contrast):
            claim_count += 1
            assert stats.binomtest(first_only, first_only + second_only).pvalue < 0.05
    assert claim_count > 10


def test_one_outlier_does_not_decide_a_regression():
    errors = np.ones((2, 100))
    with_outlier = errors.copy()
    with_outlier[:, 0] = 1e6
    contrast = compute_difference(*(Scores.from_sums("test_nmse", e, np.ones(100)) for e in (with_outlier, errors)))
    assert contrast.estimate == pytest.approx(40, abs=0.01) and not has_claim(contrast)


def test_with_uniform_errors_the_interval_is_welchs():
    first, second = np.array([1.0, 1.2, 1.5]), np.array([2.0, 2.1, 2.6, 2.2])
    scores = [Scores.from_sums("test_nmse", np.outer(errors, np.ones(50)), np.ones(50)) for errors in (first, second)]
    expected = stats.ttest_ind(10 * np.log10(first), 10 * np.log10(second), equal_var=False).confidence_interval(0.99)
    assert compute_difference(*scores, comparison_count=5)[1:] == pytest.approx(tuple(expected))


def test_one_seed_or_one_cluster_gives_no_interval():
    wrong, right = np.ones((2, 50), bool), np.zeros((2, 50), bool)
    expected = str(Contrast(100, np.nan, np.nan))
    assert str(compute_difference(create_error_scores(wrong[:1]), create_error_scores(right[:1]))) == expected
    assert str(compute_difference(create_error_scores(wrong, 50), create_error_scores(right, 50))) == expected
