"""Recipes: named sets of defaults for the settings that a user omits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from scnn import models
from scnn.data import Dataset, batching
from scnn.training import validation
from scnn.training.config import Config
from scnn.training.optimization import OPTIMIZERS

USER_SETTINGS = (
    *("algebra", "arch", "dataset", "recipe", "optimizer", "lr", "lr_imag", "l2", "batch_size", "epochs", "seed"),
    *("activation", "parameters", "parent", "train_size", "early_stopping", "class_weight", "input_transform"),
    *("augment", "callbacks"),
)
"""The `Config` fields that a user can set. A stored run keeps its other fields, even if its recipe has changed."""

PAPER_BATCH_SIZE = 200
PAPER_EPOCHS = {"mnist": 40, "cifar10": 100}
PAPER_L2 = 5e-3
PAPER_CIFAR10_RATES = {"real": 5e-4, "split": 5e-4}
"""The paper's rates for CIFAR-10 without L2 are unknown. These were selected on validation data."""

_SGD_LEARNING_RATE = 0.05
"""The default learning rate of the optimizers that do not normalize the gradient."""
_FULL_WIDTH_EXAMPLE_COUNT = 40_000
_MIN_STEP_COUNT = 1000
_MIN_SHIFTED_STEP_COUNT = 2000
"""Augmented examples take longer to fit, and overfit later."""
_SEGMENTATION_STEP_COUNT = 3000
_SEGMENTATION_BATCH_SIZE = 16
_MIN_SHIFTED_IMAGE_SIZE = 16
_MAX_MLP_FEATURE_COUNT = 64


class RecipeContext(NamedTuple):
    """What a recipe's defaults may depend on. `dataset` is None in experiments that list runs before loading data."""

    algebra: str
    arch: str
    dataset_name: str
    l2: float
    dataset: Dataset | None = None
    train_size: int | None = None
    batch_size: int | None = None


@dataclass(frozen=True)
class Recipe:
    """A named way to train.

    Args:
        name: the value of `recipe` that selects it.
        get_defaults: returns `Config` fields for Adam, including at least `lr`, `epochs` and `batch_size`.
    """

    name: str
    get_defaults: Callable[[RecipeContext], Mapping[str, Any]]

    def create_config(
        self,
        algebra: str,
        arch_name: str,
        dataset_name: str = "mnist",
        *,
        dataset: Dataset | None = None,
        family: models.Family | None = None,
        optimizer: str = "adam",
        l2: float = 0.0,
        seed: int = 0,
        **overrides: Any,
    ) -> Config:
        """Return a validated config. `overrides` are `Config` fields, where None keeps the recipe's default."""
        validation.validate_choice(optimizer, OPTIMIZERS, "optimizer")
        l2, seed = validation.standardize_penalty(l2), validation.standardize_integer(seed, "seed", minimum=0)
        overrides = {name: value for name, value in overrides.items() if value is not None}
        for name in overrides.keys() & {"epochs", "batch_size", "parameters", "train_size"}:
            overrides[name] = validation.standardize_integer(overrides[name], name)

        context = RecipeContext(
            algebra, arch_name, dataset_name, l2, dataset, overrides.get("train_size"), overrides.get("batch_size")
        )
        activation = (family or models.resolve_family(arch_name)).activation
        settings: dict[str, Any] = {"weight_decay": 0.0, "shift": 0, "flip": False, "activation": activation}
        settings |= self.get_defaults(context)
        if optimizer != "adam":
            settings = _adapt_to_sgd(settings)
        settings |= overrides
        rate = validation.standardize_learning_rate(settings.pop("lr"))
        config = Config(
            algebra,
            arch_name,
            dataset_name,
            self.name,
            optimizer,
            rate.real,
            rate.imag + 0.0,
            l2,
            seed=seed,
            **settings,
        )
        validation.validate_config(config, dataset)
        return config


def _adapt_to_sgd(settings: dict[str, Any]) -> dict[str, Any]:
    """Keep the weight decay per step. Drop whitening and smoothing, which shrink gradients that only Adam rescales."""
    weight_decay = settings["weight_decay"] * settings["lr"] / _SGD_LEARNING_RATE
    return settings | {"lr": _SGD_LEARNING_RATE, "weight_decay": weight_decay, "whiten": False, "label_smoothing": 0.0}


def _get_paper_learning_rate(context: RecipeContext) -> float:
    if context.dataset_name != "cifar10":
        return 1e-3
    if context.l2:
        return 5e-4
    if context.arch == "deep":
        return 1e-4
    return PAPER_CIFAR10_RATES["real" if context.algebra == "real" else "split"]


def _get_paper_defaults(context: RecipeContext) -> dict[str, Any]:
    """Return Anderson's settings. Data sets other than CIFAR-10 take those of MNIST."""
    return {
        "lr": _get_paper_learning_rate(context),
        "epochs": PAPER_EPOCHS.get(context.dataset_name, PAPER_EPOCHS["mnist"]),
        "batch_size": PAPER_BATCH_SIZE,
        "initial_deviation": models.INITIAL_STDDEV,
    }


def _get_max_shift(dataset: Dataset, arch: str) -> int:
    """Translate only audio and images for classification. Elsewhere, the target can depend on absolute positions."""
    spec = dataset.spec
    if spec.task != "classify" or arch == "mlp":
        return 0
    if spec.sample_rate:
        return 4 * models.audio_frontend.get_frame_length(spec.sample_rate)
    spatial_shape = spec.input_shape[:-1]
    is_image = len(spatial_shape) == 2 and all(size and size >= _MIN_SHIFTED_IMAGE_SIZE for size in spatial_shape)
    return 2 if is_image else 0


def _scale_to_example_count(example_count: int, arch: str) -> dict[str, Any]:
    """Return smaller batches for a small data set, and fewer channels in a `resnet`."""
    if example_count >= _FULL_WIDTH_EXAMPLE_COUNT:
        return {}
    settings: dict[str, Any] = {
        "batch_size": min(max(8, 2 ** int(math.log2(max(1, example_count / 60)))), 200),
        "epochs": 20,
    }
    if arch == "resnet":
        settings["width"] = max(0.25, round(8 * math.sqrt(example_count / _FULL_WIDTH_EXAMPLE_COUNT)) / 8)
    return settings


def _get_segmentation_defaults(crop_count: int, batch_size: int) -> dict[str, Any]:
    """Return small batches, since each crop has many positions, and more epochs for fewer crops."""
    epochs = max(20, _SEGMENTATION_STEP_COUNT * min(batch_size, crop_count) // crop_count)
    return {"batch_size": batch_size, "epochs": epochs, "shift": 0, "flip": False}


def _get_modern_defaults(context: RecipeContext) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "lr": 4e-3,
        "schedule": "cosine",
        "epochs": 25 if context.arch == "resnet" else 40,
        "batch_size": 200,
        "weight_decay": 0.3,
        "standardize": True,
        "whiten": True,
        "label_smoothing": 0.2,
        "shift": 2,
        "flip": context.dataset_name == "cifar10",  # The only data set known to keep its labels when mirrored.
        "tag": "modern",
    }
    if (dataset := context.dataset) is None:
        return settings
    example_count = len(batching.get_training_examples(dataset).indices)
    if dataset.spec.label_map:
        return settings | _get_segmentation_defaults(example_count, context.batch_size or _SEGMENTATION_BATCH_SIZE)
    example_count = min(example_count, context.train_size or example_count)
    settings |= _scale_to_example_count(example_count, context.arch)
    settings["shift"] = _get_max_shift(dataset, context.arch)
    settings["flip"] = settings["flip"] and bool(settings["shift"])
    if dataset.spec.task == "regress":
        settings |= {"whiten": False, "label_smoothing": 0.0, "weight_decay": 0.02}
    if dataset.spec.layout == "signal":
        settings |= {"lr": 1e-2, "batch_size": 4, "epochs": 25}
    batch_size = context.batch_size or settings["batch_size"]
    min_step_count = _MIN_SHIFTED_STEP_COUNT if settings["shift"] else _MIN_STEP_COUNT
    settings["epochs"] = max(settings["epochs"], min_step_count // math.ceil(example_count / batch_size))
    # A partial batch would compile the step a second time, and give batch normalization noisy statistics.
    settings["fill_last_batch"] = example_count > batch_size and example_count % batch_size > 0
    return settings


PAPER = Recipe("paper", _get_paper_defaults)
MODERN = Recipe("modern", _get_modern_defaults)
RECIPES = {recipe.name: recipe for recipe in (PAPER, MODERN)}


def select_recipe(arch_name: str, name: str | None = None) -> Recipe:
    """Return the recipe called `name`. The default is the paper's for its LeNets, and otherwise the modern one."""
    if name is None:
        return PAPER if arch_name in models.TABLE_1 else MODERN
    validation.validate_choice(name, RECIPES, "recipe")
    return RECIPES[name]


def select_default_arch(dataset: Dataset) -> str:
    """Return the name of a model family that suits the shapes of `dataset`."""
    spec = dataset.spec
    if spec.label_map:
        return "unet"
    if spec.targets and spec.targets.per_position:
        return "tcn" if len(spec.input_shape) == 2 else "unet"
    if spec.layout == "table" and not spec.is_complex and (spec.input_shape[0] or 0) <= _MAX_MLP_FEATURE_COUNT:
        return "mlp"
    return "resnet"
