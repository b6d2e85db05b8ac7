"""Arrays in which each NaN and inf carries the number of the `Failure` that made it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgrad.tracing.source import Place

FINITE = -1
KINDS = ("finite", "nan", "inf", "-inf")
NAN = KINDS.index("nan")


class Operation(NamedTuple):
    """One execution of a primitive."""

    name: str
    operands: Sequence[Any]
    results: Sequence[Any]
    params: Mapping[str, Any]


class Failure(NamedTuple):
    """Where non-finite entries first appeared."""

    kind: str  # "nan", "inf" or "-inf"
    place: Place
    operation: Operation | None = None  # None for a constant or an argument
    entry: tuple[int, ...] = ()  # the index of the first
    argument: str | None = None
    is_mask: bool = False  # an infinity that was given, and not computed
    mask: Failure | None = None  # the given infinity that `operation` turned into a NaN
    primal: str | None = None  # the operation whose derivative `operation` is part of
    primal_run: Operation | None = None
    discarded_at: Place | None = None  # the `where` whose zero gradient it met


class Tracked(NamedTuple):
    """An array, with the failure behind each entry unless all are `FINITE`."""

    array: Any
    failures: np.ndarray | None = None
    zeroed_at: Place | None = None  # for a gradient, the latest `where` that set entries to zero


def failures_in(values: Sequence[Tracked]) -> set[int]:
    """The numbers of the failures that `values` carry."""
    found: set[int] = set()
    for failures in (value.failures for value in values if value.failures is not None):
        # Nearly always there is one, and sorting a large array would be slow.
        latest = int(failures.max(initial=FINITE))
        found.update(
            [latest], np.unique(failures[(failures != latest) & (failures > FINITE)]).tolist()
        )
    return found - {FINITE}


def is_inexact(array: Any) -> bool:
    is_array = isinstance(array, jax.Array | np.ndarray | np.generic | float | complex)
    is_array = is_array and not isinstance(array, jax.Ref)
    return is_array and jnp.issubdtype(getattr(array, "dtype", float), jnp.inexact)


def kinds_of(array: Any) -> np.ndarray | None:
    """The index in `KINDS` of each entry, or None if all are finite."""
    if not is_inexact(array):
        return None
    x = np.asarray(array)
    with np.errstate(invalid="ignore"):
        if np.isfinite(x).all():
            return None
        return np.full(x.shape, NAN, np.int8) if np.isnan(x).all() else classify(x, np)


def classify(x: Any, xp: Any) -> Any:
    """The index in `KINDS` of each entry, computed by `xp`: NumPy or `jax.numpy`."""
    tests = [xp.isfinite(x), xp.isnan(x), xp.real(x) > 0]
    return xp.select(tests, list(np.arange(3, dtype=np.int8)), np.int8(3))


def first_index(entries: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(entries), entries.shape)))
