"""The sampled signals, on real optimizers whose behaviour is known."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxgrad
from jaxgrad.optim import schedule
from jaxgrad.records.transfer import take_snapshots

pytestmark = pytest.mark.usefixtures("one_device")
approx = pytest.approx
RNG, STEPS = np.random.default_rng(0), 60
START = {"b": RNG.normal(size=10).astype("f4"), "w": RNG.normal(size=(30, 10)).astype("f4")}
NOISE = jax.tree.map(lambda x: RNG.normal(size=(STEPS, *x.shape)).astype("f4"), START)


def train(build, settings):
    """A snapshot for each row of `settings`. The loss is |p|^2 / 2, with noise on its gradient."""

    def run(setting):
        tx = jaxgrad.watch(build(setting))

        def step(carry, noise):
            params, state = carry
            grads = jax.tree.map(lambda p, n: p + setting["noise"] * n, params, noise)
            loss = optax.tree.norm(params) ** 2 / 2
            updates, state = tx.update(grads, state, params, value=loss)
            return (optax.tree.add_scale(params, setting["applied"], updates), state), None

        return jax.lax.scan(step, (START, tx.init(START)), NOISE)[0][1]

    rows = [{"noise": 0.0, "applied": 1.0} | setting for setting in settings]
    states = jax.jit(jax.vmap(run))(jax.tree.map(lambda *xs: jnp.array(xs), *rows))
    return [snapshot.signals for snapshot in take_snapshots(states).values()]


def test_gradient_descent_on_a_bowl():
    """With the rate r, the next gradient is (1 - r) times this one."""
    settings = [{"rate": rate} for rate in (0.1, -0.01, -1.0)]
    settings += [{"rate": 0.01, "applied": share} for share in (0.0, -1.0)]
    down, up, raw, dropped, flipped = train(lambda s: optax.sgd(s["rate"]), settings)

    assert down["descent.next_slope"] / down["descent.slope"] == approx(1 / 0.9, rel=1e-4)
    assert (down["descent.total_uphill_share"], up["descent.total_uphill_share"]) == (0, 1)
    assert down["direction.growth"] == approx(-0.1, rel=1e-4)
    assert down["direction.gradient_cosine"] == approx(-1)
    assert [s["direction.raw_share"].tolist() for s in (up, raw)] == [[0, 0], [1, 1]]
    for signals, share in ((down, 1), (dropped, 0), (flipped, -1)):
        assert signals["applied.share"] == approx(share, abs=1e-3)

    losses = (
        sum(np.sum(x.astype(float) ** 2) for x in START.values()) / 2 * 0.81 ** np.arange(STEPS)
    )
    assert down["scale.first_slope"][0] == approx(np.sum(START["b"] ** 2), rel=1e-5)
    assert down["scale.cosine"] == approx(1)
    assert (down["scale.shrinking_steps"] == down["scale.steps"]).all()
    firsts = schedule.PERIOD_AGES[down["periods.number"]]
    assert down["periods.steps"].tolist() == np.diff(firsts, append=STEPS).tolist()
    assert down["periods.loss"] == approx(
        [part.mean() for part in np.split(losses, firsts[1:])], 1e-4
    )


def test_adams_epsilon_and_the_clip_before_it():
    def build(setting):
        adam = optax.adamw(1e-3, eps=setting["eps"], b2=0.9, weight_decay=0.1)
        return optax.chain(optax.clip_by_global_norm(setting["clip"]), adam)

    cases = [(1e-8, 1e3), (100.0, 1e3), (1.3, 1e3), (1e-8, 2.0)]
    usual, drowned, even, clipped = train(
        build, [{"eps": e, "clip": c, "noise": 1.0} for e, c in cases]
    )
    assert usual["epsilon.share"].max() < 0.01
    assert drowned["epsilon.share"].min() > 0.95
    # A gradient is a unit normal parameter plus unit noise, so its typical RMS is near 1.3.
    assert even["epsilon.share"] == approx(0.5, abs=0.1)
    assert (usual["clipping.share"], clipped["clipping.share"]) == (0, 1)
    assert np.exp(clipped["clipping.log_passed_norm"]) == approx(2, rel=1e-3)


def test_the_epsilon_of_rmsprop():
    usual, drowned = train(
        lambda setting: optax.rmsprop(1e-3, eps=setting["eps"]),
        [{"eps": eps, "noise": 1.0} for eps in (1e-8, 1e4)],
    )
    assert usual["epsilon.share"].max() < 0.01
    assert drowned["epsilon.share"].min() > 0.95


def test_idle_and_copied_units_along_either_axis():
    weight = RNG.normal(size=(8, 200)).astype("f4")
    weight[:2], weight[:, 100:] = 0, weight[:, 100:101]
    grads = {"opposite": np.float32([[1, -1], [2, -2]]), "w": weight}
    tx = jaxgrad.watch()
    state, _ = jax.lax.scan(lambda s, _: (tx.update(grads, s)[1], 0), tx.init(grads), length=30)
    signals = take_snapshots(state)[()].signals
    assert signals["units.idle_share"].tolist() == [[0, 0.25], [0, 0]]
    assert signals["units.copied_share"].tolist() == [[0, 0], [0, 0.5]]


def test_the_schedule_agrees_on_the_host_and_the_device():
    ages = np.r_[np.arange(5000), 2**31 - 1].astype(np.int32)
    periods = np.searchsorted(schedule.PERIOD_AGES, ages, "right") - 1
    landmarks = [0, 1] + [m * 2**k for k in range(12) for m in (2, 3) if m * 2**k < 5000]
    for given in (ages, jnp.asarray(ages)):
        np.testing.assert_array_equal(schedule.period_of(given), periods)
        assert ages[np.asarray(schedule.landmark_of(given)[1])].tolist() == landmarks
