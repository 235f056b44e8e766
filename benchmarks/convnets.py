"""Sequential convolutional classifiers, such as the paper's LeNets, in each implementation."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

import scnn
from benchmarks import peers
from benchmarks.data import Epoch
from benchmarks.workloads import Workload, WorkloadFactories, create_keras_workload, create_torch_workload
from scnn.backend import Tensor
from scnn.models import TABLE_1
from scnn.ops import literal

CLASS_COUNT = 10


class ConvSpec(NamedTuple):
    """A 2D convolution and its activation, followed by 2x2 average pooling if `pool` is True."""

    filters: int
    kernel_size: int
    padding: str = "valid"
    pool: bool = False


class ConvNetSpec(NamedTuple):
    """A classifier with the paper's ReLU, whose logits are the moduli of its last layer. Widths count complex channels.

    Args:
        input_shape: Height, width and channels.
        convs: The convolutions.
        hidden_units: The widths of the hidden dense layers.
        lenet_arch: The `arch` of `scnn.lenet`, if this is one of the paper's networks. Those take real input and
            flatten the last feature map. The others take complex input and average it.
    """

    input_shape: tuple[int, int, int]
    convs: tuple[ConvSpec, ...]
    hidden_units: tuple[int, ...] = ()
    lenet_arch: str | None = None


def create_lenet_spec(arch: str) -> ConvNetSpec:
    c1, c3, c5, f6, is_deep = TABLE_1[arch]
    convs = []
    for filters, pool in ((c1, True), (c3, True), (c5, False)):
        if is_deep:
            convs.append(ConvSpec(filters, 5, "same"))
        convs.append(ConvSpec(filters, 5, pool=pool))
    return ConvNetSpec((32, 32, 3), tuple(convs), (f6, f6) if is_deep else (f6,), lenet_arch=arch)


def _get_images(spec: ConvNetSpec, epoch: Epoch) -> np.ndarray:
    """Return complex64 images, whose imaginary part is zero for a LeNet."""
    return epoch.inputs.real.astype("complex64") if spec.lenet_arch else epoch.inputs


def _get_labels(epoch: Epoch) -> np.ndarray:
    return np.arange(len(epoch.inputs)) % CLASS_COUNT


def _create_classifier_workload(model: keras.Model, x: np.ndarray, epoch: Epoch, optimizer: Any = "adam") -> Workload:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return create_keras_workload(model, np.ascontiguousarray(x), _get_labels(epoch), epoch.batch_size, loss, optimizer)


def _build_sequential(
    spec: ConvNetSpec,
    input_channels: int,
    create_conv: Callable[[ConvSpec], list[keras.Layer]],
    create_dense: Callable[[int], list[keras.Layer]],
    head: list[keras.Layer],
) -> keras.Model:
    """Stack the layers of `spec`. `create_conv` and `create_dense` include the activation, and `head` gives logits."""
    layers = [keras.Input((*spec.input_shape[:2], input_channels))]
    for conv in spec.convs:
        layers += create_conv(conv)
        if conv.pool:
            layers.append(keras.layers.AveragePooling2D(2))
    layers.append(keras.layers.Flatten() if spec.lenet_arch else keras.layers.GlobalAveragePooling2D())
    for units in spec.hidden_units:
        layers += create_dense(units)
    return keras.Sequential(layers + head)


def build_scnn_model(
    spec: ConvNetSpec,
    input_channels: int,
    algebra: str,
    conv_class: Any = scnn.layers.Conv2D,
    dense_class: Any = scnn.layers.Dense,
) -> keras.Model:
    def create_conv(conv: ConvSpec) -> list[keras.Layer]:
        return [conv_class(conv.filters, conv.kernel_size, padding=conv.padding, activation="relu", algebra=algebra)]

    def create_dense(units: int) -> list[keras.Layer]:
        return [dense_class(units, "relu", algebra=algebra)]

    head = [dense_class(CLASS_COUNT, algebra=algebra), scnn.layers.Modulus(algebra=algebra)]
    return _build_sequential(spec, input_channels, create_conv, create_dense, head)


def build_keras_real_model(spec: ConvNetSpec, input_channels: int) -> keras.Model:
    """Build a real network whose hidden tensors are as wide as the complex network's packed ones."""

    def create_conv(conv: ConvSpec) -> list[keras.Layer]:
        return [keras.layers.Conv2D(2 * conv.filters, conv.kernel_size, padding=conv.padding, activation="relu")]

    def create_dense(units: int) -> list[keras.Layer]:
        return [keras.layers.Dense(2 * units, "relu")]

    return _build_sequential(spec, input_channels, create_conv, create_dense, [keras.layers.Dense(CLASS_COUNT)])


def create_scnn_workload(spec: ConvNetSpec, epoch: Epoch, algebra: str, optimizer: Any = "adam") -> Workload:
    images = _get_images(spec, epoch)
    if spec.lenet_arch:
        return _create_classifier_workload(scnn.lenet(algebra, spec.lenet_arch), images.real, epoch, optimizer)
    x = images.real if algebra == "real" else scnn.pack(images)
    return _create_classifier_workload(build_scnn_model(spec, x.shape[-1], algebra), x, epoch, optimizer)


def _create_keras_real_workload(spec: ConvNetSpec, epoch: Epoch) -> Workload:
    images = _get_images(spec, epoch)
    x = images.real if spec.lenet_arch else scnn.pack(images)
    return _create_classifier_workload(build_keras_real_model(spec, x.shape[-1]), x, epoch)


class _LiteralConv2D(scnn.layers.Conv2D):
    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        outputs = literal.conv(inputs, self.kernel, self.bias, algebra=self.algebra, padding=self.padding)
        return literal.relu(outputs, algebra=self.algebra)


class _LiteralDense(scnn.layers.Dense):
    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        outputs = literal.dense(inputs, self.kernel, self.bias, algebra=self.algebra)
        return literal.relu(outputs, algebra=self.algebra) if self.activation == "relu" else outputs


def _create_literal_workload(spec: ConvNetSpec, epoch: Epoch) -> Workload:
    images = _get_images(spec, epoch)
    x = scnn.pack(images)
    model = build_scnn_model(spec, x.shape[-1], "complex", _LiteralConv2D, _LiteralDense)
    return _create_classifier_workload(model, x, epoch)


def _create_keras_complex_workload(spec: ConvNetSpec, epoch: Epoch) -> Workload:
    """keras-complex stores the real parts of all channels before the imaginary parts."""
    import complexnn

    def relu(x: Tensor) -> Tensor:
        mask = ops.cast(x[..., : x.shape[-1] // 2] >= 0, x.dtype)
        return x * ops.concatenate([mask, mask], axis=-1)

    def modulus(x: Tensor) -> Tensor:
        real, imag = ops.split(x, 2, axis=-1)
        return ops.sqrt(real * real + imag * imag + 1e-12)

    def create_conv(conv: ConvSpec) -> list[keras.Layer]:
        layer = complexnn.ComplexConv2D(conv.filters, conv.kernel_size, padding=conv.padding)
        return [layer, keras.layers.Lambda(relu)]

    def create_dense(units: int) -> list[keras.Layer]:
        return [complexnn.ComplexDense(units), keras.layers.Lambda(relu)]

    images = _get_images(spec, epoch)
    x = np.concatenate([images.real, images.imag], axis=-1)
    head = [complexnn.ComplexDense(CLASS_COUNT), keras.layers.Lambda(modulus)]
    return _create_classifier_workload(_build_sequential(spec, x.shape[-1], create_conv, create_dense, head), x, epoch)


def _create_pytorch_workload(spec: ConvNetSpec, epoch: Epoch, channels_last: bool) -> Workload:
    import torch
    from torch import nn
    from torch.nn import functional

    conv_layers, dense_layers = [], []
    channels = spec.input_shape[-1]
    for conv in spec.convs:
        conv_layers.append(
            nn.Conv2d(channels, conv.filters, conv.kernel_size, padding=conv.padding, dtype=torch.complex64)
        )
        channels = conv.filters
    for units in (*spec.hidden_units, CLASS_COUNT):
        dense_layers.append(nn.Linear(channels, units, dtype=torch.complex64))
        channels = units

    device = peers.get_torch_device()
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    module = nn.ModuleList(conv_layers + dense_layers).to(device, memory_format=memory_format)
    images = torch.from_numpy(_get_images(spec, epoch)).permute(0, 3, 1, 2).contiguous(memory_format=memory_format)
    labels = torch.from_numpy(_get_labels(epoch))

    def relu(z: Tensor) -> Tensor:
        return torch.where(z.real >= 0, z, 0)

    def compute_logits(z: Tensor) -> Tensor:
        for layer, conv in zip(conv_layers, spec.convs, strict=True):
            z = relu(layer(z))
            if conv.pool:
                z = torch.complex(functional.avg_pool2d(z.real, 2), functional.avg_pool2d(z.imag, 2))
        z = z.flatten(1) if spec.lenet_arch else z.mean((2, 3))
        for layer in dense_layers[:-1]:
            z = relu(layer(z))
        return dense_layers[-1](z).abs()

    return create_torch_workload(module, images, labels, epoch.batch_size, compute_logits, functional.cross_entropy)


def get_workload_factories(spec: ConvNetSpec, epoch: Epoch, include_references: bool = False) -> WorkloadFactories:
    """Return the available implementations of `spec`. `include_references` adds "literal" and "real"."""
    factories: WorkloadFactories = {}
    if include_references:
        factories["literal"] = partial(_create_literal_workload, spec, epoch)
    if peers.is_available("keras-complex"):
        factories["keras-complex"] = partial(_create_keras_complex_workload, spec, epoch)
    if peers.is_available("torch"):
        factories["pytorch"] = partial(_create_pytorch_workload, spec, epoch, channels_last=False)
        factories["pytorch-nhwc"] = partial(_create_pytorch_workload, spec, epoch, channels_last=True)
    factories["keras-real"] = partial(_create_keras_real_workload, spec, epoch)
    for algebra in ("real", "complex", "split") if include_references else ("complex", "split"):
        factories[algebra] = partial(create_scnn_workload, spec, epoch, algebra)
    return factories
