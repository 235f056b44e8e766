"""Every strategy of the dense product against the float64 oracle, and the selection of one."""

from functools import partial

import pytest

import scnn
from scnn import ops
from scnn.ops import linear, products
from tests import oracle
from tests.checks import ALGEBRAS, check_values_and_gradients, generate_random_arrays


@pytest.mark.parametrize("strategy", [*linear.STRATEGIES, "literal"])
@pytest.mark.parametrize("algebra", ALGEBRAS)
def test_dense(algebra, strategy, rng):
    parts = oracle.PARTS[algebra]
    arrays = generate_random_arrays(rng, (2, 3, 5 * parts), (5, 7, parts), (7, parts))
    function = ops.literal.dense if strategy == "literal" else partial(ops.dense, strategy=strategy)
    if strategy == "literal" or linear.STRATEGIES[strategy].is_applicable(
        linear.MatmulSpec(6, 5, 7, scnn.algebra.get(algebra))
    ):
        check_values_and_gradients(
            partial(function, algebra=algebra), partial(oracle.dense, algebra=algebra), arrays, rng
        )
    else:
        with pytest.raises(ValueError, match="strategy"):
            function(*arrays, algebra=algebra)


@pytest.mark.parametrize(
    ("sizes", "expected"), [((1, 400, 120), "rows"), ((200, 84, 10), "block"), ((1024, 512, 512), "factored")]
)
def test_strategy_selection_on_typical_shapes(sizes, expected):
    assert (
        products.select_strategy(linear.STRATEGIES, linear.MatmulSpec(*sizes, scnn.algebra.SPLIT), True, None)
        == expected
    )
