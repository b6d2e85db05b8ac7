"""Counts that stay exact past 2^32 without 64-bit types on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

WRAP = 2**32


class Counts(NamedTuple):
    """A count as two parts that both add up: its low 32 bits, and a float near enough to tell
    how often those wrapped."""

    low: jax.Array  # uint32
    rough: jax.Array  # float32

    @staticmethod
    def of(counts: np.ndarray) -> Counts:
        """Splits counts that the host knows."""
        low, rough = (counts % WRAP).astype(np.uint32), counts.astype(np.float32)
        return Counts(jnp.asarray(low), jnp.asarray(rough))

    def exact(self) -> np.ndarray:
        """The counts as int64, on the host."""
        low = np.asarray(self.low).astype(np.int64)
        return low + WRAP * np.rint((np.asarray(self.rough) - low) / WRAP).astype(np.int64)


def add_up(tallies: jax.Array, axes: Sequence[int], largest: int) -> Counts:
    """Sums bools or small integers over `axes`, where no total can exceed `largest`."""
    low = tallies.sum(axes, dtype=np.uint32)
    return Counts(low, low.astype(np.float32) if largest < WRAP else tallies.sum(axes, np.float32))
