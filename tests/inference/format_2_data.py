"""The seeded data on which version 0.3.2 trained the runs in `tests/fixtures/format-2`. Do not change it.

Each function writes a data set into a directory, and returns its path and the path of the inputs to predict.
"""

import numpy as np
import soundfile


def write_time_series(directory):
    x = 1e-3 * np.random.default_rng(1).normal(size=(400, 2)).view(complex)[:, 0]
    np.savez(directory / "data.npz", x=x.astype("complex64"), y=(2e4j * x + 5e3 * np.roll(x, 1)).astype("complex64"))
    np.save(directory / "new.npy", x[100:180].astype("complex64"))
    return directory / "data.npz", directory / "new.npy"


def write_examples_last(directory):
    y = np.arange(80) % 2
    x = (np.random.default_rng(2).normal(size=(16, 80)) + np.linspace(-2, 2, 16)[:, None] * y).astype("float32")
    np.savez(directory / "data.npz", x=x, y=y)
    np.save(directory / "new.npy", x[:, :15])
    return directory / "data.npz", directory / "new.npy"


def write_iq_axis(directory):
    y = np.arange(80) % 2
    angles = (2 * y[:, None] - 1) * np.arange(16) + np.random.default_rng(3).uniform(0, 6, (80, 1))
    x = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype("float32")
    np.savez(directory / "data.npz", x=x, y=np.array(["down", "up"])[y])
    np.save(directory / "new.npy", x[:12])
    return directory / "data.npz", directory / "new.npy"


def write_wav_directories(directory):
    rng = np.random.default_rng(4)
    for class_name, frequency in (("low", 0.3), ("high", 2.0)):
        (directory / "tones" / class_name).mkdir(parents=True)
        for index in range(12):
            tone = np.sin(frequency * np.arange(rng.integers(600, 900)) + rng.random()) / 2
            soundfile.write(directory / "tones" / class_name / f"{index:02}.wav", tone, 8000)
    return directory / "tones", directory / "tones"


WRITERS = {
    "time-series": write_time_series,
    "examples-last": write_examples_last,
    "iq-axis": write_iq_axis,
    "wav-directories": write_wav_directories,
}
