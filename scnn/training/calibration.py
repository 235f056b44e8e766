"""Temperature scaling, which makes a classifier's probabilities match its accuracy on validation data."""

import math

import numpy as np
from scipy import optimize, special

_LOG_TEMPERATURE_BOUNDS = math.log(1e-2), math.log(1e2)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the T that minimizes the cross-entropy of `softmax(logits / T)`.

    Without validation errors, the optimum for one-hot targets is T = 0. So n examples give the true class a target of
    (n + 1) / (n + 2), as in Platt scaling, and the rest goes to the highest-scoring other class.
    """
    logits, rows = logits.astype(float), np.arange(len(labels))
    other_logits = logits.copy()
    other_logits[rows, labels] = -np.inf
    error_probability = 1 / (len(labels) + 2)
    target_logits = (1 - error_probability) * logits[rows, labels] + error_probability * other_logits.max(axis=1)

    def compute_cross_entropy(log_temperature: float) -> float:
        temperature = math.exp(log_temperature)
        return float(np.mean(special.logsumexp(logits / temperature, axis=1) - target_logits / temperature))

    result = optimize.minimize_scalar(compute_cross_entropy, bounds=_LOG_TEMPERATURE_BOUNDS, method="bounded")
    return float(f"{math.exp(result.x):.4g}")
