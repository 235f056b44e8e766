"""Element-wise multiplication and conjugation in an algebra."""

import numpy as np

from scnn import algebra as algebras
from scnn import backend
from scnn.algebra import Algebra, AlgebraLike
from scnn.backend import Tensor
from scnn.ops.formulas import Components, combine_linearly, evaluate
from scnn.ops.pointwise import mix_components


def _compute_product(a: Components, b: Components, algebra: Algebra) -> Components:
    products = [left * right for left in a for right in b]
    return [combine_linearly(products, column) for column in algebra.table.reshape(-1, algebra.parts).T]


def multiply(a: Tensor, b: Tensor, *, algebra: AlgebraLike) -> Tensor:
    """Compute the element-wise product `a * b`, in that order. Axes of size 1 and a single channel are broadcast."""
    algebra = algebras.get(algebra)
    return evaluate(_compute_product, (a, algebra.parts), (b, algebra.parts), algebra=algebra)


def get_conjugation_matrix(algebra: Algebra) -> np.ndarray:
    """Return `algebra.conjugation`, or raise `ValueError` if the algebra has none."""
    if algebra.conjugation is None:
        raise ValueError(
            "Expected an algebra with a conjugate, that is, one in which x -> trace(x) - x reverses products. "
            f"Received: algebra={algebra.name!r}, which has no conjugate"
        )
    return algebra.conjugation


def conjugate(x: Tensor, *, algebra: AlgebraLike) -> Tensor:
    """Conjugate each element. In the built-in algebras, that negates every component except the real one."""
    x, matrix = backend.convert_to_tensor(x), get_conjugation_matrix(algebras.get(algebra))
    is_diagonal = np.count_nonzero(matrix) <= len(matrix)
    if not is_diagonal:
        return mix_components(matrix, x)
    return x * backend.make_constant(np.resize(np.diag(matrix), x.shape[-1]), x)
