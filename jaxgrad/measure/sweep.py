"""Takes several sums, maxima and counts of each row in one read of the data.

Callers say what to reduce, as elementwise `Terms`. This module only chooses the schedule.

An accelerator takes them all in one variadic `lax.reduce`. XLA:CPU vectorises that only if the
reducer has a single floating-point operation, and runs separate reductions as separate passes, most
of them through a full-size copy. So on the CPU the terms are dealt into *lanes*: a short extra
axis, each lane carrying one sum, one integer maximum and one count. A block is read from memory for
the first lane and from the L1 cache for the others.
"""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgrad.measure.batches import Batch, sharing_a_kernel, widen
from jaxgrad.measure.counts import WRAP, Counts, add_up
from jaxgrad.measure.devices import replicate
from jaxgrad.measure.packing import PackedRows

# A longer run of float32 additions drifts by more than a few parts in a million.
_LONGEST_BLOCK = 2048
# In shorter blocks the per-block results cost more than the read.
_SHORTEST_BLOCK = 128
_LARGE_CONSTANT = 2560


class Terms(NamedTuple):
    """Elementwise values to reduce; each is shaped like the data."""

    sums: Sequence[jax.Array]  # floats
    peaks: Sequence[jax.Array]  # signed integers, as wide as the floats
    counts: Sequence[jax.Array]  # bools


class Totals(NamedTuple):
    """The reduced `Terms`: `[rows, lanes]`, with a term's total in the column of its index."""

    sums: jax.Array
    peaks: jax.Array
    counts: Counts


TermsOf = Callable[..., Terms]


def sweep(terms_of: TermsOf, batches: Sequence[Batch], *per_row: jax.Array) -> Totals:
    """Reduces `terms_of(x, *per_row)` over each row, where each of `per_row` has one value per row.

    All batches must share a working dtype. `terms_of` should be a module-level function: it is
    traced once per row shape. Use a peak or a count of the result: with nothing left but the sums,
    XLA:CPU falls back to a plain reduction and copies the data once per lane.
    """
    totals: list[Totals] = []
    axes, start = [], 0
    for group in sharing_a_kernel(batches):
        rows = slice(start, start := start + sum(len(batch.rows) for batch in group))
        own_values = [values[rows] for values in per_row]
        if len(group) > 1 and (packed := group[0].packed):
            totals.append(_sweep_packed(terms_of, packed, own_values))
        else:
            totals.append(replicate(_sweep_batch(terms_of, group[0], own_values)))
        axes.append(group[0].axes)
    return _across_devices(totals, axes)


def concatenate_rows[Rows](parts: Sequence[Rows]) -> Rows:
    """Joins equal pytrees along axis 0."""
    return jax.tree.map(lambda *columns: jnp.concatenate(columns), *parts)


def _sweep_batch(terms_of: TermsOf, batch: Batch, per_row: list[jax.Array]) -> Totals:
    rows = len(batch.arrays[0])
    blocked = jax.default_backend() == "cpu" and batch.local_size > 0
    partials = []
    for index, x in enumerate(batch.arrays):
        own_values = _slice_values(per_row, index * rows, rows)
        if blocked:
            partials.append(_reduce_blocks(terms_of, batch.shards, x, *own_values))
        else:
            partials.append(_reduce_rows(terms_of, batch.size, x, *own_values))
    if not blocked:
        return _in_lanes(*concatenate_rows(partials))
    pieces = [_reduce_partials(batch.size, *piece) for piece in concatenate_rows(partials)]
    return functools.reduce(_merge, pieces)


def _sweep_packed(terms_of: TermsOf, packed: PackedRows, per_row: list[jax.Array]) -> Totals:
    x, (length, owners, filled, blocks) = packed
    terms_of = _without_padding(terms_of)
    arguments = (x, filled, *(values[owners] for values in per_row))
    if jax.default_backend() == "cpu":
        (partials,) = _reduce_blocks(terms_of, 1, *arguments)
        partials = [part[:, 0] for part in partials]
    else:
        sums, peaks, counts = _in_lanes(*_reduce_rows(terms_of, length, *arguments))
        partials = [sums, peaks, counts.low.astype(np.int32)]
    neutral = _neutral(*partials)
    by_row = tuple(
        jnp.where(
            blocks[..., None] < 0, start, part.at[blocks.clip(0)].get(mode="promise_in_bounds")
        )
        for part, start in zip(partials, neutral, strict=True)
    )
    sums, peaks, counts = lax.reduce(by_row, neutral, _combine, [1])
    return replicate(
        Totals(sums, peaks, Counts(counts.astype(np.uint32), counts.astype(np.float32)))
    )


@functools.cache
def _without_padding(terms_of: TermsOf) -> TermsOf:
    def masked(x: jax.Array, filled: jax.Array, *per_row: jax.Array) -> Terms:
        real = lax.broadcasted_iota(np.int32, x.shape, x.ndim - 1) < filled
        sums, peaks, counts = terms_of(x, *per_row)
        return Terms(
            [jnp.where(real, term, 0) for term in sums],
            [jnp.where(real, term, np.iinfo(term.dtype).min) for term in peaks],
            [real & term for term in counts],
        )

    return masked


def _neutral(sums: jax.Array, peaks: jax.Array, counts: jax.Array) -> tuple[Any, ...]:
    return np.zeros((), sums.dtype), peaks.dtype.type(np.iinfo(peaks.dtype).min), np.int32(0)


def _combine(a: Sequence[jax.Array], b: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
    return lax.add(a[0], b[0]), lax.max(a[1], b[1]), lax.add(a[2], b[2])


def _slice_values(per_row: list[jax.Array], start: int, rows: int) -> list[jax.Array]:
    if not per_row or rows == len(per_row[0]):
        return per_row
    # XLA compiles equal kernels once, and a start inside the kernel would make each leaf's differ.
    # Only a large constant stays outside, as an operand.
    hidden = lax.optimization_barrier(start + np.arange(_LARGE_CONSTANT, dtype=np.uint32))[0]
    return [lax.dynamic_slice_in_dim(values, hidden, rows) for values in per_row]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _reduce_rows(
    terms_of: TermsOf, size: int, x: jax.Array, *per_row: jax.Array
) -> tuple[Terms, list[jax.Array]]:
    """Each term's total by row, and the rough counts if a row of `size` may wrap the exact ones."""
    sums, peaks, counts = terms_of(widen(x), *_along_rows(per_row, x.ndim))
    rough = [count.astype(np.float32) for count in counts] if size >= WRAP else []
    added = [[*sums], [count.astype(np.uint32) for count in counts], rough]
    start = (
        jax.tree.map(lambda term: np.zeros((), term.dtype), added),
        [peak.dtype.type(np.iinfo(peak.dtype).min) for peak in peaks],
    )
    (sums, counts, rough), peaks = lax.reduce(
        (added, [*peaks]),
        start,
        lambda a, b: (jax.tree.map(lax.add, a[0], b[0]), jax.tree.map(lax.max, a[1], b[1])),
        range(1, x.ndim),
    )
    return Terms(sums, peaks, counts), rough


def _in_lanes(totals: Terms, rough: list[jax.Array]) -> Totals:
    # Not before the reduction: XLA would add up the fillers while it compiles, entry by entry.
    sums, peaks, counts = _fill_lanes(totals)
    low = jnp.stack(counts, -1, dtype=np.uint32)
    near = jnp.stack([*rough, *counts[len(rough) :]], -1, dtype=np.float32)
    return Totals(jnp.stack(sums, -1), jnp.stack(peaks, -1), Counts(low, near))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _reduce_blocks(
    terms_of: TermsOf, shards: int, x: jax.Array, *per_row: jax.Array
) -> list[tuple[jax.Array, ...]]:
    """Per-block sums, peaks and counts, `[rows, ..., lanes]`, for each piece of `x`."""
    lanes = max(map(len, jax.eval_shape(terms_of, widen(x), *_along_rows(per_row, x.ndim))))
    partials = []
    for piece in _pieces(x, shards):
        blocks, axes = _into_blocks(piece, shards)
        # The lane axis goes just before the last block axis, so it is the result's last axis.
        shape = (*blocks.shape[:-1], lanes, blocks.shape[-1])
        spread = jnp.broadcast_to(blocks[..., None, :], shape)
        lane = lax.broadcasted_iota(np.int32, shape, len(shape) - 2)
        terms = _fill_lanes(terms_of(widen(spread), *_along_rows(per_row, len(shape))))
        sums, peaks, counts = (_pick(lane, kind) for kind in terms)
        picked = (sums, peaks, counts.astype(np.int32))
        partials.append(
            lax.reduce(picked, _neutral(*picked), _combine, (*axes[:-1], len(shape) - 1))
        )
    return partials


def _reduce_partials(size: int, sums: jax.Array, peaks: jax.Array, counts: jax.Array) -> Totals:
    axes = tuple(range(1, sums.ndim - 1))
    return Totals(sums.sum(axes), peaks.max(axes), add_up(counts, axes, size))


def _merge(a: Totals, b: Totals) -> Totals:
    counts = jax.tree.map(jnp.add, a.counts, b.counts)
    return Totals(a.sums + b.sums, jnp.maximum(a.peaks, b.peaks), counts)


def _pieces(x: jax.Array, shards: int) -> list[jax.Array]:
    """`x`, with a tail cut off where the length of its last axis has no useful divisor."""
    if shards == 1 or x.ndim == 1:
        flat = x.reshape(len(x), -1)
        # XLA would index a convolution's kernel by its old axes, and run eight times slower.
        x = lax.optimization_barrier(flat) if x.ndim > 3 else flat
    length = x.shape[-1]
    unsharded = math.gcd(length, shards) == 1
    if unsharded and _largest_divisor(length, _LONGEST_BLOCK) < min(length, _SHORTEST_BLOCK):
        return jnp.split(x, [length - length % _LONGEST_BLOCK], axis=-1)
    return [x]


def _into_blocks(x: jax.Array, shards: int) -> tuple[jax.Array, list[int]]:
    """Splits each axis but the first into (outer, inner), and gives the inner axes.

    Every possible shard count divides `outer`, so no block crosses devices.
    """
    shape: list[int] = []
    room = _LONGEST_BLOCK
    for length in reversed(x.shape[1:]):
        inner = _largest_divisor(length // math.gcd(length, shards), room)
        shape = [length // inner, inner, *shape]
        room //= inner
    return x.reshape(len(x), *shape), list(range(2, len(shape) + 1, 2))


def _largest_divisor(number: int, limit: int) -> int:
    return next(d for d in range(min(number, limit), 0, -1) if number % d == 0)


def _along_rows(per_row: Sequence[jax.Array], ndim: int) -> list[jax.Array]:
    return [lax.expand_dims(values, range(1, ndim)) for values in per_row]


def _fill_lanes(terms: Terms) -> Terms:
    lanes, like = max(map(len, terms)), terms.sums[0]
    dtypes = (like.dtype, np.dtype(f"int{8 * like.dtype.itemsize}"), np.bool_)
    return Terms(
        *(
            [*kind, *[jnp.zeros_like(like, dtype)] * (lanes - len(kind))]
            for kind, dtype in zip(terms, dtypes, strict=True)
        )
    )


def _pick(lane: jax.Array, options: Sequence[jax.Array]) -> jax.Array:
    picked = options[-1]
    for index in reversed(range(len(options) - 1)):
        picked = lax.select(lane == index, options[index], picked)
    return picked


def _across_devices(totals: list[Totals], axes: list[tuple[Hashable, ...]]) -> Totals:
    """Concatenates the batches, with one set of collectives for each run of equal `axes`."""
    runs = []
    for run_axes, run in itertools.groupby(zip(axes, totals, strict=True), lambda pair: pair[0]):
        joined = concatenate_rows([total for _, total in run])
        if run_axes:
            sums, counts = lax.psum((joined.sums, joined.counts), run_axes)
            joined = Totals(sums, lax.pmax(joined.peaks, run_axes), counts)
        runs.append(joined)
    return concatenate_rows(runs)
