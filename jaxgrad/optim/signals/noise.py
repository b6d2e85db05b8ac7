"""The gradient noise scale, measured from the microbatches that `optax.MultiSteps` accumulates.

The averages are in units of one microbatch.
"""

import jax
import jax.numpy as jnp

from jaxgrad.measure.batches import widen
from jaxgrad.measure.devices import choose
from jaxgrad.measure.kernel import combined_norm
from jaxgrad.measure.noise import separate_noise
from jaxgrad.optim.observation import Arrays, Observation
from jaxgrad.optim.signal import FLOAT, INT, Signal, Store, Values

# The noise scale grows as a model trains, so old cycles fade.
_CYCLES_REMEMBERED = 256
AVERAGES = ("signal", "signal_squared", "noise", "microbatches")


def _update(old: Values, step: Observation) -> Values:
    if step.inputs.accumulation is None:
        return {}
    emitted, earlier, before, after = step.inputs.accumulation
    if before is None or after is None:
        return {}
    squares = jnp.where(earlier == 0, 0, old["squares"]) + jnp.square(step.global_norm)
    count = jnp.maximum(earlier + 1, 2).astype(step.dtype)
    # With two microbatches a sum and a mean are stored alike. A longer cycle shows which it is.
    shows = (earlier == 1) & ~emitted
    sums = step.measure_if(shows, lambda: _keeps_sums(step, before, after), old["sums"])
    weight = jnp.where(sums > 0, 1, earlier)
    closes = emitted & (earlier > 0)
    total = step.measure_if(closes, lambda: _total_norm(step, before, weight), old["squares"])
    signal, noise = separate_noise(squares / count, jnp.square(total / count), count)

    sample = dict(zip(AVERAGES, (signal, signal * signal, noise, count), strict=True))
    cycles = jnp.minimum(old["cycles"] + 1, _CYCLES_REMEMBERED)
    means = {k: old[k] + (new - old[k]) / cycles.astype(step.dtype) for k, new in sample.items()}
    means["cycles"] = cycles
    usable = closes & jnp.isfinite(signal * signal + noise)
    return choose(usable, means, {k: old[k] for k in means}) | {"squares": squares, "sums": sums}


def _keeps_sums(step: Observation, before: Arrays, after: Arrays) -> jax.Array:
    first, second, both = step.sample_of(before, step.inputs.grads, after)
    as_sum, as_mean = (jnp.abs(both - share * (first + second)).sum() for share in (1, 0.5))
    return (as_sum < as_mean).astype(jnp.int32)


def _total_norm(step: Observation, before: Arrays, weight: jax.Array) -> jax.Array:
    """The norm of the sum of the cycle's gradients."""

    def add(total: jax.Array, grad: jax.Array) -> jax.Array:
        total, grad = (x if jnp.iscomplexobj(x) else widen(x) for x in (total, grad))
        return total * weight.astype(total.dtype) + grad.astype(total.dtype)

    norm = combined_norm(
        step.trained(step.norms_of(list(map(add, before, step.inputs.grads, strict=True))))
    )
    return norm if step.inputs.loss_scale is None else norm / step.inputs.loss_scale


SIGNAL = Signal(
    "noise",
    Store.TOTALS,
    {
        "squares": FLOAT,  # the sum of squared microbatch norms in the open cycle
        "sums": INT,  # 1 if the accumulator holds a sum, and 0 if a mean
        "cycles": INT,
        **dict.fromkeys(AVERAGES, FLOAT),
    },
    _update,
)
