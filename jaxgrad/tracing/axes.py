"""Follows the axes of a parameter through the operations that prepare it for use."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn

Axes = tuple[tuple[int, ...], ...]  # for each axis of a value, the parameter's axes within it

# Operations that move or convert entries, and compute nothing.
REARRANGING = frozenset(
    {"broadcast_in_dim", "concatenate", "convert_element_type", "copy", "device_put", "pad", "rev"}
    | {"dynamic_slice", "gather", "reshape", "slice", "split", "squeeze", "transpose", "unstack"}
    | {"all_gather", "name", "pvary", "reshard", "sharding_constraint", "stack", "stop_gradient"}
    | {"jaxgrad_probe", "optimization_barrier", "reduce_precision", "select_n", "tile"}
)
AFFINE = REARRANGING | {"add", "add_any", "div", "mul", "neg", "psum", "psum_invariant", "sub"}


class View(NamedTuple):
    """A parameter as it appears in a value that is computed from parameters alone."""

    leaf: int
    axes: Axes
    shape: tuple[int, ...]  # of the parameter, with 1 along an axis that has been indexed
    is_affine: bool = True  # false for `exp(leaf)` and the like
    indexed: tuple[int, int | None] | None = None  # the axis, and the index unless it is a loop's

    @classmethod
    def of(cls, leaf: int, shape: tuple[int, ...]) -> View:
        return cls(leaf, tuple((axis,) for axis in range(len(shape))), shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        """The number of axes that are longer than 1."""
        return sum(length > 1 for length in self.shape)

    def within(self, axes: Sequence[int]) -> list[int]:
        """The parameter's axes that lie in these axes of the value."""
        return sorted(own for axis in axes for own in self.axes[axis])

    def at(self, axis: int, index: int | None) -> View:
        """This view, once one index along `axis` of the value has been taken."""
        if self.indexed or len(self.axes[axis]) != 1:
            return self
        (own,) = self.axes[axis]
        shape = (*self.shape[:own], 1, *self.shape[own + 1 :])
        return self._replace(shape=shape, indexed=(own, index))

    def scanned(self) -> View:
        return self.at(0, None)._replace(axes=self.axes[1:])


def shape_of(var: Any) -> tuple[int, ...]:
    return getattr(var.aval, "shape", ())


def free_axes(eqn: JaxprEqn, operand: int) -> list[int]:
    """The axes of an operand of a product or a convolution that run over the output's units."""
    numbers = eqn.params["dimension_numbers"]
    if eqn.primitive.name == "conv_general_dilated":
        return [numbers.rhs_spec[0]] if operand else []
    contracted, batch = (pair[operand] for pair in numbers)
    axes = range(len(shape_of(eqn.invars[operand])))
    return [axis for axis in axes if axis not in (*contracted, *batch)]


def carried(view: View, eqn: JaxprEqn, operand: int, output: int) -> View | None:
    """How `view`, in an operand of `eqn`, appears in an output. `None` if it is summed away."""
    name, params = eqn.primitive.name, eqn.params
    before, after = shape_of(eqn.invars[operand]), shape_of(eqn.outvars[output])
    if name in ("gather", "dynamic_slice") and operand:
        return None  # It only chooses entries of another value.
    if name in ("slice", "dynamic_slice", "split") and 1 in after:
        starts = params.get("start_indices") or [getattr(v, "val", None) for v in eqn.invars[1:]]
        for axis in (axis for axis, length in enumerate(after) if length == 1 < before[axis]):
            start = output if name == "split" else starts[axis]
            view = view.at(axis, None if start is None else int(start))
    if name == "transpose":
        axes = [view.axes[axis] for axis in params["permutation"]]
    elif name == "broadcast_in_dim":
        placed = dict(zip(params["broadcast_dimensions"], view.axes, strict=True))
        axes = [placed.get(axis, ()) for axis in range(len(after))]
    elif name in ("squeeze", "unstack"):
        gone = params["dimensions"] if name == "squeeze" else (params["axis"],)
        view = view if name == "squeeze" else view.at(gone[0], output)
        axes = [own for axis, own in enumerate(view.axes) if axis not in gone]
    elif name == "stack":
        axes = [*view.axes[: params["axis"]], (), *view.axes[params["axis"] :]]
    elif name == "reshape":
        axes = _reshaped(view.axes, before, after)
    elif name == "dot_general":
        batch = [view.axes[axis] for axis in params["dimension_numbers"][1][operand]]
        own = [view.axes[axis] for axis in free_axes(eqn, operand)]
        other = [()] * len(free_axes(eqn, 1 - operand))
        axes = batch + (other + own if operand else own + other)
    elif name == "gather":
        numbers = params["dimension_numbers"]
        gone = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
        kept = (own for axis, own in enumerate(view.axes) if axis not in gone)
        axes = [next(kept) if axis in numbers.offset_dims else () for axis in range(len(after))]
    elif len(before) == len(after) or (not before and after):
        axes = view.axes or [()] * len(after)
    else:
        return None
    is_affine = view.is_affine and (name in AFFINE or name == "dot_general")
    return view._replace(axes=tuple(axes), is_affine=is_affine)


def _reshaped(axes: Axes, before: Sequence[int], after: Sequence[int]) -> list[tuple[int, ...]]:
    """Two axes share entries if their ranges of strides overlap."""

    def strides(shape: Sequence[int]) -> list[tuple[int, int]]:
        return list(itertools.pairwise(itertools.accumulate(shape, operator.mul, initial=1)))

    def overlap(a: tuple[int, int], b: tuple[int, int]) -> bool:
        return a == b or max(a[0], b[0]) < min(a[1], b[1])

    sources = list(zip(strides(before), axes, strict=True))
    return [
        tuple(axis for old, own in sources if overlap(old, new) for axis in own)
        for new in strides(after)
    ]
