"""What a run file holds, and the snapshot of any moment in it."""

import bisect
import dataclasses
from typing import NamedTuple

import numpy as np

from jaxgrad.optim.schedule import LANDMARK_AGES, WINDOW, period_of
from jaxgrad.records.snapshot import Leaves, Signals, Snapshot, Trace

Member = tuple[int, ...]  # the index of a run in a vmapped sweep; `()` for a run on its own


class Call(NamedTuple):
    """One record call."""

    snapshot: Snapshot  # without its ring; `older` has only the steps that the file otherwise lacks
    first_step: int
    nonfinite_before: int
    metrics: dict[str, float]

    @property
    def step(self) -> int:
        """The latest step that the call saw."""
        return self.snapshot.step - 1


class Rollback(NamedTuple):
    """A return to an earlier checkpoint."""

    reached: int  # the last step before it
    resumed: int  # the first step that was superseded


@dataclasses.dataclass(frozen=True, eq=False)
class Archive:
    """The steps and record calls that no rollback has superseded."""

    trace: Trace
    owners: list[Call]  # for each step, the call that wrote it
    calls: list[Call]
    rollbacks: tuple[Rollback, ...]

    @property
    def gaps(self) -> tuple[range, ...]:
        """The steps that were watched but never recorded."""
        if not len(self.trace):
            return ()
        steps = np.concatenate([[self.owners[0].snapshot.start - 1], self.trace.steps])
        return tuple(range(steps[p] + 1, steps[p + 1]) for p in np.flatnonzero(np.diff(steps) > 1))

    @property
    def metrics(self) -> dict[str, dict[int, float]]:
        """Each of the user's scalars, by step."""
        found: dict[str, dict[int, float]] = {}
        for call in self.calls:
            for name, value in call.metrics.items() if call.step <= self.last_step else ():
                found.setdefault(name, {})[call.step] = value
        return found

    @property
    def last_step(self) -> int:
        """-1 if there is none."""
        return int(self.trace.steps[-1]) if len(self.trace) else -1

    def repeats(self, other: Archive) -> bool:
        """Whether both hold the same steps, as the replicas of one run do."""
        columns = (
            (each.trace.steps, each.trace.losses, each.trace.norms) for each in (self, other)
        )
        return all(np.array_equal(*pair, equal_nan=True) for pair in zip(*columns, strict=True))

    def between(self, first: int, last: int) -> Trace:
        """The recorded steps from `first` to `last`, both included."""
        # With bounds of another dtype, NumPy would convert every step on each search.
        bounds = np.array([first, last + 1], self.trace.steps.dtype)
        return self.trace[slice(*np.searchsorted(self.trace.steps, bounds))]

    def latest(self) -> Snapshot:
        """The last moment."""
        if len(self.trace):
            return self.snapshot(self.last_step)
        if self.calls and self.calls[-1].first_step > self.calls[-1].step:
            return self.calls[-1].snapshot
        # Nothing was recorded, or the writer was killed before its first step.
        return Snapshot(Leaves((), (), (), ()), 0, 0, self.trace, self.trace)

    def snapshot(self, step: int, shortest_ring: int = 1) -> Snapshot:
        """The watcher right after `step`, as far as the file knows it."""
        if not 0 <= step <= self.last_step:
            raise self._not_recorded(step)
        place = bisect.bisect_right(self.calls, step, key=lambda call: call.step)
        earlier = self.calls[place - 1] if place else None
        call = self.owners[bisect.bisect_left(self.trace.steps, step)]  # pyright: ignore
        call = earlier if earlier and earlier.step == step else call
        seen = call.snapshot

        first = max(step + 1 - max(seen.history, shortest_ring), seen.start)
        # The steps that led up to a NaN are known even inside a gap.
        lead_ups = [each.lead_up for each in (seen.incident, seen.latest_incident) if each]
        ring = Trace.join([*lead_ups, self.between(first, step)])
        ring = ring[(first <= ring.steps) & (ring.steps <= step)]
        if step not in ring.steps:
            raise self._not_recorded(step)
        older = self._older(seen, first, step)
        seen = dataclasses.replace(seen, step=step + 1, recent=ring, older=older)
        return seen if call.step == step else self._rewind(seen, call, earlier)

    def _older(self, seen: Snapshot, first: int, step: int) -> Trace:
        """The landmarks, and the steps of the window, that come before `first`."""
        window = np.arange(max(step + 1 - WINDOW, seen.start), first)
        wanted = np.union1d(seen.start + LANDMARK_AGES, window).astype(self.trace.steps.dtype)
        wanted = wanted[wanted < first]
        places = np.searchsorted(self.trace.steps, wanted).clip(max=len(self.trace) - 1)
        recorded = self.trace[places[self.trace.steps[places] == wanted]]
        return Trace.join([seen.older[np.isin(seen.older.steps, wanted)], recorded])

    def _rewind(self, seen: Snapshot, call: Call, earlier: Call | None) -> Snapshot:
        """Takes out of `seen` what `call` learned after its step."""
        step, incident = seen.step - 1, seen.incident
        before = earlier.snapshot if earlier and earlier.snapshot.start == seen.start else None
        later = seen.latest_incident
        readings = (seen.stats, incident and incident.stats_before, before and before.stats)
        taken = {s.step: s for s in readings if s and s.step is not None and s.step <= step}
        if step >= call.first_step:
            counted, since = call.nonfinite_before, self.between(call.first_step, step)
        else:
            counted, since = before.nonfinite_steps if before else 0, seen.recent
            since = since[since.steps >= (before.step if before else 0)]
        return dataclasses.replace(
            seen,
            stats=taken[max(taken)] if taken else None,
            signals=_with_finished_periods(before.signals if before else {}, seen),
            noise=before and before.noise,
            activations=before and before.activations,
            incident=incident if incident and incident.step <= step else None,
            latest_incident=later if later and later.step <= step else None,
            nonfinite_steps=counted + int(np.count_nonzero(since.stages)),
            skips=before.skips if before else (),
        )

    def _not_recorded(self, step: int) -> ValueError:
        if not len(self.trace):
            return ValueError(f"Step {step} was not recorded: this run holds no step.")
        steps = self.trace.steps
        nearest = steps[np.abs(steps.astype(float) - step).argmin()]
        return ValueError(
            f"Step {step} was not recorded. This run has {len(steps)} steps from {steps[0]} to "
            f"{steps[-1]}, counted from 0; the nearest is {nearest}."
        )


def _with_finished_periods(signals: Signals, seen: Snapshot) -> Signals:
    """Brings earlier `signals` up to `seen.step`: a period never changes once it is over."""
    if (numbers := seen.signals.get("periods.number")) is None:
        return signals
    is_over = numbers < period_of(np.int64(seen.step - seen.start))
    if is_over.sum() < len(signals.get("periods.number", ())):
        return signals
    periods = {name: x[is_over] for name, x in seen.signals.items() if name.startswith("periods.")}
    return {**signals, **periods}
