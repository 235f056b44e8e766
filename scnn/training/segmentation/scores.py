"""The scores of a predicted label map, from its confusion matrix."""

from collections.abc import Mapping

import numpy as np

from scnn.data.segmentation.label_maps import UNLABELED


def compute_confusion_matrix(expected: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """Count the labeled positions, with a row per true class and a column per predicted class."""
    is_labeled = expected != UNLABELED
    cells = expected[is_labeled].astype(np.int64) * class_count + predicted[is_labeled]
    return np.bincount(cells, minlength=class_count**2).reshape(class_count, class_count)


def compute_scores(confusion_matrix: np.ndarray) -> dict[str, float]:
    """Return the error and the accuracies in percent, and Cohen's kappa, under their names in a record.

    The mean per-class accuracy is over the classes that have a true position. If labels and predictions are all one
    class, kappa is undefined, and is returned as 0: no agreement beyond chance.
    """
    fractions = confusion_matrix / confusion_matrix.sum()
    true_fractions, predicted_fractions = fractions.sum(axis=1), fractions.sum(axis=0)
    is_present = true_fractions > 0
    accuracy = float(confusion_matrix.trace() / confusion_matrix.sum())
    class_accuracies = fractions.diagonal()[is_present] / true_fractions[is_present]
    chance_accuracy = float(true_fractions @ predicted_fractions)
    return {
        "test_error": round(100 * (1 - accuracy), 4),
        "test_overall_accuracy": round(100 * accuracy, 4),
        "test_mean_class_accuracy": round(100 * float(class_accuracies.mean()), 4),
        "test_kappa": round((accuracy - chance_accuracy) / (1 - chance_accuracy), 6) if chance_accuracy < 1 else 0.0,
    }


def format_scores(scores: Mapping[str, float]) -> str:
    """Format the result of `compute_scores`, or a record that includes it."""
    return (
        f"Overall accuracy {scores['test_overall_accuracy']:.2f}%, "
        f"mean per-class accuracy {scores['test_mean_class_accuracy']:.2f}%, kappa {scores['test_kappa']:.4f}"
    )
