"""The training and prediction loops of a network, and the comparison of its implementations."""

import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import keras
import numpy as np

from benchmarks import peers
from benchmarks.options import Options
from benchmarks.tables import Row
from benchmarks.timing import Step, measure_runtimes
from scnn.backend import Tensor

_PEERS = ("keras-complex", "pytorch", "pytorch-nhwc", "complextorch", "torchcvnn")
_EPOCH_ROUNDS = 3


class Workload(NamedTuple):
    """One epoch of training, and of prediction, on arrays in host memory.

    Each returns its result, the loss or the outputs, on the host, and so waits for the device.

    Attributes:
        step_end_times: the `time.perf_counter()` after each step of a Keras model's first call of `train`.
    """

    train: Step
    predict: Step
    step_end_times: Sequence[float] = ()


type WorkloadFactories = dict[str, Callable[[], Workload] | None]
"""Maps each implementation to a function that builds the network, or to None if it lacks one of the layers."""


def _create_batch_arguments(arrays: tuple[np.ndarray, ...], batch_size: int) -> dict[str, Any]:
    """Return the data arguments of `fit` or `predict`. On TensorFlow, arrays would add a wait of random length."""
    if keras.backend.backend() != "tensorflow":
        return dict(zip("xy", arrays, strict=False), batch_size=batch_size)
    import tensorflow as tf

    from scnn.backend.tensorflow.pipelines import disable_autotuning

    # Slicing whole batches costs far less than slicing examples and batching them.
    boundary = (len(arrays[0]) - 1) // batch_size * batch_size
    leading_batches = tuple(x[:boundary].reshape(-1, batch_size, *x.shape[1:]) for x in arrays)
    last_batch = tf.data.Dataset.from_tensors(tuple(x[boundary:] for x in arrays))
    batches = tf.data.Dataset.from_tensor_slices(leading_batches).concatenate(last_batch)
    return {"x": disable_autotuning(batches.prefetch(1))}


def create_keras_workload(
    model: keras.Model, x: np.ndarray, y: np.ndarray, batch_size: int, loss: Any, optimizer: Any
) -> Workload:
    model.compile(optimizer, loss)
    training_data, inputs = (_create_batch_arguments(arrays, batch_size) for arrays in [(x, y), (x,)])
    step_end_times: list[float] = []
    timer = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: step_end_times.append(time.perf_counter())
    )

    def run_training_epoch() -> object:
        return model.fit(**training_data, shuffle=False, verbose=0, callbacks=[] if step_end_times else [timer])

    return Workload(run_training_epoch, lambda: model.predict(**inputs, verbose=0), step_end_times)


def create_torch_workload(
    module: Any,
    x: Tensor,
    y: Tensor,
    batch_size: int,
    compute_outputs: Callable[[Tensor], Tensor],
    compute_loss: Callable[[Tensor, Tensor], Tensor],
) -> Workload:
    """Return plain loops over a PyTorch network whose weights are in `module`, trained with Adam."""
    import torch

    optimizer, device = torch.optim.Adam(module.parameters()), peers.get_torch_device()

    def run_training_epoch() -> float:
        module.train()
        for inputs, targets in zip(x.split(batch_size), y.split(batch_size), strict=True):
            optimizer.zero_grad()
            loss = compute_loss(compute_outputs(inputs.to(device)), targets.to(device))
            loss.backward()
            optimizer.step()
        return float(loss.item())  # The copy is queued behind the optimizer's kernels.

    def run_prediction() -> Tensor:
        module.eval()
        with torch.inference_mode():
            return torch.cat([compute_outputs(inputs.to(device)) for inputs in x.split(batch_size)]).cpu()

    return Workload(run_training_epoch, run_prediction)


def _compute_ratios(names: list[str], runtimes: Mapping[str, float]) -> Row:
    """Return each algebra's speedup over the fastest peer, and its run time relative to the real Keras network."""

    def compute_ratio(numerator: float | None, denominator: float | None) -> float | None:
        return None if numerator is None or denominator is None else numerator / denominator

    algebras = [name for name in ("complex", "split") if name in names]
    ratios: Row = {}
    if any(name in _PEERS for name in names):
        fastest_peer = min((runtimes[name] for name in _PEERS if name in runtimes), default=None)
        ratios |= {f"{name} speedup": compute_ratio(fastest_peer, runtimes.get(name)) for name in algebras}
    if "keras-real" in names:
        baseline = runtimes.get("keras-real")
        ratios |= {f"{name} / keras-real": compute_ratio(runtimes.get(name), baseline) for name in algebras}
    return ratios


def compare_implementations(
    factories: WorkloadFactories,
    mode: Literal["train", "predict"],
    options: Options,
    batch_count: float,
    time_first_step: bool = False,
) -> Row:
    """Time the implementations of one network that `options` selects.

    An implementation that raises an exception gets the cell "failed", and its traceback goes to stderr.

    Args:
        factories: The available implementations.
        mode: The loop to time.
        options: The command-line options.
        batch_count: The number of full batches in an epoch, including the fraction of a partial one.
        time_first_step: Whether to add the seconds from building each Keras model to the end of its first step.

    Returns:
        A row with the milliseconds per full batch of each implementation, followed by their ratios.
    """
    names = [name for name in factories if name in options.implementations]
    row: Row = dict.fromkeys(names)
    steps: dict[str, Step] = {}
    first_step_seconds = {}
    for name in names:
        create_workload = factories[name]
        if create_workload is None:
            continue
        start_time = time.perf_counter()
        try:
            workload = create_workload()
            step = getattr(workload, mode)
            step()
        except Exception:
            print(f"{name} failed:\n{traceback.format_exc()}", file=sys.stderr)
            row[name] = "failed"
        else:
            steps[name] = step
            first_step_seconds[name] = next((end - start_time for end in workload.step_end_times), None)

    epoch_runtimes = measure_runtimes(steps, rounds=_EPOCH_ROUNDS, are_compiled=True)
    runtimes = {name: runtime / batch_count for name, runtime in epoch_runtimes.items()}
    row |= runtimes
    row |= _compute_ratios(names, runtimes)
    if time_first_step:
        keras_names = [name for name in ("complex", "keras-complex", "keras-real") if name in names]
        row |= {f"{name} first step (s)": first_step_seconds.get(name) for name in keras_names}
    return row
