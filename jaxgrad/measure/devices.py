"""What can be known at trace time about where values live, and how to keep results in place."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from jaxgrad.tracing.shards import mesh_of

AxisName = Hashable | Sequence[Hashable] | None


def replicate[Result](rows: Result) -> Result:
    """Keeps per-row results whole on every device.

    Layers stacked along a sharded axis would otherwise pass that sharding on to the rows they are
    joined with, and from there back to those rows' leaves.
    """
    mesh = mesh_of(jax.tree.leaves(rows))
    if mesh is None or not mesh.auto_axes:
        return rows
    return jax.lax.with_sharding_constraint(rows, NamedSharding(mesh, PartitionSpec()))


def mapped_axes(x: jax.Array, axis_name: AxisName) -> tuple[Hashable, ...]:
    """The `shard_map` and `pmap` axes along which `x` is a distinct shard."""
    named = () if axis_name is None else axis_name
    named = named if isinstance(named, tuple | list) else (named,)
    return tuple(sorted({*jax.typeof(x).manual_axis_type.varying, *named}, key=str))


def possible_shards(leaves: Sequence[jax.Array]) -> int:
    """A multiple of the number of parts that the compiler may split any one axis into."""
    mesh = mesh_of(leaves) or jax.sharding.get_abstract_mesh()
    if mesh.empty:
        # A traced value need not carry its mesh, so any device may hold a part.
        return jax.device_count()
    return math.prod(size for name, size in mesh.shape.items() if name not in mesh.manual_axes)


def place_beside(leaves: Sequence[jax.Array], state: Any) -> Any:
    """Replicates the unplaced arrays of `state` on the mesh of `leaves`.

    A step returns them there, so starting anywhere else would compile it twice.
    """
    mesh = mesh_of(leaves)
    if mesh is None or mesh.manual_axes:
        return state
    shardings = (getattr(leaf, "sharding", None) for leaf in leaves)
    concrete = next((s.mesh for s in shardings if isinstance(s, NamedSharding)), None)

    def place(x: Any) -> Any:
        if not isinstance(x, jax.Array) or mesh_of([x]) is not None:
            return x
        # Spelled as a step spells it, because the cache of compiled programs compares spellings.
        spec = PartitionSpec(*[None] * (x.ndim if mesh.explicit_axes else 0))
        replicated = NamedSharding(mesh if concrete is None else concrete, spec)
        if concrete is not None:
            return jax.device_put(x, replicated)
        constrain = jax.sharding.reshard if mesh.explicit_axes else jax.lax.with_sharding_constraint
        return constrain(x, replicated)

    return jax.tree.map(place, state)


def hashable_axes(axis_name: AxisName) -> AxisName:
    """`axis_name` in a form that `jit` takes as a static argument."""
    return tuple(axis_name) if isinstance(axis_name, list) else axis_name


def measure_if[Result](
    needed: jax.Array,
    measure: Callable[[], Result],
    otherwise: Result,
    leaves: Sequence[jax.Array],
    axis_name: AxisName,
) -> Result:
    """The result of `measure`, which reads `leaves`, if it is `needed`."""
    spread = possible_shards(leaves) > 1 or any(mapped_axes(x, axis_name) for x in leaves)
    if spread and jax.default_backend() == "cpu":
        # XLA:CPU does not order a branch's collectives with those outside it, and can deadlock.
        return choose(needed, measure(), otherwise)
    return jax.lax.cond(
        any_member(needed), lambda: choose(needed, measure(), otherwise), lambda: otherwise
    )


def only_after(measured: jax.Array, updates: Any) -> Any:
    """`updates`, which an accelerator may not apply before it has `measured` the parameters.

    It would otherwise overwrite them first, and keep a copy to measure.
    """
    if jax.default_backend() == "cpu" or not isinstance(measured, jax.core.Tracer):
        return updates

    # Leaf by leaf, because under `shard_map` a barrier's results all vary if one does.
    def delayed(x: Any) -> Any:
        return jax.lax.optimization_barrier((x, measured))[0] if isinstance(x, jax.Array) else x

    return jax.tree.map(delayed, updates)


@jax.custom_batching.custom_vmap
def any_member(condition: jax.Array) -> jax.Array:
    """`condition`, or under `vmap` whether it holds for any member.

    A `cond` on a condition that differs between members would run both its branches.
    """
    return condition


@any_member.def_vmap
def _(size: int, batched: Sequence[bool], conditions: jax.Array) -> tuple[jax.Array, bool]:
    return any_member(conditions.any(axis=0) if batched[0] else conditions), False


def choose[Result](condition: jax.Array, if_true: Result, if_false: Result) -> Result:
    """`jnp.where` over two pytrees, in the dtypes of the second."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a.astype(b.dtype), b), if_true, if_false)
