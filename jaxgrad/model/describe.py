"""`describe` and `forward_order`: what the traced program does with each parameter."""

import collections
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

lazy from tabulate import tabulate

from jaxgrad.model.info import TRUNK, ParamInfo, row_infos
from jaxgrad.model.layout import Leaf, flatten
from jaxgrad.model.names import (
    PyTree,
    common_path,
    common_start,
    make_unique,
    split_path,
)
from jaxgrad.tracing.uses import Use, parameter_uses


class ModelInfo(Mapping[str, ParamInfo]):
    """The `ParamInfo` of each leaf, by name, in the order of use. Read-only and hashable."""

    def __init__(self, infos: Mapping[str, ParamInfo]) -> None:
        self._infos = dict(infos)
        self._hash = hash(frozenset(self._infos.items()))

    def __getitem__(self, name: str) -> ParamInfo:
        return self._infos[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._infos)

    def __len__(self) -> int:
        return len(self._infos)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        fields = ("role", "output_axis", "stacked_axis", "branch", "depth", "trains")
        rows = [(name, *operator.attrgetter(*fields)(info)) for name, info in self.items()]
        return tabulate(rows, ("leaf", *fields), missingval="-", disable_numparse=True)


def describe(fn: Callable[..., Any], params: PyTree, *args: Any) -> ModelInfo:
    """What each floating-point leaf of `params` is, from what `fn(params, *args)` does with it.

    The function is traced and not run, so `params` and `args` may be `jax.ShapeDtypeStruct`s.

    Args:
        fn: The model or its loss.
        params: The tree that the optimizer gets, or an Equinox or NNX model.
        *args: An example of the other arguments.

    Returns:
        A read-only mapping from the name of each leaf to its `ParamInfo`, for `watch(model=...)`.

    >>> import numpy as np
    >>> params = {"table": np.ones((9, 4)), "gain": np.ones(4), "out": np.ones((2, 4))}
    >>> describe(lambda p, ids: p["table"][ids] * p["gain"] @ p["out"].T, params, np.arange(3))
    leaf    role       output_axis    stacked_axis    branch    depth    trains
    ------  ---------  -------------  --------------  --------  -------  --------
    table   embedding  1              -                         0        True
    gain    scale      0              -                         1        True
    out     weight     0              -                         2        True
    """
    leaves, uses, reached = _analyse(fn, params, args)
    names = {leaf.position: leaf.name for leaf in leaves}
    guesses = row_infos(list(names.values()), [leaf.shape for leaf in leaves])
    infos = {
        leaf: ParamInfo("other" if reached >> leaf & 1 else guess.role, guess.module)
        for leaf, guess in zip(names, guesses, strict=True)
    }
    layers = {leaf: use for leaf, use in uses.items() if use.role != "other"}
    modules = _modules(layers, names)
    branches = _branches(layers, modules)
    for (leaf, info), guess in zip(infos.items(), guesses, strict=True):
        if use := layers.get(leaf):
            stacked_axis = use.indexed[0] if use.indexed and use.stride else None
            infos[leaf] = ParamInfo(
                role=use.role,
                module=modules[leaf],
                output_axis=use.output_axis,
                stacked_axis=stacked_axis,
                branch=branches[leaf],
                depth=use.depth,
                stage=guess.stage,
                depth_stride=use.stride,
            )
        elif leaf in uses:
            infos[leaf] = dataclasses.replace(info, role="other")
    stages = _stages({leaf: infos[leaf] for leaf in layers}, names)
    return ModelInfo(
        {
            name: dataclasses.replace(
                infos[leaf], stage=stages.get(leaf), trains=bool(reached >> leaf & 1)
            )
            for leaf, name in names.items()
        }
    )


def forward_order(apply_fn: Callable[..., Any], params: PyTree, *args: Any) -> tuple[str, ...]:
    """The names of the leaves of `params`, in the order `apply_fn(params, *args)` first uses them.

    A leaf is used when it first meets a value computed from `args`, so casting, reshaping or
    normalising the weights beforehand changes nothing. Unused leaves come last. The function is
    traced and not run.

    >>> import numpy as np
    >>> params = {"head": np.ones(2), "spare": np.ones(2), "stem": np.ones(2)}
    >>> forward_order(lambda p, x: x * p["stem"] @ p["head"], params, np.ones(2))
    ('stem', 'head', 'spare')
    """
    return tuple(leaf.name for leaf in _analyse(apply_fn, params, args)[0])


def _analyse(
    fn: Callable[..., Any], params: PyTree, args: Sequence[Any]
) -> tuple[list[Leaf], dict[int, Use], int]:
    """The leaves in the order of use, their uses, and the mask of those that train."""
    traced, uses, reached = parameter_uses(fn, params, args)

    def rank(leaf: Leaf) -> tuple[float, bool]:
        use = uses.get(leaf.position)
        return use.time if use else math.inf, not reached >> leaf.position & 1

    leaves = (leaf for leaf in flatten(params)[1].leaves if leaf.position in traced)
    return sorted(leaves, key=rank), uses, reached


def _modules(layers: dict[int, Use], names: dict[int, str]) -> dict[int, str]:
    """Puts each bias with the weight or scale whose output it shifts."""
    members = {leaf: [leaf] for leaf, use in layers.items() if not use.producers}
    for leaf, use in layers.items():
        if use.producers:
            free = [owner for owner in use.producers[::-1] if members.get(owner) == [owner]]
            kinship = {owner: len(common_start([names[owner], names[leaf]])) for owner in free}
            members.setdefault(max(free, key=kinship.__getitem__, default=leaf), []).append(leaf)
    parents = {owner: split_path(names[owner])[0] for owner in members}
    owners = collections.Counter(
        parents[owner] for owner in members if layers[owner].role != "bias"
    )
    modules = {}
    for owner, own in members.items():
        is_alone = owners[parents[owner]] == (layers[owner].role != "bias")
        modules |= dict.fromkeys(
            own, parents[owner] if is_alone and parents[owner] else names[owner]
        )
    return modules


def _branches(layers: dict[int, Use], modules: dict[int, str]) -> dict[int, str]:
    """The trunk leads to every head. Without it, the model falls apart into its branches."""
    weights = {leaf: use for leaf, use in layers.items() if use.role in ("weight", "embedding")}
    inner = functools.reduce(
        operator.or_, (use.upstream & ~(1 << w) for w, use in weights.items()), 0
    )
    paths = {
        leaf: use.upstream | 1 << leaf for leaf, use in weights.items() if not inner >> leaf & 1
    }
    trunk = functools.reduce(operator.and_, paths.values(), -1)
    parts: list[int] = []
    for path in paths.values():
        joined = [part for part in parts if part & path & ~trunk]
        parts = [part for part in parts if part not in joined]
        parts.append(functools.reduce(operator.or_, joined, path & ~trunk))
    members: dict[int, list[int]] = {}
    for leaf, use in layers.items():
        # What comes after a head, such as its bias, goes with it.
        touched = [part for part in parts if part & (use.upstream | 1 << leaf)]
        if len(touched) == 1 and not trunk >> leaf & 1:
            members.setdefault(touched[0], []).append(leaf)
    labels = make_unique(_label([modules[leaf] for leaf in own]) for own in members.values())
    branches = dict.fromkeys(layers, TRUNK)
    for label, own in zip(labels, members.values(), strict=True):
        branches |= dict.fromkeys(own, label)
    return branches


def _stages(infos: dict[int, ParamInfo], names: dict[int, str]) -> dict[int, str]:
    """Groups layers that are stacked together, that share a numbered block, or a depth."""
    stacks: dict[tuple[Any, ...], list[int]] = {}
    blocks: dict[tuple[str | None, str | None], list[int]] = {}
    depths = {leaf: info.depth or 0 for leaf, info in infos.items()}
    starts: dict[tuple[str | None, int], int] = {}
    for leaf in sorted(infos, key=depths.__getitem__):
        info = infos[leaf]
        if stride := info.depth_stride:
            kind = (info.branch, stride)
            if depths[leaf] - starts.setdefault(kind, depths[leaf]) >= abs(stride):
                starts[kind] = depths[leaf]
            stacks.setdefault((*kind, starts[kind]), []).append(leaf)
        else:
            blocks.setdefault((info.branch, info.stage or info.module), []).append(leaf)
    stages = {}
    labels = make_unique(_label([names[leaf] for leaf in own]) for own in stacks.values())
    for label, own in zip(labels, stacks.values(), strict=True):
        stages |= dict.fromkeys(own, label)
    first_at: dict[tuple[str | None, int], str] = {}
    for (branch, label), own in blocks.items():
        stages |= dict.fromkeys(own, first_at.setdefault((branch, depths[own[0]]), label or ""))
    return stages


def _label(paths: list[str]) -> str:
    """The path that holds all `paths`, or else the first of them."""
    return common_path([f"{path}/" for path in paths]) or paths[0]
