"""The paper's protocol, against a TensorFlow program that shares only the initial weights and the batches."""

import numpy as np
import pytest

from scnn.data import load_dataset
from scnn.experiments.anderson.protocol import create_cell_config, get_paper_error
from scnn.training.data_adapters import TrainingBatches
from scnn.training.model_factory import ModelFactory
from scnn.training.recipes import MODERN, PAPER
from tests.backend import tensorflow_only


def test_cell_configs_follow_the_protocol():
    mnist, plain, penalized = (
        create_cell_config("split", "deep", column, 3) for column in ("mnist", "cifar10", "cifar10-l2")
    )
    assert [(c.epochs, c.lr, c.l2, c.batch_size, get_paper_error(c)) for c in (mnist, plain, penalized)] == [
        (40, 1e-3, 0, 200, 1.0),
        (100, 1e-4, 0, 200, 38.9),
        (100, 5e-4, 5e-3, 200, 42.6),
    ]
    changes = (
        {"epochs": 3},
        {"l2": 5e-3},
        {"lr": 1e-3 - 1e-4j},
        {"activation": "crelu"},
        {"dataset_name": "mnist-sample"},
    )
    others = [
        MODERN.create_config("split", "wide"),
        *(PAPER.create_config("split", "wide", **change) for change in changes),
    ]
    assert list(map(get_paper_error, others)) == [None] * 6


def train_reference(weights, square, batches):
    """The baseline under CIFAR-10 + L2's settings, where i * i is `square`. Yields each step's loss and weights."""
    import tensorflow as tf

    @tf.function
    def compute_loss_and_gradients(weights, images, labels):
        re, im = images, tf.zeros_like(images)
        for index, (kernel, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
            a, b = tf.unstack(kernel if index < 3 else kernel[None, None], axis=-1)
            ra, rb, ia, ib = (tf.nn.conv2d(x, w, 1, "VALID") for x in (re, im) for w in (a, b))
            re, im = ra + square * ib + bias[:, 0], rb + ia + bias[:, 1]
            if index < 4:
                re, im = (tf.where(re >= 0, part, 0.0) for part in (re, im))
            if index < 2:
                re, im = (tf.nn.avg_pool2d(part, 2, 2, "VALID") for part in (re, im))
        entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.sqrt(re**2 + im**2)[:, 0, 0])
        loss = tf.reduce_mean(entropy) + 5e-3 * sum(map(tf.nn.l2_loss, weights))
        return loss, tf.gradients(loss, weights)

    first, second = ([np.zeros_like(w) for w in weights] for _ in range(2))
    for step, (x, y) in enumerate(batches, 1):
        loss, gradients = compute_loss_and_gradients(weights, x, y)
        first = [0.9 * m + 0.1 * g.numpy() for m, g in zip(first, gradients, strict=True)]
        second = [0.999 * v + 0.001 * g.numpy() ** 2 for v, g in zip(second, gradients, strict=True)]
        rate = 5e-4 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        weights = [w - rate * m / (np.sqrt(v) + 1e-8) for w, m, v in zip(weights, first, second, strict=True)]
        yield float(loss), weights


@tensorflow_only
@pytest.mark.parametrize(("algebra", "square"), [("complex", -1), ("split", 1)])
def test_the_first_steps_match_a_plain_tensorflow_program(algebra, square):
    """Only four steps: the paper's ReLU is discontinuous at re = 0, so rounding soon makes the two runs diverge."""
    config, digits = create_cell_config(algebra, "baseline", "cifar10-l2"), load_dataset("mnist-sample")
    model, epoch = ModelFactory(config, digits).build_training_model(), TrainingBatches(config, digits)
    batches = [epoch[index] for index in range(4)]
    start = model.get_weights()
    padded = [(np.pad(x, [(0, 0), (2, 2), (2, 2), (0, 0)]), y) for x, y in batches]
    losses, weights = zip(*train_reference(start, square, padded), strict=True)
    assert [model.train_on_batch(x, y, return_dict=True)["loss"] for x, y in batches] == pytest.approx(losses, rel=1e-3)
    for actual, expected, before in zip(model.get_weights(), weights[-1], start, strict=True):
        assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected - before)
