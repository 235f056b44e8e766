"""A short run of each example learns its task and saves its plot."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Run an example in `tmp_path`, and return the numbers that the groups of `pattern` match in its output."""

    def run_script(name, pattern, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(Path(__file__).parents[1] / f"examples/{name}.py"), run_name="__main__")
        assert (tmp_path / f"{name}.png").exists()
        return np.array(re.findall(pattern, capsys.readouterr().out), float)

    return run_script


def test_amplifier_example_learns_gain_compression(run_example, tmp_path, rng):
    x = 0.25 * rng.normal(size=(900, 2)).view(complex)[:, 0]
    y = (1 + 1j) * x * (1 - 0.2 * abs(x))
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y, x_val=x, y_val=y, x_test=x, y_test=y)
    nmse = run_example("amplifier", r"1,164 parameters.* (\S+) dB on test", "data.npz", "--steps", "300")
    assert len(nmse) == 3 and nmse.max() < -10


@pytest.mark.slow
def test_jets_example_is_boost_invariant_only_where_it_claims(run_example, tmp_path, rng):
    labels = np.arange(200) % 2
    pt, azimuth = rng.uniform(50, 100, (200, 8)), rng.normal(0, 0.1, (200, 8))
    rapidity = rng.normal(size=(200, 8)) * (0.1 + 0.4 * labels[:, None])
    directions = np.stack([np.cosh(rapidity), np.cos(azimuth), np.sin(azimuth), np.sinh(rapidity)], -1)
    momenta = np.pad(pt[..., None] * directions, [(0, 0), (0, 2), (0, 0)])
    np.savez(
        tmp_path / "data.npz",
        kinematics_train=momenta,
        labels_train=labels,
        kinematics_test=momenta,
        labels_test=labels,
    )
    pattern = r"(\d+\.\d+)[^,]* as stored, (\d+\.\d+)"
    errors = run_example("jets", pattern, "data.npz", "--steps", "100", "--lr", "0.01", "--seeds", "0")
    assert errors.shape == (4, 2) and errors[:, 0].max() < 15
    assert (errors[:2, 1] > 25).all() and (errors[2:, 0] == errors[2:, 1]).all()


@pytest.mark.slow
def test_speech_example_denoises_tones(run_example, tmp_path, rng):
    for speaker in "abc":
        for index in range(8):
            tone = 9000 * np.sin(np.arange(3000) * rng.uniform(0.5, 2.5))
            wavfile.write(tmp_path / f"0_{speaker}_{index}.wav", 8000, tone.astype("int16"))
    improvements = run_example("speech", r"improvement (\S+) dB on test", ".", "--steps", "40", "--seeds", "0")
    assert len(improvements) == 2 and improvements.min() > 3


@pytest.mark.slow
def test_imaging_example_outperforms_zero_filling(run_example):
    pattern = r"PSNR (\S+) dB by zero filling, (\S+) dB"
    psnr = run_example("imaging", pattern, "--dataset", "mnist-sample", "--steps", "80")
    assert psnr.shape == (2, 2) and (psnr[:, 1] > psnr[:, 0] + 0.5).all()
