"""Gradient descent with an adaptive complex step size, from the secant condition."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.optimizers.base import ComplexOptimizer, multiply_pairs
from scnn.utils.arguments import register, validate_choice, validate_positive_int

RULES = ("short", "long", "real")

# With `period > 1`, a new step size is clipped to within this factor of the peak learning rate ...
_MAX_STEP_RATIO = 4.0
# ... and enters the moving average of step sizes with this weight.
_NEW_STEP_WEIGHT = 0.25

# A complex step size is a tensor of shape (2,) that holds its real and imaginary part.


def _compute_modulus(step: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(step)))


@register
class BarzilaiBorwein(ComplexOptimizer, backend.JointUpdateOptimizer):
    """Gradient descent with Zhang and Mandic's adaptive complex step size: `w -= step * (dE/dRe + i dE/dIm)`.

    All weights share one step size. It is computed from `s`, the latest change in the weights, and `y`, the latest
    change in their gradient.

    Args:
        learning_rate: The initial step size. If a schedule or a callback reduces it from its peak value, the adapted
            step size is reduced in proportion.
        rule: `"short"` for `y^H s / y^H y` (equation 30), `"long"` for `s^H s / s^H y` (equation 28), or `"real"` for
            the real part of the short step (equation 34).
        guard: Whether to replace a step size whose real part is not positive by its modulus, and one that is zero or
            not finite by the previous one. With False, the loss can increase or become NaN, as in the paper.
        period: If greater than 1, `s` and `y` are differences between the means over two consecutive periods of this
            many iterations. The resulting step size is clipped to within a factor of 4 of `learning_rate`, and enters
            a moving average with weight 0.25.
        **kwargs: `angle`, which rotates the learning rate, in radians; `allow_ascent`, which accepts a learning rate
            whose real part is not positive; and the arguments of `keras.optimizers.Optimizer`.

    With mini-batches, set `period`, because the gradients of two batches differ mostly by noise:

    >>> optimizer = BarzilaiBorwein(learning_rate=0.05, period=25)

    With full batches, the default updates the step size at every iteration, as in the paper:

    >>> optimizer = BarzilaiBorwein(learning_rate=0.01)
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        *,
        rule: Literal["short", "long", "real"] = "short",
        guard: bool = True,
        period: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.rule = validate_choice(rule, RULES, "rule")
        self.guard = guard
        self.period = validate_positive_int(period, "period")

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        slot_names = ["last_weight", "last_gradient"]
        if self.period > 1:
            slot_names += ["weight_sum", "gradient_sum"]
        self._slots = [
            [self.add_variable_from_reference(variable, name) for name in slot_names] for variable in variables
        ]
        dtype = keras.backend.result_type("float32", *(variable.dtype for variable in variables))
        self._step = self.add_variable((2,), dtype=dtype, name="step")
        self._peak_learning_rate = self.add_variable((), dtype=dtype, name="peak_learning_rate")

    @property
    def step_size(self) -> complex:
        """The latest step size, before a schedule scales it."""
        return complex(*self._step.numpy())

    def _compute_secant_step(
        self, differences: Sequence[tuple[Tensor, Tensor]], two_component_flags: Sequence[bool], previous_step: Tensor
    ) -> Tensor:
        """Return the step size that `rule` and `guard` give for the differences `(s, y)` of each weight."""
        dtype = self._step.dtype

        def sum_elements(tensors: Sequence[Tensor]) -> Tensor:
            return sum((ops.cast(ops.sum(tensor), dtype) for tensor in tensors), ops.zeros((), dtype))

        real_terms = [y * s for s, y in differences]
        imag_terms = [
            multiply_pairs(y, 0, 1) * s
            for (s, y), has_two_components in zip(differences, two_component_flags, strict=True)
            if has_two_components and self.rule != "real"
        ]
        inner_product = ops.stack([sum_elements(real_terms), sum_elements(imag_terms)])  # y^H s
        if self.rule == "long":
            # s^H s / s^H y = q / |q|^2, where q = y^H s / s^H s.
            quotient = inner_product / sum_elements([s * s for s, _ in differences])
            step = quotient / ops.sum(ops.square(quotient))
        else:
            step = inner_product / sum_elements([y * y for _, y in differences])
        if not self.guard:
            return step
        modulus = _compute_modulus(step)
        step = ops.where(step[0] > 0, step, modulus * backend.make_constant(np.array([1, 0]), step))
        return ops.where(ops.logical_and(ops.isfinite(modulus), modulus > 0), step, previous_step)

    def _compute_period_update(
        self, states: list[list[Tensor]], two_component_flags: Sequence[bool], step: Tensor, peak_learning_rate: Tensor
    ) -> tuple[Tensor, list[list[Tensor]]]:
        """Return the step size and the slot values with which the next period starts.

        `states` holds `[last_weight, last_gradient, weight, gradient]` for each weight. Each is a sum over a period.
        """
        differences, slot_values = [], []
        for last_weight, last_gradient, weight, gradient in states:
            differences.append((weight - last_weight, gradient - last_gradient))
            cleared_sums = [ops.zeros_like(weight), ops.zeros_like(gradient)] if self.period > 1 else []
            slot_values.append([weight, gradient, *cleared_sums])

        new_step = self._compute_secant_step(differences, two_component_flags, step)
        if self.period > 1:
            modulus = _compute_modulus(new_step)
            limits = peak_learning_rate / _MAX_STEP_RATIO, peak_learning_rate * _MAX_STEP_RATIO
            clipped_step = new_step / modulus * ops.clip(modulus, *limits)
            new_step = step + _NEW_STEP_WEIGHT * (clipped_step - step)
        has_previous_period = self.iterations >= self.period
        return ops.where(has_previous_period, new_step, step), slot_values

    def update_all(
        self, gradients: Sequence[Tensor], variables: Sequence[keras.Variable], learning_rate: Tensor
    ) -> None:
        gradients = [
            ops.cast(gradient, variable.dtype)
            for gradient, variable in zip(backend.sum_over_replicas(gradients), variables, strict=True)
        ]
        slots = [self._slots[backend.get_variable_index(self, variable)] for variable in variables]
        two_component_flags = [self._has_two_components(variable) for variable in variables]
        learning_rate = ops.cast(learning_rate, self._step.dtype)
        peak_learning_rate = ops.maximum(backend.convert_to_tensor(self._peak_learning_rate), learning_rate)

        # Until two periods have ended, the step size is the complex learning rate.
        direction = backend.make_constant(np.array([math.cos(self.angle), math.sin(self.angle)]), peak_learning_rate)
        is_initial = self.iterations < 2 * self.period - 1
        step = ops.where(is_initial, peak_learning_rate * direction, backend.convert_to_tensor(self._step))

        states = []
        for variable, gradient, variable_slots in zip(variables, gradients, slots, strict=True):
            last_weight, last_gradient, *sums = map(backend.convert_to_tensor, variable_slots)
            weight = backend.convert_to_tensor(variable)
            if self.period > 1:
                weight_sum, gradient_sum = sums
                weight, gradient = weight_sum + weight, gradient_sum + gradient
            states.append([last_weight, last_gradient, weight, gradient])

        def compute_period_update() -> tuple[Tensor, list[list[Tensor]]]:
            return self._compute_period_update(states, two_component_flags, step, peak_learning_rate)

        if self.period == 1:
            new_step, slot_values = compute_period_update()
        else:
            is_period_end = ops.equal((self.iterations + 1) % self.period, 0)
            new_step, slot_values = ops.cond(is_period_end, compute_period_update, lambda: (step, states))
        for slot, value in zip(keras.tree.flatten(slots), keras.tree.flatten(slot_values), strict=True):
            slot.assign(value)
        self._step.assign(new_step)
        self._peak_learning_rate.assign(peak_learning_rate)

        self.decay(variables)
        scheduled_step = new_step * ops.divide_no_nan(learning_rate, peak_learning_rate)
        for variable, gradient, has_two_components in zip(variables, gradients, two_component_flags, strict=True):
            real, imag = ops.unstack(ops.cast(scheduled_step, variable.dtype))
            update = gradient * real
            if has_two_components:
                update = update + multiply_pairs(gradient, 0, 1) * imag
            variable.assign(backend.convert_to_tensor(variable) - update)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rule": self.rule, "guard": self.guard, "period": self.period}
