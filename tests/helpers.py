"""Ways to drive an optimizer with gradients that a test chooses."""

import jax
import jax.numpy as jnp
import numpy as np


def vectors(**leaves):
    return {name: jnp.asarray(values, jnp.float32) for name, values in leaves.items()}


def feed(tx, gradients, params=None, state=None, **per_step):
    """The state after `gradients`, with the parameters held still."""
    gradients = list(gradients)
    params = jax.tree.map(jnp.ones_like, gradients[0]) if params is None else params
    state = tx.init(params) if state is None else state
    update = jax.jit(tx.update)
    for step, grads in enumerate(gradients):
        _, state = update(grads, state, params, **{k: v[step] for k, v in per_step.items()})
    return state


def of_norms(*norms):
    """A gradient `{"w": ...}` of each norm."""
    return [{"w": np.float32(norm) * np.array([0.6, 0.8], np.float32)} for norm in norms]
