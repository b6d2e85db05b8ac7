"""A traced program as one flat graph of values and operations."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.extend.core import JaxprEqn, jaxprs_in_params

from jaxgrad.tracing.program import SOLVERS, all_equations
from jaxgrad.tracing.source import Place

# The operations that stand for the edges of a scan: into its body, and out again.
CARRY, SLICE, FINAL, STACK = "scan_carry", "scan_slice", "scan_final", "scan_stack"
# These keep every entry of their operand, and compute nothing.
REARRANGING = frozenset(
    {"reshape", "squeeze", "transpose", "broadcast_in_dim", "convert_element_type", "copy", "name"}
    | {"sharding_constraint", "reshard", "device_put", "jaxgrad_probe"}
)
_SLOW = SOLVERS | {"while", "scan", "pure_callback", "cholesky", "eigh", "lu", "qr", "svd"}
_JAX_NN = "jax/*/nn/*.py"
_NOWHERE = Place("", 0, "")


@dataclasses.dataclass(eq=False)
class Tensor:
    """A value in the program."""

    shape: tuple[int, ...]
    dtype: Any
    maker: Node | None = None
    constant: Any = None
    readers: list[Node] = dataclasses.field(default_factory=list)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return jnp.issubdtype(self.dtype, jnp.inexact)

    @property
    def loops(self) -> tuple[Region, ...]:
        """The scans that compute it once per iteration, outermost first."""
        if self.maker is None:
            return ()
        loops = tuple(region for region in self.maker.regions if region.length is not None)
        return loops[:-1] if self.maker.name in (FINAL, STACK) else loops

    def made_by(self, *names: str) -> Node | None:
        return self.maker if self.maker and self.maker.name in names else None

    def unarranged(self) -> Tensor:
        """The value that this one is a reshaped, cast or broadcast copy of."""
        maker = self.made_by(*REARRANGING)
        if maker is None or (maker.inputs[0].is_float and not self.is_float):
            return self  # a cast to whole numbers is no copy
        return maker.inputs[0].unarranged()


@dataclasses.dataclass(eq=False)
class Region:
    """A scan, or a call under `jax.checkpoint`, which has no length."""

    eqn: JaxprEqn
    length: int | None


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """An equation, or an edge of a scan, a `cond` or a `shard_map`."""

    name: str  # of the primitive; of the function, if it has a custom derivative
    eqn: JaxprEqn
    inputs: list[Tensor]
    outputs: list[Tensor]
    regions: tuple[Region, ...]
    callers: tuple[JaxprEqn, ...]
    run: Callable[[Sequence[Any]], list[Any]]

    @functools.cached_property
    def place(self) -> Place:
        return functools.reduce(Place.enter, (*self.callers, self.eqn), _NOWHERE)

    @functools.cached_property
    def function(self) -> str:
        """The function that a user would know it by, such as `softmax` for a `div`."""
        for eqn in (self.eqn, *reversed(self.callers)):
            frames = eqn.source_info.traceback.frames if eqn.source_info.traceback else []
            inside = list(itertools.takewhile(lambda frame: not _NOWHERE.at([frame]).file, frames))
            called = [f.function_name for f in inside if Path(f.file_name).match(_JAX_NN)]
            if called or eqn.params.get("name"):
                return str([eqn.params.get("name"), *called][-1]).strip("_")
            if len(inside) < len(frames) and _NOWHERE.at(frames) is not _NOWHERE:
                break
        return self.name

    @property
    def derivatives(self) -> int:
        """How many times the loss itself differentiates it."""
        stacks = (eqn.source_info.name_stack.stack for eqn in (*self.callers, self.eqn))
        return sum(entry.name == "jvp" for stack in stacks for entry in stack)

    @property
    def may_take_long(self) -> bool:
        """Whether it is or holds a loop that stays shut, a matrix factorisation or a callback."""
        inner = (e for body in jaxprs_in_params(self.eqn.params) for e in all_equations(body))
        names = {eqn.primitive.name for eqn in (self.eqn, *inner)}
        return self.name not in (CARRY, SLICE, FINAL, STACK) and not names.isdisjoint(_SLOW)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]


class Operand(NamedTuple):
    """A value as one operation reads it."""

    reader: Node
    position: int

    @property
    def tensor(self) -> Tensor:
        return self.reader.inputs[self.position]


Follow = Callable[[Node, Tensor], bool]  # whether to go on to a value, by way of an operation


class Dataflow(NamedTuple):
    """The operations of a program, in the order in which they run."""

    operations: list[Node]
    inputs: list[Tensor]
    outputs: list[Tensor]
    closed_over: list[Tensor]  # the arrays that the function holds without being passed them
    conditions: dict[Hashable, Tensor]  # the index of the branch that each open `cond` takes
    set_aside: list[Tensor]  # the operands of each `cond` of which only one branch was kept

    def making(self, wanted: Iterable[Tensor], given: Container[Tensor] = ()) -> list[Node]:
        """The operations needed to get from `given` to `wanted`."""
        missing = [tensor for tensor in wanted if tensor not in given]
        makers = {t.maker for t in upstream(missing, lambda _, tensor: tensor not in given)}
        return [operation for operation in self.operations if operation in makers]


def upstream(tensors: Iterable[Tensor], follow: Follow = lambda *_: True) -> set[Tensor]:
    """`tensors` and what they are computed from."""
    return _closure(tensors, follow, lambda t: [(t.maker, t.maker.inputs)] if t.maker else [])


def downstream(tensors: Iterable[Tensor], follow: Follow = lambda *_: True) -> set[Tensor]:
    """`tensors` and what is computed from them."""
    return _closure(tensors, follow, lambda t: [(reader, reader.outputs) for reader in t.readers])


def _closure(
    tensors: Iterable[Tensor],
    follow: Follow,
    neighbours: Callable[[Tensor], list[tuple[Node, list[Tensor]]]],
) -> set[Tensor]:
    found = set(tensors)
    pending = list(found)
    while pending:
        for operation, others in neighbours(pending.pop()):
            new = {other for other in others if other not in found and follow(operation, other)}
            found |= new
            pending += new
    return found
