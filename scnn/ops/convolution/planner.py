"""The registry of convolution strategies, and the selection of one. The tests and the benchmark iterate over it."""

from scnn import backend
from scnn.backend import Tensor
from scnn.ops import products
from scnn.ops.convolution import bands, block, factored, fourier, patches, strips, whole, winograd
from scnn.ops.convolution.spec import ConvolutionSpec

STRATEGIES: dict[str, products.Strategy[ConvolutionSpec]] = {
    "block": block.STRATEGY,
    "bands": bands.STRATEGY,
    "factored": factored.STRATEGY,
    "fourier": fourier.STRATEGY,
    "patches": patches.STRATEGY,
    "strips": strips.STRATEGY,
    "whole": whole.STRATEGY,
    "winograd": winograd.STRATEGY,
}


def convolve_ungrouped(spec: ConvolutionSpec, x: Tensor, kernel: Tensor, strategy: str | None = None) -> Tensor:
    """Compute a convolution without groups, with the named `strategy` or else the cheapest one."""
    use_cost_model = (
        backend.should_optimize_for_cpu(x)
        and bool(spec.axes)
        and backend.get_static_shape(x)[0] != 0
        and backend.supports_custom_gradient(x, kernel)
    )
    name = products.select_strategy(STRATEGIES, spec, use_cost_model, strategy)
    return STRATEGIES[name].run(spec, x, kernel)
