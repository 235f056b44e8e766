"""Comparison of algebras on one data set, at equal parameter counts and with tuned learning rates."""

from scnn.experiments.comparison.result import Comparison
from scnn.experiments.comparison.runner import compare_algebras

__all__ = ["Comparison", "compare_algebras"]
