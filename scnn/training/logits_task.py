"""The head and the targets of the tasks that predict classes."""

from dataclasses import dataclass
from typing import Literal

import keras
import numpy as np

from scnn.algebra import Algebra
from scnn.models.blueprint import build_logits_head


@dataclass(frozen=True)
class LogitsTask:
    """Base class of the tasks whose outputs are the logits of `class_count` classes."""

    class_count: int
    output_type: Literal["logits"] = "logits"

    def count_outputs(self, algebra: Algebra, includes_head: bool) -> int:
        return self.class_count

    def encode_targets(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.int32)

    def build_head(self, algebra: Algebra, includes_head: bool, for_saving: bool) -> list[keras.Layer]:
        return [] if includes_head else build_logits_head(algebra)
