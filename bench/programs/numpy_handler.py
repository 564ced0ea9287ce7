"""A small NumPy handler: scores 100 numbers with a linear model of 80 classes."""

# mypy: disable-error-code="import-not-found, import-untyped"

import numpy as np

WEIGHTS = np.random.default_rng(1).normal(size=(80, 100))


def handler(request: bytes) -> str:
    features = np.array(request.split(), dtype=float)
    scores = WEIGHTS @ features
    odds = np.exp(scores - scores.max())
    return f"{odds.argmax()} {odds.max() / odds.sum():.4f}"
