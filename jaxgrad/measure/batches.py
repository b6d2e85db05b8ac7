"""Gathers leaves into a few batches, because compile time follows the number of operations."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes

from jaxgrad.measure.devices import AxisName, mapped_axes, possible_shards, replicate
from jaxgrad.measure.packing import PackedRows, pack
from jaxgrad.model.layout import Layout
from jaxgrad.tracing.shards import mesh_of

# Up to this many entries, copying a leaf into a stack costs less than a kernel of its own.
_SMALL_LEAF = 2**14
_SHORT_LEAF, _SMALL_STACK, _FEW_LEAVES = 2**10, 2**15, 16


class Batch(NamedTuple):
    """Arrays of one row shape and dtype, each with its rows on axis 0."""

    arrays: list[jax.Array]
    rows: list[int]
    axes: tuple[Hashable, ...]  # mapped axes over which each row is spread
    shards: int  # the compiler may split an axis into any divisor of this many parts
    small: bool
    packed: PackedRows | None = None  # shared by neighbours that are too small for a kernel each

    @property
    def local_size(self) -> int:
        """The entries of one row that the traced program sees."""
        return math.prod(self.arrays[0].shape[1:])

    @property
    def size(self) -> int:
        """The entries of one row on all devices."""
        return self.local_size * math.prod(map(jax.lax.axis_size, self.axes))


class Gathered:
    """The leaves of trees that share a `layout`, gathered once for any number of measurements."""

    def __init__(
        self, trees: Sequence[Sequence[jax.Array]], layout: Layout, axis_name: AxisName = None
    ) -> None:
        self._leaves, self._trees = [leaf for tree in trees for leaf in tree], len(trees)
        self._gather = functools.partial(_gather, layout.repeated(len(trees)), axis_name)
        mesh = mesh_of(self._leaves)
        self._explicit_mesh = mesh if mesh is not None and mesh.explicit_axes else None
        self._batches = self._gather(self._leaves) if self._explicit_mesh is None else []

    def rows[Result](self, measure: Callable[[list[Batch]], Result]) -> Result:
        """Runs `measure` on the batches and puts its rows in the layout's order, tree by tree.

        `measure` returns a pytree of arrays that have the batches' rows, in turn, on axis 0.
        """

        def run(batches: list[Batch]) -> Result:
            order = np.argsort([row for batch in batches for row in batch.rows]).astype(np.int32)
            return replicate(jax.tree.map(lambda column: column[order], measure(batches)))

        if (mesh := self._explicit_mesh) is None:
            return run(self._batches)
        # Explicit axes refuse to stack unlike shardings; the compiler is free to.
        freed = auto_axes(
            lambda leaves: run(self._gather(leaves)),
            axes=mesh.explicit_axes,
            out_sharding=NamedSharding(mesh, PartitionSpec()),
        )
        return cast(Result, freed(self._leaves))

    def by_tree(self, measure: Callable[[list[Batch]], jax.Array]) -> jax.Array:
        """The `rows` of `measure` as `[trees, rows, ...]`."""
        rows = self.rows(measure)
        return rows.reshape(self._trees, -1, *rows.shape[1:])


def sharing_a_kernel(batches: Sequence[Batch]) -> list[list[Batch]]:
    """Splits `batches` into those that are packed together, and single ones."""
    runs = itertools.groupby(batches, lambda batch: id(batch.packed or batch))
    return [list(run) for _, run in runs]


def stack_alike(
    trees: Sequence[Sequence[jax.Array] | None], layout: Layout
) -> tuple[list[list[jax.Array] | None], Layout]:
    """`trees` with each crowd of small, equal leaves as one stacked leaf, and their layout.

    Every measurement would stack them anyway. Stacked once, they also enter a branch as one array.
    """
    given = [tree for tree in trees if tree is not None]
    groups: dict[Hashable, list[int]] = {}
    on_one_device = possible_shards(given[0]) == 1 and not any(
        mapped_axes(x, None) for x in given[0]
    )
    for index, leaf in enumerate(layout.leaves):
        joins = on_one_device and not leaf.stacked and math.prod(leaf.shape) <= _SMALL_LEAF
        kind = (leaf.shape, *(tree[index].dtype for tree in given))
        groups.setdefault(kind if joins else index, []).append(index)
    crowds = [members for members in groups.values() if len(members) > _FEW_LEAVES]
    alone = sorted(n for members in groups.values() if len(members) <= _FEW_LEAVES for n in members)
    leaves = [layout.leaves[index] for index in alone]
    for members in crowds:
        first, rows = layout.leaves[members[0]], [layout.leaves[n].rows[0] for n in members]
        shape = (len(rows), *first.shape)
        leaves.append(dataclasses.replace(first, shape=shape, stacked=True, rows=tuple(rows)))

    def stacked(tree: Sequence[jax.Array]) -> list[jax.Array]:
        return [tree[n] for n in alone] + [_stack([tree[n] for n in each]) for each in crowds]

    compact = dataclasses.replace(layout, leaves=tuple(leaves))
    return [None if tree is None else stacked(tree) for tree in trees], compact


def widen(x: jax.Array) -> jax.Array:
    """Real values of float32 or wider; a complex value becomes its magnitude."""
    x = jnp.abs(x) if jnp.iscomplexobj(x) else x
    return x.astype(working_dtype(x.dtype))


def working_dtype(*dtypes: Any) -> np.dtype:
    """The dtype in which leaves of `dtypes` are measured."""
    wide = any(jnp.dtype(dtype) in (np.float64, np.complex128) for dtype in dtypes)
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def _stack(arrays: Sequence[jax.Array]) -> jax.Array:
    if arrays[0].size > _SHORT_LEAF or len(arrays) <= _FEW_LEAVES:
        return jnp.stack(arrays)
    # The compiler unrolls short copies, and takes long over many. Equal parts are compiled once.
    starts = range(0, len(arrays), _FEW_LEAVES)
    parts = [jnp.stack(arrays[start : start + _FEW_LEAVES]) for start in starts]
    return jnp.concatenate(lax.optimization_barrier(parts))


def _gather(layout: Layout, axis_name: AxisName, leaves: Sequence[jax.Array]) -> list[Batch]:
    shards, leaves = possible_shards(leaves), lax.stop_gradient(list(leaves))
    groups: dict[Hashable, list[int]] = {}
    for index, (x, leaf) in enumerate(zip(leaves, layout.leaves, strict=True)):
        small = x.size <= _SMALL_LEAF
        # Large leaves may be sharded differently, and a shared batch would move their partial sums.
        apart = index if shards > 1 and not small else None
        key = (small, apart, x.shape, x.dtype, leaf.stacked, mapped_axes(x, axis_name))
        groups.setdefault(key, []).append(index)

    batches, loose = [], {}
    for members in groups.values():
        arrays = [leaves[index] for index in members]
        small, stacked = arrays[0].size <= _SMALL_LEAF, layout.leaves[members[0]].stacked
        few = len(arrays) <= _FEW_LEAVES and len(arrays) * arrays[0].size <= _SMALL_STACK
        if (few or not small) and not stacked:
            arrays, stacked = [lax.expand_dims(x, [0]) for x in arrays], True
        rows = [row for index in members for row in layout.leaves[index].rows]
        joined = [jnp.concatenate(arrays) if stacked else _stack(arrays)] if small else arrays
        batch = Batch(joined, rows, mapped_axes(arrays[0], axis_name), shards, small)
        if small and few:
            kind = (working_dtype(joined[0].dtype), batch.axes)
            loose.setdefault(kind, []).append((batch, arrays))
        else:
            batches.append(batch)
    for alike in loose.values():
        packed = pack([widen(x) for _, arrays in alike for x in arrays]) if len(alike) > 1 else None
        batches += [batch._replace(packed=packed) for batch, _ in alike]
    return sorted(batches, key=lambda batch: (working_dtype(batch.arrays[0].dtype), batch.small))
