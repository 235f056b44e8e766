"""Held-out sets, folds and subsets of independent examples.

Examples are assigned by cluster: a group, a set of identical inputs, or a single example. No assignment depends on
a run's seed, so all runs on a data set are tested on the same examples.
"""

from collections.abc import Collection

import numpy as np

from scnn.data.split import Split
from scnn.errors import ConfigError, DataError

MIN_DISTINCT_INPUTS = 20
"""With fewer distinct inputs that mostly repeat, the inputs are discrete, and repetitions are separate examples."""
_MAX_CLUSTER_FRACTION = 0.25
"""A cluster with more of the examples stays in the training split, if smaller ones exist."""


def get_labels(split: Split) -> np.ndarray:
    """Return the class of each of the split's examples. Regression has the single class 0."""
    return split.y[split.indices] if split.y.ndim == 1 else np.zeros(len(split.indices), np.int8)


def count_distinct(hashes: np.ndarray) -> int:
    sorted_hashes = np.sort(hashes)
    return 1 + int(np.count_nonzero(sorted_hashes[1:] != sorted_hashes[:-1]))


def encode_by_first_occurrence(values: np.ndarray) -> np.ndarray:
    """Replace each distinct value by 0, 1, ... in the order of first occurrence, which is independent of the dtype."""
    _, first_positions, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first_positions))[inverse])


def _find_clusters(split: Split) -> np.ndarray | None:
    """Return the cluster of each of the split's examples, numbered from 0. None if each is a cluster of its own."""
    duplicates = None
    if split.hashes is not None:
        distinct_count = count_distinct(split.hashes[split.indices])
        is_discrete = distinct_count < MIN_DISTINCT_INPUTS and 2 * distinct_count <= len(split.indices)
        if distinct_count < len(split.indices) and not is_discrete:
            duplicates = encode_by_first_occurrence(split.hashes[split.indices])
    if split.groups is None:
        return duplicates
    groups = encode_by_first_occurrence(split.groups[split.indices])
    return groups if duplicates is None else _merge_groups(groups, duplicates)


def _merge_groups(groups: np.ndarray, duplicates: np.ndarray) -> np.ndarray:
    """Merge the groups that share an input, unless a common input such as a blank would merge most of them."""
    from scipy.sparse import coo_array, csgraph

    group_count = groups.max() + 1
    node_count = group_count + duplicates.max() + 1
    edges = coo_array((np.ones(len(groups), bool), (groups, group_count + duplicates)), (node_count, node_count))
    component_count, components = csgraph.connected_components(edges, directed=False)
    if component_count < max(3, group_count / 2):
        return groups
    return encode_by_first_occurrence(components[groups])


def _shuffle_within_strata(strata: np.ndarray) -> np.ndarray:
    """Return the positions sorted by stratum, in a fixed random order within each."""
    return np.lexsort((np.random.default_rng(0).permutation(len(strata)), strata))


def _select_every_tenth(candidates: np.ndarray) -> np.ndarray:
    return candidates[min(9, len(candidates) - 1) :: 10] if len(candidates) else candidates


def _select_examples(labels: np.ndarray, cover_classes: bool) -> np.ndarray:
    """Return a mask of a tenth of each class. No class loses its only example."""
    order = _shuffle_within_strata(labels)
    candidates = order[(np.bincount(labels) > 1)[labels[order]]]
    is_selected = np.zeros(len(labels), bool)
    is_selected[_select_every_tenth(candidates)] = True
    if cover_classes:
        classes, first_positions = np.unique(labels[candidates], return_index=True)
        is_selected[candidates[first_positions[~np.isin(classes, labels[is_selected])]]] = True
    return is_selected


def _get_cluster_strata(labels: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return the class of each cluster, or -1 if it holds several."""
    strata = np.empty(clusters.max() + 1, int)
    strata[clusters] = labels
    strata[clusters[strata[clusters] != labels]] = -1
    return strata


def _select_clusters(labels: np.ndarray, clusters: np.ndarray, cover_classes: bool) -> np.ndarray:
    """Return a mask of the examples in a tenth of the clusters. No class loses its last cluster."""
    from scipy.sparse import csr_array

    classes_by_cluster = csr_array((np.ones(len(labels), bool), (clusters, labels)))
    clusters_by_class = classes_by_cluster.tocsc()
    remaining_counts = np.diff(clusters_by_class.indptr)
    is_large = np.bincount(clusters) > _MAX_CLUSTER_FRACTION * len(labels)
    is_required = classes_by_cluster @ (remaining_counts == 1)
    order = _shuffle_within_strata(_get_cluster_strata(labels, clusters))
    candidates = order[~is_required[order]]
    if not is_large[candidates].all():
        candidates = candidates[~is_large[candidates]]

    is_selected = np.zeros(len(order), bool)
    is_covered = np.zeros(len(remaining_counts), bool)

    def select_cluster(cluster: int) -> bool:
        start, stop = classes_by_cluster.indptr[cluster : cluster + 2]
        classes = classes_by_cluster.indices[start:stop]
        if remaining_counts[classes].min() < 2:
            return False
        remaining_counts[classes] -= 1
        is_selected[cluster] = is_covered[classes] = True
        return True

    # Only the clusters of a class that the tenth would exhaust need to be checked one by one.
    tenth = _select_every_tenth(candidates)
    is_exhausted = np.bincount(classes_by_cluster[tenth].indices, minlength=len(is_covered)) == remaining_counts
    needs_check = classes_by_cluster[tenth] @ is_exhausted
    is_selected[tenth[~needs_check]] = True
    selected_counts = np.bincount(classes_by_cluster[tenth[~needs_check]].indices, minlength=len(is_covered))
    remaining_counts -= selected_counts
    is_covered |= selected_counts > 0
    for cluster in tenth[needs_check]:
        select_cluster(cluster)
    for label in np.flatnonzero(~is_covered) if cover_classes else ():
        start, stop = clusters_by_class.indptr[label : label + 2]
        for cluster in sorted(clusters_by_class.indices[start:stop], key=is_large.__getitem__):
            if is_covered[label] or select_cluster(cluster):
                break
    return np.asarray(is_selected[clusters])


def _split_off_tenth(split: Split, cover_classes: bool, use_clusters: bool) -> tuple[Split, Split]:
    """Return `split` without a tenth of its examples, and that tenth, which is empty if none can be spared."""
    labels = get_labels(split)
    clusters = _find_clusters(split) if use_clusters else None
    if clusters is None:
        is_selected = _select_examples(labels, cover_classes)
    else:
        is_selected = _select_clusters(labels, clusters, cover_classes)
    return split._replace(indices=split.indices[~is_selected]), split._replace(indices=split.indices[is_selected])


def split_examples(train: Split, held_out_names: Collection[str], legacy: bool = False) -> dict[str, Split]:
    """Return "train", and a stratified tenth of it for each of `held_out_names`, which are "test" and "val".

    Args:
        legacy: whether to ignore clusters and rare classes, as runs of formats 1 and 2 did.
    """
    splits = {"train": train}
    for name in ("test", "val"):
        if name in held_out_names:
            splits["train"], splits[name] = _split_off_tenth(splits["train"], name == "test" and not legacy, not legacy)
    if len(splits) == 3 and len(splits["test"].indices) and not len(splits["val"].indices):
        # Testing every class took all spare clusters, so validation takes one of them.
        test = splits["test"]
        clusters = _find_clusters(test)
        is_moved = (np.arange(len(test.indices)) if clusters is None else clusters) == 0
        splits["val"] = test._replace(indices=test.indices[is_moved])
        splits["test"] = test._replace(indices=test.indices[~is_moved])
    if not all(len(split.indices) for split in splits.values()):
        received = f"{len(train.indices)} examples"
        if train.groups is not None:
            received += f" in {len(np.unique(train.groups[train.indices]))} groups"
        raise DataError(
            "There are too few examples or groups to hold some out for validation and testing while every class stays "
            f"in the training split. Received: {received}."
        )
    return splits


def create_fold(examples: Split, index: int, count: int) -> dict[str, Split]:
    """Return the splits whose test set is fold `index` of `count` stratified folds of `examples`."""
    labels = get_labels(examples)
    clusters = _find_clusters(examples)
    if clusters is None:
        clusters = np.arange(len(labels))
    order = _shuffle_within_strata(_get_cluster_strata(labels, clusters))
    if count > len(order):
        kind = "distinct examples" if examples.groups is None else "groups"
        raise ConfigError(f"Expected `folds` to be at most the {len(order)} {kind}. Received: {count}.")
    is_test = np.isin(clusters, order[index::count])
    splits = split_examples(examples._replace(indices=examples.indices[~is_test]), ["val"])
    return splits | {"test": examples._replace(indices=examples.indices[is_test], clip_limit=None)}


def select_subset(train: Split, size: int, seed: int) -> Split:
    """Return `size` random examples, stratified by class. For one seed, smaller subsets lie within larger ones."""
    labels = get_labels(train)
    class_sizes = np.bincount(labels)
    if size < np.count_nonzero(class_sizes):
        raise ConfigError(
            f"Expected `train_size` to be at least the {np.count_nonzero(class_sizes)} classes. Received: {size}."
        )
    tie_breakers = np.random.default_rng(seed).permutation(len(labels))
    order = np.lexsort((tie_breakers, labels))
    sorted_labels = labels[order]
    ranks = np.arange(len(labels)) - (np.cumsum(class_sizes) - class_sizes)[sorted_labels]
    priorities = np.where(ranks == 0, 0.0, (ranks + 0.5) / class_sizes[sorted_labels])
    selected = order[np.lexsort((tie_breakers[order], priorities))[:size]]
    return train._replace(indices=train.indices[np.sort(selected)])
