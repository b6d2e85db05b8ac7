"""Trains a transformer with a slip in its schedule, diagnoses it, and trains it again without."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from tqdm import trange

import jaxgrad
from jaxgrad.cli.transformer import Params, init_params, next_byte_loss, text_batches

_WIDTH, _DEPTH, _CONTEXT, _BATCH = 64, 2, 32, 8
_STEPS, _WARM_UP, _DECAY_STEP, _PEAK_RATE = 200, 20, 130, 3e-3
# The rate is part of the state, so that both runs share one compiled step.
_OPTIMIZER = jaxgrad.watch(optax.inject_hyperparams(optax.adam)(0.0))


def run_demo(folder: Path) -> None:
    """Prints the report of each run, and writes its run file and its page into `folder`."""
    print(f"A transformer learns the Python language reference for {_STEPS} steps.")
    print(
        "Its schedule should cut the learning rate 100-fold, but multiplies it instead.\n",
        flush=True,
    )
    _show(folder / "sick.jsonl", decay=100.0)
    print("The same model and data, with the schedule mended.\n", flush=True)
    _show(folder / "fixed.jsonl", decay=0.01)
    print(f"Open {folder / 'sick.html'} and {folder / 'fixed.html'} in a browser, or try:")
    print(f"  jaxgrad report {folder / 'sick.jsonl'} --step {_DECAY_STEP + 1} --heatmap")


def _show(path: Path, decay: float) -> None:
    path.unlink(missing_ok=True)
    with jaxgrad.Recorder(path) as recorder:
        _train(recorder, path.stem, decay)
    run = recorder.run
    print(f"\n{run}\n", flush=True)
    run.to_html(path.with_suffix(".html"))


def _train(recorder: jaxgrad.Recorder, label: str, decay: float) -> None:
    params = init_params(_WIDTH, _DEPTH, _CONTEXT)
    state, batches = _OPTIMIZER.init(params), text_batches(_BATCH, _CONTEXT)
    for step in trange(_STEPS, desc=label, unit="step"):
        rate = _PEAK_RATE * min((step + 1) / _WARM_UP, 1) * (decay if step >= _DECAY_STEP else 1)
        params, state = _train_step(params, state, next(batches), np.float32(rate))
        recorder.record(state, metrics={"learning rate": rate})


@jax.jit
def _train_step(params: Params, state: Any, tokens: jax.Array, rate: jax.Array) -> tuple[Any, Any]:
    loss, grads = jax.value_and_grad(next_byte_loss)(params, tokens)
    state = optax.tree.set(state, learning_rate=rate)
    updates, state = _OPTIMIZER.update(grads, state, params, value=loss)
    return optax.apply_updates(params, updates), state
