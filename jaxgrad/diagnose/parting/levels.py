"""Where one run reaches a level that the other never comes near.

Seeds learn at different speeds, so each stretch of one run is held against everything that the
other did from a third of that age to three times it.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxgrad.diagnose.parting.pair import Parting, RunPair
from jaxgrad.optim.observation import StepFlag

_SPEEDS = 3
_SHORTEST, _GROWTH, _SAMPLES = 8, 1 / 8, 32  # of a stretch: steps, share of its age, steps read
# Healthy seeds' layers stayed within this factor. The norm of a few entries can pass near zero,
# so the logarithm of the factor grows by the second number over the leaf's size.
_LAYER_FACTOR, _SMALL_LEAF = np.log(5.5), 6.0
# The size of the whole gradient also follows how far each seed has converged.
_GRADIENT_FACTOR = np.log(100)
# A norm this far below its early level has converged, and seeds differ wildly in how far.
_FLOOR = 1e-3
# A gap in the loss counts from this share of its whole course, plus this many times its noise.
_LOSS_SHARE, _LOSS_NOISE = 0.5, 2.0


class _Series(NamedTuple):
    quantity: str
    read: Callable[[Any], np.ndarray]  # from places to `[2, places, columns]`
    limit: Any  # broadcasts against `[stretches, columns]`
    by_layer: bool = True


def first_level_gap(pair: RunPair, before: int | None) -> Parting | None:
    """The first gap in any series, if it is plain in the steps `before` that one."""
    count = len(pair.steps) if before is None else int(np.searchsorted(pair.steps, before))
    if count < (1 if before is None else _SHORTEST):
        return None
    edges = _edges(count)
    ages = edges[:-1]
    near = (ages >= ages[:, None] // _SPEEDS) & (ages <= _SPEEDS * ages[:, None] + _SHORTEST)
    found = []
    for series in _all_series(pair, edges):
        levels = _levels(series.read, edges)
        excess = _outside(levels, near) / series.limit
        for stretch in np.flatnonzero((excess > 1).any(axis=1))[:1].tolist():
            place = _onset(series, levels, int(excess[stretch].argmax()), edges, stretch)
            distances = excess[stretch] if series.by_layer else None
            found.append((stretch, pair.parting(place, series.quantity, distances)))
    return min(found, key=lambda item: item[0])[1] if found else None


def _edges(count: int) -> np.ndarray:
    edges = [0]
    while (edge := edges[-1] + max(_SHORTEST, int(_GROWTH * edges[-1]))) <= count - _SHORTEST:
        edges.append(edge)
    return np.array([*edges, count])


def _all_series(pair: RunPair, edges: np.ndarray) -> Iterator[_Series]:
    """Those that can name a layer come first, and so win a tie."""
    at_start = (edges[:-1] == 0)[:, None]
    whole = np.where(at_start, _LAYER_FACTOR, _GRADIENT_FACTOR)
    if pair.quantities:
        small = _SMALL_LEAF / pair.sizes
        yield _Series("gradient", functools.partial(_over_median, pair), _LAYER_FACTOR + small)
        for quantity in sorted(pair.quantities, key="update".__ne__):
            limit = (whole if quantity == "gradient" else _LAYER_FACTOR) + small
            yield _Series(quantity, functools.partial(pair.heights, quantity, floor=_FLOOR), limit)
    else:
        norms = np.log(np.stack([trace.global_norms for trace in pair.traces]))[..., None]
        yield _Series("gradient", lambda places: norms[:, places], whole, by_layer=False)
    if pair.both_have(StepFlag.LOSS) and edges[-1] >= _SHORTEST:
        losses = np.stack([trace.losses[: edges[-1]] for trace in pair.traces])[..., None]
        course = np.ptp(_levels(lambda places: losses[:, places], edges), axis=1).max()
        noise = np.median(np.abs(np.diff(losses, axis=1)), axis=1).max()
        # Another seed can start anywhere, and the loss may have a constant added.
        limit = np.where(at_start, np.inf, _LOSS_SHARE * course + _LOSS_NOISE * noise or np.inf)
        yield _Series("loss", lambda places: losses[:, places], limit, by_layer=False)


def _over_median(pair: RunPair, places: Any) -> np.ndarray:
    """Each layer's gradient against the typical layer's. It is NaN once both runs converged."""
    heights = pair.heights("gradient", places, _FLOOR)
    live = heights.any(axis=(0, 1))
    if not live.any():
        return heights
    return np.where(live, heights - np.median(heights[..., live], axis=2, keepdims=True), np.nan)


def _levels(read: Callable[[Any], np.ndarray], edges: np.ndarray) -> np.ndarray:
    """`[2, stretches, columns]` medians."""
    samples = (slice(a, b, -(-(b - a) // _SAMPLES)) for a, b in itertools.pairwise(edges))
    return np.stack([np.median(read(places), axis=1) for places in samples], axis=1)


def _outside(levels: np.ndarray, near: np.ndarray) -> np.ndarray:
    """How far either run lies outside the range of the other's stretches `near` it."""
    low = np.stack([levels[::-1, own].min(axis=1) for own in near], axis=1)
    high = np.stack([levels[::-1, own].max(axis=1) for own in near], axis=1)
    return np.nan_to_num(np.maximum(levels - high, low - levels).max(axis=0))


def _onset(
    series: _Series, levels: np.ndarray, column: int, edges: np.ndarray, stretch: int
) -> int:
    """The place where the gap opened: the start, or the best split of what came before it."""
    gaps = levels[1, :, column] - levels[0, :, column]
    if gaps[0] / gaps[stretch] > 1 / 2:
        return 0
    start = edges[stretch] // _SPEEDS
    a, b = series.read(slice(start, edges[stretch + 1]))[..., column].astype(float)
    sums = np.cumsum(b - a - np.mean(b - a))[:-1] * -np.sign(gaps[stretch])
    lengths = np.arange(1, len(a))
    return int(start + 1 + np.argmax(sums / np.sqrt(lengths * lengths[::-1])))
