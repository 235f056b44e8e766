"""`scnn ablation`: its design, its report, and its statement on split-complex layers."""

from dataclasses import replace

import numpy as np

import scnn
from scnn.experiments.anderson import ablation, deformation
from tests.backend import assert_close, to_numpy
from tests.experiments.records import create_record, save_record


def build_network(config, channels=3):
    return scnn.lenet(
        config.algebra,
        config.arch,
        (32, 32, channels),
        width=round(config.width * scnn.models.TABLE_1[config.arch].c1),
        kernel_initializer="zeros",
    )


def test_networks_have_equal_parameter_counts_and_the_control_has_equal_tensor_widths():
    models = {name: build_network(config) for name, config in ablation.NETWORKS.items()}
    control, two_component = models.pop(ablation.CONTROL), models["split, paper's ReLU"]
    for group in (models.values(), [build_network(config, 1) for config in deformation.NETWORKS.values()]):
        sizes = [model.count_params() for model in group]
        assert max(sizes) < 1.03 * min(sizes)
    hidden = "c1", "c3", "c5", "f6"
    assert [control.get_layer(n).output.shape for n in hidden] == [
        two_component.get_layer(n).output.shape for n in hidden
    ]


def test_a_split_layer_is_two_separate_real_layers_in_the_diagonal_basis(rng):
    layer, x = scnn.layers.Dense(4, algebra="split"), rng.normal(size=(5, 3, 2)).astype("float32")
    y, basis = np.reshape(to_numpy(layer(x.reshape(5, 6))), (5, 4, 2)), np.array([[1, 1], [1, -1]])
    assert_close(y @ basis, np.einsum("nip,iop->nop", x @ basis, layer.get_weights()[0] @ basis))


def test_the_report_separates_the_factors(tmp_path, run_cli):
    for config in ablation.NETWORKS.values():
        for seed in range(3):
            run = replace(config, seed=seed)
            save_record(
                tmp_path,
                run.get_run_name(),
                create_record(run, 25 - 4 * (run.activation == "crelu") + run.width + seed / 10),
            )
    status, output = run_cli("ablation", "--report-only", "--out", tmp_path)
    assert status == 0 and "| algebra | split, paper's ReLU | real | no clear difference | +0.00 [" in output
    assert "| activation | split, ReLU on each component | split, paper's ReLU | better | -4.00 [" in output
    assert "| size | real, two-component widths | real | worse | +1.00 [" in output
    assert len((tmp_path / "ablation.csv").read_text().splitlines()) == 19 and (tmp_path / "ablation.png").exists()
