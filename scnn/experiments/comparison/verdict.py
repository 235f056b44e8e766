"""The conclusions of a comparison, in words. A model is called better only if the interval excludes zero."""

import math
from collections.abc import Callable, Sequence

from scnn.experiments.comparison.analysis import METRIC_UNITS, Analysis, Difference, Size

type NameFormatter = Callable[[str], str]

_TIE_TOLERANCE = 0.005
"""A smaller difference is printed as 0.00."""


def describe_size(size: Size, fields: Sequence[str]) -> str:
    """Return the `fields` of `size`, such as "600 parameters and 1,000 training examples"."""
    nouns = {"parameters": "parameters", "train_size": "training examples"}
    return " and ".join(f"{getattr(size, name):,} {nouns[name]}" for name in fields)


def _join_words(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def _compare_networks(analysis: Analysis, size: Size, format_name: NameFormatter) -> str:
    """Return how the network with the lowest mean compares with the others of the same size."""
    means = {entry.name: entry.scores.mean for entry in analysis.networks if entry.size == size and entry.scores}
    if len(means) < 2:
        return "Fewer than two networks have results, so there is nothing to compare."
    best_name, *other_names = sorted(means, key=means.__getitem__)
    contrasts = {
        second.name if first.name == best_name else first.name: contrast
        for first, second, contrast in analysis.differences
        if first.size == size and best_name in (first.name, second.name)
    }
    tied_names = [name for name in other_names if abs(contrasts[name].estimate) < _TIE_TOLERANCE]
    if tied_names:
        sentences = [f"{_join_words([format_name(name) for name in (best_name, *tied_names)])} tie."]
    else:
        sentences = [f"{format_name(best_name)} has the lowest mean."]

    beaten, unresolved, without_interval = [], [], []
    for name in other_names[len(tied_names) :]:
        estimate, low, high = contrasts[name]
        text = f"{format_name(name)} ({abs(estimate):.2f} {METRIC_UNITS[analysis.metric]})"
        if math.isnan(low) or not analysis.has_example_results:
            without_interval.append(text)
        elif low > 0 or high < 0:
            beaten.append(text)
        else:
            unresolved.append(text)
    subject = format_name(best_name) if tied_names else "It"
    if beaten:
        sentences.append(f"{subject} is better than {_join_words(beaten)}.")
    if unresolved:
        sentences.append(
            f"The difference from {_join_words(unresolved)} is within the uncertainty of the seeds and the test set."
        )
    if without_interval:
        sentences.append(f"The difference from {_join_words(without_interval)} could not be tested.")
    return " ".join(sentences)


def _compare_with_baseline(analysis: Analysis, curve: Sequence[Difference], format_name: NameFormatter) -> str:
    """Return whether one network beats the baseline. For a curve, state the first size at which it does."""
    name, baseline = format_name(curve[0].first.name), f"the {curve[0].second.name}"
    fields, unit = analysis.varying_fields, METRIC_UNITS[analysis.metric]
    if not fields:
        contrast = curve[0].contrast
        if math.isnan(contrast.low):
            return f"The difference of {name} from {baseline} is {contrast.estimate:+.2f} {unit}."
        if contrast.high < 0:
            return f"{name} beats {baseline}."
        return f"{name} is {'worse than' if contrast.low > 0 else 'not clearly different from'} {baseline}."
    lower = [describe_size(first.size, fields) for first, _, contrast in curve if contrast.estimate < 0]
    better = [describe_size(first.size, fields) for first, _, contrast in curve if contrast.high < 0]
    if not lower:
        return f"{name} does not beat {baseline} at any size."
    if not better:
        return f"{name} first has a lower mean than {baseline} at {lower[0]}, but no interval establishes a lead."
    sentence = f"{name} first beats {baseline} at {better[0]}."
    return sentence if lower[0] == better[0] else f"{sentence} Its mean is first lower at {lower[0]}."


def _list_caveats(analysis: Analysis) -> list[str]:
    caveats = []
    all_scores = [entry.scores for entry in analysis.networks if entry.scores]
    if not analysis.has_example_results:
        caveats.append(
            "These records have no per-example results, so the intervals cover the seeds only, and not the test set."
        )
    if analysis.differences or analysis.baseline_differences:
        if any(len(scores.values) < 2 for scores in all_scores):
            caveats.append("An interval needs at least two seeds.")
        if any(scores.totals is not None and len(scores.totals) < 2 for scores in all_scores):
            caveats.append(f"An interval needs at least two {analysis.design.cluster_type} in the test set.")
    if analysis.failures:
        failed_names = sorted({analysis.design.get_variant_name(config) for config in analysis.failures})
        caveats.append(
            f"{len(analysis.failures)} of the runs failed ({'; '.join(failed_names)}). The means omit those runs."
        )
    return caveats


def list_conclusions(analysis: Analysis, format_name: NameFormatter = str) -> list[str]:
    """Return the verdict's paragraphs. `format_name` marks up the name of a network."""
    fields = analysis.varying_fields
    conclusions = []
    for size in analysis.sizes:
        prefix = f"At {describe_size(size, fields)}: " if fields else ""
        conclusions.append(prefix + _compare_networks(analysis, size, format_name))
    curves: dict[tuple[str, str], list[Difference]] = {}
    for difference in analysis.baseline_differences:
        key = difference.first.name, describe_size(difference.first.size, fields[1:])
        curves.setdefault(key, []).append(difference)
    conclusions += [_compare_with_baseline(analysis, curve, format_name) for curve in curves.values()]
    return conclusions + _list_caveats(analysis)
