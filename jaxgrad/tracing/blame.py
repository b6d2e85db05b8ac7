"""Runs a program one operation at a time, and follows each NaN and inf from where it was made.

Every non-finite entry carries the number of its `Failure`. So an entry that is masked away is
forgotten, even if others in the same array go on to spoil the result.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgrad.tracing import program
from jaxgrad.tracing.callback import SENDERS
from jaxgrad.tracing.derivatives import losses_in
from jaxgrad.tracing.failures import (
    FINITE,
    KINDS,
    NAN,
    Failure,
    Operation,
    Tracked,
    failures_in,
    first_index,
    is_inexact,
    kinds_of,
)
from jaxgrad.tracing.loops import Loop
from jaxgrad.tracing.shards import Apply, Shards
from jaxgrad.tracing.source import Place

# Each failure that is told apart from the others reruns the operation.
_FAILURES_TOLD_APART = 8
# Stands in for a NaN or inf that is left out of a rerun. It is in the domain of most functions.
_HARMLESS = 0.5
_SELECTING = frozenset({"where", "select", "select_n", "cond", "switch", "piecewise"})
# Operations whose own values explain a failure of their derivative.
_KEPT = frozenset(
    {"eigh", "eig", "svd", "qr", "pow", "acos", "asin", "log", "sqrt", "rsqrt", "div"}
)


class CheckError(Exception):
    """A callback raised, as the run-time checks of Equinox do. Its cause is what it raised."""


class Tracker:
    """Evaluates programs and records failures, numbered in the order they happen."""

    def __init__(self, primal_names: Mapping[Any, str]) -> None:
        self.failures: list[Failure] = []
        # Those that reach a loss which the program itself differentiates.
        self.spoil_a_loss: set[int] = set()
        self.failed_check: tuple[BaseException, Place] | None = None
        # Set this for a second run, to see the user's operations in a loop that gives up.
        self.on_loop_operation: Callable[[Operation, Place], None] | None = None
        self._loop_place: Place | None = None
        self._primal_names = primal_names
        self._primal_runs: dict[Any, Operation] = {}
        self._shards: Shards | None = None
        self._loop = functools.cache(Loop)
        self._losses = functools.cache(losses_in)
        self._inner_body = functools.cache(program.solver_body)

    def given(self, array: Any, place: Place, argument: str | None = None) -> Tracked:
        """An argument or, with no name, a constant."""
        kinds = kinds_of(array)
        if kinds is None:
            return Tracked(array)
        failures = np.full(kinds.shape, FINITE, np.int32)
        for code in np.unique(kinds[kinds != 0]):
            kind, entries = KINDS[code], kinds == code
            is_mask = kind == "-inf" or (kind == "inf" and argument is None)
            failure = Failure(kind, place, None, first_index(entries), argument, is_mask)
            failures[entries] = self._record(failure)
        return Tracked(array, failures)

    def run(self, body: Jaxpr, inputs: Sequence[Tracked], caller: Place) -> list[Tracked]:
        """The results of `body`."""
        losses = self._losses(body)

        def constant(value: Any, reader: JaxprEqn | None) -> Tracked:
            # The primitives of other libraries take JAX's arrays only.
            array = value if isinstance(value, jax.Array | jax.Ref) else jax.device_put(value)
            array = self._shards.constant(array) if self._shards else array
            is_finite = kinds_of(value) is None
            return self.given(array, caller if is_finite or not reader else caller.enter(reader))

        def step(eqn: JaxprEqn, operands: list[Tracked]) -> list[Tracked]:
            results = self._step(eqn, operands, caller)
            for var, result in zip(eqn.outvars, results, strict=True):
                if var in losses:
                    self.spoil_a_loss.update(failures_in([result]))
            return results

        return program.evaluate(body, inputs, step, constant)

    def _step(self, eqn: JaxprEqn, operands: list[Tracked], caller: Place) -> list[Tracked]:
        name = eqn.primitive.name
        if name in SENDERS:
            return []
        if name in program.CALLS:
            return self.run(program.body_of(eqn), operands, caller.enter(eqn))
        if name in program.SOLVERS and not self._shards:
            return self.run(self._inner_body(eqn), operands, caller.enter(eqn))
        if name == "cond" and len(taken := np.unique(operands[0].array)) == 1:
            return self._cond(eqn, int(taken[0]), operands[1:], caller.enter(eqn))
        if name == "while" or (name == "scan" and eqn.params["length"]):
            return self._run_loop(eqn, operands, caller.enter(eqn))
        if name == "shard_map" and not self._shards:
            return self._shard_map(eqn, operands, caller)
        apply = self._shards.operation(eqn) if self._shards else functools.partial(_apply, eqn)
        return self._operate(eqn, apply, operands, caller)

    def _cond(self, eqn: JaxprEqn, taken: int, operands: list[Tracked], at: Place) -> list[Tracked]:
        branches = eqn.params["branches"]
        try:
            return self.run(branches[taken], operands, at)
        except CheckError as error:
            # Going on as if the check had passed shows what it was guarding against.
            if len(branches) != 2:
                raise
            self.failed_check = self.failed_check or (error.__cause__ or error, at)
            return self.run(branches[1 - taken], operands, at)

    def _run_loop(self, eqn: JaxprEqn, operands: list[Tracked], place: Place) -> list[Tracked]:
        def examine(body: Jaxpr, inputs: list[Tracked], index: int | None) -> list[Tracked]:
            return self.run(body, inputs, place if index is None else place.in_iteration(index))

        loop, outer = self._loop(eqn), self._loop_place
        self._loop_place = outer or place
        try:
            # An iteration that writes to a reference cannot be taken back.
            if self._shards or any(isinstance(operand.array, jax.Ref) for operand in operands):
                return loop.run_by_steps(operands, examine, axis=1 if self._shards else 0)
            return loop.run(operands, examine, closely=self.on_loop_operation is not None)
        finally:
            self._loop_place = outer

    def _shard_map(self, eqn: JaxprEqn, operands: list[Tracked], caller: Place) -> list[Tracked]:
        shards = self._shards = Shards(eqn)
        try:
            inputs = [
                self._operate(eqn, shards.split(i), [x], caller)[0] for i, x in enumerate(operands)
            ]
            results = self.run(program.body_of(eqn), inputs, caller.enter(eqn))
        finally:
            self._shards = None
        return [self._operate(eqn, shards.join(i), [x], caller)[0] for i, x in enumerate(results)]

    def _operate(
        self, eqn: JaxprEqn, apply: Apply, operands: list[Tracked], caller: Place
    ) -> list[Tracked]:
        arrays = [operand.array for operand in operands]
        done = Operation(eqn.primitive.name, arrays, apply(arrays), eqn.params)
        if done.name in _KEPT and self._primal_names.get(eqn.source_info.traceback) == done.name:
            self._primal_runs.setdefault(_site(eqn, caller), done)
        if self.on_loop_operation and self._loop_place:
            place = caller.enter(eqn)
            # The loop's own operations have the line that called the solver.
            if (place.file, place.line) != (self._loop_place.file, self._loop_place.line):
                self.on_loop_operation(done, place)
        zeroed_at = next((operand.zeroed_at for operand in operands if operand.zeroed_at), None)
        if done.name == "select_n" and is_inexact(done.results[0]):
            place = caller.enter(eqn)
            if place.transposed and place.callee in _SELECTING and not np.all(done.results[0]):
                zeroed_at = place
        tracked = []
        for output, result in enumerate(done.results):
            kinds, failures = kinds_of(result), None
            if kinds is not None:
                failures = self._explain(eqn, apply, operands, done, output, kinds, caller)
                self._note_discards(operands, failures, kinds)
            tracked.append(Tracked(result, failures, zeroed_at))
        return tracked

    def _explain(
        self,
        eqn: JaxprEqn,
        apply: Apply,
        operands: list[Tracked],
        done: Operation,
        output: int,
        kinds: np.ndarray,
        caller: Place,
    ) -> np.ndarray:
        """Gives each bad entry of a result the earliest failure that suffices to reproduce it."""
        present = sorted(failures_in(operands), key=lambda n: (not self.failures[n].is_mask, n))
        is_filled = (
            x.failures is not None and x.failures.min(initial=0) > FINITE for x in operands
        )
        if len(present) == 1 and not self.failures[present[0]].is_mask and any(is_filled):
            # The usual end of a NaN: it has filled an operand, and there is nothing to tell apart.
            return np.where(kinds == 0, FINITE, present[0]).astype(np.int32)
        suspects = [FINITE, *present[:_FAILURES_TOLD_APART]]
        failures = np.full(kinds.shape, FINITE, np.int32)
        unexplained = kinds != 0
        for count, suspect in enumerate(suspects):
            reproduced = unexplained
            if count < len(suspects) - 1:
                cleaned = [_without(present[count:], operand) for operand in operands]
                rerun = None if eqn.effects and not self._shards else apply(cleaned)[output]
                reproduced = unexplained & (kinds_of(rerun) == kinds)
            failures[reproduced] = suspect
            if suspect == FINITE or self.failures[suspect].is_mask:
                mask = None if suspect == FINITE else self.failures[present[0]]
                # A mask may pass through, but it takes an operation to turn it into a NaN.
                made = reproduced if mask is None else reproduced & (kinds == NAN)
                for kind in np.unique(kinds[made]):
                    entries = made & (kinds == kind)
                    failure = Failure(
                        KINDS[kind],
                        caller.enter(eqn),
                        done,
                        first_index(entries),
                        mask=mask,
                        primal=self._primal_names.get(eqn.source_info.traceback),
                        primal_run=self._primal_runs.get(_site(eqn, caller)),
                    )
                    failures[entries] = self._record(failure)
            unexplained = unexplained & ~reproduced
            if not unexplained.any():
                break
        return failures

    def _note_discards(
        self, operands: list[Tracked], failures: np.ndarray, kinds: np.ndarray
    ) -> None:
        """Marks the failures that make NaN of the zero gradient of a discarded value."""
        for operand in (x for x in operands if x.zeroed_at and is_inexact(x.array)):
            zeros = np.asarray(operand.array) == 0
            met = (kinds == NAN) & (zeros if zeros.shape == kinds.shape else zeros.any())
            for number in np.unique(failures[met]):
                self.failures[number] = self.failures[number]._replace(
                    discarded_at=operand.zeroed_at
                )

    def _record(self, failure: Failure) -> int:
        self.failures.append(failure)
        return len(self.failures) - 1


def _site(eqn: JaxprEqn, caller: Place) -> Any:
    """What an execution of an operation shares with that of its derivative."""
    return eqn.source_info.traceback, caller.file, caller.line, caller.iterations


def _apply(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    if eqn.primitive.name != "pure_callback":
        return program.bind(eqn, operands)
    # Called through the compiler, its error would be logged and arrive as text.
    try:
        return list(map(jnp.asarray, eqn.params["callback"](*operands)))
    except Exception as error:
        raise CheckError from error


def _without(numbers: list[int], value: Tracked) -> Any:
    """The array as it would be had those failures not happened."""
    if value.failures is None:
        return value.array
    host = np.array(value.array, jax.typeof(value.array).dtype)
    host[np.isin(value.failures, numbers)] = _HARMLESS
    return jax.device_put(host, value.array.sharding if value.array.committed else None)
