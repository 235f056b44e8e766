"""Typical complex-valued networks, each written once against `LayerFactory`."""

from typing import NamedTuple

from benchmarks.layer_factories import LayerFactory, NetworkFunction
from scnn.backend import Tensor


def apply_unet(layers: LayerFactory, x: Tensor) -> Tensor:
    def apply_block(x: Tensor, filters: int) -> Tensor:
        for _ in range(2):
            x = layers.modrelu(layers.normalize_batch(layers.conv(x, filters, 3)))
        return x

    skip_1 = apply_block(x, 12)
    skip_2 = apply_block(layers.max_pool(skip_1), 24)
    x = apply_block(layers.max_pool(skip_2), 48)
    x = apply_block(layers.concatenate_channels(skip_2, layers.conv_transpose(x, 24)), 24)
    x = apply_block(layers.concatenate_channels(skip_1, layers.conv_transpose(x, 12)), 12)
    return layers.conv(x, 1, 1)


def apply_resnet(layers: LayerFactory, x: Tensor) -> Tensor:
    for filters, strides in ((16, 1), (32, 2), (64, 2)):
        x = layers.crelu(layers.normalize_batch(layers.conv(x, filters, 3, strides)))
        residual = layers.crelu(layers.normalize_batch(layers.conv(x, filters, 3)))
        residual = layers.normalize_batch(layers.conv(residual, filters, 3))
        x = layers.crelu(x + residual)
    return layers.dense(layers.average_positions(x), 10)


def apply_signal_classifier(layers: LayerFactory, x: Tensor) -> Tensor:
    for filters, kernel_size in ((16, 31), (32, 15), (32, 15)):
        x = layers.max_pool(layers.modrelu(layers.conv(x, filters, kernel_size)))
    return layers.dense(layers.average_positions(x), 11)


def apply_denoiser(layers: LayerFactory, x: Tensor) -> Tensor:
    hidden = x
    for _ in range(5):
        hidden = layers.crelu(layers.conv(hidden, 32, 3))
    return x + layers.conv(hidden, 1, 3)


def apply_tcn(layers: LayerFactory, x: Tensor) -> Tensor:
    x = layers.conv(x, 24, 3, padding="causal")
    for dilation_rate in (1, 2, 4, 8, 16):
        hidden = layers.modrelu(layers.conv(x, 24, 3, dilation_rate=dilation_rate, padding="causal"))
        x = x + layers.dense(hidden, 24)
    return layers.dense(x, 1)


def apply_gru(layers: LayerFactory, x: Tensor) -> Tensor:
    return layers.dense(layers.gru(x, 32), 1)


class Architecture(NamedTuple):
    """A network, its training batch size, and the shape of one example in complex channels."""

    network: NetworkFunction
    batch_size: int
    input_shape: tuple[int, ...]
    is_recurrent: bool = False


ARCHITECTURES = {
    "unet": Architecture(apply_unet, 4, (64, 80, 1)),
    "resnet": Architecture(apply_resnet, 32, (32, 32, 3)),
    "classifier1d": Architecture(apply_signal_classifier, 32, (1024, 1)),
    "denoiser": Architecture(apply_denoiser, 4, (72, 88, 1)),
    "tcn": Architecture(apply_tcn, 16, (512, 1)),
    "gru": Architecture(apply_gru, 16, (200, 1), is_recurrent=True),
}
