"""Traces a function of pytrees, and walks or evaluates the result."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.extend import source_info_util
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

PyTree = Any
Step = Callable[[JaxprEqn, list[Any]], Sequence[Any]]

# Primitives whose results are those of their one body, applied to their operands.
PLAIN_CALLS = frozenset({"jit", "closed_call", "core_call", "call", "eval_jaxpr"})
CUSTOM_DERIVATIVES = frozenset({"custom_jvp_call", "custom_vjp_call"})
REMAT = "remat2"
CALLS = PLAIN_CALLS | CUSTOM_DERIVATIVES | {REMAT}
# The linear solves of JAX and of Lineax.
SOLVERS = frozenset({"custom_linear_solve", "linear_solve"})


class Program(NamedTuple):
    """A traced function of flat arrays."""

    body: Jaxpr
    rebuild: Callable[[Sequence[Any]], PyTree]  # flat results -> what the function returned


def trace(fn: Callable[..., PyTree], arrays: Sequence[Any]) -> Program:
    """Traces `fn(*arrays)`. Its result may hold leaves that are not arrays."""
    rebuilders = []

    def flat(*arrays: Any) -> list[Any]:
        leaves, treedef = jax.tree.flatten(fn(*arrays))
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)]
        rebuilders.append(filler(leaves, treedef, places))
        return [leaves[place] for place in places]

    try:
        return Program(jax.make_jaxpr(flat)(*arrays), rebuilders[0])
    except jax.errors.ConcretizationTypeError as error:
        error.add_note(
            "jaxgrad traces the function as `jit` does, so Python cannot branch on an array's "
            "value. Use `lax.cond` or `jnp.where`, or pass the setting as a Python value."
        )
        raise


def trace_arrays(fn: Callable[..., PyTree], args: Sequence[PyTree]) -> tuple[Program, list[int]]:
    """Traces `fn(*args)` in its arrays alone, so that flags and functions stay what they are.

    Also gives the place of each traced input among the leaves of `args`.
    """
    traced: list[bool] = []
    for arg in args:
        own = [hasattr(leaf, "shape") and hasattr(leaf, "dtype") for leaf in jax.tree.leaves(arg)]
        if not traced and not any(own):
            # Parameters given as plain numbers. Elsewhere a number is a setting.
            own = [isinstance(leaf, float) for leaf in jax.tree.leaves(arg)]
        traced += own
    leaves, treedef = jax.tree.flatten(tuple(args))
    places = [place for place, is_traced in enumerate(traced) if is_traced]
    fill = filler(leaves, treedef, places)
    return trace(lambda *arrays: fn(*fill(arrays)), [leaves[place] for place in places]), places


def filler(leaves: Sequence[Any], treedef: Any, places: Sequence[int]) -> Callable[..., PyTree]:
    """A function that rebuilds the tree with other values at `places`."""
    kept = {place: leaves[place] for place in set(range(len(leaves))).difference(places)}

    def fill(values: Sequence[Any]) -> PyTree:
        merged = kept | dict(zip(places, values, strict=True))
        return treedef.unflatten(merged[place] for place in sorted(merged))

    return fill


def evaluate(
    body: Jaxpr,
    inputs: Sequence[Any],
    step: Step,
    constant: Callable[[Any, JaxprEqn | None], Any] = lambda value, _: value,
) -> list[Any]:
    """Runs `body` with `step(eqn, operands)` in place of each equation.

    The values can be of any type. `constant(value, reader)` turns a constant into one.
    """
    constants = dict(zip(body.constvars, body.consts, strict=True))
    values = dict(zip(body.invars, inputs, strict=True))
    last_reader: dict[int, JaxprEqn | None] = {
        id(var): eqn for eqn in body.eqns for var in (*eqn.invars, *eqn.outvars)
    }
    last_reader |= dict.fromkeys(map(id, body.outvars))

    def read(var: Any, reader: JaxprEqn | None) -> Any:
        if isinstance(var, Literal):
            return constant(var.val, reader)
        return constant(constants[var], reader) if var in constants else values[var]

    for eqn in body.eqns:
        results = step(eqn, [read(var, eqn) for var in eqn.invars])
        values.update(zip(eqn.outvars, results, strict=True))
        # Run eagerly, a model's intermediates would otherwise all be held at once.
        for var in (*eqn.invars, *eqn.outvars):
            if last_reader[id(var)] is eqn and not isinstance(var, Literal):
                values.pop(var, None)
    return [read(var, None) for var in body.outvars]


def bind(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Applies `eqn` as it is."""
    with context_of(eqn):
        results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return list(results) if eqn.primitive.multiple_results else [results]


@contextlib.contextmanager
def context_of(eqn: JaxprEqn) -> Iterator[None]:
    """Restores the source line, name scope and mesh that `eqn` was traced under."""
    scope = source_info_util.current_name_stack() + eqn.source_info.name_stack
    with source_info_util.user_context(eqn.source_info.traceback, name_stack=scope):  # noqa: SIM117
        with eqn.ctx.manager:
            yield


def body_of(eqn: JaxprEqn) -> Jaxpr:
    """The one body of a call, a scan or a `shard_map`."""
    return eqn.params["jaxpr" if "jaxpr" in eqn.params else "call_jaxpr"]


def all_equations(body: Jaxpr) -> Iterator[JaxprEqn]:
    """The equations of `body` at any depth. A body that is called twice is visited once."""
    pending, seen = [body], set()
    while pending:
        for eqn in pending.pop().eqns:
            yield eqn
            inner = {id(jaxpr): jaxpr for jaxpr in jaxprs_in_params(eqn.params)}
            pending += [jaxpr for key, jaxpr in inner.items() if key not in seen]
            seen.update(inner)


def solver_body(eqn: JaxprEqn) -> Jaxpr:
    """What one of the `SOLVERS` computes, as a function of all its operands."""

    def solve(*operands: Any) -> Any:
        if "jaxprs" not in eqn.params:
            return eqn.primitive.impl(*operands, **eqn.params)
        lengths = eqn.params["const_lengths"]
        own = operands[lengths.matvec + lengths.vecmat :][: lengths.solve]
        return evaluate(eqn.params["jaxprs"].solve, own + operands[sum(lengths) :], bind)

    return jax.make_jaxpr(solve)(*(var.aval for var in eqn.invars))


def has_callback(body: Jaxpr) -> bool:
    """Whether `body` may call Python, which may raise."""
    names = {eqn.primitive.name for eqn in all_equations(body)}
    return not names.isdisjoint({"pure_callback", "io_callback", "linear_solve"})


def manual_axes(eqn: JaxprEqn) -> tuple[Any, ...]:
    """The mesh axes that a `shard_map` maps over, in the mesh's order."""
    mapped = eqn.params["newly_manual_axes"]
    return tuple(axis for axis in eqn.params["mesh"].axis_names if axis in mapped)


def scan_operands(eqn: JaxprEqn, operands: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """Splits a scan's operands into constants, carry and scanned inputs."""

    # The parameters that say this differ between versions of JAX; the ranks do not.
    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        ranks = ([getattr(var.aval, "ndim", 0) for var in side] for side in (outer, inner))
        return sum(a == b for a, b in zip(*ranks, strict=True))

    body = body_of(eqn)
    end = unstacked(eqn.invars, body.invars)
    start = end - unstacked(eqn.outvars, body.outvars)
    return operands[:start], operands[start:end], operands[end:]


def scan_indices(eqn: JaxprEqn) -> range:
    """The indices of a scan's inputs, in the order it visits them."""
    return range(eqn.params["length"])[:: -1 if eqn.params["reverse"] else 1]


def while_operands(eqn: JaxprEqn, operands: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """Splits a while loop's operands into the test's constants, the body's, and the carry."""
    start = eqn.params["cond_nconsts"]
    end = start + eqn.params["body_nconsts"]
    return operands[:start], operands[start:end], operands[end:]


def while_test(eqn: JaxprEqn, constants: Sequence[Any], carry: Sequence[Any]) -> jax.Array:
    """Whether a while loop goes on. Under `vmap`, there is an answer for each member."""
    own = constants[: eqn.params["cond_nconsts"]]
    return evaluate(eqn.params["cond_jaxpr"], [*own, *carry], bind)[0]


def while_body(eqn: JaxprEqn) -> Jaxpr:
    """One iteration of a while loop. Under `vmap` it takes the test's constants too."""
    (test,) = eqn.params["cond_jaxpr"].out_avals
    if not test.shape:
        return eqn.params["body_jaxpr"]

    # Under `vmap`, the members that have finished stand still until all have.
    def iterate(*operands: jax.Array) -> list[jax.Array]:
        for_test, constants, carry = while_operands(eqn, list(operands))
        running = while_test(eqn, for_test, carry)
        moved = evaluate(eqn.params["body_jaxpr"], constants + carry, bind)
        return [
            lax.select(lax.broadcast_in_dim(running, old.shape, range(running.ndim)), new, old)
            for old, new in zip(carry, moved, strict=True)
        ]

    return jax.make_jaxpr(iterate)(*(var.aval for var in eqn.invars))
