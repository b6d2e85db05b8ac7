"""Which leaves of a pytree are measured, and the row that each one gets."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgrad.model.names import (
    Globs,
    PyTree,
    as_globs,
    leaf_names,
    list_choices,
    make_unique,
    natural_key,
    select,
)

_Kind = tuple[tuple[int, ...], str]  # shape and dtype

_CACHED_LAYOUTS = 256
_layouts: dict[object, Layout] = {}


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One measured leaf."""

    name: str
    position: int  # among all leaves of the tree, measured or not
    shape: tuple[int, ...]
    dtype: str
    stacked: bool
    rows: tuple[int, ...]  # one, or one per layer of a stacked leaf

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape[1:] if self.stacked else self.shape


@dataclasses.dataclass(frozen=True)
class Layout:
    """The static half of a measurement: it holds no array, so it can cross `jit`."""

    names: tuple[str, ...]
    leaves: tuple[Leaf, ...]
    treedef: Any

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        # `jit` hashes this on every call.
        return hash(self.names)

    @functools.cached_property
    def row_of(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    def repeated(self, times: int) -> Layout:
        """The layout of several such trees in turn, so that one measurement covers them all."""
        leaves = (
            dataclasses.replace(leaf, rows=tuple(row + turn * len(self.names) for row in leaf.rows))
            for turn in range(times)
            for leaf in self.leaves
        )
        return Layout(self.names * times, tuple(leaves), None)

    def by_row(self, values: Sequence[Any]) -> list[Any]:
        """Spreads one value per leaf over the rows."""
        spread = {
            row: value for leaf, value in zip(self.leaves, values, strict=True) for row in leaf.rows
        }
        return [spread[row] for row in range(len(self.names))]


def flatten(tree: PyTree, stacked: Globs = None) -> tuple[list[jax.Array], Layout]:
    """The floating-point and complex leaves of `tree`, with their layout. There may be none."""
    leaves, treedef = jax.tree.flatten(tree)
    kinds = tuple(map(_measured_kind, leaves))
    key = (treedef, kinds, as_globs(stacked))
    layout = _layouts.get(key)
    if layout is None:
        if len(_layouts) >= _CACHED_LAYOUTS:
            _layouts.clear()
        layout = _layouts[key] = _lay_out(leaf_names(tree), kinds, stacked, treedef)
    return [leaves[leaf.position] for leaf in layout.leaves], layout


def require_rows(layout: Layout, what: str) -> None:
    """Raises if there is nothing to measure."""
    if not layout.names:
        raise ValueError(
            f"{what} holds no floating-point array, so there is nothing to measure: None, "
            "integer, bool and PRNG-key leaves are skipped. Pass a pytree of float arrays."
        )


def _measured_kind(leaf: Any) -> _Kind | None:
    if isinstance(leaf, float | complex):
        leaf = np.asarray(leaf)
    dtype = _measured_dtype(leaf.dtype) if hasattr(leaf, "shape") else None
    return None if dtype is None else (leaf.shape, dtype)


@functools.cache
def _measured_dtype(dtype: np.dtype) -> str | None:
    return dtype.name if jnp.issubdtype(dtype, jnp.inexact) else None


def _lay_out(
    names: list[str], kinds: tuple[_Kind | None, ...], stacked: Globs, treedef: Any
) -> Layout:
    known = {place: kind for place, kind in enumerate(kinds) if kind is not None}
    measured = {place: shape for place, (shape, _) in known.items()}
    choices = [names[place] for place in measured]
    scanned = select(stacked, choices, "stacked") if choices else set()
    labels: dict[tuple[int, int], str] = {}
    for place, shape in measured.items():
        name = names[place]
        if name not in scanned:
            labels[place, 0] = name
        elif shape:
            labels |= {(place, layer): f"{name}[{layer}]" for layer in range(shape[0])}
        else:
            _reject_scalar(name, [names[place] for place, shape in measured.items() if shape])
    labels = dict(zip(labels, make_unique(labels.values()), strict=True))
    ordered = sorted(labels, key=lambda slot: natural_key(labels[slot]))
    rows: dict[int, dict[int, int]] = {}
    for row, (place, layer) in enumerate(ordered):
        rows.setdefault(place, {})[layer] = row
    leaves = (
        Leaf(names[place], place, *known[place], names[place] in scanned, tuple(layers.values()))
        for place, layers in rows.items()
    )
    return Layout(tuple(labels[slot] for slot in ordered), tuple(leaves), treedef)


def _reject_scalar(name: str, with_an_axis: list[str]) -> None:
    raise ValueError(
        f"`stacked` matches {name!r}, a scalar with no layer axis. Narrow the glob to the leaves "
        f"that are scanned over. Those with an axis are: {list_choices(with_an_axis) or 'none'}."
    )
