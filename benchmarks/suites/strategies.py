"""The run time of each convolution strategy beside its estimated cost. The cost model is fitted to these data."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

import scnn
from benchmarks.gradients import create_gradient_step
from benchmarks.options import Options
from benchmarks.tables import Row, print_table
from benchmarks.timing import measure_runtimes
from scnn import backend
from scnn.ops.convolution.planner import STRATEGIES
from scnn.ops.convolution.spec import ConvolutionSpec


class Case(NamedTuple):
    """A convolution with strides and dilation rate 1."""

    batch_size: int
    spatial_shape: tuple[int, ...]
    kernel_size: int
    padding: str
    input_channels: int
    filters: int
    algebra: str
    real_input: bool = False


CASES = [
    Case(200, (32, 32), 5, "valid", 3, 6, "split", real_input=True),
    Case(200, (32, 32), 5, "valid", 3, 6, "real", real_input=True),
    Case(200, (32, 32), 5, "valid", 6, 6, "split"),
    Case(200, (14, 14), 5, "valid", 9, 23, "complex"),
    Case(200, (5, 5), 5, "valid", 16, 120, "split"),
    Case(32, (40, 40), 3, "same", 8, 8, "split"),
    Case(32, (32, 32), 3, "same", 32, 32, "split"),
    Case(16, (16, 16), 3, "same", 128, 128, "split"),
    Case(16, (24, 24), 7, "same", 32, 32, "complex"),
    Case(2, (72, 88), 3, "same", 32, 32, "complex"),
    Case(32, (256,), 15, "same", 32, 32, "complex"),
    Case(16, (512,), 3, "causal", 24, 24, "complex"),
]


def _estimate_costs(spec: ConvolutionSpec) -> dict[str, float]:
    """Return the finite costs. On TensorFlow, estimate them in a graph, because some strategies require one."""
    context: AbstractContextManager[object] = nullcontext()
    if backend.BACKEND == "tensorflow":
        import tensorflow as tf

        context = tf.Graph().as_default()
    with context:
        costs = {
            name: strategy.estimate_cost(spec) for name, strategy in STRATEGIES.items() if strategy.is_applicable(spec)
        }
    return {name: cost for name, cost in costs.items() if cost < math.inf}


def _generate_rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for case in CASES:
        algebra = scnn.algebra.get(case.algebra)
        kernel_size = (case.kernel_size,) * len(case.spatial_shape)
        ones = (1,) * len(case.spatial_shape)
        spec = ConvolutionSpec(
            case.batch_size,
            case.spatial_shape,
            kernel_size,
            ones,
            ones,
            case.padding,
            case.input_channels,
            case.filters,
            algebra,
            case.real_input,
        )
        x = backend.convert_to_tensor(
            rng.random((case.batch_size, *case.spatial_shape, spec.real_in_channels), "float32")
        )
        kernel_shape = (*kernel_size, case.input_channels, case.filters, algebra.parts)
        kernel = backend.convert_to_tensor(rng.random(kernel_shape, "float32"))

        costs, steps = _estimate_costs(spec), {}
        for name in costs:
            strategy = STRATEGIES[name]
            if case.real_input:  # A real input is the data, which needs no gradient.
                steps[name] = create_gradient_step(partial(strategy.run, spec, x), kernel)
            else:
                steps[name] = create_gradient_step(partial(strategy.run, spec), x, kernel)
        runtimes = measure_runtimes(steps, rounds=3, round_seconds=0.02)

        row: Row = {"case": tuple(case), **dict.fromkeys(STRATEGIES)}
        row |= {name: f"{runtimes[name]:.1f} ({cost / 1e6:.0f})" for name, cost in costs.items()}
        selected_name = min(costs, key=lambda name: costs[name])
        yield row | {"selected / fastest": runtimes[selected_name] / min(runtimes.values())}


def benchmark_strategies(options: Options) -> None:
    print_table("Convolution strategies, forward and backward pass: ms (estimated cost)", _generate_rows())
