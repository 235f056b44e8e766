"""Model a measured power amplifier with real, complex and split-complex networks of equal size.

The data is DPA_200MHz of OpenDPD (github.com/lab-emi/OpenDPD, Apache-2.0). Save its I + iQ time series with
numpy.savez as x_train, y_train, x_val, y_val, x_test and y_test, where x is the amplifier's input and y its output.
"""

import argparse
from functools import partial
from pathlib import Path

import keras
import numpy as np
from matplotlib import pyplot as plt

import scnn

# algebra: (filters of the first layer, filters of the second layer, activation)
# Each network has 1,164 real parameters. The activations were selected on the validation set.
ARCHITECTURES = {"real": (34, 10, "relu"), "complex": (27, 9, "modrelu"), "split": (22, 10, "crelu")}
OUTPUT_KERNEL_SIZE = 24
WINDOW_LENGTH = 192
BATCH_SIZE = 4


def build_model(algebra: str) -> keras.Model:
    """Build two nonlinear layers with short kernels, followed by a long linear filter over them and the input."""
    first_filters, second_filters, activation = ARCHITECTURES[algebra]
    create_conv = partial(scnn.layers.Conv1D, padding="causal", algebra=algebra)
    use_bias = activation != "modrelu"  # A bias would break the equivariance to phase rotations.
    output_channels = 2 if algebra == "real" else 1  # The real network has I and Q as two channels.

    inputs = keras.Input((None, 2))
    x = create_conv(first_filters, 3, activation=activation, use_bias=use_bias)(inputs)
    x = create_conv(second_filters, 1, activation=activation, use_bias=use_bias)(x)
    x = keras.layers.Concatenate()([inputs, x])
    outputs = create_conv(output_channels, OUTPUT_KERNEL_SIZE, use_bias=False, kernel_initializer="zeros")(x)
    return keras.Model(inputs, outputs)


def train_model(model: keras.Model, x: np.ndarray, y: np.ndarray, steps: int) -> None:
    """Train on random windows. The first samples of each window lack their history, so their weight is 0."""
    indices = np.random.randint(len(x) - WINDOW_LENGTH, size=(steps * BATCH_SIZE, 1)) + np.arange(WINDOW_LENGTH)
    sample_weight = np.broadcast_to(np.arange(WINDOW_LENGTH) > OUTPUT_KERNEL_SIZE, indices.shape).astype("float32")
    learning_rate = keras.optimizers.schedules.CosineDecay(0.01, steps)
    model.compile(keras.optimizers.Adam(learning_rate), scnn.losses.NMSE(), steps_per_execution=100)
    model.fit(x[indices], y[indices], sample_weight=sample_weight, batch_size=BATCH_SIZE, verbose=0)


def plot_spectrum(packed_series: np.ndarray, label: str, color: str | None = None) -> None:
    plt.psd(scnn.unpack(packed_series)[:, 0], NFFT=256, Fs=1, noverlap=128, linewidth=1, label=label, color=color)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the .npz file")
    parser.add_argument("--steps", type=int, default=8000, help="training steps per network")
    parser.add_argument("--plot", default="amplifier.png", help="the output file for the spectra")
    arguments = parser.parse_args()
    if not arguments.data.is_file():
        parser.error(f"{arguments.data} does not exist. See --help for the source of the data.")
    with np.load(arguments.data) as arrays:
        data = {key: scnn.pack(series.reshape(-1, 1).astype("complex64")) for key, series in arrays.items()}

    plot_spectrum(data["y_test"], "measured output", color="k")
    for algebra in ARCHITECTURES:
        keras.utils.set_random_seed(0)
        model = build_model(algebra)
        train_model(model, data["x_train"], data["y_train"], arguments.steps)
        outputs = {split: model.predict_on_batch(data[f"x_{split}"][None])[0] for split in ("val", "test")}
        nmse = {split: float(scnn.losses.NMSE()(data[f"y_{split}"], outputs[split])) for split in outputs}
        print(
            f"{algebra:8}{model.count_params():,} parameters, "
            f"NMSE {nmse['val']:.2f} dB on val, {nmse['test']:.2f} dB on test"
        )
        plot_spectrum(data["y_test"] - outputs["test"], f"error, {algebra}")
    plt.gca().set(title="Test set", xlabel="frequency (cycles per sample)", ylabel="power density (dB)")
    plt.legend(loc="upper left", fontsize="small")
    plt.savefig(arguments.plot)


if __name__ == "__main__":
    main()
