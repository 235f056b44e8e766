"""One interface to the layers of scnn, Keras and each peer, so that an architecture is written once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any

import keras
import numpy as np
from keras import ops

import scnn
from benchmarks import peers
from benchmarks.data import Epoch
from benchmarks.workloads import Workload, create_keras_workload, create_torch_workload
from scnn.backend import Tensor

type NetworkFunction = Callable[["LayerFactory", Tensor], Tensor]


class LayerFactory(ABC):
    """Creates layers and applies them to tensors with `rank` spatial axes. Widths count complex channels."""

    def __init__(self, rank: int) -> None:
        self.rank = rank

    @abstractmethod
    def conv(
        self, x: Tensor, filters: int, kernel_size: int, strides: int = 1, dilation_rate: int = 1, padding: str = "same"
    ) -> Tensor: ...

    @abstractmethod
    def conv_transpose(self, x: Tensor, filters: int) -> Tensor:
        """Upsample with a kernel size and strides of 2."""

    @abstractmethod
    def dense(self, x: Tensor, units: int) -> Tensor: ...

    @abstractmethod
    def gru(self, x: Tensor, units: int) -> Tensor: ...

    @abstractmethod
    def normalize_batch(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def crelu(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def modrelu(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def max_pool(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def concatenate_channels(self, x: Tensor, y: Tensor) -> Tensor: ...

    @abstractmethod
    def average_positions(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def create_workload(self, network: NetworkFunction, epoch: Epoch) -> Workload:
        """Return the loops of `network` over `epoch`. Training minimizes the mean square of the outputs."""


class KerasLayerFactory(LayerFactory):
    """Keras's real layers, with two real channels for each complex one and ReLU for both activations."""

    def _create_layer(self, class_name: str, *args: Any, **kwargs: Any) -> keras.Layer:
        return getattr(keras.layers, class_name)(*args, **kwargs)

    def _convert_width(self, complex_channels: int) -> int:
        return 2 * complex_channels

    def _convert_inputs(self, inputs: np.ndarray) -> np.ndarray:
        return scnn.pack(inputs)

    def conv(
        self, x: Tensor, filters: int, kernel_size: int, strides: int = 1, dilation_rate: int = 1, padding: str = "same"
    ) -> Tensor:
        filters = self._convert_width(filters)
        layer = self._create_layer(
            f"Conv{self.rank}D", filters, kernel_size, strides, padding, dilation_rate=dilation_rate
        )
        return layer(x)

    def conv_transpose(self, x: Tensor, filters: int) -> Tensor:
        return self._create_layer(f"Conv{self.rank}DTranspose", self._convert_width(filters), 2, 2)(x)

    def dense(self, x: Tensor, units: int) -> Tensor:
        return self._create_layer("Dense", self._convert_width(units))(x)

    def gru(self, x: Tensor, units: int) -> Tensor:
        return self._create_layer("GRU", self._convert_width(units), return_sequences=True)(x)

    def normalize_batch(self, x: Tensor) -> Tensor:
        return self._create_layer("BatchNormalization")(x)

    def crelu(self, x: Tensor) -> Tensor:
        return keras.layers.ReLU()(x)

    def modrelu(self, x: Tensor) -> Tensor:
        return keras.layers.ReLU()(x)

    def max_pool(self, x: Tensor) -> Tensor:
        return self._create_layer(f"MaxPooling{self.rank}D", 2)(x)

    def concatenate_channels(self, x: Tensor, y: Tensor) -> Tensor:
        return keras.layers.Concatenate()([x, y])

    def average_positions(self, x: Tensor) -> Tensor:
        return getattr(keras.layers, f"GlobalAveragePooling{self.rank}D")()(x)

    def build_model(self, network: NetworkFunction, input_shape: tuple[int, ...]) -> keras.Model:
        inputs = keras.Input(input_shape)
        return keras.Model(inputs, network(self, inputs))

    def create_workload(self, network: NetworkFunction, epoch: Epoch) -> Workload:
        x = self._convert_inputs(epoch.inputs)
        model = self.build_model(network, x.shape[1:])
        return create_keras_workload(
            model, x, np.zeros((len(x), *model.output_shape[1:]), "float32"), epoch.batch_size, "mse", "adam"
        )


class ScnnLayerFactory(KerasLayerFactory):
    """scnn's layers, in an algebra with two components."""

    def __init__(self, rank: int, algebra: str) -> None:
        super().__init__(rank)
        self.algebra = algebra

    def _create_layer(self, class_name: str, *args: Any, **kwargs: Any) -> keras.Layer:
        return getattr(scnn.layers, class_name)(*args, algebra=self.algebra, **kwargs)

    def _convert_width(self, complex_channels: int) -> int:
        return complex_channels

    def crelu(self, x: Tensor) -> Tensor:
        return self._create_layer("Activation", "crelu")(x)

    def modrelu(self, x: Tensor) -> Tensor:
        return self._create_layer("Activation", "modrelu")(x)


class _KerasComplexModReLU(keras.layers.Layer):
    def build(self, input_shape: Any) -> None:
        self.threshold = self.add_weight((input_shape[-1] // 2,), "zeros")

    def call(self, x: Tensor) -> Tensor:
        real, imag = ops.split(x, 2, axis=-1)
        scale = ops.relu(1 + self.threshold * ops.rsqrt(real * real + imag * imag + 1e-12))
        return ops.concatenate([real * scale, imag * scale], axis=-1)


class KerasComplexLayerFactory(KerasLayerFactory):
    """keras-complex's layers, which store the real parts of all channels before the imaginary parts.

    It has no recurrent layer. Max pooling is Keras's, on each component, which is cheaper than pooling by modulus.
    """

    def __init__(self, rank: int) -> None:
        import complexnn

        super().__init__(rank)
        self.complexnn = complexnn
        self.conv_class = getattr(complexnn, f"ComplexConv{rank}D")

    def _convert_inputs(self, inputs: np.ndarray) -> np.ndarray:
        return np.concatenate([inputs.real, inputs.imag], axis=-1)

    def conv(
        self, x: Tensor, filters: int, kernel_size: int, strides: int = 1, dilation_rate: int = 1, padding: str = "same"
    ) -> Tensor:
        if padding == "causal":
            x = keras.layers.ZeroPadding1D(((kernel_size - 1) * dilation_rate, 0))(x)
            padding = "valid"
        return self.conv_class(filters, kernel_size, strides=strides, padding=padding, dilation_rate=dilation_rate)(x)

    def conv_transpose(self, x: Tensor, filters: int) -> Tensor:
        return self.conv_class(filters, 2, strides=2, transposed=True)(x)

    def dense(self, x: Tensor, units: int) -> Tensor:
        return self.complexnn.ComplexDense(units)(x) if len(x.shape) == 2 else self.conv(x, units, 1)

    def gru(self, x: Tensor, units: int) -> Tensor:
        raise NotImplementedError("keras-complex has no recurrent layer.")

    def normalize_batch(self, x: Tensor) -> Tensor:
        return self.complexnn.ComplexBN()(x)

    def modrelu(self, x: Tensor) -> Tensor:
        return _KerasComplexModReLU()(x)

    def concatenate_channels(self, x: Tensor, y: Tensor) -> Tensor:
        x_real, x_imag = ops.split(x, 2, axis=-1)
        y_real, y_imag = ops.split(y, 2, axis=-1)
        return ops.concatenate([x_real, y_real, x_imag, y_imag], axis=-1)


class TorchLayerFactory(LayerFactory):
    """PyTorch's complex64 layers, and complextorch's where it has none, on channels-first tensors.

    The first forward pass creates the modules. Later passes reuse them in the same order.
    """

    def __init__(self, rank: int, library_name: str = "complextorch.nn") -> None:
        import torch

        super().__init__(rank)
        self.torch = torch
        self.library = import_module(library_name)
        self.modules = torch.nn.ModuleList()
        self.module_index = 0

    def _get_module(self, library: Any, class_name: str, *args: Any, **kwargs: Any) -> Any:
        if self.module_index == len(self.modules):
            if library is self.torch.nn:
                kwargs["dtype"] = self.torch.complex64
            self.modules.append(getattr(library, class_name)(*args, **kwargs).to(peers.get_torch_device()))
        self.module_index += 1
        return self.modules[self.module_index - 1]

    def conv(
        self, x: Tensor, filters: int, kernel_size: int, strides: int = 1, dilation_rate: int = 1, padding: str = "same"
    ) -> Tensor:
        pad_width = kernel_size // 2 * dilation_rate
        if padding == "causal":
            x = self.torch.nn.functional.pad(x, ((kernel_size - 1) * dilation_rate, 0))
            pad_width = 0
        args = x.shape[1], filters, kernel_size, strides, pad_width, dilation_rate
        return self._get_module(self.torch.nn, f"Conv{self.rank}d", *args)(x)

    def conv_transpose(self, x: Tensor, filters: int) -> Tensor:
        return self._get_module(self.torch.nn, f"ConvTranspose{self.rank}d", x.shape[1], filters, 2, 2)(x)

    def dense(self, x: Tensor, units: int) -> Tensor:
        return self._get_module(self.torch.nn, "Linear", x.shape[1], units)(x.movedim(1, -1)).movedim(-1, 1)

    def gru(self, x: Tensor, units: int) -> Tensor:
        sequences, _ = self._get_module(self.library, "GRU", x.shape[1], units, batch_first=True)(x.mT)
        return sequences.mT

    def normalize_batch(self, x: Tensor) -> Tensor:
        return self._get_module(self.library, f"BatchNorm{self.rank}d", x.shape[1])(x)

    def crelu(self, x: Tensor) -> Tensor:
        return self.torch.view_as_complex(self.torch.view_as_real(x).relu())

    def modrelu(self, x: Tensor) -> Tensor:
        return self._get_module(self.library, "modReLU", learnable=True)(x)

    def max_pool(self, x: Tensor) -> Tensor:
        return self._get_module(self.library, f"MagMaxPool{self.rank}d", 2)(x)

    def concatenate_channels(self, x: Tensor, y: Tensor) -> Tensor:
        return self.torch.cat([x, y], 1)

    def average_positions(self, x: Tensor) -> Tensor:
        return x.flatten(2).mean(2)

    def create_workload(self, network: NetworkFunction, epoch: Epoch) -> Workload:
        x = self.torch.from_numpy(epoch.inputs).movedim(-1, 1).contiguous()

        def compute_outputs(inputs: Tensor) -> Tensor:
            self.module_index = 0
            return network(self, inputs)

        def compute_loss(outputs: Tensor, targets: Tensor) -> Tensor:
            return self.torch.view_as_real(outputs).square().mean()

        compute_outputs(x[:2].to(peers.get_torch_device()))  # Creates the modules.
        targets = self.torch.empty(len(x), 0)
        return create_torch_workload(self.modules, x, targets, epoch.batch_size, compute_outputs, compute_loss)


class TorchcvnnLayerFactory(TorchLayerFactory):
    """PyTorch's complex64 layers, and torchcvnn's where it has none. It has no recurrent layer."""

    def __init__(self, rank: int) -> None:
        super().__init__(rank, "torchcvnn.nn")

    def normalize_batch(self, x: Tensor) -> Tensor:
        return self._get_module(self.library, f"BatchNorm{self.rank}d", x.shape[1], device=x.device)(x)

    def modrelu(self, x: Tensor) -> Tensor:
        return self._get_module(self.library, "modReLU")(x)

    def max_pool(self, x: Tensor) -> Tensor:
        if self.rank == 2:
            return self._get_module(self.library, "MaxPool2d", 2)(x)
        return self._get_module(self.library, "MaxPool2d", (1, 2))(x[:, :, None])[:, :, 0]
