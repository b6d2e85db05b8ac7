"""Room in the watch state for the probes of the latest step and of the first non-finite one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxgrad.measure.devices import choose
from jaxgrad.measure.stats import TreeStats, blank_table
from jaxgrad.optim.incident import Reading
from jaxgrad.optim.journal import UNUSED
from jaxgrad.optim.text import to_bytes

DEFAULT_CAPACITY = 256
_NAME_BYTES = 96  # on average


class ProbeReading(NamedTuple):
    """The probes of one step, padded to the capacity."""

    probe_names: jax.Array  # uint8
    probe_forward: Reading
    probe_backward: Reading


class ProbeSlots(NamedTuple):
    probes_latest: ProbeReading
    probes_at_incident: ProbeReading


def blank_slots(capacity: int, dtype: Any) -> ProbeSlots:
    """Room for `capacity` probe rows."""

    def reading(activity: bool) -> Reading:
        return Reading(jnp.int32(UNUSED), blank_table(capacity, dtype, activity=activity))

    names = to_bytes([], capacity * _NAME_BYTES)
    return ProbeSlots(
        *(ProbeReading(jnp.array(names), reading(True), reading(False)) for _ in ProbeSlots._fields)
    )


def store_probes(
    slots: ProbeSlots | None, probes: tuple[TreeStats, TreeStats], step: jax.Array, open_: jax.Array
) -> ProbeSlots:
    """Keeps `probes` as the latest, and for the incident while that is still `open_`."""
    names = to_bytes(probes[0].names)
    needed = max(len(probes[0]), -(-len(names) // _NAME_BYTES))
    capacity = 0 if slots is None else len(slots.probes_latest.probe_names) // _NAME_BYTES
    if slots is None or needed > capacity:
        raise ValueError(
            f"`update` got probes that need {needed} rows, and the watch state has room for "
            f"{capacity}. Its size is fixed at `init`: build it with `watch(..., probes={needed})`."
        )

    def pad(column: jax.Array, like: jax.Array) -> jax.Array:
        return jnp.pad(column, ((0, capacity - len(column)), (0, 0))).astype(like.dtype)

    def reading(stats: TreeStats, like: Reading) -> Reading:
        table = stats.table
        if like.taken_table.row_activity is None:
            table = table._replace(row_activity=None)
        return Reading(step, jax.tree.map(pad, table, like.taken_table))

    padded_names = jnp.asarray(to_bytes(probes[0].names, capacity * _NAME_BYTES))
    latest = ProbeReading(padded_names, *map(reading, probes, slots.probes_latest[1:]))
    return ProbeSlots(latest, choose(open_, latest, slots.probes_at_incident))


def activations_are_bad(max_abs: Any, output_is_bad: Any) -> Any:
    """Whether the forward pass broke. An inf may be a mask, so it counts only if it did harm."""
    xp = max_abs.__array_namespace__()  # The host asks too.
    return xp.isnan(max_abs).any() | (xp.isinf(max_abs).any() & output_is_bad)
