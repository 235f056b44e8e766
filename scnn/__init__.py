"""Real, complex and split-complex neural networks for Keras."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

# TensorFlow reads this variable at import. Without it, it enables oneDNN only on recent processors.
if "tensorflow" not in sys.modules:
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

from scnn import (
    activations,
    algebra,
    constraints,
    errors,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    regularizers,
)
from scnn.algebra import Algebra
from scnn.models import lenet
from scnn.ops.layout import pack, unpack
from scnn.version import __version__ as __version__

if TYPE_CHECKING:
    from scnn.api import continue_training, train_model
    from scnn.data import Dataset, DataSpec, load_dataset
    from scnn.experiments.comparison import Comparison, compare_algebras
    from scnn.inference import Run, load_run
    from scnn.models import convert_model

# These names are imported on first use, so that users of the layers do not wait for the file readers and the plots.
_LAZY_MODULES = {
    "Comparison": "scnn.experiments.comparison",
    "DataSpec": "scnn.data",
    "Dataset": "scnn.data",
    "Run": "scnn.inference",
    "compare_algebras": "scnn.experiments.comparison",
    "continue_training": "scnn.api",
    "convert_model": "scnn.models",
    "load_dataset": "scnn.data",
    "load_run": "scnn.inference",
    "train_model": "scnn.api",
}

__all__ = [
    "Algebra",
    "Comparison",
    "DataSpec",
    "Dataset",
    "Run",
    "activations",
    "algebra",
    "compare_algebras",
    "constraints",
    "continue_training",
    "convert_model",
    "errors",
    "initializers",
    "layers",
    "lenet",
    "load_dataset",
    "load_run",
    "losses",
    "metrics",
    "models",
    "ops",
    "optimizers",
    "pack",
    "regularizers",
    "train_model",
    "unpack",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'scnn' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
