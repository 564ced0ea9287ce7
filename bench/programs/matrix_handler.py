"""Multiplies two 1,000 by 1,000 matrices, one of which depends on the request."""

# mypy: disable-error-code="import-not-found, import-untyped"

import numpy as np

LEFT, RIGHT = np.random.default_rng(1).normal(size=(2, 1000, 1000))


def handler(request: bytes) -> str:
    return f"{((LEFT * float(request)) @ RIGHT).trace():.3f}"
