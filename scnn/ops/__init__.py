"""Operations on packed tensors: the wrapper functions of the paper, built from real `keras.ops`.

`scnn.ops.literal` is the reference implementation. The functions here compute the same values faster.
"""

from scnn.ops import literal
from scnn.ops.activations import cardioid, crelu, modrelu, partwise, radial, relu, tanh, zrelu
from scnn.ops.arithmetic import conjugate, multiply
from scnn.ops.convolution.forward import conv
from scnn.ops.convolution.transposed import conv_transpose
from scnn.ops.depthwise import depthwise_conv
from scnn.ops.linear import dense
from scnn.ops.polar import modulus, phase
from scnn.ops.pooling import global_max_pool, max_pool
from scnn.ops.spectra import fft, inverse_stft, stft

__all__ = [
    "cardioid",
    "conjugate",
    "conv",
    "conv_transpose",
    "crelu",
    "dense",
    "depthwise_conv",
    "fft",
    "global_max_pool",
    "inverse_stft",
    "literal",
    "max_pool",
    "modrelu",
    "modulus",
    "multiply",
    "partwise",
    "phase",
    "radial",
    "relu",
    "stft",
    "tanh",
    "zrelu",
]
