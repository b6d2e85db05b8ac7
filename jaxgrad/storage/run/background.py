"""Holds what compiled code sends, so that a fast run writes it rarely and in bulk."""

import threading
import time
import weakref
from collections.abc import Callable

# After a write comes a pause that keeps writing to this share of the time. Short runs need none.
_SHARE_OF_TIME, _LONGEST_PAUSE_SECONDS, _FREE_SECONDS = 0.005, 5.0, 0.05
_MOST_ITEMS, _MOST_BYTES = 128, 2**27  # These end a pause. At twice as many, the sender must wait.

# One for all files, since an `on_finding` that is called under it may read any of them.
WRITING = threading.RLock()


class Backlog[Item]:
    """Passes items on to `write`, in order: singly in a slow run, many at once in a fast one."""

    def __init__(self, write: Callable[[list[Item]], None]) -> None:
        self._write, self._items, self._bytes = write, list[Item](), 0
        self._free_seconds, self._pause_ends, self._is_writing = _FREE_SECONDS, 0.0, False
        self._hurry, self._taking = threading.Event(), threading.Lock()
        _backlogs.add(self)

    def add(self, item: Item, size: int, is_urgent: bool) -> None:
        """Writes an `item` of `size` bytes now or, during a pause, leaves it to a thread."""
        with self._taking:
            self._items.append(item)
            self._bytes += size
            is_first, hurry = len(self._items) == 1, self._hurry
            fullness = max(len(self._items) / _MOST_ITEMS, self._bytes / _MOST_BYTES)
        is_paused = self._is_writing or time.monotonic() < self._pause_ends
        if is_urgent or fullness >= 1:
            hurry.set()
        if fullness >= 2 or (is_first and not (is_paused and self._defer(hurry))):
            self.write()

    def write(self) -> None:
        """Returns once every item so far is written, unless it is called from that writing."""
        with WRITING:
            if self._is_writing or not self._items:
                return
            self._is_writing, began = True, time.thread_time()
            with self._taking:
                items, self._items, self._bytes = self._items, [], 0
                self._hurry.set()
                self._hurry = threading.Event()
            try:
                self._write(items)
            finally:
                self._is_writing = False
            seconds = time.thread_time() - began
            self._free_seconds -= seconds
            pause = min(seconds / _SHARE_OF_TIME, _LONGEST_PAUSE_SECONDS)
            self._pause_ends = time.monotonic() + pause * (self._free_seconds < 0)

    def _defer(self, hurry: threading.Event) -> bool:
        """Starts the thread for the items that share `hurry`, if that is possible."""

        def write_after_the_pause() -> None:
            with WRITING:  # A write that is under way has yet to set its pause.
                pause = self._pause_ends - time.monotonic()
            hurry.wait(pause)
            if hurry is self._hurry:  # Otherwise they have been written meanwhile.
                self.write()

        try:
            threading.Thread(target=write_after_the_pause, name="jaxgrad", daemon=True).start()
        except RuntimeError:  # Python is exiting while the device still runs.
            return False
        return True


_backlogs: weakref.WeakSet[Backlog] = weakref.WeakSet()


def wait_for_writes() -> None:
    """Returns once everything that any backlog holds is written."""
    for backlog in list(_backlogs):
        backlog.write()
