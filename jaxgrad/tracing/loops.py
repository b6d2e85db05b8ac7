"""Runs a loop as compiled code, stopping before each iteration that makes a new NaN or inf."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgrad.tracing import program
from jaxgrad.tracing.failures import FINITE, KINDS, Tracked, classify, is_inexact, kinds_of

# After this many iterations by single steps, a value that goes bad in the same way as before is
# taken to do so for the same reason. A NaN may spread a little further in each of a million.
_ITERATIONS_EXAMINED = 12
# A run-time check that fails loses the work of one call, which is then tried again in parts.
_ITERATIONS_PER_CALL = 8**5
_PARTS = 8
# A solver that is giving up still accepts a step now and then.
_LAST_ITERATIONS = 6

# Runs a body by single steps, as the iteration with the given index.
Examine = Callable[[Jaxpr, list[Tracked], int | None], list[Tracked]]


class Loop:
    """A `scan` or a `while_loop`."""

    def __init__(self, eqn: JaxprEqn) -> None:
        self._eqn = eqn
        self._is_scan = eqn.primitive.name == "scan"
        self._body = program.body_of(eqn) if self._is_scan else program.while_body(eqn)
        self._length = 0
        self._advance = jax.jit(self._advance_traced, static_argnames="closely")

    def run(self, operands: list[Tracked], examine: Examine, closely: bool) -> list[Tracked]:
        """The loop's results. `examine` gets each iteration that makes a new NaN or inf.

        With `closely`, it also gets the first few that make a NaN and drop it, and the last few if
        the loop runs as long as it last did.
        """
        constants, carry, scanned = self._split(operands)
        stacks = [_zeros(var.aval) for var in self._eqn.outvars[len(carry) :]]
        # For each result and kind, the failure to blame once the loop no longer stops for it.
        usual = np.full((len(self._eqn.outvars), len(KINDS)), FINITE, np.int32)
        examined: dict[int, list[Tracked]] = {}
        count, reach = 0, _ITERATIONS_PER_CALL
        end = range(self._length - _LAST_ITERATIONS, self._length) if closely else range(0)
        while True:
            allowed = min(reach, max(end.start - count, 0)) if count < end.stop else reach
            is_early = len(examined) < _ITERATIONS_EXAMINED
            watched = (usual == FINITE) | is_early
            arrays = [list(map(_strong, part)) for part in (constants, carry, scanned)]
            try:
                advanced = self._advance(
                    *arrays, stacks, count, allowed, watched, is_early, closely
                )
                done, moved, stacks, goes_on = jax.block_until_ready(advanced)
            except jax.errors.JaxRuntimeError, ValueError:
                if not allowed or not program.has_callback(self._body):
                    raise
                reach //= _PARTS
                continue
            carry, count = list(map(_moved, carry, moved, usual, strict=False)), count + int(done)
            if not goes_on:
                break
            if done < allowed or not allowed:
                index = self._index(count)
                slices = [_take(value, index) for value in scanned]
                results = examine(self._body, self._inputs(constants + carry + slices), index)
                for known, result in zip(usual, results, strict=True):
                    _remember(known, result)
                carry, examined[index] = results[: len(carry)], results[len(carry) :]
                stacks = _written(stacks, [value.array for value in examined[index]], index)
                count += 1
        self._length = count
        rows = ({i: row[column] for i, row in examined.items()} for column in range(len(stacks)))
        return carry + list(map(_labelled, stacks, rows, usual[len(carry) :], strict=True))

    def run_by_steps(self, operands: list[Tracked], examine: Examine, axis: int) -> list[Tracked]:
        """The loop's results, with `examine` for every iteration. A scan runs along `axis`."""
        constants, carry, scanned = self._split(operands)
        outputs = {}
        while self._continues_by_steps(constants, carry, len(outputs), examine):
            index = self._index(len(outputs))
            slices = [_take(value, index, axis) for value in scanned]
            results = examine(self._body, self._inputs(constants + carry + slices), index)
            carry, outputs[index] = results[: len(carry)], results[len(carry) :]
        columns = zip(*(outputs[index] for index in sorted(outputs)), strict=True)
        return [*carry, *(_stack(column, axis) for column in columns)]

    def _continues_by_steps(
        self, constants: list[Tracked], carry: list[Tracked], count: int, examine: Examine
    ) -> bool:
        if self._is_scan:
            return count < self._eqn.params["length"]
        own = constants[: self._eqn.params["cond_nconsts"]]
        return bool(np.any(examine(self._eqn.params["cond_jaxpr"], own + carry, None)[0].array))

    def _split(self, operands: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        if self._is_scan:
            return program.scan_operands(self._eqn, operands)
        for_test, constants, carry = program.while_operands(self._eqn, operands)
        return for_test + constants, carry, []

    def _inputs(self, operands: list[Any]) -> list[Any]:
        return operands[len(operands) - len(self._body.invars) :]

    def _index(self, count: Any) -> Any:
        is_reversed = self._is_scan and self._eqn.params["reverse"]
        return self._eqn.params["length"] - 1 - count if is_reversed else count

    def _continues(self, constants: list[Any], carry: list[Any], count: Any) -> Any:
        if self._is_scan:
            return count < self._eqn.params["length"]
        return jnp.any(program.while_test(self._eqn, constants, carry))

    def _advance_traced(
        self,
        constants: list[Any],
        carry: list[Any],
        scanned: list[Any],
        stacks: list[Any],
        start: jax.Array,
        reach: jax.Array,
        watched: jax.Array,
        is_early: jax.Array,
        closely: bool,
    ) -> tuple[Any, ...]:
        """The number of iterations run, the new carry and stacks, and whether more follow."""

        def goes_on(state: tuple[Any, ...]) -> jax.Array:
            count, carry, _, stopped = state
            return ~stopped & (count - start < reach) & self._continues(constants, carry, count)

        def iterate(state: tuple[Any, ...]) -> tuple[Any, ...]:
            count, carry, stacks, _ = state
            index = self._index(count)
            slices = [lax.dynamic_index_in_dim(x, index, keepdims=False) for x in scanned]
            nans: list[jax.Array] = []
            step = functools.partial(_bind_noting, nans) if closely else program.bind
            results = program.evaluate(self._body, self._inputs(constants + carry + slices), step)
            moved = results[: len(carry)]
            stopped = is_early & jnp.any(jnp.array(nans, bool))
            for place, result in enumerate(results):
                if is_inexact(result):
                    old = carry[place] if place < len(carry) else None
                    stopped |= _goes_bad(old, result, watched[place])
            kept = [jnp.where(stopped, old, new) for old, new in zip(carry, moved, strict=True)]
            stacks = _written(stacks, results[len(carry) :], index)
            return jnp.where(stopped, count, count + 1), kept, stacks, stopped

        state = (start, carry, stacks, jnp.asarray(False))
        count, carry, stacks, _ = lax.while_loop(goes_on, iterate, state)
        return count - start, carry, stacks, self._continues(constants, carry, count)


def _take(value: Tracked, index: int, axis: int = 0) -> Tracked:
    array = lax.dynamic_index_in_dim(value.array, index, axis, keepdims=False)
    failures = None if value.failures is None else np.asarray(value.failures.take(index, axis))
    is_finite = failures is None or np.all(failures == FINITE)
    return Tracked(array, None if is_finite else failures, value.zeroed_at)


def _bind_noting(nans: list[jax.Array], eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
    if eqn.primitive.name in program.CALLS:
        step = functools.partial(_bind_noting, nans)
        return program.evaluate(program.body_of(eqn), operands, step)
    results = program.bind(eqn, operands)
    nans += [jnp.isnan(result).any() for result in results if is_inexact(result)]
    return results


def _goes_bad(old: jax.Array | None, new: jax.Array, watched: jax.Array) -> jax.Array:
    kinds = classify(new, jnp)
    before = 0 if old is None else classify(old, jnp)
    is_watched = functools.reduce(
        jnp.logical_or, ((kinds == kind) & watched[kind] for kind in range(1, len(KINDS)))
    )
    return jnp.any(is_watched & (kinds != before))


def _written(stacks: list[Any], rows: list[Any], index: Any) -> list[Any]:
    pairs = zip(stacks, rows, strict=True)
    return [lax.dynamic_update_index_in_dim(stack, row, index, 0) for stack, row in pairs]


def _strong(value: Tracked) -> Any:
    """The array without a weak type, which would make the loop compile again."""
    array = value.array
    return jnp.asarray(array, array.dtype) if jax.typeof(array).weak_type else array


def _zeros(aval: Any) -> jax.Array:
    sharding = aval.sharding.spec if aval.sharding.mesh.explicit_axes else None
    return jnp.zeros(aval.shape, aval.dtype, out_sharding=sharding)


def _remember(usual: np.ndarray, result: Tracked) -> None:
    if result.failures is not None and (kinds := kinds_of(result.array)) is not None:
        for kind in np.unique(kinds[kinds != 0]):
            usual[kind] = result.failures[kinds == kind].max()


def _moved(old: Tracked, array: Any, usual: np.ndarray) -> Tracked:
    """A carried value after some iterations. An entry that stays bad keeps its failure."""
    kinds = kinds_of(array)
    if kinds is None:
        return Tracked(array, None, old.zeroed_at)
    failures = np.asarray(usual[kinds])
    if old.failures is not None:
        stayed = (kinds == kinds_of(old.array)) | (failures == FINITE)
        failures = np.where((kinds != 0) & stayed, old.failures, failures)
    return Tracked(array, failures, old.zeroed_at)


def _labelled(stack: Any, rows: dict[int, Tracked], usual: np.ndarray) -> Tracked:
    kinds = kinds_of(stack)
    if kinds is None:
        return Tracked(stack)
    failures = usual[kinds]
    for index, row in rows.items():
        failures[index] = FINITE if row.failures is None else row.failures
    return Tracked(stack, failures)


def _stack(values: Sequence[Tracked], axis: int) -> Tracked:
    array = jnp.stack([value.array for value in values], axis)
    if all(value.failures is None for value in values):
        return Tracked(array)
    clean = np.full(values[0].array.shape, FINITE, np.int32)
    return Tracked(
        array, np.stack([clean if v.failures is None else v.failures for v in values], axis)
    )
