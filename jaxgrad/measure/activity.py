"""The two statistics that only activations have: saturation and dead units."""

import math
from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgrad.measure.batches import Batch, Gathered, widen, working_dtype
from jaxgrad.measure.kernel import MOMENTS, magnitude_bits, summarize
from jaxgrad.measure.stats import StatsTable
from jaxgrad.measure.sweep import Terms, sweep
from jaxgrad.measure.unit_splits import UnitSplits
from jaxgrad.model.layout import Layout

Bounds = tuple[float, float]

_SATURATION_MARGIN = 0.01
# A dead GELU or SiLU is tiny but not zero.
_DEAD_SHARE_OF_RUNNER_UP = 1e-3
# However many units are huge, one that reaches this much is alive.
_DEAD_AT_MOST = 1e-2
# The compiler unrolls a reduction of this length and vectorises across the units.
_LONGEST_RUN = 16


def checked_bounds(bounds: Sequence[float]) -> Bounds:
    """`bounds` as two floats, or an error."""
    try:
        low, high = map(float, bounds)
    except TypeError, ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise ValueError(
            f"The bounds {bounds!r} are not a range. Give two finite Python numbers `(low, high)` "
            "with low < high, such as (-1, 1) for tanh or (0, 1) for a sigmoid."
        )
    return low, high


@jax.jit(static_argnums=(1, 2, 3))
def activation_table(
    leaves: Sequence[jax.Array],
    layout: Layout,
    bounds: tuple[Bounds | None, ...],
    splits: UnitSplits,
) -> StatsTable:
    """The statistics of `leaves` with their `row_activity`. `bounds` has one entry per row."""

    def measure(batches: list[Batch]) -> StatsTable:
        moments, tallies = summarize(batches)
        max_abs = moments[:, MOMENTS.index("max_abs")]
        activity, start = [], 0
        for batch in batches:
            own_max = max_abs[start : (start := start + len(batch.rows))]
            saturated = _saturation(batch, own_max, [bounds[row] for row in batch.rows])
            dead = _dead_units(batch, splits)
            activity.append(jnp.stack([saturated, dead], 1, dtype=moments.dtype))
        return StatsTable(moments, tallies, row_activity=jnp.concatenate(activity))

    return Gathered([leaves], layout).rows(measure)


def _saturation(batch: Batch, max_abs: jax.Array, bounds: list[Bounds | None]) -> jax.Array:
    dtype = working_dtype(batch.arrays[0].dtype)
    low, high = np.array([pair or (np.nan, np.nan) for pair in bounds]).T
    margin = _SATURATION_MARGIN * (high - low)
    edge = (1 - _SATURATION_MARGIN) * max_abs.astype(dtype)
    below = jnp.where(np.isnan(low), -edge, np.nan_to_num(low + margin).astype(dtype))
    above = jnp.where(np.isnan(low), edge, np.nan_to_num(high - margin).astype(dtype))
    totals = sweep(_saturation_terms, [batch], below, above)
    # Only an empty row has no peak. Using it keeps the reduction variadic, and so free of copies.
    outside = jnp.where(totals.peaks[:, 0] >= 0, totals.counts.rough[:, 0], 0)
    return outside / np.float32(max(batch.size, 1))


def _saturation_terms(x: jax.Array, below: jax.Array, above: jax.Array) -> Terms:
    return Terms(sums=[x], peaks=[magnitude_bits(x)], counts=[(x < below) | (x > above)])


def _dead_units(batch: Batch, splits: UnitSplits) -> jax.Array:
    if batch.size == 0:
        return jnp.zeros(len(batch.rows), np.float32)
    width = batch.arrays[0].shape[-1] if batch.arrays[0].ndim > 1 else None
    split = tuple(axis for axis in batch.axes if {(axis, width), (axis, None)} & splits)
    peaks = jnp.concatenate([_unit_peaks(x, batch.shards, batch.axes, split) for x in batch.arrays])
    finite = jnp.where(jnp.isfinite(peaks), peaks, 0)
    # The largest unit may be an outlier, so the scale comes from the next one.
    is_largest = finite == finite.max(1, keepdims=True)
    is_alone = is_largest.sum(1, keepdims=True) == 1
    runner_up = jnp.where(is_largest & is_alone, 0, finite).max(1, keepdims=True)
    negligible = jnp.minimum(_DEAD_SHARE_OF_RUNNER_UP * runner_up, _DEAD_AT_MOST)
    return (peaks <= negligible).mean(1, dtype=np.float32)


@jax.jit(static_argnums=(1, 2, 3))
def _unit_peaks(
    x: jax.Array, shards: int, axes: tuple[Hashable, ...], split: tuple[Hashable, ...]
) -> jax.Array:
    """The largest magnitude of each last-axis unit: `[rows, units]`.

    Of the mapped `axes`, those in `split` divide the units, and the others the batch.
    """
    x = x[:, None] if x.ndim == 1 else x
    if jax.default_backend() == "cpu" and x.ndim > 2:
        # XLA:CPU takes a maximum over a long axis slowly and through a copy, but over a short one
        # at the speed of memory.
        pieces, axis = _short_runs(x, shards)
        bits = jnp.concatenate(
            [magnitude_bits(widen(piece)).max(axis + 1) for piece in pieces], axis
        )
        # Without a step between them, XLA joins the two maxima again.
        bits = lax.bitcast_convert_type(bits, np.dtype(f"u{bits.dtype.name}"))
    else:
        bits = magnitude_bits(widen(x))
    bits = bits.max(tuple(range(1, bits.ndim - 1)))
    if split:
        is_own = np.arange(lax.axis_size(split))[None, :, None] == lax.axis_index(split)
        bits = jnp.where(is_own, bits[:, None], 0).reshape(len(bits), -1)
    return lax.bitcast_convert_type(lax.pmax(bits, axes) if axes else bits, working_dtype(x.dtype))


def _short_runs(x: jax.Array, shards: int) -> tuple[list[jax.Array], int]:
    """Pieces of `x` with one batch axis split into (runs, run), and that axis.

    No run crosses devices.
    """
    if shards == 1:
        x = x.reshape(len(x), -1, x.shape[-1])
    axis = max(range(1, x.ndim - 1), key=lambda axis: x.shape[axis])
    length = x.shape[axis]
    parts = math.gcd(length, shards)
    if parts == 1 and length > _LONGEST_RUN and length % _LONGEST_RUN:
        tail = length % _LONGEST_RUN
        pieces = zip(jnp.split(x, [length - tail], axis), (_LONGEST_RUN, tail), strict=True)
    else:
        pieces = [(x, max(run for run in range(1, _LONGEST_RUN + 1) if length // parts % run == 0))]
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    return [piece.reshape(*before, -1, run, *after) for piece, run in pieces], axis
