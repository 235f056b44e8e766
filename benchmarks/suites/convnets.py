"""Training and inference times of the paper's LeNets, and of small convolutional networks with other shapes."""

from collections.abc import Iterator, Mapping
from typing import Literal

from benchmarks.convnets import ConvNetSpec, ConvSpec, create_lenet_spec, get_workload_factories
from benchmarks.data import FULL_BATCH_COUNT, KERAS_BATCH_SIZE, create_epoch
from benchmarks.options import Options
from benchmarks.tables import Row, print_table
from benchmarks.workloads import compare_implementations
from scnn.models import TABLE_1

LENET_BATCH_SIZE = 200
_PREDICTED_BATCH_COUNT = 78
"""At Keras's default batch size, this many batches hold the 2,500 images of a training epoch."""

# description: (batch size, input shape, convolutions)
OTHER_SHAPES = {
    "3x3, 8-16 channels, 45x39": (37, (45, 39, 8), (ConvSpec(8, 3), ConvSpec(16, 3, pool=True), ConvSpec(16, 3))),
    "3x3, 32-64 channels, 27x27": (
        33,
        (27, 27, 8),
        (ConvSpec(32, 3, "same"), ConvSpec(32, 3, "same", pool=True), ConvSpec(64, 3, "same")),
    ),
    "3x3, 128 channels, 15x15": (19, (15, 15, 64), (ConvSpec(128, 3, "same"), ConvSpec(128, 3))),
    "7x7, 8-24 channels, 41x35": (23, (41, 35, 8), (ConvSpec(12, 7, pool=True), ConvSpec(24, 7, "same"))),
    "7x7, 48 channels, 21x21": (17, (21, 21, 24), (ConvSpec(48, 7, "same"), ConvSpec(48, 7))),
    "3x3, 24 channels, 95x95": (5, (95, 95, 24), (ConvSpec(24, 3, "same"), ConvSpec(24, 3))),
}


def _generate_rows(
    networks: Mapping[str, tuple[ConvNetSpec, int]], mode: Literal["train", "predict"], options: Options
) -> Iterator[Row]:
    for name, (spec, batch_size) in networks.items():
        full_batch_count = FULL_BATCH_COUNT if mode == "train" else _PREDICTED_BATCH_COUNT
        epoch = create_epoch(options, spec.input_shape, batch_size, full_batch_count)
        factories = get_workload_factories(spec, epoch, include_references=bool(spec.lenet_arch) and mode == "train")
        results = compare_implementations(factories, mode, options, epoch.batch_count)
        yield {"network": name, "batch": epoch.batch_size, **results}


def benchmark_lenet_training(options: Options) -> None:
    networks = {arch: (create_lenet_spec(arch), LENET_BATCH_SIZE) for arch in options.select_networks(TABLE_1)}
    print_table("fit, LeNets (ms per batch)", _generate_rows(networks, "train", options))


def benchmark_other_shapes(options: Options) -> None:
    networks = {
        description: (ConvNetSpec(input_shape, convs), batch_size)
        for description, (batch_size, input_shape, convs) in OTHER_SHAPES.items()
    }
    print_table("fit, other shapes (ms per batch)", _generate_rows(networks, "train", options))


def benchmark_lenet_inference(options: Options) -> None:
    networks = {arch: (create_lenet_spec(arch), KERAS_BATCH_SIZE) for arch in options.select_networks(TABLE_1)}
    print_table("predict, LeNets (ms per batch)", _generate_rows(networks, "predict", options))
