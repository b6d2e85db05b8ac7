"""What a sink adds to the watched step of a small model whose whole run is one `scan`.

Run it under `taskset -c 0`: on two cores, XLA's sharing of tiny kernels hides a few percent.
"""

import functools
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import optax

import jaxgrad
from benchmarks.guard import BATCH, cross_entropy, digits, initial
from benchmarks.timing import overhead, race, show
from jaxgrad.measure.devices import any_member
from jaxgrad.storage.run.background import wait_for_writes

ROUNDS = 5
SEEDS_AND_STEPS = ((1, 16384), (16, 4096))


def trainer(wrap, seeds, steps, recorder=None):
    """A function that trains on for `steps`, and returns once they are all in the file."""
    tx = wrap(optax.adam(1e-4))
    images, labels = (jnp.asarray(x[: 16 * BATCH]) for x in digits())

    def step(carry, number):
        params, state = carry
        batch = (
            jax.lax.dynamic_slice_in_dim(x, number % 16 * BATCH, BATCH) for x in (images, labels)
        )
        loss, grads = jax.value_and_grad(cross_entropy)(params, *batch)
        updates, state = tx.update(grads, state, params, value=loss)
        return (optax.apply_updates(params, updates), state), None

    def start(key):
        params = initial(key)
        return params, tx.init(params)

    def train(carry):
        return jax.lax.scan(step, carry, jnp.arange(steps))[0]

    key = jax.random.key(0)
    if seeds > 1:
        start, train, key = jax.vmap(start), jax.vmap(train), jax.random.split(key, seeds)
    carry, train = [jax.jit(start)(key)], jax.jit(train)

    def run():
        carry[0] = jax.block_until_ready(train(carry[0]))
        if recorder is not None:
            wait_for_writes()

    return run


def with_an_empty_callback(inner):
    """The least that a hand-made sink costs: a call to the host once per ring."""
    watched = jaxgrad.watch(inner)

    def update(grads, state, params, **extras):
        due = any_member(state.watch_log.totals()["clock.step"] % 128 == 0)
        jax.lax.cond(due, lambda: jax.debug.callback(lambda _: None, due), lambda: None)
        return watched.update(grads, state, params, **extras)

    return watched._replace(update=update)


def compare(seeds, steps, folder):
    recorder = jaxgrad.Recorder(Path(folder) / f"{seeds}-{steps}", on_finding=lambda _: None)
    with_sink = functools.partial(jaxgrad.watch, sink=recorder)
    runs = {
        "Watched": trainer(jaxgrad.watch, seeds, steps),
        "Watched again": trainer(jaxgrad.watch, seeds, steps),
        "A sink": trainer(with_sink, seeds, steps, recorder),
        "An empty `jax.debug.callback`": trainer(with_an_empty_callback, seeds, steps),
        "A guard": trainer(lambda tx: jaxgrad.watch(jaxgrad.guard(tx)), seeds, steps),
    }
    # Alerts get a share of the clock's time. The lead-in spends what the others' turns earned them.
    seconds = race(runs, ROUNDS)
    watched = seconds.pop("Watched")
    step = f"{1e6 * jnp.median(watched) / steps:.0f} µs"
    row = {"Seeds": seeds, "Steps": steps, "Watched step": step}
    return row | {name: overhead(times, watched) for name, times in seconds.items()}


def main():
    with tempfile.TemporaryDirectory() as folder:
        show("A sink on a small MLP", [compare(*size, folder) for size in SEEDS_AND_STEPS])
