"""Gathers leaves into a few batches, because compile time follows the number of operations."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec, auto_axes

from jaxgrad.measure.layout import Layout

AxisName = Hashable | Sequence[Hashable] | None
Result = TypeVar("Result")

# Up to this many entries, copying a leaf into a stack costs less than a kernel of its own.
_SMALL_LEAF = 2**14


class Batch(NamedTuple):
    """Arrays of one row shape and dtype, each with its rows on axis 0."""

    arrays: list[jax.Array]
    rows: list[int]
    axes: tuple[Hashable, ...]  # mapped axes over which each row is spread
    shards: int  # the compiler may split an axis into any divisor of this many parts
    small: bool

    @property
    def local_size(self) -> int:
        """The entries of one row that the traced program sees."""
        return math.prod(self.arrays[0].shape[1:])

    @property
    def size(self) -> int:
        """The entries of one row on all devices."""
        return self.local_size * math.prod(map(jax.lax.axis_size, self.axes))


def measure_rows(
    measure: Callable[[list[Batch]], Result],
    leaves: Sequence[jax.Array],
    layout: Layout,
    axis_name: AxisName = None,
) -> Result:
    """Runs `measure` on batches of `leaves` and puts its rows in the layout's order.

    `measure` returns a pytree of arrays that have the batches' rows, in turn, on axis 0.
    """

    def run(leaves: Sequence[jax.Array]) -> Result:
        batches = _gather(leaves, layout, axis_name)
        order = np.argsort([row for batch in batches for row in batch.rows]).astype(np.int32)
        return jax.tree.map(lambda column: column[order], measure(batches))

    mesh = mesh_of(leaves)
    if mesh is None:
        return run(leaves)
    replicated = NamedSharding(mesh, PartitionSpec())
    if mesh.explicit_axes:
        # Explicit axes refuse to stack unlike shardings; the compiler is free to.
        return cast(
            Result, auto_axes(run, axes=mesh.explicit_axes, out_sharding=replicated)(leaves)
        )
    rows = run(leaves)
    return jax.lax.with_sharding_constraint(rows, replicated) if mesh.auto_axes else rows


def mesh_of(leaves: Sequence[jax.Array]) -> AbstractMesh | None:
    """The mesh that the types of `leaves` name, if any."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in leaves)
    return next((mesh for mesh in meshes if not mesh.empty), None)


def widen(x: jax.Array) -> jax.Array:
    """Real values of float32 or wider; a complex value becomes its magnitude."""
    x = jnp.abs(x) if jnp.iscomplexobj(x) else x
    return x.astype(working_dtype(x.dtype))


def working_dtype(*dtypes: Any) -> np.dtype:
    """The dtype in which leaves of `dtypes` are measured."""
    wide = any(dtype in (np.float64, np.complex128) for dtype in dtypes)
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def mapped_axes(x: jax.Array, axis_name: AxisName) -> tuple[Hashable, ...]:
    """The `shard_map` and `pmap` axes along which `x` is a distinct shard."""
    named = () if axis_name is None else axis_name
    named = named if isinstance(named, tuple | list) else (named,)
    return tuple(sorted({*jax.typeof(x).manual_axis_type.varying, *named}, key=str))


def _gather(leaves: Sequence[jax.Array], layout: Layout, axis_name: AxisName) -> list[Batch]:
    shards = _possible_shards(leaves)
    groups: dict[Hashable, list[int]] = {}
    for index, (x, leaf) in enumerate(zip(leaves, layout.leaves, strict=True)):
        small = x.size <= _SMALL_LEAF
        # Large leaves may be sharded differently, and a shared batch would move their partial sums.
        apart = index if shards > 1 and not small else None
        key = (small, apart, x.shape, x.dtype, leaf.stacked, mapped_axes(x, axis_name))
        groups.setdefault(key, []).append(index)

    batches = []
    for members in groups.values():
        arrays = [leaves[index] for index in members]
        small, stacked = arrays[0].size <= _SMALL_LEAF, layout.leaves[members[0]].stacked
        if small:
            arrays = [jnp.concatenate(arrays) if stacked else jnp.stack(arrays)]
        elif not stacked:
            arrays = [x[None] for x in arrays]
        rows = [row for index in members for row in layout.leaves[index].rows]
        axes = mapped_axes(arrays[0], axis_name)
        batches.append(Batch(jax.lax.stop_gradient(arrays), rows, axes, shards, small))
    return sorted(batches, key=lambda batch: (working_dtype(batch.arrays[0].dtype), batch.small))


def _possible_shards(leaves: Sequence[jax.Array]) -> int:
    """A multiple of the number of parts that the compiler may split any one axis into."""
    mesh = mesh_of(leaves) or jax.sharding.get_abstract_mesh()
    if mesh.empty:
        # A traced value need not carry its mesh, so any device may hold a part.
        return jax.device_count()
    return math.prod(size for name, size in mesh.shape.items() if name not in mesh.manual_axes)
