"""Training time, inference time and peak memory of the networks in `benchmarks.architectures`."""

from collections.abc import Iterator
from functools import partial

from benchmarks import layer_factories, peers
from benchmarks.architectures import ARCHITECTURES, Architecture
from benchmarks.data import KERAS_BATCH_SIZE, Epoch, create_epoch
from benchmarks.options import Options
from benchmarks.tables import Row, print_table
from benchmarks.workloads import Workload, WorkloadFactories, compare_implementations
from scnn import backend

LARGE_BATCH_FACTOR = 4


def _get_workload_factories(architecture: Architecture, epoch: Epoch) -> WorkloadFactories:
    rank = len(architecture.input_shape) - 1
    factories: dict[str, layer_factories.LayerFactory] = {}
    if peers.is_available("keras-complex"):
        factories["keras-complex"] = layer_factories.KerasComplexLayerFactory(rank)
    if peers.is_available("complextorch"):
        factories["complextorch"] = layer_factories.TorchLayerFactory(rank)
    if peers.is_available("torchcvnn"):
        factories["torchcvnn"] = layer_factories.TorchcvnnLayerFactory(rank)
    factories["keras-real"] = layer_factories.KerasLayerFactory(rank)
    for algebra in ("complex", "split"):
        factories[algebra] = layer_factories.ScnnLayerFactory(rank, algebra)

    workload_factories: WorkloadFactories = {
        name: partial(factory.create_workload, architecture.network, epoch) for name, factory in factories.items()
    }
    if architecture.is_recurrent:
        workload_factories |= dict.fromkeys(factories.keys() & {"keras-complex", "torchcvnn"})
    return workload_factories


def benchmark_training(options: Options) -> None:
    def generate_rows() -> Iterator[Row]:
        for name in options.select_networks(ARCHITECTURES):
            epoch = create_epoch(options, ARCHITECTURES[name].input_shape, ARCHITECTURES[name].batch_size)
            factories = _get_workload_factories(ARCHITECTURES[name], epoch)
            results = compare_implementations(factories, "train", options, epoch.batch_count, time_first_step=True)
            yield {"network": name, "batch": epoch.batch_size, **results}

    print_table("fit, whole networks (ms per batch)", generate_rows())


def benchmark_inference(options: Options) -> None:
    def generate_rows() -> Iterator[Row]:
        for name in options.select_networks(ARCHITECTURES):
            epoch = create_epoch(options, ARCHITECTURES[name].input_shape, KERAS_BATCH_SIZE)
            factories = _get_workload_factories(ARCHITECTURES[name], epoch)
            results = compare_implementations(factories, "predict", options, epoch.batch_count)
            yield {"network": name, "batch": epoch.batch_size, **results}

    print_table("predict, whole networks (ms per batch)", generate_rows())


def _measure_peak_memory(workload: Workload) -> float:
    """Return the peak of TensorFlow's allocator during a training step, above its level before the step, in MiB."""
    import tensorflow as tf

    device = "GPU:0" if backend.list_accelerators() else "CPU:0"
    workload.train()
    tf.config.experimental.reset_memory_stats(device)
    initial_bytes = tf.config.experimental.get_memory_info(device)["current"]
    workload.train()
    return float(tf.config.experimental.get_memory_info(device)["peak"] - initial_bytes) / 2**20


def benchmark_memory(options: Options) -> None:
    def generate_rows() -> Iterator[Row]:
        for name in options.select_networks(ARCHITECTURES):
            for batch_size in (ARCHITECTURES[name].batch_size, LARGE_BATCH_FACTOR * ARCHITECTURES[name].batch_size):
                inputs, batch_size = create_epoch(options, ARCHITECTURES[name].input_shape, batch_size)
                factories = _get_workload_factories(ARCHITECTURES[name], Epoch(inputs[:batch_size], batch_size))
                create_workload, create_peer_workload = factories["complex"], factories["keras-complex"]
                if create_workload and create_peer_workload:
                    peak = _measure_peak_memory(create_workload())
                    peer_peak = _measure_peak_memory(create_peer_workload())
                    results = {"complex": peak, "keras-complex": peer_peak, "ratio": peak / peer_peak}
                    yield {"network": name, "batch": batch_size, **results}

    if peers.is_available("keras-complex"):
        print_table("Peak memory of a training step (MiB)", generate_rows())
    else:
        print("\nSkipped the memory suite: it requires keras-complex and the TensorFlow backend.")
