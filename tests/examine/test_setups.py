"""`examine` on programs and optimizers of every make."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax import lax, nn
from jax.sharding import AxisType

from jaxgrad import examine
from tests.examine.asking import ask, prepare, suspected
from tests.examine.problems import (
    LABELS,
    VALUES,
    X,
    batches,
    classify,
    cross_entropy,
    faults,
    init,
    mlp,
)

DATA = batches(X, LABELS)


def given_losses(exam):
    return next(trial.losses for trial in exam.trials if trial.factor == 1)


def losses_by_hand(loss_fn, params, data, optimizer, state=None):
    @jax.jit
    def step(params, state, batch):
        value, grads = jax.value_and_grad(loss_fn)(params, batch)
        extras = {"value": value, "grad": grads, "value_fn": lambda p: loss_fn(p, batch)}
        updates, state = optimizer.update(grads, state, params, **extras)
        return value, optax.apply_updates(params, updates), state

    state, losses = state or optimizer.init(params), []
    for batch in data[:3]:
        value, params, state = step(params, state, batch)
        losses.append(float(value))
    return losses


def twice_softmaxed(params, batch):
    return cross_entropy(nn.softmax(mlp(params, batch[0])), batch[1])


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.slow
def test_sharded_parameters_are_read_through_a_shard_map(axis_type):
    def on_a_shard(params, batch):
        whole = jax.tree.map(lambda leaf: lax.all_gather(leaf, "x", tiled=True), params)
        return lax.pmean(twice_softmaxed(whole, batch), "x")

    mesh, tx = jax.make_mesh((2,), ("x",), (axis_type,)), optax.sgd(0.5)
    loss_fn = jax.shard_map(on_a_shard, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P())
    with jax.set_mesh(mesh):
        params, data = jax.device_put((init(4, 4), DATA[:3]), jax.P("x"))
        exam = examine(loss_fn, params, data, optimizer=tx, budget=30)
    assert faults(exam) == ["limiting-activation"]
    assert "nn.softmax" in exam.findings[0].source.code
    expected = losses_by_hand(twice_softmaxed, init(4, 4), DATA, tx)
    np.testing.assert_allclose(given_losses(exam)[:3], expected, rtol=1e-5)


@pytest.mark.parametrize("limit", [-1e9, 0.0], ids=["always", "sometimes"])
def test_a_fault_is_found_in_the_branch_of_a_cond(limit):
    def loss_fn(params, batch):
        branches = (lambda: twice_softmaxed(params, batch), lambda: classify(params, batch))
        return lax.cond(batch[0].sum() > limit, *branches)

    data = sorted(DATA, key=lambda batch: -batch[0].sum())
    assert suspected("objective", loss_fn, init(4, 3), data) == ["limiting-activation"]
    assert suspected("objective", loss_fn, init(4, 3), data[::-1]) == (
        ["limiting-activation"] if limit else []
    )


def test_leaves_that_wait_for_a_later_branch_are_not_unused():
    def loss_fn(params, batch):
        early, late = (lambda own=own: classify(own, batch[1]) for own in params)
        return lax.cond(batch[0] < 1000, early, late)

    assert suspected("reach", loss_fn, [init(4, 3)] * 2, enumerate(DATA)) == []


def test_a_diffrax_solve_is_one_layer_that_the_gradient_reaches():
    def loss_fn(rates, batch):
        term = diffrax.ODETerm(lambda _, y, rates: y @ rates)
        end = diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 1, batch[0], rates, max_steps=2).ys
        return jnp.mean((end[0, :, :1] - batch[1]) ** 2)

    experiments = prepare(loss_fn, X[:4] / 4, batches(X, VALUES))
    assert [sign.fault.id for sign in ask("broadcast", experiments).suspicions] == [
        "broadcast-pairs"
    ]
    # One Euler step of y' = y A is y + y A.
    x, y = X[:16], VALUES[:16]
    residuals = (x + x @ X[:4] / 4)[:, :1] - y
    gradient = experiments.surveyor([x, y]).gradient.reshape(4, 4)
    np.testing.assert_allclose(gradient[:, 0], 2 * x.T @ residuals.mean(1) / 16, rtol=1e-4)


@pytest.mark.slow
def test_lbfgs_in_float64_takes_its_own_line_search():
    def loss_fn(w, _):
        return jnp.mean(jnp.log(jnp.cosh(X @ w - VALUES)))

    with jax.enable_x64():
        start, tx = np.zeros(4), optax.lbfgs(memory_size=2)
        exam = examine(loss_fn, start, [None], optimizer=tx, budget=20)
        expected = losses_by_hand(loss_fn, start, [None] * 3, tx)
    assert faults(exam) == []
    np.testing.assert_allclose(given_losses(exam)[:3], expected, rtol=1e-9)


@pytest.mark.slow
def test_an_nnx_optimizer_resumes_with_its_momentum():
    model, tx = nnx.Linear(4, 3, rngs=nnx.Rngs(0)), optax.sgd(0.1, momentum=0.9)
    optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)
    optimizer.update(model, jax.tree.map(jnp.ones_like, nnx.state(model)))
    exam = examine(
        lambda m, b: cross_entropy(m(b[0]), b[1]), model, DATA[:3], optimizer=optimizer, budget=20
    )
    params = [{"w": model.kernel[...], "b": model.bias[...]}]
    state = jax.tree.map(jnp.ones_like, tx.init(params))
    expected = losses_by_hand(classify, params, DATA, tx, state)
    np.testing.assert_allclose(given_losses(exam)[:3], expected, rtol=1e-5)


@pytest.mark.slow
def test_bfloat16_parameters_stay_so_in_the_trials():
    params = jax.tree.map(jnp.bfloat16, init(4, 3))
    exam = examine(classify, params, DATA[:3], optimizer=optax.sgd(0.5), budget=20)
    assert faults(exam) == []
    expected = losses_by_hand(classify, params, DATA, optax.sgd(0.5))
    np.testing.assert_allclose(given_losses(exam)[:3], expected, rtol=3e-3)
