"""Trains one case under the default watcher."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

import jaxgrad
from benchmarks.zoo.models import MLP, batches

ADAM = optax.adam(3e-3)


def cross_entropy(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


@dataclasses.dataclass(frozen=True)
class Setup:
    """Everything that decides a run."""

    model: Any = dataclasses.field(default_factory=MLP)
    optimizer: Any = ADAM
    loss: Callable = cross_entropy
    loss_factor: float = 1.0
    loss_scale: float | None = None  # applied, passed to the watcher, and divided out again
    input_factor: float = 1.0
    corrupt: tuple[tuple[int, float], ...] = ()  # (step, factor on that batch's inputs)
    steps: int = 300
    batch: int = 64

    def but(self, **changes):
        """A copy with `changes` made to it or, where it has no such field, to its model."""
        own = {name: changes.pop(name) for name in list(changes) if name in vars(self)}
        return dataclasses.replace(self, **{"model": self.model.clone(**changes)} | own)


class Outcome(NamedTuple):
    state: Any
    test_loss: float  # plain cross-entropy on held-out data


def train(setup, seed=0, watch=jaxgrad.watch, pass_loss=True):
    (inputs, labels), (test_inputs, test_labels) = batches(
        setup.model, setup.steps, setup.batch, seed
    )
    if setup.input_factor != 1:
        inputs, test_inputs = inputs * setup.input_factor, test_inputs * setup.input_factor
    for step, factor in setup.corrupt:
        inputs[step] *= factor
    scale, key = setup.loss_scale or 1.0, jax.random.key(seed)
    tx = watch(
        optax.chain(optax.scale(1 / scale), setup.optimizer) if scale != 1 else setup.optimizer
    )

    def logits(params, inputs, key):
        return setup.model.apply({"params": params}, inputs, rngs=key).astype(jnp.float32)

    def step(carry, batch):
        (params, state), (inputs, labels, key) = carry, batch
        loss, grads = jax.value_and_grad(
            lambda p: setup.loss(logits(p, inputs, key), labels) * setup.loss_factor * scale
        )(params)
        extras = {"value": loss / scale} if pass_loss else {}
        extras |= {"loss_scale": scale} if setup.loss_scale else {}
        updates, state = tx.update(grads, state, params, **extras)
        return (optax.apply_updates(params, updates), state), None

    @jax.jit
    def run(inputs, labels):
        params = setup.model.init(key, inputs[0])["params"]
        keys = jax.random.split(key, setup.steps)
        (params, state), _ = jax.lax.scan(step, (params, tx.init(params)), (inputs, labels, keys))
        return state, cross_entropy(logits(params, test_inputs, key), test_labels)

    state, test_loss = jax.device_get(run(inputs, labels))
    return Outcome(state, float(test_loss))
