"""The definition of each statistic, and how it stays exact at any magnitude.

Rows are reduced as `x * scale - shift`. The first pass takes the values as they are, which is exact
for nearly all gradients. A second pass, scaled and centred by what the first one found, runs only
if some row would overflow, underflow or lose its spread beside its mean.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxgrad.measure.batches import Batch, widen, working_dtype
from jaxgrad.measure.counts import Counts
from jaxgrad.measure.devices import measure_if, replicate
from jaxgrad.measure.statistics import STATISTICS
from jaxgrad.measure.sweep import Terms, Totals, concatenate_rows, sweep

_FUSED = ("rms", "mean", "std", "mean_abs", "max_abs", "min", "max")
MOMENTS = (*_FUSED, *(statistic.name for statistic in STATISTICS))
SCALE_FREE = {statistic.name for statistic in STATISTICS if not statistic.scales}
TALLIES = ("size", "nan_count", "inf_count")


# Within a factor of this of 1, float32 holds the sum of 2^40 squares and loses none that matter.
_SAFE_MAGNITUDE = 2.0**40
# The variance is a difference; this bounds how much of it may cancel.
_SAFE_MEAN_SQUARED_OVER_VARIANCE = 32.0
_SHORT_ROW = 16  # Beside one of its own entries, such a row stays within that bound.


class Summary(NamedTuple):
    """Every statistic of some rows."""

    moments: jax.Array  # float[rows, MOMENTS]
    tallies: Counts  # [rows, TALLIES]


def summarize(batches: Sequence[Batch]) -> Summary:
    """Every statistic of each row."""
    return _by_dtype(_summarize, batches)


def norms(batches: Sequence[Batch]) -> jax.Array:
    """The norm of each row alone: NaN if the row holds a NaN, else inf if it holds an inf."""
    return _by_dtype(_norms, batches)


def combined_norm(norms: jax.Array) -> jax.Array:
    """The norm of all rows together, from their norms on the last axis."""
    scale = _unit_scale(jnp.where(jnp.isfinite(norms), norms, 0).max(axis=-1, initial=0))
    return jnp.sqrt(jnp.sum(jnp.square(norms * scale[..., None]), axis=-1)) / scale


def magnitude_bits(x: jax.Array) -> jax.Array:
    """The bits of `abs(x)` as an integer: ordered like magnitudes, with NaN above inf."""
    bits = _bits(x)
    return bits & np.iinfo(bits.dtype).max


class _Frame(NamedTuple):
    """What the sums of some rows were taken of: `x * scale - shift`."""

    shift: jax.Array
    scale: jax.Array


def _summary_terms(x: jax.Array, shift: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> Terms:
    deviation = x * scale - shift
    key, magnitude, infinity = _flip_negatives(_bits(x)), magnitude_bits(x), _infinity_bits(x)
    # Not `abs`: XLA would share that with any other `abs(x)` in the step, through a copy.
    size = lax.bitcast_convert_type(magnitude, x.dtype)
    return Terms(
        sums=(deviation, size * scale, deviation * deviation),
        peaks=(key, ~key),
        counts=(magnitude == 0, magnitude > infinity, magnitude == infinity),
    )


def _summarize(batches: Sequence[Batch]) -> Summary:
    # Small leaves go apart: a vector's mean may hide its spread, and that must not cost a second
    # pass over the matrices.
    groups = itertools.groupby(batches, lambda batch: batch.small)
    totals, (shift, scale) = concatenate_rows([_exact_totals(list(each)) for _, each in groups])
    sizes, dtype = _sizes(batches), totals.sums.dtype
    low, high, max_abs = _extremes(totals, sizes)
    offset, mean_abs, variance = _averages(totals, sizes)

    mean = shift + offset
    finite = {
        "rms": jnp.sqrt(variance + mean * mean) / scale,
        "mean": jnp.clip(mean / scale, low, high),
        "std": jnp.where(low == high, 0, jnp.sqrt(variance) / scale),
        "mean_abs": mean_abs / scale,
    }
    # What NumPy gives for a row that holds an inf. A NaN is in `max_abs`, and from there in all.
    infinite = {"rms": max_abs, "mean": low + high, "std": max_abs - max_abs, "mean_abs": max_abs}
    is_finite = jnp.isfinite(max_abs)
    columns = {name: jnp.where(is_finite, x, infinite[name]) for name, x in finite.items()}
    columns |= {"max_abs": max_abs, "min": low, "max": high}
    fused = jnp.where(jnp.isnan(max_abs), np.nan, jnp.stack([columns[name] for name in _FUSED]))
    known = dict(zip(_FUSED, fused, strict=True))
    known |= {
        "size": jnp.asarray(sizes, dtype),
        "zero_count": totals.counts.rough[:, 0].astype(dtype),
    }
    for statistic in STATISTICS:
        known[statistic.name] = statistic.compute(known, batches)

    tallies = jax.tree.map(
        lambda counts, size: jnp.concatenate([size[:, None], counts[:, 1:]], axis=1),
        totals.counts,
        Counts.of(sizes),
    )
    further = [known[statistic.name][None] for statistic in STATISTICS]
    return Summary(jnp.concatenate([fused, *further]).T, tallies)


def _exact_totals(batches: list[Batch]) -> tuple[Totals, _Frame]:
    """The totals of one pass or, if that leaves some row inexact, of a second."""
    sizes, pivots = _sizes(batches), _pivots(batches)
    totals = sweep(_summary_terms, batches, *([] if pivots is None else [pivots]))
    ones = jnp.ones_like(totals.sums[:, 0])
    first = _Frame(0 * ones if pivots is None else pivots, ones)

    def inexact_rows() -> jax.Array:
        low, high, max_abs = _extremes(totals, sizes)
        offset, _, variance = _averages(totals, sizes)
        cancels = (offset * offset > _SAFE_MEAN_SQUARED_OVER_VARIANCE * variance) & (low < high)
        extreme = (max_abs > _SAFE_MAGNITUDE) | ((max_abs > 0) & (max_abs < 1 / _SAFE_MAGNITUDE))
        return (cancels | extreme) & jnp.isfinite(max_abs)

    def again() -> tuple[Totals, _Frame]:
        low, high, max_abs = _extremes(totals, sizes)
        mean, inexact = first.shift + _averages(totals, sizes)[0], inexact_rows()
        centre = jnp.clip(jnp.where(jnp.isfinite(mean), mean, low / 2 + high / 2), low, high)
        scale = jnp.where(inexact, _unit_scale(max_abs), 1)
        frame = _Frame(jnp.where(inexact, centre * scale, first.shift), scale)
        return sweep(_summary_terms, batches, *frame), frame

    arrays, axes = [batch.arrays[0] for batch in batches], sum((b.axes for b in batches), ())
    return measure_if(inexact_rows().any(), again, (totals, first), arrays, axes)


def _pivots(batches: list[Batch]) -> jax.Array | None:
    """A shift that spares very short rows their frequent second pass: their own first entry."""
    short = [1 < batch.size <= _SHORT_ROW and not batch.axes for batch in batches]
    if not any(short):
        return None
    dtype = working_dtype(batches[0].arrays[0].dtype)
    parts = [
        widen(x.reshape(len(x), -1)[:, 0]) if is_short else jnp.zeros(len(x), dtype)
        for batch, is_short in zip(batches, short, strict=True)
        for x in batch.arrays
    ]
    return replicate(jnp.concatenate(parts))


def _sizes(batches: Sequence[Batch]) -> np.ndarray:
    return np.array([batch.size for batch in batches for _ in batch.rows], np.int64)


def _averages(totals: Totals, sizes: np.ndarray) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The mean, the mean magnitude and the variance of what was summed."""
    mean, mean_abs, mean_square = (totals.sums / sizes.clip(1).astype(totals.sums.dtype)[:, None]).T
    return mean, mean_abs, jnp.maximum(mean_square - mean * mean, 0)


def _extremes(totals: Totals, sizes: np.ndarray) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The least entry, the greatest and the largest magnitude."""
    keys = (~totals.peaks[:, 1], totals.peaks[:, 0])
    low, high = (jnp.where(sizes > 0, _from_key(key, totals.sums.dtype), 0) for key in keys)
    return low, high, jnp.maximum(jnp.abs(low), jnp.abs(high))


def _norm_terms(x: jax.Array) -> Terms:
    # One of three fixed scales suits any row (Blue's method), so one pass is always enough.
    lift = _lift(x.dtype)
    # `abs` keeps XLA from squaring the constant first, where it would overflow.
    squares = [jnp.square(jnp.abs(x * scale)) for scale in (lift, 1.0, 1 / lift)]
    return Terms(sums=squares, peaks=[magnitude_bits(x)], counts=())


def _norms(batches: Sequence[Batch]) -> jax.Array:
    totals = sweep(_norm_terms, batches)
    lifted, plain, lowered = jnp.sqrt(totals.sums).T
    lift = _lift(plain.dtype)
    max_abs = lax.bitcast_convert_type(totals.peaks[:, 0], plain.dtype)
    norm = jnp.where(max_abs < lift**-0.5, lifted / lift, plain)
    return jnp.where(max_abs > lift**0.5, lowered * lift, norm)


def _lift(dtype: np.dtype) -> float:
    return 2.0 ** (jnp.finfo(dtype).maxexp * 5 // 8)


def _by_dtype[Result](
    measure: Callable[[Sequence[Batch]], Result], batches: Sequence[Batch]
) -> Result:
    """Measures float64 leaves apart from the rest."""
    runs = itertools.groupby(batches, lambda batch: working_dtype(batch.arrays[0].dtype))
    parts = [measure(list(alike)) for _, alike in runs]

    def join(*columns: jax.Array) -> jax.Array:
        widest = np.result_type(*(column.dtype for column in columns))
        return jnp.concatenate([column.astype(widest) for column in columns])

    return jax.tree.map(join, *parts)


def _unit_scale(max_abs: jax.Array) -> jax.Array:
    """A power of two that brings `max_abs` near 1, so that scaling by it rounds nothing."""
    info = jnp.finfo(max_abs.dtype)
    bias = info.maxexp - 1
    exponent = jnp.clip(magnitude_bits(max_abs) >> info.nmant, 1, 2 * bias - 1)
    return lax.bitcast_convert_type((2 * bias - exponent) << info.nmant, max_abs.dtype)


def _bits(x: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(x, np.dtype(f"int{8 * x.dtype.itemsize}"))


def _infinity_bits(x: jax.Array) -> int:
    return np.array(np.inf, x.dtype).view(f"int{8 * x.dtype.itemsize}").item()


def _flip_negatives(bits: jax.Array) -> jax.Array:
    """Turns float bits into integers of the same order, and back."""
    info = np.iinfo(bits.dtype)
    return bits ^ ((bits >> (info.bits - 1)) & info.max)


def _from_key(key: jax.Array, dtype: np.dtype) -> jax.Array:
    return lax.bitcast_convert_type(_flip_negatives(key), dtype)
