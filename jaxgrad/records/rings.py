"""The full rings that a sink sends, read as far as it takes to join them into one."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from jaxgrad.optim import schedule, tables
from jaxgrad.optim.readout import checked_header
from jaxgrad.optim.signal import Store
from jaxgrad.optim.state import Log
from jaxgrad.records.archive import Member
from jaxgrad.records.from_log import kept_steps, steps_between
from jaxgrad.records.snapshot import Snapshot

_CALM_FACTOR = 3.0  # between the largest global norms of two rings


class Ring(NamedTuple):
    """The last `history` steps of the member at `place` of `log`."""

    log: Log
    place: Member
    first: int
    stop: int
    peak: float  # the largest global norm

    def calmly_follows(self, other: Ring) -> bool:
        """Whether it begins where `other` ends, with no jump in the norms."""
        is_calm = self.peak <= _CALM_FACTOR * other.peak and other.peak <= _CALM_FACTOR * self.peak
        return self.first == other.stop and is_calm


def rings_of(logs: Sequence[Log]) -> Callable[[int, Member], Ring]:
    """Reads `logs` of one shape all at once, and gives the ring of a member of one of them."""

    def column(store: Store, name: str, slots: slice = slice(None)) -> np.ndarray:
        field = logs[0].fields(store)[name]
        words = np.array([log.table(store)[..., slots, field.offset] for log in logs])
        return tables.unpack(words[..., None], {name: replace(field, offset=0)})[name]

    stop, history = (column(Store.TOTALS, f"clock.{name}") for name in ("step", "history"))
    counts, norms = (
        column(Store.STEPS, f"steps.{name}", schedule.RING) for name in ("count", "global_norm")
    )
    first = stop - np.minimum(history, counts.shape[-1])
    peaks = np.where(counts > first, norms, 0).max(-1, keepdims=True)
    return lambda n, at: Ring(logs[n], at, *(x.item(n, *at, 0) for x in (first, stop, peaks)))


def with_rings(snapshot: Snapshot, rings: Sequence[Ring]) -> Snapshot:
    """The `snapshot` at the last of `rings`, as if that were as long as all of them."""
    if len(rings) < 2:
        return snapshot
    slots = np.concatenate([ring.log.watch_steps[ring.place][schedule.RING] for ring in rings])
    log, first, older = rings[-1].log._replace(watch_steps=slots), rings[0].first, snapshot.older
    recent = steps_between(kept_steps(log, checked_header(log)), first, snapshot.step)
    return dataclasses.replace(snapshot, recent=recent, older=older[older.steps < first])
