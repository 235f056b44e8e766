"""Fourier layers beyond the shared contract: round trips, SciPy's convention, long frames and invalid arguments."""

import numpy as np
import pytest
from scipy import signal

from scnn import layers
from tests import oracle
from tests.backend import assert_close, to_numpy, trace_vjp
from tests.checks import generate_random_arrays


@pytest.mark.parametrize(("length", "step", "samples"), [(16, 4, 64), (15, 11, 50), (32, 8, 3), (1030, 515, 2000)])
def test_inverse_stft_restores_every_sample(length, step, samples, rng):
    (x,) = generate_random_arrays(rng, (2, samples, 2))
    spectra = layers.STFT(length, step)(x)
    assert_close(spectra, oracle.stft(x, "complex", length, step))
    restored = to_numpy(layers.InverseSTFT(length, step)(spectra))
    assert_close(restored, np.pad(x, [(0, 0), (0, -samples % step), (0, 0)]))


def test_stft_equals_scipy(rng):
    (x,) = generate_random_arrays(rng, (1, 100, 1))
    *_, expected = signal.stft(x[0, :, 0], nperseg=16, noverlap=10)
    assert_close(to_numpy(layers.STFT(16, 6)(x)).view("complex64")[0, ..., 0], 8 * expected.T)


def test_fft_compiles_with_xla(rng):
    cotangent, x = generate_random_arrays(rng, (2, 3, 5, 2), (2, 3, 5, 2))
    y, (gradient,) = trace_vjp(layers.FFT(), jit_compile=True)(cotangent, x)
    assert_close(y, oracle.fft(x, "complex", (1, 2)))
    assert_close(gradient, oracle.fft(cotangent, "complex", (1, 2), inverse=True))


def test_stft_compiles_with_xla(rng):
    cotangent, x = generate_random_arrays(rng, (2, 12, 1), (2, 12, 1))
    stft, inverse_stft = layers.STFT(8, 3), layers.InverseSTFT(8, 3)
    y, (gradient,) = trace_vjp(lambda x: inverse_stft(stft(x)), jit_compile=True)(cotangent, x)
    assert_close(y, x)
    assert_close(gradient, cotangent)


def test_invalid_arguments_raise():
    for axes in ((1, 2), 0, -1, (1, 1), ()):
        with pytest.raises(ValueError, match="between the batch and the channels"):
            layers.FFT(axes)(np.ones((1, 4, 2)))
    with pytest.raises(ValueError, match="overlap"):
        layers.InverseSTFT(16, 16)
    with pytest.raises(ValueError, match="9 bins"):
        layers.InverseSTFT(16, 4)(np.ones((1, 3, 8, 2)))
