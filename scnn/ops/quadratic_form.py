"""The quadratic form `z * conj(z)` of an algebra."""

import numpy as np

from scnn import algebra as algebras
from scnn.algebra import Algebra, AlgebraLike
from scnn.backend import Tensor
from scnn.ops.arithmetic import get_conjugation_matrix
from scnn.ops.formulas import Components, combine_linearly, sum_terms
from scnn.ops.pointwise import each


def _compute_quadratic_form(z: Components, algebra: Algebra) -> Components:
    gram_matrix = algebra.table[..., 0] @ get_conjugation_matrix(algebra).T
    eigenvalues, eigenvectors = np.linalg.eigh((gram_matrix + gram_matrix.T) / 2)
    coefficients = (eigenvectors * np.sqrt(np.abs(eigenvalues))).T
    positive = [combine_linearly(z, row) for row in coefficients[eigenvalues > 0]]
    negative = [combine_linearly(z, row) for row in coefficients[eigenvalues < 0]]
    # Compute a^2 - b^2 as (a + b)(a - b): the squares cancel catastrophically where |a| is close to |b|.
    terms = [(a + b) * (a - b) for a, b in zip(positive, negative, strict=False)]
    terms += [a * a for a in positive[len(negative) :]]
    terms += [-b * b for b in negative[len(positive) :]]
    return [sum_terms(terms)]


def compute_quadratic_form(x: Tensor, *, algebra: AlgebraLike) -> Tensor:
    """Return the real value `z * conj(z)` of each channel: `(..., channels * components)` to `(..., channels)`."""
    algebra = algebras.get(algebra)
    return each(_compute_quadratic_form, (x, algebra.parts), algebra=algebra)
