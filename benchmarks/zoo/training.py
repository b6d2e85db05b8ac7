"""Trains one case under the default watcher."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

import jaxgrad
from benchmarks.zoo.models import MLP, VOCABULARY, Transformer, batches

ADAM = optax.adam(3e-3)
GLANCES = (1, 10, 30, 100, 200)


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

    @property
    def classes(self):
        return VOCABULARY if isinstance(self.model, Transformer) else 10

    def but(self, **changes):
        """A copy with `changes` made to it or, where it has no such field, to its model."""
        own = {name: changes.pop(name) for name in list(changes) if name in vars(self)}
        return dataclasses.replace(self, **{"model": self.model.clone(**changes)} | own)


class Outcome(NamedTuple):
    state: Any
    earlier: dict  # the state after each number of steps in `GLANCES`
    test_loss: float  # plain cross-entropy on held-out data


def train(setup, seed=0, watch=jaxgrad.watch):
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

    def step(carry, inputs, labels, number):
        (params, state), noise = carry, jax.random.fold_in(key, number)
        loss, grads = jax.value_and_grad(
            lambda p: setup.loss(logits(p, inputs, noise), labels) * setup.loss_factor * scale
        )(params)
        extras = {"value": loss / scale}
        extras |= {"loss_scale": scale} if setup.loss_scale else {}
        updates, state = tx.update(grads, state, params, **extras)
        return optax.apply_updates(params, updates), state

    @jax.jit
    def start():
        params = setup.model.init(key, inputs[0])["params"]
        return params, tx.init(params)

    @jax.jit
    def run(carry, first, last, inputs, labels):
        carry = jax.lax.fori_loop(first, last, lambda t, c: step(c, inputs[t], labels[t], t), carry)
        return carry, cross_entropy(logits(carry[0], test_inputs, key), test_labels)

    carry, states = start(), {}
    for first, last in itertools.pairwise(
        [0, *(s for s in GLANCES if s < setup.steps), setup.steps]
    ):
        carry, test_loss = run(carry, first, last, inputs, labels)
        states[last] = jax.device_get(carry[1])
    return Outcome(states.pop(setup.steps), states, float(test_loss))
