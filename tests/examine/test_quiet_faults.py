"""Faults that leave the norms looking ordinary, each measured and then confirmed by its remedy."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import nn

from jaxgrad.examine.confirm import RemedyTrials
from jaxgrad.examine.question import CannotRun
from tests.examine.asking import ask, prepare, suspected
from tests.examine.problems import LABELS, VALUES, X, batches, classify, init, mlp, regress

DATA, LINE = batches(X, LABELS), batches(X, VALUES)
FIRST_GRADIENT = np.r_[VALUES[:16].mean(), X[:16].T @ VALUES[:16] / 16] * -2  # of a line at zero


def confirmed(name, experiments):
    """The check's one suspicion, and whether its trials uphold it."""
    (sign,) = ask(name, experiments).suspicions
    return sign, RemedyTrials(experiments, sign.remedy).settle(sign).confirmed


def on_a_line(optimizer):
    return prepare(regress, init(4, 1, gain=0), LINE, optimizer)


def test_a_clip_is_measured_against_the_gradient():
    clipped = optax.chain(optax.clip_by_global_norm(0.01), optax.sgd(0.03))
    sign, is_upheld = confirmed("clipping", on_a_line(clipped))
    assert sign.evidence["cut"] == pytest.approx(np.linalg.norm(FIRST_GRADIENT) / 0.01, rel=1e-3)
    assert is_upheld


def test_epsilon_is_measured_against_the_gradient():
    sign, is_upheld = confirmed("epsilon", on_a_line(optax.adam(0.02, eps=30.0)))
    damped = np.linalg.norm(FIRST_GRADIENT / (np.abs(FIRST_GRADIENT) + 30))
    assert sign.evidence["damping"] == pytest.approx(np.sqrt(5) / damped, rel=1e-2)
    assert is_upheld


def test_a_schedule_may_end_with_the_batches_and_not_long_before():
    def ending_at(step):
        return optax.sgd(optax.piecewise_constant_schedule(0.02, {step: 0.0}))

    sign, is_upheld = confirmed("schedule", on_a_line(ending_at(5)))
    assert (sign.evidence["end"], is_upheld) == (5, True)
    assert not ask("schedule", on_a_line(ending_at(len(LINE)))).suspicions


def test_a_layer_may_not_climb_and_a_multiplier_may():
    groups = {"down": optax.sgd(0.05), "up": optax.sgd(-0.05)}
    wrong = optax.partition(groups, [{"w": "up", "b": "down"}])
    sign, is_upheld = confirmed("climbing", on_a_line(wrong))
    assert (sign.layers, is_upheld) == (("0/w",), True)

    def constrained(params, batch):
        return regress(params["down"], batch) + params["up"] * params["down"][0]["w"].sum()

    params, game = {"down": init(4, 1), "up": 0.0}, optax.partition(groups, {k: k for k in groups})
    with pytest.raises(CannotRun, match="minimax"):
        ask("climbing", prepare(constrained, params, LINE, game))


@pytest.mark.parametrize(("weight", "is_empty"), [(0.1, False), (30.0, True)])
@pytest.mark.slow
def test_a_heavy_divergence_empties_the_latent(weight, is_empty):
    def loss_fn(params, batch):
        x, noise = batch
        mean, log_scale = jnp.split(mlp(params[:1], x), 2, 1)
        error = mlp(params[1:], mean + jnp.exp(log_scale) * noise) - x
        divergence = (mean**2 + jnp.exp(2 * log_scale)) / 2 - log_scale
        return jnp.mean(error**2) + weight * divergence.mean()

    params = init(4, 4, gain=0.3) + init(2, 4)
    experiments = prepare(loss_fn, params, batches(X, X[::-1, :2]), optax.adam(3e-2))
    if is_empty:
        assert confirmed("posterior", experiments)[1]
    else:
        assert not ask("posterior", experiments).suspicions


@pytest.mark.slow
def test_a_term_that_cancels_the_fit_is_left_out():
    def loss_fn(params, batch):
        guess = mlp(params, batch[0])[:, 0]
        return jnp.mean((guess - batch[1]) ** 2) + jnp.mean((guess + batch[1]) ** 2)

    experiments = prepare(loss_fn, init(4, 1, gain=0), LINE, optax.sgd(0.05))
    sign = ask("terms", experiments).suspicions[0]
    assert (sign.fault.id, sign.evidence["cosine"]) == ("cancelling-terms", pytest.approx(-1))
    experiments.budget.total = 3000
    assert RemedyTrials(experiments, sign.remedy).settle(sign).confirmed


@pytest.mark.slow
def test_the_normaliser_of_a_likelihood_is_no_regulariser():
    def loss_fn(params, batch):
        return regress(params[0], batch) / params[1] ** 2 / 2 + jnp.log(params[1])

    noisy = batches(X, VALUES + X[::-1, 2])
    experiments = prepare(loss_fn, [init(4, 1), 3.0], noisy, optax.adam(5e-2))
    experiments.budget.total = 3000
    assert not confirmed("terms", experiments)[1]


@pytest.mark.parametrize("hidden", [nn.relu, nn.gelu])
def test_half_of_the_units_held_off_by_their_bias(hidden):
    def loss_fn(params, batch):
        return jnp.mean((mlp(params, batch[0], hidden)[:, 0] - batch[1]) ** 2)

    params = init(4, 8, 1)
    params[0]["b"][::2] = -9
    (sign,) = ask("depth", prepare(loss_fn, params, LINE)).suspicions
    assert (sign.fault.id, sign.certainty, sign.evidence["level"]) == ("dead-start", "certain", 0.5)


@pytest.mark.parametrize("is_read_alike", [False, True])
def test_copied_units_stay_so_only_if_they_are_read_alike(is_read_alike):
    params, pairs = init(4, 8, 3), np.arange(8) // 2
    params[0]["w"] = params[0]["w"][:, pairs]
    params[1]["w"] = params[1]["w"][pairs if is_read_alike else np.arange(8)]
    assert suspected("symmetry", classify, params, DATA) == ["constant-weights"] * is_read_alike


@pytest.mark.parametrize(("bias", "rules"), [(0.0, []), (9.0, ["collapsed-policy"])])
@pytest.mark.slow
def test_a_policy_that_takes_one_action_in_every_state(bias, rules):
    def loss_fn(params, batch):
        states, actions, advantages = batch
        return -jnp.mean(nn.log_softmax(mlp(params, states))[np.arange(16), actions] * advantages)

    params = init(4, 3)
    params[0]["b"][0] = bias
    assert (
        suspected("collapse", loss_fn, params, batches(X, LABELS, VALUES), optax.sgd(1e-3)) == rules
    )
