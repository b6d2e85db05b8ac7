"""`watch`: the optax transformation that records gradient statistics."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import optax

from jaxgrad.measure.batches import working_dtype
from jaxgrad.measure.devices import AxisName, hashable_axes, only_after, place_beside
from jaxgrad.model.info import ParamInfo
from jaxgrad.model.layout import Layout, flatten, require_rows
from jaxgrad.model.names import Globs, PyTree, as_globs, list_choices
from jaxgrad.optim import inner as wrapped
from jaxgrad.optim.header import header_length
from jaxgrad.optim.observation import StepInputs
from jaxgrad.optim.observe import observe
from jaxgrad.optim.options import Options, require_count
from jaxgrad.optim.signals.probes import DEFAULT_CAPACITY, require_room
from jaxgrad.optim.sink import Outlet, Sink, send_if_due
from jaxgrad.optim.state import RESTORE, Log, WatchState, blank_log, require_version

_LONGEST_NAME = 62  # bytes


class _Watched(optax.GradientTransformationExtraArgs):
    """Shows the wrapped optimizer's further attributes, such as `MultiSteps.has_updated`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(vars(self).get("inner"), name)


def watch(
    inner: optax.GradientTransformation | optax.MultiSteps | None = None,
    *,
    model: Mapping[str, ParamInfo] | None = None,
    every: int = 1,
    history: int = 128,
    stacked: Globs = None,
    histogram: bool = False,
    order: Sequence[str] | None = None,
    frozen: Globs = None,
    name: str | None = None,
    axis_name: AxisName = None,
    probes: int | bool = False,
    sink: Sink | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Records gradient statistics in the optimizer state, and leaves the updates as they are.

    `update` takes three optional extras. `value=` is the loss, `loss_scale=` says that the
    gradients are still multiplied by it, and `probes=` is the third result of
    `jaxgrad.value_and_grad`. These and all others also go to `inner`, if it takes them.

    Args:
        inner: The optimizer to wrap. Without one, this is a link for `optax.chain`, which cannot
            see updates.
        model: The result of `describe`, which tells the rules exactly what each leaf is.
        every: Take the full statistics each `every` steps. Norms are taken on every step.
        history: Steps to keep. Read the state once per `history` steps to miss none.
        stacked: Globs of leaves that hold scanned layers on axis 0.
        histogram: Also count gradient magnitudes.
        order: Leaf names from input to output, as `forward_order` gives them.
        frozen: Globs of leaves that are meant not to train. They stay out of the global norm, the
            findings and the advice.
        name: Tells this watcher from others in the same state.
        axis_name: As in `tree_stats`.
        probes: Probe rows to make room for. `True` means 256.
        sink: A `Recorder` to send the steps to from inside compiled code, once per `history` steps
            and at once on a non-finite one. Without it, a step makes no callback.

    >>> import jax.numpy as jnp, jaxgrad
    >>> tx, params = watch(optax.sgd(0.1)), {"w": jnp.array([6.0, 8.0])}
    >>> updates, state = tx.update({"w": jnp.array([3.0, 4.0])}, tx.init(params), params)
    >>> round(jaxgrad.report(state).layers["w"].update_ratio, 3)
    0.05
    """
    options = Options(
        every=require_count("every", every),
        history=require_count("history", history),
        stacked=as_globs(stacked),
        histogram=histogram,
        order=None if order is None else as_globs(order),
        frozen=as_globs(frozen),
        name=_require_label(name),
        axis_name=hashable_axes(axis_name),
        probes=DEFAULT_CAPACITY if probes is True else probes and require_count("probes", probes),
        model=_require_model(model),
    )
    outlet = None if sink is None else Outlet.to(sink, options)
    watcher = _Watcher(options, None if inner is None else wrapped.with_extras(inner), outlet)
    tx = _Watched(watcher.init, watcher.update)
    vars(tx)["inner"] = inner
    return tx


class _Watcher:
    """The two functions of one `watch`, and what they remember between traces."""

    def __init__(self, options: Options, inner: Any, outlet: Outlet | None) -> None:
        self._options, self._inner, self._outlet = options, inner, outlet
        self._initialised: dict[tuple[str, ...], Layout] = {}
        self._ignored: dict[Layout, tuple[bool, ...]] = {}

    def init(self, params: PyTree) -> Any:
        leaves, layout = self._flatten(wrapped.fast_params(params))
        if not _is_masked_out(params):
            require_rows(layout, "The tree given to `init`")
        self._initialised[layout.names] = layout
        inner_state = None if self._inner is None else self._inner.init(params)
        dtype = working_dtype(*(leaf.dtype for leaf in layout.leaves))
        return place_beside(
            leaves, WatchState(blank_log(self._options, layout, dtype), inner_state)
        )

    def update(
        self, updates: PyTree, state: Any, params: PyTree = None, *args: Any, **extra_args: Any
    ) -> tuple[PyTree, Any]:
        log, given = _require_log(state), updates
        grads, layout = self._flatten(self._batch_gradient(given, params))
        self._require_same_leaves(log, layout)
        own = {} if wrapped.is_nested.get() else extra_args
        loss_scale, probes = map(own.get, wrapped.OWN_EXTRAS)
        if probes is not None:
            require_room(probes[0].names, log.sizes.probes)

        def step(grads: PyTree) -> tuple[PyTree, Any]:
            token = wrapped.is_nested.set(True)
            try:
                return self._inner.update(grads, state.watched_state, params, *args, **extra_args)
            finally:
                wrapped.is_nested.reset(token)

        updates, inner_state = (given, None) if self._inner is None else step(given)
        if not grads:
            return updates, WatchState(log, inner_state)
        if layout not in self._ignored:
            self._ignored[layout] = wrapped.ignored_rows(
                lambda g: step(g)[0], given, inner_state, layout
            )
        inputs = StepInputs(
            grads,
            None if self._inner is None else wrapped.matching_leaves(updates, layout),
            wrapped.matching_leaves(params, layout),
            extra_args.get("value"),
            loss_scale,
            probes,
            wrapped.find_accumulation(state.watched_state, inner_state, layout),
            *wrapped.find_moments(inner_state, grads, layout),
        )
        log = observe(self._options, layout, self._ignored[layout], log, inputs)
        advanced = WatchState(log, inner_state)
        if self._outlet is not None:
            send_if_due(self._outlet, advanced)
        return only_after(log.watch_samples, updates), advanced

    def _flatten(self, tree: PyTree) -> tuple[list[jax.Array], Layout]:
        return flatten(tree, self._options.stacked_in(flatten(tree)[1]))

    def _batch_gradient(self, grads: PyTree, params: PyTree) -> PyTree:
        """`grads` or, if they are per example as for `optax.contrib.dpsgd`, their mean."""
        given = {leaf.name: leaf.shape for leaf in flatten(grads)[1].leaves}
        for layout in (flatten(wrapped.fast_params(params))[1], *self._initialised.values()):
            shapes = {leaf.name: leaf.shape for leaf in layout.leaves}
            if shapes == given:
                break
            if all(given.values()) and shapes == {name: x[1:] for name, x in given.items()}:
                return jax.tree.map(lambda x: jnp.mean(x, axis=0), grads)
        return grads

    def _require_same_leaves(self, log: Log, layout: Layout) -> None:
        # A traced state shows only its sizes; `init` may have seen the names themselves.
        def fits(names: tuple[str, ...]) -> bool:
            return (header_length(names), len(names)) == (
                log.watch_header.shape[-1],
                log.sizes.rows,
            )

        candidates = list(filter(fits, self._initialised))
        if layout.names in candidates or (not candidates and fits(layout.names)):
            return
        detail = f"The gradients have {list_choices(layout.names) or 'no float leaf'}."
        if candidates:
            expected = candidates[-1]
            missing = list_choices([name for name in expected if name not in layout.row_of])
            extra = list_choices(sorted({*layout.names} - {*expected}))
            detail = f"Missing: {missing or 'nothing'}. Unexpected: {extra or 'nothing'}."
        raise ValueError(
            f"The gradients differ in structure from the parameters given to `init`. {detail} Call "
            "`init` with the same tree that you differentiate."
        )


def _require_log(state: Any) -> Log:
    if not (isinstance(state, WatchState) and isinstance(state.watch_log, Log)):
        raise TypeError(
            f"`watch` got a {type(state).__name__} that is not a state as its `init` makes them. "
            f"Open a checkpoint with {RESTORE}, or start watching from an existing state with "
            "`jaxgrad.attach(tx, state, params)`."
        )
    if not isinstance(state.watch_log.watch_version, jax.core.Tracer):
        require_version(state.watch_log.watch_version)
    return state.watch_log


def _require_label(name: Any) -> str | None:
    if name is None or (isinstance(name, str) and len(name.encode()) <= _LONGEST_NAME):
        return name
    raise ValueError(f"`name` must be text of at most {_LONGEST_NAME} bytes, not {name!r}.")


def _require_model(model: Any) -> tuple[tuple[str, ParamInfo], ...] | None:
    if model is None:
        return None
    if isinstance(model, Mapping) and all(isinstance(x, ParamInfo) for x in model.values()):
        return tuple(model.items())
    raise TypeError(
        f"`model` is a {type(model).__name__}. Pass the result of "
        "`jaxgrad.describe(fn, params, *args)`."
    )


def _is_masked_out(params: PyTree) -> bool:
    """Whether optax, not the user, left `params` without leaves: by a mask or in `map_params`."""

    def is_foreign(node: object) -> bool:
        return type(node) not in (dict, list, tuple, type(None))

    return not jax.tree.leaves(params) and bool(jax.tree.leaves(params, is_leaf=is_foreign))
