"""The description of a convolution that strategies and the cost model work from."""

import math
from typing import NamedTuple

from scnn.algebra import Algebra
from scnn.ops.geometry import WindowAxis


class ConvolutionSpec(NamedTuple):
    """The sizes of a convolution. Channels are counted in `algebra`, and `batch_size` may be an estimate."""

    batch_size: int
    spatial_shape: tuple[int | None, ...]
    kernel_size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation_rate: tuple[int, ...]
    padding: str
    in_channels: int
    out_channels: int
    algebra: Algebra
    real_input: bool = False
    training: bool = True

    @property
    def axes(self) -> tuple[WindowAxis, ...]:
        """The geometry of each spatial axis, or an empty tuple if a spatial size is unknown."""
        if None in self.spatial_shape:
            return ()
        sizes = zip(filter(None, self.spatial_shape), self.kernel_size, self.strides, self.dilation_rate, strict=True)
        return tuple(WindowAxis.from_padding(*axis_sizes, self.padding) for axis_sizes in sizes)

    @property
    def input_position_count(self) -> int:
        """The number of input positions in the whole batch."""
        return self.batch_size * math.prod(axis.input_size for axis in self.axes)

    @property
    def output_position_count(self) -> int:
        """The number of output positions in the whole batch."""
        return self.batch_size * math.prod(axis.output_size for axis in self.axes)

    @property
    def kernel_volume(self) -> int:
        return math.prod(self.kernel_size)

    @property
    def real_in_channels(self) -> int:
        return self.in_channels * (1 if self.real_input else self.algebra.parts)

    @property
    def real_out_channels(self) -> int:
        return self.out_channels * self.algebra.parts
