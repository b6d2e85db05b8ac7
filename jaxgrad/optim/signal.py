"""How a tracked signal is declared: what it stores, how a step updates it, how it is read."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

lazy from jaxgrad.optim.observation import Observation

Values = Mapping[str, Any]  # arrays by the name of their column
Shapes = Sequence[tuple[int, ...]]

ROWS, PROBES = "rows", "probes"
_SAMPLES_REMEMBERED = 12


class Store(enum.StrEnum):
    """A table of the state. `schedule.py` says which of its slots a step writes."""

    STEPS = "steps"  # a slot per kept step
    TOTALS = "totals"  # updated on every step
    PERIODS = "periods"  # a slot per stretch of the run, updated on each of its steps
    SAMPLES = "samples"  # updated on sampled steps
    STATISTICS = "statistics"  # every `every` steps
    HISTOGRAMS = "histograms"  # likewise, if asked for
    PROBES = "probes"  # on steps with probes, if there is room


class Column(NamedTuple):
    """An array that a signal stores. It starts as zeros, which must mean "not measured"."""

    kind: Literal["float", "int"]
    shape: tuple[int | str, ...] = ()  # `ROWS` and `PROBES` stand for their numbers
    labels: tuple[str, ...] = ()  # if given, the names of a further, leading axis


FLOAT, INT = Column("float"), Column("int")
FLOAT_BY_ROW, INT_BY_ROW = Column("float", (ROWS,)), Column("int", (ROWS,))


@dataclasses.dataclass(frozen=True, eq=False)
class Signal:
    """Something that the watcher tracks.

    `update(old, step)` runs on the device and returns the columns that change. `read(values,
    shapes)` runs on the host; what it returns for `key` becomes `Snapshot.signals["name.key"]`, or
    for `Store.STEPS` that entry of `Trace.signals`. In a store with several slots, they are axis 0.
    `borrowed` adds other signals' columns to `values`, each as `{name: "signal.column"}`.
    """

    name: str
    store: Store
    columns: Mapping[str, Column]
    update: Callable[[Values, Observation], Values] = lambda old, step: {}
    read: Callable[[Values, Shapes], Values] = lambda values, _: values
    borrowed: Mapping[str, str] = dataclasses.field(default_factory=dict)


def moving_averages(
    old: Values, valid: jax.Array, count: str = "samples", **new: jax.Array
) -> dict[str, jax.Array]:
    """Folds `new` into the averages in `old`, wherever it is `valid` and finite.

    The column `count` counts the samples. The first few weigh equally, and then old ones fade.
    """
    for value in new.values():
        valid &= jnp.isfinite(value)
    samples = old[count] + valid.astype(old[count].dtype)
    averaged = {count: samples}
    for name, value in new.items():
        mean = old[name]
        weight = 1 / jnp.clip(samples, 1, _SAMPLES_REMEMBERED).astype(mean.dtype)
        averaged[name] = jnp.where(valid, mean + weight * (value.astype(mean.dtype) - mean), mean)
    return averaged
