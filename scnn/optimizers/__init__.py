"""Keras optimizers with complex learning rates, after Zhang and Mandic (2016)."""

from scnn.optimizers.adam import ComplexAdam
from scnn.optimizers.barzilai_borwein import BarzilaiBorwein
from scnn.optimizers.sgd import ComplexSGD

__all__ = ["BarzilaiBorwein", "ComplexAdam", "ComplexSGD"]
