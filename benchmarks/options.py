"""The command-line options that the suites receive."""

from collections.abc import Iterable
from typing import NamedTuple

IMPLEMENTATIONS = {
    "literal": "the paper's complex layers, with four real products each",
    "keras-complex": "the keras-complex package, on TensorFlow",
    "pytorch": "PyTorch's complex64 layers",
    "pytorch-nhwc": "the same, in the channels-last memory format",
    "complextorch": "PyTorch's complex64 layers, and complextorch for the layers that it lacks",
    "torchcvnn": "the same with torchcvnn",
    "keras-real": "Keras's real layers, with the tensor widths of the complex network",
    "real": "scnn, real algebra",
    "complex": "scnn, complex algebra",
    "split": "scnn, split-complex algebra",
}
"""The implementations of a network, in the order of a table's columns."""


class Options(NamedTuple):
    """The networks (rows) and implementations (columns) to time, a factor on the batch sizes, and the data sets."""

    networks: tuple[str, ...]
    implementations: tuple[str, ...]
    batch_multiplier: int = 1
    images: str = "mnist-sample"
    signals: str | None = None

    def select_networks(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.networks]
