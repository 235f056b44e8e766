"""Keras layers in an algebra. Each takes Keras's arguments and, unless it is complex only, an `algebra`."""

from scnn.layers.arithmetic import Conjugate, Multiply
from scnn.layers.attention import MultiHeadAttention
from scnn.layers.augmentation import RandomPhase
from scnn.layers.cells import GRUCell, LSTMCell
from scnn.layers.conversion import Lift, Modulus, Pack, Phase, QuadraticForm, RealPart, Unpack
from scnn.layers.convolution import Conv1D, Conv2D, Conv3D
from scnn.layers.core import Activation, Dense
from scnn.layers.depthwise import DepthwiseConv1D, DepthwiseConv2D, SeparableConv1D, SeparableConv2D
from scnn.layers.dropout import Dropout, SpatialDropout1D, SpatialDropout2D, SpatialDropout3D
from scnn.layers.normalization import BatchNormalization, GroupNormalization, LayerNormalization, RMSNormalization
from scnn.layers.pooling import (
    GlobalMaxPooling1D,
    GlobalMaxPooling2D,
    GlobalMaxPooling3D,
    MaxPooling1D,
    MaxPooling2D,
    MaxPooling3D,
)
from scnn.layers.recurrent import GRU, LSTM, Bidirectional
from scnn.layers.spectra import FFT, STFT, InverseSTFT
from scnn.layers.spectral_norm import SpectralNormalization
from scnn.layers.transposed import Conv1DTranspose, Conv2DTranspose, Conv3DTranspose

__all__ = [
    "FFT",
    "GRU",
    "LSTM",
    "STFT",
    "Activation",
    "BatchNormalization",
    "Bidirectional",
    "Conjugate",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "Dense",
    "DepthwiseConv1D",
    "DepthwiseConv2D",
    "Dropout",
    "GRUCell",
    "GlobalMaxPooling1D",
    "GlobalMaxPooling2D",
    "GlobalMaxPooling3D",
    "GroupNormalization",
    "InverseSTFT",
    "LSTMCell",
    "LayerNormalization",
    "Lift",
    "MaxPooling1D",
    "MaxPooling2D",
    "MaxPooling3D",
    "Modulus",
    "MultiHeadAttention",
    "Multiply",
    "Pack",
    "Phase",
    "QuadraticForm",
    "RMSNormalization",
    "RandomPhase",
    "RealPart",
    "SeparableConv1D",
    "SeparableConv2D",
    "SpatialDropout1D",
    "SpatialDropout2D",
    "SpatialDropout3D",
    "SpectralNormalization",
    "Unpack",
]
