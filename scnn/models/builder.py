"""The argument validation and sizing that all public model builders share."""

from collections.abc import Sequence
from typing import Any

import keras

from scnn import algebra as algebras
from scnn.activations import ActivationLike
from scnn.algebra import AlgebraLike
from scnn.models.blueprint import Blueprint, Family, build_logits_head
from scnn.models.sizing import fit_parameter_budget
from scnn.utils.arguments import validate_positive_int

_SHAPE_NAMES = ("(features,)", "(length, channels)", "(height, width, channels)")


def build_family_model(
    family: Family,
    algebra: AlgebraLike,
    input_shape: Sequence[int | None],
    outputs: int,
    real_input: bool,
    activation: ActivationLike,
    width: int | None,
    parameters: int | None,
    standardize: tuple[float, float] | None = None,
    **blueprint_kwargs: Any,
) -> keras.Model:
    """Build `family` from a public builder's arguments. A family without `per_position` returns logits."""
    algebra = algebras.get(algebra)
    if len(input_shape) - 1 not in family.ranks:
        expected = " or ".join(_SHAPE_NAMES[rank] for rank in family.ranks)
        raise ValueError(f"Expected `input_shape` to be {expected}. Received: input_shape={input_shape!r}")
    if width is not None and parameters is not None:
        raise ValueError(f"Expected `width` or `parameters`, not both. Received: {width=}, {parameters=}")
    if isinstance(activation, keras.Layer):
        raise ValueError(
            "Expected an `activation` that all hidden layers can share, not a Keras layer. "
            f"Received: activation={activation!r}"
        )
    spatial_shape = [None if size is None else validate_positive_int(size, "input_shape") for size in input_shape[:-1]]
    blueprint = Blueprint(
        algebra,
        input_shape=(*spatial_shape, validate_positive_int(input_shape[-1], "input_shape")),
        outputs=validate_positive_int(outputs, "outputs" if family.per_position else "classes"),
        real_input=real_input,
        activation=family.activation if activation is None else activation,
        width=1.0 if width is None else validate_positive_int(width, "width") / family.channels,
        per_position=family.per_position,
        **blueprint_kwargs,
    )
    if parameters is not None:
        blueprint = fit_parameter_budget(family, blueprint, validate_positive_int(parameters, "parameters"))
    head = [] if family.per_position else build_logits_head(algebra)
    return family.build(blueprint, head, standardize=standardize, packing=algebra.parts == 2 and not real_input)
