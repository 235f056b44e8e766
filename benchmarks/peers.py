"""The optional complex-valued libraries that scnn is compared with, and the device that they run on."""

from importlib import metadata
from importlib.util import find_spec

import keras

from scnn import backend

_MODULE_NAMES = {
    "keras-complex": "complexnn",
    "torch": "torch",
    "complextorch": "complextorch",
    "torchcvnn": "torchcvnn",
}


def get_torch_device() -> str:
    """Return the PyTorch device that corresponds to the device of Keras's backend."""
    return "cuda" if backend.list_accelerators() else "cpu"


def is_available(package: str) -> bool:
    """Return whether `package` is installed and can run on the device of Keras's backend."""
    if find_spec(_MODULE_NAMES[package]) is None:
        return False
    if package == "keras-complex":
        return bool(keras.backend.backend() == "tensorflow")
    if package != "torch":
        return is_available("torch")
    import torch

    return get_torch_device() == "cpu" or bool(torch.cuda.is_available())


def describe_peers() -> str:
    versions = [f"{name} {metadata.version(name) if is_available(name) else 'unavailable'}" for name in _MODULE_NAMES]
    return f"Peers: {', '.join(versions)}"


def configure_torch_gpu() -> None:
    """Enable convolution autotuning and TF32 matrix products, which are the defaults of TensorFlow and JAX."""
    import torch

    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")


def synchronize_torch() -> None:
    """Wait for the kernels that PyTorch has queued."""
    import torch

    if get_torch_device() == "cuda":
        torch.cuda.synchronize()
