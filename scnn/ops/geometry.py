"""Size arithmetic along the spatial axes of a convolution or a pooling."""

from collections.abc import Sequence
from typing import NamedTuple, Self


def broadcast_to_axes(value: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """Return `value` as a tuple with one entry per spatial axis."""
    return tuple(value) if isinstance(value, Sequence) else (value,) * rank


def divide_rounding_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def compute_transposed_size(
    input_size: int, dilated_kernel_size: int, stride: int, padding: str, output_padding: int | None
) -> int:
    """Return the output size of a transposed convolution along one axis, as Keras defines it."""
    if output_padding is None:
        return input_size * stride + (max(dilated_kernel_size - stride, 0) if padding == "valid" else 0)
    last_window_size = dilated_kernel_size if padding == "valid" else dilated_kernel_size % 2
    return (input_size - 1) * stride + last_window_size + output_padding


class WindowAxis(NamedTuple):
    """The geometry of a sliding window along one spatial axis, with explicit padding."""

    input_size: int
    kernel_size: int
    stride: int
    dilation: int
    pad_before: int
    pad_after: int

    @classmethod
    def from_padding(cls, input_size: int, kernel_size: int, stride: int, dilation: int, padding: str) -> Self:
        """Create the axis for Keras's `"valid"`, `"same"` or `"causal"` padding."""
        causal_padding = (kernel_size - 1) * dilation
        shortfall = causal_padding - (input_size - 1) % stride
        same_padding = (shortfall + abs(shortfall)) // 2  # max(shortfall, 0), also if `input_size` is a tensor
        pad_before, pad_after = {
            "valid": (0, 0),
            "same": (same_padding // 2, same_padding - same_padding // 2),
            "causal": (causal_padding, 0),
        }[padding]
        return cls(input_size, kernel_size, stride, dilation, pad_before, pad_after)

    def get_transposed_axis(self) -> Self:
        """Return the axis of the convolution that computes the input gradient. It requires a stride of 1."""
        pad_before, pad_after = (self.dilated_kernel_size - 1 - width for width in self.pad_width)
        return self._replace(input_size=self.output_size, pad_before=pad_before, pad_after=pad_after)

    @property
    def pad_width(self) -> tuple[int, int]:
        return self.pad_before, self.pad_after

    @property
    def dilated_kernel_size(self) -> int:
        return (self.kernel_size - 1) * self.dilation + 1

    @property
    def output_size(self) -> int:
        return (self.input_size + self.pad_before + self.pad_after - self.dilated_kernel_size) // self.stride + 1
