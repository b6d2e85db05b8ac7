"""The gradient of a traced loss, and which operation each part of a derivative comes from."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxgrad.tracing import program
from jaxgrad.tracing.rule_lines import with_own_lines
from jaxgrad.tracing.source import transforms_of


def starts_with_a_loss(traced: program.Program) -> bool:
    """Whether the result is a loss or `(loss, ...)`. A loss may have one entry per example."""
    result = traced.rebuild(traced.body.out_avals)
    first = result[0] if isinstance(result, tuple | list) and result else result
    if not isinstance(first, ShapedArray) or not jnp.issubdtype(first.dtype, jnp.floating):
        return False
    is_gradient = any("transpose" in transforms_of(e) for e in program.all_equations(traced.body))
    return first.shape == () or not is_gradient


def gradient_of(body: Jaxpr, arrays: Sequence[jax.Array], varied: Sequence[bool]) -> Jaxpr | None:
    """The derivative of the first result in the `varied` floats, if JAX has one."""
    places = [p for p, x in enumerate(arrays) if varied[p] and jnp.issubdtype(x.dtype, jnp.inexact)]

    body = with_own_lines(body)

    def loss(chosen: list[jax.Array], arrays: Sequence[jax.Array]) -> jax.Array:
        inputs = dict(enumerate(arrays)) | dict(zip(places, chosen, strict=True))
        return jnp.sum(program.evaluate(body, list(inputs.values()), program.bind)[0])

    def in_reverse(*arrays: jax.Array) -> Any:
        return jax.grad(loss)([arrays[place] for place in places], arrays)

    def forwards(*arrays: jax.Array) -> Any:
        chosen = [arrays[place] for place in places]
        return jax.jvp(lambda x: loss(x, arrays), [chosen], [list(map(jnp.ones_like, chosen))])[1]

    # A `while_loop` has a derivative in forward mode only, and a callback has none.
    for derivative in (in_reverse, forwards) if places else ():
        try:
            return program.trace(derivative, arrays).body
        except ValueError, TypeError, NotImplementedError:
            continue
    return None


def primal_names(*bodies: Jaxpr) -> dict[Any, str]:
    """By traceback, the operation as it was written: it hands its own on to its derivative."""
    names: dict[Any, str] = {}
    seen: set[int] = set()
    for body in bodies:
        for eqn in _in_order(body, seen):
            names.setdefault(eqn.source_info.traceback, eqn.primitive.name)
    return names


def losses_in(body: Jaxpr) -> set[Any]:
    """The scalars in which a differentiated forward pass within `body` ends."""
    eqns = [eqn for eqn in body.eqns if "jvp" in transforms_of(eqn)]
    used = {id(var) for eqn in eqns for var in eqn.invars}
    ends = (var for eqn in eqns if "transpose" not in transforms_of(eqn) for var in eqn.outvars)
    return {var for var in ends if id(var) not in used and getattr(var.aval, "shape", None) == ()}


def _in_order(body: Jaxpr, seen: set[int]) -> Iterator[JaxprEqn]:
    for eqn in [] if id(body) in seen else body.eqns:
        inner = list(jaxprs_in_params(eqn.params))
        for part in inner:
            yield from _in_order(part, seen)
        if not inner or eqn.primitive.name in program.CUSTOM_DERIVATIVES:
            yield eqn
    seen.add(id(body))
