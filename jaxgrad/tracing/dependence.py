"""Which inputs of a program each of its results is computed from."""

import functools
import operator
from collections.abc import Sequence

from jax.extend.core import Jaxpr, JaxprEqn

from jaxgrad.tracing import program


def dependence(body: Jaxpr, inputs: Sequence[int]) -> list[int]:
    """For each result, the union of the bit masks in `inputs` that flow into its value.

    A scalar condition only chooses among values, so it does not flow.
    """
    return program.evaluate(body, inputs, _step, lambda *_: 0)


def _step(eqn: JaxprEqn, operands: list[int]) -> list[int]:
    name = eqn.primitive.name
    if name in program.CALLS:
        return dependence(program.body_of(eqn), operands)
    if name == "cond":
        branches = [dependence(body, operands[1:]) for body in eqn.params["branches"]]
        return [_union(alternatives) for alternatives in zip(*branches, strict=True)]
    if name == "optimization_barrier":
        return operands
    if name == "select_n" and not getattr(eqn.invars[0].aval, "shape", None):
        operands = operands[1:]
    return [_union(operands)] * len(eqn.outvars)


def _union(masks: Sequence[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)
