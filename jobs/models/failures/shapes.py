"""Data that these models share."""

import numpy as np
from numpy.typing import NDArray

Arrays = tuple[NDArray[np.float32], NDArray[np.float32]]


def cifar_shaped(rows: int = 64) -> Arrays:
    """Noise shaped like CIFAR-10, with a brightness that depends on the class."""
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=rows)
    images = rng.standard_normal((rows, 3, 32, 32)) + (labels[:, None, None, None] - 4.5) / 5
    return images.astype("float32"), labels.astype("float32")


def digits() -> Arrays:
    """scikit-learn's handwritten digits, as 64 pixel counts from 0 to 16."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    return pixels.astype("float32"), labels.astype("float32")
