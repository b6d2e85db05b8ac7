"""Trains a transformer with a slip in its schedule, diagnoses it, and trains it again without."""

from typing import Any

import jax
import numpy as np
import optax
from tqdm import trange

import jaxgrad
from jaxgrad.cli.transformer import Params, init_params, next_byte_loss, text_batches

_WIDTH, _DEPTH, _CONTEXT, _BATCH = 64, 4, 32, 16
_STEPS, _WARM_UP, _DECAY_STEP, _PEAK_RATE = 200, 20, 130, 3e-3
# The rate is part of the state, so that both runs share one compiled step.
_OPTIMIZER = jaxgrad.watch(optax.inject_hyperparams(optax.adam)(0.0), histogram=True, every=10)


def run_demo() -> None:
    """Prints the report of each run."""
    print(f"A transformer learns the Python language reference for {_STEPS} steps.")
    print("Its schedule should cut the learning rate 100-fold, but multiplies it instead.\n")
    print(_train("sick", decay=100.0), end="\n\n")
    print("The same model and data, with the schedule mended.\n")
    print(_train("fixed", decay=0.01))


def _train(label: str, decay: float) -> jaxgrad.Report:
    params = init_params(_WIDTH, _DEPTH, _CONTEXT)
    state, batches = _OPTIMIZER.init(params), text_batches(_BATCH, _CONTEXT)
    for step in trange(_STEPS, desc=label, unit="step"):
        rate = _PEAK_RATE * min((step + 1) / _WARM_UP, 1) * (decay if step >= _DECAY_STEP else 1)
        params, state = _train_step(params, state, next(batches), np.float32(rate))
    return jaxgrad.report(state)


@jax.jit
def _train_step(params: Params, state: Any, tokens: jax.Array, rate: jax.Array) -> tuple[Any, Any]:
    loss, grads = jax.value_and_grad(next_byte_loss)(params, tokens)
    state = optax.tree.set(state, learning_rate=rate)
    updates, state = _OPTIMIZER.update(grads, state, params, value=loss)
    return optax.apply_updates(params, updates), state
