"""The primitive that a probe leaves in a traced program. It compiles to nothing."""

from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, Primitive
from jax.interpreters import ad, batching, mlir

from jaxgrad.tracing import program


class ProbeSpec(NamedTuple):
    """What a probe knows about its value."""

    name: str
    unit_axis: int | None  # the last axis as the model sees it, wherever `vmap` has put it
    settings: Any  # hashable, for whoever measures the value


marker_p = Primitive("jaxgrad_probe")


def marks_in(body: Jaxpr) -> list[ProbeSpec]:
    """The probes in `body`, at any depth."""
    return [eqn.params["mark"] for eqn in program.all_equations(body) if eqn.primitive is marker_p]


def _jvp(primals: Any, tangents: Any, *, mark: ProbeSpec) -> tuple[jax.Array, jax.Array]:
    return marker_p.bind(*primals, mark=mark), tangents[0]


def _batch(operands: Any, batch_axes: Any, *, mark: ProbeSpec) -> tuple[jax.Array, int | None]:
    (batch_axis,) = batch_axes
    if mark.unit_axis is not None and batch_axis is not None and batch_axis <= mark.unit_axis:
        mark = mark._replace(unit_axis=mark.unit_axis + 1)
    return marker_p.bind(*operands, mark=mark), batch_axis


marker_p.def_impl(lambda x, *, mark: x)
marker_p.def_abstract_eval(lambda x, *, mark: x)
mlir.register_lowering(marker_p, lambda _, x, *, mark: [x])
ad.primitive_jvps[marker_p] = _jvp
ad.primitive_transposes[marker_p] = lambda cotangent, _, *, mark: [cotangent]
batching.primitive_batchers[marker_p] = _batch
