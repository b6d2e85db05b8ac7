"""What a sink adds to the watched step of a small model whose whole run is one `scan`.

A few percent is less than a shared machine's speed changes from second to second. So each contender
runs at the same time as a plain watched run, in two processes on one core, and their CPU times are
compared. It needs Linux.
"""

import functools
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxgrad
from benchmarks.guard import BATCH, cross_entropy, digits, initial
from benchmarks.timing import overhead, show
from jaxgrad.measure.devices import any_member
from jaxgrad.storage.run.background import wait_for_writes

PAIRS, ROUNDS = 3, 2
SEEDS_AND_STEPS = ((1, 32768), (16, 4096))


def trainer(wrap, seeds, steps):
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


def guarded(inner):
    return jaxgrad.watch(jaxgrad.guard(inner))


def cpu_seconds(wrap, seeds, steps, start_line):
    """For each round. A `wrap` of `None` stands for a watcher with a sink."""
    with tempfile.TemporaryDirectory() as folder:
        recorder = jaxgrad.Recorder(Path(folder) / "run.jsonl", on_finding=lambda _: None)
        wrap = wrap or functools.partial(jaxgrad.watch, sink=recorder)
        run, clock = trainer(wrap, seeds, steps), []
        run()
        start_line.wait()
        # Alerts save up a share of the time spent waiting. An untimed round uses that up.
        for _ in range(1 + ROUNDS):
            run()
            clock.append(time.process_time())
        recorder.close()
    return np.diff(clock)


CONTENDERS = {
    "Watched again": jaxgrad.watch,
    "A sink": None,
    "An empty `jax.debug.callback`": with_an_empty_callback,
    "A guard": guarded,
}


def beside_a_watched_run(wrap, seeds, steps):
    """In new processes, since one may be a few percent slower than another all its life."""
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, spawn.Pool(2) as pool:
        start_line = manager.Barrier(2)
        both = [(each, seeds, steps, start_line) for each in (wrap, jaxgrad.watch)]
        return pool.starmap(cpu_seconds, both, chunksize=1)


def compare(seeds, steps):
    added = {}
    for name, wrap in CONTENDERS.items():
        seconds, watched = np.hstack(
            [beside_a_watched_run(wrap, seeds, steps) for _ in range(PAIRS)]
        )
        added[name] = overhead(seconds, watched)
    step = f"{1e6 * np.median(watched) / steps:.0f} µs"
    return {"Seeds": seeds, "Steps": steps, "Watched step": step, **added}


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    show("A sink on a small MLP", [compare(*size) for size in SEEDS_AND_STEPS])
