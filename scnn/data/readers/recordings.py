"""Reading WAV and SigMF recordings, and converting them to a common sample rate and length."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scnn.data.lazy_array import check_memory_limit, load_array
from scnn.data.readers import containers
from scnn.data.readers.specs import MediaSpec
from scnn.errors import DataError

WAV_SUFFIXES = (".wav", ".wave")


class RecordingHeader(NamedTuple):
    """`sample_rate` is `None` for a SigMF recording that does not state it."""

    sample_rate: float | None
    length: int
    channel_count: int
    is_complex: bool
    is_wav: bool


@contextmanager
def _open_wav(path: Path) -> Iterator[Any]:
    import soundfile

    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as recording:
            if not recording.frames:
                raise DataError(f"{path} has no samples.")
            yield recording
    except soundfile.LibsndfileError as error:
        raise DataError(f"Cannot read {path} as a WAV recording: {error.error_string}") from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error


def read_header(path: Path) -> RecordingHeader:
    if containers.is_sigmf_file(path):
        from scnn.data.readers import sigmf_recording

        recording = sigmf_recording.open_recording(path)
        sample_rate = sigmf_recording.get_sample_rate(recording)
        return RecordingHeader(
            sample_rate, recording.sample_count, recording.num_channels, recording.is_complex_data, is_wav=False
        )
    with _open_wav(path) as wav:
        return RecordingHeader(wav.samplerate, wav.frames, wav.channels, is_complex=False, is_wav=True)


def _read_wav(path: Path, iq: bool) -> np.ndarray:
    """Return `(time, 1)`: I + iQ with `iq`, and otherwise the mean of the channels."""
    with _open_wav(path) as wav:
        if iq and wav.channels != 2:
            raise DataError(f"Expected two channels, I and Q, in {path} for `iq=True`. Received: {wav.channels}.")
        samples = np.asarray(wav.read(dtype="float32", always_2d=True))
        if iq and wav.subtype == "PCM_U8":  # The library subtracts 128, but the center of the range is 127.5.
            samples += 0.5 / 128
    return samples.view(np.complex64) if iq else samples.mean(axis=1, keepdims=True)


def read_recording(path: Path, media: MediaSpec) -> np.ndarray:
    """Return a recording at the sample rate and the length of `media`."""
    header = read_header(path)
    sample_rate = media.sample_rate or media.recording_rate
    ratio = Fraction(sample_rate) / Fraction(header.sample_rate) if sample_rate and header.sample_rate else Fraction(1)
    check_memory_limit(4 * header.length * max(2 * header.channel_count, int(4 * ratio)), path)
    if header.is_wav:
        samples = _read_wav(path, media.is_complex)
    else:
        samples = load_array(containers.list_entries(path)[path.name].load(), str(path))
    if ratio != 1:
        from scipy.signal import resample_poly  # Importing it takes about a second.

        ratio = ratio.limit_denominator(200_000)
        samples = resample_poly(samples, ratio.numerator, ratio.denominator)
    return adjust_length(samples, media.shape[0])


def adjust_length(samples: np.ndarray, length: int) -> np.ndarray:
    """Pad axis 0 with trailing zeros, or crop it to the segment with the highest energy."""
    if len(samples) > length:
        power = np.square(np.abs(samples.astype(np.result_type(samples, float)))).reshape(len(samples), -1).sum(axis=1)
        energy = np.cumsum(np.append(0, power))
        start = np.argmax(energy[length:] - energy[:-length])
        return samples[start : start + length]
    return np.pad(samples, [(0, length - len(samples))] + [(0, 0)] * (samples.ndim - 1))
