"""Keeps a second process from writing to a run file."""

import os
import sys
import weakref
from pathlib import Path
lazy import fcntl  # Windows has none.

_held: weakref.WeakValueDictionary[tuple[int, int], WriteLock] = weakref.WeakValueDictionary()


class WriteLock:
    """Held until its last reference goes, or its process ends in any way."""

    def __init__(self, path: Path) -> None:
        descriptor = os.open(path, os.O_RDWR)
        self.release = weakref.finalize(self, os.close, descriptor)
        if sys.platform == "win32":
            return  # Its locks would keep readers out too.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            raise RuntimeError(
                f"{path} is in use by another writer, in a process that is still running. Give "
                "each run a path of its own, or end that process to continue this file."
            ) from None
        except OSError:
            pass  # Some cluster file systems have no locks. Writers still notice a changed file.


def lock_for_writing(path: Path) -> WriteLock:
    """This process's lock on `path`. Its writers share it, so a notebook cell can run again."""
    status = path.stat()
    identity = status.st_dev, status.st_ino
    return _held.get(identity) or _held.setdefault(identity, WriteLock(path))


def _forget_inherited_locks() -> None:
    """A forked data loader that outlives its job must not keep the restarted job out."""
    for lock in list(_held.values()):
        lock.release()
    _held.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_inherited_locks)
