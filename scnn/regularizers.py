"""Regularizers that penalize moduli."""

from typing import Any

import keras

from scnn import algebra as algebras
from scnn.algebra import Algebra, AlgebraLike
from scnn.backend import Tensor
from scnn.ops import modulus
from scnn.ops.layout import is_complex, pack
from scnn.utils.arguments import register


class _ModulusRegularizer(keras.regularizers.Regularizer):
    """Applies a real regularizer to the moduli of a weight, or of a packed or complex tensor."""

    def __init__(self, regularizer: Any, algebra: AlgebraLike) -> None:
        self.regularizer = keras.regularizers.get(regularizer)
        self.algebra = algebras.get(algebra)

    def __call__(self, x: Tensor) -> Tensor:
        return self.regularizer(modulus(pack(x) if is_complex(x) else x, algebra=self.algebra))

    def get_config(self) -> dict[str, Any]:
        return {
            "regularizer": keras.regularizers.serialize(self.regularizer),
            "algebra": algebras.serialize(self.algebra),
        }


@register
class L1(_ModulusRegularizer):
    """Computes `l1 * sum(|x|)` over the moduli of a weight of shape `(..., parts)`, or of a packed tensor.

    Args:
        l1: The regularization factor.
        algebra: The algebra of `x`.

    >>> round(float(L1(0.1, algebra="complex")(np.float32([[3, 4]]))), 5)
    0.5
    """

    def __init__(self, l1: float = 0.01, *, algebra: AlgebraLike) -> None:
        super().__init__(keras.regularizers.L1(l1), algebra)
        self.l1 = float(l1)

    def get_config(self) -> dict[str, Any]:
        return {"l1": self.l1, "algebra": algebras.serialize(self.algebra)}


def adapt_to_algebra(regularizer: Any, algebra: Algebra) -> Any:
    """Adapt Keras's `L1` and `L1L2` to sum moduli.

    Other regularizers are returned unchanged, and receive the stored components. For `L2` the result is the same.
    """
    if isinstance(regularizer, keras.regularizers.OrthogonalRegularizer):
        raise ValueError(
            "Expected a regularizer that supports weights with a component axis. "
            "Received: an orthogonal regularizer, which requires a real matrix"
        )
    if isinstance(regularizer, keras.regularizers.L1 | keras.regularizers.L1L2) and algebra.parts > 1:
        return _ModulusRegularizer(regularizer, algebra)
    return regularizer
