"""Hands a watcher's log to the host from inside compiled code: the library's only callback."""

import contextlib
import contextvars
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxgrad.measure.devices import AxisName, mapped_axes
from jaxgrad.optim import schedule
from jaxgrad.optim.locate import FoundWatcher, find_watchers
from jaxgrad.optim.options import Options
from jaxgrad.optim.skips import skip_counters
from jaxgrad.tracing.callback import call_host

_held_back: contextvars.ContextVar[list[Outlet] | None]
_held_back = contextvars.ContextVar("jaxgrad_held_back", default=None)


class Due(enum.IntEnum):
    """Whether a member asks to be sent."""

    NO = 0
    ROUTINELY = 1
    URGENTLY = 2


class Parcel(NamedTuple):
    """What reaches the host. Under `vmap`, `due` and `contents` lead with its axes."""

    due: np.ndarray  # int8: a `Due` for each member
    contents: Any
    device: tuple[int, ...]  # the sender's index along mapped axes that may hold distinct runs
    devices: tuple[int, ...]  # the sizes of those axes


@runtime_checkable
class Sink(Protocol):
    """What `watch` needs of a `Recorder`."""

    def _send(self, source: Any, due: jax.Array, name: str | None, axis_name: AxisName) -> None: ...


class Outlet(NamedTuple):
    """A sink, and the options of the watcher that feeds it."""

    sink: Sink
    name: str | None
    axis_name: AxisName
    history: int

    @classmethod
    def to(cls, sink: Any, options: Options) -> Self:
        if not isinstance(sink, Sink):
            raise TypeError(
                f"`sink` is a {type(sink).__name__}. Pass a recorder, as in "
                '`sink=jaxgrad.Recorder("run.jsonl")`.'
            )
        return cls(sink, options.name, options.axis_name, options.history)


@contextlib.contextmanager
def held_back() -> Iterator[list[Outlet]]:
    """Collects the outlets that would send, for a wrapper that has yet to keep or undo the step."""
    token = _held_back.set(outlets := [])
    try:
        yield outlets
    finally:
        _held_back.reset(token)


def send_if_due(outlet: Outlet, state: Any) -> None:
    """Sends `state`, as it is right after a step, if its ring is full or it is in trouble."""
    if (outlets := _held_back.get()) is None:
        due = functools.reduce(jnp.maximum, (_due(w, outlet.history) for w in find_watchers(state)))
        outlet.sink._send(state, due, outlet.name, outlet.axis_name)
    elif outlet not in outlets:
        outlets.append(outlet)


def deliver(
    receive: Callable[[Parcel], None], contents: Any, due: jax.Array, axis_name: AxisName = None
) -> None:
    """Calls `receive` with a copy of `contents` if it is `due`: once for all vmapped members."""
    indices, sizes = [], ()
    for axis in jax.sharding.get_abstract_mesh().manual_axes:
        index = lax.axis_index(axis)
        if _holds_one_run(axis, index, contents, axis_name):
            due *= index == 0
        else:
            indices, sizes = [*indices, index], (*sizes, lax.axis_size(axis))

    def on_host(arguments: tuple[Any, ...]) -> None:
        indices, due, contents = arguments
        receive(Parcel(due, contents, tuple(int(np.ravel(i)[0]) for i in indices), sizes))

    @custom_vmap
    def call(*arguments: Any) -> tuple[()]:
        callback = functools.partial(call_host, on_host, arguments)
        lax.cond(arguments[1].any(), callback, lambda: None)
        return ()

    @call.def_vmap
    def _(size: int, batched: Sequence[Any], *arguments: Any) -> tuple[tuple[()], tuple[()]]:
        def spread(x: jax.Array, has_axis: bool) -> jax.Array:
            return x if has_axis else jnp.broadcast_to(x, (size, *x.shape))

        return call(*jax.tree.map(spread, arguments, tuple(batched))), ()

    if is_traced((due, contents)):
        call(indices, due, lax.stop_gradient(contents))
    elif due.any():  # Outside `jit`, the `cond` would be compiled anew on each step.
        call_host(on_host, (indices, due, contents))


def is_traced(tree: Any) -> bool:
    """Whether any leaf of `tree` belongs to `jit` or another transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _holds_one_run(axis: Any, index: jax.Array, contents: Any, axis_name: AxisName) -> bool:
    """Whether the devices along `axis` are known to have equal copies of `contents`."""
    if axis in mapped_axes(np.int32(0), axis_name):  # pyright: ignore
        return True
    # `pmap` does not track which values differ between devices, not even for the index itself.
    is_tracked = axis in mapped_axes(index, None)
    return is_tracked and not any(axis in mapped_axes(x, None) for x in jax.tree.leaves(contents))


def _due(watcher: FoundWatcher, history: int) -> jax.Array:
    totals = watcher.log.totals()
    slots = watcher.log.watch_steps.shape[-2] - schedule.RING.start
    age = totals["clock.step"] - totals["clock.start"]
    is_full = lax.rem(age, np.int32(min(history, slots))) == 0  # `%` would take two more kernels.
    # A guard around the watcher stops its clock.
    skipped = sum(c.counts["in_a_row"] for c in skip_counters(watcher) if c.position == "around")
    streak = totals["incidents.streak"] + skipped
    # Ever more rarely, so that a run that has died is not slowed down as well.
    is_urgent = (streak > 0) & (streak & (streak - 1) == 0)
    routine = jnp.where(is_full & (skipped == 0), np.int8(Due.ROUTINELY), np.int8(Due.NO))
    return jnp.where(is_urgent, np.int8(Due.URGENTLY), routine)
