"""The discrete and the short-time Fourier transform."""

from collections.abc import Sequence
from typing import Any

from scnn import backend, ops
from scnn.backend import Tensor
from scnn.layers.base import ComplexLayer, Shape
from scnn.ops import spectra
from scnn.utils.arguments import register, validate_positive_int


@register
class FFT(ComplexLayer):
    """The discrete Fourier transform of a complex input of any length. It equals NumPy's with `norm="ortho"`.

    Args:
        axes: Integer or tuple of integers: the axes to transform, between the batch axis and the channel axis.
        inverse: If True, compute the inverse transform.
        centered: If True, the origins of the input and the output are at the center, as is usual in MRI.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, ..., channels * 2)`.

    Output shape: `(batch, ..., channels * 2)`.

    >>> keras.ops.convert_to_numpy(FFT(axes=1)(np.ones((1, 4, 1), "complex64")))[0, :, 0].round(5).tolist()
    [2.0, 0.0, 0.0, 0.0]
    """

    def __init__(
        self, axes: int | Sequence[int] = (1, 2), inverse: bool = False, centered: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.axes = tuple(axes) if isinstance(axes, Sequence) else (axes,)
        self.inverse = inverse
        self.centered = centered

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        rank = len(input_shape)
        spatial_axes = {axis % rank for axis in self.axes if 0 < axis < rank - 1 or -rank < axis < -1}
        if not self.axes or len(spatial_axes) != len(self.axes):
            raise ValueError(
                f"Expected distinct `axes` between the batch and the channels for layer '{self.name}', such as axes=1 "
                f"for a sequence. Received: axes={self.axes}, input_shape={input_shape}"
            )
        return input_shape

    def call(self, inputs: Tensor) -> Tensor:
        inputs = self.standardize_inputs(inputs)
        self.count_channels(self.compute_output_shape(backend.get_static_shape(inputs)))
        return ops.fft(inputs, self.axes, self.inverse, self.centered)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axes": self.axes, "inverse": self.inverse, "centered": self.centered}


class BaseSTFT(ComplexLayer):
    """Base class of `STFT` and `InverseSTFT`."""

    def __init__(self, frame_length: int, frame_step: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.frame_length = validate_positive_int(frame_length, "frame_length")
        self.frame_step = validate_positive_int(frame_step, "frame_step")
        self.bins = self.frame_length // 2 + 1

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "frame_length": self.frame_length, "frame_step": self.frame_step}


@register
class STFT(BaseSTFT):
    """The short-time Fourier transform of real signals, with a periodic Hann window and no normalization.

    Frames are centered on the multiples of `frame_step`. The signal is zero-padded at both ends.

    Args:
        frame_length: Integer, the number of samples per frame.
        frame_step: Integer, the number of samples between the centers of consecutive frames.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, time, channels)`.

    Output shape: `(batch, ceil(time / frame_step) + 1, frame_length // 2 + 1, channels * 2)`.

    >>> tuple(STFT(256, 64)(np.ones((4, 8000, 1))).shape)
    (4, 126, 129, 2)
    """

    real_input = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        frames = self.compute_spatial_shape(
            input_shape, 1, lambda _, samples: spectra.count_frames(samples, self.frame_step)
        )
        return (input_shape[0], *frames, self.bins, 2 * input_shape[-1])

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(backend.get_static_shape(inputs))
        return ops.stft(self.standardize_inputs(inputs), self.frame_length, self.frame_step)


@register
class InverseSTFT(BaseSTFT):
    """Inverts `STFT`, including the edges. The output is the signal, zero-padded to a multiple of `frame_step`.

    Args:
        frame_length: Integer, the number of samples per frame.
        frame_step: Integer, the number of samples between the centers of consecutive frames.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Input shape: `(batch, frames, frame_length // 2 + 1, channels * 2)`.

    Output shape: `(batch, (frames - 1) * frame_step, channels)`.

    >>> x = np.random.rand(1, 100, 1)
    >>> np.allclose(keras.ops.convert_to_numpy(InverseSTFT(32, 8)(STFT(32, 8)(x)))[:, :100], x, atol=1e-3)
    True
    """

    real_output = True

    def __init__(self, frame_length: int, frame_step: int, **kwargs: Any) -> None:
        super().__init__(frame_length, frame_step, **kwargs)
        spectra.validate_frame_overlap(self.frame_length, self.frame_step)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        channels = self.count_channels(input_shape, 2)
        batch, frames, bins, _ = input_shape
        if bins not in (None, self.bins):
            raise ValueError(
                f"Expected {self.bins} bins on axis 2 for layer '{self.name}'. Received: input_shape={input_shape}"
            )
        length = (frames - 1) * self.frame_step if frames else frames
        return (batch, length, channels)

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(backend.get_static_shape(inputs))
        return ops.inverse_stft(self.standardize_inputs(inputs), self.frame_length, self.frame_step)
