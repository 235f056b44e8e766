"""The contrasts that test Anderson's claims, and the verdicts that follow from their intervals."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from scnn.experiments.anderson import paper
from scnn.experiments.anderson.paper import Cell
from scnn.experiments.experiment import get_test_errors
from scnn.experiments.statistics import INTERVAL_LEGEND, SUMMARY_LEGEND, Contrast, format_summary
from scnn.experiments.tables import format_markdown
from scnn.models import TABLE_1
from scnn.training.records import Record

type RecordsByCell = Mapping[Cell, Sequence[Record]]
type Weights = dict[Cell, float]
"""A contrast, as the weight of each cell's mean."""

CIFAR10_COLUMNS = ("cifar10", "cifar10-l2")
_TWO_COMPONENT_ALGEBRAS = ("complex", "split")
_SAME_LEARNING_RATE_ARCHS = ("baseline", "wide")
"""The deep networks have different learning rates with and without L2."""
_CLAIM_VERDICTS = "supported", "contradicted", "not shown"
_QUESTION_VERDICTS = "no, worse", "yes", "no clear difference"


def _compute_generalization_gaps(records: Sequence[Record]) -> list[float]:
    return [record["test_error"] - 100 * (1 - record["history"][-1]["accuracy"]) for record in records]


def _average_cells(
    algebras: Iterable[str] = paper.ALGEBRAS, archs: Iterable[str] = TABLE_1, columns: Iterable[str] = CIFAR10_COLUMNS
) -> Weights:
    cells = list(itertools.product(algebras, archs, columns))
    return dict.fromkeys(cells, 1 / len(cells))


def _subtract_weights(first: Weights, second: Weights) -> Weights:
    return {cell: first.get(cell, 0) - second.get(cell, 0) for cell in first | second}


def _compute_contrast(
    cells: RecordsByCell, weights: Weights, get_values: Callable[[Sequence[Record]], list[float]] = get_test_errors
) -> Contrast:
    return Contrast.from_terms((weight, get_values(cells[cell])) for cell, weight in weights.items() if weight)


def _get_l2_effect_weights(algebras: Iterable[str], archs: Iterable[str]) -> Weights:
    """Return the weights of the mean with L2 minus the mean without."""
    return _subtract_weights(
        _average_cells(algebras, archs, ["cifar10-l2"]), _average_cells(algebras, archs, ["cifar10"])
    )


def _get_range_weights(cells: RecordsByCell, groups: Iterable[Weights]) -> Weights:
    """Return the weights of the group with the highest error minus the group with the lowest."""
    best, *_, worst = sorted(groups, key=lambda group: _compute_contrast(cells, group).estimate)
    return _subtract_weights(worst, best)


def _format_verdicts(cells: RecordsByCell) -> str:
    replicated_archs = [arch for arch in TABLE_1 if all(len(cells[cell]) > 1 for cell in _average_cells(archs=[arch]))]
    archs = replicated_archs or list(TABLE_1)

    def subtract_algebra(algebras: Iterable[str], reference: str, columns: Sequence[str] = CIFAR10_COLUMNS) -> Weights:
        return _subtract_weights(_average_cells(algebras, archs, columns), _average_cells([reference], archs, columns))

    overfitting = subtract_algebra(_TWO_COMPONENT_ALGEBRAS, "real", ["cifar10"])
    l2_effect = _subtract_weights(
        _get_l2_effect_weights(_TWO_COMPONENT_ALGEBRAS, _SAME_LEARNING_RATE_ARCHS),
        _get_l2_effect_weights(["real"], _SAME_LEARNING_RATE_ARCHS),
    )
    topology_effect = _subtract_weights(
        _get_range_weights(cells, (_average_cells(archs=[arch]) for arch in TABLE_1)),
        _get_range_weights(cells, (_average_cells([algebra]) for algebra in paper.ALGEBRAS)),
    )
    claims = [
        (
            "Two-component networks overfit more than real ones (section 4.3).",
            "Generalization gap without L2: two-component minus real",
            _compute_contrast(cells, overfitting, _compute_generalization_gaps),
        ),
        (
            "They are harder to regularize (section 4.3).",
            "Change in error with L2, baseline and wide: two-component minus real",
            _compute_contrast(cells, l2_effect),
        ),
        (
            "Topology matters more than algebra (section 5).",
            "Range of all architectures' mean errors minus that of the algebras'",
            _compute_contrast(cells, topology_effect),
        ),
    ]
    rows = [["Claim or question", "Verdict", "Contrast", "Percentage points"]]
    for claim, description, contrast in claims:
        rows.append([claim, contrast.select_verdict(*_CLAIM_VERDICTS), description, str(contrast)])
    for reference, algebra in itertools.combinations(paper.ALGEBRAS, 2):
        contrast = _compute_contrast(cells, subtract_algebra([algebra], reference))
        question, description = f"Is {algebra} better than {reference}?", f"Error: {algebra} minus {reference}"
        rows.append([question, contrast.select_verdict(*_QUESTION_VERDICTS), description, str(contrast)])
    caption = (
        f"Verdicts on CIFAR-10, {INTERVAL_LEGEND}.\n"
        f"Unless a contrast names others, it averages over these architectures: {', '.join(archs)}."
    )
    return format_markdown(rows, caption, text_columns=3)


def _format_algebra_differences(cells: RecordsByCell) -> str:
    rows = [["Test error", "Architecture", *(column.title for column in paper.COLUMNS.values())]]
    arch_groups = {arch: [arch] for arch in TABLE_1} | {"all three": list(TABLE_1)}
    for reference, algebra in itertools.combinations(paper.ALGEBRAS, 2):
        for label, archs in arch_groups.items():
            row = [f"{algebra} minus {reference}", label]
            for column in paper.COLUMNS:
                weights = _subtract_weights(
                    _average_cells([algebra], archs, [column]), _average_cells([reference], archs, [column])
                )
                row.append(str(_compute_contrast(cells, weights)))
            rows.append(row)
    caption = f"Differences between algebras in percentage points, {INTERVAL_LEGEND}."
    return format_markdown(rows, caption, text_columns=2)


def _format_overfitting(cells: RecordsByCell) -> str:
    rows = [["Network", "Generalization gap", "Gap with L2", "Change in test error with L2"]]
    for algebra, arch in dict.fromkeys(cell[:2] for cell in cells):
        gaps = [_compute_generalization_gaps(cells[algebra, arch, column]) for column in CIFAR10_COLUMNS]
        l2_effect = _compute_contrast(cells, _get_l2_effect_weights([algebra], [arch]))
        rows.append([f"{algebra}/{arch}", *map(format_summary, gaps), str(l2_effect)])
    caption = (
        f"Overfitting on CIFAR-10, in percentage points: {SUMMARY_LEGEND}.\n"
        "The generalization gap is the test error minus the last epoch's training error."
    )
    return format_markdown(rows, caption)


def format_claims(cells: RecordsByCell) -> str:
    """Return the text of `claims.md`."""
    return "\n".join([_format_verdicts(cells), _format_algebra_differences(cells), _format_overfitting(cells)])
