"""Every strategy of a convolution against the float64 oracle, and the selection of one."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scnn
from scnn import backend, ops
from scnn.ops import formulas, products
from scnn.ops.convolution import bands, fourier, patches, planner, transposed, winograd
from scnn.ops.convolution.spec import ConvolutionSpec
from tests import oracle
from tests.backend import BACKEND, assert_close, compile_function, compute_vjp, tensorflow_only, to_numpy
from tests.checks import (
    ALGEBRAS,
    FUSES_FORMULAS,
    SELECTS_STRATEGIES,
    check_values_and_gradients,
    generate_complex_normal,
    generate_random_arrays,
    record_calls,
    record_strategies,
)

algebras, seeds = st.sampled_from(ALGEBRAS), st.integers(0, 999)


def make_spec(
    batch_size, spatial_shape, kernel_size, in_channels, out_channels, algebra, padding="valid", dilation=1, **options
):
    strides, dilation_rate = (1,) * len(spatial_shape), (dilation,) * len(spatial_shape)
    sizes = batch_size, spatial_shape, kernel_size, strides, dilation_rate
    return ConvolutionSpec(*sizes, padding, in_channels, out_channels, scnn.algebra.get(algebra), **options)


def generate_applicable_spec(rng, strategy):
    while True:
        rank = rng.integers(1, 4)
        kernel_size, channel_counts = rng.integers(1, 4, rank), rng.integers(1, 4, 2).tolist()
        dilation, extra_sizes = int(rng.integers(1, 3)), rng.integers(0, 6, rank)
        if rng.random() <= 0.2:  # The kernel covers the whole input.
            extra_sizes[:] = 0
        sizes = tuple(((kernel_size - 1) * dilation + 1 + extra_sizes).tolist()), tuple(kernel_size.tolist())
        algebra, padding = str(rng.choice(ALGEBRAS)), str(rng.choice(["valid", "same", "causal"]))
        spec = make_spec(2, *sizes, *channel_counts, algebra, padding, dilation, real_input=rng.random() < 0.3)
        if planner.STRATEGIES[strategy].is_applicable(spec):
            return spec


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("strategy", planner.STRATEGIES)
def test_each_strategy(strategy, seed, monkeypatch):
    rng, selected = np.random.default_rng(seed), record_strategies(monkeypatch)
    spec = generate_applicable_spec(rng, strategy)
    algebra, bias_shape = spec.algebra.name, (spec.out_channels, spec.algebra.parts)

    def compute_reference(x, kernel, bias):
        x = oracle.lift_real(x, algebra) if spec.real_input else x
        return oracle.conv(x, kernel, bias, algebra, 1, spec.padding, spec.dilation_rate)

    options = {"padding": spec.padding, "dilation_rate": spec.dilation_rate, "real_input": spec.real_input}
    function = partial(ops.conv, algebra=algebra, strategy=strategy, **options)
    input_shape = 2, *spec.spatial_shape, spec.real_in_channels
    arrays = generate_random_arrays(rng, input_shape, (*spec.kernel_size, spec.in_channels, *bias_shape), bias_shape)
    check_values_and_gradients(function, compute_reference, arrays, rng)
    assert selected[0] == strategy


@pytest.mark.parametrize("conv", [ops.conv, ops.literal.conv], ids=["fast", "literal"])
@settings(max_examples=10)
@given(algebras, st.integers(1, 3), st.sampled_from(["valid", "same"]), st.integers(1, 2), seeds)
def test_conv_of_any_rank(conv, algebra, rank, padding, stride, seed):
    rng, parts = np.random.default_rng(seed), oracle.PARTS[algebra]
    shapes = (2, *rng.integers(3, 7, rank), 2 * parts), (*rng.integers(1, 4, rank), 2, 3, parts), (3, parts)
    function = partial(conv, algebra=algebra, strides=stride, padding=padding)
    check_values_and_gradients(
        function,
        partial(oracle.conv, algebra=algebra, strides=stride, padding=padding),
        generate_random_arrays(rng, *shapes),
        rng,
    )


@pytest.mark.parametrize("algebra", ["complex", "split"])
def test_the_selected_strategy_equals_the_literal_form_at_full_size(algebra, rng, monkeypatch):
    monkeypatch.setattr(backend, "CPU_PROFILE", backend.CpuProfile())
    selected = record_strategies(monkeypatch)
    arrays = generate_random_arrays(rng, (200, 14, 14, 18), (5, 5, 9, 23, 2), (23, 2))
    fast, literal = (compile_function(partial(conv, algebra=algebra))(*arrays) for conv in (ops.conv, ops.literal.conv))
    assert_close(fast, to_numpy(literal))
    assert selected == ["fourier" if SELECTS_STRATEGIES else "block"]


@pytest.mark.parametrize(
    ("group_count", "in_channels", "product_count"), [(2, 20, 2), (6, 5, 2), (24, 1, 2), (4, 2, 1)]
)
def test_groups_are_merged_into_few_products(group_count, in_channels, product_count, rng, monkeypatch):
    ungrouped_calls = record_calls(monkeypatch, planner, "convolve_ungrouped")
    input_shape, bias_shape = (2, 7, group_count * in_channels * 2), (group_count * 2, 2)
    arrays = generate_random_arrays(rng, input_shape, (3, in_channels, *bias_shape), bias_shape)
    check_values_and_gradients(
        partial(ops.conv, algebra="split"), partial(oracle.conv, algebra="split", groups=group_count), arrays, rng
    )
    if backend.list_accelerators() or (product_count < group_count and not backend.supports_custom_gradient()):
        assert not ungrouped_calls  # The built-in grouped convolution ran.
    else:
        assert {spec.out_channels for spec, *_ in ungrouped_calls} == {bias_shape[0] // product_count}


@pytest.mark.parametrize("function_name", ["conv", "conv_transpose"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_complex_convolution_equals_that_of_torch(function_name, rank, rng):
    torch = pytest.importorskip("torch")
    z, kernel = generate_complex_normal(rng, 2, *[6] * rank, 3), generate_complex_normal(rng, *[3] * rank, 3, 4)
    actual = compile_function(partial(getattr(scnn.ops, function_name), algebra="complex", strides=2))(
        scnn.pack(z), scnn.pack(kernel[..., None])
    )
    arrays = np.moveaxis(z, -1, 1), np.moveaxis(kernel, (-1, -2), (0, 1) if function_name == "conv" else (1, 0))
    expected = getattr(torch.nn.functional, f"{function_name}{rank}d")(*map(torch.tensor, arrays), stride=2)
    assert_close(actual, scnn.pack(np.moveaxis(expected.numpy(), 1, -1)))


@pytest.mark.parametrize("algebra", ["complex", "split"])
@pytest.mark.parametrize(("formulation_index", "tile_counts"), [(0, (1, 1)), (0, (2, 3)), (1, (2, 3))])
def test_each_fourier_plan_returns_exact_zeros_for_zero_windows(
    algebra, formulation_index, tile_counts, rng, monkeypatch
):
    monkeypatch.setattr(
        fourier, "select_plan", lambda spec: (fourier._list_formulations(spec)[formulation_index], tile_counts)
    )
    plans = record_calls(monkeypatch, fourier, "_build_convolution")
    x, kernel, bias = generate_random_arrays(rng, (3, 12, 12, 4), (3, 3, 2, 2, 2), (2, 2))
    x[:, :, :6] = 0
    function = partial(ops.conv, algebra=algebra, strategy="fourier")
    assert (to_numpy(compile_function(function)(x, kernel, bias))[:, :, :4] == bias.ravel()).all()
    check_values_and_gradients(function, partial(oracle.conv, algebra=algebra), [x, kernel, bias], rng)
    if backend.supports_custom_gradient():
        expected_plan = tile_counts, "real" if formulation_index else algebra
        assert {(counts, plan_algebra.name) for _, counts, plan_algebra in plans} == {expected_plan}


def test_fourier_splits_a_large_batch_into_chunks(rng, monkeypatch):
    monkeypatch.setattr(fourier, "_MAX_UNCHUNKED_SIZE", 0)
    monkeypatch.setattr(fourier, "_CHUNK_SIZE", 0)
    chunk_sizes = []

    def build_convolution(*plan, build=fourier._build_convolution):
        return lambda x, kernel: chunk_sizes.append(x.shape[0]) or build(*plan)(x, kernel)

    monkeypatch.setattr(fourier, "_build_convolution", build_convolution)
    function = partial(ops.conv, algebra="split", strategy="fourier")
    check_values_and_gradients(
        function,
        partial(oracle.conv, algebra="split"),
        generate_random_arrays(rng, (131, 4, 4, 2), (3, 3, 1, 2, 2), (2, 2)),
        rng,
    )
    assert set(chunk_sizes) == ({66, 65} if backend.supports_custom_gradient() else set())


@pytest.mark.parametrize("strategy", transposed.STRIDED_STRATEGIES)
def test_each_strategy_of_the_transposed_convolution(strategy, rng, monkeypatch):
    real_products = record_calls(monkeypatch, backend, "conv_transpose")
    function = partial(
        ops.conv_transpose, algebra="split", strides=2, padding="same", output_padding=0, strategy=strategy
    )
    reference = partial(oracle.conv_transpose, algebra="split", strides=(2, 2), shape=(5, 7), before=(1, 1))
    check_values_and_gradients(
        function, reference, generate_random_arrays(rng, (2, 3, 4, 4), (3, 3, 2, 3, 2), (3, 2)), rng
    )
    assert len(real_products) == {"block": 1, "factored": 2}[strategy]


@pytest.mark.parametrize("strategy", ["factored", "fourier"])
@pytest.mark.parametrize("square", [[1, 1], [-3, 1], [0.25, 0]])
def test_fast_strategies_support_a_custom_multiplication_table(square, strategy, rng):
    algebra = scnn.Algebra("custom", [[[1, 0], [0, 1]], [[0, 1], square]])
    x, kernel = generate_random_arrays(rng, (2, 7, 6, 4), (3, 3, 2, 3, 2))
    expected = to_numpy(ops.literal.conv(x, kernel, algebra=algebra))
    assert_close(compile_function(partial(ops.conv, algebra=algebra, strategy=strategy))(x, kernel), expected)


@pytest.mark.parametrize("conv", [ops.conv, ops.conv_transpose])
@pytest.mark.parametrize("strategy", ["fourier", "strips", "whole", "factored", "winograd", "unknown"])
def test_a_strategy_that_does_not_apply_raises(strategy, conv, rng):
    with pytest.raises(ValueError, match="strategy"):
        conv(
            *generate_random_arrays(rng, (1, 8, 8, 4), (3, 3, 1, 1, 4)),
            algebra="quaternion",
            strides=2,
            strategy=strategy,
        )


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (make_spec(200, (32, 32), (5, 5), 3, 6, "split", real_input=True), "block strips strips"),
        (make_spec(200, (32, 32), (5, 5), 3, 9, "split", real_input=True), "block block strips"),
        (make_spec(200, (14, 14), (5, 5), 9, 23, "complex"), "fourier fourier fourier"),
        (make_spec(1, (14, 14), (5, 5), 9, 23, "complex"), "block block block"),
        (make_spec(200, (5, 5), (5, 5), 16, 120, "split"), "whole whole whole"),
        (make_spec(4, (16, 16), (3, 3), 128, 128, "split", "same"), "factored factored factored"),
        (make_spec(5, (95, 95), (3, 3), 24, 24, "complex", "same"), "block block block"),
        (make_spec(4, (72, 88), (3, 3), 32, 32, "complex", "same"), "block winograd block"),
        (make_spec(32, (256,), (15,), 32, 32, "complex", "same"), "winograd winograd winograd"),
        (make_spec(16, (512,), (3,), 24, 24, "complex", "causal", 2), "block patches patches"),
    ],
)
def test_strategy_selection_on_typical_shapes(spec, expected, monkeypatch):
    """`expected` names the strategy with oneDNN and AVX-512, with oneDNN alone, and with neither."""
    monkeypatch.setattr(backend, "CPU_PROFILE", backend.CpuProfile())
    monkeypatch.setattr(bands, "can_compile", lambda: False)
    for onednn, avx512, name in zip([True, True, False], [True, False, False], expected.split(), strict=True):
        monkeypatch.setattr(backend, "uses_onednn", lambda onednn=onednn: onednn)
        monkeypatch.setattr(backend, "has_avx512", lambda avx512=avx512: avx512)
        assert products.select_strategy(planner.STRATEGIES, spec, True, None) == name
    assert products.select_strategy(planner.STRATEGIES, spec, False, None) == "block"


@pytest.mark.parametrize(("channel_count", "expected"), [(12, "block"), (32, "bands")])
def test_a_compiled_graph_selects_bands_for_wide_layers(channel_count, expected, monkeypatch):
    monkeypatch.setattr(backend, "has_avx512", lambda: False)
    monkeypatch.setattr(backend, "CPU_PROFILE", backend.CpuProfile(max_strips_rank=0))
    spec = make_spec(4, (72, 88), (3, 3), channel_count, channel_count, "complex", "same")
    monkeypatch.setattr(bands, "can_compile", lambda: True)
    assert products.select_strategy(planner.STRATEGIES, spec, True, None) == expected


@pytest.mark.parametrize(
    ("spatial_shape", "kernel_size", "options"),
    [((40,), (15,), {"strides": 2}), ((41,), (14,), {"dilation": 2}), ((4, 40), (2, 16), {"dilation": 2})],
)
def test_a_wide_kernel(spatial_shape, kernel_size, options, rng, monkeypatch):
    real_products = record_calls(monkeypatch, backend, "conv")
    arrays = generate_random_arrays(rng, (2, *spatial_shape, 4), (*kernel_size, 2, 3, 2), (3, 2))
    arguments = {"dilation_rate" if name == "dilation" else name: value for name, value in options.items()}
    function = partial(scnn.ops.conv, algebra="complex", padding="same", strategy="block", **arguments)
    check_values_and_gradients(
        function, partial(oracle.conv, algebra="complex", padding="same", **options), arrays, rng
    )
    assert len(real_products) == (2 if backend.get_max_kernel_width() < kernel_size[-1] else 1)


@pytest.mark.parametrize("padding", ["valid", "same", "causal"])
def test_patches_with_a_stride(padding, rng, monkeypatch):
    monkeypatch.setattr(formulas, "MIN_FUSED_SIZE", 0)
    fused_calls = record_calls(monkeypatch, backend, "call_fused")
    options = {"algebra": "split", "strides": 3, "padding": padding}
    arrays = generate_random_arrays(rng, (8, 302, 4), (4, 2, 3, 2), (3, 2))
    check_values_and_gradients(
        partial(ops.conv, strategy="patches", **options), partial(oracle.conv, **options), arrays, rng, graph=True
    )
    assert any(formula is patches._extract_patches for formula, *_ in fused_calls) == FUSES_FORMULAS


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize("strides", [(3,), (2, 3), (2, 1, 2)])
def test_transposed_convolution_with_disjoint_windows(strides, padding, rng, monkeypatch):
    builtin_calls, spatial_shape = record_calls(monkeypatch, backend, "conv_transpose"), (3, 2, 4)[: len(strides)]
    options = {"algebra": "complex", "strides": strides}
    output_shape = tuple(np.multiply(spatial_shape, strides))
    check_values_and_gradients(
        partial(ops.conv_transpose, padding=padding, **options),
        partial(oracle.conv_transpose, shape=output_shape, before=(0,) * len(strides), **options),
        generate_random_arrays(rng, (2, *spatial_shape, 4), (*strides, 2, 3, 2), (3, 2)),
        rng,
    )
    assert bool(builtin_calls) == bool(backend.list_accelerators())


def test_a_wide_transposed_kernel(rng):
    function = partial(scnn.ops.conv_transpose, algebra="complex", strides=4)
    reference = partial(oracle.conv_transpose, algebra="complex", strides=[4], shape=(32,), before=(0,))
    check_values_and_gradients(function, reference, generate_random_arrays(rng, (2, 5, 4), (16, 2, 3, 2), (3, 2)), rng)


@pytest.mark.parametrize(
    ("spatial_shape", "kernel_size", "dilation", "padding"),
    [
        ((13, 10), (3, 3), 1, "same"),
        ((11, 14), (2, 3), 2, "valid"),
        ((12, 21), (1, 5), 1, "same"),
        ((70,), (15,), 1, "same"),
        ((61,), (4,), 3, "causal"),
    ],
)
@pytest.mark.parametrize("size_threshold", [0, np.inf])
def test_winograd_over_several_tiles(spatial_shape, kernel_size, dilation, padding, size_threshold, rng, monkeypatch):
    monkeypatch.setattr(winograd, "_MIN_RECOMPUTED_SIZE", size_threshold)
    monkeypatch.setattr(formulas, "MIN_FUSED_SIZE", size_threshold if dilation == 1 else np.inf)
    recomputations = record_calls(monkeypatch, backend, "call_with_recomputation")
    fused_calls = record_calls(monkeypatch, backend, "call_fused")
    function = partial(ops.conv, algebra="complex", padding=padding, dilation_rate=dilation, strategy="winograd")
    x, kernel, bias = generate_random_arrays(rng, (2, *spatial_shape, 4), (*kernel_size, 2, 3, 2), (3, 2))
    x[..., spatial_shape[-1] // 2 :, :] = 0
    reference = partial(oracle.conv, algebra="complex", padding=padding, dilation=dilation)
    check_values_and_gradients(function, reference, [x, kernel, bias], rng, graph=True)
    assert bool(recomputations) == (size_threshold == 0)
    assert bool(fused_calls) == (FUSES_FORMULAS and size_threshold == 0 and dilation == 1)
    assert (to_numpy(compile_function(function)(x, kernel))[reference(x, kernel, None) == 0] == 0).all()


@pytest.mark.parametrize(("spatial_shape", "padding"), [((10, 7), "valid"), ((3, 8), "same"), ((9, 13), "causal")])
def test_bands_over_several_chunks(spatial_shape, padding, rng, monkeypatch):
    monkeypatch.setattr(bands.Tiling, "from_axes", lambda axes, spec: bands.Tiling(*axes, chunk_size=4))
    # The exact kernel gradient would hide an error.
    predicates = []
    monkeypatch.setattr(bands.ops, "cond", lambda predicate, fast, exact: predicates.append(predicate) or fast())
    x, kernel, bias = generate_random_arrays(rng, (5, *spatial_shape, 4), (3, 3, 2, 3, 2), (3, 2))
    x[:, :, spatial_shape[-1] // 2 :] = 0
    function = partial(ops.conv, algebra="complex", padding=padding, strategy="bands")
    reference = partial(oracle.conv, algebra="complex", padding=padding)
    check_values_and_gradients(function, reference, [x, kernel, bias], rng, graph=True)
    assert len(predicates) == 1
    assert (to_numpy(compile_function(function)(x, kernel))[reference(x, kernel, None) == 0] == 0).all()


@pytest.mark.skipif(BACKEND != "jax" or not SELECTS_STRATEGIES, reason="needs the JAX backend on a CPU")
def test_jax_selects_bands_except_in_forward_mode(rng, monkeypatch):
    import jax

    selected = record_strategies(monkeypatch)
    x, kernel = generate_random_arrays(rng, (16, 22, 22, 96), (3, 3, 48, 48, 2))
    function = partial(ops.conv, kernel=kernel, algebra="complex")
    y, _ = compute_vjp(function, x[:, 2:, 2:], x)
    _, tangent = jax.jit(lambda x: jax.jvp(function, (x,), (x,)))(x)
    assert selected == ["bands", "block"]
    assert_close(y, to_numpy(tangent))


@pytest.mark.parametrize("spatial_shape", [(7,), (5, 4)])
def test_a_single_example(spatial_shape, rng):
    rank = len(spatial_shape)
    arrays = generate_random_arrays(rng, (1, *spatial_shape, 4), (*[3] * rank, 2, 3, 2), (3, 2))
    options = {"algebra": "complex", "strides": (2,) * rank}
    check_values_and_gradients(partial(ops.conv, **options), partial(oracle.conv, **options), arrays, rng)
    transposed_reference = partial(
        oracle.conv_transpose, shape=tuple(2 * n + 1 for n in spatial_shape), before=(0,) * rank, **options
    )
    check_values_and_gradients(partial(ops.conv_transpose, **options), transposed_reference, arrays, rng)


@tensorflow_only
def test_a_single_example_avoids_the_reference_loop_of_onednn():
    script = """if True:
        import scnn, keras, numpy as np
        upsampling = scnn.layers.Conv2DTranspose(8, 2, 2, algebra="complex")
        model = keras.Sequential([keras.Input((8, 8, 16)), scnn.layers.Conv2D(8, 3, algebra="complex"), upsampling])
        model.compile("sgd", "mse")
        model.fit(np.ones((3, 8, 8, 16)), np.ones((3, 12, 12, 16)), batch_size=2, verbose=0)
        model(np.ones((1, 8, 8, 16)))
        scnn.ops.conv(np.ones((1, 8, 8, 2), "f"), np.ones((3, 3, 1, 6, 2), "f"), algebra="complex", strategy="strips")
        model.compile("sgd", "mse")
        with scnn.backend.assume_batch_size(2):
            model.fit(np.ones((3, 8, 8, 16)), np.ones((3, 12, 12, 16)), batch_size=2, verbose=0)
    """
    variables = {"ONEDNN_VERBOSE": "1", "TF_ENABLE_ONEDNN_OPTS": "1", "CUDA_VISIBLE_DEVICES": ""}
    log = subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables, text=True)
    if "onednn_verbose" not in log:
        pytest.skip("this build of TensorFlow has no oneDNN")
    assert ",convolution," in log and ",convolution,ref:" not in log


@tensorflow_only
@pytest.mark.parametrize("strategy", ["bands", "block", "winograd"])
def test_one_graph_serves_every_batch_size(strategy, rng):
    import tensorflow as tf

    x, kernel = generate_random_arrays(rng, (3, 9, 10, 4), (3, 3, 2, 3, 2))
    function = partial(ops.conv, kernel=kernel, algebra="split", strategy=strategy)
    graph = tf.function(lambda x: function(x), input_signature=[tf.TensorSpec((None, 9, 10, 4))], autograph=False)
    for size in (3, 1):
        assert_close(graph(x[:size]), oracle.conv(x, kernel, None, "split")[:size])
