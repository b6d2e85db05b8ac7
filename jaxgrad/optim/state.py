"""The watcher's state. Checkpoints hold it, so its structure and shapes never change.

Field names avoid those of optax's states, which `optax.tree.get` finds by name at any depth.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxgrad.model.layout import Layout
from jaxgrad.optim import schedule, tables
from jaxgrad.optim.header import Header, write_header
from jaxgrad.optim.options import Options
from jaxgrad.optim.signal import Store, Values
from jaxgrad.optim.tables import Sizes

VERSION = 2
RESTORE = "`opt_state = jaxgrad.restore(tx, saved, params)`"
_DETACH = "`jaxgrad.detach(opt_state)` gives the optimizer's own state."


class Log(NamedTuple):
    """Everything that a watcher remembers: a header, and a `[slots, words]` table per `Store`."""

    watch_version: jax.Array  # int32
    watch_header: jax.Array  # uint8
    watch_steps: jax.Array
    watch_totals: jax.Array
    watch_periods: jax.Array
    watch_samples: jax.Array
    watch_statistics: jax.Array
    watch_histograms: jax.Array | None
    watch_probes: jax.Array | None

    def table(self, store: Store) -> Any:
        """`None` for a store that was not asked for."""
        return getattr(self, f"watch_{store}")

    def with_tables(self, changed: dict[Store, Any]) -> Log:
        return self._replace(**{f"watch_{store}": table for store, table in changed.items()})

    @property
    def sizes(self) -> Sizes:
        return Sizes(*(tables.count_in(s, self.table(s)) for s in (Store.STEPS, Store.PROBES)))

    def fields(self, store: Store) -> tables.Fields:
        return tables.fields(store, self.sizes)

    def totals(self) -> Values:
        """The columns of `Store.TOTALS`, such as "clock.step"."""
        return tables.unpack(self.watch_totals[..., 0, :], self.fields(Store.TOTALS))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Item 0 of a watched state is its log, with no {name!r}. {_DETACH}")


class _WatchFields(NamedTuple):
    watch_log: Log
    watched_state: Any  # None in a chain link


class WatchState(_WatchFields):
    """The state of `watch`. Attributes of the wrapped state, like `hyperparams`, show through."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.watched_state, name):
            raise AttributeError(f"Neither the watcher's nor the optimizer's state has {name!r}.")
        return getattr(self.watched_state, name)

    @property
    def count(self) -> Any:  # pyright: ignore
        """The wrapped state's, which `tuple.count` would hide."""
        return self.__getattr__("count")

    def _replace(self, **changes: Any) -> Self:  # pyright: ignore
        own = {name: changes.pop(name) for name in self._fields if name in changes}
        state = super()._replace(**own)
        if not changes:
            return state
        if not changes.keys() <= {*getattr(state.watched_state, "_fields", ())}:
            raise ValueError(f"The watched optimizer's state has no {sorted(changes)}. {_DETACH}")
        return state._replace(watched_state=state.watched_state._replace(**changes))


def require_version(version: Any) -> None:
    """Raises unless this release can step and read a log of `version`."""
    found = int(np.asarray(version).flat[0])
    if found != VERSION:
        remedy = "Upgrade jaxgrad" if found > VERSION else f"Migrate it with {RESTORE}"
        raise ValueError(
            f"This watch state has format version {found}, and this jaxgrad uses version "
            f"{VERSION}. {remedy}, or start a new history with `jaxgrad.attach`."
        )


def describe_log(
    options: Options, layout: Layout, frozen: Sequence[bool], sizes: Sizes, dtype: Any
) -> np.ndarray:
    """The header of a log that watches `layout`."""
    header = Header(
        label=options.name,
        precision=np.dtype(dtype).name,  # pyright: ignore
        names=layout.names,
        shapes=tuple(layout.by_row([leaf.row_shape for leaf in layout.leaves])),
        ranks=options.ranks(layout),
        frozen=tuple(frozen),
        described=options.described(layout),
        columns={store: dict(tables.fields(store, sizes)) for store in Store},
    )
    return write_header(header)


def blank_log(options: Options, layout: Layout, dtype: Any) -> Log:
    """The log before the first step."""
    sizes = Sizes(len(layout.names), options.probes)
    slots = {
        Store.STEPS: schedule.RING.start + max(options.history, schedule.WINDOW),
        Store.TOTALS: 1,
        Store.PERIODS: schedule.PERIODS,
        Store.SAMPLES: 1,
        Store.STATISTICS: schedule.AT_STREAK + 1,
        Store.HISTOGRAMS: 1 if options.histogram else 0,
        Store.PROBES: schedule.AT_STREAK + 1 if options.probes else 0,
    }
    words = tables.word_dtype(dtype)
    blank = (np.zeros((n, tables.width(s, sizes)), words) if n else None for s, n in slots.items())
    header = describe_log(options, layout, options.frozen_rows(layout), sizes, dtype)
    log = Log(np.int32(VERSION), header, *blank)  # pyright: ignore
    return jax.tree.map(
        jnp.array, _with_totals(log, {"clock.one": 1, "clock.history": options.history})
    )


def starting_at(log: Log, step: Any) -> Log:
    """A blank `log` whose first step will get the number `step`."""
    return _with_totals(log, {"clock.start": step, "clock.step": step})


def _with_totals(log: Log, changed: Values) -> Log:
    packed = tables.pack({**log.totals(), **changed}, log.fields(Store.TOTALS), log.watch_totals)
    return log._replace(watch_totals=packed[None])
