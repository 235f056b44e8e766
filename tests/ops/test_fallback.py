"""No strategy spreads an outlier, an inf or a NaN beyond its window, or depends on the scale of its input."""

import re
from functools import partial

import keras
import numpy as np
import pytest

import scnn
from scnn import backend, layers, ops
from scnn.ops import linear
from scnn.ops.convolution import bands, dynamic_range, planner, transposed, winograd
from scnn.ops.convolution.spec import ConvolutionSpec
from tests import oracle
from tests.backend import BACKEND, assert_close, compile_function, tensorflow_only, to_numpy, torch_only, trace_vjp
from tests.checks import (
    SELECTS_STRATEGIES,
    assert_local,
    check_values_and_gradients,
    generate_random_arrays,
    record_calls,
    record_strategies,
    tensorflow_cpu_only,
)


def make_conv_case(strategy, algebra="complex"):
    """Return a function, its reference implementation, and the shapes of its input and kernel."""
    spatial_shape = {"whole": (3, 3), "patches": (9,)}.get(strategy, (9, 8))
    kernel_size = (3,) * len(spatial_shape)
    function = partial(ops.conv, algebra=algebra, strategy=strategy)
    reference = partial(oracle.conv, bias=None, algebra=algebra)
    return function, reference, [(3, *spatial_shape, 4), (*kernel_size, 2, 2, 2)]


def make_dense_case(strategy):
    function = partial(ops.dense, algebra="split", strategy=strategy)
    return function, partial(oracle.dense, bias=None, algebra="split"), [(5, 6), (3, 4, 2)]


def make_transposed_case(strategy):
    function = partial(ops.conv_transpose, algebra="split", strides=2, strategy=strategy)
    reference = partial(oracle.conv_transpose, bias=0, algebra="split", strides=(2,), shape=(11,), before=(0,))
    return function, reference, [(2, 5, 4), (3, 2, 2, 2)]


CASES = {
    **{f"conv {name}": make_conv_case(name) for name in planner.STRATEGIES},
    **{f"dense {name}": make_dense_case(name) for name in linear.STRATEGIES},
    **{f"transpose {name}": make_transposed_case(name) for name in transposed.STRIDED_STRATEGIES},
    "split fourier": make_conv_case("fourier", "split"),
    "groups": (
        partial(ops.conv, algebra="split"),
        partial(oracle.conv, bias=None, algebra="split", groups=3),
        [(2, 7, 12), (3, 2, 3, 2)],
    ),
}
CASES_WITH_FALLBACK = ["conv fourier", "conv bands", "conv strips", "conv winograd", "groups"]
OUTLIERS = [1e6, 1e30, np.inf, np.nan]
OUTLIER_INDEX = 2


def find_affected_gradients(reference, shapes, outlier_is_upstream):
    """Return masks of the entries of the input gradient and the kernel gradient that depend on the outlier."""
    rng = np.random.default_rng(1)
    arrays = [rng.normal(size=shape) for shape in shapes]
    if not outlier_is_upstream:
        arrays[0] = np.zeros(shapes[0])
        arrays[0].flat[OUTLIER_INDEX] = 1
    masks = [np.zeros(shape, bool) for shape in shapes]
    for argument_index in (0, 1) if outlier_is_upstream else (1,):  # The input gradient never depends on the input.
        for start in range(0, masks[argument_index].size, 2):
            probe = np.zeros(shapes[argument_index])
            probe.flat[start : start + 2] = 1, 2
            y = reference(*arrays[:argument_index], probe, *arrays[argument_index + 1 :])
            masks[argument_index].flat[start : start + 2] = y.flat[OUTLIER_INDEX] if outlier_is_upstream else y.any()
    return masks


def insert_outlier(array, outlier):
    array = array.copy()
    array.flat[OUTLIER_INDEX] = outlier
    return array


def assert_product_is_local(function, reference, shapes, rng, jit_compile=False):
    x, kernel = generate_random_arrays(rng, *shapes)
    (upstream,) = generate_random_arrays(rng, reference(x, kernel).shape)
    run_vjp = trace_vjp(function, jit_compile)
    baseline, baseline_gradients = run_vjp(upstream, x, kernel)
    assert_close(baseline, reference(x, kernel))
    affected_outputs = np.isnan(reference(insert_outlier(x, np.nan), kernel))
    affected_gradients = [
        *find_affected_gradients(reference, shapes, outlier_is_upstream=False),
        *find_affected_gradients(reference, shapes, outlier_is_upstream=True),
    ]
    for outlier in OUTLIERS:
        y, gradients = run_vjp(upstream, insert_outlier(x, outlier), kernel)
        assert_local(y, baseline, affected_outputs)
        assert not np.isfinite(y[affected_outputs]).all() or np.abs(y[affected_outputs]).max() > outlier / 100
        gradients += run_vjp(insert_outlier(upstream, outlier), x, kernel)[1]
        for gradient, expected, mask in zip(gradients, baseline_gradients * 2, affected_gradients, strict=True):
            assert_local(gradient, expected, mask)


@pytest.mark.parametrize("name", CASES)
def test_locality(name, rng):
    assert_product_is_local(*CASES[name], rng)


@tensorflow_only
@pytest.mark.parametrize("name", CASES_WITH_FALLBACK)
def test_locality_under_xla(name, rng):
    assert_product_is_local(*CASES[name], rng, jit_compile=True)


@pytest.mark.parametrize("name", CASES)
def test_results_scale_with_the_input(name, rng):
    function, reference, shapes = CASES[name]
    x, kernel = generate_random_arrays(rng, *shapes)
    run_vjp, y = trace_vjp(function), reference(x, kernel)
    _, (x_gradient, kernel_gradient) = run_vjp(y, x, kernel)
    for scale in (1e-25, 1e-15, 1e-7, 1e7, 1e15, 1e25):
        scaled_y, (scaled_x_gradient, scaled_kernel_gradient) = run_vjp(y, x * scale, kernel)
        assert_close(scaled_y, y * scale)
        assert_close(scaled_x_gradient, x_gradient)
        assert_close(scaled_kernel_gradient, kernel_gradient * scale)


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_bands_is_local_for_an_outlier_at_any_position(padding, rng):
    x, kernel = generate_random_arrays(rng, (2, 5, 6, 4), (3, 3, 2, 2, 2))
    (upstream,) = generate_random_arrays(rng, oracle.conv(x, kernel, None, "complex", padding=padding).shape)
    run_bands, run_block = (
        trace_vjp(partial(ops.conv, algebra="complex", padding=padding, strategy=name)) for name in ("bands", "block")
    )
    baseline = run_block(upstream, x, kernel)
    for argument_index, array in enumerate([upstream, x]):
        for position in np.ndindex(array.shape[1:3]):
            for outlier in (np.nan, 1e6):
                arguments = [upstream.copy(), x.copy(), kernel]
                arguments[argument_index][0, *position, 0] = outlier
                if np.isnan(outlier):
                    affected_masks = list(map(np.isnan, keras.tree.flatten(run_block(*arguments))))
                results = keras.tree.flatten(run_bands(*arguments)), keras.tree.flatten(baseline), affected_masks
                for actual, expected, mask in zip(*results, strict=True):
                    assert_local(actual, expected, mask)


def assert_threshold_is_crossed(input_checks):
    """Assert that the recorded call of `check_input` flags some examples or tiles, but not all."""
    _, input_masks = dynamic_range.check_input(*input_checks[0])
    assert 0 < to_numpy(input_masks.output).mean() < 1


@pytest.mark.parametrize("algebra", ["complex", "split"])
def test_fourier_is_accurate_on_both_sides_of_its_threshold(algebra, rng, monkeypatch):
    input_checks = record_calls(monkeypatch, dynamic_range, "check_input")
    x, kernel = generate_random_arrays(rng, (24, 32, 32, 8), (5, 5, 4, 4, 2))
    x[:12, 3, 3, 0] = np.geomspace(1e3, 1e4, 12)
    x[12:, :6, :6] *= np.geomspace(1e2, 1e3, 12)[:, None, None, None]
    y = to_numpy(ops.conv(x, kernel, algebra=algebra, padding="same", strategy="fourier"))
    expected = oracle.conv(x, kernel, None, algebra, padding="same")[:, 9:]
    assert np.abs(y[:, 9:] - expected).max() < 1e-4 * expected.std()
    assert_threshold_is_crossed(input_checks)


@pytest.mark.parametrize(("spatial_shape", "kernel_size"), [((16, 16), (3, 3)), ((64,), (3,)), ((128,), (15,))])
def test_winograd_is_accurate_on_both_sides_of_its_threshold(spatial_shape, kernel_size, rng, monkeypatch):
    input_checks = record_calls(monkeypatch, dynamic_range, "check_input")
    x, kernel = generate_random_arrays(rng, (200, *spatial_shape, 16), (*kernel_size, 8, 4, 2))
    gains = np.zeros((200, *spatial_shape, 1))
    gains.reshape(200, -1)[np.arange(200), rng.integers(np.prod(spatial_shape), size=200)] = np.geomspace(10, 1e4, 200)
    x *= 1 + gains
    y = to_numpy(ops.conv(x, kernel, algebra="complex", strategy="winograd"))
    expected = oracle.conv(x, kernel, None, "complex")
    is_unaffected = oracle.conv(gains, np.ones((*kernel_size, 1, 1, 1)), None, "real")[..., 0] == 0
    assert np.abs(y - expected)[is_unaffected].max() < 1e-4 * expected[is_unaffected].std()
    assert_threshold_is_crossed(input_checks)


@pytest.mark.parametrize(("strategy", "kernel_size"), [("bands", 3), ("winograd", 3), ("fourier", 5)])
def test_the_kernel_gradient_is_accurate_beside_a_peak_without_a_gradient(strategy, kernel_size, rng):
    x, kernel = generate_random_arrays(rng, (8, 8, 8, 8), (kernel_size, kernel_size, 4, 4, 2))
    (upstream,) = generate_random_arrays(rng, oracle.conv(x, kernel, None, "complex").shape)
    upstream[:, :2, :2] = 0  # The outputs that read position (1, 1), as under a masked loss
    run_fast, run_block = (
        trace_vjp(partial(ops.conv, algebra="complex", strategy=name)) for name in (strategy, "block")
    )
    _, (_, expected) = run_block(upstream, x, kernel)
    for gain in np.geomspace(10, 1e6, 16):
        peaked = x.copy()
        peaked[:, 1, 1] *= gain
        _, (_, actual) = run_fast(upstream, peaked, kernel)
        assert np.abs(actual - expected).max() < 2e-3 * expected.std()


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_bands_is_accurate_beside_peaks_of_any_height(padding, rng):
    x, kernel = generate_random_arrays(rng, (200, 14, 15, 16), (3, 3, 8, 4, 2))
    gains = np.zeros((200, 14, 15, 1))
    gains.reshape(200, -1)[np.arange(200), rng.integers(14 * 15, size=200)] = np.geomspace(10, 1e6, 200)
    x *= 1 + gains
    y = to_numpy(compile_function(partial(ops.conv, algebra="complex", padding=padding, strategy="bands"))(x, kernel))
    expected = oracle.conv(x, kernel, None, "complex", padding=padding)
    is_unaffected = oracle.conv(gains, np.ones((3, 3, 1, 1, 1)), None, "real", padding=padding)[..., 0] == 0
    assert np.abs(y - expected)[is_unaffected].max() < 1e-4 * expected[is_unaffected].std()


@tensorflow_only
def test_bands_keeps_double_precision(rng):
    import tensorflow as tf

    x, kernel = rng.normal(size=(2, 9, 8, 4)), rng.normal(size=(3, 3, 2, 3, 2))
    convolve = tf.function(partial(ops.conv, algebra="complex", strategy="bands"), autograph=False)
    assert_close(convolve(tf.constant(x), tf.constant(kernel)), oracle.conv(x, kernel, None, "complex"), 1e-13)


@pytest.mark.parametrize("strategy", ["fourier", "winograd"])
@pytest.mark.parametrize(("padding", "dilation"), [("valid", 1), ("same", 1), ("same", 2)])
def test_the_gradients_of_the_fallback(strategy, padding, dilation, rng, monkeypatch):
    monkeypatch.setattr(dynamic_range, "compute_min_energy", lambda total_energy, *_: total_energy * np.inf)
    branches = record_calls(monkeypatch, backend, "conv")
    options = {"algebra": "complex", "padding": padding}
    check_values_and_gradients(
        partial(ops.conv, dilation_rate=dilation, strategy=strategy, **options),
        partial(oracle.conv, dilation=dilation, **options),
        generate_random_arrays(rng, (2, 9, 10, 4), (3, 4, 2, 3, 2), (3, 2)),
        rng,
    )
    assert len(branches) == 3  # The output and both gradients


@tensorflow_cpu_only
@pytest.mark.parametrize(("strategy", "chunk_size"), [("winograd", 1), ("winograd", 4), ("bands", 4)])
def test_chunks_equal_block_for_any_batch_size(strategy, chunk_size, rng, monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr(winograd, "_MIN_RECOMPUTED_SIZE", 0)
    monkeypatch.setattr(winograd, "_select_chunk_size", lambda spec: chunk_size)
    monkeypatch.setattr(bands.Tiling, "from_axes", lambda axes, spec: bands.Tiling(*axes, chunk_size))
    x, kernel, upstream = generate_random_arrays(rng, (6, 9, 8, 4), (3, 3, 2, 3, 2), (6, 7, 6, 6))
    x[1, 0, 0] *= 1e6

    def run_vjp(x, upstream, strategy=strategy):
        convolve = partial(ops.conv, algebra="complex", strategy=strategy)
        y, vjp_function = backend.vjp(convolve, tf.convert_to_tensor(x), tf.constant(kernel), once=True)
        return y, *vjp_function(tf.convert_to_tensor(upstream))

    specs = (tf.TensorSpec((None, *array.shape[1:])) for array in (x, upstream))
    run_graph = tf.function(run_vjp, autograph=False).get_concrete_function(*specs)
    if strategy == "winograd":
        assert sum(operation.type.endswith("While") for operation in run_graph.graph.get_operations()) == 2
    for batch_size in (1, 4, 6):
        actual = run_graph(tf.constant(x[:batch_size]), tf.constant(upstream[:batch_size]))
        expected = run_vjp(x[:batch_size], upstream[:batch_size], "block")
        assert_close(actual[0][:, 1:], expected[0][:, 1:])  # The rows that do not read the outlier
        for actual_value, expected_value in zip(actual, expected, strict=True):
            assert_close(actual_value, expected_value)
    y, x_gradient, kernel_gradient = run_graph(tf.constant(x[:0]), tf.constant(upstream[:0]))
    assert (y.shape, x_gradient.shape) == ((0, 7, 6, 6), (0, 9, 8, 4)) and not to_numpy(kernel_gradient).any()


@tensorflow_cpu_only
@pytest.mark.parametrize(
    ("strategy", "spatial_shape"), [("winograd", (64,)), ("winograd", (1, 64)), ("fourier", (1, 24))]
)
def test_the_fallback_splits_a_kernel_that_is_too_wide_for_onednn(strategy, spatial_shape, rng, monkeypatch):
    monkeypatch.setattr(backend, "get_max_kernel_width", lambda: 4)
    real_products = record_calls(monkeypatch, backend, "conv")
    x, kernel = generate_random_arrays(rng, (8, *spatial_shape, 4), (*spatial_shape[:-1], 7, 2, 3, 2))
    x[..., 16:, :] *= 1e6  # Like the onset of a sound
    expected = oracle.conv(x, kernel, None, "complex")
    (upstream,) = generate_random_arrays(rng, expected.shape)
    y, gradients = trace_vjp(partial(ops.conv, algebra="complex", strategy=strategy))(upstream, x, kernel)
    assert max(real_kernel.shape[-3] for _, real_kernel, *_ in real_products) == 4
    assert_close(y[..., :10, :], expected[..., :10, :])
    for argument, gradient in zip((x, kernel), gradients, strict=True):  # The product is linear in each argument.
        assert np.vdot(gradient, argument) == pytest.approx(np.vdot(expected, upstream), rel=1e-3)


def test_only_an_example_with_an_outlier_needs_the_fallback(rng):
    spec = ConvolutionSpec(8, (14, 14), (5, 5), (1, 1), (1, 1), "same", 6, 6, scnn.algebra.SPLIT)
    (x,) = generate_random_arrays(rng, (8, 14, 14, 12))
    x[3, 2, 2, 0] = 1e6
    energies = np.moveaxis(to_numpy(dynamic_range.compute_energy(x))[..., 0], 0, -1)
    _, input_masks = dynamic_range.check_input(backend.convert_to_tensor(energies), spec.axes, 25 / 16**2)
    assert [np.flatnonzero(to_numpy(mask)).tolist() for mask in input_masks] == [[3], [3]]


@pytest.mark.parametrize("outlier", [1e3, 1e6, np.nan])
def test_an_outlier_pixel_in_a_default_layer(outlier, rng, monkeypatch):
    monkeypatch.setattr(backend, "CPU_PROFILE", backend.CpuProfile())
    selected = record_strategies(monkeypatch)
    x = 1e-3 * generate_random_arrays(rng, (200, 14, 14, 18))[0]
    layer = layers.Conv2D(23, 5, algebra="complex")
    layer.build(x.shape)
    baseline = to_numpy(compile_function(layer)(x))
    x[5, 6, 6, 0] = outlier
    y, affected_mask = to_numpy(compile_function(layer)(x)), np.zeros(baseline.shape, bool)
    affected_mask[5, 2:7, 2:7] = True
    assert_local(y, baseline, affected_mask)
    assert np.isnan(y).any(-1).sum() == (25 if np.isnan(outlier) else 0)
    assert set(selected) == {"fourier" if SELECTS_STRATEGIES else "block"}


@tensorflow_only
@pytest.mark.parametrize(
    ("name", "recompute"), [*((name, False) for name in CASES_WITH_FALLBACK), ("conv winograd", True)]
)
def test_second_derivatives(name, recompute, rng, monkeypatch):
    monkeypatch.setattr(winograd, "_MIN_RECOMPUTED_SIZE", 0 if recompute else np.inf)
    recomputations = record_calls(monkeypatch, backend, "call_with_recomputation")
    function, reference, shapes = CASES[name]
    x, kernel = generate_random_arrays(rng, *shapes)
    (upstream,) = generate_random_arrays(rng, reference(x, kernel).shape)

    def compute_input_gradient(kernel):
        _, vjp_function = backend.vjp(function, backend.convert_to_tensor(x), kernel)
        return vjp_function(backend.convert_to_tensor(upstream))[0]

    direction, weights = generate_random_arrays(rng, kernel.shape, x.shape)
    _, (actual,) = trace_vjp(compute_input_gradient)(weights, kernel)
    assert np.vdot(actual, direction) == pytest.approx(np.vdot(reference(weights, direction), upstream), rel=1e-3)
    assert bool(recomputations) == recompute


@pytest.mark.skipif(BACKEND != "jax" or not SELECTS_STRATEGIES, reason="needs the JAX backend on a CPU")
@pytest.mark.parametrize("name", ["conv bands", "conv fourier", "conv winograd"])
def test_the_fallback_on_jax_has_only_channels_last_convolutions(name, rng):
    """XLA runs any other layout with its reference loop."""
    import jax

    function, _, shapes = CASES[name]
    compute_gradients = jax.jit(jax.grad(lambda *arrays: (function(*arrays) ** 2).sum(), (0, 1)))
    program = compute_gradients.lower(*generate_random_arrays(rng, *shapes)).compile().as_text()
    assert set(re.findall(r"dim_labels=([\w>-]+)", program)) == {"b01f_01io->b01f"}


@pytest.mark.skipif(BACKEND != "jax", reason="needs the JAX backend")
@pytest.mark.parametrize("name", ["conv bands", "conv fourier"])
def test_second_derivatives_on_jax(name, rng):
    import jax

    function, reference, shapes = CASES[name]
    x, kernel, direction = generate_random_arrays(rng, *shapes, shapes[1])
    y, tangent = reference(x, kernel), reference(x, direction)

    def compute_slope(kernel):
        """The derivative of half the squared output along `x`, which is the squared output."""
        return jax.numpy.vdot(jax.grad(lambda x: (function(x, kernel) ** 2).sum() / 2)(x), x)

    actual = np.vdot(jax.jit(jax.grad(compute_slope))(kernel), direction)
    assert actual == pytest.approx(2 * np.vdot(y, tangent), rel=1e-3)
    _, actual = jax.jvp(jax.jit(compute_slope), (kernel,), (direction,))
    assert actual == pytest.approx(2 * np.vdot(y, tangent), rel=1e-3)


@torch_only
@pytest.mark.parametrize("name", ["conv fourier", "conv bands", "conv winograd", "groups"])
def test_second_derivatives_on_torch(name, rng):
    import torch

    function, reference, shapes = CASES[name]
    x, kernel, weights, direction = generate_random_arrays(rng, *shapes, *shapes)
    (upstream,) = generate_random_arrays(rng, reference(x, kernel).shape)
    x, kernel = (backend.convert_to_tensor(array).requires_grad_() for array in (x, kernel))
    (x_gradient,) = torch.autograd.grad(function(x, kernel), x, backend.convert_to_tensor(upstream), create_graph=True)
    (actual,) = torch.autograd.grad(x_gradient, kernel, backend.convert_to_tensor(weights))
    expected = np.vdot(reference(weights, direction), upstream)
    assert np.vdot(to_numpy(actual), direction) == pytest.approx(expected, rel=1e-3)
