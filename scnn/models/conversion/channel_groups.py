"""The constraints under which the hidden layers of a model can be resized.

Each layer that chooses a channel count has a key. Keys whose counts depend on each other, as across a residual
connection, form a group, and all counts of a group are multiplied by one ratio. That preserves every equation between
sums of them. A group that reaches an input, an output or a layer with a fixed size has a fixed ratio.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from fractions import Fraction

from scnn.errors import ConfigError
from scnn.models.blueprint import apply_slack, scale_size

type Keys = frozenset[Hashable]
type Ratios = Mapping[Hashable, Fraction]


class ChannelGroups:
    """Records constraints while a model is converted at its original sizes, and then computes the ratios."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, Keys] = {}
        self._sizes: dict[Hashable, int] = {}
        self._fixed: dict[Hashable, str] = {}

    def merge(self, keys: Iterable[Hashable]) -> Keys:
        """Give `keys` one ratio, and return them."""
        keys = frozenset(keys)
        group = keys.union(*(self._groups.get(key, ()) for key in keys))
        self._groups |= dict.fromkeys(group, group)
        return keys

    def require_integer(self, keys: Iterable[Hashable], size: int) -> Keys:
        """Give `keys` one ratio, whose product with `size` is an integer."""
        keys = self.merge(keys)
        self._sizes |= {key: math.gcd(size, self._sizes.get(key, 0)) for key in keys}
        return keys

    def fix(self, keys: Iterable[Hashable], description: str) -> Keys:
        """Keep the ratio of `keys` at 1. `description` names the layer that needs it."""
        keys = self.merge(keys)
        self._fixed |= dict.fromkeys(keys, description)
        return keys

    def compute_ratios(self, width: float, slack: float, boundaries: Mapping[str, Fraction]) -> Ratios:
        """Return the ratio of each key.

        Args:
            width: the ratio of the free groups, before rounding.
            slack: if positive, it enlarges the groups that can grow in the smallest steps. If negative, its magnitude
                enlarges all other free groups.
            boundaries: the ratios of the keys `"input"` and `"output"`.
        """
        groups = list(dict.fromkeys(self._groups.values()))
        step_counts = {group: math.gcd(*(self._sizes.get(key, 0) for key in group)) for group in groups}
        ratios = {group: self._find_fixed_ratio(group, step_counts[group], boundaries) for group in groups}
        free_groups = [group for group in groups if ratios[group] is None]
        max_step_count = max((step_counts[group] for group in free_groups), default=0)
        for index, group in enumerate(free_groups):
            step_count = scale_size(step_counts[group], width)
            if (step_counts[group] == max_step_count) == (slack > 0):
                step_count = apply_slack(step_count, abs(slack), f"group{index}")
            ratios[group] = Fraction(step_count, step_counts[group])
        return {key: ratios[group] or Fraction(1) for key, group in self._groups.items()}

    def _find_fixed_ratio(self, group: Keys, step_count: int, boundaries: Mapping[str, Fraction]) -> Fraction | None:
        required = {f"the {key}": ratio for key, ratio in boundaries.items() if key in group}
        required |= {description: Fraction(1) for key, description in self._fixed.items() if key in group}
        ratios = set(required.values())
        if len(ratios) > 1 or any((ratio * step_count).denominator > 1 for ratio in ratios):
            factors = ", ".join(f"{ratio} for {description}" for description, ratio in required.items())
            raise ConfigError(
                "Expected a model whose channel counts can be adapted to complex data. Received: connected layers "
                f"with a multiple of {step_count or 1} channels, which would have to be multiplied by {factors}"
            )
        return ratios.pop() if ratios else None
