"""The built-in model families by name, and the resolution of an `arch` argument."""

import os
import re
from pathlib import Path
from typing import Any, TypeGuard

import keras

from scnn.errors import ConfigError
from scnn.models import user_families
from scnn.models.blueprint import Family
from scnn.models.conversion.graph import validate_convertible
from scnn.models.fingerprint import fingerprint_model
from scnn.models.gru import GRU_FAMILY
from scnn.models.lenet import create_lenet_family
from scnn.models.mlp import MLP_FAMILY
from scnn.models.resnet import RESNET_FAMILY
from scnn.models.tcn import TCN_FAMILY
from scnn.models.unet import UNET_FAMILY

type ArchLike = str | os.PathLike[str] | keras.Model | user_families.ModelBuilder

_DEFAULT_MODEL_NAME = re.compile(r"^(sequential|functional|model)(_\d+)?$")
_MAX_LABEL_LENGTH = 32

FAMILIES: dict[str, Family] = {
    "baseline": create_lenet_family("baseline"),
    "wide": create_lenet_family("wide", cost=1.4),
    "deep": create_lenet_family("deep", cost=4.0),
    "resnet": RESNET_FAMILY,
    "unet": UNET_FAMILY,
    "tcn": TCN_FAMILY,
    "gru": GRU_FAMILY,
    "mlp": MLP_FAMILY,
}


def resolve_family(arch: ArchLike) -> Family:
    """Return the family for an `arch` argument.

    Args:
        arch: a name in `FAMILIES`, a real Keras model, the path of a `.keras` file that holds one, or a function
            `build_model(algebra, width)` that returns a model.

    Raises:
        ConfigError: if `arch` is none of these, or if the model cannot be converted.
    """
    if isinstance(arch, str) and arch in FAMILIES:
        return FAMILIES[arch]
    if _is_builder(arch):
        return user_families.create_builder_family(arch)
    return user_families.create_model_family(_load_model(arch))


def get_arch_name(arch: ArchLike) -> str:
    """Return the name under which runs of `arch` are recorded.

    For a user's model or function it is a label that is safe in file names, followed by a part of the fingerprint.
    """
    if isinstance(arch, str) and arch in FAMILIES:
        return arch
    if _is_builder(arch):
        model, label = user_families.build_sample_model(arch), getattr(arch, "__name__", "builder")
    else:
        model = _load_model(arch)
        validate_convertible(model)
        label = Path(arch).stem if isinstance(arch, str | os.PathLike) else _DEFAULT_MODEL_NAME.sub("model", model.name)
    label = re.sub(r"[^A-Za-z0-9]+", "_", label)[:_MAX_LABEL_LENGTH].strip("_") or "model"
    return f"{label}_{fingerprint_model(model)[:8]}"


def _is_builder(arch: ArchLike) -> TypeGuard[user_families.ModelBuilder]:
    return callable(arch) and not isinstance(arch, keras.Layer)


def _load_model(arch: Any) -> keras.Model:
    if isinstance(arch, keras.Model):
        return arch
    if not isinstance(arch, str | os.PathLike) or Path(arch).suffix != ".keras":
        raise ConfigError(
            f"Expected `arch` to be one of {list(FAMILIES)}, a .keras file, a Keras model, or a function "
            f"build_model(algebra, width). Received: {arch!r}"
        )
    path = Path(arch).expanduser()
    if not path.is_file():
        raise ConfigError(f"Expected `arch` to be an existing file. Received: {arch}")
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        raise ConfigError(
            f"Expected `arch` to be a model of Keras's built-in layers, which loads in safe mode. Received: {arch}: "
            f"{user_families.describe_load_error(error)}"
        ) from error
