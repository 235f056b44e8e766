"""Denoise speech with a complex mask, beside a real network of equal size that predicts a magnitude mask.

The speech is the Free Spoken Digit Dataset (github.com/Jakobovski/free-spoken-digit-dataset, CC BY-SA 4.0): a directory
of 8 kHz files named DIGIT_SPEAKER_INDEX.wav. The noise is simulated: Gaussian, between white and pink, at an SNR of
0 dB. In alphabetical order, the last speaker is the test set, and the one before is the validation set.
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np
from keras import ops
from matplotlib import pyplot as plt
from scipy.io import wavfile

import scnn
from scnn import layers
from scnn.backend import Tensor

SAMPLE_RATE = 8000
CLIP_LENGTH = 4096
FRAME_LENGTH = 256
FRAME_STEP = 128
PARAMETER_COUNT = 60_000
BATCH_SIZE = 8


def get_speaker(path: Path) -> str:
    return path.stem.split("_")[1]


def load_clips(paths: list[Path]) -> np.ndarray:
    """Load the first `CLIP_LENGTH` samples of each recording, padded with zeros and scaled to unit variance."""
    clips = np.zeros((len(paths), CLIP_LENGTH, 1), "float32")
    for clip, path in zip(clips, paths, strict=True):
        samples = wavfile.read(path)[1][:CLIP_LENGTH]
        clip[: len(samples), 0] = samples - samples.mean()
    return clips / clips.std(axis=1, keepdims=True)


def add_noise(clips: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add unit-variance noise whose power spectrum is `f ** -a`, with a random `a` in [0, 1] for each clip."""
    amplitudes = np.arange(1, CLIP_LENGTH // 2 + 2)[:, None] ** -rng.uniform(0, 0.5, (len(clips), 1, 1))
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=clips.shape), axis=1) * amplitudes, axis=1)
    return (clips + noise / noise.std(axis=1, keepdims=True)).astype("float32")


def compute_si_sdr(clean: Tensor, estimate: Tensor) -> Tensor:
    """Return the scale-invariant signal-to-distortion ratio of each clip, in dB."""
    target = clean * ops.sum(clean * estimate, 1, keepdims=True) / ops.sum(clean * clean, 1, keepdims=True)
    return 10 * ops.log10(ops.sum(target**2, (1, 2)) / ops.sum((estimate - target) ** 2, (1, 2)))


def compute_improvement(clean: np.ndarray, noisy: np.ndarray, estimate: np.ndarray) -> float:
    """Return the mean SI-SDR of `estimate` minus that of `noisy`, in dB."""
    return float(ops.mean(compute_si_sdr(clean, estimate) - compute_si_sdr(clean, noisy)))


def build_model(mask_type: str) -> keras.Model:
    """Build STFT, U-Net, bounded mask and inverse STFT. `mask_type` is "complex" or "magnitude"."""
    inputs = keras.Input((CLIP_LENGTH, 1))
    spectrogram = layers.STFT(FRAME_LENGTH, FRAME_STEP)(inputs)
    compression = scnn.activations.Radial(lambda modulus: ops.log1p(modulus / 10))
    compressed = layers.Activation(compression, algebra="complex")(spectrogram)
    magnitudes = layers.Modulus(algebra="complex")(compressed)
    if mask_type == "complex":
        # The network also receives the magnitudes, which it would otherwise be slow to learn.
        features = keras.layers.Concatenate()([compressed, layers.Lift(algebra="complex")(magnitudes)])
        unet = scnn.models.unet("complex", features.shape[1:], 1, real_input=False, parameters=PARAMETER_COUNT)
        unbounded_mask = unet(features) + np.array([0.5, 0], "float32")
        mask = layers.Activation(scnn.activations.Radial("tanh"), algebra="complex")(unbounded_mask)
    else:
        unet = scnn.models.unet("real", magnitudes.shape[1:], 1, parameters=PARAMETER_COUNT)
        mask = layers.Lift(algebra="complex")(ops.sigmoid(unet(magnitudes)))
    masked = layers.Multiply(algebra="complex")([spectrogram, mask])
    return keras.Model(inputs, layers.InverseSTFT(FRAME_LENGTH, FRAME_STEP)(masked))


def train_model(model: keras.Model, clips: np.ndarray, steps: int, rng: np.random.Generator) -> None:
    """Train on random batches of `clips`, with new noise in each."""
    warmup_steps = steps // 10
    learning_rate = keras.optimizers.schedules.CosineDecay(
        3e-4, steps - warmup_steps, warmup_target=4e-3, warmup_steps=warmup_steps
    )
    model.compile(keras.optimizers.Adam(learning_rate), lambda clean, estimate: -compute_si_sdr(clean, estimate))
    for _ in range(steps):
        clean = clips[rng.integers(len(clips), size=BATCH_SIZE)]
        model.train_on_batch(add_noise(clean, rng), clean)


def plot_spectrograms(clips: dict[str, np.ndarray], path: str) -> None:
    _, row_axes = plt.subplots(1, len(clips), figsize=(11, 3), sharey=True, layout="constrained")
    extent = (0, CLIP_LENGTH / SAMPLE_RATE, 0, SAMPLE_RATE / 2000)
    for axes, (title, clip) in zip(row_axes, clips.items(), strict=True):
        spectrogram = scnn.unpack(ops.convert_to_numpy(layers.STFT(FRAME_LENGTH, 32)(clip[None])))[0, ..., 0]
        decibels = 20 * np.log10(abs(spectrogram).T + 1e-3)
        image = axes.imshow(decibels, "magma", vmin=-10, vmax=45, aspect="auto", origin="lower", extent=extent)
        axes.set(title=title, xlabel="time (s)")
    row_axes[0].set_ylabel("frequency (kHz)")
    plt.colorbar(image, label="dB")
    plt.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="the directory of WAV files")
    parser.add_argument("--steps", type=int, default=2500, help="training steps per run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one run per seed and mask type")
    parser.add_argument("--plot", default="speech.png", help="the output file for the spectrograms")
    arguments = parser.parse_args()
    paths = sorted(arguments.recordings.glob("*_*_*.wav"))
    speakers = sorted({get_speaker(path) for path in paths})
    if len(speakers) < 3:
        parser.error(f"Expected recordings of at least 3 speakers in {arguments.recordings}. Received: {speakers}")
    *training_clips, val_clean, test_clean = (
        load_clips([path for path in paths if get_speaker(path) == speaker]) for speaker in speakers
    )
    val_noisy = add_noise(val_clean, np.random.default_rng(99))
    test_noisy = add_noise(test_clean, np.random.default_rng(99))

    plotted_clips = {"clean": test_clean[0], "noisy": test_noisy[0]}
    for mask_type in ("complex", "magnitude"):
        test_improvements = []
        for seed in arguments.seeds:
            keras.utils.set_random_seed(seed)
            start_time = time.perf_counter()
            model = build_model(mask_type)
            train_model(model, np.concatenate(training_clips), arguments.steps, np.random.default_rng(seed))
            val_improvement = compute_improvement(val_clean, val_noisy, model.predict(val_noisy, 50, verbose=0))
            test_estimates = model.predict(test_noisy, 50, verbose=0)
            test_improvements.append(compute_improvement(test_clean, test_noisy, test_estimates))
            plotted_clips.setdefault(f"{mask_type} mask", test_estimates[0] / test_estimates[0].std())
            seconds = time.perf_counter() - start_time
            print(f"{mask_type} mask, seed {seed}: {val_improvement:.2f} dB on val, {seconds:.0f} s", flush=True)
        deviation = f" ± {np.std(test_improvements, ddof=1):.2f}" if len(test_improvements) > 1 else ""
        print(
            f"{mask_type} mask, {model.count_params():,} parameters: "
            f"SI-SDR improvement {np.mean(test_improvements):.2f}{deviation} dB on test"
        )
    plot_spectrograms(plotted_clips, arguments.plot)


if __name__ == "__main__":
    main()
