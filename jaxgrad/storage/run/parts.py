"""How each part of a `Snapshot` is spelt in a run file. The field names are the file's keys."""

from collections.abc import Mapping
from typing import Literal

import msgspec
import numpy as np

from jaxgrad.model.info import ParamInfo
from jaxgrad.optim.observation import STAGES
from jaxgrad.records.snapshot import Activations, Incident, Leaves, Noise, Skips, Stats, Trace
from jaxgrad.storage.run.arrays import Packed, pack


def pack_all(arrays: Mapping[str, np.ndarray]) -> dict[str, Packed]:
    """Each array, packed."""
    return {name: pack(array) for name, array in arrays.items()}


def unpack_all(arrays: Mapping[str, Packed]) -> dict[str, np.ndarray]:
    """The inverse of `pack_all`."""
    return {name: array.unpack() for name, array in arrays.items()}


class StoredLayers(msgspec.Struct, omit_defaults=True):
    """The rows."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    ranks: tuple[int, ...]
    frozen: tuple[bool, ...]
    described: tuple[ParamInfo | None, ...] | None = None

    @classmethod
    def of(cls, x: Leaves) -> StoredLayers:
        return cls(x.names, x.shapes, x.ranks, x.frozen, x.described)

    def load(self) -> Leaves:
        columns = (self.names, self.shapes, self.ranks, self.frozen, self.described)
        if len({len(column) for column in columns if column is not None}) > 1:
            raise ValueError("its lists of layers differ in length")
        return Leaves(*columns)


class StoredSteps(msgspec.Struct, omit_defaults=True):
    """Steps as columns, with the keys of a step line. `nonfinite` is an index into the stages."""

    step: Packed
    marks: Packed
    nonfinite: Packed
    loss: Packed
    global_norm: Packed
    loss_scale: Packed
    norms: Packed
    signals: dict[str, Packed] = {}

    @classmethod
    def of(cls, x: Trace) -> StoredSteps:
        return cls(*map(pack, x.columns()), signals=pack_all(x.signals))

    def load(self) -> Trace:
        *columns, signals = msgspec.structs.astuple(self)
        trace = Trace(*(column.unpack() for column in columns), signals=unpack_all(signals))
        if any(x.shape[:1] != self.step.shape for x in (*columns, *signals.values())):
            raise ValueError("its columns of steps differ in length")
        if not np.isin(trace.stages, range(len(STAGES))).all():
            raise ValueError("it has an unknown stage of a non-finite step")
        return trace


class StoredStats(msgspec.Struct, omit_defaults=True):
    """Statistics. Each array has one row per name in its list, and one column per layer."""

    step: int | None
    moment_names: tuple[str, ...]
    moments: Packed
    count_names: tuple[str, ...]
    counts: Packed
    histograms: Packed | None = None

    @classmethod
    def of(cls, x: Stats) -> StoredStats:
        reals = tuple(name for name, column in x.columns.items() if column.dtype.kind == "f")
        counts = tuple(name for name in x.columns if name not in reals)
        moments, tallies = (
            pack(np.array([x[name] for name in names])) for names in (reals, counts)
        )
        histograms = None if x.histograms is None else pack(x.histograms)
        return cls(x.step, reals, moments, counts, tallies, histograms)

    def load(self) -> Stats:
        columns = dict(zip(self.moment_names, self.moments.unpack(), strict=True))
        columns |= dict(zip(self.count_names, self.counts.unpack(), strict=True))
        return Stats(self.step, columns, self.histograms and self.histograms.unpack())


class StoredActivations(msgspec.Struct):
    """Activations or, with `backward`, probes."""

    names: tuple[str, ...]
    forward: StoredStats
    backward: StoredStats | None

    @classmethod
    def of(cls, x: Activations) -> StoredActivations:
        return cls(x.names, StoredStats.of(x.forward), x.backward and StoredStats.of(x.backward))

    def load(self) -> Activations:
        return Activations(self.names, self.forward.load(), self.backward and self.backward.load())


class StoredIncident(msgspec.Struct):
    """A non-finite step and its evidence."""

    step: int
    lead_up: StoredSteps
    stats_before: StoredStats | None
    probes: StoredActivations | None

    @classmethod
    def of(cls, x: Incident) -> StoredIncident:
        before = x.stats_before and StoredStats.of(x.stats_before)
        probes = x.probes and StoredActivations.of(x.probes)
        return cls(x.step, StoredSteps.of(x.lead_up), before, probes)

    def load(self) -> Incident:
        before, probes = (part and part.load() for part in (self.stats_before, self.probes))
        return Incident(self.step, self.lead_up.load(), before, probes)  # pyright: ignore


class _Plain(msgspec.Struct, omit_defaults=True):
    """A part whose keys are spelt as the fields in memory."""

    @classmethod
    def of(cls, x: object) -> _Plain:
        return msgspec.convert(x, cls, from_attributes=True)


class StoredNoise(_Plain):
    """The gradient noise of one microbatch."""

    signal: float
    signal_error: float
    noise: float
    cycles: int
    microbatches: float | None

    def load(self) -> Noise:
        return Noise(**msgspec.structs.asdict(self))


class StoredSkips(_Plain):
    """What one mechanism swallowed."""

    by: str
    position: Literal["around", "before", "inside"]
    nonfinite: int = 0
    outliers: int = 0
    unseen: int = 0
    in_a_row: int | None = None
    last_step: int | None = None
    layers: tuple[str, ...] = ()
    loss_scale: float | None = None

    def load(self) -> Skips:
        return Skips(**msgspec.structs.asdict(self))
