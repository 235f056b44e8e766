"""Prediction, evaluation and export with a finished run."""

from scnn.inference.run import Run, load_run

__all__ = ["Run", "load_run"]
