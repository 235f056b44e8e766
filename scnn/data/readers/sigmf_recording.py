"""SigMF recordings: pairs of `.sigmf-meta` and `.sigmf-data` files, and archives."""

import lzma
import tarfile
import zipfile
from pathlib import Path

import jsonschema
import numpy as np
import sigmf

from scnn.data import lazy_array
from scnn.errors import DataError

_READ_ERRORS = (
    sigmf.error.SigMFError,
    jsonschema.ValidationError,
    tarfile.TarError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    EOFError,
    OSError,
    KeyError,
    TypeError,
    ValueError,
)


def open_recording(path: Path, verify_checksum: bool = False) -> sigmf.SigMFFile:
    try:
        recording = sigmf.fromfile(path, skip_checksum=not verify_checksum)
    except _READ_ERRORS as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"Cannot read {path} as a SigMF recording: {cause}") from error
    if recording.data_file is None and recording.data_buffer is None:
        raise DataError(f"{path} has no samples: its .sigmf-data file is missing.")
    if any(capture.get("core:header_bytes") for capture in recording.get_captures()[1:]):
        raise DataError(f"{path} has headers between its captures. Convert it to a conforming SigMF dataset.")
    return recording


def get_sample_rate(recording: sigmf.SigMFFile) -> float | None:
    sample_rate = recording.get_global_field("core:sample_rate")
    return float(sample_rate) if sample_rate else None


def load_file(path: Path) -> lazy_array.Array:
    """Return the samples as `(time, channels)`. Integer samples are centered and scaled to [-1, 1]."""
    recording = open_recording(path, verify_checksum=True)
    sample_format = sigmf.sigmffile.dtype_info(recording.get_global_field("core:datatype"))
    # The library subtracts 128 from uint8 samples, but the center of their range is 127.5.
    half_step = 2.0 ** (-8 * sample_format["component_size"])
    offset = complex(half_step, half_step) if sample_format["is_complex"] else half_step

    def read_slice(rows: slice) -> np.ndarray:
        sample_count = rows.stop - rows.start
        samples = np.asarray(recording.read_samples(rows.start, sample_count)).reshape(sample_count, -1)
        return samples + offset if sample_format["is_unsigned"] else samples

    if not recording.sample_count:
        raise DataError(f"{path} has no samples.")
    samples = lazy_array.LazyArray(
        lazy_array.coalesce_reads(read_slice), recording.sample_count, read_slice(slice(0, 1))
    )
    return samples[:] if samples.nbytes < lazy_array.LAZY_THRESHOLD_BYTES else samples
