"""The benchmarks compare equivalent networks, and report the right ratios. Nothing is timed."""

import numpy as np
import pytest

from benchmarks import convnets, data, workloads
from benchmarks.architectures import ARCHITECTURES
from benchmarks.layer_factories import KerasLayerFactory, ScnnLayerFactory
from benchmarks.options import Options
from scnn import lenet
from scnn.models import TABLE_1


def get_output_shapes(model):
    return [layer.output.shape for layer in model.layers]


def get_kernel_shapes(model):
    return [tuple(weight.shape) for weight in model.weights if weight.name == "kernel"]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_real_baseline_has_the_tensor_shapes_of_the_complex_network(name):
    network, _, (*spatial_shape, channels), _ = ARCHITECTURES[name]
    rank, input_shape = len(spatial_shape), (*spatial_shape, 2 * channels)
    real_model = KerasLayerFactory(rank).build_model(network, input_shape)
    complex_model = ScnnLayerFactory(rank, "complex").build_model(network, input_shape)
    assert get_output_shapes(real_model) == get_output_shapes(complex_model)


@pytest.mark.parametrize("arch", TABLE_1)
def test_lenet_baselines_match_the_library_model(arch):
    spec = convnets.create_lenet_spec(arch)
    kernel_shapes = get_kernel_shapes(lenet("complex", arch))
    assert get_kernel_shapes(convnets.build_scnn_model(spec, 6, "complex")) == kernel_shapes
    real_widths = [shape[-1] for shape in get_kernel_shapes(convnets.build_keras_real_model(spec, 3))]
    assert real_widths == [*(2 * shape[-2] for shape in kernel_shapes[:-1]), 10]


def test_an_epoch_is_tiled_from_real_images_and_ends_in_a_partial_batch():
    images = np.arange(5 * 2 * 3 * 2).reshape(5, 2, 3, 2)
    expected = np.block([[images[0, ..., 0], images[0, ..., 1]], [images[1, ..., 0], images[1, ..., 1]]])[:3, :5]
    np.testing.assert_array_equal(data.tile_images(images, 4, (3, 5, 1))[0, ..., 0], expected)
    epoch = data.create_epoch(Options((), (), 2), (40, 30, 2), 3)
    assert (epoch.inputs.shape, epoch.batch_size) == ((75, 40, 30, 2), 6)
    assert np.mean(epoch.inputs == 0) > 0.5  # the digits' background


def test_comparison_reports_ratios_and_continues_after_a_failure(monkeypatch, capsys):
    def create_failing_workload():
        raise RuntimeError("unsupported dtype")

    def create_factory(milliseconds):
        return lambda: workloads.Workload(train=lambda: milliseconds, predict=None)

    monkeypatch.setattr(
        workloads, "measure_runtimes", lambda steps, **_: {name: 2.5 * step() for name, step in steps.items()}
    )
    factories = {
        "keras-complex": None,
        "complextorch": create_failing_workload,
        "pytorch": create_factory(12.0),
        "pytorch-nhwc": create_factory(8.0),
        "keras-real": create_factory(5.0),
        "complex": create_factory(4.0),
    }
    options = Options((), tuple(factories), 1)
    assert workloads.compare_implementations(factories | {"split": create_factory(1.0)}, "train", options, 2.5) == {
        "keras-complex": None,
        "complextorch": "failed",
        "pytorch": 12.0,
        "pytorch-nhwc": 8.0,
        "keras-real": 5.0,
        "complex": 4.0,
        "complex speedup": 2.0,
        "complex / keras-real": 0.8,
    }
    assert "unsupported dtype" in capsys.readouterr().err
