"""The gradient noise scale, measured from the microbatches that `optax.MultiSteps` accumulates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxgrad.measure.devices import choose
from jaxgrad.measure.noise import separate_noise

# The noise scale grows as a model trains, so old cycles fade.
_CYCLES_REMEMBERED = 256


class Cycle(NamedTuple):
    """Where a wrapped `MultiSteps` stands at one step."""

    emitted: jax.Array  # bool: it applied the accumulated gradient
    earlier: jax.Array  # int32: microbatches accumulated before this one
    total: Any  # their sum or mean, shaped like the gradients; None if unknown


class NoiseAverages(NamedTuple):
    """Running averages over cycles, in units of one microbatch."""

    cycle_squares: jax.Array  # the sum of squared microbatch norms in the open cycle
    cycles_averaged: jax.Array
    cycle_averages: jax.Array  # [4]: signal, signal squared, noise, microbatches


def blank_averages(dtype: Any) -> NoiseAverages:
    """Averages before the first cycle."""
    return NoiseAverages(jnp.zeros((), dtype), jnp.zeros((), dtype), jnp.zeros(4, dtype))


def find_cycle(before: optax.OptState, after: optax.OptState) -> Cycle | None:
    """Reads the cycle off the wrapped optimizer's states, if they hold one `MultiSteps`."""
    old, new = (_accumulators(state) for state in (before, after))
    if len(old) != 1:
        return None
    emitted = jnp.asarray(new[0].gradient_step != old[0].gradient_step)
    # Behind another transformation, it accumulates something other than the watched gradients.
    total = old[0].acc_grads if old[0] is before else None
    return Cycle(emitted, jnp.asarray(old[0].mini_step), total)


def track_noise(
    averages: NoiseAverages,
    cycle: Cycle,
    norm: jax.Array,
    mean_norm: Callable[[jax.Array], jax.Array],
) -> NoiseAverages:
    """Adds a microbatch of `norm`. `mean_norm(closes)` measures their mean if the cycle ends."""
    squares = jnp.where(cycle.earlier == 0, 0, averages.cycle_squares) + norm * norm
    closes = cycle.emitted & (cycle.earlier > 0)
    big = jnp.square(mean_norm(closes))
    count = jnp.maximum(cycle.earlier + 1, 2).astype(norm.dtype)
    signal, noise = separate_noise(squares / count, big, count)
    sample = jnp.stack([signal, signal * signal, noise, count])
    cycles = jnp.minimum(averages.cycles_averaged + 1, _CYCLES_REMEMBERED)
    means = averages.cycle_averages + (sample - averages.cycle_averages) / cycles
    kept = choose(closes & jnp.isfinite(sample).all(), (cycles, means), tuple(averages[1:]))
    return NoiseAverages(squares, *kept)


def _accumulators(state: optax.OptState) -> list[optax.MultiStepsState]:
    def is_one(node: object) -> bool:
        return isinstance(node, optax.MultiStepsState)

    return list(filter(is_one, jax.tree.leaves(state, is_leaf=is_one)))
