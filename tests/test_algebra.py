"""Clifford algebras satisfy their defining relations, and algebras survive serialization."""

import itertools
from functools import partial, reduce

import keras
import numpy as np
import pytest

from scnn import Algebra, layers
from scnn import algebra as algebras
from tests.backend import assert_close, to_numpy

SIGNATURES = [signature for signature in itertools.product(range(5), repeat=3) if sum(signature) <= 4]
PAULI_MATRICES = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


def multiply(algebra, left, right):
    return np.einsum("a,b,abc->c", left, right, algebra.table)


@pytest.mark.parametrize(("p", "q", "r"), SIGNATURES)
def test_clifford_algebra_satisfies_defining_relations(p, q, r):
    algebra = Algebra.from_signature(p, q, r)
    table, generator_count = algebra.table, p + q + r
    one, *generators = np.eye(2**generator_count)[: generator_count + 1]

    metric = np.diag([1] * p + [-1] * q + [0] * r)
    for (i, left), (j, right) in itertools.product(enumerate(generators), repeat=2):
        anticommutator = multiply(algebra, left, right) + multiply(algebra, right, left)
        np.testing.assert_array_equal(anticommutator, 2 * metric[i, j] * one)

    # The product is associative.
    np.testing.assert_array_equal(np.einsum("abx,xcd->abcd", table, table), np.einsum("bcx,axd->abcd", table, table))

    # The ordered products of the generators are the basis, in the documented order.
    blades = [
        reduce(partial(multiply, algebra), factors, one)
        for grade in range(generator_count + 1)
        for factors in itertools.combinations(generators, grade)
    ]
    np.testing.assert_array_equal(blades, np.eye(algebra.parts))


def test_named_algebras_are_clifford_algebras():
    one, i, j, k = np.eye(4)
    expected_tables = {
        ("real", "cl(0,0)"): [[[1]]],
        ("complex", "cl(0,1)"): [[[1, 0], [0, 1]], [[0, 1], [-1, 0]]],
        ("split", "cl(1,0)"): [[[1, 0], [0, 1]], [[0, 1], [1, 0]]],
        ("dual", "cl(0,0,1)"): [[[1, 0], [0, 1]], [[0, 1], [0, 0]]],
        ("quaternion", "cl(0,2)"): [[one, i, j, k], [i, -one, k, -j], [j, -k, -one, i], [k, j, -i, -one]],
    }
    for names, table in expected_tables.items():
        for name in names:
            assert algebras.get(name) == Algebra("expected", table)


def test_dense_layer_in_cl30_multiplies_like_pauli_matrices(rng, tmp_path):
    basis = np.array(
        [
            reduce(np.matmul, factors, np.eye(2))
            for grade in range(4)
            for factors in itertools.combinations(PAULI_MATRICES, grade)
        ]
    )
    layer = layers.Dense(1, algebra="cl(3,0)")
    keras.Sequential([keras.Input((8,)), layer]).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    x = rng.normal(size=(1, 8)).astype("float32")

    weight_matrix, input_matrix, output_matrix = (
        np.tensordot(to_numpy(value).ravel(), basis, 1) for value in (layer.kernel, x, model(x))
    )
    assert_close(output_matrix.view(float), (weight_matrix @ input_matrix).view(float))
    assert model.layers[0].get_config()["algebra"] == "cl(3,0)"


@pytest.mark.parametrize(
    ("identifier", "expected"), [("cl(1,3)", "cl(1,3)"), ("Cl(2, 0, 1)", "cl(2,0,1)"), ("cl(2,0,0)", "cl(2,0)")]
)
def test_clifford_algebra_is_serialized_by_name(identifier, expected):
    assert algebras.serialize(algebras.get(identifier)) == expected


@pytest.mark.parametrize("name", ["complex", "cl(0,1)", "cl(9,9)", "perplex"])
def test_custom_table_is_serialized_whatever_its_name(name):
    assert algebras.get(algebras.serialize(Algebra(name, algebras.SPLIT.table))) == algebras.SPLIT


@pytest.mark.parametrize("signature", [(5, 0), (2, 2, 1), (-1, 2), (1.0, 0), (True, 0), ("1", 0)])
def test_invalid_signature_raises(signature):
    with pytest.raises(ValueError, match="non-negative integers with a sum of at most 4"):
        Algebra.from_signature(*signature)


@pytest.mark.parametrize("identifier", ["cl(1)", "cl(-1,2)", "cl(1,1) ", "cl(1,0,0,0)", None])
def test_invalid_identifier_raises(identifier):
    with pytest.raises(ValueError, match=r"cl\(p,q\)"):
        algebras.get(identifier)
