"""Algebras, defined by their multiplication tables. No other module depends on the sign of `i * i`."""

from __future__ import annotations

import contextlib
import itertools
import math
import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_MAX_GENERATOR_COUNT = 4
_SIGNATURE_PATTERN = re.compile(r"cl\( *(\d+) *, *(\d+) *(?:, *(\d+) *)?\)", re.IGNORECASE)


class Factorization(NamedTuple):
    """A product computed with few real multiplications: `w * x == ((w @ forms) * (x @ forms)) @ merge`."""

    forms: np.ndarray
    merge: np.ndarray


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Algebra:
    """A real algebra with basis elements `e0 = 1, e1, ...`.

    Layers multiply `weight * input`, in that order. Two algebras are equal if their tables are.

    Args:
        name: The name shown in messages and saved in configs.
        table: Array of shape `(parts, parts, parts)`. `table[a][b]` holds the components of the product `ea * eb`.

    >>> Algebra("perplex", [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]) == get("split")
    True
    """

    name: str
    table: np.ndarray

    def __init__(self, name: str, table: ArrayLike) -> None:
        entries = np.array(table)
        if entries.dtype.kind not in "iuf" or entries.ndim != 3 or len(set(entries.shape)) != 1 or not entries.size:
            raise ValueError(
                "Expected `table` to be a real multiplication table of shape (parts, parts, parts). "
                f"Received: shape {entries.shape}, dtype {entries.dtype}"
            )
        if not np.isfinite(entries).all():
            raise ValueError(f"Expected `table` to be finite. Received: table={entries.tolist()}")
        identity = np.eye(len(entries))
        if not (np.array_equal(entries[0], identity) and np.array_equal(entries[:, 0], identity)):
            raise ValueError(
                "Expected the first unit to be 1: `table[0]` and `table[:, 0]` must be identity matrices. "
                f"Received: table[0]={entries[0].tolist()}, table[:, 0]={entries[:, 0].tolist()}"
            )
        entries = entries.astype(float) + 0.0  # Turns -0.0 into 0.0, so that equal tables have equal hashes.
        entries.flags.writeable = False
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "table", entries)

    @classmethod
    def from_signature(cls, p: int, q: int, r: int = 0) -> Algebra:
        """Create the Clifford algebra Cl(p, q, r), which has `2 ** (p + q + r)` components, at most 16.

        The generators anticommute. Components are ordered by grade, then by generator: `1, e1, e2, e3, e12, e13,
        e23, e123` for three generators.

        Args:
            p: The number of generators whose square is 1. They come first.
            q: The number of generators whose square is -1.
            r: The number of generators whose square is 0. They come last.

        >>> Algebra.from_signature(1, 3)
        <Algebra 'cl(1,3)', 16 parts>
        >>> Algebra.from_signature(0, 2) == get("quaternion")
        True
        """
        are_valid_counts = all(
            isinstance(count, numbers.Integral) and not isinstance(count, bool) and count >= 0 for count in (p, q, r)
        )
        if not are_valid_counts or p + q + r > _MAX_GENERATOR_COUNT:
            raise ValueError(
                f"Expected `p`, `q` and `r` to be non-negative integers with a sum of at most {_MAX_GENERATOR_COUNT} "
                f"({2**_MAX_GENERATOR_COUNT} components). Received: p={p!r}, q={q!r}, r={r!r}"
            )
        name = f"cl({p},{q},{r})" if r else f"cl({p},{q})"
        return cls(name, _create_clifford_table([1] * p + [-1] * q + [0] * r))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Algebra) and np.array_equal(self.table, other.table)

    def __hash__(self) -> int:
        return hash(self.table.tobytes())

    def __repr__(self) -> str:
        return f"<Algebra {self.name!r}, {self.parts} parts>"

    @property
    def parts(self) -> int:
        """The number of real components of an element."""
        return len(self.table)

    @property
    def gain(self) -> float:
        """The mean variance of a product's components, if the factors' are independent and have variance 1."""
        return float(np.square(self.table).sum()) / self.parts

    @cached_property
    def conjugation(self) -> np.ndarray | None:
        """The matrix of a conjugate, for which `conj(x * y) == conj(y) * conj(x)`, or None if none is known.

        In the built-in algebras it is `trace(x) - x`, which negates every component but the first. In any Clifford
        algebra it is the Clifford conjugate, which negates the components of grades 1 and 2.
        """
        traces = 2 * np.einsum("abb->a", self.table) / self.parts
        candidates = [np.outer(traces, np.eye(self.parts)[0]) - np.eye(self.parts)]
        if self.parts in (8, 16):
            grades = sorted(index.bit_count() for index in range(self.parts))
            candidates.append(np.diag([-1.0 if grade in (1, 2) else 1.0 for grade in grades]))
        for matrix in candidates:
            if np.allclose(self.table @ matrix, np.einsum("bx,ay,xyc->abc", matrix, matrix, self.table)):
                return matrix
        return None

    @cached_property
    def characters(self) -> np.ndarray | None:
        """A matrix whose rows are homomorphisms `x -> x @ row` to the real or complex numbers that determine `x`.

        The split-complex algebra has two real ones, `re + im` and `re - im`, and the complex algebra has one complex
        one. None if the algebra has more than two components or, like the dual numbers, too few homomorphisms.
        """
        if self.parts != 2:
            return np.ones((1, 1)) if self.parts == 1 else None
        constant, linear = self.table[1, 1]
        discriminant = linear**2 / 4 + constant
        if not 1 / 16 <= abs(discriminant) <= 16:  # Outside this range, the change of basis is ill-conditioned.
            return None
        root = np.emath.sqrt(discriminant)
        signs = (1, -1) if discriminant > 0 else (1,)
        return np.array([[1, linear / 2 + sign * root] for sign in signs])

    @cached_property
    def factorization(self) -> Factorization | None:
        """The product as two real multiplications if `characters` is real, and otherwise as Gauss's three.

        None unless the algebra has two components.
        """
        if self.parts != 2:
            return None
        if self.characters is not None and np.isrealobj(self.characters):
            return Factorization(self.characters.T, np.linalg.inv(self.characters.T))
        merge = np.array([[1, -1], self.table[1, 1] - [0, 1], [0, 1]])
        return Factorization(np.array([[1.0, 0, 1], [0, 1, 1]]), merge)


def _create_clifford_table(squares: Sequence[int]) -> np.ndarray:
    """Return the multiplication table of anticommuting generators with these squares."""
    generators = range(len(squares))
    # A blade is a product of distinct generators in ascending order, represented by their indices.
    blades = [blade for grade in range(len(squares) + 1) for blade in itertools.combinations(generators, grade)]
    table = np.zeros((len(blades),) * 3)
    for (left_index, left), (right_index, right) in itertools.product(enumerate(blades), repeat=2):
        swap_count = sum(i > j for i in left for j in right)
        coefficient = (-1) ** swap_count * math.prod(squares[i] for i in left if i in right)
        product = tuple(sorted(set(left) ^ set(right)))
        table[left_index, right_index, blades.index(product)] = coefficient
    return table


REAL = Algebra("real", _create_clifford_table([]))
COMPLEX = Algebra("complex", _create_clifford_table([-1]))
SPLIT = Algebra("split", _create_clifford_table([1]))
DUAL = Algebra("dual", _create_clifford_table([0]))
QUATERNION = Algebra("quaternion", _create_clifford_table([-1, -1]))
NAMED = {algebra.name: algebra for algebra in (REAL, COMPLEX, SPLIT, DUAL, QUATERNION)}

type AlgebraLike = str | Algebra | dict[str, Any]


def get(algebra: AlgebraLike) -> Algebra:
    """Return the `Algebra` for an `algebra` argument.

    Args:
        algebra: A key of `NAMED`, a Clifford signature `"cl(p,q)"` or `"cl(p,q,r)"`, an `Algebra`, or the result of
            `serialize`.
    """
    if isinstance(algebra, Algebra):
        return algebra
    if isinstance(algebra, dict):
        return Algebra(**algebra)
    if isinstance(algebra, str):
        if algebra in NAMED:
            return NAMED[algebra]
        if match := _SIGNATURE_PATTERN.fullmatch(algebra):
            return Algebra.from_signature(*map(int, match.groups(default="0")))
    raise ValueError(
        f"Expected `algebra` to be one of {list(NAMED)}, 'cl(p,q)', 'cl(p,q,r)' or a scnn.Algebra. "
        f"Received: algebra={algebra!r}"
    )


def serialize(algebra: Algebra) -> str | dict[str, Any]:
    """Return the algebra's name if `get` restores it from that, and otherwise its name and table."""
    with contextlib.suppress(ValueError):
        if get(algebra.name) == algebra:
            return algebra.name
    return {"name": algebra.name, "table": algebra.table.tolist()}
