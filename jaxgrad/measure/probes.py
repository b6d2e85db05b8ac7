"""`probe` and `value_and_grad`: statistics of values inside a model, and of their gradients."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgrad.measure.activity import checked_bounds
from jaxgrad.measure.devices import AxisName
from jaxgrad.measure.stats import TreeStats
from jaxgrad.measure.taps import Settings, Taps, as_table
from jaxgrad.measure.unit_splits import unit_splits
from jaxgrad.model.layout import Layout, Leaf
from jaxgrad.model.names import PyTree, leaf_names, make_unique
from jaxgrad.tracing import program
from jaxgrad.tracing.instrument import Gradients, Instrumenter, Row, misplaced_probe
from jaxgrad.tracing.marker import ProbeSpec, marker_p, marks_in


class Probes(NamedTuple):
    """What the probes saw. Both parts have the same names, in the order of the forward pass.

    A row with `size` 0 was not measured: its `cond` branch did not run or, in `backward`, no
    gradient reaches the probe. The other statistics of such a row mean nothing.
    """

    forward: TreeStats  # the probed values, as `activation_stats` measures them
    backward: TreeStats  # the gradient of the loss with respect to each


def probe[Tree](
    x: Tree, name: str, *, bounds: Sequence[float] | None = None, unit_axis_name: AxisName = None
) -> Tree:
    """Returns `x`, marked for `jaxgrad.value_and_grad`. Anywhere else it compiles to nothing.

    Args:
        x: An array, or a pytree whose arrays are then named `name/path`.
        name: The name of the row. A repeated name gives `h`, `h#1`; a scan gives `h[0]`, `h[1]`.
        bounds: The range `(low, high)` of `x`, against which saturation is measured.
        unit_axis_name: As for `activation_stats`.

    >>> probe(jnp.arange(3.0), "hidden").tolist()
    [0.0, 1.0, 2.0]
    """
    if not isinstance(name, str):
        raise TypeError(
            f"A probe's name must be a string, not {type(name).__name__}. Call `probe(x, 'name')`."
        )
    bounds = None if bounds is None else checked_bounds(bounds)
    settings = Settings(bounds, unit_splits(unit_axis_name))
    leaves, treedef = jax.tree.flatten(x)
    is_bare = len(leaves) == 1 and leaves[0] is x
    names = [name] if is_bare else [f"{name}/{path}" for path in leaf_names(x)]
    return treedef.unflatten(
        marker_p.bind(
            leaf, mark=ProbeSpec(name, np.ndim(leaf) - 1 if np.ndim(leaf) else None, settings)
        )
        if _is_numeric(leaf)
        else leaf
        for leaf, name in zip(leaves, names, strict=True)
    )


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, PyTree, Probes]]:
    """Like `jax.value_and_grad`, with the statistics of every `probe` in `fn` as a third result.

    Args:
        fn: A function with a scalar result. It is traced, as under `jit`.
        argnums: The arguments to differentiate with respect to.
        has_aux: Whether `fn` returns `(loss, aux)`.

    Returns:
        A function that gives `(value, gradients, probes)`, where `value` is `(loss, aux)` if
        `has_aux`.

    >>> loss = lambda x: 3 * probe(2 * x, "doubled")
    >>> value, gradient, probes = value_and_grad(loss)(1.0)
    >>> float(gradient), float(probes.forward["doubled"].max), float(probes.backward["doubled"].max)
    (6.0, 2.0, 3.0)
    """

    @functools.wraps(fn, updated=())
    def probed(*args: Any, **kwargs: Any) -> tuple[Any, PyTree, Probes]:
        chosen = _chosen_arguments(argnums, len(args))
        leaves, treedef = jax.tree.flatten(tuple(args[place] for place in chosen))

        def of_leaves(*leaves: jax.Array) -> Any:
            given = dict(enumerate(args)) | dict(
                zip(chosen, treedef.unflatten(leaves), strict=True)
            )
            return fn(*given.values(), **kwargs)

        value, gradients, probes = _differentiate(program.trace(of_leaves, leaves), leaves, has_aux)
        gradients = treedef.unflatten(gradients)
        return value, gradients if np.ndim(argnums) else gradients[0], probes

    return probed


def _differentiate(
    traced: program.Program, leaves: list[Any], has_aux: bool
) -> tuple[Any, list[jax.Array], Probes]:
    taps = Taps()
    rows = Instrumenter(taps).rows(traced.body)

    def both_passes(instrumenter: Instrumenter, *leaves: jax.Array) -> tuple[Any, ...]:
        def loss(leaves: Sequence[jax.Array], sinks: jax.Array) -> tuple[Any, Any]:
            results, readings = instrumenter.run(traced.body, leaves, sinks)
            return _loss_in(traced.rebuild(results), has_aux), (results, readings)

        gradient = jax.grad(loss, argnums=(0, 1), has_aux=True)
        (gradients, backward), (results, forward) = gradient(leaves, taps.blank(len(rows)))
        return results, gradients, as_table(forward, True), as_table(backward, False)

    try:
        step = program.trace(functools.partial(both_passes, Instrumenter(taps)), leaves)
    except ValueError, NotImplementedError:
        # A probe on the data asks for derivatives that JAX alone would not, and they may not exist.
        # Any other error comes up again.
        modest = Instrumenter(taps, Gradients.EXISTING)
        step = program.trace(functools.partial(both_passes, modest), leaves)
    # Derivative rules are traced only now. One that repeats its function repeats its probes.
    placed = {mark.name for mark in marks_in(traced.body)}
    for mark in marks_in(step.body):
        if mark.name not in placed:
            place = "a derivative rule alone, from which JAX lets no other value out"
            raise misplaced_probe(mark.name, place, "Put it in the function that the rule is for.")
    results, gradients, *tables = step.rebuild(program.evaluate(step.body, leaves, program.bind))
    layout = _layout(rows)
    return traced.rebuild(results), gradients, Probes(*(TreeStats(t, layout) for t in tables))


def _loss_in(result: Any, has_aux: bool) -> Any:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(
            "With `has_aux=True` the function must return a pair `(loss, aux)`, but it returned "
            f"{jax.tree.structure(result)}. Return a pair, or leave `has_aux` out."
        )
    return result[0] if has_aux else result


def _chosen_arguments(argnums: int | Sequence[int], given: int) -> list[int]:
    places = [int(place) for place in np.atleast_1d(argnums)]
    chosen = [place % given for place in places if -given <= place < given]
    if len(set(chosen)) < len(places):
        raise TypeError(
            f"`argnums={argnums!r}` does not name distinct arguments among the {given} given by "
            "position. Pass the arguments to differentiate by position, and name each once."
        )
    return chosen


def _layout(rows: Sequence[Row]) -> Layout:
    names = make_unique(row.name + "".join(f"[{index}]" for index in row.indices) for row in rows)
    leaves = (
        Leaf(name, place, row.shape, row.dtype, stacked=False, rows=(place,))
        for place, (name, row) in enumerate(zip(names, rows, strict=True))
    )
    treedef = jax.tree.structure(collections.OrderedDict.fromkeys(names, 0))
    return Layout(tuple(names), tuple(leaves), treedef)


def _is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, jax.Array | np.ndarray | np.generic):
        return jnp.issubdtype(leaf.dtype, jnp.number) or leaf.dtype == np.bool_
    return isinstance(leaf, float | complex)
