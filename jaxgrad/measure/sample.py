"""A few fixed coordinates and units of each row, which stand in for it at almost no cost."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgrad.measure.batches import (
    Batch,
    Gathered,
    sharing_a_kernel,
    widen,
    working_dtype,
)
from jaxgrad.measure.devices import AxisName, replicate
from jaxgrad.model.layout import Layout

SAMPLE_SIZE = 64
_SIGN_WEIGHT = 1 / 8  # tells a unit from its opposite
_CHEAP_TO_COPY = 2**18  # entries
_GOLDEN = (5**0.5 - 1) / 2


@jax.jit(static_argnums=(1, 2))
def sample_coordinates(
    trees: Sequence[Sequence[jax.Array]], layout: Layout, axis_name: AxisName = None
) -> jax.Array:
    """`[trees, rows, SAMPLE_SIZE]`: the `coordinates` of several trees that share `layout`."""
    return Gathered(trees, layout, axis_name).by_tree(coordinates)


def sample_units(
    leaves: Sequence[jax.Array], layout: Layout, axis_name: AxisName = None
) -> jax.Array:
    """`[2, rows, SAMPLE_SIZE]`: a sum over each of the `sampled_units` of the first and last axis.

    It is about the sum of the magnitudes: zero only if all entries are, and equal for copies but
    not for opposites. An axis with fewer units is padded with zeros.
    """
    return Gathered([leaves], layout, axis_name).rows(_units).swapaxes(0, 1)


def sampled_units(length: int) -> np.ndarray:
    """Up to `SAMPLE_SIZE` evenly spread indices of an axis."""
    count = min(length, SAMPLE_SIZE)
    return (np.arange(count) * length // max(count, 1)).astype(np.int32)


def sums(*terms: jax.Array, axes: Sequence[int] = (-1,)) -> list[jax.Array]:
    """The sum of each term. Together they take one kernel, where each `sum` takes three."""
    dtype = next(term.dtype for term in terms if term.dtype != np.bool_)
    operands = [term.astype(dtype) for term in jnp.broadcast_arrays(*terms)]
    axes = [axis % operands[0].ndim for axis in axes]
    zeros = [np.zeros((), dtype)] * len(terms)
    return lax.reduce(operands, zeros, lambda a, b: list(map(lax.add, a, b, strict=True)), axes)


def cosine(product: jax.Array, square: jax.Array, other_square: jax.Array) -> jax.Array:
    """From two vectors' inner product and squared norms. Not finite if either is zero."""
    return product * lax.rsqrt(square) * lax.rsqrt(other_square)


@functools.cache
def _places(size: int) -> np.ndarray:
    """One place in each stretch of a row, staggered so that no column is favoured."""
    count = min(size, SAMPLE_SIZE)
    edges = np.arange(count + 1) * size // count
    return edges[:-1] + (np.diff(edges) * (np.arange(count) * _GOLDEN % 1)).astype(int)


def coordinates(batches: list[Batch]) -> jax.Array:
    """`[rows, SAMPLE_SIZE]`. A shorter row is padded with zeros, and a complex one is all zeros."""
    dtype, parts = working_dtype(*(batch.arrays[0].dtype for batch in batches)), []
    for group in sharing_a_kernel(batches):
        batch = group[0]
        sample = batch.packed.take(_flat_places(group)) if batch.packed else _picked(batch)
        sample = replicate(sample).astype(dtype)
        if batch.axes:
            # Each shard gives some of the coordinates.
            shards = math.prod(map(lax.axis_size, batch.axes))
            turns = np.arange(SAMPLE_SIZE, dtype=np.int32)[None] % shards
            sample = lax.psum(jnp.where(turns == lax.axis_index(batch.axes), sample, 0), batch.axes)
        parts.append(sample)
    return jnp.concatenate(parts)


def _is_sampled(batch: Batch) -> bool:
    return batch.local_size > 0 and not jnp.iscomplexobj(batch.arrays[0])


def _flat_places(batches: list[Batch]) -> np.ndarray:
    rows = [_places(b.local_size) if _is_sampled(b) else () for b in batches for _ in b.rows]
    return np.array([[*row, *[-1] * (SAMPLE_SIZE - len(row))] for row in rows], np.int32)


def _picked(batch: Batch) -> jax.Array:
    if not _is_sampled(batch):
        return jnp.zeros((len(batch.rows), SAMPLE_SIZE))
    # Flattening a sharded leaf would gather it, so each axis gets its own index.
    shape = batch.arrays[0].shape[1:] or (1,)
    places = [p.astype(np.int32) for p in np.unravel_index(_places(math.prod(shape)), shape)]
    picked = [x.reshape(len(x), *shape)[:, *places] for x in batch.arrays]
    return _padded(replicate(jnp.concatenate(picked)))


def _units(batches: list[Batch]) -> jax.Array:
    dtype, parts = working_dtype(*(batch.arrays[0].dtype for batch in batches)), []
    for batch in batches:
        ndim = batch.arrays[0].ndim
        if ndim < 2 or not batch.local_size:
            parts.append(jnp.zeros((len(batch.rows), 2, SAMPLE_SIZE), dtype))
            continue
        sums = [
            jnp.concatenate([_unit_sums(x, axis, batch.shards) for x in batch.arrays])
            for axis in (1, ndim - 1)
        ]
        sampled = replicate(jnp.stack([_padded(part).astype(dtype) for part in sums], axis=1))
        parts.append(lax.psum(sampled, batch.axes) if batch.axes else sampled)
    return jnp.concatenate(parts)


def _unit_sums(x: jax.Array, axis: int, shards: int) -> jax.Array:
    units, others = sampled_units(x.shape[axis]), [a for a in range(1, x.ndim) if a != axis]
    # Picking first saves arithmetic, but would move whole units between devices.
    pick_first = shards == 1 and len(units) < x.shape[axis]
    x = widen(jnp.take(x, units, axis, mode="clip") if pick_first else x)
    if x.size <= _CHEAP_TO_COPY:
        sums = (jnp.abs(x) + x * _SIGN_WEIGHT).sum(others)
    else:
        # XLA:CPU makes a full-size array of a constant, and of a term that both axes share.
        magnitudes = jnp.abs(x) if axis > 1 else jnp.maximum(x, -x)
        sums = magnitudes.sum(others) + x.sum(others) * _SIGN_WEIGHT
    return sums[:, units] if sums.shape[1] > len(units) else sums


def _padded(sample: jax.Array) -> jax.Array:
    return jnp.pad(sample, ((0, 0), (0, SAMPLE_SIZE - sample.shape[1])))
