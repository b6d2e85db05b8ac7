"""The three kinds of line in a run file, and how a step becomes one."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from jaxgrad.optim.journal import CHANNELS, STAGES, Mark
from jaxgrad.records.rows import Stage
from jaxgrad.records.run.arrays import Packed, pack
from jaxgrad.records.snapshot import Trace
from jaxgrad.records.values import to_strict

FORMAT, VERSION = "jaxgrad-run", 1

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Header(msgspec.Struct, tag_field="kind", tag="header"):
    """The first line."""

    format: str
    version: int


class StateLine(msgspec.Struct, tag_field="kind", tag="state", omit_defaults=True):
    """One record call. It precedes its steps, so that a step on disk never lacks its context."""

    first_step: Count  # of those that follow; it supersedes earlier lines from that step on
    nonfinite_before: Count
    changes: dict[str, msgspec.Raw]  # the snapshot's fields that differ from the last state line
    metrics: dict[str, float] = {}
    gap: tuple[int, int] | None = None  # the first and last step missed before `first_step`


class StepLine(msgspec.Struct, tag_field="kind", tag="step", gc=False):
    """One step."""

    step: Count
    loss: float | None
    global_norm: float
    loss_scale: float | None
    nonfinite: Stage | None
    marks: Count
    norms: Packed  # [CHANNELS, rows]


Line = Header | StateLine | StepLine

HEADER = msgspec.json.encode(Header(FORMAT, VERSION))
# Not strict, so that "NaN" and "Infinity" are read as floats.
decode_line = msgspec.json.Decoder(Line, strict=False).decode


def step_lines(trace: Trace) -> Iterator[StepLine]:
    """A line per step."""

    def known(column: np.ndarray, mark: Mark) -> list[Any]:
        return np.where(trace.has(mark), column.astype(object), None).tolist()  # pyright: ignore

    losses, scales = known(trace.losses, Mark.LOSS), known(trace.loss_scales, Mark.LOSS_SCALE)
    for place, step in enumerate(trace.steps.tolist()):
        yield StepLine(
            step=step,
            loss=to_strict(losses[place]),
            global_norm=to_strict(trace.global_norms[place].item()),
            loss_scale=to_strict(scales[place]),
            nonfinite=STAGES[trace.stages[place]],
            marks=int(trace.marks[place]),
            norms=pack(trace.norms[place]),
        )


def step_labels(line: StepLine) -> tuple[float, ...]:
    """All of `line` but its norms, in the order of `Trace` and with its placeholders."""
    loss, scale = (0.0 if value is None else value for value in (line.loss, line.loss_scale))
    return line.step, line.marks, STAGES.index(line.nonfinite), loss, line.global_norm, scale


def trace_of(labels: Sequence[tuple[float, ...]], norms: Sequence[np.ndarray], rows: int) -> Trace:
    """The trace of each step's `step_labels` and norms."""
    stacked = np.array(norms) if norms else np.zeros((0, len(CHANNELS), rows), np.float32)
    whole, real = np.split(np.array(labels, float).reshape(-1, 6).T, 2)
    return Trace(*whole.astype(np.int32), *real.astype(stacked.dtype), stacked)  # pyright: ignore
