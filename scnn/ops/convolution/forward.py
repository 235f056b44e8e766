"""The public convolution function."""

from collections.abc import Sequence

from scnn import algebra as algebras
from scnn import backend
from scnn.algebra import AlgebraLike
from scnn.backend import Tensor
from scnn.ops import costs, products
from scnn.ops.convolution import groups, planner
from scnn.ops.convolution.spec import ConvolutionSpec
from scnn.ops.geometry import broadcast_to_axes


def conv(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    algebra: AlgebraLike,
    strides: int | Sequence[int] = 1,
    padding: str = "valid",
    dilation_rate: int | Sequence[int] = 1,
    real_input: bool = False,
    training: bool = False,
    strategy: str | None = None,
) -> Tensor:
    """Convolve `x` with `kernel` in `algebra`, and add `bias`.

    Args:
        x: a packed tensor `(batch, *spatial_shape, in * parts)`.
        kernel: a tensor `(*kernel_size, in / groups, out, parts)`.
        bias: a tensor `(out, parts)`, or None.
        real_input: if True, `x` is real, with shape `(batch, *spatial_shape, in)`.
        training: whether to plan for a backward pass and, if the batch size is unknown, for a training batch.
        strategy: the name of a strategy. The default is the cheapest, and one that does not apply raises `ValueError`.
    """
    if padding not in ("valid", "same", "causal"):
        raise ValueError(f"Expected `padding` to be 'valid', 'same' or 'causal'. Received: {padding=}")
    x, kernel = backend.convert_to_tensor(x), backend.convert_to_tensor(kernel)
    batch_size, *spatial_shape, _ = backend.get_static_shape(x)
    *kernel_size, in_channels, out_channels, _ = kernel.shape
    spec = ConvolutionSpec(
        batch_size=costs.estimate_batch_size(batch_size, training),
        spatial_shape=tuple(spatial_shape),
        kernel_size=tuple(kernel_size),
        strides=broadcast_to_axes(strides, len(kernel_size)),
        dilation_rate=broadcast_to_axes(dilation_rate, len(kernel_size)),
        padding=padding,
        in_channels=in_channels,
        out_channels=out_channels,
        algebra=algebras.get(algebra),
        real_input=real_input,
        training=training,
    )
    group_count = x.shape[-1] // spec.real_in_channels

    def convolve_batch(x: Tensor) -> Tensor:
        if group_count > 1:
            return products.add_bias(groups.convolve_grouped(spec, group_count, x, kernel, strategy), bias)
        return products.add_bias(planner.convolve_ungrouped(spec, x, kernel, strategy), bias)

    return backend.call_with_padded_batch(convolve_batch, x)
