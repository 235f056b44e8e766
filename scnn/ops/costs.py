"""The cost model with which strategies estimate their CPU time. Its unit is a multiply-add of a large matrix product.

The constants are fitted to the output of `python -m benchmarks strategies`.
"""

from scnn import backend

MEMORY_ACCESS_COST = 30
"""The cost of reading and writing one real scalar."""
LAUNCH_COST = 1e6
"""The fixed cost of launching a few operations."""
MAX_TRANSFORMED_KERNEL_SIZE = 2**23
"""The largest number of real scalars in a transformed kernel."""
DEFAULT_TRAINING_BATCH_SIZE = 64
"""The batch size to plan training for, if it is unknown and `backend.assume_batch_size` gives none."""


def estimate_batch_size(static_batch_size: int | None, training: bool) -> int:
    """Return the static batch size, else the assumed one, else a typical one for training or for inference."""
    return static_batch_size or backend.get_assumed_batch_size() or (DEFAULT_TRAINING_BATCH_SIZE if training else 1)


def estimate_builtin_conv_cost(position_count: float, kernel_volume: int, in_channels: int, out_channels: int) -> float:
    """Estimate the cost of the backend's real convolution, whose vector lanes are partly idle with few channels."""
    if not backend.uses_onednn():
        return position_count * kernel_volume * in_channels * (out_channels + 30) * 1.15

    def pad_channels(channel_count: int) -> float:
        return channel_count + -channel_count % 16 / 2

    padded_in_channels = pad_channels(in_channels) if in_channels > 3 else in_channels
    return position_count * kernel_volume * padded_in_channels * (pad_channels(out_channels) + 4) * 1.15


def estimate_builtin_conv_slowdown(training: bool) -> float:
    """Return how much oneDNN's convolution slows down without AVX-512, relative to the memory-bound strategies."""
    if backend.has_avx512() or not backend.uses_onednn():
        return 1
    return 1.5 if training else 1.1
