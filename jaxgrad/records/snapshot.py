"""A watcher's state as NumPy columns: what the rules read, and what a run file stores."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxgrad.measure.stats import ACTIVITY
from jaxgrad.model.info import ParamInfo, row_infos
from jaxgrad.optim.observation import CHANNELS, StepFlag
from jaxgrad.optim.schedule import WINDOW, landmark_of
from jaxgrad.optim.skips import STEP_COUNTER, Position

Signals = Mapping[str, np.ndarray]  # by "signal.key"; `jaxgrad/optim/signals` says what each is


@dataclasses.dataclass(frozen=True)
class Leaves:
    """What never changes about the rows."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    ranks: tuple[int, ...]  # the place in `order`, or -1
    frozen: tuple[bool, ...]  # matched by `frozen`, or the optimizer ignores its gradient
    described: tuple[ParamInfo | None, ...] | None = None  # from `model`

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.array([math.prod(shape) for shape in self.shapes], np.int64)

    @functools.cached_property
    def infos(self) -> tuple[ParamInfo, ...]:
        """What each row is."""
        return row_infos(self.names, self.shapes, self.described, self.ranks, self.frozen)


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    """Some steps, oldest first. A value whose `StepFlag` is missing is a placeholder."""

    steps: np.ndarray  # int[steps]
    flags: np.ndarray  # int[steps]: `StepFlag` bits
    stages: np.ndarray  # int[steps]: the index in `STAGES`; 0 for a finite step
    losses: np.ndarray  # float[steps]
    global_norms: np.ndarray  # float[steps]
    loss_scales: np.ndarray  # float[steps]
    norms: np.ndarray  # float[steps, CHANNELS, rows]
    signals: Signals = dataclasses.field(default_factory=dict)  # any others, with steps on axis 0

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, chosen: slice | np.ndarray) -> Trace:
        signals = {name: column[chosen] for name, column in self.signals.items()}
        return Trace(*(column[chosen] for column in self.columns()), signals=signals)

    def has(self, flag: StepFlag) -> np.ndarray:
        """Which steps carry every bit of `flag`."""
        return self.flags & flag.value == flag.value

    def channel(self, name: str) -> np.ndarray:
        """`[steps, rows]` norms of the "gradient", the "update" or the "parameter"."""
        return self.norms[:, CHANNELS.index(name)]

    @staticmethod
    def join(traces: Sequence[Trace]) -> Trace:
        """The steps of all `traces` in order. Where a step repeats, the later trace wins."""
        traces = [trace for trace in traces if len(trace)] or traces[:1]
        shared = [name for name in traces[0].signals if all(name in t.signals for t in traces)]
        joined = Trace(
            *map(np.concatenate, zip(*(trace.columns() for trace in traces), strict=True)),
            signals={name: np.concatenate([t.signals[name] for t in traces]) for name in shared},
        )
        _, from_the_end = np.unique(joined.steps[::-1], return_index=True)
        return joined[len(joined) - 1 - from_the_end]

    def columns(self) -> list[np.ndarray]:
        """The fields before `signals`."""
        return [column for name, column in vars(self).items() if name != "signals"]


@dataclasses.dataclass(frozen=True, eq=False)
class Stats:
    """The full statistics of each row at one step."""

    step: int | None  # None if they were not taken by a watcher
    columns: Mapping[str, np.ndarray]  # [rows], by the names in `LeafStats`
    histograms: np.ndarray | None = None  # int64[rows, BINS]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @property
    def activity(self) -> dict[str, np.ndarray] | None:
        """The statistics that only activations have."""
        return {name: self[name] for name in ACTIVITY if name in self.columns} or None


@dataclasses.dataclass(frozen=True, eq=False)
class Activations:
    """Activation statistics. With `backward`, they are probes, in execution order."""

    names: tuple[str, ...]
    forward: Stats
    backward: Stats | None = None


@dataclasses.dataclass(frozen=True)
class Noise:
    """The gradient noise of one microbatch, averaged over `cycles`."""

    signal: float
    signal_error: float  # the standard error of `signal`
    noise: float
    cycles: int
    microbatches: float | None  # per update, as the run stands


@dataclasses.dataclass(frozen=True, eq=False)
class Incident:
    """A non-finite step, with the evidence from before it."""

    step: int
    lead_up: Trace  # ends with that step
    stats_before: Stats | None
    probes: Activations | None


@dataclasses.dataclass(frozen=True)
class Skips:
    """The steps that one mechanism near the watcher swallowed. Some counts are lower bounds."""

    by: str  # "apply_if_finite", "zero_nans", "skip_not_finite", "adaptive_clip", "guard", ...
    position: Position
    nonfinite: int = 0
    outliers: int = 0
    unseen: int = 0  # steps that the watcher never counted
    in_a_row: int | None = None  # up to the latest step
    last_step: int | None = None  # by that mechanism's own count
    layers: tuple[str, ...] = ()
    loss_scale: float | None = None  # of a loss scaler beside the step counter


@dataclasses.dataclass(frozen=True, eq=False)
class Snapshot:
    """One moment of a run."""

    leaves: Leaves
    start: int  # the step at which watching began
    step: int  # the next step
    recent: Trace  # the last `history` steps
    older: Trace  # the steps before those that are in `window` or `landmarks`
    history: int = 1
    stats: Stats | None = None
    signals: Signals = dataclasses.field(default_factory=dict)
    noise: Noise | None = None
    incident: Incident | None = None  # the first non-finite step
    latest_incident: Incident | None = None  # the start of a later streak that is still going on
    nonfinite_steps: int = 0  # that the watcher saw
    skips: tuple[Skips, ...] = ()
    activations: Activations | None = None
    notes: tuple[str, ...] = ()  # what the watcher's place in the optimizer hides from it

    @functools.cached_property
    def window(self) -> Trace:
        """The last `WINDOW` steps, whatever `history` is."""
        return self._known(lambda steps: steps >= self.step - WINDOW)

    @functools.cached_property
    def landmarks(self) -> Trace:
        """Ever sparser steps since `start`. They may overlap `window`."""
        return self._known(lambda steps: landmark_of(steps - self.start)[1])

    @property
    def rejected_steps(self) -> int:
        """The non-finite steps that a wrapper kept from the watcher."""
        wrappers = (skips for skips in self.skips if skips.by != STEP_COUNTER)
        return sum(min(skips.unseen, skips.nonfinite) for skips in wrappers)

    @property
    def all_nonfinite_steps(self) -> int:
        """Those that the watcher saw, those kept from it, and those that reached it as zeros."""
        zeroed = (skips.nonfinite for skips in self.skips if skips.position == "before")
        return max([self.nonfinite_steps, *zeroed]) + self.rejected_steps

    def _known(self, is_wanted: Any) -> Trace:
        older, recent = (trace[is_wanted(trace.steps)] for trace in (self.older, self.recent))
        return Trace.join([older, recent]) if len(older) else recent
