"""Phase augmentation, the hint that suggests it, and the evaluation under a phase rotation."""

import re

import numpy as np
import pandas as pd
import pytest

import scnn
from scnn.data.phase import has_uniform_phase
from scnn.errors import ConfigError
from scnn.training.data_adapters import TrainingBatches
from scnn.training.recipes import MODERN

LABELS = np.arange(240) % 2


def sample_noise(rng, shape=(240, 12)):
    return rng.normal(size=(*shape, 2)).view(complex)[..., 0].astype("complex64")


def sample_phasors(rng):
    return np.exp(2j * np.pi * rng.random((240, 1))).astype("complex64")


def create_tones(rng, phasors=1):
    """Return noisy tones, whose class is their frequency."""
    tones = np.exp(1j * (0.2 + 0.3 * LABELS[:, None]) * np.arange(12))
    return ((tones + 0.2 * sample_noise(rng)) * phasors).astype("complex64")


def load_first_batches(dataset, initial_epoch=0, **settings):
    config = MODERN.create_config("complex", "resnet", dataset.name, dataset=dataset, **settings)
    return TrainingBatches(config, dataset, initial_epoch)


@pytest.mark.parametrize("target_type", ["class", "real", "complex"])
def test_each_example_is_rotated_by_one_angle_and_only_complex_targets_follow(target_type, rng):
    x = sample_noise(rng)
    dataset = scnn.Dataset.from_arrays(x, {"class": LABELS, "real": abs(x[:, 0]), "complex": x[:, 0]}[target_type])
    plain_x, plain_y = load_first_batches(dataset, batch_size=100)[0]
    rotated_x, rotated_y = load_first_batches(dataset, batch_size=100, augment="phase")[0]
    ratios = scnn.unpack(rotated_x) / scnn.unpack(plain_x)
    phasors = ratios[:, 0]
    np.testing.assert_allclose(ratios, np.broadcast_to(phasors[:, None], ratios.shape), atol=1e-4)
    np.testing.assert_allclose(abs(phasors), 1, atol=1e-4)
    assert abs(phasors.mean()) < 0.25 and abs((phasors**2).mean()) < 0.25
    if target_type == "complex":
        np.testing.assert_allclose(scnn.unpack(rotated_y), scnn.unpack(plain_y) * phasors, atol=1e-4)
    else:
        np.testing.assert_array_equal(rotated_y, plain_y)


def test_a_resumed_run_draws_the_same_angles(rng):
    dataset = scnn.Dataset.from_arrays(sample_noise(rng), LABELS)
    batches, resumed = (load_first_batches(dataset, epoch, augment="phase") for epoch in (0, 2))
    np.testing.assert_array_equal(batches[2 * batches.steps_per_epoch + 1][0], resumed[1][0])


def test_real_inputs_are_rejected(rng):
    dataset = scnn.Dataset.from_arrays(rng.normal(size=(240, 4)), LABELS)
    with pytest.raises(ConfigError, match=r"complex inputs.*iq=True"):
        scnn.train_model(dataset, algebra="complex", augment="phase")


def sample_qpsk(rng):
    return 1j ** rng.integers(4, size=(240, 12)) + 0.1 * sample_noise(rng)


PHASE_CASES = {
    "noise": (True, lambda rng: (sample_noise(rng), LABELS)),
    "tones with a random phase": (True, lambda rng: (create_tones(rng, sample_phasors(rng)), LABELS)),
    "QPSK with a random phase": (True, lambda rng: (sample_qpsk(rng) * sample_phasors(rng), LABELS)),
    "equivariant targets": (True, lambda rng: (x := sample_noise(rng), x * abs(x))),
    "invariant targets": (True, lambda rng: (x := sample_noise(rng), abs(x[:, 0]))),
    "tones with a fixed phase": (False, lambda rng: (create_tones(rng), LABELS)),
    "synchronized QPSK": (False, lambda rng: (sample_qpsk(rng), LABELS)),
    "a constant offset": (False, lambda rng: (sample_noise(rng) + 0.5, LABELS)),
    "the class is the phase": (False, lambda rng: (x := sample_noise(rng), x[:, 0].real > 0)),
    "the target is the phase": (False, lambda rng: (x := sample_noise(rng), np.angle(x[:, 0]))),
    "conjugated targets": (False, lambda rng: (x := sample_noise(rng), x.conj())),
    "real inputs": (False, lambda rng: (sample_noise(rng).real, LABELS)),
}


@pytest.mark.parametrize("name", PHASE_CASES)
def test_has_uniform_phase(name, rng):
    expected, create_arrays = PHASE_CASES[name]
    x, y = create_arrays(rng)
    assert has_uniform_phase(scnn.Dataset.from_arrays(x[..., None], y)) is expected


def test_train_suggests_the_option_only_where_it_is_unused_and_harmless(run_cli, tmp_path, rng):
    np.savez(tmp_path / "random.npz", x=create_tones(rng, sample_phasors(rng)), y=LABELS)
    np.savez(tmp_path / "fixed.npz", x=create_tones(rng), y=LABELS)

    def is_suggested(name, *options):
        arguments = ["--dataset", tmp_path / f"{name}.npz", "--out", tmp_path / f"{name}{len(options)}", *options]
        status, output = run_cli("train", "--algebra", "real", "--arch", "mlp", "--epochs", 1, *arguments)
        assert status == 0
        return "Try --augment phase." in output

    assert is_suggested("random")
    assert not is_suggested("random", "--augment", "phase") and not is_suggested("fixed")


@pytest.mark.parametrize("augment", ["none", "phase"])
def test_evaluate_reports_the_predictions_on_rotated_inputs(augment, run_cli, tmp_path, rng):
    x, x_test = create_tones(rng), create_tones(rng)
    np.savez(tmp_path / "tones.npz", x_train=x, y_train=LABELS, x_test=x_test, y_test=LABELS)
    options = {"algebra": "real", "arch": "mlp", "epochs": 8, "output_directory": tmp_path / "run"}
    run = scnn.train_model(tmp_path / "tones.npz", augment=augment, verbose=False, **options)
    rotations = run.evaluate_phase_rotations()
    for degrees, error, change in rotations:
        predicted = run.predict(x_test * np.exp(1j * np.radians(degrees))).argmax(-1)
        assert error == pytest.approx(100 * np.mean(predicted != LABELS), abs=1e-3)
        assert change == pytest.approx(100 * np.mean(predicted != run.predict(x_test).argmax(-1)), abs=1e-3)
    worst_error = max(rotation.metric for rotation in rotations)
    assert worst_error < 5 if augment == "phase" else worst_error > 25
    output = run_cli("evaluate", tmp_path / "run")[1]
    assert re.search(rf"180 degrees +{rotations[-1].metric:.2f}% +{rotations[-1].change:.2f}%", output)


def test_complex_targets_are_rotated_in_the_evaluation(rng):
    x, x_test = sample_noise(rng, (2, 240, 4, 1))
    dataset = scnn.Dataset.from_arrays(x, x.sum((1, 2)), test_data=(x_test, x_test.sum((1, 2))))
    run = scnn.train_model(dataset, algebra="real", arch="mlp", epochs=3, verbose=False)
    degrees, nmse, change = run.evaluate_phase_rotations()[0]
    phasor, outputs = np.exp(1j * np.radians(degrees)), run.predict(x_test)
    rotated_outputs = run.predict(x_test * phasor)
    for actual, reference in ((nmse, x_test.sum((1, 2)) * phasor), (change, outputs * phasor)):
        ratio = np.linalg.norm(rotated_outputs - reference) / np.linalg.norm(reference)
        assert actual == pytest.approx(20 * np.log10(ratio), abs=0.01)


@pytest.mark.slow
def test_compare_reports_each_augmentation(run_cli, tmp_path, rng):
    np.savez(tmp_path / "tones.npz", x=create_tones(rng), y=LABELS)
    options = "--arch mlp --algebra real --augment none phase --input-transform log --lr 0.004 --seeds 0 --epochs 1"
    status, output = run_cli(
        "compare", "--dataset", tmp_path / "tones.npz", *options.split(), "--workers", 1, "--out", tmp_path / "out"
    )
    assert status == 0 and "real + phase" in output and "log transform" in output
    assert "real network on the magnitude" in output
    assert pd.read_csv(tmp_path / "out/compare.csv")["augment"].tolist() == ["none", "phase"]
