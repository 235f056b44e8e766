"""Finding the width at which a model has a given number of parameters."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import keras

from scnn.models.blueprint import Blueprint, Family

TOLERANCE = 0.05
"""The fraction by which a model may miss its parameter budget."""
_WIDTHS = [2 ** (step / 32) for step in range(-256, 256)]
_SLACKS = [step / 32 for step in range(128)]
_EXTRAPOLATION_STEPS = 6
_EXTRAPOLATION_TOLERANCE = 0.01


def count_trainable_parameters(model: keras.Model) -> int:
    """Return the number of trainable real scalars."""
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def call_without_initializing[T](function: Callable[[], T]) -> T:
    """Call `function`, leaving the weights that it creates unallocated."""

    def call_in_scope() -> T:
        with keras.StatelessScope(initialize_variables=False):
            return function()

    # Keras lists uninitialized weights per thread, and would initialize them later on the thread that created them.
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(call_in_scope).result()


def find_width(
    count_parameters: Callable[[float, float], int], parameters: int, description: str, is_user_model: bool = False
) -> tuple[float, float]:
    """Return the `(width, slack)` for which `count_parameters(width, slack)` is nearest to `parameters`.

    It bisects for the largest width within the budget and then raises the slack, unless the next width is nearer.
    With `is_user_model`, it first assumes that the count is quadratic in the width, which sizes a large model in a
    few calls. It then also tries a negative slack, which enlarges another set of layers in a converted model.
    """
    count = cache(count_parameters)
    if is_user_model:
        width = 1.0
        for _ in range(_EXTRAPOLATION_STEPS):
            if abs(count(width, 0.0) - parameters) <= _EXTRAPOLATION_TOLERANCE * parameters:
                return width, 0.0
            width = min(width * math.sqrt(parameters / max(count(width, 0.0), 1)), _WIDTHS[-1])

    def find_neighbors(grid: Sequence[float], key: Callable[[float], int]) -> Sequence[float]:
        index = bisect_left(grid, parameters, key=key)
        return grid[max(index - 1, 0) : index + 1]

    narrower, *wider = find_neighbors(_WIDTHS, lambda width: count(width, 0.0))
    candidates = [(width, 0.0) for width in wider]
    candidates += [(narrower, slack) for slack in find_neighbors(_SLACKS, lambda slack: count(narrower, slack))]
    if is_user_model:
        candidates += [(narrower, -slack) for slack in find_neighbors(_SLACKS, lambda slack: count(narrower, -slack))]
    nearest = min(candidates, key=lambda candidate: abs(count(*candidate) - parameters))
    if abs(count(*nearest) - parameters) > TOLERANCE * parameters:
        raise ValueError(
            f"Expected `parameters` within {TOLERANCE:.0%} of a size that the {description} can have. "
            f"The nearest has {count(*nearest):,} real parameters. Received: parameters={parameters}"
        )
    return nearest


def fit_parameter_budget(family: Family, blueprint: Blueprint, parameters: int) -> Blueprint:
    """Return `blueprint` with the width and slack at which `family` has `parameters` trainable real scalars."""

    def count_parameters(width: float, slack: float) -> int:
        resized = replace(blueprint, width=width, slack=slack)
        try:
            return call_without_initializing(lambda: count_trainable_parameters(family.build(resized, [])))
        except ValueError:
            if family.includes_head and width < 1:  # A user's builder function may round a layer's size to zero.
                return 0
            raise

    description = f"{blueprint.algebra.name} {family.name}"
    width, slack = find_width(count_parameters, parameters, description, is_user_model=family.includes_head)
    return replace(blueprint, width=width, slack=slack)
