"""Counts of magnitudes in fixed bins, so that they add up across leaves, steps and shards."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgrad.measure.batches import Batch, widen
from jaxgrad.measure.counts import WRAP, Counts, add_up
from jaxgrad.measure.devices import replicate
from jaxgrad.measure.kernel import magnitude_bits
from jaxgrad.measure.sweep import concatenate_rows

# Rounding to nearest gives zero up to the first magnitude, and overflows above the second.
FORMAT_RANGES = {
    "float16": (2.0**-25, float(np.nextafter(np.float32(65520), np.float32(0)))),
    "float8_e4m3fn": (2.0**-10, 464.0),
    "float8_e5m2": (2.0**-17, float(np.nextafter(np.float32(61440), np.float32(0)))),
}
_OVERFLOW_EDGES = np.array([high for _, high in FORMAT_RANGES.values()], np.float32)
_MERGED_OCTAVES = len(_OVERFLOW_EDGES)  # at the bottom, so that a bin's index fits a byte
_AT_ONCE = 8  # leaves
_ENTRIES_A_COPY, _MOST_COPIES = 2**12, 512

HISTOGRAM_EDGES: np.ndarray = np.sort(np.r_[0, 2.0 ** np.arange(-123, 129), _OVERFLOW_EDGES])
"""Bin `i` counts magnitudes in `(edges[i], edges[i + 1]]`: powers of two and overflow points."""
BINS = len(HISTOGRAM_EDGES) - 1


def histograms(batches: Sequence[Batch], divisor: jax.Array | None = None) -> Counts:
    """`[rows, BINS]` counts of the finite nonzero entries of each row, over `divisor`."""
    # XLA:CPU would find the bins of every leaf before it counts any, each in memory of its own.
    in_turn = jax.default_backend() == "cpu" and all(b.shards == 1 and not b.axes for b in batches)
    parts: list[Counts] = []
    counted: list[Counts] = []
    for batch in batches:
        for x in batch.arrays:
            after = counted[-_AT_ONCE] if in_turn and len(counted) >= _AT_ONCE else None
            counted.append(_count(x, divisor, batch.size, batch.shards, after))
        counts = concatenate_rows(counted[-len(batch.arrays) :])
        parts.append(lax.psum(counts, batch.axes) if batch.axes else counts)
    return concatenate_rows(parts)


@jax.jit(static_argnums=(2, 3))
def _count(
    x: jax.Array, divisor: jax.Array | None, size: int, shards: int, after: Counts | None
) -> Counts:
    # A bin that could wrap is counted in parts, one per index of the row's first axis.
    parts = x.shape[:2] if size >= WRAP and x.ndim > 2 else (len(x), 1)
    slots = _bin_of(widen(x), divisor)
    if after is not None:
        # Adds zero. A barrier would be gone before XLA chooses the order.
        slots += (after.rough[0, 0] < 0).astype(np.int32)
    copies = 1
    if jax.default_backend() != "cpu":
        # Threads that add to one bin must take turns, so neighbours get different copies of it.
        copies = int(np.clip(math.prod(x.shape[1:]) // _ENTRIES_A_COPY, 1, _MOST_COPIES))
        slots += (BINS + 1) * (lax.broadcasted_iota(np.int32, x.shape, x.ndim - 1) % copies)
    tables = math.prod(parts) * copies
    if tables > 1:
        starts = (BINS + 1) * copies * jnp.arange(math.prod(parts), dtype=np.int32)
        slots += starts.reshape((*parts, *[1] * x.ndim)[: x.ndim])
    elif shards == 1:
        # Byte indices save scratch memory, but XLA's partitioner cannot pad them.
        slots = slots.astype(np.uint8)
    # `.at[].add` would widen them again, and under `vmap` it would gather a sharded leaf.
    blank, ones = jnp.zeros(tables * (BINS + 1), np.uint32), jnp.ones_like(slots, np.uint32)
    axes = lax.ScatterDimensionNumbers((), (0,), (0,))
    tallies = lax.scatter_add(blank, slots[..., None], ones, axes, mode="promise_in_bounds")
    return add_up(replicate(tallies).reshape(len(x), -1, BINS + 1)[..., :BINS], (1,), size)


def _bin_of(x: jax.Array, divisor: jax.Array | None) -> jax.Array:
    counted = (magnitude_bits(x) > 0) & jnp.isfinite(x)
    magnitude = magnitude_bits((x if divisor is None else x / divisor.astype(x.dtype)).astype("f4"))
    octave = jnp.clip((magnitude - 1) >> 23, _MERGED_OCTAVES, 254) - _MERGED_OCTAVES
    for edge in _OVERFLOW_EDGES.view(np.int32).tolist():
        octave += (magnitude > edge).astype(np.int32)
    return jnp.where(counted, octave, BINS)
