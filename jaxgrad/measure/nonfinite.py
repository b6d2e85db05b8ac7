"""`find_nonfinite`: the operation where a NaN or inf is made."""

import dataclasses
import inspect
import linecache
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.core import Tracer

from jaxgrad.measure.causes import SOLVES, derivative_cause, forward_cause, library_cause, peak
from jaxgrad.model.names import leaf_names
from jaxgrad.tracing import program
from jaxgrad.tracing.blame import CheckError, Tracker
from jaxgrad.tracing.derivatives import gradient_of, primal_names, starts_with_a_loss
from jaxgrad.tracing.failures import Failure, Operation, Tracked, failures_in
from jaxgrad.tracing.source import Place

Phase = Literal["input", "forward", "backward"]

# No sensibly scaled equation has terms this large.
_BLOWN_UP = 1e10


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a NaN or inf was made. `print` it for a sentence with the source line."""

    operation: str  # a JAX primitive such as "sqrt" or "div"; or "constant", "argument", "check"
    kind: str  # what it made: "nan", "inf" or "-inf"; or "error" for a failed run-time check
    phase: Phase  # "backward" if only the gradient is spoilt; "input" if an argument was bad
    file: str
    line: int
    function: str
    code: str  # the text of that line, if the file can be read
    scope: str  # the `jax.named_scope`s around it, which for Linen name the modules
    iterations: tuple[int, ...]  # of the enclosing loops, outermost first
    detail: str  # what happened, in words

    def __str__(self) -> str:
        scope = f", scope {self.scope}" if self.scope else ""
        loops = "".join(f", iteration {index}" for index in self.iterations)
        where = f"{self.file}:{self.line} in {self.function}{scope}{loops}"
        return f"{self.detail}\n  at {where}\n    {self.code}".rstrip()


def find_nonfinite(
    fn: Callable[..., Any], *args: Any, argnums: int | Sequence[int] = 0
) -> Origin | None:
    """Reruns `fn(*args)` and its gradient, and finds where their NaN or inf comes from.

    Only what reaches a result is blamed: a NaN that `where` discards is not, nor the `-inf` of an
    attention mask. The function runs one operation at a time, so call this outside `jit`.

    Args:
        fn: A function that returns a loss or `(loss, aux)`, or a whole training step.
        *args: The arguments that went wrong.
        argnums: The arguments to differentiate with respect to; `()` for the forward pass alone.

    Returns:
        The first operation to blame, or `None` if the results and the gradient are finite.

    >>> origin = find_nonfinite(lambda x: jnp.sqrt(x).sum(), jnp.array([0.0, 1.0]))
    >>> origin.operation, origin.kind, origin.phase
    ('sqrt', 'inf', 'backward')
    """
    leaves = jax.tree.leaves(args)
    if any(isinstance(leaf, Tracer) for leaf in leaves):
        raise TypeError(
            "`find_nonfinite` looks at actual values, but it was called under `jit`, `vmap` or "
            "`grad`. Call it outside, on the arguments of the step that went wrong."
        )
    frame = inspect.stack(0)[1]
    caller = Place(frame.filename, frame.lineno, frame.function)
    with jax.debug_nans(False), jax.debug_infs(False):
        traced, places = program.trace_arrays(fn, args)
        arrays = [jnp.asarray(leaves[place]) for place in places]
        owners = [(index, name) for index, arg in enumerate(args) for name in leaf_names(arg)]
        labels = [_argument_label(*owners[place]) for place in places]

        rerun = _Rerun(traced.body, arrays, labels, caller)
        if starts_with_a_loss(traced):
            is_scalar = jnp.ndim(rerun.results[0].array) == 0
            if origin := rerun.blame(rerun.results[:1], masks_too=is_scalar):
                return origin
            if not rerun.tracker.failed_check:
                chosen = {index % max(len(args), 1) for index in jax.tree.leaves(argnums)}
                varied = [owners[place][0] in chosen for place in places]
                if gradient := gradient_of(traced.body, arrays, varied):
                    backward = _Rerun(gradient, arrays, labels, caller, derived_from=traced.body)
                    if origin := backward.verdict(masks_too=True):
                        return origin
        return rerun.verdict(masks_too=False)


class _Rerun:
    """One program, run with every NaN and inf followed."""

    def __init__(
        self,
        body: program.Jaxpr,
        arrays: list[jax.Array],
        labels: list[str],
        caller: Place,
        derived_from: program.Jaxpr | None = None,
    ) -> None:
        self._body, self._caller = body, caller
        self._is_gradient = derived_from is not None
        self.tracker = Tracker(primal_names(*filter(None, (derived_from, body))))
        self._inputs = list(
            map(self.tracker.given, arrays, [caller] * len(arrays), labels, strict=True)
        )
        self.results = self._run()

    def blame(self, results: list[Tracked], masks_too: bool) -> Origin | None:
        """The first failure that `results` carry. A given infinity is the last resort."""
        failures = self.tracker.failures
        found = sorted(failures_in(results), key=lambda n: (failures[n].is_mask, n))
        if not found or not failures[found[0]].is_mask:
            return self._origin(found[0]) if found else None
        is_placeholder = any(failures[number].place.callee in SOLVES for number in found)
        origin = self._behind_a_failed_solve() if is_placeholder else None
        return origin or (self._origin(found[0]) if masks_too else None)

    def verdict(self, masks_too: bool) -> Origin | None:
        """What spoils any result, or else makes a run-time check fail."""
        origin = self.blame(self.results, masks_too)
        if origin or not self.tracker.failed_check:
            return origin
        error, place = self.tracker.failed_check
        message = " ".join(str(error).partition("\n\n")[0].split())
        detail = f"A run-time check fails, and no NaN or inf leads to it: {message}"
        return self._behind_a_failed_solve() or _origin_at(place, "check", "error", detail)

    def _run(self) -> list[Tracked]:
        try:
            return self.tracker.run(self._body, self._inputs, self._caller)
        except CheckError as error:
            raise error.__cause__ or error from None

    def _behind_a_failed_solve(self) -> Origin | None:
        """A solver rejects a step that goes wrong and tries a smaller one, until it gives up."""
        last: list[tuple[Operation, Place]] = []
        self.tracker.on_loop_operation = lambda *seen: last.append(seen)
        self._run()
        own = {id(operation) for operation, _ in last}
        for number, failure in enumerate(self.tracker.failures):
            if id(failure.operation) in own:
                origin = self._origin(number)
                detail = f"{origin.detail} The solver rejects such steps, and gives up."
                return dataclasses.replace(origin, detail=detail)
        sizes = [peak(operation.results) for operation, _ in last]
        if max(sizes, default=0) < _BLOWN_UP:
            return None
        operation, place = last[sizes.index(max(sizes))]
        detail = (
            f"The solver gives up when `{operation.name}` has reached {max(sizes):.3g}: the "
            "solution blows up, or the problem is too stiff for this solver."
        )
        return _origin_at(place, operation.name, "inf", detail)

    def _origin(self, number: int) -> Origin:
        failure = self.tracker.failures[number]
        place = failure.place
        only_gradient = self._is_gradient or place.transposed
        only_gradient |= place.linearized and number not in self.tracker.spoil_a_loss
        phase = "input" if failure.argument else "backward" if only_gradient else "forward"
        if failure.operation is None:
            operation = "argument" if failure.argument else "constant"
        elif only_gradient and failure.primal and failure.primal not in program.CUSTOM_DERIVATIVES:
            operation = failure.primal  # `sqrt`, and not the `div` in its derivative
        else:
            operation = failure.operation.name
        detail = " ".join(filter(None, _sentences(failure, operation, phase)))
        return _origin_at(place, operation, failure.kind, detail, phase)


def _origin_at(
    place: Place, operation: str, kind: str, detail: str, phase: Phase | None = None
) -> Origin:
    return Origin(
        operation=operation,
        kind=kind,
        phase=phase or ("backward" if place.transposed else "forward"),
        file=place.file,
        line=place.line,
        function=place.function,
        code=linecache.getline(place.file, place.line).strip(),
        scope="/".join(place.scopes),
        iterations=place.iterations,
        detail=detail,
    )


def _argument_label(index: int, name: str) -> str:
    return f"Argument {index}" if name == "root" else f"The leaf {name!r} of argument {index}"


def _sentences(failure: Failure, name: str, phase: Phase) -> Iterator[str]:
    kind, operation = failure.kind.replace("nan", "NaN"), failure.operation
    if failure.argument:
        yield f"{failure.argument} already holds {kind}."
    elif operation is None:
        yield f"A constant {kind} reaches the {'gradient' if phase == 'backward' else 'result'}."
    else:
        is_primal = failure.primal_run is operation or (
            name == operation.name and failure.primal_run is None
        )
        source = ""
        if mask := failure.mask:
            given = mask.argument or f"A constant at {mask.place.file}:{mask.place.line}"
            source = f" from the {mask.kind} of {given[0].lower()}{given[1:]}"
        subject = f"`{name}`"
        if failure.primal in program.CUSTOM_DERIVATIVES:
            subject = f"`{name}` in a custom derivative"
        elif phase == "backward" and not is_primal:
            subject = f"The derivative of `{name}`"
        effect = (
            " in the forward pass" if phase == "forward" else ", which spoils only the gradient"
        )
        yield f"{subject} makes {kind}{source}{effect}."
        if phase == "forward" or is_primal:
            yield forward_cause(failure, operation)
        else:
            yield derivative_cause(failure, operation, name)
    if phase == "forward":
        yield library_cause(failure)
    if place := failure.discarded_at:
        yield (
            f"The `{place.callee}` at {place.file}:{place.line} discards the value, but does not "
            "protect the gradient: make the input safe as well, with a second `where`."
        )
