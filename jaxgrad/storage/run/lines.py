"""The kinds of line in a run file, and how steps become lines."""

import array
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np

from jaxgrad.optim.observation import CHANNELS, STAGES, StepFlag
from jaxgrad.records.rows import NonFiniteStage
from jaxgrad.records.snapshot import Trace
from jaxgrad.records.values import to_strict
from jaxgrad.storage.run.arrays import Packed, pack_each
from jaxgrad.storage.run.parts import StoredSteps

FORMAT, VERSION = "jaxgrad-run", 2
_BLOCK_BYTES = 2**22
_LABELS = 6  # the columns of a `Trace` before its norms

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class HeaderLine(msgspec.Struct, tag_field="kind", tag="header"):
    """The first line. It comes again where a later version continues the file."""

    format: str
    version: int


class StateLine(msgspec.Struct, tag_field="kind", tag="state", omit_defaults=True):
    """One record call. It precedes its steps, so that a step on disk never lacks its context."""

    first_step: Count  # of those that follow
    nonfinite_before: Count
    changes: msgspec.Raw  # `Changes`, in the version of the latest header
    metrics: dict[str, float] = {}
    gap: tuple[Count, Count] | None = None  # the first and last step missed before `first_step`
    member: tuple[Count, ...] = ()  # its index in a sweep
    sweep: tuple[Count, ...] = ()  # the shape of that sweep
    tentative: bool = False  # the caller of the optimizer may yet throw the last step away

    @property
    def supersedes(self) -> int:
        """The step from which earlier lines of this member no longer count."""
        return self.first_step if self.gap is None else self.gap[0]


class StepLine(msgspec.Struct, tag_field="kind", tag="step", gc=False, omit_defaults=True):
    """One step."""

    step: Count
    loss: float | None
    global_norm: float
    loss_scale: float | None
    nonfinite: NonFiniteStage | None
    marks: Count
    norms: Packed  # [CHANNELS, rows]
    signals: dict[str, Packed] | None = None


class BlockLine(StoredSteps, tag_field="kind", tag="steps"):
    """Many steps as columns, which are far quicker to write than a line for each."""


Line = HeaderLine | StateLine | StepLine | BlockLine

HEADER = msgspec.json.encode(HeaderLine(FORMAT, VERSION))
# Not strict, so that "NaN" and "Infinity" are read as floats.
decode_line = msgspec.json.Decoder(Line, strict=False).decode


def step_lines(trace: Trace) -> Iterator[StepLine]:
    """A line per step."""
    packed = zip(*map(pack_each, trace.signals.values()), strict=True)
    signals = [dict(zip(trace.signals, own, strict=True)) for own in packed] or [None] * len(trace)
    return map(
        StepLine,
        trace.steps.tolist(),
        _spelt(trace.losses, trace.has(StepFlag.LOSS)),
        _spelt(trace.global_norms, True),
        _spelt(trace.loss_scales, trace.has(StepFlag.LOSS_SCALE)),
        [STAGES[stage] for stage in trace.stages.tolist()],
        trace.flags.tolist(),
        pack_each(trace.norms),
        signals,
        strict=True,
    )


def block_lines(trace: Trace) -> Iterator[StoredSteps]:
    """A line per few megabytes of steps."""
    length = _BLOCK_BYTES // (trace.norms[:1].nbytes + 1) + 1
    return (BlockLine.of(trace[first : first + length]) for first in range(0, len(trace), length))


def _spelt(numbers: np.ndarray, known: np.ndarray | bool) -> list[Any]:
    values = np.where(known, numbers.astype(object), None).tolist()  # pyright: ignore
    return values if np.isfinite(numbers).all() else to_strict(values)


class StepTable:
    """Turns lines of steps back into a trace, in growing buffers that the trace then shares."""

    def __init__(self) -> None:
        self._labels, self._norms = array.array("d"), bytearray()
        self._dtype = np.dtype(np.float32)
        self._signals: dict[str, dict[int, np.ndarray]] = {}  # by the step's place

    @property
    def last(self) -> int:
        """The last step, or -1."""
        return int(self._labels[-_LABELS]) if self._labels else -1

    def append(self, line: StepLine) -> None:
        self._add_norms(line.norms.unpack())
        loss, scale = (0.0 if value is None else value for value in (line.loss, line.loss_scale))
        stage = STAGES.index(line.nonfinite)
        for name, packed in (line.signals or {}).items():
            self._signals.setdefault(name, {})[len(self._labels) // _LABELS] = packed.unpack()
        self._labels.extend((line.step, line.marks, stage, loss, line.global_norm, scale))

    def extend(self, block: Trace) -> None:
        self._add_norms(block.norms)
        for name, values in block.signals.items():
            self._signals.setdefault(name, {}).update(
                enumerate(values, len(self._labels) // _LABELS)
            )
        self._labels.frombytes(np.stack(block.columns()[:_LABELS], 1, dtype=float).tobytes())

    def _add_norms(self, norms: np.ndarray) -> None:
        if norms.itemsize > self._dtype.itemsize:
            self._norms = bytearray(np.frombuffer(self._norms, self._dtype).astype(np.float64).data)
            self._dtype = np.dtype(np.float64)
        self._norms += norms.astype(self._dtype, copy=False).tobytes()

    def pop(self) -> None:
        steps = len(self._labels) // _LABELS
        for values in self._signals.values():
            values.pop(steps - 1, None)
        del self._labels[-_LABELS:], self._norms[len(self._norms) // steps * (steps - 1) :]

    def trace(self, rows: int) -> Trace:
        """The steps. None can be added afterwards."""
        whole, real = np.split(np.array(self._labels).reshape(-1, _LABELS).T, 2)
        norms = np.frombuffer(self._norms, self._dtype).reshape(whole.shape[1], len(CHANNELS), rows)
        signals = {}
        for name, values in filter(lambda item: item[1], self._signals.items()):
            known = np.array(list(values.values()))
            signals[name] = np.full((len(norms), *known.shape[1:]), np.nan)
            signals[name][list(values)] = known
        return Trace(*whole.astype(np.int32), *real.astype(self._dtype), norms, signals)  # pyright: ignore
