"""`scnn deformation`: the maps of the plane, and the experiment end to end."""

from dataclasses import replace

import numpy as np
import pytest

from scnn.experiments import storage
from scnn.experiments.anderson import deformation
from scnn.experiments.anderson.warps import WARPS, warp_images
from tests.experiments.records import create_record


def test_rotation_by_90_degrees_matches_rot90(digit_arrays):
    x = digit_arrays["x_test"].astype("float32")
    np.testing.assert_allclose(warp_images(x, WARPS["rotation"].get_matrix(90)), np.rot90(x, axes=(1, 2)), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "amount", "expected_center"),
    [("shear", 0.5, (4 + 0.5 * 4, 4)), ("hyperbolic rotation", np.log(1.5), (6, 6)), ("rotation", 45, (0, 32**0.5))],
)
def test_warp_maps_a_gaussians_center_and_preserves_its_sum(name, amount, expected_center):
    x, y = np.meshgrid(np.arange(28) - 13.5, 13.5 - np.arange(28))
    blob = np.exp(-((x - 4) ** 2 + (y - 4) ** 2) / 4)
    image = warp_images(blob[None, ..., None], WARPS[name].get_matrix(amount))[0, ..., 0]
    assert image.sum() == pytest.approx(blob.sum(), rel=0.02)
    assert (np.average(x, weights=image), np.average(y, weights=image)) == pytest.approx(expected_center, abs=0.03)


def test_an_algebra_is_robust_only_if_it_beats_both_others():
    increases = {"real": (9, 9, 9), "complex": (5, 5, 9), "split": (9, 5, 12)}
    records = {}
    for algebra, config in deformation.NETWORKS.items():
        for seed in range(3):
            curves = {
                name: [1] + [1 + increase + seed / 10] * 6
                for name, increase in zip(WARPS, increases[algebra], strict=True)
            }
            run = replace(config, seed=seed)
            records[run] = create_record(run, 1.0, measurements=curves)
    assert deformation.create_report(records).tables["deformation.md"].splitlines()[-3:] == [
        "- Is complex more robust to rotation? Yes: it is better than real and better than split.",
        "- Is split more robust to shear? No: it is better than real and not clearly different from complex.",
        "- Is split more robust to hyperbolic rotation? No: it is worse than real and worse than complex.",
    ]


@pytest.mark.slow
def test_the_quick_experiment_measures_each_model(tmp_path, run_cli, monkeypatch):
    monkeypatch.setattr(
        deformation,
        "NETWORKS",
        deformation.NETWORKS | dict.fromkeys(["real", "complex"], deformation.NETWORKS["split"]),
    )
    status, output = run_cli("deformation", "--quick", "--seeds", 0, "--out", tmp_path)
    assert status == 0 and "NOT A RESULT" in output and (tmp_path / "quick/deformation.png").exists()
    (record,) = storage.load_finished_records(tmp_path / "quick").values()
    for curve in record["measurements"].values():
        assert curve[0] == pytest.approx(record["test_error"], abs=0.21) and curve[-1] > curve[0] + 10
