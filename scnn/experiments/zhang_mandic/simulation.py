"""The data of Figures 2 and 3, in float64. The paper's step size, eta, is twice a Keras learning rate."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from scnn import layers, losses
from scnn.backend import Tensor
from scnn.ops.layout import pack, unpack
from scnn.optimizers import BarzilaiBorwein, ComplexSGD

INITIAL_WEIGHT = 0.1 - 1j
ERROR_TOLERANCE = 1e-6
SADDLE_STEP_SIZES = (0.1, 0.1 - 0.05j)
SAMPLE_COUNT = 50
HIDDEN_UNITS = 50


class Method(NamedTuple):
    """An optimizer of Figure 3. A control is one that the paper does not have."""

    label: str
    create_optimizer: Callable[[], keras.optimizers.Optimizer]
    is_control: bool = False


METHODS = (
    Method("0.02", lambda: ComplexSGD(0.02 / 2)),
    Method("0.02 - 0.01i", lambda: ComplexSGD((0.02 - 0.01j) / 2)),
    Method("0.02i", lambda: ComplexSGD(0.02j / 2, allow_ascent=True)),
    Method("complex BB (30)", lambda: BarzilaiBorwein(0.02 / 2, guard=False)),
    Method("real BB (34)", lambda: BarzilaiBorwein(0.02 / 2, rule="real", guard=False)),
    Method("0.0224 (same modulus)", lambda: ComplexSGD(abs(0.02 - 0.01j) / 2), is_control=True),
    Method("real BB (34) with guard", lambda: BarzilaiBorwein(0.02 / 2, rule="real"), is_control=True),
    Method("complex BB (30) with guard", lambda: BarzilaiBorwein(0.02 / 2), is_control=True),
)


class _FullBatchTrainer(keras.Model):
    """Trains `network` for `step_count` steps on one batch, and records the error and the first weight at each step.

    All steps run in one compiled loop, because the overhead of `fit` would exceed a step. The batch is held in
    variables, because Keras would cast it to float32.
    """

    def __init__(
        self, network: keras.Model, optimizer: keras.optimizers.Optimizer, sample_count: int, step_count: int
    ) -> None:
        super().__init__(dtype="float64", name="trainer")
        self.network = network
        self.compute_error = losses.MeanSquaredError(algebra="complex", dtype="float64")
        self.x = self.add_weight((sample_count, network.input_shape[-1]), "zeros", trainable=False)
        self.y = self.add_weight((sample_count, network.output_shape[-1]), "zeros", trainable=False)
        self.states = self.add_weight((step_count + 1, 3), "zeros", trainable=False)
        self.built = True
        self.compile(optimizer, jit_compile=True)
        optimizer.build(self.trainable_variables)
        self._initial_optimizer_state = [variable.numpy() for variable in optimizer.variables]

    def train_step(self, data: Tensor) -> dict[str, Tensor]:
        train_once = super().train_step
        ops.fori_loop(0, self.states.shape[0], lambda step, _: train_once(step[None])["loss"], 0.0)
        return {}

    def call(self, steps: Tensor) -> Tensor:
        error = self.compute_error(ops.convert_to_tensor(self.y), self.network(ops.convert_to_tensor(self.x)))
        state = ops.concatenate([ops.reshape(error, (1,)), ops.reshape(self.network.weights[0], (-1,))[:2]])
        self.states.assign(ops.slice_update(self.states, [steps[0], 0], ops.stop_gradient(state)[None]))
        return error

    def compute_loss(self, x: Tensor, y: None, y_pred: Tensor, sample_weight: None, training: bool = True) -> Tensor:
        return y_pred

    def compute_trajectory(
        self, weights: list[np.ndarray], x: np.ndarray, y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the error and the first complex weight after 0, 1, ..., `step_count` steps from `weights`."""
        self.network.set_weights(weights)
        self.optimizer.set_weights(self._initial_optimizer_state)
        self.x.assign(pack(x))
        self.y.assign(pack(y))
        self.train_on_batch(np.zeros(1, np.int32), return_dict=True)
        states = self.states.numpy()
        return states[:, 0], unpack(states[:, 1:])[:, 0]


def compute_saddle_error(w: np.ndarray) -> np.ndarray:
    """Return the error of equation (9) at the complex weights `w`."""
    return np.asarray(np.abs(np.cos(np.cos(np.cos(w))) - 0.1) ** 2)


def _compute_packed_cosine(z: Tensor) -> Tensor:
    re, im = z[:, :1], z[:, 1:]
    return ops.concatenate([ops.cos(re) * ops.cosh(im), -ops.sin(re) * ops.sinh(im)], axis=1)


def compute_saddle_path(eta: complex, max_steps: int = 1000) -> np.ndarray:
    """Return the path of Figure 2: the weight at each step, until the error is below `ERROR_TOLERANCE`."""
    network = keras.Sequential(
        [
            keras.Input((2,), dtype="float64"),
            layers.Dense(1, algebra="complex", use_bias=False, dtype="float64"),
            *(keras.layers.Lambda(_compute_packed_cosine, output_shape=(2,), dtype="float64") for _ in range(3)),
        ]
    )
    x = np.ones((1, 1), complex)
    trainer = _FullBatchTrainer(network, ComplexSGD(eta / 2), len(x), max_steps)
    errors, path = trainer.compute_trajectory([pack(INITIAL_WEIGHT * x[None])], x, 0.1 * x)
    return np.asarray(path[: np.flatnonzero(errors < ERROR_TOLERANCE)[0] + 1])


def generate_trial(index: int) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Return a trial's initial weights, and its inputs and targets from equation (36). All methods share them."""
    rng = np.random.default_rng(index)
    z = unpack(rng.uniform(-0.5, 0.5, (SAMPLE_COUNT, 8)))
    targets = (z[:, 1] ** 2 / z[:, 0] + z[:, 2] + 10 * z[:, 0] * z[:, 3]) / 1.5
    shapes = (4, HIDDEN_UNITS), (HIDDEN_UNITS,), (HIDDEN_UNITS, 1), (1,)
    return [rng.uniform(-0.2, 0.2, (*shape, 2)) for shape in shapes], z, targets[:, None]


def compute_learning_curves(method: Method, trial_count: int, step_count: int) -> np.ndarray:
    """Return the curves of Figure 3: the 4-50-1 network's mean squared error, `(trial_count, step_count + 1)`."""
    network = keras.Sequential(
        [
            keras.Input((8,), dtype="float64"),
            layers.Dense(HIDDEN_UNITS, "tanh", algebra="complex", dtype="float64"),
            layers.Dense(1, algebra="complex", dtype="float64"),
        ]
    )
    trainer = _FullBatchTrainer(network, method.create_optimizer(), SAMPLE_COUNT, step_count)
    return np.array([trainer.compute_trajectory(*generate_trial(index))[0] for index in range(trial_count)])
