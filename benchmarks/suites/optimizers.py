"""The training step of one LeNet under each complex optimizer, beside Keras's Adam."""

import keras

from benchmarks.convnets import create_lenet_spec, create_scnn_workload
from benchmarks.data import create_epoch
from benchmarks.options import Options
from benchmarks.suites.convnets import LENET_BATCH_SIZE
from benchmarks.tables import print_table
from benchmarks.timing import measure_runtimes
from scnn.optimizers import BarzilaiBorwein, ComplexAdam, ComplexSGD


def benchmark_optimizers(options: Options) -> None:
    optimizers = {
        "Adam": keras.optimizers.Adam(),
        "ComplexAdam": ComplexAdam(1e-3 - 2e-4j),
        "ComplexSGD, momentum": ComplexSGD(1e-3 - 2e-4j, momentum=0.9),
        "BarzilaiBorwein": BarzilaiBorwein(),
        "BarzilaiBorwein, period 25": BarzilaiBorwein(period=25),
    }
    spec = create_lenet_spec("wide")
    epoch = create_epoch(options, spec.input_shape, LENET_BATCH_SIZE)
    steps = {
        name: create_scnn_workload(spec, epoch, "split", optimizer).train for name, optimizer in optimizers.items()
    }
    runtimes = measure_runtimes(steps, rounds=5)
    rows = (
        {"optimizer": name, "ms": ms / epoch.batch_count, "time / Adam": ms / runtimes["Adam"]}
        for name, ms in runtimes.items()
    )
    print_table("Training step of the wide split-complex LeNet", rows)
