"""Each layer with an input shape and its oracle."""

from functools import partial

import numpy as np
import pytest
from scipy.special import erf

from scnn import activations, layers
from tests import oracle

ALL_ALGEBRAS = oracle.BUILT_IN_ALGEBRAS
COMPLEX, COMPLEX_AND_QUATERNION = ("complex",), ("complex", "quaternion")
COMPLEX_ONLY_LAYERS = ("FFT", "STFT", "InverseSTFT", "Pack", "RandomPhase")
REAL_INPUT_LAYERS = ("Lift", "STFT")
REAL_OUTPUT_LAYERS = ("Modulus", "RealPart", "Phase", "QuadraticForm", "InverseSTFT")


def create_layer(name, arguments, **algebra):
    if name == "SpectralNormalization":
        return layers.SpectralNormalization(layers.Dense(**arguments, **algebra))
    return getattr(layers, name)(**arguments, **algebra)


def get_call_arguments(name, x):
    if name == "Multiply":
        return ([x, x[:, 1, :]],)
    return (x, x) if name == "MultiHeadAttention" else (x,)


def get_input_shape(name, spatial_shape, algebra):
    """Return a shape at which every normalized group has more samples than components, so its covariance is regular."""
    parts = oracle.PARTS[algebra]
    channel_count = 2 * parts if parts > 2 and name == "LayerNormalization" else 4
    if parts > 4 and name in ("BatchNormalization", "GroupNormalization"):
        spatial_shape = (6, 4)
    return (2, *spatial_shape, channel_count * parts)


def get_call_keywords(name):
    return {"BatchNormalization": {"training": True}, "MultiHeadAttention": {"use_causal_mask": True}}.get(name, {})


def create_cases(name, arguments, spatial_shape, expected, algebras=ALL_ALGEBRAS):
    """Return one test case per algebra. The oracle is `expected(x, *trainable_weights, algebra=...)`."""
    labels = [
        f"{key}={type(value).__name__ if hasattr(value, 'function') else value}" for key, value in arguments.items()
    ]
    label = " ".join([name, *labels])
    # The tests set the weights, and random initializers are slow on JAX.
    if name.startswith(("Depthwise", "Separable")):
        arguments = {**arguments, "depthwise_initializer": "zeros"}
    elif "filters" in arguments or "units" in arguments:
        arguments = {**arguments, "kernel_initializer": "zeros"}
    return [pytest.param(name, arguments, spatial_shape, expected, a, id=f"{a} {label}") for a in algebras]


def create_conv_cases(rank, spatial_shape, **options):
    names = {"dilation_rate": "dilation"}
    expected = partial(oracle.conv, **{names.get(key, key): value for key, value in options.items()})
    return create_cases(f"Conv{rank}D", {"filters": 2, "kernel_size": 3, **options}, spatial_shape, expected)


def compute_depthwise_conv(x, kernel, bias, algebra, **options):
    """A grouped convolution with one group per input channel."""
    *kernel_size, channel_count, _, component_count = kernel.shape
    grouped_kernel = np.reshape(kernel, (*kernel_size, 1, -1, component_count))
    return oracle.conv(x, grouped_kernel, bias, algebra, groups=channel_count, **options)


def compute_separable_conv(x, depthwise_kernel, pointwise_kernel, bias, algebra, **options):
    return oracle.conv(
        compute_depthwise_conv(x, depthwise_kernel, None, algebra, **options), pointwise_kernel, bias, algebra
    )


def create_depthwise_cases(name, spatial_shape, algebras, strides=1, padding="valid", dilation_rate=1, **arguments):
    reference = compute_depthwise_conv if name.startswith("Depthwise") else compute_separable_conv
    expected = partial(reference, strides=strides, padding=padding, dilation=dilation_rate)
    arguments |= {"kernel_size": 3, "strides": strides, "padding": padding, "dilation_rate": dilation_rate}
    return create_cases(name, arguments, spatial_shape, expected, algebras)


def create_transposed_cases(rank, spatial_shape, shape, before, **options):
    expected = partial(oracle.conv_transpose, strides=[options["strides"]] * rank, shape=shape, before=before)
    return create_cases(f"Conv{rank}DTranspose", {"filters": 2, "kernel_size": 3, **options}, spatial_shape, expected)


def create_pooling_cases(rank, spatial_shape, window, stride, padding):
    expected = partial(oracle.max_pool, window=window, stride=stride, padding=padding)
    return create_cases(
        f"MaxPooling{rank}D", {"pool_size": window, "strides": stride, "padding": padding}, spatial_shape, expected
    )


def create_activation_cases(name, algebras=ALL_ALGEBRAS):
    def compute_activation(x, *threshold, algebra):
        return oracle.apply_activation(name, x, algebra, *threshold)

    return create_cases("Activation", {"activation": name}, (3,), compute_activation, algebras)


def compute_dense_modrelu(x, kernel, bias, threshold, algebra):
    return oracle.apply_activation("modrelu", oracle.dense(x, kernel, bias, algebra), algebra, threshold)


def compute_grouped_transposed_conv(x, kernel, bias, algebra):
    groups = zip(np.split(x, 2, -1), np.split(kernel, 2, -2), np.split(bias, 2), strict=True)
    return np.concatenate([oracle.conv_transpose(*piece, algebra, [2], (10,), (0,)) for piece in groups], -1)


def compute_product(x, algebra):
    return oracle.fold(oracle.multiply(oracle.unfold(x, algebra), oracle.unfold(x[:, 1:2], algebra), algebra))


def compute_quadratic_form(x, algebra):
    if algebra in oracle.CLIFFORD_ALGEBRAS:
        conjugates = oracle.unfold(oracle.conjugate(x, algebra), algebra)
        return oracle.multiply(oracle.unfold(x, algebra), conjugates, algebra)[..., 0]
    signs = {"split": [1, -1], "dual": [1, 0]}.get(algebra, 1)
    return (oracle.unfold(x, algebra) ** 2 * signs).sum(-1)


def compute_normalized_dense(x, kernel, bias, algebra):
    return oracle.dense(x, kernel / oracle.compute_spectral_norm(kernel, algebra), bias, algebra)


def compute_gelu(x, algebra):
    return np.asarray(x, float) * (1 + erf(np.asarray(x, float) / 2**0.5)) / 2


def create_spectral_cases(name, function, spatial_shape, **options):
    return create_cases(name, options, spatial_shape, partial(function, **options), COMPLEX)


def create_recurrent_cases(name, function):
    arguments = {"units": 3, "return_sequences": True, "recurrent_initializer": "zeros"}
    return create_cases(name, arguments, (4,), function, COMPLEX_AND_QUATERNION)


SPATIAL_SHAPES = {1: (5,), 2: (3, 2), 3: (2, 2, 3)}
CAUSAL_ATTENTION = partial(oracle.attention, heads=2, allowed=np.tri(4, dtype=bool))
CASES = [
    *create_cases("Dense", {"units": 3, "activation": "modrelu"}, (5,), compute_dense_modrelu),
    *create_conv_cases(1, (9,), padding="causal", dilation_rate=2),
    *create_conv_cases(2, (6, 7), padding="same", strides=2, groups=2),
    *create_conv_cases(3, (4, 3, 5)),
    *create_depthwise_cases("DepthwiseConv1D", (9,), COMPLEX_AND_QUATERNION, dilation_rate=2, padding="same"),
    *create_depthwise_cases("DepthwiseConv2D", (6, 7), ALL_ALGEBRAS, strides=2, padding="same", depth_multiplier=2),
    *create_depthwise_cases("SeparableConv1D", (9,), COMPLEX_AND_QUATERNION, strides=2, filters=3, depth_multiplier=2),
    *create_depthwise_cases("SeparableConv2D", (4, 5), ("real", "complex", "split"), filters=3),
    *create_transposed_cases(1, (5,), (15,), (0,), strides=3),
    *create_transposed_cases(2, (3, 4), (6, 8), (0, 0), strides=2, padding="same"),
    *create_transposed_cases(3, (2, 3, 2), (6, 8, 6), (0, 0, 0), strides=2, output_padding=1),
    *create_pooling_cases(1, (9,), 3, 2, "same"),
    *create_pooling_cases(2, (5, 6), 2, 2, "valid"),
    *create_pooling_cases(3, (3, 4, 3), 2, 1, "same"),
    *create_cases("BatchNormalization", {}, (3, 4), partial(oracle.normalize_components, over="batch")),
    *create_cases("LayerNormalization", {}, (3,), partial(oracle.normalize_components, over="channels")),
    *create_cases("Dropout", {"rate": 0.0, "seed": 1}, (3,), lambda x, algebra: x),
    *create_activation_cases("relu"),
    *create_activation_cases("crelu"),
    *create_activation_cases("modrelu"),
    *create_activation_cases("zrelu", ("complex", "split", "dual")),
    *create_activation_cases("tanh", ALL_ALGEBRAS[:4]),
    *create_activation_cases("cardioid", ("complex",)),
    *create_cases("Lift", {}, (3,), oracle.lift_real),
    *create_cases("Modulus", {}, (3,), oracle.modulus),
    *create_cases("RealPart", {}, (), lambda x, algebra: oracle.unfold(x, algebra)[..., 0]),
    *create_cases("Phase", {}, (3,), lambda x, algebra: np.angle(np.asarray(x, float).view(complex)), ("complex",)),
    *create_cases("QuadraticForm", {}, (3,), compute_quadratic_form),
    *create_cases("RandomPhase", {"seed": 1}, (3,), lambda x, algebra: x, COMPLEX),
    *create_cases("Pack", {}, (3,), lambda x, algebra: x, COMPLEX),
    *create_cases("Multiply", {}, (3,), compute_product),
    *create_cases("Conjugate", {}, (3,), oracle.conjugate, ("split", *COMPLEX_AND_QUATERNION)),
    *create_spectral_cases("FFT", oracle.fft, (5, 6), axes=(1, 2)),
    *create_spectral_cases("FFT", oracle.fft, (7, 2, 4), axes=(-2, 1), inverse=True, centered=True),
    *create_spectral_cases("STFT", oracle.stft, (23,), frame_length=8, frame_step=3),
    *create_spectral_cases("InverseSTFT", oracle.inverse_stft, (6, 4), frame_length=7, frame_step=2),
    *create_recurrent_cases("GRU", oracle.gru),
    *create_recurrent_cases("LSTM", oracle.lstm),
    *create_cases(
        "MultiHeadAttention",
        {"num_heads": 2, "key_dim": 3, "value_dim": 2},
        (4,),
        CAUSAL_ATTENTION,
        COMPLEX_AND_QUATERNION,
    ),
    *create_cases(
        "GroupNormalization", {"groups": 2}, (3, 2), partial(oracle.normalize_groups, groups=2), COMPLEX_AND_QUATERNION
    ),
    *create_cases("RMSNormalization", {}, (3,), oracle.normalize_rms, COMPLEX_AND_QUATERNION),
    *create_cases(
        "SpectralNormalization", {"units": 1}, (3,), compute_normalized_dense, ("split", *COMPLEX_AND_QUATERNION)
    ),
    *create_cases(
        "Conv1DTranspose",
        {"filters": 4, "kernel_size": 2, "strides": 2, "groups": 2},
        (5,),
        compute_grouped_transposed_conv,
        COMPLEX_AND_QUATERNION,
    ),
    *create_cases("GlobalMaxPooling1D", {}, SPATIAL_SHAPES[1], oracle.global_max_pool, ("real", "quaternion")),
    *create_cases("GlobalMaxPooling2D", {}, SPATIAL_SHAPES[2], oracle.global_max_pool, COMPLEX),
    *create_cases("GlobalMaxPooling3D", {}, SPATIAL_SHAPES[3], oracle.global_max_pool, ("split",)),
    *(
        c
        for n in SPATIAL_SHAPES
        for c in create_cases(f"SpatialDropout{n}D", {"rate": 0.0}, SPATIAL_SHAPES[n], lambda x, algebra: x, COMPLEX)
    ),
    *create_cases("Activation", {"activation": activations.Partwise("gelu")}, (3,), compute_gelu, COMPLEX),
    *create_cases(
        "Activation",
        {"activation": activations.Radial("tanh")},
        (3,),
        partial(oracle.radial, np.tanh),
        COMPLEX_AND_QUATERNION,
    ),
]


def _create_clifford_cases():
    """Return the cases of every layer that is not specific to the complex numbers, in Cl(2,0) and Cl(1,3)."""
    unsupported = ("Phase", *COMPLEX_ONLY_LAYERS, "zrelu", "tanh", "cardioid")
    cases = {}
    for case in CASES:
        name, arguments, spatial_shape, expected, _ = case.values
        if name in unsupported or arguments.get("activation") in unsupported:
            continue
        for algebra in oracle.CLIFFORD_ALGEBRAS:
            label = f"{algebra} {case.id.partition(' ')[2]}"
            cases[label] = pytest.param(
                name,
                arguments,
                spatial_shape,
                expected,
                algebra,
                id=label,
                marks=[pytest.mark.slow, pytest.mark.clifford],
            )
    return list(cases.values())


CLIFFORD_CASES = _create_clifford_cases()
