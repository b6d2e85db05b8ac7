"""The optimizer that a watcher wraps: how to call it, and what its state and program show."""

import contextvars
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxgrad.model.layout import Layout, flatten
from jaxgrad.model.names import PyTree
from jaxgrad.optim.observation import Accumulation, Arrays
from jaxgrad.tracing import program
from jaxgrad.tracing.dependence import dependence

# These describe the gradients that the outermost watcher sees.
OWN_EXTRAS = ("loss_scale", "probes")
is_nested = contextvars.ContextVar("jaxgrad_is_nested", default=False)


def with_extras(inner: Any, wrapper: str = "watch") -> optax.GradientTransformationExtraArgs:
    """`inner`, getting every extra argument that its `update` can take."""
    if not (hasattr(inner, "init") and hasattr(inner, "update")):
        raise TypeError(
            f"`{wrapper}` wraps an optax optimizer, and got a {type(inner).__name__}. Build the "
            f"optimizer first, as in `{wrapper}(optax.adam(1e-3))`."
        )
    parameters = inspect.signature(inner.update).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def update(
        updates: PyTree, state: Any, params: PyTree = None, *args: Any, **extras: Any
    ) -> Any:
        extras = {name: x for name, x in extras.items() if takes_any or name in parameters}
        try:
            return inner.update(updates, state, params, *args, **extras)
        except TypeError:
            # A line search takes any argument, and then rejects those that it has no use for.
            if extras.keys().isdisjoint(OWN_EXTRAS):
                raise
        others = {name: x for name, x in extras.items() if name not in OWN_EXTRAS}
        return inner.update(updates, state, params, *args, **others)

    return optax.GradientTransformationExtraArgs(inner.init, update)


def fast_params(tree: PyTree) -> PyTree:
    """`optax.lookahead` keeps two sets of parameters, and takes gradients of the fast one."""
    return tree.fast if isinstance(tree, optax.LookaheadParams) else tree


def by_name(tree: PyTree) -> dict[str, jax.Array]:
    """The float leaves of `tree`."""
    leaves, layout = flatten(fast_params(tree))
    return {leaf.name: x for leaf, x in zip(layout.leaves, leaves, strict=True)}


def matching_leaves(tree: PyTree, layout: Layout) -> Arrays | None:
    """The leaves of `tree` that are named and shaped as those of `layout`, if it has them all."""
    found = _matches(by_name(tree), layout)
    return list(found.values()) if len(found) == len(layout.leaves) else None


def ignored_rows(
    update: Callable[[PyTree], PyTree], grads: PyTree, state: Any, layout: Layout
) -> tuple[bool, ...]:
    """For each row, whether `update` ignores its gradient, as `optax.set_to_zero` does."""
    # Only a mask treats leaves differently; without one, the second trace can be saved.
    if not find_nodes(state, lambda node: isinstance(node, optax.MaskedState)):
        return (False,) * len(layout.names)
    leaves, places = jax.tree.leaves(grads), [leaf.position for leaf in layout.leaves]
    fill = program.filler(leaves, layout.treedef, places)
    traced = program.trace(
        lambda *arrays: by_name(update(fill(arrays))), [leaves[place] for place in places]
    )
    sources = traced.rebuild(dependence(traced.body, [1 << n for n in range(len(places))]))
    reached = (sources.get(leaf.name, -1) for leaf in layout.leaves)
    ignored = (not (isinstance(bits, int) and bits >> n & 1) for n, bits in enumerate(reached))
    return tuple(layout.by_row(list(ignored)))


def find_accumulation(before: Any, after: Any, layout: Layout) -> Accumulation | None:
    """Reads the cycle off the wrapped optimizer's states, if they hold one `MultiSteps`."""
    old, new = (
        find_nodes(state, lambda node: isinstance(node, optax.MultiStepsState))
        for state in (before, after)
    )
    if len(old) != 1:
        return None
    emitted = jnp.asarray(new[0].gradient_step != old[0].gradient_step)
    # Behind another transformation, it accumulates something other than the watched gradients.
    totals = (
        matching_leaves(s[0].acc_grads, layout) if old[0] is before else None for s in (old, new)
    )
    return Accumulation(emitted, jnp.asarray(old[0].mini_step), *totals)


def find_moments(state: Any, grads: Arrays, layout: Layout) -> tuple[Arrays | None, Arrays | None]:
    """The first and second moments in `state`: Adam's, RMSprop's or plain momentum's."""

    def gathered(nodes: list[Any], field: str) -> Arrays | None:
        found: dict[str, jax.Array] = {}
        for node in nodes:
            found = _matches(by_name(getattr(node, field)), layout) | found
        pairs = zip(layout.leaves, grads, strict=True)
        return (
            [found[x.name] if x.name in found else jnp.zeros_like(g) for x, g in pairs]
            if found
            else None
        )

    adams = find_nodes(state, lambda node: {"mu", "nu"} <= {*getattr(type(node), "_fields", ())})
    if adams:
        return gathered(adams, "mu"), gathered(adams, "nu")
    if scalers := find_nodes(state, lambda node: "nu" in getattr(type(node), "_fields", ())):
        return None, gathered(scalers, "nu")
    traces = find_nodes(state, lambda node: isinstance(node, optax.TraceState))
    return gathered(traces, "trace"), None


def _matches(arrays: dict[str, jax.Array], layout: Layout) -> dict[str, jax.Array]:
    named = (leaf for leaf in layout.leaves if leaf.name in arrays)
    return {x.name: arrays[x.name] for x in named if jnp.shape(arrays[x.name]) == x.shape}


def find_nodes(tree: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    """The outermost nodes of `tree` that are wanted."""
    return list(filter(is_wanted, jax.tree.leaves(tree, is_leaf=is_wanted)))
