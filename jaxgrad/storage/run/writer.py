"""Appends what is new in each snapshot to a run file."""

import collections
import contextlib
import dataclasses
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from jaxgrad.model.names import list_choices
from jaxgrad.records.archive import Member
from jaxgrad.records.snapshot import Snapshot
from jaxgrad.records.values import to_strict
from jaxgrad.storage.run.arrays import MAX_BYTES
from jaxgrad.storage.run.changes import Changes, changes_between
from jaxgrad.storage.run.ledger import Ledger, News
from jaxgrad.storage.run.lines import HEADER, VERSION, StateLine, block_lines, step_lines
from jaxgrad.storage.run.lock import lock_for_writing
from jaxgrad.storage.run.reader import Contents, read_run

_encode_lines = msgspec.json.Encoder().encode_lines


class RunWriter:
    """Continues the run at `path`, or keeps one in memory. Other processes are locked out."""

    def __init__(self, path: Path | None) -> None:
        self.name = "The run in memory" if path is None else str(path)
        self._path, self._memory, self._lock = path and path.resolve(), io.BytesIO(), None
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.open("ab").close()
            # Before anything is read or cut: the last line may be one that a live job is writing.
            self._lock = lock_for_writing(self._path)
        archives, _, self._end, version = self.read()
        ledgers = {member: Ledger(archive) for member, archive in archives.items()}
        self._ledgers = collections.defaultdict(Ledger, ledgers)
        with self._open() as file:
            file.truncate(self._end)  # Drops a torn last line.
            file.seek(max(self._end - 1, 0))
            opening = b"" if file.read(1) in (b"", b"\n") else b"\n"
        self._append(opening + (b"" if version == VERSION else HEADER + b"\n"))

    def next_step(self, member: Member = ()) -> int:
        """The step after the last one written."""
        return self._ledgers[member].next_step

    def read(self) -> Contents:
        """Everything written so far."""
        with self._path.open("rb") if self._path else self._open() as file:
            file.seek(0)
            return read_run(file, self.name)

    def write(
        self,
        snapshot: Snapshot,
        metrics: dict[str, float],
        member: Member = (),
        sweep: tuple[int, ...] = (),
        tentative: bool = False,
        in_blocks: bool = False,
    ) -> News:
        """Appends all that is new in `snapshot` or nothing.

        The options are a `StateLine`'s, and whether the steps go `in_blocks` or get a line each.
        """
        ledger = self._ledgers[member]
        self._require_same_layers(ledger.last, snapshot.leaves.names)
        news = ledger.compare(snapshot)
        stored = dataclasses.replace(snapshot, recent=news.steps[:0], older=news.unrecorded)
        changes, gap = changes_between(ledger.last, stored), news.gap
        if changes == Changes() and not (metrics or len(news.steps)):
            return news
        state = StateLine(
            first_step=gap.stop,
            nonfinite_before=snapshot.nonfinite_steps - int(np.count_nonzero(news.steps.stages)),
            changes=msgspec.Raw(msgspec.json.encode(changes)),
            metrics=metrics and to_strict(metrics),
            gap=(gap[0], gap[-1]) if gap else None,
            member=member,
            sweep=sweep,
            tentative=tentative,
        )
        if len(opening := _encode_lines([state])) > MAX_BYTES:
            raise ValueError(
                f"This state takes more than the {MAX_BYTES >> 20} MiB that a line of a run file "
                "may hold. Watch fewer rows, or leave `histogram` off."
            )
        self._append(opening, _encode_lines((block_lines if in_blocks else step_lines)(news.steps)))
        ledger.enter(news, stored)
        return news

    def close(self) -> None:
        """Puts the file on the disk itself, and lets other processes write to it."""
        if self._lock is not None:
            # Nothing more can be done for a file that is gone, or on a disk that has failed.
            with contextlib.suppress(OSError), self._open() as file:
                os.fsync(file.fileno())
        self._lock = None

    def _require_same_layers(self, last: Snapshot | None, names: tuple[str, ...]) -> None:
        if last is not None and names != last.leaves.names:
            differing = list_choices(sorted(set(names) ^ set(last.leaves.names)))
            raise ValueError(
                f"{self.name} holds a model with other layers; only one of the two has "
                f"{differing}. Record each model to a path of its own."
            )

    @contextlib.contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        if self._path is None:
            yield self._memory
        else:
            # Unbuffered, so that a full disk shows at the write and not at the close.
            with self._path.open("r+b", buffering=0) as file:
                yield file

    def _append(self, *parts: bytes) -> None:
        with self._open() as file:
            if file.seek(0, os.SEEK_END) != self._end:
                raise RuntimeError(
                    f"{self.name} was changed by another writer. Give each run a path of its own, "
                    "or open a new `Recorder` to continue this file."
                )
            try:
                for rest in map(memoryview, parts):
                    while rest:
                        rest = rest[file.write(rest) :]
            except BaseException as error:
                file.truncate(self._end)
                error.add_note(f"{self.name} is as it was before this call, and can be continued.")
                raise
        self._end += sum(map(len, parts))
