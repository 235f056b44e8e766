"""Complex layers beside their counterparts in complextorch, torchcvnn or PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np

from benchmarks import peers
from benchmarks.gradients import call_for_training, create_layer_step
from benchmarks.options import Options
from benchmarks.tables import Row, print_table
from benchmarks.timing import Step, measure_runtimes
from scnn import activations, layers
from scnn.backend import Tensor


class LayerCase(NamedTuple):
    """A layer and its counterparts.

    Args:
        create_layer: Creates scnn's layer from the number of input channels.
        peer_factories: Maps a library's name to a function that creates its module from the number of input channels.
        shapes: The channels-last shapes of a small and a large batch, in complex channels.
        peer_axes: The permutation of the input's axes that the peers expect, if any.
        call: Applies scnn's layer to an input.
        peer_call: Applies a peer's module to an input.
        small_input_count: The number of small inputs per call to the backend. They share its overhead, as the layers
            of a network do.
    """

    create_layer: Callable[[int], keras.Layer]
    peer_factories: dict[str, Callable[[int], Any]]
    shapes: tuple[tuple[int, ...], ...]
    peer_axes: tuple[int, ...] | None = None
    call: Callable[..., Tensor] = call_for_training
    peer_call: Callable[..., Tensor] = lambda module, z: module(z)
    small_input_count: int = 8


def _create_cases() -> dict[str, LayerCase]:
    import complextorch.nn as complextorch_nn
    import torch
    import torchcvnn.nn as torchcvnn_nn

    def global_max_pool(z: Tensor) -> Tensor:
        return z.flatten(2).gather(2, z.flatten(2).abs().argmax(2, keepdim=True))

    def create_spectral_norm_dense(channels: int) -> Any:
        return torch.nn.utils.parametrizations.spectral_norm(torch.nn.Linear(channels, channels, dtype=torch.complex64))

    create_image_case = partial(LayerCase, shapes=((4, 20, 20, 8), (16, 60, 60, 16)), peer_axes=(0, 3, 1, 2))
    create_sequence_case = partial(LayerCase, shapes=((4, 50, 8), (16, 200, 32)))
    create_recurrent_case = partial(create_sequence_case, small_input_count=1, peer_call=lambda module, z: module(z)[0])
    return {
        "Multiply": create_image_case(
            lambda channels: layers.Multiply(algebra="complex"),
            {"PyTorch": lambda channels: lambda z: z * z},
            call=lambda layer, x: layer([x, x]),
        ),
        "Conjugate": create_image_case(
            lambda channels: layers.Conjugate(algebra="complex"), {"PyTorch": lambda channels: torch.conj_physical}
        ),
        "FFT": LayerCase(
            lambda channels: layers.FFT(1),
            {"complextorch": lambda channels: complextorch_nn.FFTBlock(norm="ortho")},
            shapes=((8, 250, 1), (64, 4000, 1)),
            peer_axes=(0, 2, 1),
        ),
        "FFT, 2D": LayerCase(
            lambda channels: layers.FFT(),
            {
                "complextorch": lambda channels: torch.nn.Sequential(
                    *(complextorch_nn.FFTBlock(dim=d, norm="ortho") for d in (2, 3))
                )
            },
            shapes=((4, 30, 30, 1), (8, 160, 192, 4)),
            peer_axes=(0, 3, 1, 2),
        ),
        "STFT": LayerCase(
            lambda channels: layers.STFT(256, 64),
            {"complextorch": lambda channels: complextorch_nn.STFT(256, 64, learnable_window=False)},
            shapes=((2, 4000, 1), (32, 16000, 1)),
            peer_call=lambda module, x: module(x[..., 0]),
        ),
        "InverseSTFT": LayerCase(
            lambda channels: layers.InverseSTFT(256, 64),
            {"complextorch": lambda channels: complextorch_nn.InverseSTFT(256, 64, learnable_window=False)},
            shapes=((2, 63, 129, 1), (32, 251, 129, 1)),
            peer_axes=(3, 0, 2, 1),
            peer_call=lambda module, z: module(z[0]),
        ),
        "GRU": create_recurrent_case(
            lambda channels: layers.GRU(channels, return_sequences=True, algebra="complex"),
            {"complextorch": lambda channels: complextorch_nn.GRU(channels, channels, batch_first=True)},
        ),
        "LSTM": create_recurrent_case(
            lambda channels: layers.LSTM(channels, return_sequences=True, algebra="complex"),
            {"complextorch": lambda channels: complextorch_nn.LSTM(channels, channels, batch_first=True)},
        ),
        "RNN(GRUCell)": create_recurrent_case(
            lambda channels: keras.layers.RNN(layers.GRUCell(channels, algebra="complex"), return_sequences=True),
            {"complextorch": lambda channels: complextorch_nn.GRU(channels, channels, batch_first=True)},
        ),
        "RNN(LSTMCell)": create_recurrent_case(
            lambda channels: keras.layers.RNN(layers.LSTMCell(channels, algebra="complex"), return_sequences=True),
            {"complextorch": lambda channels: complextorch_nn.LSTM(channels, channels, batch_first=True)},
        ),
        "MultiHeadAttention": create_sequence_case(
            lambda channels: layers.MultiHeadAttention(4, channels // 4, algebra="complex"),
            {
                "complextorch": lambda channels: complextorch_nn.MultiheadAttention(
                    4, channels, channels // 4, channels // 4, 0.0, softmax_on="real"
                ),
                "torchcvnn": lambda channels: torchcvnn_nn.MultiheadAttention(channels, 4, batch_first=True),
            },
            call=lambda layer, x: layer(x, x, training=True),
            peer_call=lambda module, z: keras.tree.flatten(module(z, z, z))[0],
        ),
        "GroupNormalization": create_image_case(
            lambda channels: layers.GroupNormalization(4, algebra="complex"),
            {"complextorch": partial(complextorch_nn.GroupNorm, 4)},
        ),
        "RMSNormalization": create_sequence_case(
            lambda channels: layers.RMSNormalization(algebra="complex"),
            {"complextorch": complextorch_nn.RMSNorm, "torchcvnn": torchcvnn_nn.RMSNorm},
        ),
        "GlobalMaxPooling2D": create_image_case(
            lambda channels: layers.GlobalMaxPooling2D(algebra="complex"), {"PyTorch": lambda channels: global_max_pool}
        ),
        "SpatialDropout2D": create_image_case(
            lambda channels: layers.SpatialDropout2D(0.3, algebra="complex"),
            {
                "complextorch": lambda channels: complextorch_nn.Dropout2d(0.3),
                "torchcvnn": lambda channels: torchcvnn_nn.Dropout2d(0.3),
            },
        ),
        "Conv2DTranspose, groups": create_image_case(
            lambda channels: layers.Conv2DTranspose(channels, 4, 2, "same", groups=4, algebra="complex"),
            {"complextorch": lambda channels: complextorch_nn.ConvTranspose2d(channels, channels, 4, 2, 1, groups=4)},
        ),
        "SpectralNormalization": create_sequence_case(
            lambda channels: layers.SpectralNormalization(layers.Dense(channels, algebra="complex")),
            {"PyTorch": create_spectral_norm_dense},
        ),
        "Partwise gelu": create_image_case(
            lambda channels: layers.Activation(activations.Partwise("gelu"), algebra="complex"),
            {
                "complextorch": lambda channels: complextorch_nn.CGELU(),
                "torchcvnn": lambda channels: torchcvnn_nn.CGELU(),
            },
        ),
        "Radial tanh": create_image_case(
            lambda channels: layers.Activation(activations.Radial("tanh"), algebra="complex"),
            {"complextorch": lambda channels: complextorch_nn.CVPolarTanh()},
        ),
    }


def _create_peer_step(case: LayerCase, module: Any, arrays: np.ndarray) -> Step:
    """Return a step that runs the forward and backward pass of `module` on each of `arrays`."""
    import torch

    device = peers.get_torch_device()
    inputs = [
        torch.tensor(z.transpose(case.peer_axes or range(z.ndim)).copy(), device=device, requires_grad=True)
        for z in arrays
    ]
    weights = module.to(device).parameters() if isinstance(module, torch.nn.Module) else []
    sources = [*inputs, *(weight for weight in weights if weight.requires_grad)]

    def run_step() -> None:
        outputs = [case.peer_call(module, z) for z in inputs]
        torch.autograd.grad(outputs, sources, outputs, allow_unused=True)
        peers.synchronize_torch()

    return run_step


def _generate_rows() -> Iterator[Row]:
    for name, case in _create_cases().items():
        row: Row = {"layer": name, "peers": ", ".join(case.peer_factories)}
        for size, (*leading_shape, channels) in zip(("small", "large"), case.shapes, strict=True):
            layer = case.create_layer(channels)
            real_input = getattr(layer, "real_input", False)
            input_count = case.small_input_count if size == "small" else 1
            shape = (input_count, *leading_shape, channels if real_input else 2 * channels)
            inputs = np.random.default_rng(0).normal(size=shape).astype("float32")
            peer_inputs = inputs if real_input else inputs.view("complex64")

            steps = {
                library: _create_peer_step(case, create_module(channels), peer_inputs)
                for library, create_module in case.peer_factories.items()
            }
            steps["scnn"] = create_layer_step(layer, *inputs, call=case.call)
            runtimes = measure_runtimes(steps, rounds=5, round_seconds=0.04)
            scnn_runtime = runtimes.pop("scnn")
            row[f"{size}: ms"] = scnn_runtime / input_count
            row[f"{size}: speedup"] = min(runtimes.values()) / scnn_runtime
        yield row


def benchmark_peer_layers(options: Options) -> None:
    if peers.is_available("complextorch") and peers.is_available("torchcvnn"):
        print_table("Complex layers beside the fastest peer's, forward and backward pass", _generate_rows())
    else:
        print("\nSkipped the comparison with PyTorch layers: it requires complextorch and torchcvnn.")
