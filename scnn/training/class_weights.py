"""The weight of each class in the loss."""

import numpy as np

from scnn.data import Dataset
from scnn.data.segmentation.label_maps import count_split_classes
from scnn.training.config import Config


def compute_class_weights(config: Config, dataset: Dataset) -> np.ndarray:
    """Return one weight per class. Balanced weights give each class that occurs in training the same total weight."""
    class_count, split = len(dataset.spec.class_names), dataset.train
    if config.class_weight != "balanced":
        return np.array(config.class_weight or [1.0] * class_count)
    if dataset.spec.label_map:
        counts = count_split_classes(split, class_count)
    else:
        counts = np.bincount(split.y[split.indices], minlength=class_count)
    return np.asarray(counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)))
