"""Finds where each parameter of a program meets the data, and what it does to it."""

import enum
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgrad.tracing import program
from jaxgrad.tracing.axes import AFFINE, REARRANGING, View, carried, free_axes, shape_of

Role = Literal["weight", "bias", "scale", "embedding", "other"]

_PRODUCTS = frozenset({"dot_general", "conv_general_dilated"})
_LOOKUPS = frozenset({"gather", "dynamic_slice"})
_ZERO_DERIVATIVE = frozenset({"stop_gradient", "round", "floor", "ceil", "sign"})
# A bias follows its weight closely, but a residual stream sums every layer before it.
_PRODUCERS_KEPT = 4


class _Data(enum.IntEnum):
    NONE = 0
    CONSTANT = 1  # a layer's output on constants: data that the function closes over, perhaps
    GIVEN = 2


class Use(NamedTuple):
    """Where a parameter first meets the data. Sets of leaves are bit masks."""

    role: Role
    time: int
    depth: int  # the number of layers on the longest path to it
    upstream: int  # the leaves of the layers before it
    output_axis: int | None
    producers: tuple[int, ...]  # for a bias, the leaves whose output it may shift, latest last
    data: _Data
    indexed: tuple[int, int | None] | None
    stride: int | None = None  # how much deeper each layer of a stacked leaf is than the last


class Uses(NamedTuple):
    """What a program does with its parameters, by the position of each leaf."""

    traced: frozenset[int]
    first: dict[int, Use]
    reached: int  # the leaves that a gradient of the result reaches


class _Value(NamedTuple):
    """What a traced value is made of. With both views and data, it can act as either."""

    views: tuple[View, ...] = ()
    data: _Data = _Data.NONE
    depth: int = 0
    upstream: int = 0
    reached: int = 0  # the leaves that a gradient of this value reaches
    producers: tuple[int, ...] = ()
    units: int = 0  # how many outputs the latest product had
    is_one_hot: bool = False


def parameter_uses(fn: Callable[..., Any], params: Any, args: Sequence[Any]) -> Uses:
    """Traces `fn(params, *args)` and follows its data."""
    traced, places = program.trace_arrays(fn, (params, *args))
    own = len(jax.tree.leaves(params))

    def start(place: int, var: Any) -> _Value:
        if place >= own:
            return _Value(data=_Data.GIVEN)
        views = (View.of(place, shape_of(var)),)
        return _Value(views, reached=1 << place) if _is_float(var) else _Value()

    finder = _Finder()
    inputs = list(map(start, places, traced.body.invars, strict=True))
    results = finder.follow(traced.body, inputs)
    return Uses(frozenset(places), finder.uses, _join(results).reached)


class _Finder:
    def __init__(self) -> None:
        self.uses: dict[int, Use] = {}
        self._clock = itertools.count()

    def follow(self, body: Jaxpr, inputs: list[_Value]) -> list[_Value]:
        return program.evaluate(body, inputs, self._step, lambda *_: _Value())

    def _step(self, eqn: JaxprEqn, operands: list[_Value]) -> list[_Value]:
        name = eqn.primitive.name
        if name in program.CUSTOM_DERIVATIVES:
            # The rule, not the body, decides where the gradient goes.
            results = self.follow(program.body_of(eqn), operands)
            return [result._replace(reached=_join(operands).reached) for result in results]
        if name in program.CALLS or name == "shard_map":
            return self.follow(program.body_of(eqn), operands)
        if name == "cond":
            branches = [self.follow(body, operands[1:]) for body in eqn.params["branches"]]
            return [
                _join(each)._replace(views=each[0].views) for each in zip(*branches, strict=True)
            ]
        if name == "scan":
            return self._scan(eqn, *program.scan_operands(eqn, operands))
        if name == "while":
            _, constants, carry = program.while_operands(eqn, operands)
            return self._loop(eqn.params["body_jaxpr"], constants, carry, [])
        if name == "optimization_barrier":
            return operands
        result, sources = self._apply(eqn, operands)
        passes_gradient = name not in _ZERO_DERIVATIVE
        return [
            result._replace(
                views=_carried(eqn, {index: operands[index] for index in sources}, output),
                reached=result.reached if passes_gradient and _is_float(var) else 0,
            )
            for output, var in enumerate(eqn.outvars)
        ]

    def _apply(self, eqn: JaxprEqn, operands: list[_Value]) -> tuple[_Value, list[int]]:
        """The result of one operation, and the operands whose views live on in it."""
        name = eqn.primitive.name
        result = _join(operands)._replace(
            is_one_hot=name == "eq" or (name in REARRANGING and operands[0].is_one_hot)
        )
        result = result if name in AFFINE else result._replace(producers=())
        holders = [index for index, operand in enumerate(operands) if operand.views]
        acting = _acting(eqn, operands, holders)
        if not acting:
            meets_data = any(operand.data and not operand.views for operand in operands)
            return result, holders if not result.data or (name in AFFINE and not meets_data) else []
        data = _join(operand for index, operand in enumerate(operands) if index not in acting)
        data = data._replace(data=max(data.data, _Data.CONSTANT))
        views = [(view, index) for index in acting for view in operands[index].views]
        largest = max(view.size for view, _ in views)
        for view, index in views:
            role = _role(eqn, index, view, largest, data, operands)
            self._record(
                _use(eqn, index, view, role, data, next(self._clock)), view, operands[index]
            )
            result = result._replace(upstream=result.upstream | 1 << view.leaf)
            if role != "other" and not (role == "bias" and data.producers):
                producers = (*result.producers, view.leaf)[-_PRODUCERS_KEPT:]
                result = result._replace(depth=data.depth + 1, producers=producers)
        result = result._replace(data=max(result.data, data.data))
        if name in _PRODUCTS:
            shape = shape_of(eqn.invars[acting[-1]])
            result = result._replace(units=math.prod(shape[a] for a in free_axes(eqn, acting[-1])))
            # A product of parameters, as in LoRA, may be a weight itself.
            is_factored = name == "dot_general" and len(holders) > 1 and data.data < _Data.GIVEN
            return result, holders if is_factored else []
        if name in _LOOKUPS:
            # So may what is looked up, as with a table of experts.
            return result, holders if views[0][0].rank > 2 else []
        # So may a parameter with noise, a mask or a norm applied to it.
        sizes = [math.prod(shape_of(var)) for var in (*eqn.invars, eqn.outvars[0])]
        is_scalar = all(sizes[i] == 1 for i in range(len(operands)) if i not in acting)
        is_side_input = data.data < _Data.GIVEN or not data.upstream or is_scalar
        return result, holders if is_side_input and sizes[-1] <= largest else []

    def _record(self, use: Use, view: View, holder: _Value) -> None:
        first = self.uses.setdefault(view.leaf, use)
        if use.upstream >> view.leaf & 1:
            # A later layer of the same leaf: `weights[0]`, then `weights[1]`.
            if first.indexed and use.indexed and first.stride is None and len(view.shape) > 1:
                (_, start), (_, index) = first.indexed, use.indexed
                if start is not None and index is not None and index != start:
                    stride = (use.depth - first.depth) // (index - start)
                    depth = first.depth - start * stride
                    self.uses[view.leaf] = first._replace(depth=depth, stride=stride or None)
        elif use.role != "other":
            was_preparation = holder.data and use.role in ("weight", "scale")
            if was_preparation or first.role == "other" or first.data < use.data:
                self.uses[view.leaf] = use

    def _scan(
        self, eqn: JaxprEqn, constants: list[_Value], carry: list[_Value], scanned: list[_Value]
    ) -> list[_Value]:
        began = next(self._clock)
        outer = {v.leaf for value in constants + carry + scanned for v in value.views if v.indexed}
        slices = [value._replace(views=tuple(map(View.scanned, value.views))) for value in scanned]
        results = self._loop(program.body_of(eqn), constants, carry, slices)
        results[len(carry) :] = [result._replace(views=()) for result in results[len(carry) :]]
        stacked = {
            leaf: use
            for leaf, use in self.uses.items()
            if use.time > began and use.indexed and use.indexed[1] is None and leaf not in outer
        }
        passed_on = _join(results[: len(carry)])
        chained = [use.depth for leaf, use in stacked.items() if passed_on.upstream >> leaf & 1]
        if not chained:
            return results
        span = max(passed_on.depth - min(chained), 1)
        rest = span * (eqn.params["length"] - 1)
        offset, stride = (rest, -span) if eqn.params["reverse"] else (0, span)
        for leaf, use in stacked.items():
            self.uses[leaf] = use._replace(depth=use.depth + offset, stride=stride)
        return [
            value._replace(depth=value.depth + rest) if value.depth else value for value in results
        ]

    def _loop(
        self, body: Jaxpr, constants: list[_Value], carry: list[_Value], slices: list[_Value]
    ) -> list[_Value]:
        """One iteration, with what later ones hand round: a state of zeros soon holds data."""
        before, fed = dict(self.uses), _join(constants + slices)
        while True:
            results = self.follow(body, constants + carry + slices)
            settled = [
                old._replace(reached=old.reached | new.reached)
                if new.data <= old.data
                else fed._replace(data=new.data, reached=new.reached, producers=())
                for old, new in zip(carry, results, strict=False)
            ]
            if settled == carry:
                return results
            carry, self.uses = settled, dict(before)


def _acting(eqn: JaxprEqn, operands: list[_Value], holders: list[int]) -> list[int]:
    """The operands that act as parameters on the others."""
    if not holders or len(operands) < 2:
        return []
    name = eqn.primitive.name
    pure = [index for index in holders if not operands[index].data]
    if name in _PRODUCTS:
        return pure or holders[-1:]
    if name in _LOOKUPS:
        is_lookup = name == "gather" or any(index.data for index in operands[1:])
        return [0] if is_lookup and pure == [0] else []
    others = [index for index in range(len(operands)) if index not in (pure or holders)]
    if any(operands[index].data for index in others):
        return pure or (holders if name == "mul" else [])
    # A constant that is larger than the parameter is not a mask for it, but data.
    size = max(view.size for index in holders for view in operands[index].views)
    sizes = {math.prod(shape_of(var)) for var in eqn.invars}
    is_data = any(math.prod(shape_of(eqn.invars[index])) > size for index in others)
    return pure if is_data and len(sizes) > 1 and name in ("add", "mul") else []


def _role(
    eqn: JaxprEqn, index: int, view: View, largest: int, data: _Value, operands: list[_Value]
) -> Role:
    name = eqn.primitive.name
    if name in _PRODUCTS:
        if view.rank < 2 and view.size < largest:
            return "scale" if len(operands[index].views) > 1 else "weight"  # as in weight norm
        return "embedding" if operands[1 - index].is_one_hot else "weight"
    if name in _LOOKUPS:
        return "embedding"
    if view.is_affine and name == "mul":
        return "scale"
    if view.is_affine and name == "add":
        # A table of positions varies along the tokens too; a bias only along its layer's units.
        is_table = view.rank > 1 and view.size != data.units
        return "embedding" if is_table else "bias"
    return "other"


def _use(eqn: JaxprEqn, index: int, view: View, role: Role, data: _Value, time: int) -> Use:
    name = eqn.primitive.name
    if name in _PRODUCTS:
        outputs = view.within(free_axes(eqn, index))
    else:
        outputs = [axis for axis, length in enumerate(view.shape) if length > 1][-1:]
        outputs = outputs or list(range(len(view.shape)))[-1:]
    last = len(view.shape) - 1
    output_axis = last if last in outputs else min(outputs, default=None)
    producers = data.producers if role == "bias" else ()
    depth = data.depth - bool(producers)
    return Use(role, time, depth, data.upstream, output_axis, producers, data.data, view.indexed)


def _carried(eqn: JaxprEqn, holders: dict[int, _Value], output: int) -> tuple[View, ...]:
    views = (carried(v, eqn, index, output) for index, own in holders.items() for v in own.views)
    return tuple({view.leaf: view for view in views if view}.values())


def _join(values: Iterable[_Value]) -> _Value:
    return functools.reduce(
        lambda a, b: _Value(
            data=max(a.data, b.data),
            depth=max(a.depth, b.depth),
            upstream=a.upstream | b.upstream,
            reached=a.reached | b.reached,
            producers=tuple(dict.fromkeys(a.producers + b.producers))[-_PRODUCERS_KEPT:],
            units=b.units or a.units,
        ),
        values,
        _Value(),
    )


def _is_float(var: Any) -> bool:
    return hasattr(var.aval, "dtype") and jnp.issubdtype(var.aval.dtype, jnp.inexact)
