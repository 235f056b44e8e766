"""The layers in front of a model family: a spectrogram for audio, or a compression of the inputs' magnitude."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from scnn import activations, layers
from scnn.data import Dataset, batching
from scnn.data.preprocessing import to_model_inputs
from scnn.errors import ConfigError
from scnn.models import audio_frontend

_MEDIAN_SAMPLE_SIZE = 2**20


class FrontEnd(NamedTuple):
    """Layers without weights, and the packed shape and the type of one example after them."""

    layers: Sequence[keras.Layer]
    output_shape: tuple[Any, ...]
    is_complex: bool


def get_packed_input_shape(dataset: Dataset) -> tuple[Any, ...]:
    *spatial_shape, channels = dataset.spec.input_shape
    return (*spatial_shape, 2 * channels if dataset.spec.is_complex else channels)


def _compute_median_magnitude(dataset: Dataset) -> float:
    """Return the median of the nonzero magnitudes in evenly spaced training examples, after division by the unit."""
    split = batching.get_training_examples(dataset)
    stride = math.ceil(len(split.indices) * math.prod(split.x.shape[1:]) / _MEDIAN_SAMPLE_SIZE)
    x = to_model_inputs(split.x[split.indices[::stride]], dataset.spec.scaling.unit)
    magnitudes = np.hypot(x[..., ::2], x[..., 1::2]) if dataset.spec.is_complex else np.abs(x)
    return float(np.median(magnitudes[magnitudes > 0])) if magnitudes.any() else 1.0


def build_front_end(dataset: Dataset, transform: str, rank: int) -> FrontEnd:
    """Return the front end for `dataset`. `rank` is the number of spatial axes that a spectrogram should have."""
    spec, shape = dataset.spec, get_packed_input_shape(dataset)
    if spec.sample_rate and not spec.is_complex:
        if transform != "none":
            raise ConfigError(
                f"Expected no `input_transform` for audio, which is compressed already. Received: {transform}"
            )
        return FrontEnd(*audio_frontend.build_spectrogram_layers(shape, spec.sample_rate, rank), is_complex=True)
    if transform == "none":
        return FrontEnd([], shape, spec.is_complex)

    algebra = "complex" if spec.is_complex else "real"
    # Together, these two layers map a magnitude m to log(1 + m / median) / 2.
    stack = [
        keras.layers.Rescaling(1 / (30 * _compute_median_magnitude(dataset)), name="per_median"),
        layers.Activation(activations.Radial(audio_frontend.compress_modulus), algebra=algebra, name="compress"),
    ]
    if transform == "log":
        return FrontEnd(stack, shape, spec.is_complex)
    return FrontEnd([*stack, layers.Modulus(algebra=algebra, name="magnitude")], spec.input_shape, is_complex=False)
