"""Reads the body of a `shard_map` as operations on whole arrays.

Each operation gets a `shard_map` of its own. Between them, the shards of a value are joined along
the axis that was split. Any axis would compute the same, but with that one a batch looks as it does
on one device.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.extend.core import JaxprEqn, jaxprs_in_params

from jaxgrad.tracing import program

SUMS = frozenset({"psum", "psum_invariant"})
_SAME_EVERYWHERE = SUMS | {"pmax", "pmin", "all_gather"}
_AXIS_PARAMS = ("axes", "axis_name")

Run = Callable[[Sequence[Any]], list[Any]]


class Joining(NamedTuple):
    """How the shards of a value are joined."""

    shape: tuple[int, ...]  # of one shard
    axes: dict[Any, int]  # for each mesh axis that it differs along, the array's axis

    @property
    def spec(self) -> jax.P:
        places = range(max(len(self.shape), bool(self.axes)))
        return jax.P(*(tuple(a for a in self.axes if self.axes[a] == i) or None for i in places))


class ShardMap:
    """One `shard_map`."""

    def __init__(self, eqn: JaxprEqn) -> None:
        self._params, self._axes = eqn.params, program.manual_axes(eqn)

    def layout(self, var: Any, spec: jax.P) -> Joining:
        """That of an operand or a result."""
        names = ((name,) if isinstance(name, str) else name or () for name in spec)
        return Joining(var.aval.shape, {a: i for i, own in enumerate(names) for a in own})

    def whole_shape(self, layout: Joining) -> tuple[int, ...]:
        sizes = self._params["mesh"].shape
        return tuple(
            size * math.prod(sizes[axis] for axis, place in layout.axes.items() if place == i)
            for i, size in enumerate(layout.shape or (1,) * bool(layout.axes))
        )

    def moving(self, source: Joining, target: Joining) -> Run:
        return self._mapped(list, [source], [target], [set(target.axes)])

    def operation(self, eqn: JaxprEqn, operands: list[Joining]) -> tuple[Run, list[Joining]]:
        """`eqn` on whole arrays, and the layouts of its results."""
        named = [eqn.params.get(key) for key in _AXIS_PARAMS]
        named = {a for own in named for a in (own if isinstance(own, tuple) else [own])}
        named &= {*self._axes}
        differing = {axis for layout in operands for axis in layout.axes}
        # A weight is left whole, though JAX marks it as varying, until an operation needs that.
        needed, made = [differing] * len(operands), [differing] * len(eqn.outvars)
        if named or any(jaxprs_in_params(eqn.params)):
            needed, made = (list(map(self._varying, own)) for own in (eqn.invars, eqn.outvars))
        if named and not self._params["check_vma"]:
            is_shared = eqn.primitive.name in _SAME_EVERYWHERE
            made = [differing - named if is_shared else differing | named] * len(made)
        results = [
            _result_layout(var, [axis for axis in self._axes if axis in axes], operands)
            for var, axes in zip(eqn.outvars, made, strict=True)
        ]
        return self._mapped(lambda x: program.bind(eqn, x), operands, results, needed), results

    def _varying(self, var: Any) -> set[Any]:
        return set(var.aval.manual_axis_type.varying if self._params["check_vma"] else self._axes)

    def _mapped(
        self, fn: Run, operands: list[Joining], results: list[Joining], needed: list[set[Any]]
    ) -> Run:
        def entering(x: Any, layout: Joining, axes: set[Any]) -> Any:
            x = x[0] if layout.axes and not layout.shape else x
            missing = tuple(a for a in self._axes if a in axes and a not in layout.axes)
            is_marked = missing and self._params["check_vma"]
            return lax.pcast(x, missing, to="varying") if is_marked else x

        def on_a_shard(values: list[Any]) -> list[Any]:
            pairs = zip(
                fn(list(map(entering, values, operands, needed, strict=True))),
                results,
                strict=True,
            )
            return [x[None] if layout.axes and not layout.shape else x for x, layout in pairs]

        mapped = jax.shard_map(
            on_a_shard,
            mesh=self._params["mesh"],
            in_specs=([layout.spec for layout in operands],),
            out_specs=[layout.spec for layout in results],
            axis_names=set(self._axes),
            check_vma=self._params["check_vma"],
        )
        return lambda values: mapped(list(map(self._placed, values, operands, strict=True)))

    def _placed(self, x: Any, layout: Joining) -> Any:
        """An edit may have moved it, and an explicit mesh does not move it back unasked."""
        mesh = self._params["mesh"]
        if {*mesh.explicit_axes} != {*mesh.axis_names} or {*self._axes} != {*mesh.axis_names}:
            return x
        return jax.reshard(x, jax.NamedSharding(mesh, layout.spec))


def _result_layout(var: Any, axes: list[Any], operands: list[Joining]) -> Joining:
    """Joins it along the axis that is as long as an operand's split one, and nearest to it."""
    shape = var.aval.shape

    def place(axis: Any) -> int:
        split = [(own.axes[axis], own.shape) for own in operands if own.shape and axis in own.axes]
        alike = [(abs(i - j), i) for j, old in split for i, n in enumerate(shape) if n == old[j]]
        return min(alike, default=(0, 0))[1]

    return Joining(shape, {axis: place(axis) for axis in axes})
