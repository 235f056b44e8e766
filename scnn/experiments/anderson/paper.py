"""The published results of Anderson (2017), and the data and penalty of each column."""

from typing import NamedTuple

from scnn.training.recipes import PAPER_L2

type Cell = tuple[str, str, str]
"""A cell of Table 2: an algebra, an architecture and a key of `COLUMNS`."""

ALGEBRAS = ("real", "complex", "split")


class Column(NamedTuple):
    title: str
    dataset: str
    l2: float


COLUMNS = {
    "mnist": Column("MNIST", "mnist", 0.0),
    "cifar10": Column("CIFAR-10", "cifar10", 0.0),
    "cifar10-l2": Column("CIFAR-10 + L2", "cifar10", PAPER_L2),
}

_TABLE_2 = {
    ("real", "baseline"): (1.1, 38.3, 39.0),
    ("complex", "baseline"): (1.1, 40.6, 41.4),
    ("split", "baseline"): (1.1, 38.7, 43.3),
    ("real", "wide"): (0.9, 35.1, 35.9),
    ("complex", "wide"): (1.0, 38.7, 43.6),
    ("split", "wide"): (0.7, 38.9, 41.2),
    ("real", "deep"): (0.7, 42.2, 37.9),
    ("complex", "deep"): (1.3, 40.5, 36.3),
    ("split", "deep"): (1.0, 38.9, 42.6),
}
TEST_ERRORS: dict[Cell, float] = {
    (*network, column): error for network, row in _TABLE_2.items() for column, error in zip(COLUMNS, row, strict=True)
}
"""The paper's Table 2, in percent, by algebra, architecture and column."""
