"""Runs the body of a `shard_map` one operation at a time.

Between operations, a value is an ordinary array with one more axis in front, over its shards.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn
from jax.sharding import AbstractMesh, PartitionSpec

from jaxgrad.tracing import program

Apply = Callable[[Sequence[Any]], list[Any]]


def mesh_of(leaves: Sequence[jax.Array]) -> AbstractMesh | None:
    """The mesh that the types of `leaves` name, if any."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in leaves)
    return next((mesh for mesh in meshes if not mesh.empty), None)


class Shards:
    """The devices of one `shard_map`."""

    def __init__(self, eqn: JaxprEqn) -> None:
        self._params = eqn.params
        self._body = program.body_of(eqn)
        self._axes = program.manual_axes(eqn)
        self.operation = functools.cache(self._operation)

    def split(self, place: int) -> Apply:
        """Takes operand number `place` into the body."""
        specs = [self._params["in_specs"][place]], [self._spec(self._body.invars[place])]
        return self._mapped(lambda x: [x[0][None]], *specs)

    def join(self, place: int) -> Apply:
        """Takes result number `place` out of the body."""
        specs = [self._spec(self._body.outvars[place])], [self._params["out_specs"][place]]
        return self._mapped(lambda x: [x[0][0]], *specs)

    def constant(self, array: Any) -> jax.Array:
        if self._params["check_vma"]:
            return array[None]
        return self._mapped(lambda x: [x[0][None]], [PartitionSpec()], [self._spec(None)])([array])[
            0
        ]

    def _operation(self, eqn: JaxprEqn) -> Apply:
        def apply(operands: Sequence[Any]) -> list[Any]:
            return [result[None] for result in program.bind(eqn, [x[0] for x in operands])]

        return self._mapped(apply, *(list(map(self._spec, v)) for v in (eqn.invars, eqn.outvars)))

    def _spec(self, var: Any) -> PartitionSpec:
        varying = var.aval.manual_axis_type.varying if self._params["check_vma"] else self._axes
        return PartitionSpec(tuple(axis for axis in self._axes if axis in varying) or None)

    def _mapped(self, fn: Apply, in_specs: list[Any], out_specs: list[Any]) -> Apply:
        mapped = jax.shard_map(
            fn,
            mesh=self._params["mesh"],
            in_specs=(in_specs,),
            out_specs=out_specs,
            axis_names=set(self._axes),
            check_vma=self._params["check_vma"],
        )
        return jax.jit(mapped)
