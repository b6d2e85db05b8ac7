"""Text as a byte array: the one form that survives checkpoints, donation, `scan` and `vmap`."""

import json
from typing import Any

import numpy as np
from jax.typing import ArrayLike


def to_bytes(value: Any, length: int = 0) -> np.ndarray:
    """`value` as JSON, padded with spaces to at least `length` bytes."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return np.frombuffer(text.encode().ljust(length), np.uint8)


def from_bytes(array: ArrayLike) -> Any:
    """The inverse of `to_bytes`."""
    return json.loads(np.asarray(array, np.uint8).tobytes())
