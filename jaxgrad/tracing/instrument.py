"""Reruns a traced program with a tap at each probe.

Every body takes one sink and gives one reading per row, both in execution order.
"""

import enum
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.sharding import NamedSharding, PartitionSpec

from jaxgrad.tracing import program
from jaxgrad.tracing.marker import ProbeSpec, marker_p

Tapped = tuple[list[Any], jax.Array]  # results and readings


class Row(NamedTuple):
    """One execution of a probe."""

    name: str
    indices: tuple[int, ...]  # of the enclosing scans and `pmap`s, outermost first
    shape: tuple[int, ...]
    dtype: str


class Measurements(Protocol):
    """What stands in for a probe. A reading is one row of floats."""

    def blank(self, rows: int) -> jax.Array: ...
    def read(self, x: jax.Array, mark: ProbeSpec) -> jax.Array: ...
    def drain(self, x: jax.Array, sink: jax.Array) -> jax.Array: ...
    def update(self, old: jax.Array, new: jax.Array) -> jax.Array: ...


class Gradients(enum.Enum):
    """Which probes have their gradient measured."""

    ALL = enum.auto()
    EXISTING = enum.auto()  # those on values that are being differentiated anyway
    NONE = enum.auto()


class Instrumenter:
    """Finds and taps the probes of one program."""

    def __init__(self, taps: Measurements, gradients: Gradients = Gradients.ALL) -> None:
        self._taps, self._gradients = taps, gradients
        self._rows_by_body: dict[int, list[Row]] = {}

    def rows(self, body: Jaxpr) -> list[Row]:
        """The rows of `body`. Raises if a probe is where it cannot work."""
        if id(body) not in self._rows_by_body:
            self._rows_by_body[id(body)] = [row for eqn in body.eqns for row in self._rows(eqn)]
        return self._rows_by_body[id(body)]

    def run(self, body: Jaxpr, inputs: Sequence[Any], sinks: jax.Array) -> Tapped:
        """The results of `body` and the readings of its probes."""
        counts = [len(self._rows(eqn)) for eqn in body.eqns]
        remaining_counts = iter(counts)
        remaining_sinks = iter(_split(sinks, [count for count in counts if count]))
        readings = []

        def step(eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
            if not next(remaining_counts):
                return program.bind(eqn, operands)
            with program.context_of(eqn):
                results, own = self._rule(eqn)(eqn, operands, next(remaining_sinks))
            readings.append(own)
            return results

        results = program.evaluate(body, inputs, step)
        return results, jnp.concatenate(readings) if readings else self._taps.blank(0)

    def _rows(self, eqn: JaxprEqn) -> list[Row]:
        if eqn.primitive is marker_p:
            aval: Any = eqn.invars[0].aval
            return [Row(eqn.params["mark"].name, (), aval.shape, aval.dtype.name)]
        bodies = list(jaxprs_in_params(eqn.params))
        if eqn.primitive.name == "while":
            bodies = [eqn.params["body_jaxpr"], eqn.params["cond_jaxpr"]]
        rows = [row for body in bodies for row in self.rows(body)]
        if rows and (obstacle := _obstacle(eqn)):
            raise misplaced_probe(rows[0].name, *obstacle)
        if rows and (indices := _repeats(eqn)) is not None:
            steps = itertools.product(indices, rows)
            return [row._replace(indices=(index, *row.indices)) for index, row in steps]
        return rows

    def _rule(self, eqn: JaxprEqn) -> Callable[[JaxprEqn, list[Any], jax.Array], Tapped]:
        return {
            marker_p.name: self._probe,
            program.REMAT: self._remat,
            "scan": self._scan,
            "while": self._while,
            "cond": self._cond,
            **dict.fromkeys(program.CUSTOM_DERIVATIVES, self._custom_derivative),
            "shard_map": self._shard_map,
        }.get(eqn.primitive.name, self._call)

    def _probe(self, eqn: JaxprEqn, operands: list[Any], sink: jax.Array) -> Tapped:
        x = jnp.asarray(operands[0])
        reading = self._taps.read(x, eqn.params["mark"])
        if self._gradients is Gradients.EXISTING:
            sink = _only_if_differentiated(x, sink)
        return [x if self._gradients is Gradients.NONE else self._taps.drain(x, sink)], reading

    def _forward(self, body: Jaxpr, inputs: Sequence[Any]) -> Tapped:
        """As `run`, for a body that no backward pass goes through."""
        instrumenter = Instrumenter(self._taps, Gradients.NONE)
        return instrumenter.run(body, inputs, self._taps.blank(len(instrumenter.rows(body))))

    def _custom_derivative(self, eqn: JaxprEqn, operands: list[Any], _: Any) -> Tapped:
        # The rule replaces the body when it is differentiated, so a copy of the body is measured.
        _, readings = self._forward(program.body_of(eqn), lax.stop_gradient(operands))
        return program.bind(eqn, operands), readings

    def _while(self, eqn: JaxprEqn, operands: list[Any], _: Any) -> Tapped:
        for_test, constants, carry = program.while_operands(eqn, operands)
        body = program.while_body(eqn)
        fixed = constants if body is eqn.params["body_jaxpr"] else for_test + constants

        def iterate(state: Tapped) -> Tapped:
            carry, readings = self._forward(body, fixed + state[0])
            return carry, self._taps.update(state[1], readings[len(readings) - own :])

        def goes_on(state: Tapped) -> jax.Array:
            return jnp.any(program.while_test(eqn, for_test, state[0]))

        own = len(self.rows(eqn.params["body_jaxpr"]))
        carry, readings = lax.while_loop(goes_on, iterate, (carry, self._taps.blank(own)))
        _, of_last_test = self._forward(eqn.params["cond_jaxpr"], for_test + carry)
        return carry, jnp.concatenate([readings, of_last_test])

    def _call(self, eqn: JaxprEqn, operands: list[Any], sinks: jax.Array) -> Tapped:
        operands = _constrain(operands, eqn.params.get("in_shardings"))
        results, readings = self.run(program.body_of(eqn), operands, sinks)
        return _constrain(results, eqn.params.get("out_shardings")), readings

    def _remat(self, eqn: JaxprEqn, operands: list[Any], sinks: jax.Array) -> Tapped:
        return jax.checkpoint(
            functools.partial(self.run, program.body_of(eqn)),
            prevent_cse=bool(np.any(eqn.params["prevent_cse"])),
            policy=eqn.params["policy"],
        )(operands, sinks)

    def _scan(self, eqn: JaxprEqn, operands: list[Any], sinks: jax.Array) -> Tapped:
        constants, carry, scanned = program.scan_operands(eqn, operands)
        length, reverse, unroll = (eqn.params[key] for key in ("length", "reverse", "unroll"))

        def iterate(carry: list[Any], inputs: Tapped) -> tuple[list[Any], Tapped]:
            slices, sinks = inputs
            results, readings = self.run(program.body_of(eqn), constants + carry + slices, sinks)
            return results[: len(carry)], (results[len(carry) :], readings)

        by_index = sinks.reshape(length, -1, sinks.shape[-1])
        by_index = by_index[::-1] if reverse else by_index
        carry, (stacked, readings) = lax.scan(
            iterate, carry, (scanned, by_index), length, reverse, unroll
        )
        return carry + stacked, (readings[::-1] if reverse else readings).reshape(sinks.shape)

    def _cond(self, eqn: JaxprEqn, operands: list[Any], sinks: jax.Array) -> Tapped:
        bodies = eqn.params["branches"]
        counts = [len(self.rows(body)) for body in bodies]

        def branch(taken: int, operands: list[Any], sinks: jax.Array) -> Tapped:
            readings = list(map(self._taps.blank, counts))
            own_sinks = _split(sinks, counts)[taken]
            results, readings[taken] = self.run(bodies[taken], operands, own_sinks)
            return results, jnp.concatenate(readings)

        branches = [functools.partial(branch, taken) for taken in range(len(bodies))]
        return lax.switch(operands[0], branches, operands[1:], sinks)

    def _shard_map(self, eqn: JaxprEqn, operands: list[Any], sinks: jax.Array) -> Tapped:
        rows = (
            PartitionSpec() if eqn.params["check_vma"] else PartitionSpec(program.manual_axes(eqn))
        )
        return jax.shard_map(
            functools.partial(self.run, program.body_of(eqn)),
            mesh=eqn.params["mesh"],
            in_specs=(list(eqn.params["in_specs"]), rows),
            out_specs=(list(eqn.params["out_specs"]), rows),
            axis_names=eqn.params["newly_manual_axes"],
            check_vma=eqn.params["check_vma"],
        )(operands, sinks)


def misplaced_probe(name: str, place: str, remedy: str) -> ValueError:
    """The error for a probe that cannot be read."""
    return ValueError(f"The probe {name!r} is inside {place}. {remedy}")


def _repeats(eqn: JaxprEqn) -> range | None:
    """The indices for which each probe in `eqn` gets a row."""
    if eqn.primitive.name == "shard_map" and not eqn.params["check_vma"]:
        # Shards cannot be told from copies here, as in `pmap`, so each device keeps its own rows.
        return range(math.prod(eqn.params["mesh"].shape[a] for a in program.manual_axes(eqn)))
    return program.scan_indices(eqn) if eqn.primitive.name == "scan" else None


def _obstacle(eqn: JaxprEqn) -> tuple[str, str] | None:
    """Why probes cannot work inside `eqn`, and what to do about it."""
    name = eqn.primitive.name
    if name in ("cond", "while"):
        choice: Any = (
            eqn.invars[0].aval if name == "cond" else eqn.params["cond_jaxpr"].out_avals[0]
        )
        if choice.manual_axis_type.varying:
            return (
                f"a `{name}` that devices may take differently",
                "Their statistics cannot be combined there: probe its result instead.",
            )
    if name in {*program.CALLS, "scan", "while", "cond", "shard_map"}:
        return None
    return f"`{name}`, which probes cannot enter", "Probe its arguments or its result instead."


def _split(sinks: jax.Array, counts: list[int]) -> Sequence[jax.Array]:
    return lax.split(sinks, counts) if len(counts) > 1 else [sinks]


def _constrain(values: list[Any], shardings: Sequence[Any] | None) -> list[Any]:
    """Keeps the shardings that a nested `jit` asked for. Explicit ones are in the types."""
    return [
        lax.with_sharding_constraint(value, sharding)
        if isinstance(sharding, NamedSharding) and not sharding.mesh.explicit_axes
        else value
        for value, sharding in zip(values, shardings or [None] * len(values), strict=True)
    ]


@jax.custom_jvp
def _only_if_differentiated(x: jax.Array, sink: jax.Array) -> jax.Array:
    """`sink`, cut off from differentiation unless `x` is being differentiated anyway."""
    return sink


@functools.partial(_only_if_differentiated.defjvp, symbolic_zeros=True)
def _(primals: Any, tangents: Any) -> tuple[jax.Array, Any]:
    zero = jax.custom_derivatives.SymbolicZero
    sink = primals[1]
    return sink, zero(jax.typeof(sink)) if isinstance(tangents[0], zero) else tangents[1]
