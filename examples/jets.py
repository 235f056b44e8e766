"""Tag top-quark jets with real, complex and split-complex networks of equal size, before and after a Lorentz boost.

A boost along the beam multiplies the split-complex number E + j pz by a unit hyperbolic rotation. It commutes with a
split-complex dense layer without bias, and leaves `QuadraticForm` unchanged, so that network is boost-invariant.

The data is simulated: the top-tagging set of Kasieczka et al., as cut in github.com/heidelberg-hepml/lorentz-gatr
(MIT). The .npz file holds kinematics_train, kinematics_val and kinematics_test, of shape (jets, particles, 4) as
(E, px, py, pz) in GeV and padded with zeros, and labels_train, labels_val and labels_test.
"""

import argparse
import csv
import math
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

import scnn
from scnn.experiments.plots import plot_seeds
from scnn.experiments.statistics import format_summary

NETWORKS = {"real": "real", "complex": "complex", "split": "split", "real, given the rapidity difference": "real"}
"""The algebra of each network's first layer."""
PARTICLE_COUNT = 48
INVARIANT_COUNT = 8
PARTICLE_UNITS = 32
JET_UNITS = 64
BATCH_SIZE = 100
BOOST_RAPIDITY = 2.0

type Features = dict[str, np.ndarray]


def boost_momenta(momenta: np.ndarray, rapidity: float) -> np.ndarray:
    energy, px, py, pz = np.moveaxis(momenta.astype(float), -1, 0)
    cosh, sinh = math.cosh(rapidity), math.sinh(rapidity)
    return np.stack([cosh * energy + sinh * pz, px, py, sinh * energy + cosh * pz], axis=-1)


def compute_features(momenta: np.ndarray) -> Features:
    """Return the inputs for the leading particles of each jet. Only `"longitudinal"` changes under a boost."""
    jets = momenta.sum(axis=1, keepdims=True, dtype=float)
    order = np.argsort(-np.hypot(momenta[..., 1], momenta[..., 2]), axis=1)[:, :PARTICLE_COUNT]
    particles = np.take_along_axis(momenta, order[..., None], axis=1)
    mask = particles[..., :1] > 0
    vectors = np.stack(np.broadcast_arrays(np.where(mask, particles, jets), jets), axis=-1)  # Padding copies the jet.
    energy, px, py, pz = np.moveaxis(vectors, 2, 0)
    pt, direction = np.hypot(px, py), np.angle(px + 1j * py)
    rapidity = np.log((energy + pz) / (energy - pz)) / 2
    azimuth = np.angle(np.exp(1j * (direction[..., 0] - direction[..., 1])))
    features = {
        "transverse": np.stack([np.log(pt[..., 0] / 5) / 1.5, azimuth / 0.3, (pt[..., 1] - 600) / 30], axis=-1),
        "longitudinal": scnn.pack((energy + 1j * pz) / pt),  # (E, pz) / pT of the particle, then of the jet
        "rapidity_difference": (rapidity[..., :1] - rapidity[..., 1:]) / 0.3,
        "weights": mask * np.stack([np.full_like(azimuth, 1 / PARTICLE_COUNT), pt[..., 0] / pt[..., 1]], axis=-1),
    }
    return {name: np.asarray(values, "float32") for name, values in features.items()}


def build_model(network: str) -> keras.Model:
    """Build a deep set. The networks differ only in how they turn the longitudinal momenta into real features."""
    sizes = {"transverse": 3, "longitudinal": 4, "rapidity_difference": 1, "weights": 2}
    inputs = {name: keras.Input((None, size), name=name) for name, size in sizes.items()}
    if network in ("complex", "split"):
        x = scnn.layers.Dense(INVARIANT_COUNT, use_bias=False, algebra=network)(inputs["longitudinal"])
        x = scnn.layers.QuadraticForm(algebra=network)(x)
    else:
        x = inputs["longitudinal" if network == "real" else "rapidity_difference"]
        x = keras.layers.Dense(INVARIANT_COUNT, use_bias=False)(x)
    x = keras.layers.Concatenate()([inputs["transverse"], keras.layers.BatchNormalization(momentum=0.9)(x)])
    for _ in range(2):
        x = keras.layers.Dense(PARTICLE_UNITS, activation="silu")(x)
    x = keras.layers.Dot(axes=1)([inputs["weights"], x])  # Two sums over the particles: plain, and weighted by pT
    x = keras.layers.BatchNormalization(momentum=0.9)(keras.layers.Flatten()(x))
    for _ in range(2):
        x = keras.layers.Dense(JET_UNITS, activation="silu")(x)
    return keras.Model(inputs, keras.layers.Dense(1)(x))


def generate_batches(x: Features, y: np.ndarray, seed: int) -> Iterator[tuple[Features, np.ndarray]]:
    """Yield random batches, with each jet reflected at random in its azimuth and along the beam."""
    rng = np.random.default_rng(seed)
    while True:
        indices = rng.choice(len(y), BATCH_SIZE, replace=False)
        batch = {name: values[indices] for name, values in x.items()}
        azimuth_signs, beam_signs = rng.choice([-1, 1], (2, BATCH_SIZE, 1, 1))
        batch["transverse"][..., 1:2] *= azimuth_signs
        batch["longitudinal"][..., 1::2] *= beam_signs
        batch["rapidity_difference"] *= beam_signs
        yield batch, y[indices]


def train_model(model: keras.Model, x: Features, y: np.ndarray, steps: int, learning_rate: float, seed: int) -> None:
    schedule = keras.optimizers.schedules.CosineDecay(learning_rate, steps)
    model.compile(keras.optimizers.AdamW(schedule, weight_decay=0.1), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(generate_batches(x, y, seed), steps_per_epoch=steps, shuffle=False, verbose=0)


def compute_error(model: keras.Model, x: Features, y: np.ndarray) -> float:
    return round(100 * float(np.mean((model.predict_on_batch(x)[:, 0] > 0) != y)), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the .npz file")
    parser.add_argument("--steps", type=int, default=7000, help="training steps per network")
    parser.add_argument("--lr", type=float, default=0.003, help="the peak learning rate")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--split", choices=["val", "test"], default="test", help="the split to score")
    parser.add_argument(
        "--plot", type=Path, default="jets.png", help="the plot's file; a .csv file is written beside it"
    )
    arguments = parser.parse_args()
    if not arguments.data.is_file():
        parser.error(f"{arguments.data} does not exist. See --help for the source of the data.")
    with np.load(arguments.data) as arrays:
        x_train, y_train = compute_features(arrays["kinematics_train"]), arrays["labels_train"].astype("float32")
        momenta, labels = arrays[f"kinematics_{arguments.split}"], arrays[f"labels_{arguments.split}"]
    frames = {
        "as stored": compute_features(momenta),
        "boosted": compute_features(boost_momenta(momenta, BOOST_RAPIDITY)),
    }

    rows: list[list[object]] = []
    samples: dict[str, tuple[str, list[float]]] = {}
    for network, algebra in NETWORKS.items():
        errors: dict[str, list[float]] = {frame: [] for frame in frames}
        for seed in arguments.seeds:
            keras.utils.set_random_seed(seed)
            model = build_model(network)
            train_model(model, x_train, y_train, arguments.steps, arguments.lr, seed)
            parameter_count = sum(math.prod(weight.shape) for weight in model.trainable_weights)
            for frame, x in frames.items():
                errors[frame].append(compute_error(model, x, labels))
            rows.append([network, seed, parameter_count, *(values[-1] for values in errors.values())])
        summaries = ", ".join(f"{format_summary(values)} {frame}" for frame, values in errors.items())
        print(f"{network}: {parameter_count:,} parameters, {arguments.split} error (%) {summaries}", flush=True)
        samples |= {f"{network}, {frame}": (algebra, values) for frame, values in errors.items()}

    with arguments.plot.with_suffix(".csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [["network", "seed", "parameters", "error", "boosted_error"], *rows]
        )
    title = f"Simulated top jets, and after a boost by rapidity {BOOST_RAPIDITY:g}"
    plot_seeds(samples, title, f"{arguments.split.capitalize()} error (%)").savefig(arguments.plot)


if __name__ == "__main__":
    main()
