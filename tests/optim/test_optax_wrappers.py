"""The watcher inside and around optax's optimizers and wrappers."""

import functools
import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxgrad
from tests.helpers import feed, of_norms, vectors

approx = pytest.approx
NAN = float("nan")
SGD = optax.sgd(1.0)
OPTIMIZERS = [
    name
    for name, factory in vars(optax).items()
    if inspect.isfunction(factory) and factory.__module__.endswith(".alias")
]


def bowl(params):
    return sum(jnp.square(leaf - 2).sum() for leaf in jax.tree.leaves(params))


def descend(tx, params, steps=3, pass_function=False):
    def step(carry, _):
        params, state = carry
        value, grads = jax.value_and_grad(bowl)(getattr(params, "fast", params))
        extras = {"grad": grads, "value_fn": bowl} if pass_function else {}
        tx_with_extras = optax.with_extra_args_support(tx)
        updates, state = tx_with_extras.update(grads, state, params, value=value, **extras)
        return (optax.apply_updates(params, updates), state), value

    return jax.jit(lambda p: jax.lax.scan(step, (p, tx.init(p)), length=steps))(params)


def every_optimizer():
    """Each factory of optax and its `contrib`, and each wrapper around Adam."""
    contrib, adam, mask = optax.contrib, optax.adam(0.1), {"b": False, "w": True}
    arguments = {"lbfgs": {}, "polyak_sgd": {}, "cocob": {}, "dog": {}, "dowg": {}}
    arguments["noisy_sgd"] = {"learning_rate": 0.1, "key": 0}
    factories = {name: getattr(optax, name) for name in OPTIMIZERS} | {
        name: factory
        for name, factory in vars(contrib).items()
        if inspect.isfunction(factory)
        and "learning_rate" in inspect.signature(factory).parameters
        and name not in ("dpsgd", "schedule_free")
    }
    built = {
        name: f(**arguments.get(name, {"learning_rate": 0.1})) for name, f in factories.items()
    }
    return built | {
        "MultiSteps": optax.MultiSteps(adam, 2),
        "MultiSteps as a plain pair": optax.MultiSteps(
            optax.polyak_sgd(), 1
        ).gradient_transformation(),
        "apply_if_finite": optax.apply_if_finite(adam, 3),
        "conditionally_mask": optax.conditionally_mask(adam, lambda step: step < 1),
        "flatten": optax.flatten(adam),
        "freeze": optax.chain(adam, optax.freeze(mask)),
        "inject_hyperparams": optax.inject_hyperparams(optax.adam)(0.1),
        "masked": optax.masked(adam, mask),
        "mechanize": contrib.mechanize(adam),
        "named_chain": optax.named_chain(("clip", optax.clip(1)), ("adam", adam)),
        "reduce_on_plateau": optax.chain(adam, contrib.reduce_on_plateau()),
        "sam": contrib.sam(adam, optax.sgd(0.1)),
        "schedule_free": contrib.schedule_free(optax.sgd(0.1), 0.1),
        "split_real_and_imaginary": contrib.split_real_and_imaginary(adam),
    }


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.slow
def test_every_optax_optimizer_runs_unchanged(one_device):
    """The two programs are compared, which covers every input and needs no compilation."""
    params = {"b": jnp.ones(3), "w": jnp.arange(6.0).reshape(2, 3)}
    built = every_optimizer()
    assert len(built) > 55

    def program(update, state, keep):
        def step(grads, inner_state, params, value):
            extras = {"value": value, "grad": grads, "value_fn": bowl}
            extras = {"obj_fn": bowl} if name == "sophia" else extras
            if not any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
                extras = {}
            updates, new = update(grads, state(inner_state), params, **extras)
            return updates, keep(new)

        text = jax.jit(step).lower(params, plain.init(params), params, 1.0).as_text()
        return re.findall(r"stablehlo\.\w+", text)

    for name, plain in built.items():
        tx, signature = jaxgrad.watch(plain), inspect.signature(plain.update)
        log = tx.init(params).watch_log
        watched = program(tx.update, functools.partial(jaxgrad.WatchState, log), jaxgrad.detach)
        assert watched == program(plain.update, lambda s: s, lambda s: s), name


@pytest.mark.parametrize(
    "kind", [optax.GradientTransformation, optax.GradientTransformationExtraArgs]
)
def test_every_extra_reaches_an_optimizer_that_takes_it(kind):
    def unscale(updates, state, params=None, loss_scale=1.0, *, boost=1.0):
        return optax.tree.scale(boost / loss_scale, updates), state

    tx, (grads,) = jaxgrad.watch(kind(lambda _: (), unscale)), of_norms(5 * 1024)
    updates, state = tx.update(grads, tx.init(grads), loss_scale=1024, boost=2, value=1.0)
    assert updates["w"].tolist() == approx([6, 8])
    assert jaxgrad.report(state).global_norm == approx(5)


def test_a_loss_scale_describes_only_the_outermost_watchers_gradients():
    inner = optax.chain(optax.scale(1 / 8), jaxgrad.watch(SGD, name="inner"))
    state = feed(jaxgrad.watch(inner, name="outer"), of_norms(40), loss_scale=[8.0])
    assert [jaxgrad.report(state, name=n).global_norm for n in ("inner", "outer")] == approx([5, 5])


def test_the_wrapped_state_and_optimizer_show_through():
    tx = jaxgrad.watch(optax.inject_hyperparams(optax.sgd)(learning_rate=1.0))
    state = feed(tx, of_norms(1, 1))
    assert state.count == 2
    state = state._replace(hyperparams={"learning_rate": jnp.float32(0.1)})
    assert jaxgrad.report(feed(tx, of_norms(5), state=state)).layers["w"].update_norm == approx(0.5)
    for misuse in (lambda: state._replace(mu=0), lambda: state[0].mu):
        with pytest.raises((ValueError, AttributeError), match=r"jaxgrad\.detach"):
            misuse()
    tx = jaxgrad.watch(optax.MultiSteps(SGD, 2))
    with jax.debug_infs(), jax.debug_nans():
        states = [feed(tx, of_norms(*[1] * steps)) for steps in (1, 2)]
    assert [bool(tx.has_updated(state)) for state in states] == [False, True]


def test_per_example_gradients_are_measured_as_their_mean():
    tx = jaxgrad.watch(optax.contrib.dpsgd(1.0, 100.0, 0.0, key=0))
    grads, params = vectors(w=[[2, 4], [4, 4]]), vectors(w=[1, 1])
    for given in (params, None):
        layer = jaxgrad.report(tx.update(grads, tx.init(params), given)[1]).layers["w"]
        assert (layer.size, layer.norm, layer.update_norm) == approx((2, 5, 5))


@pytest.mark.parametrize(
    "wrap", [lambda tx: tx, lambda tx: optax.apply_if_finite(optax.MultiSteps(tx, 1), 3)]
)
def test_leaves_that_the_optimizer_holds_still_count_as_frozen(wrap):
    held = optax.chain(optax.clip_by_global_norm(1), SGD, optax.freeze({"base": True, "w": False}))
    state = feed(jaxgrad.watch(wrap(held)), [vectors(base=[12], w=[3, 4])] * 10)
    report = jaxgrad.report(state)
    assert [layer.frozen for layer in report.layers.values()] == [True, False]
    assert (report.global_norm, jaxgrad.recommended_clip(state)) == approx((5, 5))


@pytest.mark.slow
def test_lbfgs_keeps_its_cached_value_and_gets_no_loss_scale():
    tx, params = jaxgrad.watch(optax.lbfgs()), vectors(w=[0, 1])
    (found, state), losses = descend(tx, params, pass_function=True)
    assert found["w"].tolist() == approx([2, 2])
    assert [step.loss for step in jaxgrad.report(state).history] == losses.tolist()
    assert optax.value_and_grad_from_state(bowl)(found, state=state)[0] == approx(0, abs=1e-8)
    extras = {"value": 1.0, "grad": params, "value_fn": bowl, "loss_scale": 2.0}
    assert jax.eval_shape(lambda: tx.update(params, state, params, **extras))[0]["w"].shape == (2,)


def test_lookahead_is_measured_on_its_fast_parameters():
    params = optax.LookaheadParams.init_synced(vectors(w=[5, 6]))
    (_, state), _ = descend(jaxgrad.watch(optax.lookahead(optax.sgd(0.1), 2, 0.5)), params, 1)
    layer = jaxgrad.report(state).layers["w"]
    assert (layer.norm, layer.update_norm, layer.param_norm) == approx((10, 1, 61**0.5))


def test_schedule_free_finds_its_state_through_the_watcher():
    plain = optax.contrib.schedule_free_sgd(0.1)
    runs = [descend(tx, vectors(w=[5, 6]))[0] for tx in (plain, jaxgrad.watch(plain))]
    expected, found = (optax.contrib.schedule_free_eval_params(s, p)["w"] for p, s in runs)
    np.testing.assert_allclose(found, expected, 1e-6)


def test_inject_hyperparams_inside_and_outside():
    tx = jaxgrad.watch(optax.inject_hyperparams(optax.sgd)(learning_rate=1.0))
    state = tx.init(*of_norms(1))
    state.hyperparams["learning_rate"] = 0.1
    assert jaxgrad.report(feed(tx, of_norms(5), state=state)).layers["w"].update_norm == approx(0.5)

    tx = optax.inject_hyperparams(lambda rate: jaxgrad.watch(optax.sgd(rate)))(rate=0.2)
    assert jaxgrad.report(feed(tx, of_norms(5))).layers["w"].update_norm == approx(1)
    with pytest.raises(ValueError, match="static_args"):
        optax.inject_hyperparams(lambda every: jaxgrad.watch(every=every))(every=2).init(
            *of_norms(1)
        )


def test_multi_steps_inside_and_outside():
    outside = jaxgrad.report(feed(jaxgrad.watch(optax.MultiSteps(SGD, 2)), of_norms(5, -5)))
    assert [step.global_norm for step in outside.history] == approx([5, 5])
    inside = jaxgrad.report(feed(optax.MultiSteps(jaxgrad.watch(SGD), 2), of_norms(5, -5)))
    assert [step.global_norm for step in inside.history] == [0]
    assert "microbatches are not seen" in inside.notes[0]


def test_accumulation_with_every_reports_the_real_update():
    tx = jaxgrad.watch(optax.MultiSteps(optax.sgd(0.1), 4), every=4)
    report = jaxgrad.report(feed(tx, of_norms(*[5] * 41)))
    assert (report.layers["w"].update_norm, report.health) == (approx(0.5), "healthy")


def test_a_nan_that_stays_in_the_accumulator_is_explained():
    report = jaxgrad.report(feed(jaxgrad.watch(optax.MultiSteps(SGD, 2)), of_norms(NAN, 1, 1, 1)))
    assert "optimizer's state stays non-finite" in report.findings[0].message
    assert report.health == "critical"


def test_apply_if_finite_inside_and_outside():
    gradients = of_norms(1, NAN, 1, 1)
    outside = jaxgrad.report(feed(jaxgrad.watch(optax.apply_if_finite(SGD, 5)), gradients))
    assert (outside.first_nonfinite.step, outside.health) == (1, "warning")
    inside = jaxgrad.report(feed(optax.apply_if_finite(jaxgrad.watch(SGD), 5), gradients))
    assert (inside.step, inside.nonfinite_steps, inside.health) == (3, 1, "warning")
    assert "on 1 of 4 steps" in inside.findings[0].message


def test_masks_and_partitions():
    grads = [vectors(a=[3, 4], b=[12])]
    masked = jaxgrad.report(feed(optax.masked(jaxgrad.watch(SGD), {"a": True, "b": False}), grads))
    assert (list(masked.layers), "mask" in masked.notes[0]) == (["a"], True)

    groups = {name: jaxgrad.watch(SGD, name=name) for name in ("x", "y", "unused")}
    state = feed(optax.multi_transform(groups, {"a": "x", "b": "y"}), grads)
    assert [jaxgrad.report(state, name=name).global_norm for name in "xy"] == approx([5, 12])
    assert jaxgrad.report(state, name="unused").health == "unknown"


@pytest.mark.parametrize("every", [1, 3])
def test_a_loss_scaler_that_copes_is_healthy_until_a_real_fault(every):
    tx = jaxgrad.watch(optax.apply_if_finite(optax.sgd(1e-6), 10), every=every)
    tx = tx._replace(update=jax.jit(tx.update))
    params, scale = vectors(w=[1, 1]), 2.0**18
    state = tx.init(params)
    for step in range(60):
        grads = {"w": (jnp.array([3.0, 4.0]) * scale).astype(jnp.float16).astype(jnp.float32)}
        _, state = tx.update(grads, state, params, value=1 / (step + 1), loss_scale=scale)
        overflowed = not jnp.isfinite(grads["w"]).all()
        scale = scale / 2 if overflowed else scale * 2 if step % 20 == 19 else scale
        assert jaxgrad.report(state).health == "healthy", step
    assert jaxgrad.report(state).nonfinite_steps == 7
    _, state = tx.update(*of_norms(NAN), state, params, value=NAN, loss_scale=scale)
    report = jaxgrad.report(state)
    assert (report.first_nonfinite.step, report.health != "healthy") == (60, True)


def test_an_overflow_that_reaches_the_parameters_is_a_fault():
    tx = jaxgrad.watch(SGD)
    state = feed(tx, of_norms(1, np.inf), loss_scale=[8.0, 8.0])
    state = feed(tx, of_norms(NAN), vectors(w=[np.inf, 1]), state, loss_scale=[4.0])
    report = jaxgrad.report(state)
    assert (report.health, report.findings[0].step) == ("critical", 1)
