"""The layers that turn an audio waveform into a compressed complex spectrogram."""

import math

import keras
from keras import ops

from scnn import activations, layers
from scnn.backend import Tensor

_FRAME_SECONDS = 0.02


@keras.saving.register_keras_serializable("scnn", name="compressed")
def compress_modulus(modulus: Tensor) -> Tensor:
    """Compress a spectrogram's dynamic range, so that its low-magnitude bins contribute too."""
    return ops.log1p(modulus * 30) * 0.5


def get_frame_length(sample_rate: int) -> int:
    """Return the power of two that is nearest to 20 ms of samples."""
    return int(2 ** max(2, round(math.log2(sample_rate * _FRAME_SECONDS))))


def build_spectrogram_layers(
    input_shape: tuple[int, ...], sample_rate: int, rank: int
) -> tuple[list[keras.Layer], tuple[int, ...]]:
    """Return the layers from a `(time, 1)` waveform to a spectrogram, and the spectrogram's packed shape.

    With `rank=2` the shape is `(frames, bins, 2)`. With `rank=1` the frequency bins are channels.
    """
    frame_length = get_frame_length(sample_rate)
    stft = layers.STFT(frame_length, frame_length // 2, name="stft")
    _, frame_count, bin_count, parts = stft.compute_output_shape((None, *input_shape))
    stack = [
        stft,
        keras.layers.Rescaling(frame_length**-0.5, name="per_sample"),
        layers.Activation(activations.Radial(compress_modulus), algebra="complex", name="compress"),
    ]
    if rank == 2:
        return stack, (frame_count, bin_count, parts)
    output_shape = (frame_count, bin_count * parts)
    return [*stack, keras.layers.Reshape(output_shape, name="bins")], output_shape
