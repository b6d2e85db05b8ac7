"""Times contenders in turn within one run, and prints Markdown tables."""

import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tabulate import tabulate

WARM_UP_ROUNDS = 2


def hand_written(tree):
    """The nine reductions that people write themselves."""

    def reductions(x):
        x = x.astype(jnp.float32)
        sums = (jnp.linalg.norm(x), x.mean(), x.std(), jnp.abs(x).mean())
        return *sums, x.min(), x.max(), (x == 0).sum(), jnp.isnan(x).sum(), jnp.isinf(x).sum()

    return jax.tree.map(reductions, tree)


def one_read(tree):
    """Per-leaf norms alone: the least that any statistic costs."""
    return jax.tree.map(lambda x: jnp.sqrt(jnp.square(x.astype(jnp.float32)).sum()), tree)


class Compiled(NamedTuple):
    run: object
    seconds: float  # to trace, lower and compile

    @property
    def scratch(self):
        return self.run.memory_analysis().temp_size_in_bytes


def compile_fresh(function, *args, **options):
    jax.clear_caches()
    start = time.perf_counter()
    compiled = jax.jit(function, **options).lower(*args).compile()
    return Compiled(compiled, time.perf_counter() - start)


def race(contenders, rounds, lead_in=True):
    """Seconds per round for each contender, in a shuffled order so that none always follows one.

    XLA frees scratch memory after a call returns, which can take 50 ms out of the next. With
    `lead_in`, that next call is an untimed one.
    """
    seconds = {name: [] for name in contenders}
    rng = np.random.default_rng(0)
    for _ in range(WARM_UP_ROUNDS + rounds):
        for name in rng.permutation(list(contenders)):
            if lead_in:
                jax.block_until_ready(contenders[name]())
            start = time.perf_counter()
            jax.block_until_ready(contenders[name]())
            seconds[name].append(time.perf_counter() - start)
    return {name: np.array(times[WARM_UP_ROUNDS:]) for name, times in seconds.items()}


def milliseconds(seconds):
    digits = np.format_float_positional(1e3 * np.median(seconds), 3, fractional=False, trim="-")
    return f"{digits} ms"


def ratio(above, below):
    """The median of the per-round ratios, with their quartiles."""
    low, middle, high = np.percentile(above / below, [25, 50, 75])
    return f"{middle:.3g}x ({low:.3g} to {high:.3g})"


def overhead(seconds, plain):
    """The median of the per-round overheads, with their quartiles."""
    low, middle, high = 100 * (np.percentile(seconds / plain, [25, 50, 75]) - 1)
    return f"{middle:+.1f}% ({low:+.1f} to {high:+.1f})"


def show(title, rows):
    print(f"\n### {title}\n\n{tabulate(rows, 'keys', 'github', disable_numparse=True)}", flush=True)
