"""`Config`: every setting that determines a run's weights, apart from the data."""

import hashlib
import json
import re
from dataclasses import dataclass, field, fields
from typing import Literal

from scnn.data import Dataset

_IMPLIED_BY_RECIPE = {"hashed": False}


@dataclass(frozen=True)
class Config:
    """The settings of one run. The field names are the keys of a record's `config`.

    Give a new field a default that preserves existing behavior. Fields at their default are excluded from the hash
    in the run name, so existing runs keep their names.

    Args:
        arch: a name in `scnn.models.FAMILIES`, or the label of a user's model.
        lr: the real part of the peak learning rate.
        lr_imag: its imaginary part.
        shift: the maximum random translation of a training example, in positions.
        flip: whether training images are randomly mirrored.
        whiten: whether the first convolution is preconditioned with the whitening matrix of its input patches.
        width: a factor on the sizes of the hidden layers.
        parameters: a number of trainable real parameters, which then determines the width.
        parent: the name of the finished run that this one continues.
        after: the number of `epochs` that the parent trained.
        train_size: the number of training examples, if only a subset is used.
        fold: the index of the test fold, out of `folds`.
        early_stopping: whether the run keeps the weights of its best validation epoch.
        class_weight: `"balanced"`, or the weight of each class in the training loss.
        input_transform: the compression of the inputs' magnitude, which is part of the model.
        augment: `"phase"` rotates each training example by a random global phase.
        fill_last_batch: whether the first examples of each epoch also fill its partial last batch.
        callbacks: a description of the Keras callbacks that change the final weights.
        initial_deviation: the standard deviation of the truncated normal kernel initializer. None selects Glorot.
        standardize: whether the model removes the mean and standard deviation of the training inputs.
        tag: a word in the run name.
    """

    algebra: str
    arch: str
    dataset: str
    recipe: str
    optimizer: str
    lr: float
    lr_imag: float
    l2: float
    epochs: int
    batch_size: int
    seed: int
    weight_decay: float
    shift: int
    flip: bool
    whiten: bool = False
    label_smoothing: float = 0.0
    activation: str = "relu"
    width: float = 1.0
    parameters: int | None = None
    parent: str = ""
    after: int = 0
    train_size: int | None = None
    fold: int | None = None
    folds: int | None = None
    early_stopping: bool = False
    class_weight: Literal["balanced"] | tuple[float, ...] | None = None
    input_transform: Literal["none", "log", "magnitude"] = "none"
    augment: Literal["none", "phase"] = "none"
    fill_last_batch: bool = False
    callbacks: str | None = None
    initial_deviation: float | None = field(default=None, metadata=_IMPLIED_BY_RECIPE)
    standardize: bool = field(default=False, metadata=_IMPLIED_BY_RECIPE)
    schedule: Literal["constant", "cosine"] = field(default="constant", metadata=_IMPLIED_BY_RECIPE)
    tag: str = field(default="", metadata=_IMPLIED_BY_RECIPE)

    @property
    def learning_rate(self) -> complex:
        return complex(self.lr, self.lr_imag)

    @property
    def name_prefix(self) -> str:
        """The readable part of the run name."""
        dataset, penalty = self.dataset[:60].rstrip("/"), "l2" if self.l2 else ""
        words = [dataset, penalty, self.algebra, self.arch, self.tag, f"seed{self.seed}"]
        return re.sub(r"[^\w-]+", "_", "-".join(filter(None, words)))

    def get_run_name(self, salt: str = "") -> str:
        """Return a file name: `name_prefix`, then a hash of `salt` and of the fields that differ from their default."""
        settings = {
            setting.name: getattr(self, setting.name)
            for setting in fields(self)
            if getattr(self, setting.name) != setting.default and setting.metadata != _IMPLIED_BY_RECIPE
        }
        digest = hashlib.sha256((json.dumps(settings, sort_keys=True) + salt).encode()).hexdigest()
        return f"{self.name_prefix}-{digest[:8]}"


def select_data(config: Config, dataset: Dataset) -> Dataset:
    """Return the fold and the training subset of `dataset` that `config` specifies."""
    if config.fold is not None and config.folds is not None:
        dataset = dataset.select_fold(config.fold, config.folds)
    if config.train_size is not None:
        dataset = dataset.select_train_subset(config.train_size, config.seed)
    return dataset
