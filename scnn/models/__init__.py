"""Models in any algebra: a builder per architecture, the registry of families, and conversion of Keras models."""

from scnn.models import audio_frontend
from scnn.models.blueprint import Blueprint, Family
from scnn.models.conversion import convert_model
from scnn.models.fingerprint import fingerprint_model
from scnn.models.gru import gru
from scnn.models.lenet import INITIAL_STDDEV, TABLE_1, lenet
from scnn.models.mlp import mlp
from scnn.models.registry import FAMILIES, get_arch_name, resolve_family
from scnn.models.resnet import resnet
from scnn.models.tcn import tcn
from scnn.models.unet import unet

__all__ = [
    "FAMILIES",
    "INITIAL_STDDEV",
    "TABLE_1",
    "Blueprint",
    "Family",
    "audio_frontend",
    "convert_model",
    "fingerprint_model",
    "get_arch_name",
    "gru",
    "lenet",
    "mlp",
    "resnet",
    "resolve_family",
    "tcn",
    "unet",
]
