"""Configs of Keras's namesakes, files saved by scnn 0.3.2, and docstrings."""

import inspect
import json
import re
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

from scnn import layers
from tests.backend import assert_close

FIXTURES = Path(__file__).parents[1] / "fixtures/format-2"
NAMESAKES = sorted(set(layers.__all__) & set(dir(keras.layers)))


def create_keras_layer(name):
    """Return the Keras layer `name` with only its required arguments."""
    layer_class = getattr(keras.layers, name)
    wrapped_layer = keras.layers.GRU(2) if name == "Bidirectional" else keras.layers.Dense(2)
    values = {"rate": 0.5, "activation": "relu", "layer": wrapped_layer}
    parameters = list(inspect.signature(layer_class.__init__).parameters.values())[1:]
    required = [p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    return layer_class(**{argument: values.get(argument, 2) for argument in required})


def call_symbolically(name, layer, component_count):
    rank = int(match[1]) if (match := re.search(r"(\d)D", name)) else 1
    x = keras.Input((*[4] * rank, 32 * component_count))
    if name.endswith("Cell"):
        return keras.layers.RNN(layer)(x)
    return layer(x, x) if name == "MultiHeadAttention" else layer([x, x] if name == "Multiply" else x)


@pytest.mark.parametrize("name", NAMESAKES)
def test_default_config_of_the_keras_namesake_is_accepted(name):
    keras_layer = create_keras_layer(name)
    unbuilt_config = keras_layer.get_config()
    *leading_shape, channel_count = call_symbolically(name, keras_layer, 1).shape
    built_config = json.loads(json.dumps(keras_layer.get_config()))
    for config, algebra, component_count in ((unbuilt_config, "real", 1), (built_config, "complex", 2)):
        layer = getattr(layers, name).from_config({**config, "algebra": algebra})
        assert call_symbolically(name, layer, component_count).shape == (
            *leading_shape,
            channel_count * component_count,
        )


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        ("Dense", "lora_rank", 2),
        ("Dense", "quantization_config", {"mode": "int8"}),
        ("Conv2D", "lora_rank", 2),
        ("DepthwiseConv2D", "data_format", "channels_first"),
        ("BatchNormalization", "synchronized", True),
        ("BatchNormalization", "renorm", True),
        ("LayerNormalization", "rms_scaling", True),
        ("GRU", "reset_after", False),
        ("GRUCell", "reset_after", False),
        ("LSTM", "use_cudnn", True),
        ("LSTMCell", "dropout", 0.5),
        ("MultiHeadAttention", "attention_axes", (1, 2)),
        ("MultiHeadAttention", "use_gate", True),
        ("MultiHeadAttention", "output_shape", (2, 3)),
    ],
)
def test_unsupported_keras_argument_raises(name, argument, value):
    with pytest.raises(ValueError, match=f"Received: {argument}="):
        getattr(layers, name).from_config({**create_keras_layer(name).get_config(), argument: value, "algebra": "real"})


def test_l1_activity_regularizer_is_serialized():
    layer = layers.Dense(1, activity_regularizer=keras.regularizers.L1(2), kernel_initializer="ones", algebra="complex")
    copy = layers.Dense.from_config(json.loads(json.dumps(layer.get_config())))
    copy(np.complex64([[3 + 4j]]))
    assert_close(sum(copy.losses), 10)


def test_model_saved_by_0_3_2_keeps_its_outputs_weight_paths_and_configs():
    """`layers.keras` holds every layer class of scnn 0.3.2, and `layers.npz` what that version computed with it."""
    model, arrays = keras.saving.load_model(FIXTURES / "layers.keras"), np.load(FIXTURES / "layers.npz")
    outputs = model([arrays[f"input_{index}"] for index in range(len(model.inputs))])
    assert len(outputs) == sum(name.startswith("output") for name in arrays)
    for index, values in enumerate(outputs):
        assert_close(values, arrays[f"output_{index}"], 1e-4)
    assert [weight.path for weight in model.weights] == arrays["weight_paths"].tolist()

    def parse_config(text):
        return json.loads(text, object_hook=lambda entry: {k: v for k, v in entry.items() if k != "shared_object_id"})

    with zipfile.ZipFile(FIXTURES / "layers.keras") as archive:
        stored_layers = parse_config(archive.read("config.json"))["config"]["layers"]
    for stored in stored_layers:
        if (stored["registered_name"] or "").startswith("scnn>"):
            serialized = parse_config(json.dumps(keras.saving.serialize_keras_object(model.get_layer(stored["name"]))))
            assert serialized["registered_name"] == stored["registered_name"]
            assert serialized["config"] == stored["config"]


@pytest.mark.parametrize("name", layers.__all__)
def test_docstring_documents_every_argument(name):
    layer_class = getattr(layers, name)
    documented_arguments = re.findall(r"^    \**(\w+): ", inspect.getdoc(layer_class), re.MULTILINE)
    assert documented_arguments == list(inspect.signature(layer_class.__init__).parameters)[1:]
