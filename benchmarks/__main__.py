"""Time scnn beside real Keras networks and its installed peers, and print Markdown tables."""

import argparse
import logging

import keras

from benchmarks import architectures, peers
from benchmarks.options import IMPLEMENTATIONS, Options
from benchmarks.suites import (
    convnets,
    large_files,
    layers,
    matmul,
    networks,
    optimizers,
    peer_layers,
    pipeline,
    strategies,
)
from scnn import backend
from scnn.models import TABLE_1

SUITES = {
    "ceiling": (matmul.benchmark_matmul, "throughput of a large matrix product"),
    "lenets": (convnets.benchmark_lenet_training, "training step of the paper's LeNets"),
    "shapes": (convnets.benchmark_other_shapes, "training step of small networks with other shapes"),
    "whole": (networks.benchmark_training, "training step of whole networks, such as a U-Net"),
    "inference": (convnets.benchmark_lenet_inference, "predict with the LeNets, at the default batch size"),
    "predictions": (networks.benchmark_inference, "predict with the whole networks"),
    "memory": (networks.benchmark_memory, "peak memory of a training step, on TensorFlow"),
    "layers": (layers.benchmark_layers, "complex layers beside Keras's real layers"),
    "twins": (peer_layers.benchmark_peer_layers, "complex layers beside their PyTorch counterparts"),
    "optimizers": (optimizers.benchmark_optimizers, "complex optimizers beside Keras's Adam"),
    "pipeline": (pipeline.benchmark_train_model, "an epoch of scnn.train_model beside model.fit"),
    "large": (large_files.benchmark_large_files, "training on files that exceed a memory limit, on Linux"),
    "strategies": (strategies.benchmark_strategies, "convolution strategies beside their estimated costs"),
}
NETWORKS = (*TABLE_1, *architectures.ARCHITECTURES)

CPU_SUITES = tuple(name for name in SUITES if name not in ("large", "strategies"))
GPU_SUITES = ("lenets", "whole")
# Compilation dominates the run time on a GPU. Split-complex layers run the same kernels as complex ones there.
GPU_IMPLEMENTATIONS = tuple(name for name in IMPLEMENTATIONS if name not in ("literal", "real", "split"))


def create_parser(has_gpu: bool) -> argparse.ArgumentParser:
    suite_lines = [f"  {name:13}{description}" for name, (_, description) in SUITES.items()]
    implementation_lines = [f"  {name:15}{description}" for name, description in IMPLEMENTATIONS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["suites:", *suite_lines, "", "implementations:", *implementation_lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "suites",
        nargs="*",
        choices=SUITES,
        metavar="SUITE",
        help="default: lenets and whole on a GPU, and otherwise all but large and strategies",
    )
    parser.add_argument(
        "--networks",
        nargs="+",
        choices=NETWORKS,
        default=NETWORKS,
        metavar="NAME",
        help=f"the rows of lenets, inference, whole, predictions and memory: {', '.join(NETWORKS)} (default: all)",
    )
    parser.add_argument(
        "--implementations",
        nargs="+",
        choices=IMPLEMENTATIONS,
        default=GPU_IMPLEMENTATIONS if has_gpu else tuple(IMPLEMENTATIONS),
        metavar="NAME",
        help="the columns of the tables that time networks (default: all; on a GPU, all but literal, real and split)",
    )
    parser.add_argument(
        "--batch-multiplier",
        type=int,
        default=1,
        metavar="N",
        help="multiply the batch sizes of the networks, which are chosen for a CPU (default: 1)",
    )
    parser.add_argument(
        "--images",
        default="mnist-sample",
        metavar="DATASET",
        help="the name or path of the images from which 2-D inputs are tiled (default: mnist-sample)",
    )
    parser.add_argument(
        "--signals", metavar="DATASET", help="the data from which 1-D inputs are cut (default: the rows of --images)"
    )
    parser.add_argument(
        "--mixed-precision",
        action="store_true",
        help="run Keras models in mixed_bfloat16. PyTorch has no complex bfloat16, so its peers stay in complex64",
    )
    return parser


def main() -> None:
    accelerators = backend.list_accelerators()
    parser = create_parser(has_gpu=bool(accelerators))
    arguments = parser.parse_args()
    if arguments.batch_multiplier < 1:
        parser.error(f"Expected a positive --batch-multiplier. Received: {arguments.batch_multiplier}")

    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    if arguments.mixed_precision:
        keras.config.set_dtype_policy("mixed_bfloat16")
    if accelerators and peers.is_available("torch"):
        peers.configure_torch_gpu()

    device = ", ".join(accelerators) or f"CPU, oneDNN {'on' if backend.uses_onednn() else 'off'}"
    print(f"Keras {keras.__version__}, {keras.backend.backend()}, {keras.config.dtype_policy().name}, {device}")
    print(peers.describe_peers(), flush=True)

    options = Options(
        tuple(arguments.networks),
        tuple(arguments.implementations),
        arguments.batch_multiplier,
        arguments.images,
        arguments.signals,
    )
    for name in arguments.suites or (GPU_SUITES if accelerators else CPU_SUITES):
        run_suite, _ = SUITES[name]
        run_suite(options)


if __name__ == "__main__":
    main()
