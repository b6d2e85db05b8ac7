"""Flattens a traced program: inlines its calls, and opens its scans, branches and `shard_map`s.

A `while_loop` stays shut. No gradient passes back through one, so nothing in it trains.
"""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgrad.tracing import program
from jaxgrad.tracing.callback import SENDERS
from jaxgrad.tracing.loss.dataflow import CARRY, FINAL, SLICE, STACK, Dataflow, Node, Region, Tensor
from jaxgrad.tracing.loss.sharded import Joining, Run, ShardMap

# A branch with one of these may raise or never end, so it must not run unless it is taken.
_UNSAFE = SENDERS | {"while", "pure_callback", "io_callback"}


def open_program(body: Jaxpr, taken: Mapping[Hashable, int] | None = None) -> Dataflow:
    """The graph of `body`. Of each `cond` in `taken`, only that branch is kept."""
    opener = _Opener(taken or {})
    inputs = [_blank(var) for var in body.invars]
    outputs = opener.inline(body, inputs, _Scope())
    for operation in opener.operations:
        for tensor in dict.fromkeys(operation.inputs):
            tensor.readers.append(operation)
    constants = list(opener.constants.values())
    return Dataflow(
        opener.operations, inputs, outputs, constants, opener.conditions, opener.set_aside
    )


class _Scope(NamedTuple):
    regions: tuple[Region, ...] = ()
    callers: tuple[JaxprEqn, ...] = ()
    shard_map: ShardMap | None = None

    def within(self, eqn: JaxprEqn, *regions: Region) -> _Scope:
        return self._replace(regions=(*self.regions, *regions), callers=(*self.callers, eqn))


class _Opener:
    def __init__(self, taken: Mapping[Hashable, int]) -> None:
        self.operations: list[Node] = []
        self.constants: dict[int, Tensor] = {}
        self.conditions: dict[Hashable, Tensor] = {}
        self.set_aside: list[Tensor] = []
        self._taken = taken
        self._layouts: dict[Tensor, Joining] = {}

    def inline(self, body: Jaxpr, inputs: Sequence[Tensor], scope: _Scope) -> list[Tensor]:
        return program.evaluate(body, inputs, functools.partial(self._step, scope), self._constant)

    def _step(self, scope: _Scope, eqn: JaxprEqn, operands: list[Tensor]) -> list[Tensor]:
        name = eqn.primitive.name
        if name in program.PLAIN_CALLS or name == program.REMAT:
            regions = [Region(eqn, None)] * (name == program.REMAT)
            return self.inline(program.body_of(eqn), operands, scope.within(eqn, *regions))
        if name == "cond" and (results := self._open_cond(scope, eqn, operands)):
            return results
        if name in program.CUSTOM_DERIVATIVES:
            name = program.body_of(eqn).debug_info.func_name.strip("_")
        if scope.shard_map and name == "pvary":
            return operands
        if scope.shard_map:
            run, layouts = scope.shard_map.operation(eqn, list(map(self._layout, operands)))
            results = map(
                self._joined, [scope.shard_map] * len(layouts), eqn.outvars, layouts, strict=True
            )
            return self._add(scope, name, eqn, operands, list(results), run).outputs
        if name == "scan":
            return self._open_scan(scope, eqn, operands)
        if name == "shard_map":
            return self._open_shard_map(scope, eqn, operands)
        if name == "dot_general" and any(tensor.is_float for tensor in operands):
            operands = [self._as_float(scope, eqn, place, x) for place, x in enumerate(operands)]
        return self._add(scope, name, eqn, operands, list(map(_blank, eqn.outvars))).outputs

    def _as_float(self, scope: _Scope, product: Any, place: int, tensor: Tensor) -> Tensor:
        """A product casts whole numbers by itself, where no edit could scale them."""
        if tensor.is_float:
            return tensor
        dtype, given = product.outvars[0].aval.dtype, product.invars[place].aval
        (cast,) = jax.make_jaxpr(lambda x: x.astype(dtype))(given).eqns
        return self._step(scope, cast, [tensor])[0]

    def _open_scan(self, scope: _Scope, eqn: JaxprEqn, operands: list[Tensor]) -> list[Tensor]:
        inside = scope.within(eqn, Region(eqn, eqn.params["length"]))

        def edges(name: str, tensors: list[Tensor], variables: Sequence[Any]) -> list[Node]:
            at_edge = inside._replace(callers=scope.callers)
            pairs = zip(tensors, variables, strict=True)
            return [self._add(at_edge, name, eqn, [x], [_blank(var)]) for x, var in pairs]

        body = program.body_of(eqn)
        constants, first, scanned = program.scan_operands(eqn, operands)
        variables = body.invars[len(constants) :]
        carries = edges(CARRY, first, variables[: len(first)])
        slices = edges(SLICE, scanned, variables[len(first) :])
        results = self.inline(body, constants + [edge.output for edge in carries + slices], inside)
        for carry, following in zip(carries, results, strict=False):
            carry.inputs.append(following)
        finals = edges(FINAL, [carry.output for carry in carries], eqn.outvars[: len(first)])
        stacks = edges(STACK, results[len(first) :], eqn.outvars[len(first) :])
        return [edge.output for edge in finals + stacks]

    def _open_cond(self, scope: _Scope, eqn: JaxprEqn, operands: list[Tensor]) -> list[Tensor]:
        """One branch, or all of them and a choice among their results; nothing if it stays shut."""
        key, (index, *given) = tuple(map(id, (*scope.callers, eqn))), operands
        branches = eqn.params["branches"]
        if key in self._taken:
            self.set_aside += given
            return self.inline(branches[self._taken[key]], given, scope.within(eqn))
        names = {inner.primitive.name for body in branches for inner in program.all_equations(body)}
        if names & _UNSAFE or eqn.params.get("branches_platforms"):
            return []
        self.conditions[key] = index
        if scope.shard_map:
            return []

        def entering(x: Tensor, branch: int) -> Tensor:
            """A branch that is not taken must send back no gradient, not even NaN."""

            def gate(values: Sequence[Any]) -> list[Any]:
                return [jnp.where(values[1] == branch, values[0], lax.stop_gradient(values[0]))]

            copy = Tensor(x.shape, x.dtype)
            return self._add(scope, "copy", eqn, [x, index], [copy], gate).output

        each = [
            self.inline(
                body, [entering(x, i) if x.is_float else x for x in given], scope.within(eqn)
            )
            for i, body in enumerate(branches)
        ]
        return [
            self._add(scope, "select_n", eqn, [index, *options], [_blank(var)], _select).output
            for var, *options in zip(eqn.outvars, *each, strict=True)
        ]

    def _open_shard_map(self, scope: _Scope, eqn: JaxprEqn, operands: list[Tensor]) -> list[Tensor]:
        shard_map, body = ShardMap(eqn), program.body_of(eqn)

        def edge(x: Tensor, var: Any, spec: Any, is_entry: bool) -> Tensor:
            layout = shard_map.layout(var, spec)
            run = list if is_entry else shard_map.moving(self._layout(x), layout)
            result = self._joined(shard_map, var, layout)
            name = "copy" if result.shape == x.shape else eqn.primitive.name
            return self._add(scope, name, eqn, [x], [result], run).output

        entries = zip(operands, body.invars, eqn.params["in_specs"], strict=True)
        inside = scope.within(eqn)._replace(shard_map=shard_map)
        results = self.inline(program.body_of(eqn), [edge(*e, True) for e in entries], inside)
        exits = zip(results, body.outvars, eqn.params["out_specs"], strict=True)
        return [edge(*each, False) for each in exits]

    def _layout(self, tensor: Tensor) -> Joining:
        return self._layouts.get(tensor, Joining(tensor.shape, {}))

    def _joined(self, shard_map: ShardMap, var: Any, layout: Joining) -> Tensor:
        tensor = Tensor(shard_map.whole_shape(layout), _blank(var).dtype)
        self._layouts[tensor] = layout
        return tensor

    def _add(
        self,
        scope: _Scope,
        name: str,
        eqn: JaxprEqn,
        operands: list[Tensor],
        results: list[Tensor],
        run: Run | None = None,
    ) -> Node:
        run = run or functools.partial(program.bind, eqn)
        operation = Node(name, eqn, operands, results, scope.regions, scope.callers, run)
        for tensor in results:
            tensor.maker = operation
        self.operations.append(operation)
        return operation

    def _constant(self, value: Any, _: JaxprEqn | None) -> Tensor:
        tensor = Tensor(np.shape(value), jax.typeof(value).dtype, constant=value)
        return self.constants.setdefault(id(value), tensor) if tensor.shape else tensor


def _select(values: Sequence[Any]) -> list[Any]:
    return [lax.select_n(*values)]


def _blank(var: Any) -> Tensor:
    return Tensor(getattr(var.aval, "shape", ()), getattr(var.aval, "dtype", jax.dtypes.float0))
