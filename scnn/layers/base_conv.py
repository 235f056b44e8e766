"""Base class of the convolutions and the transposed convolutions."""

from typing import Any

from scnn import backend
from scnn.backend import Tensor
from scnn.layers.base import KernelLayer, Shape
from scnn.utils.arguments import (
    IntOrTuple,
    standardize_tuple,
    validate_choice,
    validate_data_format,
    validate_positive_int,
)


class BaseConv(KernelLayer):
    """Holds the arguments, weights and shapes of a convolution. Subclasses set `rank`, the number of spatial axes."""

    rank: int
    supported_paddings: tuple[str, ...] = ("valid", "same")

    def __init__(
        self,
        *,
        filters: int,
        kernel_size: IntOrTuple,
        strides: IntOrTuple,
        padding: str,
        data_format: str | None,
        dilation_rate: IntOrTuple,
        groups: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = validate_positive_int(filters, "filters")
        self.kernel_size = standardize_tuple(kernel_size, self.rank, "kernel_size")
        self.strides = standardize_tuple(strides, self.rank, "strides")
        self.dilation_rate = standardize_tuple(dilation_rate, self.rank, "dilation_rate")
        self.groups = validate_positive_int(groups, "groups")
        self.padding = validate_choice(padding, self.supported_paddings, "padding")
        validate_data_format(data_format)
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(
                "Expected `strides` or `dilation_rate` to be 1. "
                f"Received: strides={strides!r}, dilation_rate={dilation_rate!r}"
            )
        self.supports_masking = False

    def build(self, input_shape: Shape) -> None:
        channel_count = self.count_channels(input_shape, self.rank)
        if channel_count % self.groups or self.filters % self.groups:
            raise ValueError(
                f"Expected `groups` to divide `filters` and the {channel_count} input channels. "
                f"Received: groups={self.groups}, filters={self.filters}"
            )
        self.compute_output_shape(input_shape)
        self.build_weights((*self.kernel_size, channel_count // self.groups, self.filters))

    def check_input_shape(self, inputs: Tensor) -> None:
        self.check_channel_count(inputs, self.kernel.shape[-3] * self.groups)
        self.compute_output_shape(backend.get_static_shape(inputs))

    def compute_output_size(self, axis: int, size: int) -> int:
        """Return the output's size along the spatial axis `axis`, for an input of length `size`."""
        raise NotImplementedError

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        spatial_shape = self.compute_spatial_shape(input_shape, self.rank, self.compute_output_size)
        return (input_shape[0], *spatial_shape, self.filters * self.algebra.parts)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "dilation_rate": self.dilation_rate,
            "groups": self.groups,
        }
