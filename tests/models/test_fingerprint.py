"""A fingerprint changes with the architecture, and with nothing else."""

import keras
import pytest

import scnn
from scnn.models import fingerprint_model


def build_example(units=3, activation="crelu", skip=0, algebra="complex", seed=0, merge=keras.layers.Add, **kwargs):
    initializer = scnn.initializers.Glorot(algebra=algebra, seed=seed)
    first = scnn.layers.Dense(units, activation, algebra=algebra, kernel_initializer=initializer, **kwargs)
    inputs = keras.Input((4,))
    hidden = [first(inputs)]
    hidden.append(scnn.layers.Dense(units, algebra=algebra)(hidden[0]))
    nested = keras.Sequential([scnn.layers.Dropout(0.1, seed=seed, algebra=algebra)])
    return keras.Model(inputs, merge()([hidden[skip], nested(hidden[1])]))


def test_fingerprint_ignores_seeds_names_compilation_and_saving(tmp_path):
    model = build_example(seed=1, name="first")
    model.compile("adam", "mse")
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    assert fingerprint_model(model) == fingerprint_model(build_example()) == fingerprint_model(loaded)


def test_fingerprint_is_the_same_in_every_process_backend_and_version():
    assert fingerprint_model(build_example()) == "b96e5861bbed024b"


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
def test_fingerprint_changes_with_each_edit():
    edits = [
        {},
        {"units": 4},
        {"activation": "cgelu"},
        {"activation": lambda x: x * 2},
        {"activation": lambda x: x * 3},
        {"skip": 1},
        {"algebra": "split"},
        {"merge": keras.layers.Average},
        {"use_bias": False},
        {"trainable": False},
    ]
    assert len({fingerprint_model(build_example(**edit)) for edit in edits}) == len(edits)


def test_fingerprint_ignores_a_new_config_key_at_its_default(monkeypatch):
    expected = fingerprint_model(build_example())
    get_config = scnn.layers.Dense.get_config
    monkeypatch.setattr(scnn.layers.Dense, "get_config", lambda self: get_config(self) | {"autocast": True, "x": None})
    assert fingerprint_model(build_example()) == expected


def test_fingerprint_includes_the_code_of_a_custom_layer():
    def build_with_call(call):
        return keras.Sequential(
            [keras.Input((2,)), type("Custom", (keras.Layer,), {"call": call, "__module__": "user"})()]
        )

    calls = [lambda self, x: x + x, lambda self, x: x + x, lambda self, x: x * x]
    first, same, edited = (fingerprint_model(build_with_call(call)) for call in calls)
    assert first == same != edited
