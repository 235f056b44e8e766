"""The `tf.data` pipelines that `fit`, `evaluate` and `predict` read."""

from typing import Any

import keras
import tensorflow as tf

from scnn.backend.keras_private import convert_to_tf_dataset


def disable_autotuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Return `dataset` without its autotuning thread.

    That thread sleeps for doubling periods, and deleting an iterator often blocks until the current period ends. A call
    of `fit` then takes up to twice as long as its steps.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def create_input_pipeline(batches: keras.utils.PyDataset) -> Any:
    """Return `batches` in the form that `fit` and `evaluate` read fastest."""
    dataset = convert_to_tf_dataset(batches)
    if batches.num_batches is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(batches.num_batches))
    return disable_autotuning(dataset)
