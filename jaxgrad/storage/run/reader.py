"""Reads a run file, and says what is wrong with one that cannot be read."""

import codecs
import dataclasses
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np

from jaxgrad.optim.observation import CHANNELS
from jaxgrad.records.archive import Archive, Call, Member, Rollback
from jaxgrad.records.snapshot import Snapshot, Trace
from jaxgrad.storage.run.arrays import MAX_BYTES
from jaxgrad.storage.run.changes import Changes, apply_changes
from jaxgrad.storage.run.lines import (
    FORMAT,
    HEADER,
    VERSION,
    BlockLine,
    HeaderLine,
    Line,
    StateLine,
    StepLine,
    StepTable,
    decode_line,
)
from jaxgrad.storage.run.version_1 import Version1

_MAX_HEADER_BYTES = 4096
# Each makes a function that turns the `changes` of one version into those of the next.
_MIGRATIONS = (Version1,)
_LINE_START = b'{"kind":'


class RunFileError(ValueError):
    """A file is not a run file, is damaged, or is of a newer version."""


class Contents(NamedTuple):
    """What was read, and where a writer may go on."""

    archives: dict[Member, Archive]  # of every member that the file has ever had
    sweep: tuple[int, ...]  # the shape of the latest sweep
    end: int  # the offset after the last complete line; 0 if there is no header
    version: int | None  # of the last header

    @property
    def members(self) -> dict[Member, Archive]:
        """The runs of the latest sweep, in order. There is at least one."""
        return {i: self.archives[i] for i in sorted(self.archives) if _is_within(i, self.sweep)}


def read_run(file: BinaryIO, name: str, attempt: int | None = None) -> Contents:
    """Reads up to the end, or up to rollback number `attempt`. A torn last line is left out."""
    replay, end, torn, number = _FileReplay(attempt), 0, None, 0
    while raw := file.readline((MAX_BYTES if end else _MAX_HEADER_BYTES) + 1):
        number += 1
        if len(raw) > MAX_BYTES:
            raise _damaged(name, number, f"it is longer than the limit of {MAX_BYTES >> 20} MiB")
        text = raw.removeprefix(codecs.BOM_UTF8).strip()
        if not text:
            continue
        if torn:
            raise torn
        if not end and text != HEADER and HEADER.startswith(text):
            torn = _damaged(name, number, "it is cut short")
            continue
        if not end:
            _check_header(text, name, number)
        line = None
        try:
            line = decode_line(text)
            replay.add(line)
            if replay.runs[()].is_cut_off and not replay.sweep:
                break
        except (ValueError, RecursionError) as error:
            torn = _damaged(name, number, error)
            # What a killed writer leaves is the beginning of a line, and nothing after it.
            if line is None and type(error) is msgspec.DecodeError and _is_cut_short(raw, text):
                continue
            raise torn from None
        end = file.tell()
    archives = {member: run.archive() for member, run in replay.runs.items()}
    return Contents(archives, replay.sweep, end, replay.version)


def _is_within(member: Member, sweep: tuple[int, ...]) -> bool:
    return len(member) == len(sweep) and all(map(int.__lt__, member, sweep, strict=True))


def _is_cut_short(raw: bytes, text: bytes) -> bool:
    # An editor may have ended the line since.
    unclosed = text.count(b"{") > text.count(b"}")
    return not raw.endswith(b"\n") or (
        unclosed and _LINE_START.startswith(text[: len(_LINE_START)])
    )


def _check_header(text: bytes, name: str, number: int) -> None:
    try:
        header = msgspec.json.decode(text, type=HeaderLine)
    except ValueError, RecursionError:
        header = None
    if header is None or header.format != FORMAT:
        raise RunFileError(
            f"{name} is not a jaxgrad run file: line {number} is not its header. Give the path "
            "that `jaxgrad.Recorder` wrote to; a report's JSON opens with `Report.from_json`."
        )
    if not 1 <= header.version <= VERSION:
        raise RunFileError(
            f"{name} has format version {header.version} (line {number}), and this jaxgrad reads "
            f"up to version {VERSION}. Upgrade jaxgrad."
        )


def _damaged(name: str, number: int, cause: object) -> RunFileError:
    return RunFileError(
        f"{name} is damaged at line {number}: {cause}. The lines before it are sound, so a copy "
        "that stops there will open."
    )


class _FileReplay:
    """Hands each line to the member that it belongs to."""

    def __init__(self, attempt: int | None) -> None:
        self.version: int | None = None
        self.sweep: tuple[int, ...] = ()
        self.runs: dict[Member, _RunReplay] = {(): _RunReplay(attempt)}
        self._current = self.runs[()]
        self._migrations: list[Any] = []

    def add(self, line: Line) -> None:
        if isinstance(line, StepLine):
            self._current.add_step(line)
        elif isinstance(line, BlockLine):
            self._current.add_block(line.load())
        elif isinstance(line, StateLine):
            self._add_state(line)
        elif line.format == FORMAT and 1 <= line.version <= VERSION:
            self.version = line.version
            self._migrations = [make() for make in _MIGRATIONS[line.version - 1 :]]
        else:
            raise ValueError("it begins a file of another format, or of a newer version")

    def _add_state(self, line: StateLine) -> None:
        if not _is_within(line.member, line.sweep):
            raise ValueError(f"a sweep of shape {line.sweep} has no member {line.member}")
        changes = msgspec.json.decode(line.changes, type=dict[str, Any])
        for migrate in self._migrations:
            changes = migrate(changes)
        if line.member not in self.runs:
            self.runs[line.member] = _RunReplay(self._current.attempt)
        self._current, self.sweep = self.runs[line.member], line.sweep
        self._current.add_state(line, msgspec.convert(changes, Changes, strict=False))


@dataclasses.dataclass
class _RunReplay:
    """Applies the lines of one member in order, up to rollback number `attempt`."""

    attempt: int | None
    is_cut_off: bool = False
    tentative_step: int | None = None
    snapshot: Snapshot | None = None
    steps: StepTable = dataclasses.field(default_factory=StepTable)
    owners: list[Call] = dataclasses.field(default_factory=list)
    calls: list[Call] = dataclasses.field(default_factory=list)
    rollbacks: list[Rollback] = dataclasses.field(default_factory=list)

    @property
    def rows(self) -> int:
        return len(self.snapshot.leaves.names) if self.snapshot else 0

    def archive(self) -> Archive:
        return Archive(self.steps.trace(self.rows), self.owners, self.calls, tuple(self.rollbacks))

    def add_state(self, line: StateLine, changes: Changes) -> None:
        resumed = line.supersedes
        rolls_back = resumed <= self.steps.last and resumed != self.tentative_step
        self.is_cut_off |= rolls_back and len(self.rollbacks) == self.attempt
        if self.is_cut_off:
            return
        snapshot = apply_changes(self.snapshot, changes)
        if self.snapshot and snapshot.leaves.names != self.snapshot.leaves.names:
            raise ValueError("it names other layers than the lines before it")
        if rolls_back:
            self.rollbacks.append(Rollback(self.steps.last, resumed))
        while self.steps.last >= resumed:
            self.steps.pop()
            self.owners.pop()
        while self.calls and self.calls[-1].step >= resumed:
            del self.calls[-1]
        self.snapshot, self.tentative_step = snapshot, snapshot.step - 1 if line.tentative else None
        self.calls.append(Call(snapshot, line.first_step, line.nonfinite_before, line.metrics))

    def add_step(self, line: StepLine) -> None:
        if not self.is_cut_off:
            self._require_fit(line.step, line.step, line.norms.shape)
            self.steps.append(line)
            self.owners.append(self.calls[-1])

    def add_block(self, block: Trace) -> None:
        if not self.is_cut_off and len(block):
            if (np.diff(block.steps) <= 0).any():
                raise ValueError("its steps are out of order")
            self._require_fit(block.steps[0], block.steps[-1], block.norms.shape[1:])
            self.steps.extend(block)
            self.owners += self.calls[-1:] * len(block)

    def _require_fit(self, first: int, last: int, norms_shape: tuple[int, ...]) -> None:
        if not (self.calls and self.steps.last < first and last <= self.calls[-1].step):
            raise ValueError(f"step {first} is out of order, or its state line is missing")
        if norms_shape != (len(CHANNELS), self.rows):
            raise ValueError(f"its norms have shape {norms_shape}, for {self.rows} layers")
